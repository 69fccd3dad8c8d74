"""The quantities that are allowed. Here a point holds one float for each item, counted in packs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.optimize import NonlinearConstraint, approx_fprime

from pymc_decide._display.messages import listed
from pymc_decide._typing import ByLabel
from pymc_decide.decisions.actions.items import Indexes, by_item, labelled
from pymc_decide.decisions.actions.space import ActionSpace, Kind
from pymc_decide.errors import InfeasibleError, InputError

# Three items at 0.1 fit a budget of 0.3, although their floats sum to more.
ROUNDING = 1e-13
_EQUALITY = 1e-9
# The box is listed before the constraints thin it out, and must fit in memory.
_MAX_BOX, _MAX_BOX_VALUES = 10**6, 2 * 10**7
_REPAIR_STEPS = 12
_OVERSHOOT = 1e-3  # how far within a curve that moves in jumps a repair aims at first
_DESCRIBED = 8
Rows = int | slice | np.ndarray


@dataclass(frozen=True, eq=False)
class Region(ActionSpace):
    """Bounds, with ``floor <= matrix @ point <= ceiling`` and any nonlinear ``curves``.

    ``names`` has the name of each row that is a budget, and is empty for the others. ``stated``
    are the bounds without those that the rows imply. ``step`` is the size of each item's pack.
    """

    lower: np.ndarray
    upper: np.ndarray
    integer: bool
    axes: Indexes
    matrix: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    stated: np.ndarray
    curves: list[NonlinearConstraint] = field(default_factory=list)
    names: tuple[str, ...] = ()
    step: np.ndarray | None = None

    @classmethod
    def box(cls, lower: np.ndarray, upper: np.ndarray, integer: bool, axes: Indexes) -> Self:
        rows, empty = np.empty((0, len(lower))), np.empty(0)
        return cls(lower, upper, integer, axes, rows, empty, empty, np.array([lower, upper]))

    @property
    def constrained(self) -> bool:
        return bool(len(self.matrix) or self.curves)

    @property
    def anchor(self) -> np.ndarray:
        """The point within the bounds that is nearest to doing nothing."""
        return np.clip(0.0, self.lower, self.upper)

    @property
    def kind(self) -> Kind:
        return "items" if self.axes else "quantity"

    @property
    def levels(self) -> float:
        """The most values that any item can take."""
        return (self.upper - self.lower).max() + 1 if self.integer else np.inf

    @property
    def first_point(self) -> np.ndarray:
        return self.repair(self.anchor)

    @cached_property
    def _template(self) -> xr.DataArray:
        return labelled(self.lower, self.axes)

    def in_units(self, points: np.ndarray) -> np.ndarray:
        """The user's quantities."""
        return points if self.step is None else np.rint(points * self.step)

    def argument(self, point: np.ndarray) -> float | xr.DataArray:
        values = self.in_units(point).astype(np.int64 if self.integer else np.float64)
        if not self.axes:
            return values.item()
        return self._template.copy(False, values.reshape(self._template.shape))

    def labels_of(self, points: np.ndarray) -> pd.Index:
        values = self.in_units(points)[:, 0]
        return pd.Index(values.astype(np.int64 if self.integer else float), name="action")

    def describe(self, point: np.ndarray) -> str:
        return self._listed([f"{x:.10g}" for x in self.in_units(point)[:_DESCRIBED]])

    def _listed(self, values: list[str]) -> str:
        if self.items is None:
            return values[0]
        pairs = [f"{label}: {x}" for label, x in zip(self.items[:_DESCRIBED], values, strict=True)]
        return "{" + ", ".join(pairs + ["…"] * (self.width > len(pairs))) + "}"

    def locate(self, action: ByLabel, what: str) -> np.ndarray:
        point = by_item(action, self.axes, what)
        if not np.isfinite(point).all() or (self.integer and (point % 1).any()):
            kind, given = "whole" if self.integer else "finite", replace(self, step=None)
            raise InputError(f"{what} is {given.describe(point)}, but it must hold {kind} numbers.")
        return point if self.step is None else point / self.step

    def all_points(self, limit: float) -> np.ndarray | None:
        counts = self.upper - self.lower + 1
        size = math.prod(counts.tolist()) if self.integer else np.inf
        if size > min(
            _MAX_BOX if self.constrained else limit, max(1, _MAX_BOX_VALUES / self.width)
        ):
            return None
        moving = np.flatnonzero(counts > 1)
        points = np.tile(self.lower, (int(size), 1))
        points[:, moving] += np.indices(counts[moving].astype(int)).reshape(-1, len(points)).T
        points = points[self.feasible(points)]
        return points if len(points) <= limit else None

    def scattered(self, reach: float) -> np.ndarray:
        window = self.window(reach)
        points = np.random.default_rng(0).uniform(window.lower, window.upper, (2, self.width))
        # The second is at a smaller scale, in case the bounds are far too wide.
        return self.snap(self.anchor + (points - self.anchor) / [[1], [4]])

    def rivals(self, point: np.ndarray, scores: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A small step down and one up. Several items step at once, whatever the constraints."""
        points = self.around(point, 1 if self.integer else (np.abs(point).max() or 1) / 1000)
        return points[(points != point).any(axis=1) & (self.feasible(points) | (self.width > 1))]

    def spent(self, points: np.ndarray) -> np.ndarray:
        """What points, along the last axis, use of each linear constraint."""
        return points @ self.matrix.T

    def _scale(self, points: np.ndarray) -> np.ndarray:
        """The size by which to measure rounding in `spent`."""
        return np.abs(points) @ np.abs(self.matrix).T

    def spent_beyond(self, grid: np.ndarray, base: np.ndarray, rows: Rows) -> np.ndarray:
        """What each entry of a grid uses of some constraints, over its item's entry in ``base``."""
        return self.matrix[rows, None] * (grid - base)

    def spent_by_item(self, point: np.ndarray) -> np.ndarray:
        return self.matrix * point

    def permitted(self, grid: np.ndarray) -> np.ndarray:
        """A grid within the bounds, without the entries that are ruled out item by item."""
        return grid

    def take(self, positions: slice | np.ndarray) -> "Region":
        """Some of the items, without the constraints that tie them to the others."""
        assert self.items is not None
        items = self.items[positions]
        items.name = self.items.name  # A MultiIndex loses its name when it is sliced.
        return self.on(positions, {items.name: items})

    def on(self, positions: slice | np.ndarray, axes: Indexes) -> "Region":
        box = Region.box(self.lower[positions], self.upper[positions], self.integer, axes)
        return replace(box, step=None if self.step is None else self.step[positions])

    def within(self, lower: ArrayLike, upper: ArrayLike) -> Self:
        """The same region with further bounds."""
        stated = np.array([np.maximum(self.stated[0], lower), np.minimum(self.stated[1], upper)])
        lower, upper = np.maximum(self.lower, lower), np.minimum(self.upper, upper)
        return replace(self, lower=lower, upper=upper, stated=stated)

    def snap(self, points: np.ndarray) -> np.ndarray:
        return np.clip(np.rint(points) if self.integer else points, self.lower, self.upper)

    def around(self, point: np.ndarray, step: np.ndarray | float) -> np.ndarray:
        """The grid of one step down and one up."""
        return self.snap(np.stack([point - step, point + step]))

    def feasible(self, points: np.ndarray) -> np.ndarray:
        spent, scale = self.spent(points), self._scale(points)
        good = _within(spent, self.floor, self.ceiling, scale).all(axis=1)
        for curve in self.curves:
            for row in np.flatnonzero(good):
                value = _curve_at(curve, points[row])
                # A curve that must equal 0 has no size of its own to measure rounding by.
                size = np.where(np.equal(curve.lb, curve.ub) & np.equal(curve.ub, 0), 1, abs(value))
                good[row] = _within(value, curve.lb, curve.ub, size).all()
        return good

    def allows(self, point: np.ndarray) -> bool:
        return bool(self.feasible(point[None])[0])

    def usage(self, point: np.ndarray) -> np.ndarray:
        """The value of every constraint, linear ones first."""
        curves = [_curve_at(curve, point) for curve in self.curves]
        return np.concatenate([self.spent(point), *curves])

    def limits(self, point: np.ndarray) -> np.ndarray:
        """The lowest and highest `usage` allowed."""
        pairs = [np.broadcast_arrays(c.lb, c.ub, _curve_at(c, point))[:2] for c in self.curves]
        return np.hstack([[self.floor, self.ceiling], *pairs])

    def jumps(self, point: np.ndarray) -> np.ndarray:
        """Which entries of `usage` move in jumps."""
        rough = [bool(c.finite_diff_rel_step) for c in self.curves for _ in _curve_at(c, point)]
        return np.array([False] * len(self.matrix) + rough)

    def slopes(self, point: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The Jacobian of `usage`, by differences that stay within the bounds."""
        rows = [self.matrix]
        for curve in self.curves:
            if (share := curve.finite_diff_rel_step) is None:
                step = 1e-7 * np.where(point + 1e-7 * scale > self.upper, -scale, scale)
                rows.append(approx_fprime(point, curve.fun, step))
                continue
            # A curve that moves in jumps asks for long steps.
            moves = np.diag(share * np.maximum(np.abs(point), np.minimum(scale, np.ptp(point))))
            down, up = self.around(point, moves)
            pairs = zip(down, up, strict=True)
            rises = np.array([_curve_at(curve, b) - _curve_at(curve, a) for a, b in pairs])
            rows.append(rises.T / (np.diag(up - down) + 1e-300))
        return np.vstack(rows)

    def repair(self, point: np.ndarray) -> np.ndarray:
        """Move a real point by least squares onto the constraints it breaks; this can fail."""
        point = self.snap(point)
        if self.integer or not self.constrained:
            return point
        floor, ceiling = self.limits(point)
        width = np.nan_to_num(self.upper - self.lower, posinf=1)
        scale = np.maximum(np.abs(point), 1e-6 * width) + 1e-300
        held = np.zeros(len(floor), dtype=bool)
        jumps = self.jumps(point)
        for turn in range(_REPAIR_STEPS):
            usage = self.usage(point)
            broken = (usage < floor) | (usage > ceiling)
            if not np.isfinite(usage).all() or not broken.any():
                break
            if not (broken & (floor < ceiling)).any() and self.allows(point):
                break
            held |= broken | (floor == ceiling)
            slopes = self.slopes(point, scale)
            inside = np.minimum(ROUNDING / 10 * np.abs(slopes) @ np.abs(point), ceiling - floor)
            if not slopes[broken].any():
                break
            inside += jumps * _OVERSHOOT * 2**turn
            wanted = np.clip(usage, floor + inside, ceiling - inside) - usage
            norms = np.abs(slopes * scale).max(axis=1, keepdims=True) + 1e-300
            system, wanted = (slopes * scale / norms)[held], (wanted / norms[:, 0])[held]
            step = np.linalg.lstsq(system, wanted)[0]
            loose = np.where(step < 0, point > self.lower, point < self.upper)
            point = self.snap(point + scale * loose * np.linalg.lstsq(system * loose, wanted)[0])
        return point

    def room(self, point: np.ndarray) -> np.ndarray:
        """How low and how high each item can go under the linear constraints, the others held."""
        usage = self.matrix @ point
        others = usage[:, None] - self.matrix * point
        return self._bounds_given(others, others, np.abs(usage))

    def tightened(self) -> Self:
        """The same region, with the bounds that the linear constraints imply."""
        region = self
        for _ in range(3):
            with np.errstate(invalid="ignore"):
                ends = np.stack([self.matrix * region.lower, self.matrix * region.upper])
            ends[np.isnan(ends)] = 0
            least, most = _others(ends.min(axis=0), -np.inf), _others(ends.max(axis=0), np.inf)
            scale = np.abs(np.where(np.isfinite(ends), ends, 0)).min(axis=0).sum(axis=1)
            lower, upper = region._bounds_given(least, most, scale)
            if (crossed := lower - upper > _EQUALITY * np.abs(lower) * (not self.integer)).any():
                where = "" if self.items is None else f" for {listed(self.items[crossed])}"
                raise InfeasibleError(
                    f"No action is feasible: the bounds and constraints leave no value{where}. "
                    "Raise the budget, or relax a bound or a constraint."
                )
            lower = np.minimum(lower, self.upper)
            region = replace(region, lower=lower, upper=np.maximum(lower, upper))
        return region

    def _bounds_given(self, least: np.ndarray, most: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Bounds on each item when the others use between ``least`` and ``most`` of each row."""
        ceiling, floor = self.ceiling, self.floor
        if self.integer:
            ceiling = ceiling + ROUNDING * np.maximum(scale, np.abs(ceiling))
            floor = floor - ROUNDING * np.maximum(scale, np.abs(floor))
        with np.errstate(divide="ignore", invalid="ignore"):
            high = (ceiling[:, None] - least) / self.matrix
            low = (floor[:, None] - most) / self.matrix
        low, high = np.where(self.matrix > 0, [low, high], [high, low])
        lower = np.vstack([self.lower, np.where(self.matrix == 0, -np.inf, low)]).max(axis=0)
        upper = np.vstack([self.upper, np.where(self.matrix == 0, np.inf, high)]).min(axis=0)
        return np.array([np.ceil(lower), np.floor(upper)] if self.integer else [lower, upper]) + 0.0

    def window(self, reach: float) -> Self:
        """The same region with each infinite bound moved to ``reach`` from the anchor."""
        lower = np.where(np.isfinite(self.lower), self.lower, self.anchor - np.ceil(reach))
        upper = np.where(np.isfinite(self.upper), self.upper, self.anchor + np.ceil(reach))
        return replace(self, lower=lower, upper=upper)


def _curve_at(curve: NonlinearConstraint, point: np.ndarray) -> np.ndarray:
    value = np.ravel(curve.fun(point.copy()))
    if not {np.size(curve.lb), np.size(curve.ub)} <= {1, value.size}:
        raise InputError(
            f"A NonlinearConstraint gives {value.size} values, which its `lb` and `ub` do not "
            "match. Give one limit for all, or one for each."
        )
    return value


def _within(
    value: np.ndarray, floor: ArrayLike, ceiling: ArrayLike, scale: np.ndarray
) -> np.ndarray:
    slack = np.where(np.equal(floor, ceiling), _EQUALITY, ROUNDING) * scale
    return (value >= floor - slack) & (value <= ceiling + slack)


def _others(terms: np.ndarray, infinity: float) -> np.ndarray:
    """For each term, the sum of the others in its row."""
    endless = np.isinf(terms)
    finite = np.where(endless, 0, terms)
    sums = finite.sum(axis=1, keepdims=True) - finite
    return np.where(endless.sum(axis=1, keepdims=True) > endless, infinity, sums)
