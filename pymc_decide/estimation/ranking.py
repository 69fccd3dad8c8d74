"""League tables and shortlists."""

from collections.abc import Callable, Hashable
from numbers import Integral, Real

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._display.messages import listed
from pymc_decide._draws.draws import Draws
from pymc_decide._draws.labels import in_order_of, indexes_of, positions, require_unique
from pymc_decide._draws.limits import require_room
from pymc_decide._draws.weights.provenance import EQUAL
from pymc_decide._draws.weights.trace import TraceLike
from pymc_decide._kernels.blocks import Block
from pymc_decide._kernels.estimators.ranks import ranks_within_rows
from pymc_decide._typing import Coords, Dims, Names
from pymc_decide.errors import InputError, LabelError
from pymc_decide.estimation.notes import with_notes

_ROUNDING = 1e-12


def rank(
    trace: TraceLike,
    var_name: str,
    dim: str,
    *,
    top: int | None = None,
    ascending: bool = False,
    group: str = "posterior",
    coords: Coords | None = None,
    sample_dims: Dims | None = None,
) -> pd.DataFrame:
    """The ranks that minimise the expected squared error on ranks, and the chance of the top.

    They are the ranks of the expected ranks. Ranking posterior means would take no account of
    how uncertain each is.

    Parameters
    ----------
    trace : InferenceData, DataTree, Dataset, DataArray, DataFrame or WeightedTrace
    var_name, dim : str
        The variable, and the dimension whose labels are ranked. Each label of its other
        dimensions has a ranking of its own.
    top : int, optional
        ``p_top`` is the chance of being among so many; by default of being first.
    ascending : bool
        Give rank 1 to the smallest value instead of the largest.
    group, coords, sample_dims : optional
        As in `point_estimate`.

    Returns
    -------
    DataFrame
        By scenario and label, in the trace's order: ``rank``, ``expected_rank`` and its ``mcse``,
        ``p_top`` and its ``p_top_mcse``, and the ``r_hat`` of the ranks. Ties within a draw share
        their ranks and places.

    Raises
    ------
    DecideError
        As `point_estimate` does, and beyond 125 million values.

    Examples
    --------
    >>> import numpy as np, xarray as xr, pymc_decide as pmd
    >>> draws = np.random.default_rng(1).normal([0, 1, 0.5], [0.1, 0.1, 2], size=(4, 5000, 3))
    >>> trace = xr.Dataset({"lift": (("chain", "draw", "shop"), draws)}, {"shop": list("abc")})
    >>> pmd.rank(trace, "lift", "shop")[["rank", "expected_rank", "p_top"]].round(1)
          rank  expected_rank  p_top
    shop
    a        3            2.6    0.0
    b        1            1.4    0.6
    c        2            2.0    0.4
    """
    if not isinstance(var_name, str) or var_name.startswith("~"):
        raise InputError(f"var_name is the name of one variable, not {var_name!r}.")
    draws = Draws.of(trace, group=group, var_names=var_name, coords=coords, sample_dims=sample_dims)
    array = draws.data[var_name]
    if dim not in (own := _own_dims(draws, array)):
        raise LabelError(f"dim is {dim!r}, but {var_name!r} can be ranked along {listed(own)}.")
    top, count = 1 if top is None else top, array.sizes[dim]
    if isinstance(top, bool) or not (isinstance(top, Integral) and 1 <= top <= count):
        raise InputError(f"top is a whole number from 1 to {count}, not {top!r}.")
    require_room(2 * array.size, f"The ranks of {var_name!r}", "Thin the trace.")
    array = array.transpose(..., dim)
    ranks, places = (
        _means(draws, array.copy(data=values.reshape(array.shape)), own)
        for values in ranks_within_rows(array.values.reshape(-1, count), int(top), bool(ascending))
    )
    expected = ranks["mean"].transpose(..., dim)
    order = pd.DataFrame(expected.values.reshape(-1, count).round(9)).rank(axis=1, method="min")
    columns = {
        "rank": expected.copy(data=order.to_numpy().reshape(expected.shape)),
        "expected_rank": expected,
        "mcse": ranks["mcse"],
        "p_top": places["mean"],
        "p_top_mcse": places["mcse"],
        "r_hat": ranks["r_hat"],
    }
    table = _table(draws, columns, own)
    return with_notes(table.astype({"rank": "Int64" if table["rank"].hasnans else np.int64}))


