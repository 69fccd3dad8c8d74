"""The columns of a Bambi formula, as the data of the PyMC model that stands for it.

The names of those data say all that is needed, so every copy of such a model takes columns:
``x__data`` holds numbers, ``x__level`` positions in the coordinate ``x__levels``, and
``x:z__group`` positions among the groups that these columns define.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from numbers import Real

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort

from pymc_decide._display.messages import listed
from pymc_decide._model.axes.inference import Axes
from pymc_decide._model.axes.rules import RowFunction
from pymc_decide._model.evaluate.constants import evaluate
from pymc_decide._typing import ByLabel, DataLike
from pymc_decide.errors import InputError, LabelError

ROWS = "__obs__"
OWN_INDEX = "__index__"  # a coordinate, if the index of the fitted frame is not its positions
_HOLDER = re.compile(r"(.+)__(data|level|group)\d*")


def holders(model: pm.Model) -> dict[str, tuple[str, str]]:
    """The column and the kind of each of the model's data. Empty unless it stands for Bambi's."""
    found = (_HOLDER.fullmatch(data.name) for data in model.data_vars if ROWS in model.coords)
    return {match[0]: (match[1], match[2]) for match in found if match}


def from_columns(model: pm.Model, data: DataLike | None) -> DataLike | None:
    """New rows under the names of the model's data. Bambi ignores columns that it does not use."""
    if not (known := holders(model)) or not isinstance(data, Mapping | pd.DataFrame):
        return data
    given = dict(data.items())
    translated, used = {}, set()
    for name, (column, kind) in known.items():
        parts = [column] if column in given or kind != "group" else column.split(":")
        if all(part in given for part in parts):
            translated[name] = _values(model, name, [given[part] for part in parts])
            used.update(parts)
    others = {name: values for name, values in given.items() if name not in used}
    if translated and isinstance(data, pd.DataFrame):
        others = {name: values for name, values in others.items() if name in known}
    outcomes = [rv.name for rv in model.observed_RVs]
    if unknown := [name for name in others if name not in (*known, *outcomes)]:
        raise InputError(
            f"The new data name {listed(unknown)}, but the formula's columns are "
            f"{listed(dict.fromkeys(column for column, _ in known.values()))}. Correct the name."
        )
    _try_calls(model, translated)
    return translated | others if translated else data


def from_table(
    model: pm.Model, table: pd.DataFrame, columns: Mapping | None
) -> tuple[DataLike | None, pd.DataFrame]:
    """`from_columns` for a table that may use other names, and the columns that label its rows."""
    own = list(table)
    if columns is not None and not (
        isinstance(columns, Mapping) and all(name in own for name in columns.values())
    ):
        raise InputError(
            f"`columns` must map columns of the formula to those of `data`: {listed(own)}."
        )
    renamed = table.assign(**{name: table[other] for name, other in (columns or {}).items()})
    return from_columns(model, renamed), table[[x for x in own if x not in model.named_vars]]


def require_positions(model: pm.Model, labels: Iterable[object]) -> None:
    """Refuse a pandas index for fitted rows where it may be the frame's or Bambi's numbering."""
    if OWN_INDEX in model.coords and any(
        isinstance(x, pd.Index | pd.Series) and x.name != ROWS for x in labels
    ):
        raise LabelError(
            "Bambi numbers the fitted rows by position, and their DataFrame has another index, so "
            "a pandas index may mean either. Give arrays in the order of the fitted rows (to "
            "`predictive_density` with `pointwise=True`), or whole rows as `data` without "
            "`same_rows`. To `drop`, give a list of positions among the fitted rows."
        )


def controlled(model: pm.Model, names: Collection[str]) -> list[str]:
    """The data that hold the named columns. Other names stay."""
    if not (known := holders(model)):
        return list(names)
    for name in names:
        if any(column != name and name in column.split(":") for column, _ in known.values()):
            raise InputError(
                f"{name!r} defines groups together with another column, so it cannot be set "
                "alone. Join the two in one column, and fit the formula with that."
            )
    columns = dict.fromkeys(column for column, _ in known.values())
    if unknown := [name for name in names if name not in columns]:
        raise InputError(
            f"`control` names {listed(unknown)}, but the formula's columns are {listed(columns)}."
        )
    return [data for data, (column, _) in known.items() if column in names]


