"""Priors of the variables that Bambi reports, with transforms to those that it samples.

So its trace needs no translation, and the unconstrained scale is the one that its sampler saw.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point, support_point
from pymc.distributions.shape_utils import _change_dist_size, change_dist_size
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import NormalRV


class UncentredRV(SymbolicRandomVariable):
    """An intercept whose prior is for the intercept of centred predictors, ``value + shift``."""

    extended_signature = "(),()->()"
    _print_name = ("Uncentred", "\\operatorname{Uncentred}")

    @classmethod
    def rv_op(cls, prior: Variable, shift: Variable) -> TensorVariable:
        inputs = [prior.type(), shift.type()]
        return cls(inputs=inputs, outputs=[inputs[0] - inputs[1]])(prior, shift)


class GroupEffectRV(NormalRV):
    """A normal with mean 0 that is sampled in units of its scale."""


class Centring(Transform):
    name = "centred"

    def forward(self, value: Variable, *inputs: Variable) -> TensorVariable:
        prior, shift = inputs
        own = _transform_of(prior)
        return own.forward(value + shift, *prior.owner.inputs) if own else value + shift

    def backward(self, value: Variable, *inputs: Variable) -> TensorVariable:
        prior, shift = inputs
        own = _transform_of(prior)
        return (own.backward(value, *prior.owner.inputs) if own else value) - shift

    def log_jac_det(self, value: Variable, *inputs: Variable) -> TensorVariable:
        own = _transform_of(prior := inputs[0])
        return own.log_jac_det(value, *prior.owner.inputs) if own else pt.zeros_like(value)


class Offsets(Transform):
    name = "offset"

    def forward(self, value: Variable, *inputs: Variable) -> TensorVariable:
        return value / inputs[-1]

    def backward(self, value: Variable, *inputs: Variable) -> TensorVariable:
        return value * inputs[-1]

    def log_jac_det(self, value: Variable, *inputs: Variable) -> TensorVariable:
        return pt.zeros_like(value) + pt.log(inputs[-1])


def stated_prior(rv: Variable) -> Variable:
    """The distribution that the user gave: for an uncentred intercept, that of the centred one."""
    return rv.owner.inputs[0] if isinstance(rv.owner.op, UncentredRV) else rv


def is_uncentred(model: pm.Model) -> bool:
    """Whether the model stands for one of Bambi's, and has another intercept than that inside."""
    return any(isinstance(rv.owner.op, UncentredRV) for rv in model.free_RVs)


def _transform_of(prior: Variable) -> Transform | None:
    return _default_transform(prior.owner.op, prior)


@_logprob.register(UncentredRV)
def _logp(
    op: Op, values: list[Variable], prior: Variable, shift: Variable, **_: object
) -> Variable:
    return pm.logp(prior, values[0] + shift, warn_rvs=False)


@_logprob.register(GroupEffectRV)
def _effect_logp(op: Op, values: list[Variable], *inputs: Variable, **_: object) -> Variable:
    """Without subtracting the mean of 0, on which the rewrites of PyMC 5 never end."""
    scale = inputs[-1]
    logp = -0.5 * pt.sqr(values[0] / scale) - pt.log(scale) - 0.5 * np.log(2 * np.pi)
    return check_parameters(logp, scale > 0, msg="sigma > 0")


@_change_dist_size.register(UncentredRV)
def _resized(op: Op, rv: Variable, new_size: Variable, expand: bool) -> Variable:
    prior, shift = rv.owner.inputs
    return UncentredRV.rv_op(change_dist_size(prior, new_size, expand), shift)


@_support_point.register(UncentredRV)
def _start(op: Op, rv: Variable, prior: Variable, shift: Variable) -> Variable:
    return support_point(prior) - shift


_default_transform.register(UncentredRV)(lambda op, rv: Centring())
_default_transform.register(GroupEffectRV)(lambda op, rv: Offsets())
