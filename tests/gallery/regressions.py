"""Regressions, generalised linear models, survival and mixtures."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from tests.gallery.example import Example
from tests.gallery.oracle import ByRow


def line(x):
    return pm.Normal("a") + pm.Normal("b") * x


def numpy_line(p, x):
    return p.normal("a") + p.normal("b") * x


def categorical(probabilities):
    """For probabilities shaped (draws, rows, categories)."""

    def rvs(rng):
        return (rng.random((*probabilities.shape[:2], 1)) > probabilities.cumsum(-1)).sum(-1)

    return ByRow(lambda y: np.log(probabilities[:, np.arange(len(y)), y.astype(int)]), rvs)


class Linear(Example):
    """Linear regression"""

    def pymc(self, d):
        mu = pm.Deterministic("mu", line(self.data(d, "x")), dims="row")
        pm.Normal("y", mu, pm.HalfNormal("s"), observed=d.y, dims="row")

    def numpy(self, p, d):
        return ByRow.of(stats.norm, numpy_line(p, d.x), p.half_normal("s"))


class PlainArrays(Linear):
    """Regression without `pm.Data`, built again on the new rows"""

    def pymc(self, d):
        pm.Normal("y", line(d.x.to_numpy()), pm.HalfNormal("s"), observed=d.y, dims="row")

    def at(self, rows, *, outcome=False):
        return {"model": self.build(rows)} | ({} if outcome else {"coords": {"row": rows.index}})

    def add(self, rows):
        return {"new_model": self.build(self.rows.combine_first(rows))}


class Standardised(Example):
    """Predictors standardised inside the model"""

    def pymc(self, d):
        x, w = self.data(d, "x", "w")
        X = pt.stack([x, w], axis=1)
        Z = (X - X.mean(axis=0)) / X.std(axis=0)
        mu = pm.Normal("a") + Z @ pt.stack([pm.Normal("b"), pm.Normal("c")])
        pm.Normal("y", mu, pm.Exponential("s", 1), observed=d.y, dims="row")

    def numpy(self, p, d):
        x, w = ((v - v[d.seen].mean()) / v[d.seen].std() for v in (d.x, d.w))
        return ByRow.of(stats.norm, numpy_line(p, x) + p.normal("c") * w, p.scipy("s", stats.expon))


class Robust(Example):
    """Student-t regression"""

    def pymc(self, d):
        mu = line(self.data(d, "x"))
        pm.StudentT("y", nu=6, mu=mu, sigma=pm.HalfNormal("s"), observed=d.y, dims="row")

    def numpy(self, p, d):
        return ByRow.of(stats.t, 6, numpy_line(p, d.x), p.half_normal("s"))


class Heteroscedastic(Example):
    """Noise that depends on a predictor"""

    def pymc(self, d):
        x, w = self.data(d, "x", "w")
        sigma = pm.math.exp(pm.Normal("c", 0, 0.4) + pm.Normal("e", 0, 0.4) * w)
        pm.Normal("y", line(x), sigma, observed=pm.Data("seen", d.y, dims="row"), dims="row")

    def numpy(self, p, d):
        sigma = np.exp(p.normal("c", 0, 0.4) + p.normal("e", 0, 0.4) * d.w)
        return ByRow.of(stats.norm, numpy_line(p, d.x), sigma)


class Quantile(Example):
    """Quantile regression"""

    no_answer = dict.fromkeys(["Laplace", "MLE"], "The optimum is a kink, without a curvature.")

    def pymc(self, d):
        mu = line(self.data(d, "x"))
        pm.AsymmetricLaplace(
            "y", mu=mu, b=pm.LogNormal("s", 0, 0.3), q=0.8, observed=d.y, dims="row"
        )

    def numpy(self, p, d):
        return ByRow.of(stats.laplace_asymmetric, 2, numpy_line(p, d.x), 1 / p.lognormal("s"))


class Logistic(Example):
    """Logistic regression"""

    size = 30

    def pymc(self, d):
        p = pm.Deterministic("p", pm.math.invlogit(line(self.data(d, "x"))), dims="row")
        pm.Bernoulli("y", p, observed=d.y, dims="row")

    def numpy(self, p, d):
        return ByRow.of(stats.bernoulli, special.expit(numpy_line(p, d.x)))


class Probit(Example):
    """Binomial probit regression, with trials as data"""

    def pymc(self, d):
        x, n = self.data(d, "x", "n")
        pm.Binomial("y", n, pm.math.invprobit(line(x)), observed=d.y, dims="row")

    def numpy(self, p, d):
        return ByRow.of(stats.binom, d.n, special.ndtr(numpy_line(p, d.x)))


class Poisson(Example):
    """Poisson regression with an exposure"""

    def pymc(self, d):
        x, n = self.data(d, "x", "n")
        pm.Poisson("y", pm.math.exp(line(x) + pt.log(n)), observed=d.y, dims="row")

    def numpy(self, p, d):
        return ByRow.of(stats.poisson, d.n * np.exp(numpy_line(p, d.x)))


class NegativeBinomial(Example):
    """Negative binomial regression"""

    size = 30

    def pymc(self, d):
        mu = 8 * pm.math.exp(line(self.data(d, "x") / 2))
        pm.NegativeBinomial("y", mu, pm.LogNormal("k", 1, 0.3), observed=d.y, dims="row")

    def numpy(self, p, d):
        mu, k = 8 * np.exp(numpy_line(p, d.x / 2)), p.lognormal("k", 1)
        return ByRow.of(stats.nbinom, k, k / (k + mu))


class Gamma(Example):
    """Gamma regression"""

    def pymc(self, d):
        k = pm.LogNormal("k", 1.5, 0.3)
        pm.Gamma("y", k, k / pm.math.exp(line(self.data(d, "x"))), observed=d.y, dims="row")

    def numpy(self, p, d):
        k = p.lognormal("k", 1.5)
        return ByRow.of(stats.gamma, k, 0, np.exp(numpy_line(p, d.x)) / k)


class Beta(Example):
    """Beta regression"""

    def pymc(self, d):
        mu = pm.math.sigmoid(line(self.data(d, "x") / 2))
        pm.Beta("y", mu=mu, nu=pm.LogNormal("k", 2.5, 0.3), observed=d.y, dims="row")

    def numpy(self, p, d):
        mu, k = special.expit(numpy_line(p, d.x / 2)), p.lognormal("k", 2.5)
        return ByRow.of(stats.beta, mu * k, (1 - mu) * k)


class ZeroInflated(Example):
    """Zero-inflated Poisson regression"""

    def pymc(self, d):
        mu = 5 * pm.math.exp(line(self.data(d, "x") / 2))
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 6, 3), mu, observed=d.y, dims="row")

    def numpy(self, p, d):
        mu, psi = 5 * np.exp(numpy_line(p, d.x / 2)), p.scipy("psi", stats.beta, 6, 3)
        return ByRow(
            lambda y: np.log(psi * stats.poisson.pmf(y, mu) + (1 - psi) * (y == 0)),
            lambda rng: rng.poisson(mu) * (rng.random(mu.shape) < psi),
        )


class Softmax(Example):
    """Categorical regression with a reference category"""

    size = 30

    def pymc(self, d):
        x = self.data(d, "x")
        slopes = pt.stack([pm.Normal("b"), pm.Normal("c")])
        logits = pm.Normal("a", 0, 0.5, shape=2) + x[:, None] * slopes
        logits = pt.concatenate([pt.zeros((x.shape[0], 1)), logits], axis=1)
        pm.Categorical("y", pm.math.softmax(logits, axis=1), observed=d.y, dims="row")

    def numpy(self, p, d):
        a = p.normal("a", 0, 0.5, 2)
        logits = a[:, :1] + p.normal("b") * d.x, a[:, 1:] + p.normal("c") * d.x
        return categorical(special.softmax(np.stack([0 * logits[0], *logits], -1), -1))


class Ordinal(Example):
    """Ordinal regression with ordered cutpoints"""

    size = 30

    def pymc(self, d):
        cuts = pm.Normal("cuts", [-1, 1], 0.7, transform=pm.distributions.transforms.ordered)
        eta = pm.Normal("b") * self.data(d, "x")
        pm.OrderedLogistic("y", eta=eta, cutpoints=cuts, observed=d.y, dims="row")

    def numpy(self, p, d):
        cuts, eta = p.ordered_pair("cuts", [-1, 1], 0.7), p.normal("b") * d.x
        below = special.expit(cuts[:, None] - eta[..., None])
        return categorical(np.diff(below, prepend=0, append=1))


class Survival(Example):
    """Weibull survival times, censored at each row's follow-up"""

    def pymc(self, d):
        x, n = self.data(d, "x", "n")
        latent = pm.Weibull.dist(pm.LogNormal("k", 0.5, 0.3), 5 * pm.math.exp(line(x / 2)))
        pm.Censored("y", latent, lower=None, upper=n, observed=d.y, dims="row")

    def numpy(self, p, d):
        time = stats.weibull_min(p.lognormal("k", 0.5), 0, 5 * np.exp(numpy_line(p, d.x / 2)))
        return ByRow(
            lambda y: np.where(y < d.n, time.logpdf(y), time.logsf(y)),
            lambda rng: np.minimum(time.rvs(random_state=rng), d.n),
        )


