"""`decide`: check the arguments, and hand each scenario to the search."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import pandas as pd

from pymc_decide._display.messages import describe_labels
from pymc_decide._display.progress import progress
from pymc_decide._draws.containers import count_divergences
from pymc_decide._draws.draws import Draws
from pymc_decide._draws.weights.trace import TraceLike
from pymc_decide._typing import DataLike, Dims, Names, RandomSeed
from pymc_decide.decisions.actions.constraints import Constraints, constrained, for_each_total
from pymc_decide.decisions.actions.parse import Actions, space_of
from pymc_decide.decisions.actions.space import ActionSpace
from pymc_decide.decisions.actions.specs import Chance
from pymc_decide.decisions.objective.goal import LossFunction, goal_of
from pymc_decide.decisions.objective.inputs import read_inputs
from pymc_decide.decisions.objective.smooth import Graphs
from pymc_decide.decisions.objective.sources import with_inputs
from pymc_decide.decisions.perfect import with_regrets
from pymc_decide.decisions.problem import Task
from pymc_decide.decisions.result import Decision, Question
from pymc_decide.decisions.risk import CVaR
from pymc_decide.decisions.stability import Solved, Stability, stability
from pymc_decide.decisions.statistics import summarise
from pymc_decide.errors import DecideError, InputError, LabelError

if TYPE_CHECKING:
    import pymc as pm


def decide(
    trace: TraceLike,
    *,
    actions: Actions,
    loss: LossFunction | str | None = None,
    utility: LossFunction | str | None = None,
    data: DataLike | pd.Series | None = None,
    by: str | None = None,
    group: Names = "posterior",
    constraints: Constraints = (),
    risk: CVaR | None = None,
    baseline: Any = None,
    tolerance: float | None = None,
    separable: bool | None = None,
    reference: Mapping[str, Hashable] | Hashable | None = None,
    model: "pm.Model | None" = None,
    control: Names | None = None,
    sample_dims: Dims | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> Decision:
    """Choose the action of least expected loss, or of greatest expected utility.

    This is the feasible action a that minimises Σ W L(θ, a) over the draws θ and their weights W.

    Parameters
    ----------
    trace : InferenceData, DataTree, Dataset, DataArray or WeightedTrace
        With scenarios, there is one action for each.
    actions : list, dict, str, Real or Integer
        Alternatives, the name of a dimension whose labels are the alternatives, or quantities.
    loss, utility : callable or str
        Exactly one. A function ``f(draws, action)`` gets the draws as a Dataset and one action, and
        returns a DataArray with a number for each draw. For quantities by label it may keep their
        dimension, which is then summed. A name is that of a variable, with the alternatives along
        one of its dimensions, or one that is simulated under ``control``.
    data : dict, Series, DataFrame or Dataset, optional
        Prices, costs and other known values. They are matched to the trace by label, checked for
        gaps, and added to ``draws`` under their names.
    by : str, optional
        Make a separate choice for each label of this dimension, which the loss must keep. Each
        alternative is tried for all labels at once, and quantities arrive as a DataArray. This
        declares that a label's outcome depends on its own choice alone.
    group : str or list of str, default "posterior"
        The groups that make up ``draws``.
    constraints : Budget, Chance, SciPy constraint, or list of them
        SciPy's constraints see a flat array, in the order of ``dim`` and of the trace's labels.
    risk : CVaR, optional
        Judge an action by its worst outcomes instead of by their mean.
    baseline : action, optional
        What would be done otherwise. The result's ``gain`` compares with it.
    tolerance : float, optional
        What an action may cost beyond the best, in the units of the loss, and be near-optimal.
        By default 1% of the standard deviation of the best action's outcome.
    separable : bool, optional
        True declares that the total is a sum of terms that each depend on one item's quantity.
        That allows a proof where the function's arithmetic does not show it. False forbids its use.
    reference : dict or label, optional
        The scenario whose choice ``stable`` tests. By default the analysis that they depart from.
    model : pymc.Model, optional
        With ``control``. By default a weighted trace's own model, or else the one in context.
    control : str or list of str, optional
        The ``pm.Data`` that an action sets. The model's outcomes and Deterministics are then
        simulated for each action, with common random numbers, and added to ``draws``. With several
        names, each action is a dict of their values.
    sample_dims : str or list of str, optional
        The dimensions that hold the draws, as in ArviZ.
    random_seed : int or numpy.random.Generator, optional
        For the simulation under ``control``. Nothing else is random.
    progressbar : bool, default True
        Show progress if the search takes more than a few seconds.

    Returns
    -------
    Decision

    Raises
    ------
    InputError, LabelError
        If the function is random, gives NaN or the wrong dimensions, or labels do not match.
    InfeasibleError
        If no action meets the constraints.
    NoOptimumError
        If the loss falls without end, or the search fails.
    SizeLimitError
        For more than 1,000,000 alternatives, or more than 200 quantities that interact (3,000
        where exact gradients apply).

    Examples
    --------
    With exponential demand of mean 100, where a shortage costs 3 and a surplus 1, the best order
    is 100 ln 4 = 138.6.

    >>> import numpy as np, xarray as xr, pymc_decide as pmd
    >>> demand = np.random.default_rng(1).exponential(100, (4, 5000))
    >>> trace = xr.Dataset({"demand": (("chain", "draw"), demand)})
    >>> def cost(draws, order):
    ...     return np.maximum(3 * (draws.demand - order), order - draws.demand)
    >>> round(pmd.decide(trace, actions=pmd.Real(0, 1000), loss=cost).action, -1)
    140.0
    """
    _check_options(risk, tolerance, separable, model, control)
    if by is not None and separable is not None and not separable:
        raise InputError("`by` takes the labels to be separable. Leave out `separable`, or `by`.")
    if control is None:
        draws, simulator = Draws.of(trace, group=group, sample_dims=sample_dims), None
    else:
        # PyMC takes seconds to import, and most decisions need no model.
        from pymc_decide._model.fitted import FittedModel
        from pymc_decide._model.simulate.intervention import Controlled

        fitted = FittedModel.of(trace, model, group=group, sample_dims=sample_dims)
        draws, simulator = fitted.draws, Controlled(fitted, control, random_seed)
    layout = draws.data if simulator is None else simulator.layout(draws)
    layout = layout.isel(dict.fromkeys(draws.weights.dims, 0), missing_dims="ignore", drop=True)
    inputs = None if data is None else read_inputs(data, layout, draws.weights.dims)
    space = space_of(actions, by, layout if inputs is None else with_inputs(layout, inputs))
    totals, limits = for_each_total(constraints)
    if totals is not None and draws.scenario_dims:
        raise InputError(
            "The trace has scenarios, and a budget has several totals. Pick one scenario with "
            "`trace.sel(...)`, or give one total."
        )
    spaces = [constrained(space, own) for own in limits]
    goal = goal_of(loss, utility, layout, space, simulated=simulator is not None)
    compared = None if baseline is None else space.locate(baseline, "The baseline")
    declared = True if by is not None else None if separable is None else bool(separable)
    chances = [x for x in limits[0] if isinstance(x, Chance)]
    worst = 1.0 if risk is None else risk.worst
    graphs = Graphs(simulator, worst == 1)
    task = Task(goal, chances, inputs, worst, declared, by is not None, graphs)
    named = _reference_labels(draws, reference)

    def decide_in(draws: Draws, space: ActionSpace = spaces[0]) -> Solved | None:
        if draws.masked:
            return None
        problem = task.solve(space, draws, advance)
        result = summarise(problem, tolerance, compared)
        if result and result.by and result.kind == "items":
            result = with_regrets(result, problem)
        problem.table.advance = None  # Later work must not restart a bar that has closed.
        return (problem, result) if result else None

    with progress("Comparing actions", None, progressbar) as advance:
        solved = [decide_in(one, own) for _, one in draws.scenarios() for own in spaces]
        stable = _stability(draws, solved, named, decide_in)
    problems, results = zip(*(pair or (None, None) for pair in solved), strict=True)
    question = Question(trace, group, model, partial(task.solve, spaces[0]))
    asked = question if totals is None else None
    return Decision(draws, results, problems, stable, count_divergences(trace), asked, totals)


def _reference_labels(draws: Draws, reference: Any) -> Mapping | None:
    """The scenario to take the choice from, if it is one of them."""
    if reference is None:
        labels = draws.provenance.reference
        return labels if isinstance(labels, Mapping) else None
    known = [labels for labels, _ in draws.scenarios() if labels]
    if not isinstance(reference, Mapping) and len(draws.scenario_dims) == 1:
        reference = {draws.scenario_dims[0]: reference}
    given = reference.values() if isinstance(reference, Mapping) else [reference]
    if not all(isinstance(x, Hashable) for x in given) or reference not in known:
        advice = f"Name one of {known[:10]}." if known else "The trace has none, so leave it out."
        raise LabelError(f"`reference` is {reference!r}, which is not a scenario. {advice}")
    return reference


def _stability(
    draws: Draws,
    solved: list[Solved | None],
    named: Mapping | None,
    decide_in: Callable[[Draws], Solved | None],
) -> Stability | None:
    if not (draws.importance and draws.scenario_dims and any(solved)):
        return None
    kept, origin = None, "made without the scenarios"
    if named is not None:
        pairs = zip(draws.scenarios(), solved, strict=True)
        kept = next((pair for (labels, _), pair in pairs if labels == named), None)
        origin = f"made for {describe_labels(named)}"
    elif (original := draws.reference()) is not None:
        # Every scenario may rule out draws on which the function fails.
        with suppress(DecideError):
            kept = decide_in(original)
    return stability(solved, draws.importance.scenario_index, kept, origin)


def _check_options(risk: Any, tolerance: Any, separable: Any, model: Any, control: Any) -> None:
    if separable not in (None, True, False):
        raise InputError(f"`separable` is {separable!r}. Pass True or False, or leave it out.")
    if risk is not None and not isinstance(risk, CVaR):
        raise InputError(f"`risk` is {risk!r}. Pass `CVaR(worst=0.1)`, or None for the mean.")
    if tolerance is not None and not (isinstance(tolerance, Real) and float(tolerance) >= 0):
        raise InputError(
            f"`tolerance` is {tolerance!r}. Give a number of at least 0, in the units of the loss."
        )
    if model is not None and control is None:
        raise InputError(
            "`model` is used only to simulate outcomes that an action changes. Name the `pm.Data` "
            "that it sets with `control=`, or leave `model` out."
        )
