"""Estimates, their expected loss and their Monte Carlo error in one table."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._compat.selection import element_labels
from pymc_decide._display.messages import listed
from pymc_decide._draws.draws import Draws
from pymc_decide._draws.io.chunking import Results, computed
from pymc_decide._draws.labels import label_columns, require_unique
from pymc_decide._draws.weights.trace import TraceLike
from pymc_decide._kernels.blocks import Block
from pymc_decide._typing import Coords, Dims, FilterVars, IntervalKind, Names
from pymc_decide.errors import LabelError
from pymc_decide.estimation.api import with_losses
from pymc_decide.estimation.intervals import interval_ends, require_interval
from pymc_decide.estimation.notes import with_notes
from pymc_decide.losses.base import Loss
from pymc_decide.losses.choosing import LossLike
from pymc_decide.losses.reducing import reduce_each, risk

COLUMNS = ("estimate", "expected_loss", "mcse", "ess", "r_hat")
_INTERVAL = ("lower", "upper", "lower_mcse", "upper_mcse")


def summary(
    trace: TraceLike,
    loss: LossLike = "quadratic",
    *,
    ci_prob: float | None = None,
    ci_kind: IntervalKind = "eti",
    tidy: bool = False,
    group: str = "posterior",
    var_names: Names | None = None,
    filter_vars: FilterVars = None,
    coords: Coords | None = None,
    sample_dims: Dims | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """A table of loss-optimal estimates, with their expected loss and Monte Carlo error.

    Parameters
    ----------
    trace : InferenceData, DataTree, Dataset, DataArray, DataFrame or WeightedTrace
    loss : str, Loss, callable or dict
        As in `point_estimate`.
    ci_prob : float, optional
        Add an `interval` of this probability: ``lower``, ``upper``, and the error of each.
    ci_kind : {"eti", "hdi"}
        Equal tails, or the shortest interval.
    tidy : bool
        In place of row labels, give a column for the ``variable`` and one for each dimension,
        coordinate and scenario, with the labels' own types, to join with other tables.
    group, var_names, filter_vars, coords, sample_dims : optional
        As in `point_estimate`.
    progressbar : bool
        Show progress once a computation on Dask arrays has run for two seconds.

    Returns
    -------
    DataFrame
        One row for each element, labelled as in ArviZ, and within it for each scenario.
        ``estimate`` ± 1.96 ``mcse`` covers the exact posterior's optimum about 95% of the time.
        ``ess`` is the number of independent draws that would give this estimate the same error.
        ``r_hat`` is split R-hat of the series behind ``mcse``. The printout names the rows whose
        chains disagree, and those whose ``mcse`` is infinite because a few draws decide them.
        Weights made with ``on_unreliable="allow"`` add the column ``reliable``.

    Raises
    ------
    DecideError
        As `point_estimate` does.

    Examples
    --------
    >>> import numpy as np, xarray as xr, pymc_decide as pmd
    >>> draws = np.random.default_rng(1).normal([1, 5], 1, size=(4, 5000, 2))
    >>> trace = xr.Dataset({"mu": (("chain", "draw", "arm"), draws)}, coords={"arm": ["A", "B"]})
    >>> pmd.summary(trace, "absolute")[["estimate", "expected_loss"]].round(1)
           estimate  expected_loss
    mu[A]       1.0            0.8
    mu[B]       5.0            0.8
    """
    require_interval(0.5 if ci_prob is None else ci_prob, ci_kind, "ci_")
    draws, losses = with_losses(trace, loss, group, var_names, filter_vars, coords, sample_dims)
    for dim, index in draws.indexes(list(draws.data.dims)).items():
        require_unique(index, dim, "The trace")
    results = reduce_each(draws, losses, _row, outputs=len(COLUMNS))
    if ci_prob is not None:
        for name, (*ends, _) in interval_ends(draws, ci_prob, ci_kind, mcse=True).items():
            *row, passed = results[name]
            results[name] = (*row, *ends, passed)
    index, numbers, reliable = tabulate(draws, computed(results, "Summarising", progressbar))
    table = pd.DataFrame(np.transpose(numbers), index, (COLUMNS + _INTERVAL)[: len(numbers)])
    table = draws.on_unreliable.mark_table(table, reliable)
    return with_notes(_tidied(table, draws, results) if tidy else table)


def _tidied(table: pd.DataFrame, draws: Draws, results: Results) -> pd.DataFrame:
    parts, scenarios = [], label_columns(draws.reliable, draws.scenario_dims)
    for columns in results.values():
        dims = [dim for dim in columns[0].dims if dim not in draws.scenario_dims]
        parts.append(label_columns(draws.data, dims).merge(scenarios, how="cross"))
    names = list(dict.fromkeys(x for part in parts for x in part if x not in scenarios))
    if taken := [name for name in (*names, *scenarios) if name in ("variable", *table)]:
        raise LabelError(f"A tidy table has its own column {listed(taken)}. Rename the trace's.")
    # Integers would turn into floats in the rows of variables that lack their dimension.
    patchy = {name for name in names if not all(name in part for part in parts)}
    for part in parts:
        for name in patchy & set(part.select_dtypes(["integer", "bool"], "timedelta")):
            part[name] = part[name].convert_dtypes()
    labels = pd.concat(parts, ignore_index=True)[[*names, *scenarios]]
    labels.insert(0, "variable", pd.Index(list(results)).repeat(list(map(len, parts))))
    return labels.join(table.reset_index(drop=True))


def tabulate(draws: Draws, results: Results) -> tuple[pd.Index, list[np.ndarray], np.ndarray]:
    """Row labels, one flat array for each output, and which rows are reliable."""
    labels: list[str] = []
    parts = []
    for name, columns in results.items():
        dims = [dim for dim in columns[0].dims if dim not in draws.scenario_dims]
        labels += element_labels(name, {dim: draws.data[dim].values for dim in dims})
        parts.append([_by_scenario_within_element(column, dims) for column in columns])
    *numbers, passed = (np.concatenate(column) for column in zip(*parts, strict=True))
    index = pd.Index(labels)
    if scenarios := draws.indexes(draws.scenario_dims):
        index = pd.MultiIndex.from_product([index, *scenarios.values()], names=[None, *scenarios])
    return index, numbers, passed & np.tile(draws.reliable.values.ravel(), len(labels))


def _by_scenario_within_element(column: xr.Variable, dims: list[Hashable]) -> np.ndarray:
    return (column if len(dims) == column.ndim else column.transpose(*dims, ...)).values.ravel()


def _row(loss: Loss, block: Block, *parameters: np.ndarray) -> tuple[np.ndarray, ...]:
    estimate = loss.optimum(block, *parameters)
    least_loss = risk(loss, block, estimate, *parameters)
    return estimate, least_loss, *loss.error(block, estimate, *parameters)
