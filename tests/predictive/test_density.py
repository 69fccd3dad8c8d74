import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import pymc_decide as pmd
from pymc_decide._draws.weights.attach import attach_weights
from pymc_decide._draws.weights.provenance import Provenance
from pymc_decide._kernels.weighting import Weighting
from pymc_decide.errors import InputError, LabelError, UnsupportedModelError
from pymc_decide.predictive import averaging
from tests.predictive.builders import SAMPLE, fixed

X = np.array([1.0, 2.0, 3.0])
B = np.random.default_rng(1).normal(size=(4, 1000))
TRACE = xr.Dataset({"b": (SAMPLE, B)})
DRAWS = B.reshape(-1, 1, 1)


def regression(outcome=lambda mu: pm.Normal("y", mu, 1, observed=X, dims="obs")):
    with pm.Model(coords={"obs": ["p", "q", "r"], "part": ["u", "v"]}) as model:
        outcome(pm.Normal("b") * pm.Data("x", X, dims="obs"))
    return model


MODEL = regression()


def by_hand(y, x):
    return stats.norm.pdf(y, B.reshape(-1, 1) * x).mean(axis=0)


def test_the_likelihood_is_averaged_and_not_its_log():
    found = pmd.predictive_density(TRACE, "y", 2, MODEL, data={"x": [1]}, log=True).squeeze()
    assert abs(found - stats.norm.logpdf(2, 0, np.sqrt(2))) < 4 * found["mcse"] < 0.15


def test_the_error_is_that_of_the_same_mean_in_summary():
    trace = pmd.reweight(TRACE.assign(f=(SAMPLE, stats.norm.pdf(2, B))), TRACE["b"] / 2)
    density = pmd.predictive_density(trace, "y", 2, MODEL).sel(obs="p")
    row = pmd.summary(trace, var_names="f").iloc[0]
    np.testing.assert_allclose([density, density["mcse"]], row[["estimate", "mcse"]].astype(float))
    many = pmd.predictive_density(trace, "y", np.full(400, 2), MODEL).sel(obs="p")
    assert many["mcse"][0] == pytest.approx(row["mcse"], rel=0.3)


def test_far_tails_do_not_underflow_and_claim_no_accuracy():
    found = pmd.predictive_density(TRACE, "y", [0, 90], MODEL, log=True).sel(obs="p")
    expected = special.logsumexp(stats.norm.logpdf(90, B)) - np.log(B.size)
    assert found[1] == pytest.approx(expected)
    assert np.isfinite(found["mcse"]).values.tolist() == [True, False]


def test_mcse_counts_autocorrelation():
    sticky = xr.Dataset({"b": (SAMPLE, B[:, :100].repeat(25, axis=1))})
    found = pmd.predictive_density(sticky, "y", 1, MODEL).sel(obs="p")
    assert found["mcse"] == pytest.approx(stats.norm.pdf(1, B[:, :100]).std() / 20, rel=0.35)


@settings(max_examples=25)
@given(st.integers(1, 3), st.integers(1, 70), st.integers(0, 99), st.sampled_from([1, 1000]))
def test_the_streamed_average_is_logsumexp(chains, length, seed, scale):
    rng = np.random.default_rng(seed)
    terms = scale * rng.normal(size=(chains * length, 3))
    terms[rng.random(terms.shape) < 0.3] = -np.inf
    weights = rng.random(len(terms)) * (rng.random(len(terms)) < 0.7)
    weights[0] = 1
    weights /= weights.sum()

    def in_blocks(batches, consume):
        for number, batch in enumerate(batches):
            consume(number, (terms[[draw]] for draw in batch))

    used = weights > 0
    expected = special.logsumexp(terms[used] + np.log(weights[used, None]), axis=0)
    for limit in (terms.size, 0):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(averaging, "MAX_KEPT_TERMS", limit)
            log_mean = averaging.log_average(in_blocks, Weighting.of(weights, chains), 3)[0]
        np.testing.assert_allclose(log_mean, expected, atol=1e-9)


GRID = np.array([0.0, 1.0, 2.0, 2.7])
AT = GRID[:, None]


def censored(mu):
    inside = stats.norm.pdf(AT, mu) * (AT < 2)
    return np.select([AT == 0, AT == 2], [stats.norm.cdf(0, mu), stats.norm.sf(2, mu)], inside)


