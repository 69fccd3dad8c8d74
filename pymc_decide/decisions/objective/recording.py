"""Recording the NumPy calls that lead from an action to its losses.

A record shows how the losses depend on the action, and can be replayed for other actions without
xarray's matching of labels. It stands for the function only if the function's course cannot have
depended on the action, so any look at a recorded value voids it, even if the error is caught.
"""

import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from dis import opmap
from types import FrameType
from typing import Any, NoReturn, TypeVar

import numpy as np
import xarray as xr

Result = TypeVar("Result")

# Functions that change no argument, and whose result has a shape that no value affects.
_POINTWISE = {np.where, np.clip, np.isclose}
_POINTWISE_IN_FIRST = {np.round, np.around, np.nan_to_num, np.real, np.imag, np.copy}
_POINTWISE_IN_FIRST |= {np.zeros_like, np.ones_like, np.full_like, np.astype}
MOVES = {operator.getitem, np.transpose, np.broadcast_to, np.expand_dims, np.squeeze, np.moveaxis}
MOVES |= {np.reshape, np.flip, np.roll, np.take}
REDUCTIONS = {np.sum, np.mean, np.max, np.min, np.prod, np.std, np.var, np.median, np.any, np.all}
REDUCTIONS |= {np.nansum, np.nanmean, np.nanmax, np.nanmin, np.nanprod, np.nanstd, np.nanvar}
REDUCTIONS |= {np.nanmedian}
SCANS = {np.cumsum, np.nancumsum, np.cumprod, np.nancumprod}
_OTHERS = {*SCANS, np.diff, np.sort, np.pad, np.quantile, np.nanquantile}
_OTHERS |= {np.lib.stride_tricks.sliding_window_view}
_LIBRARIES = {"numpy", "xarray", "pandas", "scipy", "dask", "pymc_decide", *sys.stdlib_module_names}
_TYPE_TESTS: set = {"isinstance", "type", "hasattr", "getattr", "isscalar", "__class__"}
_TYPE_TESTS |= {opmap["IS_OP"], opmap["MATCH_CLASS"]}


class VoidRecordError(Exception):
    """The record cannot stand for the function."""


@dataclass(eq=False)
class Node:
    """One value on a tape: an input, or the result of ``function`` on nodes and constants."""

    shape: tuple[int, ...]
    dtype: np.dtype
    varies: bool  # with the action
    function: Callable | None = None
    operands: tuple = ()
    args: tuple = ()
    kwargs: dict = field(default_factory=dict)
    pointwise: bool = False
    python: bool = False  # a number of Python's own
    read: Callable[[tuple], np.ndarray] | None = None  # for draws that have not been read yet

    def __call__(self, *operands: Any, **options: Any) -> Any:
        assert self.function is not None
        return self.function(*operands, *self.args, **self.kwargs, **options)


