"""What each kind of graph node does with the axes of its inputs.

This is a list of what is known. A node that is not on it is taken to combine all its entries.
"""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.simulator import SimulatorRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import EQ, Second
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, AllocDiag, ARange, Eye, Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, SearchsortedOp
from pytensor.tensor.math import Argmax, Dot, Sum
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.signal.conv import Convolve1d
from pytensor.tensor.sort import ArgSortOp, SortOp
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.utils import _parse_gufunc_signature

from pymc_decide._compat.graphs import (
    INDEXING,
    SCATTERING,
    IfElse,
    SolveBase,
    axis_of,
    indices_of,
    inner_outputs,
    joined,
)
from pymc_decide._model.axes.series import RANDOM as RANDOM
from pymc_decide._model.axes.series import steps_place, time_position

Slot = Hashable
"""An axis of one variable, ``(variable, position)``, or the name of a dimension."""

Lengths = Mapping[Variable, Sequence[Slot | None]]
"""For each variable that is a length or a shape, the slots that it measures."""

RESHAPING = (Reshape, JoinDims, SplitDims)
# These claim to be elementwise whatever the user's functions do.
CUSTOM = (CustomDistRV, CustomSymbolicDistRV, SimulatorRV)


class RowFunction(Op):
    """A function of columns, as in a Bambi formula, that gives each row a value of its own."""

    @abstractmethod
    def at(self, columns: list[np.ndarray]) -> np.ndarray:
        """Its values, or a refusal if at these columns a row's value depends on the others."""


class Mixing(Enum):
    """How a node combines the entries along an axis."""

    SYMMETRIC = "pools the entries"
    ORDERED = "carries values from one entry to the next"
    JOINT = "treats the entries as one whole"
    SERIES = "is a time series"
    POSITIONAL = "lays the entries out by position"
    UNKNOWN = "is not known to work entry by entry"
    SAMPLER = "has only a sampler of its own, which is not known to work entry by entry"


_ALONG_AN_AXIS = (
    ((CAReduce, Softmax, LogSoftmax), Mixing.SYMMETRIC),
    (CumOp, Mixing.ORDERED),
    ((SortOp, ArgSortOp, Argmax), Mixing.JOINT),
)


@dataclass
class Relations:
    """Axes that a node runs along together, combines, or looks positions up in."""

    links: list[tuple[Slot, Slot]] = field(default_factory=list)
    mixes: list[tuple[Slot, Mixing]] = field(default_factory=list)
    lookups: list[tuple[Slot, int]] = field(default_factory=list)  # and which index does it
    writes: list[tuple[Slot, int]] = field(default_factory=list)  # likewise, for a scatter
    # Links, in place of the first one's mixing, if the lengths turn out to agree.
    if_equal: list[tuple[Slot, Slot]] = field(default_factory=list)
    definition: list[Variable] = field(default_factory=list)  # a graph whose rules are the node's

    def link(self, first: Sequence[Slot | None], second: Sequence[Slot | None]) -> None:
        self.links += _paired(first, second)

    def mix(self, slots: Sequence[Slot | None], how: Mixing) -> None:
        self.mixes += [(slot, how) for slot in slots if slot is not None]


def _paired(first: Sequence[Slot | None], second: Sequence[Slot | None]) -> list[tuple[Slot, Slot]]:
    """Pair axes from the right, as broadcasting does."""
    pairs = zip(first[::-1], second[::-1], strict=False)
    return [(a, b) for a, b in pairs if a is not None and b is not None]


def slots_of(variable: Variable) -> list[Slot | None]:
    """The axes of a variable; None for those that only broadcast."""
    shape = getattr(variable.type, "shape", ())
    observed = hasattr(variable.tag, "observations")  # its one row is a row all the same
    return [(variable, axis) if n != 1 or observed else None for axis, n in enumerate(shape)]


def drawn(node: Apply) -> Variable:
    """The output of a random node that holds the draw."""
    return next(output for output in node.outputs if isinstance(output.type, pt.TensorType))


def summand(term: Variable) -> Variable:
    """A term of a log density before its last sums, which do not change its total."""
    while term.owner and isinstance(term.owner.op, Sum | ViewOp):
        term = term.owner.inputs[0]
    return term


def value_inputs(node: Apply) -> list[Variable]:
    """The inputs other than those that only give the output's shape, or check it."""
    op = node.op
    if isinstance(op, Alloc | SpecifyShape | CheckAndRaise | Reshape | SplitDims):
        return node.inputs[:1]
    if isinstance(getattr(op, "scalar_op", None), Second):  # as in `zeros_like`
        return node.inputs[1:]
    if isinstance(op, Shape | Shape_i | Eye):
        return []
    if isinstance(op, RANDOM) and time_position(drawn(node)) is not None:
        return node.inputs[: steps_place(op)]
    if isinstance(op, RANDOM):
        size = pt.TensorType("int64", (drawn(node).ndim - (op.ndim_supp or 0),))
        return op.dist_params(node) if op.signature else [x for x in node.inputs if x.type != size]
    return node.inputs


