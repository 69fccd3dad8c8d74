"""A random graph of one draw as a graph of a block of draws, which NumPy runs without compiling.

Only listed steps are taken, since each is known to keep the draws of a block apart.
"""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import Alloc, ARange, Eye, Join, MakeVector
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.random import basic
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, SpecifyShape
from pytensor.tensor.special import Softmax
from pytensor.tensor.type_other import MakeSlice

from pymc_decide._compat.graphs import INDEXING, joined
from pymc_decide._model.axes.rules import RESHAPING, drawn
from pymc_decide._model.evaluate.batch import BLOCK_ELEMENTS, MAX_BLOCK
from pymc_decide._model.evaluate.constants import held, is_array
from pymc_decide._model.evaluate.elementwise import form_of
from pymc_decide._model.evaluate.numpy_ops import is_thread_safe, operation_of
from pymc_decide._model.evaluate.rewrites import FOR_VALUES
from pymc_decide._model.new_data.resize import GRAPH_ERRORS
from pymc_decide._model.simulate.common_random import broadcasts, influenced_by, inlined

_OF_ANY_INPUT = (Elemwise, DimShuffle, CAReduce, CumOp, Dot, Softmax, MakeVector, ViewOp)
_OF_FIRST_INPUT = (*INDEXING, Alloc, SpecifyShape)  # their other inputs set the shape
_OF_CONSTANTS = (*RESHAPING, ARange, Eye, MakeSlice)  # as are those that `is_thread_safe` lists
_MOST_ELEMENTS = 2**24  # in an array of a block, if each unknown length is the longest there is


class _NotListed(Exception):
    pass


