"""New data and coordinates for a fitted model: read, checked and compared with the fitted ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable

from pymc_decide._model.axes.coupling import Reindexing
from pymc_decide._model.axes.inference import Axes, Axis, source_of
from pymc_decide._model.axes.statistics import Statistics, find_statistics
from pymc_decide._model.dims import default_labels, in_model_order, labelled, labels_of
from pymc_decide._model.evaluate.constants import held, is_array
from pymc_decide._model.new_data.formula import require_positions
from pymc_decide._model.new_data.reading import (
    Supplied,
    as_numbers,
    read_coords,
    read_data,
    settable,
)
from pymc_decide._model.new_data.reindexing import reindex
from pymc_decide._model.new_data.resize import Resizer, as_data
from pymc_decide._typing import Coords, DataLike
from pymc_decide.errors import InputError, LabelError


@dataclass
class NewData:
    """What differs from the data that a model was fitted to."""

    axes: Axes
    reindexed: dict[Axis, Reindexing]
    supplied: dict[Variable, np.ndarray]  # by data variable or outcome; not yet checked for NaN
    replaced: dict[Variable, np.ndarray]  # the fitted values of data that the model no longer holds
    same_rows: bool = False
    observed_data: xr.Dataset = field(default_factory=xr.Dataset)  # as the trace stores them
    controlled: bool = False  # the supplied data will take other values, as actions set them
    # The labels that each supplied array came with, in the order that it now has.
    order: dict[Variable, list[pd.Index | None]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        model: pm.Model,
        data: DataLike | None = None,
        coords: Coords | None = None,
        outcomes: DataLike | None = None,
        *,
        same_rows: bool = False,
        groups: Mapping[str, xr.Dataset] = {},
    ) -> "NewData":
        """Read the arguments. A trace's ``groups`` reveal an earlier ``pm.set_data``."""
        replaced = _replaced(model, groups.get("constant_data", xr.Dataset()))
        axes = Axes(model, [v for v, old in replaced.items() if old.shape != held(v).shape])
        supplied = read_data(data, axes) | read_data(outcomes, axes)
        if same_rows:
            require_positions(model, (x for item in supplied.values() for x in item.labels[:1]))
        labels = read_coords(coords, axes)
        if isinstance(data, xr.Dataset):
            _refuse_ambiguous_positions(data, supplied, labels, axes)
        reindexed = reindex(axes, supplied, labels, same_rows=same_rows)
        _refuse_untied_index(axes, reindexed, supplied)
        values = {v: item.values for v, item in supplied.items()}
        order = {v: item.labels for v, item in supplied.items()}
        observed = groups.get("observed_data", xr.Dataset())
        return cls(axes, reindexed, values, replaced, same_rows, observed, order=order)

    def length(self, axis: Axis) -> int | None:
        return len(self.reindexed[axis].labels) if axis in self.reindexed else axis.length

    def shape(self, variable: Variable) -> tuple[int | None, ...]:
        return tuple(self.length(axis) for axis in self.axes.of(variable))

    def source(self, axis: Axis) -> np.ndarray:
        """Where each entry was in the fit; -1 if it is new, as rows from `pm.set_data` are."""
        swapped = self.replaced.keys() - (self.supplied if self.controlled else ())
        resized = any(
            self.replaced[x].shape != held(x).shape
            for x in self.replaced
            if axis in self.axes.of(x)
        )
        if resized or (axis.is_row and not self.same_rows and swapped & {*axis.variables}):
            return np.full(self.length(axis) or 0, -1)
        return (
            self.reindexed[axis].source if axis in self.reindexed else np.arange(axis.length or 0)
        )

    def appended(self, axis: Axis, fitted: int, more: int) -> "NewData":
        """The change to the fitted entries of one axis, followed by more."""
        source = np.concatenate([np.arange(fitted), np.full(more, -1)])
        change = Reindexing(default_labels(len(source)), source, fitted, by_label=False)
        return replace(self, reindexed=self.reindexed | {axis: change})

    def holder(self, rv: Variable) -> Variable | None:
        """The outcome, or the data behind it, if there are new values under that name."""
        names = (rv, source_of(self.axes.model.rvs_to_values[rv], ()))
        return next((x for x in names if x in self.supplied and x.ndim == rv.ndim), None)

    def labels(self, dim: str) -> pd.Index | None:
        """The labels of a dimension at the new data, if it has any."""
        axis, own = self.axes.named[dim], labels_of(self.axes.model, dim)
        if axis not in self.reindexed:
            return own
        change = self.reindexed[axis]
        if own is None or own.equals(axis.index) or change.source.min() < 0:
            return change.labels
        return own[change.source]

    def labelled(
        self, name: str, values: np.ndarray, leading: xr.DataArray | None = None
    ) -> xr.DataArray:
        """Name and label the axes of a variable's values, which follow those of ``leading``."""
        return labelled(self.axes.model, name, values, leading, self.labels)

    def numbers(self, variable: Variable) -> np.ndarray:
        """The supplied values of a variable, in its dtype unless that would round them."""
        # Infinite bounds are data like any other in a model that was fitted with some.
        infinite = isinstance(variable, SharedVariable) and not np.isfinite(held(variable)).all()
        what = f"`data[{variable.name!r}]`"
        values = as_numbers(what, self.supplied[variable], infinite=infinite)
        if variable.dtype.startswith("float"):
            return values.astype(variable.dtype)
        if self.controlled and variable not in self.axes.index_data:
            # Prices that happen to be whole numbers in the data must take fractions too.
            return values.astype("float64")
        with np.errstate(invalid="ignore"):
            for dtype in (variable.dtype, "int64"):
                if np.array_equal(integers := values.astype(dtype), values):
                    return integers
        if variable in self.axes.index_data:
            raise InputError(f"{what} is an index, so it must hold whole numbers or labels.")
        return values.astype("float64")

    def differs(self, data: Variable) -> bool:
        """Whether the values supplied for data are other than those that the model holds."""
        return is_array(data) and (
            self.controlled or not np.array_equal(self.supplied[data], held(data))
        )

    @cached_property
    def changed(self) -> list[Variable]:
        """The data that have another value for an entry that the model was fitted with."""
        return list(filter(self._changes_fitted, self.supplied | self.replaced))

    def _changes_fitted(self, data: Variable) -> bool:
        if self.controlled or data not in self.supplied or not is_array(data):
            return is_array(data)
        old, values = held(data), self.numbers(data)
        if (change := self.reindexed.get(self.axes.index_data.get(data))) is not None:  # type: ignore[arg-type]
            values = change.source.take(values, mode="wrap")
        for position, axis in enumerate(self.axes.of(data)):
            if (change := self.reindexed.get(axis)) is not None:
                known = change.source >= 0
                values = values.compress(known, position)
                old = old.take(change.source[known], position, mode="clip")
        return data in self.replaced or not _alike(old, values)

    def at_fit(self) -> Resizer:
        """Remakes variables with the data that the model held in the fit."""
        remake = Resizer()
        for data, values in self.replaced.items():
            remake.substitute(data, as_data(values.astype(data.dtype), data))
        return remake

    @cached_property
    def statistics(self) -> Statistics:
        """The statistics of the data that change."""
        swapped = [axis for data in self.replaced for axis in self.axes.of(data) if axis.is_row]
        changed = {*filter(self.differs, self.supplied), *self.replaced}
        return find_statistics(self.axes, {*self.reindexed, *swapped}, changed)


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Equal, but for a passage through float32."""
    return first.shape == second.shape and np.allclose(first, second, rtol=2e-7, atol=0)


def _replaced(model: pm.Model, constant_data: xr.Dataset) -> dict[Variable, np.ndarray]:
    replaced = {}
    for name, variable in settable(model).items():
        if name not in constant_data or not isinstance(variable, SharedVariable):
            continue
        old, now = in_model_order(model, constant_data[name]), held(variable)
        if old.ndim == now.ndim and not _alike(old, now):
            replaced[variable] = old
    return replaced


def _refuse_untied_index(
    axes: Axes, reindexed: dict[Axis, Reindexing], supplied: dict[Variable, Supplied]
) -> None:
    """New positions cannot refer to reordered labels that the indexed array does not carry."""
    for variable in supplied.keys() & axes.index_data.keys():
        target = axes.index_data[variable]
        for axis, change in reindexed.items():
            alike = target.labels is None and target.length in (None, axis.length)
            if alike and target not in reindexed and not (axis.is_row or change.extends):
                raise LabelError(
                    f"{variable.name!r} indexes an array without `dims`, which cannot follow the "
                    f"new order of {axis.name!r}. Keep the fitted labels first, in their order."
                )


def _refuse_ambiguous_positions(
    data: xr.Dataset, supplied: dict[Variable, Supplied], coords: dict[str, pd.Index], axes: Axes
) -> None:
    for variable, item in supplied.items():
        if item.holds_labels or (axis := axes.index_data.get(variable)) is None:
            continue
        for dim in set(axis.names) & set(data.indexes) - set(coords):
            fitted = axis.index
            if not data.indexes[dim][: len(fitted)].equals(fitted):
                raise LabelError(
                    f"The Dataset lists {dim!r} differently from the model, so the positions in "
                    f"{item.name!r} could refer to either. Give {item.name!r} as labels, or say "
                    f"which order it means with `coords={{{dim!r}: [...]}}`."
                )
