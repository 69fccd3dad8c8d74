"""Making each variable with missing values whole, and splitting it again.

PyMC splits such a variable into an observed and a free part, by a mask of the fitted rows.
"""

import warnings
from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.exceptions import ImputationWarning
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_decide._compat.graphs import indices_of
from pymc_decide._model.evaluate.constants import value_of
from pymc_decide._model.new_data.reach import imputed
from pymc_decide._model.new_data.resize import Resizer
from pymc_decide._model.transform.remake import copy_model, remade_model
from pymc_decide.errors import UnsupportedModelError


def unsplit(model: pm.Model) -> tuple[pm.Model, dict[str, np.ndarray]]:
    """The model with one observed variable for each imputed one, and where values are missing.

    The observed values hold zeros in those places.
    """
    if not imputed(model):
        return model, {}
    model, remake, missing = copy_model(model), Resizer(), {}
    for name, seen in imputed(model).items():
        joined, unseen = model[name], model[f"{name}_unobserved"]
        others = [x for x in model.named_vars.values() if x not in (joined, seen, unseen)]
        if not {seen, unseen}.isdisjoint(ancestors(others, blockers=[joined])):
            raise UnsupportedModelError(
                f"The model uses {seen.name!r} or {unseen.name!r}, which belong to the fitted "
                f"pattern of missing values. Write it in terms of {name!r}."
            )
        # The observed part is written last.
        known = value_of(indices_of(joined.owner.inputs[0].owner)[0])
        observed = value_of(model.rvs_to_values[seen])
        values = np.zeros(known.shape + observed.shape[1:], observed.dtype)
        missing[name] = np.ones(values.shape, bool)
        values[known], missing[name][known] = observed, False

        whole = _whole(seen, unseen, values.shape)
        model.named_vars[name], model.rvs_to_values[whole] = whole, pt.constant(values)
        model.rvs_to_transforms[whole] = None
        model.observed_RVs = [whole if rv is seen else rv for rv in model.observed_RVs]
        model.free_RVs = [rv for rv in model.free_RVs if rv is not unseen]
        model.deterministics = [item for item in model.deterministics if item is not joined]
        model.named_vars = {k: x for k, x in model.named_vars.items() if x not in (seen, unseen)}
        remake.substitute(joined, remake(whole))
    return remade_model(model, remake), missing


def _whole(seen: Variable, unseen: Variable, shape: tuple[int, ...]) -> Variable:
    op = unseen.owner.op
    if isinstance(op, PartialObservedRV):
        return unseen.owner.inputs[0]
    parameters = []
    for first, second in zip(seen.owner.inputs[2:], unseen.owner.inputs[2:], strict=True):
        # Each part indexes the parameter by its own mask.
        while first is not second and first.owner:
            first, second = first.owner.inputs[0], second.owner.inputs[0]
        parameters.append(first)
    size = shape[: len(shape) - op.ndim_supp]
    return op.make_node(unseen.owner.inputs[0], size, *parameters).outputs[1]


def reimputed(model: pm.Model, missing: Mapping[str, np.ndarray]) -> pm.Model:
    """The inverse of `unsplit`. Rows beyond a mask were added since, and are known."""
    if not missing:
        return model
    model, remake = copy_model(model), Resizer()
    for name, mask in missing.items():
        whole = model.named_vars.pop(name)
        values = np.ma.array(value_of(model.rvs_to_values.pop(whole)), mask=False)
        values[np.nonzero(mask)] = np.ma.masked
        model.observed_RVs = [rv for rv in model.observed_RVs if rv is not whole]
        with warnings.catch_warnings(action="ignore", category=ImputationWarning):
            joined = model.register_rv(
                whole.owner.clone().outputs[whole.index],
                name,
                observed=values,
                dims=model.named_vars_to_dims.pop(name, None),
            )
        remake.substitute(whole, remake(joined))
    return remade_model(model, remake)
