"""Several dimensions, packs, budgets by label, marginal values and several totals."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import optimize

import pymc_decide as pmd
from pymc_decide._draws.draws import Draws
from pymc_decide._draws.labels import indexes_of
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.objective.function import UserFunction
from pymc_decide.decisions.objective.goal import Goal
from pymc_decide.decisions.objective.recording import VoidRecordError
from pymc_decide.decisions.objective.routes import recorded
from pymc_decide.decisions.objective.sources import OutcomeSource
from pymc_decide.decisions.objective.structure import Structure
from pymc_decide.errors import InfeasibleError, InputError, LabelError
from tests.decisions.problems import Shop, newsvendor, trace_of

RNG = np.random.default_rng(0)
LABELS = {"shop": ["north", "south"], "product": ["bread", "buns", "cake"]}
DEMAND = RNG.poisson([[2, 3, 1], [4, 1, 2]], (400, 2, 3))
SHOPS = xr.Dataset({"demand": (("chain", "draw", *LABELS), DEMAND.reshape(4, -1, 2, 3))}, LABELS)
COST = pd.Series([1.0, 0.5, 2.0], pd.Index(LABELS["product"], name="product"))
ORDERS = np.array(list(itertools.product(range(5), repeat=6))).reshape(-1, 2, 3)
SOLD = np.minimum(DEMAND, np.arange(5)[:, None, None, None]).mean(axis=1)
PROFITS = ((3 * SOLD[ORDERS, [[0], [1]], [0, 1, 2]] - ORDERS) * COST.values).sum(axis=(1, 2))
SPEND = ORDERS * COST.values


def profit(draws, order):
    return draws.cost * (3 * np.minimum(draws.demand, order) - order)


def order(constraints, utility=profit, dim=("shop", "product"), lower=0, upper=4, **options):
    options |= {"utility": utility, "constraints": constraints, "data": {"cost": COST}}
    return pmd.decide(SHOPS, actions=pmd.Integer(lower, upper, dim), **options)


@pytest.mark.parametrize("dim", [["shop", "product"], ["product", "shop"]])
@pytest.mark.parametrize("over", [[], ["shop"], ["product", "shop"]])
def test_two_dimensions_against_enumeration(dim, over):
    budgets = [pmd.Budget(COST[::-1], {"south": 6, "north": 4}), pmd.Budget(1, 9)]
    decision = order(budgets, lambda d, a: profit(d, a).sum(over), dim)
    allowed = (SPEND.sum(axis=2) <= [4, 6]).all(axis=1) & (ORDERS.sum(axis=(1, 2)) <= 9)
    best = np.where(allowed, PROFITS, -np.inf).argmax()
    assert decision.proven
    assert decision.first_result.method == "integer programming"
    assert decision.action.dims == tuple(dim)
    assert decision.value == pytest.approx(PROFITS[best])
    np.testing.assert_array_equal(decision.action.transpose(*LABELS), ORDERS[best])
    assert decision.budgets["used"].to_dict() == {
        "budget, shop='north'": SPEND[best, 0].sum(),
        "budget, shop='south'": SPEND[best, 1].sum(),
        "budget 2": ORDERS[best].sum(),
    }


WIDE = SHOPS.isel(draw=slice(10))
FORMS = [
    lambda d, a: profit(d, a).sum("product").mean("shop") + 7,
    lambda d, a: (2 * profit(d, a).sum("shop") - d.demand.sum("shop")).sum("product"),
    lambda d, a: profit(d, a).sum("shop") * d.cost - a.sel(shop="north", drop=True),
    lambda d, a: xr.dot(np.minimum(d.demand, a), d.cost, dim=list(LABELS)) - a.T.sum() / 4,
    lambda d, a: profit(d, a).sel(product=["cake", "bread"]).sum(list(LABELS)) - abs(a[1, 1] - 2),
    lambda d, a: profit(d, a).sum("product") ** 2,
    lambda d, a: profit(d, a) - abs(a.sum("shop") - 3),
    lambda d, a: profit(d, a).sum("shop").max("product"),
    lambda d, a: profit(d, a) + a * a.sel(shop="north", drop=True) / 3,
]


@pytest.mark.parametrize("form", range(len(FORMS)))
def test_the_terms_that_a_record_shows_add_up_to_the_total(form):
    space = Region.box(np.zeros(6), np.full(6, 9.0), True, indexes_of(WIDE, LABELS))
    draws = Draws.of(WIDE)
    source = OutcomeSource(draws.data, draws.weights, COST.to_xarray().to_dataset(name="cost"))
    function = UserFunction(Goal(FORMS[form], 1), space, source)
    points = np.random.default_rng(form).integers(0, 6, (8, 6)).astype(float)
    function(points[0])  # xarray imports some modules at their first use
    structure = Structure(recorded(function, reach=9).total)
    if form >= 5:
        with pytest.raises(VoidRecordError):
            structure.terms(range(6))
        return
    for point in points:
        parts = [(structure.terms(x), point[x, None, None]) for x in (range(1), range(1, 6))]
        total = sum(np.broadcast_to(terms(x), (len(x), 4, 10)).sum(axis=0) for terms, x in parts)
        np.testing.assert_allclose(total.ravel(), function(point).sum(axis=0), atol=1e-12)


def test_bounds_by_label_fix_an_entry_and_one_total_serves_each_label():
    lower = pd.DataFrame(0, LABELS["product"][::-1], LABELS["shop"])
    lower.loc["cake", "north"] = 2
    upper = (4 - lower).T.stack()
    decision = order(pmd.Budget(COST, 5, dim="shop"), lower=lower, upper=upper, baseline=1)
    allowed = (SPEND.sum(axis=2) <= 5).all(axis=1) & (ORDERS[:, 0, 2] == 2)
    assert decision.value == pytest.approx(PROFITS[allowed].max())
    assert decision.gain.value == pytest.approx(decision.value - PROFITS[(ORDERS == 1).all((1, 2))])
    assert "each shop and product" in repr(decision)


@pytest.mark.parametrize("form", [lambda f: f, lambda f: lambda d, a: f(d, a.copy(data=a.values))])
def test_packs_are_in_the_users_units(form):
    shop, step = Shop(3, mean=20), np.array([4, 6, 1])
    packs = {"p2": 1, "p1": 6, "p0": 4}
    decision = pmd.decide(
        shop.trace,
        actions=pmd.Integer(1, 25, "product", step=packs),
        utility=form(shop.profit),
        constraints=pmd.Budget(shop.cost, 100),
        baseline=5,
    )
    orders = np.array(list(itertools.product(*(range(s, 26, s) for s in step))))
    orders = orders[orders @ shop.cost.values <= 100]
    profits = shop.profits(orders)
    best = profits.mean(axis=1).argmax()
    assert decision.proven
    np.testing.assert_array_equal(decision.action, orders[best])
    np.testing.assert_array_equal(decision.table["action"], orders[best])
    assert not (decision.table.values.T % step).any()
    assert decision.budgets["used"].item() == pytest.approx(orders[best] @ shop.cost.values)
    baseline = shop.profits(np.full((1, 3), 5)).mean()
    assert decision.gain.value == pytest.approx(profits[best].mean() - baseline)
    evpi = (profits.max(axis=0) - profits[best]).mean()
    assert decision.evpi == pytest.approx(evpi, abs=3 * decision.evpi_mcse)


def test_one_quantity_in_packs():
    trace = trace_of(demand=RNG.exponential(100, 400))
    decision = pmd.decide(trace, actions=pmd.Integer(0, 1000, step=12), loss=newsvendor)
    listed = pmd.decide(trace, actions=range(0, 1001, 12), loss=newsvendor)
    assert (decision.action, decision.proven) == (listed.action, True)
    assert decision.evpi == pytest.approx(listed.evpi)
    np.testing.assert_allclose(decision.curve, listed.table["value"][decision.curve.index])


def water_filling(worth, total):
    """The best of Σ worth × log(1 + x), and its multiplier."""
    price = optimize.brentq(lambda p: np.maximum(worth / p - 1, 0).sum() - total, 1e-6, 1e3)
    return np.maximum(worth / price - 1, 0), price


def spend(worth, totals, unit=1.0, **options):
    return pmd.decide(
        trace_of(worth=worth),
        actions=pmd.Real(0, np.inf, "product"),
        utility=lambda draws, x: draws.worth * np.log1p(x / unit),
        constraints=pmd.Budget(1, totals),
        **options,
    )


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_each_total_gets_its_plan_and_marginal_value(unit):
    worth = RNG.gamma(4, [0.1, 0.5, 1, 1.5], (400, 4))
    decision = spend(worth, unit * np.array([8, 2]), unit)
    for total in (8, 2):
        plan, price = water_filling(worth.mean(axis=0), total)
        np.testing.assert_allclose(decision.action.sel(total=total * unit) / unit, plan, atol=1e-3)
        marginal = decision.sel(total=total * unit).budgets["marginal"].item()
        assert marginal * unit == pytest.approx(price, rel=2e-3)
    assert decision.budgets.index.names == ["total", "budget"]
    assert "marginal value" in repr(decision)
    line = pmd.plot_decision(decision).lines[0]
    np.testing.assert_array_equal(line.get_ydata(), decision.value[::-1])


def test_the_error_of_a_marginal_value_is_its_spread_over_samples():
    samples = RNG.gamma(4, [0.1, 0.5, 1, 1.5], (300, 400, 4))
    spread = np.std([water_filling(worth.mean(axis=0), 8)[1] for worth in samples])
    assert spend(samples[0], 8).budgets["mcse"].item() == pytest.approx(spread, rel=0.3)


def test_marginal_values_of_whole_numbers_are_those_of_the_relaxation():
    budgets = [pmd.Budget(COST, {"north": 3.2, "south": 99}), pmd.Budget(1, 8.5)]
    gains = ((3 * np.diff(SOLD, axis=0) - 1) * COST.values).ravel()
    north = np.tile(np.append(COST.values, [0, 0, 0]), 4)
    duals = optimize.linprog(-gains, [north, np.ones(24)], [3.2, 8.5], bounds=(0, 1)).ineqlin
    first, second = -duals.marginals
    np.testing.assert_allclose(order(budgets).budgets["marginal"], [first, 0, second], atol=1e-9)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dim": ["shop", "shop"]}, InputError, "each dimension once"),
        ({"constraints": pmd.Budget(1, 5, dim="week")}, LabelError, "'week'"),
        ({"constraints": pmd.Budget(1, {"north": 5})}, LabelError, "lacks 'south'"),
        ({"constraints": [pmd.Budget(1, [1, 2])] * 2}, InputError, "Only one budget"),
        ({"constraints": pmd.Budget(1, [1, 1])}, LabelError, "repeats"),
        ({"constraints": pmd.Budget(1, [])}, InputError, "list of numbers"),
        ({"constraints": pmd.Budget(1, [1, np.nan])}, InputError, "NaN"),
        ({"constraints": pmd.Budget(1, [-1, 1])}, InfeasibleError, "Raise the budget"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        order(**{"constraints": ()} | options)


@pytest.mark.parametrize("step", [0, -1, 0.5, np.inf, "a"])
def test_a_step_is_a_whole_number(step):
    with pytest.raises(InputError, match="step"):
        pmd.decide(SHOPS, actions=pmd.Integer(0, 9, step=step), loss=newsvendor)


@pytest.mark.parametrize("unit", [1e-20, 1e-9, 1, 1e15])
@pytest.mark.parametrize(
    ("response", "level", "budget"),
    [
        (np.log1p, 0, pmd.Budget(1, 0)),
        (np.tanh, 1e4, pmd.Budget(1, 0)),
        (lambda x: 1 - np.exp(-x), 0, pmd.Budget(1, 0, dim="product")),
        (lambda x: x - np.maximum(x - 3, 0) - (x * x).sum(), 0, pmd.Budget(1, 0)),
    ],
)
def test_the_first_unit_of_a_budget_in_any_units(response, level, budget, unit):
    worth = np.random.default_rng(0).gamma(4, [0.5, 1], (400, 2))
    decision = pmd.decide(
        trace_of(worth=worth),
        actions=pmd.Real(0, np.inf, "product"),
        utility=lambda d, x: level + d.worth * response(x / unit) - x / unit / 9,
        constraints=budget,
    )
    slopes = worth.mean(axis=0) - 1 / 9
    expected = slopes if budget.dim else slopes.max()
    np.testing.assert_allclose(decision.budgets["marginal"] * unit, expected, rtol=0.01)


@pytest.mark.parametrize("level", [0, 100])
def test_the_first_unit_of_a_response_that_is_infinitely_steep(level):
    decision = pmd.decide(
        trace_of(worth=np.random.default_rng(0).gamma(4, [0.5, 1], (400, 2))),
        actions=pmd.Real(0, np.inf, "product"),
        utility=lambda d, x: level + d.worth * np.sqrt(x) - x,
        constraints=pmd.Budget(1, 0),
    )
    assert decision.budgets["marginal"].item() > 1e7


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("summed", [False, True])
@pytest.mark.parametrize("limit", ["bound", "budget"])
def test_the_next_unit_goes_to_an_item_at_zero_in_other_units(limit, summed, unit):
    trace = trace_of(worth=np.random.default_rng(0).normal([3, 0.2], 0.1, (400, 2)))
    cost = xr.DataArray([unit, 1], coords=[trace["product"]])

    def utility(draws, x):
        gains = draws.worth * np.tanh(cost * x)
        return gains.sum("product") if summed else gains

    own = [pmd.Budget(cost * [1, 0], 1), pmd.Budget(cost * [0, 1], 0)]
    decision = pmd.decide(
        trace,
        actions=pmd.Real(0, [1 if limit == "bound" else 9, 9] / cost, "product"),
        utility=utility,
        constraints=pmd.Budget(cost, 1) if limit == "bound" else own,
    )
    _, _, marginal, mcse = decision.budgets.iloc[-1]
    assert marginal == pytest.approx(trace.worth.values[..., 1].mean(), rel=0.01)
    assert mcse == pytest.approx(0.1 / np.sqrt(400), rel=0.3)


def test_a_whole_number_at_zero_steps_by_one_beside_a_large_one():
    trace = trace_of(worth=np.random.default_rng(0).normal([3, 0.2], 0.1, (400, 2)))
    cost = xr.DataArray([2.0**-14, 1], coords=[trace["product"]])
    decision = pmd.decide(
        trace,
        actions=pmd.Integer(0, [1, 9] / cost, "product"),
        utility=lambda d, x: d.worth * np.tanh(cost * x),
        constraints=pmd.Budget(cost, 1),
    )
    first = trace.worth.values[..., 1].mean() * np.tanh(1)
    assert decision.budgets["marginal"].item() == pytest.approx(first)
