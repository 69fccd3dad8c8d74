"""A model with more rows of data."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors

from pymc_decide._compat.graphs import indices_of
from pymc_decide._display.messages import listed
from pymc_decide._model.axes.inference import Axes, Axis, source_of
from pymc_decide._model.axes.positions import check_positions
from pymc_decide._model.dims import shapes_of
from pymc_decide._model.evaluate.constants import value_of
from pymc_decide._model.new_data.reading import as_numbers
from pymc_decide._model.new_data.resize import Resizer, as_data, with_size
from pymc_decide._model.transform.imputation import reimputed, unsplit
from pymc_decide._model.transform.new_rows import NewRows
from pymc_decide._model.transform.remake import copy_model, resized_model
from pymc_decide._model.transform.rows import (
    BY_HAND,
    RowTerms,
    axes_with_rows,
    origins,
    outcomes_along,
)
from pymc_decide._typing import DataLike
from pymc_decide.errors import InputError, UnsupportedModelError


def add_rows(
    model: pm.Model, data: DataLike, new_levels: bool = False
) -> tuple[pm.Model, RowTerms | None]:
    """Append rows, given by the names of the model's data and outcomes."""
    whole, missing = unsplit(model)
    axes = axes_with_rows(whole)
    if singles := _single_outcomes(axes, data):
        return reimputed(_with_repeats(whole, data, singles), missing), None
    rows = NewRows.read(axes, data)
    if rows.latent and not new_levels:
        raise UnsupportedModelError(
            f"The new rows need new elements of {listed(rv.name for rv in rows.latent)}, which "
            "cannot be drawn together with the other changes. Pass `add` in a call of its own."
        )
    changed, terms = appended(rows)
    return reimputed(changed, missing), None if missing else terms


def appended(rows: NewRows) -> tuple[pm.Model, RowTerms | None]:
    """The model with the new rows, and with longer variables where those run along them."""
    axes, labels, added = rows.axes, rows.labels, {}
    joined: dict[Variable, np.ndarray] = {}
    for axis, index in labels.items():
        starts = origins(axes, axis)
        _require_values(axes, axis, [x for x in starts if x not in rows.supplied])
        for x in starts:
            old, own = joined.get(x, value_of(x)), axes.of(x)
            if x not in rows.supplied:
                added[x] = _repeated(old, own, axis, len(index))
                joined[x] = _repeated(old, own, axis, len(axis.index) + len(index))
            elif sum(other in labels for other in own) > 1:
                raise UnsupportedModelError(
                    f"{x.name!r} would grow along two of its dimensions at once. {BY_HAND}"
                )
            else:
                added[x] = rows.supplied[x]
                joined[x] = np.concatenate([old, added[x]], own.index(axis))
    all_labels = {axis: axis.index.append(index) for axis, index in labels.items()}
    _check_indices(axes, joined, all_labels)
    changed = resized_model(axes, all_labels, joined)
    if len(labels) > 1 or rows.latent:
        return changed, None
    return changed, RowTerms.of(axes, axis, lambda: resized_model(axes, labels, added))


def _repeated(values: np.ndarray, own: list[Axis], axis: Axis, length: int) -> np.ndarray:
    """An array such as ``np.ones(n)`` or ``np.eye(n)``, at another length."""
    places = [at for at, other in enumerate(own) if other is axis]
    repeated = values
    for at in places:
        repeated = repeated.take(np.zeros(length, int), axis=at)
    if len(places) == 2 and not values.all():
        shape = [length if at in places else 1 for at in range(values.ndim)]
        return repeated * np.eye(length, dtype=values.dtype).reshape(shape)
    return repeated


def _check_indices(
    axes: Axes, arrays: dict[Variable, np.ndarray], labels: dict[Axis, pd.Index]
) -> None:
    remake = Resizer()
    for array, values in arrays.items():
        remake.substitute(array, as_data(values, array))
    for node in axes.nodes:
        for axis, place in axes.looked_up(node):
            index = source_of(indices_of(node)[place], ())
            names = [x.name for x in ancestors([index]) if x in arrays and x.name]
            if names and index.type.ndim and index not in axes.random:
                positions, length = value_of(remake(index)), len(labels.get(axis, axis.index))
                check_positions(f"`add[{listed(names)}]`", positions, value_of(index), axis, length)


