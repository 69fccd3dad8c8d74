"""Maximising a log density, whatever the units of its coordinates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from pymc_decide._model.density.derivatives import Derivatives
from pymc_decide.errors import NoOptimumError

RESTARTS = 4
NEWTON_STEPS = 100
# A search that slides down a funnel uses up all its steps, which a large model cannot afford.
LARGE, STEPS_IF_LARGE = 200, 5
# Squared distances to the optimum, in sds: the goal, and where rounding hides gains in logp.
CONVERGED, NEARLY_CONVERGED = 1e-8, 1e-3
LOGP_SLACK = 1e-4  # a loss of logp that a step so near the optimum may show by rounding
SINGULAR = 1e-14  # an eigenvalue of a matrix with unit diagonal that rounding could explain
SADDLE = -1e-6  # one that it could not


@dataclass(frozen=True)
class Optimum:
    """Where a search ended. ``stationary`` says that the gradient vanishes there."""

    start: np.ndarray
    point: np.ndarray
    logp: float
    grad: np.ndarray
    neg_hessian: np.ndarray
    stationary: bool

    @property
    def logp_to_beat(self) -> float:
        """Less than this may be the same optimum, found again."""
        return self.logp + 1e-6 + 1e-12 * abs(self.logp)


def maximise(target: Derivatives, start: np.ndarray, advance: Callable[[], None]) -> Optimum:
    """Search from ``start`` and from points around it. A stationary point beats any other."""
    # The seed is fixed, so that the same model always gives the same optimum.
    jitter = np.random.default_rng(0).uniform(-2, 2, (RESTARTS, target.size))
    best, scale = None, None
    steps = NEWTON_STEPS if target.size <= LARGE else STEPS_IF_LARGE
    for origin in (start, *(start + jitter)):
        if not np.isfinite(target.logp(origin)):
            continue
        scale = scale_of(target.neg_hessian(origin)) if scale is None else scale
        logp, point = _quasi_newton(target, origin, scale)
        advance()
        if best and best.stationary and logp < best.logp_to_beat:
            continue
        other = _newton(target, origin, point, steps, advance)
        if best is None or (other.stationary, other.logp) > (best.stationary, best.logp_to_beat):
            best = other
    if best is None:
        raise NoOptimumError(
            "The log density is not finite at the model's initial point or near it. Look for the "
            "cause with `model.debug()`, or pass a valid start as `initvals=`."
        )
    if not best.stationary and steps < NEWTON_STEPS:
        return _newton(target, best.start, best.point, NEWTON_STEPS, advance)
    return best


def scale_of(neg_hessian: np.ndarray) -> np.ndarray:
    """The unit of each coordinate in which its curvature is 1."""
    diagonal = np.abs(np.diag(neg_hessian))
    return np.where((diagonal > 1e-200) & np.isfinite(diagonal), diagonal, 1.0) ** -0.5


def spectrum(neg_hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues free of units, in rising order, and their directions as columns."""
    scale = scale_of(neg_hessian)
    values, vectors = linalg.eigh(scale[:, None] * neg_hessian * scale, driver="evd")
    return values, scale[:, None] * vectors


def _quasi_newton(
    target: Derivatives, origin: np.ndarray, scale: np.ndarray
) -> tuple[float, np.ndarray]:
    """Cover most of the way with gradients alone; the best logp that was seen, and its point."""
    best = target.logp(origin), origin
    penalty = -best[0] + abs(best[0]) + 1  # L-BFGS gives up at the first infinite value

    def objective(offset: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        point = origin + scale * offset
        logp, grad = target.logp_and_grad(point)
        if not np.isfinite(logp + grad.sum()):
            return penalty, np.zeros_like(offset)
        if logp > best[0]:
            best = logp, point
        return -logp, -scale * grad

    options = {"maxfun": 150, "ftol": 1e-8}
    optimize.minimize(objective, 0 * origin, jac=True, method="L-BFGS-B", options=options)
    return best


def _newton(
    target: Derivatives, start: np.ndarray, point: np.ndarray, steps: int, advance: Callable
) -> Optimum:
    """SciPy's Newton methods stop by the size of the gradient, which depends on units."""
    stationary = False
    for steps_left in range(steps, -1, -1):
        logp, grad = target.logp_and_grad(point)
        neg_hessian = target.neg_hessian(point)
        advance()
        if stationary or not steps_left or not np.isfinite(neg_hessian.sum() + grad.sum()):
            break
        values, directions = spectrum(neg_hessian)
        floor = SINGULAR * max(values[-1], 1.0)
        whitening = directions / np.sqrt(np.maximum(np.abs(values), floor))
        step = whitening @ (grad @ whitening)
        decrement = np.sum((grad @ whitening) ** 2)
        if decrement < NEARLY_CONVERGED:
            next_logp, next_grad = target.logp_and_grad(point + step)
            harmless = next_logp > logp - LOGP_SLACK
            if decrement < CONVERGED:
                # A symmetric start, as in a mixture, leads to a saddle.
                away = _ascend(target, point, logp, whitening[:, 0]) if values[0] < SADDLE else None
                stationary = away is None
                point = point + harmless * step if away is None else away
                continue
            if harmless and np.sum((next_grad @ whitening) ** 2) < decrement / 2:
                point = point + step
                continue
        if (higher := _ascend(target, point, logp, step)) is None:
            break
        point = higher
    return Optimum(start, point, logp, grad, neg_hessian, stationary)


def _ascend(
    target: Derivatives, point: np.ndarray, logp: float, step: np.ndarray
) -> np.ndarray | None:
    """A line search: a higher point along ``step``, if there is one."""

    def gain(length: float) -> float:
        return target.logp(point + length * step) - logp

    noise = 1e-10 + 1e-14 * abs(logp)
    length = next((length for length in 0.25 ** np.arange(30) if gain(length) > noise), None)
    if length is None:
        return None
    # Newton moves a log scale by half a unit a step, however far it has to go.
    gained = gain(length)
    while length < 1e6 and (more := gain(2 * length)) > gained + 0.1:
        length, gained = 2 * length, more
    return point + length * step
