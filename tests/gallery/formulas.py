"""Bambi's models. Their traces are Bambi's own, since its layout is part of the question."""

from functools import cached_property

import bambi as bmb
import numpy as np
from formulae.transforms import BSpline
from scipy import special, stats

from tests.gallery.example import DRAWS, GROUPS, Example
from tests.gallery.oracle import ByRow

STANDARD = bmb.Prior("Normal", mu=0, sigma=1)
SCALE = bmb.Prior("LogNormal", mu=0, sigma=0.3)


class Formula(Example):
    """Subclasses have a ``formula``, a ``family`` and any other ``priors``."""

    dim, slope, group_dim = "__obs__", "x", "g"
    priors = ()

    def build(self, rows):
        priors = {"Intercept": STANDARD, "common": STANDARD, **dict(self.priors)}
        return bmb.Model(self.formula, self.added(rows), family=self.family, priors=priors)

    def inputs(self, rows):
        return rows[["x", "w", "n"]].assign(g=GROUPS[rows.g])

    def common(self, p, d, **terms):
        """Bambi's prior is that of the intercept at the fitted means of the columns."""
        slopes = np.hstack(
            [p.normal(name, shape=np.shape(values)[1:]) for name, values in terms.items()]
        )
        X = np.column_stack(list(terms.values()))
        return p.normal("Intercept", -slopes @ X[: self.size].mean(0)[:, None]) + slopes @ X.T

    @cached_property
    def trace(self):
        options = {"chains": 2, "cores": 1, "progressbar": False, "random_seed": 1}
        return self.model.fit(DRAWS // 2, 300, **options)


class BambiSpline(Formula):
    """Bambi: normal, with a spline"""

    spline = "bs(w, df=4, lower_bound=-1, upper_bound=1)"
    formula, family, priors = f"y ~ x + {spline}", "gaussian", (("sigma", SCALE),)

    def numpy(self, p, d):
        # The basis is formulae's own, since its releases differ in how they centre it.
        spline = BSpline()
        spline(d.w[: self.size], df=4, lower_bound=-1, upper_bound=1)
        basis = spline(d.w)
        mu = self.common(p, d, **{"x": d.x, self.spline: basis})
        return ByRow.of(stats.norm, mu, p.lognormal("sigma"))


class BambiGroups(Formula):
    """Bambi: Bernoulli, with group effects"""

    size, grouped, lower = 32, True, ("1|g",)
    formula, family = "y ~ x + (1|g)", "bernoulli"
    priors = (("1|g", bmb.Prior("Normal", mu=0, sigma=SCALE)),)

    def numpy(self, p, d):
        effect = p.normal("1|g", 0, p.lognormal("1|g_sigma"), d.groups)
        return ByRow.of(stats.bernoulli, special.expit(self.common(p, d, x=d.x) + effect[:, d.g]))


class BambiCounts(Formula):
    """Bambi: Poisson, with a category and an offset"""

    formula, family = "y ~ x + g + offset(log(n))", "poisson"

    def numpy(self, p, d):
        eta = self.common(p, d, x=d.x, g=d.g[:, None] == np.arange(1, 4))
        return ByRow.of(stats.poisson, d.n * np.exp(eta))


EXAMPLES = [BambiSpline, BambiGroups, BambiCounts]
