import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import pymc_decide as pmd
from pymc_decide._compat.traces import native_trace
from tests.decisions.examples import example
from tests.decisions.problems import Shop, newsvendor, trace_of

LABELS = ["<b>old</b>", "$5 off or $6^", "_hidden " + "long " * 20]
VALUES = np.random.default_rng(0).normal([0, 1, 0.5], 1, (4000, 3))
ARMS = trace_of("arm", LABELS, value=VALUES)
SHOP = Shop(60)


@pytest.fixture(scope="module")
def choice():
    return pmd.decide(ARMS, actions="arm", utility="value", baseline=LABELS[0])


@pytest.fixture(scope="module")
def orders():
    return pmd.decide(
        SHOP.trace,
        actions=pmd.Integer(0, 9, "product"),
        utility=SHOP.profit,
        constraints=pmd.Budget(SHOP.cost, 400),
        baseline=2,
    )


def test_the_printout_gives_the_action_the_gain_and_how_sure_we_are(choice):
    text = repr(choice)
    assert text.startswith("Decision: choose '$5 off or $6^'")
    assert f"{choice.gain.value:.3f} ± {choice.gain.mcse:.3f} over '<b>old</b>'" in text
    assert f"{choice.gain.probability:.0%}" in text
    assert "Too few draws" not in text


def test_labels_stay_text_in_html(choice):
    html = choice._repr_html_()
    assert "<b>old" not in html
    assert html.count("&lt;b&gt;old") == 2


def test_the_printout_of_many_items(orders):
    text = repr(orders)
    assert "12 of 60 shown" in text
    assert f"{(orders.action @ SHOP.cost).item():.8g} of 400" in text
    assert "proven optimal" in text


@pytest.mark.parametrize(("unit", "shown"), [(1e-12, "e-10"), (1e6, ",000,000")])
def test_numbers_keep_their_digits_in_any_units(unit, shown):
    trace = trace_of(demand=np.random.default_rng(0).exponential(100 * unit, 4000))
    decision = pmd.decide(trace, actions=pmd.Real(0, np.inf), loss=newsvendor)
    number = repr(decision).splitlines()[0].split()[-1]
    assert shown in number
    assert float(number.replace(",", "")) == pytest.approx(decision.action, rel=0.01, abs=0)


def test_the_plot_of_alternatives(choice):
    values, gain = pmd.plot_decision(choice)
    values.figure.canvas.draw()
    np.testing.assert_allclose(
        values.lines[0].get_xdata().astype(float), np.sort(VALUES.mean(0))[::-1]
    )
    middle, wide = (np.array(bars.get_segments())[..., 0] for bars in values.collections)
    for ends, levels in [(middle, [0.25, 0.75]), (wide, [0.05, 0.95])]:
        np.testing.assert_allclose(ends, np.quantile(VALUES, levels, 0).T[[1, 2, 0]], atol=0.01)
    best = values.child_axes[0].get_yticklabels()[0].get_text()
    assert best == f"{(VALUES.argmax(axis=1) == 1).mean():.0%}"
    assert sum(bar.get_height() for bar in gain.containers[0]) == pytest.approx(1)


def test_the_plot_of_one_quantity_shades_its_range():
    decision = pmd.decide(SHOP.trace.isel(product=0), actions=pmd.Real(0, 30), loss=newsvendor)
    ax = plt.subplots()[1]
    assert pmd.plot_decision(decision, ax=ax) is ax
    np.testing.assert_allclose(ax.lines[0].get_ydata(), decision.curve)
    span = ax.patches[0]
    assert (span.get_x(), span.get_x() + span.get_width()) == pytest.approx(
        decision.table.iloc[0, 1:].tolist()
    )


def test_long_tables_show_the_largest_changes(orders):
    ranges, _ = pmd.plot_decision(orders)
    changes = abs(orders.action.to_series() - 2).sort_values(ascending=False, kind="stable")
    shown = [label.get_text() for label in ranges.get_yticklabels()]
    assert shown == list(changes.index[:50])
    np.testing.assert_array_equal(ranges.lines[0].get_xdata(), orders.action.sel(product=shown))
    assert ranges.get_ylabel() == "product (50 largest changes of 60)"
    printed = [line.split()[0] for line in repr(orders).splitlines()[-12:]]
    cuts = [label for label in shown if orders.action.sel(product=label) < 2]
    rises = [label for label in shown if orders.action.sel(product=label) > 2]
    assert printed == [label for label in shown if label in cuts[:6] + rises[:6]]


