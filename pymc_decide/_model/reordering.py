"""Values of free variables, between two models that list their labels in different orders."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import xarray as xr

from pymc_decide._draws.draws import Draws
from pymc_decide._model.dims import free_points, labelled
from pymc_decide._model.evaluate.batch import Points


@dataclass(frozen=True)
class Reordering:
    """For each variable whose order differs: its elements' old ``places``, and the inverse."""

    places: dict[str, np.ndarray]
    inverse: dict[str, np.ndarray]

    @classmethod
    def between(cls, old: pm.Model, new: pm.Model, points: Points) -> "Reordering":
        """Refuses models whose free variables differ in dimensions or labels."""
        shapes = {name: values.shape[1:] for name, values in points.items()}
        counted = {name: np.arange(np.prod(s, dtype=int)).reshape(s) for name, s in shapes.items()}
        one_draw = xr.Dataset({name: labelled(old, name, x) for name, x in counted.items()})
        matched = free_points(Draws.of(one_draw.expand_dims(chain=1, draw=1)), new)
        places = {name: matched[name][0].astype(int) for name in counted}
        places = {name: x for name, x in places.items() if not np.array_equal(x, counted[name])}
        return cls(places, {n: x.argsort(axis=None).reshape(shapes[n]) for n, x in places.items()})

    def to_new(self, points: Points) -> Points:
        return _taken(points, self.places)

    def to_old(self, points: Points) -> Points:
        return _taken(points, self.inverse)


def _taken(points: Points, places: dict[str, np.ndarray]) -> Points:
    moved = {n: points[n].reshape(len(points[n]), -1)[:, x] for n, x in places.items()}
    return {**points, **moved}


SAME_ORDER = Reordering({}, {})
