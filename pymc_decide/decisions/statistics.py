"""From a solved problem to its numbers: the value, the rivals, and how sure we are of them."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._kernels.estimators.quantiles import quantile
from pymc_decide.decisions.actions.assignments import Assignments
from pymc_decide.decisions.actions.grids import all_levels, reach_of
from pymc_decide.decisions.actions.items import combined
from pymc_decide.decisions.actions.region import ROUNDING, Region
from pymc_decide.decisions.budgets import NO_BUDGETS, budgets_of
from pymc_decide.decisions.chance import allowed_by
from pymc_decide.decisions.objective.losses import LossTable
from pymc_decide.decisions.problem import Problem, beyond
from pymc_decide.decisions.ranges import near_optimal
from pymc_decide.decisions.records import Gain, ScenarioResult, central_interval, close_rivals
from pymc_decide.decisions.risk import weighted_means
from pymc_decide.decisions.solvers.dispatch import search
from pymc_decide.decisions.solvers.solution import Status
from pymc_decide.errors import InfeasibleError, InputError, NoOptimumError

_TOLERANCE_IN_SDS = 0.01
_RANKING = ["value", "mcse", "gap", "gap_mcse", "regret", "regret_mcse", "p_best"]
_SPREADS, _QUANTILES = 50, {"q05": 0.05, "q25": 0.25, "q75": 0.75, "q95": 0.95}
_CHANCES = ["at_least", "probability", "mcse", "held_out"]
_NO_CHANCES = pd.DataFrame(columns=_CHANCES, index=pd.Index([], name="chance"), dtype=float)


def summarise(
    problem: Problem, tolerance: float | None, baseline: np.ndarray | None
) -> ScenarioResult | None:
    """None if the weights mask the value."""
    table, space, solution = problem.table, problem.space, problem.solution
    criterion, sign, losses = problem.objective.criterion, table.goal.sign, problem.losses
    if not (table.evaluator.function.uses_draws or problem.events):
        raise InputError(
            f"The {table.goal.word} has no sample dimensions for the action "
            f"{space.describe(solution.point)}, or for any other. Return one number for each draw, "
            "and leave the averaging to `decide`."
        )
    if (reliable := _passes_gate(problem)) is None:
        return None
    outcomes = problem.realised.losses
    if tolerance is None:
        tolerance = _TOLERANCE_IN_SDS * problem.draws.weighting.mean_error(outcomes[None]).sd.item()
    (value,), (mcse,) = problem.means(criterion.terms(losses[None]))
    halves, disagreement = _on_halves(problem), _disagreement(problem)
    optimism = _optimism(problem, halves)
    position, budgets, spend, spreads = 0, NO_BUDGETS, None, None
    if isinstance(space, Assignments):
        frame, separated = _rankings(problem, space), optimism <= 2 * tolerance
    elif isinstance(space, Region):
        frame, separated = _ranges(problem, space, tolerance, optimism)
    else:
        frame, position, spreads = _ranking(problem)
        separated = not close_rivals(frame).any()
    if isinstance(space, Region) and any(space.names):
        budgets = budgets_of(problem, space)
        spend = space.spent_by_item(solution.point)[np.flatnonzero(space.names)]
    result = ScenarioResult(
        kind=space.kind,
        sign=sign,
        worst=criterion.worst,
        action=_action(problem),
        name=space.describe(solution.point),
        method=solution.method,
        status=solution.status,
        value=float(sign * value + 0.0),
        mcse=float(mcse),
        mean=float(sign * losses @ criterion.weights),
        tolerance=float(tolerance),
        optimism=optimism,
        table=frame,
        position=position,
        separated=bool(separated and not disagreement and not np.isinf(mcse)),
        weights=criterion.weights,
        outcomes=sign * outcomes + 0.0,
        budgets=budgets,
        chances=_chances(problem, halves),
        by=str(*space.axes) if problem.by_label else "",
        spend=spend,
        spreads=spreads,
        unknowns=table.source.unknowns,
        reliable=reliable,
        disagreement=disagreement,
        uncoupled=table.source.uncoupled or "",
    )
    return result if baseline is None else _with_gain(result, problem, baseline)


def _action(problem: Problem) -> Any:
    """A plan keeps what the trace says of its labels."""
    action, data = problem.space.action(problem.solution.point), problem.table.source.data
    if problem.space.items is None:
        return action
    others = {name: x for name, x in data.coords.variables.items() if name not in data.xindexes}
    own = {name: x for name, x in others.items() if x.ndim and set(x.dims) <= set(action.dims)}
    return action.assign_coords(own) if own else action


def _with_gain(result: ScenarioResult, problem: Problem, baseline: np.ndarray) -> ScenarioResult:
    name, weights = problem.space.describe(baseline), result.weights
    (losses,) = problem.table.called(baseline[None])
    if not np.isfinite(losses).all():
        raise InputError(
            f"The {result.word} is NaN or infinite on some draws for the baseline {name}. Compare "
            "with an action for which it is defined."
        )
    (value,), (mcse,) = problem.gaps(
        losses[None] if problem.realised is problem else problem.table.totals(baseline[None])
    )
    gains, lower, upper, probability = None, np.nan, np.nan, np.nan
    if not result.uncoupled:
        gains = beyond(losses, problem.realised.losses)
        lower, upper = central_interval(gains, weights)
        probability = min(weights @ (gains > 0), 1)
    numbers = map(float, (value, mcse, lower, upper, probability))
    gain = Gain(problem.space.action(baseline), *numbers)
    return replace(result, gain=gain, gains=gains, baseline_name=name)


def _passes_gate(problem: Problem) -> bool | None:
    """Whether the weights can support the leaders' means. As asked, a failure raises or is None."""
    draws, space, point = problem.draws, problem.space, problem.solution.point
    if draws.importance is None:
        return True
    points, rows = point[None], problem.losses[None]
    if space.kind == "alternatives":
        points = np.vstack([point, space.rivals(point, problem.objective.scores)])
        rows = np.vstack([rows, problem.rivals])
    array = xr.DataArray(
        rows.reshape(-1, *draws.weights.shape),
        {"action": [space.describe(point) for point in points]},
        ("action", *draws.sample_dims),
        name=f"The {problem.table.goal.word}",
    )
    means = draws.mean(array)["mean"]
    return None if means.isnull().any() else bool(means.coords.get("reliable", True))


