"""The changed model, and the few terms by which its log density differs from the sampled one's."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
from pytensor.tensor import TensorType, TensorVariable

from pymc_decide._display.messages import listed
from pymc_decide._model.adapters.bambi import bambi_priors
from pymc_decide._model.adapters.labelled import plain_priors
from pymc_decide._model.density.logp import Density, density_of
from pymc_decide._model.evaluate.batch import Points, count, evenly_spaced, take
from pymc_decide._model.fitted import FittedModel, resolve_model
from pymc_decide._model.new_data.resize import GRAPH_ERRORS
from pymc_decide._model.reordering import SAME_ORDER, Reordering
from pymc_decide._model.support import Terms
from pymc_decide._model.transform.add_rows import add_rows
from pymc_decide._model.transform.drop_rows import drop_rows
from pymc_decide._model.transform.priors import with_priors
from pymc_decide._model.transform.remake import copy_model
from pymc_decide._model.transform.rows import BY_HAND, RowTerms
from pymc_decide._typing import DataLike
from pymc_decide.errors import DecideError, InputError, ModelMismatchError, UnsupportedModelError

# With fewer observations, evaluating them all costs less than building a model of a few.
FEW_ROWS = 500
CANCELLED = 1e6  # a sum this much smaller than one of its terms has lost digits that matter
TRIAL_DRAWS = 8  # enough to expose a model that cannot be evaluated on other rows


@dataclass(frozen=True)
class Difference:
    """The new log density is the old one plus the ``gained`` terms, less the ``lost`` ones."""

    old: Density
    model: pm.Model
    gained: Terms
    lost: Terms
    terms: frozenset[str]  # the names of the terms that differ
    order: Reordering  # points are given in the old model's order

    def log_density(self, points: Points) -> np.ndarray:
        """The changed model's, from sums of terms that are compiled already if that is cheap."""
        if any(density is self.old and {*names} - {*self.old.free} for density, names in self.lost):
            return self._by_its_terms(points)
        old = self.old.total(points)
        with np.errstate(invalid="ignore"):
            values = old + self.log_ratios(points)
        if (inexact := ~(np.abs(old) < CANCELLED * (1 + np.abs(values)))).any():
            values[inexact] = self._by_its_terms(take(points, np.flatnonzero(inexact)))
        return values

    def _by_its_terms(self, points: Points) -> np.ndarray:
        new = density_of(self.model)
        same = [name for name in self.old.terms if name not in self.terms]
        changed = [name for name in new.terms if name in self.terms]
        with np.errstate(invalid="ignore"):
            return self.old.total(points, same) + new.total(self.order.to_new(points), changed)

    def log_ratios(
        self, points: Points, advance: Callable[[int], None] | None = None
    ) -> np.ndarray:
        gained, lost = (
            sum((density.total(at, names, advance) for density, names in side), np.zeros(1))
            for side, at in ((self.gained, self.order.to_new(points)), (self.lost, points))
        )
        with np.errstate(invalid="ignore"):
            return np.broadcast_to(gained - lost, count(points))

    @property
    def passes(self) -> int:
        """How many times `log_ratios` goes through the draws."""
        return sum(bool(names) for _, names in (*self.gained, *self.lost))

    @property
    def variables(self) -> list[str]:
        """The free variables that the change touches directly."""
        sides = (*self.gained, *self.lost)
        return list({name: None for density, names in sides for name in density.parents(names)})


def change_model(
    fitted: FittedModel,
    *,
    priors: Mapping[str, TensorVariable] | None,
    add: DataLike | None,
    drop: Mapping[str, Hashable | Iterable[Hashable]] | None,
    new_model: pm.Model | None,
) -> Difference:
    """Start from ``new_model`` or the model, then drop rows, add rows and replace priors."""
    model, points = fitted.model, fitted.verified_points
    start = model if new_model is None else resolve_model(new_model)
    _require_same_variables(model, start)
    order = SAME_ORDER if start is model else Reordering.between(model, start, points)
    if drop is not None and not isinstance(drop, Mapping):
        raise InputError(
            f"`drop` is of type {type(drop).__name__}, but must map a dimension to the labels to "
            "leave out, as in {'row': [3, 17]}."
        )
    plain = all(isinstance(variable.type, TensorType) for variable in start.named_vars.values())
    if not plain and (priors or drop or add is not None):
        raise UnsupportedModelError(
            "`priors`, `add` and `drop` cannot edit a model with sparse data, or with a "
            "`CustomDist` or a transform of your own in `pymc.dims`. "
            "Build the changed model, and pass it as `new_model=`."
        )
    changed, steps = start, []
    for dim, labels in (drop or {}).items():
        changed, terms = drop_rows(changed, dim, labels)
        steps.append((terms, False))
    if add is not None:
        changed, terms = add_rows(changed, add)
        steps.append((terms, True))
    if priors is not None:
        changed = with_priors(changed, bambi_priors(changed, plain_priors(changed, priors)))
    # Always a copy, so that later changes to the user's models cannot reach the result.
    changed = copy_model(start) if changed is start else changed
    if not steps:
        return _by_terms(fitted.density, changed, order)

    sums = [(terms, is_added) for terms, is_added in steps if terms and terms.size >= FEW_ROWS]
    try:
        difference = _by_terms(fitted.density, changed, order)
        if start is model and len(sums) == len(steps):
            difference = _by_rows(difference, sums)
        difference.log_ratios(take(points, evenly_spaced(count(points), TRIAL_DRAWS)))
    except DecideError:
        raise
    except GRAPH_ERRORS as error:
        raise UnsupportedModelError(
            f"The model cannot be evaluated on other rows: {str(error).splitlines()[0]}. {BY_HAND}"
        ) from error
    return difference


def _by_terms(old: Density, changed: pm.Model, order: Reordering) -> Difference:
    new = density_of(changed)
    same = {name for name in old.terms if name in new.terms and old.agrees(new, name)}
    same = {name for name in same if order.places.keys().isdisjoint(old.parents([name]))}
    gained = [name for name in new.terms if name not in same]
    lost = [name for name in old.terms if name not in same]
    return Difference(old, changed, [(new, gained)], [(old, lost)], frozenset(gained + lost), order)


def _by_rows(difference: Difference, steps: list[tuple[RowTerms, bool]]) -> Difference:
    """The same difference, from models of the added and of the dropped rows alone."""
    by_row = {name for terms, _ in steps for name in terms.names}
    gained, lost = (
        [(density, [name for name in names if name not in by_row]) for density, names in side]
        for side in (difference.gained, difference.lost)
    )
    for terms, is_added in steps:
        (gained if is_added else lost).append((density_of(terms.model()), terms.names))
    return replace(difference, gained=gained, lost=lost)


def _require_same_variables(model: pm.Model, other: pm.Model) -> None:
    ours, theirs = (
        {rv.name: rv.dtype.startswith("float") for rv in m.free_RVs} for m in (model, other)
    )
    if differing := sorted({name for name, _ in ours.items() ^ theirs.items()}):
        raise ModelMismatchError(
            f"`new_model` must have the same free variables as the model, each as discrete or "
            f"continuous as before, but they differ in {listed(differing)}. Sample `new_model`."
        )
