"""The function's values from a graph, with their exact slopes on each draw."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from pymc_decide._draws.draws import Draws
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.objective.evaluators import ALL, Block, Evaluator, UnconfirmedError
from pymc_decide.decisions.objective.function import UserFunction

if TYPE_CHECKING:
    from pymc_decide._model.simulate.gradients import Run, SmoothTotal
    from pymc_decide._model.simulate.intervention import Controlled

MAX_SMOOTH_ITEMS, MAX_SLOPES = 3000, 50_000_000
# Without a model, so few quantities are searched sooner than PyTensor is imported.
_FEW_ITEMS = 20
# At exactly 0 a power can have an infinite slope, which would spread as NaN to the other items.
_NEARLY_ZERO = 1e-150
_ROWS = 2**22  # values of actions that are laid out at a time
# A graph's arithmetic is rearranged, and where terms cancel its rounding differs.
_AGREEMENT = 1e-8
_ERRORS = 6  # by which simulated noise may miss its mean


@dataclass
class Graphs:
    """Makes the graph once for all scenarios and totals, if it can be made."""

    model: "Controlled | None"
    neutral: bool
    _tried: bool = False
    _made: "tuple[SmoothTotal, dict[Hashable, str]] | None" = None

    def evaluator(self, function: UserFunction, draws: Draws, reach: float) -> "Graph | None":
        space = function.space
        if not isinstance(space, Region) or space.integer or function.kept or function.integers:
            return None
        large = space.width > MAX_SMOOTH_ITEMS or space.width * draws.size > MAX_SLOPES
        few = self.model is None and (space.width <= _FEW_ITEMS or space.curves)
        if large or few or (self._tried and not self._made):
            return None
        self._tried = True
        with suppress(Exception), np.errstate(all="ignore"):
            # PyTensor takes seconds to import.
            from pymc_decide.decisions.objective.symbolic import smooth_total

            total, stored = self._made or smooth_total(function, self.model, self.neutral)
            inputs = dict(self.model.points(draws)) if self.model else {}
            data = function.source.stored()
            inputs |= {key: _by_draw(data[name], function) for name, key in stored.items()}
            rows, start = np.arange(draws.size), space.first_point
            if total.noises and not total.is_averaged:
                inputs |= _noises(total, function, start)
                inputs |= total.random_numbers(inputs, start, rows)
            graph = Graph(function, total, inputs, rows)
            for point in () if self._made else space.scattered(reach):
                graph.confirm(space.repair(point))
            self._made = total, stored
            return graph
        return None


@dataclass(eq=False)
class Graph(Evaluator):
    """``rows`` are the draws that it stands for; ``inputs`` hold all of them."""

    total: "SmoothTotal"
    inputs: dict[str, np.ndarray]
    rows: np.ndarray

    def on(self, rows: np.ndarray) -> "Graph":
        """The same on some of the draws, which all count."""
        source = replace(self.function.source, weights=xr.DataArray(np.ones(len(rows))))
        return replace(self, function=replace(self.function, source=source), rows=self.rows[rows])

    def blocks(self, points: np.ndarray) -> Iterator[Block]:
        step = max(1, _ROWS // points.shape[1] // len(self.rows))
        for start in range(0, len(points), step):
            (values,) = self._at(self.total.alone, points[rows := slice(start, start + step)])
            yield rows, ALL, values[:, None]

    def slopes(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Losses (points, draws), and their slopes (points, draws, items)."""
        points, source = np.where(points == 0, _NEARLY_ZERO, points), self.function.source
        values, slopes = (
            x * self.function.goal.sign for x in self._at(self.total.with_gradient, points)
        )
        values[:, source.ignored], slopes[:, source.ignored] = 0, 0
        return values, slopes

    def confirm(self, point: np.ndarray) -> np.ndarray:
        """The graph's total, if a direct call gives the same for the same noise."""
        function, total, counted = self.function, self.total, self.function.source.counted
        called = function(point, twice=True).sum(axis=0)
        values = own = total.alone(self.inputs, point, self.rows)[0]
        if total.is_averaged:
            noises = _noises(total, function, point)
            (own,) = total.given_noise(self.inputs | noises, point, self.rows)
        margin = _AGREEMENT * np.abs(called[counted & np.isfinite(called)]).max(initial=0)
        with np.errstate(invalid="ignore"):
            noise = (own - values)[counted]
            centred = not abs(noise.sum()) > _ERRORS * np.linalg.norm(noise) + margin * len(noise)
        if not (centred and np.allclose(own[counted], called[counted], 0, margin)):
            raise UnconfirmedError(str(function.refuse_noise(point)))
        return values if total.is_averaged else called

    def _at(self, run: "Run", points: np.ndarray) -> list[np.ndarray]:
        count, size = len(points), len(self.rows)
        actions = points if count == 1 else np.repeat(points, size, axis=0)
        results = run(self.inputs, actions, np.tile(self.rows, count))
        return [x.reshape(count, size, *x.shape[1:]) for x in results]


def _noises(total: "SmoothTotal", function: UserFunction, point: np.ndarray) -> dict:
    outcomes = function.source.outcomes(function.space.argument(point))
    return {name: _by_draw(outcomes[name], function) for name in total.noises}


def _by_draw(array: xr.DataArray, function: UserFunction) -> np.ndarray:
    weights = function.source.weights
    own = {dim: size for dim, size in array.sizes.items() if dim not in weights.dims}
    values = array.variable.set_dims({**weights.sizes, **own}).values
    return np.ascontiguousarray(values).reshape(weights.size, *own.values())
