"""`influence` on a decision."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_decide as pmd
from pymc_decide._compat.traces import native_trace
from pymc_decide._draws.containers import groups_of
from pymc_decide.errors import InputError, LabelError, UnsupportedModelError
from tests.importance.exact import SHAPE, Regression, posterior
from tests.sensitivity.models import Shops, assert_within_mcse, with_outlier, without

NEW = {"data": {"X": [[1.0, 0.0]]}, "coords": {"row": ["new"]}, "random_seed": 1}


def slope(draws):
    return draws["beta"].sel(predictor="x0", drop=True)


def go_above(trace, threshold, read=slope, **options):
    def utility(draws, action):
        return (action == "go") * (read(draws) - threshold)

    return pmd.decide(trace, actions=["stop", "go"], utility=utility, **options)


def slopes_without_each(data):
    return np.array([without(data, row).exact()[0][0] for row in range(len(data.y))])


def test_the_action_and_the_cost_without_each_row_are_exact():
    data = with_outlier()
    threshold = data.exact()[0][0] - 0.2
    result = pmd.influence(go_above(data.draws(), threshold), data.model(), dim="row")
    table, truth = result.table.loc[result.labels], slopes_without_each(data) - threshold
    assert list(table["action"]) == list(np.where(truth > 0, "go", "stop"))
    assert list(table["survives"]) == list(truth > 0)
    assert_within_mcse(table["cost"], np.maximum(-truth, 0), table["mcse"], 0.005)
    assert result.flipping == ["r3"] == [result.table.index[0]]
    assert repr(result).startswith("Dropping 1 of 60 rows reverses the choice.")


def mean_of(y):
    with pm.Model(coords={"row": range(len(y))}) as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=y, dims="row")
    draws = np.random.default_rng(0).normal(y.sum() / (len(y) + 1), (len(y) + 1) ** -0.5, SHAPE)
    return posterior(mu=draws), model


def test_the_flipping_set_is_the_smallest_or_nearly_so():
    y = np.random.default_rng(1).normal(size=200)
    trace, model = mean_of(y)
    means = [np.sort(y)[: 200 - k].sum() / (201 - k) for k in range(11)]
    decision = go_above(trace, (means[5] + 3 * means[4]) / 4, lambda draws: draws.mu)
    result = pmd.influence(decision, model, dim="row")
    assert result.table["survives"].all()
    assert len(result.flipping) in (5, 6)
    assert set(result.flipping) <= set(np.argsort(y)[-7:])
    assert "upper bound" in repr(result)
    fewer = pmd.influence(decision, model, dim="row", max_share=0.01)
    assert fewer.flipping == []
    assert fewer.verdict.startswith("No set of up to 2 of 200 rows")


def test_a_change_within_monte_carlo_error_is_not_claimed():
    y = np.linspace(-1e-3, 1e-3, 20)
    trace, model = mean_of(y)
    decision = go_above(trace, float(trace.mu.mean()) - 1e-6, lambda draws: draws.mu)
    result = pmd.influence(decision, model, dim="row")
    assert not result.table["survives"].all()
    assert result.flipping == []
    assert result.verdict.endswith("but one may")


def test_a_quantity_under_quadratic_loss_follows_the_mean():
    data = with_outlier(25)

    def loss(draws, action):
        return (slope(draws) - action) ** 2

    decision = pmd.decide(data.draws(), actions=pmd.Real(-5, 5), loss=loss)
    result = pmd.influence(decision, data.model(), dim="row")
    table, truth = result.table.loc[result.labels], slopes_without_each(data)
    np.testing.assert_allclose(table["action"].astype(float), truth, atol=0.03)
    assert table.loc["r3", "cost"] == pytest.approx((truth[3] - decision.action) ** 2, rel=0.05)
    assert result.verdict == "Dropping 1 of 25 rows changes the choice"


def test_a_chance_is_judged_without_the_row():
    data = with_outlier(30)
    floor = data.exact()[0][0] - 0.5

    def safe(draws, action):
        return (slope(draws) > floor) | (action == "stop")

    decision = go_above(data.draws(), -10, constraints=pmd.Chance(safe, at_least=0.9))
    result = pmd.influence(decision, data.model(), dim="row")
    mean, covariance = without(data, 3).exact()
    assert stats.norm(mean[0], covariance[0, 0] ** 0.5).sf(floor) < 0.5
    assert (decision.action, result.flipping) == ("go", ["r3"])
    assert result.table.iloc[0][["action", "survives"]].tolist() == ["stop", False]


@pytest.mark.parametrize("route", ["predictions", "thinned", "stacked", "deterministic", "control"])
def test_what_the_decision_reads_follows_draws_that_move(route):
    data = with_outlier(20)
    trace, model = data.draws(), data.model()
    threshold = data.exact()[0][0] - 0.5
    if route == "deterministic":
        trace["mu"] = (("chain", "draw", "row"), trace["beta"].values @ data.X.T)
        trace = trace.assign_coords(row=list(model.coords["row"]))
        decision = go_above(trace, threshold, lambda draws: draws.mu.sel(row="r3", drop=True) / 3)
    elif route == "stacked":
        decision = go_above(trace.astype("float32").stack(sample=["chain", "draw"]), threshold)
    elif route == "control":
        actions = {"stop": 0.0, "go": 1.0}
        decision = pmd.decide(
            trace,
            actions=actions,
            utility=lambda draws, X: draws.y.mean("row") - X * (draws.beta[..., 1] + threshold),
            model=model,
            control="X",
            random_seed=1,
        )
    else:
        some = trace.isel(draw=slice(None, None, 2 if route == "thinned" else 1))
        trace = native_trace(groups_of(pmd.predict(some, model, **NEW)) | {"posterior": trace})
        decision = go_above(trace, threshold, lambda draws: draws.y.sum("row"), group="predictions")
    first = pmd.influence(decision, model, dim="row", random_seed=2).table.iloc[0]
    assert (first.name, first["action"], first["method"]) == ("r3", "stop", "moment matching")
    assert_within_mcse(
        first["cost"], threshold - without(data, 3).exact()[0][0], first["mcse"], 0.04
    )


def test_unseeded_predictions_for_a_new_group_follow_draws_that_move():
    shops = Shops.simulate()
    model = shops.model()
    trace = pmd.predict(shops.draws(), model, data={"shop_idx": ["g"]}, new_levels="shop")
    decision = go_above(trace, 0.9, lambda draws: draws.y.mean("row"), group="predictions")
    row = pmd.prior_sensitivity(decision, model, alpha=30, priors="mu", random_seed=1).iloc[0]
    scale = np.r_[30**-0.5, np.ones(6)]
    mean = Regression(shops.regression.X * scale, shops.y).exact()[0][0] * scale[0]
    assert (decision.action, row["action"], row["method"]) == ("go", "stop", "moment matching")
    assert_within_mcse(row["cost"], 0.9 - mean, row["mcse"], 0.04)


@pytest.mark.parametrize("made", ["tiny shift", "one draw", "no seed", "derived variable"])
def test_what_cannot_be_made_again_has_no_number_where_draws_move(made):
    data = with_outlier(20)
    trace, model = data.draws(), data.model()
    if made == "derived variable":
        decision = go_above(trace.assign(gain=slope(trace)), 1, lambda draws: draws.gain)
    else:
        groups = groups_of(pmd.predict(trace, model, **NEW))
        edited = groups["predictions"].copy(deep=True)
        if made == "no seed":
            edited.attrs = {}
        else:
            edited["y"][(0, 0) if made == "one draw" else ...] += 1e-6
        trace = native_trace(groups | {"predictions": edited})
        decision = go_above(trace, 1, lambda draws: draws.y.sum("row"), group="predictions")
    result = pmd.influence(decision, model, dim="row")
    row = result.table.loc["r3"]
    assert (row["method"], row["survives"]) == ("failed", False)
    assert row[["action", "cost", "mcse"]].isna().all()
    assert ("Deterministic" if made == "derived variable" else "inside the loss") in row["cause"]
    assert (result.table["method"] == "PSIS").sum() > 10
    assert "could not be judged" in result.verdict


@pytest.mark.parametrize("control", [False, True])
@pytest.mark.parametrize("held", ["labelled", "numpy", "looked up", "all equal", "far", "event"])
def test_draws_that_a_function_holds_give_no_number_where_draws_move(held, control):
    data = with_outlier(12)
    trace, model = data.draws(), data.model()
    own = slope(trace)
    assert own.min() > 1.5 > without(data, 3).exact()[0][0]
    gain = {
        "labelled": lambda draws, a: a * (slope(draws) + own),
        "numpy": lambda draws, a: a * (slope(draws) + own.values),
        "looked up": lambda draws, a: a * own.sel(draw=draws.draw),
        "all equal": lambda draws, a: a * (slope(draws) - 9 * (own < 1.5)),
        "far": lambda draws, a: 2 - own if a == 0 else a + 0 * slope(draws),
        "event": lambda draws, a: a * slope(draws),
    }[held]
    options = {"model": model, "control": "X", "random_seed": 1} if control else {}
    if held == "event":
        options["constraints"] = pmd.Chance(lambda draws, a: (own > 1.5) | (a == 0))
    decision = pmd.decide(trace, actions=range(20 if held == "far" else 2), utility=gain, **options)
    table = pmd.prior_sensitivity(decision, model, alpha=30)
    assert list(table["method"]) == ["failed", "failed"]
    assert table[["action", "cost", "mcse"]].isna().all(axis=None)
    assert table["cause"].str.contains("its first argument").all()


def test_refusals():
    data = Regression.simulate(10)
    trace, model = data.draws(), data.model()
    with pytest.raises(InputError, match="are for a trace"):
        pmd.influence(go_above(trace, 0), model, dim="row", var_names="beta")
    with pytest.raises(InputError, match="one of several"):
        pmd.influence(go_above(pmd.power_scale(trace, [0.9, 1], model), 0), model, dim="row")
    other = native_trace({"posterior": trace, "predictions": trace.assign_coords(chain=[*"abcd"])})
    with pytest.raises(LabelError, match="from this posterior"):
        pmd.influence(go_above(other, 0, group="predictions"), model, dim="row")
    both = native_trace({"posterior": trace, "prior": trace})
    with pytest.raises(InputError, match="reads 'prior'"):
        pmd.influence(go_above(both, 0, group="prior"), model, dim="row")


def test_predictions_from_a_statistic_of_the_rows_are_refused():
    x = np.array([-1.0, 0, 1])
    with pm.Model(coords={"row": range(3)}) as model:
        held = pm.Data("x", x, dims="row")
        pm.Normal("y", pm.Normal("b") * (held - held.mean()), 1, observed=x, dims="row")
    trace = posterior(b=np.random.default_rng(0).normal(2 / 3, 3**-0.5, SHAPE))
    predicted = pmd.predict(trace, model, random_seed=1)
    decision = go_above(
        predicted, 0, lambda draws: draws.y.sum("row"), group="posterior_predictive"
    )
    with pytest.raises(UnsupportedModelError, match="statistic of its rows"):
        pmd.influence(decision, model, dim="row")
