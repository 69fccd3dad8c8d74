"""The tables of losses that a function allows, from the fastest to one call for each action."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from pymc_decide.decisions.actions.grids import reach_of
from pymc_decide.decisions.actions.items import halvings
from pymc_decide.decisions.actions.region import Region
from pymc_decide.decisions.objective.captured import check_pandas_order
from pymc_decide.decisions.objective.evaluators import (
    BLOCK_VALUES,
    FEW,
    Calls,
    Columns,
    Differences,
    Evaluator,
    Replays,
    Terms,
)
from pymc_decide.decisions.objective.function import UserFunction, alike
from pymc_decide.decisions.objective.losses import LossTable
from pymc_decide.decisions.objective.recording import Node
from pymc_decide.decisions.objective.replay import needed_for, same_steps
from pymc_decide.decisions.objective.segments import Lookups
from pymc_decide.decisions.objective.structure import Structure
from pymc_decide.errors import InputError

# The most quantities that are searched jointly.
MAX_JOINT_ITEMS = 200
_TYPICAL_VARIABLES, _TYPICAL_VALUES = 4, 64


def first_look(function: UserFunction) -> np.ndarray:
    """Call the function once, and return typical values of the draws that it reads."""
    if function.goal.columns or function.space.kind == "segments":
        return np.empty(0)
    if (trial := function.thinned()) is function:
        function.first = (point := function.space.first_point), function(point)
    names = sorted(function.source.used, key=str)[:_TYPICAL_VARIABLES]
    arrays = [trial.source.data.variables[name] for name in names]
    samples = [x[(slice(4096),) * x.ndim].values.ravel() for x in arrays if x.dtype.kind in "biuf"]
    samples = [np.sort(x[:: 1 + len(x) // 4096].astype(float)) for x in samples]
    typical = np.concatenate([[], *(x[:: 1 + len(x) // _TYPICAL_VALUES] for x in samples)])
    typical = typical[np.isfinite(typical)]
    check_pandas_order(trial, function.space.scattered(reach_of(typical))[0])
    return typical


def loss_tables(
    function: UserFunction,
    reach: float,
    declared: bool | None,
    smooth: Callable[[], Evaluator | None] = lambda: None,
) -> Iterator[LossTable]:
    """Each is to be tried until one is confirmed. The last takes no shortcut."""
    space = function.space
    single = space.width == 1
    if space.kind == "segments":
        yield LossTable(Lookups(function), separable=True)
        return
    if is_listed(function):
        if space.kind == "items":
            recorded(function, reach)  # for the look-ups that it allows
        yield LossTable(Columns(function) if function.goal.columns else Calls(function), single)
        return
    record, structure = None, None
    splits = not single and declared is not False
    # Large draws are left unread at first, so that the terms can be worked out block by block.
    large = splits and space.width * function.source.weights.size > BLOCK_VALUES
    for lazy in (True, False) if large else (False,):
        if (record := recorded(function, reach, lazy)) and splits:
            terms = None
            with suppress(Exception):
                structure = Structure(record.total)
                terms = _tested(LossTable(Terms(function, structure), separable=True), reach)
            if terms:
                yield terms
                record = structure = None
                break

    if graph := smooth():
        yield LossTable(graph, single)
    joint = [LossTable(Calls(function), single)]
    by_item: Evaluator = Calls(function, by_item=True)
    if record and (replayed := _tested(LossTable(Replays(function, record.total), single), reach)):
        joint, by_item = [replayed, *joint], Replays(function, record.values)
    if isinstance(space, Region) and splits:
        mixes = structure is not None and space.width <= MAX_JOINT_ITEMS
        searched = not mixes and space.all_points(joint[0].max_points) is None
        if declared:
            yield _as_declared(by_item, space.window(reach))
        elif searched and seems_separable(function, space.window(reach)):
            yield LossTable(by_item, separable=True, guessed=True)
    if single or function.kept is None:
        yield from joint


def is_listed(function: UserFunction) -> bool:
    """Whether every action's values are simply read or called for, with nothing to confirm."""
    few = function.kept is None and function.space.all_points(FEW) is not None
    return few or bool(function.goal.columns) or function.space.kind == "segments"


