"""Whether the entries of an axis can change, given how the model combines them.

If ``effect = raw - raw.mean()`` or ``level = steps.cumsum()``, each entry depends on the others,
and a known label would not keep its effect among other labels.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc
from pytensor.tensor.extra_ops import CumOp

from pymc_decide._display.messages import listed
from pymc_decide._model.axes.inference import Axes, Axis, value_nodes
from pymc_decide._model.axes.rules import RANDOM, Mixing, summand
from pymc_decide._model.axes.series import steps_ahead
from pymc_decide.errors import LabelError, UnsupportedModelError

USE_CONDITIONAL = (
    "For a Gaussian process, compute the covariance from inputs in `pm.Data` and change only "
    "those, or add its `gp.conditional` to the model and name that in the `var_names` of `predict`"
)
_WAY_FORWARD = {
    Mixing.ORDERED: "Pass all fitted entries in their order, followed by the new ones, and select "
    "from the result; or pass `same_rows=True` if these are the fitted rows",
    Mixing.SERIES: "Give labels that follow the fitted ones in `coords`, to continue it",
    Mixing.JOINT: "Keep this dimension as it was fitted, or do that step outside the model",
    Mixing.UNKNOWN: "Write the step with PyTensor's own operations (in the `dist` or `logp` of a "
    "`CustomDist`), or apply it to one entry at a time with `pt.vectorize`",
    Mixing.SAMPLER: "Give the `CustomDist` its `logp`, or write it with `dist`",
}


@dataclass(frozen=True)
class Reindexing:
    """The new entries of an axis."""

    labels: pd.Index
    source: np.ndarray  # where each entry was when the model was fitted; -1 if it is new
    fitted_length: int
    by_label: bool  # False where the labels merely number the rows

    @property
    def extends(self) -> bool:
        """Whether all fitted entries come first, in their order."""
        return np.array_equal(self.source[: self.fitted_length], np.arange(self.fitted_length))

    @property
    def permutes(self) -> bool:
        return np.array_equal(np.sort(self.source), np.arange(self.fitted_length))


def require_no_gap(fitted: pd.Index, later: pd.Index, axis: Axis) -> None:
    """Refuse labels that are not the very next steps after the fitted ones."""
    skips = steps_ahead(fitted, later, axis.name) != np.arange(1, len(later) + 1)
    if skips.any():
        raise LabelError(
            f"The model carries values from one entry of {axis.name!r} to the next, but the "
            f"labels skip a step before {listed(later[skips][:1])}. Give every step, in order."
        )


def refusal(axes: Axes, node: Apply, axis: Axis, how: Mixing) -> UnsupportedModelError:
    name = next((output.name for output in node.outputs if output.name), None)
    step = f"{name!r} ({node.op})" if name else f"A step of the model ({node.op})"
    advice = _WAY_FORWARD.get(how, "Keep this dimension as it was fitted")
    if any(axes.of(x).count(axis) > 1 for x in node.inputs):
        advice += f". {USE_CONDITIONAL}"
    return UnsupportedModelError(
        f"{step} {how.value} along {axis.name!r}, so the fitted draws do not apply to other "
        f"entries of it. {advice}."
    )


def terms_add_up(axes: Axes, axis: Axis) -> bool:
    """Whether the log density is known to be a sum of one term for each entry, and a constant."""
    model = axes.model
    values = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    return not any(
        any(
            axis is other for other, _ in (*axes.mixed(n), *axes.looked_up(n), *axes.counts_used(n))
        )
        or any(axes.of(output).count(axis) > 1 for output in n.outputs)
        for n in value_nodes([*model.basic_RVs, *values, *map(summand, model.potentials)])
    )


class MixingCheck:
    """Refuses a node that would give an entry another meaning once its axis is reindexed."""

    def __init__(self, axes: Axes, reindexed: dict[Axis, Reindexing]) -> None:
        self._axes, self.reindexed = axes, dict(reindexed)
        self._before_outcomes = set(ancestors(axes.model.observed_RVs))
        self._after_outcomes = axes.downstream(axes.model.observed_RVs)

    def check(self, node: Apply, kept: Collection[tuple[Apply, Variable]]) -> None:
        """``kept`` are the uses of a length that keep its fitted value."""
        axes = self._axes
        counts = [(a, Mixing.ORDERED) for a, n in axes.counts_used(node) if (node, n) not in kept]
        for axis, how in (*axes.mixed(node), *counts):
            if axis in self.reindexed and not self._harmless(node, axis, how):
                raise refusal(self._axes, node, axis, how)
        if not isinstance(node.op, (*RANDOM, Alloc)):
            given = {axis for item in node.inputs for axis in axes.of(item)}
            for axis in self.reindexed.keys() & set(axes.of(node.outputs[0])) - given:
                self._check_origin(node, axis)

    def _check_origin(self, node: Apply, axis: Axis) -> None:
        """A node that lays entries out by position knows nothing of new rows or labels."""
        before = {
            other
            for item in ancestors(node.inputs)
            for other in (*self._axes.of(item), *(self._axes.counted(item) or ()))
        }
        grows = self.reindexed[axis].extends and not before.isdisjoint(self.reindexed)
        if axis not in before and not grows:
            raise refusal(self._axes, node, axis, Mixing.POSITIONAL)

    def check_lookup(self, node: Apply, axis: Axis) -> None:
        """An index that is computed cannot follow its labels, so they must stay in place."""
        if axis in self.reindexed and not self.reindexed[axis].extends:
            raise refusal(self._axes, node, axis, Mixing.ORDERED)

    def _harmless(self, node: Apply, axis: Axis, how: Mixing) -> bool:
        change, output = self.reindexed[axis], node.outputs[0]
        is_summary = axis.upstream.isdisjoint(node.outputs)
        # A summary, such as total demand, is meant to cover the new entries.
        if not (output in self._before_outcomes or isinstance(node.op, RANDOM)) and (
            is_summary or output in self._after_outcomes
        ):
            return True
        if isinstance(node.op, pm.MvNormal) and node.outputs[-1] not in self._before_outcomes:
            # As a `gp.conditional`: nothing was fitted to it, and it follows its parameters.
            return True
        if how is Mixing.SYMMETRIC:
            return change.permutes or (is_summary and output not in self._axes.random)
        if how is not Mixing.ORDERED or not change.extends:
            return False
        steps = axis.is_row or axis.is_time or isinstance(node.op, CumOp | Scan)
        if steps and change.by_label and len(later := change.labels[change.fitted_length :]):
            require_no_gap(change.labels[: change.fitted_length], later, axis)
        return True
