"""Should we learn more before we act? `evppi` and `evsi`."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._display.progress import progress
from pymc_decide._draws.draws import Draws
from pymc_decide._draws.labels import require_unique
from pymc_decide._draws.seeds import generator
from pymc_decide._typing import RandomSeed
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.information.partial import Learner
from pymc_decide.decisions.information.predictors import (
    Parameters,
    parameter_groups,
    parameter_values,
    study_draws,
    study_results,
)
from pymc_decide.decisions.presentation.later import REOPENED, require_valuable
from pymc_decide.decisions.result import Decision
from pymc_decide.errors import InputError, SizeLimitError

Row = tuple[float, float, bool]
_STUDIES, _MAX_SIZES = 40_000, 10_000


def evppi(
    decision: Decision, parameters: Parameters, *, population: float = 1, progressbar: bool = True
) -> pd.DataFrame:
    """The expected value of learning some parameters exactly before acting.

    For parameters φ and a utility U this is E[max_a E[U(θ, a) | φ]] − max_a E[U(θ, a)]. The inner
    mean comes from a spline regression of the differences between actions (Strong, Oakley and
    Brennan, 2014). No study of φ is worth more, and none of these exceeds ``decision.evpi``.

    Parameters
    ----------
    decision : Decision
        Among alternatives, of a single quantity, or made with ``by=`` and no shared constraint.
    parameters : str, tuple or list of them
        Each entry of a list gives a row. It names a whole variable, an element such as
        ``"rate[B]"``, or is a tuple of those, which are learnt together.
    population : float, default 1
        How many times the decision's loss or utility is incurred. It multiplies the results.
    progressbar : bool, default True
        Show progress once a run has proved long.

    Returns
    -------
    DataFrame
        ``evppi`` and its ``mcse``, in the units of the loss, by scenario and parameter. Weights
        made with ``on_unreliable="allow"`` add the column ``reliable``.

    Raises
    ------
    InputError
        For a decision under CVaR, of several items, with infinite losses or under 200 draws.
    LabelError
        For an unknown parameter.
    SizeLimitError
        For more than 100 numbers learnt together.

    Examples
    --------
    A launch earns the sum of two standard normal effects. Learning one is worth 1 / √(2π) = 0.40,
    and learning both √2 times that.

    >>> import numpy as np, xarray as xr, pymc_decide as pmd
    >>> effects = np.random.default_rng(1).normal(size=(3, 4, 5000))
    >>> trace = xr.Dataset({name: (("chain", "draw"), z) for name, z in zip("abc", effects)})
    >>> decision = pmd.decide(
    ...     trace, actions={"wait": 0, "launch": 1}, utility=lambda d, go: go * (d.a + d.b)
    ... )
    >>> pmd.evppi(decision, ["a", "c", ("a", "b")])["evppi"].round(1).to_dict()
    {'a': 0.4, 'c': 0.0, 'a, b': 0.6}
    """
    draws = _draws_of(decision)
    population = _population(population)
    groups = parameter_groups(parameters, draws)

    def values(learner: Learner) -> Iterable[Row]:
        for label, parts in groups.items():
            yield learner.value(parameter_values(parts, learner.draws), f"learning {label}")

    index = pd.Index(list(groups), name="parameter")
    return _tabulate(decision, values, index, "evppi", population, progressbar)


def evsi(
    decision: Decision,
    simulate: Callable[[xr.Dataset, Any, np.random.Generator], xr.Dataset],
    sizes: float | Iterable[float],
    *,
    cost: Callable[[float], float] | None = None,
    population: float | Callable[[float], float] = 1,
    repeats: int | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """The expected value of running a study before acting, and the size that pays best.

    For a study's results X and a utility U this is E[max_a E[U(θ, a) | X]] − max_a E[U(θ, a)].
    Studies are simulated on each draw, and the regression of `evppi` is run on their summaries
    (Strong, Oakley, Brennan and Breeze, 2015). Nothing is reweighted, so large studies are as
    accurate as small ones.

    Parameters
    ----------
    decision : Decision
        As for `evppi`.
    simulate : callable
        ``simulate(draws, n, rng)`` returns a Dataset, or one DataArray, with the summary statistics
        of a study of size ``n`` for each draw. They may have further dimensions, such as the arm.
        What they leave out of the study's data is not valued.
    sizes : number or list of numbers
        The sizes to value. A size of 0 is worth 0, and is not simulated.
    cost : callable, optional
        ``cost(n)``, the whole cost of the study in the units of the loss. By default 0.
    population : float or callable, default 1
        How many times the decision's loss or utility is incurred, or ``population(n)`` if the study
        uses up some of them. It multiplies ``evsi`` and ``mcse``, and not the cost.
    repeats : int, optional
        Studies simulated for each draw and size. By default from 2 to 8, to reach 40,000 in all.
    random_seed : int or numpy.random.Generator, optional
        Each size and scenario starts from the same state.
    progressbar : bool, default True
        Show progress once a run has proved long.

    Returns
    -------
    DataFrame
        By scenario and size: ``evsi``, its ``mcse``, ``cost``, ``net`` = evsi − cost, and ``best``,
        which marks the size of greatest net gain, or none if no size gains. Weights made with
        ``on_unreliable="allow"`` add the column ``reliable``.

    Raises
    ------
    InputError
        For a decision that `evppi` refuses, or a simulator that gives NaN or no labelled arrays.
    LabelError
        If a statistic lacks a value for each draw.
    SizeLimitError
        For more than 100 statistics, or 10,000 sizes.

    Examples
    --------
    A launch earns μ ~ N(0, 1) for each of 100 customers, and an observation has an sd of 4 and
    costs 0.2. A study of n is worth 100 √(n / (n + 16)) / √(2π): 18, 28 and 36 below.

    >>> import numpy as np, xarray as xr, pymc_decide as pmd
    >>> mu = np.random.default_rng(1).normal(size=(4, 5000))
    >>> trace = xr.Dataset({"mu": (("chain", "draw"), mu)})
    >>> decision = pmd.decide(trace, actions=[0, 1], utility=lambda d, go: go * d.mu)
    >>> def study(draws, n, rng):
    ...     return xr.Dataset({"mean": (draws.mu.dims, rng.normal(draws.mu, 4 / np.sqrt(n)))})
    >>> table = pmd.evsi(
    ...     decision, study, [4, 16, 64], cost=lambda n: 0.2 * n, population=100, random_seed=1
    ... )
    >>> table["best"].to_dict()
    {4: False, 16: True, 64: False}
    """
    draws = _draws_of(decision)
    if not callable(simulate):
        raise InputError(f"`simulate` is {simulate!r}. Pass a function `simulate(draws, n, rng)`.")
    if cost is not None and not callable(cost):
        raise InputError(f"`cost` is {cost!r}. Pass a function of the size, as `lambda n: 5 * n`.")
    index = _size_index(sizes)
    sizes = [int(n) if n % 1 == 0 else n for n in index.tolist()]
    costs = [0.0 if cost is None else _cost_at(cost, n) for n in sizes]
    people = [_population(population(n) if callable(population) else population) for n in sizes]
    count, seed = _repeats(repeats, draws.size), int(generator(random_seed).integers(2**63))

    def values(learner: Learner) -> Iterable[Row]:
        data = study_draws(learner.draws)
        for n in sizes:
            study = partial(_run, simulate, data, n, np.random.default_rng(seed))
            if n == 0:
                yield 0.0, 0.0, learner.result.reliable
            else:
                yield learner.value(study_results(study, learner.draws, count), f"a study of {n}")

    table = _tabulate(decision, values, index, "evsi", people, progressbar)
    net = table["evsi"].to_numpy().reshape(-1, len(sizes)) - costs
    gains = np.nan_to_num(net)
    best = (np.arange(len(sizes)) == gains.argmax(axis=1)[:, None]) & (gains > 0)
    return table.assign(cost=np.tile(costs, len(net)), net=net.ravel(), best=best.ravel())


def _draws_of(decision: Decision) -> Draws:
    if not isinstance(decision, Decision):
        raise InputError(
            f"The value of information needs a Decision, not {type(decision).__name__}. "
            "Pass the result of `decide`."
        )
    require_valuable(result := decision.first_result)
    if not any(decision._problems):
        raise InputError(REOPENED.format("The value of information"))
    if decision.totals is not None:
        raise InputError("The budget has several totals. Pick one with `decision.sel(total=...)`.")
    spaces = [x.space for x in decision._problems if x]
    if result.by and any(isinstance(x, Region) and x.constrained for x in spaces):
        raise InputError(
            f"A constraint ties the labels of {result.by!r} together, so what is learnt cannot be "
            "valued label by label. Charge for what the budget limits in the loss, at the "
            "marginal value in `decision.budgets`, and decide without it."
        )
    if result.kind == "items" and not result.by and len(result.table) > 1:
        raise InputError(
            "The decision has a quantity for each of several items, which are too many actions to "
            "regress. Decide one item at a time or with `by=`, or list some whole plans as "
            "alternatives."
        )
    return decision._draws


def _run(simulate: Callable, data: xr.Dataset, n: float, rng: np.random.Generator) -> Any:
    try:
        return simulate(data.copy(), n, rng)
    except Exception as error:
        error.add_note(f"The study's size was {n}.")
        raise


def _tabulate(
    decision: Decision,
    values: Callable[[Learner], Iterable[Row]],
    index: pd.Index,
    name: str,
    population: float | list[float],
    progressbar: bool,
) -> pd.DataFrame:
    draws, rows, masked = decision._draws, [], [(np.nan, np.nan, False)] * len(index)
    with progress("Valuing information", draws.reliable.size * len(index), progressbar) as advance:
        for problem, result in zip(decision._problems, decision.results, strict=True):
            for row in values(Learner(problem, result)) if problem and result else masked:
                rows.append(row)
                advance()
    value, mcse, reliable = np.array(rows).T.reshape(3, -1, len(index))
    columns = np.stack([value * population, mcse * population], axis=-1)
    table = draws.stack_tables([pd.DataFrame(own, index, [name, "mcse"]) for own in columns])
    return draws.on_unreliable.mark_table(table, reliable.ravel() > 0)


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | xr.DataArray) and value.ndim == 0:
        value = value.item()
    return isinstance(value, Real) and not isinstance(value, bool) and isfinite(value)


def _population(population: Any) -> float:
    if not (_is_number(population) and population >= 0):
        raise InputError(f"`population` is {population!r}. Give a finite number of at least 0.")
    return float(population)


def _cost_at(cost: Callable[[float], float], n: float) -> float:
    if not _is_number(value := cost(n)):
        raise InputError(f"`cost({n})` is {value!r}. Return one finite number for each size.")
    return float(value)


def _size_index(sizes: Any) -> pd.Index:
    several = isinstance(sizes, Iterable) and not _is_number(sizes)
    given = list(islice(sizes, _MAX_SIZES + 1)) if several else [sizes]
    if len(given) > _MAX_SIZES:
        raise SizeLimitError(
            f"There are more than {_MAX_SIZES:,} sizes, and each takes a regression. Give a few, "
            "as in `np.geomspace(10, 1e6, 12).round()`."
        )
    if not given or not all(_is_number(n) and n >= 0 for n in given):
        raise InputError(
            f"`sizes` is {sizes!r}. Give one or more finite numbers of at least 0. The simulator "
            "can work out a whole design from each."
        )
    values = np.array(given, dtype=float)
    index = pd.Index(values if (values % 1).any() else values.astype(np.int64), name="size")
    require_unique(index, "size", "`sizes`")
    return index


def _repeats(repeats: Any, size: int) -> int:
    if repeats is None:
        return int(np.clip(np.ceil(_STUDIES / size), 2, 8))
    if not (_is_number(repeats) and repeats >= 1 and repeats % 1 == 0):
        raise InputError(f"`repeats` is {repeats!r}. Give a whole number of at least 1.")
    return int(repeats)
