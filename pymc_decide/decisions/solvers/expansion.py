"""The losses near a point: exact slopes on every draw, and a curvature from a few of them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from pymc_decide._kernels.quadratic import Rows, minimise
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.objective.smooth import Graph
from pymc_decide.decisions.risk import Criterion

_DIFFERENCE = 1e-6
_BLOCK = 2**22
# Under CVaR, so many draws on each side of the threshold may cross it in a first solution.
_NEAR = 100


class Step(NamedTuple):
    """The best move, and its multipliers: ``weights`` on the draws, ``prices`` of the rows."""

    move: np.ndarray
    weights: np.ndarray
    prices: np.ndarray


@dataclass(frozen=True, eq=False)
class Expansion:
    """``size`` is a long move for each item. ``weights`` are those that make the score a mean."""

    point: np.ndarray
    losses: np.ndarray
    slopes: np.ndarray  # draws by items
    size: np.ndarray
    weights: np.ndarray
    curvature: np.ndarray

    def linear(self, points: np.ndarray) -> np.ndarray:
        return self.losses + (points - self.point) @ self.slopes.T

    def regrets_alone(self, grid: np.ndarray) -> np.ndarray:
        moves = grid - self.point
        return moves * (self.weights @ self.slopes + np.diag(self.curvature) * moves / 2)

    def measured(self, graph: Graph, region: Region, count: int) -> Self:
        """With the curvature from differences of the slopes on ``count`` draws, made positive."""
        rows, point = spread_rows(self.weights, count), self.point
        few, free = graph.on(rows), np.flatnonzero(region.upper > region.lower)
        steps = _DIFFERENCE * (np.abs(point - region.anchor) + self.size / 100)
        steps = np.where(point + steps > region.upper, -steps, steps)
        base, curvature = self.slopes[rows].mean(axis=0), np.zeros((len(point), len(point)))
        for items in np.array_split(free, 1 + len(free) * len(point) * len(rows) // _BLOCK):
            moved = point + (items[:, None] == np.arange(len(point))) * steps
            curvature[items] = (few.slopes(moved)[1].mean(axis=1) - base) / steps[items, None]
        # An item whose effect is unusually small on these draws has too little curvature there.
        with np.errstate(invalid="ignore", divide="ignore"):
            ratio = (self.weights @ np.abs(self.slopes)) / np.abs(self.slopes[rows]).mean(axis=0)
        ratio = np.sqrt(np.nan_to_num(ratio, nan=1).clip(0.5, 2)) * (region.upper > region.lower)
        curvature = np.nan_to_num(curvature + curvature.T, posinf=0, neginf=0) / 2
        return replace(self, curvature=_positive(curvature * np.outer(ratio, ratio), self.size))

    def updated(self, before: "Expansion") -> Self:
        """With Powell's damped BFGS update, for the move that has led here."""
        move, change = self.point - before.point, self.weights @ (self.slopes - before.slopes)
        expected = self.curvature @ move
        if not (bend := move @ expected) > 0:
            return self
        if (seen := move @ change) < 0.2 * bend:
            change = expected + 0.8 * bend / (bend - seen) * (change - expected)
        update = np.outer(change, change / (move @ change)) - np.outer(expected, expected / bend)
        return replace(self, curvature=self.curvature + update)

    def best_step(self, criterion: Criterion, region: Region, limits: np.ndarray) -> Step:
        """Minimise the criterion of `linear` plus the curvature, for moves within ``limits``."""
        free = np.flatnonzero(limits[1] > limits[0])
        diagonal, gross = np.diag(self.curvature), criterion.weights @ np.abs(self.slopes)
        size = np.abs(limits).max(axis=0)
        # Where the curvature is far greater than the slope, only a short move is of interest.
        with np.errstate(over="ignore"):
            size = np.clip(100 * gross / (diagonal + 1e-300), size / 1000, size)[free]
        unit = np.mean(gross[free] * size + diagonal[free] * size**2) or 1.0
        slopes, matrix = self.slopes[:, free] * (size / unit), region.matrix[:, free] * size
        norms = np.abs(matrix).max(axis=1, initial=0)
        floor, ceiling = np.array([region.floor, region.ceiling]) - region.spent(self.point)
        equal = (floor == ceiling) & (norms > 0)
        sides = np.array([[-1.0], [1.0]]) * (np.isfinite([floor, ceiling]) & ~equal & (norms > 0))
        side, row = np.nonzero(sides)
        factors = sides[side, row] / norms[row]
        tail = int(not criterion.neutral)  # The threshold of the CVaR is one more variable.
        curvature = self.curvature[np.ix_(free, free)] * np.outer(size, size / unit)
        curvature, matrix = np.pad(curvature, (0, tail)), np.pad(matrix, ((0, 0), (0, tail)))
        ends = np.where(side, ceiling[row], floor[row])
        below = Rows(matrix[row] * factors[:, None], ends * factors)
        level = Rows(matrix[equal] / norms[equal, None], floor[equal] / norms[equal])

        bounds, caps = limits[:, free] / size, criterion.weights / criterion.worst
        above, near = np.ones(len(caps), dtype=bool), np.zeros(len(caps), dtype=bool)
        excess = self.losses
        if tail:
            excess = (self.losses - criterion.threshold(self.losses[None])) / unit
            above = excess > 0
            for group in (above & (caps > 0), ~above & (caps > 0)):
                order = np.flatnonzero(group)[np.argsort(np.abs(excess[group]))]
                near[order[: _NEAR + len(free)]] = True
            reach = 2 * (np.abs(slopes) @ np.abs(bounds).max(axis=0)).max() + 1
            bounds = np.column_stack([bounds, [-reach, reach]])
            slopes = np.column_stack([slopes, -np.ones(len(caps))])
            excess = excess.clip(-3 * reach, 3 * reach)
        while True:
            weights = caps * (above & ~near)
            slope = weights @ slopes + np.append(np.zeros(len(free)), [1] * tail)
            hinges = Rows(slopes[near], -excess[near])
            found = minimise(curvature, slope, bounds, below, level, hinges, caps[near])
            crossed = ((excess + slopes @ found.x > 0) != above) & ~near & (caps > 0)
            if not (tail and crossed.any()):
                break
            near |= (np.abs(excess) <= np.abs(excess[crossed]).max()) & (caps > 0)
        move, weights[near] = np.zeros(len(self.point)), found.hinges
        move[free] = found.x[: len(free)] * size
        prices = np.bincount(row, found.below * factors, len(norms)).astype(float)
        prices[equal] = found.equal / norms[equal]
        return Step(np.clip(move, *limits), weights, prices * unit)

    def residual(self, step: Step, criterion: Criterion, region: Region) -> float:
        """How far the conditions of Karush, Kuhn and Tucker are from holding, as a share.

        For each item it is what a long move would gain at these multipliers, over the size of the
        terms that balance there. Unused room in a priced constraint counts as well.
        """
        point, size, free = self.point, self.size, region.upper > region.lower
        reduced = step.weights @ self.slopes + step.prices @ region.matrix
        room = np.minimum(np.where(reduced > 0, point - region.lower, region.upper - point), size)
        terms = step.weights @ np.abs(self.slopes) + np.abs(step.prices) @ np.abs(region.matrix)
        stakes = (terms + np.diag(self.curvature) * size / 10) * size * free
        if not stakes.any():
            return 0.0
        limits = np.where(step.prices > 0, region.ceiling, region.floor)
        unused = np.where(step.prices == 0, 0, limits - region.spent(point))
        score = criterion.score(self.losses[None])[0]
        # The weights add up to 1 only nearly, which must not multiply the level of the losses.
        gap = np.abs(step.prices * unused).sum() + step.weights @ (score - self.losses)
        return max(
            (np.abs(reduced) * room / (stakes + 1e-5 * stakes.max())).max(), gap / stakes.sum()
        )


def spread_rows(weights: np.ndarray, count: int) -> np.ndarray:
    """Draws at even steps through the weight."""
    totals = np.cumsum(weights)
    return np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1])


def _positive(matrix: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The same with the absolute values of its eigenvalues, in units that balance its rows."""
    scale = np.sqrt(np.abs(matrix * np.outer(size, size)).max(axis=0)) / size
    scale[scale == 0] = 1e-150
    balanced = matrix / scale / scale[:, None]
    balanced.flat[:: len(size) + 1] += 1e-6
    with suppress(linalg.LinAlgError):
        linalg.cholesky(balanced, check_finite=False)
        return balanced * np.outer(scale, scale)
    values, vectors = linalg.eigh(balanced, check_finite=False, driver="evd")
    return (vectors * np.abs(values).clip(1e-6)) @ vectors.T * np.outer(scale, scale)
