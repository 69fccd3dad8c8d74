"""Acting on each draw as if it were known: the EVPI, and a grid that spans those actions."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pymc_decide._kernels.weighting import Weighting, stand_ins
from pymc_decide.decisions.actions import grids
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.objective.evaluators import Calls, item_blocks
from pymc_decide.decisions.objective.function import alike
from pymc_decide.decisions.objective.losses import LossTable
from pymc_decide.decisions.objective.recording import VoidRecordError
from pymc_decide.decisions.objective.routes import loss_tables
from pymc_decide.decisions.objective.score import Objective
from pymc_decide.decisions.problem import Problem, beyond
from pymc_decide.decisions.records import ScenarioResult
from pymc_decide.decisions.risk import Criterion
from pymc_decide.decisions.solvers.dispatch import search, widening
from pymc_decide.decisions.solvers.grid import LEVELS, MAX_STORED_LOSSES
from pymc_decide.decisions.solvers.linear import choose_by_sum
from pymc_decide.decisions.statistics import least_losses
from pymc_decide.errors import InputError

_GRID_POINTS = 200
_SOLVED_DRAWS = 200
# A sampled draw is solved to within this share of the outcome's sd: far less than the MCSE.
_SLACK = 1e-4
# Halvings of a step: more where the grid is much coarser than the spread of the draws' optima.
_HALVINGS, _FAR_HALVINGS = 20, 45


def perfect_information(problem: Problem) -> tuple[float, float]:
    """The mean regret of a quantity against the best for each draw, and its error."""
    table, region = problem.table, problem.space
    assert isinstance(region, Region)
    known = table.separable and not table.guessed
    alone = known and not (region.curves or (region.constrained and table.width > 1))
    tried = LEVELS.applies(problem.objective, region)
    if not (alone and tried) and (points := region.all_points(table.max_points)) is not None:
        least = least_losses(table, points)[0]
    elif alone:
        least = np.sum([x.sum(axis=0) for _, x in _least_of_each(problem, region)], axis=0)
    elif table.width == 1:
        least = least_losses(table, spanning_grid(problem, region))[0]
    else:
        return _from_single_draws(problem, region)
    (value,), (mcse,) = problem.means(np.maximum(problem.losses - least, 0)[None])
    return float(value), float(mcse)


def with_regrets(result: ScenarioResult, problem: Problem) -> ScenarioResult:
    """Add each label's value and regret to the table of quantities chosen with ``by=``."""
    table, region, losses = problem.table, problem.space, problem.contributions()
    assert isinstance(region, Region)
    assert losses is not None
    value, mcse = problem.means(losses)
    columns = np.full((region.width, 3), np.nan)
    if not result.uncoupled:
        terms = table.by_item(problem.solution.point[None])[0]
        lower, upper = region.stated
        if region.integer:
            lower, upper = np.ceil(lower), np.floor(upper)
        free = replace(region.take(slice(None)), lower=lower, upper=upper)
        neutral = Objective(
            table, [Criterion(result.weights)], problem.objective.typical, space=free
        )
        for items, least in _least_of_each(replace(problem, objective=neutral), free):
            regrets = np.maximum(beyond(terms[items], least), 0)
            columns[items] = np.column_stack(
                [*problem.means(regrets), (regrets == 0) @ result.weights]
            )
    added = {"value": result.sign * value + 0.0, "mcse": mcse}
    added |= dict(zip(["regret", "regret_mcse", "p_best"], columns.T, strict=True))
    return replace(result, table=result.table.assign(**added))


def _least_of_each(problem: Problem, region: Region) -> list[tuple[slice, np.ndarray]]:
    """Blocks of separable items, with the least loss of each on each draw."""
    if LEVELS.applies(problem.objective, region):
        return [(slice(None), _best_rows(problem.table, grids.all_levels(region))[1])]
    with suppress(VoidRecordError, TypeError):  # Not every step takes arrays of floats.
        return list(_least_by_item(problem, region))
    return [(slice(None), _best_rows(problem.table, spanning_grid(problem, region))[1])]


