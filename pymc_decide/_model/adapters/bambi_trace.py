"""Whether a trace and a model belong to one Bambi fit."""

from collections.abc import Mapping

import pymc as pm
import xarray as xr

from pymc_decide._model.dims import in_model_order
from pymc_decide._model.evaluate.constants import value_of
from pymc_decide._model.new_data.formula import holders
from pymc_decide._model.restore import differs
from pymc_decide._model.transform.reparameterised import is_uncentred
from pymc_decide.errors import ModelMismatchError

BAMBIS_MARK = {"modeling_interface": "bambi"}  # on draws whose intercept is uncentred


def from_bambi(group: xr.Dataset) -> bool:
    return BAMBIS_MARK.items() <= group.attrs.items()


def require_bambis_fit(groups: Mapping[str, xr.Dataset], model: pm.Model, adapted: bool) -> None:
    """Refuse what would give a coefficient another meaning. ``adapted``: it was a Bambi model."""
    posterior, observed = (groups.get(x, xr.Dataset()) for x in ("posterior", "observed_data"))
    if from_bambi(posterior) and not holders(model):
        raise ModelMismatchError(
            "This trace comes from Bambi, which rewrites the intercept and drops variables after "
            "sampling, so it does not match the PyMC model inside. Pass the `bambi.Model` itself."
        )
    is_sampled = "inference_library" in posterior.attrs and not from_bambi(posterior)
    # The model that a result holds may have been sampled itself, which leaves a record to check.
    if is_sampled and (adapted or "sample_stats" not in groups) and is_uncentred(model):
        raise ModelMismatchError(
            "This trace was not finished by Bambi, so its intercept may be that of centred "
            "predictors. Sample with the Bambi model's `fit`, or use `center_predictors=False`."
        )
    # The data that Bambi stored. Those of `what_if` may have other rows.
    for rv in model.observed_RVs if adapted and from_bambi(observed) else ():
        stored = observed.get(rv.name)
        if stored is not None and differs(
            in_model_order(model, stored), value_of(model.rvs_to_values[rv])
        ):
            raise ModelMismatchError(
                "The Bambi model has other rows than those that were fitted, so its knots, scales "
                "and reference levels may differ too. Pass the model that was fitted, and new "
                "rows as `data` or `add`."
            )
