"""A table with a row for each draw, as a trace and back. pandas and polars read alike."""

import itertools
import math
import re
from collections.abc import Hashable, Mapping
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._compat.selection import element_labels
from pymc_decide._compat.summary_rows import FEW_ROWS, require_only_draws, totals_among
from pymc_decide._display.messages import listed
from pymc_decide._typing import Frame
from pymc_decide.errors import InputError, LabelError

_DIMS = ("chain", "draw")
# Ours, CmdStanPy's, and those of R's posterior.
CHAIN, DRAW = ("chain", "chain__", ".chain"), ("draw", "iter__", "draw__", ".iteration", ".draw")
# ArviZ's names for Stan's statistics.
_STATISTICS = {
    "accept_stat__": "acceptance_rate",
    "divergent__": "diverging",
    "n_leapfrog__": "n_steps",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
}
_FORMATTED = re.compile(r"\W*\d[\d\s.,'%€$£]*")  # Such as 1,5 or $12.
_ELEMENT = re.compile(r"(.*[^\s\[])\[([^\[\]]+)\]")


def is_frame(value: object) -> TypeGuard[Frame]:
    # By name, so that polars stays optional.
    return isinstance(value, pd.DataFrame) or any(
        (base.__module__.partition(".")[0], base.__name__) == ("polars", "DataFrame")
        for base in type(value).__mro__
    )


def as_pandas(value: Any) -> Any:
    """A polars DataFrame as pandas' own, without the pyarrow that `to_pandas` needs."""
    if isinstance(value, pd.DataFrame) or not is_frame(value):
        return value
    columns = value.get_columns()  # type: ignore[union-attr]
    return pd.DataFrame(
        {x.name: x.to_numpy() if x.dtype.is_numeric() else x.to_list() for x in columns}
    )


def frame_groups(frame: Frame) -> dict[str, xr.Dataset]:
    """The posterior, and as ``sample_stats`` any columns that end in two underscores."""
    table = given = as_pandas(frame)
    levels = [name for name in table.index.names if name in _DIMS and name not in table]
    table = (table.reset_index(levels) if levels else table).rename(columns=str)
    if table.columns.has_duplicates or table.columns.nlevels > 1:
        names = table.columns[table.columns.duplicated() | (table.columns.nlevels > 1)]
        raise LabelError(f"Each column needs one name of its own, unlike {listed(names)}.")
    if table.empty:
        raise InputError("The table has no draws. It needs a row for each.")
    chain, draw = (
        [name for known in names for name in table.columns if name.lower() == known]
        for names in (CHAIN, DRAW)
    )
    rows, coords = _layout(*(table[names[0]] if names else None for names in (chain, draw)))
    table = table.drop(columns=chain + draw)
    statistics = {
        name: _STATISTICS.get(name, name[:-2]) for name in table.columns if name.endswith("__")
    }
    groups = {"posterior": _dataset(table.drop(columns=list(statistics)), rows, coords)}
    if statistics:
        renamed = table[list(statistics)].rename(columns=statistics)
        groups["sample_stats"] = _dataset(renamed, rows, coords)
    require_only_draws(given)
    if len(table) > FEW_ROWS and (complaint := totals_among(table)):
        raise InputError(complaint)
    return groups


def _layout(chain: pd.Series | None, draw: pd.Series | None) -> tuple[np.ndarray | None, dict]:
    """The table's row for each chain and draw, with -1 after the end of a shorter chain."""
    given = [column for column in (chain, draw) if column is not None]
    if not given:
        return None, {}
    if gaps := [column.name for column in given if column.hasnans]:
        raise InputError(f"The column {listed(gaps)} has empty cells. Fill or drop those rows.")
    if real := [x.name for x in given if x.dtype.kind == "f" and (x % 1).any()]:
        raise LabelError(
            f"The column {listed(real)} holds fractions, but its name is for the numbers of the "
            "chains or draws. If it is a parameter, rename it."
        )
    size = len(given[0])
    codes, chains = pd.factorize(np.zeros(size, int) if chain is None else chain, sort=True)
    times = np.arange(size) if draw is None else _numbers(draw)
    order = np.lexsort([times if times.dtype != object else np.arange(size), codes])
    if (twice := pd.MultiIndex.from_arrays([codes, times]).duplicated()).any():
        raise LabelError(
            f"The table has several rows for draw {listed(times[twice][:1])} of one chain. Give "
            "each draw one row, with a column for each parameter and a column 'chain'."
        )
    lengths = np.bincount(codes)
    rows = np.full((len(chains), lengths.max()), -1)
    rows[np.arange(lengths.max()) < lengths[:, None]] = order
    labels = times[rows[lengths.argmax()]]
    shared = draw is not None and ((times[rows] == labels) | (rows < 0)).all()
    return rows, {"chain": np.asarray(chains), "draw": labels if shared else range(len(labels))}


