"""Sampling a block of draws at a time gives what PyMC gives draw by draw."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pymc_decide._model.evaluate.numpy_ops import without_compiler
from pymc_decide._model.simulate.blocks import draws_in_a_block, in_blocks
from pymc_decide._model.simulate.forward import sample_forward

SQUARE = np.arange(9.0).reshape(3, 3) / 9
# Each takes a 3 × 3 matrix to another, and the block is 3 long too, so a mix-up of axes shows.
STEPS = [
    pt.exp,
    pt.softplus,
    lambda x: x.T,
    lambda x: x @ SQUARE,
    lambda x: x @ x,
    lambda x: x.cumsum(axis=0),
    lambda x: x - x.mean(axis=1),
    lambda x: x / x.shape[0],
    lambda x: x[[2, 0, 0]],
    lambda x: x[[0, 1, 1], [2, 2, 0]] + SQUARE,
    lambda x: pt.concatenate([SQUARE[:, :1], x[:, ::2]], axis=-1),
    lambda x: pt.alloc(x[1], 3, 3),
    lambda x: pt.special.softmax(x, axis=0),
    lambda x: pt.where(x > 0.5, x, 2).astype("float32").astype("float64"),
    lambda x: pm.Normal.dist(x, 1e-12),
    lambda x: pm.Normal.dist(x[0], 1e-12, size=(3, 3)),
    lambda x: pm.AR.dist(x[:, :2], 1e-12, init_dist=pm.DiracDelta.dist(x[:, 1:]), shape=(3, 5))[
        :, 2:
    ],
    lambda x: pm.AR.dist(
        x[0, :2], 1e-12, constant=True, init_dist=pm.DiracDelta.dist(x[:, :1]), shape=(3, 3)
    ),
]


def sampled(output, x, values):
    assert in_blocks([output], {x: pt.tensor(shape=(3, *x.type.shape))}, 3) is not None
    rng = np.random.default_rng(1)
    return sample_forward(
        [output], {"x": x}, {"x": values}, len(values), rng=rng, progressbar=False
    )[0]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(STEPS), min_size=2, max_size=4))
def test_generated_graphs(steps):
    values = np.random.default_rng(0).uniform(size=(3, 3, 3))
    with without_compiler():
        output = x = pt.tensor(shape=(3, 3))
        for step in steps:
            output = step(output)
        plain = pm.pytensorf.compile([x], output, random_seed=1)
        np.testing.assert_allclose(sampled(output, x, values), [*map(plain, values)], 1e-6, 1e-9)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda x: x + pm.Normal.dist(), stats.norm(2)),
        (lambda x: pm.AsymmetricLaplace.dist(kappa=1, mu=x, b=1), stats.laplace(2)),
        (lambda x: pm.Gamma.dist(x, 3), stats.gamma(2, scale=1 / 3)),
        (lambda x: pm.MvNormal.dist(pt.stack([x, x]), np.eye(2)).sum(), stats.norm(4, 2**0.5)),
        (
            lambda x: pm.GaussianRandomWalk.dist(x, init_dist=pm.Normal.dist(), steps=3)[3],
            stats.norm(6, 2),
        ),
    ],
)
def test_each_draw_has_random_numbers_of_its_own(make, expected):
    x = pt.tensor(shape=())
    drawn = sampled(make(x), x, np.full(2051, 2.0))
    assert len(np.unique(drawn)) == 2051
    assert stats.kstest(drawn, expected.cdf).pvalue > 0.001


def test_some_steps_of_a_batch_of_series_are_taken_in_blocks():
    x, values = pt.tensor(shape=(2, 3)), np.arange(18.0).reshape(3, 2, 3)
    np.testing.assert_array_equal(sampled(x[:, np.array([2, 0])], x, values), values[..., [2, 0]])


def test_what_is_not_listed_is_left_to_the_plain_route():
    x = pt.tensor(shape=(3,))
    for output in (
        x[x > 0].sum(),
        pt.sort(x),
        pm.CustomDist.dist(x, random=lambda x, rng, size: x),
    ):
        assert in_blocks([output], {x: pt.tensor(shape=(2, 3))}, 2) is None


def test_a_variable_that_passes_its_generator_on_is_drawn_once():
    x = pt.tensor(shape=())
    first = pm.Normal.dist(x)
    close_by = pm.AsymmetricLaplace.rv_op(1e9, 1.0, first + 1, rng=first.owner.outputs[0])
    assert abs(sampled(close_by - first - 1, x, np.zeros(5))).max() < 1e-6


def test_a_block_allows_for_an_array_of_rows_by_knots():
    rows, knots = (pytensor.shared(np.zeros(2000), name) for name in ("rows", "knots"))
    basis = pt.exp(-((rows[:, None] - knots) ** 2) / pt.tensor(shape=()))
    assert draws_in_a_block([basis.sum(axis=1)]) * 2000**2 <= 2**24
