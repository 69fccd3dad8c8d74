"""CVaR of very many separable items, as a series of means over the draws that have been worst.

Each search takes a bounded number of passes over the draws, so its time grows with their size.
"""

import numpy as np

from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.objective.score import Objective
from pymc_decide.decisions.solvers.grid import GRIDS, LEVELS
from pymc_decide.decisions.solvers.linear import choose_by_sum
from pymc_decide.decisions.solvers.solution import Solution, Solver
from pymc_decide.errors import SizeLimitError

MAX_ITEM_DRAWS = 5e7
_STEPS = 150
_PATIENCE = 15
_MEMORY = 0.5
_PARTNERS = 16
_ENOUGH = 1e-4  # a gain, in standard deviations of the outcome, that is not worth more steps


def _search(objective: Objective, region: Region) -> Solution | None:
    """The best point found, starting from that of least mean loss; None if none is feasible."""
    table = objective.losses
    if table.width * table.size > MAX_ITEM_DRAWS:
        raise SizeLimitError(
            f"The CVaR of {table.width:,} quantities on {table.size:,} draws exceeds the "
            f"limit of {MAX_ITEM_DRAWS:,.0f} items × draws. Thin the draws, or group the items."
        )
    point = objective.start
    if point is None or (region.snap(point) != point).any():
        means = objective.roughly(objective.criterion.weights)
        start = (LEVELS if LEVELS.applies(means, region) else GRIDS).solve(means, region)
        if start is None:
            return None
        point = start.point
    point = _descend(objective, region, point)
    if region.integer:
        point = _settle(objective, region, point)
    return Solution(point, "tail reweighting")


TAIL_WEIGHTS = Solver(lambda o, region: o.losses.separable and not region.curves, _search)


def _descend(objective: Objective, region: Region, point: np.ndarray) -> np.ndarray:
    """All items step at once. A step grows while it keeps its direction, and else shrinks."""
    table, criterion = objective.losses, objective.criterion
    width, total = region.upper - region.lower, table.total(point)
    step = np.minimum(width, np.abs(point - region.anchor).max() or width) / 16
    step = np.maximum(step, 0.5 * region.integer)
    weights, last = criterion.tail_weights(total), np.zeros(len(point))
    best, scores = point, [criterion.score(total[None])[0]]
    rng = np.random.default_rng(0)
    enough = _ENOUGH * (1 if objective.thorough else 10) * objective.yardstick(point)
    for _ in range(_STEPS):
        # A whole number takes a step shorter than 1 only now and then.
        taken = np.floor(step + rng.random(len(step))) if region.integer else step
        trial = _best_step(objective.roughly(weights), region, point, taken)
        move, point, total = np.sign(trial - point), trial, table.total(trial)
        scores.append(min(scores[-1], criterion.score(total[None])[0]))
        best = point if scores[-1] < scores[-2] else best
        step = np.minimum(step * np.where(move * last > 0, 1.25, 0.7) ** (taken > 0), width)
        if move.any():
            # An item that has rested must be able to join in again.
            step = np.maximum(step, width * np.median(step[move != 0] / width[move != 0]) / 8)
        weights, last = _MEMORY * weights + (1 - _MEMORY) * criterion.tail_weights(total), move
        if len(scores) > 2 * _PATIENCE and scores[-_PATIENCE] - scores[-1] <= enough:
            break
    return best


def _best_step(means: Objective, region: Region, point: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The feasible point within ``step`` of least mean loss, on lines between whole steps."""
    sides = np.array([[-1], [0], [1]])
    grid = region.snap(point + step * sides)
    plan = choose_by_sum(grid, means.table(grid), region, integral=False)
    if plan is not None and region.integer and (plan.point(grid) % 1).any():
        grid = region.snap(plan.point(grid) + (step > 0) * sides)
        plan = choose_by_sum(grid, means.table(grid), region, integral=True)
    trial = point if plan is None else region.repair(plan.point(grid))
    return trial if region.allows(trial) else point


def _settle(objective: Objective, region: Region, point: np.ndarray) -> np.ndarray:
    """Move whole numbers by one, singly, in batches and in exchange, while that helps."""
    enough = _ENOUGH * objective.yardstick(point)
    for _ in range(_STEPS):
        grid = region.around(point, 1)
        regrets = np.where(grid == point, np.inf, objective.regrets_alone(point, grid))
        room = region.room(point)
        alone = np.where((grid >= room[0]) & (grid <= room[1]), regrets, np.inf)
        order = np.argsort(alone.min(axis=0))[: (alone.min(axis=0) < 0).sum()]
        trials = np.tile(point, (len(order).bit_length() + 1, 1))
        for halvings, trial in enumerate(trials[1:]):
            items = order[: len(order) >> halvings]
            trial[items] = grid[alone.argmin(axis=0)[items], items]
        if not len(order):
            trials = np.vstack([trials, _best_exchange(objective, region, point, grid, regrets)])
        trials = trials[region.feasible(trials)]
        scores = objective.scores(trials)
        point = trials[scores.argmin()]
        if scores[0] - scores.min() <= (0 if len(order) else enough):
            break
    return point


def _best_exchange(
    objective: Objective, region: Region, point: np.ndarray, grid: np.ndarray, regrets: np.ndarray
) -> np.ndarray:
    """One less of an item that is least missed, for one more of an item that is most wanted."""
    items = np.argsort(regrets, axis=1)[:, :_PARTNERS, None]
    down, up = (grid - point)[:, None] * (items == np.arange(len(point)))
    totals, base = objective.losses.totals, objective.losses.total(point)
    losses = ((totals(point + down) - base)[:, None] + totals(point + up)).reshape(-1, len(base))
    trials = (point + down[:, None] + up).reshape(-1, len(point))
    scores = np.where(region.feasible(trials), objective.criterion.score(losses), np.inf)
    return trials[scores.argmin()]
