"""Repeating a record's arithmetic for another action."""

import math
from collections import Counter
from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np

from pymc_decide.decisions.objective.guards import unskipped
from pymc_decide.decisions.objective.recording import Node, Recorded, compact

_AFFINE = (np.add, np.subtract, np.multiply, np.negative, unskipped)


def needed_for(output: Recorded) -> list[Node]:
    """The action's node, those on which a value depends, and its own, in the order of the tape."""
    needed = {output.tape.nodes[0], output.node}
    for node in reversed(output.tape.nodes):
        if node in needed:
            needed.update(x for x in node.operands if isinstance(x, Node))
    return [node for node in output.tape.nodes if node in needed]


def same_steps(first: list[Node], second: list[Node]) -> bool:
    """Whether two records hold the same calls on the same constants."""

    def same(a: Any, b: Any) -> bool:
        if isinstance(a, Node):
            return isinstance(b, Node) and (a.function, a.shape) == (b.function, b.shape)
        if isinstance(a, tuple | list):
            return len(a) == len(b) and all(map(same, a, b))
        a, b = compact(a), compact(b)
        return np.array_equal(a, b) or np.array_equal(a, b, equal_nan=True)

    return same(
        *([(node, node.operands, node.args) for node in nodes] for nodes in (first, second))
    )


class Replay:
    """A function from an action to a recorded value."""

    def __init__(self, nodes: list[Node], sample_axes: int = 0) -> None:
        self.sample_axes, self.last_nonlinear = sample_axes, _before_affine(nodes[-1], sample_axes)
        self.action, self.output = nodes[0], nodes[-1]
        self._steps = {node: node.operands for node in nodes if node.function}
        reads = [(x, node) for node in nodes for x in node.operands if isinstance(x, Node)]
        self._last_reader, uses = dict(reads), Counter(x for x, _ in reads)
        # Writing over an array that nothing else reads keeps the work in the processor's cache.
        self._spare = {node: x for x, node in reads if uses[x] == 1 and _fits_in(node, x)}

    def __call__(self, action: Any, average: Callable | None = None) -> np.ndarray:
        """``average`` replaces the sample axes by one of means, as early as that gives the same."""
        values = {self.action: action}
        for node, operands in self._steps.items():
            out = {"out": values[self._spare[node]]} if node in self._spare else {}
            values[node] = node(*[values[x] if isinstance(x, Node) else x for x in operands], **out)
            if average and node is self.last_nonlinear:
                lead = values[node].shape[: -self.sample_axes]
                means = average(np.asarray(values[node], dtype=float).reshape(*lead, -1))
                if not np.isfinite(means).all():
                    return np.full((len(action), means.shape[-1]), np.nan)
                values[node] = means.reshape(*lead, *[1] * (self.sample_axes - 1), -1)
            for x in operands:
                if isinstance(x, Node) and self._last_reader[x] is node:
                    values.pop(x, None)
        return values[self.output]

    def sliced(self, axis: int, rows: slice) -> Self:
        """For part of an axis, counted from the end, along which every step is pointwise."""

        def cut(x: Any) -> Any:
            if not isinstance(x, np.ndarray) or x.ndim < -axis or x.shape[axis] == 1:
                return x
            return x.swapaxes(0, axis)[rows].swapaxes(0, axis)

        part = copy(self)
        part._steps = {node: tuple(map(cut, xs)) for node, xs in self._steps.items()}
        return part


def _before_affine(node: Node, sample_axes: int) -> Node:
    """The value that the last steps only shift and scale, alike on every draw."""
    while node.function in _AFFINE and node.dtype == np.float64 and sample_axes:
        shapes = [np.shape(x)[-sample_axes:] for x in node.operands]
        by_draw = [
            x for x, shape in zip(node.operands, shapes, strict=True) if math.prod(shape) > 1
        ]
        inner = by_draw[0] if len(by_draw) == 1 else None
        if not (isinstance(inner, Node) and inner.function and inner.shape == node.shape):
            break
        node = inner
    return node


def _fits_in(node: Node, other: Node) -> bool:
    """Only a ufunc is sure to own its result's memory, and to accept another's."""
    ufuncs = isinstance(node.function, np.ufunc) and isinstance(other.function, np.ufunc)
    return ufuncs and node.shape == other.shape != () and node.dtype == other.dtype
