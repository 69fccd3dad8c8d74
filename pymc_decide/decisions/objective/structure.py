"""Reading from a record whether the loss is a sum of terms that each depend on one item's quantity.

Each step is described by how its operands' axes lie along its own. Going forwards, that shows which
item each element of a value belongs to. Going backwards from the total, through linear steps only,
it gives a new record of the terms. A step that is not understood ends the attempt.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from pymc_decide.decisions.objective import guards
from pymc_decide.decisions.objective.recording import (
    MOVES,
    REDUCTIONS,
    SCANS,
    Node,
    Recorded,
    Tape,
    VoidRecordError,
    compact,
    contracted,
)
from pymc_decide.decisions.objective.replay import Replay, needed_for

# An array in the record of the terms may be this large; a mean over the draws can square a size.
_MAX_VALUES = 2**26
_SUMS, _MEANS = (np.sum, np.nansum), (np.mean, np.nanmean)
_ADDING = (np.add, np.subtract, np.negative, np.positive, np.asarray, np.astype, np.copy)


class Along(NamedTuple):
    """Some positions or items, laid along an axis. Without an axis there is just one."""

    axis: int | None
    values: Sequence[int]


Index = tuple[Along, ...]
# For each dimension of the action, the one label that each element depends on; None if several.
Owner = tuple[Along | None, ...]


class Form(NamedTuple):
    """A step as a pointwise call, then a reduction. Its axes are the result's, then the reduced.

    ``indexes`` says, for each axis of each operand, which positions lie along which of those.
    A step such as a cumulative sum reads a whole axis too, and lays its result along ``scanned``.
    """

    call: Callable
    indexes: list[Index]
    reduction: Callable | None = None
    reduced: tuple[int, ...] = ()
    scanned: int | None = None


class Structure:
    """The record of a total loss, of shape (1, *sample dims)."""

    def __init__(self, nodes: list[Node]) -> None:
        action, self.total = nodes[0], nodes[-1]
        self.width, self.dtype = math.prod(action.shape), action.dtype if action.shape else float
        self.forms = {node: _form(node) for node in nodes if node.function}
        self.shape = action.shape or (1,)
        self.owners: dict[Node, Owner] = {action: _laid(self.shape, range(len(self.shape)))}
        for node in filter(lambda node: node.varies, self.forms):
            owner = self.owner_before_reduction(node)
            self.owners[node] = tuple(None if _is_reduced(x, node) else x for x in owner)

    def owner_before_reduction(self, node: Node) -> Owner:
        pairs = zip(node.operands, self.forms[node].indexes, strict=True)
        each = [
            [x and _through(x, index) for x in self.owners[y]] for y, index in pairs if _varies(y)
        ]
        return tuple(x[0] if len(set(x)) == 1 else None for x in zip(*each, strict=True))

    def items_by_row(self) -> np.ndarray | None:
        """The one item that each row of the record's result depends on, if there is one."""
        owner = self.owners[self.total]
        if not all(x and not x.axis for x in owner):
            return None
        labels = [np.resize(x.values, self.total.shape[0]) for x in filter(None, owner)]
        return np.ravel_multi_index(labels, self.shape)  # type: ignore[return-value]

    def terms(self, items: range, by_draw: bool = False) -> Replay:
        """From quantities (items, 1 or each sample dimension) to these items' terms."""
        shape = self.total.shape
        example = np.ones((len(items), *(n if by_draw else 1 for n in shape[1:])), self.dtype)
        rewriter, index = _Rewriter(self, items, example), _laid(shape, range(-len(shape), 0))
        with np.errstate(all="ignore"):
            terms = rewriter.terms(self.total, index, len(shape))
        if not isinstance(terms, Recorded):
            raise VoidRecordError
        return Replay(needed_for(terms), len(shape) - 1)


