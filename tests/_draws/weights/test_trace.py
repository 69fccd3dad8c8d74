import re
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import pymc_decide as pmd
from pymc_decide.errors import DecideError, InputError, LabelError, UnreliableWeightsError
from tests.traces import SAMPLE, ar1, draws, normal_draws, shop_posterior, shop_trace

Z = normal_draws()
LOO = np.load(Path(__file__).parents[2] / "data" / "psis.npz")
SHIFTS = xr.DataArray([0.0, 0.5, 6.0], coords={"shift": ["none", "small", "<far>"]})


@pytest.mark.parametrize("case", sorted({key.split("__")[0] for key in LOO}))
def test_smoothing_agrees_with_loo(case):
    ratios = xr.DataArray(LOO[f"{case}__log_ratios"], dims="draw")
    weighted = pmd.reweight(xr.zeros_like(ratios), ratios, r_eff=LOO[f"{case}__r_eff"].item())
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(np.log(weighted.weights), LOO[f"{case}__log_weights"], atol=1e-8)
    if np.isfinite(k := LOO[f"{case}__k"].item()):
        assert weighted.pareto_k == pytest.approx(k, abs=1e-8)
    assert weighted.ess_mcmc == pytest.approx(LOO[f"{case}__n_eff"].item(), rel=1e-8)


@given(
    st.lists(st.floats(-30, 30) | st.just(-np.inf), min_size=1, max_size=200).filter(
        lambda r: max(r) > -np.inf
    )
)
def test_unsmoothed_weights_are_the_textbook_ones(ratios):
    values = xr.DataArray(np.arange(len(ratios)) ** 0.5, dims="draw")
    weighted = pmd.reweight(values, np.array(ratios), smooth=False, on_unreliable="allow")
    textbook = special.softmax(ratios)
    np.testing.assert_allclose(weighted.weights, textbook, rtol=1e-12)
    assert weighted.ess == pytest.approx(1 / np.sum(textbook**2))
    assert pmd.point_estimate(weighted) == pytest.approx(textbook @ values.values)
    smoothed = pmd.reweight(values, np.array(ratios)).weights
    assert smoothed.sum() == pytest.approx(1)
    assert (smoothed[np.isneginf(ratios)] == 0).all()


def test_tilting_by_z_moves_every_estimate_to_plus_one():
    weighted = pmd.reweight(Z, Z)
    for loss in ("quadratic", "absolute", "zero_one", pmd.losses.Huber(1), pmd.losses.ZeroOne(0.5)):
        row = pmd.summary(weighted, loss).iloc[0]
        assert abs(row["estimate"] - 1) < 4 * row["mcse"] < 1
    assert weighted.log_mean_ratio == pytest.approx(0.5, abs=4 * np.sqrt((np.e - 1) / 4000))


@pytest.mark.parametrize(
    ("ratios", "ess"),
    [
        (0 * Z - 3.25, 4000),
        (1e-12 * Z, 4000),
        (xr.where(Z > 0, 0.1, 0), 3990),
        (xr.where(Z > 0, 1, 0), 3296),
        (xr.where(Z > 0, 0, -np.inf), 2000),
        (xr.where(Z > 1.75, 0, -np.inf), 160),
        (-special.log_expit(15 + 3 * Z), 4000),
    ],
)
def test_harmless_weights_are_reliable(ratios, ess):
    weighted = pmd.reweight(Z, ratios)
    assert weighted.reliable is True
    assert weighted.ess == pytest.approx(ess, abs=4 * np.sqrt(ess * (1 - ess / 4000)) + 1)
    expected = np.average(Z, weights=np.exp(ratios))
    assert pmd.summary(weighted)["estimate"].item() == pytest.approx(expected, abs=1e-4)


def test_a_truncated_normal():
    row = pmd.summary(pmd.reweight(Z, lambda z: np.log(z > 0 * 1.0, dtype=float))).iloc[0]
    assert row["estimate"] == pytest.approx(np.sqrt(2 / np.pi), abs=4 * row["mcse"])
    assert row["mcse"] == pytest.approx(stats.halfnorm.std() / np.sqrt(2000), rel=0.15)


