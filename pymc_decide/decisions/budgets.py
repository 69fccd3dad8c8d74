"""What a plan uses of each budget, and what one more unit of each would be worth."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linprog

from pymc_decide._kernels.knapsack import relax
from pymc_decide.decisions.actions.grids import all_levels, repeated
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.problem import Problem

_COLUMNS = ["used", "total", "marginal", "mcse"]
NO_BUDGETS = pd.DataFrame(columns=_COLUMNS, index=pd.Index([], name="budget"), dtype=float)
# Steps around a real quantity, as shares of it. Simulated outcomes need the longer ones.
_STEPS, _LONG = np.array([0.001, 0.01, 0.03, 0.06, 0.12, 0.25]), 0.02
_LEVELS = 2
_UNITS = 10.0 ** np.arange(24, -40, -1)
_CHANGES = (0.1, 0.3, 0.9)


def budgets_of(problem: Problem, region: Region) -> pd.DataFrame:
    rows = np.flatnonzero(region.names)
    worth = np.full((2, len(rows)), np.nan)
    with suppress(Exception):  # Beyond the budget the function need not be defined.
        worth = _marginal_values(problem, region, rows)
    columns = [region.spent(problem.solution.point)[rows], region.ceiling[rows], *worth]
    index = pd.Index([region.names[row] for row in rows], name="budget")
    return pd.DataFrame(np.column_stack(columns), index, _COLUMNS)


def _marginal_values(problem: Problem, region: Region, rows: np.ndarray) -> np.ndarray:
    """The budgets' prices when each item may mix its nearby quantities, and their errors."""
    objective, point = problem.objective, problem.solution.point
    worth = np.zeros((2, len(rows)))
    near, losses = problem.expansion, objective.losses
    regrets = near.regrets_alone if near else partial(objective.regrets_alone, point)
    noisy = losses.source.simulated and losses.evaluator.calls
    size, starting = _sizes(region, point), _starting(region, point, rows)
    if starting.any() and not noisy:
        reach = _straight_reach(regrets, region, point, objective.yardstick(point))
        size = np.where(point == 0, reach, size)
    grid = _nearby(region, point, size, _STEPS[_STEPS > _LONG] if noisy else _STEPS)
    table = np.where(repeated(grid), np.inf, regrets(grid))
    totals = near.linear if near else problem.table.totals
    extra = region.spent_beyond(grid, point, slice(None))
    if region.curves:
        if region.integer:
            return worth * np.nan
        slopes = region.slopes(point, np.ptp(grid, axis=0) + 1e-300)
        extra = slopes[:, None] * (grid - point)
    floor, ceiling = region.limits(point) - region.usage(point)
    prices = _prices(table, extra, np.minimum(floor, 0), np.maximum(ceiling, 0))
    priced = table + np.tensordot(prices, extra, 1)
    for place in np.flatnonzero(prices[rows] > 0):
        row, price = rows[place], prices[rows[place]]
        # The items that move first when the price changes carry its error.
        for change in _CHANGES:
            shift = change * price * extra[row]
            picks = np.argmin([priced + shift, priced - shift], axis=1)
            less, more = np.take_along_axis(extra[row], picks, 0).sum(axis=1)
            if more > less:
                break
        terms = objective.criterion.terms(totals(np.take_along_axis(grid, picks, 0)))
        (error,) = problem.means(terms[:1] - terms[1:])[1]
        worth[:, place] = price, error / (more - less) if more > less else np.nan
    worth[:, starting & noisy] = np.nan  # No step is known to be both short and clear of the noise.
    return worth


