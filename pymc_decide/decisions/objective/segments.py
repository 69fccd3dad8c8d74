"""The values of alternatives that are chosen label by label, and of one label by itself."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pymc_decide.decisions.actions.assignments import Assignments
from pymc_decide.decisions.actions.items import halvings
from pymc_decide.decisions.objective.captured import check_pandas_order
from pymc_decide.decisions.objective.evaluators import ALL, CACHED_VALUES, Block, Evaluator
from pymc_decide.decisions.objective.function import UserFunction, alike
from pymc_decide.errors import DecideError, InputError, SizeLimitError

MAX_VALUES = 500_000_000
_HALVINGS = 6  # each costs two simulations


class AssignedFunction(UserFunction):
    """Each label gets what the function gives it when called with that label's alternative."""

    def __call__(self, point: np.ndarray, twice: bool = False) -> np.ndarray:
        alone, values = for_all_labels(self), np.empty((len(point), self.source.weights.size))
        for position in np.unique(point).astype(int):
            values[point == position] = alone(position[None], twice)[point == position]
        return values


def for_all_labels(function: UserFunction) -> UserFunction:
    """The function of one alternative, with a result for each label."""
    space = function.space
    assert isinstance(space, Assignments)
    return UserFunction(function.goal, space.alternatives, function.source, kept=space.axes)


class Lookups(Evaluator):
    """One call for each alternative gives every assignment."""

    def __init__(self, function: UserFunction) -> None:
        super().__init__(function)
        space = function.space
        assert isinstance(space, Assignments)
        alone, weights = for_all_labels(function), function.source.weights
        if (count := space.allowed.size * weights.size) > MAX_VALUES:
            raise SizeLimitError(
                f"The alternatives of {space.width:,} labels on {weights.size:,} draws make "
                f"{count:,} values, and the limit is {MAX_VALUES:,}. Thin the draws."
            )
        points = space.alternatives.points
        if not function.goal.columns:
            trial = alone.thinned()
            for point in points:
                trial(point, twice=True)
            check_pandas_order(trial, points[0])
        self._values = np.empty((*space.allowed.shape, weights.size))
        for values, point in zip(self._values, points, strict=True):
            values[:] = alone(point)
        function.uses_draws = alone.uses_draws

    def blocks(self, points: np.ndarray) -> Iterator[Block]:
        step = max(1, 2 * CACHED_VALUES // self.function.source.weights.size // max(len(points), 1))
        for start in range(0, points.shape[1], step):
            items = slice(start, start + step)
            yield slice(0, len(points)), items, self._at(points[:, items], items)

    def of_item(self, item: int, point: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self._values[values.astype(int), item]

    def _at(self, points: np.ndarray, items: slice) -> np.ndarray:
        return self._values[:, items][points.astype(int), np.arange(points.shape[-1])]

    def require_apart(self, point: np.ndarray) -> None:
        """A model can be given a whole assignment, which shows if labels affect one another."""
        function, space, source = self.function, self.function.space, self.function.source
        assert isinstance(space, Assignments)
        if source.uncoupled or not (source.simulated and space.alternatives.numeric):
            return
        values, width = np.array(space.alternatives.values), space.width
        whole = replace(space.take(ALL), integer=values.dtype.kind == "i")
        together = UserFunction(function.goal, whole, source, kept=space.axes)
        # The winner shows nothing if it gives all labels the same.
        bits = halvings(width)[:_HALVINGS]
        for plan in [point, *np.where(np.vstack([bits, ~bits]), values.argmax(), values.argmin())]:
            try:
                mixed = together(values[plan.astype(int)])
            except (DecideError, TypeError, ValueError):  # It may take only one number.
                return
            if not alike(mixed, self._at(plan, ALL)):
                raise InputError(
                    f"The {function.goal.word} of one label depends on what the others get, so "
                    "they cannot be chosen apart. Leave `by` out, and use `Real` or `Integer` "
                    "with `dim=`."
                )


@dataclass(eq=False)
class OneLabel(Evaluator):
    """One item of another evaluator, whose others stay at ``point``."""

    whole: Evaluator
    item: int
    point: np.ndarray

    def blocks(self, points: np.ndarray) -> Iterator[Block]:
        yield ALL, ALL, self.whole.of_item(self.item, self.point, points[:, 0])[:, None]
