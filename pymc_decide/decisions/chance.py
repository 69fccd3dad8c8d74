"""`Chance`: the actions under which an event is probable enough."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import NonlinearConstraint
from scipy.special import ndtri

from pymc_decide._display.messages import describe_labels, listed
from pymc_decide._draws.labels import labels_at
from pymc_decide.decisions.actions.assignments import Assignments
from pymc_decide.decisions.actions.finite import Alternatives
from pymc_decide.decisions.actions.grids import all_levels, opening_grid, reach_of
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.actions.space import ActionSpace
from pymc_decide.decisions.objective.evaluators import Calls, Evaluator, Replays
from pymc_decide.decisions.objective.function import UserFunction, alike
from pymc_decide.decisions.objective.routes import first_look, recorded, seems_separable
from pymc_decide.decisions.objective.segments import for_all_labels
from pymc_decide.decisions.objective.structure import Structure
from pymc_decide.errors import InfeasibleError, InputError

# Weights that add up to the level exactly may round to less.
_ROUNDING = 1e-11
_MAX_LEVELS, _FEW_POINTS, _BISECTIONS = 2000, 1000, 36
# A probability moves in jumps, so its slopes are taken over this share of each quantity.
_LONG_STEP = 0.04


class _Reading(NamedTuple):
    """``owners`` has the one item that each label depends on, if that is ``known`` or guessed."""

    evaluator: Evaluator
    typical: np.ndarray
    owners: np.ndarray | None = None
    known: bool = False


@dataclass(frozen=True, eq=False)
class Event:
    """One `Chance` under several sets of ``weights``, which share its evaluations."""

    function: UserFunction
    at_least: float
    name: str
    weights: np.ndarray  # draws by sets
    declared: bool = False  # each label's event depends on its own quantity alone
    _known: dict[bytes, np.ndarray] = field(default_factory=dict)

    def under(self, weights: np.ndarray) -> Self:
        event = replace(self, weights=weights[:, None], _known={})
        if self.function.space.kind != "segments":
            vars(event)["_reading"] = self._reading
        return event

    @property
    def names(self) -> list[str]:
        if not (kept := self.function.kept):
            return [self.name]
        count = np.prod([len(index) for index in kept.values()])
        return [f"{self.name}, {describe_labels(labels_at(at, kept))}" for at in range(count)]

    def happens(self, point: np.ndarray) -> np.ndarray:
        """0 or 1 for each label and draw, from a direct call."""
        return _checked(self.function, point, self.function(point, twice=True))

    def probabilities(self, point: np.ndarray) -> np.ndarray:
        """By label and set of weights."""
        if self.function.space.kind == "segments":
            return self._by_alternative[point.astype(int), np.arange(len(point))]
        if (key := point.tobytes()) not in self._known:
            _, _, (values,) = next(self._reading.evaluator.blocks(point[None]))
            self._known[key] = _checked(self.function, point, values) @ self.weights
        return self._known[key]

    def is_met(self, point: np.ndarray) -> bool:
        return bool(self._enough(self.happens(point) @ self.weights[:, 0]).all())

    def restrict(self, space: ActionSpace, which: int, plainly: bool) -> tuple[ActionSpace, bool]:
        """What is allowed under one set of weights, and whether it is known to be all of that."""
        if isinstance(space, Assignments):
            allowed = space.allowed & self._enough(self._by_alternative[..., which])
            self._require(allowed.any(axis=0), space)
            return replace(space, allowed=allowed), True
        if isinstance(space, Alternatives):
            allowed = space.allowed.copy()
            allowed[allowed] = [self._holds(point, which).all() for point in space.points]
            self._require(allowed.any(keepdims=True), space)
            return replace(space, allowed=allowed), True
        assert isinstance(space, Region)
        if not plainly and (narrowed := self._as_bounds(space, which)):
            return narrowed
        curve = NonlinearConstraint(
            lambda point: _probit(self.probabilities(point)[:, which]),
            _probit(self.at_least - _ROUNDING),
            np.inf,
            finite_diff_rel_step=_LONG_STEP,
        )
        return replace(space, curves=[*space.curves, curve]), True

    def _as_bounds(self, region: Region, which: int) -> tuple[Region, bool] | None:
        """Where each label depends on one item, which is allowed a single range."""
        _, typical, owners, known = self._reading
        listed_all = region.levels <= _MAX_LEVELS
        exact = known and listed_all
        if owners is None or (not exact and region.all_points(_FEW_POINTS) is not None):
            return None

        def holds(point: np.ndarray) -> np.ndarray:
            return np.bincount(owners, ~self._holds(point, which), region.width) == 0

        window = region.window(reach_of(typical))
        fine = region.width == 1
        grid = all_levels(region) if listed_all else opening_grid(window, typical, fine)
        good = np.array(list(map(holds, grid)))
        if exact:
            self._require(good.any(axis=0), region)
        rows = np.array([good.argmax(axis=0), len(grid) - 1 - good[::-1].argmax(axis=0)])
        if (good.sum(axis=0) != rows[1] - rows[0] + 1).any():
            return None
        inside = np.take_along_axis(grid, rows, 0)
        outside = np.take_along_axis(grid, np.clip(rows + np.c_[[-1, 1]], 0, len(grid) - 1), 0)
        endless = inside == outside
        for side in (0, 1):
            for _ in range(64 if region.integer else _BISECTIONS):
                if (np.abs(inside[side] - outside[side]) <= region.integer).all():
                    break
                ok = holds(middle := region.snap((inside[side] + outside[side]) / 2))
                inside[side, ok], outside[side, ~ok] = middle[ok], middle[~ok]
        return region.within(*np.where(endless, [[-np.inf], [np.inf]], inside)).tightened(), exact

    @cached_property
    def _reading(self) -> _Reading:
        function, space = self.function, self.function.space
        reach = reach_of(typical := first_look(function))
        reading, count = _Reading(Calls(function, by_item=True), typical), len(self.names)
        if not isinstance(space, Region):
            return reading
        points = np.vstack([space.scattered(reach), space.first_point])
        if record := recorded(function, reach):
            replays = Replays(function, record.values)
            if all(alike(next(replays.blocks(x[None]))[2][0], function(x)) for x in points):
                reading = reading._replace(evaluator=replays)
                with suppress(Exception):
                    if (owners := Structure(record.values).items_by_row()) is not None:
                        return reading._replace(owners=owners, known=True)
        if space.width == 1:
            return reading._replace(owners=np.zeros(count, int), known=True)
        by_item = list(function.kept or ()) == list(space.axes) and count == space.width
        if by_item and seems_separable(function, space.window(reach)):
            return reading._replace(owners=np.arange(count), known=self.declared)
        return reading

    @cached_property
    def _by_alternative(self) -> np.ndarray:
        alone = for_all_labels(self.function)
        points = alone.space.points  # type: ignore[attr-defined]
        return np.array([_checked(alone, x, alone(x, True)) @ self.weights for x in points])

    def _holds(self, point: np.ndarray, which: int) -> np.ndarray:
        return self._enough(self.probabilities(point)[:, which])

    def _enough(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities >= self.at_least - _ROUNDING

    def _require(self, possible: np.ndarray, space: ActionSpace) -> None:
        if not possible.all():
            where = "" if space.items is None else f" for {listed(space.items[~possible])}"
            raise InfeasibleError(
                f"No action gives the event a probability of {self.at_least:.4g}{where}. Lower "
                "`at_least`, raise the budget, or widen the bounds."
            )


def allowed_by(
    events: Sequence[Event], space: ActionSpace, which: int = 0, plainly: bool = False
) -> tuple[ActionSpace, bool]:
    """`Event.restrict` by each. ``plainly`` tests each action, and derives no bounds."""
    exact = True
    for event in events:
        space, known = event.restrict(space, which, plainly)
        exact &= known
    return space, exact


def _checked(function: UserFunction, point: np.ndarray, values: np.ndarray) -> np.ndarray:
    if not np.isnan(values.sum()):
        return values
    if np.isnan(values[:, function.source.counted]).any():
        raise InputError(
            f"The event passes over NaN for the action {function.space.describe(point)}. "
            "Define it there. A sum or mean may do so only with `skipna=True`."
        )
    return np.nan_to_num(values)


def _probit(probability: np.ndarray | float) -> np.ndarray:
    """A scale on which a tail probability is nearly linear in the quantities."""
    return ndtri(1e-5 + (1 - 2e-5) * probability)