def test_draws_of_weight_zero_play_no_part():
    ratios = xr.where(Z > 0, 0, -np.inf)
    for loss in ("quadratic", "absolute", "zero_one", pmd.losses.Linex(1), lambda t, d: abs(t - d)):
        with_nan = pmd.point_estimate(pmd.reweight(Z.where(Z > 0), ratios), loss)
        alone = pmd.point_estimate(draws(Z.values[Z > 0]), loss)
        assert with_nan == pytest.approx(float(alone), abs=1e-3 if loss == "zero_one" else 1e-9)


@pytest.mark.parametrize(
    "ratios",
    [
        5 * Z,
        xr.where(Z.copy(data=np.arange(4000).reshape(4, -1)) < 22, 0, -np.inf),
        xr.where(Z.max() == Z, 50, 0),
    ],
)
def test_unreliable_weights_can_be_read_but_not_used(ratios):
    weighted = pmd.reweight(Z, ratios)
    assert weighted.reliable is False
    assert "NOT reliable" in repr(weighted)
    for use in (
        pmd.point_estimate,
        pmd.summary,
        pmd.plot_expected_loss,
        pmd.WeightedTrace.resample,
    ):
        with pytest.raises(
            UnreliableWeightsError, match=r"Pareto k.*limit 0.70.*ESS is.*100.*more draws"
        ):
            use(weighted)
    assert pmd.plot_weights(weighted).lines[0].get_linestyle() == "--"


def test_failed_scenarios_are_named_masked_or_marked():
    def scenarios(policy):
        return pmd.reweight(Z, Z * SHIFTS, scenario_dims="shift", on_unreliable=policy)

    with pytest.raises(UnreliableWeightsError, match="For shift='<far>'"):
        pmd.summary(scenarios("raise"))
    small = pmd.point_estimate(scenarios("raise").sel(shift="small"))
    assert pmd.point_estimate(scenarios("raise"), coords={"shift": "small"}) == small
    masked = pmd.point_estimate(scenarios("nan"))
    np.testing.assert_allclose(masked, [Z.mean(), small, np.nan])
    marked = pmd.point_estimate(scenarios("allow"))
    assert marked.notnull().all()
    assert marked["reliable"].values.tolist() == [True, True, False]
    assert pmd.summary(scenarios("allow"))["reliable"].tolist() == [True, True, False]
    assert "&lt;far&gt;" in scenarios("nan")._repr_html_()


def test_a_mean_is_refused_when_weight_times_value_has_a_heavy_tail():
    # Under the target N(0, 1.25²), exp(z² / 2.5) has no mean.
    trace = xr.Dataset({"z": Z, "wild": np.exp(Z**2 / 2.5)})
    ratios = Z**2 * (1 - 1 / 1.25**2) / 2
    weighted = pmd.reweight(trace, ratios)
    assert weighted.reliable
    with pytest.raises(UnreliableWeightsError, match=r"wild has a mean.*weight × value"):
        pmd.point_estimate(weighted)
    assert pmd.point_estimate(weighted, "absolute")["wild"].notnull()
    masked = pmd.point_estimate(pmd.reweight(trace, ratios, on_unreliable="nan"))
    assert masked["z"].notnull()
    assert masked["wild"].isnull()
    marked = pmd.summary(pmd.reweight(trace, ratios, on_unreliable="allow"))
    assert marked["reliable"].tolist() == [True, False]


def test_ess_mcmc_allows_for_autocorrelation():
    slow = xr.DataArray(ar1(0.9, (4, 10_000)), dims=SAMPLE)
    equal = pmd.reweight(slow, 0 * slow)
    assert equal.ess == pytest.approx(40_000)
    assert equal.ess_mcmc == pytest.approx(40_000 * 0.1 / 1.9, rel=0.25)


