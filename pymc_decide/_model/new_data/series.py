"""A random walk or an AR, continued from its last states: its later steps and their density."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op

from pymc_decide._display.messages import listed
from pymc_decide._model.axes.coupling import Reindexing
from pymc_decide._model.axes.series import order_of, steps_ahead, steps_place, time_position
from pymc_decide._model.new_data.reindexing import is_counting
from pymc_decide._model.new_data.resize import with_size
from pymc_decide.errors import InputError, LabelError


@dataclass(frozen=True)
class Series:
    """The rule by which a series goes on. ``time`` counts from the last axis."""

    op: Op
    parameters: list[Variable]
    time: int

    @classmethod
    def of(cls, rv: Variable, remake: Callable[[Variable], Variable] = lambda x: x) -> "Series":
        op, position = rv.owner.op, time_position(rv)
        assert position is not None
        # The distribution of the first states plays no part after them.
        used = rv.owner.inputs[:2] if isinstance(op, pm.AR) else rv.owner.inputs[1:2]
        return cls(op, [remake(x) for x in used], position - rv.ndim)

    def part(self, path: Variable, index: slice | Variable) -> Variable:
        return path[(slice(None),) * (path.ndim + self.time) + (index,)]

    def continued(self, history: Variable, steps: int | Variable) -> Variable:
        """The history, followed by more steps that are drawn given it."""
        last = self.part(history, slice(-order_of(self.op), None))
        batch = tuple(history.shape)[: self.time]
        if isinstance(self.op, pm.AR):
            rho, sigma = self.parameters
            start = pm.DiracDelta.dist(last)
            options = {"ar_order": self.op.ar_order, "constant_term": self.op.constant_term}
            path = pm.AR.rv_op(rho, sigma, start, pt.as_tensor(steps), **options, size=batch)
            later = path[..., self.op.ar_order :]
        else:
            innovations = with_size(self.parameters[0], (steps, *batch))
            later = last + pt.moveaxis(innovations, 0, self.time).cumsum(self.time)
        return pt.concatenate([history, later], axis=history.ndim + self.time)


def continued(rv: Variable, history: Variable) -> Variable:
    """A series at its full length, given its first entries."""
    series, op = Series.of(rv), rv.owner.op
    length = rv.owner.inputs[steps_place(op)] + order_of(op)
    return series.continued(history, length - history.shape[series.time])


def places_in_series(
    history: pd.Index, change: Reindexing, dim: str, *, numbered: bool
) -> np.ndarray:
    """Where each label is, counted from the start of the history. ``numbered`` rows just follow."""
    unseen = change.source < 0
    labels, steps = change.labels[unseen], np.arange(1, unseen.sum() + 1)
    if not numbered:
        steps = steps_ahead(history, labels, dim)
    elif (
        {history.dtype.kind, labels.dtype.kind} <= {"i", "u"}
        and not is_counting(change.labels)
        and labels.min() > history.max()
        and not np.array_equal(steps_ahead(history, labels, dim), steps)
    ):
        raise LabelError(
            f"The rows are numbered {listed(labels)}, which may be steps of {dim!r} after a gap, "
            f"or just row numbers. Say which steps they are with `coords={{{dim!r}: [...]}}`."
        )
    places = change.source.copy()
    places[unseen] = len(history) - 1 + steps
    return places


@dataclass(frozen=True)
class Forecast:
    """A series whose ``history`` is ``known`` steps long, at some ``places`` in or after that."""

    series: Series
    history: Variable
    known: int
    places: np.ndarray

    def path(self) -> Variable:
        """The history, and every step up to the last place, whether or not it is asked for."""
        return self.series.continued(self.history, int(self.places.max()) + 1 - self.known)

    def draw(self) -> Variable:
        return self.series.part(self.path(), self.places)

    def needs_path(self, name: str, *, joint: bool) -> bool:
        """Whether the density of the places depends on steps that have to be drawn."""
        if self.places.min() < self.known:
            raise InputError(
                f"The density of {name!r} is given its fitted steps, so they cannot be scored "
                "with the later ones. Pass only the later labels and their values."
            )
        if joint and np.ptp(self.places) >= len(self.places):
            raise InputError(
                f"The steps of {name!r} that are scored together must have no gap between them. "
                "Score the steps up to the gap, or each by itself with `joint=False`."
            )
        return bool((self.places.min() if joint else self.places.max()) > self.known)

    def log_density(self, path: Variable, value: Variable, together: np.ndarray | None) -> Variable:
        """Of each step given those before it: as in ``path``, or as in the values ``together``."""
        series = self.series
        if together is not None:
            in_order = series.part(pt.constant(together.astype(path.dtype)), self.places.argsort())
            before = series.part(path, slice(int(self.places.min())))
            path = pt.concatenate([before, in_order], path.ndim + series.time)
        if isinstance(series.op, pm.AR):
            rho, sigma = series.parameters
            constant = int(series.op.constant_term)
            lags = path[..., self.places[:, None] - 1 - np.arange(series.op.ar_order)]
            mean = (lags * rho[..., None, constant:]).sum(axis=-1) + constant * rho[..., :1]
            return pm.logp(pm.Normal.dist(mean, sigma[..., None]), value, warn_rvs=False)
        steps = value - series.part(path, self.places - 1)
        size = (len(self.places), *tuple(path.shape)[: series.time])
        innovations = with_size(series.parameters[0], size)
        terms = pm.logp(innovations, pt.moveaxis(steps, series.time, -path.ndim), warn_rvs=False)
        return pt.moveaxis(terms, -len(size), -1)
