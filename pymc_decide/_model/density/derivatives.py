"""First and second derivatives of a scalar, as functions of one flat vector.

Second derivatives are exact where PyTensor has them, and else differences of exact gradients.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.traversal import toposort
from pytensor.graph.utils import MethodNotDefined
from pytensor.tensor import TensorVariable
from pytensor.tensor.shape import Shape, Shape_i

from pymc_decide._model.density.layout import Layout
from pymc_decide._model.evaluate.interpreter import Program, needs_compiler
from pymc_decide._model.evaluate.numpy_ops import without_compiler
from pymc_decide._model.evaluate.rewrites import stabilised, unbatched, without_dims
from pymc_decide._model.evaluate.vectorise import vectorised
from pymc_decide.errors import UnsupportedModelError

STEPS = (1e-4, 1e-6, 1e-2, 1e-8, 1.0, 1e2)  # tried in turn, since the units are unknown
AGREEMENT = 3e-4  # of the two sides; the error of their mean is about its square
MAX_FALL = 1e-2  # a step that lowers logp by more reaches too far to measure a curvature
# Many directions go through the Hessian in batches, whose arrays have about this many elements.
MANY_DIRECTIONS = 50
BATCH_ELEMENTS = 1_000_000


class Derivatives(ABC):
    """A log density of a flat vector of ``size`` elements. Methods also take any ``data``."""

    size: int

    @abstractmethod
    def logp_and_grad(self, point: np.ndarray, *data: np.ndarray) -> tuple[float, np.ndarray]:
        """The value is -inf where the expression is not defined."""

    def logp(self, point: np.ndarray) -> float:
        return self.logp_and_grad(point)[0]

    @property
    def is_exact(self) -> bool:
        """Whether the second derivatives are. If not, the caller must check their accuracy."""
        return False

    def neg_hessian(self, point: np.ndarray, *data: np.ndarray) -> np.ndarray:
        matrix = self.neg_hessian_along(point, np.eye(self.size), *data)
        return (matrix + matrix.T) / 2

    def neg_hessian_along(
        self, point: np.ndarray, directions: np.ndarray, *data: np.ndarray
    ) -> np.ndarray:
        """Minus the Hessian times each row of ``directions``."""
        grad = self.logp_and_grad(point, *data)[1]
        return np.array([self._difference(point, grad, way, *data) for way in directions])

    def _difference(
        self, point: np.ndarray, grad: np.ndarray, way: np.ndarray, *data: np.ndarray
    ) -> np.ndarray:
        """A central difference. Its two sides disagree if the step is too long or too short."""
        best, least = np.full(self.size, np.nan), np.inf
        for step in STEPS:
            (low, behind), (high, ahead) = (
                self.logp_and_grad(point + side * step * way, *data) for side in (-1, 1)
            )
            if not np.isfinite(low + high):
                continue
            fall = abs((behind - ahead) @ way)
            gap = abs((behind + ahead - 2 * grad) @ way) / fall if fall else 1.0
            if (gap := gap + (step * fall > MAX_FALL)) < least:
                best, least = (behind - ahead) / (2 * step), gap
            if least < AGREEMENT:
                break
        return best


class LogpDerivatives(Derivatives):
    """A scalar ``logp`` of the named ``variables``, which ``layout`` lays end to end.

    Every method takes the variables as one flat vector, and then the values of ``data``.
    """

    def __init__(
        self,
        logp: TensorVariable,
        variables: Mapping[str, TensorVariable],
        layout: Layout,
        data: Sequence[TensorVariable] = (),
    ) -> None:
        self._layout, self.size = layout, layout.size
        self._inputs, (logp,) = without_dims(
            [*(variables[n] for n in layout.shapes), *data], [logp]
        )
        self._variables = self._inputs[: len(variables)]
        logp = stabilised(logp)
        self._grads = gradients(logp, self._variables)
        self._first = cache(partial(Program, self._inputs, [], [logp, *self._grads]))

    def logp_and_grad(self, point: np.ndarray, *data: np.ndarray) -> tuple[float, np.ndarray]:
        arguments = (*self._layout.split(point).values(), *data)
        program = self._first()
        try:
            logp, *grads = program.given(*arguments)()
        except (ValueError, ArithmeticError):
            # A factorisation failed on a matrix that these parameters make singular.
            logp = np.array(np.nan)
        if not np.isfinite(logp):
            return -np.inf, np.zeros(self.size)
        if np.isnan(grad := self._joined(grads)).any():
            grad = self._joined(self._first(absorbing=True).given(*arguments)()[1:])
        return float(logp), grad

    @property
    def is_exact(self) -> bool:
        return self._second is not None

    def neg_hessian_along(
        self, point: np.ndarray, directions: np.ndarray, *data: np.ndarray
    ) -> np.ndarray:
        if self._second is None:
            return super().neg_hessian_along(point, directions, *data)
        (program, is_batched), split = self._second, self._layout.split
        for absorbing in (False, True):
            sizes = {1}
            product = program(absorbing).given(*split(point).values(), *data, sizes=sizes)
            blocks = list(directions)
            if is_batched:
                product(*split(directions[:1]).values())  # shows how large the arrays are
                step = 1 + BATCH_ELEMENTS // max(sizes)
                blocks = np.split(directions, range(step, len(directions), step))
            rows = [self._joined(product(*split(x).values()), *x.shape[:-1]) for x in blocks]
            if not np.isnan(result := np.vstack(rows)).any():
                break
        return -result

    @cached_property
    def _second(self) -> tuple[Callable[[bool], Program], bool] | None:
        """Hessian-vector products, and whether they take a batch of directions."""
        with without_compiler():
            directions = [variable.type() for variable in self._variables]
            try:
                products = gradients(inner_product(self._grads, directions), self._variables)
            except UnsupportedModelError:
                return None
            if is_batched := self.size > MANY_DIRECTIONS and not needs_compiler(products):
                directions, products = _batched(products, directions, self._variables)
        return cache(partial(Program, self._inputs, directions, products)), is_batched

    def _joined(self, parts: Sequence[np.ndarray], *leading: int) -> np.ndarray:
        return self._layout.join(dict(zip(self._layout.shapes, parts, strict=True)), *leading)


def inner_product(left: list[TensorVariable], right: list[TensorVariable]) -> TensorVariable:
    """Variables that enter as a sum share one gradient, which rules out `known_grads`."""
    return sum((x * y).sum() for x, y in zip(left, right, strict=True))


def gradients(scalar: TensorVariable, inputs: list[TensorVariable]) -> list[TensorVariable]:
    try:
        with without_compiler():
            return pt.grad(scalar, inputs, disconnected_inputs="ignore")
    except (NotImplementedError, MethodNotDefined, NullTypeGradError) as error:
        raise UnsupportedModelError(
            "PyTensor lacks a derivative of this model "
            f"({(str(error) or type(error).__name__).splitlines()[0]:.200}). "
            "The approximation needs the first, which a black-box likelihood may lack, and the "
            "third in any integrated variable. Fix the parameter concerned, or rely on MCMC."
        ) from error


def _batched(
    products: list[TensorVariable], directions: list[TensorVariable], inputs: list[TensorVariable]
) -> tuple[list[TensorVariable], list[TensorVariable]]:
    """The directions and the products with a leading axis."""
    # No shape depends on the direction, and vectorising one takes PyTensor seconds.
    shapes = [node.out for node in toposort(products) if isinstance(node.op, Shape | Shape_i)]
    fixed = graph_replace(shapes, dict(zip(directions, inputs, strict=True)), strict=False)
    moved = {old: new for old, new in zip(shapes, fixed, strict=True) if old is not new}
    batches, batched = vectorised(directions, graph_replace(products, moved, strict=False))
    length = batches[0].shape[0]
    # A product that is zero everywhere comes back without the batch axis.
    batched = [
        new if new.ndim > old.ndim else pt.broadcast_to(new, (length, *new.shape))
        for new, old in zip(batched, products, strict=True)
    ]
    return batches, unbatched(clone_replace(batched))
