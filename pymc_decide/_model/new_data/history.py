"""The values that a model's variables had in the fit, and the steps that need them beside new ones.

Those are lags, running sums and covariances.
"""

from collections.abc import Callable, Mapping

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_decide._model.axes.coupling import require_no_gap
from pymc_decide._model.axes.inference import Axis, source_of
from pymc_decide._model.axes.rules import RANDOM, Mixing
from pymc_decide._model.axes.series import as_times
from pymc_decide._model.dims import in_model_order
from pymc_decide._model.evaluate.constants import is_array, value_of
from pymc_decide._model.new_data.change import NewData
from pymc_decide._model.new_data.rebuild import Rebuilder


class AsFitted:
    """Remakes variables at the fitted data, with the observed values in place of outcomes.

    ``draw_of`` gives a free variable, with its fitted entries in their order. ``missing`` is as
    from `unsplit`.
    """

    def __init__(
        self, new: NewData, draw_of: Callable[[str], Variable], missing: Mapping[str, np.ndarray]
    ) -> None:
        self.new, self.draw_of, self.missing, self._remake = new, draw_of, missing, new.at_fit()

    def __call__(self, variable: Variable) -> Variable:
        random = self.new.axes.model.basic_RVs
        for rv in set(ancestors([variable], blockers=random)).intersection(random):
            self._remake.substitute(rv, self._value(rv))
        return self._remake(variable)

    def observed(self, rv: Variable) -> np.ndarray:
        """An outcome's values. `pm.set_data` may have put dummies in their place since."""
        model = self.new.axes.model
        value = model.rvs_to_values[rv]
        if isinstance(source_of(value, ()), SharedVariable) and rv.name in self.new.observed_data:
            return in_model_order(model, self.new.observed_data[rv.name]).astype(rv.dtype)
        return value_of(self._remake(value))

    def _value(self, rv: Variable) -> Variable:
        if rv in self.new.axes.model.free_RVs:
            return self.draw_of(rv.name)
        values = pt.constant(self.observed(rv))
        if rv.name not in self.missing:
            return values
        imputed = self.draw_of(f"{rv.name}_unobserved").ravel()
        return values[self.missing[rv.name].nonzero()].set(imputed)


def leaves_of(variable: Variable, new: NewData) -> list[Variable]:
    """The arrays and the model's random variables from which a variable is computed."""
    random = new.axes.model.basic_RVs
    stops = {*random, *new.statistics.variables}
    return [x for x in ancestors([variable], blockers=stops) if is_array(x) or x in random]


def changes_only_along(axis: Axis, leaves: list[Variable], new: NewData) -> bool:
    """Whether the fitted entries, computed again beside new ones, come out as in the fit."""
    return all(
        (own := new.axes.of(x)).count(axis) <= 1
        and (axis in own or x not in new.changed)
        and new.reindexed.keys().isdisjoint(set(own) - {axis})
        for x in leaves
    )


def after_the_fitted(
    variable: Variable,
    axis: Axis,
    count: int,
    more: np.ndarray,
    rebuild: Rebuilder,
    as_fitted: AsFitted,
) -> Variable:
    """A variable over the ``count`` fitted entries, followed by the new ones at ``more``."""
    new = as_fitted.new
    extended = Rebuilder(new.appended(axis, count, len(more)))
    for x in leaves_of(variable, new):
        if axis in (own := new.axes.of(x)):
            parts = [as_fitted(x), rebuild(x).take(more, axis=own.index(axis))]
            extended.substitute(x, pt.concatenate(parts, own.index(axis)))
        elif not is_array(x):
            extended.substitute(x, as_fitted(x))
    return extended(variable)


def lagged(new: NewData, needed: set[Variable]) -> dict[Variable, Axis]:
    """What carries values from the fitted steps into later ones, where only those are asked for."""
    axes, found = new.axes, {}
    predictors = needed.intersection(ancestors(axes.model.observed_RVs))
    # After `pm.set_data`, the model's labels need not be those of the fit.
    for axis, change in () if new.replaced else new.reindexed.items():
        if not change.by_label or change.source.max() >= 0 or as_times(axis.index) is None:
            continue
        # A lag leaves the axis, as a slice or a padding does, and comes back to it further on.
        away: set[Variable] = set()
        for node in axes.nodes:
            output = node.outputs[0]
            carries = (axis, Mixing.ORDERED) in axes.mixed(node) or not away.isdisjoint(node.inputs)
            if not carries or isinstance(node.op, RANDOM) or output in new.statistics.variables:
                continue
            if axis not in axes.of(output):
                away.update(node.outputs if axes.counted(output) is None else ())
            elif (
                output in predictors
                and axes.of(output).count(axis) == 1
                and changes_only_along(axis, leaves_of(output, new), new)
            ):
                require_no_gap(axis.index, change.labels, axis)
                found[output] = axis
    return found
