"""Second derivatives that PyTensor lacks."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.gradient import grad_not_implemented
from pytensor.graph.op import Op
from scipy import differentiate, stats

import pymc_decide as pmd
from pymc_decide.errors import IrregularOptimumError, UnsupportedModelError
from tests.asymptotics.models import flat


def test_the_shape_of_a_censored_gamma():
    y = np.minimum(np.random.default_rng(1).gamma(3, 1, 100), 4)
    with pm.Model() as model:
        pm.Censored("y", pm.Gamma.dist(pm.HalfFlat("a"), pm.HalfFlat("b")), None, 4, observed=y)
    normal = pmd.normal_approximation(model)
    shape, _, scale = stats.gamma.fit(stats.CensoredData.right_censored(y, y == 4), floc=0)
    assert_allclose(flat(normal.mean), [shape, 1 / scale], rtol=1e-3)

    def log_likelihood(p):
        gamma = stats.gamma(p[0, ..., None], scale=1 / p[1, ..., None])
        return np.where(y < 4, gamma.logpdf(y), gamma.logsf(4)).sum(axis=-1)

    hessian = differentiate.hessian(log_likelihood, flat(normal.mean), initial_step=0.05).ddf
    assert_allclose(normal.cov, np.linalg.inv(-hessian), rtol=1e-3)


class BlackBox(Op):
    """A function of a vector, and those of its derivatives that are given."""

    itypes = (pt.dvector,)

    def __init__(self, *functions, otypes=(pt.dscalar,)):
        self.functions, self.otypes = functions, otypes

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(self.functions[0](*inputs))

    def grad(self, inputs, given):
        if len(self.functions) == 1:
            return [grad_not_implemented(self, 0, inputs[0])]
        return [given[0] * BlackBox(self.functions[1], otypes=(pt.dvector,))(*inputs)]


def approximated(*functions, **options):
    with pm.Model() as model:
        pm.Potential("box", BlackBox(*functions)(pm.Flat("x", shape=2)))
    return pmd.normal_approximation(model, potentials={"box": "likelihood"}, **options)


@pytest.mark.parametrize("unit", [1e-5, 1, 1e5])
def test_differences_in_any_units(unit):
    def value(x):
        return np.sum([3, 5] * x / unit - np.exp(x / unit))

    normal = approximated(value, lambda x: ([3, 5] - np.exp(x / unit)) / unit)
    assert_allclose(normal.mean["x"], unit * np.log([3, 5]), rtol=1e-6)
    assert_allclose(normal.sd["x"], unit / np.sqrt([3, 5]), rtol=1e-5)


def test_a_missing_or_inaccurate_gradient_is_refused():
    with pytest.raises(UnsupportedModelError, match="lacks a derivative"):
        approximated(lambda x: -x @ x)
    with pytest.raises(IrregularOptimumError, match="differences of gradients"):
        approximated(lambda x: -x @ x, lambda x: -2 * x + [x[1] / 10, 0], at={"x": [0, 0]})
