"""Gaussian processes at new inputs: their conditional, given the values at the fitted ones.

PyMC keeps no record of a GP in the model. It shows as a multivariate normal, or as a Cholesky
factor times standard normals, whose covariance is computed from inputs for each entry.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import AllocDiag, Eye
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot

from pymc_decide._draws.limits import require_room
from pymc_decide._model.axes.inference import Axes, Axis, source_of
from pymc_decide._model.evaluate.constants import is_array, value_of
from pymc_decide._model.new_data.change import NewData
from pymc_decide._model.new_data.history import (
    AsFitted,
    after_the_fitted,
    changes_only_along,
    leaves_of,
)
from pymc_decide._model.new_data.population import why_not_prior
from pymc_decide._model.new_data.rebuild import Rebuilder

_LOWER_CHOLESKY = pt.linalg.cholesky(pt.matrix()).owner.op.core_op


@dataclass(frozen=True)
class Process:
    """``output`` is ``rv`` itself, or the factor of ``covariance`` times the whitened ``rv``."""

    output: Variable
    rv: Variable
    axis: Axis
    covariance: Variable
    mean: Variable | None = None

    @property
    def parameters(self) -> list[Variable]:
        return [self.covariance] if self.mean is None else [self.covariance, self.mean]


def processes_of(new: NewData) -> list[Process]:
    """The processes that the new data change, and whose conditional is known to apply."""
    return [
        process
        for node in new.axes.nodes
        for process in _read(node, new.axes)
        if _applies(process, new)
    ]


def _read(node: Apply, axes: Axes) -> Iterator[Process]:
    model, output = axes.model, node.outputs[-1]
    if isinstance(node.op, pm.MvNormal) and output in model.basic_RVs and output.ndim <= 2:
        mean, covariance = map(_unbroadcast, node.op.dist_params(node))
        if covariance.ndim == 2 and output in ancestors(model.observed_RVs):
            yield Process(output, output, axes.of(output)[-1], covariance, mean)
    elif isinstance(getattr(node.op, "core_op", node.op), Dot) and output.ndim == 2:
        factor, rv = node.inputs[0].owner, source_of(node.inputs[1], ())
        if (
            factor
            and getattr(factor.op, "core_op", None) == _LOWER_CHOLESKY
            and rv in model.free_RVs
            and isinstance(rv.owner.op, pm.Normal)
            and not any(x in axes.random for x in rv.owner.inputs[2:])
            and all((value_of(x) == n).all() for n, x in enumerate(rv.owner.inputs[2:]))
            and rv not in ancestors(model.observed_RVs, blockers=[output])
        ):
            yield Process(output, rv, axes.of(output)[0], factor.inputs[0])


def _unbroadcast(parameter: Variable) -> Variable:
    while node := parameter.owner:
        if isinstance(getattr(node.op, "scalar_op", None), ps.Second):
            parameter = node.inputs[1]
        elif isinstance(node.op, DimShuffle) and node.op.is_left_expand_dims:
            parameter = node.inputs[0]
        else:
            break
    return parameter


def _applies(process: Process, new: NewData) -> bool:
    axes, axis, rv = new.axes, process.axis, process.rv
    leaves = leaves_of(process.covariance, new)
    inputs = [x for x in leaves if axis in axes.of(x)]
    if not (inputs and all(map(is_array, inputs)) and changes_only_along(axis, [rv, *leaves], new)):
        return False
    if rv in axes.model.free_RVs and why_not_prior(axes.model, rv):
        return False
    if axis in new.reindexed and new.reindexed[axis].source.min() < 0:
        return any(isinstance(x, SharedVariable) for x in inputs)
    if axis in new.reindexed and (process.mean is None or rv in axes.model.observed_RVs):
        return True
    if any(x in new.supplied or x in new.changed for x in inputs):
        return True
    # If only the mean changes, an outcome is a process with noise, or else a replicate as usual.
    has_noise = any(isinstance(n.op, Eye | AllocDiag) for n in toposort([process.covariance]))
    return (
        process.mean is not None
        and (rv in axes.model.free_RVs or (axis.is_row and has_noise))
        and any(x in new.changed for x in leaves_of(process.mean, new))
    )


class Conditional:
    """A process at the new entries. Its parameters must already be bound in ``rebuild``."""

    def __init__(self, process: Process, rebuild: Rebuilder, as_fitted: AsFitted) -> None:
        new, axis = as_fitted.new, process.axis
        leaves = leaves_of(process.covariance, new)
        inputs = {x: new.axes.of(x).index(axis) for x in leaves if axis in new.axes.of(x)}
        (count,) = {value_of(as_fitted(x)).shape[position] for x, position in inputs.items()}
        source = new.source(axis)
        # An outcome is observed anew, with noise of its own, also at a fitted input.
        if process.rv in new.axes.model.observed_RVs or any(x in new.changed for x in inputs):
            source = np.full(len(source), -1)
        fresh = np.flatnonzero(source < 0)
        require_room(
            4 * (count + len(fresh)) ** 2,
            f"The covariance along {axis.name!r}",
            "Pass fewer rows at a time.",
        )

        covariance = after_the_fitted(process.covariance, axis, count, fresh, rebuild, as_fitted)
        factor = pt.linalg.cholesky(covariance[:count, :count])
        cross = pt.linalg.solve_triangular(factor, covariance[:count, count:], lower=True)
        if process.mean is None:
            whitened = as_fitted(process.output.owner.inputs[1])
            self._fitted = factor @ whitened
        else:
            self._fitted = pt.atleast_2d(as_fitted(process.rv) - as_fitted(process.mean)).T
            whitened = pt.linalg.solve_triangular(factor, self._fitted, lower=True)

        self._ndim = process.output.ndim
        self._mean = None if process.mean is None else rebuild(process.mean)
        self._shape = (len(fresh), prod(n or 1 for n in new.shape(process.rv)) // len(source))
        self._places = np.where(source < 0, count + (source < 0).cumsum() - 1, source)
        self._shift = cross.T @ whitened
        self._covariance = covariance[count:, count:] - cross.T @ cross
        self._variance = covariance[count:, count:].diagonal() - (cross**2).sum(axis=0)

    def draw(self) -> Variable:
        values = self._fitted
        if self._shape[0]:
            noise = pt.linalg.cholesky(self._covariance) @ pm.Normal.dist(size=self._shape)
            values = pt.concatenate([values, self._shift + noise])
        return self._as_output(values[self._places])

    def distribution(self, *, joint: bool) -> Variable:
        """Of an outcome's entries together, or of each by itself."""
        mean = self._as_output(self._shift)
        if joint:
            return pm.MvNormal.dist(mean, self._covariance)
        return pm.Normal.dist(mean, pt.sqrt(self._variance))

    def _as_output(self, columns: Variable) -> Variable:
        if self._mean is None:
            return columns
        return self._mean + (columns.T if self._ndim == 2 else columns[:, 0])
