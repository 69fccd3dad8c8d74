"""Reading the rows that are to be added, and the groups that they bring."""

import unicodedata
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable

from pymc_decide._display.messages import listed
from pymc_decide._model.axes.coupling import Reindexing
from pymc_decide._model.axes.inference import Axes, Axis, source_of
from pymc_decide._model.axes.series import steps_ahead
from pymc_decide._model.evaluate.constants import is_array
from pymc_decide._model.new_data.change import NewData
from pymc_decide._model.new_data.reading import Supplied, as_numbers, read_data
from pymc_decide._model.new_data.reindexing import is_counting, look_up, reindex
from pymc_decide._model.transform.rows import is_series, outcomes_along, row_axes
from pymc_decide._typing import DataLike
from pymc_decide.errors import DecideError, InputError, LabelError


@dataclass(frozen=True)
class NewRows:
    """The entries that each axis gains, and the values that were given for them."""

    axes: Axes
    labels: dict[Axis, pd.Index]
    supplied: dict[Variable, np.ndarray]  # by the data or constant that holds the old values

    @classmethod
    def read(cls, axes: Axes, data: DataLike) -> Self:
        try:
            return cls._read(axes, data)
        except DecideError as error:
            raise type(error)(str(error).replace("`data", "`add")) from None

    @classmethod
    def _read(cls, axes: Axes, data: DataLike) -> Self:
        supplied = read_data(data, axes)
        indices = {x: item for x, item in supplied.items() if x in axes.index_data}
        for axis in row_axes(axes):
            axis.is_row |= not outcomes_along(axes, axis)
        # Data on the groups hold the new groups alone, as data on the rows hold the new rows.
        for axis in {axis for x in supplied for axis in axes.of(x)[:1]}:
            axis.is_row |= any(axes.index_data[x] is axis for x in indices)
        by_label = [x for x, item in indices.items() if item.holds_labels]
        for x in by_label:
            supplied[x].holds_labels = False
        reindexed = reindex(axes, supplied, {}, same_rows=False)
        _check_new_rows(axes, reindexed, supplied)
        labels = {
            axis: _labels_of_new_rows(axes, axis, change) for axis, change in reindexed.items()
        }
        for axis in dict.fromkeys(axes.index_data[x] for x in indices):
            items = [item for x, item in indices.items() if axes.index_data[x] is axis]
            named = [item for item in items if item.variable in by_label]
            if len(groups := _new_groups(axes, axis, items, named, reindexed.get(axis))):
                _refuse_near_misses(axis, groups)
                labels[axis] = groups
        new = NewData(axes, reindexed, {x: item.values for x, item in supplied.items()}, {})
        return cls(axes, labels, _supplied_arrays(new))

    @property
    def latent(self) -> list[Variable]:
        """The free variables that gain elements, parents first."""
        free = self.axes.model.free_RVs
        ordered = [x for node in self.axes.nodes for x in node.outputs if x in free]
        return [rv for rv in ordered if not self.labels.keys().isdisjoint(self.axes.of(rv))]


def _check_new_rows(
    axes: Axes, reindexed: dict[Axis, Reindexing], supplied: Collection[Variable]
) -> None:
    for axis, change in reindexed.items():
        if change.by_label and (change.source >= 0).any():
            raise LabelError(
                f"`add` has the labels {listed(change.labels[change.source >= 0])}, which "
                f"{axis.name!r} already holds. Give only the new rows, with labels of their own."
            )
    for variable in supplied:
        if sum(axis in reindexed for axis in axes.of(variable)) != 1:
            raise InputError(
                f"`add[{variable.name!r}]` must hold new rows along one dimension, with labels "
                "that the model does not have yet. To replace data, pass `new_model=`."
            )
    if not supplied:
        raise InputError("`add` is empty. Give the new rows of each of the model's data, or None.")


