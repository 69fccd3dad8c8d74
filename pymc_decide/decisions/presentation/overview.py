"""What is shown of a decision, and which of its many rows matter most."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from pymc_decide._display.messages import describe_labels, label_text
from pymc_decide._display.numbers import within_range
from pymc_decide.decisions.presentation.later import Later
from pymc_decide.decisions.records import ScenarioResult
from pymc_decide.decisions.stability import Stability
from pymc_decide.errors import UnreliableWeightsError


class InfluenceLike(Protocol):
    @property
    def verdict(self) -> str: ...

    @property
    def flipping(self) -> list | None: ...

    @property
    def table(self) -> pd.DataFrame: ...


@dataclass(frozen=True)
class Overview:
    """``index`` labels the ``results``: by scenario, by a budget's total, or not at all."""

    results: Sequence[ScenarioResult | None]
    later: Sequence[Later | None]
    index: pd.Index | None
    by_total: bool
    stable: Stability | None
    divergences: int

    @property
    def solved(self) -> list[ScenarioResult]:
        return list(filter(None, self.results))

    @property
    def reference(self) -> ScenarioResult | None:
        return None if self.stable is None else self.stable.reference

    @property
    def lead(self) -> ScenarioResult:
        """The result that stands for all."""
        return self.reference or first_solved(self.results)

    def name(self, place: int) -> str:
        if self.index is None:
            return ""
        labels = self.index[place] if self.index.nlevels > 1 else [self.index[place]]
        return describe_labels(dict(zip(self.index.names, labels, strict=True)))

    def leading(self, count: int) -> np.ndarray:
        """All results in order or, if they are too many, those that depart most from the lead."""
        if len(self.results) <= count or self.stable is None:
            return np.unique(np.linspace(0, len(self.results) - 1, count).round().astype(int))
        shifts = [abs(x.value - self.lead.value) if x else 0 for x in self.results]
        cost = self.stable.table["cost"].fillna(0).to_numpy(float)
        return np.lexsort(np.array([shifts, cost, ~self.holds]))[::-1][:count]

    @property
    def holds(self) -> np.ndarray:
        """Where the choice survives. Without a reference: where it is the same as the lead's."""
        if self.stable is not None and self.reference is not None:
            return self.stable.table["survives"].to_numpy(bool)
        ours = _choices(self.lead)
        return np.array([x is not None and _choices(x).equals(ours) for x in self.results])


def first_solved(results: Sequence[ScenarioResult | None]) -> ScenarioResult:
    for result in filter(None, results):
        return result
    raise UnreliableWeightsError(
        "No action was chosen, because the weights are unreliable. Refit the model instead."
    )


def _choices(result: ScenarioResult) -> pd.Index:
    if result.kind == "alternatives":
        return result.table.index[[result.position]]
    return result.rows.index if result.kind == "segments" else pd.Index(result.table["action"])


def leading_rows(result: ScenarioResult, count: int) -> tuple[np.ndarray, str]:
    """The places among its ``rows`` to show, and by what they were picked if some are left out."""
    rows = result.rows
    if result.kind == "alternatives":
        size, basis = -rows["gap"].to_numpy(), "best"
    elif len(rows) <= count:
        return np.arange(len(rows)), ""
    elif result.kind == "items" and result.gain is not None:
        change = rows["action"].to_numpy() - np.ravel(result.gain.baseline)
        size, basis = abs(change), "largest changes"
    elif result.spend is not None:
        size, basis = abs(result.spend).sum(axis=0), "largest by spend"
    else:
        size, basis = abs(rows["value" if result.kind == "segments" else "action"]), "largest"
    order = np.argsort(-np.asarray(size, float), kind="stable")
    if basis == "largest changes":
        # Cuts and rises take turns, since a budget moves from the ones to the others.
        signs = pd.Series(np.sign(change[order]))
        turns = signs.groupby(signs).cumcount().mask(signs == 0, len(rows))
        order = order[np.sort(np.argsort(turns.to_numpy(), kind="stable")[:count])]
    return order[:count], basis * (len(rows) > count)


def named(result: ScenarioResult, baseline: bool = False) -> str:
    """The action, or the baseline, in words."""
    action = result.gain.baseline if baseline and result.gain else result.action
    if result.kind == "quantity":
        return within_range(action, *result.row.iloc[1:3])
    if isinstance(action, pd.Timestamp):
        return label_text(action)
    if baseline:
        return result.baseline_name if result.kind == "alternatives" else "the baseline"
    return result.name
