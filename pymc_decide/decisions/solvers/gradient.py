"""Searching real quantities by exact gradients: Newton steps within a trust region.

Starts are compared on a few hundred draws, and the best are finished on all of them.
"""

from dataclasses import replace

import numpy as np

from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.objective.evaluators import UnconfirmedError
from pymc_decide.decisions.objective.losses import LossTable
from pymc_decide.decisions.objective.score import Objective
from pymc_decide.decisions.objective.smooth import Graph
from pymc_decide.decisions.risk import Criterion
from pymc_decide.decisions.solvers.expansion import Expansion, spread_rows
from pymc_decide.decisions.solvers.local import leaps
from pymc_decide.decisions.solvers.solution import Solution, Solver

# Residuals of the conditions for an optimum: sought, sought of a start, and still accepted.
_FINE, _ROUGH, _ACCEPTED = 1e-4, 1e-2, 1e-3
_STEPS, _ROUGH_STEPS = 100, 25
_ROUGH_DRAWS, _FIRST_DRAWS = 200, 16
_SCALES = np.append(np.linspace(1, 0.2, 5), 0.1 * 0.4 ** np.arange(24))[:, None]
# Where the loss bends downwards: scattered points, and the starts that items share among them.
_SCATTERED, _STARTS, _LEAPS, _MAX_LEAPING, _MAX_SWITCHED = 64, 120, 3, 300, 30
_METHOD = "exact gradients"


def _search(objective: Objective, region: Region) -> Solution | None:
    known = objective.expansions
    if objective.start is not None and region.allows(start := region.repair(objective.start)):
        if known and not objective.thorough:
            step = known[0].best_step(objective.criterion, region, _limits(known[0], region, 1))
            return Solution(region.repair(known[0].point + step.move), _METHOD)
        starts = [start]
    elif not (starts := _starts(objective, region)):
        raise UnconfirmedError("No start was found for a search by gradients.")
    ends = [end for start in starts if (end := _descend(objective, region, start, _FINE))]
    score = objective.criterion.score
    best = min(ends, key=lambda end: score(end[0].losses[None])[0], default=None)
    if best is None or best[1] > _ACCEPTED or not region.allows(point := _snapped(best[0], region)):
        raise UnconfirmedError(
            "The search by gradients did not meet the conditions for an optimum."
        )
    known[:] = [replace(best[0], point=point)]
    return Solution(point, _METHOD)


def _applies(objective: Objective, region: Region) -> bool:
    free = (region.upper > region.lower).any()
    return isinstance(objective.losses.evaluator, Graph) and not region.curves and bool(free)


GRADIENTS = Solver(_applies, _search)


def _thinned(objective: Objective, count: int) -> Objective:
    """The same objective on about so many draws."""
    graph, criterion = objective.losses.evaluator, objective.criterion
    assert isinstance(graph, Graph)
    if 2 * count > len(criterion.weights):
        return objective
    few = graph.on(spread_rows(criterion.weights, count))
    even = Criterion(np.full(count, 1 / count), criterion.worst)
    return Objective(LossTable(few, advance=objective.losses.advance), [even], objective.typical)


