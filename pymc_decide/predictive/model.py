"""The model at the new data, with the posterior's draws standing in for its parameters."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from math import prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_decide._display.messages import listed
from pymc_decide._draws.limits import require_room
from pymc_decide._draws.seeds import generator
from pymc_decide._model.axes.coupling import Reindexing
from pymc_decide._model.axes.inference import Axis
from pymc_decide._model.axes.series import order_of, time_position
from pymc_decide._model.dims import dims_of
from pymc_decide._model.fitted import FittedModel
from pymc_decide._model.new_data.change import NewData
from pymc_decide._model.new_data.covariates import Covariate, covariates_of, refuse_informative
from pymc_decide._model.new_data.history import AsFitted, after_the_fitted, lagged, leaves_of
from pymc_decide._model.new_data.population import added_later, conditionals
from pymc_decide._model.new_data.processes import Conditional, Process, processes_of
from pymc_decide._model.new_data.reach import (
    check_reach,
    imputed,
    outcomes_behind,
    parts_stand_alone,
)
from pymc_decide._model.new_data.rebuild import Rebuilder
from pymc_decide._model.new_data.series import Forecast, Series, places_in_series
from pymc_decide._model.simulate.forward import sample_forward
from pymc_decide._model.transform.imputation import unsplit
from pymc_decide._typing import RandomSeed
from pymc_decide.errors import InputError, LabelError, UnsupportedModelError
from pymc_decide.predictive.levels import (
    in_fitted_order,
    observed_history,
    read_new_levels,
    require_new_level,
    stored_positions,
)
from pymc_decide.predictive.values import values_by_row


def whole_model(
    model: pm.Model, names: Collection[str], *, as_split: bool = False
) -> tuple[pm.Model, dict[str, np.ndarray]]:
    """`unsplit`, unless a part is asked for, or the parts may and can serve ``as_split``."""
    split = imputed(model)
    parts = [f"{name}_{part}" for name in split for part in ("observed", "unobserved")]
    serve = as_split and all(parts_stand_alone(model, rv) for rv in split.values())
    return (model, {}) if serve or any(name in parts for name in names) else unsplit(model)


class PredictiveModel:
    """Rebuilds variables as functions of ``inputs``, whose ``values`` come from the trace."""

    def __init__(
        self,
        fitted: FittedModel,
        new: NewData,
        missing: Mapping[str, np.ndarray],
        new_levels: str | Collection[str],
        random_seed: RandomSeed,
        progressbar: bool,
    ) -> None:
        self.fitted, self.new, self.model, self.draws = fitted, new, new.axes.model, fitted.draws
        self._allowed = read_new_levels(new_levels, new)
        self._progressbar = progressbar
        self._rng = generator(random_seed)
        self.rebuild = Rebuilder(new)
        self._as_fitted = AsFitted(new, self._fitted_draw, missing)
        self.inputs: dict[str, Variable] = {}
        self.values: dict[str, np.ndarray] = {}  # one row for each draw that has weight
        self.drawn_anew: dict[str, dict[str, list]] = {}
        # What is not simply drawn from its own distribution, and how each is put in its place.
        self.rules: dict[Variable, Callable[[], None]] = {}
        self.given_the_fit: Forecast | Conditional | None = None  # the outcome that is scored
        self._bound: set[Variable] = set()
        self._drawn: list[Variable] = []

        # Scenarios that only weight the same draws differently share their predictions.
        shared = [dim for dim in self.draws.scenario_dims if dim not in self.draws.data.dims]
        self.used_scenarios = ~self.draws.masked
        keep_all = bool(shared) or not self.used_scenarios.any()
        self.active = ((self.draws.weights > 0) & (self.used_scenarios | keep_all)).any(shared)
        self.size = int(self.active.sum())

    def bind(self, wanted: Sequence[Variable], scored: Variable | None = None) -> None:
        """Put draws in place of each parameter that the wanted variables need.

        If one is to be ``scored``, nothing random is left in its parameters.
        """
        model, new, self._scored = self.model, self.new, scored
        needed = set(ancestors(wanted))
        unsampled = added_later(model, self.draws.data)
        asked = {*wanted, *needed.intersection(conditionals(model, self.draws.data))}
        added = [rv for rv in unsampled if rv in asked]
        self._parameters = [rv for rv in model.free_RVs if rv not in added]
        processes = [item for item in processes_of(new) if item.output in needed]
        covariates = covariates_of(self._as_fitted, wanted, scored)
        check_reach(new, wanted, added, processes, [item.rv for item in covariates if item.changed])
        rules, outcomes = self.rules, outcomes_behind(model, wanted)
        if scored is not None:
            parents = (rv for rv in (*added, *outcomes) if rv is not scored)
            rules |= {rv: partial(self._bind_parent, rv) for rv in parents}
        rules |= {rv: partial(self._bind_parameter, rv) for rv in self._parameters}
        rules |= {rv: rule for rv in outcomes if (rule := self._continuation(rv))}
        rules |= {x: partial(self._bind_lagged, x, axis) for x, axis in lagged(new, needed).items()}
        rules |= {item.output: partial(self._bind_process, item) for item in processes}
        rules |= {item.rv: partial(self._bind_covariate, item) for item in covariates}
        self._whitened = [item.rv for item in processes if item.rv is not item.output]
        # Before any advice on new levels, which would be of no use if this refuses.
        self.rebuild.check(wanted, rules)
        used = [rv for rv in self._parameters if rv in needed or rv not in unsampled]
        self._stored = self.fitted.stored([rv.name for rv in used])
        self._bind_parents(wanted)
        free = [
            rv for rv in ancestors(wanted, blockers=rules) if rv in outcomes and rv not in rules
        ]
        refuse_informative(covariates, [*self._drawn, *free], self._as_fitted)
        self.drawn_anew |= {rv.name: {} for rv in added}

    def sample(self, outputs: Sequence[Variable]) -> list[np.ndarray]:
        return sample_forward(
            outputs, self.inputs, self.values, self.size, self._rng, self._progressbar
        )

    def drawn_once(self, variable: Variable) -> Variable:
        """An input that holds one draw of the variable for each posterior draw."""
        return self._input(f"drawn {len(self.inputs)}", self.sample([variable])[0])

    def _input(self, name: str, values: np.ndarray) -> Variable:
        self.inputs[name] = pt.TensorType(values.dtype.name, values.shape[1:])(name)
        self.values[name] = values
        return self.inputs[name]

    def _fitted_draw(self, name: str) -> Variable:
        if (key := f"fitted {name}") not in self.inputs:
            stored = in_fitted_order(
                self.fitted.stored([name])[name], self.new, dims_of(self.fitted.model, name)
            )
            self._input(key, self._active_rows(stored))
        return self.inputs[key]

    def _bind_parents(self, variables: Sequence[Variable]) -> None:
        parents = set(ancestors(variables, blockers=self.rules))
        for variable, rule in self.rules.items():
            if variable in parents and variable not in self._bound:
                self._bound.add(variable)
                rule()

    def _substitute(self, variable: Variable, draw: Variable) -> None:
        """A draw is left to the last call of the sampler, unless an earlier one may need it too."""
        priors = [x for rv in self._parameters for x in rv.owner.inputs]
        is_shared = self._scored is not None or variable in ancestors(priors)
        self.rebuild.substitute(variable, self.drawn_once(draw) if is_shared else draw)
        self._drawn.append(variable)

    def _bind_parameter(self, rv: Variable) -> None:
        array, time = self._stored[rv.name], time_position(rv)
        if time is not None:
            array = in_fitted_order(
                array, self.new, [dims_of(self.model, rv.name)[time]], strict=False
            )
        array, reindexed = stored_positions(array, rv, self.new)
        known = np.ones([len(change.source) for change in reindexed.values()], dtype=bool)
        require_room(self.size * known.size, f"The draws of {rv.name!r}", "Pass fewer rows.")
        changes = list(reindexed.values())
        for position, (axis, (dim, change)) in enumerate(
            zip(self.new.axes.of(rv), reindexed.items(), strict=True)
        ):
            if (unseen := change.source < 0).any():
                if rv in self._whitened:
                    raise UnsupportedModelError(
                        f"{rv.name!r} holds the whitened values of a Gaussian process, which "
                        "belong to its fitted inputs. Ask for the process itself."
                    )
                require_new_level(rv, position, change, self.new, self._allowed)
                known[(slice(None),) * position + (unseen,)] = False
                self.drawn_anew.setdefault(rv.name, {})[dim] = change.labels[unseen].tolist()
            self._watch(axis, change)
        if time is not None and changes[time].source.min() < 0:
            self._bind_series(rv, array, reindexed)
            return
        values = self._active_rows(array)
        for position, change in enumerate(changes):
            if not (change.extends and change.permutes):
                values = values.take(change.source, axis=position + 1)
        if not known.all():
            self._bind_parents(rv.owner.inputs)
            values = np.where(known, values, self.sample([self.rebuild(rv)])[0])
            self._drawn.append(rv)
        self.rebuild.substitute(rv, self._input(rv.name, values.astype(rv.dtype, copy=False)))

    def _continuation(self, rv: Variable) -> Callable[[], None] | None:
        """The rule for an outcome that is a series, if it is asked for at later steps."""
        time = time_position(rv)
        if time is None or self.new.axes.of(rv)[time] not in {*self.new.reindexed, *self._allowed}:
            return None
        array, reindexed = stored_positions(observed_history(rv, self._as_fitted), rv, self.new)
        goes_on = list(reindexed.values())[time].source.min() < 0
        return partial(self._bind_series, rv, array, reindexed) if goes_on else None

    def _bind_series(
        self, rv: Variable, array: xr.DataArray, reindexed: dict[str, Reindexing]
    ) -> None:
        time = time_position(rv) or 0
        dim, axis = list(reindexed)[time], self.new.axes.of(rv)[time]
        if others := [d for d, change in reindexed.items() if d != dim and change.source.min() < 0]:
            raise LabelError(
                f"{rv.name!r} has no history for the new entries of {listed(others)}. "
                "Forecast the fitted series, by their labels, or put the new ones in the model."
            )
        change = self.new.reindexed.get(axis)
        numbered = change is not None and not change.by_label
        places = places_in_series(array.get_index(dim), reindexed[dim], dim, numbered=numbered)
        length = array.sizes[dim]
        if numbered and rv not in self._parameters and min(places.min(), len(places)) >= length:
            raise LabelError(
                f"The {len(places)} steps of {rv.name!r} have no labels, so they may include the "
                f"fitted ones. Say which they are with `coords={{{dim!r}: [...]}}`."
            )
        first = max(min(places.min(), length - order_of(rv.owner.op)), 0)
        batch = prod(len(change.source) for d, change in reindexed.items() if d != dim)
        advice = "Check the labels, or forecast fewer steps ahead."
        require_room(
            self.size * batch * int(places.max() - first), f"The steps of {rv.name!r}", advice
        )
        self._bind_parents(Series.of(rv).parameters)
        series = Series.of(rv, self.rebuild)
        if rv in self._parameters:
            history = self._input(rv.name, self._active_rows(array.isel({dim: slice(first, None)})))
        else:
            history = series.part(self._as_fitted(rv), slice(first, None))
        for position, (other, change) in enumerate(reindexed.items()):
            if other != dim and not (change.extends and change.permutes):
                history = history.take(change.source, axis=position)
        later = reindexed[dim].labels[places >= length]
        self.drawn_anew.setdefault(rv.name, {})[dim] = later.tolist()
        forecast = Forecast(series, history, length - first, places - first)
        if rv is self._scored:
            self.given_the_fit = forecast
        else:
            self._substitute(rv, forecast.draw())

    def _bind_process(self, process: Process) -> None:
        self._bind_parents([] if process.mean is None else [process.mean])
        conditional = Conditional(process, self.rebuild, self._as_fitted)
        if process.output is self._scored:
            self.given_the_fit = conditional
        else:
            self._substitute(process.output, conditional.draw())

    def _bind_lagged(self, variable: Variable, axis: Axis) -> None:
        axes, count = self.new.axes, axis.length or 0
        self._bind_parents([x for x in leaves_of(variable, self.new) if axis in axes.of(x)])
        more = np.arange(self.new.length(axis) or 0)
        whole = after_the_fitted(variable, axis, count, more, self.rebuild, self._as_fitted)
        self.rebuild.substitute(variable, whole.take(count + more, axes.of(variable).index(axis)))

    def _bind_covariate(self, covariate: Covariate) -> None:
        rv = covariate.rv
        if covariate.known.all():
            self.rebuild.substitute(rv, covariate.value(self.rebuild, self._as_fitted))
        else:
            self._bind_parents(rv.owner.inputs)
            self._substitute(rv, covariate.value(self.rebuild, self._as_fitted))

    def _bind_parent(self, rv: Variable) -> None:
        """A density is given the values of other outcomes, unless they may be missing."""
        may_be_missing = rv.name in self._as_fitted.missing
        if rv in self.model.free_RVs or may_be_missing or self.new.holder(rv) is not None:
            self._bind_parents(rv.owner.inputs)
            self._substitute(rv, self.rebuild(rv))
        else:
            given = values_by_row(rv, self.new, self.rebuild).values
            self.rebuild.substitute(rv, pt.constant(given.astype(rv.dtype)))

    def _watch(self, axis: Axis, change: Reindexing) -> None:
        """A model that already has other labels than the trace may not mix them either."""
        if not change.permutes:
            seen = change.source >= 0
            ranks = np.where(seen, seen.cumsum() - 1, -1)
            self.rebuild.mixing.reindexed.setdefault(
                axis, Reindexing(change.labels, ranks, change.fitted_length, True)
            )

    def _active_rows(self, array: xr.DataArray) -> np.ndarray:
        absent = {dim: size for dim, size in self.active.sizes.items() if dim not in array.dims}
        values = array.expand_dims(absent).transpose(*self.active.dims, ...).values
        values = values[self.active.values]
        if not np.isfinite(values).all():
            raise InputError(
                f"{array.name!r} has NaN or infinite draws. Find out why, or leave those draws out."
            )
        return values
