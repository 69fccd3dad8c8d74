"""`influence`: leave out each row or group in turn."""

from collections.abc import Callable
from functools import partial
from numbers import Real

import numpy as np
import pymc as pm
import xarray as xr

from pymc_decide._display.messages import listed
from pymc_decide._display.progress import progress
from pymc_decide._draws.weights.diagnostics import Settings, Weights
from pymc_decide._draws.weights.policy import Policy
from pymc_decide._draws.weights.provenance import PSIS, Provenance
from pymc_decide._draws.weights.ratios import typical_autocorrelation_time
from pymc_decide._draws.weights.trace import TraceLike
from pymc_decide._typing import Dims, Names, RandomSeed
from pymc_decide.decisions.result import Decision
from pymc_decide.errors import InputError, SizeLimitError, UnsupportedModelError
from pymc_decide.importance.adaptation import are_uneven
from pymc_decide.importance.model_change.api import what_if
from pymc_decide.sensitivity.choice import Choice
from pymc_decide.sensitivity.flipping import Search
from pymc_decide.sensitivity.result import Influence
from pymc_decide.sensitivity.rows import Rows
from pymc_decide.sensitivity.screening import Probes, bounding
from pymc_decide.sensitivity.subjects import Estimates, Numbers, Subject

MAX_ONE_BY_ONE = 5000  # labels, where each needs its own `what_if`
_RATIOS_AT_ONCE = 2**20


