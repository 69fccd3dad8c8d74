"""A new model, from the variables of an old one as a `Resizer` remakes them."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable

from pymc_decide._model.axes.inference import Axes, Axis
from pymc_decide._model.evaluate.constants import is_array
from pymc_decide._model.new_data.resize import Resizer, as_data


def remade_model(
    model: pm.Model,
    remake: Resizer,
    *,
    coords: Mapping[str, tuple[Sequence | None, Variable]] = {},
    dims: Mapping[str, Sequence[str | None]] = {},
    values: Mapping[str, Mapping[str, Any]] = {},
) -> pm.Model:
    """The model with every variable remade, and any new labels, lengths and dims.

    ``values`` holds arguments of `create_value_var` by name: other transforms or observed values.
    PyMC's own route, through `fgraph_from_model`, cannot change a variable's type, and reorders
    the variables. Initial values are dropped, because PyMC's model transformations refuse them.
    """
    new = pm.Model(model.name, check_bounds=model.check_bounds, model=None)
    old_coords = {dim: (model.coords[dim], remake(n)) for dim, n in model.dim_lengths.items()}
    for dim, (labels, length) in (old_coords | dict(coords)).items():
        new.add_coord(dim, labels, length=length)
    for name, variable in model.named_vars.items():
        remake(variable).name = name
        new.add_named_variable(remake(variable), dims.get(name, model.named_vars_to_dims.get(name)))
    for role in ("free_RVs", "observed_RVs", "deterministics", "potentials", "data_vars"):
        # PyMC 5 appends duplicates to observed_RVs whenever it samples a posterior predictive.
        getattr(new, role).extend(map(remake, dict.fromkeys(getattr(model, role))))
    # A transform of the user's own may hold variables of the model.
    namesakes = {id(variable): remake(variable) for variable in model.named_vars.values()}
    for old in dict.fromkeys(model.basic_RVs):
        rv, is_free = remake(old), old in model.free_RVs
        kept = {
            "transform": deepcopy(model.rvs_to_transforms[old], namesakes),
            "default_transform": None,
            "value_var": None if is_free else remake(model.rvs_to_values[old]),
        }
        value = new.create_value_var(rv, **(kept | dict(values.get(old.name, {}))))
        if is_free:
            new.set_initval(rv, None)
        else:
            rv.tag.observations = value
    return new


def copy_model(model: pm.Model) -> pm.Model:
    """A copy that shares no data, coordinate or random state, so that nothing reaches ``model``."""
    return remade_model(model, Resizer())


def resized_model(
    axes: Axes,
    labels: Mapping[Axis, pd.Index],
    arrays: Mapping[Variable, np.ndarray],
    computed: Mapping[Variable, Callable[[Variable], Variable]] = {},
) -> pm.Model:
    """The model with new entries on some axes, and new values of the ``arrays`` along them.

    ``computed`` holds a function to apply to each other variable from which such an axis starts.
    """
    model, lengths = axes.model, {}
    substitutes = {
        old: pt.constant(values, old.name) if isinstance(old, Constant) else as_data(values, old)
        for old, values in arrays.items()
    }
    for axis, index in labels.items():
        named = [n for dim, n in model.dim_lengths.items() if dim in axis.names and is_array(n)]
        substitutes |= {length: as_data(np.array(len(index)), length) for length in named}
        data = [x for x in model.data_vars if x in arrays and axis in axes.of(x)]
        # In a form that follows a later `pm.set_data` if one can. A constant 1 would broadcast.
        if named:
            lengths[axis] = substitutes[named[0]]
        elif data:
            lengths[axis] = substitutes[data[0]].shape[axes.of(data[0]).index(axis)]
        else:
            make = pt.constant if len(index) > 1 else pytensor.shared
            lengths[axis] = make(np.array(len(index)))
    remake = Resizer(axes, lengths)
    for old, new in substitutes.items():
        remake.substitute(old, new)
    for old, function in computed.items():
        uncut = old.owner.clone_with_new_inputs([*map(remake, old.owner.inputs)])
        remake.substitute(old, function(uncut.outputs[old.index]))
    coords = {
        dim: (index, remake(model.dim_lengths[dim]))
        for axis, index in labels.items()
        for dim in axis.names
        if dim in model.dim_lengths
    }
    return remade_model(model, remake, coords=coords)
