"""A model without some of its rows."""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_decide._compat.graphs import indices_of
from pymc_decide._display.messages import listed
from pymc_decide._draws.labels import locate, require_unique
from pymc_decide._model.axes.coupling import terms_add_up
from pymc_decide._model.axes.inference import Axes, Axis, source_of, value_nodes
from pymc_decide._model.axes.rules import RANDOM
from pymc_decide._model.axes.series import time_position
from pymc_decide._model.axes.statistics import find_statistics
from pymc_decide._model.dims import labels_of
from pymc_decide._model.evaluate.constants import held, is_array, value_of
from pymc_decide._model.new_data.resize import Resizer
from pymc_decide._model.transform.groups import memberships, row_dim
from pymc_decide._model.transform.imputation import reimputed, unsplit
from pymc_decide._model.transform.remake import remade_model, resized_model
from pymc_decide._model.transform.rows import (
    BY_HAND,
    ELLIPTICAL,
    RowTerms,
    axes_with_rows,
    counts_afresh,
    is_series,
    origins,
    outcomes_along,
)
from pymc_decide.errors import InputError, LabelError, UnsupportedModelError


def drop_rows(
    model: pm.Model, dim: str, labels: Hashable | Iterable[Hashable]
) -> tuple[pm.Model, RowTerms | None]:
    """Leave out the observations with these labels along ``dim``, or in those groups."""
    model, missing = unsplit(model)
    axes = axes_with_rows(model)
    own, members = memberships(axes, dim)
    chosen = _chosen(own, labels, dim)
    steps: list[RowTerms | None] = []
    for axis, positions in members.items():
        dropped = _without_missing(axes, axis, chosen[positions].any(axis=1), missing)
        if dropped.any():
            current = axes_with_rows(model) if steps else axes
            model, terms = without_rows(current, row_dim(axes, axis, dim), dropped)
            steps.append(terms)
            for name, mask in missing.items():
                own_axes = axes.of(axes.model[name])
                missing[name] = _taken(mask, own_axes, axis, np.flatnonzero(~dropped))
    return reimputed(model, missing), steps[0] if len(steps) == 1 and not missing else None


