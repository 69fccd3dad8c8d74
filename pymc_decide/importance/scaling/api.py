"""How much do the estimates owe to the prior, or to the likelihood?"""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_decide._display.messages import listed
from pymc_decide._display.progress import progress
from pymc_decide._draws.containers import groups_of
from pymc_decide._draws.draws import Draws
from pymc_decide._draws.labels import as_names, require_unique
from pymc_decide._draws.weights.attach import attach_weights
from pymc_decide._draws.weights.policy import Policy
from pymc_decide._draws.weights.provenance import MOMENT_MATCHING, PSIS, Provenance
from pymc_decide._draws.weights.trace import TraceLike, WeightedTrace
from pymc_decide._model.density.logp import split_potentials
from pymc_decide._model.dims import is_imputed
from pymc_decide._model.evaluate.batch import Points
from pymc_decide._model.fitted import FittedModel, known_model
from pymc_decide._model.hierarchy import top_level
from pymc_decide._typing import Dims, Names, OnUnreliable, Potentials
from pymc_decide.errors import InputError, SizeLimitError
from pymc_decide.importance.adaptation import Adaptation, Reweighted, beyond_draws
from pymc_decide.importance.groups import (
    DATA_GROUPS,
    POWER_SCALED,
    like_trace,
    posterior_of,
    require_one_posterior,
    sample_stats,
)
from pymc_decide.importance.scaling.stored_densities import (
    refuse_bambi_intercepts,
    stored_group,
    stored_top_level,
    stored_total,
)

# Many models have a variable called alpha, and a dimension cannot share its name.
DIMENSIONS = ("alpha", "power", "power_scale_alpha")
MAX_MOVED_VALUES = 250_000_000
ADVICE = "Choose an alpha closer to 1, or take more draws."
PASS_THE_MODEL = "Pass `model=`, so that the draws can be moved, or choose an alpha closer to 1."


