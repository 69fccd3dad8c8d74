import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

import pymc_decide as pmd
from pymc_decide.errors import InputError, LabelError, SizeLimitError, UnreliableWeightsError
from tests.decisions.information.problems import DIMS, assert_meets, launch, normals, option

MEAN_ABS = np.sqrt(2 / np.pi)
VENDOR = 4 * stats.norm.pdf(stats.norm.ppf(0.75))


@pytest.fixture(scope="module")
def trace():
    return normals()


@pytest.fixture(scope="module")
def decision(trace):
    return launch(trace, lambda d: d.a + 2 * d.b - 0.5)


def test_normal_closed_forms(decision):
    table = pmd.evppi(decision, ["a", "b", ("a", "b")])
    assert list(table.index) == ["a", "b", "a, b"]
    assert list(table) == ["evppi", "mcse"]
    assert_meets(table, option(0.5, np.sqrt([1, 4, 5])), 0.03)
    assert table.loc["a, b", "evppi"] == pytest.approx(decision.evpi, rel=1e-3)


def test_a_loss_is_a_utility_with_its_sign_turned(trace, decision):
    mirror = pmd.decide(trace, actions=[1, 0], loss=lambda d, go: go * (0.5 - d.a - 2 * d.b))
    pd.testing.assert_frame_equal(pmd.evppi(mirror, "a"), pmd.evppi(decision, "a"))


def test_noise_common_to_all_actions_does_not_count(trace, decision):
    noisy = pmd.decide(
        trace, actions=[0, 1], utility=lambda d, go: 1e5 * d.c + go * (d.a + 2 * d.b - 0.5)
    )
    pd.testing.assert_frame_equal(pmd.evppi(noisy, "a"), pmd.evppi(decision, "a"))


@pytest.mark.parametrize("names", ["ab", "abc", "abcde"])
def test_value_that_lies_only_in_an_interaction(trace, names):
    decision = launch(trace, lambda d: np.prod([d[name] for name in names], axis=0) + 0 * d.a)
    assert_meets(pmd.evppi(decision, tuple(names)), MEAN_ABS ** len(names) / 2, 0.025)
    assert pmd.evppi(decision, tuple(names[1:]))["evppi"].item() < 0.03


def test_an_interaction_among_thirty_parameters():
    theta = np.random.default_rng(1).normal(size=(4, 1000, 30))
    trace = xr.Dataset({"theta": ((*DIMS, "k"), theta)})
    decision = launch(trace, lambda d: d.theta[..., 17] * d.theta[..., 28])
    assert_meets(pmd.evppi(decision, "theta"), MEAN_ABS**2 / 2, 0.025)


def test_a_group_of_five(trace):
    decision = launch(trace, lambda d: d.a + d.b + d.c + d.d + d.e + 3 * d.f - 1)
    table = pmd.evppi(decision, [tuple("abcde"), tuple("daecb")])
    assert_meets(table, option(1, np.sqrt(5)), 0.045)
    assert table["evppi"].iloc[0] == pytest.approx(table["evppi"].iloc[1])


def test_fifty_effects_that_are_plain_only_together(trace):
    theta = np.random.default_rng(4).normal(size=(4, 1000, 50))
    trace = trace.assign(theta=((*DIMS, "k"), theta))
    decision = launch(trace, lambda d: d.theta.sum("k") / np.sqrt(50) + 3 * d.b - 0.3)
    assert pmd.evppi(decision, "theta")["evppi"].item() == pytest.approx(option(0.3, 1), abs=0.09)


@pytest.mark.parametrize("wave", [np.sin, np.cos])
def test_a_wave_along_the_sum_of_five(trace, wave):
    decision = launch(trace, lambda d: wave(d.a + d.b + d.c + d.d + d.e) - 0.2)
    exact = stats.norm(0, np.sqrt(5)).expect(lambda z: max(wave(z) - 0.2, 0), limit=200)
    assert_meets(pmd.evppi(decision, tuple("abcde")), exact, 0.007)


def test_only_the_difference_of_two_nearly_equal_parameters_matters(trace):
    close = trace.assign(b=trace.a + trace.b / 1000)
    decision = launch(close, lambda d: 1000 * (d.b - d.a) + d.c - 0.3)
    assert_meets(pmd.evppi(decision, ("a", "b")), option(0.3, 1), 0.02)