class Truncated(Example):
    """Truncated regression"""

    size = 30

    def pymc(self, d):
        latent = pm.Logistic.dist(line(self.data(d, "x")), pm.LogNormal("s", -0.7, 0.3))
        pm.Truncated("y", latent, lower=-1.5, observed=d.y, dims="row")

    def numpy(self, p, d):
        mu = numpy_line(p, d.x)
        latent = stats.logistic(mu, p.lognormal("s", -0.7))
        return ByRow(
            lambda y: latent.logpdf(y) - latent.logsf(-1.5),
            lambda rng: latent.isf(rng.random(mu.shape) * latent.sf(-1.5)),
        )


class Mixture(Example):
    """Mixture of two regressions, with ordered means"""

    def pymc(self, d):
        means = pm.Normal("means", [-2, 2], 0.7, transform=pm.distributions.transforms.ordered)
        mu = means + pm.Normal("b") * self.data(d, "x")[:, None]
        pm.NormalMixture("y", pm.Dirichlet("share", [4, 4]), mu, 1, observed=d.y, dims="row")

    def numpy(self, p, d):
        mu = p.ordered_pair("means", [-2, 2], 0.7)[:, None] + (p.normal("b") * d.x)[..., None]
        return two_normals(p.simplex_pair("share", 4)[:, :1], mu[..., 0], mu[..., 1])


