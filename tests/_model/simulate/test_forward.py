"""Simulated outcomes have PyMC's distribution, and share their random numbers or say so."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import stats

from pymc_decide._kernels import counts
from pymc_decide._model.simulate.forward import Simulator

DRAWS = 1500
# In each, a parameter that steers the sampler moves with x.
COUPLED = {
    "Normal": lambda x: pm.Normal.dist(x, x),
    "LogNormal": lambda x: pm.LogNormal.dist(0, x / 3),
    "Weibull": lambda x: pm.Weibull.dist(x, 2),
    "Pareto": lambda x: pm.Pareto.dist(3 * x, 1),
    "Triangular": lambda x: pm.Triangular.dist(0, 5, x),
    "TruncatedNormal": lambda x: pm.TruncatedNormal.dist(x, 1, lower=2),
    "SkewNormal": lambda x: pm.SkewNormal.dist(alpha=x),
    "Rice": lambda x: pm.Rice.dist(x, 1),
    "Wald": lambda x: pm.Wald.dist(x, 30),
    "Moyal": lambda x: pm.Moyal.dist(x, x),
    "Categorical": lambda x: pm.Categorical.dist(logit_p=x * np.array([0, 0.1, 0.2])),
    "MvNormal": lambda x: pm.MvNormal.dist(0, x * np.eye(2) + 1),
    "Poisson": lambda x: pm.Poisson.dist(9 * x),
    "Bernoulli": lambda x: pm.Bernoulli.dist(x / 5),
    "Binomial": lambda x: pm.Binomial.dist(200, x / 10),
    "NegativeBinomial": lambda x: pm.NegativeBinomial.dist(mu=9 * x, alpha=x),
    "Geometric": lambda x: pm.Geometric.dist(x / 20),
    "DiscreteUniform": lambda x: pm.DiscreteUniform.dist(0, (1000 * x).astype(int)),
    "HyperGeometric": lambda x: pm.HyperGeometric.dist(9000, (1000 * x).astype(int), 300),
    "BetaBinomial": lambda x: pm.BetaBinomial.dist(n=100, alpha=x, beta=4),
    "Gamma": lambda x: pm.Gamma.dist(x, 2),
    "InverseGamma": lambda x: pm.InverseGamma.dist(3 * x, 2),
    "Beta": lambda x: pm.Beta.dist(x, 2),
    "StudentT": lambda x: pm.StudentT.dist(3 * x, mu=1, sigma=2),
    "StudentT, location": lambda x: pm.StudentT.dist(9, mu=x, sigma=x),
    "SkewStudentT": lambda x: pm.SkewStudentT.dist(2 * x, 4, mu=1, sigma=2),
    "VonMises": lambda x: pm.VonMises.dist(0.5, x),
    "Dirichlet": lambda x: pm.Dirichlet.dist(x * np.array([0.1, 1, 2])),
    "Multinomial": lambda x: pm.Multinomial.dist(300, pm.math.softmax(x * np.arange(3) / 5)),
    "DirichletMultinomial": lambda x: pm.DirichletMultinomial.dist(50, x * np.ones(3)),
    "ZeroInflated": lambda x: pm.ZeroInflatedPoisson.dist(0.8, 9 * x),
    "Hurdle": lambda x: pm.HurdlePoisson.dist(0.8, x),
    "Censored": lambda x: pm.Censored.dist(pm.Gamma.dist(x, 1), None, 4),
    "Truncated": lambda x: pm.Truncated.dist(pm.Poisson.dist(x), 2, 6),
    "TruncatedGamma": lambda x: pm.Truncated.dist(pm.Gamma.dist(x, 1), 2, 6),
}


@pytest.mark.parametrize("name", COUPLED)
def test_outcomes_have_pymcs_distribution_and_move_smoothly(name):
    x = pytensor.shared(3.0)
    outcome = COUPLED[name](x)
    simulate = Simulator({}, [outcome], [x])
    (before,) = simulate({}, DRAWS, seed=1)
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        many = pm.distributions.shape_utils.change_dist_size(outcome, DRAWS, expand=True)
        theirs = pm.draw(many, random_seed=1, mode="FAST_COMPILE")
    assert (before.dtype, before.shape) == (theirs.dtype, theirs.shape)
    assert stats.ks_2samp(before, theirs, method="asymp").pvalue.min() > 1e-4
    x.set_value(3.01)
    (after,) = simulate({}, DRAWS, seed=1)
    # Between independent draws this ratio is about 1.
    assert np.abs(after - before).mean() < 0.06 * before.std(axis=0).mean()
    assert not simulate.uncoupled


def test_only_what_follows_a_steered_sampler_of_unknown_kind_is_uncoupled():
    def own(mean):
        return pm.CustomDist.dist(mean, random=lambda mean, rng, size: rng.poisson(mean, size))

    x = pytensor.shared(3.0)
    series = pm.AR.dist([0.5], x, init_dist=pm.Normal.dist(), steps=3)
    outputs = [own(x), own(2.0) * x, pm.Normal.dist(own(x)), pm.Normal.dist(x), series]
    assert Simulator({}, outputs, [x]).uncoupled == [0, 2]


@pytest.mark.parametrize("mean", [0, 0.01, 7, 600, 1e5])
def test_count_quantiles_are_scipys(mean):
    levels, mean = np.random.default_rng(0).random(200), np.array(float(mean))
    np.testing.assert_array_equal(counts.poisson(levels, mean), stats.poisson.ppf(levels, mean))
    n, p = np.array(2e5), mean / 2e5
    np.testing.assert_array_equal(counts.binomial(levels, n, p), stats.binom.ppf(levels, n, p))
    n, p = np.array(0.7), 0.7 / (0.7 + mean)
    quantiles = counts.negative_binomial(levels, n, p)
    np.testing.assert_array_equal(quantiles, stats.nbinom.ppf(levels, n, p))


@pytest.mark.parametrize("urn", [(20, 7, 12), (20, 19, 19), (5, 0, 3), (1e4, 4e3, 2e3), (5, 6, 1)])
def test_hypergeometric_quantiles_are_scipys(urn):
    levels = np.random.default_rng(0).random(20)
    quantiles = counts.hypergeometric(levels, *np.array(urn, float))
    np.testing.assert_array_equal(quantiles, stats.hypergeom.ppf(levels, *urn))


@pytest.mark.parametrize("mean", [2e6, 1e10])
def test_simulated_counts_invert_the_cdf_at_any_size(mean):
    levels = (np.arange(200) + 0.5) / 200
    quantiles = counts.poisson(levels, np.array(mean))
    assert (stats.poisson.cdf(quantiles, mean) > levels - 1e-4).all()
    assert (stats.poisson.cdf(quantiles - 1, mean) < levels + 1e-4).all()


@pytest.mark.parametrize(
    "close_to",
    [
        lambda x: pm.AsymmetricLaplace.dist(kappa=1, mu=x, b=1e9),
        lambda x: pm.NormalMixture.dist([0.5, 0.5], [x, x], 1e-9),
        lambda x: pm.CustomDist.dist(x, dist=lambda x, size: pm.Normal.dist(x, 1e-9, size=size)),
        lambda x: pm.Censored.dist(pm.ExGaussian.dist(x, 1e-9, nu=1e-9), -99, 99),
    ],
)
def test_an_outcome_follows_the_draw_of_its_parent_that_is_returned(close_to):
    parent = pm.Normal.dist()
    first, second = Simulator({}, [parent, close_to(parent)])({}, 5, seed=1)
    np.testing.assert_allclose(second, first, atol=1e-6)
