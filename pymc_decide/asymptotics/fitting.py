"""Finding the centre and the covariance of a normal approximation."""

import warnings
from collections.abc import Mapping

import numpy as np
import pymc as pm
from threadpoolctl import threadpool_limits

from pymc_decide._display.messages import listed
from pymc_decide._display.progress import progress
from pymc_decide._draws.seeds import generator
from pymc_decide._model.approximation.foreign import refuse_bambis_intercept
from pymc_decide._model.approximation.gaussian import Gaussian
from pymc_decide._model.density.derivatives import Derivatives
from pymc_decide._model.density.effects import Marginal
from pymc_decide._model.density.logp import split_potentials
from pymc_decide._model.density.parameters import Parameters
from pymc_decide._model.density.unconstrained import ROUNDING
from pymc_decide._typing import ByLabel, Potentials, RandomSeed
from pymc_decide.asymptotics.consistency import values_like
from pymc_decide.asymptotics.fisher import expected_factor
from pymc_decide.asymptotics.optimize import Optimum, maximise
from pymc_decide.asymptotics.regularity import OptimumCheck, information_factor, require_accurate
from pymc_decide.errors import InputError, IrregularOptimumError, LabelError, UnsupportedModelError

THREADED_SIZE = 500  # on smaller matrices the threads of NumPy and SciPy get in each other's way


def fit(
    model: pm.Model,
    at: str | Mapping[str, ByLabel],
    *,
    integrated: list[str],
    expected: bool,
    natural: bool,
    potentials: Potentials | None,
    initvals: Mapping[str, ByLabel] | None,
    random_seed: RandomSeed,
    progressbar: bool,
) -> tuple[Gaussian, np.ndarray, float, float]:
    """The normal, the Monte Carlo error of its sds, and its centre's log density and likelihood."""
    mode = at if isinstance(at, str) else "given"
    is_map = mode == "map"
    prior, likelihood = _terms(model, is_map, expected, potentials)
    parameters = Parameters(model, integrated)
    refuse_bambis_intercept(model, "Pass the `bambi.Model` itself.")
    # The distribution of the effects is part of the marginal likelihood.
    prior = [name for name in prior if name not in parameters.integrand]
    likelihood += [name for name in parameters.integrand if name not in likelihood]
    if not is_map:
        _require_in_likelihood(parameters, likelihood)
    jacobian = is_map and not natural

    # The search visits points at which the model overflows; the checks judge where it ends.
    with (
        progress("Approximating", None, progressbar) as advance,
        threadpool_limits(1 if len(parameters.start) < THREADED_SIZE else None, "blas"),
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),
    ):
        target = parameters.derivatives(likelihood + prior if is_map else likelihood, jacobian)
        if isinstance(at, str):
            start = _point_of(parameters, initvals, "initvals") if initvals else parameters.start
            _require_mode(target, start, parameters)
            optimum = maximise(target, start, advance)
            factor = OptimumCheck(target, optimum, parameters, is_map).verified_factor()
            point = parameters.wrapped(optimum.point, 0, parameters.unconstrained)
        else:
            point = _point_of(parameters, at, "at")
            _require_mode(target, point, parameters)
        logp, grad = target.logp_and_grad(point)
        if mode == "mle":
            _require_allowed_by_prior(parameters, point, prior)
        elif not np.isfinite(logp):
            raise InputError(
                "The likelihood is zero at the point given as `at`. Check that the values are on "
                "the scale on which the model is written, and can have produced the data."
            )

        def information(of: Derivatives) -> np.ndarray:
            own_grad = of.logp_and_grad(point)[1]
            of_transforms = parameters.transform_curvature(point, own_grad) if natural else 0
            return of.neg_hessian(point) - of_transforms

        to_space = parameters.jacobian(point) if natural else np.eye(len(point))
        error = np.zeros(len(to_space))
        if expected:
            added = information(parameters.derivatives(prior, jacobian)) if is_map else 0.0
            rng = generator(random_seed)
            factor, error = expected_factor(parameters, point, added, to_space, rng, advance)
        elif mode == "given":
            factor = information_factor(information(target), parameters, "observed")
            require_accurate(target, point, factor, parameters)
            given = Optimum(point, point, logp, grad, target.neg_hessian(point), stationary=False)
            OptimumCheck(target, given, parameters, is_map).require_smooth(factor)
        effects = target.mode(point) if isinstance(target, Marginal) else None
        log_likelihood = logp
        if is_map:
            log_likelihood -= parameters.log_prior(parameters.points(point[None]), prior)[0]
            log_likelihood -= parameters.log_jacobian(point[None])[0] if jacobian else 0
    if potentials is None and model.potentials:
        log_likelihood = np.nan
    normal = Gaussian(parameters, point, factor, to_space @ factor, natural, effects)
    return normal, error, logp, float(log_likelihood)