def draws_in_a_block(outputs: Sequence[Variable]) -> int:
    """So many that the largest array which is known beforehand stays in the processor's cache."""
    sizes, lengths, inputs = [1], [1], []
    for x in ancestors(outputs):
        shape = getattr(x.type, "shape", ())
        if isinstance(x, SharedVariable) and is_array(x):
            # Data, or the length of an axis.
            shape = (int(held(x)),) if x.type == pt.lscalar and not x.name else held(x).shape
        elif x.owner is None and not isinstance(x, Constant):
            inputs.append(x)
        sizes.append(prod(n or 1 for n in shape))
        lengths += filter(None, shape)
    # An array such as rows × knots is larger than any data, and its type does not say so.
    shapes = (getattr(x.type, "shape", ()) for x in influenced_by(inputs, outputs))
    largest = max((prod(n or max(lengths) for n in shape) for shape in shapes), default=1)
    return max(min(BLOCK_ELEMENTS // max(sizes), _MOST_ELEMENTS // largest, MAX_BLOCK), 1)


def in_blocks(
    outputs: Sequence[Variable], blocks: Mapping[Variable, Variable], size: int
) -> list[Variable] | None:
    """The outputs with a leading axis of draws, as ``blocks`` has the inputs; None if not known."""
    made = dict(blocks)
    try:
        for node in toposort(outputs := inlined(outputs)):
            inputs = [made.get(x, x) for x in node.inputs]
            if isinstance(node.op, pm.AR):
                made[drawn(node)] = _autoregression(node, inputs, size)
            elif isinstance(node.op, RandomVariable):
                made[drawn(node)] = _sampled(node, inputs, size)
            else:
                made.update(zip(node.outputs, _computed(node, inputs, size), strict=True))
    except (_NotListed, *GRAPH_ERRORS):
        return None
    return [_spread(made.get(x, x), x, size) for x in outputs]


def _spread(new: Variable, old: Variable, size: int) -> Variable:
    return new if new.ndim > old.ndim else pt.broadcast_to(new, (size, *new.shape))


def _computed(node: Apply, inputs: list[Variable], size: int) -> list[Variable]:
    op, core = node.op, getattr(node.op, "core_op", node.op)
    if isinstance(op, Elemwise) and form_of(node) is None:
        raise _NotListed
    varies = [
        getattr(new, "ndim", 0) > getattr(old, "ndim", 0)
        for new, old in zip(inputs, node.inputs, strict=True)
    ]
    # A user's operation may be random or slow, even on the data alone.
    if not any(varies) and (is_thread_safe(node) or isinstance(op, _OF_CONSTANTS)):
        return node.outputs if inputs == node.inputs else op.make_node(*inputs).outputs
    if isinstance(op, Shape):
        return [pt.as_tensor(tuple(inputs[0].shape)[1:], dtype="int64")]
    if isinstance(op, Join):
        axis, parts = joined(node)
        spread = [_spread(x, parts[0], size) for x in inputs[-len(parts) :]]
        return [pt.concatenate(spread, axis % parts[0].ndim + 1)]
    if isinstance(core, _OF_ANY_INPUT) or (isinstance(op, _OF_FIRST_INPUT) and not any(varies[1:])):
        return vectorize_graph(node.outputs, dict(zip(node.inputs, inputs, strict=True)))
    raise _NotListed


def _sampled(node: Apply, inputs: list[Variable], size: int) -> Variable:
    op, (_, shape, *parameters) = node.op, inputs
    is_scalar = op.ndim_supp == 0 and not any(op.ndims_params)
    if not (broadcasts(op) and (is_scalar or type(op) in (basic.CategoricalRV, basic.MvNormalRV))):
        raise _NotListed
    batch = node.outputs[1].ndim - op.ndim_supp
    if not isinstance(shape.type, pt.TensorType):
        # Without a size, a sampler might share one random number among the draws.
        cores = zip(parameters, op.ndims_params, strict=True)
        shape = pt.broadcast_shape(*(x[(..., *[0] * core)] for x, core in cores), pt.zeros(()))
        shape = shape[len(shape) - batch :]
    elif shape.ndim > 1:
        raise _NotListed
    shape = (size, *(shape[i] for i in range(batch)))
    op = _Normal(dtype=op.dtype) if type(op) is basic.NormalRV else op
    return op.make_node(pytensor.shared(np.random.default_rng()), shape, *parameters).outputs[1]


class _Normal(basic.NormalRV):
    """The very draws of NumPy's `normal`, which spends a third of its time on broadcasting."""

    def rng_fn(
        self, rng: np.random.Generator, mu: np.ndarray, sigma: np.ndarray, size: tuple[int, ...]
    ) -> np.ndarray:
        if (sigma < 0).any():
            raise ValueError("scale < 0")
        draws = rng.standard_normal(size)
        return np.add(np.multiply(draws, sigma, out=draws), mu, out=draws)


def _autoregression(node: Apply, inputs: list[Variable], size: int) -> Variable:
    """PyMC's own loops over the steps in each draw; this does so once for all the draws."""
    op, ndim = node.op, drawn(node).ndim
    if inputs[3].ndim or node.inputs[2].ndim != ndim:
        raise _NotListed
    rho, sigma, start = (
        pt.expand_dims(_spread(new, old, size), tuple(range(1, 1 + wanted - old.ndim)))
        for new, old, wanted in zip(inputs, node.inputs, (ndim, ndim - 1, ndim), strict=False)
    )
    constant = rho[..., 0] if op.constant_term else 0
    noise = pm.Normal.dist(constant, sigma, size=(inputs[3], *tuple(start.shape)[:-1]))
    return _Recursion()(rho[..., int(op.constant_term) :], start, noise)


class _Recursion(Op):
    """The first states, then each as its weighted lags plus noise, whose first axis is time."""

    __props__ = ()

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [pt.tensor(shape=(None,) * inputs[1].ndim)])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list]) -> None:
        rho, start, noise = inputs
        order = start.shape[-1]
        weights = np.moveaxis(np.broadcast_to(rho, start.shape), -1, 0)[::-1].copy()
        path = np.concatenate([np.moveaxis(start, -1, 0), noise], dtype=node.outputs[0].dtype)
        for step in range(order, len(path)):
            path[step] += np.einsum("l...,l...->...", weights, path[step - order : step])
        outputs[0][0] = np.moveaxis(path, 0, -1)


class _ByNumPy(Op):
    """PyTensor's Python form of an elementwise step may loop in Python."""

    def __init__(self, node: Apply) -> None:
        self._run = operation_of(node)
        self.itypes, self.otypes = ([x.type for x in side] for side in (node.inputs, node.outputs))

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list]) -> None:
        with np.errstate(all="ignore"):
            (result,) = self._run(*inputs)
        outputs[0][0] = (
            result
            if result.base is None and not any(result is x for x in inputs)
            else result.copy()
        )


@node_rewriter([Elemwise])
def _by_numpy(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    return None if form_of(node) is None else [_ByNumPy(node)(*node.inputs)]


BY_NUMPY = FOR_VALUES.register((in2out(_by_numpy), 99))
