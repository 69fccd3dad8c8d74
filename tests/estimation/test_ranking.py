import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import pymc_decide as pmd
from pymc_decide.errors import InputError, LabelError
from tests.traces import SAMPLE

MEANS, SDS = np.array([0, 0.9, 1, 2.5, -1]), np.array([1, 0.1, 3, 1, 0.5])
TRACE = xr.Dataset(
    {"x": ((*SAMPLE, "shop"), np.random.default_rng(0).normal(MEANS, SDS, (4, 2000, 5)))},
    {"shop": list("abcde")},
)
positive = lambda draws: draws["x"] > 0  # noqa: E731


def expected_ranks(means):
    beaten = stats.norm.cdf((means - means[:, None]) / np.hypot(SDS, SDS[:, None]))
    return 0.5 + beaten.sum(axis=1)


@pytest.mark.parametrize("tilt", [0, 0.7])
def test_expected_ranks_and_probabilities_match_the_closed_form(tilt):
    trace, means = pmd.reweight(TRACE, tilt * TRACE["x"].sel(shop="a", drop=True)), MEANS.copy()
    means[0] += tilt
    table = pmd.rank(trace, "x", "shop", top=2)
    assert (abs(table["expected_rank"] - expected_ranks(means)) < 4 * table["mcse"]).all()
    assert list(table["rank"]) == list(stats.rankdata(expected_ranks(means)))
    assert table["p_top"].sum() == pytest.approx(2)
    assert table["mcse"].max() < 0.03
    chosen = pmd.select(trace, positive, fdr=0.05)[lambda x: x["probability"] < 1]
    misses = chosen["probability"] - pd.Series(stats.norm.cdf(means / SDS), table.index)
    assert (abs(misses.dropna()) < 4 * chosen["mcse"]).all()
    assert chosen["mcse"].max() < 0.01


@given(arrays(np.int64, (6, 4), elements=st.integers(0, 3)), st.integers(1, 4), st.booleans())
def test_ranks_with_ties_match_enumeration(values, top, ascending):
    trace = xr.Dataset({"x": (("draw", "item"), values)})
    table = pmd.rank(trace, "x", "item", top=top, ascending=ascending)
    signed, orders = values if ascending else -values, list(itertools.permutations(range(4)))
    ranks = stats.rankdata(signed, axis=1)
    np.testing.assert_allclose(table["expected_rank"], ranks.mean(axis=0))
    broken = np.array([stats.rankdata(signed + np.divide(x, 10), axis=1) for x in orders])
    np.testing.assert_allclose(table["p_top"], (broken <= top).mean(axis=(0, 1)), atol=1e-12)
    loss = lambda guess: ((ranks - guess) ** 2).mean()  # noqa: E731
    assert loss(table["rank"].rank(method="first").values) == pytest.approx(
        min(loss(np.add(order, 1)) for order in orders)
    )


@given(arrays(bool, (10, 5)), st.sampled_from([0, 0.1, 0.25, 0.5, 1]))
def test_the_selected_set_is_the_largest_within_the_rate(happens, fdr):
    trace = xr.Dataset({"x": (("draw", "item"), happens)}, {"item": list("abcde")})
    table = pmd.select(trace, positive, fdr=fdr)
    false = 1 - happens.mean(axis=0)
    sets = (x for size in range(6) for x in itertools.combinations(false, size))
    assert table["selected"].sum() == max(len(x) for x in sets if sum(x) <= (fdr + 1e-9) * len(x))
    assert false[table["selected"]].sum() <= (fdr + 1e-9) * table["selected"].sum()
    backwards = pmd.select(trace.isel(item=slice(None, None, -1)), positive, fdr=fdr)
    pd.testing.assert_frame_equal(backwards.sort_index(), table)