def _require_mode(target: Derivatives, point: np.ndarray, parameters: Parameters) -> None:
    if isinstance(target, Marginal) and not np.isfinite(target.mode(point).logp[0]):
        raise IrregularOptimumError(
            f"At the first values of the other parameters, {listed(parameters.integrated)} have no "
            "smooth mode, which Laplace's method needs. Kinks, as in a Laplace distribution, flat "
            "priors or a density of zero do this. Use smooth distributions, pass another start as "
            "`initvals=`, or rely on MCMC."
        )


def _terms(
    model: pm.Model, is_map: bool, expected: bool, potentials: Potentials | None
) -> tuple[list[str], list[str]]:
    """The names of the terms of the prior, and of the likelihood."""
    if is_map and not expected and potentials is None:
        potentials = {potential.name: "prior" for potential in model.potentials}  # all are summed
    in_prior, in_likelihood = split_potentials(model, potentials)
    observed = list(dict.fromkeys(rv.name for rv in model.observed_RVs))
    likelihood = observed + [potential.name for potential in in_likelihood]
    if expected and in_likelihood:
        raise UnsupportedModelError(
            "The expected information needs simulated outcomes, but the Potential "
            f"{listed(likelihood[len(observed) :])} cannot be simulated. Write it as an observed "
            "variable, or use information='observed'."
        )
    if not likelihood and (expected or not is_map):
        raise IrregularOptimumError(
            "The model has no observed variable, so it has no likelihood. Add the data, or use "
            "at='map' with the observed information to approximate the prior."
        )
    return [variable.name for variable in [*model.free_RVs, *in_prior]], likelihood


def _require_in_likelihood(parameters: Parameters, likelihood: list[str]) -> None:
    used = parameters.density.parents(likelihood)
    if absent := [name for name in parameters.names if name not in used]:
        raise IrregularOptimumError(
            f"The likelihood does not contain {listed(absent)}, so the data alone say nothing "
            "about them; hyperparameters and imputed values are of this kind. Remove a "
            "parameter that nothing uses, count the priors with at='map', or rely on MCMC."
        )


def _require_allowed_by_prior(parameters: Parameters, point: np.ndarray, prior: list[str]) -> None:
    """A bound that no transform enforces is one that the search can cross."""
    unguarded = [name for name in prior if parameters.transforms.get(name) is None]
    values = parameters.points(point[None])
    if not np.isfinite(parameters.log_prior(values, unguarded)[0]):
        names = [name for name in unguarded if parameters.log_prior(values, [name]) == -np.inf]
        raise IrregularOptimumError(
            f"The likelihood is highest where {listed(names)} has no prior density, so within the "
            "parameter space its maximum lies on the boundary. Widen the prior, or rely on MCMC."
        )


def _point_of(parameters: Parameters, values: Mapping[str, ByLabel], what: str) -> np.ndarray:
    """Natural values by name as an unconstrained point. ``initvals`` may leave variables out."""
    if unknown := [name for name in values if name not in parameters.names]:
        raise LabelError(
            f"`{what}` names {listed(unknown)}, but the free variables to approximate are "
            f"{listed(parameters.names)}. Give their values on the scale on which they are written."
        )
    if what == "at" and (missing := [name for name in parameters.names if name not in values]):
        raise LabelError(
            f"`at` has no value for {listed(missing)}. Give one for each free variable."
        )
    natural = parameters.natural.split(parameters.to_natural(parameters.start[None])[0])
    for name, value in values.items():
        natural[name] = values_like(
            value, parameters.natural.templates[name], f"`{what}[{name!r}]`"
        )
    point = parameters.to_unconstrained(parameters.natural.join(natural)[None])[0]
    outside = list(dict.fromkeys(parameters.unconstrained.owners[~np.isfinite(point)]))
    if not outside:
        # The transforms of a simplex and of a zero-sum vector do not check the sum.
        back = parameters.points(point[None])
        outside = [
            name
            for name, value in natural.items()
            if np.abs(back[name] - value).max() > ROUNDING * np.abs(value).max() + 1e-12
        ]
    if outside:
        raise InputError(
            f"`{what}` puts {listed(outside)} outside the parameter "
            "space or on its boundary. Give finite values strictly inside it, which meet its sums."
        )
    return point
