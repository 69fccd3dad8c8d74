"""Time series: which axis of a distribution counts its steps, and which step a label stands for."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np
import pandas as pd
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.timeseries import AutoRegressiveRV, RandomWalkRV
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op
from pytensor.tensor.random.op import RandomVariable

from pymc_decide._display.messages import listed
from pymc_decide.errors import LabelError

RANDOM = (RandomVariable, SymbolicRandomVariable)
_ROUNDING = 1e-3  # of a step, by which labels such as 0.1, 0.2, ... in float32 may be off
# Steps that are counted by division, so that no calendar is written out up to a distant label.
_FIXED = (pd.offsets.Hour, pd.offsets.Minute, pd.offsets.Second, pd.offsets.Milli, pd.offsets.Micro)
# Dates that are not ISO text: a pattern, how to write it out, and the formats to try on that.
_CODES = [
    (r"([12]\d{7})", r"\1", ["%Y%m%d"]),
    (r"([12]\d{3})(?:[-/]?M?)(\d\d)", r"\1 \2", ["%Y %m"]),
    (r"([12]\d{3})[- ]?W?(\d\d)", r"\1 \2 1", ["%G %V %u"]),
    (r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})", r"\1 \2 \3", ["%d %m %Y", "%m %d %Y"]),
    (r"([A-Za-z]{3})[a-z]*[- ](\d{4}|\d\d)", r"\1 \2", ["%b %Y", "%b %y"]),
    (r"([A-Za-z]{3})[a-z]*", r"\1", ["%b"]),
]


def time_position(rv: Variable) -> int | None:
    """The axis along which a random walk or an AR goes on by one rule; None for anything else."""
    op = getattr(rv.owner, "op", None)
    if isinstance(op, RandomWalkRV) and _alike_at_each_step(rv.owner.inputs[1]):
        return rv.ndim - op.ndim_supp
    return rv.ndim - 1 if isinstance(op, AutoRegressiveRV) else None


def order_of(op: Op) -> int:
    """How many of its last states the next state of a series depends on."""
    return op.ar_order if isinstance(op, AutoRegressiveRV) else 1


def steps_place(op: Op) -> int:
    """Which input of a series is its number of steps. Its parameters come before it."""
    return 3 if isinstance(op, AutoRegressiveRV) else 2


def _alike_at_each_step(innovation: Variable) -> bool:
    """The steps are the first axis of a walk's innovations, and a parameter may run along it."""
    node = innovation.owner
    if not node.op.signature:
        return False
    batch = innovation.ndim - node.op.ndim_supp
    return all(
        x.ndim - core < batch
        or x.type.shape[0] == 1
        or (
            x.name is None and x.owner and isinstance(x.owner.op, RANDOM) and _alike_at_each_step(x)
        )
        for x, core in zip(node.op.dist_params(node), node.op.ndims_params, strict=True)
    )


def steps_ahead(history: pd.Index, labels: pd.Index, dim: str) -> np.ndarray:
    """How many steps each label lies after the last of the history.

    Regular numbers and dates are counted on their calendar, so a gap shows as a jump. Irregular
    ones are a step each, in their own order, and any other labels in the order given.
    """
    readings = chain([(as_times(history), as_times(labels))], _decoded(history, labels))
    found, errors = [], []
    for past, future in readings:
        if past is not None and (past.is_monotonic_increasing or past.is_monotonic_decreasing):
            try:
                found.append(_steps(past, future, history, labels, dim))
            except LabelError as error:
                errors.append(error)
        if found and found[-1].max(initial=0) == len(labels):
            return found[-1]
    if errors and not found:
        raise errors[0]
    # 202501 follows 202412 at once if they are months, and that is no coincidence.
    return min(found, key=np.max, default=np.arange(1, len(labels) + 1))


def as_times(labels: pd.Index) -> pd.Index | None:
    """Numbers, durations or timestamps, also for periods, dates and ISO text."""
    if isinstance(labels, pd.PeriodIndex):
        return labels.to_timestamp()
    if labels.dtype.kind in "iufmM":
        return labels
    if labels.inferred_type in ("date", "datetime", "string"):
        with suppress(ValueError):
            if labels.inferred_type == "string" and labels.str.isdigit().all():
                return labels.astype("int64")
            has_zone = labels.astype(str).str.contains(r":\d\d.*[-+Z]").any()
            return pd.to_datetime(labels, format="ISO8601", utc=has_zone)
    return None


