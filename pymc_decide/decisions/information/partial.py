"""The value of learning some predictors before acting, in one scenario."""

from weakref import WeakKeyDictionary

import numpy as np

from pymc_decide._display.messages import listed
from pymc_decide._kernels.regression.policies import Policy, best_policy
from pymc_decide.decisions.actions.grids import feasible_grid
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.perfect import spanning_grid
from pymc_decide.decisions.problem import Problem, beyond
from pymc_decide.decisions.records import ScenarioResult
from pymc_decide.errors import InputError, SizeLimitError

MIN_DRAWS = 200
_MAX_GAINS = 2**26
_REFINEMENTS = 5
# The grid is refined around a quantity that more than this share of the draws pick.
_CROWDED = 0.04
# A spanning grid takes several passes over the draws, and serves every call on one decision.
_GRIDS: WeakKeyDictionary = WeakKeyDictionary()


class Learner:
    """Values what is learnt. Under ``by=`` each label acts on it, and their gains add up."""

    def __init__(self, problem: Problem, result: ScenarioResult) -> None:
        if (count := np.count_nonzero(result.weights)) < MIN_DRAWS:
            raise InputError(
                f"The decision rests on {count} draws, and a regression needs at least "
                f"{MIN_DRAWS}. Take more draws; some thousands are usual."
            )
        problem.require_unchanged()
        self.problem, self.result, self.draws = problem, result, problem.draws
        self._whole = None if result.by else _Choices(problem, result)

    def value(self, predictors: np.ndarray, what: str) -> tuple[float, float, bool]:
        """The value of ``predictors`` (predictors, draws, repeats), its error, and its verdict."""
        parts = (_Choices(part, self.result) for part in self.problem.parts())
        gains, fit_error, switches = np.zeros(self.draws.size), 0.0, []
        for choices in [self._whole] if self._whole else parts:
            policy = choices.policy(predictors)
            gains, fit_error = gains + policy.gains, fit_error + policy.fit_error
            switches.append(policy.shares.sum())
        summary = self.draws.mean(self.draws.by_draw(gains).rename(f"The gain from {what}"))
        # The chosen action looks too good on its own draws, so each switch from it is underpaid.
        bias = np.nan_to_num(self.result.optimism) * max(switches)
        return (
            float(np.maximum(summary["mean"].item(), 0.0)),
            float(np.hypot.reduce([summary["mcse"].item(), fit_error, bias])),
            self.result.reliable and bool(summary.coords.get("reliable", True)),
        )


class _Choices:
    """The actions among which a policy picks: alternatives, or a grid that is refined."""

    def __init__(self, problem: Problem, result: ScenarioResult) -> None:
        self.problem, self.result, self.draws = problem, result, problem.draws
        self._region = region = space if isinstance(space := problem.space, Region) else None
        if problem not in _GRIDS:
            _GRIDS[problem] = spanning_grid(problem, region) if region else space.all_points(np.inf)
        self._points = _GRIDS[problem]
        if len(self._points) * self.draws.size > _MAX_GAINS:
            raise SizeLimitError(
                f"A table of {len(self._points):,} actions by {self.draws.size:,} draws exceeds "
                f"the limit of {_MAX_GAINS:,} values. Keep the leading actions, or thin the draws."
            )

    def _policy(self, predictors: np.ndarray, points: np.ndarray) -> Policy:
        """Only the actions that ever beat the chosen one are regressed, after a column of 0."""
        problem, rows, beats = self.problem, [np.zeros((1, self.draws.size))], []
        for _, losses in problem.table.sweep(points):
            gains = 0 - beyond(losses, problem.losses)
            beats.append(gains.max(axis=1) > 0)
            rows.append(gains[beats[-1]])
        table, rivals = np.vstack(rows), np.flatnonzero(np.concatenate(beats))
        if (ruinous := np.isinf(table[1:]).any(axis=1)).any():
            raise InputError(
                f"The {self.result.word} is infinite on some draws for the actions "
                f"{listed(problem.space.labels_of(points[rivals[ruinous]]))}, and no "
                "regression can tell when they become safe. Give them a finite penalty, or leave "
                "them out of `decide`."
            )
        quantities = np.append(problem.solution.point, points[rivals]) if self._region else None
        table = np.ascontiguousarray(table.T)
        policy = best_policy(predictors, table, self.draws.weighting, quantities)
        return policy._replace(shares=np.bincount(rivals, policy.shares[1:], len(points)))

    def policy(self, predictors: np.ndarray) -> Policy:
        """Halve the steps of a grid where picks crowd, for as long as that adds value."""
        if (region := self._region) is None:
            return self._policy(predictors, self._points)
        grid, last = self._opening_grid(region), -np.inf
        for _ in range(_REFINEMENTS):
            policy = self._policy(predictors, grid)
            (value,), (error,) = self.problem.means(policy.gains[None])
            crowded = policy.shares > _CROWDED
            gaps = np.flatnonzero(crowded[:-1] | crowded[1:])
            finer = feasible_grid(region, grid, np.linspace(grid[gaps], grid[gaps + 1], 5))
            if value - last <= error / 4 < np.inf or len(finer) == len(grid):
                break
            grid, last = finer, value
        return policy

    def _opening_grid(self, region: Region) -> np.ndarray:
        """Single draws may all favour the extremes, while partial knowledge favours the middle."""
        optima, (chosen,) = self._points[:, 0], self.problem.solution.point
        # The optima are filled in only where they leave a gap, and most finely near the choice.
        ladder = np.ptp(optima) * 0.5 ** np.arange(1, 25)
        even = np.linspace(optima[0], optima[-1], 33)
        fill = np.concatenate([even, chosen - ladder, chosen + ladder])
        fill = fill[(fill > optima[0]) & (fill < optima[-1])]
        fill = fill[np.diff(optima)[np.searchsorted(optima, fill) - 1] > np.ptp(optima) / 32]
        (lower,), (upper,) = region.lower, region.upper
        outer = np.linspace(lower, upper, 17) if np.isfinite(upper - lower) else optima
        return feasible_grid(region, optima, fill, outer)