def test_reweighting_twice_smooths_once():
    twice, once = pmd.reweight(pmd.reweight(Z, 3 * Z), lambda z: -2 * z), pmd.reweight(Z, Z)
    xr.testing.assert_allclose(twice.weights, once.weights)
    assert twice.log_mean_ratio == pytest.approx(once.log_mean_ratio)
    scales = xr.DataArray([0.1, 0.2], coords={"scale": [1, 2]})
    first = pmd.reweight(Z, Z * SHIFTS, scenario_dims="shift")
    both = pmd.reweight(first, Z * scales, scenario_dims="scale").sel(shift="small", scale=2)
    np.testing.assert_allclose(both.weights, pmd.reweight(Z, 0.7 * Z).weights)


def test_ratios_meet_draws_by_label():
    posterior = shop_posterior()
    ratios = posterior.mu / 2
    expected = pmd.summary(pmd.reweight(posterior, ratios))
    for messy in (
        ratios.T.isel(draw=slice(None, None, -1), chain=[2, 0, 3, 1]),
        ratios.values,
        ratios.values.tolist(),
        ratios.to_dataset(),
        ratios.to_pandas().iloc[::-1],
        ratios.to_series().iloc[::-1],
        ratios.stack(sample=SAMPLE),
        lambda draws: draws["mu"] / 2,
    ):
        pd.testing.assert_frame_equal(pmd.summary(pmd.reweight(posterior, messy)), expected)
    shuffled = posterior.isel(draw=np.random.default_rng(0).permutation(500))
    pd.testing.assert_frame_equal(
        pmd.summary(pmd.reweight(shuffled, shuffled.mu.values / 2)), expected
    )
    stacked = posterior.stack(sample=SAMPLE)
    for messy in (stacked.mu / 2, ratios):
        pd.testing.assert_frame_equal(pmd.summary(pmd.reweight(stacked, messy)), expected)


def test_weights_follow_a_selection_of_draws_and_stay_off_the_prior():
    trace = shop_trace()
    weighted = pmd.reweight(trace, lambda draws: draws["mu"] / 2)
    part = shop_posterior().sel(chain=[1, 3])
    expected = pmd.point_estimate(pmd.reweight(part, part.mu / 2))
    xr.testing.assert_allclose(pmd.point_estimate(weighted, coords={"chain": [3, 1]}), expected)
    doubled = pmd.point_estimate(weighted, group="posterior_predictive")["y"]
    assert doubled == pytest.approx(2 * float(pmd.point_estimate(weighted)["mu"]))
    assert pmd.point_estimate(weighted["posterior_predictive"])["y"] == doubled
    xr.testing.assert_equal(
        pmd.point_estimate(weighted, group="prior"), pmd.point_estimate(trace, group="prior")
    )


@pytest.mark.parametrize(
    ("ratios", "options", "error", "message"),
    [
        (Z.where(Z < 3), {}, InputError, "NaN or \\+inf for . draws, first at chain="),
        (Z.where(Z < 3, np.inf), {}, InputError, "NaN or \\+inf"),
        (Z - np.inf, {}, InputError, "-inf for every draw"),
        (
            Z - np.inf * (SHIFTS > 1).where(SHIFTS > 1).fillna(1),
            {"scenario_dims": "shift"},
            InputError,
            "shift=",
        ),
        (Z * SHIFTS, {}, LabelError, "'shift' besides the draws.*sum over them"),
        (Z, {"scenario_dims": "shift"}, LabelError, "lacks the dimensions 'shift'"),
        (Z.isel(chain=0), {}, LabelError, "lacks the dimensions 'chain'"),
        (Z.isel(draw=slice(900)), {}, LabelError, "'draw'.*lacks 900"),
        (np.zeros((4, 1000, 3)), {}, LabelError, "shape"),
        (Z > 0, {}, InputError, "xr.where"),
        (Z, {"r_eff": 0}, InputError, "r_eff"),
        (Z, {"on_unreliable": "warn"}, InputError, "'warn'"),
    ],
)
def test_refusals(ratios, options, error, message):
    with pytest.raises(error, match=message):
        pmd.reweight(Z, ratios, **options)


