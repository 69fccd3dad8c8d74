"""Draws of one random node that use the same random numbers whatever its parameters.

A fixed seed is enough where a draw is a fixed function of its random numbers, as for a normal. A
rejection sampler falls out of step once a parameter changes, so those go by their inverse CDF.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, lru_cache, partial

import numpy as np
import pytensor
from pymc.distributions import continuous
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor import TensorType
from pytensor.tensor.random import basic
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from pymc_decide._compat.graphs import inner_outputs
from pymc_decide._model.evaluate.interpreter import needs_compiler
from pymc_decide._model.evaluate.rewrites import FOR_VALUES
from pymc_decide._model.simulate.quantiles import inverse_of

# For these samplers, the only parameters that change how many random numbers a draw uses up.
# fmt: off
_STEERING: dict[type, tuple[int, ...]] = {
    **dict.fromkeys([
        basic.NormalRV, basic.HalfNormalRV, basic.LogNormalRV, basic.MvNormalRV, basic.UniformRV,
        basic.ExponentialRV, basic.LaplaceRV, basic.LogisticRV, basic.GumbelRV, basic.CauchyRV,
        basic.HalfCauchyRV, basic.WeibullRV, basic.ParetoRV, basic.TriangularRV,
        basic.CategoricalRV, continuous.TruncatedNormalRV, continuous.SkewNormalRV,
        continuous.MoyalRV, continuous.RiceRV, continuous.WaldRV,
    ], ()),
    basic.StudentTRV: (0,), basic.VonMisesRV: (1,), continuous.SkewStudentTRV: (0, 1),
}
# fmt: on


def random_nodes(outputs: Sequence[Variable]) -> list[Apply]:
    nodes = toposort(outputs)
    return [n for n in nodes if _of_type(n.inputs, RandomType) and _of_type(n.outputs, TensorType)]


def inlined(outputs: Sequence[Variable]) -> list[Variable]:
    """Open up mixtures, censoring and the like, down to the basic distributions inside."""
    # Not by `clone_replace`, which would leave two copies of a random parent, each with its draw.
    made: dict[Variable, Variable] = {}
    for old in toposort(outputs):
        op, inputs = old.op, [made.get(x, x) for x in old.inputs]
        node = old if inputs == old.inputs else old.clone_with_new_inputs(inputs, strict=False)
        opens = isinstance(op, SymbolicRandomVariable) and not needs_compiler(op.inner_outputs)
        results = inlined(inner_outputs(node)) if opens else node.outputs
        made.update(zip(old.outputs, results, strict=True))
    return [made.get(x, x) for x in outputs]


def influenced_by(sources: Collection[Variable], outputs: Sequence[Variable]) -> set[Variable]:
    """The sources, and all in the graph that depends on their values."""
    influenced = set(sources)
    for node in toposort(outputs):
        if not influenced.isdisjoint(node.inputs) and not isinstance(node.op, Shape | Shape_i):
            influenced.update(node.outputs)
    return influenced


def broadcasts(op: Op) -> bool:
    """Whether the sampler is known to take many draws at once. A user's own need not."""
    return type(op) in _STEERING or (isinstance(op, RandomVariable) and inverse_of(op) is not None)


def _of_type(variables: Sequence[Variable], kind: type) -> list[Variable]:
    return [x for x in variables if isinstance(x.type, kind)]


def _is_always_in_step(op: Op) -> bool:
    """Whether the sampler, or each one in a loop of fixed length, ignores its parameters."""
    if isinstance(op, Scan | OpFromGraph):
        stops_early = isinstance(op, Scan) and op.info.as_while
        inner = random_nodes(op.inner_outputs)
        return not stops_early and all(_is_always_in_step(node.op) for node in inner)
    # The other factorisations of a covariance may flip their signs.
    return _STEERING.get(type(op)) == () and getattr(op, "method", "cholesky") == "cholesky"


class NodeSampler:
    """Draws the outputs of one random node, given its inputs with a leading axis of draws.

    ``is_coupled`` says that one seed gives common random numbers when ``changing`` inputs change.
    """

    def __init__(self, node: Apply, changing: Collection[Variable]) -> None:
        self._node, op = node, node.op
        self.inputs, self.outputs = (_of_type(x, TensorType) for x in (node.inputs, node.outputs))
        steering = self.inputs
        if _is_always_in_step(op):
            steering = []
        elif positions := _STEERING.get(type(op)):
            steering = [op.dist_params(node)[position] for position in positions]
        in_step = not any(x in changing for x in steering)
        self._inverse = None if in_step else inverse_of(op)
        self.is_coupled = in_step or self._inverse is not None
        self._uniforms = lru_cache(1)(_latin_hypercube)

    def __call__(self, values: list[np.ndarray], size: int, seed: tuple) -> list[np.ndarray]:
        op = self._node.op
        listed = broadcasts(op)
        if not (listed or self._inverse):
            return self._draw_by_draw(values, size, seed)

        ranks = op.ndims_params if listed else [0] * (len(values) - 1)
        parameters = [x.astype(float) if self._inverse else x for x in values[-len(ranks) :]]
        own = [x.shape[1 : x.ndim - rank] for x, rank in zip(parameters, ranks, strict=True)]
        has_size = len(values) > len(own)
        if has_size and (values[0] != values[0][0]).any():
            raise ValueError(f"the size of the {op.name} distribution differs from draw to draw")
        shape = (size, *(values[0][0].tolist() if has_size else np.broadcast_shapes(*own)))
        parameters = [
            np.expand_dims(x, tuple(range(1, len(shape) - len(lengths))))
            for x, lengths in zip(parameters, own, strict=True)
        ]
        (dtype,) = (x.dtype for x in self.outputs)
        if self._inverse is None:
            return [np.asarray(op.rng_fn(np.random.default_rng(seed), *parameters, shape), dtype)]
        with np.errstate(all="ignore"):
            draws = self._inverse(partial(self._uniforms, seed, *shape), *parameters)
        if not (np.abs(draws) < (np.inf if dtype.startswith("float") else 2.0**63)).all():
            raise ValueError(f"a parameter of the {op.name} distribution is out of range")
        return [draws.astype(dtype)]

    def _draw_by_draw(self, values: list[np.ndarray], size: int, seed: tuple) -> list[np.ndarray]:
        streams = range(len(_of_type(self._node.inputs, RandomType)))
        rows = [
            self._function(
                *(np.array(x[draw]) for x in values),
                *(np.random.default_rng([*seed, draw, stream]) for stream in streams),
            )
            for draw in range(size)
        ]
        return [np.array(column) for column in zip(*rows, strict=True)]

    @cached_property
    def _function(self) -> Callable[..., list[np.ndarray]]:
        node = self._node
        fresh = [
            x.type() if isinstance(x.type, TensorType | RandomType) else x for x in node.inputs
        ]
        return pytensor.function(
            _of_type(fresh, TensorType) + _of_type(fresh, RandomType),
            _of_type(node.clone_with_new_inputs(fresh).outputs, TensorType),
            mode=FOR_VALUES,
            on_unused_input="ignore",
        )


def _latin_hypercube(seed: tuple, *shape: int) -> np.ndarray:
    """Uniform numbers with one draw in each of as many equal strata."""
    rng = np.random.default_rng(seed)
    return (rng.random(shape).argsort(axis=0) + rng.random(shape)) / shape[0]