def relations(node: Apply, lengths: Lengths) -> Relations:
    rule, op = Relations(), node.op
    core_op = getattr(op, "core_op", op)
    first = slots_of(node.inputs[0]) if node.inputs else []
    out = slots_of(node.outputs[0])
    if isinstance(op, Elemwise) or (isinstance(op, IfElse) and len(node.outputs) == 1):
        for variable in (*node.inputs, *node.outputs[1:]):
            rule.link(slots_of(variable), out)
            if isinstance(getattr(op, "scalar_op", None), EQ) and _lists_positions(variable):
                rule.mix(slots_of(variable), Mixing.ORDERED)
    elif isinstance(op, ViewOp | CheckAndRaise | SpecifyShape):
        rule.link(first, out)
    elif isinstance(op, Alloc):
        rule.link(first, out)
        rule.link([lengths.get(length, [None])[0] for length in node.inputs[1:]], out)
    elif isinstance(op, ARange):
        rule.link(lengths.get(node.inputs[1], []), out)
    elif isinstance(op, AllocDiag) and len(first) == 1 and op.offset == 0:
        rule.link(first * 2, out)
    elif isinstance(op, DimShuffle):
        rule.link([None if axis == "x" else first[axis] for axis in op.new_order], out)
    elif how := next((how for kinds, how in _ALONG_AN_AXIS if isinstance(op, kinds)), None):
        axes = axis_of(node)
        along = range(len(first)) if axes is None else np.atleast_1d(axes) % len(first)
        kept = [slot for axis, slot in enumerate(first) if axis not in along]
        rule.link(first if len(out) == len(first) else kept, out)
        rule.mix([first[axis] for axis in along], how)
    elif isinstance(op, RESHAPING):
        _reshape(rule, node)
    elif isinstance(op, Join):
        _join(rule, node)
    elif isinstance(op, (*INDEXING, *SCATTERING)):
        _index(rule, node)
    elif isinstance(op, RANDOM):
        _random(rule, node, lengths)
    elif isinstance(op, RowFunction):
        for variable in node.inputs:
            rule.link(slots_of(variable), out[:1])
    elif isinstance(op, SearchsortedOp):
        rule.link(slots_of(node.inputs[1]), out)
        rule.mix(first, Mixing.JOINT)
    elif isinstance(core_op, Dot):
        _by_signature(
            rule, node.inputs, node.outputs, "(m,k),(k,n)->(m,n)", Mixing.SYMMETRIC, "m", "n"
        )
    elif isinstance(core_op, SolveBase):
        _by_signature(rule, node.inputs, node.outputs, core_op.gufunc_signature, Mixing.JOINT, "n")
    elif isinstance(op, Blockwise):
        how = Mixing.ORDERED if isinstance(core_op, Convolve1d) else Mixing.UNKNOWN
        _by_signature(rule, node.inputs, node.outputs, op.signature, how)
    elif isinstance(op, OpFromGraph):
        rule.definition = inner_outputs(node)
        for inner, outer in zip(rule.definition, node.outputs, strict=True):
            rule.link(slots_of(inner), slots_of(outer))
    else:
        for variable in node.inputs:
            stepped = isinstance(op, Scan) and variable not in op.outer_non_seqs(node.inputs)
            rule.mix(slots_of(variable), Mixing.ORDERED if stepped else Mixing.UNKNOWN)
    return rule


def _lists_positions(variable: Variable) -> bool:
    """As in the dummy coding ``eq(index[:, None], np.arange(count))``."""
    while variable.owner and isinstance(variable.owner.op, DimShuffle):
        variable = variable.owner.inputs[0]
    return isinstance(variable, Constant) and np.array_equal(
        variable.data.ravel(), np.arange(variable.data.size)
    )


def _by_signature(
    rule: Relations,
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    signature: str,
    how: Mixing,
    *apart: str,
) -> None:
    """Relate the axes of a generalised ufunc. It mixes all core axes but those ``apart``."""
    cores = [core for side in _parse_gufunc_signature(signature) for core in side]
    batch = slots_of(outputs[0])[: outputs[0].ndim - len(cores[len(inputs)])]
    seen: dict[str, Slot] = {}
    for variable, core in zip((*inputs, *outputs), cores, strict=True):
        slots = slots_of(variable)
        split = len(slots) - len(core)
        rule.link(slots[:split], batch)
        for letter, slot in zip(core, slots[split:], strict=True):
            if slot is not None:
                rule.link([slot], [seen.setdefault(letter, slot)])
                if letter not in apart:
                    rule.mix([slot], how)


