"""What `decide` returns."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._display.report import Printable, Report
from pymc_decide._draws.draws import Draws
from pymc_decide._draws.files import replacing
from pymc_decide._draws.weights.provenance import EQUAL, Provenance
from pymc_decide._draws.weights.trace import TraceLike, WeightedTrace
from pymc_decide._typing import Names
from pymc_decide.decisions.presentation.frame import frame_of
from pymc_decide.decisions.presentation.later import Later
from pymc_decide.decisions.presentation.overview import InfluenceLike, Overview, first_solved
from pymc_decide.decisions.presentation.printout import printout
from pymc_decide.decisions.presentation.saved import Saved, read, write
from pymc_decide.decisions.problem import Problem
from pymc_decide.decisions.records import Gain, ScenarioResult
from pymc_decide.decisions.stability import Stability
from pymc_decide.errors import InputError, LabelError


@dataclass(frozen=True, eq=False)
class Question:
    """What `decide` was asked, so that it can be asked of other draws."""

    trace: TraceLike
    group: Names
    model: object | None
    solve: Callable[[Draws], Problem]


class Decision(Printable):
    """The best action, its value, and how sure we are. `decide` makes one.

    Values have the sign and units of the user's loss or utility. On a trace with scenarios, each
    number becomes a DataArray along them, and `table` gains them as its first index levels. The
    several totals of a budget act as scenarios along the dimension ``total``.

    Attributes
    ----------
    stable : Stability or None
        True if the choice survives every scenario; its ``cost`` and ``table`` say what keeping
        it would cost. None on a trace without scenarios.
    results : list of ScenarioResult or None
        The numbers for each of `scenarios`; None where unreliable weights mask them.
    totals : Index or None
        The totals of a budget that has several.
    divergences : int
        How many divergences the trace records.

    Examples
    --------
    >>> import numpy as np, xarray as xr, pymc_decide as pmd
    >>> demand = np.random.default_rng(1).poisson(20, (4, 1000))
    >>> trace = xr.Dataset({"demand": (("chain", "draw"), demand)})
    >>> decision = pmd.decide(
    ...     trace,
    ...     actions=pmd.Integer(0, 50),
    ...     utility=lambda draws, order: 4 * np.minimum(draws.demand, order) - order,
    ...     baseline=20,
    ... )
    >>> decision.action, decision.proven, round(decision.gain.value, 1)
    (23, True, 1.2)
    """

    def __init__(
        self,
        draws: Draws,
        results: Sequence[ScenarioResult | None],
        problems: Sequence[Problem | None],
        stable: Stability | None = None,
        divergences: int = 0,
        question: Question | None = None,
        totals: pd.Index | None = None,
        later: Sequence[Later | None] = (),
    ) -> None:
        self.totals, self._question = totals, question
        self.results, self.stable, self.divergences = list(results), stable, divergences
        self._draws, self._problems = draws, problems
        pairs = zip(results, problems, strict=True)
        self._later = later or [Later(x, problem, {}) if x else None for x, problem in pairs]

    @property
    def action(self) -> Any:
        """An alternative (its key, if they came as a dict), a number, or a DataArray by item."""
        return self._gather("action")

    @property
    def value(self) -> float | xr.DataArray:
        """The expected loss or utility of the action or, with ``risk=``, its CVaR."""
        return self._gather("value")

    @property
    def mcse(self) -> float | xr.DataArray:
        """The Monte Carlo standard error of `value`."""
        return self._gather("mcse")

    @property
    def mean(self) -> float | xr.DataArray:
        """The expected loss or utility of the action, also with ``risk=``."""
        return self._gather("mean")

    @property
    def proven(self) -> bool | xr.DataArray:
        """True if no feasible action is better on these draws; False for the best found."""
        return self._gather("proven", missing=False)

    @property
    def separated(self) -> bool | xr.DataArray:
        """False if the draws cannot tell the action from its rivals, or the chains disagree."""
        return self._gather("separated", missing=False)

    @property
    def optimism(self) -> float | xr.DataArray:
        """By how much choosing on the same draws flatters `value`, from held-out draws."""
        return self._gather("optimism")

    @property
    def tolerance(self) -> float | xr.DataArray:
        """The most that an action may cost beyond the best and still be near-optimal."""
        return self._gather("tolerance")

    @property
    def table(self) -> pd.DataFrame:
        """A row for each feasible alternative, or for each quantity.

        Alternatives have their ``value``, their ``gap`` to the action, their expected ``regret``
        against the best on each draw, the Monte Carlo error of each, and ``p_best``, the chance of
        being best with ties shared. Quantities have the ``action``, and the ``lower`` and
        ``upper`` end of the range within which each alone can move and stay near-optimal.

        With ``by=``, alternatives have a row for each label, and ``chosen`` marks the action.
        Quantities then also have each label's ``value``, ``regret`` and ``p_best``.
        """
        return self._stacked([result and result.table.copy() for result in self.results])

    @property
    def outcomes(self) -> xr.DataArray | WeightedTrace:
        """The loss or utility of the action on each draw, as a trace for `summary` or `interval`.

        Where the draws have importance weights, it is a `WeightedTrace` that carries them.
        """
        draws, name = self._draws, self.first_result.word
        each = [np.where(x.weights > 0, x.outcomes, np.nan) if x else np.nan for x in self.results]
        values = np.stack(np.broadcast_arrays(*each))
        template = draws.weights
        if self.totals is not None:
            template = template.expand_dims(total=self.totals)
        array = template.copy(data=values.reshape(template.shape)).rename(name)
        if draws.importance is None or draws.provenance.algorithm == EQUAL:
            return array
        provenance = Provenance(draws.provenance.method, moved_along=draws.scenario_dims)
        return WeightedTrace(array, replace(draws.importance, provenance=provenance))

    @property
    def budgets(self) -> pd.DataFrame:
        """For each budget: what is ``used`` of its ``total``, its ``marginal`` value and ``mcse``.

        The marginal value is the improvement for each further unit of the total.
        """
        return self._stacked([result and result.budgets.copy() for result in self.results])

    @property
    def chances(self) -> pd.DataFrame:
        """For each `Chance` and label: ``at_least``, the ``probability`` reached and its ``mcse``.

        ``held_out`` is what a choice on half of the draws reaches on the other half.
        """
        return self._stacked([result and result.chances.copy() for result in self.results])

    @property
    def gain(self) -> Gain | None:
        """The comparison with ``baseline=``: value, mcse, lower, upper and probability."""
        if (gain := self.first_result.gain) is None:
            return None
        return Gain(gain.baseline, *(self._gather(f"gain.{x.name}") for x in fields(Gain)[1:]))

    @property
    def evpi(self) -> float | xr.DataArray:
        """The expected gain from learning, before acting, all that the loss reads from a draw.

        If that includes predictions or simulated outcomes, it assumes that the future itself
        becomes known, which is worth more than any study of the parameters. Refused under CVaR.
        """
        return self._joined([x.evpi[0] if x else np.nan for x in self._later], "evpi")

    @property
    def evpi_assumes(self) -> str:
        """What `evpi` assumes becomes known."""
        return f"exact knowledge of {self.first_result.unknowns} before acting"

    @property
    def evpi_mcse(self) -> float | xr.DataArray:
        """The Monte Carlo standard error of `evpi`."""
        return self._joined([x.evpi[1] if x else np.nan for x in self._later], "evpi_mcse")

    @property
    def curve(self) -> pd.Series:
        """The value of a single quantity around its optimum, by action."""
        result = self.first_result
        if result.kind in ("alternatives", "segments") or len(result.table) > 1:
            raise InputError("Only a single quantity has a curve. Use `.table` for this decision.")
        return self._stacked([x and x.curve.copy() for x in self._later])

    @property
    def first_result(self) -> ScenarioResult:
        """The first of `results` that is not masked."""
        return first_solved(self.results)

    def sel(self, **scenario: Hashable) -> "Decision":
        """The decision in one scenario, named by its label along each scenario dimension."""
        for labels, decision in self.scenarios():
            if labels == scenario:
                return decision
        known = [labels for labels, _ in self.scenarios()]
        raise LabelError(f"There is no scenario {scenario}. Name one of {known[:10]}.")

    def scenarios(self) -> Iterator[tuple[dict, "Decision"]]:
        """Yield the labels of each scenario, and the decision in it."""
        cases = self._draws.scenarios()
        if self.totals is not None:
            cases = (({"total": total}, self._draws) for total in self.totals.tolist())
        for place, (labels, draws) in enumerate(cases):
            own = slice(place, place + 1)
            parts = draws, self.results[own], self._problems[own], None, self.divergences
            yield labels, Decision(*parts, later=self._later[own])

    def to_frame(self) -> pd.DataFrame:
        """The action as a table, with the labels and other coordinates of its items.

        Items have their ``amount`` (with ``by=`` their ``choice``), ``spend``,
        ``expected_contribution`` and ``contribution_mcse``. ``near_optimal_min`` and
        ``near_optimal_max`` are amounts that do nearly as well, and no forecast. Alternatives have
        ``chosen``, ``value``, ``value_mcse``, ``p_best``, ``outcome_q05`` and ``outcome_q95``.
        """
        return self._stacked([x and frame_of(x) for x in self._later])

    def save(self, path: str | PathLike) -> None:
        """Write all that is printed or plotted to a file for `open_decision`.

        It is a zip of JSON and arrays. A failed write leaves an existing file whole.
        """
        draws, own = self._draws, self._draws.importance
        later = [x.to_save(evpi=len(self.results) == 1) if x else {} for x in self._later]
        weights = own.table if own else draws.weights.to_dataset(name="weights")
        settings, method = own.settings if own else None, draws.provenance.method
        numbers = self.results, later, self.stable, self.totals, self.divergences
        write(path, Saved(*numbers, weights, settings, method))

    def report(
        self,
        path: str | PathLike,
        *,
        title: str | None = None,
        unit: str | None = None,
        influence: InfluenceLike | None = None,
        sensitivity: pd.DataFrame | None = None,
    ) -> None:
        """Write one self-contained HTML page, for a reader who has never heard of a posterior.

        Parameters
        ----------
        path : str or path
        title : str, optional
        unit : str, optional
            That of the loss or utility, such as "€" or "hours".
        influence, sensitivity : optional
            The results of `influence` and `prior_sensitivity`, to say what could change the answer.
        """
        from pymc_decide.decisions.presentation.page import page_of  # Matplotlib is slow to load.

        page = page_of(overview_of(self), title, unit, influence, sensitivity)
        with replacing(path) as draft:
            draft.write_text(page, encoding="utf-8")

    def _report(self) -> Report:
        return printout(overview_of(self))

    def _gather(self, path: str, missing: float = np.nan) -> Any:
        values = [attrgetter(path)(result) if result else missing for result in self.results]
        return self._joined(values, path.rpartition(".")[2], mark=missing is not False)

    def _joined(self, values: list, name: str, mark: bool = True) -> Any:
        if not self._draws.scenario_dims and self.totals is None:
            return values[0]
        arrays = [value if isinstance(value, xr.DataArray) else _cell(value) for value in values]
        if self.totals is not None:
            return self._draws.mark(xr.concat(xr.broadcast(*arrays), self.totals).rename(name))
        joined = self._draws.stack(list(xr.broadcast(*arrays))).rename(name)
        return self._draws.mark(joined) if mark else joined

    def _stacked(self, tables: list) -> Any:
        first = tables[self.results.index(self.first_result)]
        blank = first if all(self.results) else first.mask(np.ones(first.shape, bool))
        tables = [blank if table is None else table for table in tables]
        if self.totals is not None:
            return pd.concat(tables, keys=self.totals, names=["total"])
        return self._draws.stack_tables(tables)


def open_decision(path: str | PathLike) -> Decision:
    """Open a file written by `Decision.save`. It holds only data, so nothing in it is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Decision
        It prints, plots and reports as the original did. `evppi`, `evsi` and `influence` need the
        user's function, and refuse it.

    Raises
    ------
    TraceFileError
        If the file is missing, damaged, no decision, or comes from a later version.

    Examples
    --------
    >>> import pathlib, tempfile, numpy as np, pandas as pd, pymc_decide as pmd
    >>> draws = pd.DataFrame({"lift": np.random.default_rng(1).normal(1, 1, 1000)})
    >>> decision = pmd.decide(draws, actions=[0, 1], utility=lambda d, launch: launch * d.lift)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     decision.save(pathlib.Path(folder) / "launch.zip")
    ...     pmd.open_decision(pathlib.Path(folder) / "launch.zip").action
    1
    """
    saved = read(path)
    pairs = zip(saved.results, saved.later, strict=True)
    later = [Later(x, None, known) if x else None for x, known in pairs]
    parts = saved.draws, saved.results, [None] * len(later), saved.stable, saved.divergences
    return Decision(*parts, totals=saved.totals, later=later)


def overview_of(decision: Decision) -> Overview:
    draws, index = decision._draws, decision.totals
    if index is None and draws.importance and draws.scenario_dims:
        index = draws.importance.scenario_index
    by_total, later = decision.totals is not None, decision._later
    return Overview(decision.results, later, index, by_total, decision.stable, decision.divergences)


def _cell(value: Any) -> xr.DataArray:
    if isinstance(value, int | float):
        return xr.DataArray(value)
    cell = np.empty((), dtype=object)
    cell[()] = value
    return xr.DataArray(cell)