def _disagreement(problem: Problem) -> str:
    """Whether the chains disagree on how the action compares with its nearest rivals."""
    rivals = problem.rivals
    if near := problem.expansion:
        item = np.nan_to_num(problem.draws.weighting.mean_error(near.slopes.T).r_hat).argmax()
        rivals = np.vstack([rivals, problem.losses + near.slopes[:, item] * near.size[item] / 1000])
    elif problem.space.width > 1:
        with suppress(Exception):  # Outside the constraints the function need not be defined.
            rivals = np.vstack([rivals, problem.table.total(_most_disputed_step(problem))])
    rivals = rivals[np.isfinite(rivals).all(axis=1)]
    series = problem.excess(rivals) if len(rivals) else problem.losses[None]
    worst = np.nan_to_num(problem.draws.weighting.mean_error(series).r_hat).argmax()
    return problem.draws.disagreement(series[worst])


def _most_disputed_step(problem: Problem) -> np.ndarray:
    """The step of one item on which the chains differ most. Steps of all at once can cancel."""
    table, point, weighting = problem.table, problem.solution.point, problem.draws.weighting
    steps = problem.space.rivals(point, problem.objective.scores)
    moved = np.where(steps[-1] != point, steps[-1], steps[0])
    chains = max(weighting.chains, 2)
    weights = np.eye(chains)[np.arange(table.size) * chains // table.size]
    weights = weights * weighting.weights[:, None]
    weights = weights[:, weights.any(axis=0)] / weights.sum(axis=0)[weights.any(axis=0)]
    alone = moved if table.separable else np.where(np.eye(len(point)), moved, point)
    points = np.vstack([point, alone])
    means = np.zeros((len(points), len(point) if table.separable else 1, weights.shape[1]))
    for rows, items, block in table.means(points, lambda losses: weighted_means(losses, weights)):
        means[rows, items] = block if table.separable else block.sum(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        spread = np.nan_to_num(np.ptp(means[1:] - means[0], axis=-1), posinf=0)
    return np.where(np.arange(len(point)) == spread.argmax(), moved, point)


def _on_halves(problem: Problem) -> np.ndarray | None:
    """The points that each half of the draws would choose alone, if both have one."""
    objective, points = problem.objective, []
    with suppress(NoOptimumError, InfeasibleError):
        for half in range(1, len(objective.criteria)):
            space, _ = allowed_by(problem.events, problem.table.space, half, problem.plainly)
            points.append(search(objective.using(half, problem.solution.point, space)).point)
        return np.array(points)
    return None


def _optimism(problem: Problem, halves: np.ndarray | None) -> float:
    """How much worse each half's choice does on the other half."""
    if halves is None or not len(halves):
        return np.inf if halves is None and not problem.events else np.nan
    # The curvature that tangents leave out is the same on both halves.
    near, sides = problem.expansion, (replace(problem.objective, active=half) for half in (1, 2))
    first, second = (
        x.criterion.score(near.linear(halves)) if near else x.scores(halves) for x in sides
    )
    # With twice the draws the noise among tied actions, and so the optimism, falls by √2.
    shortfall = (np.diff(first) - np.diff(second)).item()
    return shortfall / 2**1.5 if shortfall > ROUNDING * abs(first[0]) else 0.0


def _chances(problem: Problem, halves: np.ndarray | None) -> pd.DataFrame:
    tables = []
    for event in problem.events:
        happens = event.happens(problem.solution.point)
        probability = happens @ event.weights[:, 0]
        mcse, held_out = problem.draws.weighting.mean_error(happens).mcse, np.nan
        # That no draw fails says no more than that one does.
        mcse = np.maximum(mcse, (event.weights[:, 0] ** 2).sum())
        if halves is not None and len(halves):
            first, second = map(event.probabilities, halves)
            held_out = (first[:, 2] + second[:, 1]) / 2
        columns = np.broadcast_arrays(event.at_least, probability.clip(0, 1), mcse, held_out)
        index = pd.Index(event.names, name="chance")
        tables.append(pd.DataFrame(np.column_stack(columns), index, _CHANCES))
    return pd.concat(tables) if tables else _NO_CHANCES


def _tied(least: np.ndarray) -> np.ndarray:
    """The highest losses that differ from the least by no more than rounding."""
    with np.errstate(over="ignore"):
        return least + ROUNDING * np.abs(least)


def least_losses(table: LossTable, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest loss on each draw, and how many points reach it."""
    least, ties = np.full(table.size, np.finfo(float).max), np.zeros(table.size)
    for _, losses in table.sweep(points):
        lowest = np.minimum(least, losses.min(axis=0))
        ties = ties * (least <= _tied(lowest)) + (losses <= _tied(lowest)).sum(axis=0)
        least = lowest
    return least, ties


def _ranking(problem: Problem) -> tuple[pd.DataFrame, int, pd.DataFrame]:
    """The table of alternatives, the position of the best in it, and the leaders' quantiles."""
    table, criterion = problem.table, problem.objective.criterion
    points = problem.space.all_points(np.inf)
    assert points is not None
    least, ties = least_losses(table, points)
    blocks = []
    for _, losses in table.sweep(points):
        value, mcse = problem.means(criterion.terms(losses))
        best = np.einsum("ad,d->a", losses <= _tied(least), criterion.weights / ties)
        paired = [*problem.gaps(losses), *problem.means(beyond(losses, least)), best]
        blocks.append(np.column_stack([table.goal.sign * value + 0.0, mcse, *paired]))
    rows, labels = np.vstack(blocks), problem.space.labels_of(points)
    if table.source.uncoupled:
        rows[:, -3:] = np.nan
    leaders = np.sort(np.argsort(rows[:, 2], kind="stable")[:_SPREADS])
    outcomes = np.ascontiguousarray(table.goal.sign * table.totals(points[leaders]))
    spreads = {name: quantile(outcomes, criterion.weights, x) for name, x in _QUANTILES.items()}
    position = int(np.searchsorted(points[:, 0], problem.solution.point[0]))
    return pd.DataFrame(rows, labels, _RANKING), position, pd.DataFrame(spreads, labels[leaders])


def _rankings(problem: Problem, space: Assignments) -> pd.DataFrame:
    """The table of alternatives for each label, by the mean of its own outcome."""
    table, weights = problem.table, problem.objective.criterion.weights
    chosen, rows = problem.solution.point.astype(int), np.empty((*space.allowed.T.shape, 7))
    for _, items, losses in table.blocks(all_levels(space)):
        shape, allowed = losses.shape[:2], space.allowed[:, items, None]
        rivals = losses if allowed.all() else np.where(allowed, losses, np.inf)
        least = rivals.min(axis=0)
        best = rivals <= _tied(least)
        own = losses[chosen[items], np.arange(shape[1])]
        parts = (losses, beyond(losses, own), beyond(losses, least))
        columns = [
            x.reshape(shape) for part in parts for x in problem.means(part.reshape(-1, table.size))
        ]
        shares = np.einsum("aid,id->ai", best, weights / np.add.reduce(best, 0, dtype=float))
        rows[items] = np.transpose([table.goal.sign * columns[0] + 0.0, *columns[1:], shares])
    if table.source.uncoupled:
        rows[..., -3:] = np.nan
    names = space.alternatives.labels
    index = combined({**space.axes, names.name: names})
    frame = pd.DataFrame(rows.reshape(-1, len(_RANKING)), index, _RANKING)
    frame["chosen"] = (chosen[:, None] == np.arange(len(names))).ravel()
    return frame[space.allowed.T.ravel()]


def _ranges(
    problem: Problem, region: Region, tolerance: float, optimism: float
) -> tuple[pd.DataFrame, bool]:
    """The table of quantities, and whether the draws separate them from those out of range."""
    objective, point = problem.objective, problem.solution.point
    proven = problem.solution.status is Status.PROVEN
    inside, outside = near_optimal(objective, region, point, tolerance, exhaustive=proven)
    dtype = np.int64 if region.integer and np.isfinite(inside).all() else np.float64
    index = pd.Index(["quantity"]) if region.items is None else region.items
    columns = region.in_units(np.vstack([point, inside])).T.astype(dtype)
    frame = pd.DataFrame(columns, index, ["action", "lower", "upper"])
    if len(point) > 1:
        # Near a smooth optimum, noise in the choice costs under half of the optimism.
        return frame, optimism <= 2 * tolerance
    everywhere = (inside[:, 0] == [region.lower[0], region.upper[0]]).all() and np.ptp(inside) > 0
    if everywhere and not proven:
        far = point + np.sign(inside) * reach_of(objective.typical)
        ends = objective.scores(np.where(np.isinf(inside), far, inside))
        if not beyond(ends, objective.scores(point[None])).any():
            raise NoOptimumError(
                f"The {problem.table.goal.word} was the same for every action tried. Check that it "
                "depends on the action, and narrow the bounds to where it does."
            )
    rivals = outside[(outside != inside)[:, 0]]
    gaps, errors = problem.gaps(problem.table.totals(rivals[region.feasible(rivals)]))
    return frame, bool(((gaps > 2 * errors) | np.isinf(gaps)).all())
