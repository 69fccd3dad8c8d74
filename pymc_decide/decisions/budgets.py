"""What a plan uses of each budget, and what one more unit of each would be worth."""

from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linprog

from pymc_decide._kernels.knapsack import relax
from pymc_decide.decisions.actions.grids import all_levels, repeated
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.objective.score import Objective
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
    near, grid = problem.expansion, _nearby(objective, region, point)
    regrets = near.regrets_alone(grid) if near else objective.regrets_alone(point, grid)
    table = np.where(repeated(grid), np.inf, regrets)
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
    return worth


def _nearby(objective: Objective, region: Region, point: np.ndarray) -> np.ndarray:
    if region.kind == "segments":
        return region.permitted(all_levels(region))
    size, (lower, upper) = np.where(point == 0, np.abs(point).mean(), abs(point)), region.stated
    if region.integer:
        steps = np.arange(1, _LEVELS + 1)[:, None] * np.ceil(size / 100).clip(1)
        lower, upper = np.ceil(lower), np.floor(upper)
    elif objective.losses.source.simulated and objective.losses.evaluator.calls:
        steps = _STEPS[_STEPS > _LONG, None] * (size + (size == 0))
    else:
        steps = _STEPS[:, None] * (size if size.any() else _straight_reach(objective, region))
    return np.clip(point + np.vstack([-steps[::-1], 0 * point, steps]), lower, upper)


def _straight_reach(objective: Objective, region: Region) -> np.ndarray:
    """A plan of nothing shows no units, so steps shrink for as long as rounding allows.

    That the score is straight over a step is not enough: far out, a cost may dwarf what saturates.
    """
    lower, upper = region.stated
    way = np.where(upper > 0, upper, lower).clip(-1, 1)
    rises, base = np.full((2, len(_UNITS), region.width), np.nan), objective.table(0 * way[None])
    with np.errstate(all="ignore"):
        for row, unit in enumerate(_UNITS):
            with suppress(Exception):  # So far out the function may well fail.
                points = np.outer([unit, unit * (1 + 1e-6)], way).clip(lower, upper)
                rises[:, row] = objective.table(points) - base
        straight = np.abs(rises[0, :-1] / rises[0, 1:] - 10) < 0.01
        rounded = np.abs((rises[1, 1:] / rises[0, 1:] - 1) * 1e6 - 1) > 0.005
    units = np.where(straight & rounded, _UNITS[1:, None], 0).max(axis=0)
    # An item that loses no digits, or is never straight, takes the shortest step that shows.
    shows = (rises[1] > rises[0]) | (rises[1] < rises[0])
    shortest = np.maximum(_UNITS[~shows[::-1].argmax(axis=0)], min(units[units > 0], default=0))
    return np.abs(way) * np.maximum(units, shortest) / _STEPS[0]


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
