"""Searching quantities that interact, through the loss or through nonlinear constraints."""

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, OptimizeWarning, minimize

from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.objective.routes import MAX_JOINT_ITEMS
from pymc_decide.decisions.objective.score import Objective
from pymc_decide.decisions.objective.smooth import MAX_SMOOTH_ITEMS
from pymc_decide.decisions.solvers.highs import quiet_milp
from pymc_decide.decisions.solvers.linear import choose_by_sum
from pymc_decide.decisions.solvers.solution import Solution, Solver
from pymc_decide.errors import NoOptimumError, SizeLimitError

_PAIRS = 60
_ROUNDS, _LEAPS = 20, 4
# Starts are shared out among the items: four for a few, and one for two dozen.
_STARTS, _MAX_STARTS = 24, 4


def _search_locally(objective: Objective, region: Region) -> Solution | None:
    if region.width > MAX_JOINT_ITEMS:
        raise SizeLimitError(
            f"There are {region.width:,} quantities that may interact, and the limit is "
            f"{MAX_JOINT_ITEMS}. If each item's outcome depends on its own quantity alone, pass "
            "`separable=True`, and keep the constraints linear. Real quantities under linear "
            f"constraints may number {MAX_SMOOTH_ITEMS:,} if the {objective.losses.goal.word} is "
            "smooth arithmetic, with no kink such as `maximum` and no look at `.values`."
        )
    starts = list(_starts(objective, region))
    if objective.precise and starts and region.allows(starts[0]):
        starts[0] = min([starts[0], *leaps(objective, region, starts[0])], key=objective.score)
    points = [_descend(objective, region, start) for start in starts]
    if not (points := [point for point in points if region.allows(point)]):
        return None
    best = min(points, key=objective.score)
    return Solution(improve(objective, region, best) if objective.precise else best, "local search")


LOCAL = Solver(lambda objective, region: True, _search_locally)


def improve(objective: Objective, region: Region, point: np.ndarray) -> np.ndarray:
    """Leave a local optimum by long moves, for as long as the descent from them ends lower."""
    for _ in range(_LEAPS):
        starts = [point] * region.integer + leaps(objective, region, point)
        ends = [_descend(objective, region, start) for start in starts]
        best = min(filter(region.allows, ends), key=objective.score, default=point)
        if not objective.score(best) < objective.score(point) - 1e-9 * objective.yardstick(point):
            break
        point = best
    return point


def leaps(objective: Objective, region: Region, point: np.ndarray) -> list[np.ndarray]:
    """Scan each item's whole range with the others held, and add up the effects as if separable.

    That crosses fixed fees and the flat foot of an S-curve, and is exact where nothing interacts.
    """
    grid = objective.opening_grid(region)
    grid = np.sort(np.vstack([grid, point]), axis=0)
    regrets, starts = objective.regrets_alone(point, grid), []
    with suppress(NoOptimumError):
        linear = replace(region, curves=[])
        mixed = not region.integer and (region.floor == region.ceiling).any()
        if (plan := choose_by_sum(grid, regrets, linear, integral=not mixed)) is not None:
            starts.append(region.repair(plan.point(grid)))
    room = region.room(point)
    alone = np.where((grid >= room[0]) & (grid <= room[1]), regrets, np.inf)
    row, item = np.unravel_index(alone.argmin(), alone.shape)
    starts.append(np.where(np.arange(len(point)) == item, grid[row], point))
    starts = [start for start in starts if (start != point).any() and region.allows(start)]
    return [start for start in starts if np.isfinite(objective.score(start))]