def _random(rule: Relations, node: Apply, lengths: Lengths) -> None:
    op, draw = node.op, drawn(node)
    out = slots_of(draw)
    batch = out[: draw.ndim - (op.ndim_supp or 0)]
    if (time := time_position(draw)) is not None:
        _series(rule, node, out, time)
        return
    rule.mix(out[len(batch) :], Mixing.JOINT)
    rule.link(lengths.get(op.size_param(node) if op.signature else None, []), batch)
    if isinstance(op, CustomSymbolicDistRV):
        rule.definition = [inner_outputs(node)[draw.index]]
        rule.link(slots_of(rule.definition[0]), out)
    elif isinstance(op, (*CUSTOM, TruncatedRV)):
        try:
            rule.definition = [summand(pm.logp(draw, draw, warn_rvs=False))]
        except NotImplementedError:
            for variable in value_inputs(node):
                rule.mix(slots_of(variable), Mixing.SAMPLER)
    elif _signature_holds(node):
        _by_signature(rule, op.dist_params(node), [draw], op.signature, Mixing.JOINT)
    else:
        for variable in value_inputs(node):
            rule.if_equal += _paired(slots_of(variable), out)
            rule.mix(slots_of(variable), Mixing.UNKNOWN)


def _series(rule: Relations, node: Apply, out: list[Slot | None], time: int) -> None:
    rule.mix([out.pop(time)], Mixing.SERIES)
    rule.mix(out[time:], Mixing.JOINT)
    parameters = [slots_of(x) for x in value_inputs(node)]
    if isinstance(node.op, pm.AR):
        # The coefficients and the first states end in an axis of lags.
        rule.mix([parameters[0].pop(), parameters[2].pop()], Mixing.JOINT)
    for slots in parameters:
        rule.link(slots, out)


def _signature_holds(node: Apply) -> bool:
    """A random walk misstates its signature."""
    op = node.op
    if not op.signature:
        return False
    cores, _ = _parse_gufunc_signature(op.signature)
    batch = drawn(node).ndim - op.ndim_supp
    parameters = zip(op.dist_params(node), cores, strict=True)
    return all(0 <= parameter.ndim - len(core) <= batch for parameter, core in parameters)


def _reshape(rule: Relations, node: Apply) -> None:
    """Each entry of the leading axis keeps its own elements, if that axis keeps its length."""
    old, new = ([*filter(None, slots_of(x))] for x in (node.inputs[0], node.outputs[0]))
    if len(old) == len(new) == 1:
        rule.link(old, new)
    else:
        rule.mix(old, Mixing.POSITIONAL)
        rule.if_equal += _paired(old[:1], new[:1] if isinstance(node.op, Reshape) else [])


def _join(rule: Relations, node: Apply) -> None:
    axis, parts = joined(node)
    for part in parts:
        slots = slots_of(part)
        # Only the last part can grow without shifting the others.
        rule.mix([slots[axis]], Mixing.ORDERED if part is parts[-1] else Mixing.POSITIONAL)
        slots[axis] = None
        rule.link(slots, slots_of(node.outputs[0]))


def _index(rule: Relations, node: Apply) -> None:
    indices, remaining = indices_of(node), slots_of(node.inputs[0])
    picks = [place for place, index in enumerate(indices) if isinstance(index, Variable)]
    out = slots_of(node.outputs[0])
    if scatters := isinstance(node.op, SCATTERING):
        rule.link(remaining, out)
        out = slots_of(node.inputs[0][tuple(indices)])
        rule.link(slots_of(node.inputs[1]), out)
    if any(getattr(index, "dtype", None) == "bool" for index in indices):
        if picks == [0]:
            rule.link(remaining[: indices[0].ndim], slots_of(indices[0]))
        # One value, written wherever a mask holds, is a switch.
        is_switch = scatters and len(indices) == 1 and not any(slots_of(node.inputs[1]))
        for variable in () if is_switch else node.inputs:
            rule.mix(slots_of(variable), Mixing.UNKNOWN)
        return
    kept: list[Slot | None] = []
    for place, index in enumerate(indices):
        slot = None if index is None else remaining.pop(0)
        if place in picks and scatters:
            rule.mix([slot], Mixing.ORDERED)
            rule.mix(slots_of(index), Mixing.SYMMETRIC)
            if slot is not None and all(indices[at].type.ndim == 1 for at in picks):
                rule.writes.append((slot, place))
        elif place in picks:
            rule.lookups += [] if slot is None else [(slot, place)]
        elif index is None or (index.start is None and index.stop is None and index.step is None):
            kept.append(slot)
        else:
            start = index.start.data if isinstance(index.start, Constant) else index.start
            forwards = index.step is None and not isinstance(start, Variable) and (start or 0) >= 0
            rule.mix([slot], Mixing.ORDERED if forwards else Mixing.POSITIONAL)
            kept.append(None)
    kept += remaining
    # NumPy puts the axes of index arrays first unless the arrays stand side by side.
    at = picks[0] if picks and picks[-1] - picks[0] == len(picks) - 1 else 0
    end = at + len(out) - len(kept)
    rule.link(kept, out[:at] + out[end:])
    for place in picks:
        rule.link(slots_of(indices[place]), out[at:end])
