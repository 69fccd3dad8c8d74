"""Integrating effects out of a log density by Laplace's method.

For the log density f of parameters θ and effects u, with the mode û and H = −∂²f/∂u² there, the
integral is about f(θ, û) − ½ log det (H / 2π). Its gradient takes third derivatives of f.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_decide._kernels.sparse_cholesky import SparseCholesky
from pymc_decide._model.density.derivatives import Derivatives, gradients, inner_product
from pymc_decide._model.density.layout import Layout
from pymc_decide._model.density.sparsity import TOO_DENSE, colouring, hessian_pattern
from pymc_decide._model.evaluate.batch import BatchFunction
from pymc_decide._model.evaluate.interpreter import Program
from pymc_decide._model.evaluate.rewrites import stabilised, without_dims
from pymc_decide.errors import SizeLimitError

MAX_WORK = 1e9  # multiplications in a Cholesky factor, as for 1,800 effects that all interact
MAX_EVALUATIONS = 60  # in the search for one mode
# Squared distances to the mode, in sds. From NEAR, rounding may hide the gain of a Newton step,
# and from the root of any distance one step reaches that distance.
EXACT, NEAR = 1e-20, 1e-6
RIDGES = (1e-3, 0.1, 2.0, 10.0, 1e3)  # shares of the diagonal, added where f is not concave
FEW_ENTRIES = 400  # up to this many in H, the modes of many points are sought together


class Modes(NamedTuple):
    """For each point: f at the mode, -inf if none was found; the mode; the factor of H."""

    logp: np.ndarray
    effects: np.ndarray
    factors: np.ndarray


class Effects:
    """A scalar ``logp`` of ``variables``: those of ``parameters``, and the effects of ``layout``.

    ``start`` holds a value of each variable, at which ``logp`` must be finite.
    """

    def __init__(
        self,
        logp: TensorVariable,
        variables: Mapping[str, TensorVariable],
        parameters: Layout,
        layout: Layout,
        start: Mapping[str, np.ndarray],
    ) -> None:
        self._parameters, self.layout, self.start = parameters, layout, layout.join(start)
        names = [*parameters.shapes, *layout.shapes]
        self._inputs, (logp,) = without_dims([variables[name] for name in names], [logp])
        self._logp, effects = stabilised(logp), self._inputs[len(parameters.shapes) :]
        self._grads = gradients(self._logp, effects)
        self._directions = [x.type() for x in effects]
        self._products = gradients(inner_product(self._grads, self._directions), effects)
        outputs = [self._logp, *self._grads, *self._products]
        self._second = cache(partial(Program, self._inputs, self._directions, outputs))
        inputs = {str(i): x for i, x in enumerate([*self._inputs, *self._directions])}
        self._batched = cache(partial(BatchFunction, inputs, outputs))

        values = {x: np.asarray(start[name]) for x, name in zip(self._inputs, names, strict=True)}
        rows, columns, self._colours = colouring(hessian_pattern(self._grads, effects, values))
        order = np.argsort(self._colours[columns], kind="stable")
        self._rows, self._diagonal = rows[order], (rows == columns)[order]
        ends = np.cumsum(np.bincount(self._colours[columns])).tolist()
        self._by_colour = list(map(slice, [0, *ends], ends))
        self.cholesky = SparseCholesky(self._rows, columns[order], layout.size)
        if self.cholesky.work > MAX_WORK:
            raise SizeLimitError(TOO_DENSE)
        self.are_few = len(rows) <= FEW_ENTRIES

    def modes(self, points: np.ndarray, start: np.ndarray, tolerance: float = EXACT) -> Modes:
        """Newton's method from the effects ``start``, for each row of ``points``."""
        count, cholesky = len(points), self.cholesky
        logp, effects = np.full(count, -np.inf), np.tile(start, (count, 1))
        factors, found = np.zeros((count, cholesky.size)), np.zeros(count, bool)
        step, distance, length = np.zeros_like(effects), np.full(count, np.inf), np.ones(count)
        active = np.flatnonzero(np.isfinite(points).all(axis=1))
        for _ in range(MAX_EVALUATIONS):
            if not active.size:
                break
            trial = effects[active] + length[active, None] * step[active]
            value, grad, entries = self._local(points[active], trial)
            better = np.isfinite(value + grad.sum(axis=1) + entries.sum(axis=1))
            better &= (value >= logp[active]) | (distance[active] < NEAR)
            length[active] = np.where(better, 1, length[active] / 4)
            moved, was_near = active[better], distance[active[better]] ** 2 < tolerance
            logp[moved], effects[moved] = value[better], trial[better]
            factors[moved], concave = self._factors(entries[better])
            white = cholesky.whiten(factors[moved], grad[better])
            step[moved] = cholesky.unwhiten(factors[moved], white)
            distance[moved] = np.sum(white**2, axis=1)
            found[moved] = concave & (distance[moved] < (tolerance ** np.where(was_near, 0.5, 1)))
            active = active[(~found & np.isfinite(distance) & (length > 1e-12))[active]]
        return Modes(np.where(found, logp, -np.inf), effects + step, factors)

    def marginal_grad(self, point: np.ndarray, mode: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """The gradient of f − ½ log det H, in which the mode follows the parameters."""
        # −½ d log det H = ½ Σ (H⁻¹)ᵢⱼ d ∂²f/∂uᵢ∂uⱼ, where each pair off the diagonal counts twice.
        weights = self.cholesky.inverse(factor[0]) * np.where(self._diagonal, 0.5, 1)
        arguments, kept = self._arguments(point, mode), self._parameters.size
        for absorbing in (False, True):
            third, cross = (program(absorbing).given(*arguments) for program in self._third)
            total = np.zeros(kept + len(mode))
            for colour, part in enumerate(self._by_colour):
                left = np.bincount(self._rows[part], weights[part], len(mode))
                parts = third(*self._direction(colour), *self.layout.split(left).values())
                total += np.concatenate(parts, axis=None)
            pull = self.cholesky.unwhiten(factor, self.cholesky.whiten(factor, total[None, kept:]))
            grad = total[:kept] + np.concatenate(cross(*self.layout.split(pull[0]).values()), None)
            if not np.isnan(grad).any():
                break
        return grad

    @cached_property
    def _third(self) -> tuple[Callable[[bool], Program], ...]:
        """The gradient of left · ∂²f/∂u² · direction; and that in θ of f + ∂f/∂u · direction."""
        inputs, directions = self._inputs, self._directions
        lefts = [x.type() for x in directions]
        third = gradients(inner_product(self._products, lefts), inputs)
        moved = self._logp + inner_product(self._grads, directions)
        cross = gradients(moved, inputs[: len(self._parameters.shapes)])
        return (
            cache(partial(Program, inputs, [*directions, *lefts], third)),
            cache(partial(Program, inputs, directions, cross)),
        )

    def _factors(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Factors for a step that leads uphill, and whether they are those of H itself."""
        factors = self.cholesky.factor(entries)
        concave = np.isfinite(factors[:, 0])
        for ridge in RIDGES:
            if not (failed := np.isnan(factors[:, 0])).any():
                break
            added = ridge * self._diagonal * (np.abs(entries[failed]) + 1e-8)
            factors[failed] = self.cholesky.factor(entries[failed] + added)
        return factors, concave

    def _local(self, points: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
        """f, its gradient in the effects, and the entries of H, for each pair of rows."""
        count, widths = len(points), [(), (self.layout.size,), (len(self._rows),)]
        if self.are_few and count > 50:
            logp, grad, entries = self._collect(partial(self._batch, points, effects), count)
        else:
            logp, grad, entries = (np.full((count, *width), np.nan) for width in widths)
        unknown = np.isnan(grad.sum(axis=1) + entries.sum(axis=1)) & (logp != -np.inf)
        for i in np.flatnonzero(unknown):
            for absorbing in (False, True):
                try:
                    run = self._second(absorbing).given(*self._arguments(points[i], effects[i]))
                    logp[i], grad[i], entries[i] = self._collect(run)
                except (ValueError, ArithmeticError):
                    break  # a factorisation failed on a matrix that these values make singular
                if not (np.isfinite(logp[i]) and np.isnan(grad[i].sum() + entries[i].sum())):
                    break
        return [logp, grad, entries]

    def _collect(self, run: Callable[..., list[np.ndarray]], *leading: int) -> list[np.ndarray]:
        def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
            return self.layout.join(dict(zip(self.layout.shapes, parts, strict=True)), *leading)

        entries, names = np.empty((*leading, len(self._rows))), len(self._directions)
        for colour, part in enumerate(self._by_colour):
            logp, *parts = run(*self._direction(colour))
            entries[..., part] = -joined(parts[names:])[..., self._rows[part]]
        return [logp, joined(parts[:names]), entries]

    def _batch(self, points: np.ndarray, effects: np.ndarray, *direction: np.ndarray) -> list:
        repeated = [np.broadcast_to(x, (len(points), *x.shape)) for x in direction]
        arrays = [*self._arguments(points, effects), *repeated]
        return self._batched()({str(i): x for i, x in enumerate(arrays)})

    def _arguments(self, point: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
        return [*self._parameters.split(point).values(), *self.layout.split(effects).values()]

    def _direction(self, colour: int) -> list[np.ndarray]:
        return list(self.layout.split((self._colours == colour).astype(float)).values())


class Marginal(Derivatives):
    """The integral over the ``effects``, times the terms without them, which are in ``rest``."""

    def __init__(self, effects: Effects, rest: Derivatives) -> None:
        self.size, self._effects, self._rest = rest.size, effects, rest
        self._start = effects.start
        self._modes = lru_cache(1)(self._solve)
        self._grad = lru_cache(4 * self.size)(self._differentiate)

    def mode(self, point: np.ndarray) -> Modes:
        return self._modes(point.tobytes())

    def logp(self, point: np.ndarray) -> float:
        if not np.isfinite((mode := self.mode(point)).logp[0]):
            return -np.inf
        volume = self._effects.layout.size / 2 * np.log(2 * np.pi)
        volume -= self._effects.cholesky.half_log_determinant(mode.factors)[0]
        return float(mode.logp[0] + volume + self._rest.logp(point))

    def logp_and_grad(self, point: np.ndarray, *data: np.ndarray) -> tuple[float, np.ndarray]:
        return self._grad(point.tobytes())

    def _solve(self, key: bytes) -> Modes:
        """The last mode is usually the best start, but after a long step it may fail."""
        for start in (self._start, self._effects.start):
            if np.isfinite((mode := self._effects.modes(np.frombuffer(key)[None], start)).logp[0]):
                self._start = mode.effects[0]
                break
        return mode

    def _differentiate(self, key: bytes) -> tuple[float, np.ndarray]:
        if not np.isfinite(logp := self.logp(point := np.frombuffer(key))):
            return -np.inf, np.zeros(self.size)
        mode = self.mode(point)
        grad = self._effects.marginal_grad(point, mode.effects[0], mode.factors)
        return logp, grad + self._rest.logp_and_grad(point)[1]