def influence(
    subject: TraceLike | Decision,
    model: pm.Model | None = None,
    *,
    dim: str,
    var_names: Names | None = None,
    max_share: float = 0.05,
    sample_dims: Dims | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> Influence:
    """How the estimates or the decision change without each row, or without each group.

    Without label i, a draw θ has the weight 1 / p(yᵢ | θ), Pareto-smoothed. All labels share one
    pass over the likelihood. One whose weights are poor goes to `what_if`, which moves the draws;
    if that fails too, it is marked and has no number.

    Parameters
    ----------
    subject : trace or Decision
        The result of `what_if` will do, and so will a decision that was made on one.
    model : pymc.Model or bambi.Model, optional
        The model that was sampled. By default that of the subject, or else the one in context.
    dim : str
        The dimension of the rows, or of groups that the rows look up by an index.
    var_names : str or list of str, optional
        For a trace. By default the model's variables, less Deterministics of the rows' data.
    max_share : float, default 0.05
        For a decision: the largest share of the labels that ``flipping`` may hold. One may always.
    sample_dims : str or sequence of str, optional
        For a trace. By default ``chain`` and ``draw``, or ``sample``.
    random_seed : int or numpy.random.Generator, optional
        For predictions that a decision reads, which are simulated again where draws move.
    progressbar : bool, default True
        Show progress once a run has proved long.

    Returns
    -------
    Influence

    Raises
    ------
    LabelError
        If the observations neither run along ``dim`` nor look it up, or its labels repeat.
    UnsupportedModelError
        If the rows cannot be left out one at a time, as those of an AR cannot.
    SizeLimitError
        Beyond 5,000 labels if the rows share a statistic or a covariance, since each label then
        needs its own `what_if`.

    Examples
    --------
    Exact draws stand in for ``pm.sample``. Without the last value, the posterior mean is 0.

    >>> import numpy as np, pymc as pm, xarray as xr, pymc_decide as pmd
    >>> with pm.Model(coords={"day": range(20)}) as model:
    ...     y = np.append(np.linspace(-1, 1, 19), 21)
    ...     _ = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=y, dims="day")
    >>> draws = np.random.default_rng(1).normal(1, 21**-0.5, size=(4, 1000))
    >>> trace = xr.Dataset({"mu": (("chain", "draw"), draws)})
    >>> first = pmd.influence(trace, model, dim="day").table.iloc[0]
    >>> int(first.name[0]), round(abs(float(first["estimate"])), 1), first["method"]
    (19, 0.0, 'moment matching')
    >>> decision = pmd.decide(trace, actions=[0, 1], utility=lambda draws, a: a * (draws.mu - 0.5))
    >>> pmd.influence(decision, model, dim="day").flipping
    [19]
    """
    if not isinstance(dim, str):
        raise InputError(f"`dim` is {dim!r}, but must name one dimension, of rows or of groups.")
    if not (isinstance(max_share, Real) and 0 <= float(max_share) < 1):
        raise InputError(f"`max_share` is {max_share!r}. Give a share of at least 0 and below 1.")
    tested = subject_of(subject, model, var_names, sample_dims, random_seed)
    rows = Rows(tested.fitted.model, dim)
    shared = _fit_together(tested, rows, var_names)
    size = len(rows.labels)
    if not shared and size > MAX_ONE_BY_ONE:
        raise SizeLimitError(
            "The rows share a statistic, a covariance or a sum, or some are imputed, so each of "
            f"the {size:,} labels needs its own `what_if`. The limit is {MAX_ONE_BY_ONE:,}. "
            "Compute statistics outside the model, observe the complete rows, or leave out groups."
        )

    def without(places: np.ndarray) -> Numbers:
        options = tested.options | {"drop": {dim: rows.labels[places]}}
        return tested.after(partial(what_if, tested.trace, tested.model, **options))

    terms = np.empty((0, tested.draws.size))
    if isinstance(tested, Choice):
        terms = tested.leads(tested.problem)
    leads = terms @ tested.draws.flat_weights
    numbers = tested.blank(size)
    shape = numbers["mcse"].shape
    numbers |= {"log_mean_ratio": np.full((size, 1), np.nan), "leads": np.tile(leads, (size, 1))}
    numbers |= {"method": np.full(shape, PSIS, object), "cause": np.full(shape, "", object)}
    left = np.arange(size)
    if shared:
        with progress("Leaving out", size, progressbar) as advance:
            left = _in_one_pass(tested, rows, terms, numbers, advance)
    with progress("Matching moments", len(left), progressbar) as advance:
        for place in left:
            numbers["log_mean_ratio"][place] = np.nan
            _store(numbers, place[None], without(place[None]))
            advance()

    remaining, search = numbers.pop("leads"), None
    if isinstance(tested, Choice):
        with np.errstate(all="ignore"):
            shares, limit = (1 - remaining / leads).T, max(int(max_share * size), 1)
        with progress("Confirming a set", None, progressbar) as advance:
            (search := Search(lambda at: advance() or without(at), shares, limit)).run(numbers)
        del numbers["flips"]
    return Influence.of(tested, rows, numbers, search)


def subject_of(
    subject: TraceLike | Decision,
    model: pm.Model | None,
    var_names: Names | None,
    sample_dims: Dims | None,
    random_seed: RandomSeed,
) -> Estimates | Choice:
    if not isinstance(subject, Decision):
        return Estimates(subject, model, sample_dims)
    if var_names is not None or sample_dims is not None:
        raise InputError(
            "`var_names` and `sample_dims` are for a trace. Leave them out for a decision."
        )
    return Choice(subject, model, random_seed)


def _fit_together(tested: Estimates | Choice, rows: Rows, var_names: Names | None) -> bool:
    """Refuse what has no meaning without a row. True if the labels can share one pass."""
    if isinstance(tested, Choice):
        fixed = set(tested.fitted.groups["posterior"]).difference(rows.following)
        if rows.statistics and (tested.problem.table.source.simulated or tested.reads - fixed):
            raise UnsupportedModelError(
                "The model computes a statistic of its rows, such as the mean in `x - x.mean()`, "
                "and what the decision reads would change with it. Compute it outside the model."
            )
        return rows.pointwise
    tested.select(var_names, rows.following)
    if by_row := [name for name in tested.names if name in rows.by_row]:
        raise InputError(
            f"{listed(by_row)} has an entry for each row, which goes with the row. Leave it out of "
            "`var_names`."
        )
    tested.following = [name for name in tested.names if name in rows.following]
    return rows.pointwise and not tested.following


def _in_one_pass(
    tested: Subject,
    rows: Rows,
    terms: np.ndarray,
    numbers: Numbers,
    advance: Callable[[int], None],
) -> np.ndarray:
    """Fill in the numbers that plain weights give, and return the places that need more."""
    fitted, draws = tested.fitted, tested.fitted.draws
    points, probes, size = fitted.verified_points, Probes(fitted), draws.size
    points = {name: np.concatenate([x, probes.points[name]]) for name, x in points.items()}
    time = typical_autocorrelation_time(fitted.groups["posterior"], draws.sample_dims)
    settings = Settings(draws.sample_dims, True, Policy.NAN, time)
    estimated, covered = xr.DataArray(np.nan), xr.DataArray(True)
    centred = (terms.T - terms @ draws.flat_weights) * draws.flat_weights[:, None]
    left = np.zeros(len(rows.labels), bool)
    left[bounding(fitted, rows, np.arange(len(left)))] = True
    for block, log_likelihood in rows.log_likelihoods(points):
        for start in range(0, len(block), step := max(_RATIOS_AT_ONCE // size, 1)):
            places = block[start : start + step]
            at_draws, at_probes = np.hsplit(log_likelihood[start : start + step], [size])
            fitted.check.require_possible(points, ~np.isfinite(at_draws).all(axis=0))
            numbers["leads"][places] -= at_draws @ centred
            ratios = (draws.log_ratios - at_draws).reshape(-1, *draws.weights.shape)
            ratios = xr.DataArray(ratios, draws.weights.coords, ("left out", *draws.weights.dims))
            weights = Weights.of(ratios, estimated, covered, settings, Provenance())
            table = weights.table
            k, ess, log_mean = (table[x].values for x in ("pareto_k", "ess", "log_mean_ratio"))
            _store(numbers, places, tested.under(weights) | {"log_mean_ratio": log_mean[:, None]})
            left[places] |= are_uneven(ess / size, k, PSIS)
            left[places] |= probes.suspect(tested.log_mean_ratio - log_mean[:, None] - at_probes)
            advance(len(places))
    return np.flatnonzero(left | np.isnan(numbers["mcse"]).any(axis=1))


def _store(numbers: Numbers, places: np.ndarray, new: Numbers) -> None:
    for name, values in new.items():
        numbers[name][places] = values