def _starting(region: Region, point: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The budgets whose next unit can only go to a real quantity that is now 0."""
    if region.integer:
        return np.zeros(len(rows), bool)
    inside = (region.stated[0] < point) & (point < region.stated[1])
    costs, full = region.matrix[rows] != 0, region.ceiling[rows] - region.spent(point)[rows]
    full = full <= 1e-6 * np.abs(region.ceiling[rows])
    return full & (costs @ (point == 0)) & ~(costs @ (inside & (point != 0)))


def _sizes(region: Region, point: np.ndarray) -> np.ndarray:
    """An item at 0 borrows the size of the others, as far as the constraints let it go."""
    usual = np.minimum(np.abs(point).mean(), region.upper - region.lower)
    return np.where(point == 0, 0 if region.integer else usual, np.abs(point))


def _nearby(region: Region, point: np.ndarray, size: np.ndarray, shares: np.ndarray) -> np.ndarray:
    if region.kind == "segments":
        return region.permitted(all_levels(region))
    steps, (lower, upper) = shares[:, None] * size, region.stated
    if region.integer:
        steps = np.arange(1, _LEVELS + 1)[:, None] * np.ceil(size / 100).clip(1)
        lower, upper = np.ceil(lower), np.floor(upper)
    return np.clip(point + np.vstack([-steps[::-1], 0 * point, steps]), lower, upper)


def _straight_reach(regrets: Callable, region: Region, point: np.ndarray, sd: float) -> np.ndarray:
    """A quantity of 0 shows no units, so steps shrink for as long as rounding allows.

    That the score is straight over a step is not enough: far out, a cost may dwarf what saturates.
    """
    lower, upper = region.stated
    way = np.where(upper > 0, upper, lower).clip(-1, 1) * (point == 0)
    rises = np.full((2, len(_UNITS), region.width), np.nan)
    with np.errstate(all="ignore"):
        for row, unit in enumerate(_UNITS):
            with suppress(Exception):  # So far out the function may well fail.
                moves = np.outer([unit, unit * (1 + 1e-6)], way)
                rises[:, row] = regrets((point + moves).clip(lower, upper))
        straight = np.abs(rises[0, :-1] / rises[0, 1:] - 10) < 0.01
        rounded = np.abs((rises[1, 1:] / rises[0, 1:] - 1) * 1e6 - 1) > 0.005
    units = np.where(straight & rounded, _UNITS[1:, None], 0).max(axis=0)
    # An item that loses no digits, or is never straight, takes the shortest step that shows.
    shows = (rises[1] > rises[0]) | (rises[1] < rises[0])
    shortest = np.maximum(_UNITS[~shows[::-1].argmax(axis=0)], min(units[units > 0], default=0))
    units = np.maximum(units, shortest)
    # Beside the steps of other items a tiny one would be lost, so it grows while it stays straight.
    for row in reversed(range(len(straight))):
        small = np.abs(rises[0, row]) <= _STEPS[0] * sd
        units[(units == _UNITS[row + 1]) & straight[row] & small] = _UNITS[row]
    return np.abs(way) * units / _STEPS[0]


def _prices(
    table: np.ndarray, extra: np.ndarray, floor: np.ndarray, ceiling: np.ndarray
) -> np.ndarray:
    """The multipliers of the linear programme that mixes rows of ``table`` within the limits."""
    if len(extra) == 1 and np.isinf(floor[0]):
        relaxed = relax(table, extra[0], ceiling[0])
        return np.array([np.nan if relaxed is None else relaxed.price])
    usable = np.isfinite(table)
    unit, scale = np.abs(table[usable]).mean() or 1.0, np.abs(extra).max(axis=(1, 2)) + 1e-300
    usage, owner = extra[:, usable] / scale[:, None], np.nonzero(usable)[1]
    # A hair more makes the price that of the next unit, where the last one was worth more.
    limits = np.append(ceiling / scale, -floor / scale) + 1e-6
    binds, prices = np.isfinite(limits), np.zeros(len(limits))
    once = sparse.csr_array((np.ones(len(owner)), (owner, np.arange(len(owner)))))
    rows = np.vstack([usage, -usage])[binds]
    result = linprog(table[usable] / unit, rows, limits[binds], once, np.ones(table.shape[1]))
    prices[binds] = -result.ineqlin.marginals
    return (prices[: len(extra)] - prices[len(extra) :]) * unit / scale
