"""Checking the pandas objects that the user's function holds, which xarray reads by position."""

import inspect
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from pymc_decide.decisions.objective.function import UserFunction, alike
from pymc_decide.errors import LabelError

# How far the search for pandas objects goes into helpers and containers.
_DEPTH, _ENTRIES = 5, 100


def check_pandas_order(function: UserFunction, point: np.ndarray) -> None:
    source = function.source
    dims = {dim for name in source.used for dim in source.data.variables[name].dims}
    indexes = {dim: source.data.get_index(dim) for dim in dims - set(source.weights.dims)}
    indexes |= function.space.axes
    for name, value in _captured(function.goal.function, "", _DEPTH, {}):
        for dim, labels in indexes.items():
            shuffled = set(value.index) == set(labels) and not value.index.equals(labels)
            if shuffled and _goes_by_position(function, point, dim, len(labels)):
                raise LabelError(
                    f"The {function.goal.word} uses the pandas object {name!r}, which lists "
                    f"{dim!r} in another order than the trace, and xarray reads it by position. "
                    "Pass it as `data=`, and read it from the draws."
                )


def _goes_by_position(function: UserFunction, point: np.ndarray, dim: Hashable, size: int) -> bool:
    """Whether the total changes when the labels come in another order."""
    order = np.roll(np.arange(size), 1)
    totals = function.on_items(order, dim)(point[function.places(order, dim)]).sum(axis=0)
    return not alike(function(point, twice=True).sum(axis=0), totals)


def _captured(value: Any, name: str, depth: int, seen: dict) -> Iterator[tuple[str, Any]]:
    """The pandas objects that a function reaches through its helpers, containers and objects."""
    inner: dict = {}
    if isinstance(value, pd.Series | pd.DataFrame):
        yield name, value
    elif isinstance(value, partial):
        inner = {name: value.func, **value.keywords, **dict(enumerate(value.args))}
    elif inspect.ismethod(value):
        inner = {name: value.__func__, "self": value.__self__}
    elif inspect.isfunction(value):
        with suppress(ValueError):
            names = inspect.getclosurevars(value)
            parameters = inspect.signature(value).parameters
            inner = {key: parameter.default for key, parameter in parameters.items()}
            inner |= {**names.globals, **names.nonlocals}
    elif isinstance(value, dict | list | tuple):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        inner = {f"{name}[{key!r}]": item for key, item in islice(pairs, _ENTRIES)}
    elif not inspect.ismodule(value):
        inner = dict(islice(getattr(value, "__dict__", {}).items(), _ENTRIES))
    for key, item in inner.items() if depth else ():
        if id(item) not in seen:
            seen[id(item)] = item
            yield from _captured(item, str(key), depth - 1, seen)