def _starts(objective: Objective, region: Region) -> np.ndarray:
    """The best few of many scattered points, at every scale from the bounds down."""
    if objective.start is not None and region.allows(start := region.repair(objective.start)):
        return start[None]
    rng, anchor = np.random.default_rng(0), region.anchor
    scattered = rng.uniform(region.lower, region.upper, (96, len(anchor)))
    scattered[:16] = (region.lower + region.upper) / 2
    scattered[:48] = anchor + (scattered[:48] - anchor) * 0.25 ** (np.arange(48)[:, None] % 16)
    # Repairs of a probability are dear, so they wait until the likeliest starts are known.
    rough = [curve for curve in region.curves if curve.finite_diff_rel_step]
    real = replace(region, integer=False, curves=[c for c in region.curves if c not in rough])
    corners = [region.lower, region.upper] if rough else []
    points = region.snap(np.array([real.repair(x) for x in [anchor, *scattered, *corners]]))
    if rough and not region.feasible(points).any():
        likeliest = sorted(points, key=lambda x: -sum(curve.fun(x).min() for curve in rough))[:6]
        points = np.array([replace(region, integer=False).repair(x) for x in likeliest])
        points = region.snap(
            np.vstack([points, points - 0.5, points + 0.5]) if region.integer else points
        )
    if region.integer and not region.feasible(points).any():
        points = np.vstack([points, *_any_integer_point(region)])
    allowed = np.unique(points[region.feasible(points)], axis=0)
    if not len(allowed):
        return points[: 0 if region.integer else 4]
    scores = objective.scores(allowed)
    tries = np.clip(_STARTS // len(anchor), 1, _MAX_STARTS) if objective.thorough else 1
    best = np.argsort(scores, kind="stable")[:tries]
    return allowed[best[np.isfinite(scores[best])]]


def _any_integer_point(region: Region) -> list[np.ndarray]:
    result = quiet_milp(
        np.zeros(len(region.lower)),
        integrality=1,
        bounds=Bounds(region.lower, region.upper),
        constraints=LinearConstraint(region.matrix, region.floor, region.ceiling),
    )
    return [] if result.x is None else [np.rint(result.x)]


def _descend(objective: Objective, region: Region, point: np.ndarray) -> np.ndarray:
    """Alternate a gradient method with polls of the neighbours, until neither helps."""
    width = region.upper - region.lower
    if region.integer:
        for step in 2.0 ** np.arange(np.log2(max(width.max(), 4)) // 1 - 2, -1, -1):
            while (
                better := _poll(objective, region, point, np.full(len(point), step))
            ) is not None:
                point = better
        return point

    def score(point: np.ndarray) -> float:
        return objective.score(point) if region.allows(point) else np.inf

    first = score(point)
    for _ in range(_ROUNDS):
        before = score(point)
        scale = _natural_scale(objective, region, point)
        point = min(point, _follow_gradient(objective, region, point, scale), key=score)
        if not region.allows(point):
            break
        for step in (1e-1, 1e-2, 1e-4) if objective.thorough else (1e-2,):
            better = _poll(objective, region, point, step * scale)
            point = point if better is None else better
        first = first if np.isfinite(first) else score(point)
        if before - score(point) <= (1e-6 if objective.thorough else 1e-2) * (first - score(point)):
            break
    return point


def _natural_scale(objective: Objective, region: Region, point: np.ndarray) -> np.ndarray:
    """For each item, the longest step that moves the score by no more than the outcome's sd."""
    width, sd = region.upper - region.lower, objective.yardstick(point)
    scale, unsettled = width + (width == 0), width > 0
    for _ in range(_ROUNDS):
        rises = objective.regrets_alone(point, region.around(point, scale * unsettled))
        unsettled &= np.where(np.isfinite(rises), np.abs(rises), 0).max(axis=0) > (sd or np.inf)
        if not unsettled.any():
            break
        scale = np.where(unsettled, scale / 8, scale)
    return scale


def _follow_gradient(
    objective: Objective, region: Region, start: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """SLSQP in units where the point, the score and each constraint all vary by about 1."""
    origin = objective.score(start)
    # Simulated outcomes move in jumps, which a short step would take for the slope.
    step = scale * (3e-2 if objective.losses.source.simulated else 1e-6)

    def place(z: np.ndarray) -> np.ndarray:
        return region.snap(start + z * scale)

    def gradient(z: np.ndarray) -> np.ndarray:
        point = place(z)
        ends = region.around(point, step)
        rises = objective.regrets_alone(point, ends)
        usable = np.isfinite(rises)
        rises, ends = np.where(usable, rises, 0), np.where(usable, ends, point)
        return (rises[1] - rises[0]) / (ends[1] - ends[0] + 1e-300) * scale

    if not np.isfinite(origin) or not (unit := np.abs(gradient(0 * start)).max()):
        return start
    norms = np.abs(region.slopes(start, scale) * scale).max(axis=1, initial=0)
    norms[norms == 0] = 1
    limits = NonlinearConstraint(
        lambda z: region.usage(place(z)) / norms,
        *region.limits(start) / norms,
        jac=lambda z: region.slopes(place(z), scale) * scale / norms[:, None],
    )
    with warnings.catch_warnings(), suppress(np.linalg.LinAlgError):
        warnings.filterwarnings("ignore", "Values in x were outside bounds")
        warnings.simplefilter("ignore", OptimizeWarning)  # on the form of the constraints
        result = minimize(
            lambda z: min((objective.score(place(z)) - origin) / unit, 1e12),
            0 * start,
            jac=lambda z: gradient(z) / unit,
            method="SLSQP",
            bounds=Bounds((region.lower - start) / scale, (region.upper - start) / scale),
            constraints=[limits] if region.constrained else [],
            options={"maxiter": 100, "ftol": 1e-10 if objective.thorough else 1e-6},
        )
        if np.isfinite(result.x).all():
            end = region.repair(place(result.x))
            return _last_allowed(region, start, end) if region.jumps(start).any() else end
    return start


def _last_allowed(region: Region, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Far from its limit a probability is flat, so a step can end where no repair leads back."""
    if not region.allows(inside):
        return outside
    for _ in range(_ROUNDS):
        if region.allows(outside):
            return outside
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if region.allows(middle) else (inside, middle)
    return inside


def _poll(
    objective: Objective, region: Region, point: np.ndarray, step: np.ndarray
) -> np.ndarray | None:
    """The best neighbour that beats ``point``: one item moves, or two, or all together."""
    count = len(point)
    alone = np.diag(step)
    first, second = np.nonzero(~np.eye(count, dtype=bool))
    if len(first) > _PAIRS:
        # Exchanges worth trying pair an item that wants more with one that misses it least.
        down, up = objective.regrets_alone(point, region.around(point, step))
        promise = np.where(point < region.upper, up, np.inf)[first]
        promise = promise + np.where(point > region.lower, down, np.inf)[second]
        keep = np.argsort(promise, kind="stable")[:_PAIRS]
        first, second = first[keep], second[keep]
    together = (alone[first] + alone[second])[first < second]
    moves = [alone, -alone, alone[first] - alone[second], together, -together, step, -step]
    for costs in region.matrix[:3]:
        with np.errstate(divide="ignore", invalid="ignore"):
            rate = np.nan_to_num(costs[first] * step[first] / costs[second], posinf=0, neginf=0)
        given_up = np.eye(count)[second] * rate[:, None]
        if region.integer:
            moves += [alone[first] - np.ceil(given_up), np.floor(given_up) - alone[first]]
        else:
            moves.append(alone[first] - given_up)
    points = np.unique(region.snap(point + np.vstack(moves)), axis=0)
    points = points[region.feasible(points)]
    if not len(points):
        return None
    scores = objective.scores(points)
    current = objective.score(point)
    return points[scores.argmin()] if scores.min() < current - 1e-14 * abs(current) else None
