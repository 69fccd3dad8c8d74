"""What every set of actions offers. Searches handle an action as a *point*: a row of numbers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from pymc_decide.decisions.actions.items import Indexes, combined, shape_of

Kind = Literal["alternatives", "quantity", "items", "segments"]


class ActionSpace(ABC):
    """Listed alternatives, one quantity, or a quantity for each of ``items``."""

    axes: Indexes  # the labels along each dimension of the action

    @property
    @abstractmethod
    def kind(self) -> Kind: ...

    @cached_property
    def items(self) -> pd.Index | None:
        return combined(self.axes)

    @cached_property
    def width(self) -> int:
        """The length of a point."""
        return math.prod(shape_of(self.axes))

    @abstractmethod
    def argument(self, point: np.ndarray) -> Any:
        """What the user's function receives."""

    def action(self, point: np.ndarray) -> Any:
        """What the result reports."""
        return self.argument(point)

    @abstractmethod
    def labels_of(self, points: np.ndarray) -> pd.Index:
        """Labels for a table with a row for each point; not for quantities by item."""

    @abstractmethod
    def describe(self, point: np.ndarray) -> str: ...

    @abstractmethod
    def locate(self, action: Any, what: str) -> np.ndarray:
        """The point for an action that the user names. It need not meet the constraints."""

    @abstractmethod
    def feasible(self, points: np.ndarray) -> np.ndarray:
        """Whether each point, taken to be within the bounds, meets the constraints."""

    @abstractmethod
    def all_points(self, limit: float) -> np.ndarray | None:
        """Every feasible point, or None if there are more than ``limit``."""

    @property
    @abstractmethod
    def first_point(self) -> np.ndarray:
        """A point at which to call the function before anything is known of it."""

    @abstractmethod
    def scattered(self, reach: float) -> np.ndarray:
        """A few points far apart. An unbounded quantity goes no further than ``reach``."""

    @abstractmethod
    def rivals(self, point: np.ndarray, scores: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A few points that come nearest to the best one."""

    @property
    def numeric(self) -> bool:
        """Whether every `argument` is a number or array of one type, as a record needs."""
        return True
