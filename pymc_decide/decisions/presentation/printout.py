"""A decision in the words one would use with a manager, for terminals and notebooks."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from pymc_decide._display.messages import listed
from pymc_decide._display.numbers import in_full, percent, rounded, with_error, within_range
from pymc_decide._display.report import Facts, Report
from pymc_decide._draws.convergence import HEAVY_TAIL
from pymc_decide.decisions.presentation.overview import Overview, leading_rows, named
from pymc_decide.decisions.records import INTERVAL, ScenarioResult, close_rivals
from pymc_decide.decisions.solvers.solution import Status

_ROWS, _BUDGETS = 12, 3
_LABEL_WIDTH = 40
Fact = tuple[str, str]


def printout(overview: Overview) -> Report:
    if overview.index is not None and not overview.by_total:
        return _of_scenarios(overview, overview.index)
    if not all(overview.results):
        return Report("No decision: the importance weights are unreliable", [])
    return _of_one(overview) if overview.index is None else _of_totals(overview, overview.index)


def _of_one(overview: Overview) -> Report:
    result = overview.lead
    facts = [*_worth(result), *_certainty(result), *_limits(result)]
    title, table = f"Decision: choose {named(result)}", None
    places, basis = leading_rows(result, _ROWS)
    rows = result.rows.iloc[places]
    shown = _of(len(rows), len(result.rows), f"the {basis}")
    if result.kind == "alternatives":
        table = _columns(result, rows)
    elif result.kind == "segments":
        table = _columns(result, rows).reset_index(1, names=[result.by, "choose"])
        title = f"Decision: a choice for each {result.by}{shown}"
    elif result.kind == "items":
        texts = [[within_range(x, *row[1:]) for x in row] for row in rows.values[:, :3]]
        cells = [(best, f"{lower} to {upper}") for best, lower, upper in texts]
        table = pd.DataFrame(cells, rows.index, ["choose", "near-optimal"])
        title = f"Decision: a quantity for each {result.item_name}{shown}"
    return _report(overview, title, facts, table)


def _of_scenarios(overview: Overview, index: pd.Index) -> Report:
    results, stable, places, rows = overview.results, overview.stable, overview.leading(_ROWS), []
    for place in places:
        if (result := results[place]) is None or stable is None:
            rows.append({"choose": "", "note": "unreliable weights"})
            continue
        row = {"choose": named(result), result.measure: with_error(result.value, result.mcse)}
        if result.gain is not None:
            row["gain"] = with_error(result.gain.value, result.gain.mcse)
        if stable.reference is not None:
            row["cost of keeping"] = with_error(*stable.table[["cost", "mcse"]].iloc[place])
        note = "heavy tail" if _heavy(result) else "too few draws" * (not result.separated)
        rows.append(row | {"note": "chains disagree" if result.disagreement else note})
    table = pd.DataFrame(rows, index[places]).fillna("")
    table["note"] = table.pop("note")
    facts = []
    if stable is not None:
        if kept := stable.reference:
            facts.append(("Choice", f"{named(kept)}, {stable.origin}"))
        facts.append(("Stable", f"{'yes' if stable else 'no'}: {stable.verdict}"))
    title = "Decision by scenario" + _of(len(table), len(results), "those that differ most")
    return _report(overview, title, facts, table.loc[:, (table != "").any()])


def _of_totals(overview: Overview, totals: pd.Index) -> Report:
    results, places, rows = overview.solved, overview.leading(_ROWS), []
    for result in (results[place] for place in places):
        row = {result.measure: with_error(result.value, result.mcse)}
        if len(result.budgets) == 1:
            ((used, _, marginal, mcse),) = result.budgets.values
            worth = "" if np.isnan(marginal) else with_error(marginal, mcse)
            row |= {"used": in_full(used), "marginal value": worth}
        rows.append(row | {"choose": named(result)})
    title = "Decision by total" + _of(len(rows), len(results), "evenly spaced")
    return _report(overview, title, [], pd.DataFrame(rows, totals[places]).fillna(""))


def _report(
    overview: Overview, title: str, facts: list[Fact], table: pd.DataFrame | None
) -> Report:
    solved, facts = overview.solved, [*facts, *_cautions(overview.solved, overview.divergences)]
    warning = next((x.disagreement for x in solved if x.disagreement), "")
    is_plan = any(x.kind in ("items", "segments") for x in solved) and len(overview.results) > 1
    if is_plan and table is not None and table["choose"].str.len().max() > _LABEL_WIDTH:
        facts, table = [*facts, ("Plans", "see .to_frame()")], table.drop(columns="choose")
    parts = [] if table is None else ["", table.rename(index=_shortened).map(_shortened)]
    return Report(title, [Facts(facts), *parts], style={}, warning=warning)


def _worth(result: ScenarioResult) -> Iterator[Fact]:
    value = with_error(result.value, result.mcse)
    yield result.measure.capitalize(), value + " (Monte Carlo error)" * ("±" in value)
    if result.worst < 1:
        yield f"Expected {result.word}", rounded(result.mean, result.mcse)
    if (gain := result.gain) is None:
        return
    name = named(result, baseline=True)
    if result.keeps_baseline:
        yield "Gain", "none: the baseline is the best action"
        return
    where = "in the worst outcomes" if result.worst < 1 else "on average"
    yield "Gain", f"{with_error(gain.value, gain.mcse)} over {name}, {where}"
    if not result.uncoupled:
        ends = [rounded(end, (gain.upper - gain.lower) / 5) for end in (gain.lower, gain.upper)]
        interval = f"{INTERVAL:.0%} of gains lie from {ends[0]} to {ends[1]}"
        yield "Chance of doing better", f"{percent(gain.probability)}; {interval}"


def _certainty(result: ScenarioResult) -> Iterator[Fact]:
    if result.kind == "alternatives":
        if not result.uncoupled:
            yield "Chance of being best", percent(result.row["p_best"])
        if result.worst == 1 and not result.uncoupled:
            evpi = with_error(result.row["regret"], result.row["regret_mcse"])
            yield "Perfect information", f"knowing {result.unknowns} first would be worth {evpi}"
        yield "Search", f"all {len(result.table):,} feasible alternatives were compared"
        rivals = listed(result.table.index[close_rivals(result.table)])
    else:
        within = f"within {rounded(result.tolerance, result.tolerance)} of the best"
        if result.kind == "quantity":
            ends = result.row.iloc[1:3]
            yield "Near-optimal", f"{' to '.join(within_range(x, *ends) for x in ends)}, {within}"
        elif result.kind == "items":
            yield "Near-optimal", f"{within}, moving one {result.item_name} at a time"
        verdict = "proven optimal on these draws" if result.proven else "the best found"
        advised = result.status not in (Status.PROVEN, Status.CONTINUOUS)
        yield "Search", f"{verdict}, by {result.method}" + f"; {result.status.value}" * advised
        rivals = "actions that are not near-optimal"
    if not (result.separated or result.disagreement or _heavy(result)):
        yield "Too few draws", f"they do not separate this action from {rivals}; sample more"
    if result.optimism > result.mcse / 4:
        amount = rounded(result.optimism, result.optimism)
        yield "Optimism", f"choosing on the same draws flatters the value by about {amount}"


def _limits(result: ScenarioResult) -> Iterator[Fact]:
    for name, (used, total, marginal, mcse) in result.budgets.head(_BUDGETS).iterrows():
        worth = "" if np.isnan(marginal) else f"; one more is worth {with_error(marginal, mcse)}"
        yield f"{_heading(name)} used", f"{in_full(used)} of {in_full(total)}{worth}"
    if len(result.budgets) > _BUDGETS:
        yield "Other budgets", f"{len(result.budgets) - _BUDGETS:,} more; see .budgets"
    margins = result.chances["probability"] - result.chances["at_least"]
    for name, row in result.chances.iloc[margins.argsort(kind="stable")[:_BUDGETS]].iterrows():
        reached = with_error(100 * row["probability"], 100 * row["mcse"])
        held = "" if np.isnan(row["held_out"]) else f"; {row['held_out']:.1%} on held-out draws"
        yield _heading(name), f"{reached}%, for at least {100 * row['at_least']:.4g}%{held}"
    if len(result.chances) > _BUDGETS:
        yield "Other chances", f"{len(result.chances) - _BUDGETS:,} more; see .chances"


def _heading(name: Hashable) -> str:
    return str(_shortened(str(name)[0].upper() + str(name)[1:]))


def _heavy(result: ScenarioResult) -> str:
    """What has an infinite Monte Carlo error, if anything that bears on the choice has."""
    for column, what in {"mcse": f"{result.measure} of", "gap_mcse": "gap to"}.items():
        if result.kind == "alternatives" and (rows := np.isinf(result.table[column])).any():
            return f"the {what} {listed(result.table.index[rows])}"
    return f"the {result.measure}" if np.isinf(result.mcse) else ""


def _cautions(solved: list[ScenarioResult], divergences: int) -> Iterator[Fact]:
    if heavy := next(filter(None, map(_heavy, solved)), ""):
        yield "Heavy tail", f"{heavy} {HEAVY_TAIL}"
    if solved and solved[0].uncoupled:
        yield "Withheld", solved[0].uncoupled
    if divergences:
        yield "Divergences", f"the trace records {divergences:,}, so its draws may be biased"
    if not all(result.reliable for result in solved):
        yield "Caution", "some importance weights are unreliable, so these numbers may be wrong"


def _columns(result: ScenarioResult, table: pd.DataFrame) -> pd.DataFrame:
    measure = f"expected {result.word}" if result.by else result.measure
    columns = {measure: list(map(with_error, table["value"], table["mcse"]))}
    if not result.uncoupled:
        columns["expected regret"] = list(map(with_error, table["regret"], table["regret_mcse"]))
        columns["chance best"] = list(map(percent, table["p_best"]))
    return pd.DataFrame(columns, table.index)


def _shortened(label: Hashable) -> Hashable:
    if isinstance(label, str) and len(label) > _LABEL_WIDTH:
        return f"{label[: _LABEL_WIDTH - 1]}…"
    return label


def _of(shown: int, count: int, basis: str) -> str:
    return f" ({shown} of {count:,} shown, {basis}; see .table)" if shown < count else ""