def test_other_dimensions_are_ranked_apart_and_may_be_stacked():
    trace = TRACE * xr.DataArray([1, -1], {"year": [2025, 2026]})
    table = pmd.rank(trace, "x", "shop")
    assert table.index.names == ["shop", "year"]
    assert (table["rank"].groupby("shop").sum() == 6).all()
    stacked = trace.stack(row=["shop", "year"])
    assert sorted(pmd.rank(stacked, "x", "row")["rank"]) == list(range(1, 11))
    pd.testing.assert_frame_equal(
        pmd.select(stacked, positive, fdr=0.1), pmd.select(trace, positive, fdr=0.1)
    )


def test_a_masked_scenario_ranks_and_selects_nothing():
    ratios = TRACE["x"].sel(shop="a", drop=True) * xr.DataArray([0, 9], {"tilt": ["no", "wild"]})
    trace = pmd.reweight(TRACE, ratios, scenario_dims="tilt", on_unreliable="nan")
    ranks, chosen = pmd.rank(trace, "x", "shop"), pmd.select(trace, positive, fdr=0.5)
    assert ranks.loc["wild"].isna().all(axis=None)
    assert list(ranks.loc["no", "rank"]) == list(stats.rankdata(expected_ranks(MEANS)))
    assert chosen["selected"].groupby("tilt").sum().to_dict() == {"no": 5, "wild": 0}


def test_chains_that_disagree_are_named():
    stuck = TRACE + 9 * (TRACE["chain"] == 0) * (TRACE["shop"] == "e")
    assert "The chains disagree about" in repr(pmd.rank(stuck, "x", "shop"))
    assert "The chains disagree about 'e'" in repr(pmd.select(stuck, positive, fdr=0.1))


def test_a_mean_over_weighted_draws_is_refused_and_the_advice_gives_one_half():
    trace = pmd.reweight(TRACE, 0.7 * TRACE["x"].sel(shop="a", drop=True))
    with pytest.raises(InputError, match="ignores the weights"):
        pmd.select(trace, lambda draws: draws.x > draws.x.mean(SAMPLE), fdr=0.1)
    mean = pmd.point_estimate(trace)["x"]
    table = pmd.select(trace, lambda draws: draws.x > mean, fdr=0.1)
    assert (abs(table["probability"] - 0.5) < 4 * table["mcse"]).all()
    assert table["mcse"].max() < 0.01


def test_a_mean_of_counts_is_refused_although_it_must_pass_a_whole_number_to_show():
    counts = np.random.default_rng(0).poisson(3.4, (2, 500, 2))
    counts[:, 0] = 3
    trace = xr.Dataset({"k": ((*SAMPLE, "shop"), counts)})
    with pytest.raises(InputError, match="ignores the weights"):
        pmd.select(pmd.reweight(trace, trace.k[..., 0] / 4), lambda d: d.k > d.k.mean(), fdr=0.1)


def test_refusals():
    gap = TRACE.where((TRACE["draw"] != 3) | (TRACE["shop"] != "c"))
    bar = xr.DataArray(np.zeros(5), {"shop": list("abcdE")})
    for call, error, message in [
        (lambda: pmd.rank(TRACE, "x", "chain"), LabelError, "along 'shop'"),
        (lambda: pmd.rank(TRACE, "x", "shop", top=6), InputError, "from 1 to 5"),
        (lambda: pmd.rank(gap, "x", "shop"), InputError, r"x\[c\] has NaN"),
        (lambda: pmd.select(gap, positive, fdr=0.1), InputError, "'x' has NaN"),
        (lambda: pmd.select(TRACE, positive, fdr=5), InputError, "from 0 to 1"),
        (lambda: pmd.select(TRACE, lambda d: d.x, fdr=0.1), InputError, "boolean"),
        (lambda: pmd.select(TRACE, lambda d: d.x.mean("draw") > 0, fdr=0.1), InputError, "keeps"),
        (lambda: pmd.select(TRACE, lambda d: d.x > bar, fdr=0.1), LabelError, "lacks 'E', 'e'"),
    ]:
        with pytest.raises(error, match=message):
            call()
