"""Ways to get the function's values at many points: by calling it, or by a shortcut.

Each yields slices of the points and of the items, with values (points, items or 1, draws).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_decide._draws.labels import indexes_of
from pymc_decide.decisions.objective.function import UserFunction
from pymc_decide.decisions.objective.guards import wrapped
from pymc_decide.decisions.objective.recording import Node
from pymc_decide.decisions.objective.replay import Replay
from pymc_decide.decisions.objective.structure import Structure
from pymc_decide.errors import InputError

Block = tuple[slice, slice, np.ndarray]
ALL = slice(None)
# So many actions are simply called, and not recorded.
FEW = 48
# To show noise, the first few calls are made twice; and all, if there are so many actions at most.
_REPEATED = 1000
# Values to work on at a time: what is read from the trace, and what fits the processor's cache.
BLOCK_VALUES, CACHED_VALUES = 2**20, 2**16
# Values that may be kept for a second reading.
MAX_KEPT = 2**24


class UnconfirmedError(InputError):
    """A shortcut does not give what the function gives."""


@dataclass(eq=False)
class Evaluator(ABC):
    function: UserFunction
    # The most points that a search may evaluate to prove its answer: some seconds' worth.
    max_points = 100_000
    calls = False  # it calls the function for each point

    @abstractmethod
    def blocks(self, points: np.ndarray) -> Iterator[Block]: ...

    def means(self, points: np.ndarray, average: Callable) -> Iterator[Block]:
        """`blocks` with ``average`` applied along the draws; any may be NaN if some value is."""
        return ((rows, items, average(values)) for rows, items, values in self.blocks(points))

    def called(self, points: np.ndarray) -> Iterator[np.ndarray]:
        """Totals (points, draws) from direct calls, by the cheapest way first."""
        yield wrapped(lambda: np.array([self.function(point).sum(axis=0) for point in points]))

    def structure(self) -> Structure | None:
        return None

    def of_item(self, item: int, point: np.ndarray, values: np.ndarray) -> np.ndarray:
        """One item's row of `blocks` that go by item, when it alone takes each of these values."""
        points = np.where(np.arange(len(point)) == item, values[:, None], point)
        return np.vstack([block[:, item] for _, _, block in self.blocks(points)])

    def _in_rows(self, points: np.ndarray, width: int) -> Iterator[slice]:
        step = max(1, CACHED_VALUES // (width * self.function.source.weights.size))
        return (slice(start, start + step) for start in range(0, len(points), step))


class Columns(Evaluator):
    """The columns of a variable that was named in place of a function."""

    def blocks(self, points: np.ndarray) -> Iterator[Block]:
        function, step = self.function, max(1, MAX_KEPT // self.function.source.weights.size)
        assert function.goal.columns is not None
        for start in range(0, len(points), step):
            rows = ALL if len(points) <= step else slice(start, start + step)
            values = function.goal.columns(function.source.draws_for(None, False), points[rows, 0])
            values = function.arranged(values, indexes_of(values, values.dims[:1]))
            yield rows, ALL, np.asarray(values, dtype=np.float64).reshape(len(values), 1, -1)


class Calls(Evaluator):
    """One call for each point: the plain meaning. Unless ``by_item``, the items are summed."""

    calls = True

    def __init__(self, function: UserFunction, by_item: bool = False) -> None:
        super().__init__(function)
        self.max_points = 3_000 if function.source.simulated else 12_000
        self._by_item, self._kept = by_item, dict[bytes, np.ndarray]()
        small = not function.source.simulated and function.space.all_points(_REPEATED) is not None
        self._repeats = _REPEATED if small else FEW

    def blocks(self, points: np.ndarray) -> Iterator[Block]:
        for rows in self._in_rows(points, self.function.space.width):
            yield rows, ALL, wrapped(partial(_stacked, self._call, points[rows]))

    def _call(self, point: np.ndarray) -> np.ndarray:
        if (values := self._kept.get(point.tobytes())) is None:
            self._repeats -= 1
            values = self.function(point, twice=self._repeats >= 0)
            if self._by_item and self.function.kept is None and len(values) < len(point):
                raise UnconfirmedError("The function keeps its items apart for some actions only.")
            values = values if self._by_item or len(values) == 1 else values.sum(0, keepdims=True)
            # Simulations are dear, and a search comes back to many of its points.
            if self.function.source.simulated and len(self._kept) * values.size < MAX_KEPT:
                self._kept[point.tobytes()] = values
        return values


class Differences(Calls):
    """The terms of a total that is declared separable, from moving one item at a time."""

    def __init__(self, function: UserFunction, base: np.ndarray) -> None:
        super().__init__(function)
        self.max_points //= 2
        self._base, self._total = base, self._call(base)[0]

    def blocks(self, points: np.ndarray) -> Iterator[Block]:
        def term(item: int, quantities: np.ndarray) -> np.ndarray:
            moved = np.tile(self._base, (len(quantities), 1))
            moved[:, item] = quantities
            return _stacked(self._call, moved) - self._total * (1 - 1 / len(self._base))

        for item in range(points.shape[1]):
            for rows in self._in_rows(points, 1):
                yield rows, slice(item, item + 1), wrapped(partial(term, item, points[rows, item]))


class Replays(Evaluator):
    """A record of the function, replayed for each point."""

    def __init__(self, function: UserFunction, nodes: list[Node]) -> None:
        super().__init__(function)
        self._nodes, self._replay = nodes, Replay(nodes)

    def blocks(self, points: np.ndarray) -> Iterator[Block]:
        for rows in self._in_rows(points, self.function.space.width):
            yield rows, ALL, _stacked(self._replayed, points[rows])

    def structure(self) -> Structure | None:
        with suppress(Exception):
            return Structure(self._nodes)
        return None

    def _replayed(self, point: np.ndarray) -> np.ndarray:
        space, action, shape = self.function.space, self._nodes[0], self._nodes[-1].shape
        given = point.astype(action.dtype).reshape(action.shape)
        if not space.axes:
            given = space.argument(point) if space.kind == "alternatives" else given.item()
        try:
            values = self._replay(given)
        except Exception:
            values = self.function(point)
            return values if shape[0] > 1 else values.sum(axis=0, keepdims=True)
        return np.asarray(values, dtype=np.float64).reshape(shape[0], -1)


class Terms(Evaluator):
    """The terms that a record shows the total to have, replayed on a block of items at a time."""

    def __init__(self, function: UserFunction, structure: Structure) -> None:
        super().__init__(function)
        self._structure, self._size = structure, function.source.weights.size
        self._kept: dict[range, Replay] = {}
        self._terms(item_blocks(function)[0])

    def means(self, points: np.ndarray, average: Callable) -> Iterator[Block]:
        return self.blocks(points, average)

    def blocks(self, points: np.ndarray, average: Callable | None = None) -> Iterator[Block]:
        step, ndim = max(1, CACHED_VALUES // self._size), self.function.source.weights.ndim
        for block in item_blocks(self.function) if len(points) else ():
            terms = self._terms(block)
            for part in np.array_split(block, max(1, len(block) // step)):
                items = slice(part[0], part[-1] + 1)
                replay = terms.sliced(~ndim, slice(part[0] - block[0], items.stop - block[0]))
                evaluate = partial(self._replayed, replay, items, average)
                for rows in [slice(0, None)] if average else self._in_rows(points, len(part)):
                    yield rows, items, _stacked(evaluate, points[rows])

    def called(self, points: np.ndarray) -> Iterator[np.ndarray]:
        # Calls on blocks of items need little memory, and will do if the record agrees with them.
        if len(blocks := item_blocks(self.function)) > 1 and len(self.function.space.axes) == 1:
            with suppress(Exception):
                yield sum(self._called_on(block, points) for block in blocks)  # type: ignore[misc]
        yield from super().called(points)

    def structure(self) -> Structure:
        return self._structure

    def of_item(self, item: int, point: np.ndarray, values: np.ndarray) -> np.ndarray:
        points = np.where(np.arange(len(point)) == item, values[:, None], point)
        replay = self._terms(range(item, item + 1))
        return _stacked(partial(self._replayed, replay, slice(item, item + 1), None), points)[:, 0]

    def _called_on(self, block: range, points: np.ndarray) -> np.ndarray:
        items, dim = slice(block.start, block.stop), self.function.space.items.name  # type: ignore[union-attr]
        return next(Calls(self.function.on_items(items, dim)).called(points[:, items]))

    def _terms(self, block: range) -> Replay:
        terms = self._kept.get(block) or self._structure.terms(block)
        if block.stop * self._size <= MAX_KEPT // 4:
            self._kept[block] = terms
        return terms

    def _replayed(
        self, replay: Replay, items: slice, average: Callable | None, point: np.ndarray
    ) -> np.ndarray:
        function, shape = self.function, self.function.source.weights.shape
        quantities = point[items].astype(self._structure.dtype).reshape(-1, *[1] * len(shape))
        early = replay.last_nonlinear.shape[1:] == shape and replay.last_nonlinear.function
        try:
            values = replay(quantities, average if early else None)
        except Exception:
            # A NaN that the function skips is refused by name, as a direct call shows it.
            if not np.isnan(total := function(point).sum(axis=0))[function.source.counted].any():
                raise UnconfirmedError(
                    f"The record of the {function.goal.word} does not hold for the action "
                    f"{function.space.describe(point)}. Pass `separable=False`."
                ) from None
            values, early = total.reshape(shape), False
        if average and early:
            return values.reshape(len(quantities), -1)
        if values.size < len(quantities) * self._size:
            values = np.broadcast_to(values, (len(quantities), *shape))
        values = np.asarray(values, dtype=np.float64).reshape(len(quantities), -1)
        return average(values) if average else values


def item_blocks(function: UserFunction) -> list[range]:
    items, step = range(function.space.width), max(1, BLOCK_VALUES // function.source.weights.size)
    return [items[start : start + step] for start in items[::step]]


def _stacked(evaluate: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        values = list(map(evaluate, points))
    return values[0][None] if len(values) == 1 else np.stack(values)
