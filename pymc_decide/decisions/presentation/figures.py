"""The pictures of a decision, drawn on given axes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pymc_decide._display.messages import as_text, label_text
from pymc_decide._display.numbers import percent, rounded
from pymc_decide.decisions.presentation.overview import Overview, leading_rows
from pymc_decide.decisions.records import INTERVAL, ScenarioResult, central_interval

_ROWS, _MANY_ROWS = 50, 12
# Beyond so many scenarios, those that matter get a row each instead of a colour.
_COLOURS, _SCENARIO_ROWS = 6, 20


def new_axes(figure: Figure, overview: Overview, panels: int) -> np.ndarray:
    """Axes side by side, in a figure that is tall enough for the rows of the first."""
    names = _row_names(overview)
    lines = max([name.count("\n") + 1 for name in names], default=1)
    height = 0.08 + 0.1 * lines if len(names) > _MANY_ROWS else 0.1 + 0.18 * lines
    height = max(height, 0.09 * len(overview.results) * (not _crowded(overview)))
    figure.set_size_inches(2.5 + 4.5 * panels, max(4, 1.5 + height * len(names)))
    axes = figure.subplots(1, panels, squeeze=False)[0]
    if panels == 2 and len(names) > _MANY_ROWS:
        axes[1].set(box_aspect=1, anchor="N")
    return axes


def draw_choice(ax: Axes, overview: Overview, measure: str, outcome: str) -> None:
    """The actions side by side. ``measure`` and ``outcome`` name their value and its draws."""
    lead, names = overview.lead, _row_names(overview)
    what, count, basis = lead.item_name, len(lead.rows), leading_rows(lead, _ROWS)[1]
    if overview.by_total:
        _draw_totals(ax, overview, measure)
    elif _crowded(overview):
        what, count, basis = "Scenario", len(overview.results), "that differ most"
        _draw_scenarios(ax, overview, measure)
    elif lead.kind == "segments":
        what, count = what if count <= _ROWS else "Choice", 0
        _draw_segments(ax, lead)
    else:
        for place, later in enumerate(overview.later):
            if later and names:
                _draw_rows(ax, overview, place, later.result, outcome)
            elif later:
                name = as_text(overview.name(place))
                _draw_curve(ax, later.result, later.curve, name, f"C{place}")
                ax.set(xlabel="Action", ylabel=as_text(measure, 60))
    if names:
        shown = min(len(names), _SCENARIO_ROWS if _crowded(overview) else _ROWS)
        note = f" ({shown} {basis} of {count:,})" if count > shown else ""
        ax.set_yticks(range(len(names)), names, size="small" if shown > _MANY_ROWS else "medium")
        ax.set(ylim=(len(names) - 0.5, -0.5), ylabel=as_text(what) + note)
    if overview.index is None and lead.kind != "alternatives":
        low, high = lead.outcome_range
        ends = " and ".join(rounded(end, high - low) for end in (low, high))
        ax.set_title(f"{INTERVAL:.0%} of this choice's outcomes lie between {ends}", size="medium")
    _legend(ax, max(4, len(names) / 4))


def _crowded(overview: Overview) -> bool:
    most = 1 if overview.lead.kind == "segments" else _COLOURS
    return len(overview.results) > most


def _row_names(overview: Overview) -> list[str]:
    lead, labels = overview.lead, overview.lead.rows.index
    if overview.by_total:
        return []
    if _crowded(overview):
        labels = [overview.name(place) for place in overview.leading(_SCENARIO_ROWS)]
        labels += [f"{rest:,} others"] if (rest := len(overview.results) - len(labels)) else []
    elif lead.kind == "segments":
        few = len(labels) <= _ROWS
        labels = labels.droplevel(-1) if few else _times_chosen(lead).index
    elif lead.kind == "alternatives" or len(labels) > 1:
        labels = labels[leading_rows(lead, _ROWS)[0]]
    else:
        return []
    return [as_text(label_text(x), 60 if len(labels) > _MANY_ROWS else 40) for x in labels]


def _legend(ax: Axes, height: float) -> None:
    """Below the axes, where it hides no row. ``height`` is about theirs, in inches."""
    if labels := ax.get_legend_handles_labels()[1]:
        columns = 3 if max(map(len, labels)) < 22 else 2 if max(map(len, labels)) < 34 else 1
        below = (0.5, -0.7 / height)
        ax.legend(loc="upper center", bbox_to_anchor=below, ncols=columns, fontsize="small")


def _draw_rows(
    ax: Axes, overview: Overview, place: int, result: ScenarioResult, outcome: str
) -> None:
    lead, name, colour = overview.lead, as_text(overview.name(place)), f"C{place}"
    shown = leading_rows(lead, _ROWS)[0]
    rows, count = lead.table.index[shown], len(overview.results)
    table = result.table.reindex(rows)
    places = np.arange(len(rows)) + 0.7 * ((place + 0.5) / count - 0.5)

    def bars(low: pd.Series, high: pd.Series, width: float, label: str) -> None:
        label = "" if name else label
        ax.hlines(places, low, high, colour, linewidth=width / count**0.5, alpha=0.35, label=label)

    if result.kind == "items":
        bars(table["lower"], table["upper"], 7, "Near-optimal")
        ax.plot(table["action"], places, "o", color=colour, label=name or "Chosen")
        if result.gain is not None and not name:
            ax.plot(np.ravel(result.gain.baseline)[shown], places, "x", c="0.4", label="Baseline")
        ax.set_xlabel("Quantity")
        return
    assert result.spreads is not None
    values = table["value"].where(np.isfinite(table["value"]))
    spreads = result.spreads.reindex(rows)
    centre = "Mean" if result.worst == 1 else f"Mean of the worst {100 * result.worst:.3g}%"
    ax.plot(values, places, "o", color=colour, label=name or centre)
    bars(spreads["q25"], spreads["q75"], 8, "50% of outcomes")
    bars(spreads["q05"], spreads["q95"], 2.5, "90% of outcomes")
    chosen = np.array([label == result.row.name for label in rows])
    ring: dict = {"ms": 14 / count**0.3, "fillstyle": "none", "label": "" if name else "Chosen"}
    ax.plot(values[chosen], places[chosen], "o", color=colour, **ring)
    key = f": {centre.lower()}, 50% and 90% of outcomes" if name else ""
    ax.set_xlabel(as_text(outcome, 60) + key)
    if not (name or result.uncoupled):
        _beside(ax, list(map(percent, table["p_best"])), "Chance of being best")


def _beside(ax: Axes, texts: Sequence[str], heading: str) -> None:
    side = ax.secondary_yaxis("right")
    side.set_yticks(range(len(texts)), texts, size="small" if len(texts) > _MANY_ROWS else "medium")
    side.set_ylabel(heading)


def _draw_curve(ax: Axes, result: ScenarioResult, curve: pd.Series, name: str, colour: str) -> None:
    best, lower, upper = result.table.iloc[0, :3]
    ax.plot(curve.index, curve.values, color=colour, label=name or None)
    ends = np.clip([lower, upper], curve.index[0], curve.index[-1])
    ax.axvspan(*ends, color=colour, alpha=0.15, label=None if name else "Near-optimal")
    ax.plot(best, result.value, "o", color=colour, label=None if name else "Chosen")
    if result.gain is not None and not name:
        baseline = np.asarray(result.gain.baseline).item()
        ax.axvline(baseline, color="0.4", linestyle=":", label="Baseline")


def _times_chosen(result: ScenarioResult) -> pd.Series:
    counts = result.table["chosen"].groupby(level=-1, sort=False).sum()
    return counts.sort_values(ascending=False, kind="stable").head(_ROWS)


def _draw_segments(ax: Axes, result: ScenarioResult) -> None:
    if len(rows := result.rows) > _ROWS:
        counts = _times_chosen(result)
        ax.barh(range(len(counts)), counts)
        ax.set_xlabel(as_text(f"Times chosen, by {result.by}"))
        return
    ax.barh(range(len(rows)), 100 * rows["p_best"], alpha=0.6)
    ax.set(xlim=(0, 100), xlabel="Chance that the choice is best (%)")
    _beside(ax, [as_text(label_text(x)) for x in rows.index.get_level_values(-1)], "Choice")


def _draw_totals(ax: Axes, overview: Overview, measure: str) -> None:
    pairs = zip(overview.index, overview.results, strict=True)  # type: ignore[arg-type]
    rows = sorted((total, x.value, *x.outcome_range) for total, x in pairs if x)
    totals, values, lower, upper = np.transpose(rows)
    ax.plot(totals, values, "o-", label="Best plan")
    ax.fill_between(totals, lower, upper, alpha=0.15, label=f"{INTERVAL:.0%} of outcomes")
    ax.set(xlabel="Budget", ylabel=as_text(measure, 60))


def _draw_scenarios(ax: Axes, overview: Overview, measure: str) -> None:
    assert overview.stable is not None
    table, shown = overview.stable.table, overview.leading(_SCENARIO_ROWS)
    values = np.array([x.value if x else np.nan for x in overview.results])
    places = np.full(len(values), len(shown))
    places[shown] = range(len(shown))
    holds, kept = overview.holds, overview.reference
    words = ("The choice holds", "It does not") if kept else ("As the first", "Another choice")
    for rows, colour, label in zip((holds, ~holds), ("C0", "C1"), words, strict=True):
        if np.isfinite(values[rows]).any():
            ax.plot(values[rows], places[rows], "o", color=colour, alpha=0.7, label=label)
    if kept is not None:
        if (cost := table["cost"].to_numpy(float))[~holds].any():
            keeping = values + kept.sign * cost
            ax.plot(keeping[~holds], places[~holds], "x", color="0.3", label="Keeping the choice")
        ax.axvline(kept.value, color="0.4", linestyle=":", label="Main analysis")
    for place in shown[np.isnan(values[shown])]:
        ax.text(0.02, places[place], "unreliable", transform=ax.get_yaxis_transform(), va="center")
    ax.set_title(as_text(overview.stable.verdict.split(";")[0].capitalize(), 60), size="medium")
    ax.set_xlabel(as_text(f"{measure} of the best action", 60))


def draw_gains(ax: Axes, overview: Overview, label: str) -> None:
    """The gain over the baseline on each draw; by scenario if they are few."""
    series = [(as_text(overview.name(at)), x) for at, x in enumerate(overview.results)]
    for place, (name, result) in enumerate([("", overview.lead)] if _crowded(overview) else series):
        if result is not None and result.gain is not None and result.gains is not None:
            better = f"{percent(result.gain.probability)} chance of doing better"
            words = "the baseline is best" if result.keeps_baseline else better
            words = f"{name}: {words}" if name else words
            _histogram(ax, result.gains, result.weights, words, f"C{place}", outline=bool(name))
    ax.axvline(0, color="0.4", linestyle=":")
    ax.set_xlabel(as_text(label, 60))
    _legend(ax, 4)


def draw_outcomes(ax: Axes, result: ScenarioResult, label: str) -> None:
    _histogram(ax, result.outcomes, result.weights, "", "C0", outline=False)
    ax.set_xlabel(as_text(label, 60))
    if result.keeps_baseline:
        ax.set_title("The baseline is the best action", size="medium")
    _legend(ax, 4)


def _histogram(
    ax: Axes, values: np.ndarray, weights: np.ndarray, label: str, colour: str, outline: bool
) -> None:
    (lower, upper), counted = central_interval(values, weights), values[weights > 0]
    margin = 2 * (upper - lower) or np.inf  # A heavy tail would squeeze the bulk into one bar.
    low, high = max(counted.min(), lower - margin), min(counted.max(), upper + margin)
    if high - low <= 1e-12 * abs(high):
        low, high = low - (abs(low) or 1) / 10, high + (abs(low) or 1) / 10
    style: dict = {"histtype": "step"} if outline else {"alpha": 0.6}
    ax.hist(values, 40, range=(low, high), weights=weights, color=colour, label=label, **style)
    if not outline:
        ax.axvspan(lower, upper, color=colour, alpha=0.1, label=f"{INTERVAL:.0%} of outcomes")
        ax.axvline(weights @ values, color=colour, label="Mean")
    ax.set_ylabel("Probability")