def _new_groups(
    axes: Axes, axis: Axis, items: list[Supplied], named: list[Supplied], given: Reindexing | None
) -> pd.Index:
    """The labels that the axis gains. Indices that are ``named`` by label become positions.

    ``given`` are the entries of the data along the axis, if `add` has any.
    """
    new = axis.index[:0] if given is None else _labels_of_new_rows(axes, axis, given)
    has_labels = given is not None and given.by_label
    labels = axis.index.append(new) if has_labels else None
    for item in named:
        labels = look_up(item, axis, labels, fixed=has_labels)
    if labels is not None and len(unseen := labels[len(axis.index) :]) and not has_labels:
        if given is not None and not len(unseen) == len(new) == 1:
            raise LabelError(
                f"`add` has the new labels {listed(unseen)} of {axis.name!r}, but its values along "
                f"{axis.name!r} do not say which is which. Give those as a Series, by label."
            )
        return _in_step(axes, axis, unseen)
    has_effects = any(axis in axes.of(rv) for rv in axes.model.free_RVs)
    if given is None and has_effects and axis.length and is_counting(axis.index):
        # Groups that are only numbered go on with the next numbers. If the user numbered them
        # from 1, the next position is also the last label.
        if axis.labels is not None and axis.labels[0] == 1:
            return new
        held_now = [as_numbers(f"`add[{item.name!r}]`", item.values).ravel() for item in items]
        beyond = np.setdiff1d(np.concatenate(held_now), np.arange(axis.length))
        if np.array_equal(beyond, axis.length + np.arange(len(beyond))):
            return pd.Index(axis.index[0] + beyond.astype(int))
    return new


def _refuse_near_misses(axis: Axis, new: pd.Index) -> None:
    """Any unseen label makes a group, so one that reads like another is taken for a slip."""

    def as_read(label: Hashable) -> str:
        return "".join(unicodedata.normalize("NFKC", str(label)).casefold().split())

    seen = {as_read(label): label for label in axis.index}
    for label in new:
        if as_read(label) in ("", "nan"):  # NumPy turns a NaN in a list of text into text
            raise InputError(f"`add` has a blank label of {axis.name!r}. Drop or fill those rows.")
        if (other := seen.setdefault(as_read(label), label)) != label:
            raise LabelError(
                f"`add` has the new label {listed([label])} of {axis.name!r}, which differs from "
                f"{listed([other])} only in case, spaces or type. Write them alike, or give the "
                "new group a label that is plainly another."
            )


def _supplied_arrays(new: NewData) -> dict[Variable, np.ndarray]:
    """The new values, by the data or constant that holds the old ones."""
    model = new.axes.model
    arrays: dict[Variable, np.ndarray] = {}
    outcomes = {source_of(model.rvs_to_values[rv], ()): rv for rv in model.observed_RVs}
    for variable in new.supplied:
        values, array = new.numbers(variable), variable
        if variable in model.observed_RVs:
            array = source_of(model.rvs_to_values[variable], ())
        if not is_array(array):
            raise InputError(
                f"The observed values of {variable.name!r} are computed from other data. "
                "Give the new rows of those data instead."
            )
        is_discrete = array in outcomes and not outcomes[array].dtype.startswith("float")
        if is_discrete and (values != np.round(values)).any():
            raise InputError(
                f"`add[{variable.name!r}]` must hold whole numbers: the outcome is discrete."
            )
        if not np.array_equal(arrays.setdefault(array, values), values):
            raise InputError(
                f"`add` gives {outcomes[array].name!r} and its data {array.name!r} different "
                "values. Give one of the two."
            )
    return arrays


def _labels_of_new_rows(axes: Axes, axis: Axis, change: Reindexing) -> pd.Index:
    """The labels given, unless they merely number the rows: then the numbering goes on."""
    old, new = axis.index, change.labels
    numbers = np.arange(len(new))
    fits = new.dtype == old.dtype and not new.isin(old).any()
    if change.by_label or (fits and not is_counting(new)):
        return _in_step(axes, axis, new)
    in_order = is_series(axes, axis)
    if in_order and old.dtype.kind == "M" and (step := pd.DatetimeIndex(old, freq="infer").freq):
        return pd.date_range(old[-1], periods=len(new) + 1, freq=step)[1:]
    if old.dtype.kind in "iu":
        stride = old[-1] - old[-2] if in_order and len(old) > 1 else 1
        return pd.Index((old[-1] if in_order else old.max()) + stride * (1 + numbers))
    return pd.Index([f"row {len(old) + number}" for number in numbers])


def _in_step(axes: Axes, axis: Axis, new: pd.Index) -> pd.Index:
    """The labels, unless a series would close up a gap before or among them."""
    old, steps = axis.index, 1 + np.arange(len(new))
    if is_series(axes, axis) and not np.array_equal(steps_ahead(old, new, axis.name), steps):
        raise LabelError(
            f"The series along {axis.name!r} ends at {listed(old[-1:])}, and {listed(new)} are "
            "not its next steps in order. Give each step, or sample a model of all rows."
        )
    return new