class _Rewriter:
    """Works out ``value[index]`` in a layout of ``ndim`` axes, which are counted from the end.

    The draws come last, the items before them, and the axes of open reductions before those.
    """

    def __init__(self, structure: Structure, items: range, example: np.ndarray) -> None:
        self.structure, self.items, self.axis = structure, items, -example.ndim
        self.labels = np.array(np.unravel_index(np.array(items), structure.shape))
        self.tape = Tape()
        self.action = self.tape.action(example)
        self.known: dict[tuple, Any] = {}

    def plain(self, value: Any, index: Index, ndim: int) -> Any:
        """A value that belongs to one item, with each row's quantity in place of that item's."""
        if not isinstance(value, Node):
            return _gathered(value, index, ndim)
        if value.function is None:
            return self.action if value.varies else _gathered(value, index, ndim)
        if (key := (value, index, ndim)) not in self.known:
            self.known[key] = self._step(value, index, ndim, [self.plain] * len(value.operands))
        return self.known[key]

    def terms(self, value: Any, index: Index, ndim: int, kept: tuple[int, ...] = ()) -> Any:
        """Terms, one in each row of the items' axis, whose sum over all items is the value.

        Within sums over the action's dimensions ``kept``, that holds for each of their labels.
        """
        if not _varies(value):
            shape = self.structure.shape
            return self.plain(value, index, ndim) / math.prod(np.delete(shape, list(kept)).tolist())
        if (key := (value, index, ndim, kept)) not in self.known:
            self.known[key] = self._terms(value, index, ndim, kept)
        return self.known[key]

    def _terms(self, node: Node, index: Index, ndim: int, kept: tuple[int, ...]) -> Any:
        if all(owner := self.structure.owners[node]):
            return self._only(self._rows_of(owner, index, kept), self.plain(node, index, ndim))
        form = self.structure.forms[node]
        if form.reduction not in (None, *_SUMS, *_MEANS) or node.dtype.kind not in "if":
            raise VoidRecordError
        # A sum that runs over labels of the action keeps the items' axis instead.
        owner, axes, rows = self.structure.owner_before_reduction(node), {}, np.ones(1, bool)
        summed = {dim: x for dim, x in enumerate(owner) if x and _is_reduced(x, node)}
        for axis in {x.axis for x in summed.values()}:
            dims = [dim for dim, x in summed.items() if x.axis == axis]
            keys = list(zip(*(summed[dim].values for dim in dims), strict=True))
            if len(places := {key: place for place, key in enumerate(keys)}) < len(keys):
                raise VoidRecordError
            found = np.array([places.get(tuple(key), -1) for key in self.labels[dims].T.tolist()])
            axes[axis], rows = _along(self.axis, found.clip(0).tolist()), rows & (found >= 0)
        kept = (*kept, *summed)
        if all(owner):
            readers = [self.plain] * len(node.operands)
            rows = rows & self._rows_of(owner, index, kept)
        else:
            readers = self._linear(node, partial(self.terms, kept=kept))
        return self._only(rows, self._step(node, index, ndim, readers, axes, linear=True))

    def _rows_of(self, owner: Owner, index: Index, kept: tuple[int, ...]) -> np.ndarray:
        """The rows with the one label that a value has in each dimension that is not kept."""
        rows = np.ones(len(self.items), dtype=bool)
        for dim, along in enumerate(owner):
            if along and dim not in kept:
                if (along := _through(along, index)).axis is not None:
                    raise VoidRecordError
                rows &= self.labels[dim] == along.values[0]
        return rows

    def _linear(self, node: Node, terms: Callable) -> list[Callable]:
        """How to read each operand of a step that is linear in those that vary."""
        varying, function = list(map(_varies, node.operands)), node.function
        casts = function in (np.asarray, np.astype) or "dtype" in node.kwargs
        if casts and node.pointwise and node.dtype != np.float64:
            raise VoidRecordError
        if function in (*_ADDING, *MOVES, *_SUMS, *_MEANS, guards.unskipped):
            return [terms] * len(varying)
        if function is np.where and not varying[0]:
            return [self.plain, terms, terms]
        scales = function in (np.multiply, contracted) or (function is np.divide and varying[0])
        if not scales or sum(varying) > 1:
            raise VoidRecordError
        return [terms if varies else self.plain for varies in varying]

    def _step(
        self,
        node: Node,
        index: Index,
        ndim: int,
        readers: list[Callable],
        kept: dict | None = None,
        linear: bool = False,
    ) -> Any:
        form, axes, sizes = self.structure.forms[node], list(index), list[int]()
        for axis, size in enumerate(form.reduced, len(index)):
            if kept and axis in kept:
                axes.append(kept[axis])
            else:
                sizes.insert(0, size)
                axes.append(_along(-ndim - len(sizes), range(size)))
        operands = [
            read(x, tuple(_through(along, axes) for along in own), ndim + len(sizes))
            for read, x, own in zip(readers, node.operands, form.indexes, strict=True)
        ]
        if form.scanned is not None:
            scan = partial(_scanned, form=form, ndim=ndim, to=index[form.scanned])
            return self._call(scan, operands)
        shape = np.broadcast_shapes((*sizes, *[1] * ndim), *map(np.shape, operands))
        if math.prod(shape) > _MAX_VALUES:
            raise VoidRecordError
        # NaN is no number to add up, so a sum of terms may not pass over any.
        if linear and node.function is guards.unskipped:
            return self._call(guards.unskipped, operands, masks=False)
        if node.pointwise:
            if node.python and node.dtype.kind != "b":
                operands = [self._call(np.asarray, [x], np.float64) for x in operands]
            return self._call(node.function, operands, *node.args, **node.kwargs)
        result = form.call(*operands)
        if form.reduction is None:
            return result
        options = {"ddof": node.kwargs["ddof"]} if "ddof" in node.kwargs else {}
        if linear and form.reduction in (np.nansum, np.nanmean):
            result = self._call(guards.unskipped, [result], masks=False)
        reduction = np.sum if linear else form.reduction
        if sizes or not linear:
            result = self._call(_reduced, [result], reduction, tuple(sizes), ndim, **options)
        return result / math.prod(form.reduced) if linear and form.reduction in _MEANS else result

    def _call(self, function: Any, operands: list, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, Recorded) for x in operands):
            return self.tape.record(function, operands, *args, **kwargs)
        return function(*operands, *args, **kwargs)

    def _only(self, rows: np.ndarray, terms: Any) -> Any:
        return terms if rows.all() else np.where(rows.reshape(-1, *[1] * ~self.axis), terms, 0.0)