@pytest.mark.parametrize("stay", [1, 10])
def test_irrelevant_parameters_gain_nothing_even_when_actions_tie_and_chains_stick(stay):
    values = []
    for seed in range(6):
        trace = normals(seed).isel(draw=np.arange(1000) // stay * stay).drop_vars("draw")
        decision = launch(trace, lambda d: d.a)
        table = pmd.evppi(decision, ["b", tuple("bcdef")])
        assert (table["evppi"] <= 2.5 * table["mcse"]).all()
        values.append(table["evppi"] / decision.evpi_mcse)
    assert np.mean(values) < 1


def test_nothing_is_worth_learning_when_one_action_always_wins(trace):
    table = pmd.evppi(launch(trace, lambda d: 1 + d.a**2), ["a", "b"])
    assert (table == 0).all(axis=None)


def test_constant_and_repeated_parameters_add_nothing(trace, decision):
    more = launch(
        trace.assign(one=0 * trace.a + 1, twin=3 * trace.a), lambda d: d.a + 2 * d.b - 0.5
    )
    table = pmd.evppi(more, ["one", ("a", "one"), ("a", "twin"), ("a", "a")])["evppi"]
    assert table.iloc[0] == 0
    np.testing.assert_allclose(table.iloc[1:], pmd.evppi(decision, "a")["evppi"].item(), atol=0.005)


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_classes_in_no_order(trace, dtype):
    classes = np.random.default_rng(2).integers(12, size=(4, 1000))
    trace = trace.assign(k=(DIMS, classes.astype(dtype)))
    decision = launch(trace, lambda d: d.k * 5 % 12 / 4 - 1.5 + d.b)
    assert_meets(pmd.evppi(decision, "k"), np.maximum(np.arange(12) / 4 - 1.5, 0).mean(), 0.02)


def test_a_switch_that_turns_a_slope_around(trace):
    decision = launch(trace.assign(on=trace.c > 0), lambda d: (2 * d.on - 1) * d.a + d.b - 0.2)
    assert_meets(pmd.evppi(decision, ("on", "a")), option(0.2, 1), 0.02)


def test_ripples_around_a_jump_are_not_paid_for(trace):
    jackpot = launch(trace, lambda d: 30 * (d.a > 2) - 1 + d.b)
    assert_meets(pmd.evppi(jackpot, "a"), 29 * stats.norm.sf(2), 0.09)
    ruin = launch(trace, lambda d: 1 - 1e6 * (d.a > 2) + d.b)
    assert_meets(pmd.evppi(ruin, "a"), stats.norm.cdf(2), 0.03)


def test_gains_that_span_orders_of_magnitude():
    sd = 1.2 * np.sqrt(2)
    cut = np.log(2) / sd
    exact = 2 * stats.norm.cdf(cut) - np.exp(sd**2 / 2) * stats.norm.cdf(cut - sd)
    for seed in range(3):
        decision = launch(normals(seed), lambda d: np.exp(1.2 * (d.a + d.b)) - 2)
        assert_meets(pmd.evppi(decision, ("a", "b")), exact, 0.015)


def test_a_parameter_with_a_very_long_tail(trace):
    decision = launch(trace.assign(x=np.exp(8 * trace.a)), lambda d: d.a + d.b - 0.5)
    assert_meets(pmd.evppi(decision, "x"), option(0.5, 1), 0.02)


def test_the_error_allows_for_autocorrelation():
    misses = []
    for seed in range(30):
        noise = np.random.default_rng(seed).normal(size=(2, 4, 1100))
        a, b = signal.lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], noise)[..., 100:]
        decision = launch(xr.Dataset({"a": (DIMS, a), "b": (DIMS, b)}), lambda d: d.a + d.b - 0.5)
        value, mcse = pmd.evppi(decision, "a").iloc[0]
        misses.append((value - option(0.5, 1)) / mcse)
    assert 0.65 < np.sqrt(np.mean(np.square(misses))) < 1.45


def test_elements_are_found_by_label(trace):
    mu = xr.concat([trace.a, 2 * trace.b, trace.c], pd.Index(["x", "y", "z"], name="arm"))
    tables = []
    for array in (mu, mu.sel(arm=["z", "x", "y"]).transpose("draw", "arm", "chain")):
        decision = launch(
            array.to_dataset(name="mu"), lambda d: d.mu.sel(arm=["x", "y"]).sum("arm") - 0.5
        )
        tables.append(pmd.evppi(decision, ["mu[x]", "mu[y]", "mu", ("mu[y]", "mu[z]")]))
    assert_meets(tables[0], option(0.5, np.sqrt([1, 4, 5, 4])), 0.03)
    pd.testing.assert_frame_equal(*tables)