def _numbers(column: pd.Series) -> np.ndarray:
    """A column's values. Text stays text, unless some of it is numbers."""
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return column.to_numpy()
    cells = column.to_numpy(dtype=object, na_value=np.nan)
    numbers = pd.to_numeric(cells, errors="coerce")
    text = pd.isna(numbers) & ~pd.isna(cells)
    if text.any() and pd.isna(numbers).all() and not _FORMATTED.fullmatch(str(cells[text][0])):
        return cells
    if text.any():
        raise InputError(
            f"The column {column.name!r} holds {cells[text][0]!r} in row {text.argmax() + 1} of "
            "the draws, which is not a number. Write plain numbers such as 1234.5, without units, "
            "totals or notes, or drop the column."
        )
    return numbers


def _dataset(table: pd.DataFrame, rows: np.ndarray | None, coords: dict) -> xr.Dataset:
    if rows is None:
        rows, coords = np.arange(len(table))[None], {"chain": [0], "draw": range(len(table))}
    variables, coords = {}, dict(coords)
    for name, (columns, labels) in _arrays(list(table.columns)).items():
        values = np.stack([_numbers(table[column]) for column in columns])[:, rows]
        if (rows < 0).any():
            values = np.where(
                rows < 0, np.nan, values.astype(object) if values.dtype.kind in "mM" else values
            )
        own = {f"{name}_dim_{axis}": index for axis, index in enumerate(labels)}
        values = np.moveaxis(values, 0, -1).reshape(*rows.shape, *map(len, labels))
        variables[name], coords = ((*_DIMS, *own), values), coords | own
    return xr.Dataset(variables, coords)


def _arrays(names: list[str]) -> dict[str, tuple[list[str], list[list]]]:
    """Each variable's columns in C order, and its labels. Only a whole grid makes an array."""
    families: dict[str, dict[tuple, str]] = {}
    for name in names:
        if (element := _ELEMENT.fullmatch(name)) is None:
            families.setdefault(name, {})[()] = name
        else:
            key = tuple(part.strip() for part in element[2].split(","))
            family = families.setdefault(element[1], {})
            family[(*key, name) if key in family else key] = name
    arrays: dict[str, tuple[list[str], list[list]]] = {}
    for stem, family in families.items():
        axes = [list(dict.fromkeys(axis)) for axis in zip(*family, strict=False)]
        if len(set(map(len, family))) > 1 or math.prod(map(len, axes)) != len(family):
            arrays |= {name: ([name], []) for name in family.values()}
            continue
        whole = [all(re.fullmatch(r"0|-?[1-9]\d*", label) for label in axis) for axis in axes]
        axes = [sorted(x, key=int) if ints else x for x, ints in zip(axes, whole, strict=True)]
        columns = [family[key] for key in itertools.product(*axes)]
        labels = [list(map(int, x)) if ints else x for x, ints in zip(axes, whole, strict=True)]
        arrays[stem] = columns, labels
    return arrays


def as_frame(like: Frame, groups: Mapping[str, xr.Dataset]) -> Frame | None:
    """A table of the same library that `frame_groups` reads as these groups, if there is one."""
    if not set(groups) <= {"posterior", "sample_stats"}:
        return None
    data = groups["posterior"]
    statistics = groups.get("sample_stats", xr.Dataset())
    stan = {ours: theirs for theirs, ours in _STATISTICS.items()}
    named = {stan.get(str(name), f"{name}__"): array for name, array in statistics.items()}
    columns: dict[Hashable, np.ndarray] = {}
    for name, array in (*data.items(), *named.items()):
        own = [f"{name}_dim_{axis}" for axis in range(array.ndim - 2)]
        if array.dims != (*_DIMS, *own) or array.attrs:
            return None
        labels = element_labels(name, {dim: array[dim].values for dim in own})
        columns |= zip(labels, array.values.reshape(-1, len(labels)).T, strict=True)
    keys = pd.MultiIndex.from_product(map(data.get_index, _DIMS), names=_DIMS)
    columns = {dim: keys.get_level_values(dim).to_numpy() for dim in _DIMS} | columns
    return type(like)(
        {name: x.tolist() if x.dtype == object else x.copy() for name, x in columns.items()}
    )  # type: ignore[call-arg]