def test_arviz_fails_on_a_weighted_trace_and_points_to_resample():
    with pytest.raises(DecideError, match=r"\.resample\(\)"):
        az.summary(pmd.reweight(Z, Z))


def test_later_changes_to_the_ratios_do_not_reach_the_weights():
    ratios = Z.values / 2
    weighted = pmd.reweight(Z, ratios)
    ratios[:] = 0
    np.testing.assert_array_equal(weighted.log_ratios, Z / 2)
    with pytest.raises(ValueError, match="read-only"):
        weighted.weights.values[0] = 0


def test_scenarios_named_like_a_dimension_of_a_variable_are_not_paired_with_it():
    posterior = shop_posterior()
    weighted = pmd.reweight(posterior, posterior.demand / 20, scenario_dims="product")
    with pytest.raises(LabelError, match="both a scenario dimension and a dimension of 'demand'"):
        pmd.summary(weighted)
    assert len(pmd.summary(weighted, var_names="mu")) == 4
    alone = pmd.reweight(posterior, posterior.demand.sel(product="jam") / 20)
    pd.testing.assert_frame_equal(pmd.summary(weighted.sel(product="jam")), pmd.summary(alone))


def test_targets_beyond_the_draws_are_refused_or_have_an_honest_error():
    shift = xr.DataArray([5, 4, 3], dims="target")
    scale = xr.DataArray([4, 3, 3], dims="target")
    misses = 0
    for seed in range(100):
        z = normal_draws(seed)
        ratios = z**2 / 2 - ((z - shift) / scale) ** 2 / 2
        weighted = pmd.reweight(z, ratios, scenario_dims="target", on_unreliable="nan")
        table = pmd.summary(weighted, "absolute")
        misses += np.abs(table["estimate"].values - shift.values) > 4 * table["mcse"].values
    assert (misses <= 1).all()


def test_the_printed_precision_is_that_of_a_mean():
    z, other = np.random.default_rng(0).normal(size=(2, 4, 1000))
    weighted = pmd.reweight(xr.DataArray(other, dims=SAMPLE), 1.5 * z)
    (mcse,) = pmd.summary(weighted)["mcse"]
    assert mcse > 1.5 / np.sqrt(weighted.ess)
    printed = float(re.search(r"good to about ([\d.]+)%", repr(weighted))[1]) / 100
    assert printed == pytest.approx(mcse, rel=0.25)


def test_mass_beyond_the_draws_is_named():
    z = draws(np.random.default_rng(0).permutation(stats.norm.ppf(np.linspace(0.01, 0.99, 400))))
    weighted = pmd.reweight(z, z**2 / 2 - (z - 4) ** 2 / 32)
    assert weighted.pareto_k < 0.6 < weighted.ess / 100
    with pytest.raises(UnreliableWeightsError, match=r"% of the target is beyond the draws"):
        pmd.summary(weighted, "absolute")


def test_a_refusal_names_a_chain_that_disagrees():
    stuck = (Z + xr.DataArray([0, 0, 20, 0], dims="chain")).assign_coords(chain=list("abcd"))
    with pytest.raises(UnreliableWeightsError, match=r"chains disagree.*chain 'c' most"):
        pmd.summary(pmd.reweight(stuck, 3 * stuck))
    with pytest.raises(UnreliableWeightsError) as refusal:
        pmd.summary(pmd.reweight(Z, 5 * Z))
    assert "disagree" not in str(refusal.value)


@pytest.mark.parametrize(
    "ratios",
    [
        lambda z: -((z - 1) ** 2) / 4,
        lambda z: special.log_expit(3 * z - 4),
        lambda z: -np.log1p((z / 0.1) ** 2),
    ],
)
def test_bounded_weights_keep_the_error_of_the_delta_method(ratios):
    for z in map(normal_draws, range(10)):
        weighted = pmd.reweight(z, ratios(z))
        row = pmd.summary(weighted).iloc[0]
        plain = np.linalg.norm(weighted.weights * (z - row["estimate"]))
        assert 0.8 < row["mcse"] / plain < 1.3