def _without_missing(
    axes: Axes, axis: Axis, dropped: np.ndarray, missing: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Imputed values are parameters, so their rows stay. That is right if nothing else is known."""
    some, every = np.zeros_like(dropped), np.ones_like(dropped)
    for rv in outcomes_along(axes, axis):
        gaps = np.zeros((len(dropped), 1), bool)
        if rv.name in missing:
            gaps = np.moveaxis(missing[rv.name], axes.of(rv).index(axis), 0)
            gaps = gaps.reshape(len(dropped), -1)
        some, every = some | gaps.any(axis=1), every & gaps.all(axis=1)
    if (dropped & some).any() and ((dropped & some & ~every).any() or not terms_add_up(axes, axis)):
        raise UnsupportedModelError(
            f"The rows {listed(axis.index[dropped & some])} hold imputed values, which are "
            "parameters of the model. Keep those rows, or sample a model without them."
        )
    return dropped & ~some


def without_rows(axes: Axes, dim: str, dropped: np.ndarray) -> tuple[pm.Model, RowTerms | None]:
    """The model without the rows of a mask along ``dim``."""
    if dropped.all():
        raise InputError(f"`drop` leaves no entry of {dim!r}. To see the prior, sample the prior.")
    axis = axes.named[dim]
    own = axis.index if (named := labels_of(axes.model, dim)) is None else named
    leaves_gap, stays = (np.diff(np.flatnonzero(~dropped)) > 1).any(), must_stay(axes, axis)
    for rv in outcomes_along(axes, axis):
        is_joint = axis in axes.of(rv)[rv.ndim - rv.owner.op.ndim_supp :]
        if (time := time_position(rv)) is not None and axes.of(rv)[time] is axis:
            if leaves_gap:
                raise UnsupportedModelError(
                    f"{rv.name!r} is a time series, which would close up around a gap in {dim!r}. "
                    "Drop its first or last steps, or sample a model in which those steps are "
                    "parameters."
                )
        elif is_joint and not isinstance(rv.owner.op, ELLIPTICAL):
            raise UnsupportedModelError(
                f"The entries of {rv.name!r} along {dim!r} have one joint density, so none can be "
                f"left out on its own. {BY_HAND}"
            )
    if leaves_gap and not stays and is_series(axes, axis, counting=counts_afresh(axes, axis)):
        raise UnsupportedModelError(
            f"The model carries values from one entry of {dim!r} to the next, as a lag does, so "
            f"leaving out {listed(own[dropped])} would close up the series. Drop its first or "
            "last entries. Or keep all inputs in a model that observes only the other entries, "
            "as with `mu[kept]` and `observed=y[kept]`, and pass that as `new_model=`."
        )

    def with_rows(mask: np.ndarray) -> pm.Model:
        kept = np.flatnonzero(mask)
        if stays:
            return _observed_only(axes, axis, kept, own[kept], dim)
        starts = origins(axes, axis)
        arrays = {x: _taken(held(x), axes.of(x), axis, kept) for x in starts if is_array(x)}
        index = pt.constant(kept)
        computed = {
            x: partial(_taken, own=axes.of(x), axis=axis, kept=index) for x in starts if x.owner
        }
        return resized_model(axes, {axis: own[kept]}, arrays, computed)

    return with_rows(~dropped), RowTerms.of(axes, axis, lambda: with_rows(dropped))


def _taken(values: Variable, own: list[Axis], axis: Axis, kept: Variable) -> Variable:
    for position in (at for at, other in enumerate(own) if other is axis):
        values = values.take(kept, axis=position)
    return values


def _chosen(own: pd.Index, labels: Hashable | Iterable[Hashable], dim: str) -> np.ndarray:
    """A mask of the rows that the labels name."""
    given = getattr(labels, "values", labels)
    several = np.iterable(given) and not isinstance(given, str)
    wanted = pd.Index(list(given) if several else [given], tupleize_cols=False)  # type: ignore[arg-type]
    if wanted.dtype == bool or wanted.empty or not all(map(pd.api.types.is_hashable, wanted)):
        raise InputError(
            f"`drop[{dim!r}]` must list one or more labels. For a mask, pass `labels[mask]`."
        )
    require_unique(wanted, dim, "`drop`")
    # Labels that repeat are in the way only if they are named.
    distinct = own.unique()
    places = locate(distinct, wanted, dim, "The model")
    if (places < 0).any():
        raise LabelError(
            f"`drop` names {listed(wanted[places < 0])}, which {dim!r} lacks: its labels are "
            f"{listed(own)}. Give labels, not positions."
        )
    mask = own.isin(distinct[places])
    require_unique(own[mask], dim, "The model")
    return mask


def must_stay(axes: Axes, axis: Axis) -> bool:
    """Whether removing entries would take away parameters, or change what stored positions mean.

    A part of a Cholesky factor or a precision is not that of the same part of the covariance.
    """
    joint = [rv for rv in outcomes_along(axes, axis) if isinstance(rv.owner.op, ELLIPTICAL)]
    covariances = [rv.owner.op.dist_params(rv.owner)[-1] for rv in joint]
    if any(
        any(other is axis for other, _ in axes.mixed(node))
        and any(axes.of(x).count(axis) > 1 for x in (*node.inputs, *node.outputs))
        for node in value_nodes(covariances)
    ):
        return True
    indices = [indices_of(n)[at] for n in axes.nodes for a, at in axes.looked_up(n) if a is axis]
    return any(axis in axes.of(rv) for rv in axes.model.free_RVs) or any(
        is_array(x) and x.ndim and x.dtype.startswith(("int", "uint")) and held(x).size > 1
        for x in ancestors([source_of(index) for index in indices if index.type.ndim])
    )


def _observed_only(
    axes: Axes, axis: Axis, kept: np.ndarray, labels: pd.Index, dim: str
) -> pm.Model:
    """Keep the axis, and give the outcomes and the statistics a shorter one of their own."""
    model, outcomes = axes.model, outcomes_along(axes, axis)
    statistics = find_statistics(axes, {axis}, ())
    latent = axes.downstream(rv for rv in model.free_RVs if axis in axes.of(rv))
    # A covariance between the kept entries is the same with the others as without them.
    mixes_data = any(
        latent.isdisjoint(node.outputs) and axes.of(node.outputs[0]).count(axis) < 2
        for node in value_nodes(model.basic_RVs, statistics.variables)
        if any(other is axis for other, _ in axes.mixed(node))
        and not isinstance(node.op, ELLIPTICAL)
    )
    inputs = {item for node in axes.nodes for item in node.inputs}
    on_rows = not set(ancestors(model.potentials)).isdisjoint(axis.variables)
    if not outcomes or on_rows or mixes_data or not inputs.isdisjoint(outcomes):
        raise UnsupportedModelError(
            f"The entries of {dim!r} also enter a Potential, another variable or each other's "
            f"predictors, so it is unclear what leaving one out means. {BY_HAND}"
        )
    shorter, index = f"{dim}_kept", pt.constant(kept)
    remake, length = Resizer(), pytensor.shared(np.array(len(kept)), shorter)

    def on_kept_rows(variable: Variable, inner: set[Variable]) -> Variable:
        """The variable with its ``inner`` ancestors remade on the kept rows of the others."""
        cut = Resizer(axes, {axis: length})
        for x in ancestors([variable], blockers=set(axes.variables) - inner):
            if x not in inner:
                is_length = x.owner is None and axis in (axes.counted(x) or ())
                cut.substitute(
                    x, length if is_length else _taken(remake(x), axes.of(x), axis, index)
                )
        return cut(variable)

    following = axes.downstream([*axis.variables, *model.dim_lengths.values()])
    of_data = {x for x in following - axes.random - set(origins(axes, axis)) if x.owner}
    for statistic in statistics.variables:
        remake.substitute(statistic, on_kept_rows(statistic, of_data))
    for node, count in statistics.lengths:
        remake.substitute(count, on_kept_rows(count, of_data), only_in=node)
    parts = {x for x in axis.variables if x.owner and isinstance(x.owner.op, RANDOM)}
    dims, observed = {}, {}
    for rv in outcomes:
        remake.substitute(rv, on_kept_rows(rv, parts - set(model.free_RVs)))
        values = _taken(value_of(model.rvs_to_values[rv]), axes.of(rv), axis, kept)
        observed[rv.name] = {"value_var": pt.constant(values)}
        named = model.named_vars_to_dims.get(rv.name) or [None] * rv.ndim
        dims[rv.name] = tuple(
            shorter if a is axis else d for a, d in zip(axes.of(rv), named, strict=True)
        )
    return remade_model(
        model, remake, coords={shorter: (labels, length)}, dims=dims, values=observed
    )
