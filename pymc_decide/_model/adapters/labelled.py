"""A model written in ``pymc.dims``, as the same model in plain tensors."""

from collections.abc import Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import Transform
from pytensor.compile import SharedVariable, ViewOp
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.tensor import TensorType, TensorVariable

from pymc_decide._display.messages import listed
from pymc_decide._model.evaluate.constants import evaluate
from pymc_decide._model.evaluate.rewrites import without_dims
from pymc_decide._model.new_data.resize import Resizer
from pymc_decide._model.transform.remake import remade_model
from pymc_decide.errors import InputError


def is_labelled(variable: Variable) -> bool:
    return hasattr(variable.type, "dims")


def in_plain_tensors(model: pm.Model) -> pm.Model:
    """A copy without labelled tensors; the model itself if it has none, or no plain equivalent.

    A distribution or a transform of the user's own has none. Such a model still has a density.
    """
    roots = [*model.named_vars.values(), *map(model.rvs_to_values.get, model.observed_RVs)]
    if not any(map(is_labelled, ancestors(roots))):
        return model
    lowering = _Lowering(model)
    try:
        lowering.lower([*roots, *model.dim_lengths.values()])
        values = {
            rv.name: {"transform": _plain_transform(transform, lowering.remake(rv))}
            for rv in filter(is_labelled, model.free_RVs)
            if (transform := model.rvs_to_transforms[rv]) is not None
        }
    except NotImplementedError:
        return model
    plain = remade_model(model, lowering.remake, dims=lowering.dims, values=values)
    for rv, start in model.rvs_to_initial_values.items():
        if not isinstance(start, Variable) and rv.name not in lowering.dims:
            plain.set_initval(plain[rv.name], start)
    return plain


def plain_priors(model: pm.Model, priors: Mapping[str, Variable]) -> Mapping[str, Variable]:
    """New priors for a plain model. They may be labelled, or use labelled variables."""
    given = priors.items() if isinstance(priors, Mapping) else ()
    labelled = {
        name: prior
        for name, prior in given
        if name in model.named_vars
        and isinstance(prior, Variable)
        and any(map(is_labelled, ancestors([prior])))
    }
    if not labelled:
        return priors
    lowering = _Lowering(model)
    for length in model.dim_lengths.values():
        lowering.put(length, length)
    for x in ancestors(labelled.values()):
        if x.name in model.named_vars:
            lowering.put(x, model[x.name])
            lowering.dims[x.name] = model.named_vars_to_dims.get(x.name, ())
    try:
        lowering.lower(list(labelled.values()))
        return dict(priors) | {
            name: lowering.distribution(prior, model.named_vars_to_dims.get(name, ()))
            if is_labelled(prior)
            else lowering.remake(prior)
            for name, prior in labelled.items()
        }
    except NotImplementedError:
        raise InputError(
            f"The new prior of {listed(labelled)} must be a distribution with no dims but those of "
            "its variable. Write a `CustomDist` with plain tensors."
        ) from None


