"""The numbers that take the user's function again, worked out when first asked for and kept."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd

from pymc_decide.decisions.actions.grids import feasible_grid
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.objective.evaluators import Differences
from pymc_decide.decisions.perfect import perfect_information
from pymc_decide.decisions.problem import Problem
from pymc_decide.decisions.records import ScenarioResult
from pymc_decide.errors import DecideError, InputError, UnsupportedModelError

REOPENED = "{} needs your function, which a saved decision does not hold. Call `decide` again."
# A curve has so many points, and is so many times as wide as the near-optimal range.
_CURVE_POINTS, _CURVE_WIDTH = 101, 5


class Later:
    """A decision from a file has no ``problem``, and only what was ``known`` when it was saved."""

    def __init__(self, result: ScenarioResult, problem: Problem | None, known: Mapping) -> None:
        vars(self).update(known)
        self.result, self.problem = result, problem

    def _problem_for(self, name: str) -> Problem:
        if self.problem is None:
            raise InputError(REOPENED.format(f"Its {name}") + " Ask for it before you save.")
        self.problem.require_unchanged()
        return self.problem

    @cached_property
    def evpi(self) -> tuple[float, float]:
        """With its error."""
        require_valuable(result := self.result)
        if result.kind == "alternatives":
            return float(result.row["regret"]), float(result.row["regret_mcse"])
        return perfect_information(self._problem_for("evpi").realised)

    @cached_property
    def curve(self) -> pd.Series:
        """The value of a single quantity around its best."""
        problem, result = self._problem_for("curve"), self.result
        region = problem.space
        assert isinstance(region, Region)
        step = 1 if region.step is None else region.step[0]
        best, lower, upper = result.row.iloc[:3] / step
        widths = [width for width in (best - lower, upper - best) if np.isfinite(width)]
        reach = _CURVE_WIDTH * max([*widths, region.integer]) or abs(best) / 10 or 1
        if result.gain is not None:
            reach = max(reach, 1.2 * abs(np.asarray(result.gain.baseline).item() / step - best))
        ends = region.snap(np.array([best - reach, best + reach]))
        grid = feasible_grid(region, np.linspace(ends[0], ends[1], _CURVE_POINTS), np.array(best))
        values = result.sign * problem.objective.scores(grid)
        return pd.Series(values, region.labels_of(grid), name="value")

    @cached_property
    def contributions(self) -> np.ndarray:
        """Rows of each item's expected outcome and its error; NaN if only a total is known."""
        if "value" in (result := self.result).table:
            return result.rows[["value", "mcse"]].to_numpy().T
        if len(result.table) == 1:
            return np.array([[result.mean], [result.mcse if result.worst == 1 else np.nan]])
        problem = self._problem_for("contributions")
        table, means = problem.table, np.full((2, len(result.table)), np.nan)
        if table.separable and not isinstance(table.evaluator, Differences):
            for _, items, losses in table.blocks(problem.solution.point[None]):
                means[:, items] = problem.means(losses[0])
        elif (kept := problem.contributions()) is not None:
            means[:] = problem.means(kept)
        return means * [[result.sign], [1]] + 0.0

    def to_save(self, evpi: bool) -> dict:
        """What is plotted or tabulated, and EVPI where it is known or takes no time."""
        kind, single = self.result.kind, len(self.result.table) == 1
        wanted = {
            "contributions": kind != "alternatives",
            "curve": single and kind in ("quantity", "items"),
            "evpi": kind == "alternatives" or (single and evpi),
        }
        with suppress(DecideError):  # What is refused now is refused by the saved decision too.
            for name in filter(wanted.get, wanted):
                getattr(self, name)
        return {name: vars(self)[name] for name in wanted if name in vars(self)}


def require_valuable(result: ScenarioResult) -> None:
    """Refuse where information has no plain value."""
    if result.worst < 1:
        raise InputError(
            "The value of information is a difference of expected values, and has no such "
            "meaning under CVaR. Call `decide` without `risk=`, with a concave utility if risk "
            "matters."
        )
    if len(result.chances):
        raise InputError(
            "Learning changes the probability that a `Chance` constrains, so information has "
            "no plain value here. Put a penalty for the event in the loss instead."
        )
    if result.uncoupled:
        raise UnsupportedModelError(result.uncoupled)
