"""A decision as a table to join with a plan."""

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._draws.labels import label_columns
from pymc_decide.decisions.presentation.later import Later
from pymc_decide.decisions.records import ScenarioResult


def frame_of(later: Later) -> pd.DataFrame:
    result, rows = later.result, later.result.rows
    if result.kind == "alternatives":
        assert result.spreads is not None
        frame = rows[["value", "mcse", "p_best"]].rename(columns={"mcse": "value_mcse"})
        frame.insert(0, "chosen", np.arange(len(rows)) == result.position)
        return frame.join(result.spreads[["q05", "q95"]].add_prefix("outcome_"))
    value, mcse = later.contributions
    columns = {**_spend(result), "expected_contribution": value, "contribution_mcse": mcse}
    if result.kind == "segments":
        choices = rows.index.get_level_values(-1)
        frame = pd.DataFrame({"choice": choices, **columns, "p_best": rows["p_best"]}, rows.index)
        frame = frame.droplevel(-1)
    else:
        ends = {"near_optimal_min": rows["lower"], "near_optimal_max": rows["upper"]}
        frame = pd.DataFrame({"amount": rows["action"], **columns, **ends}, rows.index)
    if result.gain is not None:
        frame["baseline"] = np.ravel(result.gain.baseline)
    if not isinstance(result.action, xr.DataArray):
        return frame
    labels = label_columns(result.action, result.action.dims).set_axis(frame.index)
    labels = labels.drop(columns=frame.index.names, errors="ignore")
    labels = labels.rename(columns={name: f"given_{name}" for name in frame})
    return pd.concat([labels, frame], axis=1)


def _spend(result: ScenarioResult) -> dict[str, np.ndarray | float]:
    """A column for each budget. One that holds for each label apart has a single column too."""
    if result.spend is None:
        return {"spend": np.nan}
    columns: dict[str, np.ndarray | float] = {}
    names = pd.Series([name.replace("budget", "spend", 1) for name in result.budgets.index])
    for family, own in names.groupby(names.str.partition(",")[0], sort=False):
        rows = result.spend[own.index]
        apart = (np.count_nonzero(rows, axis=0) <= 1).all()
        summed = {family.replace(" ", "_"): rows.sum(axis=0)}
        columns |= summed if apart else dict(zip(own, rows, strict=True))
    return columns
