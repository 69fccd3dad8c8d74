"""A model's graph rebuilt for new data, or a refusal where it would then be another model."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.shape import Shape

from pymc_decide._compat.graphs import indices_of
from pymc_decide._display.messages import listed
from pymc_decide._model.axes.coupling import MixingCheck
from pymc_decide._model.axes.inference import Axis, source_of, value_nodes
from pymc_decide._model.axes.positions import check_positions
from pymc_decide._model.evaluate.constants import held, is_array, value_of
from pymc_decide._model.new_data.change import NewData
from pymc_decide._model.new_data.resize import Resizer, as_data
from pymc_decide.errors import InputError, LabelError, UnsupportedModelError


class Rebuilder(Resizer):
    """Resizes for prediction: statistics keep their fitted values, and positions their labels."""

    def __init__(self, new: NewData) -> None:
        axes = new.axes
        resized = {*new.reindexed, *(axis for data in new.replaced for axis in axes.of(data))}
        # Shared, so that compiled code serves any number of rows.
        super().__init__(axes, {a: pytensor.shared(np.array(new.length(a))) for a in resized})
        self._new, self._axes, self._statistics = new, axes, new.statistics
        self.mixing = MixingCheck(axes, new.reindexed)
        # The others only lend their shape, as the `cov[..., -1]` in an MvNormal's mean does.
        observed = [axes.model.rvs_to_values[rv] for rv in axes.model.observed_RVs]
        self._by_value = set(value_nodes([*axes.model.named_vars.values(), *observed]))
        self._at_fit = new.at_fit()
        for node in axes.nodes:
            if isinstance(node.op, Shape) and None not in new.shape(node.inputs[0]):
                shape = [self._lengths.get(axis, axis.length) for axis in axes.of(node.inputs[0])]
                self.substitute(node.outputs[0], pt.as_tensor(shape, dtype="int64"))
        for dim, length in axes.model.dim_lengths.items():
            if is_array(length) and axes.named[dim] in resized:
                self.substitute(length, self._lengths[axes.named[dim]])

    def check(self, variables: Sequence[Variable], given: Collection[Variable] = ()) -> list[Apply]:
        """The nodes between what is given and the variables, unless one cannot take new entries."""
        stops = {*given, *self._remade, *self._statistics.variables}
        nodes = list(toposort(variables, blockers=stops))
        for node in reversed(nodes):
            self.mixing.check(node, self._statistics.lengths)
        return nodes

    def _prepare(self, variable: Variable) -> None:
        uses = [(node, item) for node in self.check([variable]) for item in node.inputs]
        needed = dict.fromkeys([variable, *(item for _, item in uses)])
        needed = {item: None for item in needed if item not in self._remade}
        self._refuse_stale(needed)
        for item in needed:
            if item in self._statistics.variables:
                self.substitute(item, as_data(self._carried(item, self._fitted(item)), item))
            elif is_array(item) and item in self._new.supplied:
                self.substitute(item, as_data(self._new.numbers(item), item))
            elif is_array(item) and (values := self._carried(item, held(item))) is not held(item):
                self.substitute(item, as_data(values, item))
        for node, length in self._statistics.lengths.intersection(uses):
            self.substitute(length, pt.constant(self._fitted(length)), only_in=node)

    def _fitted(self, variable: Variable) -> np.ndarray:
        return value_of(self._at_fit(variable))

    def _carried(self, variable: Variable, values: np.ndarray) -> np.ndarray:
        """Values that were not supplied, moved along with their labels."""
        for position, axis in enumerate(self._axes.of(variable)):
            if not self._covers(axis, values.shape[position]):
                # An array such as `np.zeros(n)` is one value, written out.
                if (values != values.take([0], axis=position)).any():
                    self._stale([variable], axis)
                values = values.take(np.zeros(self._new.length(axis) or 0, int), axis=position)
            elif axis in self._new.reindexed and values.shape[position] == axis.length:
                values = values.take(self._new.reindexed[axis].source, axis=position)
        return values

    def _covers(self, axis: Axis, length: int) -> bool:
        """Whether fitted values of this length have one for each new entry of the axis."""
        if length != axis.length:
            return length == 1
        return axis not in self._new.reindexed or self._new.reindexed[axis].source.min() >= 0

    def _refuse_stale(self, variables: Iterable[Variable]) -> None:
        stale: dict[Axis, list[Variable]] = {}
        for variable in variables:
            if isinstance(variable, SharedVariable) and variable not in self._new.supplied:
                for position, axis in enumerate(self._axes.of(variable)):
                    if not self._covers(axis, held(variable).shape[position]):
                        stale.setdefault(axis, []).append(variable)
        for axis, data in stale.items():
            self._stale(data, axis)

    def _stale(self, variables: Sequence[Variable], axis: Axis) -> None:
        names = [v.name for v in variables if v in self._axes.model.data_vars]
        if not names:
            # A new model would give the draws of a fitted entry to the new one in its place.
            again = (
                " Or build the model again on the new rows, with any values for the outcome, and "
                "pass it with this trace and no `data`."
            ) * (not axis.is_time and set(axis.variables).isdisjoint(self._axes.model.free_RVs))
            raise UnsupportedModelError(
                f"The model holds a fixed array with one value for each fitted entry of "
                f"{axis.name!r}, and has none for the new entries. Wrap each such input in "
                f"`pm.Data`, and pass its new values in `data`.{again}"
            )
        same = self._new.length(axis) == axis.length and axis.is_row
        raise InputError(
            f"The values of {listed(sorted(names))} belong to the {axis.length} fitted entries of "
            f"{axis.name!r}, not to the {self._new.length(axis)} new ones. Pass new values in "
            "`data`" + (", or `same_rows=True` if these are the fitted rows." if same else ".")
        )

    def _changed_outputs(self, node: Apply, inputs: list[Variable]) -> Sequence[Variable]:
        """Index an axis so that each position still means the label that it was meant to."""
        if not self._axes.looked_up(node) or node not in self._by_value:
            return super()._changed_outputs(node, inputs)
        indices, new = indices_of(node, inputs), self._new
        for axis, place in self._axes.looked_up(node):
            old = indices_of(node)[place]
            source = source_of(old)
            supplied = [item.name for item in ancestors([old]) if item in new.supplied]
            is_computed = old in self._axes.random or not is_array(source)
            if is_computed and (supplied or old in self._axes.random):
                self.mixing.check_lookup(node, axis)
            if old in self._axes.random or axis.length is None:
                continue
            if source in new.supplied or (is_computed and supplied):
                positions = value_of(indices[place])
                fitted = value_of(source) if positions.min() < 0 else positions
                check_positions(listed(supplied), positions, fitted, axis, new.length(axis))
            elif axis in new.reindexed:
                indices[place] = self._followed(source, indices[place], axis)
        return [inputs[0][tuple(indices)]]

    def _followed(self, source: Variable, index: Variable, axis: Axis) -> Variable:
        origin, positions = self._new.reindexed[axis].source, value_of(index)
        now = np.full(axis.length or 0, -1)
        now[origin[origin >= 0]] = np.flatnonzero(origin >= 0)
        if len(gone := np.unique(positions[now[positions] < 0])):
            what = repr(source.name) if source.name else "An index in the model"
            raise LabelError(
                f"{what} points to {listed(axis.index[gone])}, which the new entries of "
                f"{axis.name!r} lack. Keep those labels, or pass a new index in `data`."
            )
        return pt.constant(now[positions])
