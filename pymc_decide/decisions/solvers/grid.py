"""Searching one quantity, or many whose losses are separable, on ever finer grids.

A grid needs no derivative and no scale, so kinks and units do not matter.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pymc_decide.decisions.actions.grids import all_levels, distinct, radii
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.objective.score import Objective
from pymc_decide.decisions.solvers.linear import Plan, choose_by_risk, choose_by_sum
from pymc_decide.decisions.solvers.solution import Solution, Solver, Status
from pymc_decide.errors import NoOptimumError

# Whole numbers are all tried while levels × items × draws stays below these. CVaR stores them all.
_MAX_LOSSES, MAX_STORED_LOSSES = 1e10, 3e7
# Beyond this the programme for CVaR takes minutes.
MAX_RISKY_ITEMS = 60
_BEND_ROUNDS, _BENDS = 12, 4
_MAX_STEPS = 500
_CHEAP_DRAWS = 2**14
# A step is fine enough once it moves the score by this share of the outcome's sd.
_PRECISE, _ROUGH = 1e-5, 1e-2


def _by_item(objective: Objective, region: Region, rows: float) -> bool:
    """Whether a grid with so many rows can be searched item by item."""
    if region.width == 1 or not objective.losses.separable or region.curves:
        return region.width == 1
    stored = rows * region.width * objective.losses.size
    return objective.additive or (region.width <= MAX_RISKY_ITEMS and stored <= MAX_STORED_LOSSES)


def _can_try_all(objective: Objective, region: Region) -> bool:
    losses, levels = objective.losses, region.levels
    return (
        levels <= losses.evaluator.max_points * (1 if losses.evaluator.calls else 10)
        and levels * region.width * max(losses.size, 100) <= _MAX_LOSSES
        and _by_item(objective, region, levels)
    )


def _try_all(objective: Objective, region: Region) -> Solution | None:
    objective.remember_levels(grid := all_levels(region))
    grid = region.permitted(grid)
    if (plan := _choose(objective, region, grid, integral=True)) is None:
        return None
    alone = region.width == 1 or (objective.additive and not region.constrained)
    method = "enumeration" if alone else "integer programming"
    return Solution(plan.point(grid), method, Status.PROVEN if plan.proven else Status.STOPPED)


def _search_grids(objective: Objective, region: Region) -> Solution | None:
    grid = _finer_at_bends(objective, region, objective.opening_grid(region))
    points = [
        point if radius is None else _refine(objective, region, point, radius)
        for point, radius in _starts(objective, region, grid)
    ]
    points = [point for point in points if region.allows(point)]
    return Solution(min(points, key=objective.score), "grid search") if points else None


LEVELS = Solver(_can_try_all, _try_all)
GRIDS = Solver(lambda o, r: _by_item(o, r, len(o.opening_grid(r))), _search_grids)


def _finer_at_bends(objective: Objective, region: Region, grid: np.ndarray) -> np.ndarray:
    """Halve the steps in which a score turns downwards, as at a discount or up an S-curve.

    A convex score has no such step, and no optimum that a coarse grid can hide.
    """
    if not (objective.additive and objective.precise) or region.curves or len(grid) < 3:
        return grid
    table, opening = objective.table(grid), grid
    for _ in range(_BEND_ROUNDS):
        with np.errstate(invalid="ignore", divide="ignore"):
            steps, rises = np.diff(grid, axis=0), np.diff(table, axis=0)
            # How far each score lies below the line through the two before it.
            drops = np.nan_to_num(rises[:-1] / steps[:-1] * steps[1:] - rises[1:], nan=0, posinf=0)
            # Rounding in a very short step says nothing of a long one.
            noise = 1e-9 * np.abs(table[1:-1]) * np.maximum(steps[1:] / steps[:-1], 1)
        drops[~(drops > noise) | (steps[1:] <= region.integer)] = 0
        if not drops.any():
            break
        rows = 1 + np.argsort(-drops, axis=0)[: min(_BENDS, (drops > 0).sum(axis=0).max())]
        middles = region.snap(np.take_along_axis(grid[:-1] + steps / 2, rows, axis=0))
        grid, table = np.vstack([grid, middles]), np.vstack([table, objective.table(middles)])
        order = np.argsort(grid, axis=0)
        grid, table = np.take_along_axis(grid, order, 0), np.take_along_axis(table, order, 0)
    return grid if grid is opening else distinct(grid)


def _choose(objective: Objective, region: Region, grid: np.ndarray, integral: bool) -> Plan | None:
    if not objective.additive:
        losses, criterion = objective.losses.by_item(grid), objective.criterion
        return choose_by_risk(grid, losses, criterion, region, integral, objective.thorough)
    if grid.shape[1] > 1:
        return choose_by_sum(grid, objective.table(grid), region, integral)
    scores = _scalar_scores(objective, region, grid)
    if not np.isfinite(scores).any():
        return None
    return Plan(1.0 * (np.arange(len(grid)) == scores.argmin())[:, None])


def _scalar_scores(objective: Objective, region: Region, grid: np.ndarray) -> np.ndarray:
    scores, allowed = np.full(len(grid), np.inf), region.feasible(grid)
    scores[allowed] = objective.scores(grid[allowed])
    return scores


def _starts(
    objective: Objective, region: Region, grid: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Points worth refining, each with the distance to its neighbours; None if it is final."""
    reach = radii(grid)

    def start(plan: Plan) -> tuple[np.ndarray, np.ndarray]:
        return region.repair(plan.point(grid)), np.where(plan.shares > 0, reach, 0).max(axis=0)

    if grid.shape[1] == 1:
        scores = _scalar_scores(objective, region, grid)
        tries = 3 if objective.precise else 1
        padded = np.pad(scores, 1, constant_values=np.inf)
        dips = np.flatnonzero((scores < padded[:-2]) & (scores <= padded[2:]))
        # Rounding makes dips where the grid is finest.
        deep = np.maximum(padded[dips], padded[dips + 2]) - scores[dips] > 1e-9 * abs(scores[dips])
        dips = dips[deep | (dips == scores.argmin())]
        for row in dips[np.argsort(scores[dips], kind="stable")][:tries]:
            # Close neighbours say nothing of a rough score, so look a full step around.
            yield grid[row], np.maximum(reach[row], min(reach.max(), abs(grid[row, 0]) / 4))
        return

    if (mixed := _choose(objective, region, grid, integral=False)) is None:
        return
    if not region.integer:
        point, radius = start(mixed)
        solved = mixed.linear and region.allows(point)
        if solved and not _too_coarse(objective, region, point, 1e-8 * np.ptp(grid, axis=0)).any():
            yield point, None
            return
        yield point, radius
    if region.integer or _crosses_a_hump(objective, grid, mixed):
        tight = region.floor == region.ceiling
        slack = tight * (np.abs(region.matrix) * reach.max(axis=0)).max(axis=1) / 2
        loose = replace(region, floor=region.floor - slack, ceiling=region.ceiling + slack)
        if (plan := _choose(objective, loose, grid, integral=True)) is not None:
            yield start(plan)


