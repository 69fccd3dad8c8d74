"""The sentences of the page, without the terms of statistics."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from pymc_decide._display.messages import label_text
from pymc_decide._display.numbers import in_full, percent, rounded, within_range
from pymc_decide.decisions.presentation.overview import Overview, named
from pymc_decide.decisions.records import ScenarioResult

_LIMITS = 6


@dataclass(frozen=True)
class Prose:
    result: ScenarioResult
    unit: str

    def amount(self, value: float, mcse: float) -> str:
        """With its unit, and down to the first digit of twice its Monte Carlo error."""
        if np.isnan(value):
            return "not known"
        text = rounded(value, 20 * mcse if mcse < np.inf else abs(value))
        if self.unit in ("$", "€", "£", "¥"):
            return f"{'−' * text.startswith('-')}{self.unit}{text.lstrip('-')}"
        return f"{text}\N{NO-BREAK SPACE}{self.unit}".strip().replace("-", "−", text[0] == "-")

    def span(self, lower: float, upper: float) -> str:
        return " to ".join(self._end(end, upper - lower) for end in (lower, upper))

    def _end(self, end: float, width: float) -> str:
        # The error of a 5% quantile is about twice that of the mean.
        error = 2 * self.result.mcse * width / (np.ptp(self.result.outcome_range) or np.inf)
        return self.amount(end, np.fmin(max(error, width / 100), width / 4))

    @property
    def word(self) -> str:
        return "loss" if self.result.sign > 0 else "result"

    @property
    def measure(self) -> str:
        if self.result.worst == 1:
            return f"Expected {self.word}"
        return f"Average {self.word} in the worst {100 * self.result.worst:.3g}%"

    def axis(self, text: str = "") -> str:
        text = text or self.word.capitalize()
        return f"{text} ({self.unit})" if self.unit else text

    @property
    def action(self) -> str:
        is_label = self.result.kind == "alternatives"
        return label_text(self.result.row.name) if is_label else named(self.result)

    @property
    def baseline(self) -> str:
        baseline = self.result.gain and self.result.gain.baseline
        is_label = self.result.kind == "alternatives" and isinstance(baseline, str)
        return str(baseline) if is_label else named(self.result, baseline=True)

    def other_action(self, action: object, holds: bool) -> str:
        if pd.api.types.is_scalar(action) and pd.isna(action):
            return "not known"
        if self.result.kind in ("items", "segments"):
            return "much the same" if holds else "another plan"
        if self.result.kind == "quantity" and isinstance(action, Real):
            return within_range(float(action), *self.result.row.iloc[1:3])
        return label_text(action)

    def headline(self) -> str:
        result, gain = self.result, self.result.gain
        text = f"Choose {self.action}."
        if result.kind in ("items", "segments"):
            text = f"Follow the plan below, for each {result.item_name}."
        if result.keeps_baseline:
            text += " That is the baseline, and no change does better."
        elif gain is not None and gain.value > 0:
            where = "on average" if result.worst == 1 else "in the worst cases"
            amount = self.amount(gain.value, gain.mcse)
            text += f" It does {amount} better than {self.baseline}, {where}."
        return text

    def cautions(self, overview: Overview) -> Iterator[str]:
        shown = overview.solved if overview.by_total else [self.result]
        solved = [*overview.solved, self.result]
        if any(x.disagreement for x in solved):
            yield (
                "Repeated runs of the calculation disagree. Do not act on this page until the "
                "analyst has found out why."
            )
        if any(np.isinf([x.mcse, *x.table.get("mcse", [])]).any() for x in solved):
            yield "An average here rests on a few extreme cases, and cannot be trusted."
        elif not all(x.separated or x.disagreement for x in shown):
            yield "The calculation was too short to tell this choice from its nearest rivals."
        if not all(x.reliable for x in solved):
            yield "The calculation failed a check of its reliability, so its numbers may be wrong."
        if overview.stable is not None and not overview.stable:
            yield "The choice is not sure to hold under other assumptions: see the last section."
        if overview.divergences:
            yield (
                f"The fit of the model ran into trouble {overview.divergences:,} times "
                "(divergences), so these numbers may be biased."
            )

    def limits(self) -> Iterator[str]:
        budgets, chances = self.result.budgets, self.result.chances
        for name, (used, total, marginal, mcse) in budgets.head(_LIMITS).iterrows():
            worth = f" One more unit would be worth {self.amount(marginal, mcse)}." * (marginal > 0)
            spent = within_range(used, 0, abs(total) / 100)
            yield f"Of the {name}, the plan uses {spent} out of {in_full(total)}.{worth}"
        tightest = (chances["probability"] - chances["at_least"]).argsort(kind="stable")
        for name, row in chances.iloc[tightest[:_LIMITS]].iterrows():
            reached = rounded(100 * row["probability"], max(2000 * row["mcse"], 1))
            asked = f"at least {100 * row['at_least']:.4g}% was asked for"
            yield f"The requirement ({name}) is met with a chance of {reached}%; {asked}."
        if hidden := max(len(budgets) - _LIMITS, 0) + max(len(chances) - _LIMITS, 0):
            yield f"{hidden:,} more limits are kept too."

    def worth(self) -> Iterator[str]:
        result, gain = self.result, self.result.gain
        yield f"The expected {self.word} is {self.amount(result.mean, result.mcse)}."
        if result.worst < 1:
            yield (
                f"The choice was made for the worst {100 * result.worst:.3g}% of cases, in which "
                f"the {self.word} averages {self.amount(result.value, result.mcse)}."
            )
        if gain is not None and not result.keeps_baseline:
            where = "On average" if result.worst == 1 else "In those cases"
            size = self.amount(abs(gain.value), gain.mcse)
            verdict = f"{size} {'better' if gain.value > 0 else 'worse'} than"
            why = ", which is not among the allowed choices" * (gain.value < 0 and result.proven)
            yield f"{where} that is {verdict} {self.baseline}{why}."

    def risk(self) -> Iterator[str]:
        result, gain = self.result, self.result.gain
        lower, upper = result.outcome_range
        worst = self._end(upper if result.sign > 0 else lower, upper - lower)
        if np.ptp(result.outcomes[result.weights > 0]) == 0:
            yield f"The {self.word} is {worst} in every case that was simulated."
        else:
            yield (
                f"The {self.word} is uncertain. In 9 cases out of 10 it will be from "
                f"{self.span(lower, upper)}, and in at most 1 out of 20 worse than {worst}."
            )
        if gain is not None and result.gains is not None and not result.keeps_baseline:
            worse = percent(min(result.weights @ (result.gains < 0), 1))
            yield (
                f"The chance of doing better than {self.baseline} is {percent(gain.probability)}, "
                f"and of doing worse {worse}. In 9 cases out of 10 the gain will be from "
                f"{self.span(gain.lower, gain.upper)}."
            )
        yield f"This allows for what we do not know about {result.unknowns}, and for nothing else."

    def certainty(self) -> Iterator[str]:
        result = self.result
        close = f"costs at most {self.amount(result.tolerance, result.tolerance / 20)}"
        if result.kind == "alternatives" and not result.uncoupled:
            row = result.row
            yield f"The chance that {self.action} turns out best is {percent(row['p_best'])}."
            if result.worst == 1 and result.chances.empty:
                worth = self.amount(row["regret"], row["regret_mcse"])
                yield f"Knowing everything in advance is worth {worth}. No study is worth more."
        elif result.kind == "segments" and not result.uncoupled:
            sure = (result.rows["p_best"] >= 0.8).sum()
            yield f"Of {len(result.rows):,} choices, {sure:,} are at least 80% sure to be best."
        elif result.kind == "quantity":
            ends = result.row.iloc[1:3]
            yield f"Any choice from {' to '.join(within_range(x, *ends) for x in ends)} {close}."
        elif result.kind == "items":
            yield f"Moving one amount within its “nearly as good” range {close}."
        if result.mcse < result.optimism < np.inf:
            flattery = self.amount(result.optimism, result.optimism / 2)
            yield f"Picking the best flatters the expected {self.word}, by about {flattery}."
        yield searched([result])


def searched(results: list[ScenarioResult]) -> str:
    if all(result.proven for result in results):
        return "No other allowed choice does better in the calculation."
    return "This is the best that the search found. It could not try every possibility."
