"""A decision as one HTML page, in words for a reader who has never heard of a posterior."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import jinja2
import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pymc_decide._display.messages import label_text
from pymc_decide._display.numbers import in_full, percent, rounded, within_range
from pymc_decide.decisions.presentation import figures
from pymc_decide.decisions.presentation.overview import InfluenceLike, Overview, leading_rows
from pymc_decide.decisions.presentation.prose import Prose, searched
from pymc_decide.decisions.records import ScenarioResult
from pymc_decide.errors import InputError

_ROWS, _CHANGES, _TOTALS = 50, 10, 6
_PAGES = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)


class Picture(NamedTuple):
    caption: str
    svg: str  # In base64: as an image, it can neither run a script nor fetch anything.


class Table(NamedTuple):
    columns: dict[str, list[str]]
    caption: str = ""


Part = str | Picture | Table


def page_of(
    overview: Overview,
    title: str | None,
    unit: str | None,
    influence: InfluenceLike | None,
    sensitivity: pd.DataFrame | None,
) -> str:
    if not all(text is None or isinstance(text, str) for text in (title, unit)):
        raise InputError(f"`title` and `unit` are text, not {title!r} and {unit!r}.")
    if influence is not None and not all(hasattr(influence, x) for x in ("verdict", "flipping")):
        raise InputError("`influence` takes the result of `pymc_decide.influence`.")
    if sensitivity is not None and "diagnosis" not in getattr(sensitivity, "columns", ()):
        raise InputError("`sensitivity` takes the result of `pymc_decide.prior_sensitivity`.")
    prose = Prose(overview.lead, unit or "")
    sections = _by_total(overview, prose) if overview.by_total else _of_one(overview, prose)
    sections["What could change the answer"] = [
        *_scenarios(overview, prose),
        *([] if influence is None else _influence(influence, prose)),
        *([] if sensitivity is None else _sensitivity(sensitivity, prose)),
    ]
    return _PAGES.get_template("page.html").render(
        title=title or "Recommendation",
        headline="The best plan for each budget" if overview.by_total else prose.headline(),
        cautions=list(prose.cautions(overview)),
        sections={heading: parts for heading, parts in sections.items() if parts},
        zip=zip,
    )


def _of_one(overview: Overview, prose: Prose) -> dict[str, list[Part]]:
    result = overview.lead
    risk: list[Part] = [*prose.risk()]
    caption = "How likely each outcome of this choice is"
    risk.append(_picture(caption, lambda x: figures.draw_outcomes(_wide(x), result, prose.axis())))
    if result.gains is not None and not result.keeps_baseline:
        alone = replace(overview, results=[result], index=None, stable=None)
        label = prose.axis(f"Gain over {prose.baseline}")
        caption = "How likely each gain is. Left of the dotted line, the choice does worse."
        risk.append(_picture(caption, lambda x: figures.draw_gains(_wide(x), alone, label)))
    return {
        "What to do": [*_plan(result, prose), *prose.limits()],
        "What to expect": [*prose.worth()],
        "The risk": risk,
        "How sure we are": [*prose.certainty(), _comparison(overview, prose)],
    }


def _by_total(overview: Overview, prose: Prose) -> dict[str, list[Part]]:
    assert overview.index is not None
    pairs = zip(overview.index, overview.results, strict=True)
    plans = {in_full(total): Prose(x, prose.unit) for total, x in pairs if x}
    worth = {
        "Budget": list(plans),
        prose.measure: [x.amount(x.result.value, x.result.mcse) for x in plans.values()],
        "9 in 10 outcomes": [x.span(*x.result.outcome_range) for x in plans.values()],
    }
    if prose.result.gain is not None:
        gains = (x.result.gain for x in plans.values())
        worth["Gain"] = [prose.amount(x.value, x.mcse) for x in gains if x]
    if len(prose.result.budgets) == 1:
        marginals = (x.result.budgets.iloc[0, 2:] for x in plans.values())
        worth["One more unit is worth"] = [prose.amount(*x) for x in marginals]
    shown = [list(plans)[at] for at in overview.leading(_TOTALS) if at < len(plans)]
    if prose.result.kind == "alternatives":
        chosen = Table({"Budget": list(plans), "Choose": [x.action for x in plans.values()]})
    else:
        largest = max(overview.solved, key=lambda x: x.budgets["used"].sum())
        places, basis = leading_rows(largest, _ROWS)
        columns = {f"Budget {total}": _chosen(plans[total].result, places) for total in shown}
        chosen = Table(_labels(largest, places) | columns, _left_out(largest, places, basis))
    return {
        "What each budget brings": [Table(worth), _comparison(overview, prose)],
        "What to do": [chosen, searched(overview.solved)],
    }


def _plan(result: ScenarioResult, prose: Prose) -> Iterator[Part]:
    if result.kind == "quantity":
        return
    places, basis = leading_rows(result, _CHANGES if result.kind == "alternatives" else _ROWS)
    rows, columns = result.rows.iloc[places], _labels(result, places)
    if result.kind != "alternatives":
        columns["Choose"] = _chosen(result, places)
    if result.kind != "alternatives" and result.gain is not None:
        before = np.ravel(result.gain.baseline)[places]
        columns["Baseline"] = [
            in_full(x, 6) if result.kind == "items" else label_text(x) for x in before
        ]
    if result.kind == "items":
        ends = rows[["lower", "upper"]].to_numpy()
        columns["Nearly as good"] = [
            " to ".join(within_range(x, *own) for x in own) if own[0] < own[1] else "no other"
            for own in ends
        ]
    else:
        measure = prose.measure if result.kind == "alternatives" else f"Expected {prose.word}"
        columns[measure] = list(map(prose.amount, rows["value"], rows["mcse"]))
        if not result.uncoupled:
            columns["Chance of being best"] = list(map(percent, rows["p_best"]))
    yield Table(columns, _left_out(result, places, basis))


def _labels(result: ScenarioResult, places: np.ndarray) -> dict[str, list[str]]:
    index = result.rows.index[places]
    index = index.droplevel(-1) if result.kind == "segments" else index
    heading = "Option" if result.kind == "alternatives" else result.item_name
    columns = {heading: list(map(label_text, index))}
    if result.kind != "alternatives" and index.nlevels == 1 and np.ndim(result.action):
        # A plan's own columns say more than the numbers of its rows.
        others = {name: x for name, x in result.action.coords.items() if name != index.name}
        for name, values in list(others.items())[:3]:
            columns[f"{name} "] = list(map(label_text, values.variable.to_index()[places]))
    return columns


def _chosen(result: ScenarioResult, places: np.ndarray) -> list[str]:
    rows = result.rows.iloc[places]
    if result.kind == "segments":
        return list(map(label_text, rows.index.get_level_values(-1)))
    return [within_range(*row) for row in rows.iloc[:, :3].to_numpy()]


def _left_out(result: ScenarioResult, places: np.ndarray, basis: str) -> str:
    return f"The {len(places)} {basis} of {len(result.rows):,} are shown." * bool(basis)


def _comparison(overview: Overview, prose: Prose) -> Picture:
    def draw(figure: Figure) -> None:
        (ax,) = figures.new_axes(figure, overview, 1)
        figures.draw_choice(ax, overview, prose.axis(prose.measure), prose.axis())

    return _picture("The possibilities, side by side", draw)


def _wide(figure: Figure) -> Axes:
    figure.set_size_inches(7, 3.4)
    return figure.subplots()


def _picture(caption: str, draw: Callable[[Figure], None]) -> Picture:
    # The browser sets the text, so that it needs no glyph of Matplotlib's fonts.
    settings: dict = {"svg.fonttype": "none", "svg.hashsalt": "pymc_decide"}
    settings |= {"axes.formatter.limits": (-5, 9), "axes.formatter.useoffset": False}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(figure := Figure(layout="constrained"))
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return Picture(caption, base64.b64encode(svg.getvalue()).decode())


def _scenarios(overview: Overview, prose: Prose) -> Iterator[Part]:
    if (stable := overview.stable) is None:
        return
    count, holds = len(stable.table), stable.table["survives"].sum()
    if stable.reference is None:
        first = overview.name(overview.results.index(overview.lead))
        verdict = "lead to the same choice" if stable else "do not all lead to the same choice"
        yield f"{count:,} sets of assumptions {verdict}. The figures above are for {first}."
    else:
        yield f"The choice holds under {holds:,} of {count:,} other sets of assumptions."
    places = overview.leading(_CHANGES)
    actions = [x and Prose(x, "").action for x in overview.results]
    table = stable.table.assign(action=actions, survives=overview.holds).iloc[places]
    yield _changes("Assumption", map(overview.name, places), table, count, prose)


def _influence(influence: InfluenceLike, prose: Prose) -> Iterator[Part]:
    verdict = influence.verdict.replace("posterior sds", "standard deviations")
    yield f"We left out parts of the data in turn. {verdict}."
    if flipping := influence.flipping:
        rest = f" and {len(flipping) - _CHANGES:,} more" * (len(flipping) > _CHANGES)
        yield f"The choice rests on {', '.join(map(label_text, flipping[:_CHANGES]))}{rest}."
    table = influence.table.head(_CHANGES)
    yield _changes("Without", map(label_text, table.index), table, len(influence.table), prose)


def _sensitivity(table: pd.DataFrame, prose: Prose) -> Iterator[Part]:
    yield "We gave less and more weight to the data, and to each assumption made before seeing it."
    components = table.index.get_level_values(0)
    for name in components[table["diagnosis"].str.contains("conflict", na=False)].unique():
        if name != "likelihood":
            yield f"The assumption about {name} is at odds with the data."
    size = table["cost" if "cost" in table else "shift"].abs().fillna(np.inf)
    rows = table.iloc[np.argsort(-size.to_numpy(float), kind="stable")[:_CHANGES]]
    labels = [
        f"{'The data' if name == 'likelihood' else f'The assumption about {name}'}, "
        + ", ".join([f"weight × {power:.3g}", *map(label_text, rest)])
        for name, power, *rest in rows.index
    ]
    yield _changes("Change", labels, rows, len(table), prose)


def _changes(heading: str, names: Iterable, rows: pd.DataFrame, of: int, prose: Prose) -> Table:
    """What becomes of the choice, or of the estimates, under each change."""
    columns = {heading: list(names)}
    if "cost" in rows:
        actions = map(prose.other_action, rows["action"], rows["survives"])
        columns["Best choice then"] = list(actions)
        if rows["cost"].notna().any():
            columns["Cost of keeping ours"] = list(map(prose.amount, rows["cost"], rows["mcse"]))
    else:
        bare = Prose(prose.result, "")
        columns["Estimate then"] = list(map(bare.amount, rows["estimate"], rows["mcse"]))
        columns["Shift, in standard deviations"] = [
            "not known" if np.isnan(x) else rounded(x, 1) for x in rows["shift"]
        ]
    caption = f"The {len(rows)} that matter most of {of:,} are shown."
    return Table(columns, caption if len(rows) < of else "")
