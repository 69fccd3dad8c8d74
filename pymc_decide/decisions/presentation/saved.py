"""The file of a decision, which docs/format.md describes."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import pandas as pd
import xarray as xr

from pymc_decide._draws.draws import Draws
from pymc_decide._draws.files import replacing
from pymc_decide._draws.io.archive import read_archive, read_header, write_archive
from pymc_decide._draws.weights.diagnostics import Settings, Weights
from pymc_decide._draws.weights.policy import Policy
from pymc_decide._draws.weights.provenance import Provenance
from pymc_decide.decisions.records import Gain, ScenarioResult
from pymc_decide.decisions.solvers.solution import Status
from pymc_decide.decisions.stability import Stability
from pymc_decide.errors import TraceFileError

FORMAT_VERSION = 1
_VERSION_KEY = "pymc_decide_decision"


@dataclass(frozen=True)
class Saved:
    """``later`` has, for each result, what is otherwise worked out when it is asked for."""

    results: list[ScenarioResult | None]
    later: list[dict]
    stable: Stability | None
    totals: pd.Index | None
    divergences: int
    weights: xr.Dataset
    settings: Settings | None
    method: str

    @property
    def draws(self) -> Draws:
        """The labels and weights of the draws, without any variable."""
        if self.settings is None:
            return Draws(self.weights, self.weights["weights"].dims)
        weights = Weights(self.weights, self.settings, Provenance(self.method))
        return Draws(self.weights[["weights"]], self.settings.sample_dims, weights)


# These names, and each record's fields or members, are the format. A test holds them to its page.
RECORDS = {
    "Saved": Saved,
    "ScenarioResult": ScenarioResult,
    "Gain": Gain,
    "Stability": Stability,
    "Settings": Settings,
    "Status": Status,
    "Policy": Policy,
}


def write(path: str | PathLike, saved: Saved) -> None:
    saved = replace(saved, results=[x and _plain(x) for x in saved.results])
    if (stable := saved.stable) is not None and stable.reference is not None:
        saved = replace(saved, stable=replace(stable, reference=_plain(stable.reference)))
    with replacing(path) as draft:
        write_archive(draft, {_VERSION_KEY: FORMAT_VERSION}, saved, RECORDS)
        try:  # Better now than tomorrow, as with a time zone that has no name.
            read_archive(draft, RECORDS)
        except Exception as error:
            raise ValueError(f"a label would not be read back ({error}). Use plain ones") from error


def _plain(result: ScenarioResult) -> ScenarioResult:
    """An alternative that is a function is kept as the name that it is printed under."""
    if result.gain is not None and callable(result.gain.baseline):
        gain = replace(result.gain, baseline=result.baseline_name.strip("'"))
        result = replace(result, gain=gain)
    return replace(result, action=result.row.name) if callable(result.action) else result


def read(path: str | PathLike) -> Saved:
    try:
        path = Path(path).expanduser()
        if (version := read_header(path)[_VERSION_KEY]) <= FORMAT_VERSION:
            return Saved(**vars(read_archive(path, RECORDS)))
    except FileNotFoundError:
        raise TraceFileError(f"{path} does not exist.") from None
    except Exception as error:
        raise TraceFileError(
            f"{path} is damaged, or was not written by Decision.save ({error}). For a trace, use "
            "open_trace."
        ) from error
    raise TraceFileError(
        f"{path} has format version {version}, and this pymc_decide reads up to {FORMAT_VERSION}. "
        "Upgrade pymc_decide."
    )
