"""The model as it was sampled, after `pm.set_data` or further variables have changed it."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from pymc_decide._model.axes.inference import source_of
from pymc_decide._model.dims import in_model_order, labels_of
from pymc_decide._model.evaluate.constants import held
from pymc_decide._model.transform.remake import copy_model


def restored(model: pm.Model, groups: Mapping[str, xr.Dataset]) -> pm.Model:
    """A copy with the trace's own data and variables; the model itself if it has those."""
    stored = _stored_data(model, groups)
    replaced = any(
        differs(in_model_order(model, x), held(model[name])) for name, x in stored.items()
    )
    added = _added_later(model, groups)
    if not (replaced or added):
        return model
    copy = copy_model(model)
    if replaced:
        for array in (groups["posterior"], *stored.values()):
            for dim, labels in array.indexes.items():
                own = labels_of(copy, str(dim))
                if own is not None and (len(own) != len(labels) or not labels.isin(own).all()):
                    copy.set_dim(dim, len(labels), labels)
        for name, array in stored.items():
            copy.set_data(name, in_model_order(copy, array).astype(copy[name].dtype))
    if not added:
        return copy
    graph, memo = fgraph_from_model(copy, inlined_views=True)
    for name in added:
        if (node := memo[copy[name]].owner) in graph.apply_nodes:
            graph.remove_node(node)
    return model_from_fgraph(graph, mutate_fgraph=True)


def differs(stored: np.ndarray, values: np.ndarray) -> bool:
    """Whether data are not those in a trace, which may have been cast to float32."""
    return stored.size != values.size or not (
        np.array_equal(stored.ravel(), values.ravel())
        or np.allclose(stored.ravel(), values.ravel(), 2e-7, 0, equal_nan=True)
    )


def _stored_data(model: pm.Model, groups: Mapping[str, xr.Dataset]) -> dict[str, xr.DataArray]:
    """What the trace stores of each `pm.Data`. One that holds an outcome goes by its name."""
    observed, constant = (groups.get(x, xr.Dataset()) for x in ("observed_data", "constant_data"))
    outcomes = [rv for rv in model.observed_RVs if rv.name in observed]
    stored = {source_of(model.rvs_to_values[rv], ()): observed[rv.name] for rv in outcomes}
    stored |= {data: constant[data.name] for data in model.data_vars if data.name in constant}
    shared = [x for x in model.data_vars if x in stored and isinstance(x, SharedVariable)]
    return {x.name: stored[x] for x in shared if in_model_order(model, stored[x]).ndim == x.ndim}


def _added_later(model: pm.Model, groups: Mapping[str, xr.Dataset]) -> list[str]:
    """The random variables that the trace does not hold, and on which nothing in it depends."""
    outcomes = [rv for rv in model.observed_RVs if rv.name in groups.get("observed_data", ())]
    traced = [rv for rv in model.free_RVs if rv.name in groups.get("posterior", ())]
    sampled = set(ancestors([*traced, *(outcomes or model.observed_RVs), *model.potentials]))
    return [rv.name for rv in dict.fromkeys(model.basic_RVs) if rv not in sampled] if traced else []