class Record(NamedTuple):
    """The steps to the function's values, and to their total over the items."""

    values: list[Node]
    total: list[Node]


def recorded(function: UserFunction, reach: float, lazy: bool = False) -> Record | None:
    """None unless two actions give the same record. Without one, it may look its action up."""
    record = None
    if function.space.numeric and not function.source.simulated:
        record = _same_twice(function, function.space.scattered(reach), lazy)
    if not (record or lazy):
        function.allow_look_ups(reach)
    return record


def _same_twice(function: UserFunction, points: np.ndarray, lazy: bool) -> Record | None:
    record, noisy = None, False
    with suppress(Exception), np.errstate(all="ignore"):
        values: Any = function.record(points[0], lazy)
        steps = needed_for(values)
        if same_steps(steps, needed_for(function.record(points[1], lazy, again=True))):
            total: Any = np.sum(values, axis=0)[None] if values.shape[0] > 1 else values
            record = Record(steps, needed_for(total))
        else:
            noisy = not same_steps(steps, needed_for(function.record(points[0], lazy, again=True)))
    if noisy:
        raise function.refuse_noise(points[0])
    return record


def _tested(table: LossTable, reach: float) -> LossTable | None:
    with suppress(Exception):
        table.confirm(np.vstack([table.space.scattered(reach)[:-1], table.space.first_point]))
        return table
    return None


def _as_declared(by_item: Evaluator, region: Region) -> LossTable:
    if seems_separable(function := by_item.function, region):
        return LossTable(by_item, separable=True)
    trial = function.thinned()
    pairs, half = _trial_pairs(region), np.arange(region.width) % 2 == 0
    with np.errstate(invalid="ignore"):
        for first, second in pairs:
            mixtures = [first, second, np.where(half, first, second), np.where(half, second, first)]
            totals = np.array([trial(point, twice=True).sum(axis=0) for point in mixtures])
            if np.isfinite(totals).all() and not alike(totals[:2].sum(0), totals[2:].sum(0)):
                raise not_separable(trial)
    for base in [region.anchor, *pairs.reshape(-1, region.width)]:
        if np.isfinite(function(base)[:, function.source.counted]).all():
            return LossTable(Differences(function, base), separable=True)
    raise InputError(
        f"The {trial.goal.word} is NaN or infinite for every action tried, so its total cannot be "
        "split by item. Return it by item instead of summing."
    )


def not_separable(function: UserFunction) -> InputError:
    if function.kept is not None:
        return InputError(
            f"The {function.goal.word} of one label depends on the quantities of the others, so "
            "they cannot be chosen apart. Name the dimension in `dim=`, and leave `by` out."
        )
    return InputError(
        f"`separable` is True, but the effect of one item's quantity on the {function.goal.word} "
        "depends on the others. Leave `separable` out."
    )


def _trial_pairs(region: Region) -> np.ndarray:
    """Pairs of points: the corners, and random ones at two scales."""
    inner = np.random.default_rng(0).uniform(region.lower, region.upper, (4, region.width))
    inner[:2] = region.anchor + (inner[:2] - region.anchor) / 16
    return region.snap(np.vstack([region.lower, region.upper, inner])).reshape(3, 2, -1)


def seems_separable(function: UserFunction, region: Region) -> bool:
    """In a mixture of two points, each item must have the loss it had at the point it follows."""
    bits, trial = halvings(region.width), function.thinned()
    with suppress(Exception):
        for pair in _trial_pairs(region):
            ends = [trial(point) for point in pair]
            if len(ends[0]) < region.width or not all(
                alike(trial(np.where(mask, *pair)), np.where(mask[:, None], *ends))
                for mask in [*bits, *~bits]
            ):
                return False
        return True
    return False
