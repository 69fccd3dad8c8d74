"""Predictive draws, with their density and the forecast that a loss calls for."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pymc_decide._display.messages import as_text, describe_labels, listed
from pymc_decide._draws.containers import groups_of
from pymc_decide._draws.draws import Draws
from pymc_decide._draws.weights.trace import TraceLike
from pymc_decide._kernels.estimators.quantiles import quantile
from pymc_decide._typing import Coords, Dims
from pymc_decide.errors import InputError, LabelError
from pymc_decide.estimation.api import point_estimate
from pymc_decide.estimation.intervals import interval
from pymc_decide.losses.choosing import LossLike
from pymc_decide.plots.canvas import axes_or_new
from pymc_decide.plots.fan import PROBABILITIES, draw_fan, history_of, on_a_scale

_BINS = 50
_TAIL = 0.002  # of the draws on each side, left off so that outliers do not squeeze the rest


def plot_predictive(
    trace: TraceLike,
    var_name: str | None = None,
    *,
    dim: str | None = None,
    density: xr.DataArray | None = None,
    loss: LossLike | list[LossLike] | tuple[LossLike, ...] = "quadratic",
    group: str | None = None,
    coords: Coords | None = None,
    sample_dims: Dims | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the predictive draws of one outcome, and mark the loss-optimal forecast.

    One row gives a histogram. Several along a dimension give a fan: the central 50%, 80% and 95%
    of each step, the observed history if the trace holds it, and the loss-optimal path.

    Parameters
    ----------
    trace : trace
        The result of `predict`, plain or weighted.
    var_name : str, optional
        Needed if several variables were predicted.
    dim : str, optional
        The dimension of a fan. By default the only one with several labels, if those are numbers
        or dates.
    density : DataArray, optional
        A grid from `predictive_density` (not its log), drawn over the histogram.
    loss : loss or list of losses, default "quadratic"
        Each one's forecast is marked.
    group : str, optional
        By default ``predictions`` if the trace has them, or else ``posterior_predictive``.
    coords : dict, optional
        The labels that pick one row or one series, and one scenario.
    sample_dims : str or sequence of str, optional
        By default ``chain`` and ``draw``, or ``sample``.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If more than one outcome or series is selected, or ``density`` is not a grid for it.

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> import pymc_decide as pmd
    >>> draws = np.random.default_rng(0).gamma(4, 10, (4, 500))
    >>> demand = xr.Dataset({"demand": (("chain", "draw"), draws)})
    >>> ax = pmd.plot_predictive(demand, loss=pmd.losses.Linear(over=1, under=3))
    >>> ax.get_xlabel()
    'demand'
    """
    if group is None:
        group = "predictions" if "predictions" in groups_of(trace) else "posterior_predictive"
    select: dict[str, Any] = {"group": group, "var_names": var_name, "coords": coords}
    select["sample_dims"] = sample_dims
    draws = Draws.of(trace, **select)
    if len(draws.data) > 1:
        raise InputError(
            f"There are predictions of {listed(draws.data)}. Pick one with `var_name`."
        )
    ((name, array),) = draws.data.items()
    indexes = draws.indexes([*draws.scenario_dims, *array.dims])
    several = {key: index for key, index in indexes.items() if len(index) > 1}
    if dim is None and density is None and len(several) == 1:
        ((key, labels),) = several.items()
        dim = str(key) if key in array.dims and on_a_scale(labels) is not None else None
    if dim is not None and (dim not in several or dim not in array.dims or density is not None):
        raise InputError(
            f"A fan needs several labels along one dimension of {name!r}, and takes no `density`. "
            f"`dim` is {dim!r}, and there are several along {listed(several) or 'none'}."
        )
    chosen = dict(coords or {}) | {key: index[0] for key, index in indexes.items() if key != dim}
    if others := {key: chosen[key] for key in several if key != dim}:
        raise InputError(
            f"The plot shows one outcome, but {name!r} has several along {listed(others)}. "
            f"Pick one with `coords`, for instance {describe_labels(others)}, or draw a fan "
            "along one dimension with `dim`."
        )
    if draws.masked.any():
        raise InputError("The weights of this scenario are unreliable. Pick another with `coords`.")
    curve = None if density is None else _curve(density, chosen)

    def only(result: Any) -> xr.DataArray:
        return result if isinstance(result, xr.DataArray) else result[name]

    forecasts = []
    for item in loss if isinstance(loss, list | tuple) else [loss]:
        best = only(point_estimate(trace, item, **select)).compute()
        forecasts.append((f"best for {as_text(getattr(item, '__name__', item))}", best))
    where = {key: np.ravel(chosen[key])[0] for key in coords or {} if key != dim}
    title = as_text(f"{name} ({describe_labels(where)})" if where else name, 60)

    ax = axes_or_new(ax)
    if dim is not None:
        bands = [only(interval(trace, prob, **select)) for prob in PROBABILITIES]
        history = history_of(groups_of(trace), group, str(name), several[dim].rename(dim), chosen)
        draw_fan(ax, dim, bands, forecasts, history)
        ax.set_ylabel(title)
        ax.legend(fontsize="small")
        return ax
    used = draws.flat_weights > 0
    values, weights = draws.matrix(array)[used, 0].astype(float), draws.flat_weights[used]
    discrete = bool((values == values.round()).all())
    edges = _edges(values, weights, discrete)
    heights = np.histogram(values, edges, weights=weights)[0] / np.diff(edges)
    ax.stairs(heights, edges, fill=True, color="C0", alpha=0.45, label="predictive draws")
    if curve is not None:
        x, y = curve
        shown = x == x.round() if discrete else slice(None)
        style = "o" if discrete else "-"
        ax.plot(x[shown], y[shown], style, color="C0", markersize=3, label="predictive density")
    for number, (label, best) in enumerate(forecasts, start=1):
        forecast = best.item()
        shown_value = f"{forecast:.4g}" if abs(forecast) < 1e4 else f"{forecast:,.0f}"
        ax.axvline(forecast, color=f"C{number}", linestyle="--", label=f"{label}: {shown_value}")
    if discrete:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel=title, ylabel="probability" if discrete else "density", ylim=(0, None))
    ax.legend(fontsize="small")
    return ax


def _edges(values: np.ndarray, weights: np.ndarray, discrete: bool) -> np.ndarray:
    low, first, third, high = quantile(
        np.tile(values, (4, 1)), weights, np.array([_TAIL, 0.25, 0.75, 1 - _TAIL])
    )
    if third > first:
        low, high = max(low, first - 8 * (third - first)), min(high, third + 8 * (third - first))
    if discrete:
        width = np.ceil((high - low + 1) / (2 * _BINS))
        return np.arange(low - 0.5, high + width, width)
    return np.histogram_bin_edges([low, high], _BINS)


def _curve(density: xr.DataArray, chosen: Coords) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(density, xr.DataArray):
        raise InputError("`density` must be the DataArray that `predictive_density` returns.")
    try:
        line = density.sel({dim: at for dim, at in chosen.items() if dim in density.dims}).squeeze()
    except KeyError:
        raise LabelError(
            f"`density` has no row for {describe_labels(chosen)}. Compute it at the same data."
        ) from None
    if line.ndim != 1 or (line < 0).any():
        raise InputError(
            "`density` must be a grid of densities (not of their logs) for one row, but it "
            f"has the dimensions {line.dims}. Pass a list of values to `predictive_density`."
        )
    line = line.sortby(line.dims[0])
    return line[line.dims[0]].values, line.values