class _Lowering:
    """PyTensor's own lowering, from one named variable to the next, so that each stays itself.

    ``dims`` holds those of free variables whose order had to change.
    """

    def __init__(self, model: pm.Model) -> None:
        self.model, self.remake = model, Resizer()
        self.dims: dict[str, Sequence[str]] = {}
        self._done: set[Variable] = set()

    def put(self, old: Variable, new: Variable) -> None:
        self.remake.substitute(old, new)
        self._done.add(old)

    def lower(self, roots: Sequence[Variable]) -> None:
        for x in list(ancestors(roots, blockers=self._done)):
            if is_labelled(x) and x not in self._done and isinstance(x, SharedVariable):
                self.put(x, pytensor.shared(x.get_value(), x.name, shape=x.type.shape))
            elif is_labelled(x) and isinstance(x, Constant):
                self.put(x, pt.constant(x.data))
        model = self.model
        named = {*model.named_vars.values(), *map(model.rvs_to_values.get, model.observed_RVs)}
        for node in list(toposort(roots, blockers=self._done)):
            for x in node.outputs:
                leaves_dims = isinstance(x.type, TensorType) and any(map(is_labelled, node.inputs))
                if is_labelled(x) and x in model.basic_RVs:
                    self._variable(x)
                elif leaves_dims or (is_labelled(x) and x in named):
                    plain = self._expression(node.inputs[0] if isinstance(node.op, ViewOp) else x)
                    self.put(x, plain.copy() if x.name in model.named_vars else plain)

    def distribution(self, draw: Variable, dims: Sequence[str]) -> TensorVariable:
        """The plain distribution with these dims, of which those of its support come last."""
        node = _untransposed(draw).owner
        if type(node.op).__name__ == "DimCensoredRV" or _is_clip(node.op):
            inner, *bounds = node.inputs[:3]
            lower, upper = (self._aligned(bound, dims) for bound in bounds)
            lower, upper = (None if _is_infinite(x) else x for x in (lower, upper))
            return pm.Censored.dist(self.distribution(inner, dims), lower, upper)
        if not hasattr(node.op, "core_op") or not hasattr(node.op, "extra_dims"):
            raise NotImplementedError
        of_parameters, support = node.op.core_dims
        batch = tuple(dim for dim in dims if dim not in support)
        if (*batch, *support) != tuple(dims):
            raise NotImplementedError
        given = zip(node.inputs[1 + len(node.op.extra_dims) :], of_parameters, strict=True)
        parameters = [self._aligned(x, (*batch, *core)) for x, core in given]
        size = [self.remake(self.model.dim_lengths[dim]) for dim in batch]
        rng = pytensor.shared(np.random.default_rng())
        return node.op.core_op.make_node(rng, size or None, *parameters).outputs[1]

    def _variable(self, rv: Variable) -> None:
        dims = order = rv.type.dims
        if rv in self.model.free_RVs:
            # Draws are matched by the names of dims, so the support may move to the end.
            support = getattr(_untransposed(rv).owner.op, "core_dims", ((), ()))[1]
            order = (*(dim for dim in dims if dim not in support), *support)
        plain = self.distribution(rv, order)
        if order != dims:
            self.dims[rv.name] = order
        self.put(rv, plain)

    def _source(self, x: Variable) -> TensorVariable:
        """The plain variable, with its axes in the order of the labelled one's."""
        if x.name not in self.dims or not is_labelled(x):
            return self.remake(x)
        return self.remake(x).transpose([self.dims[x.name].index(dim) for dim in x.type.dims])

    def _aligned(self, x: Variable, dims: Sequence[str]) -> TensorVariable:
        own = x.type.dims
        if not set(own) <= set(dims):
            raise NotImplementedError
        return self._expression(x).dimshuffle([own.index(d) if d in own else "x" for d in dims])

    def _expression(self, x: Variable) -> TensorVariable:
        def is_source(v: Variable) -> bool:
            is_plain = isinstance(v.type, TensorType) and not isinstance(v, Constant)
            return v in self._done or (is_plain and v is not x)

        if x in self._done:
            return self._source(x)
        reached = list(walk([x], lambda v: () if is_source(v) or not v.owner else v.owner.inputs))
        if any(
            hasattr(getattr(v.owner, "op", None), "extra_dims") for v in reached if not is_source(v)
        ):
            raise NotImplementedError  # random, and no variable of the model
        dummies = {v: v.type() for v in filter(is_source, reached)}
        inputs, (plain,) = without_dims(list(dummies.values()), [clone_replace(x, dummies)])
        if any(map(is_labelled, ancestors([plain]))):
            raise NotImplementedError
        for source, dummy in zip(dummies, inputs, strict=True):
            self.remake.substitute(dummy, self._source(source))
        return self.remake(plain)


def _untransposed(x: Variable) -> Variable:
    from pytensor.xtensor.shape import Transpose  # PyTensor 2 warns when this is imported

    while isinstance(x.owner.op, Transpose):
        x = x.owner.inputs[0]
    return x


def _is_clip(op: object) -> bool:
    return isinstance(getattr(op, "scalar_op", None), ps.Clip)


def _is_infinite(bound: Variable) -> bool:
    leaves = [x for x in ancestors([bound]) if x.owner is None]
    is_fixed = all(isinstance(x, Constant) for x in leaves)
    return is_fixed and bool(np.isinf(evaluate([bound])[0]).all())


def _plain_transform(transform: Transform, rv: TensorVariable) -> Transform:
    """The distribution's default where that is the same map, as a new prior then replaces it."""
    if not type(transform).__module__.startswith("pymc.dims"):
        raise NotImplementedError
    default = transforms._default_transform(rv.owner.op, rv)
    is_default = default is not None and default.name == transform.name
    if transform.name != "interval":
        if is_default:
            return default
        if transform.name in ("log", "logodds", "circular"):
            return getattr(transforms, transform.name)
        raise NotImplementedError
    bounds = [transform.lower.data, transform.upper.data]
    if is_default:
        own = default.args_fn(*rv.owner.inputs)
        own = [side * np.inf if x is None else x for side, x in zip((-1, 1), own, strict=True)]
        own = [pt.as_tensor(x) for x in own]
        if all(isinstance(x, Constant) or x.owner for x in ancestors(own)) and all(
            np.array_equal(a.squeeze(), b.squeeze())
            for a, b in zip(evaluate(own), bounds, strict=True)
        ):
            return default
    if any(x.ndim for x in bounds):
        raise NotImplementedError
    return transforms.Interval(*(None if np.isinf(x) else float(x) for x in bounds))