def select(
    trace: TraceLike,
    event: Callable[[xr.Dataset], xr.DataArray],
    *,
    fdr: float,
    group: str = "posterior",
    var_names: Names | None = None,
    coords: Coords | None = None,
    sample_dims: Dims | None = None,
) -> pd.DataFrame:
    """The largest set of items whose posterior expected false discovery rate is within ``fdr``.

    That rate is the mean, over the set, of the probability that the event is false.
    Items enter in the order of their probabilities.

    Parameters
    ----------
    trace : InferenceData, DataTree, Dataset, DataArray, DataFrame or WeightedTrace
    event : callable
        ``event(draws)`` gets a Dataset, and returns True or False for each draw and item.
    fdr : float
        From 0 to 1.
    group, var_names, coords, sample_dims : optional
        As in `point_estimate`.

    Returns
    -------
    DataFrame
        By scenario and item, in the trace's order: the event's ``probability`` and its ``mcse``,
        whether the item is ``selected``, the ``fdr`` of the set that ends with it, and ``r_hat``.

    Raises
    ------
    DecideError
        As `point_estimate` does, and if the event is not boolean or its labels do not match.

    Examples
    --------
    >>> import numpy as np, xarray as xr, pymc_decide as pmd
    >>> draws = np.random.default_rng(1).normal([3, 0, 1], 1, size=(4, 5000, 3))
    >>> trace = xr.Dataset({"lift": (("chain", "draw", "shop"), draws)}, {"shop": list("abc")})
    >>> pmd.select(trace, lambda draws: draws["lift"] > 0, fdr=0.1)["selected"].to_dict()
    {'a': True, 'b': False, 'c': True}
    """
    if isinstance(fdr, bool) or not (isinstance(fdr, Real) and 0 <= float(fdr) <= 1):
        raise InputError(f"fdr is a share from 0 to 1, such as 0.05, not {fdr!r}.")
    draws = Draws.of(
        trace, group=group, var_names=var_names, coords=coords, sample_dims=sample_dims
    )
    happens = _evaluated(event, draws)
    if not (own := _own_dims(draws, happens)):
        raise InputError("The event has no dimension of items to select from. Keep one in it.")
    means = _means(draws, happens, own)
    chance = means["mean"]
    rows = chance.values.reshape(draws.reliable.size, -1).round(12)
    # Equally probable items enter by name, so that the order of the trace does not matter.
    names = pd.MultiIndex.from_product([chance.get_index(d).to_flat_index().map(str) for d in own])
    order = np.lexsort([np.broadcast_to(names.argsort().argsort(), rows.shape), -rows])
    running = np.take_along_axis(1 - rows, order, 1).cumsum(1) / np.arange(1, rows.shape[1] + 1)
    rate = chance.copy(data=np.take_along_axis(running, order.argsort(), 1).reshape(chance.shape))
    columns = {
        "probability": chance,
        "mcse": means["mcse"],
        "selected": rate <= fdr + _ROUNDING,
        "fdr": rate,
        "r_hat": means["r_hat"],
    }
    return with_notes(_table(draws, columns, own))


