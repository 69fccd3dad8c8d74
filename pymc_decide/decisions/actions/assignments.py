"""An alternative for each label. Here a point holds their positions among the alternatives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._draws.labels import positions
from pymc_decide.decisions.actions.finite import Alternatives, label_of
from pymc_decide.decisions.actions.items import labelled
from pymc_decide.decisions.actions.region import Region, Rows
from pymc_decide.errors import LabelError


@dataclass(frozen=True, eq=False)
class Assignments(Region):
    """``costs`` are (budgets, alternatives, labels), and ``matrix`` only gives their size."""

    alternatives: Alternatives = field(kw_only=True)
    costs: np.ndarray = field(kw_only=True)
    allowed: np.ndarray = field(kw_only=True)  # by alternative and label
    kind = "segments"

    @classmethod
    def of(cls, alternatives: Alternatives, labels: pd.Index) -> Self:
        shape = len(alternatives.labels), len(labels)
        lower, upper = np.outer([0, shape[0] - 1], np.ones(shape[1]))
        box = Region.box(lower, upper, True, {labels.name: labels})
        costs, allowed = np.empty((0, *shape)), np.ones(shape, dtype=bool)
        return cls(**vars(box), alternatives=alternatives, costs=costs, allowed=allowed)

    @property
    def constrained(self) -> bool:
        return bool(len(self.matrix)) or not self.allowed.all()

    def argument(self, point: np.ndarray) -> xr.DataArray:
        return labelled(self.alternatives.labels.to_numpy()[point.astype(int)], self.axes)

    def describe(self, point: np.ndarray) -> str:
        return self._listed([self.alternatives.describe(x[None]) for x in point[:8].astype(int)])

    def locate(self, action: Any, what: str) -> np.ndarray:
        """One alternative for all, or one for each label."""
        ((dim, labels),), names = self.axes.items(), self.alternatives.labels
        if isinstance(action, xr.DataArray) and action.dims == (dim,):
            action = action.to_series()
        if isinstance(action, Mapping) and label_of(action) not in names:
            action = pd.Series(action)
        if not isinstance(action, pd.Series):
            return np.full(self.width, float(self.alternatives.locate(action, what)[0]))
        codes, given = pd.factorize(action.iloc[positions(action.index, labels, dim, what)])
        if (codes < 0).any():
            raise LabelError(f"{what} has gaps. Name an alternative for each label of {dim!r}.")
        return np.array([self.alternatives.locate(x, what)[0] for x in given], dtype=float)[codes]

    def feasible(self, points: np.ndarray) -> np.ndarray:
        return super().feasible(points) & self._at(self.allowed, points).all(axis=-1)

    def spent(self, points: np.ndarray) -> np.ndarray:
        return self._at(self.costs, points).sum(axis=-1).T

    def _scale(self, points: np.ndarray) -> np.ndarray:
        return np.abs(self._at(self.costs, points)).sum(axis=-1).T

    def spent_beyond(self, grid: np.ndarray, base: np.ndarray, rows: Rows) -> np.ndarray:
        return self._at(self.costs[rows], grid) - self._at(self.costs[rows], base[None])

    def spent_by_item(self, point: np.ndarray) -> np.ndarray:
        return self._at(self.costs, point)

    def permitted(self, grid: np.ndarray) -> np.ndarray:
        return np.sort(np.where(self._at(self.allowed, grid), grid, self.allowed.argmax(0)), axis=0)

    def tightened(self) -> Self:
        return self

    def _at(self, table: np.ndarray, points: np.ndarray) -> np.ndarray:
        return table[..., points.astype(int), np.arange(self.width)]
