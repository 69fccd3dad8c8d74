"""Which axes of a model's variables run over the same things, whether or not they are named.

PyMC knows a variable's dimensions only where the user names them. To change rows or labels safely
we must also know the unnamed inputs that run along them, and the nodes that combine them.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.scalar as ps
from pymc.data import MinibatchOp
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Alloc, ARange, Eye, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from scipy.cluster.hierarchy import DisjointSet

from pymc_decide._compat.graphs import INDEXING, indices_of
from pymc_decide._display.messages import listed
from pymc_decide._model.axes.other_tools import refuse_hidden_states
from pymc_decide._model.axes.rules import (
    RANDOM,
    RESHAPING,
    Mixing,
    Slot,
    relations,
    slots_of,
    value_inputs,
)
from pymc_decide._model.axes.series import time_position
from pymc_decide._model.dims import default_labels, dims_of, labels_of, shapes_of
from pymc_decide._model.evaluate.constants import held, is_array
from pymc_decide.errors import UnsupportedModelError

_REARRANGING = (DimShuffle, ViewOp, SpecifyShape, *RESHAPING)


@dataclass(eq=False)
class Axis:
    """One set of things, such as the rows, the shops or the predictors."""

    length: int | None = None
    names: list[str] = field(default_factory=list)  # the user's names come first
    labels: pd.Index | None = None
    is_row: bool = False  # an outcome runs along it
    is_time: bool = False  # a random walk or an AR steps along it
    variables: list[Variable] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.names[0] if self.names else "an unnamed axis"

    @property
    def index(self) -> pd.Index:
        """The labels, or else those that ArviZ gives."""
        return default_labels(self.length or 0) if self.labels is None else self.labels

    @cached_property
    def upstream(self) -> set[Variable]:
        """All that flows into a variable which runs along the axis."""
        return set(ancestors(self.variables))


def source_of(variable: Variable, through: tuple[type, ...] = INDEXING) -> Variable:
    """The variable whose values this one holds, before casts, reshaping and look-ups."""
    while (node := variable.owner) and (
        _is_cast(node) or isinstance(node.op, _REARRANGING + through)
    ):
        variable = node.inputs[0]
    return variable


def value_nodes(outputs: Collection[Variable], blockers: Collection[Variable] = ()) -> list[Apply]:
    """The nodes that compute the outputs' values, in order: not their shapes, nor checks."""
    used = set(
        walk(outputs, lambda x: value_inputs(x.owner) if x.owner and x not in blockers else ())
    )
    return [node for node in toposort(outputs, blockers) if not used.isdisjoint(node.outputs)]


def _is_cast(node: Apply) -> bool:
    return isinstance(node.op, ScalarFromTensor | TensorFromScalar) or isinstance(
        getattr(node.op, "scalar_op", None), ps.Cast | ps.Identity
    )


def _is_range(variable: Variable) -> bool:
    return isinstance(getattr(source_of(variable, ()).owner, "op", None), ARange)