def _form(node: Node) -> Form:
    shapes = [x.shape if isinstance(x, Node) else np.shape(x) for x in node.operands]
    if node.pointwise:
        ndim = len(node.shape)
        return Form(node, [_laid(s, range(ndim - len(s), ndim)) for s in shapes])
    if node.function in MOVES:
        return Form(_same, [_moved(node, shapes[0])])
    if node.function in REDUCTIONS and not node.args and node.kwargs.get("dtype") is None:
        if node.kwargs.keys() - {"axis", "dtype", "ddof"}:
            raise VoidRecordError
        names, axis = range(len(shapes[0])), node.kwargs.get("axis")
        reduced = set(names if axis is None else np.ravel(axis) % len(names))
        output = [name for name in names if name not in reduced]
        return _contraction(_same, node.function, shapes, [names], output)
    if node.function is contracted and "->" in node.kwargs["subscripts"] and node.dtype != bool:
        left, right = node.kwargs["subscripts"].split("->")

        def names_in(letters: str, ndim: int) -> list:
            before, dots, after = letters.partition("...")
            return [*before, *range(len(before + after) - ndim if dots else 0, 0), *after]

        inputs = list(map(names_in, left.split(","), map(len, shapes)))
        return _contraction(_product, np.sum, shapes, inputs, names_in(right, len(node.shape)))
    return _scan(node, shapes)


def _scan(node: Node, shapes: list) -> Form:
    """A step that mixes the elements along one axis only. Its call works along the first."""
    assert node.function is not None
    axes: list = [node.kwargs.get("axis")]
    ndim = len(node.shape)
    if node.function in SCANS or node.kwargs.get("join") is np.concatenate:
        call = partial(node.function, **node.kwargs | {"axis": 0})
    elif node.function is np.pad and np.isscalar(node.kwargs.get("constant_values")):
        widths = np.broadcast_to(node.args[0], (ndim, 2))
        axes = np.flatnonzero(widths.any(axis=1)).tolist()
        call = partial(_padded, width=widths.sum(axis=0), **node.kwargs)
    else:
        raise VoidRecordError
    if len(axes) != 1 or axes[0] is None:
        raise VoidRecordError
    axis = axes[0] % ndim
    indexes = [_laid(s, [ndim if k == axis else k for k in range(ndim)]) for s in shapes]
    return Form(call, indexes, _scanned, (max(s[axis] for s in shapes),), axis)


def _padded(values: np.ndarray, width: Any, **options: Any) -> np.ndarray:
    return np.pad(values, [width, *[(0, 0)] * (values.ndim - 1)], **options)