def _starts(objective: Objective, region: Region) -> list[np.ndarray]:
    """Points near the best optima, from one descent if nothing suggests that there are several."""
    anchor, rough = region.anchor, _thinned(objective, _ROUGH_DRAWS)
    far = np.where(region.upper - anchor >= anchor - region.lower, region.upper, region.lower)
    ladder = anchor + _SCALES * (far - anchor)
    first = _thinned(objective, _FIRST_DRAWS)
    rng = np.random.default_rng(0)
    shares = rng.random((_SCATTERED, region.width))
    scattered = region.lower + shares * (region.upper - region.lower)
    bends = region.width <= 3 or _bends_down(first, np.vstack([ladder, scattered[:8]]))

    def best_of(points: np.ndarray, count: int) -> list[np.ndarray]:
        points = np.unique([x for x in map(region.repair, points) if region.allows(x)], axis=0)
        scores = _scores(first, points) if len(points) else np.empty(0)
        return [points[row] for row in np.argsort(scores)[:count] if np.isfinite(scores[row])]

    def descended(starts: list[np.ndarray]) -> list[np.ndarray]:
        return [x[0].point for start in starts if (x := _descend(rough, region, start, _ROUGH))]

    # Beyond the budgets, all rungs of the ladder would be repaired to the same point.
    rungs = np.vstack(
        [ladder[region.feasible(ladder)], ladder[2], (region.lower + region.upper) / 2]
    )
    ends = descended(best_of(rungs, 1) or _any_point(region))
    if not bends:
        return ends
    scattered[::2] = anchor + shares[::2] ** 4 * (far - anchor)
    count = int(np.clip(_STARTS // region.width, 1, 6))
    ends += descended(best_of(scattered[: 10 * count], count))
    for _ in range(_LEAPS if ends and region.width <= _MAX_LEAPING else 0):
        best = min(ends, key=objective.score)
        scan = _thinned(objective, max(8, 1500 // region.width))
        ends += descended(leaps(scan, region, best) + _switches(best, region))
        ends = _distinct(ends, region)
        if objective.score(min(ends, key=objective.score)) >= objective.score(best):
            break
    ranked = sorted(_distinct(ends, region), key=objective.score)
    return ranked[: 2 if region.width <= _MAX_LEAPING else 1]


def _scores(objective: Objective, points: np.ndarray) -> np.ndarray:
    """Without the refusal of NaN: the smallest steps of a ladder may be beyond the model."""
    table = objective.losses
    losses = table.as_losses(np.vstack([x[:, 0] for _, _, x in table.evaluator.blocks(points)]))
    return objective.criterion.score(np.where(np.isfinite(losses), losses, np.inf))


def _bends_down(objective: Objective, points: np.ndarray) -> bool:
    """Whether an item's slope falls along the ladder, or a point lies below another's tangent."""
    losses, slopes = objective.losses.evaluator.slopes(points)  # type: ignore[attr-defined]
    weights, rungs = objective.criterion.weights, len(_SCALES)
    means, slopes = losses @ weights, np.einsum("pdi,d->pi", slopes, weights)
    falls = np.diff(slopes[:rungs], axis=0) * np.sign(np.diff(points[:rungs], axis=0))
    rises = np.einsum("pi,pqi->pq", slopes, points - points[:, None])
    below = means[:, None] + rises - means > 1e-6 * np.abs(rises) + 1e-10 * np.abs(means)
    return bool((falls < -1e-6 * np.abs(slopes[1:rungs])).any() or below.any())


def _switches(point: np.ndarray, region: Region) -> list[np.ndarray]:
    """The point with one item switched off, or switched on to the level of the others."""
    amounts, width = point - region.anchor, region.upper - region.lower + 1e-300
    if not 1 < region.width <= _MAX_SWITCHED or not (on := np.abs(amounts) > 1e-3 * width).any():
        return []
    level = np.where(on, 0, width * np.mean((amounts / width)[on]))
    points = np.where(np.eye(region.width, dtype=bool), region.anchor + level, point)
    return [x for x in map(region.repair, points) if region.allows(x)]


def _distinct(points: list[np.ndarray], region: Region) -> list[np.ndarray]:
    kept: list[np.ndarray] = []
    for point in points:
        if all((np.abs(point - x) > 0.1 * _size(x, region)).any() for x in kept):
            kept.append(point)
    return kept


def _any_point(region: Region) -> list[np.ndarray]:
    """Where repairs fail: the feasible point that is nearest to the middle."""
    middle, width = (region.lower + region.upper) / 2, region.upper - region.lower
    nearness, one = np.diag(1 / (width + (width == 0)) ** 2), np.ones(1)
    flat = Expansion(middle, one, 1 / (width + (width == 0))[None] / 100, width, one, nearness)
    step = flat.best_step(Criterion(one), region, np.array([-width, width]) / 2)
    return [x for x in [region.repair(middle + step.move)] if region.allows(x)]


def _size(point: np.ndarray, region: Region) -> np.ndarray:
    """Each item's distance from doing nothing, and some of what is usual for its bounds."""
    amounts, width = np.abs(point - region.anchor), region.upper - region.lower
    usual = np.mean(amounts[width > 0] / width[width > 0]) or 1e-3
    return amounts + np.where(width > 0, width * usual / 4, 1)


def _limits(here: Expansion, region: Region, radius: float) -> np.ndarray:
    """A bound is approached in stages, since a response such as √x is infinitely steep there."""
    room = np.abs(np.array([region.lower, region.upper]) - here.point)
    room = np.where(room > here.size / 5, 0.9 * room, room)
    return np.minimum(room, radius * here.size) * np.array([[-1], [1]])


def _snapped(here: Expansion, region: Region) -> np.ndarray:
    point = here.point
    for bound in (region.lower, region.upper):
        point = np.where(np.abs(point - bound) < 1e-7 * here.size, bound, point)
    return region.repair(point)


def _descend(
    objective: Objective, region: Region, point: np.ndarray, goal: float
) -> tuple[Expansion, float] | None:
    """The expansion at a local optimum and its residual; None where the slopes are not finite."""
    graph, criterion = objective.losses.evaluator, objective.criterion
    assert isinstance(graph, Graph)
    free, least = region.upper > region.lower, _size(point, region) / 1000
    count = int(np.clip(len(criterion.weights) // free.sum(), 4 if goal == _ROUGH else 12, 100))

    stakes: list[float] = []

    def expanded(point: np.ndarray, curvature: np.ndarray) -> tuple[Expansion, float]:
        (losses,), (slopes,) = graph.slopes(point[None])
        slopes[:, ~free] = 0
        if objective.losses.advance is not None:
            objective.losses.advance(1)
        if not np.isfinite(losses.sum() + slopes.sum()):
            return Expansion(point, losses, slopes, least, losses, curvature), np.inf
        weights, score = criterion.tail_weights(losses), criterion.score(losses[None])[0]
        # Bounds say nothing of an item in far smaller units, which would then drown the others.
        amounts, gross = np.abs(point - region.anchor), weights @ np.abs(slopes)
        stakes.append((amounts * (gross + np.diag(curvature) * amounts)).max())
        stake = stakes[-1] + 1e-3 * stakes[0] + 1e-6 * abs(score)
        with np.errstate(divide="ignore", over="ignore"):
            most = amounts + (10 * stake or np.inf) / gross
        size = np.minimum(np.maximum(_size(point, region), least), most)
        return Expansion(point, losses, slopes, size, weights, curvature), score

    here, score = expanded(point, np.zeros((1, 1)))
    if not np.isfinite(score):
        return None
    here, radius, spare, fresh = here.measured(graph, region, count), 2.0, 2, True
    for left in reversed(range(_ROUGH_STEPS if goal == _ROUGH else _STEPS)):
        step = here.best_step(criterion, region, _limits(here, region, radius))
        here, move = replace(here, weights=step.weights), step.move
        residual, length = here.residual(step, criterion, region), np.abs(move / here.size).max()
        spare -= residual <= goal
        if (residual <= goal and (length <= 10 * goal or spare < 0)) or radius < 1e-9 or not left:
            break
        promised = score - criterion.score(here.linear(here.point + move[None]))[0]
        promised -= move @ here.curvature @ move / 2
        there, reached = expanded(region.snap(here.point + move), here.curvature)
        # Where a gain is lost in the rounding of the score, the slopes alone lead on.
        rounding = 1e-14 * np.abs(here.losses).max()
        share = (score - reached + rounding) / (abs(promised) + rounding)
        if not share > 0.01:
            radius = length / 4
            here, fresh = here if fresh else here.measured(graph, region, count), True
            continue
        radius = max(radius, 3 * length) if share > 0.5 else length / 2
        fresh = length > 0.3
        if fresh:
            here, score = there.measured(graph, region, count), reached
        else:
            here, score = replace(there, weights=step.weights).updated(here), reached
    return here, residual
