"""`prior_sensitivity`: weaken and strengthen each prior, and the likelihood."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import rel_entr, softmax

from pymc_decide._display.messages import listed
from pymc_decide._display.progress import progress
from pymc_decide._draws.weights.trace import TraceLike
from pymc_decide._model.dims import shapes_of
from pymc_decide._typing import Dims, Names, Potentials, RandomSeed
from pymc_decide.decisions.result import Decision
from pymc_decide.errors import InputError, UnsupportedModelError
from pymc_decide.importance.groups import SMALL_DETERMINISTIC
from pymc_decide.importance.scaling.api import checked_powers, model_terms, power_scale
from pymc_decide.sensitivity.api import subject_of
from pymc_decide.sensitivity.choice import Choice
from pymc_decide.sensitivity.subjects import Estimates

# The step, the threshold and the words are those of ArviZ's `psense_summary`.
LOCAL_POWERS, SENSITIVE = (0.99, 1.01), 0.05
CONFLICT = "potential prior-data conflict"
WEAK_LIKELIHOOD = "potential strong prior / weak likelihood"


def prior_sensitivity(
    subject: TraceLike | Decision,
    model: pm.Model | None = None,
    *,
    alpha: float | Sequence[float] = (0.5, 2),
    var_names: Names | None = None,
    priors: Names | None = None,
    potentials: Potentials | None = None,
    sample_dims: Dims | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """How the estimates or the decision change when each prior, or the likelihood, is scaled.

    Each top-level prior in turn, and then the likelihood, is raised to each power by
    `power_scale`. A parameter that responds to both a prior and the likelihood shows that the two
    pull apart (Kallioinen, Paananen, Bürkner and Vehtari, 2023).

    Parameters
    ----------
    subject : trace or Decision
    model : pymc.Model or bambi.Model, optional
        The model that was sampled. By default that of the subject, or else the one in context.
    alpha : float or sequence of float, default (0.5, 2)
        Powers below 1 weaken a component, and those above strengthen it.
    var_names : str or list of str, optional
        For a trace: the estimates. By default the model's variables, less Deterministics of more
        than 100 values.
    priors : str or list of str, optional
        The priors to scale. By default the top-level ones, as in `power_scale`.
    potentials : dict, optional
        ``{"name": "prior" | "likelihood"}`` for each Potential.
    sample_dims : str or sequence of str, optional
        For a trace. By default ``chain`` and ``draw``, or ``sample``.
    random_seed : int or numpy.random.Generator, optional
        For predictions that a decision reads, which are simulated again where draws move.
    progressbar : bool, default True
        Show progress once a run has proved long.

    Returns
    -------
    DataFrame
        By ``component`` and ``alpha``. A trace has a row for each ``parameter``: its ``estimate``,
        ``mcse`` and ``shift`` in posterior sds, and its local ``sensitivity`` as in ArviZ's
        ``psense``. A decision has the best ``action``, the ``cost`` of keeping the present one,
        its ``mcse``, and whether the choice ``survives``. ``diagnosis`` names a conflict between
        the data and that prior or, beside the likelihood, all the priors together. Where
        ``method`` is "failed", the numbers for that power are NaN and ``cause`` says why.

    Raises
    ------
    UnsupportedModelError
        If a Potential is not declared, or the model does not show which priors are at the top.

    Examples
    --------
    Exact draws stand in for ``pm.sample``. The posterior mean is 12 / (3 + α).

    >>> import numpy as np, pymc as pm, xarray as xr, pymc_decide as pmd
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[4.0, 3.5, 4.5])
    >>> draws = np.random.default_rng(1).normal(3, 0.5, size=(4, 1000))
    >>> trace = xr.Dataset({"mu": (("chain", "draw"), draws)})
    >>> table = pmd.prior_sensitivity(trace, model).loc["mu"]
    >>> table["estimate"].round(1).tolist(), table["diagnosis"].iloc[0]
    ([3.4, 2.4], 'potential prior-data conflict')
    """
    powers = checked_powers(alpha)
    tested = subject_of(subject, model, var_names, sample_dims, random_seed)
    fitted = tested.fitted
    likelihood = model_terms(fitted, "likelihood", None, potentials)
    try:
        names = model_terms(fitted, "prior", priors, potentials)
    except (InputError, UnsupportedModelError) as error:
        raise type(error)(str(error).replace("`var_names`", "`priors`")) from None
    estimates = tested
    if not isinstance(estimates, Estimates):
        estimates = Estimates(tested.trace, tested.model, tested.draws.sample_dims)
    shapes = shapes_of(fitted.model, fitted.density.deterministics)
    estimates.select(var_names, [x for x in shapes if np.prod(shapes[x]) > SMALL_DETERMINISTIC])

    scaled: list[dict] = [{"component": "prior", "var_names": [name]} for name in names]
    scaled.append({"component": "likelihood", "var_names": likelihood})
    terms = [fitted.density.total(fitted.verified_points, own["var_names"]) for own in scaled]
    *local, to_data, to_all = _local_sensitivity(estimates, [*terms, np.sum(terms[:-1], axis=0)])
    findings = np.where(to_data >= SENSITIVE, CONFLICT, WEAK_LIKELIHOOD)
    scale = partial(power_scale, tested.trace, model=tested.model, **tested.options)
    rows = []
    with progress("Scaling", len(scaled) * len(powers), progressbar) as advance:
        for own, sensitivity, to_prior in zip(
            scaled, [*local, to_data], [*local, to_all], strict=True
        ):
            diagnosis = np.where(to_prior >= SENSITIVE, findings, "").astype(object)
            found = {"sensitivity": sensitivity[None], "diagnosis": diagnosis[None]}
            if isinstance(tested, Choice):
                found = {"diagnosis": np.array([[_named(diagnosis, estimates.parameters)]], object)}
            for power in powers:
                rows.append(tested.after(partial(scale, power, **own)) | found)
                advance()
    shown = [name for name in (*tested.blank(1), "method", *found, "cause") if name != "flips"]
    changes = [[*names, "likelihood"], powers]
    index = pd.MultiIndex.from_product(changes, names=["component", "alpha"])
    return tested.table({name: np.vstack([row[name] for row in rows]) for name in shown}, index)


def _named(diagnosis: np.ndarray, parameters: pd.Index) -> str:
    """The graver finding, with the parameters that show it."""
    for finding in (CONFLICT, WEAK_LIKELIHOOD):
        if (shown := diagnosis == finding).any():
            return f"{finding} in {listed(parameters[shown])}"
    return ""


def _local_sensitivity(estimates: Estimates, log_terms: list[np.ndarray]) -> np.ndarray:
    """How fast each marginal moves with log₂ of the power of each term: (terms, parameters).

    The distance is the cumulative Jensen-Shannon one, from whichever end it is larger.
    """
    live = estimates.draws.flat_weights > 0
    base, logs = estimates.draws.flat_weights[live], np.array(log_terms)[:, live]
    powers = np.reshape(LOCAL_POWERS, (-1, 1, 1))
    weights = softmax(np.log(base) + (powers - 1) * logs, axis=-1)
    rates = np.zeros((len(logs), len(estimates.columns)))
    for column, values in enumerate(estimates.columns[:, live]):
        for order in (ascending := np.argsort(values), ascending[::-1]) if np.ptp(values) else ():
            p, q = (np.cumsum(w[..., order], axis=-1)[..., :-1] for w in (base, weights))
            widths = np.abs(np.diff(values[order]))
            bits = (rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2)) @ widths / np.log(2)
            distance = np.sqrt(np.maximum(bits, 0) / ((p + q) @ widths))
            rate = (distance / np.abs(np.log2(powers[..., 0]))).mean(axis=0)
            rates[:, column] = np.maximum(rates[:, column], rate)
    return rates
