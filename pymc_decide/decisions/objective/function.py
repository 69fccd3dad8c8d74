"""Calling the user's function with one action, and reading what it returns by label."""

import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._display.messages import listed
from pymc_decide._draws.labels import positions
from pymc_decide.decisions.actions.items import Indexes, shape_of
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.actions.space import ActionSpace
from pymc_decide.decisions.objective.goal import Goal
from pymc_decide.decisions.objective.guards import Guard
from pymc_decide.decisions.objective.recording import Recorded, Tape
from pymc_decide.decisions.objective.sources import OutcomeSource, as_floats
from pymc_decide.errors import DecideError, InputError, LabelError

# Trials are made on so many draws, where a call on all of them gives more than so many values.
_TRIAL_DRAWS, _FEW_VALUES = 64, 2**17


@dataclass
class UserFunction:
    """Gives values of shape (items or 1, draws), in the user's sign and not yet checked."""

    goal: Goal
    space: ActionSpace
    source: OutcomeSource
    integers: bool = False  # it fails on floats, so it gets whole numbers as such
    exact_action: bool = False  # it gets the action as integers, though the draws are floats
    uses_draws: bool = False
    kept: Indexes | None = None  # the dimensions of every result, if not those of the action
    # A point and the values of a call that has been made for it, to be used once more.
    first: tuple[np.ndarray, np.ndarray] | None = field(default=None, init=False)

    def __call__(self, point: np.ndarray, twice: bool = False) -> np.ndarray:
        """With ``twice`` it is called again on the same draws, and refused if it is random."""
        if self.first and not twice and np.array_equal(self.first[0], point):
            values, self.first = self.first[1], None
            return values
        try:
            for exact in [] if self.integers else [True, False] if self.exact_action else [False]:
                with suppress(Exception):
                    calls, self.exact_action = self._values(point, False, exact, twice), exact
                    break
            else:
                calls, self.integers = self._values(point, True, True, twice), True
        except DecideError as error:
            raise type(error)(f"For the action {self.space.describe(point)}: {error}") from None
        except Exception as error:
            error.add_note(f"The action was {self.space.describe(point)}.")
            raise
        if twice and not alike(*calls):
            raise self.refuse_noise(point)
        return calls[0]

    def record(self, point: np.ndarray, lazy: bool, again: bool = False) -> Recorded:
        """The recorded values, of shape (items or 1, *sample dims). Any error may come of it.

        A record made ``again`` is only compared with the first, so need not trace the user's code.
        """
        tape, source, integers = Tape(), self.source, self.integers
        action = self.recorded_action(tape, point)
        draws = source.unread(tape, integers) if lazy else source.draws_for(None, integers)
        return self.record_on(tape, draws, action, again)

    def record_on(self, tape: Tape, draws: xr.Dataset, action: Any, again: bool) -> Recorded:
        call, number = partial(self.goal.function, draws, action), isinstance(action, Recorded)
        values, gaps = self._guarded(draws, call if again else partial(tape.run, call, number))
        gaps[self.source.ignored] = False
        return values if isinstance(values, Recorded) and not gaps.any() else tape.void()

    def recorded_action(self, tape: Tape, point: np.ndarray) -> Any:
        """The function's argument, made on the tape from the point as its first node."""
        action, space = self._action(point, self.integers), self.space
        if not isinstance(space, Region):
            return tape.action(action)
        dtype = np.asarray(action).dtype
        if not isinstance(action, xr.DataArray):
            count = tape.action(point.astype(dtype).item())
            return count if space.step is None else count * int(space.step[0])  # type: ignore[operator]
        values: Any = tape.action(point.astype(dtype).reshape(action.shape))
        if space.step is not None:
            values = values * space.step.astype(dtype).reshape(action.shape)
        return action.copy(False, values)

    def allow_look_ups(self, reach: float) -> None:
        """Give the action as integers from now on, unless they overflow at the farthest point.

        A look-up that misses on floats need not fail: a default or an `except` may hide that.
        """
        space = self.space
        if not (isinstance(space, Region) and space.integer and space.kind == "items"):
            return
        window = space.window(reach)
        corner = np.where(window.upper > -window.lower, window.upper, window.lower)
        with suppress(Exception):
            (floats,) = Tape().run(partial(self._values, corner, False, False, False), False)
            if not alike(floats, *self._values(corner, False, True, False)):
                return
        self.exact_action, self.first = True, None

    def on_items(self, items: slice | np.ndarray, dim: Hashable) -> Self:
        """The function on some labels of a dimension, or on all of them in another order."""
        space = self.space
        if isinstance(space, Region) and dim in space.axes:
            labels = space.axes[dim][items]
            labels.name = dim  # A MultiIndex loses its name when it is sliced.
            space = space.on(self.places(items, dim), {**space.axes, dim: labels})
        kept = self.kept and {d: x[items] if d == dim else x for d, x in self.kept.items()}
        return replace(self, space=space, source=self.source.part({dim: items}), kept=kept)

    def places(self, items: slice | np.ndarray, dim: Hashable) -> np.ndarray:
        """Where each entry of a point of `on_items` is in one of this function's."""
        axes = self.space.axes
        places = np.arange(self.space.width).reshape(shape_of(axes))
        return places[tuple(items if own == dim else slice(None) for own in axes)].ravel()

    def on_draws(self, indexers: dict[Hashable, slice]) -> Self:
        return replace(self, source=self.source.part(indexers))

    def thinned(self) -> Self:
        """The function on a few draws, for trials, if that saves time and has been seen to work."""
        weights, rows = self.source.weights, math.prod(shape_of(self.kept or self.space.axes))
        every = slice(None, None, max(1, weights.size // _TRIAL_DRAWS))
        if rows * weights.size > _FEW_VALUES and not self.source.simulated:
            with suppress(Exception):  # The function may hold arrays that need all the draws.
                (thin := self.on_draws({weights.dims[-1]: every}))(self.space.first_point)
                self.integers, self.kept = thin.integers, thin.kept
                return thin
        return self

    def refuse_noise(self, point: np.ndarray) -> InputError:
        return InputError(
            f"The {self.goal.word} gave different values in two calls for the action "
            f"{self.space.describe(point)}, so a search would chase its noise. Put the random "
            "outcomes in the trace with `predict`, or pass `model=` and `control=`."
        )

    def _action(self, point: np.ndarray, integers: bool) -> Any:
        action = self.space.argument(point)
        return action if integers else as_floats(action)

    def _values(
        self, point: np.ndarray, integers: bool, exact: bool, twice: bool
    ) -> list[np.ndarray]:
        action = self.space.argument(point) if self.source.simulated else None
        draws, results = self.source.draws_for(action, integers), []
        for own in [draws.copy(), draws] if twice else [draws]:
            call = partial(self.goal.function, own, self._action(point, exact))
            values, gaps = self._guarded(draws, call)
            values = np.asarray(values, dtype=np.float64).reshape(len(values), -1)
            results.append(np.where(gaps, np.nan, values) if gaps.any() else values)
        return results

    def _guarded(self, draws: xr.Dataset, call: Callable[[], Any]) -> tuple[Any, np.ndarray]:
        """The result in the order (items or 1, *sample dims), and the draws that skipped a NaN."""
        items = self.space.axes if self.kept is None else self.kept

        def labels_along(dim: Hashable) -> pd.Index | None:
            return items[dim] if dim in items else draws.indexes.get(dim)

        guard, sizes = Guard(self.goal.word, labels_along), dict(self.source.weights.sizes)
        with np.errstate(all="ignore"):
            result = guard.run(call)
            if self.kept is None and self.goal.word == "event":
                items = self.kept = self._labels_in(self._labelled(result))
            values, gaps = self.arranged(result, items), guard.gaps(sizes)
            # Some functions, such as tanh, lose a mask's mark. A real gap stays if masks leave 1.
            if guard.masked and gaps.any() and not isinstance(values, Recorded):
                (guard := Guard(self.goal.word, labels_along, fill=1.0)).run(call)
                gaps &= guard.gaps(sizes)
        return values, gaps

    def _labels_in(self, result: xr.DataArray) -> Indexes:
        """The dimensions that a result keeps, in the action's order where it has all the labels."""
        own = {d: result.get_index(d) for d in result.dims if d not in self.source.weights.dims}
        whole = {d: x for d, x in self.space.axes.items() if len(x) == len(own.get(d, ()))}
        return whole | {dim: labels for dim, labels in own.items() if dim not in whole}

    def arranged(self, result: Any, items: Indexes) -> Any:
        """The data of a result, in the order (items or 1, *sample dims)."""
        result, word, weights = self._labelled(result), self.goal.word, self.source.weights
        own = {dim: labels for dim, labels in items.items() if dim in result.dims}
        wanted = own | {dim: self.source.data.get_index(dim) for dim in weights.dims}
        if self.kept is not None and len(own) < len(items):
            raise LabelError(
                f"The {word} lacks the dimension {listed(items.keys() - own.keys())}. Return a "
                "value for each of its labels, for every action, and do not sum over them."
            )
        extra = [dim for dim in result.dims if dim not in wanted]
        if long := [dim for dim in extra if result.sizes[dim] != 1]:
            raise LabelError(
                f"The {word} has the dimension {listed(long)}, but it must give one number for "
                "each draw. Sum, average or select along it."
            )
        kept = [dim for dim in weights.dims if dim in result.dims]
        if kept and len(kept) < weights.ndim:
            raise LabelError(
                f"The {word} has lost some of the dimensions {listed(weights.dims)}. Return one "
                "number for each draw, and leave the averaging to `decide`."
            )
        self.uses_draws |= bool(kept)

        variable = result.variable.squeeze(extra) if extra else result.variable
        for dim, labels in wanted.items():
            if dim in result.xindexes and not (given := result.get_index(dim)).equals(labels):
                variable = variable.isel({dim: positions(given, labels, dim, f"the {word}")})
            if variable.sizes.get(dim, len(labels)) != len(labels):
                raise LabelError(
                    f"The {word} has length {variable.sizes[dim]} along {dim!r} instead of "
                    f"{len(labels)}. Return a value for each label."
                )
        # A variable that is still unread would be transposed element by element.
        variable = xr.Variable(variable.dims, variable.data)
        values = variable.set_dims({dim: len(labels) for dim, labels in wanted.items()}).data
        if own and len(own) < len(items):
            return np.sum(values, axis=tuple(range(len(own))))[None]
        if len(own) > 1:
            return np.reshape(values, (math.prod(shape_of(own)), *weights.shape))
        return values if own else values[None]

    def _labelled(self, result: Any) -> xr.DataArray:
        source, word = self.source, self.goal.word
        if isinstance(result, xr.Dataset) and len(result.data_vars) == 1:
            (result,) = result.data_vars.values()
        elif isinstance(result, int | float | np.generic | np.ndarray | Recorded):
            # Without labels, the axes are known only by their lengths or by the variables' order.
            dims, shape = source.weights.dims, np.shape(result)
            orders = {tuple(d for d in source.data[name].dims if d in dims) for name in source.used}
            known = orders <= {dims} or len(set(shape)) == len(shape)
            if not shape or (shape == source.weights.shape and known):
                result = xr.DataArray(result, dims=dims[: len(shape)])
        if not isinstance(result, xr.DataArray):
            raise InputError(
                f"The {word} is of type {type(result).__name__}, but it must be a DataArray with "
                "one number for each draw. Keep the labels: use `xr.where` for `np.where`, and "
                "pick one variable of the draws."
            )
        if self.goal.word == "event" and result.dtype != bool:
            raise InputError(
                f"The event holds values of type {result.dtype}. Return a comparison, such as "
                "`draws.demand <= order`."
            )
        if result.dtype.kind not in "biuf":
            raise InputError(
                f"The {word} holds values of type {result.dtype}. Return real numbers."
            )
        return result


def alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays of losses differ by no more than rounding."""
    if first.shape != second.shape:
        return False
    if np.array_equal(first, second):
        return True
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=1e-10, atol=1e-12 * scale, equal_nan=True)
