"""The quick part of the gallery. `benchmarks.gallery_accuracy` asks each model every question."""

from functools import cache

import pytest
import xarray as xr

import pymc_decide as pmd
from tests.gallery import multilevel, regressions, smooth
from tests.gallery.questions import QUESTIONS, WrongNumberError, same_posterior

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

QUICK = {
    regressions.Standardised: ["new rows", "add", "drop", "scale prior", "MLE", "control"],
    regressions.Survival: ["held-out rows"],
    regressions.MissingCovariates: ["joint density", "add", "drop"],
    multilevel.Centred: ["priors", "held-out group", "add group", "drop group"],
    multilevel.Dims: ["add group", "Laplace"],
    smooth.MarginalGP: ["held-out rows", "drop"],
    smooth.ObservedWalk: ["joint density", "add"],
}


@cache
def fitted(example):
    return example()


@pytest.mark.parametrize(
    ("example", "question"), [(example, name) for example, names in QUICK.items() for name in names]
)
def test_answers_agree_with_numpy(example, question):
    QUESTIONS[question](fitted(example))


@pytest.mark.parametrize("question", ["held-out rows", "add", "MLE", "control"])
def test_the_checks_notice_another_model(question):
    example = regressions.Linear()
    _ = example.trace
    true = example.numpy
    example.numpy = lambda p, d: true(p, type(d)(**vars(d) | {"x": 2 * d.x + 1}))
    with pytest.raises(WrongNumberError):
        QUESTIONS[question](example)


def test_the_checks_notice_right_means_with_a_wrong_spread():
    example = regressions.Linear()
    draws, d = example.trace["posterior"], example.columns(example.rows, example.size)
    wider = xr.Dataset({name: 1.25 * x - 0.25 * x.mean() for name, x in draws.data_vars.items()})
    with pytest.raises(WrongNumberError, match="− mean"):
        same_posterior(
            example, pmd.reweight(wider, 0 * wider["b"]), lambda p: example.log_likelihood(p, d)
        )


def test_the_checks_notice_a_change_that_is_within_monte_carlo_error():
    example = regressions.Linear()
    d = example.columns(example.rows, example.size)
    changed = pmd.reweight(example.trace, lambda draws: 0.01 * draws["b"])
    with pytest.raises(WrongNumberError, match="log ratio"):
        same_posterior(example, changed, lambda p: example.log_likelihood(p, d))
