"""The normal approximations that ``pm.fit`` and pymc-extras' ``fit_laplace`` return."""

from itertools import product

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.basic import remove_minibatched_nodes
from pymc.variational.approximations import FullRankGroup, MeanFieldGroup
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pymc.variational.opvi import Approximation
from pytensor.graph.traversal import ancestors
from scipy import linalg

from pymc_decide._display.messages import listed
from pymc_decide._draws.containers import groups_of
from pymc_decide._model.approximation.gaussian import Gaussian
from pymc_decide._model.density.parameters import Parameters
from pymc_decide._model.evaluate.constants import evaluate, held, is_array
from pymc_decide._model.fitted import resolve_model
from pymc_decide._model.new_data.formula import holders
from pymc_decide._model.transform.remake import copy_model
from pymc_decide._model.transform.reparameterised import is_uncentred
from pymc_decide.errors import InputError, ModelMismatchError, UnsupportedModelError

ACCEPTED = "`normal_approximation`, `pm.fit` or pymc-extras' `fit_laplace`"
UNCENTRED = "Build the Bambi model with `center_predictors=False`, and fit it again."
CENTRED = 1e-6  # a mean, in sds, that only rounding leaves


def read_normal(fit: object, model: pm.Model | None) -> tuple[Gaussian, str]:
    """The normal, and the name of its method. ``model`` serves a fit that does not hold its own."""
    if isinstance(normal := getattr(fit, "_normal", None), Gaussian):
        return normal, "normal_approximation"
    if isinstance(fit, Approximation):
        return _variational(fit)
    groups = groups_of(fit) if hasattr(fit, "groups") else {}
    if "mean_vector" in groups.get("fit", ()):
        return _laplace(groups["fit"], resolve_model(model)), "fit_laplace"
    raise InputError(
        f"The approximation must come from {ACCEPTED}, but it is of type {type(fit).__name__}. "
        "Pass the fit itself, not draws from it. Pass a model as `model=`, or as the target."
    )


def refuse_bambis_intercept(model: pm.Model, advice: str) -> None:
    """Bambi centres its design matrix in NumPy, and keeps the means outside the PyMC model."""
    if (rows := model.coords.get("__obs__")) is None or holders(model):
        return
    for x in map(held, filter(is_array, ancestors(model.observed_RVs))):
        is_design = x.ndim == 2 and len(x) == len(rows) and x.any()
        if is_design and (np.abs(x.mean(axis=0)) <= CENTRED * x.std(axis=0)).all():
            raise UnsupportedModelError(
                "This is the PyMC model inside a Bambi model. Its predictors are centred, so its "
                f"intercept is not the one that Bambi reports. {advice}"
            )


def _variational(fit: Approximation) -> tuple[Gaussian, str]:
    if not all(type(group) in (MeanFieldGroup, FullRankGroup) for group in fit.groups):
        raise InputError(
            "This result of `pm.fit` is not a normal distribution, so it has no density to "
            "compare or to weight by. Fit with method='advi' or 'fullrank_advi'."
        )
    model = resolve_model(fit.model)
    if any(isinstance(rv.owner.op, MinibatchRandomVariable) for rv in model.observed_RVs):
        model = remove_minibatched_nodes(copy_model(model))
    refuse_bambis_intercept(model, UNCENTRED)
    parameters = Parameters(model)
    means: list[np.ndarray] = []
    blocks, positions = [], {}
    for group in fit.groups:
        is_full = isinstance(group, FullRankGroup)
        mean, spread = evaluate([group.mean, group.L if is_full else group.std])
        first = sum(map(len, means))
        for name, (_, part, *_) in group.ordering.items():
            positions[name] = first + np.arange(len(mean))[part]
        means.append(mean)
        blocks.append(spread if is_full else np.diag(spread))
    templates = parameters.unconstrained.templates.values()
    if any(len(positions.get(x.name, ())) != x.size for x in templates):
        raise ModelMismatchError(
            "The model has other variables or shapes than when `pm.fit` ran. Restore its data, "
            "or fit it again."
        )
    order = np.concatenate([positions[x.name] for x in templates])
    method = "full-rank ADVI" if is_full else "mean-field ADVI"
    factor = linalg.block_diag(*blocks)[order]
    return _normal(parameters, np.concatenate(means)[order], factor), method


def _laplace(fit: xr.Dataset, model: pm.Model) -> Gaussian:
    refuse_bambis_intercept(model, UNCENTRED)
    parameters = Parameters(model)
    given: dict = {str(label): position for position, label in enumerate(fit["rows"].values)}
    order = []
    for name, x in parameters.unconstrained.templates.items():
        # A variable's rows have the labels of its dims, or positions.
        own = [model.coords.get(dim) or () for dim in model.named_vars_to_dims.get(name) or ()]
        axes = [
            labels if len(labels) == length else range(length)
            for labels, length in zip([*own, *[()] * x.ndim], x.shape, strict=False)
        ]
        rows = [f"{x.name}[{','.join(map(str, at))}]" if at else x.name for at in product(*axes)]
        order += [given.pop(row, row) for row in rows]
    if unmatched := [*given, *(row for row in order if isinstance(row, str))]:
        centred = f" A fit of the model inside Bambi's has the centred intercept. {UNCENTRED}"
        raise ModelMismatchError(
            f"The Laplace fit and the model do not share the parameters {listed(unmatched)}. "
            f"Pass the model that was fitted.{centred if is_uncentred(model) else ''}"
        )
    try:
        factor = linalg.cholesky(fit["covariance_matrix"].values[np.ix_(order, order)], lower=True)
    except (KeyError, ValueError, linalg.LinAlgError) as error:
        raise InputError(
            "The fit has no positive definite covariance, so it is no normal distribution. Use "
            "`normal_approximation`, which finds one or names the cause."
        ) from error
    return _normal(parameters, fit["mean_vector"].values[order], factor)


def _normal(parameters: Parameters, mean: np.ndarray, factor: np.ndarray) -> Gaussian:
    if (broken := ~np.isfinite(mean + factor.sum(axis=1))).any():
        raise InputError(
            f"The fit of {listed(parameters.labels_moved_by(broken))} is NaN or infinite. "
            "Fit again from another start, or with smaller steps."
        )
    return Gaussian(parameters, mean, factor, factor, is_natural=False)