def test_three_alternatives_in_any_order(trace):
    gain = xr.concat(
        [0 * trace.a, trace.a - 0.5, -trace.a - 0.5], pd.Index(list("xyz"), name="arm")
    )
    trace = trace.assign(gain=gain + trace.b * xr.DataArray([0, 1, 2], dims="arm"))
    first, second = (
        pmd.evppi(pmd.decide(trace, actions=list(order), utility="gain"), "a")
        for order in ("xyz", "zxy")
    )
    assert_meets(first, 2 * option(0.5, 1), 0.03)
    pd.testing.assert_frame_equal(first, second)


def newsvendor(d, order):
    return np.maximum(3 * (d.a + d.b / 2 - order), order - d.a - d.b / 2)


def linex(d, action):
    miss = action - d.a - d.b / 2
    return np.exp(miss) - miss - 1


@pytest.mark.parametrize(
    ("loss", "parameters", "exact"),
    [
        (lambda d, x: (x - d.a - d.b) ** 2, "a", 1),
        (newsvendor, "a", VENDOR * (np.sqrt(1.25) - 0.5)),
        (newsvendor, ("a", "b"), VENDOR * np.sqrt(1.25)),
        (linex, "a", 1 / 2),
    ],
)
def test_a_quantity(trace, loss, parameters, exact):
    decision = pmd.decide(trace, actions=pmd.Real(-20, 20), loss=loss)
    table = pmd.evppi(decision, parameters)
    assert_meets(table, exact, 0.08)
    assert table["evppi"].item() <= decision.evpi


@pytest.mark.parametrize("seed", [2, 20, 27])
def test_a_few_ruinous_picks_do_not_hide_the_value(seed):
    a, b = np.random.default_rng(seed).normal(size=(10, 4, 1200))[:2, :, 200:]
    draws = xr.Dataset({"a": (("chain", "draw"), 1.5 * a), "b": (("chain", "draw"), 1.5 * b)})
    table = pmd.evppi(pmd.decide(draws, actions=pmd.Real(-30, 30), loss=linex), "a")
    # The estimate is about log mean exp(-a), whose sd is the root of (e^2.25 - 1) / 4,000.
    assert table["evppi"].item() == pytest.approx(1.5**2 / 2, abs=4 * 0.046)


@pytest.mark.parametrize("bounds", [(0, 1), (-1e6, 1e6)])
def test_a_quantity_that_single_draws_would_put_at_the_extremes(trace, bounds):
    decision = pmd.decide(
        trace, actions=pmd.Real(*bounds), loss=lambda d, chance: (chance - (d.a + d.b > 0)) ** 2
    )
    # The chance given `a` is uniform, so its variance is 1/12.
    assert_meets(pmd.evppi(decision, "a"), 1 / 12, 0.004)


def test_a_whole_number_under_a_budget():
    rng = np.random.default_rng(3)
    rate = rng.choice([5.0, 15.0], (4, 1000))
    trace = xr.Dataset({"rate": (DIMS, rate), "demand": (DIMS, rng.poisson(rate))})
    decision = pmd.decide(
        trace,
        actions=pmd.Integer(0, 40),
        utility=lambda d, order: 2 * np.minimum(d.demand, order) - order,
        constraints=pmd.Budget(1, 12),
    )
    demand, orders = np.arange(80), np.arange(13)[:, None]
    profits = (2 * np.minimum(demand, orders) - orders) @ stats.poisson.pmf(
        demand[:, None], [5, 15]
    )
    assert_meets(pmd.evppi(decision, "rate"), profits.max(0).mean() - profits.mean(1).max(), 0.06)


def test_weights_and_scenarios(trace):
    shift = xr.DataArray([0.6, -0.3], coords={"shift": ["up", "down"]})
    weighted = pmd.reweight(trace, shift * trace.a, scenario_dims=["shift"])
    table = pmd.evppi(launch(weighted, lambda d: d.a + 2 * d.b), ["a", "b"])
    assert table.index.names == ["shift", "parameter"]
    assert_meets(table.loc["up"], option(0.6, np.array([1, 2])), 0.04)
    assert_meets(table.loc["down"], option(0.3, np.array([1, 2])), 0.04)


def test_draws_of_weight_zero_play_no_part(trace):
    kept = trace.a > 0
    weighted = pmd.reweight(trace.where(kept), xr.where(kept, 0, -np.inf))
    table = pmd.evppi(launch(weighted, lambda d: d.a + d.b - 1), "a")
    assert_meets(table, 2 * option(1, 1), 0.02)