def power_scale(
    trace: TraceLike,
    alpha: float | Sequence[float],
    model: pm.Model | None = None,
    *,
    component: Literal["prior", "likelihood"] = "prior",
    var_names: Names | None = None,
    potentials: Potentials | None = None,
    on_unreliable: OnUnreliable = "raise",
    sample_dims: Dims | None = None,
    progressbar: bool = True,
) -> WeightedTrace:
    """The posterior with the prior or the likelihood raised to the power alpha.

    A draw θ gets the weight p(θ)^(α − 1) or p(data | θ)^(α − 1), with densities on the natural
    scale (Kallioinen, Paananen, Bürkner and Vehtari, 2023). α < 1 weakens the component and α > 1
    strengthens it. With a model, poor weights are repaired as in `what_if`.

    Parameters
    ----------
    trace : trace
    alpha : float or sequence of float
        Positive powers. A sequence becomes the scenario dimension ``alpha``, or ``power`` if the
        trace has a variable or dimension called alpha.
    model : pymc.Model or bambi.Model, optional
        The model that was sampled; by default ``trace.model`` or the model in context. With none,
        the trace's group ``log_prior`` or ``log_likelihood`` is used, which omits Potentials.
    component : {"prior", "likelihood"}, default "prior"
    var_names : str or list of str, optional
        The terms to scale. By default all of the likelihood, or the top-level priors: those that
        depend on no other variable, less the standardised offsets of a non-centred hierarchy.
        Without a model, offsets are recognised only if the trace holds the effects made from them.
    potentials : dict, optional
        ``{"name": "prior" | "likelihood"}`` for each Potential, unless ``var_names`` is given.
    on_unreliable : {"raise", "nan", "allow"}, default "raise"
        What a later use of unreliable weights does.
    sample_dims : str or sequence of str, optional
        By default ``chain`` and ``draw``, or ``sample``.
    progressbar : bool, default True
        Show progress once a run has proved long.

    Returns
    -------
    WeightedTrace
        ``.method`` names what was scaled. Draws that were moved carry the dimension ``alpha``.

    Raises
    ------
    ModelMismatchError
        If the trace does not come from ``model``.
    UnsupportedModelError
        If a Potential is not declared, or the model does not show which priors are at the top.

    Examples
    --------
    Exact draws stand in for ``pm.sample``. The posterior mean is 3 / (3 + α).

    >>> import numpy as np, pymc as pm, xarray as xr, pymc_decide as pmd
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 1)
    ...     _ = pm.Normal("y", mu, 1, observed=[1.0, 0.5, 1.5])
    >>> draws = np.random.default_rng(1).normal(0.75, 0.5, size=(4, 1000))
    >>> trace = xr.Dataset({"mu": (("chain", "draw"), draws)})
    >>> scaled = pmd.power_scale(trace, [0.3, 2, 3], model)
    >>> pmd.point_estimate(scaled)["mu"].values.round(1)
    array([0.9, 0.6, 0.5])
    """
    policy, powers = Policy(on_unreliable), checked_powers(alpha)
    if component not in ("prior", "likelihood"):
        raise InputError(f"`component` is 'prior' or 'likelihood', not {component!r}.")
    model, groups = known_model(trace, model), groups_of(trace)
    fitted = None if model is None else FittedModel.of(trace, model, sample_dims=sample_dims)
    draws = fitted.draws if fitted else Draws.of(trace, sample_dims=sample_dims)
    require_one_posterior(draws, groups["posterior"])
    taken = {name for group in groups.values() for name in (*group.variables, *group.dims)}
    powers.name = next(name for name in DIMENSIONS if name not in taken or name == DIMENSIONS[-1])
    scenario_dims = (powers.name,) if np.ndim(alpha) else ()

    if fitted is None:
        names, log_terms = _stored_terms(groups, draws, component, var_names)
        samples = [Reweighted({}, draws.log_ratios + (p - 1) * log_terms, PSIS) for p in powers]
    else:
        fitted = fitted.as_sampled()
        names = model_terms(fitted, component, var_names, potentials)
        fitted.require_posterior()
        samples = _adapted(fitted, names, powers, progressbar)
    moved = any(sample.method != PSIS for sample in samples)
    if fitted and moved:
        each = [posterior_of(fitted, fitted.model, sample.points, True) for sample in samples]
        groups = {
            "posterior": xr.concat(each, powers, data_vars="all") if scenario_dims else each[0],
            **{name: groups[name] for name in DATA_GROUPS if name in groups},
            **sample_stats(fitted),
        }
    groups["posterior"] = groups["posterior"].assign_attrs({POWER_SCALED: ", ".join(names)})

    covered = np.array([not sample.unreached for sample in samples])
    advice = ADVICE if fitted else PASS_THE_MODEL
    if not covered.all():
        beyond = beyond_draws(samples[covered.argmin()].unreached)
        advice = f"{beyond} That fails alpha={listed(powers[~covered])}. {advice}"
    provenance = Provenance(
        MOMENT_MATCHING if moved else PSIS,
        fitted.model if fitted else None,
        scaled=f"the {component} of {listed(names)}",
        reference={powers.name: powers[np.abs(powers - 1).argmin()]} if scenario_dims else None,
        moved_along=scenario_dims if moved else (),
        advice=advice,
    )
    ratios = xr.concat([draws.by_draw(sample.log_ratios) for sample in samples], powers)
    return attach_weights(
        like_trace(trace, groups),
        ratios if scenario_dims else ratios.squeeze(powers.name, drop=True),
        provenance,
        sample_dims=draws.sample_dims,
        scenario_dims=scenario_dims,
        on_unreliable=policy,
        covered=xr.DataArray(covered.reshape(np.shape(alpha)), dims=scenario_dims),
    )


