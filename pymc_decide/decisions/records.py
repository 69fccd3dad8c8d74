"""The numbers that a `Decision` holds. None of them refers to the user's function."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._kernels.estimators.quantiles import quantile
from pymc_decide.decisions.actions.space import Kind
from pymc_decide.decisions.solvers.solution import Status

Number = TypeVar("Number", float, xr.DataArray)
INTERVAL = 0.9


@dataclass(frozen=True)
class Gain(Generic[Number]):
    """How much better the action is than the baseline; positive is better.

    With scenarios, each number is a DataArray along them.

    Attributes
    ----------
    baseline
        The action compared with.
    value, mcse
        The improvement in the expected value, or in the CVaR, and its paired Monte Carlo error.
    lower, upper
        The central 90% interval of the gain that will be realised.
    probability
        The chance of doing strictly better than the baseline.
    """

    baseline: Any
    value: Number
    mcse: Number
    lower: Number
    upper: Number
    probability: Number


@dataclass(frozen=True, eq=False, kw_only=True)
class ScenarioResult:
    """All that a `Decision` prints and plots for one scenario, in the user's sign and units.

    Attributes
    ----------
    action, value, mcse, mean, separated, optimism, tolerance, table, gain
        As in `Decision`.
    kind : {"alternatives", "quantity", "items", "segments"}
        What was chosen. Segments are alternatives chosen with ``by=``.
    by : str
        The dimension of ``by=``; else empty.
    outcomes : ndarray
        The action's loss or utility on each draw.
    spreads : DataFrame or None
        Quantiles of that for the 50 leading alternatives.
    sign, worst : int, float
        1 for a loss and -1 for a utility; the share of outcomes that count, 1 without ``risk=``.
    method, status
        How the action was found, and whether that proves it best.
    name, baseline_name : str
        The action and the baseline in words.
    position : int
        The chosen alternative's row in ``table``.
    gains, weights : ndarray
        The gain over the baseline on each draw, if it is known, and the draws' weights.
    budgets, chances : DataFrame
        As in `Decision`.
    spend : ndarray or None
        What each item uses of each budget, of shape (budgets, items).
    unknowns : str
        What the function reads from a draw.
    reliable : bool
        False if importance weights that were allowed to fail have failed.
    disagreement, uncoupled : str
        Why the chains, or the pairing of simulated outcomes, cannot be trusted; else empty.
    """

    kind: Kind
    sign: int
    worst: float
    action: Any
    name: str
    method: str
    status: Status
    value: float
    mcse: float
    mean: float
    tolerance: float
    optimism: float
    table: pd.DataFrame
    position: int
    separated: bool
    weights: np.ndarray
    outcomes: np.ndarray
    budgets: pd.DataFrame
    chances: pd.DataFrame
    unknowns: str
    reliable: bool
    disagreement: str
    uncoupled: str
    gain: Gain[float] | None = None
    gains: np.ndarray | None = None
    baseline_name: str = ""
    by: str = ""
    spend: np.ndarray | None = None
    spreads: pd.DataFrame | None = None

    @property
    def proven(self) -> bool:
        return self.status is Status.PROVEN

    @property
    def keeps_baseline(self) -> bool:
        """Whether the baseline is the action, or does exactly as well."""
        return self.gain is not None and self.gain.value == self.gain.mcse == 0

    @property
    def word(self) -> str:
        return "loss" if self.sign > 0 else "utility"

    @property
    def measure(self) -> str:
        """What the value is, such as "expected loss"."""
        if self.worst == 1:
            return f"expected {self.word}"
        return f"mean {self.word} in the worst {100 * self.worst:.3g}%"

    @property
    def row(self) -> pd.Series:
        """The chosen alternative's row of the table, or that of a single quantity."""
        return self.table.iloc[self.position]

    @property
    def rows(self) -> pd.DataFrame:
        """A row for each alternative, item or segment. A segment's is its chosen alternative."""
        return self.table[self.table["chosen"]] if self.kind == "segments" else self.table

    @property
    def item_name(self) -> str:
        """What the rows are, such as "product" or "week and channel"."""
        names = [self.by] if self.kind == "segments" else self.table.index.names
        return " and ".join(str(name or "item") for name in names)

    @property
    def outcome_range(self) -> np.ndarray:
        """The central 90% interval of the action's outcome."""
        return central_interval(self.outcomes, self.weights)


def central_interval(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return quantile(np.stack([values, values]), weights, np.array([1 - INTERVAL, 1 + INTERVAL]) / 2)


def close_rivals(table: pd.DataFrame) -> np.ndarray:
    """Alternatives that more draws could put ahead. A copy of the leader is tied, not close."""
    gap, error = table["gap"].to_numpy(), table["gap_mcse"].to_numpy()
    unsure = ~(gap > 2 * error) | np.isinf(table["mcse"].to_numpy())
    return unsure & (error != 0) & np.isfinite(gap)
