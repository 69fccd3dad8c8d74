"""How far each quantity can move before it costs more than the tolerance."""

import numpy as np

from pymc_decide.decisions.actions.grids import reach_of
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.objective.losses import LossTable
from pymc_decide.decisions.objective.score import Objective
from pymc_decide.decisions.objective.smooth import Graph
from pymc_decide.decisions.solvers.expansion import spread_rows

_LADDER = 4.0 ** np.arange(-13, 1)
_QUARTERS = np.array([0.25, 0.5, 0.75])
_ROUNDS = 5
_SECANTS, _CLOSE = 12, 0.02


def near_optimal(
    objective: Objective, region: Region, point: np.ndarray, tolerance: float, exhaustive: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The last values within the tolerance and the first beyond it, each (below and above, items).

    One item moves at a time, and the action stays feasible. If ``exhaustive``, no whole number
    within a range goes untried.
    """
    window = region.window(
        max(reach_of(objective.typical), 4 * np.abs(point - region.anchor).max())
    )
    ends = np.sort(np.vstack([window.room(point), point]), axis=0)[[0, -1]]

    def walk(inside: np.ndarray, grid: np.ndarray, outside: np.ndarray) -> list[np.ndarray]:
        rows = grid.reshape(-1, len(point))
        # Small steps of whole numbers repeat the point.
        good, moves = np.ones(rows.shape, dtype=bool), (rows != point).any(axis=1)
        good[moves] = _acceptable(objective, region, point, rows[moves], tolerance)
        passed = np.logical_and.accumulate(good.reshape(grid.shape)).sum(axis=0)[None]
        steps = np.concatenate([inside[None], grid, outside[None]])
        return [np.take_along_axis(steps, passed + i, axis=0)[0] for i in (0, 1)]

    start = np.stack([point, point])
    inside, outside, shares = start, ends, _LADDER
    if smooth := len(point) > 1 and objective.expansions:
        inside = outside = _from_slopes(objective, ends, tolerance)
    for _ in range(0 if smooth else 32 if region.integer else _ROUNDS + 1):
        grid = region.snap(inside + shares[:, None, None] * (outside - inside))
        inside, outside = walk(inside, grid, outside)
        if (np.abs(outside - inside) <= region.integer).all():
            break
        shares = _QUARTERS
    if exhaustive and (span := np.abs(inside - point).max()) > 1:
        lengths = np.arange(1, span + 1)[:, None, None]
        inside, outside = walk(start, np.clip(inside, point - lengths, point + lengths), outside)
    bounds = np.stack([region.lower, region.upper])
    # A range that fills the window of an unbounded quantity has no end that we know of.
    endless = np.isinf(bounds) & (inside == [window.lower, window.upper])
    return np.where(endless, bounds, inside), np.where(endless, bounds, outside)


def _from_slopes(objective: Objective, ends: np.ndarray, tolerance: float) -> np.ndarray:
    """The ends of the ranges from the slopes on every draw, and what they leave out on a few."""
    near, criterion = objective.expansions[0], objective.criterion
    graph = objective.losses.evaluator
    assert isinstance(graph, Graph)
    width, signs = len(near.point), np.array([[-1.0], [1.0]])
    rows = spread_rows(near.weights, int(np.clip(len(near.weights) // width, 16, 200)))
    few, room = LossTable(graph.on(rows)), np.abs(ends - near.point)
    slope = (signs * (near.weights @ near.slopes)).clip(0)
    bend = np.tile(np.diag(near.curvature) / 2, (2, 1))
    inside, outside = 0 * room, np.full(room.shape, np.inf)
    score = criterion.score(near.losses[None])
    open_ = (room > 1e-6 * near.size) & (tolerance > 0)
    for _ in range(_SECANTS):
        if not open_.any():
            break
        side, item = np.nonzero(open_)
        with np.errstate(divide="ignore", invalid="ignore"):
            guess = 2 * tolerance / (slope + np.sqrt((slope**2 + 4 * bend * tolerance).clip(0)))
        safe = np.where(inside > 0, np.sqrt(inside * np.minimum(outside, room)), outside / 8)
        guess = np.where((guess > inside) & (guess <= outside), guess, safe)
        length = np.minimum(guess, room)[open_]
        changes = (signs[side, 0] * length)[:, None] * near.slopes.T[item]
        moved = near.point + (item[:, None] == np.arange(width)) * (signs[side] * length[:, None])
        rest = (few.totals(moved) - near.losses[rows] - changes[:, rows]).mean(axis=1)
        rise = criterion.score(near.losses + changes) - score + rest
        bend[open_] = (rise - slope[open_] * length) / length**2
        within = rise <= tolerance * (1 + _CLOSE)
        inside[side[within], item[within]] = length[within]
        outside[side[~within], item[~within]] = length[~within] * (1 - 1e-9)
        open_[open_] = ~within | ((rise < tolerance * (1 - _CLOSE)) & (length < room[open_]))
    return np.where(inside == room, ends, near.point + signs * inside)


def _acceptable(
    objective: Objective, region: Region, point: np.ndarray, grid: np.ndarray, tolerance: float
) -> np.ndarray:
    allowed = np.ones(grid.shape, dtype=bool)
    if region.curves:
        moved = np.where(np.eye(len(point), dtype=bool), grid[:, None], point)
        allowed = region.feasible(moved.reshape(-1, len(point))).reshape(grid.shape)
    return allowed & (objective.regrets_alone(point, np.where(allowed, grid, point)) <= tolerance)