def _require_values(axes: Axes, axis: Axis, lacking: list[Variable]) -> None:
    """Every array along the axis needs new rows, except one such as ``np.ones(n)``."""
    names = {array: array.name for array in lacking if array in axes.model.data_vars}
    for rv in outcomes_along(axes, axis):
        if (stored := source_of(axes.model.rvs_to_values[rv], ())) in lacking:
            names[stored] = rv.name
    if names:
        raise InputError(
            f"`add` lacks {listed(sorted(names.values()))}, which the model has for each entry of "
            f"{axis.name!r}. Give the new rows of all the data and of each observed variable."
        )
    for array in lacking:
        is_fixed = not (isinstance(array, SharedVariable) or array in axes.random)
        if not is_fixed or not np.array_equal(
            values := value_of(array), _repeated(values, axes.of(array), axis, len(axis.index))
        ):
            raise UnsupportedModelError(
                f"The model holds a fixed array with a value for each entry of {axis.name!r}, and "
                f"`add` cannot name it. Wrap it in `pm.Data`, or pass `new_model=`."
            )


def _single_outcomes(axes: Axes, data: DataLike) -> list[str]:
    """The outcomes that ``data`` names, if each is one observation with no named dimension."""
    model, keys = axes.model, data if isinstance(data, Mapping | pd.DataFrame) else ()
    outcomes = [rv for rv in dict.fromkeys(model.observed_RVs) if rv.name in keys]
    for rv in outcomes:
        own, split = axes.of(rv), rv.ndim - (rv.owner.op.ndim_supp or 0)
        # A covariance that is computed from data along the outcome makes its entries rows.
        has_rows = any(
            x in model.data_vars and axes.of(x).count(axis) == 1
            for axis in own[split:]
            for x in ancestors([p for p in rv.owner.inputs if axes.of(p).count(axis) > 1])
        )
        if (
            has_rows
            or model.named_vars_to_dims.get(rv.name)
            or any(a.length != 1 for a in own[:split])
        ):
            return []
    return [rv.name for rv in outcomes]


def _with_repeats(model: pm.Model, data: DataLike, outcomes: list[str]) -> pm.Model:
    """Such an outcome has no rows to append to, so it gets a further variable, ``<name>_added``."""
    copy = copy_model(model)
    rvs = [copy[name] for name in outcomes]
    inputs = set(ancestors(rvs)) - set(ancestors(copy.free_RVs))
    allowed = outcomes + [v.name for v in copy.data_vars if v in inputs]
    if set(data) != set(allowed):
        raise InputError(
            f"`add` names {listed(data)}, but another observation of {listed(outcomes)} needs "
            f"exactly {listed(allowed)}. Give a value of each."
        )
    shapes = shapes_of(copy, allowed)
    values = {name: _stacked(copy[name], data[name], shapes[name]) for name in allowed}
    if len(lengths := {len(stack) for stack in values.values()}) > 1:
        raise InputError(
            f"The entries of `add` hold {listed(sorted(lengths))} observations. Make them equal."
        )
    new = {copy[name]: pt.constant(values[name]) for name in allowed if name not in outcomes}
    for rv in rvs:
        repeated = vectorize_graph(rv, new) if new else rv
        size = values[rv.name].shape[: rv.ndim + 1 - rv.owner.op.ndim_supp]
        name = f"{rv.name}_added"
        while name in copy.named_vars:
            name += "_again"
        copy.register_rv(with_size(repeated, size), name, observed=values[rv.name])
    return copy


def _stacked(variable: Variable, given: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """One or several new values of the variable, along a leading axis."""
    what = f"`add[{variable.name!r}]`"
    values = as_numbers(what, np.asarray(given))
    own = tuple(length for length in shape if length != 1)
    given_shape = tuple(length for length in values.shape if length != 1)
    if not values.size or own not in (given_shape, given_shape[1:]):
        raise InputError(
            f"{what} has shape {values.shape}, but one observation has shape {shape}. "
            "Give one, or several along a first axis."
        )
    if not variable.dtype.startswith("float") and (values != np.round(values)).any():
        raise InputError(f"{what} must hold whole numbers, as the model's values are.")
    return values.reshape(-1, *shape).astype(variable.dtype)
