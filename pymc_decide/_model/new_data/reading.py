"""New data as users hold them, turned into arrays whose axes are the model's."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable

from pymc_decide._compat.frames import as_pandas
from pymc_decide._display.messages import listed
from pymc_decide._draws.labels import require_unique
from pymc_decide._model.axes.inference import Axes, Axis
from pymc_decide._model.dims import dims_of
from pymc_decide._model.new_data.formula import from_columns
from pymc_decide._typing import Coords, DataLike
from pymc_decide.errors import InputError, LabelError

WITHOUT_DATA = (
    "If an input is no `pm.Data`, build the model again on the new rows, with any values for the "
    "outcome, and pass it with this trace in place of `data` (to `what_if`, as `new_model=` on all "
    "rows)."
)


@dataclass
class Supplied:
    """New values for a data variable or an outcome, with the labels that they came with."""

    variable: Variable
    values: np.ndarray
    labels: list[pd.Index | None]
    named: list[bool]  # whether each axis came under the name of the model's dimension
    holds_labels: bool  # the values are labels to look up, not positions

    @property
    def name(self) -> str:
        return self.variable.name

    def reorder(self, position: int, order: np.ndarray, labels: pd.Index) -> None:
        self.values = self.values.take(order, axis=position)
        self.labels[position] = labels


def settable(model: pm.Model) -> dict[str, Variable]:
    """What new data may name. The data behind an outcome are another name for the outcome."""
    names = {v.name: v for v in model.named_vars.values() if isinstance(v, SharedVariable)}
    return names | {rv.name: rv for rv in model.observed_RVs}


def read_data(data: DataLike | None, axes: Axes) -> dict[Variable, Supplied]:
    known = settable(axes.model)
    columns = {} if data is None else _columns(data, axes, known)
    if unknown := [name for name in columns if name not in known]:
        raise InputError(
            f"`data` names {listed(unknown)}, but the model's data and outcomes are "
            f"{listed(list(known))}. Leave out other columns, and put row labels in the index. "
            + WITHOUT_DATA
        )
    return {known[name]: _read(known[name], value, axes) for name, value in columns.items()}


def read_coords(coords: Coords | None, axes: Axes) -> dict[str, pd.Index]:
    if coords is None:
        return {}
    if not isinstance(coords, Mapping):
        raise InputError(f"`coords` must map dimensions to labels, but it is {coords!r}.")
    if unknown := [dim for dim in coords if dim not in axes.named]:
        raise LabelError(
            f"`coords` names {listed(unknown)}, but the model's dimensions are "
            f"{listed(list(axes.named))}. Correct the name."
        )
    read = {}
    for dim, labels in coords.items():
        if isinstance(labels, str) or not isinstance(labels, Collection) or len(labels) == 0:
            raise LabelError(f"`coords[{dim!r}]` must be a list of labels, but it is {labels!r}.")
        labels = labels.values if isinstance(labels, xr.DataArray) else labels
        read[dim] = pd.Index(list(labels), tupleize_cols=False)
    return read


def design_matrices(axes: Axes, columns: list) -> dict[str, list]:
    """The data whose second dimension has some of these columns as labels, and which."""
    return {
        name: [column for column in columns if column in labels]
        for name, variable in settable(axes.model).items()
        if isinstance(variable, SharedVariable)
        and variable.ndim == 2
        and (labels := axes.of(variable)[1].labels) is not None
        and labels.isin(columns).any()
    }


def _columns(data: DataLike, axes: Axes, known: Mapping[str, Variable]) -> Mapping[Any, Any]:
    if isinstance(data := as_pandas(data), pd.DataFrame):
        require_unique(data.columns, "columns", "`data`")
    if isinstance(data := from_columns(axes.model, data), pd.DataFrame):
        others = [name for name in data if name not in known]
        if len(matrices := list(design_matrices(axes, others))) == 1:
            return {name: data[name] for name in data if name in known} | {
                matrices[0]: data[others]
            }
        return dict(data.items())
    if not isinstance(data, Mapping):
        raise InputError(
            "`data` must be a dict of arrays, a DataFrame or a Dataset, keyed by the names of the "
            f"model's `pm.Data`, but it is of type {type(data).__name__}."
        )
    return data


def _read(variable: Variable, value: Any, axes: Axes) -> Supplied:
    name, value = variable.name, as_pandas(value)
    categorical = isinstance(getattr(value, "dtype", None), pd.CategoricalDtype)
    dims: list[Any]
    if isinstance(value, xr.DataArray):
        dims = list(value.dims)
        values, labels = value.values, [value.indexes.get(dim) for dim in dims]
    elif isinstance(value, pd.Series | pd.DataFrame):
        dims = [index.name for index in value.axes]
        values, labels = value.to_numpy(), list(value.axes)
    else:
        try:
            masked = np.ma.is_masked(value)
            values = np.ma.filled(value.astype(float), np.nan) if masked else np.asarray(value)
        except ValueError as error:
            raise InputError(f"`data[{name!r}]` is not a rectangular array: {error}") from error
        dims, labels = [None] * values.ndim, [None] * values.ndim
    if values.ndim != variable.ndim or values.size == 0:
        raise InputError(
            f"`data[{name!r}]` has shape {values.shape}, but the model needs a non-empty array "
            f"with the dimensions {dims_of(axes.model, name)}. Keep each dimension, even for "
            "one row."
        )
    ours = axes.of(variable)
    order = _axis_order(name, dims, ours, axes)
    text = values.dtype.kind in "USM" or any(
        not isinstance(item, int | float | np.number | np.bool_)
        for item in (values[~pd.isna(values)].flat if values.dtype == object else ())
    )
    return Supplied(
        variable,
        values.transpose(order),
        [None if (own := labels[i]) is None else own.to_flat_index() for i in order],
        [dims[i] in axis.names for i, axis in zip(order, ours, strict=True)],
        holds_labels=variable in axes.index_data and (text or categorical),
    )


def _axis_order(name: str, dims: list[Any], ours: list[Axis], axes: Axes) -> list[int]:
    """For each of the model's axes, which axis of the given array it is."""
    exact = dims_of(axes.model, name)
    if set(dims) == set(exact):
        return [dims.index(dim) for dim in exact]
    placed = {
        position: given
        for given, dim in enumerate(dims)
        for position, axis in enumerate(ours)
        if dim in axis.names
    }
    spare = [given for given in range(len(dims)) if given not in placed.values()]
    vacant = [position for position in range(len(ours)) if position not in placed]
    strangers = [dims[given] for given in spare if dims[given] is not None]
    clash = any(dim in axes.named for dim in strangers) or len(spare) != len(vacant)
    guess = len(strangers) > 1 and any(exact[i] in axes.model.dim_lengths for i in vacant)
    if clash or guess:
        raise LabelError(
            f"`data[{name!r}]` has the dimensions {tuple(dims)}, but the model's has {exact}. "
            "Rename them."
        )
    placed |= dict(zip(vacant, spare, strict=True))
    return [placed[position] for position in range(len(ours))]


def as_numbers(name: str, values: np.ndarray, *, infinite: bool = False) -> np.ndarray:
    """Refuse text, dates and missing values; ``infinite`` lets infinities pass."""
    values = np.asarray(values)
    missing = np.asarray(pd.isna(values))
    if not missing.any() and values.dtype.kind not in "biuf":
        if values.dtype != object or any(isinstance(item, str) for item in values.flat):
            raise InputError(f"{name} must hold numbers, but it holds {values.flat[0]!r}.")
        try:
            values = values.astype(float)
        except TypeError as error:
            raise InputError(f"{name} must hold numbers: {error}.") from error
    if missing.any() or not (infinite or np.isfinite(values).all()):
        bad = missing if missing.any() else np.isinf(values)
        first = tuple(np.argwhere(np.atleast_1d(bad))[0].tolist())
        raise InputError(
            f"{name} has {bad.sum()} NaN or infinite value(s), the first at position "
            f"{first[0] if len(first) == 1 else first}. Drop or fill those rows."
        )
    return values