def _decoded(history: pd.Index, labels: pd.Index) -> Iterator[tuple[pd.Index, pd.Index]]:
    """Each way to read labels such as 202412, "Dec 2024" or "week 7" as times that go on."""
    both = pd.Index([*history, *labels])
    if both.inferred_type not in ("integer", "string"):
        return
    text, readings = both.astype(str), []
    for pattern, written, formats in _CODES:
        if text.str.fullmatch(pattern).all():
            dates = text.str.replace(f"^(?:{pattern})$", written, regex=True)
            readings += [pd.to_datetime(dates, format=x, errors="coerce") for x in formats]
    if text.str.fullmatch(r"[12]\d{3}[- ]?Q[1-4]").all():
        readings.append(pd.Index([4 * int(x[:4]) + int(x[-1]) for x in text]))
    counted = text.str.extract(r"^(.*\D)(\d{1,9})(\D*)$")
    if len(counted[[0, 2]].drop_duplicates()) == 1 and as_times(history) is None:
        readings.append(pd.Index(pd.to_numeric(counted[1])))
    for times in readings:
        past, future = times[: len(history)], times[len(history) :]
        if not times.hasnans and past.is_monotonic_increasing and future.min() > past[-1]:
            yield past, future


def _steps(
    past: pd.Index, future: pd.Index | None, history: pd.Index, labels: pd.Index, dim: str
) -> np.ndarray:
    sign = 1 if past.is_monotonic_increasing else -1
    try:
        if future is None:
            raise TypeError
        if getattr(past, "tz", None) is not None:
            future = future.tz_convert(past.tz)
        later = future > past[-1] if sign > 0 else future < past[-1]
    except (TypeError, AttributeError):
        raise LabelError(
            f"The labels {listed(labels)} of {dim!r} are of another type, or time zone, than the "
            f"fitted ones, which end at {listed(history[-1:])}. Use the same type."
        ) from None
    if not later.all():
        raise LabelError(
            f"The series along {dim!r} ends at {listed(history[-1:])}, and can only go on from "
            f"there, but {listed(labels[~later])} is neither a fitted label nor a later one."
        )
    steps = _on_calendar(past, future)
    if steps is None:
        order = future.argsort()[::sign]
        if (gaps := _gaps(past.append(future[order]), len(past))).any():
            raise LabelError(
                f"There is a gap before {listed(labels[order][gaps][:1])}, and the fitted labels "
                f"of {dim!r} are not evenly spaced, so its steps cannot be counted. Give a label "
                "for every step. If none is left out, as over a holiday, give labels that follow "
                "without a gap, and relabel the result."
            )
        return order.argsort() + 1
    if (steps < 1).any():
        raise LabelError(
            f"The labels {listed(labels[steps < 1])} of {dim!r} fall between the steps of the "
            f"fitted calendar, which ends {listed(history[-3:])}. Give labels on that calendar."
        )
    return steps


def _gaps(times: pd.Index, known: int) -> np.ndarray:
    """Which later steps are longer than most known ones are, or than any if they all differ."""
    if isinstance(times, pd.DatetimeIndex):
        days = times.tz_localize(None).values.astype("datetime64[D]")
        months = days.astype("datetime64[M]")
        if abs(np.diff(days).astype(int)).min() >= 25 and np.diff(months).astype(int).all():
            times = months
        elif np.diff(days).astype(int).all():
            times = np.busday_count(days[0], days) if np.is_busday(days).all() else days
    lengths = abs(np.diff(pd.to_numeric(pd.Index(times)).to_numpy("float64")))
    if not len(fitted := lengths[: known - 1]):
        return np.zeros(len(lengths), bool)
    usual = np.median(fitted)
    has_usual = np.isclose(fitted, usual, rtol=_ROUNDING, atol=0).mean() > 0.5
    return lengths[known - 1 :] > (usual if has_usual else fitted.max()) * (1 + _ROUNDING)


def _on_calendar(past: pd.Index, future: pd.Index) -> np.ndarray | None:
    """Steps from the end of a regular history, or 0 between steps; None if it is not regular."""
    if len(past) < 2 or past[0] == past[-1]:
        return None
    if isinstance(past, pd.DatetimeIndex) and past[0] < past[-1]:
        months = np.diff(past.year * 12 + past.month)
        if months[0] and (months == months[0]).all() and past.day.nunique() == 1:
            frequency = pd.DateOffset(months=int(months[0]))
        else:
            frequency = pd.DatetimeIndex(past, freq="infer").freq
        if frequency is not None and not isinstance(frequency, _FIXED):
            return pd.date_range(past[-1], future.max(), freq=frequency).get_indexer(future)
    if past.dtype.kind == "u":
        past = past.astype("int64")
    step = (past[-1] - past[0]) / (len(past) - 1)
    if not np.allclose((past - past[0]) / step, np.arange(len(past)), rtol=0, atol=_ROUNDING):
        return None
    steps = np.asarray((future - past[-1]) / step, float)
    return np.where(abs(steps - steps.round()) < _ROUNDING, steps.round(), 0).astype("int64")
