import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint, brentq, milp

import pymc_decide as pmd
from tests.decisions.problems import Shop, newsvendor, summed, trace_of

SHOP = Shop(4)
ORDERS = pmd.Integer(0, 7, dim="product")


@pytest.mark.parametrize("total", [0, 7.3, 21, 40, 1000])
@pytest.mark.parametrize("form", [lambda f: f, summed])
def test_orders_under_a_budget_equal_the_enumeration(total, form):
    budget = pmd.Budget(SHOP.cost, total)
    decision = pmd.decide(SHOP.trace, actions=ORDERS, utility=form(SHOP.profit), constraints=budget)
    orders = SHOP.orders(7, total)
    profits = SHOP.profits(orders)
    np.testing.assert_array_equal(decision.action, orders[profits.mean(axis=1).argmax()])
    assert decision.proven
    assert decision.value == pytest.approx(profits.mean(axis=1).max())
    evpi = profits.max(axis=0).mean() - decision.value
    assert decision.evpi == pytest.approx(evpi, abs=1e-9)


@pytest.mark.parametrize(("markup", "share"), [(None, 0.5), (2.0, 0.05), (2.0, 0.6)])
def test_many_products_equal_a_plain_integer_programme(markup, share):
    shop, levels = Shop(25, mean=12), np.arange(26)
    if markup:
        shop.price = markup * shop.cost
    total = share * 12 * shop.cost.values.sum()
    decision = pmd.decide(
        shop.trace,
        actions=pmd.Integer(0, 25, dim="product"),
        utility=shop.profit,
        constraints=pmd.Budget(shop.cost, total),
    )
    spend = np.outer(shop.cost, levels)
    table = shop.price.values[:, None] * np.minimum(shop.demand[..., None], levels).mean(0) - spend
    once = LinearConstraint(sparse.kron(sparse.eye(25), np.ones((1, 26))), 1, 1)
    plain = milp(-table.ravel(), integrality=1, constraints=[once, (spend.ravel(), 0, total)])
    assert decision.proven
    assert decision.action @ shop.cost <= total
    assert -plain.fun - 1e-9 <= decision.value <= -plain.mip_dual_bound + 1e-6


@pytest.mark.parametrize("money", [1e-12, 1, 1e12])
@pytest.mark.parametrize(
    "other",
    [
        LinearConstraint([3, 1, 1, 2], ub=14),
        LinearConstraint([1, 1, 1, 1], 7, 7),
        LinearConstraint(sparse.csr_array([[1, -1, 0, 0], [0, 0, 1, 1]]), lb=[2, 3]),
    ],
)
def test_several_constraints_in_any_units(other, money):
    decision = pmd.decide(
        SHOP.trace,
        actions=ORDERS,
        utility=lambda d, a: money * SHOP.profit(d, a),
        constraints=[pmd.Budget(SHOP.cost * money, 25 * money), other],
    )
    orders = SHOP.orders(7, 25)
    used = (other.A @ orders.T).T
    orders = orders[((used >= other.lb) & (used <= other.ub)).all(axis=1)]
    assert decision.proven
    np.testing.assert_array_equal(decision.action, orders[SHOP.profits(orders).mean(1).argmax()])


@pytest.mark.parametrize(("total", "units"), [(0.3, 3), (0.3 - 1e-9, 2)])
def test_a_budget_is_met_to_the_last_digit(total, units):
    decision = pmd.decide(
        SHOP.trace, actions=ORDERS, utility=SHOP.profit, constraints=pmd.Budget(0.1, total)
    )
    assert decision.action.sum() == units


def test_costs_bounds_and_baselines_meet_by_label():
    def decide(trace, label):
        return pmd.decide(
            trace,
            actions=pmd.Integer(0, label(SHOP.by_product([1, 7, 2, 7])), dim="product"),
            utility=SHOP.profit,
            constraints=pmd.Budget(label(SHOP.cost), 25),
            baseline=label(SHOP.by_product([0, 1, 2, 3])),
        )

    expected = decide(SHOP.trace, lambda x: x)
    shuffled = SHOP.trace.isel(product=[2, 0, 3, 1]).transpose("product", ...)
    for label in (lambda x: x[::-1], lambda x: x.to_series()[::-1], lambda x: dict(x.to_series())):
        found = decide(shuffled, label)
        pd.testing.assert_frame_equal(found.table.sort_index(), expected.table)
        assert found.gain.value == pytest.approx(expected.gain.value)