def checked_powers(alpha: float | Sequence[float]) -> pd.Index:
    powers = np.atleast_1d(alpha)
    are_numbers = powers.dtype.kind in "iuf" and powers.ndim == 1 and powers.size
    if not (are_numbers and (np.isfinite(powers) & (powers > 0)).all()):
        raise InputError(
            f"`alpha` must be a positive number or a list of them, such as [0.8, 1, 1.25], "
            f"but it is {alpha!r}."
        )
    index = pd.Index(powers.astype(float))
    require_unique(index, "alpha", "`alpha`")
    return index


def _checked_terms(var_names: Names, allowed: list[str], component: str) -> list[str]:
    names = list(dict.fromkeys(as_names(var_names)))
    if unknown := [name for name in names if name not in allowed]:
        raise InputError(
            f"`var_names` has {listed(unknown)}, but the terms of the {component} are "
            f"{listed(allowed)}. Choose among them."
        )
    if not names:
        raise InputError(f"The {component} has no term to scale. Name some in `var_names`.")
    return names


def _stored_terms(
    groups: Mapping[str, xr.Dataset], draws: Draws, component: str, var_names: Names | None
) -> tuple[list[str], np.ndarray]:
    group = stored_group(groups, draws, component)
    terms = [str(name) for name in group]
    if var_names is None and component == "prior":
        known = {name for part in groups.values() for name in part}
        var_names = [name for name in stored_top_level(group, draws) if not is_imputed(name, known)]
    names = _checked_terms(terms if var_names is None else var_names, terms, component)
    refuse_bambi_intercepts(groups, component, names)
    total = np.where(draws.log_ratios > -np.inf, stored_total(group, names, draws), 0)
    if not np.isfinite(total).all():
        raise InputError(
            f"The group 'log_{component}' is NaN or infinite at {(~np.isfinite(total)).sum():,} "
            "draws, so it is not that of the sampled model. Compute it again, or pass `model=`."
        )
    return names, total


def model_terms(
    fitted: FittedModel, component: str, var_names: Names | None, potentials: Potentials | None
) -> list[str]:
    density = fitted.density
    variables = density.free if component == "prior" else density.observed
    if var_names is None:
        of_prior, of_likelihood = split_potentials(fitted.model, potentials)
        default = top_level(fitted.model) if component == "prior" else variables
        var_names = default + [
            x.name for x in (of_prior if component == "prior" else of_likelihood)
        ]
    return _checked_terms(var_names, variables + density.potentials, component)


def _adapted(
    fitted: FittedModel, names: list[str], powers: pd.Index, progressbar: bool
) -> list[Reweighted]:
    density, points = fitted.density, fitted.verified_points
    with progress("Weighting draws", fitted.draws.size, progressbar) as advance:
        log_terms = density.total(points, names, advance)
    fitted.check.require_possible(points, ~np.isfinite(log_terms))
    others = [name for name in density.terms if name not in names]

    def adapted(power: float) -> Reweighted:
        def log_target(at: Points) -> np.ndarray:
            return density.total(at, others) + power * density.total(at, names)

        adaptation = Adaptation(fitted, log_target, density.parents(names), progressbar)
        return adaptation.best((power - 1) * log_terms)

    values = len(powers) * sum(x.size for x in points.values())
    samples: dict[float, Reweighted] = {}
    low = high = 1.0
    # Powers between 1 and one whose plain weights pass with room to spare need no closer look.
    for power in sorted(powers, key=lambda power: -abs(np.log(power))):
        plain = Reweighted(points, fitted.draws.log_ratios + (power - 1) * log_terms, PSIS)
        sample = samples[power] = plain if low <= power <= high else adapted(power)
        if sample.method == PSIS and not sample.marginal:
            low, high = min(low, power), max(high, power)
        elif sample.method != PSIS and values > MAX_MOVED_VALUES:
            raise SizeLimitError(
                f"alpha={power:g} needs moved draws, and a set for each alpha would hold "
                f"{values:,} values (the limit is {MAX_MOVED_VALUES:,}). Ask for fewer at a time."
            )
    return [samples[power] for power in powers]