def _best_rows(table: LossTable, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each item and draw, the first row of the grid with the least loss, and that loss."""
    least = np.full((table.width, table.size), np.inf)
    best = np.zeros(least.shape, dtype=np.int32)
    for rows, items, losses in table.blocks(grid):
        for row, loss in enumerate(losses, rows.start or 0):
            np.putmask(best[items], loss < least[items], row)
            np.minimum(least[items], loss, out=least[items])
    return best[:, stand_ins(table.source.weights.values.ravel())], least


def _coarse_optima(problem: Problem, region: Region) -> tuple[np.ndarray, np.ndarray]:
    """A grid wide enough for every draw, and each draw's best row in it."""

    def find(window: Region) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        grid = np.vstack([problem.objective.opening_grid(window), problem.solution.point])
        grid = grids.distinct(grid) if region.width > 1 else grids.feasible_grid(window, grid)
        best = _best_rows(problem.table, grid)[0]
        return np.take_along_axis(grid, best.T, axis=0), grid, best

    return next(widening(problem.objective, region, find))[1:]


def spanning_grid(problem: Problem, region: Region) -> np.ndarray:
    """A grid of separable quantities that is finest where most draws have their optimum."""
    grid, best = _coarse_optima(problem, region)
    dear = region.width > 1 and problem.table.source.simulated
    count, weights = _GRID_POINTS // (4 if dear else 1), problem.draws.flat_weights
    for turn in range(1 if dear else 3):
        best = _best_rows(problem.table, grid)[0] if turn else best
        columns = zip(grid.T, best, strict=True)
        grid = np.column_stack([_respaced(*x, weights, count, region.integer) for x in columns])
        grid = region.snap(np.vstack([grid, problem.solution.point]))
        grid = grids.distinct(grid) if region.width > 1 else grids.feasible_grid(region, grid)
    return grid


def _respaced(
    values: np.ndarray, best: np.ndarray, weights: np.ndarray, count: int, integer: bool
) -> np.ndarray:
    edges = np.concatenate([values[:1], (values[1:] + values[:-1]) / 2, values[-1:]])
    # The square root keeps points in the tails, which hold much of the value of learning.
    mass = np.sqrt(np.bincount(best, weights, len(values)) * np.diff(edges))
    ends = values[np.clip([best.min() - 1, best.max() + 1], 0, len(values) - 1)]
    inner = np.interp(
        np.linspace(0, mass.sum(), count + 2)[1:-1], np.append(0, np.cumsum(mass)), edges
    )
    if integer and ends[1] - ends[0] <= count:
        inner = np.minimum(ends[0] + np.arange(count), ends[1])
    return np.concatenate([inner, ends, values[[best.min(), best.max()]]])


def _least_by_item(problem: Problem, region: Region) -> Iterator[tuple[slice, np.ndarray]]:
    """Give each draw a quantity of its own in the record of the terms, and halve its steps."""
    table, shape = problem.table, problem.draws.weights.shape
    if (structure := table.evaluator.structure()) is None:
        raise VoidRecordError
    grid, best = _coarse_optima(problem, region)
    for items in item_blocks(table.evaluator.function):
        terms = structure.terms(items, by_draw=True)
        points, steps = (
            np.take_along_axis(x[:, items].T, best[items], 1) for x in (grid, grids.radii(grid))
        )
        least = np.full(points.shape, np.inf)
        halvings = _HALVINGS if (np.ptp(points, axis=1) >= steps.T).all() else _FAR_HALVINGS
        for turn in range(2 + int(steps.max()).bit_length() if region.integer else 1 + halvings):
            trials = [points - steps, points + steps] if turn else [points]
            for trial in np.clip(trials, grid[0, items, None], grid[-1, items, None]):
                with np.errstate(all="ignore"):
                    values = terms(trial.astype(structure.dtype).reshape(-1, *shape))
                losses = table.goal.sign * values.reshape(points.shape)
                points, least = np.where(losses < least, trial, points), np.fmin(least, losses)
            steps = np.ceil(steps / 2) if region.integer else steps / 2
        yield slice(items.start, items.stop), np.where(table.source.counted, least, 0)


def _from_single_draws(problem: Problem, region: Region) -> tuple[float, float]:
    """Solve the whole problem anew for each of some evenly spaced draws."""
    weights, table = problem.draws.flat_weights, problem.table
    picks = np.flatnonzero(weights)
    if sampled := len(picks) > _SOLVED_DRAWS:
        picks = np.cumsum(weights).searchsorted((np.arange(_SOLVED_DRAWS) + 0.5) / _SOLVED_DRAWS)
    if LEVELS.applies(problem.objective, region) and not table.guessed:
        slack = sampled * _SLACK * problem.objective.yardstick(problem.solution.point)
        least = list(_least_of_levels(table, region, picks, slack))
    else:
        least = [_least_alone(problem, draw) for draw in picks.tolist()]
    regrets = np.maximum(problem.losses[picks] - least, 0)
    if sampled:
        (mcse,) = Weighting.of(np.ones(len(picks)), 1).mean_error(regrets[None]).mcse
        return float(regrets.mean()), float(mcse)
    (value,), (mcse,) = problem.means(np.bincount(picks, regrets, len(weights))[None])
    return float(value), float(mcse)


def _least_of_levels(
    table: LossTable, region: Region, picks: np.ndarray, slack: float
) -> Iterator[float]:
    grid = grids.all_levels(region)
    parts = min(len(picks), 1 + grid.size * len(picks) // int(MAX_STORED_LOSSES))
    for draws in np.array_split(picks, parts):
        for losses in np.moveaxis(table.by_item(grid, draws), -1, 0):
            plan = choose_by_sum(grid, np.ascontiguousarray(losses), region, True, slack)
            yield np.inf if plan is None else plan.total(losses)


def _least_alone(problem: Problem, draw: int) -> float:
    table, point = problem.table, problem.solution.point
    if table.source.simulated:
        raise InputError(
            "The EVPI of several simulated quantities that interact or share a constraint is not "
            "available. List the candidate actions as alternatives to get it."
        )
    place = np.unravel_index(draw, table.source.weights.shape)
    indexers = {d: slice(i, i + 1) for d, i in zip(table.source.weights.dims, place, strict=True)}
    function = table.evaluator.function.on_draws(indexers)
    direct = LossTable(Calls(function))
    if not alike(direct.total(point), problem.losses[[draw]]):
        raise InputError(
            f"The {table.goal.word} on one draw depends on the other draws, so perfect "
            "information has no meaning. Compute it from each draw alone."
        )
    if table.guessed:
        alone = replace(direct, evaluator=Calls(function, by_item=True), separable=True)
    else:
        typical = problem.objective.typical
        declared = problem.declared if table.separable else False
        alone = next(loss_tables(function, grids.reach_of(typical), declared))
    certain = Objective(alone, [Criterion(np.ones(1))], problem.objective.typical, thorough=False)
    return direct.total(search(certain).point).item()
