"""A Bambi model as an ordinary PyMC model, in Bambi's own terms.

The priors are those of the model that Bambi builds. The predictors and the outcome are made
again on ``pm.Data``, since Bambi writes its rows into the graph as constants.
"""

import copy
from collections.abc import Mapping
from functools import reduce
from operator import add
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_decide._model.adapters.design import Design
from pymc_decide._model.axes.other_tools import comes_from
from pymc_decide._model.axes.rules import RANDOM
from pymc_decide._model.evaluate.constants import held, shapes
from pymc_decide._model.evaluate.interpreter import Program
from pymc_decide._model.new_data.formula import ROWS
from pymc_decide._model.new_data.resize import Resizer
from pymc_decide._model.transform.priors import is_default_transform
from pymc_decide._model.transform.reparameterised import GroupEffectRV, UncentredRV
from pymc_decide.errors import InputError, UnsupportedModelError

if TYPE_CHECKING:
    import bambi
    from bambi.model_components import DistributionalComponent
    from bambi.terms import GroupSpecificTerm, HSGPTerm
    from bambi.terms.base import BaseTerm

SAME_PREDICTOR = 1e-5  # Bambi computes in the precision of the columns, which may be float32
_MODELS: WeakKeyDictionary = WeakKeyDictionary()  # so that a density is derived only once
_USE_BAMBI = "Use Bambi's own `predict`: functions that need only a trace accept its output."


def is_bambi(item: object) -> bool:
    return comes_from(item, "bambi")


def bambi_model(spec: "bambi.Model") -> pm.Model:
    """The model whose free variables are those of Bambi's posterior."""
    if not spec.built:
        (spec := copy.copy(spec)).build()
    model, data = _MODELS.get(spec.backend.model, (None, []))
    # A result hands the model out, so its data may have been set since.
    if model is None or not all(map(np.array_equal, data, map(held, model.data_vars))):
        with pm.Model(coords=spec.backend.model.coords, model=None) as model:
            _Builder(spec, model).build()
        _MODELS[spec.backend.model] = model, [x.get_value() for x in model.data_vars]
    return model


def bambi_priors(model: pm.Model, priors: Mapping[str, object]) -> Mapping[str, object]:
    """New priors as Bambi means them: they may be its own, and are for the centred intercept."""
    if not isinstance(priors, Mapping):
        return priors
    read: dict[str, object] = {}
    for name, prior in priors.items():
        read |= _distributions(model, name, prior) if is_bambi(prior) else {name: prior}
    for name, prior in read.items():
        old = getattr(model.named_vars.get(name), "owner", None)
        is_draw = isinstance(prior, Variable) and isinstance(getattr(prior.owner, "op", 0), RANDOM)
        if old and isinstance(old.op, UncentredRV) and is_draw and prior.name is None:  # type: ignore[attr-defined]
            read[name] = UncentredRV.rv_op(prior, old.inputs[1])
    return read


def _distributions(model: pm.Model, name: str, prior: "bambi.Prior") -> dict[str, Variable]:
    """A ``bambi.Prior`` and its hyperpriors, by the names of their variables."""
    found: dict[str, Variable] = {}
    arguments = {}
    rv = model.named_vars.get(name)
    for key, value in prior.args.items():
        if is_bambi(value):
            found |= _distributions(model, f"{name}_{key}", value)
            value = model.named_vars.get(f"{name}_{key}", 1)
        elif np.ndim(value) == 1 and getattr(rv, "ndim", 0) == 2 and "|" not in name:
            value = np.asarray(value)[:, None]  # one for each coefficient, not for each category
        arguments[key] = value
    has_offsets = rv is not None and rv.owner and isinstance(rv.owner.op, GroupEffectRV)
    mean = arguments.get("mu", 0)
    is_normal = prior.name == "Normal" and arguments.keys() <= {"mu", "sigma"}
    if has_offsets and found and is_normal and not isinstance(mean, Variable) and not np.any(mean):
        return found  # only the scale has a new prior
    try:
        return found | {name: (prior.dist or getattr(pm, prior.name)).dist(**arguments)}
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"The new prior of {name!r} is not a single PyMC distribution ({error}). Build the "
            "Bambi model with it, and pass that as `new_model=`."
        ) from None


