"""What would be learnt, as arrays (predictors, draws, repeats): parameters or study results."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._compat.selection import row_labels
from pymc_decide._display.messages import listed
from pymc_decide._draws.draws import Draws
from pymc_decide._draws.labels import in_order_of
from pymc_decide.decisions.objective.sources import OutcomeSource
from pymc_decide.errors import InputError, LabelError, SizeLimitError

MAX_PREDICTORS = 100
# The design matrix holds some tens of terms for each value.
MAX_PREDICTOR_VALUES = 2**23
_SUMMARY_FORM = (
    "Return a Dataset with each statistic for each draw, as in "
    "`xr.Dataset({'sales': (draws.rate.dims, rng.binomial(n, draws.rate))})`."
)

Parameters = str | tuple[str, ...] | Iterable[str | Sequence[str]]
# A variable, and the position of one of its elements or None for them all.
Part = tuple[Hashable, int | None]


def parameter_groups(parameters: Parameters, draws: Draws) -> dict[str, list[Part]]:
    """What is learnt together, by its row label."""
    alone = isinstance(parameters, str | tuple) or not isinstance(parameters, Iterable)
    entries: list = [parameters] if alone else list(parameters)
    groups = {}
    for entry in entries or [()]:
        names = list(entry) if isinstance(entry, tuple | list) else [entry]
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError(
                f"`parameters` holds {entry!r}. Give a list of names, with a tuple of names for "
                "those learnt together, as in `['a', 'b', ('a', 'b')]`."
            )
        label = ", ".join(names)
        groups[label] = [_part(name, draws) for name in dict.fromkeys(names)]
        count = sum(_element(n, draws).size if at is None else 1 for n, at in groups[label])
        _require_few(count, draws.size, repr(label), "Name fewer, or a Deterministic of them.")
    return groups


def parameter_values(parts: list[Part], draws: Draws) -> np.ndarray:
    columns = []
    for name, position in parts:
        array = draws.data[name]
        if position is not None:  # A large variable may still be on disk.
            own = _element(name, draws)
            place = np.unravel_index(position, own.shape)
            array = array.isel(dict(zip(own.dims, place, strict=True)))
        columns.append(_finite(draws.matrix(array), draws, f"The parameter {name!r}"))
    return np.hstack(columns).T[:, :, None]


def _element(name: Hashable, draws: Draws) -> xr.DataArray:
    """One draw of a variable."""
    return draws.data[name].isel(dict.fromkeys(draws.weights.dims, 0), missing_dims="ignore")


def _part(name: str, draws: Draws) -> Part:
    if name in draws.data.data_vars:
        return name, None
    for variable in draws.data.data_vars:
        if name.startswith(f"{variable}["):
            labels = row_labels(variable, _element(variable, draws))
            if labels.count(name) != 1:
                raise LabelError(
                    f"{name!r} is not the label of exactly one element of {variable!r}, whose "
                    f"elements are {listed(labels)}. Name one of those, or the whole variable."
                )
            return variable, labels.index(name)
    raise LabelError(
        f"{name!r} is not among the decision's variables, which are {listed(draws.data)}. Check "
        "the spelling, and that the `group` given to `decide` holds it."
    )


def study_draws(draws: Draws) -> xr.Dataset:
    """The draws that a simulator sees. One of weight zero, which may hold NaN, is replaced."""
    data, weights = draws.data, draws.weights
    if not weights.all():
        heaviest: Any = weights.variable.argmax(...)
        data = data.where(weights.variable > 0, data.isel(heaviest, drop=True))
    return OutcomeSource(data, weights).draws_for(None, integers=True)


def study_results(simulate: Callable[[], Any], draws: Draws, repeats: int) -> np.ndarray:
    """Run a study several times on every draw."""
    first = _summaries(simulate(), draws)
    advice = "Return totals or means instead of single observations, or lower `repeats`."
    _require_few(first.shape[1], draws.size * repeats, "The study", advice)
    results = [first, *(_summaries(simulate(), draws) for _ in range(repeats - 1))]
    if any(result.shape != first.shape for result in results):
        raise LabelError("The simulator's statistics change from call to call. " + _SUMMARY_FORM)
    # Noise shared by all draws cancels out in a regression, so the study would seem perfect.
    change = (results[-1] - first)[draws.flat_weights > 0]
    if (np.abs(np.sign(change).sum(axis=0)) == len(change)).any():
        raise InputError(
            "The simulator adds the same noise to every draw, but each needs a study of its own. "
            "Give the generator the draws or their shape, as in `rng.normal(draws.mu, sd)`."
        )
    return np.stack([result.T for result in results], axis=2)


def _summaries(result: Any, draws: Draws) -> np.ndarray:
    if isinstance(result, xr.DataArray):
        result = {result.name or "summary": result}
    if not isinstance(result, Mapping) or not result:
        kind = (
            "nothing" if isinstance(result, Mapping) else f"a value of type {type(result).__name__}"
        )
        raise InputError(f"The simulator returned {kind}. {_SUMMARY_FORM}")
    return np.hstack([_statistic(name, array, draws) for name, array in result.items()])


def _statistic(name: Hashable, array: Any, draws: Draws) -> np.ndarray:
    what, wanted = f"the simulator's {name!r}", dict(draws.weights.sizes)
    if not isinstance(array, xr.DataArray):
        raise InputError(f"The simulator's {name!r} has no named dimensions. {_SUMMARY_FORM}")
    if any(array.sizes.get(dim) != size for dim, size in wanted.items()) or not array.size:
        raise LabelError(
            f"The simulator's {name!r} has the shape {dict(array.sizes)}, but the draws have "
            f"{wanted}. {_SUMMARY_FORM}"
        )
    if array.dtype.kind not in "biuf":
        raise InputError(f"The simulator's {name!r} holds {array.dtype}. Return real numbers.")
    array = in_order_of(array, draws.data, draws.sample_dims, what)
    return _finite(draws.matrix(array), draws, f"The simulator's {name!r}")


def _finite(values: np.ndarray, draws: Draws, what: str) -> np.ndarray:
    gaps = ~np.isfinite(values).all(axis=1) & (draws.flat_weights > 0)
    if gaps.any():
        raise InputError(
            f"{what} is NaN or infinite on {gaps.sum():,} of {draws.size:,} draws. Give it a "
            "finite value on each, such as a total in place of a ratio."
        )
    return values.astype(float)


def _require_few(count: int, rows: int, what: str, advice: str) -> None:
    if count > MAX_PREDICTORS:
        raise SizeLimitError(
            f"{what} has {count:,} numbers for each draw, and the limit is {MAX_PREDICTORS}. "
            + advice
        )
    if count * rows > MAX_PREDICTOR_VALUES:
        raise SizeLimitError(
            f"{what} has {count * rows:,} values over all draws, and the limit is "
            f"{MAX_PREDICTOR_VALUES:,}. Thin the draws. {advice}"
        )
