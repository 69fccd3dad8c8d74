"""Between the natural values of the free variables and one flat unconstrained vector."""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property

import numpy as np
import pymc as pm
from pymc.logprob.transforms import CircularTransform
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.basic import Variable

from pymc_decide._model.density.layout import Layout
from pymc_decide._model.evaluate.batch import BatchFunction, Points, count, take

ROUNDING = 1e-5  # of the largest value: as far as float32 can have moved a tied variable


class Unconstrained:
    """The sampler's scale. Get it as ``density_of(model).space``.

    ``names`` are the variables in the flat vector, in order. Discrete variables and angles have
    no unconstrained scale: they stay out of it and keep their values. ``graphs`` holds the
    symbolic unconstrained value of each variable that has a transform. Variables on which no
    other depends can be left out as ``without``.
    """

    def __init__(
        self, model: pm.Model, values: Mapping[Variable, Variable], without: Collection[str] = ()
    ) -> None:
        free = [rv for rv in model.free_RVs if rv.name not in without]
        self._values, transforms = dict(values), model.rvs_to_transforms
        self._inputs = {rv.name: values[rv] for rv in free}
        moving = [
            rv
            for rv in free
            if rv.dtype.startswith("float") and not isinstance(transforms[rv], CircularTransform)
        ]
        self.names = [rv.name for rv in moving]
        self._transforms = {rv: transforms[rv] for rv in moving if transforms[rv] is not None}
        forward = [t.forward(values[rv], *rv.owner.inputs) for rv, t in self._transforms.items()]
        forward = replace_rvs_by_values(forward, rvs_to_values=values) if forward else []
        self.graphs = {rv.name: x for rv, x in zip(self._transforms, forward, strict=True)}
        self._unconstrained = {rv: self.graphs[rv.name].type() for rv in self._transforms}

    def forward(self, points: Points) -> dict[str, np.ndarray]:
        """Each free variable on the unconstrained scale."""
        return self._apply(self._forward, points) if self.graphs else dict(points)

    def backward(self, unconstrained: Points) -> dict[str, np.ndarray]:
        """The inverse of ``forward``."""
        return self._apply(self._backward, unconstrained) if self.graphs else dict(unconstrained)

    def log_jacobian(self, points: Points) -> np.ndarray:
        """log |d natural / d unconstrained| at unconstrained points: the sampler adds it."""
        return self._log_jacobian(points)[0] if self.graphs else np.zeros(count(points))

    def snap(self, points: Points) -> dict[str, np.ndarray]:
        """Restore constraints, such as a sum of zero, that rounding to float32 has broken."""
        result = dict(points)
        first = self.forward(take(points, slice(1)))
        if tied := [name for name in self.names if first[name].size < points[name][0].size]:
            snapped = self.backward(self.forward(points))
            for name in tied:
                rounding = ROUNDING * np.abs(points[name]).max()
                close = np.abs(snapped[name] - points[name]) <= rounding
                result[name] = np.where(close, snapped[name], points[name])
        return result

    def _apply(self, function: BatchFunction, points: Points) -> dict[str, np.ndarray]:
        return dict(points) | dict(zip(self.graphs, function(points), strict=True))

    @cached_property
    def _forward(self) -> BatchFunction:
        return BatchFunction(self._inputs, list(self.graphs.values()))

    @cached_property
    def _backward(self) -> BatchFunction:
        return self._from_unconstrained(list(self._transforms))

    @cached_property
    def _log_jacobian(self) -> BatchFunction:
        terms = [
            transform.log_jac_det(self._unconstrained[rv], *rv.owner.inputs).sum()
            for rv, transform in self._transforms.items()
        ]
        return self._from_unconstrained([sum(terms[1:], terms[0])])

    def _from_unconstrained(self, graphs: list[Variable]) -> BatchFunction:
        outputs = replace_rvs_by_values(
            graphs,
            rvs_to_values=self._values | self._unconstrained,
            rvs_to_transforms=dict.fromkeys(self._values) | self._transforms,
        )
        inputs = {rv.name: value for rv, value in self._unconstrained.items()}
        return BatchFunction(self._inputs | inputs, outputs)


class FlatDraws:
    """Draws as ``values`` of shape (draws, dimension) on the unconstrained scale.

    ``owners`` names the variable of each column. The methods take other positions, ``flat``, at
    which the variables that stay out of the vector keep their values of the draws ``index``.
    """

    def __init__(self, space: Unconstrained, points: Points) -> None:
        self._space, self._points = space, space.forward(points)
        self._layout = Layout({name: self._points[name].shape[1:] for name in space.names})
        self.values = self._layout.join(self._points, count(points))
        self.owners = self._layout.owners

    def log_jacobian(self) -> np.ndarray:
        return self._space.log_jacobian(self._points)

    def natural(self, flat: np.ndarray, index: np.ndarray) -> Points:
        points = self._space.backward(self._at(flat, index))
        return {name: points[name] for name in self._points}

    def logp(
        self, flat: np.ndarray, index: np.ndarray, log_target: Callable[[Points], np.ndarray]
    ) -> np.ndarray:
        """A log density of natural values, carried to this scale; -inf where it is not finite."""
        with np.errstate(invalid="ignore"):
            logp = log_target(self.natural(flat, index))
            logp = logp + self._space.log_jacobian(self._at(flat, index))
        return np.where(np.isfinite(logp), logp, -np.inf)

    def _at(self, flat: np.ndarray, index: np.ndarray) -> Points:
        others = {name: x for name, x in self._points.items() if name not in self._layout.shapes}
        return take(others, index) | self._layout.split(flat)