class _Builder:
    def __init__(self, spec: "bambi.Model", model: pm.Model) -> None:
        self.spec, self.model, self.built = spec, model, spec.backend.model
        self.predicted: dict[str, DistributionalComponent] = {
            name: part.component for name, part in spec.backend.distributional_components.items()
        }
        frame = pd.concat([part.design.data for part in self.predicted.values()], axis=1)
        self.design = Design(model, frame.loc[:, ~frame.columns.duplicated()])
        response = spec.backend.response_component.component
        self._response = response if hasattr(response, "coords") else response.term
        self.remake = Resizer()
        for dim, length in self.built.dim_lengths.items():
            self.remake.substitute(length, model.dim_lengths[dim])

    def build(self) -> None:
        built = self.built
        centred = {
            _name(part.intercept_term)
            for part in self.predicted.values()
            if part.intercept_term and part.common_terms and self.spec.center_predictors
        }
        offsets = {f"{x.name}_offset" for x in built.deterministics} & {*built.named_vars}
        for name, variable in built.named_vars.items():
            by_row = ROWS in built.named_vars_to_dims.get(name, ())
            if not (by_row or name in centred | offsets or variable in built.potentials):
                self._parameter(variable, f"{name}_offset" in offsets)
        predictors = {name: self._predictor(x, centred) for name, x in self.predicted.items()}
        self._require_bambis(predictors)
        self._outcome(predictors)
        for potential in built.potentials:
            pm.Potential(potential.name, self.remake(potential))

    def _parameter(self, old: Variable, has_offsets: bool) -> None:
        built, model, name = self.built, self.model, old.name
        dims = built.named_vars_to_dims.get(name) or None
        if has_offsets:
            offsets = built[f"{name}_offset"]
            product = next(
                x.owner for x in ancestors([old]) if x.owner and offsets in x.owner.inputs
            )
            scale = self.remake(next(x for x in product.inputs if x is not offsets))
            size = [model.dim_lengths[dim] for dim in dims or ()]
            effect = GroupEffectRV().make_node(*pm.Normal.dist(0, scale, size=size).owner.inputs)
            new = model.register_rv(effect.outputs[1], name, dims=dims)
            self.remake.substitute(offsets, new / scale)
        elif old in built.free_RVs:
            new = model.register_rv(
                self.remake(old),
                name,
                dims=dims,
                default_transform=None,
                transform=built.rvs_to_transforms[old],
                initval=built.rvs_to_initial_values[old],
            )
        else:
            new = pm.Deterministic(name, self.remake(old), dims=dims)
        self.remake.substitute(old, new)

    def _predictor(self, part: "DistributionalComponent", centred: set[str]) -> TensorVariable:
        """The linear predictor. It has a second axis if each category has its own."""
        model, design = self.model, self.design
        several = bool(self._response.coords)
        terms = [self._group_term(term, several) for term in part.group_specific_terms.values()]
        terms += [self._hsgp_term(term) for term in part.hsgp_terms.values()]
        for term in part.offset_terms.values():
            offset = design.matrix(term.term)
            terms.append(offset if several else offset[:, 0])
        if common := list(part.common_terms.values()):
            parts = [model[_name(term)] for term in common]
            slopes = pt.concatenate([x if x.ndim > several else x[None] for x in parts])
            terms.append(pt.concatenate([design.matrix(x.term) for x in common], axis=1) @ slopes)
        else:
            terms.append(pt.zeros((model.dim_lengths[ROWS], *[1] * several)))
        if part.intercept_term:
            if (name := _name(part.intercept_term)) in centred:
                means = np.column_stack([term.data for term in common]).mean(axis=0)
                self._intercept(self.built[name], pt.dot(means, slopes))
            terms.append(model[name])
        return reduce(add, terms)

    def _require_bambis(self, predictors: dict[str, TensorVariable]) -> None:
        """Refuse a predictor that differs from the one in Bambi's model, at arbitrary values."""
        parts, free = self.spec.backend.distributional_components, self.model.free_RVs
        own = [self.remake(pt.as_tensor(parts[name].output)) for name in predictors]
        rng = np.random.default_rng(0)
        point = [rng.uniform(1, 2, shape) for shape in shapes(free)]
        inputs = {rv: rv.type() for rv in free}
        outputs = clone_replace([*predictors.values(), *own], inputs)
        values = Program([], list(inputs.values()), outputs).given()(*point)
        for name, ours, theirs in zip(predictors, values, values[len(own) :], strict=False):
            if not np.allclose(ours, theirs, 0, SAME_PREDICTOR * np.abs(theirs).max()):
                raise UnsupportedModelError(
                    f"The formula for {name!r} does not give the predictor in Bambi's model. A "
                    "variable that it reads may have changed since: set that back. Otherwise make "
                    "a column of each computed term, such as the `x:z` in `(x:z | g)`, and refit."
                )

    def _intercept(self, old: Variable, shift: TensorVariable) -> None:
        built = self.built
        if old not in built.free_RVs or not is_default_transform(old, built.rvs_to_transforms[old]):
            raise UnsupportedModelError(
                f"The prior of {old.name!r} is not a plain distribution, so Bambi's centring "
                "cannot be undone. Fit the model with `center_predictors=False`."
            )
        new = UncentredRV.rv_op(self.remake(old), shift)
        self.model.register_rv(new, old.name, dims=built.named_vars_to_dims.get(old.name))
        self.remake.substitute(old, new + shift)

    def _group_term(self, term: "GroupSpecificTerm", several: bool) -> TensorVariable:
        name = _name(term)
        effect = self.model[name][self.design.groups(term, self.model.named_vars_to_dims[name][0])]
        if term.kind == "intercept":
            return effect
        values = self.design.matrix(term.term.expr)
        values = values[..., None] if several else values
        return (
            (effect * values).sum(axis=1) if effect.ndim == values.ndim else effect * values[:, 0]
        )

    def _hsgp_term(self, term: "HSGPTerm") -> TensorVariable:
        name, values = _name(term), self.design.matrix(term.term)
        weights = self.model[f"{name}_weights"]
        scale = term.maximum_distance if term.scale_predictors else 1

        def basis(gp: pm.gp.HSGP, centred: TensorVariable) -> TensorVariable:
            return gp.prior_linearized(centred / scale)[0]

        if term.by_levels is None:
            total = basis(term.hsgp, values - term.mean) @ weights
        else:
            total = sum(
                pt.eq(values[:, -1], at)
                * (basis(term.hsgp[level], values[:, :-1] - term.mean[at]) @ weights[:, at])
                for at, level in enumerate(term.by_levels)
            )
        return pm.Deterministic(name, total, dims=self.built.named_vars_to_dims[name])

    def _outcome(self, predictors: dict[str, TensorVariable]) -> None:
        from bambi.backend.utils import get_distribution_from_likelihood, get_linkinv

        backend, family, response = self.spec.backend, self.spec.family, self._response
        given = {name: part.output for name, part in backend.constant_components.items()}
        given = {k: self.remake(x) if isinstance(x, Variable) else x for k, x in given.items()}
        given["observed"] = np.squeeze(response.data)
        names = {key: part.alias or part.name for key, part in self.predicted.items()}
        is_ordinal = "threshold" in given
        for key, eta in predictors.items():
            if any(dim.endswith("_reduced_dim") for dim in response.coords):
                eta = pt.concatenate([pt.zeros_like(eta[:, :1]), eta], axis=1)  # the reference
            elif key == family.likelihood.parent and hasattr(family, "transform_backend_eta"):
                eta = family.transform_backend_eta(eta, given)
            given[key] = get_linkinv(family.link[key], backend.INVLINKS)(eta)
            if not is_ordinal:
                given[key] = self._named(names[key], given[key])
        if hasattr(family, "transform_backend_kwargs"):
            given = family.transform_backend_kwargs(given)
        if is_ordinal:  # only now is it the probability of each category
            given["p"] = self._named(names["p"], given["p"])
        del given["observed"]
        self._observe(get_distribution_from_likelihood(family.likelihood), given)

    def _named(self, name: str, value: TensorVariable) -> TensorVariable:
        return pm.Deterministic(name, value, dims=self.built.named_vars_to_dims[name])

    def _observe(self, distribution: type[pm.Distribution], given: dict[str, object]) -> None:
        design, response = self.design, self._response
        (component,), name = response.term.components, _name(response)
        dims = self.built.named_vars_to_dims[name]
        is_bounded = response.is_truncated or response.is_constrained
        if response.is_weighted or (response.is_censored and len(component.call.args) != 2):
            raise UnsupportedModelError(
                f"The outcome {component.name} has no distribution of its own to predict from or "
                f"to score with. {_USE_BAMBI}"
            )
        if not (is_bounded or response.is_censored or component.kind == "proportion"):
            observed = design.component(component, np.squeeze(response.data))
            given |= {"n": observed.sum(axis=1).astype("int64")} if "n" in given else {}
            distribution(name, **given, observed=observed, dims=dims)
            return
        keys = ("x", "lb", "ub") if is_bounded else ("successes", "trials")
        lazy = dict(zip(keys, component.call.args, strict=False)) | component.call.kwargs

        def argument(key: str) -> TensorVariable | None:
            return design.expression(lazy[key], component.env) if key in lazy else None

        observed = argument(keys[0])
        if response.is_censored:
            status = design.component(component)[:, 1]
            bounds = [pt.where(pt.eq(status, at), observed, at * np.inf) for at in (-1, 1)]
            pm.Censored(name, distribution.dist(**given), *bounds, observed=observed, dims=dims)
        elif is_bounded:
            bounds = [argument("lb"), argument("ub")]
            pm.Truncated(name, distribution.dist(**given), *bounds, observed=observed, dims=dims)
        else:
            given["n"] = pt.cast(argument("trials"), "int64")
            distribution(name, **given, observed=observed, dims=dims)


def _name(term: "BaseTerm") -> str:
    return term.alias or term.name
