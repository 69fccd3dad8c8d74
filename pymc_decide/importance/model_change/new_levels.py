"""Added rows that bring parameters of their own: a new group, or later steps of a series."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pymc_decide._display.messages import listed
from pymc_decide._draws.draws import Draws
from pymc_decide._draws.seeds import generator
from pymc_decide._draws.weights.attach import attach_weights
from pymc_decide._draws.weights.provenance import Provenance
from pymc_decide._model.evaluate.batch import Points
from pymc_decide._model.fitted import FittedModel, resolve_model
from pymc_decide._model.simulate.forward import SAMPLER_ERRORS, Simulator
from pymc_decide._model.transform.add_rows import add_rows, appended
from pymc_decide._model.transform.drop_rows import drop_rows
from pymc_decide._model.transform.imputation import reimputed, unsplit
from pymc_decide._model.transform.levels import given_fitted, with_unobserved_levels
from pymc_decide._model.transform.new_rows import NewRows
from pymc_decide._model.transform.rows import axes_with_rows, outcomes_along
from pymc_decide._typing import DataLike, RandomSeed
from pymc_decide.errors import DecideError, UnsupportedModelError
from pymc_decide.importance.groups import data_groups, like_trace, posterior_of, sample_stats


def with_new_levels(
    fitted: FittedModel,
    add: DataLike | None,
    drop: Mapping[str, Hashable | Iterable[Hashable]] | None,
    new_model: pm.Model | None,
    random_seed: RandomSeed,
) -> tuple[FittedModel, pm.Model] | None:
    """The fit with draws of the new elements, and the model of the changed rows.

    None unless ``add`` needs new elements. They are drawn from their prior given each draw, so
    the weights need only the likelihood of the new rows.
    """
    if add is None or not isinstance(drop or {}, Mapping):
        return None
    try:
        whole, missing = unsplit(fitted.model)
        rows = NewRows.read(axes_with_rows(whole), add)
    except DecideError:  # `change_model` raises it, unless the other changes put it right
        return None
    if not rows.latent:
        return None
    longer = appended(rows)[0]
    unobserved = reimputed(with_unobserved_levels(rows, longer), missing)
    changed = longer = reimputed(longer, missing)
    fitted.require_posterior()
    points = _with_prior_draws(fitted, rows, unobserved, generator(random_seed))

    # An outcome can no longer grow once it has lost rows with parameters of their own.
    last = {dim for axis in rows.labels if outcomes_along(rows.axes, axis) for dim in axis.names}
    last &= {dim for rv in rows.latent for axis in rows.axes.of(rv) for dim in axis.names}
    drop = dict(drop or {})
    if drop.keys() - last or new_model is not None:
        changed = fitted.model if new_model is None else resolve_model(new_model)
        for dim in [dim for dim in drop if dim not in last]:
            changed, _ = drop_rows(changed, dim, drop.pop(dim))
        changed, _ = add_rows(changed, add, new_levels=True)
    for dim, labels in drop.items():
        changed, _ = drop_rows(changed, dim, labels)

    draws = fitted.draws
    groups = {"posterior": posterior_of(fitted, longer, points, moved=True)}
    groups |= data_groups(fitted, unobserved) | sample_stats(fitted)
    grown = dict.fromkeys(x for rv in rows.latent for x in rows.axes.of(rv) if x in rows.labels)
    named = (*draws.provenance.new_levels, *(f"{x.name} {listed(rows.labels[x])}" for x in grown))
    trace = attach_weights(
        like_trace(fitted.trace, groups),
        draws.by_draw(draws.log_ratios),
        Provenance(model=unobserved, is_posterior=fitted.is_posterior, new_levels=named),
        sample_dims=draws.sample_dims,
        on_unreliable="allow",
    )
    return replace(fitted, model=unobserved, draws=Draws.of(trace), trace=trace), changed


def _with_prior_draws(
    fitted: FittedModel, rows: NewRows, model: pm.Model, rng: np.random.Generator
) -> Points:
    old, points = fitted.verified_points, dict(fitted.verified_points)
    for rv in rows.latent:
        whole, head = model[rv.name], pt.tensor(dtype=rv.dtype, shape=old[rv.name].shape[1:])
        grown = next(at for at, axis in enumerate(rows.axes.of(rv)) if axis in rows.labels)
        used = set(ancestors([whole]))
        given = {x.name: x for x in model.free_RVs if x in used} | {rv.name: head}
        simulate = Simulator(given, [given_fitted(whole, head, grown)])
        try:
            (drawn,) = simulate(points, fitted.draws.size, int(rng.integers(2**62)))
        except SAMPLER_ERRORS as error:
            raise UnsupportedModelError(
                f"The new elements of {rv.name!r} cannot be drawn from their prior: "
                f"{str(error).splitlines()[0]}. Check their data, or sample a model of all rows."
            ) from error
        points[rv.name] = np.array(drawn, rv.dtype)
        points[rv.name][tuple(map(slice, old[rv.name].shape))] = old[rv.name]
    return points
