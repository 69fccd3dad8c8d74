"""Move draws towards a target by affine maps that match importance-weighted moments.

After Paananen, Piironen, Bürkner and Vehtari (2021), "Implicitly adaptive importance sampling".
Far from the target the weights say little, so each step aims at a tempered target instead, and the
shift is then extended for as long as that brings the draws closer.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, special

from pymc_decide._kernels.mcse import kish_ess
from pymc_decide._kernels.threads import native_pools

MAX_STEPS = 40
TEMPERED_ESS = 0.3  # share of the draws that the weights of a step keep effective
GOOD_ESS, ENOUGH_ESS = 0.7, 0.9  # as shares of the draws: take one more step, and take none
MIN_GAIN = 1.03
MIN_APPROACH = 0.01  # in nats of divergence
MAX_IDLE = 4  # steps in a row that bring neither more ESS nor a smaller divergence
TRIAL_DRAWS = 100  # candidate maps are compared on this many draws
MAX_CORRELATED = 500  # in more dimensions, only means and variances are matched

LogTarget = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""``log_target(positions, index)``, where ``index`` says which draws the positions came from."""


def one_blas_thread() -> AbstractContextManager:
    """After a product this small, the threads of BLAS spin on the cores that the target needs."""
    return native_pools().limit(limits=1, user_api="blas")


@dataclass(frozen=True)
class Affine:
    """The map u -> u @ scale + shift; a scale of one dimension is a diagonal."""

    scale: np.ndarray
    shift: np.ndarray

    def __call__(self, u: np.ndarray) -> np.ndarray:
        with one_blas_thread():
            return (u * self.scale if self.scale.ndim == 1 else u @ self.scale) + self.shift

    @property
    def log_determinant(self) -> float:
        scale = self.scale
        return float(np.log(scale).sum() if scale.ndim == 1 else np.linalg.slogdet(scale)[1])

    def then(self, scale: np.ndarray, centre: np.ndarray, goal: np.ndarray) -> "Affine":
        """This map, followed by one that scales about ``centre`` and moves it to ``goal``."""
        step = Affine(scale, np.zeros_like(goal))
        first = np.diag(self.scale) if self.scale.ndim < scale.ndim else self.scale
        return Affine(step(first), step(self.shift - centre) + goal)


def effective_size(log_ratios: np.ndarray) -> float:
    """1 / ΣW², or 0 when no draw has weight."""
    if not np.isfinite(log_ratios).any():
        return 0.0
    return kish_ess(special.softmax(log_ratios))


def match_moments(
    u: np.ndarray,
    log_proposal: np.ndarray,
    log_ratios: np.ndarray,
    log_target: LogTarget,
    advance: Callable[[], None],
    touched: Sequence[int] = (),
) -> list[tuple[np.ndarray, Affine]]:
    """For each half of the draws ``u`` (draws, dimension): its positions, and a map to move it.

    Each half is moved by the map that was fitted to the other. A map fitted to the same draws
    would bias the estimates in many dimensions, and flatter the diagnostics that judge it.
    ``touched`` are the columns on which the log ratios depend, if that is known.
    """
    first, second = np.array_split(np.arange(len(u)), 2)

    def fit(half: np.ndarray) -> Affine:
        def ratios(moves: list[Affine], among: slice) -> np.ndarray:
            """A row for each map, from one call of the target."""
            index = half[among]
            moved = np.concatenate([move(u[index]) for move in moves])
            logp = log_target(moved, np.tile(index, len(moves))).reshape(len(moves), -1)
            return logp + [[move.log_determinant] for move in moves] - log_proposal[index]

        return _fit(u[half], log_ratios[half], ratios, advance, touched)

    return [(first, fit(second)), (second, fit(first))]


