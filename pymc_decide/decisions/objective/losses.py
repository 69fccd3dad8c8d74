"""The checked loss of any point on every draw. From here on, lower is better."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pymc_decide.decisions.objective.evaluators import (
    ALL,
    BLOCK_VALUES,
    CACHED_VALUES,
    MAX_KEPT,
    Block,
    Evaluator,
    UnconfirmedError,
)
from pymc_decide.decisions.objective.function import alike
from pymc_decide.errors import InputError

# The most losses, over all points, items and draws, that a search may work out to enumerate.
_MAX_ENUMERATED = 2e9


@dataclass
class LossTable:
    """Losses by point, item and draw, worked out as they are asked for.

    If ``separable``, each item's loss depends on its own quantity alone. Where that is ``guessed``
    from trial values, it guides a search and proves nothing.
    """

    evaluator: Evaluator
    separable: bool = False
    guessed: bool = False
    advance: Callable[[int], None] | None = None
    stored: np.ndarray | None = None

    def __post_init__(self) -> None:
        function = self.evaluator.function
        self.goal, self.space, self.source = function.goal, function.space, function.source
        self.size, self.width = self.source.weights.size, self.space.width

    @property
    def max_points(self) -> float:
        """The most points that are worth enumerating."""
        return min(self.evaluator.max_points, max(3000, _MAX_ENUMERATED / self.width / self.size))

    def store(self, points: np.ndarray) -> None:
        """Keep the losses of a modest set of alternatives, which are read several times."""
        if (points.max() + 1) * self.size <= MAX_KEPT:
            stored = np.require(self.totals(points), requirements=["C", "W"])
            places = np.searchsorted(points[:, 0], np.arange(points.max() + 1))
            self.stored = stored if len(places) == len(points) else stored[places]

    def confirm(self, points: np.ndarray) -> np.ndarray:
        """The unchecked total losses from direct calls, which this table must match."""
        own = np.zeros((len(points), self.size))
        with np.errstate(invalid="ignore"):
            for rows, _, values in self.evaluator.blocks(points):
                own[rows] += values.sum(axis=1)
            for called in self.evaluator.called(points):
                if all(map(alike, self.as_losses(own), called := self.as_losses(called))):
                    return called
        raise UnconfirmedError(str(self.evaluator.function.refuse_noise(points[0])))

    def called(self, points: np.ndarray) -> np.ndarray:
        """Unchecked total losses, each from a call on all the items."""
        return self.as_losses(np.array([self.evaluator.function(x, True).sum(0) for x in points]))

    def total(self, point: np.ndarray) -> np.ndarray:
        return self.totals(point[None])[0]

    def sweep(self, points: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield slices of many points, with their total losses."""
        step = max(1, (BLOCK_VALUES if self.stored is None else CACHED_VALUES * 2) // self.size)
        for start in range(0, len(points), step):
            rows = slice(start, start + step)
            yield rows, self.totals(points[rows])

    def totals(self, points: np.ndarray) -> np.ndarray:
        """Total losses, of shape (points, draws)."""
        if self.stored is not None and self.space.feasible(points).all():
            at = points[:, 0]
            in_order = len(at) > 1 and (np.diff(at) == 1).all()
            return self.stored[at[0] : at[-1] + 1] if in_order else self.stored[at]
        totals = None
        for rows, items, values in self._counted(self.evaluator.blocks(points)):
            with np.errstate(invalid="ignore"):
                losses = self.as_losses(values.sum(axis=1) if values.shape[1] > 1 else values[:, 0])
                if not losses.sum() > -np.inf:
                    losses = self._checked(values, points[rows], items).sum(axis=1)
            if rows == ALL:
                return losses
            totals = np.zeros((len(points), self.size)) if totals is None else totals
            totals[rows] += losses
        return np.zeros((0, self.size)) if totals is None else totals

    def by_item(self, points: np.ndarray, draws: slice | np.ndarray = ALL) -> np.ndarray:
        """Separable losses, of shape (points, items, draws)."""
        table = np.empty((len(points), self.width, len(np.arange(self.size)[draws])))
        for rows, items, losses in self.blocks(points):
            table[rows, items] = losses[..., draws]
        return table

    def blocks(self, points: np.ndarray) -> Iterator[Block]:
        """Yield slices of the points and of the items, with losses (points, items, draws)."""
        for rows, items, values in self._counted(self.evaluator.blocks(points)):
            yield rows, items, self._checked(values, points[rows], items)

    def means(self, points: np.ndarray, average: Callable) -> Iterator[Block]:
        """`blocks`, with ``average`` applied along the draws. A block may come twice."""
        if self.stored is not None:
            for rows, losses in self.sweep(points):
                yield rows, ALL, average(losses)[:, None]
            return
        if not self.evaluator.calls:
            for rows, items, means in self._counted(self.evaluator.means(points, average)):
                if not np.isfinite(means).all():
                    break
                yield rows, items, self.goal.sign * means
            else:
                return
        yield from ((rows, items, average(losses)) for rows, items, losses in self.blocks(points))

    def _counted(self, blocks: Iterator[Block]) -> Iterator[Block]:
        for rows, items, values in blocks:
            yield rows, items, values
            if self.advance is not None and not items.start:
                self.advance(len(values))

    def as_losses(self, values: np.ndarray) -> np.ndarray:
        if self.goal.sign < 0 or len(self.source.ignored):
            values = values * self.goal.sign
            values[..., self.source.ignored] = 0
        return values

    def _checked(self, values: np.ndarray, points: np.ndarray, items: slice) -> np.ndarray:
        """Refuse NaN and endless gains. An infinite loss only rules its action out."""
        losses = self.as_losses(values)
        with np.errstate(invalid="ignore", over="ignore"):
            if losses.sum() > -np.inf:
                return losses
        wrong = ~(losses > -np.inf)
        culprits = wrong.any(axis=(1, 2))
        # A joint search may step outside the constraints, where the loss need not be defined.
        if not self.separable or self.width == 1:
            culprits &= self.space.feasible(points)
        if culprits.any():
            row, space = culprits.argmax(), self.space
            point = points[row]
            if self.separable and self.width > 1:
                which = np.flatnonzero(wrong[row].any(axis=1)) + (items.start or 0)
                space, point = space.take(which), point[which]  # type: ignore[attr-defined]
            raise InputError(
                f"The {self.goal.word} is {self.goal.sign * losses[row][wrong[row]][0]} on "
                f"{wrong[row].any(axis=0).sum():,} of {losses.shape[-1]:,} draws for the action "
                f"{space.describe(point)}. Define it there, or leave that action out. A sum or "
                "mean may pass over NaN only with `skipna=True`."
            )
        return np.where(wrong, np.inf, losses)