class Axes:
    """The axes of a model, and what its nodes do with them.

    ``resized`` are data whose length prevails over the lengths that were fixed in the graph.
    ``copies`` pairs arrays that are known to share their first axis.
    """

    def __init__(
        self,
        model: pm.Model,
        resized: Collection[Variable] = (),
        copies: Mapping[Variable, Variable] = {},
    ) -> None:
        self.model = model
        roots = [*model.named_vars.values(), *map(model.rvs_to_values.get, model.observed_RVs)]
        self.nodes: list[Apply] = list(toposort(roots))
        self.variables: list[Variable] = list(ancestors(roots))
        _refuse_unsupported(model, self.nodes)
        self.random = self.downstream(
            x for node in self.nodes if isinstance(node.op, RANDOM) for x in node.outputs
        )
        self._sets: DisjointSet = DisjointSet()
        self._lengths: dict[Variable, list[Slot | None]] = {}
        self._counts: dict[Variable, set[Slot]] = {}
        self._mixes: dict[Apply, list[tuple[Slot, Mixing]]] = defaultdict(list)
        self._lookups: dict[Apply, list[tuple[Slot, int]]] = {}
        self._indexed: dict[Apply, list[tuple[Slot, int]]] = {}  # to read or to write
        self._if_equal: list[tuple[Apply, Slot, Slot]] = []
        self._explained: set[Slot] = set()  # output axes that a node's rule accounts for
        self._axes: dict[Slot, Axis] = defaultdict(Axis)
        self._read_names()
        for copy, original in copies.items():
            self._link((copy, 0), (original, 0))
        for node in self.nodes:
            self._read_node(node, node)
        self._measure(resized)
        self._link_by_length()
        self._describe()

    def of(self, variable: Variable) -> list[Axis]:
        return [self._axis((variable, i)) for i in range(getattr(variable.type, "ndim", 0))]

    def mixed(self, node: Apply) -> list[tuple[Axis, Mixing]]:
        mixes = [(self._axis(slot), how) for slot, how in self._mixes.get(node, ())]
        own = [self._axis(s) for s, at in self._indexed.get(node, ()) if self._is_own(node, s, at)]
        return [(axis, how) for axis, how in mixes if axis not in own]

    def looked_up(self, node: Apply) -> list[tuple[Axis, int]]:
        """The axes in which an indexing node looks up positions, each with its index's place."""
        lookups = self._lookups.get(node, ())
        return [(self._axis(slot), at) for slot, at in lookups if not self._is_own(node, slot, at)]

    def counted(self, variable: Variable) -> set[Axis] | None:
        """The axes from whose lengths alone the variable is computed, if it is."""
        slots = self._counts.get(variable)
        return None if slots is None else {self._axis(slot) for slot in slots}

    def counts_used(self, node: Apply) -> list[tuple[Axis, Variable]]:
        """The lengths that enter the node's values, as in ``x / x.shape[0]``."""
        inputs = [] if node.outputs[0] in self._counts else value_inputs(node)
        if isinstance(node.op, ARange):
            inputs = inputs[::2]  # its end gives only its length
        return [(axis, item) for item in inputs for axis in self.counted(item) or ()]

    def downstream(
        self,
        sources: Iterable[Variable],
        blockers: Collection[Variable] = (),
        *,
        by_value: bool = False,
    ) -> set[Variable]:
        """The sources and all that is computed from them, other than by way of the blockers.

        ``by_value`` leaves out what takes only their shape.
        """
        reached = set(sources)
        for node in self.nodes:
            if not reached.isdisjoint(value_inputs(node) if by_value else node.inputs):
                reached.update(output for output in node.outputs if output not in blockers)
        return reached

    def _is_own(self, node: Apply, slot: Slot, place: int) -> bool:
        """Whether each entry picks from itself, as in ``table[arange(rows), column]``."""
        index = source_of(indices_of(node)[place], ())
        return (
            _is_range(index)
            and index.owner.inputs[1] in self._lengths
            and [getattr(x, "data", None) for x in index.owner.inputs[::2]] == [0, 1]
            and self._axis(slot) in self.of(index)
        )

    def _root(self, slot: Slot) -> Slot:
        self._sets.add(slot)
        return self._sets[slot]

    def _axis(self, slot: Slot) -> Axis:
        return self._axes[self._root(slot)]

    def _link(self, first: Slot, second: Slot) -> None:
        known = [self._axes[root].length for root in {self._root(first), self._root(second)}]
        self._sets.merge(first, second)
        self._axis(first).length = max(filter(None, known), default=None)

    def _read_names(self) -> None:
        model = self.model
        for name, variable in model.named_vars.items():
            for position, dim in enumerate(dims_of(model, name)):
                self._link(dim, (variable, position))
        for dim, length in model.dim_lengths.items():
            if isinstance(length, SharedVariable):
                self._lengths[length], self._counts[length] = [dim], {dim}
        for rv in model.observed_RVs:
            for position in range(rv.ndim):
                self._link((rv, position), (model.rvs_to_values[rv], position))

    def _read_node(self, node: Apply, outer: Apply) -> None:
        """Record a node of the model, or one inside the definition of the node ``outer``."""
        if self._read_count(node):
            return
        rule = relations(node, self._lengths)
        for pair in rule.links:
            self._link(*pair)
        outputs = {slot for output in node.outputs for slot in slots_of(output)}
        self._explained.update(outputs.intersection(chain(*rule.links)))
        if not (_is_cast(node) or isinstance(node.op, _REARRANGING)):
            for positions in filter(_is_range, node.inputs):
                rule.mix(slots_of(positions), Mixing.ORDERED)
        if node is outer:
            self._lookups[node], self._indexed[node] = rule.lookups, rule.lookups + rule.writes
            self._if_equal += [(node, *pair) for pair in rule.if_equal]
        else:
            # Inside a definition, no index can follow labels, and no statistic be kept.
            rule.mix([slot for slot, _ in rule.lookups], Mixing.ORDERED)
            for item in value_inputs(node):
                rule.mix([*self._counts.get(item, ())], Mixing.UNKNOWN)
                if is_array(item) and item not in outer.inputs:
                    rule.mix(slots_of(item), Mixing.POSITIONAL)
            if isinstance(outer.op, RANDOM):
                rule.mixes = [(slot, Mixing.UNKNOWN) for slot, _ in rule.mixes]
        self._mixes[outer] += rule.mixes
        for inner in rule.definition and value_nodes(rule.definition, node.inputs + node.outputs):
            self._read_node(inner, outer)

    def _read_count(self, node: Apply) -> bool:
        """Record a node that computes with lengths alone."""
        if not node.inputs:
            return False
        op, first, out = node.op, node.inputs[0], node.outputs[0]
        if isinstance(op, Shape):
            self._lengths[out] = [(first, position) for position in range(first.ndim)]
        elif isinstance(op, Shape_i):
            self._lengths[out] = [(first, op.i)]
        elif (
            isinstance(op, (*RANDOM, ARange, Alloc, Eye))
            or not any(item in self._counts for item in node.inputs)
            or not all(item in self._counts or _is_single(item) for item in node.inputs)
        ):
            return False
        elif isinstance(op, MakeVector):
            self._lengths[out] = [self._lengths.get(item, [None])[0] for item in node.inputs]
        elif first in self._lengths and _is_cast(node):
            self._lengths[out] = self._lengths[first]
        elif first in self._lengths and isinstance(op, INDEXING) and len(indices_of(node)) == 1:
            (index,) = indices_of(node)
            if isinstance(index, Constant) and index.type.ndim == 0:
                self._lengths[out] = [self._lengths[first][int(index.data)]]
        sources = [self._counts.get(item, ()) for item in node.inputs]
        self._counts[out] = set(self._lengths.get(out, set().union(*sources))) - {None}
        return True

    def _measure(self, resized: Collection[Variable]) -> None:
        model = self.model
        shapes = {v: getattr(v.type, "shape", ()) for v in self.variables}
        shapes |= {v: held(v).shape for v in self.variables if is_array(v)}
        for dim, length in model.dim_lengths.items():
            if is_array(length):
                self._axis(dim).length = max(self._axis(dim).length or 0, int(held(length)))
        for variable, shape in shapes.items():
            for axis, length in zip(self.of(variable), shape, strict=True):
                if length is not None:
                    axis.length = max(axis.length or 0, length)
        unknown = [rv for rv in model.basic_RVs if any(a.length is None for a in self.of(rv))]
        by_name = shapes_of(model, [rv.name for rv in unknown])
        settled = {rv: by_name[rv.name] for rv in unknown} | {v: held(v).shape for v in resized}
        for variable, shape in settled.items():
            for axis, length in zip(self.of(variable), shape, strict=True):
                axis.length = length

    def _link_by_length(self) -> None:
        """Where a node's rule is unknown, equal lengths are the only evidence of one axis."""
        for node, first, second in self._if_equal:
            if self._axis(first).length == self._axis(second).length is not None:
                self._link(first, second)
                self._mixes[node] = [mix for mix in self._mixes[node] if mix[0] != first]
        targets: dict[tuple[Variable, int | None], Slot] = {}
        for node, lookups in self._lookups.items():
            for slot, place in lookups:
                if (source := source_of(indices_of(node)[place])).type.ndim:
                    first = targets.setdefault((source, self._axis(slot).length), slot)
                    self._link_unless_named(first, slot)
        lost: dict[Variable, set[Slot]] = defaultdict(set)
        for node in self._mixes:
            own = {slot for slot, how in self._mixes[node] if how is not Mixing.SYMMETRIC}
            before = set().union(own, *(lost[item] for item in node.inputs))
            for out in node.outputs:
                lost[out] = before
                for position, axis in enumerate(self.of(out) if own else ()):
                    alike = {self._root(s) for s in before if self._axis(s).length == axis.length}
                    if axis.length and len(alike) == 1 and (out, position) not in self._explained:
                        self._link_unless_named(alike.pop(), (out, position))

    def _link_unless_named(self, first: Slot, second: Slot) -> None:
        named = {self._root(dim) for dim in self.model.dim_lengths}
        if not {self._root(first), self._root(second)} <= named:
            self._link(first, second)

    def _describe(self) -> None:
        model = self.model
        outcomes_first = dict.fromkeys([*(rv.name for rv in model.observed_RVs), *model.named_vars])
        defaults = [dim for name in outcomes_first for dim in dims_of(model, name)]
        self.named = {dim: self._axis(dim) for dim in [*model.dim_lengths, *defaults]}
        for dim, axis in self.named.items():
            axis.names.append(dim)
            if axis.labels is None:
                axis.labels = labels_of(model, dim)
        for variable in self.variables:
            for axis in self.of(variable):
                axis.variables.append(variable)
        for rv in model.basic_RVs:
            if (time := time_position(rv)) is not None:
                self.of(rv)[time].is_time = True
            rows = rv.ndim - (rv.owner.op.ndim_supp or 0) + (time is not None)
            for axis in self.of(rv)[: rows or None] if rv in model.observed_RVs else ():
                axis.is_row = True
        self.index_data: dict[Variable, Axis] = {
            source_of(indices_of(node)[place]): axis
            for node in self._lookups
            for axis, place in self.looked_up(node)
        }


def _is_single(variable: Variable) -> bool:
    return isinstance(variable, Constant) and np.size(variable.data) == 1


def _refuse_unsupported(model: pm.Model, nodes: list[Apply]) -> None:
    refuse_hidden_states(model)
    if any(isinstance(node.op, MinibatchOp | MinibatchRandomVariable) for node in nodes):
        raise UnsupportedModelError(
            "The model uses `pm.Minibatch` or `total_size`, so its rows are a random sample. "
            "Build the same model on plain `pm.Data` and pass that."
        )
    if odd := [n for n, v in model.named_vars.items() if not isinstance(v.type, TensorType)]:
        raise UnsupportedModelError(
            f"{listed(odd)} are not plain tensors (sparse data, or a `CustomDist` or transform of "
            "your own in `pymc.dims`), whose axes cannot be followed. Build the same model with "
            "the distributions of `pymc` and dense data."
        )
    if odd := [rv.name for rv in model.basic_RVs if not isinstance(rv.owner.op, RANDOM)]:
        raise UnsupportedModelError(
            f"{listed(odd)} are not plain distributions, so their rows cannot be followed. Build "
            "the same model with `pm.Mixture` or `pm.CustomDist`, and pass it with this trace."
        )