def from_action(model: pm.Model, names: Collection[str], action: object) -> dict[str, ByLabel]:
    """The values that an action gives the data ``names``, by those or by their columns."""
    known = holders(model)
    key_of = {name: known[name][0] if known else name for name in names}
    keys = list(dict.fromkeys(key_of.values()))
    if not (isinstance(action, Mapping) and set(action) == set(keys)):
        if len(keys) > 1:
            raise InputError(f"Each action must be a dict with the keys {listed(keys)}.")
        action = {keys[0]: action}
    return {
        name: _values(model, name, [action[key]], fitted=True) if known else action[key]
        for name, key in key_of.items()
    }


def group_dim(model: pm.Model, name: str) -> str:
    """The dimension of the groups that a column defines. Any other name stays."""
    if (data := f"{name}__group") not in holders(model):
        return name
    return Axes(model).index_data[model[data]].name


def by_group(model: pm.Model, drop: Mapping | None) -> Mapping | None:
    """Values of columns that define groups, as Bambi's labels along its dimensions."""
    if not isinstance(drop, Mapping):
        return drop
    require_positions(model, [drop.get(ROWS)])
    known, read = holders(model), {}
    for name, labels in drop.items():
        if f"{name}__group" in known:
            several = isinstance(labels, Iterable) and not isinstance(labels, str)
            labels = list(_texts(np.array([*labels] if several else [labels], object), model, name))
        read[group_dim(model, name)] = labels
    return read


def call_values(outputs: Collection[Variable]) -> dict[Variable, Variable]:
    """A constant for each function of the formula, which a sampler would call at every step."""
    calls = [node.outputs[0] for node in _calls(outputs)]
    return dict(zip(calls, map(pt.constant, evaluate(calls)), strict=True)) if calls else {}


def _calls(outputs: Collection[Variable]) -> list[Apply]:
    return [node for node in toposort(outputs) if isinstance(node.op, RowFunction)]


def _try_calls(model: pm.Model, data: Mapping[str, ByLabel]) -> None:
    """Let the formula's functions refuse new rows now, and not from within PyTensor."""
    for node in _calls(model.deterministics):
        columns = [np.asarray(data.get(x.name)) for x in node.inputs]
        are_numbers = all(x.dtype.kind in "biuf" and not np.isnan(x).any() for x in columns)
        if are_numbers and columns[0].size and {x.shape for x in columns} == {(columns[0].size,)}:
            node.op.at([x.astype(own.dtype) for x, own in zip(columns, node.inputs, strict=True)])


def _values(model: pm.Model, name: str, parts: list[ByLabel], fitted: bool = False) -> ByLabel:
    """Numbers as they are; positions for levels; labels for groups, which may be new ones."""
    column, kind = holders(model)[name]
    like = parts[0]
    if kind == "data":
        return like
    like = pd.Series(like) if isinstance(like, Mapping) else like
    arrays = [np.asarray(part, dtype=object) for part in (like, *parts[1:])]
    if len({array.shape for array in arrays}) > 1:
        raise InputError(f"The columns of {column!r} differ in length. Pass one DataFrame.")
    texts = [_texts(array.ravel(), model, column) for array in arrays]
    missing = np.any([pd.isna(array.ravel()) for array in arrays], axis=0)
    values = np.array([":".join(row) for row in zip(*texts, strict=True)], dtype=object)
    values[missing] = None
    if kind == "level" or fitted:
        dim = f"{column}__levels" if kind == "level" else group_dim(model, column)
        positions = pd.Index(model.coords[dim]).get_indexer(values)
        if unseen := list(dict.fromkeys(values[(positions < 0) & ~missing])):
            raise LabelError(
                f"{column!r} holds {listed(unseen)}, but the model was fitted with the levels "
                f"{listed(model.coords[dim])}. Use those."
            )
        values = np.where(missing, np.nan, positions) if missing.any() else positions
    values = values.reshape(arrays[0].shape)
    if isinstance(like, xr.DataArray):
        return like.copy(data=values)
    return pd.Series(values, like.index) if isinstance(like, pd.Series) else values


def _texts(values: np.ndarray, model: pm.Model, column: str) -> np.ndarray:
    """Bambi's labels are text, in which the 3 of one table is the 3.0 of another."""
    labels = model.coords[f"{column}__levels"]
    known = {*labels, *(part for label in labels for part in label.split(":"))}

    def text(value: object) -> str:
        is_whole = isinstance(value, Real) and float(value).is_integer()
        forms = [str(value), *([str(int(value)), str(float(value))] if is_whole else [])]  # type: ignore[call-overload, arg-type]
        return next((form for form in forms if form in known), forms[0])

    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return np.array([text(value) for value in distinct], dtype=object)[codes]
