"""A model's outcomes at each posterior draw, when an action sets some of its data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable

from pymc_decide._display.messages import listed
from pymc_decide._draws.draws import Draws
from pymc_decide._draws.labels import align, as_names
from pymc_decide._draws.limits import require_room
from pymc_decide._draws.seeds import generator
from pymc_decide._model.axes.positions import check_positions
from pymc_decide._model.dims import dims_of, labelled, labels_of
from pymc_decide._model.evaluate.batch import Points, count, take
from pymc_decide._model.evaluate.constants import held
from pymc_decide._model.fitted import FittedModel
from pymc_decide._model.new_data.change import NewData
from pymc_decide._model.new_data.covariates import covariates_of
from pymc_decide._model.new_data.formula import controlled, from_action
from pymc_decide._model.new_data.history import AsFitted
from pymc_decide._model.new_data.population import conditionals
from pymc_decide._model.new_data.processes import Conditional, Process, processes_of
from pymc_decide._model.new_data.reach import check_reach
from pymc_decide._model.new_data.reading import settable
from pymc_decide._model.new_data.rebuild import Rebuilder
from pymc_decide._model.restore import restored
from pymc_decide._model.simulate.common_random import influenced_by
from pymc_decide._model.simulate.forward import SAMPLER_ERRORS, Simulator
from pymc_decide._model.transform.imputation import unsplit
from pymc_decide._model.transform.remake import copy_model
from pymc_decide._typing import ByLabel, Names, RandomSeed
from pymc_decide.errors import InputError, LabelError, UnsupportedModelError


class Controlled:
    """The graph is prepared once; an action only sets its data."""

    def __init__(self, fitted: FittedModel, control: Names, random_seed: RandomSeed) -> None:
        model, missing = unsplit(copy_model(fitted.model))
        self._model = model
        controls = _controls(model, controlled(model, as_names(control)))
        new = NewData.of(model, groups=fitted.groups)
        self._indexes = {x.name: axis for x, axis in new.axes.index_data.items() if x in controls}
        new = replace(new, supplied={x: held(x) for x in controls}, controlled=True)
        added = conditionals(model, fitted.draws.data)
        processes = processes_of(new)
        self._followed = [*added, *(item.rv for item in processes if item.rv in model.free_RVs)]
        centred = [item.rv for item in processes if item.output in model.free_RVs]
        self._outcomes = [*model.observed_RVs, *model.deterministics, *added, *centred]
        parameters = [rv for rv in model.free_RVs if rv not in self._followed]
        check_reach(new, [*self._outcomes, *parameters], added, processes)
        _refuse_stale_draws(new, parameters)

        self._fitted = _as_sampled(fitted, parameters) if self._followed or missing else fitted
        known = {rv.name: rv.type() for rv in self._fitted.model.free_RVs}
        rebuilder = Rebuilder(new)
        for rv in parameters:
            rebuilder.substitute(rv, known[rv.name])
        self._holders = {item.name: rebuilder(item) for item in controls}
        _condition(rebuilder, AsFitted(new, known.__getitem__, missing), processes, self._outcomes)
        self._set({item.name: labelled(model, item.name, held(item)) for item in controls})
        outputs = [rebuilder(item) for item in self._outcomes]
        # For gradients: the free variables, the controls' data and the outcomes, each by name.
        names = [item.name for item in self._outcomes]
        self.graph = known, self._holders, dict(zip(names, outputs, strict=True))
        self._simulator = Simulator(known, outputs, list(self._holders.values()))
        self._seed = int(generator(random_seed).integers(2**63))

    @property
    def uncoupled(self) -> str | None:
        """Why the draws of two actions cannot be paired, if they cannot."""
        if names := [self._outcomes[place].name for place in self._simulator.uncoupled]:
            return (
                f"The sampler of {listed(names)} cannot be given the same random numbers for every "
                "action, so one draw's outcomes cannot be compared between actions. Build it from "
                "PyMC's common distributions, for example with `pm.CustomDist(dist=...)`."
            )
        return None

    def layout(self, draws: Draws) -> xr.Dataset:
        """The variables and labels that the user's function will see, without simulating."""
        model = self._model
        dims = {dim for name in self._holders for dim in dims_of(model, name)}
        dims |= {dim for item in self._outcomes for dim in dims_of(model, item.name)}
        coords = {dim: labels for dim in dims if (labels := labels_of(model, dim)) is not None}
        kept = self._unsimulated(draws.data)
        return kept.assign(dict.fromkeys([item.name for item in self._outcomes], 0)).assign_coords(
            {dim: labels for dim, labels in coords.items() if dim not in kept.dims}
        )

    def points(self, draws: Draws) -> Points:
        return replace(self._fitted, draws=draws).points

    def set_action(self, action: object) -> None:
        """Give the controls' data the values that an action stands for."""
        self._set(from_action(self._model, self._holders, action))

    def at(self, draws: Draws) -> Callable[[xr.Dataset, object], xr.Dataset]:
        """A function that adds the outcomes of an action to the data of these draws."""
        points = self.points(draws)
        per_draw = sum(value.size for value in self._simulate(take(points, slice(1))))
        # They are held several times over while they are drawn.
        advice = "Give the model only the rows to decide for, with `pm.set_data`."
        require_room(int(2.5 * per_draw * draws.size), "Simulating each action", advice)

        def simulate(data: xr.Dataset, action: object) -> xr.Dataset:
            self.set_action(action)
            model, like = self._model, draws.weights
            outcomes = {
                item.name: labelled(model, item.name, x.reshape(*like.shape, *x.shape[1:]), like)
                for item, x in zip(self._outcomes, self._simulate(points), strict=True)
            }
            return self._unsimulated(data).assign(outcomes)

        return simulate

    def _unsimulated(self, data: xr.Dataset) -> xr.Dataset:
        """Without the stored outcomes, or anything else that belongs to their rows."""
        model = self._model
        names = [item.name for item in (*self._outcomes, *self._followed)]
        kept = data.drop_vars(names, errors="ignore")
        free = {dim for rv in model.free_RVs if rv.name in kept for dim in kept[rv.name].dims}
        dims = {dim for item in self._outcomes for dim in dims_of(model, item.name)}
        return kept.drop_dims(dims - free, errors="ignore")

    def _simulate(self, points: Points) -> list[np.ndarray]:
        try:
            outcomes = self._simulator(points, count(points), self._seed)
        except SAMPLER_ERRORS as error:
            raise UnsupportedModelError(
                f"The model cannot be simulated: {str(error).rstrip('.')}. Keep the actions where "
                "the model is defined, and give every outcome a random method."
            ) from error
        pairs = zip(self._outcomes, outcomes, strict=True)
        if names := [item.name for item, values in pairs if np.isnan(values).any()]:
            raise InputError(
                f"At some draws the model gives NaN for {listed(names)}, or an index is out of "
                "range. Keep the actions where it is defined."
            )
        return outcomes

    def _set(self, action: Mapping[str, ByLabel]) -> None:
        for name, holder in self._holders.items():
            template = labelled(self._model, name, held(self._model[name]))
            value = align(action[name], template, f"the value of {name!r}")
            values = value.variable.set_dims(dict(template.sizes)).values
            if not np.isfinite(values).all():
                raise InputError(f"{name!r} cannot be set to NaN or infinity.")
            if not holder.dtype.startswith("float") and (values % 1).any():
                raise InputError(f"{name!r} is an index, so it takes whole numbers only.")
            if name in self._indexes:
                check_positions(repr(name), values, template.values, self._indexes[name])
            holder.set_value(values.astype(holder.dtype))