@pytest.mark.parametrize(
    ("outcome", "likelihood"),
    [
        (
            lambda mu: pm.Poisson("y", np.exp(mu), observed=X),
            lambda mu: stats.poisson.pmf(AT, np.exp(mu)),
        ),
        (
            lambda mu: pm.Bernoulli("y", logit_p=mu, observed=X > 1),
            lambda mu: stats.bernoulli.pmf(AT, special.expit(mu)),
        ),
        (
            lambda mu: pm.Categorical("y", logit_p=mu[:, None] * [0, 1], observed=X > 1),
            lambda mu: stats.bernoulli.pmf(AT, special.expit(mu)),
        ),
        (
            lambda mu: pm.NormalMixture("y", [0.3, 0.7], mu[:, None] * [1, -1], 1, observed=X),
            lambda mu: 0.3 * stats.norm.pdf(AT, mu) + 0.7 * stats.norm.pdf(AT, -mu),
        ),
        (lambda mu: pm.Censored("y", pm.Normal.dist(mu), 0, 2, observed=X / 2), censored),
        (
            lambda mu: pm.CustomDist("y", mu, logp=lambda y, mu: -abs(y - mu), observed=X),
            lambda mu: np.exp(-abs(AT - mu)),
        ),
    ],
)
def test_grids_at_new_data_match_scipy(outcome, likelihood):
    found = pmd.predictive_density(TRACE, "y", GRID, regression(outcome), data={"x": [0.5, -1]})
    assert found["value"].values.tolist() == GRID.tolist()
    np.testing.assert_allclose(found, likelihood(DRAWS * [0.5, -1]).mean(axis=0), rtol=1e-7)


def test_a_multivariate_outcome_has_one_joint_density_in_each_row():
    cov = np.array([[1, 0.5], [0.5, 2]])
    model = regression(
        lambda mu: pm.MvNormal(
            "y", mu[:, None] * [1, 2], cov, observed=np.eye(3, 2), dims=("obs", "part")
        )
    )
    expected = stats.multivariate_normal(cov=cov).pdf([1, 3] - B.reshape(-1, 1) * [2, 4]).mean()
    rows = pd.DataFrame({"v": [3], "u": [1]})
    for values in ([1, 3], [[1, 3]], rows, xr.DataArray([3, 1], {"part": ["v", "u"]})):
        found = pmd.predictive_density(TRACE, "y", values, model, data={"x": [2]})
        assert found.item() == pytest.approx(expected)
    with pytest.raises(InputError, match=r"arrays of shape \(2,\)"):
        pmd.predictive_density(TRACE, "y", [1, 2, 3], model)
    with pytest.raises(LabelError, match="must have the dimensions"):
        pmd.predictive_density(TRACE, "y", xr.DataArray([3, 1], dims="k"), model)


HELD_OUT = pd.DataFrame({"x": [0.5, -1.0], "y": [1.0, 2.0]}, index=[17, 4])


@pytest.mark.parametrize(
    ("values", "arguments"),
    [
        (None, {"data": HELD_OUT}),
        (HELD_OUT["y"][::-1], {"data": HELD_OUT[["x"]]}),
        (HELD_OUT["y"], {"data": {"x": [0.5, -1]}}),
        (xr.DataArray([2, 1], {"obs": [4, 17]}), {"data": HELD_OUT[["x"]]}),
        ([1, 2], {"data": HELD_OUT[["x"]], "pointwise": True}),
    ],
)
def test_held_out_rows_are_scored_pointwise(values, arguments):
    found = pmd.predictive_density(TRACE, "y", values, MODEL, **arguments)
    assert found["obs"].values.tolist() == [17, 4]
    np.testing.assert_allclose(found, by_hand([1, 2], [0.5, -1]))


def test_fitted_rows_are_scored_pointwise():
    np.testing.assert_allclose(pmd.predictive_density(TRACE, "y", None, MODEL), by_hand(X, X))
    found = pmd.predictive_density(TRACE, "y", pd.Series({"r": 0, "p": 1, "q": 2}), MODEL)
    np.testing.assert_allclose(found.sortby("obs"), by_hand([1, 2, 0], X))


def test_each_row_may_have_a_grid_of_its_own():
    values = xr.DataArray(
        [[3, 2, 1], [0, 0, 0]], {"level": ["high", "low"], "obs": ["r", "q", "p"]}
    )
    found = pmd.predictive_density(TRACE, "y", values, MODEL)
    np.testing.assert_allclose(found.sel(level="high"), by_hand(X, X))


def test_an_outcome_is_given_the_outcomes_before_it():
    model = regression()
    with model:
        pm.Normal("w", model["y"] * model["b"], 1, observed=X, dims="obs")
    found = pmd.predictive_density(TRACE, "w", 1, model, data={"y": [0.5, -1]})
    np.testing.assert_allclose(found, by_hand(1, [0.5, -1]))
    with pytest.raises(InputError, match="no values of the outcome 'y'"):
        pmd.predictive_density(TRACE, "w", 1, model, data={"x": [1]})


