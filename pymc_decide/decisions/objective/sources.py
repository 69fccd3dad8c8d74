"""The draws that the user's function sees for an action: stored, or simulated.

A stored variable is read only when it is touched, as read-only float64, int64 or bool.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from pymc_decide._display.messages import listed
from pymc_decide.decisions.objective.recording import Tape
from pymc_decide.errors import InputError

# A larger variable is read piece by piece, as the function selects from it.
_MAX_KEPT = 2**25
# Beyond this, floats lose the last digits of whole numbers, such as identifiers.
_MAX_EXACT = 2**53


@dataclass(frozen=True, eq=False)
class OutcomeSource:
    """Stored draws, which no action changes, and the user's ``inputs``."""

    data: xr.Dataset
    weights: xr.DataArray
    inputs: xr.Dataset | None = None
    used: set[Hashable] = field(default_factory=set)  # the variables that have been read
    uncoupled: str | None = None  # why the outcomes of two actions on one draw are no pair
    _stored: dict[bool, xr.Dataset] = field(default_factory=dict, init=False)
    simulated = False

    @property
    def unknowns(self) -> str:
        """What the function has read from a draw."""
        return listed(sorted(self.used, key=str)) if self.used else "each draw"

    @cached_property
    def counted(self) -> np.ndarray:
        return self.weights.values.ravel() > 0

    @cached_property
    def ignored(self) -> np.ndarray:
        return np.flatnonzero(~self.counted)

    def draws_for(self, action: Any, integers: bool) -> xr.Dataset:
        """Whole numbers are floats, which do not wrap around when squared, unless ``integers``."""
        return self._with_inputs(self.stored(integers), integers)

    def stored(self, integers: bool = False) -> xr.Dataset:
        if integers not in self._stored:
            self._stored[integers] = self._dataset(integers, indexing.LazilyIndexedArray)
        return self._stored[integers].copy()

    def outcomes(self, action: Any) -> xr.Dataset:
        """What is simulated for an action, in the model's own order of labels."""
        return xr.Dataset()

    def unread(self, tape: Tape, integers: bool) -> xr.Dataset:
        """`draws_for`, with the variables as inputs of a record, which reads none of them."""
        draws = self._dataset(integers, lambda x: tape.unread(x.shape, x.dtype, x.read))
        return self._with_inputs(draws, integers)

    def part(self, indexers: dict[Hashable, Any]) -> Self:
        """Fewer draws or items."""
        data, weights, inputs = (
            x if x is None else x.isel(indexers, missing_dims="ignore")
            for x in (self.data, self.weights, self.inputs)
        )
        return replace(self, data=data, weights=weights, inputs=inputs)  # type: ignore[arg-type]

    def _dataset(self, integers: bool, array_of: Callable[["_Reader"], Any]) -> xr.Dataset:
        wide = dict.fromkeys("iu", np.int64 if integers else np.float64) | {"f": np.float64}
        variables = {}
        for name, x in self.data.data_vars.variables.items():
            reader = _Reader(name, x, wide.get(x.dtype.kind, x.dtype), self.weights, self.used)
            variables[name] = xr.Variable(x.dims, array_of(reader), x.attrs)
        return xr.Dataset(variables, self.data.coords, self.data.attrs)

    def _with_inputs(self, draws: xr.Dataset, integers: bool) -> xr.Dataset:
        if self.inputs is None:
            return draws
        inputs = self.inputs if integers else self._float_inputs
        for variable in inputs.data_vars.variables.values():
            variable.values.flags.writeable = False
        return with_inputs(draws, inputs)

    @cached_property
    def _float_inputs(self) -> xr.Dataset:
        assert self.inputs is not None
        return self.inputs.assign({name: as_floats(x).variable for name, x in self.inputs.items()})


@dataclass(frozen=True, eq=False)
class SimulatedOutcomes(OutcomeSource):
    """The stored draws, with the outcomes that a model gives them under the action."""

    simulate: Callable[[xr.Dataset, Any], xr.Dataset] = field(kw_only=True)
    simulated = True

    @property
    def unknowns(self) -> str:
        stored = f"{super().unknowns} and " if self.used else ""
        return f"{stored}the simulated outcome of every action"

    def outcomes(self, action: Any) -> xr.Dataset:
        return self.simulate(xr.Dataset(), action)

    def draws_for(self, action: Any, integers: bool) -> xr.Dataset:
        draws = self.simulate(self.stored(integers), action)
        if not integers:
            draws = draws.assign({name: as_floats(array) for name, array in draws.items()})
        return self._with_inputs(draws, integers)


def with_inputs(draws: xr.Dataset, inputs: xr.Dataset) -> xr.Dataset:
    """An input takes the place of a coordinate of its name, such as a column of a plan."""
    draws = draws.drop_vars(list(inputs), errors="ignore")
    return draws.merge(inputs, join="left", compat="override")


def as_floats(value: Any) -> Any:
    if not (isinstance(value, xr.DataArray) and value.dtype.kind in "iu"):
        return value
    floats = value.values.astype(float)
    exact = np.abs(floats).max(initial=0) < _MAX_EXACT
    return value.copy(deep=False, data=floats) if exact else value


class _Reader(BackendArray):
    """It holds no reference to its source, so a block's memory is freed as soon as that is."""

    def __init__(
        self, name: Hashable, variable: xr.Variable, dtype: Any, weights: xr.DataArray, used: set
    ) -> None:
        self._name, self._variable, self._weights, self._used = name, variable, weights, used
        self.shape, self.dtype = variable.shape, np.dtype(dtype)

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        read = self.read if self._variable.size > _MAX_KEPT else self._kept.__getitem__
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, read)

    @cached_property
    def _kept(self) -> np.ndarray:
        return self.read((slice(None),) * len(self.shape))

    def read(self, key: tuple) -> np.ndarray:
        self._used.add(self._name)
        part = self._variable[key]
        # With the draws side by side in memory, NumPy's inner loops are long ones.
        stored = part.transpose(..., *self._weights.dims, missing_dims="ignore")
        values = np.asarray(stored.values, dtype=self.dtype, order="C")
        # xarray's sums skip NaN, so a gap would not always show in the loss.
        if self._variable.dtype.kind == "f" and not np.isfinite(values.sum()):
            values = self._filled(stored.copy(data=values), key)
        values = values.transpose(stored.get_axis_num(part.dims))
        values.flags.writeable = False
        return values

    def _filled(self, values: xr.Variable, key: tuple) -> np.ndarray:
        """Refuse gaps in draws that count, and fill those in the others with a stand-in."""
        weights = self._weights.variable.set_dims(dict(self._variable.sizes))[key]
        weights, gaps = weights.transpose(*values.dims).values, ~np.isfinite(values.values)
        if (weights[gaps] > 0).any():
            raise InputError(
                f"The draws of {self._name!r} hold NaN or infinite values. Check the sampler's "
                "output, or fill them before deciding."
            )
        # Stand-ins come evenly from each item's own draws, in case the function averages those.
        size = math.prod(values.sizes.get(dim, 1) for dim in self._weights.dims)
        counted, rows = weights.reshape(-1, size)[0] > 0, values.values.reshape(-1, size).copy()
        places = np.linspace(0, counted.sum() - 1, size - counted.sum()).astype(int)
        rows[:, ~counted] = rows[:, counted][:, places] if counted.any() else 0
        return np.where(gaps, rows.reshape(gaps.shape), values.values)
