"""One scenario's problem with its confirmed solution. Only this holds the user's function."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import xarray as xr

from pymc_decide._draws.draws import Draws
from pymc_decide.decisions.actions.assignments import Assignments
from pymc_decide.decisions.actions.finite import Alternatives
from pymc_decide.decisions.actions.grids import reach_of
from pymc_decide.decisions.actions.region import ROUNDING, Region
from pymc_decide.decisions.actions.space import ActionSpace
from pymc_decide.decisions.actions.specs import Chance
from pymc_decide.decisions.chance import Event, allowed_by
from pymc_decide.decisions.objective.evaluators import Calls, UnconfirmedError
from pymc_decide.decisions.objective.function import UserFunction, alike
from pymc_decide.decisions.objective.goal import Goal
from pymc_decide.decisions.objective.losses import LossTable
from pymc_decide.decisions.objective.routes import first_look, is_listed, loss_tables, not_separable
from pymc_decide.decisions.objective.score import Objective
from pymc_decide.decisions.objective.segments import AssignedFunction, Lookups, OneLabel
from pymc_decide.decisions.objective.smooth import Graph, Graphs
from pymc_decide.decisions.objective.sources import OutcomeSource, SimulatedOutcomes
from pymc_decide.decisions.risk import Criterion, weighted_means
from pymc_decide.decisions.solvers.dispatch import search
from pymc_decide.decisions.solvers.expansion import Expansion
from pymc_decide.decisions.solvers.local import improve
from pymc_decide.decisions.solvers.solution import Solution, Status
from pymc_decide.errors import InputError

# A guess that so few items are separable is put to the test by a joint search from its answer.
_MAX_RETRIED_ITEMS = 12


@dataclass(frozen=True, eq=False)
class Problem:
    """``losses`` are the solution's on each draw, and ``rivals`` those of the points nearest it."""

    draws: Draws
    objective: Objective
    solution: Solution
    losses: np.ndarray
    rivals: np.ndarray
    declared: bool | None
    events: Sequence[Event] = ()
    plainly: bool = False  # as in `allowed_by`

    @property
    def table(self) -> LossTable:
        return self.objective.losses

    @property
    def space(self) -> ActionSpace:
        """The actions that these weights allow."""
        return self.objective.space or self.table.space

    @property
    def by_label(self) -> bool:
        return self.table.evaluator.function.kept is not None

    @property
    def expansion(self) -> Expansion | None:
        """The losses near the solution, where that saves a simulation for each of several items."""
        return next(iter(self.objective.expansions), None) if self.space.width > 1 else None

    @property
    def realised(self) -> "Problem":
        """The same with the noise of the outcomes, where the losses are means over it."""
        graph = self.table.evaluator
        return self._with_noise if isinstance(graph, Graph) and graph.total.is_averaged else self

    @cached_property
    def _with_noise(self) -> "Problem":
        table = LossTable(Calls(self.table.evaluator.function), self.table.separable)
        return self._on(table, self.space, self.solution.point)

    def _on(self, table: LossTable, space: ActionSpace, point: np.ndarray) -> Self:
        objective = Objective(table, self.objective.criteria, self.objective.typical, space=space)
        solution = self.solution._replace(point=point)
        return replace(self, objective=objective, solution=solution, losses=table.total(point))

    def admits(self, point: np.ndarray) -> bool:
        """Whether an action that was chosen under other weights meets each `Chance` under these."""
        return all(event.is_met(point) for event in self.events)

    def under(self, draws: Draws) -> Self:
        """The same problem, solved under other weights on the same draws."""
        criterion = Criterion(draws.flat_weights, self.objective.criterion.worst)
        events = [event.under(criterion.weights) for event in self.events]
        space, _ = allowed_by(events, self.table.space, plainly=self.plainly)
        start, typical = self.solution.point, self.objective.typical
        objective = Objective(self.table, [criterion], typical, start=start, space=space)
        solution = search(objective)
        losses = self.table.total(solution.point)
        found = {"solution": solution, "losses": losses, "rivals": self.rivals[:0]}
        return replace(self, draws=draws, objective=objective, events=events, **found)  # type: ignore[arg-type]

    def parts(self) -> Iterator[Self]:
        """Under ``by=``, each label's own problem, without the constraints across them."""
        whole, region, point = self.table.evaluator, self.space, self.solution.point
        assert isinstance(region, Region)
        for item in range(region.width):
            own = slice(item, item + 1)
            space, chosen = region.on(own, {}), point[own]
            if isinstance(region, Assignments):
                space, chosen = region.alternatives, chosen.astype(int)  # type: ignore[assignment]
            function = replace(whole.function, space=space, kept=None)
            table = LossTable(OneLabel(function, whole, item, point), separable=True)
            yield self._on(table, space, chosen)

    def contributions(self) -> np.ndarray | None:
        """The losses (items, draws) of the solution, if the function keeps its items apart."""
        table, point = self.table, self.solution.point
        values = table.evaluator.function(point)
        apart = self.space.items is not None and len(values) == len(point)
        return table.as_losses(values) if apart else None

    def means(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted mean of each row, and its Monte Carlo error."""
        means = weighted_means(values, self.objective.criterion.weights)
        errors = self.draws.weighting.mean_error(values).mcse
        return means, np.where(np.isfinite(means), errors, np.nan)

    def excess(self, losses: np.ndarray) -> np.ndarray:
        """Terms whose mean is how much worse each row of losses scores than the solution."""
        terms = self.objective.criterion.terms
        return beyond(terms(losses), terms(self.losses[None]))

    def gaps(self, losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.means(self.excess(losses))

    def require_unchanged(self) -> None:
        """For work done after `decide` has returned."""
        table, counted, losses = self.table, self.table.source.counted, self.realised.losses
        calls = table.evaluator.called(self.solution.point[None])
        if not any(alike(table.goal.sign * x[0, counted], losses[counted]) for x in calls):
            raise InputError(
                f"The {table.goal.word} no longer gives the values it gave when the decision was "
                "made: something that it refers to has changed. Call `decide` again, and in a loop "
                "bind such values as defaults, as in `lambda draws, action, cost=cost: ...`."
            )


@dataclass(frozen=True, eq=False)
class Task:
    """The checked arguments of `decide`, which every scenario and every total share."""

    goal: Goal
    chances: list[Chance]
    inputs: xr.Dataset | None
    worst: float
    declared: bool | None
    by_label: bool
    graphs: Graphs

    def solve(
        self, space: ActionSpace, draws: Draws, advance: Callable[[int], None] | None = None
    ) -> Problem:
        """Search with each table in turn, until direct calls confirm an answer."""
        criterion = Criterion(draws.flat_weights, self.worst)
        criteria = [criterion, *criterion.halves()]
        function, events = self._functions(space, draws, criteria)
        typical, refusal = first_look(function), not_separable(function)
        smooth = partial(self.graphs.evaluator, function, draws, reach_of(typical))
        for table in loss_tables(function, reach_of(typical), self.declared, smooth):
            table.advance = advance
            try:
                if isinstance(space, Alternatives):
                    table.store(space.points)
                for plainly in (False, True):
                    allowed, exact = allowed_by(events, space, plainly=plainly)
                    objective = Objective(table, criteria, typical, space=allowed)
                    solution = search(objective)
                    if not (unmet := [x for x in events if not x.is_met(solution.point)]):
                        break
                else:
                    raise unmet[0].function.refuse_noise(solution.point)
                losses = _confirmed(objective, allowed, solution.point)
            except UnconfirmedError as error:
                refusal = InputError(str(error)) if function.kept is None else refusal
                if self.declared and table.evaluator.calls and table.separable and table.width > 1:
                    function(space.first_point, twice=True)
                    raise not_separable(function) from None
            else:
                function.first = None
                if solution.status is Status.PROVEN and not exact:
                    solution = solution._replace(status=Status.UNKNOWN_EVENT)
                found = solution, losses[0], losses[1:]
                return Problem(draws, objective, *found, self.declared, events, plainly)
        raise refusal

    def _functions(
        self, space: ActionSpace, draws: Draws, criteria: list[Criterion]
    ) -> tuple[UserFunction, list[Event]]:
        stored, model = (draws.data, draws.weights, self.inputs), self.graphs.model
        source = OutcomeSource(*stored)
        if model is not None:
            source = SimulatedOutcomes(*stored, uncoupled=model.uncoupled, simulate=model.at(draws))
        assigned, kept = space.kind == "segments", space.axes if self.by_label else None
        make, events = AssignedFunction if assigned else UserFunction, []
        for number, chance in enumerate(self.chances, 1):
            event = make(Goal(chance.event, 0), space, source, kept=kept if assigned else None)
            name = "chance" if number == 1 else f"chance {number}"
            weights = np.column_stack([x.weights for x in criteria])
            events.append(Event(event, float(chance.at_least), name, weights, self.by_label))
        return make(self.goal, space, source, kept=kept), events


def _confirmed(objective: Objective, space: ActionSpace, point: np.ndarray) -> np.ndarray:
    """The total losses of the best point and of its nearest rivals, from direct calls."""
    table = objective.losses
    points = np.vstack([point, space.rivals(point, objective.scores)])
    if isinstance(graph := table.evaluator, Graph):
        losses = table.as_losses(graph.confirm(point))
        if objective.expansions and space.width > 1:
            near = objective.expansions[0]
            return losses + (points - point) @ near.slopes.T
        return np.vstack([losses, table.totals(points[1:])])
    if isinstance(table.evaluator, Lookups):
        table.evaluator.require_apart(point)
    if is_listed(table.evaluator.function):
        return table.totals(points[(np.arange(len(points)) == 0) | space.feasible(points)])
    if table.evaluator.calls:
        scattered = space.scattered(reach_of(objective.typical))
        for other in scattered[space.feasible(scattered)]:
            table.evaluator.function(other, twice=True)
    losses = table.confirm(points[allowed := space.feasible(points)])
    if not allowed.all():
        with suppress(Exception):  # Outside the constraints the function need not be defined.
            losses = np.vstack([losses, table.confirm(points[~allowed])])
    surprise = objective.criterion.score(losses[:1])[0] - objective.score(point)
    size = np.abs(objective.table(point[None])).sum() + np.abs(losses[0]).max()
    if not abs(surprise) <= 1e-10 * size or (table.guessed and _beaten(objective, point)):
        raise UnconfirmedError(str(table.evaluator.function.refuse_noise(point)))
    return losses


def _beaten(objective: Objective, point: np.ndarray) -> bool:
    """Whether a joint search does clearly better than one that took the items for separable."""
    table, region = objective.losses, objective.space
    if table.width > _MAX_RETRIED_ITEMS or not objective.precise:
        return False
    assert isinstance(region, Region)
    joint = Objective(LossTable(table.evaluator), [objective.criterion], objective.typical)
    reach = max(reach_of(objective.typical), 2 * np.abs(point - region.anchor).max())
    gain = joint.score(point) - joint.score(improve(joint, region.window(reach), point))
    return gain > 1e-4 * joint.yardstick(point)


def beyond(losses: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Differences in which rounding does not break a tie."""
    difference = losses - reference
    margin = ROUNDING * np.abs(reference)
    # Most ties are exact already, and writing through a dense mask is slow.
    difference[(np.abs(difference) <= margin) & (difference != 0)] = 0
    return difference
