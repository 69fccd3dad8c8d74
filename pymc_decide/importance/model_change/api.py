"""What if the prior or the data were different?"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from pymc_decide._compat.settings import default_sample_dims
from pymc_decide._display.messages import listed
from pymc_decide._display.progress import progress
from pymc_decide._draws.weights.attach import attach_weights
from pymc_decide._draws.weights.policy import Policy
from pymc_decide._draws.weights.provenance import PSIS, REFIT, Provenance
from pymc_decide._draws.weights.trace import TraceLike, WeightedTrace
from pymc_decide._model.adapters.bambi_trace import BAMBIS_MARK
from pymc_decide._model.fitted import FittedModel
from pymc_decide._model.new_data.formula import by_group, holders
from pymc_decide._model.support import grown_support
from pymc_decide._typing import DataLike, Dims, OnUnreliable, RandomSeed
from pymc_decide.errors import InputError, SupportError
from pymc_decide.importance.adaptation import Adaptation, Reweighted, beyond_draws
from pymc_decide.importance.groups import (
    data_groups,
    like_trace,
    posterior_of,
    require_one_posterior,
    sample_stats,
    valid_groups,
)
from pymc_decide.importance.model_change.difference import Difference, change_model
from pymc_decide.importance.model_change.new_levels import with_new_levels
from pymc_decide.importance.model_change.refit import refit_model

TRY_A_REFIT = "Pass `refit=True` to sample the changed model."
SAMPLE_AGAIN = "Sample the changed model, and apply your own weights to that trace."


def what_if(
    trace: TraceLike,
    model: pm.Model | None = None,
    *,
    priors: Mapping[str, TensorVariable] | None = None,
    add: DataLike | None = None,
    drop: Mapping[str, Hashable | Iterable[Hashable]] | None = None,
    new_model: pm.Model | None = None,
    refit: bool = False,
    sample_kwargs: Mapping[str, Any] | None = None,
    on_unreliable: OnUnreliable = "raise",
    sample_dims: Dims | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> WeightedTrace:
    """The posterior under other priors, other rows of data or another model, without a refit.

    Each draw θ gets the weight p_new(θ, data) / p_old(θ, data), Pareto-smoothed. If those weights
    are poor, the draws are moved on the sampler's unconstrained scale until their moments match
    the weighted ones (Paananen, Piironen, Bürkner and Vehtari, 2021), and weighted again.

    Parameters
    ----------
    trace : trace
        Draws of every free variable of ``model``. The result of an earlier `what_if` will do.
    model : pymc.Model or bambi.Model, optional
        The model that was sampled. By default ``trace.model``, or else the model in context.
    priors : dict, optional
        New priors by variable name, as in ``{"beta": pm.Normal.dist(0, 2)}``. They take the shape
        of the variable, keep a transform that you gave it, and may use the model's variables.
        A Bambi model also takes a ``bambi.Prior``, and that of its intercept is the centred one's.
    add : dict, DataFrame or Dataset, optional
        Rows to append, by the names of the model's ``pm.Data`` and observed variables, or by
        the columns of a Bambi formula. They may belong to new groups or be later steps of a
        series, whose parameters come from their prior.
    drop : dict, optional
        Labels of the rows or of the groups to leave out, by dimension, as in ``{"row": [3, 17]}``
        or ``{"county": ["Cook"]}``.
    new_model : pymc.Model or bambi.Model, optional
        Any model with the same free variables. The other changes apply on top of it.
    refit : bool, default False
        Sample the changed model if, and only if, the draws cannot be carried to it.
    sample_kwargs : dict, optional
        Arguments of ``pm.sample`` for a refit.
    on_unreliable : {"raise", "nan", "allow"}, default "raise"
        What a later use of unreliable weights does.
    sample_dims : str or sequence of str, optional
        By default ``chain`` and ``draw``, or ``sample``.
    random_seed : int or numpy.random.Generator, optional
        For the parameters of new groups or steps, and for a refit. Nothing else is random.
    progressbar : bool, default True
        Show progress once a run has proved long.

    Returns
    -------
    WeightedTrace
        ``.model`` is the changed model, and ``.method`` is "PSIS", "moment matching" or "refit".
        Deterministics are recomputed, and groups that the change makes stale are left out.

    Raises
    ------
    SupportError
        If the new posterior has mass where the draws cannot reach, and ``refit`` is False.
    ModelMismatchError
        If the trace does not come from ``model``, or ``new_model`` has other free variables.
    UnsupportedModelError
        If the model's rows cannot be changed, or a refit does not converge.

    Examples
    --------
    Exact draws stand in for ``pm.sample``. Under the new prior the posterior is N(3, 0.5²).

    >>> import numpy as np, pymc as pm, xarray as xr, pymc_decide as pmd
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 1)
    ...     _ = pm.Normal("y", mu, 1, observed=[1.0, 0.5, 1.5])
    >>> draws = np.random.default_rng(1).normal(0.75, 0.5, size=(4, 1000))
    >>> trace = xr.Dataset({"mu": (("chain", "draw"), draws)})
    >>> changed = pmd.what_if(trace, model, priors={"mu": pm.Normal.dist(9, 1)})
    >>> changed.method, changed.reliable
    ('moment matching', True)
    >>> round(float(pmd.point_estimate(changed)["mu"]), 1)
    3.0
    """
    policy = Policy(on_unreliable)
    if all(change is None for change in (priors, add, drop, new_model)):
        raise InputError("Nothing is changed. Give `priors`, `add`, `drop` or `new_model`.")
    fitted = FittedModel.of(trace, model, sample_dims=sample_dims)
    require_one_posterior(fitted.draws, fitted.groups["posterior"])
    fitted = fitted.as_sampled()
    if refit and not fitted.is_posterior:
        raise InputError(f"A refit would lose the weights that this trace has. {SAMPLE_AGAIN}")
    advice = TRY_A_REFIT if fitted.is_posterior else SAMPLE_AGAIN
    drop = by_group(fitted.model, drop)
    if longer := with_new_levels(fitted, add, drop, new_model, random_seed):
        (fitted, new_model), add, drop = longer, None, None
    change = change_model(fitted, priors=priors, add=add, drop=drop, new_model=new_model)
    try:
        sample = _reweighted(fitted, change, advice, progressbar)
    except SupportError:
        if not refit:
            raise
    else:
        if sample.reliable or not refit:
            return _as_trace(fitted, change, sample, advice, policy)
    options = {"random_seed": random_seed, "progressbar": progressbar, **(sample_kwargs or {})}
    return _refitted(fitted, change, options, policy)


def _reweighted(
    fitted: FittedModel, change: Difference, advice: str, progressbar: bool
) -> Reweighted:
    points = fitted.verified_points
    if grown := grown_support(fitted.model, change.model, change.lost, points, change.order):
        raise SupportError(
            f"The change lets {listed(grown)} take values that have no probability under the "
            f"sampled model. No draw lies there, so no weights can show that mass. {advice} "
            "Or keep the old bounds, for instance with pm.Truncated."
        )
    fitted.require_posterior()
    with progress("Weighting draws", change.passes * fitted.draws.size, progressbar) as advance:
        log_ratios = change.log_ratios(points, advance)
    fitted.check.require_possible(points, ~(log_ratios < np.inf))
    sample = Adaptation(fitted, change.log_density, change.variables, progressbar).best(log_ratios)
    if not (sample.log_ratios > -np.inf).any():
        raise SupportError(
            f"The changed model rules out every draw, through {listed(change.variables)}: all its "
            f"mass lies where there are none. Check the change. {advice}"
        )
    if sample.unreached:
        raise SupportError(f"{beyond_draws(sample.unreached)} {advice}")
    return sample


def _as_trace(
    fitted: FittedModel, change: Difference, sample: Reweighted, advice: str, policy: Policy
) -> WeightedTrace:
    draws, moved = fitted.draws, sample.method != PSIS
    groups = {
        "posterior": posterior_of(fitted, change.model, change.order.to_new(sample.points), moved),
        **data_groups(fitted, change.model),
    }
    # The new log density lets a later call notice that it was given the old model.
    if sample.log_joint is not None:
        log_joint = sample.log_joint
    else:
        log_joint = fitted.check.log_joint(sample.points) + sample.log_ratios
        log_joint -= np.nan_to_num(draws.log_ratios, neginf=0)
        groups |= valid_groups(fitted, change.model, change.terms)
    groups |= sample_stats(fitted, log_joint)
    provenance = Provenance(
        sample.method,
        change.model,
        is_posterior=fitted.is_posterior,
        on_given_weights=not fitted.is_posterior,
        new_levels=draws.provenance.new_levels,
        advice=advice,
    )
    return attach_weights(
        like_trace(fitted.trace, groups),
        draws.by_draw(sample.log_ratios),
        provenance,
        sample_dims=draws.sample_dims,
        on_unreliable=policy,
    )


def _refitted(
    fitted: FittedModel, change: Difference, options: dict[str, Any], policy: Policy
) -> WeightedTrace:
    model, start = change.model, change.order.to_new(fitted.verified_points)
    with default_sample_dims():
        fresh = FittedModel.of(refit_model(model, fitted.draws, start, options), model)
    check = Adaptation(fresh, fresh.density.total, change.variables, options["progressbar"])
    if unreached := check.unreached(fresh.draws.log_ratios):
        raise SupportError(
            f"{beyond_draws(unreached)} The refit missed it too. Sample the changed model with "
            "a method for several modes, such as pm.sample_smc."
        )
    posterior = posterior_of(fresh, model, fresh.points, True, fitted.groups["posterior"])
    posterior.attrs = fitted.groups["posterior"].attrs | posterior.attrs
    if holders(model):
        posterior.attrs |= BAMBIS_MARK
    return attach_weights(
        like_trace(fitted.trace, fresh.groups | {"posterior": posterior}),
        fresh.draws.by_draw(fresh.draws.log_ratios),
        Provenance(REFIT, model, is_posterior=True, new_levels=fitted.draws.provenance.new_levels),
        on_unreliable=policy,
    )