def two_normals(share, first, second):
    pdf = stats.norm.pdf
    return ByRow(
        lambda y: np.log(share * pdf(y, first) + (1 - share) * pdf(y, second)),
        lambda rng: rng.normal(np.where(rng.random(first.shape) < share, first, second)),
    )


class Custom(Example):
    """Log-logistic times as a `CustomDist`"""

    def pymc(self, d):
        def dist(mu, s, size):
            return pt.exp(pm.Logistic.dist(mu, s, size=size))

        mu, s = line(self.data(d, "x") / 2), pm.LogNormal("s", -2, 0.2)
        pm.CustomDist("y", mu, s, dist=dist, observed=d.y, dims="row")

    def numpy(self, p, d):
        scale = np.exp(numpy_line(p, d.x / 2))
        return ByRow.of(stats.fisk, 1 / p.lognormal("s", -2, 0.2), 0, scale)


MISSING = [2, 7]


class MissingOutcomes(Example):
    """Imputed outcomes"""

    lower = ("y_unobserved",)

    def pymc(self, d):
        y = d.y.mask(d.t.isin(MISSING))
        pm.Normal("y", line(self.data(d, "x")), pm.LogNormal("s", 0, 0.3), observed=y, dims="row")

    def numpy(self, p, d):
        mu, s = numpy_line(p, d.x), p.lognormal("s")
        p.normal("y_unobserved", mu[:, MISSING], s, len(MISSING))
        known = ~np.isin(np.arange(len(d.y)), MISSING)
        return ByRow(lambda y: stats.norm.logpdf(y, mu, s) * known, lambda rng: rng.normal(mu, s))


class MissingCovariates(Example):
    """Imputed covariates"""

    lower = ("w_unobserved",)

    def pymc(self, d):
        w = pm.Normal("w", observed=d.w.mask(d.t.isin(MISSING)), dims="row")
        pm.Normal("y", line(self.data(d, "x")) + pm.Normal("c") * w, observed=d.y, dims="row")

    def numpy(self, p, d):
        w, missing = np.tile(d.w, (p.size, 1)), np.isin(d.t, MISSING)
        imputed = p.normal("w_unobserved", shape=len(MISSING))
        w[:, missing] = imputed[:, np.searchsorted(MISSING, d.t[missing])]
        return ByRow.of(stats.norm, numpy_line(p, d.x) + p.normal("c") * w, 1)

    def inputs(self, rows):
        return rows[["x", "w"]]


EXAMPLES = [
    *(Linear, PlainArrays, Standardised, Robust, Heteroscedastic, Quantile, Logistic, Probit),
    *(Poisson, NegativeBinomial, Gamma, Beta, ZeroInflated, Softmax, Ordinal, Survival, Truncated),
    *(Mixture, Custom, MissingOutcomes, MissingCovariates),
]