def test_many_large_cuts_do_not_hide_the_rises():
    ideal = np.r_[np.zeros(15), np.full(10, 10), 11:16].astype(float)
    trace = trace_of(ideal=np.tile(ideal, (40, 1)))
    actions = pmd.Integer(0, 20, "product")
    decision = pmd.decide(trace, actions=actions, loss=lambda d, x: (x - d.ideal) ** 2, baseline=10)
    chosen = [line.split()[1] for line in repr(decision).splitlines()[-12:]]
    assert chosen == [*"0" * 7, "15", "14", "13", "12", "11"]


def test_a_stacked_dimension_has_its_names_on_the_axis():
    ax = pmd.plot_decision(example("stacked"))[0]
    assert ax.get_ylabel() == "shop and week"
    assert ax.get_yticklabels()[1].get_text() == "north, 2027-03-29"


def test_of_many_scenarios_the_costliest_are_shown():
    decision = example("many scenarios")
    ax, worst = pmd.plot_decision(decision)[0], decision.stable.table["cost"].idxmax()
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert (names[0], names[-1], len(names)) == (f"tilt={worst}", "100 others", 21)
    assert sum(len(line.get_xdata()) for line in ax.lines[:2]) == 120
    assert repr(decision).splitlines()[-12].split()[0] == f"{worst:.4f}"


def test_the_plot_has_a_series_for_each_scenario():
    tilt = xr.DataArray([0, 0.3], coords={"tilt": ["none", "$some$"]})
    trace = pmd.reweight(ARMS, tilt * ARMS.value.isel(arm=0, drop=True), scenario_dims="tilt")
    values, _ = pmd.plot_decision(
        pmd.decide(trace, actions="arm", loss="value", baseline=LABELS[1])
    )
    assert values.get_legend_handles_labels()[1] == ["tilt='none'", r"tilt='\$some\$'"]
    with pytest.raises(pmd.errors.InputError, match="result of `decide`"):
        pmd.plot_decision(ARMS)


@pytest.mark.parametrize(
    "options",
    [
        {"actions": [0, 1], "utility": lambda d, go: go * d.x},
        {"actions": pmd.Real(-99, 99), "loss": lambda d, a: (d.x - a) ** 2},
    ],
)
def test_chains_that_disagree_are_named_first(options):
    x = np.random.default_rng(0).normal(30, 1, 4000)
    assert pmd.decide(trace_of(x=x), **options).separated
    stuck = pmd.decide(trace_of(x=x + 20 * (np.arange(4000) // 1000 == 2)), **options)
    assert not stuck.separated
    assert repr(stuck).startswith("The chains disagree")
    assert "chain 2" in repr(stuck)
    assert "sample more" not in repr(stuck)


def test_chains_may_disagree_on_what_the_comparison_cancels():
    common = 20 * (np.arange(4000) // 1000 == 2)[:, None]
    assert pmd.decide(trace_of(x=VALUES + common), actions="product", utility="x").separated


def test_divergences_are_mentioned():
    stats = trace_of(diverging=np.arange(4000) < 7)
    trace = native_trace({"posterior": ARMS, "sample_stats": stats})
    assert "records 7" in repr(pmd.decide(trace, actions="arm", utility="value"))


@pytest.mark.parametrize("goal", ["utility", "loss"])
def test_a_mean_that_rests_on_a_few_draws_is_not_separated(goal):
    wild = 100 + np.abs(np.random.default_rng(0).standard_cauchy(4000)) ** 1.5
    trace = trace_of(x=np.column_stack([wild, VALUES[:, 0]]))
    decision = pmd.decide(trace, actions="product", baseline="p0", **{goal: "x"})
    assert np.isinf(decision.table.loc["p0", "mcse"])
    assert not decision.separated
    assert f"the expected {goal} of 'p0' rests on a few" in repr(decision)
    assert "sample more" not in repr(decision)
    pmd.plot_decision(decision)[0].figure.canvas.draw()


def test_days_are_printed_as_dates_and_long_plans_are_left_to_the_frame():
    assert "week=2027-03-22" in example("grid").chances.index[0]
    printed = repr(example("totals"))
    assert "see .to_frame()" in printed
    assert "choose" not in printed
