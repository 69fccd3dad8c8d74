"""Approximations as proposals: ours, ADVI's and pymc-extras', against exact posteriors."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

import pymc_decide as pmd
from pymc_decide._compat.traces import native_trace
from pymc_decide._model.evaluate.numpy_ops import without_compiler
from pymc_decide.errors import (
    InputError,
    ModelMismatchError,
    UnreliableWeightsError,
    UnsupportedModelError,
)
from tests.asymptotics.models import chains

COV = np.array([[1, 0.97], [0.97, 1]])
COUNTS = [3, 5, 4]


def correlated(shops=("b", "a")):
    """The posterior is N((1, 2), COV) and, apart from it, Gamma(14, 4)."""
    with pm.Model(coords={"shop": shops}) as model:
        pm.Poisson("counts", pm.Gamma("rate", 2, 1), observed=COUNTS)
        pm.MvNormal("y", pm.Flat("mu", dims="shop"), COV, observed=[1, 2])
    return model


def exact_draws():
    rng = np.random.default_rng(1)
    draws = chains(mu=rng.multivariate_normal([1, 2], COV, 4000), rate=rng.gamma(14, 0.25, 4000))
    return draws.rename(mu_dim_0="shop").assign_coords(shop=["b", "a"])


def fitted(model, method, steps=1500):
    with without_compiler():
        optimizer = pm.adam(learning_rate=0.01)
        return pm.fit(steps, method, model, 1, obj_optimizer=optimizer, progressbar=False)


def assert_corrected(weighted):
    table = pmd.summary(weighted).loc[["mu[b]", "mu[a]", "rate"]]
    assert (abs(table["estimate"] - [1, 2, 3.5]) < 4 * table["mcse"]).all()
    assert (table["mcse"] < 0.04).all()
    assert_allclose(table["expected_loss"], [1, 1, 14 / 16], rtol=0.12)
    evidence = special.gammaln(14) - 14 * np.log(4) - special.gammaln(np.add(COUNTS, 1)).sum()
    assert_allclose(weighted.log_mean_ratio, evidence, atol=4 / np.sqrt(weighted.ess))


@pytest.mark.parametrize("method", ["advi", "fullrank_advi"])
def test_advi_is_read_and_corrected(method):
    fit = fitted(model := correlated(), method)
    comparison = pmd.compare_normal(exact_draws(), fit)
    with without_compiler():
        mean, cov = fit.mean.eval(), fit.cov.eval()
    places = np.r_[fit.ordering["rate_log__"][1], fit.ordering["mu"][1]]
    assert_allclose(comparison.table["normal_mean"], mean[places])
    assert_allclose(comparison.approximation.cov, cov[np.ix_(places, places)])
    assert_corrected(weighted := pmd.importance_sample(model, fit, random_seed=1))
    if method == "advi":
        assert weighted.method == "moment matching"
        assert not pmd.importance_sample(model, fit, adapt=False, random_seed=1).reliable
        without_mcmc = pmd.compare_normal(weighted, fit)
        assert without_mcmc.close is comparison.close is False
        assert_allclose(without_mcmc.table["sd_ratio"], comparison.table["sd_ratio"], rtol=0.08)
        assert "mean-field ADVI" in str(comparison)


def test_a_fit_on_minibatches_is_corrected_by_all_the_data():
    y = np.random.default_rng(1).normal(1, 1, 100)
    with pm.Model() as batched:
        pm.Normal("y", pm.Flat("mu"), observed=pm.Minibatch(y, batch_size=10), total_size=100)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), observed=y)
    weighted = pmd.importance_sample(model, fitted(batched, "advi", 50), random_seed=1)
    row = pmd.summary(weighted).loc["mu"]
    assert abs(row["estimate"] - y.mean()) < 4 * row["mcse"] < 0.015


def test_a_fit_of_bambis_centred_intercept_is_refused():
    bambi, data = pytest.importorskip("bambi"), pd.DataFrame({"x": [1.0, 2, 6], "y": [0.0, 3, 4]})

    def corrected(**options):
        priors = {"sigma": 1, "Intercept": bambi.Prior("Flat"), "x": bambi.Prior("Flat")}
        (model := bambi.Model("y ~ x", data, priors=priors, **options)).build()
        fit = fitted(model.backend.model, "fullrank_advi", 500)
        return pmd.importance_sample(model, fit, random_seed=1)

    with pytest.raises(UnsupportedModelError, match="center_predictors=False"):
        corrected()
    table = pmd.summary(corrected(center_predictors=False)).loc[["x", "Intercept"]]
    assert (abs(table["estimate"] - np.polyfit(data.x, data.y, 1)) < 4 * table["mcse"]).all()
    assert (table["mcse"] < 0.05).all()


def test_a_laplace_fit_of_bambis_centred_intercept_is_refused():
    bambi, data = pytest.importorskip("bambi"), pd.DataFrame({"x": [1.0, 2, 6], "y": [0.0, 3, 4]})
    model = bambi.Model("y ~ x", data, priors={"sigma": 1})
    # What `fit_laplace` returns for the model inside, whose intercept is the mean outcome.
    rows, mean, sd = ["x", "Intercept"], [0.64, 7 / 3], np.array([0.27, 0.58])
    x, intercept = np.random.default_rng(1).normal(mean, sd, (400, 2)).T
    normal = {"mean_vector": ("rows", mean), "covariance_matrix": (("rows", "to"), np.diag(sd**2))}
    draws = chains(x=x, Intercept=intercept).assign_attrs(inference_library="pymc")
    fit = native_trace({"posterior": draws, "fit": xr.Dataset(normal, {"rows": rows})})
    ours = pmd.normal_approximation(model)
    for call in (
        lambda: pmd.importance_sample(model, fit),
        lambda: pmd.compare_normal(ours.sample(400), fit, model=model),
        lambda: pmd.compare_normal(fit, ours),
        lambda: pmd.predict(fit, model),
    ):
        with pytest.raises(ModelMismatchError, match="center_predictors=False"):
            call()


def test_the_laplace_fit_of_pymc_extras():
    extras = pytest.importorskip("pymc_extras")
    fit = extras.fit_laplace(model=(model := correlated()), progressbar=False, random_seed=1)
    table = pmd.compare_normal(exact_draws(), fit, model=model).table
    # It leaves the Jacobian out.
    assert_allclose(table["normal_mean"], [np.log(13 / 4), 1, 2], atol=1e-3)
    assert_corrected(pmd.importance_sample(model, fit, random_seed=1))
    with pytest.raises(ModelMismatchError, match=r"mu\[c\]"):
        pmd.importance_sample(correlated(("b", "c")), fit)


def test_light_tails_are_widened():
    with pm.Model() as model:
        pm.StudentT("y", nu=5, mu=pm.Flat("mu"), observed=0)
    weighted = pmd.importance_sample(model, pmd.normal_approximation(model), random_seed=1)
    assert weighted.method == "PSIS, widened tails"
    row = pmd.summary(weighted, pmd.losses.Linear(over=1, under=199)).loc["mu"]
    assert abs(row["estimate"] - stats.t(5).ppf(0.995)) < 4 * row["mcse"] < 1.2
    assert_allclose(weighted.log_mean_ratio, 0, atol=0.02)


def test_a_second_mode_beyond_the_draws_fails_the_weights():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 100, initval=3) ** 2, observed=5)
    normal = pmd.normal_approximation(model)
    with pytest.raises(UnreliableWeightsError, match="'mu' has another mode"):
        pmd.summary(pmd.importance_sample(model, normal, adapt=False, random_seed=1))
    for seed in range(10):
        weighted = pmd.importance_sample(model, normal, random_seed=seed)
        assert not weighted.reliable or abs(pmd.point_estimate(weighted)["mu"]) < 0.5


def test_what_is_not_a_normal_is_refused():
    model, draws = correlated(), exact_draws()
    with without_compiler():
        particles = pm.Empirical(size=10, model=model)
    with pytest.raises(InputError, match="not a normal distribution"):
        pmd.importance_sample(model, particles)
    with pytest.raises(InputError, match="the fit itself"):
        pmd.importance_sample(model, draws)