def _fit(
    u: np.ndarray,
    log_ratios: np.ndarray,
    ratios: Callable[[list[Affine], slice], np.ndarray],
    advance: Callable[[], None],
    touched: Sequence[int],
) -> Affine:
    """The map with the best ESS that the iteration meets, or a last step from a good one."""
    size, dimension = u.shape
    everything, trial = slice(None), slice(None, None, max(1, size // TRIAL_DRAWS))
    move = start = Affine(np.ones(dimension), np.zeros(dimension))
    best, record, stalled = move, effective_size(log_ratios), 0
    closest, idle = -np.inf, 0
    for _ in range(MAX_STEPS if record > 0 else 0):
        power = _tempering(log_ratios)
        moved = move(u)
        centre = moved.mean(axis=0)
        weights = special.softmax(power * log_ratios)
        with one_blas_thread():
            goal, scales = weights @ moved, list(_scales(moved, weights, touched))
        floor = log_ratios[np.isfinite(log_ratios)].min()

        def closeness(candidates: list[Affine], floor: float = floor) -> np.ndarray:
            """Minus the Kullback-Leibler divergence from the target, up to a constant."""
            return np.nan_to_num(ratios(candidates, trial), neginf=floor).mean(axis=1)

        move = _boldest(move, scales, centre, goal, 1 / power, closeness)
        if best is not start and record > GOOD_ESS * size:
            return move  # So small a step needs no check of its own.
        (log_ratios,) = ratios([move], everything)
        advance()
        ess = effective_size(log_ratios)
        stalled = 0 if power < 1 or ess > MIN_GAIN * record else stalled + 1
        # Tempered steps may lower the ESS on their way, but they can also go round in a circle.
        close = np.nan_to_num(log_ratios, neginf=floor).mean()
        idle = 0 if close > closest + MIN_APPROACH or ess > MIN_GAIN * record else idle + 1
        closest = max(closest, close)
        if ess > record:
            best, record = move, ess
        if ess == 0 or ess > ENOUGH_ESS * size or stalled == 2 or idle == MAX_IDLE:
            break
    return best


def _tempering(log_ratios: np.ndarray) -> float:
    """The largest power of the weights, at most 1, that keeps enough draws effective."""
    finite = log_ratios[np.isfinite(log_ratios)]

    def surplus(log_power: float) -> float:
        return effective_size(np.exp(log_power) * finite) - TEMPERED_ESS * len(finite)

    if surplus(0) >= 0:
        return 1.0
    return float(np.exp(optimize.brentq(surplus, -np.log(np.ptp(finite)) - 3, 0, xtol=0.01)))


def _scales(u: np.ndarray, weights: np.ndarray, touched: Sequence[int]) -> Iterator[np.ndarray]:
    """Scales that keep the variances, match them, and match the covariance."""
    size, dimension = u.shape
    yield np.ones(dimension)
    plain = (u - u.mean(axis=0)) / np.sqrt(size)
    weighted = (u - weights @ u) * np.sqrt(weights)[:, None]
    with np.errstate(all="ignore"):
        ratio = np.linalg.norm(weighted, axis=0) / np.linalg.norm(plain, axis=0)
    if not (np.isfinite(ratio) & (ratio > 0)).all():
        return
    yield ratio
    if not 1 < dimension <= min(MAX_CORRELATED, size // 4):
        return
    # A few columns show their change through less noise, and the others follow by regression.
    few = [list(touched)] if 0 < len(touched) <= dimension // 2 else []
    for columns in (list(range(dimension)), *few):
        old, new = plain[:, columns], weighted[:, columns]
        try:
            stretches, axes = linalg.eigh(new.T @ new, old.T @ old)
        except linalg.LinAlgError:
            continue
        logs = np.log(np.maximum(stretches, 1e-12))
        # Noise alone spreads the eigenvalues nearly this far (Marchenko and Pastur), so a
        # direction that changes less is left alone.
        noise = 2.5 * np.sqrt(len(columns) * max(1 / kish_ess(weights) - 1 / size, 0))
        logs = np.where(np.abs(logs) > noise, logs, 0)
        if logs.any():
            scale = np.eye(dimension)
            scale[columns] += (axes * np.expm1(logs / 2)) @ axes.T @ (old.T @ plain)
            yield scale


def _boldest(
    move: Affine,
    scales: list[np.ndarray],
    centre: np.ndarray,
    goal: np.ndarray,
    reach: float,
    closeness: Callable[[list[Affine]], np.ndarray],
) -> Affine:
    """The best of the scales, with its shift doubled for as long as that helps."""
    scores = closeness([move.then(scale, centre, goal) for scale in scales])
    lengths = np.minimum(2.0 ** np.arange(np.ceil(np.log2(reach)) + 1), reach)
    scale = scales[scores.argmax()]
    moves = [move.then(scale, centre, centre + length * (goal - centre)) for length in lengths]
    gains = np.diff([scores.max(), *(closeness(moves[1:]) if reach > 1 else ())])
    return moves[np.cumprod(gains > 0).sum()]
