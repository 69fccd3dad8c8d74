"""Carrying a parameter's draws to new labels, and judging when a new label can be drawn."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_decide._display.messages import listed
from pymc_decide._draws.labels import locate, positions
from pymc_decide._model.axes.coupling import Reindexing
from pymc_decide._model.axes.inference import Axis
from pymc_decide._model.dims import default_labels, dims_of, labels_of, unlabelled_axis
from pymc_decide._model.evaluate.constants import value_of
from pymc_decide._model.new_data.change import NewData
from pymc_decide._model.new_data.formula import group_dim
from pymc_decide._model.new_data.history import AsFitted
from pymc_decide._model.new_data.population import why_not_drawn
from pymc_decide._model.new_data.reindexing import is_counting
from pymc_decide._model.restore import differs
from pymc_decide.errors import InputError, LabelError, UnsupportedModelError


def read_new_levels(new_levels: str | Collection[str] | None, new: NewData) -> set[Axis]:
    dims = [new_levels] if isinstance(new_levels, str) else () if new_levels is None else new_levels
    if not np.iterable(dims) or isinstance(dims, dict):
        raise InputError(
            f"`new_levels` must list dimensions, but it is {new_levels!r}. Their labels go in "
            "`coords`."
        )
    dims = [group_dim(new.axes.model, dim) for dim in dims]
    if unknown := [dim for dim in dims if dim not in new.axes.named]:
        raise LabelError(
            f"`new_levels` names {listed(unknown)}, but the model's dimensions are "
            f"{listed(list(new.axes.named))}. Correct the name."
        )
    for dim in dims:
        change = new.reindexed.get(axis := new.axes.named[dim])
        if axis.is_time and change and change.source.min() >= 0 and is_counting(change.labels):
            raise LabelError(
                f"The labels {listed(change.labels)} of {dim!r} are fitted steps. To forecast, "
                f"give labels that go on after {listed(axis.index[-1:])}."
            )
    return {new.axes.named[dim] for dim in dims}


def stored_positions(
    array: xr.DataArray, rv: Variable, new: NewData
) -> tuple[xr.DataArray, dict[str, Reindexing]]:
    """For each dimension of a parameter, where its new labels are among the stored draws."""
    model, by_dim = new.axes.model, {}
    for dim, axis in zip(dims_of(model, rv.name), new.axes.of(rv), strict=True):
        fitted, change = labels_of(model, dim), new.reindexed.get(axis)
        replaced = (
            axis.is_row and not new.same_rows and any(v in new.replaced for v in axis.variables)
        )
        if fitted is None or dim not in array.indexes:
            length = array.sizes[dim] if replaced else axis.length or 0
            array = unlabelled_axis(array, dim, length, labels_needed=fitted is not None)
            stored, fitted = default_labels(length), default_labels(axis.length or 0)
        else:
            stored = array.indexes[dim]
        wanted = fitted if change is None else new.labels(dim)
        assert wanted is not None
        by_label = change is not None and change.by_label and fitted.equals(axis.index)
        if replaced and not by_label and (is_counting(fitted) or fitted.equals(stored)):
            # The rows were swapped by `pm.set_data`, under labels that do not show it.
            source = np.full(len(wanted), -1)
        elif change is None or by_label:
            source = _find(stored, wanted, dim, rv.name)
        else:
            source = np.where(
                change.source < 0, -1, _find(stored, fitted, dim, rv.name)[change.source]
            )
        by_dim[dim] = Reindexing(wanted, source, len(stored), by_label)
    return array, by_dim


def _find(stored: pd.Index, wanted: pd.Index, dim: str, name: str) -> np.ndarray:
    source = locate(stored, wanted, dim, f"The trace's {name!r}")
    unseen = wanted[source < 0]
    if len(alike := unseen[unseen.map(_text).isin(stored.map(_text))]):
        raise LabelError(
            f"The label(s) {listed(alike)} of {dim!r} read like labels of {name!r} in the trace, "
            "but are of another type. Use the same type in both."
        )
    return source


def _text(label: object) -> str:
    return str(label).removesuffix(" 00:00:00")


def require_new_level(
    rv: Variable, position: int, change: Reindexing, new: NewData, allowed: Collection[Axis]
) -> None:
    """Refuse unless the user asked for new entries, and the prior can draw them one by one."""
    model, axis = new.axes.model, new.axes.of(rv)[position]
    dim = dims_of(model, rv.name)[position]
    unseen = list(change.labels[change.source < 0])
    numbered = axis.is_row and not change.by_label
    what = f"{len(unseen)} new row(s)" if numbered else f"the label(s) {listed(unseen)}"
    start = f"The trace has no draws of {rv.name!r} for {what} of {dim!r}"
    if reason := why_not_drawn(model, rv, position):
        raise UnsupportedModelError(
            f"{start}, and `new_levels` cannot draw them: {reason}. Put the new labels in the "
            "model, without observations, and sample it again."
        )
    if axis not in allowed:
        # For the fitted rows, an input in this prior would be refused.
        may_be_fitted = numbered and new.supplied.keys().isdisjoint(ancestors([rv]))
        raise LabelError(
            f"{start}. Pass `new_levels={dim!r}` to draw them from the population"
            + (", or `same_rows=True` if they are fitted rows." if may_be_fitted else ".")
        )


def in_fitted_order(
    array: xr.DataArray, new: NewData, dims: Sequence[str], *, strict: bool = True
) -> xr.DataArray:
    """Stored values in the model's order of labels, or in their own if the model's have changed."""
    model = new.axes.model
    # A fitted index that `pm.set_data` replaced points into the labels as the trace has them.
    swapped = {new.axes.index_data.get(data) for data in new.replaced}
    for dim in array.indexes.keys() & set(dims):
        given, labels = array.indexes[dim], labels_of(model, dim)
        if labels is None:
            array = unlabelled_axis(array, dim, len(given))
        elif given.equals(labels):
            continue  # Indexing would copy all the draws, of which a forecast needs the last step.
        elif len(given) == len(labels) and given.isin(labels).all():
            if new.axes.named[dim] not in swapped or not strict:
                array = array.isel({dim: locate(given, labels, dim, f"The trace's {array.name!r}")})
        elif strict and not new.replaced:
            positions(given, labels, dim, f"the draws of {array.name!r}")
        elif not strict and given.dtype.kind in "iufM":
            array = array.sortby(dim)
    return array


def observed_history(rv: Variable, as_fitted: AsFitted) -> xr.DataArray:
    """The values of an observed series in the fit, with their labels."""
    new, values = as_fitted.new, as_fitted.observed(rv)
    model, dims = new.axes.model, dims_of(new.axes.model, rv.name)
    if new.reindexed and differs(values, value_of(model.rvs_to_values[rv])):
        raise InputError(
            f"The model holds other values of {rv.name!r} than the trace was fitted to, so it is "
            "unclear where the series goes on from. Set the fitted ones back. To learn from later "
            "steps, use `what_if(add=...)`."
        )
    coords = {dim: new.axes.named[dim].index for dim in dims}
    coords |= {dim: own for dim in dims if (own := labels_of(model, dim)) is not None}
    stored = new.observed_data.get(rv.name)
    if stored is not None and stored.shape == values.shape and not new.reindexed:
        coords |= {
            d: x for d, x in stored.indexes.items() if d in dims and set(x) != set(coords[d])
        }
    if tuple(map(len, coords.values())) != values.shape:
        raise LabelError(
            f"The labels of {rv.name!r} in the model do not match its observed values. Keep the "
            "fitted labels in the model, and give the later ones in `coords`."
        )
    return xr.DataArray(values, coords, dims, rv.name)