def _evaluated(event: Callable[[xr.Dataset], xr.DataArray], draws: Draws) -> xr.DataArray:
    if not callable(event):
        raise InputError(f"event is a function such as `lambda draws: draws.x > 0`, not {event!r}.")
    for name, array in draws.data.items():  # A comparison would turn NaN into False.
        if (gaps := array.isnull()).any() and (gaps.variable & (draws.weights.variable > 0)).any():
            raise InputError(f"{name!r} has NaN draws. Mend it, or leave it out with var_names.")
    # xarray drops the labels that one side of a comparison lacks. An outer join shows which.
    with xr.set_options(arithmetic_join="inner"):
        happens = event(draws.data.copy())
    with xr.set_options(arithmetic_join="outer"):
        widest = event(draws.data.copy())
    is_boolean = isinstance(happens, xr.DataArray) and happens.dtype == bool
    if not (is_boolean and set(draws.sample_dims) <= set(happens.dims)):
        raise InputError(
            "The event must return a boolean DataArray that keeps the dimensions "
            f"{listed(draws.sample_dims)}, such as `draws.x > 0`."
        )
    for dim, index in indexes_of(happens, happens.dims).items():
        if len(index) != widest.sizes[dim]:
            positions(index, widest.get_index(dim), dim, "one side of the event")
    happens = in_order_of(happens, draws.data, draws.sample_dims, "the event")
    if draws.importance and draws.provenance.algorithm != EQUAL:
        _require_draw_by_draw(event, draws, happens)
    return happens.rename("The event")


def _require_draw_by_draw(
    event: Callable[[xr.Dataset], xr.DataArray], draws: Draws, happens: xr.DataArray
) -> None:
    """A mean or quantile inside the event ignores the weights. Changing other draws exposes it.

    Half of the draws become the heaviest, which moves such a number the way that the weights do.
    """
    data, dims = draws.data, draws.sample_dims
    time, heaviest = max(dims, key=data.sizes.__getitem__), draws.weights.variable.argmax(...)
    place: dict = {dim: heaviest[dim] for dim in dims}  # type: ignore[call-overload]
    kept = xr.Variable([time], np.arange(data.sizes[time]) % 2 == 0)
    changed = {
        name: x.where(kept, x.isel(place, missing_dims="ignore"))
        for name, x in data.data_vars.variables.items()
        if time in x.dims
    }
    again = in_order_of(event(data.assign(changed)), happens, dims, "the event")
    if ((again.variable != happens.variable) & kept).any():
        raise InputError(
            "The event depends on other draws, as through their mean, and that ignores the "
            "weights. Get the number from point_estimate, and use it in the event."
        )


def _own_dims(draws: Draws, array: xr.DataArray) -> list[Hashable]:
    dims = [dim for dim in array.dims if dim not in (*draws.sample_dims, *draws.scenario_dims)]
    for dim in dims:
        require_unique(array.get_index(dim), dim, "The trace")
    return dims


def _means(draws: Draws, array: xr.DataArray, own: list[Hashable]) -> dict[str, xr.DataArray]:
    """`Draws.mean` for bounded values, whose tail can be no heavier than that of the weights."""
    *results, _ = draws.reduction(_mean, array.name, indexes_of(array, own), 3).run(array.variable)
    labelled = (draws.label({None: result}, array)[None] for result in results)
    ordered = (x.transpose(*draws.scenario_dims, *own).reset_coords(drop=True) for x in labelled)
    return dict(zip(("mean", "mcse", "r_hat"), ordered, strict=True))


def _mean(block: Block) -> tuple[np.ndarray, ...]:
    error = block.mean_error(block.values)
    return block.average(block.values), error.mcse, error.r_hat


def _table(draws: Draws, columns: dict[str, xr.DataArray], own: list[Hashable]) -> pd.DataFrame:
    dims = (*draws.scenario_dims, *own)
    index = columns["mcse"].coords.to_index(dims)
    values = {name: column.transpose(*dims).values.ravel() for name, column in columns.items()}
    reliable = np.repeat(draws.reliable.values.ravel(), len(index) // draws.reliable.size)
    return draws.on_unreliable.mark_table(pd.DataFrame(values, index), reliable)
