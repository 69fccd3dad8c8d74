"""A decision under other weights, or made again on draws that have moved."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import pymc as pm
import xarray as xr

from pymc_decide._display.messages import listed
from pymc_decide._draws.containers import groups_of, with_groups
from pymc_decide._draws.draws import Draws
from pymc_decide._draws.labels import as_names
from pymc_decide._draws.seeds import generator
from pymc_decide._draws.weights.diagnostics import Weights
from pymc_decide._draws.weights.trace import TraceLike, WeightedTrace
from pymc_decide._kernels.blocks import Block
from pymc_decide._model.evaluate.batch import evenly_spaced
from pymc_decide._model.fitted import FittedModel
from pymc_decide._typing import RandomSeed
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.problem import Problem
from pymc_decide.decisions.result import Decision
from pymc_decide.errors import DecideError, InputError, LabelError, UnsupportedModelError
from pymc_decide.importance.groups import DATA_GROUPS, posterior_of
from pymc_decide.predictive.api import predict
from pymc_decide.sensitivity.own_draws import holder_of_draws
from pymc_decide.sensitivity.subjects import Numbers, Subject

_PREDICTIVE = ("posterior_predictive", "predictions")
_GROUPS = ("posterior", *_PREDICTIVE, *DATA_GROUPS, "predictions_constant_data")
CONFIRMING = 3  # MCSEs. More than `separated` asks, since a set is chosen on the same draws.
_CANDIDATES, _RIVALS = 128, 16
_ROUNDING = 1e-10  # as a share of a prediction


class Choice(Subject):
    """The actions, the loss and what is predicted stay as they are. Only the beliefs change.

    The choice survives where keeping it costs at most ``margin``, as in `Stability`.
    """

    def __init__(self, decision: Decision, model: pm.Model | None, seed: RandomSeed) -> None:
        question, self.result = decision._question, decision.first_result
        if question is None or decision._draws.scenario_dims:
            raise InputError(
                "This decision cannot be made again: it is one of several, or comes from a file. "
                "Pass the result of `decide` on one posterior."
            )
        groups = as_names(question.group)
        if others := [name for name in groups if name not in _GROUPS]:
            raise InputError(
                f"The decision reads {listed(others)}, which cannot follow a change of the "
                f"posterior. Decide on some of {listed(_GROUPS)}."
            )
        (problem,) = decision._problems
        assert problem is not None
        problem.require_unchanged()
        self.problem, self.draws, self._question = problem, problem.draws, question
        model = question.model if model is None else model
        super().__init__(_cut_to(question.trace, self.draws), model, self.draws.sample_dims)
        self.margin = self.result.tolerance * (1e-9 if self.result.kind == "alternatives" else 1)
        held, self._rng = self.fitted.groups, generator(seed)
        self.reads = {
            str(x)
            for x in problem.table.source.used
            if set(self.draws.sample_dims) <= set(self.draws.data[x].dims)
        }
        self._predicted = {
            group: sorted(names)
            for group in _PREDICTIVE
            if group in groups and group in held
            if (names := self.reads.intersection(held[group], self.fitted.model.named_vars))
        }

    def leads(self, problem: Problem) -> np.ndarray:
        """Rows of terms by draw. The choice stands while the mean of each is above 0."""
        kept, terms = self.problem.solution.point, problem.objective.criterion.terms
        losses = terms(problem.table.totals(np.vstack([kept, *self._rivals])))
        return np.vstack([losses[1:] - losses[0] + self.margin, *_slack(problem, kept)])

    @cached_property
    def _candidates(self) -> np.ndarray:
        """All the alternatives, the nearest first, or points that differ in all items or in one."""
        table, space, point = self.result.table, self.problem.space, self.problem.solution.point
        if not isinstance(space, Region):
            nearest = (table["gap"] / table["gap_mcse"]).to_numpy().argsort()
            return space.all_points(np.inf)[nearest]  # type: ignore[index]
        if space.kind == "segments":
            ends = np.arange(space.upper.max() + 1)[:, None] + 0 * point
        else:
            ends = table[["lower", "upper"]].to_numpy(float).T / space.in_units(1 + 0 * point)
            steps = space.around(point, space.integer)
            ends = np.where(np.isfinite(ends) & (ends != point), ends, steps)
        items = evenly_spaced(len(point), max(_CANDIDATES // len(ends), 1))
        alone = np.arange(len(point)) == items[:, None, None]
        return np.unique(np.vstack([ends, *np.where(alone, ends, point)]), axis=0)

    @cached_property
    def _rivals(self) -> list[np.ndarray]:
        """The candidates that are fewest sds behind."""
        problem = self.problem
        found = []
        for other in self._candidates[: None if isinstance(problem.space, Region) else _CANDIDATES]:
            with suppress(Exception):  # Outside the constraints the function need not be defined.
                (terms,) = problem.excess(problem.table.total(other)[None])
                if np.isfinite(terms).all() and np.ptp(terms):
                    found.append(((terms.mean() + self.margin) / terms.std(), other))
        found = sorted((x for x in found if x[0] > 0), key=lambda x: x[0])
        return [other for _, other in found[:_RIVALS]]

    def blank(self, changes: int) -> Numbers:
        """``flips`` is true where the choice is known not to survive, beyond Monte Carlo error."""
        kinds = {"action": object, "cost": float, "mcse": float}
        numbers = {name: np.full((changes, 1), np.nan, kind) for name, kind in kinds.items()}
        return numbers | {name: np.zeros((changes, 1), bool) for name in ("survives", "flips")}

    def under(self, weights: Weights) -> Numbers:
        bare = xr.Dataset(coords={dim: self.draws.data[dim] for dim in self.draws.sample_dims})
        draws = Draws(bare, self.draws.sample_dims, weights)
        numbers = self.blank(draws.reliable.size)
        for at, (_, one) in enumerate(draws.scenarios()):
            if one.reliable:
                with suppress(DecideError):  # `after` will give the cause.
                    self._fill(numbers, at, self.problem.under(one))
        return numbers

    def _after(self, changed: WeightedTrace, moved: bool) -> Numbers:
        if moved:
            _refuse_own_draws(self._holder)
            problem = self._question.solve(self._moved(changed))
            _refuse_own_draws(holder_of_draws(self.problem, [problem.solution.point]))
        else:
            problem = self.problem.under(replace(self.draws, importance=changed._weights))
        self._fill(numbers := self.blank(1), 0, problem)
        with np.errstate(invalid="ignore"):
            return numbers | {"leads": (self.leads(problem) @ problem.draws.flat_weights)[None]}

    def _fill(self, numbers: Numbers, at: int, problem: Problem) -> None:
        kept, best, space = self.problem.solution.point, problem.solution.point, problem.space
        losses = np.vstack([problem.losses, problem.table.total(kept)])
        finite = losses[np.isfinite(losses).all(axis=1)]
        (block := Block(finite, problem.draws.weighting, finite.dtype)).checked_mean()
        if block.heavy_shapes.any():
            return
        (cost,), (mcse,) = problem.gaps(losses[1:])
        mcse = 0.0 if np.isinf(cost) else mcse
        flips = cost - CONFIRMING * mcse > self.margin
        if problem.events:
            # An action that a `Chance` has only now allowed must clear it. A quantity goes up to
            # the new limit, so there the old one must.
            if not self.problem.admits(best):
                flips &= _least_slack(problem, kept if isinstance(space, Region) else best, -1) > 0
            flips |= _least_slack(problem, kept, 1) < 0
        action = space.action(best) if space.items is None else space.describe(best)
        row = (action, max(cost, 0.0), mcse, cost <= self.margin and problem.admits(kept), flips)
        for column, value in zip(numbers.values(), row, strict=True):
            column[at, 0] = value

    @cached_property
    def _holder(self) -> str | None:
        return holder_of_draws(self.problem, [self.problem.solution.point, *self._candidates])

    @cached_property
    def _edited(self) -> list[str]:
        """The predictions that the same call to `predict`, with its seed, does not give again."""
        again = {group: self._predict(self.trace, group) for group in self._predicted}
        return [
            name
            for group, names in self._predicted.items()
            for name in names
            if not self.holds(name, again[group], _ROUNDING)
        ]

    def _predict(self, trace: TraceLike, group: str, **options: np.random.Generator) -> xr.Dataset:
        """A group of predictions from the draws of ``trace``, made as the stored one was."""
        fitted, stored = self.fitted, self.fitted.groups[group]
        arguments: dict = {"var_names": self._predicted[group], "progressbar": False}
        arguments |= json.loads(stored.attrs.get("arguments", "{}")) | options
        if group == "predictions":
            data = fitted.groups.get("predictions_constant_data", xr.Dataset())
            # An index holds positions, in which new labels come after the fitted ones.
            indexes: dict = {
                dim: [*(fitted.model.coords.get(dim) or ()), *new]
                for by_dim in json.loads(stored.attrs.get("drawn_anew", "{}")).values()
                for dim, new in by_dim.items()
            }
            indexes |= {**data.indexes, **stored.indexes}
            coords = {dim: indexes[dim] for dim in fitted.model.coords if dim in indexes}
            arguments |= {"data": data or None, "coords": coords}
        predicted = predict(trace, self.model, sample_dims=fitted.draws.sample_dims, **arguments)
        return groups_of(predicted)[group]

    def _moved(self, changed: WeightedTrace) -> Draws:
        """The groups that the decision reads, from its own model at the draws of ``changed``."""
        self.require_computable(self.reads.difference(*self._predicted.values()))
        if self._edited:
            raise UnsupportedModelError(
                f"Simulating {listed(self._edited)} again does not give what the trace holds, so "
                "it cannot follow draws that move. Make the group with `pymc_decide.predict`, "
                "which records its seed, after any thinning. Transform it only inside the loss."
            )
        fitted = self.fitted
        posterior = posterior_of(fitted, fitted.model, FittedModel.of(changed).points, True)
        groups = {name: x for name, x in fitted.groups.items() if name in _GROUPS}
        trace = with_groups(changed, groups := groups | {"posterior": posterior})
        groups |= {x: self._predict(trace, x, random_seed=self._rng) for x in self._predicted}
        return Draws.of(with_groups(changed, groups), group=self._question.group)


def _refuse_own_draws(word: str | None) -> None:
    if word:
        raise InputError(
            f"The {word} uses draws other than those it is given, and they cannot move with "
            "them. Read every draw from its first argument."
        )


def _slack(problem: Problem, point: np.ndarray) -> list[np.ndarray]:
    """For each `Chance`, rows of terms whose mean is by how much the point meets it."""
    return [event.happens(point) - event.at_least for event in problem.events]


def _least_slack(problem: Problem, point: np.ndarray, side: int) -> float:
    """At the upper (1) or lower (-1) end of its Monte Carlo error."""
    slack, mcse = problem.means(np.vstack(_slack(problem, point)))
    return (slack + side * CONFIRMING * mcse).min()


def _cut_to(trace: TraceLike, draws: Draws) -> TraceLike:
    """With only these draws in its posterior: predictions are often made for some of them."""
    groups = groups_of(trace)
    for dim in draws.sample_dims:
        posterior, wanted = groups.get("posterior", xr.Dataset()), draws.data.get_index(dim)
        if dim in posterior.dims and not (held := posterior.get_index(dim)).equals(wanted):
            if not (held.is_unique and wanted.isin(held).all()):
                raise LabelError(
                    f"The decision reads labels of {dim!r} that do not each name one draw of the "
                    "posterior. Make the predictions from this posterior, with `predict`."
                )
            groups = groups | {"posterior": posterior.isel({dim: held.get_indexer(wanted)})}
            trace = with_groups(trace, groups)
    return trace
