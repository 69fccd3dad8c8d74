"""A finite set of actions. Here a point holds one position in the set."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._display.messages import listed
from pymc_decide.decisions.actions.items import Indexes
from pymc_decide.decisions.actions.space import ActionSpace
from pymc_decide.errors import LabelError

_RIVALS = 3


@dataclass(frozen=True, eq=False)
class Alternatives(ActionSpace):
    """Labels, what the user's function receives for each, and which meet the constraints."""

    labels: pd.Index
    values: list[Any]
    allowed: np.ndarray
    named: bool = False
    axes: Indexes = field(default_factory=dict)
    kind = "alternatives"

    @property
    def points(self) -> np.ndarray:
        return np.flatnonzero(self.allowed)[:, None]

    @property
    def first_point(self) -> np.ndarray:
        return self.points[0]

    @property
    def numeric(self) -> bool:
        return set(map(type, self.values)) <= {int, float}

    def argument(self, point: np.ndarray) -> Any:
        return self.values[point[0]]

    def action(self, point: np.ndarray) -> Any:
        """The key for a dict of alternatives, and otherwise the alternative itself."""
        return self.labels[point].tolist()[0] if self.named else self.argument(point)

    def labels_of(self, points: np.ndarray) -> pd.Index:
        return self.labels[points[:, 0]]

    def describe(self, point: np.ndarray) -> str:
        return repr(self.labels[point].tolist()[0])

    def feasible(self, points: np.ndarray) -> np.ndarray:
        return self.allowed[points[:, 0]]

    def all_points(self, limit: float) -> np.ndarray | None:
        return self.points if self.allowed.sum() <= limit else None

    def scattered(self, reach: float) -> np.ndarray:
        return self.points[np.linspace(0, len(self.points) - 1, 4).astype(int)[1:]]

    def rivals(self, point: np.ndarray, scores: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        score = np.where(self.points[:, 0] == point[0], np.inf, scores(self.points))
        return self.points[np.argsort(score)[: min(_RIVALS, np.isfinite(score).sum())]]

    def locate(self, action: Any, what: str) -> np.ndarray:
        label = label_of(action)
        if label in self.labels and isinstance(place := self.labels.get_loc(label), Integral):
            return np.array([place])
        for position, value in enumerate(self.values):
            if value is action or (isinstance(value, np.ndarray) and np.array_equal(value, action)):
                return np.array([position])
        raise LabelError(
            f"{what} is {label!r}, which is not among the actions: {listed(self.labels)}. "
            "Name one of them, or add it to `actions`."
        )


def label_of(value: Any) -> Hashable:
    """A hashable stand-in for an alternative, to head its row of a table."""
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray | xr.DataArray | pd.Series):
        value = np.asarray(value).tolist()
    if callable(value) and getattr(value, "__name__", "<lambda>") != "<lambda>":
        return value.__name__
    try:
        hash(value)
    except TypeError:
        return repr(value)
    return value