def _controls(model: pm.Model, names: list[str]) -> list[Variable]:
    data = {name: x for name, x in settable(model).items() if isinstance(x, SharedVariable)}
    if not names or any(name not in data for name in names):
        raise InputError(
            f"`control` is {listed(names)}, but the model's `pm.Data` are {listed(data)}. Build "
            "the model again with the input that an action sets in `pm.Data`, and give its name. "
            "The same trace will do."
        )
    return [data[name] for name in names]


def _as_sampled(fitted: FittedModel, parameters: Sequence[Variable]) -> FittedModel:
    """With the fitted entries, on which new ones are conditioned, and no variable added since."""
    now, then = fitted.model, restored(fitted.model, fitted.groups)
    dims = {dim for rv in parameters for dim in dims_of(now, rv.name)}
    if changed := [dim for dim in dims if now.coords.get(dim) != then.coords.get(dim)]:
        raise LabelError(
            f"The labels of {listed(changed)} are not those in the trace. Set the fitted ones back."
        )
    return replace(fitted, model=then)


def _condition(
    rebuilder: Rebuilder,
    as_fitted: AsFitted,
    processes: Sequence[Process],
    wanted: Sequence[Variable],
) -> None:
    """Let each process follow its conditional, and each covariate keep its known values."""
    covariates = {item.rv: item for item in covariates_of(as_fitted, wanted)}
    by_output = {item.output: item for item in processes}
    for output in (output for node in as_fitted.new.axes.nodes for output in node.outputs):
        if output in covariates:
            rebuilder.substitute(output, covariates[output].value(rebuilder, as_fitted))
        elif output in by_output:
            conditional = Conditional(by_output[output], rebuilder, as_fitted)
            rebuilder.substitute(output, conditional.draw())


def _refuse_stale_draws(new: NewData, parameters: Sequence[Variable]) -> None:
    """Refuse latent variables of rows that `pm.set_data` replaced, or of simulated outcomes."""
    model, axes = new.axes.model, new.axes
    rows = {a for item in new.replaced.keys() - new.supplied for a in axes.of(item) if a.is_row}
    simulated = influenced_by(model.observed_RVs, parameters)
    if latent := [rv.name for rv in parameters if rv in simulated or rows & {*axes.of(rv)}]:
        raise UnsupportedModelError(
            f"The draws of {listed(latent)} belong to the fitted data, and do not hold for other "
            "rows or for simulated outcomes. Keep the fitted rows, and write each as a "
            "Deterministic of noise that is free of the outcomes, as in `mu + sigma * z`."
        )