def _crosses_a_hump(objective: Objective, grid: np.ndarray, mixed: Plan) -> bool:
    """Whether a mixture of rows promises more than its point gives, as across an S-curve."""
    means = objective if objective.additive else objective.roughly(objective.criterion.weights)
    table = np.where(mixed.shares > 0, means.table(grid), 0)
    shortfall = means.table(mixed.point(grid)[None])[0] - (mixed.shares * table).sum(axis=0)
    return bool((shortfall > 1e-9 * np.abs(table).max(axis=0)).any())


def _too_coarse(
    objective: Objective, region: Region, point: np.ndarray, step: np.ndarray
) -> np.ndarray:
    """Items whose step still changes the score much, as when their bounds are far too wide."""
    if region.integer or not region.allows(point):
        return np.zeros(len(point), dtype=bool)
    rises = objective.regrets_alone(point, region.around(point, step))
    rises = np.where(np.isfinite(rises), np.abs(rises), 0).max(axis=0)
    return rises > (_PRECISE if objective.precise else _ROUGH) * objective.yardstick(point)


def _refine(
    objective: Objective, region: Region, point: np.ndarray, radius: np.ndarray
) -> np.ndarray:
    """Move to the best point of a grid around the last, until no neighbour is better."""
    losses = objective.losses
    digits = (7 if losses.width == 1 else 5) if objective.precise else 2
    # Where rows are cheap, more of them on each side save rounds.
    cheap = losses.width == 1 and not losses.evaluator.calls and losses.size <= _CHEAP_DRAWS
    side = 8 if cheap else 2 if losses.width == 1 or losses.source.simulated else 4
    finest = np.full(len(point), side) if region.integer else radius / 10**digits
    floor = np.maximum(1e-20 * finest, 1e-15 * np.abs(point))
    offsets = np.arange(-side, side + 1)[:, None] / side
    score = objective.score(point) if region.allows(point) else np.inf
    for _ in range(_MAX_STEPS):
        if region.integer:
            radius = side * np.ceil(np.maximum(radius, 1) / side)
        grid = distinct(region.snap(point + radius * offsets))
        finished = bool((radius <= finest).all())
        plan = _choose(objective, region, grid, integral=region.integer and finished)
        if plan is not None and region.integer and (plan.point(grid) % 1).any():
            # Whole steps of a coarse grid cannot use up a budget, so mix them and then round.
            grid = distinct(region.snap(plan.point(grid) + np.arange(-2, 3)[:, None]))
            plan = _choose(objective, region, grid, integral=True)
        moved = np.zeros(len(point))
        if plan is not None and region.allows(candidate := region.repair(plan.point(grid))):
            reached = objective.score(candidate)
            if reached < score - 4e-16 * abs(reached):
                moved, point, score = np.abs(candidate - point), candidate, reached
        at_edge = moved > 0.9 * radius
        if plan is not None and plan.linear and not region.integer and not at_edge.any():
            return point
        if finished and not (moved if region.integer else at_edge).any():
            coarse = _too_coarse(objective, region, point, radius / side) & (finest > floor)
            if not coarse.any():
                return point
            finest = np.where(coarse, finest / 1000, finest)
        # Items that trade against each other would zigzag if some shrank while others still move.
        shrunk = np.clip(2 * moved, np.maximum(radius / side, finest), radius)
        radius = radius * (1 + at_edge) if at_edge.any() else shrunk
    raise NoOptimumError(
        f"The search was still improving after {_MAX_STEPS} steps. Narrow the bounds, or check "
        "that the constraints leave room to move."
    )