@pytest.mark.parametrize("moved", [False, True])
def test_weights_and_scenarios(moved):
    shift = xr.DataArray([0.0, 0.7], {"shift": ["none", "some"]})
    draws = TRACE.assign(b=TRACE["b"] + shift) if moved else TRACE
    trace = attach_weights(
        draws,
        shift * TRACE["b"] * (not moved),
        Provenance(moved_along=("shift",) * moved),
        scenario_dims="shift",
    )
    found = pmd.predictive_density(trace, "y", [0, 2], MODEL).sel(obs="p")
    assert found.dims == ("shift", "value")
    exact = stats.norm.pdf([0, 2], shift.values[:, None], np.sqrt(2))
    assert (abs(found - exact) < 4 * found["mcse"]).all()
    assert found["mcse"].max() < 0.01


def test_unreliable_scenarios_are_masked_on_request():
    shift = xr.DataArray([0.0, 9.0], {"shift": ["none", "far"]})
    trace = pmd.reweight(TRACE, shift * TRACE["b"], scenario_dims="shift", on_unreliable="nan")
    found = pmd.predictive_density(trace, "y", 0, MODEL)
    assert found.isnull().all("obs").values.tolist() == [False, True]
    assert pmd.predictive_density(trace.sel(shift="far"), "y", 0, MODEL).isnull().all()


def test_memory_does_not_hold_draws_by_rows():
    rows = np.linspace(0, 1, 10_000)
    tracemalloc.start()
    found = pmd.predictive_density(TRACE, "y", None, MODEL, data={"x": rows, "y": rows})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(found[-2:], by_hand(rows[-2:], rows[-2:]))
    assert peak < 0.25 * B.size * rows.size * 8


@pytest.mark.parametrize(
    ("name", "values", "error", "message"),
    [
        ("b", [0], InputError, "only observed variables"),
        ("y", [0, np.nan], InputError, "`values` has 1 NaN"),
        ("y", [], InputError, "empty"),
        ("y", np.ones((2, 3)), InputError, "a list of numbers"),
        ("y", HELD_OUT["y"], InputError, "values of 'x'"),
        ("y", xr.DataArray([[1]], {"k": [0], "obs": ["z"]}), LabelError, "unknown labels 'z'"),
    ],
)
def test_refusals(name, values, error, message):
    with pytest.raises(error, match=message):
        pmd.predictive_density(TRACE, name, values, MODEL)


def test_distributions_without_a_density_for_each_row_are_refused():
    for logp, message in [(None, "no log density"), (lambda y, mu: -(y - mu).sum(), "one term")]:
        model = regression(lambda mu, logp=logp: pm.CustomDist("y", mu, logp=logp, observed=X))
        with pytest.raises(UnsupportedModelError, match=message):
            pmd.predictive_density(fixed(b=1.0), "y", [0], model)


def test_shares_that_do_not_add_up_have_no_density():
    model = regression(
        lambda mu: pm.Dirichlet("y", mu[:, None] * [1, 2], observed=np.full((3, 2), 0.5))
    )
    found = pmd.predictive_density(fixed(b=1.0), "y", [[0.25, 0.75], [0.5, 0.9]], model)
    np.testing.assert_allclose(found[:, 1], [stats.beta.pdf(0.25, 2, 4), 0])


def test_extreme_logits_keep_their_digits():
    model = regression(lambda mu: pm.Bernoulli("y", logit_p=mu, observed=X > 1))
    found = pmd.predictive_density(fixed(b=1.0), "y", 0, model, data={"x": [50]}, log=True)
    assert found.item() == pytest.approx(-50)


@pytest.mark.usefixtures("uncompiled")
def test_the_rows_of_a_held_out_group_are_scored_together():
    with pm.Model(coords={"shop": ["a", "b"]}) as model:
        effect = pm.Normal("effect", pm.Normal("centre"), 2, dims="shop")
        pm.Normal("y", effect[pm.Data("shop_idx", [0, 1, 1])], 1, observed=np.zeros(3))
    trace = fixed(2000, {"shop": ["a", "b"]}, centre=1.0, effect=("shop", [0.0, 5.0]))
    held_out = {"shop_idx": ["c", "c", "c", "b"], "y": [3.0, 2.0, 4.0, 5.5]}
    options = {"data": held_out, "new_levels": "shop", "log": True, "random_seed": 1}
    found = pmd.predictive_density(trace, "y", None, model, joint=True, **options)
    expected = stats.multivariate_normal(np.ones(3), 4 + np.eye(3)).logpdf([3, 2, 4])
    assert found.shape == ()
    assert abs(found - expected - stats.norm.logpdf(0.5)) < 4 * found.mcse < 0.15
    with pytest.raises(InputError, match="no grid"):
        pmd.predictive_density(trace, "y", [0, 1], model, joint=True, pointwise=False)
