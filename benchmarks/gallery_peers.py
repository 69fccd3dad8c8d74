"""The models of the gallery that need the peers of the benchmarks."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc_extras
from pymc_marketing import mmm
from pymc_marketing.mmm import multidimensional
from scipy import stats

from tests.gallery.example import Example
from tests.gallery.oracle import ByRow
from tests.gallery.regressions import two_normals

LAGS = 3


class Marginalized(Example):
    """A mixture by `pymc_extras.marginalize`"""

    def pymc(self, d):
        is_first = pm.Bernoulli("is_first", pm.Beta("share", 4, 4), dims="row")
        mu = pm.math.switch(is_first, pm.Normal("a", 3, 0.5), 0) + pm.Normal("b") * self.data(
            d, "x"
        )
        pm.Normal("y", mu, 1, observed=d.y, dims="row")

    def build(self, rows):
        return pymc_extras.marginalize(super().build(rows), ["is_first"])

    def numpy(self, p, d):
        mu = p.normal("b") * d.x
        return two_normals(p.scipy("share", stats.beta, 4, 4), p.normal("a", 3, 0.5) + mu, mu)


class MediaMix(Example):
    """pymc-marketing's `MMM`, with adstock and saturation"""

    dim, control, slope = "date", "channel_data", "gamma_control"
    no_answer = dict.fromkeys(["Laplace", "MLE"], "The optimum lies on a bound of the decay.")

    def build(self, rows):
        media = multidimensional.MMM(
            date_column="date",
            channel_columns=["x"],
            control_columns=["w"],
            adstock=mmm.GeometricAdstock(l_max=LAGS),
            saturation=mmm.LogisticSaturation(),
        )
        X = pd.DataFrame({"date": rows.index, "x": abs(rows.x.values), "w": rows.w.values})
        media.build_model(X, rows.y.reset_index(drop=True))
        pm.set_data({"target_scale": 1.0, "channel_scale": [2.0]}, media.model)
        return media.model

    def numpy(self, p, d):
        decay = p.scipy("adstock_alpha", stats.beta, 1, 3, shape=1) ** np.arange(LAGS)
        lagged = np.zeros((LAGS, len(d.t)))
        for lag in range(LAGS):
            now, before = slice(lag, None), slice(len(d.t) - lag)
            lagged[lag, now] = abs(d.x[before]) / 2 * (d.t[before] <= d.t[now])
        spend = decay / decay.sum(1, keepdims=True) @ lagged
        reach = np.tanh(p.scipy("saturation_lam", stats.gamma, 3, shape=1) * spend / 2)
        mu = (
            p.normal("intercept_contribution", 0, 2)
            + p.half_normal("saturation_beta", 2, 1) * reach
        )
        mu = mu + p.normal("gamma_control", 0, 2, 1) * d.w
        return ByRow.of(stats.norm, mu, p.half_normal("y_sigma", 2))

    def inputs(self, rows):
        return {"channel_data": abs(rows[["x"]]), "control_data": rows[["w"]]}

    def added(self, rows):
        return self.inputs(rows) | {"target_data": rows.y}


EXAMPLES = [Marginalized, MediaMix]
