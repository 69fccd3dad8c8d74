"""How a graph's value depends on some of its variables, and the noise that can be taken out."""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum

import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions import continuous
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import math as sm
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, ExtractDiag, Join, MakeVector, Split
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.math import Dot, Prod, Sum
from pytensor.tensor.random import basic
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.signal.conv import Convolve1d
from pytensor.tensor.special import LogSoftmax, Softmax

from pymc_decide._compat.graphs import INDEXING, SCATTERING, remade
from pymc_decide._model.simulate.common_random import random_nodes


class Dependence(IntEnum):
    NONE = 0
    AFFINE = 1
    SMOOTH = 2
    UNKNOWN = 3


# fmt: off
_ADDING = (ps.Add, ps.Sub, ps.Neg, ps.Identity, Join, MakeVector, *SCATTERING)
_MOVING = (
    DimShuffle, Reshape, SpecifyShape, Alloc, Split, Repeat, ExtractDiag, JoinDims, SplitDims,
    TypeCastingOp, Sum, *INDEXING,
)
_PRODUCTS = (ps.Mul, Dot, Convolve1d)
_SMOOTH = (
    ps.TrueDiv, ps.Reciprocal, ps.Sqr, ps.Sqrt, ps.Pow, ps.Exp, ps.Exp2, ps.Expm1, ps.Log, ps.Log2,
    ps.Log10, ps.Log1p, ps.Sin, ps.Cos, ps.ArcTan, ps.Sinh, ps.Cosh, ps.Tanh, ps.ArcSinh, sm.Erf,
    sm.Erfc, sm.Erfcx, sm.Sigmoid, sm.Softplus, sm.Log1mexp, sm.GammaLn, Prod, CumOp, Softmax,
    LogSoftmax,
)
# Wherever a value is defined, a test for NaN or infinity gives the same answer.
_CONSTANT = (Shape, Shape_i, ps.IsNan, ps.IsInf)
# In PyTensor's parameters. A Student t has a mean only if ν > 1, and is NaN otherwise.
_MEANS: dict[type, Callable] = {
    **dict.fromkeys([basic.NormalRV, basic.LaplaceRV, basic.LogisticRV], lambda mu, scale: mu),
    **dict.fromkeys([basic.PoissonRV, basic.BernoulliRV, basic.ExponentialRV], lambda mean: mean),
    **dict.fromkeys([basic.BinomialRV, basic.GammaRV], lambda a, b: a * b),
    **dict.fromkeys([basic.BetaRV, continuous.BetaClippedRV], lambda a, b: a / (a + b)),
    basic.MvNormalRV: lambda mu, cov: mu,
    basic.StudentTRV: lambda nu, mu, sigma: pt.switch(nu > 1, mu, pt.nan),
    basic.LogNormalRV: lambda mu, sigma: pt.exp(mu + sigma**2 / 2),
    basic.NegBinomialRV: lambda n, p: n * (1 - p) / p,
}
# fmt: on
_LOCATION_SCALE = (basic.NormalRV, basic.LaplaceRV, basic.LogisticRV, basic.StudentTRV)


def dependence(output: Variable, source: Variable) -> Dependence:
    """What is known from the operations between the two. Any that is not listed gives UNKNOWN."""
    return _through([output], {source: Dependence.AFFINE})[0]


def _through(outputs: Sequence[Variable], given: Mapping[Variable, Dependence]) -> list[Dependence]:
    known = dict(given)
    for node in toposort(outputs, blockers=list(given)):
        inputs = [known.get(x, Dependence.NONE) for x in node.inputs]
        if not any(inputs):
            continue
        op = getattr(node.op, "core_op", node.op)
        if isinstance(op, OpFromGraph):
            results = _through(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
        else:
            results = [_step(node, inputs)] * len(node.outputs)
        known.update(zip(node.outputs, results, strict=True))
    return [known.get(x, Dependence.NONE) for x in outputs]


def _step(node: Apply, inputs: list[Dependence]) -> Dependence:
    op = getattr(node.op, "core_op", node.op)
    op = op if isinstance(op, Sum | Prod) else getattr(op, "scalar_op", op)
    worst, smooth = max(inputs), max(*inputs, Dependence.SMOOTH)
    if isinstance(op, _CONSTANT):
        return Dependence.NONE
    if isinstance(op, CheckAndRaise | ps.Second):
        return inputs[isinstance(op, ps.Second)]
    if isinstance(op, Scan) and not op.info.as_while and not inputs[0]:
        # A loop's counters are whole numbers, and any float may carry the source.
        carried = {x: worst for x in op.inner_inputs if getattr(x, "dtype", "") == "float64"}
        whole = any(y and x.dtype != "float64" for x, y in zip(node.inputs, inputs, strict=True))
        return Dependence.UNKNOWN if whole else max(smooth, *_through(op.inner_outputs, carried))
    if isinstance(op, ps.Switch):
        return Dependence.UNKNOWN if inputs[0] else worst
    if isinstance(op, ps.Cast):
        return worst if node.out.dtype == "float64" else Dependence.UNKNOWN
    if isinstance(op, _ADDING + _MOVING):
        operands = {_MOVING: 1, SCATTERING: 2}
        count = next((n for kind, n in operands.items() if isinstance(op, kind)), len(inputs))
        return Dependence.UNKNOWN if any(inputs[count:]) else worst
    if isinstance(op, _PRODUCTS):
        return worst if sum(map(bool, inputs)) == 1 else smooth
    if (isinstance(op, ps.TrueDiv) and not inputs[1]) or (
        isinstance(op, CumOp) and op.mode == "add"
    ):
        return worst
    return smooth if isinstance(op, _SMOOTH) else Dependence.UNKNOWN


def averaged(total: Variable) -> Variable | None:
    """The mean of ``total`` over its noise, if it is affine in each noise given the earlier."""
    while nodes := random_nodes([total]):
        node, noise = nodes[-1], nodes[-1].outputs[-1]
        if type(node.op) not in _MEANS or dependence(total, noise) > Dependence.AFFINE:
            return None
        mean = pt.cast(_MEANS[type(node.op)](*node.op.dist_params(node)), "float64")
        shape = node.op._infer_shape(node.op.size_param(node), node.inputs[2:])  # draws nothing
        # Steps that were built for whole numbers must be built again.
        new = {noise: pt.alloc(mean, *shape)}
        for step in toposort([total], blockers=[noise]):
            if any(x in new for x in step.inputs):
                outputs = remade(step, [new.get(x, x) for x in step.inputs])
                new.update(zip(step.outputs, outputs, strict=True))
        total = new[total]
    return total


def standardised(node: Apply) -> tuple[Callable, Callable] | None:
    """From a noise's value to the random numbers behind it, which no action changes, and back."""
    if not isinstance(node.op, (*_LOCATION_SCALE, basic.LogNormalRV)):
        return None
    *_, mu, sigma = node.op.dist_params(node)
    if isinstance(node.op, basic.LogNormalRV):
        return lambda y: (pt.log(y) - mu) / sigma, lambda z: pt.exp(mu + sigma * z)
    return lambda y: (y - mu) / sigma, lambda z: mu + sigma * z
