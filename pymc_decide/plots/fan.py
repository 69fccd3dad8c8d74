"""A forecast along a dimension: its intervals, the history, and the paths that losses call for."""

import json
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from pymc_decide._display.messages import as_text
from pymc_decide._typing import Coords

PROBABILITIES = (0.95, 0.8, 0.5)
_NAMED_TICKS = 8


def on_a_scale(labels: pd.Index) -> pd.Index | None:
    """The labels as numbers or timestamps, if they are such."""
    if isinstance(labels, pd.PeriodIndex):
        return labels.to_timestamp()
    if labels.inferred_type == "date":
        return pd.to_datetime(labels)
    return labels if labels.dtype.kind in "iufM" else None


def history_of(
    groups: Mapping[str, xr.Dataset], group: str, name: str, labels: pd.Index, chosen: Coords
) -> xr.DataArray | None:
    """The observed values of the chosen series, if their labels are known to mean the same."""
    dim, observed = labels.name, groups.get("observed_data", xr.Dataset()).get(name)
    if observed is None or dim not in observed.indexes:
        return None
    others = {key: chosen[key] for key in observed.dims if key != dim and key in chosen}
    try:
        observed = observed.sel(others)
        observed = observed.squeeze([key for key in observed.dims if key != dim])
    except (KeyError, ValueError):
        return None
    past = observed.indexes[dim]
    if past.append(labels).inferred_type.startswith("mixed"):
        return None
    if group == "predictions" and labels.dtype.kind in "iu" and labels.min() <= 1:
        # New rows are numbered from the start, unless a series says that it went on.
        drawn = json.loads(groups[group].attrs.get("drawn_anew", "{}")).values()
        later = [label for by_dim in drawn for label in by_dim.get(dim, ())]
        if not later or past.isin(later).any():
            return None
    return observed


def draw_fan(
    ax: Axes,
    dim: Hashable,
    bands: Sequence[xr.DataArray],
    paths: Sequence[tuple[str, xr.DataArray]],
    history: xr.DataArray | None,
) -> None:
    labels = bands[0].get_index(dim)
    every = labels if history is None else history.indexes[dim].append(labels)
    if (scale := on_a_scale(every)) is None:
        codes, names = pd.factorize(every)
        scale, step = pd.Index(codes), -(-len(names) // _NAMED_TICKS)
        ax.set_xticks(range(0, len(names), step), [as_text(name, 12) for name in names[::step]])
    elif isinstance(scale, pd.DatetimeIndex):
        ax.xaxis.set_major_locator(locator := AutoDateLocator(scale.tz))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, scale.tz))
    elif scale.dtype.kind != "f":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if history is not None:
        past, order = scale[: history.size].sort_values(return_indexer=True)
        style: dict = {"color": "0.2", "linewidth": 0.8, "markersize": 3, "zorder": 3}
        ax.plot(past, history.values[order], ".-", label="observed", **style)
    x, order = scale[len(every) - len(labels) :].sort_values(return_indexer=True)
    for probability, band, alpha in zip(PROBABILITIES, bands, (0.15, 0.25, 0.4), strict=True):
        lower, upper = band.squeeze().transpose(..., dim).values[:, order]
        label = f"{probability:.0%} interval"
        ax.fill_between(x, lower, upper, color="C0", alpha=alpha, linewidth=0, label=label)
    for number, (label, path) in enumerate(paths, start=1):
        ax.plot(x, np.ravel(path)[order], color=f"C{number}", linestyle="--", label=label)
    ax.set_xlabel(as_text(dim, 60))