class Tape:
    """Nodes in the order in which they were made."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.lazy = False  # some inputs are draws that have not been read
        self.voided = False

    def action(self, example: Any) -> "Recorded":
        return self._add(example, varies=True)

    def unread(self, shape: tuple, dtype: np.dtype, read: Callable) -> "Recorded":
        self.lazy = True
        return self._add(np.broadcast_to(np.ones((), dtype), shape), varies=False, read=read)

    def void(self) -> NoReturn:
        self.voided = True
        raise VoidRecordError

    def record(
        self, function: Callable, operands: Any, *args: Any, pointwise: bool = False, **kwargs: Any
    ) -> "Recorded":
        inputs = [x for x in operands if isinstance(x, Recorded)]
        if any(x.version != x.memory[0] for x in inputs) or "raise" in np.geterr().values():
            self.void()
        args, kwargs = self._own(args), {name: self._own(x) for name, x in kwargs.items()}
        kept = tuple(x.node if isinstance(x, Recorded) else self._own(x) for x in operands)
        examples = [x.example if isinstance(x, Recorded) else x for x in operands]
        if self.lazy and pointwise:
            shape = np.broadcast_shapes(*map(np.shape, examples))
            result = np.broadcast_to(function(*map(compact, examples), *args, **kwargs), shape)
        else:
            result = function(*examples, *args, **kwargs)
        if not isinstance(result, np.ndarray | np.generic | int | float):
            self.void()
        varies = any(x.node.varies for x in inputs)
        recorded = self._add(result, varies, function, kept, args, kwargs, pointwise)
        if inputs and np.may_share_memory(result, inputs[0].example):
            recorded.memory, recorded.version = inputs[0].memory, inputs[0].version
        return recorded

    def _add(self, example: Any, *fields: Any, **named: Any) -> "Recorded":
        node = Node(np.shape(example), np.asarray(example).dtype, *fields, **named)
        node.python = not hasattr(example, "dtype")
        self.nodes.append(node)
        return Recorded(self, node, example)

    def _own(self, value: Any) -> Any:
        """A constant as it is now: the function may go on to change it in place."""
        if isinstance(value, tuple | list):
            return type(value)(map(self._own, value))
        if isinstance(value, Recorded) or (hasattr(value, "__len__") and not _is_plain(value)):
            self.void()
        if isinstance(value, np.ndarray) and (value.flags.writeable or 0 in value.strides):
            return np.broadcast_to(compact(value).copy("K"), value.shape)
        return value

    def run(self, call: Callable[[], Result], number: bool) -> Result:
        """Run the user's code, in which a caught exception may be a look at the action.

        So may a test of its type, if it stands in for a Python ``number``.
        """

        def on_event(frame: FrameType, event: str, argument: Any) -> Callable:
            if event == "exception" and argument[0] not in (StopIteration, GeneratorExit):
                self.voided = True
            return on_event

        def on_call(frame: FrameType, event: str, argument: Any) -> Callable | None:
            if str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
                return None
            code = frame.f_code
            self.voided |= number and not _TYPE_TESTS.isdisjoint(
                [*code.co_names, *code.co_code[::2]]
            )
            return on_event

        previous = sys.gettrace()
        try:
            sys.settrace(on_call)
            result = call()
        finally:
            sys.settrace(previous)
        return self.void() if self.voided else result


class Recorded:
    """An array or Python number on a tape. xarray wraps it as it would any duck array."""

    def __init__(self, tape: Tape, node: Node, example: Any) -> None:
        self.tape, self.node, self.example = tape, node, example
        self.shape, self.dtype = node.shape, node.dtype
        self.ndim, self.size = len(node.shape), np.size(example)
        # Views share a count of changes in place, and one that has missed a change is void.
        self.memory, self.version = [0], 0

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, xr.DataArray | xr.Variable | xr.Dataset) for x in args):
            return NotImplemented
        if method != "__call__" or ufunc.signature or kwargs.keys() - {"dtype"}:
            self.tape.void()
        return self.tape.record(ufunc, args, pointwise=True, **kwargs)

    def __array_function__(self, function: Callable, types: Any, args: Any, kwargs: Any) -> Any:
        record = self.tape.record
        if function in (np.result_type, np.shape, np.ndim, np.size):
            return function(*(x.example if isinstance(x, Recorded) else x for x in args), **kwargs)
        if kwargs.get("out") is not None or any(isinstance(x, np.ndarray) for x in kwargs.values()):
            self.tape.void()
        if function in _POINTWISE and len(args) > 1:
            return record(function, args, pointwise=True, **kwargs)
        if function in _POINTWISE_IN_FIRST and not any(map(np.ndim, args[1:])):
            return record(function, args[:1], *args[1:], pointwise=True, **kwargs)
        if function in MOVES or function in REDUCTIONS or function in _OTHERS:
            return record(function, args[:1], *args[1:], **kwargs)
        if function is np.einsum and isinstance(args[0], str):
            return record(contracted, args[1:], subscripts=args[0])
        if function in (np.concatenate, np.stack):
            axis = args[1] if len(args) > 1 else kwargs.get("axis", 0)
            return record(_joined, list(args[0]), join=function, axis=axis)
        return self.tape.void()

    def __getitem__(self, key: Any) -> "Recorded":
        return self.tape.record(operator.getitem, [self], key)

    def transpose(self, axes: Any = None) -> Any:
        return np.transpose(self, axes)

    def astype(self, dtype: Any, **options: Any) -> "Recorded":
        return self.tape.record(np.asarray, [self], dtype, pointwise=True)

    def copy(self, *memo: Any) -> Any:
        return np.copy(self, order="K")

    def __repr__(self) -> str:
        self.tape.voided = True
        return "<recorded value>"

    def _look(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.tape.void()

    __copy__ = __deepcopy__ = copy
    __array__ = __bool__ = __int__ = __float__ = __index__ = __round__ = __hash__ = _look
    __format__ = __iter__ = __contains__ = __setitem__ = __reduce_ex__ = _look
    real, imag = property(lambda self: self), property(np.imag)


def _operator(name: str, ufunc: np.ufunc, reflected: bool = False) -> Callable:
    def method(*operands: Any) -> Any:
        tape, operands = operands[0].tape, operands[::-1] if reflected else operands
        # Python's numbers keep Python's arithmetic, in which True + True is 2.
        if all(type(getattr(x, "example", x)) in (bool, int, float) for x in operands):
            return tape.record(getattr(operator, f"__{name}__"), operands, pointwise=True)
        return ufunc(*operands)

    return method


def _in_place(name: str) -> Callable:
    def method(self: Recorded, other: Any) -> Any:
        result = getattr(self, f"__{name}__")(other)
        if not isinstance(self.example, np.ndarray):
            return result
        if not isinstance(result, Recorded) or result.shape != self.shape:
            self.tape.void()
        self.memory[0] = self.version = self.version + 1
        result = result if result.dtype == self.dtype else result.astype(self.dtype)
        self.node, self.example = result.node, result.example
        return self

    return method


_ARITHMETIC: dict = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide}
_ARITHMETIC |= {"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power}
_ARITHMETIC |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_ONE_WAY: dict = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_ONE_WAY |= {"eq": np.equal, "ne": np.not_equal, "neg": np.negative, "pos": np.positive}
_ONE_WAY |= {"abs": np.absolute, "invert": np.invert}
for _name, _ufunc in (_ARITHMETIC | _ONE_WAY).items():
    setattr(Recorded, f"__{_name}__", _operator(_name, _ufunc))
    if _name in _ARITHMETIC:
        setattr(Recorded, f"__r{_name}__", _operator(_name, _ufunc, reflected=True))
        setattr(Recorded, f"__i{_name}__", _in_place(_name))


def compact(array: Any) -> Any:
    """An array without the repeats that broadcasting has added."""
    if not isinstance(array, np.ndarray) or 0 not in array.strides:
        return array
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def contracted(*arrays: np.ndarray, subscripts: str) -> np.ndarray:
    return np.einsum(subscripts, *arrays)


def _joined(*arrays: np.ndarray, join: Callable, axis: int) -> np.ndarray:
    return join(arrays, axis)


def _is_plain(value: Any) -> bool:
    return type(value) in (np.ndarray, str) or isinstance(value, type | np.dtype)