def test_each_range_is_the_most_that_one_item_can_move():
    budget = pmd.Budget(SHOP.cost, 40)
    decision = pmd.decide(
        SHOP.trace, actions=ORDERS, utility=SHOP.profit, constraints=budget, tolerance=2.5
    )
    orders = SHOP.orders(7, 40)
    near = orders[SHOP.profits(orders).mean(axis=1) >= decision.value - 2.5]
    for item, (_, lower, upper) in enumerate(decision.table.values):
        alone = near[np.delete(near == decision.action.values, item, axis=1).all(axis=1), item]
        assert (lower, upper) == (alone.min(), alone.max())


@pytest.mark.parametrize(
    "interaction",
    [
        lambda order: 0.3 * order * order.roll(product=1),
        lambda order: 2.0 * (order.sum("product") > 9),
        lambda order: 5.0 * (order.sum("product") == 14),
    ],
)
def test_items_that_interact_are_not_taken_for_separable(interaction):
    decision = pmd.decide(
        SHOP.trace, actions=ORDERS, utility=lambda d, a: SHOP.profit(d, a) - interaction(a)
    )
    orders = SHOP.orders(7)
    labelled = xr.DataArray(orders, dims=("order", "product"))
    penalty = interaction(labelled).broadcast_like(labelled).sum("product").values
    assert decision.value == pytest.approx((SHOP.profits(orders).mean(axis=1) - penalty).max())


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("form", [lambda f: f, summed])
def test_water_filling(unit, form):
    gain = np.random.default_rng(0).gamma(9, 1 / 9, (400, 5)) * [1, 2, 3, 0.1, 5]
    floors, means = np.array([1, 0.5, 2, 3, 0.2]), gain.mean(axis=0)
    trace = trace_of(gain=gain)
    floor = xr.DataArray(floors * unit, coords={"product": trace["product"]})
    decision = pmd.decide(
        trace,
        actions=pmd.Real(0, np.inf, dim="product"),
        utility=form(lambda d, x: d.gain * np.log1p(x / floor) / unit**2),
        constraints=pmd.Budget(1, 10 * unit),
    )
    level = brentq(lambda level: np.maximum(level * means - floors, 0).sum() - 10, 0, 99)
    np.testing.assert_allclose(
        decision.action / unit, np.maximum(level * means - floors, 0), atol=1e-3
    )
    assert decision.action.sum() <= 10 * unit


@pytest.mark.parametrize("form", [lambda f: f, summed])
def test_kinked_losses_under_a_budget(form):
    """With equal costs the optimum is at whole numbers, where every loss has a kink."""
    options = {"utility": form(SHOP.profit), "constraints": pmd.Budget(1, 9)}
    decision = pmd.decide(SHOP.trace, actions=pmd.Real(0, 50, dim="product"), **options)
    exact = pmd.decide(SHOP.trace, actions=ORDERS, **options)
    assert decision.value == pytest.approx(exact.value, rel=1e-5)
    assert not decision.proven


@pytest.mark.parametrize("floor", [-np.inf, 9])
def test_s_curves_get_all_or_nothing(floor):
    trace = trace_of(top=np.random.default_rng(0).normal([10, 11, 12, 13], 1, (400, 4)))
    decision = pmd.decide(
        trace,
        actions=pmd.Real(0, 9, dim="product"),
        utility=lambda d, x: d.top * x**4 / (x**4 + 3**4),
        constraints=LinearConstraint(np.ones(4), floor, 9),
    )
    split = np.linspace(0, 9, 9001)
    tops = trace.top.mean(["chain", "draw"]).values
    best = (
        tops[2] / (1 + (3 / (split + 1e-12)) ** 4) + tops[3] / (1 + (3 / (9 + 1e-12 - split)) ** 4)
    ).max()
    assert decision.value == pytest.approx(best, rel=1e-6)


def test_a_nonlinear_constraint_is_met():
    values = np.random.default_rng(0).normal([1, 2, -2], 1, (400, 3))
    decision = pmd.decide(
        trace_of(x=values),
        actions=pmd.Real(-np.inf, np.inf, dim="product"),
        utility=lambda d, a: d.x * a,
        constraints=NonlinearConstraint(lambda a: a @ a, 0, 4),
    )
    direction = values.mean(axis=0) / np.linalg.norm(values.mean(axis=0))
    np.testing.assert_allclose(decision.action, 2 * direction, atol=1e-3)
    assert decision.action @ decision.action <= 4


