"""A remade model shares no variable with the original."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from pymc_decide._model.density.logp import density_of
from pymc_decide._model.transform.priors import with_priors
from pymc_decide._model.transform.remake import copy_model


class Shifted(Transform):
    name = "shifted"

    def __init__(self, by):
        self.by = by

    def forward(self, value, *inputs):
        return value - self.by

    def backward(self, value, *inputs):
        return value + self.by

    def log_jac_det(self, value, *inputs):
        return pt.zeros_like(value)


def test_a_transform_that_holds_variables_follows_the_new_model():
    with pm.Model() as model:
        pm.Normal("x", transform=Shifted(pm.Normal("mu") * pm.Data("scale", 2.0)))
    remade = copy_model(model), with_priors(model, {"mu": pm.Normal.dist(0, 5)})
    model.set_data("scale", 100.0)
    for new in remade:
        assert density_of(new).space.forward({"mu": np.r_[3.0], "x": np.r_[7.0]})["x"] == 1
