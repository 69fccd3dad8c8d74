"""Other priors and other models, against closed forms."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pytensor.graph.op import Op
from scipy import stats

import pymc_decide as pmd
from pymc_decide._display import progress
from pymc_decide._model.density import logp as density
from pymc_decide.errors import InputError, LabelError, ModelMismatchError, UnreliableWeightsError
from tests.importance.exact import SHAPE, Regression, assert_means, posterior
from tests.traces import ar1

DATA = Regression.simulate(10)
ORDERED = pm.distributions.transforms.ordered


@pytest.fixture(scope="module")
def model():
    return DATA.model()


@pytest.fixture(scope="module")
def trace():
    return DATA.draws()


@settings(max_examples=8, deadline=None, derandomize=True, phases=[Phase.generate])
@given(mean=st.floats(-10, 10), sd=st.floats(0.05, 10))
def test_any_normal_prior_gives_the_conjugate_posterior(model, trace, mean, sd):
    changed = pmd.what_if(trace, model, priors={"beta": pm.Normal.dist(mean, sd)})
    assert_means(changed, "beta", DATA.exact(mean, sd)[0], most=0.03)


def test_the_ratios_are_those_of_the_priors(model, trace):
    before = trace.copy(deep=True)
    with model:
        changed = pmd.what_if(trace, priors={"beta": pm.Logistic.dist([0.5, -0.5], 0.4)})
    beta = trace["beta"].values
    expected = (stats.logistic.logpdf(beta, [0.5, -0.5], 0.4) - stats.norm.logpdf(beta)).sum(-1)
    np.testing.assert_allclose(changed.log_ratios, expected, atol=1e-6)
    assert changed.method == "PSIS"
    assert isinstance(changed.unweighted, xr.Dataset)
    assert "logistic" in changed.model["beta"].owner.op.name
    assert "normal" in model["beta"].owner.op.name
    xr.testing.assert_identical(trace, before)


def test_twenty_dimensions_moved_by_five_are_recovered():
    data = Regression.simulate(40, 20)
    mean, covariance = data.exact()
    shift = np.ones(20) * 5 / np.sqrt(np.ones(20) @ covariance @ np.ones(20))
    changed = pmd.what_if(data.draws(), data.model(), priors={"beta": pm.Normal.dist(shift, 1)})
    assert changed.method == "moment matching"
    assert changed.ess > 2000
    assert_means(changed, "beta", mean + covariance @ shift)

    marginal = stats.multivariate_normal(cov=data.X @ data.X.T + np.eye(40))
    evidence = marginal.logpdf(data.y - data.X @ shift) - marginal.logpdf(data.y)
    assert changed.log_mean_ratio == pytest.approx(evidence, abs=4 / np.sqrt(changed.ess))
    moved = changed.groups["posterior"]
    np.testing.assert_allclose(moved["mu"], moved["beta"].values @ data.X.T)


def test_draws_move_on_the_unconstrained_scale():
    rng = np.random.default_rng(1)
    with pm.Model() as model:
        pm.Poisson("n", pm.Gamma("rate", 2, 1), observed=[3, 5])
        pm.Multinomial("counts", 10, pm.Dirichlet("shares", np.ones(3)), observed=[5, 3, 2])
    trace = posterior(rate=rng.gamma(10, 1 / 3, SHAPE), shares=rng.dirichlet([6, 4, 3], SHAPE))
    priors = {"rate": pm.Gamma.dist(200, 10), "shares": pm.Dirichlet.dist([1.0, 1, 90])}
    changed = pmd.what_if(trace, model, priors=priors)
    assert changed.method == "moment matching"
    assert_means(changed, "rate", 208 / 12)
    assert_means(changed, "shares", np.array([6, 4, 92]) / 102)


def test_a_moved_draw_with_an_invalid_density_gets_no_weight():
    def build(mean, lowest):
        with pm.Model() as model:
            x = pm.Normal("x", mean, 1)
            pm.Potential("root", 1e-12 * pm.math.sqrt(x - lowest))
        return model

    trace = posterior(x=np.random.default_rng(2).normal(size=SHAPE))
    changed = pmd.what_if(trace, build(0, -50), new_model=build(4, 2.5))
    assert changed.method == "moment matching"
    assert (changed.weights == 0).any()
    assert_means(changed, "x", stats.truncnorm(-1.5, np.inf, 4).mean())


def test_a_potential_counts():
    def build(sd):
        with pm.Model() as model:
            mu = pm.Flat("mu")
            pm.Potential("prior", pm.logp(pm.Normal.dist(0, sd), mu))
            pm.Normal("y", mu, 1, observed=2.0)
        return model

    trace = posterior(mu=np.random.default_rng(3).normal(1, 0.5**0.5, SHAPE))
    assert_means(pmd.what_if(trace, build(1), new_model=build(0.5)), "mu", 0.4, most=0.02)


def test_black_boxes_that_call_themselves_equal_are_not_trusted():
    class Misfit(Op):
        __props__ = ()
        itypes = otypes = [pt.dscalar]  # noqa: RUF012

        def __init__(self, datum):
            self.datum = datum

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.asarray(-((inputs[0] - self.datum) ** 2) / 2)

    def build(datum):
        with pm.Model() as model:
            pm.Potential("fit", Misfit(datum)(pm.Flat("mu")))
        return model

    trace = posterior(mu=np.random.default_rng(8).normal(size=SHAPE))
    assert_means(pmd.what_if(trace, build(0), new_model=build(0.5)), "mu", 0.5)


def test_an_ordering_is_a_constraint_and_survives_a_new_prior():
    def build(**transform):
        with pm.Model() as model:
            pm.Normal("x", shape=2, **transform)
        return model

    z = np.random.default_rng(4).normal(size=(*SHAPE, 2))
    gap = np.array([-1, 1]) / np.sqrt(np.pi)
    assert_means(pmd.what_if(posterior(x=z), build(), new_model=build(transform=ORDERED)), "x", gap)
    priors = {"x": pm.Normal.dist(6, 2)}
    changed = pmd.what_if(posterior(x=np.sort(z)), build(transform=ORDERED), priors=priors)
    assert_means(changed, "x", 6 + 2 * gap)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_imputed_values_count():
    def build(noise):
        with pm.Model() as model:
            pm.Normal("y", pm.Flat("mu"), noise, observed=np.array([1.0, np.nan, 3.0]))
        return model

    rng = np.random.default_rng(5)
    mu = rng.normal(2, 0.5**0.5, SHAPE)
    trace = posterior(mu=mu, y_unobserved=rng.normal(mu)[..., None])
    changed = pmd.what_if(trace, build(1), new_model=build(0.5))
    table = pmd.summary(changed, var_names=["y_unobserved"])
    assert table["expected_loss"].item() == pytest.approx(0.25 * 1.5, rel=0.1)
    assert changed.groups["posterior"]["y"].shape == (*SHAPE, 3)


def test_a_prior_may_use_the_models_variables():
    with pm.Model() as model:
        pm.Normal("a")
        pm.Normal("b", 1, 1)
    trace = posterior(
        **dict(zip("ab", np.random.default_rng(6).normal(size=(2, *SHAPE)), strict=True))
    )
    trace["b"] += 1
    changed = pmd.what_if(trace, model, priors={"a": pm.Normal.dist(3 * model["b"], 1)})
    assert_means(changed, "a", 3)


def test_draws_and_a_new_model_meet_by_label(model, trace):
    with pm.Model(coords={"predictor": ["x1", "x0"]}) as swapped:
        beta = pm.Normal("beta", [-4, 0], 1, dims="predictor")
        pm.Normal("y", DATA.X[:, ::-1] @ beta, 1, observed=DATA.y)
    for draws in (trace, trace.isel(predictor=[1, 0]).transpose().astype("float32")):
        changed = pmd.what_if(draws, model, new_model=swapped)
        assert list(changed.groups["posterior"]["predictor"]) == ["x1", "x0"]
        assert_means(changed, "beta", DATA.exact([0, -4])[0][::-1])


def test_a_lone_array_and_stacked_draws_come_back_as_they_went(model, trace):
    priors = {"beta": pm.Normal.dist(3, 0.3)}
    changed = pmd.what_if(trace["beta"].stack(sample=("chain", "draw")), model, priors=priors)
    assert isinstance(changed.unweighted, xr.DataArray)
    assert_means(changed, "beta", DATA.exact(3, 0.3)[0])


def test_float32_draws_keep_their_zero_sum():
    with pm.Model() as model:
        pm.ZeroSumNormal("effect", shape=3)
    z = np.random.default_rng(7).normal(size=(*SHAPE, 3))
    trace = posterior(effect=(z - z.mean(-1, keepdims=True)).astype("float32"))
    changed = pmd.what_if(trace, model, priors={"effect": pm.ZeroSumNormal.dist(0.8, shape=3)})
    assert pmd.summary(changed)["expected_loss"].mean() == pytest.approx(0.64 * 2 / 3, rel=0.06)


def test_changes_can_follow_one_another(model, trace):
    first = pmd.what_if(trace, model, priors={"beta": pm.Normal.dist(3, 0.3)})
    second = pmd.what_if(first, priors={"beta": pm.Normal.dist(-3, 0.5)})
    assert (first.method, second.method) == ("moment matching", "moment matching")
    assert_means(second, "beta", DATA.exact(-3, 0.5)[0])
    with pytest.raises(ModelMismatchError, match=r"after `what_if`, its `\.model`"):
        pmd.what_if(first, model, priors={"beta": pm.Normal.dist(0, 2)})


def test_given_weights_are_a_factor_that_stays(model, trace):
    tilted = pmd.reweight(trace, trace["beta"].sum("predictor"))
    changed = pmd.what_if(tilted, model, priors={"beta": pm.Normal.dist(0.5, 1)})
    assert_means(changed, "beta", DATA.exact(1.5)[0])

    far = pmd.what_if(changed, priors={"beta": pm.Normal.dist(30, 1)})
    with pytest.raises(UnreliableWeightsError, match="apply your own weights"):
        pmd.summary(far)
    with pytest.raises(InputError, match="A refit would lose the weights"):
        pmd.what_if(tilted, model, priors={"beta": pm.Normal.dist(30, 1)}, refit=True)
    several = pmd.reweight(trace, trace["beta"].rename(predictor="s"), scenario_dims="s")
    with pytest.raises(InputError, match=r"several scenarios along 's'.*\.sel"):
        pmd.what_if(several, model, priors={"beta": pm.Normal.dist(0, 2)})


def test_a_second_question_builds_the_old_density_no_more(model, trace):
    pmd.what_if(trace, model, priors={"beta": pm.Normal.dist(0, 2)})
    built = dict(density.density_of(model)._functions)
    pmd.what_if(trace, model, priors={"beta": pm.Normal.dist(0.2, 1.5)})
    assert density.density_of(model)._functions == built


@pytest.mark.parametrize("show", [True, False])
def test_a_long_run_shows_progress(model, trace, show, monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    pmd.what_if(trace, model, priors={"beta": pm.Normal.dist(3, 0.3)}, progressbar=show)
    shown = capsys.readouterr().err
    assert ("Weighting draws" in shown, "Matching moments" in shown) == (show, show)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "Nothing is changed"),
        ({"priors": [1]}, "must be a dict"),
        ({"priors": {"mu": pm.Normal.dist()}}, "names 'mu', but the model's free variables"),
        ({"priors": {"beta": stats.norm()}}, r"made with `\.dist`"),
        ({"priors": {"beta": pm.Poisson.dist(1)}}, "a continuous variable a continuous one"),
        ({"priors": {"beta": pm.Normal.dist(np.zeros(3))}}, r"shape \(3,\).*shape \(2,\)"),
        ({"priors": {"beta": pm.Normal.dist()}, "on_unreliable": "warn"}, "on_unreliable is"),
    ],
)
def test_bad_changes_are_refused(model, trace, change, message):
    with pytest.raises(InputError, match=message):
        pmd.what_if(trace, model, **change)


def test_priors_that_are_not_free_standing_are_refused(model, trace):
    with pytest.raises(InputError, match="is a variable of a model"):
        pmd.what_if(trace, model, priors={"beta": DATA.model()["beta"]})
    with pytest.raises(InputError, match="depends on 'beta' itself"):
        pmd.what_if(trace, model, priors={"beta": pm.Normal.dist(model["mu"].sum())})


def test_a_new_model_needs_the_same_variables_and_labels(model, trace):
    with DATA.model() as larger:
        pm.Normal("extra")
    with pytest.raises(ModelMismatchError, match="differ in 'extra'"):
        pmd.what_if(trace, model, new_model=larger)
    with pytest.raises(LabelError, match="lacks 'x2'"):
        pmd.what_if(trace, model, new_model=Regression.simulate(10, 3).model())


@pytest.mark.parametrize("seed", [1, 6, 7])
def test_slow_chains_are_moved_where_their_weights_would_widen_the_error(seed):
    with pm.Model() as model:
        pm.Normal("mu")
    trace = posterior(mu=ar1(0.95, SHAPE, seed))
    changed = pmd.what_if(trace, model, priors={"mu": pm.Normal.dist(0.85)})
    # Twice the error of the chains themselves, whose autocorrelation time is 39.
    assert_means(changed, "mu", 0.85, most=2 * np.sqrt(39 / 4000))
