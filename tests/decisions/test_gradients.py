"""Exact gradients: against water-filling, SciPy on closed forms, and the reference optima."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmx
import pytensor.tensor as pt
import pytensor.xtensor as ptx
import pytest
import xarray as xr
from scipy import optimize

import pymc_decide as pmd
from pymc_decide._model.evaluate.constants import evaluate
from pymc_decide._model.simulate.dependence import Dependence, averaged, dependence
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.risk import Criterion
from pymc_decide.decisions.solvers.expansion import Expansion
from tests.decisions.problems import cvar, trace_of, weighted
from tests.decisions.test_plans import water_filling

RNG = np.random.default_rng(0)
CHANNELS = [f"p{i}" for i in range(10)]
with np.load(Path(__file__).parents[1] / "data/media.npz") as arrays:
    MEDIA = trace_of("channel", **{name: x.reshape(-1, 10) for name, x in arrays.items()})
WORTH = RNG.gamma(4, [0.1, 0.5, 1, 1.5], (400, 4))


def plain_media(unit=1.0):
    with pm.Model(coords={"week": range(13), "channel": CHANNELS}) as model:
        spend = pm.Data("spend", np.ones((13, 10)), dims=("week", "channel"))
        alpha, lam, beta = (pm.HalfNormal(name, dims="channel") for name in MEDIA)
        weights = alpha ** np.arange(8)[:, None]
        padded = pt.concatenate([pt.zeros((7, 10)), spend / unit, pt.zeros((8, 10))])
        carried = sum(weights[lag] * padded[7 - lag : 28 - lag] for lag in range(8))
        pm.Deterministic("sales", (beta * pt.tanh(lam * carried / weights.sum(0) / 2)).sum() / unit)
    return model


def labelled_media():
    with pm.Model(coords={"week": range(13), "channel": CHANNELS}) as model:
        spend = pmx.Data("spend", np.ones((10, 13)), dims=("channel", "week"))
        alpha, lam, beta = (pmx.HalfNormal(name, dims="channel") for name in MEDIA)
        weights = alpha ** ptx.as_xtensor(np.arange(8.0), dims=("lag",))
        carried = ptx.signal.convolve1d(spend, weights / weights.sum("lag"), dims=("week", "lag"))
        pmx.Deterministic("sales", (beta * ptx.math.tanh(lam * carried / 2)).sum())
    return model


def plan(model, trace, dim, total, upper=np.inf, **options):
    options = {
        "utility": "sales",
        "control": "spend",
        "constraints": pmd.Budget(1, total),
    } | options
    decision = pmd.decide(trace, model=model, actions=pmd.Real(0, upper, dim), **options)
    assert decision.first_result.method == "exact gradients"
    return decision


def media_sales(spend):
    """By draw, for spend by week and channel."""
    alpha, lam, beta = (x.values.reshape(-1, 1, 10) for x in MEDIA.values())
    lags = np.arange(21)[:, None] - np.arange(13)
    lagged = np.array([(lags == lag) @ spend for lag in range(8)])
    weights = alpha ** np.arange(8)[:, None]
    carried = np.einsum("dlc,lwc->dwc", weights / weights.sum(1, keepdims=True), lagged)
    return (beta * np.tanh(lam * carried / 2)).sum(axis=(1, 2))


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_reference_optimum_in_any_units(unit):
    decision = plan(plain_media(unit), MEDIA, "channel", 5 * unit, baseline=0.5 * unit)
    assert decision.value * unit == pytest.approx(93.0256, abs=1e-4)
    assert (decision.value - decision.gain.value) * unit == pytest.approx(83.8467, abs=1e-4)
    assert decision.action.sum() <= 5 * unit * (1 + 1e-13)


def test_the_reference_optimum_under_cvar():
    decision = plan(plain_media(), MEDIA, "channel", 5, risk=pmd.CVaR(0.1))
    assert decision.value == pytest.approx(73.688, abs=1e-3)
    for item in (0, 2):
        lowered = np.where(np.arange(10) == item, decision.table["lower"], decision.action)
        cost = decision.value - np.sort(media_sales(np.tile(lowered, (13, 1))))[:400].mean()
        assert cost == pytest.approx(decision.tolerance, rel=0.05)


def test_the_reference_optimum_by_week_in_pymc_dims():
    decision = plan(
        labelled_media(), MEDIA.isel(channel=RNG.permutation(10)), ["week", "channel"], 65
    )
    assert decision.value == pytest.approx(94.153, abs=1e-3)
    spend = decision.action.sel(channel=CHANNELS).values
    assert decision.value == pytest.approx(media_sales(spend).mean())
    slope = (media_sales(spend * 1.0001) - media_sales(spend * 0.9999)) / (0.0002 * 65)
    ((marginal, mcse),) = decision.budgets[["marginal", "mcse"]].values
    assert marginal == pytest.approx(slope.mean(), rel=1e-3)
    assert 0.5 < mcse / (slope.std() / np.sqrt(4000)) < 2


@pytest.mark.filterwarnings("ignore")
def test_the_mmm_of_pymc_marketing():
    marketing = pytest.importorskip("pymc_marketing.mmm")
    past = pd.DataFrame(RNG.gamma(2, size=(9, 2)), columns=CHANNELS[:2])
    mmm = marketing.MMM(
        date_column="date",
        channel_columns=CHANNELS[:2],
        target_column="y",
        adstock=marketing.GeometricAdstock(l_max=3),
        saturation=marketing.LogisticSaturation(),
    )
    dates = pd.date_range("2024-01-01", periods=9, freq="W")
    mmm.build_model(past.assign(date=dates), pd.Series(np.linspace(1, 5, 9), name="y"))
    alpha, lam, beta = (x.values[0, :400, :2] for x in MEDIA.values())
    draws = {"adstock_alpha": alpha, "saturation_lam": lam, "saturation_beta": beta}
    trace = trace_of("channel", intercept_contribution=lam[:, 0], y_sigma=lam[:, 1], **draws)

    def sales(spend):
        weights = alpha ** np.arange(3)[:, None, None]
        lagged = [np.eye(9, k=-lag) @ spend.reshape(9, 2) / past.max().values for lag in range(3)]
        carried = np.einsum("ldc,lwc->wdc", weights / weights.sum(axis=0), lagged)
        return 5 * (beta * np.tanh(lam * carried / 2)).sum() / 400

    options = {"utility": "total_media_contribution_original_scale", "control": "channel_data"}
    decision = plan(mmm.model, trace, ["date", "channel"], 20, **options)
    limits = {
        "bounds": [(0, 20)] * 18,
        "constraints": optimize.LinearConstraint(np.ones(18), ub=20),
    }
    best = optimize.minimize(lambda x: -sales(x), np.ones(18), method="SLSQP", tol=1e-9, **limits)
    assert decision.value == pytest.approx(-best.fun, rel=1e-6)


def shop(response=pt.log1p, noise=None, products=4):
    with pm.Model(coords={"product": CHANNELS[:products]}) as model:
        spend = pm.Data("spend", np.ones(products), dims="product")
        mean = pm.HalfNormal("worth", dims="product") * response(spend)
        if noise is None:
            pm.Deterministic("sales", mean, dims="product")
        else:
            model.register_rv(noise(mean), "sales", observed=np.ones(products, int), dims="product")
    return model


@pytest.mark.parametrize("noise", [pm.Poisson.dist, lambda mu: pm.Normal.dist(mu, 5)])
def test_linear_noise_gives_way_to_its_mean(noise):
    ratios = RNG.normal(0, 0.5, 400)
    rolled = trace_of(worth=WORTH).roll(product=1, roll_coords=True)
    trace, weights = weighted(rolled, ratios), np.exp(ratios) / np.exp(ratios).sum()
    options = {"utility": lambda d, x: 3 * d.sales.sum("product") - x.sum() / 10, "baseline": 1}
    decision = plan(shop(noise=noise), trace, "product", [2, 8], random_seed=1, **options)
    for total in (2, 8):
        spend, price = water_filling(weights @ WORTH, total)
        one, exact = decision.sel(total=total), 3 * WORTH @ np.log1p(spend) - total / 10
        np.testing.assert_allclose(one.action, np.roll(spend, 1), atol=1e-3)
        assert one.value == pytest.approx(weights @ exact, rel=1e-7)
        assert one.budgets["marginal"].item() == pytest.approx(3 * price - 0.1, rel=2e-3)
        gain = weights @ (exact - 3 * np.log(2) * WORTH.sum(axis=1) + 0.4)
        assert one.gain.value == pytest.approx(gain, rel=1e-6)
        # What will be realised still has its noise.
        assert one.first_result.outcomes.std() > 1.1 * exact.std()


def test_under_cvar_the_noise_counts():
    model = shop(noise=lambda mu: pm.Normal.dist(mu, 0.1 + mu / 2))
    options = {"risk": pmd.CVaR(0.2), "random_seed": 1, "control": "spend", "model": model}
    decision = plan(trace=trace_of(worth=WORTH), dim="product", total=8, **options)
    moves = 0.05 * (np.eye(4)[:, None] - np.eye(4)).reshape(-1, 4)
    plans = [decision.action + move for move in moves if (decision.action + move >= 0).all()]
    listed = pmd.decide(
        trace_of(worth=WORTH),
        actions=dict(enumerate(plans)),
        utility=lambda d, x: d.sales.sum("product"),
        **options,
    )
    assert decision.value == pytest.approx(listed.value, rel=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_s_shaped_responses_against_every_set_of_channels(seed):
    rng = np.random.default_rng(seed)
    half, worth = rng.uniform(0.5, 3, 7), rng.gamma(8, rng.uniform(0.5, 1.5, 7), (800, 7))

    def hill(x):
        return x**4 / (x**4 + half**4)

    def best_of(on):
        budget, bounds = optimize.LinearConstraint(np.ones(7), ub=7), [(0, 7 * x) for x in on]
        start = 7 * half * on / (half @ on)
        loss = lambda x: -worth.mean(axis=0) @ hill(x)  # noqa: E731
        return -optimize.minimize(
            loss, start, method="SLSQP", bounds=bounds, constraints=budget
        ).fun

    best = max(
        best_of(np.array(on)) for on in itertools.product([0, 1], repeat=7) if 0 < sum(on) < 6
    )
    decision = plan(shop(hill, products=7), trace_of(worth=worth), "product", 7)
    assert decision.value == pytest.approx(best, rel=1e-5)


def test_items_in_very_different_units_within_the_same_wide_bounds():
    units = xr.DataArray([1e-5, 1, 1e3, 1e5], {"product": CHANNELS[:4]})
    options = {"utility": lambda d, x: d.sales - x / units, "constraints": ()}
    model = shop(lambda x: pt.log1p(x / units.values))
    decision = plan(model, trace_of(worth=WORTH), "product", None, 1e7, **options)
    np.testing.assert_allclose(decision.action / units, (WORTH.mean(0) - 1).clip(0), atol=2e-3)


def test_nothing_is_spent_where_nothing_pays():
    options = {"utility": lambda d, x: d.sales - 9 * x}
    decision = plan(shop(), trace_of(worth=WORTH), "product", 5, **options)
    assert not decision.action.any()
    assert decision.budgets["marginal"].item() == 0


def test_a_response_that_is_infinitely_steep_at_zero_with_a_fixed_entry():
    upper = dict(zip(CHANNELS, [np.inf, 0, np.inf, np.inf], strict=False))
    decision = plan(shop(pt.sqrt), trace_of(worth=WORTH), "product", 3, upper)
    shares = WORTH.mean(axis=0) ** 2 * [1, 0, 1, 1]
    np.testing.assert_allclose(decision.action, 3 * shares / shares.sum(), rtol=2e-3)


@pytest.mark.parametrize("worst", [1, 0.25])
def test_many_quantities_that_interact_without_a_model(worst):
    count = 240
    returns = RNG.normal(RNG.uniform(0.5, 1.5, count), 1, (200, count))
    decision = pmd.decide(
        trace_of(gain=returns),
        actions=pmd.Real(-np.inf, np.inf, "product"),
        utility=lambda d, x: xr.dot(d.gain, x, dim="product") - (x**2).sum() - x.mean() ** 2 * 99,
        constraints=optimize.LinearConstraint(np.arange(count) % 2, 30, 30),
        risk=pmd.CVaR(worst),
    )
    curvature = 2 * np.eye(count) + 198 / count**2
    system = np.block([[curvature, np.c_[np.arange(count) % 2]], [np.arange(count) % 2, 0]])
    inverse = np.linalg.inv(system)[:count]

    def dual(weights):
        x = inverse @ np.append(weights @ returns, 30)
        return weights @ returns @ x - x @ curvature @ x / 2, returns @ x

    # No action scores more than its best under any weights that the CVaR may take.
    options = {"bounds": [(0, 1 / 200 / worst)] * 200, "jac": True, "method": "SLSQP", "tol": 1e-10}
    total = optimize.LinearConstraint(np.ones(200), 1, 1)
    even = np.full(200, 1 / 200)
    bound = (
        dual(even)[0]
        if worst == 1
        else optimize.minimize(dual, even, constraints=total, **options).fun
    )
    x = decision.action.values
    assert decision.value == pytest.approx(-cvar(x @ curvature @ x / 2 - returns @ x, worst))
    assert decision.value == pytest.approx(bound, rel=1e-6)


@pytest.mark.parametrize(
    "utility",
    [
        lambda d, x: np.minimum(d.sales, 4).sum("product"),
        lambda d, x: (y := d.sales.sum("product")) - (y - y.mean()) ** 2 / 9,
        lambda d, x: d.sales.sum("product") * x.values.max() ** 0,
    ],
    ids=["kink", "mixes draws", "not recorded"],
)
def test_other_functions_are_searched_by_direct_calls(utility):
    decision = pmd.decide(
        trace := trace_of(worth=WORTH[:40, :1]),
        model=shop(products=1),
        control="spend",
        actions=pmd.Real(0, 9),
        utility=lambda d, x: utility(d, xr.DataArray([1.0], dims="product") * x) - x / 10,
    )
    assert decision.first_result.method == "grid search"
    values = [
        utility(xr.Dataset({"sales": trace.worth * np.log1p(x)}), xr.DataArray([x])).mean() - x / 10
        for x in np.linspace(0, 9, 46)
    ]
    assert decision.value > np.max(values) - decision.tolerance


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        (lambda x, a: (a * x[::-1] / a + pt.dot(a, x)).cumsum(), "AFFINE"),
        (lambda x, a: pt.switch(a > 0, x, 2 * x)[[0, 0, 1]], "AFFINE"),
        (lambda x, a: pt.einsum("i,i->", x, x), "SMOOTH"),
        (lambda x, a: a / x, "SMOOTH"),
        (lambda x, a: x.prod(), "SMOOTH"),
        (lambda x, a: x.max(), "UNKNOWN"),
        (lambda x, a: pt.switch(x > 0, x, a), "UNKNOWN"),
        (lambda x, a: a[x.astype(int)], "UNKNOWN"),
        (lambda x, a: a * x.shape[0], "NONE"),
    ],
)
def test_dependence(form, expected):
    x, a = pt.vector(shape=(3,)), pt.vector(shape=(3,))
    assert dependence(form(x, a), x) is Dependence[expected]


def test_each_listed_mean_is_that_of_the_distribution():
    noises = [
        pm.Normal.dist(2, 3), pm.Laplace.dist(2, 3), pm.Logistic.dist(2, 3), pm.Poisson.dist(2.5),
        pm.Bernoulli.dist(0.3), pm.Exponential.dist(4), pm.Binomial.dist(7, 0.3),
        pm.Gamma.dist(2, 5), pm.Beta.dist(2, 5), pm.MvNormal.dist([1, 2], np.eye(2)),
        pm.StudentT.dist(5, mu=2, sigma=3), pm.LogNormal.dist(0.2, 0.7),
        pm.NegativeBinomial.dist(mu=4, alpha=3),
    ]  # fmt: skip
    means = evaluate([averaged(noise.sum()) for noise in noises])
    expected = [2, 2, 2, 2.5, 0.3, 0.25, 2.1, 0.4, 2 / 7, 3, 2, np.exp(0.2 + 0.245), 4]
    np.testing.assert_allclose(means, expected, rtol=1e-6)
    assert averaged(noises[0] * noises[0]) is None
    assert averaged(pm.Cauchy.dist(0, 1)) is None


def test_a_step_under_cvar_passes_over_draws_of_weight_zero():
    """Optimism comes from such steps, on each half of the draws."""
    slopes = np.random.default_rng(0).normal(-1, 1, (4000, 3))
    weights, point = np.repeat([1 / 2000, 0], 2000), np.array([1.0, 0, 0])
    region, limits = Region.box(0 * point, np.ones(3), False, {}), np.array([-point, 1 - point])
    here = Expansion(point, slopes @ point, slopes, np.ones(3), weights, np.eye(3))
    move = here.best_step(Criterion(weights, 0.5), region, limits).move

    def score(move):
        return np.sort(slopes[:2000] @ (point + move))[1000:].mean() + move @ move / 2

    best = optimize.minimize(score, 0 * point, method="Nelder-Mead", bounds=limits.T, tol=1e-8)
    assert score(move) == pytest.approx(best.fun, rel=1e-5)


def test_a_start_is_found_among_more_constraints_than_a_repair_can_meet():
    rng = np.random.default_rng(1)
    rows, ideal = rng.normal(size=(60, 22)), rng.random(22)
    decision = pmd.decide(
        trace_of(x=np.tile(ideal, (40, 1))),
        actions=pmd.Real(0, 1, dim="product"),
        loss=lambda d, a: ((a - d.x) ** 2).sum("product") + (a - d.x).sum("product") ** 2,
        constraints=optimize.LinearConstraint(rows, ub=rows @ ideal + rng.random(60) / 10),
    )
    assert decision.first_result.method == "exact gradients"
    np.testing.assert_allclose(decision.action, ideal, atol=1e-5)


def test_simulation_alone_gives_no_worth_for_the_first_unit_of_a_budget():
    with pm.Model(coords={"product": ["p0", "p1"]}) as model:
        spend, worth = pm.Data("x", np.ones(2), dims="product"), pm.Normal("worth", dims="product")
        pm.Normal("y", worth * pt.minimum(1e4 * spend, 1), 0.1, observed=[1, 1], dims="product")
    decision = pmd.decide(
        trace_of(worth=np.tile([3.0, 2.0], (40, 1))),
        actions=pmd.Real(0, 1e-3, dim="product"),
        utility=lambda d, x: np.maximum(d.y, -5),
        constraints=pmd.Budget(1, [0, 5e-5]),
        model=model,
        control="x",
        random_seed=1,
    )
    np.testing.assert_allclose(decision.budgets["marginal"], [np.nan, 3e4], rtol=1e-6)