def test_quantities_may_have_a_dimension_of_their_own():
    trace = trace_of(x=np.random.default_rng(0).normal(size=400))
    decision = pmd.decide(
        trace,
        actions=pmd.Real({"low": -9, "high": -9}, 9, dim="end"),
        loss=lambda d, a: (
            a.sel(end="high")
            - a.sel(end="low")
            + 10 * (np.maximum(a.sel(end="low") - d.x, 0) + np.maximum(d.x - a.sel(end="high"), 0))
        ),
    )
    np.testing.assert_allclose(decision.action, np.quantile(trace.x, [0.1, 0.9]), atol=0.03)


def test_a_large_joint_problem_ends_with_no_better_neighbour():
    shop = Shop(8, mean=12, draws=200)
    options = {"actions": pmd.Integer(0, 40, "product"), "constraints": pmd.Budget(shop.cost, 150)}
    decision = pmd.decide(shop.trace, utility=shop.profit, separable=False, **options)
    steps = np.vstack([np.eye(8), np.zeros(8)])
    near = (decision.action.values + steps[:, None] - steps).reshape(-1, 8)
    near = near[(near >= 0).all(axis=1) & (near @ shop.cost.values <= 150)]
    assert not decision.proven
    assert shop.profits(near).mean(axis=1).max() == pytest.approx(decision.value)
    assert decision.value == pytest.approx(
        pmd.decide(shop.trace, utility=shop.profit, **options).value
    )


def test_very_wide_whole_numbers_under_a_budget():
    shop = Shop(3, mean=1e6)
    options = {"utility": shop.profit, "constraints": pmd.Budget(shop.cost, 4e6)}
    whole = pmd.decide(shop.trace, actions=pmd.Integer(0, np.inf, "product"), **options)
    real = pmd.decide(shop.trace, actions=pmd.Real(0, np.inf, "product"), **options)
    assert whole.action @ shop.cost <= 4e6
    assert whole.value == pytest.approx(real.value, abs=10)


@pytest.mark.parametrize("form", [lambda f: f, summed])
@pytest.mark.parametrize("upper", [1e8, 1e15])
def test_items_in_units_far_apart_and_far_below_their_bounds(form, upper):
    units = SHOP.by_product([1e-6, 1, 1e6, 1e-3])
    decision = pmd.decide(
        SHOP.trace * units,
        actions=pmd.Real(0, upper, dim="product"),
        loss=form(lambda d, a: ((d.demand - a) / units) ** 2),
    )
    np.testing.assert_allclose(decision.action / units, SHOP.demand.mean(axis=0), atol=0.01)


def test_stacked_dimensions_give_a_quantity_for_each_pair():
    pairs = pd.MultiIndex.from_product([["east", "west"], [1, 2]], names=["shop", "size"])
    coords = xr.Coordinates.from_pandas_multiindex(pairs, "product")
    options = {"actions": ORDERS, "loss": newsvendor, "constraints": pmd.Budget(1, 12)}
    stacked = pmd.decide(SHOP.trace.assign_coords(coords), **options)
    np.testing.assert_array_equal(stacked.action, pmd.decide(SHOP.trace, **options).action)
    assert stacked.action.unstack().dims == ("shop", "size")


def test_a_decision_can_be_pickled():
    decision = pmd.decide(SHOP.trace, actions=ORDERS, loss=newsvendor)
    assert pickle.loads(pickle.dumps(decision)).evpi == decision.evpi


def test_whole_numbers_that_interact_meet_equations_that_no_rounding_meets():
    rows = np.array([[101, 201, 328, 3182, 2219], [1, 2, 3, 4, 5], [1, 1, 1, 1, 1]])
    answer = np.array([14, 15, 20, 24, 5])
    decision = pmd.decide(
        trace_of(x=np.tile(answer, (40, 1))),
        actions=pmd.Integer(0, 30, dim="product"),
        loss=lambda d, a: abs(a - d.x).max("product"),
        constraints=LinearConstraint(rows, rows @ answer, rows @ answer),
    )
    np.testing.assert_array_equal(decision.action, answer)


def test_a_pair_that_overspends_within_the_solvers_tolerance_is_not_chosen():
    worth = np.random.default_rng(0).normal([3.2, 3, 1.2, *[1] * 27], 0.1, (40, 30))
    decision = pmd.decide(
        trace_of(worth=worth),
        actions=pmd.Integer(0, 1, dim="product"),
        utility=lambda d, a: a * d.worth,
        risk=pmd.CVaR(worst=0.5),
        constraints=LinearConstraint([0.5, 0.5 + 1e-7, *[0.45] * 28], ub=1),
    )
    np.testing.assert_array_equal(np.flatnonzero(decision.action), [0, 2])
