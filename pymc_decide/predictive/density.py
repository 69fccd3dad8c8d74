"""The posterior predictive density: the likelihood, averaged over the draws."""

from collections.abc import Collection, Container
from functools import partial
from math import prod

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_decide._display.messages import listed
from pymc_decide._display.progress import progress
from pymc_decide._draws.limits import require_room
from pymc_decide._draws.weights.trace import TraceLike
from pymc_decide._kernels.weighting import Weighting
from pymc_decide._model.dims import dims_of
from pymc_decide._model.evaluate.constants import shapes
from pymc_decide._model.fitted import FittedModel
from pymc_decide._model.new_data.change import NewData
from pymc_decide._model.new_data.population import added_later
from pymc_decide._typing import ByLabel, Coords, DataLike, Dims, RandomSeed
from pymc_decide.errors import InputError
from pymc_decide.predictive.averaging import log_average
from pymc_decide.predictive.likelihood import Likelihood, support_ndim
from pymc_decide.predictive.model import PredictiveModel, whole_model
from pymc_decide.predictive.values import (
    is_pointwise,
    values_by_row,
    values_of_added,
    values_on_grid,
)

_CELLS_AT_ONCE = 2**14  # values × rows: bounds the partial sums that are held


def predictive_density(
    trace: TraceLike,
    var_name: str,
    values: ByLabel | None,
    model: pm.Model | None = None,
    *,
    data: DataLike | None = None,
    coords: Coords | None = None,
    log: bool = False,
    pointwise: bool | None = None,
    joint: bool = False,
    new_levels: str | Collection[str] = (),
    same_rows: bool = False,
    sample_dims: Dims | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """The posterior predictive density, or mass, of an outcome in each row.

    f(y | x) = Σ W f(y | θ) over the draws θ with weights W, summed in log space. Nothing is
    smoothed, and memory does not grow with draws × rows.

    Parameters
    ----------
    trace : trace
        Posterior draws, plain or weighted.
    var_name : str
        An observed variable, or one added after sampling, such as a `gp.conditional`. If it
        depends on other outcomes, the density is given their known values.
    values : array_like, DataArray, Series, DataFrame or None
        A number or a plain array is a grid, evaluated in every row. A Series, a DataFrame or a
        DataArray with the outcome's dimensions has one value for each row, matched by label.
        Other dimensions of a DataArray are kept as a grid. None means the outcome's values in
        ``data``, or the observed ones.
    model, data, coords, new_levels, same_rows, sample_dims, random_seed, progressbar
        As in `predict`. Only new levels, later steps, latent processes and missing
        covariates are drawn at random.
    log : bool, default False
        Return the log of the density.
    pointwise : bool, optional
        True reads a plain array as one value for each row; False reads a Series as a grid.
    joint : bool, default False
        One density for all the rows together, Σ W Π f(yᵢ | θ), as a held-out group or stretch of
        a series needs. ``values`` then hold one value for each row.

    Returns
    -------
    DataArray
        With any scenario dimensions, then the grid's (``value`` for a plain array), then the rows.
        The coordinate ``mcse`` is the Monte Carlo error on the scale of the result. ``ess`` is the
        effective number of draws in the sum; where it is below 10, far in the tails, the density
        may be much larger than found and ``mcse`` is infinite.

    Raises
    ------
    DecideError
        As in `predict`, and if ``values`` hold NaN or do not fit the outcome, or the outcome's
        distribution has no density.

    Examples
    --------
    >>> import numpy as np, pymc as pm, xarray as xr
    >>> import pymc_decide as pmd
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Flat("a"), 1, observed=0.0)
    >>> draws = np.random.default_rng(0).normal(size=(4, 5000))
    >>> trace = xr.Dataset({"a": (("chain", "draw"), draws)})
    >>> pmd.predictive_density(trace, "y", [0, 2], model, log=True).values.round(1)
    array([-1.3, -2.3])
    """
    fitted = FittedModel.of(trace, model, sample_dims=sample_dims)
    model, missing = whole_model(fitted.model, [var_name])
    rv = _outcome(model, var_name, fitted.draws.data)
    if joint and pointwise is False:
        raise InputError(
            "`joint=True` scores one value for each row, and no grid. Leave `pointwise` out."
        )
    by_row = joint or is_pointwise(values, dims_of(model, var_name), pointwise)
    is_observed = rv in model.observed_RVs
    outcomes = {var_name: values} if by_row and is_observed and values is not None else {}
    if outcomes and data is None and coords is None:
        # Nothing says that there are new rows, so as many values as there were rows are theirs.
        same_rows |= np.asarray(values).size == prod(shapes([rv])[0])
    new = NewData.of(model, data, coords, outcomes, same_rows=same_rows, groups=fitted.groups)
    predictive = PredictiveModel(fitted, new, missing, new_levels, random_seed, progressbar)
    if by_row and not is_observed:
        grid = values_of_added(values, rv, new)
    elif by_row:
        grid = values_by_row(rv, new, predictive.rebuild)
        if var_name in missing and new.holder(rv) is None:
            raise InputError(
                f"{var_name!r} has missing values, which cannot be scored. Pass a value for each "
                f"row, or ask for '{var_name}_observed'."
            )
    predictive.bind([rv], scored=rv)
    draws, support = fitted.draws, rv.ndim if joint else support_ndim(predictive, rv)
    if not by_row:
        grid = values_on_grid(values, rv, new, support)
    require_room(draws.reliable.size * grid.size, "The density", "Use a coarser grid.")

    template = grid.isel(dict.fromkeys(grid.dims[grid.ndim - support :], 0), drop=True)
    points = grid.values.reshape(-1, *grid.shape[grid.ndim - rv.ndim :])
    likelihood = Likelihood(predictive, rv, points[0], joint=joint)
    log_density, error, ess = (
        draws.stack([template.copy(data=cells.reshape(template.shape)) for cells in part])
        for part in _averages(predictive, likelihood, points, progressbar)
    )
    result = log_density if log else log_density.copy(data=np.exp(log_density.values))
    mcse = error if log else error.where(np.isinf(error), error * result)
    return draws.mark(result.assign_coords(mcse=mcse, ess=ess).rename(var_name))


def _outcome(model: pm.Model, name: str, traced: Container) -> Variable:
    outcomes = {rv.name: rv for rv in (*model.observed_RVs, *added_later(model, traced))}
    if not isinstance(name, str) or name not in outcomes:
        raise InputError(
            f"`var_name` is {name!r}, but only observed variables, and those added after sampling, "
            f"have a predictive density here: {listed(outcomes)}. For anything else, use the "
            "draws from `predict`."
        )
    return outcomes[name]


def _averages(
    predictive: PredictiveModel, likelihood: Likelihood, points: np.ndarray, progressbar: bool
) -> np.ndarray:
    """The log density, its MCSE and its ESS, shaped (3, scenarios, points, rows)."""
    draws = predictive.draws
    weights = draws.weights.values.reshape(-1, draws.size)
    rank = predictive.active.copy(
        data=predictive.active.values.cumsum().reshape(predictive.active.shape)
    )
    stored_at = rank.broadcast_like(draws.weights).values.reshape(weights.shape) - 1
    step = max(_CELLS_AT_ONCE // likelihood.rows, 1)
    starts = range(0, len(points), step)
    estimates = np.full((3, len(weights), len(points), likelihood.rows), np.nan)
    with progress("Averaging", len(starts) * int((weights > 0).sum()), progressbar) as advance:
        for start in starts:
            part = points[start : start + step]
            likelihood.grid.set_value(part.astype(likelihood.grid.dtype))
            for scenario in np.flatnonzero(predictive.used_scenarios.values):
                evaluate = partial(likelihood, stored_at[scenario], advance)
                cells = len(part) * likelihood.rows
                averages = log_average(
                    evaluate, Weighting.of(weights[scenario], draws.chains), cells
                )
                estimates[:, scenario, start : start + step] = averages.reshape(3, len(part), -1)
    estimates[:, :, likelihood.impossible(points)] = np.array([-np.inf, 0.0, np.nan])[:, None, None]
    return estimates