def _scanned(*operands: Any, form: Form, ndim: int, to: Along) -> np.ndarray:
    rest = np.broadcast_shapes([1] * ndim, *(np.shape(x)[-ndim:] for x in operands))
    if to.axis is not None and rest[to.axis] > 1:
        raise VoidRecordError
    shapes = [(len(index[form.scanned].values), *rest) for index in form.indexes]  # type: ignore[index]
    result = form.call(*map(np.broadcast_to, operands, shapes)).take(to.values, axis=0)
    return result.swapaxes(0, to.axis or 0)[0]


def _contraction(call: Callable, reduction: Any, shapes: list, inputs: list, output: list) -> Form:
    sizes: dict = {}
    for names, shape in zip(inputs, shapes, strict=True):
        sizes |= {name: max(n, sizes.get(name, 0)) for name, n in zip(names, shape, strict=True)}
    order = [*output, *(name for name in sizes if name not in output)]
    indexes = [_laid(s, list(map(order.index, n))) for n, s in zip(inputs, shapes, strict=True)]
    return Form(call, indexes, reduction, tuple(sizes[name] for name in order[len(output) :]))


def _laid(shape: tuple[int, ...], axes: Sequence[int]) -> Index:
    return tuple(_along(axis, range(size)) for axis, size in zip(axes, shape, strict=True))


def _moved(node: Node, shape: tuple[int, ...]) -> Index:
    """Where a step puts each axis, found by applying it to the positions along that axis."""
    index = []
    for places in np.indices(shape, np.min_scalar_type(max(shape, default=0)), sparse=True):
        moved = compact(np.asarray(node(np.broadcast_to(places, shape))))
        for axis in range(moved.ndim):
            if moved.shape[axis] > 1 and (moved == (first := moved.take([0], axis))).all():
                moved = first
        if moved.size > max(moved.shape, default=1) or not moved.size:
            raise VoidRecordError
        index.append(_along(int(np.argmax(moved.shape or 0)), moved.ravel().tolist()))
    return tuple(index)


def _along(axis: int | None, values: Sequence[int]) -> Along:
    if not isinstance(values, range):
        run = range(values[0], values[0] + len(values))
        values = run if list(run) == list(values) else tuple(values)
    return Along(axis if len(values) > 1 else None, values)


def _through(along: Along, index: Sequence[Along]) -> Along:
    """The same positions or items, once their own axis has been indexed."""
    if along.axis is None:
        return along
    axis, places = index[along.axis]
    if isinstance(places, range):
        return _along(axis, along.values[places.start : places.stop])
    return _along(axis, [along.values[place] for place in places])


def _gathered(constant: Any, index: Index, ndim: int) -> Any:
    read = getattr(constant, "read", None)
    if not index:
        return read(()) if read else constant
    ends = [(p[0], p[-1]) if isinstance(p, range) else (min(p), max(p)) for _, p in index]
    spans = tuple(slice(first, last + 1) for first, last in ends)
    array = read(spans) if read else np.asarray(constant)[spans]
    array, shape = compact(array), [1] * ndim
    axes = [axis for (axis, _), size in zip(index, array.shape, strict=True) if size > 1]
    if len(set(axes)) < len(axes):  # Several dimensions of the action lie along the items' axis.
        places = zip(index, spans, array.shape, strict=True)
        key = [_placed(along, span.start, ndim) if size > 1 else 0 for along, span, size in places]
        return array[tuple(key)]
    for place, (axis, positions) in enumerate(index):
        if axis is not None and array.shape[place] > 1:
            shape[axis] = len(positions)
            if not isinstance(positions, range):
                array = array.take(np.subtract(positions, spans[place].start), place)
    return array.transpose(np.argsort([axis or 0 for axis, _ in index])).reshape(shape)


def _placed(along: Along, start: int, ndim: int) -> np.ndarray:
    shape = [-1 if axis == along.axis else 1 for axis in range(-ndim, 0)]
    return np.subtract(along.values, start).reshape(shape)


def _is_reduced(along: Along | None, node: Node) -> bool:
    return along is not None and along.axis is not None and along.axis >= len(node.shape)


def _reduced(values: Any, reduction: Callable, sizes: tuple, ndim: int, **options: Any) -> Any:
    shape = np.broadcast_shapes(np.shape(values), (*sizes, *[1] * ndim))
    return reduction(np.broadcast_to(values, shape), axis=tuple(range(len(sizes))), **options)


def _varies(operand: Any) -> bool:
    return isinstance(operand, Node) and operand.varies


def _same(value: Any) -> Any:
    return value


def _product(*factors: Any) -> Any:
    return reduce(np.multiply, factors, 1.0)
