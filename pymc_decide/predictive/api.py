"""Posterior predictive draws, at the fitted data or at new data."""

import json
from collections.abc import Collection
from math import prod

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_decide._display.messages import listed
from pymc_decide._draws.containers import with_groups
from pymc_decide._draws.labels import as_names
from pymc_decide._draws.limits import require_room
from pymc_decide._draws.seeds import generator
from pymc_decide._draws.weights.trace import TraceLike, WeightedTrace
from pymc_decide._model.axes.inference import source_of
from pymc_decide._model.fitted import FittedModel
from pymc_decide._model.new_data.change import NewData
from pymc_decide._model.new_data.plan import Columns, Plan
from pymc_decide._model.new_data.reach import outcomes_behind
from pymc_decide._typing import Coords, DataLike, Dims, Names, PolarsFrame, RandomSeed
from pymc_decide.errors import InputError, UnsupportedModelError
from pymc_decide.predictive.model import PredictiveModel, whole_model
from pymc_decide.predictive.validity import parameters_valid, refuse_invalid


def predict(
    trace: TraceLike,
    model: pm.Model | None = None,
    *,
    data: DataLike | PolarsFrame | None = None,
    columns: Columns | None = None,
    coords: Coords | None = None,
    var_names: Names | None = None,
    new_levels: str | Collection[str] = (),
    same_rows: bool = False,
    sample_dims: Dims | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> TraceLike:
    """Draw one outcome for each posterior draw, at the fitted data or at new data.

    The draws follow f(y | x) = ∫ f(y | θ) π(θ | x) dθ. Parameters meet the model by name and
    label, Deterministics are recomputed, and statistics of the data inside the model, such as the
    mean in ``x - x.mean()``, keep their fitted values. A Gaussian process follows its conditional.

    Parameters
    ----------
    trace : trace
        Posterior draws. A weighted trace gives predictions with the same weights.
    model : pymc.Model or bambi.Model, optional
        By default the changed model of a ``what_if`` result, or else the model in context.
    data : dict, DataFrame or Dataset, optional
        New values by the names of the model's ``pm.Data``, with any number of rows. Labelled
        values are matched by label. An index may hold labels, or positions in the new ``coords``.
        Outcomes are not needed. One that another depends on, such as an imputed covariate, keeps
        the values given, and is drawn where they are NaN. The values of any other are not used.
        A pandas or polars DataFrame's other columns, and the levels of a MultiIndex, become
        coordinates of the rows.
    columns : dict, optional
        The DataFrame's column or index level for each input that has another name there, as
        ``{"shop_idx": "shop"}``. A list of columns makes a matrix.
    coords : dict, optional
        New labels by dimension. Known labels keep their draws, in any order.
    var_names : str or list of str, optional
        By default the observed variables and the Deterministics that depend on them.
    new_levels : str or list of str, optional
        Dimensions whose unseen labels are drawn from the population, given each draw's
        hyperparameters. Along time, a random walk or an AR goes on from each draw's last state.
    same_rows : bool, default False
        ``data`` changes some inputs of the fitted rows, which keep their other inputs and their
        latent variables.
    sample_dims : str or sequence of str, optional
        By default ``chain`` and ``draw``, or ``sample``.
    random_seed : int or Generator, optional
    progressbar : bool, default True
        Show progress once the run has proved to be long.

    Returns
    -------
    trace
        The given trace plus ``posterior_predictive``, or plus ``predictions`` and
        ``predictions_constant_data`` if there are ``data`` or ``coords``. These replace any
        groups of the same names. The group's attribute ``drawn_anew`` is JSON that gives, by
        variable and dimension, the labels that did not come from the trace. ``arguments`` is JSON
        of the seed and the options, from which `influence` makes the same predictions again.

    Raises
    ------
    InputError
        For unknown names, NaN, inputs that nothing depends on, per-row inputs without new values,
        or data that put a parameter out of range.
    LabelError
        For unseen labels outside ``new_levels``, and labels that do not match.
    ModelMismatchError
        If the trace lacks a free variable.
    UnsupportedModelError
        If the prior cannot draw a new label by itself, a step is not known to work row by row, an
        input acts through a free variable's prior, a Potential involves the outcome, or a known
        covariate says something about a value that has to be drawn before it.
    SizeLimitError
        Beyond 250 million values.

    Examples
    --------
    >>> import numpy as np, pymc as pm, xarray as xr
    >>> import pymc_decide as pmd
    >>> with pm.Model() as model:
    ...     x = pm.Data("x", [1.0, 2.0, 3.0, 4.0])
    ...     y = pm.Normal("y", pm.Normal("b") * x, 0.1, observed=[2.0, 4.0, 6.0, 8.0])
    >>> slopes = np.random.default_rng(0).normal(2, 0.02, (4, 250))
    >>> trace = xr.Dataset({"b": (("chain", "draw"), slopes)})
    >>> result = pmd.predict(trace, model, data={"x": [5, 6]}, random_seed=1)
    >>> result["predictions"]["y"].mean(["chain", "draw"]).values.round(1)
    array([10., 12.])
    """
    fitted = FittedModel.of(trace, model, sample_dims=sample_dims)
    is_new = data is not None or coords is not None
    names = None if var_names is None else list(as_names(var_names))
    model, missing = whole_model(fitted.model, names or (), as_split=not is_new)
    wanted = _wanted(model, names)
    plan = Plan.of(data, columns, model, same_rows=same_rows)
    new = NewData.of(model, plan.data, coords, same_rows=same_rows, groups=fitted.groups)
    rng = generator(random_seed)
    seed = random_seed if isinstance(random_seed, int) else int(rng.integers(2**63))
    predictive = PredictiveModel(fitted, new, missing, new_levels, seed, progressbar)
    for variable in wanted:
        require_room(
            predictive.active.size * prod(n or 1 for n in new.shape(variable)),
            f"The predictions of {variable.name!r}",
            "Predict the rows in parts, or thin the trace.",
        )
    predictive.bind(wanted)
    arguments = {
        "var_names": [variable.name for variable in wanted],
        "random_seed": seed,
        "new_levels": () if new_levels is None else as_names(new_levels),
        "same_rows": bool(same_rows),
    }
    record = {"drawn_anew": predictive.drawn_anew, "arguments": arguments}
    attrs = {name: json.dumps(value, default=str) for name, value in record.items()}
    result = xr.Dataset(_sampled(predictive, wanted, check=is_new), attrs=attrs)
    groups = dict(fitted.groups)
    if not is_new:
        return with_groups(trace, groups | {"posterior_predictive": result})
    groups.pop("predictions_constant_data", None)
    for name, group in ({"predictions": result} | _data_used(new)).items():
        groups[name] = plan.labelled(group, new)
    return with_groups(trace, groups)


def _wanted(model: pm.Model, names: list[str] | None) -> list[Variable]:
    if names is None:
        dependent = [item for item in model.deterministics if outcomes_behind(model, [item])]
        if not model.observed_RVs:
            raise UnsupportedModelError(
                "The model has no observed variable (a Potential cannot be sampled). Write the "
                "likelihood as a distribution with `observed=`, or say what to draw in `var_names`."
            )
        return list(dict.fromkeys([*model.observed_RVs, *dependent]))
    known = {item.name: item for item in (*model.basic_RVs, *model.deterministics)}
    if not names or any(name not in known for name in names):
        raise InputError(
            f"`var_names` is {names!r}, but it must name some of the model's random variables and "
            f"Deterministics: {listed(list(known))}."
        )
    return [known[name] for name in dict.fromkeys(names)]


def _sampled(
    predictive: PredictiveModel, wanted: list[Variable], *, check: bool
) -> dict[str, xr.DataArray]:
    outputs = [predictive.rebuild(variable) for variable in wanted]
    # Numba samples a normal with a negative scale, where NumPy raises.
    outcomes = outcomes_behind(predictive.model, wanted) if check else []
    checks = {
        rv.name: valid
        for rv in outcomes
        if rv not in predictive.rules
        and (valid := parameters_valid(predictive.rebuild(rv))) is not None
    }
    drawn = predictive.sample([*outputs, *checks.values()])
    for name, valid in zip(checks, drawn[len(outputs) :], strict=True):
        refuse_invalid(name, valid)
    arrays, active = {}, predictive.active
    for variable, values in zip(wanted, drawn, strict=False):
        if variable in predictive.model.basic_RVs and np.isnan(values.max()):
            refuse_invalid(variable.name, ~np.isnan(values.reshape(len(values), -1)).any(axis=1))
        if predictive.size < active.size:
            if not isinstance(predictive.fitted.trace, WeightedTrace):
                values = values.astype(float)  # only NaN can mark a plain trace's padding
            blank = np.nan if values.dtype.kind == "f" else 0
            values, some = np.full((active.size, *values.shape[1:]), blank, values.dtype), values
            values[active.values.ravel()] = some
        values = values.reshape(*active.shape, *values.shape[1:])
        arrays[variable.name] = predictive.new.labelled(variable.name, values, active)
    return arrays


def _data_used(new: NewData) -> dict[str, xr.Dataset]:
    model = new.axes.model
    inputs = set(ancestors([*model.basic_RVs, *model.deterministics]))
    outcomes = {source_of(model.rvs_to_values[rv], ()) for rv in model.observed_RVs}
    arrays = {
        variable.name: new.labelled(variable.name, new.numbers(variable))
        for variable in new.supplied
        if isinstance(variable, SharedVariable) and variable in inputs - outcomes
    }
    return {"predictions_constant_data": xr.Dataset(arrays)} if arrays else {}
