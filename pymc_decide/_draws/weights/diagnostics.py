"""Importance weights with their diagnostics, and the gate that refuses unreliable ones."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._display.messages import describe_labels
from pymc_decide._draws.convergence import disagreement
from pymc_decide._draws.labels import indexes_of, labels_at
from pymc_decide._draws.layout import chain_labels, coords_along
from pymc_decide._draws.weights.policy import WAYS_OUT, Policy
from pymc_decide._draws.weights.provenance import EQUAL, REFIT, Provenance
from pymc_decide._kernels.mcse import autocorrelation_time, kish_ess
from pymc_decide._kernels.threads import run_all, thread_limit
from pymc_decide._kernels.weighting import Weighting
from pymc_decide._kernels.weights.psis import k_limit, smooth_ratios
from pymc_decide._kernels.weights.reliability import (
    ess_limit,
    mass_beyond,
    mass_limit,
    weights_are_reliable,
)
from pymc_decide.errors import UnreliableWeightsError

_VALUES_AT_ONCE = 2**17  # 1 MB of ratios, which stay in the cache.
_FAULTS_SHOWN = 5
_BY_DRAW = ("log_ratios", "weights")
# Independent draws often show this much by chance, and it should not move the tail's cutoff.
_NOTICEABLE_TIME = 1.3


@dataclass(frozen=True)
class Settings:
    """What, besides the raw ratios, decides the weights and what happens when they fail."""

    sample_dims: tuple[Hashable, ...]
    smooth: bool
    on_unreliable: Policy
    draws_time: float  # The typical autocorrelation time of the trace's variables.


@dataclass(frozen=True)
class Weights:
    """``table`` holds log_ratios and weights, (*scenario dims, *sample dims), and diagnostics."""

    table: xr.Dataset
    settings: Settings
    provenance: Provenance

    @classmethod
    def of(
        cls,
        log_ratios: xr.DataArray,
        r_eff: xr.DataArray,
        covered: xr.DataArray,
        settings: Settings,
        provenance: Provenance,
    ) -> "Weights":
        """Smooth and judge raw ratios.

        ``r_eff`` is NaN where it is to be estimated, and ``covered`` is False where the target is
        known to have mass beyond the draws.
        """
        sample_dims = settings.sample_dims
        log_ratios = log_ratios.transpose(..., *sample_dims)
        scenario_dims = log_ratios.dims[: -len(sample_dims)]
        shape = log_ratios.shape[: len(scenario_dims)]
        rows = log_ratios.values.reshape(math.prod(shape), -1)
        sizes = dict(zip(scenario_dims, shape, strict=True))
        given, reached = (array.variable.set_dims(sizes).values for array in (r_eff, covered))
        weights, columns = _diagnose(
            rows, given.ravel(), len(chain_labels(log_ratios, sample_dims)), settings
        )
        columns |= {"given_r_eff": given, "covered": reached}
        columns["reliable"] &= reached.ravel()
        if provenance.algorithm == EQUAL:
            columns["reliable"] = columns["ess"] > 0
        if provenance.algorithm == REFIT:
            # Draws from the target itself say nothing about its normalising constant.
            columns["log_mean_ratio"] *= np.nan
        table = {name: (scenario_dims, column.reshape(shape)) for name, column in columns.items()}
        table["log_ratios"] = (log_ratios.dims, log_ratios.values)
        table["weights"] = (log_ratios.dims, weights.reshape(log_ratios.shape))
        coords = coords_along(log_ratios, log_ratios.dims)
        return cls(xr.Dataset(table, coords=coords), settings, provenance)

    @classmethod
    def equal(cls, log_ratios: xr.DataArray) -> "Weights":
        """For a plain trace in which the draws with a log ratio of −inf do not exist."""
        settings = Settings(log_ratios.dims, False, Policy.RAISE, 1.0)
        provenance = Provenance(EQUAL, is_posterior=True)
        return cls.of(log_ratios, xr.DataArray(1.0), xr.DataArray(True), settings, provenance)

    @property
    def scenario_dims(self) -> tuple[Hashable, ...]:
        return self.table.variables["ess"].dims

    @property
    def scenario_index(self) -> pd.Index:
        """The labels of the scenarios, in C order."""
        return self.table["ess"].to_series().index

    def scenario_labels(self, position: int) -> dict[Hashable, Hashable]:
        return labels_at(position, indexes_of(self.table, self.scenario_dims))

    @property
    def all_reliable(self) -> bool:
        return bool(self.table["reliable"].values.all())

    @property
    def size(self) -> int:
        return math.prod([self.table.sizes[dim] for dim in self.settings.sample_dims])

    def isel(self, selection: Mapping[Hashable, int | slice | np.ndarray]) -> "Weights":
        """Part of the scenarios or draws. Part of the draws is smoothed and judged afresh."""
        table = self.table.isel(selection)
        if table.sizes == self.table.sizes or not set(selection) & set(self.settings.sample_dims):
            return replace(self, table=table)
        return self.with_ratios(table["log_ratios"], table["given_r_eff"], table["covered"])

    def with_ratios(
        self, log_ratios: xr.DataArray, r_eff: xr.DataArray, covered: xr.DataArray
    ) -> "Weights":
        return Weights.of(log_ratios, r_eff, covered, self.settings, self.provenance)

    def faults(self) -> list[str]:
        """One line for each scenario that fails, after one for chains that disagree."""
        lines, failed = [], np.flatnonzero(~self.table["reliable"].values)
        logs, weights = (self.table[name].values.reshape(-1, self.size) for name in _BY_DRAW)
        for at in failed[:_FAULTS_SHOWN]:
            where = describe_labels(self.scenario_labels(at))
            k, ess = (self.table[name].values.flat[at] for name in ("pareto_k", "ess"))
            tail = "Pareto k has no tail to fit" if np.isnan(k) else f"Pareto k is {k:.2f}"
            line = (
                f"{f'For {where}, ' if where else ''}{tail} (limit {k_limit(self.size):.2f}) and "
                f"the ESS is {ess:.1f} of {self.size:,} draws "
                f"(at least {ess_limit(self.size):.0f} needed)."
            )
            (beyond,) = mass_beyond(logs[[at]], weights[[at]], np.array([k]))
            if beyond > (limit := mass_limit(self.size)):
                line += f" Some {beyond:.0%} of the target is beyond the draws (limit {limit:.0%})."
            lines.append(line)
        if others := len(failed) - len(lines):
            lines.append(f"{others:,} more scenarios fail.")
        chains = chain_labels(self.table, self.settings.sample_dims)
        if not (counted := logs[failed[0]] > -np.inf).any():
            return lines
        cause = disagreement(logs[failed[0]], Weighting.of(1.0 * counted, len(chains)), chains)
        return [cause, *lines] if cause else lines

    def enforce(self) -> None:
        """The gate: every use of the weights passes through here."""
        if self.settings.on_unreliable.refuses(self.table["reliable"].values):
            raise self.refusal()

    def refusal(self) -> UnreliableWeightsError:
        return UnreliableWeightsError(
            f"The importance weights are unreliable. {' '.join(self.faults())} "
            f"{self.provenance.advice} {WAYS_OUT}"
        )


def _diagnose(
    log_ratios: np.ndarray, given_r_eff: np.ndarray, chains: int, settings: Settings
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    count, size = log_ratios.shape
    weights = np.empty((count, size))
    pareto_k, ess, r_eff, log_mean, beyond = np.empty((5, count))

    def work(rows: slice) -> None:
        logs = log_ratios[rows]
        peak = logs.max(axis=1, keepdims=True)
        empty = np.isneginf(peak[:, 0])  # Possible only in a part of the draws.
        with np.errstate(invalid="ignore"):
            ratios = np.subtract(logs, peak, out=weights[rows])
        ratios[empty] = 0.0
        np.exp(ratios, out=ratios)
        log_mean[rows] = peak[:, 0] + np.log(ratios.mean(axis=1))
        time = np.maximum(autocorrelation_time(ratios, chains), max(settings.draws_time, 1.0))
        estimated = np.isnan(given_r_eff[rows])
        r_eff[rows] = np.where(estimated, 1 / time, given_r_eff[rows])
        for_tail = np.where(estimated & (time < _NOTICEABLE_TIME), 1.0, r_eff[rows])
        pareto_k[rows] = smooth_ratios(ratios, for_tail, settings.smooth)
        ess[rows] = np.where(empty, 0.0, np.clip([kish_ess(row) for row in ratios], 1, size))
        beyond[rows] = mass_beyond(logs, ratios, pareto_k[rows])

    step = max(_VALUES_AT_ONCE // size, 1)
    parts = [slice(start, start + step) for start in range(0, count, step)]
    run_all(work, parts, thread_limit() if len(parts) > 1 else 1)
    return weights, {
        "pareto_k": pareto_k,
        "ess": ess,
        "ess_mcmc": ess * r_eff,
        "log_mean_ratio": log_mean,
        "reliable": weights_are_reliable(pareto_k, ess, beyond, size),
    }
