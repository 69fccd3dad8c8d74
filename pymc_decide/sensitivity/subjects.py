"""What is put to the test, and its estimates under other weights or after a change."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import logsumexp

from pymc_decide._compat.selection import row_labels
from pymc_decide._display.messages import listed
from pymc_decide._draws.draws import Draws
from pymc_decide._draws.limits import require_room
from pymc_decide._draws.weights.diagnostics import Weights
from pymc_decide._draws.weights.provenance import PSIS
from pymc_decide._draws.weights.trace import TraceLike, WeightedTrace
from pymc_decide._model.fitted import FittedModel, known_model
from pymc_decide._typing import Dims, Names
from pymc_decide.errors import DecideError, UnreliableWeightsError, UnsupportedModelError
from pymc_decide.importance.groups import posterior_of, require_one_posterior

Numbers = dict[str, np.ndarray]
"""Columns of a table, each shaped (changes, parameters). A decision counts as one parameter."""

FAILED = "failed"
_RECOMPUTED = 1e-4  # A sampler may have computed a Deterministic in single precision.
_REFIT = "Sample the changed model, as `what_if` does with `refit=True`."
HEAVY = f"The mean rests on a few heavily weighted draws. {_REFIT}"


class Subject(ABC):
    """The estimates or the decision that come from ``draws``, which are those of ``fitted``."""

    draws: Draws
    parameters: pd.Index | None = None

    def __init__(self, trace: TraceLike, model: pm.Model | None, sample_dims: Dims | None) -> None:
        fitted = FittedModel.of(trace, model, sample_dims=sample_dims)
        require_one_posterior(fitted.draws, fitted.groups["posterior"])
        if (weights := fitted.draws.importance) and not weights.all_reliable:
            raise weights.refusal()
        self.trace, self.model = trace, known_model(trace, model)
        self.fitted = fitted.as_sampled()
        self.fitted.verify()
        self.fitted.require_posterior()
        self.log_mean_ratio = logsumexp(fitted.draws.log_ratios) - np.log(fitted.draws.size)
        # Of the calls to `what_if` and `power_scale`.
        dims = fitted.draws.sample_dims
        self.options: dict = {"on_unreliable": "nan", "sample_dims": dims, "progressbar": False}

    @abstractmethod
    def blank(self, changes: int) -> Numbers:
        """The columns, for changes that have all failed."""

    @abstractmethod
    def under(self, weights: Weights) -> Numbers:
        """For each scenario of weights on the same draws. The MCSE is NaN where they fail."""

    @abstractmethod
    def _after(self, changed: WeightedTrace, moved: bool) -> Numbers: ...

    def after(self, change: Callable[[], WeightedTrace]) -> Numbers:
        """The numbers for one change and their ``method``, or the ``cause`` of its failure."""
        try:
            changed = change()
            weights = changed._weights
            if not changed.reliable:
                faults = " ".join(weights.faults())
                raise UnreliableWeightsError(f"The weights fail. {faults} {_REFIT}")
            method = weights.provenance.algorithm
            numbers = self._after(changed, method != PSIS)
        except DecideError as error:
            numbers, method, cause = self.blank(1), FAILED, str(error)
        else:
            numbers["log_mean_ratio"], cause = np.array([[changed.log_mean_ratio]]), HEAVY
        failed = np.isnan(numbers["mcse"])
        words = {"method": np.where(failed, FAILED, method), "cause": np.where(failed, cause, "")}
        return numbers | {name: column.astype(object) for name, column in words.items()}

    def table(self, numbers: Numbers, changes: pd.Index) -> pd.DataFrame:
        """A row for each change and parameter."""
        shape, index = numbers["mcse"].shape, changes
        if self.parameters is not None:
            outer = changes if changes.nlevels > 1 else pd.MultiIndex.from_arrays([changes])
            codes = [np.repeat(level, shape[1]) for level in outer.codes]
            codes.append(np.tile(np.arange(shape[1]), shape[0]))
            names = [*changes.names, self.parameters.name]
            index = pd.MultiIndex([*outer.levels, self.parameters], codes, names=names)
        columns = {name: np.broadcast_to(x, shape).ravel() for name, x in numbers.items()}
        return pd.DataFrame(columns, index)

    def require_computable(self, names: Collection[str]) -> None:
        """Refuse variables of ``draws`` that are not what the model computes from each draw."""
        derived = sorted(set(names).difference(self.fitted.density.free))
        if unknown := [x for x in derived if not self.holds(x, self._computed, _RECOMPUTED)]:
            raise UnsupportedModelError(
                f"The model does not compute {listed(unknown)} as the trace holds it, so it cannot "
                "follow draws that move. Make it a Deterministic, or compute it inside the loss."
            )

    @cached_property
    def _computed(self) -> xr.Dataset:
        return posterior_of(self.fitted, self.fitted.model, self.fitted.verified_points, True)

    def holds(self, name: str, again: xr.Dataset, tolerance: float) -> bool:
        """Whether a variable of ``draws`` is as in ``again``, up to a share of its size."""
        draws, old, new = self.draws, self.draws.data[name], again.get(name)
        if new is None or dict(old.sizes) != dict(new.sizes):
            return False
        pair = (old.reindex_like(new).transpose(*new.dims), new)
        stored, computed = (draws.matrix(x)[draws.flat_weights > 0] for x in pair)
        size = np.nan_to_num(np.abs(computed), posinf=0).mean()
        return np.allclose(stored, computed, tolerance, tolerance * size)


class Estimates(Subject):
    """The posterior means of the variables that `select` names."""

    def select(self, var_names: Names | None, left_out: Collection[str]) -> None:
        """By default, all that the trace holds of the model's variables, but those ``left_out``."""
        fitted = self.fitted
        if var_names is None:
            known = set(fitted.model.named_vars).difference(left_out)
            var_names = [str(name) for name in fitted.draws.data if name in known]
        self.draws = Draws.of(self.trace, var_names=var_names, sample_dims=fitted.draws.sample_dims)
        self.names = [str(name) for name in self.draws.data]
        self.following: Collection[str] = ()  # Variables whose own formula a change alters.
        means = [self.draws.mean(array) for array in self.draws.data.values()]
        self._mean, self._sd = (
            np.hstack([x[key].values.ravel() for x in means]) for key in ("mean", "sd")
        )
        labels = [row_labels(name, x["mean"]) for name, x in zip(self.names, means, strict=True)]
        self.parameters = pd.Index([label for part in labels for label in part], name="parameter")
        self.columns = self._columns(self.draws)

    def blank(self, changes: int) -> Numbers:
        shape = (changes, len(self._mean))
        require_room(
            10 * changes * shape[1], "The table", "Choose fewer variables with `var_names`."
        )
        return {name: np.full(shape, np.nan) for name in ("estimate", "mcse", "shift")}

    def under(self, weights: Weights) -> Numbers:
        return self._numbers(replace(self.draws, importance=weights), self.columns)

    def _after(self, changed: WeightedTrace, moved: bool) -> Numbers:
        if not (moved or self.following):
            return self.under(changed._weights)
        self.require_computable(self.names)
        draws = Draws.of(changed, var_names=self.names)
        return self._numbers(draws, self._columns(draws))

    def _columns(self, draws: Draws) -> np.ndarray:
        """Shaped (parameters, draws), in the order of the labels of the trace as it was given."""
        arrays = [
            draws.data[name]
            .reindex(self.draws.indexes([*like.indexes.keys() & like.dims]))
            .transpose(*like.dims)
            for name, like in self.draws.data.items()
        ]
        return np.ascontiguousarray(np.hstack([*map(draws.matrix, arrays)]).T, float)

    def _numbers(self, draws: Draws, columns: np.ndarray) -> Numbers:
        shape = [draws.data.sizes[dim] for dim in draws.sample_dims]
        array = xr.DataArray(columns.reshape(-1, *shape), dims=("parameter", *draws.sample_dims))
        means = draws.mean(array)
        estimate, mcse = (means[key].values.reshape(-1, len(columns)) for key in ("mean", "mcse"))
        shift = (estimate - self._mean) / np.where(self._sd > 0, self._sd, np.inf)
        return {"estimate": estimate, "mcse": mcse, "shift": shift}