def test_unreliable_weights(trace):
    ratios = xr.DataArray([0.2, 6], coords={"shift": ["near", "far"]}) * trace.a

    def table(policy):
        weighted = pmd.reweight(trace, ratios, scenario_dims=["shift"], on_unreliable=policy)
        return pmd.evppi(launch(weighted, lambda d: d.a + d.b), "b")

    assert table("nan")["evppi"].isna().tolist() == [False, True]
    assert table("allow")["reliable"].tolist() == [True, False]
    with pytest.raises(UnreliableWeightsError):
        table("raise")


def test_dask_and_one_sample_dimension(trace, decision):
    pytest.importorskip("dask")
    expected = pmd.evppi(decision, "a")["evppi"]
    for other, dims in [(trace.chunk(chain=1), None), (trace.stack(sample=DIMS), "sample")]:
        moved = launch(other, lambda d: d.a + 2 * d.b - 0.5, sample_dims=dims)
        pd.testing.assert_series_equal(pmd.evppi(moved, "a")["evppi"], expected)


def test_population(decision):
    table = pmd.evppi(decision, "a", population=1000)
    pd.testing.assert_frame_equal(table, 1000 * pmd.evppi(decision, "a"))


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    power=st.integers(-150, 150),
    slopes=st.lists(st.integers(-3, 3), min_size=4, max_size=4),
)
def test_lies_between_zero_and_the_evpi_in_any_units(seed, power, slopes):
    def utility(d, x):
        return x * (slopes[0] * d.a + slopes[1] * d.a * d.b + d.c) + x**2 * (
            slopes[2] * d.b + slopes[3]
        )

    trace, unit = normals(seed, "abc", draws=100), 2.0**power
    decision = pmd.decide(trace, actions=[-1, 0, 1], utility=utility)
    table = pmd.evppi(decision, ["a", ("a", "b"), ("a", "b", "c")])
    assert table["evppi"].between(0, decision.evpi + 1e-12).all()
    scaled = pmd.decide(
        trace / unit, actions=[-1, 0, 1], utility=lambda d, x: unit * utility(d * unit, x)
    )
    np.testing.assert_allclose(
        pmd.evppi(scaled, list(table.index[:1])) / unit, table[:1], atol=1e-9
    )


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        (["a", "bb"], LabelError, "'bb' is not among the decision's variables, which are 'a', 'b'"),
        ("a[0]", LabelError, r"'a\[0\]' is not the label of exactly one element"),
        ([], InputError, "Give a list of names"),
        (None, InputError, "Give a list of names"),
        ([("a", 1)], InputError, "Give a list of names"),
    ],
)
def test_refuses_unknown_parameters(decision, parameters, error, message):
    with pytest.raises(error, match=message):
        pmd.evppi(decision, parameters)


def test_refuses_decisions_that_it_cannot_value(trace):
    with pytest.raises(InputError, match="needs a Decision, not Dataset"):
        pmd.evppi(trace, "a")
    with pytest.raises(InputError, match="no such meaning under CVaR"):
        pmd.evppi(launch(trace, lambda d: d.a, risk=pmd.CVaR(0.1)), "a")
    with pytest.raises(InputError, match="rests on 80 draws"):
        pmd.evppi(launch(trace.isel(draw=slice(20)), lambda d: d.a), "a")
    items = trace.assign(need=trace[["a", "b"]].to_dataarray("item"))
    several = pmd.decide(
        items, actions=pmd.Real(-3, 3, "item"), loss=lambda d, x: (x - d.need) ** 2
    )
    with pytest.raises(InputError, match="each of several items"):
        pmd.evppi(several, "a")
    fatal = pmd.decide(
        trace,
        actions=["stay", "go"],
        loss=lambda d, x: xr.where(d.a > 2, np.inf, -1) if x == "go" else 0 * d.a,
    )
    with pytest.raises(InputError, match="infinite on some draws for the actions 'go'"):
        pmd.evppi(fatal, "a")


def test_refuses_gaps_and_huge_groups(trace):
    more = trace.assign(gap=trace.a.where(trace.a < 3), wide=trace.a.expand_dims(k=101))
    decision = launch(more, lambda d: d.a)
    with pytest.raises(InputError, match="'gap' is NaN or infinite on"):
        pmd.evppi(decision, "gap")
    with pytest.raises(SizeLimitError, match="101 numbers for each draw, and the limit is 100"):
        pmd.evppi(decision, "wide")
    with pytest.raises(InputError, match="`population` is -1"):
        pmd.evppi(decision, "a", population=-1)
