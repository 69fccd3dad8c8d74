"""Rows of a table that are no draws, such as a mean that a spreadsheet has put below them."""

import numpy as np
import pandas as pd

from pymc_decide.errors import InputError

_STATISTIC = r"(?i)\b(?:mean|average|median|sd|std|stdev|total|sum|min|max)\b"
_MOST_SUMMARIES = 10  # Rows with one label, such as the mean of each chain.
_END_ROWS, _COLUMNS_COMPARED = 8, 50  # Where a spreadsheet's formulas are looked for.
FEW_ROWS = 20  # So few can look like draws and their summary by chance.
_AS_DATASET = "pass them as an xarray Dataset with the dimensions chain and draw."


def totals_among(table: pd.DataFrame) -> str:
    """A complaint if a row near an end holds the sum or mean of the draws, whatever its label."""
    numbers = table.select_dtypes(["integer", "floating"]).iloc[:, :_COLUMNS_COMPARED]
    values = numbers.to_numpy(float, na_value=np.nan)
    for way in (1, -1):
        with np.errstate(all="ignore"):
            at = _first_total(values[::way])
        if at is not None:
            return (
                f"Row {range(len(values))[::way][at] + 1} holds the sum or mean of the draws. "
                f"Delete the rows that are no draws. If all are draws, {_AS_DATASET}"
            )
    return ""


def _first_total(values: np.ndarray) -> int | None:
    """Among the last rows. Other summaries may stand between the draws and their sum."""
    known, first = np.isfinite(values), max(len(values) - _END_ROWS, 1)
    values = np.where(known, values, 0)
    body, count, nonzero = values[:first], known[:first].sum(0), (values[:first] != 0).sum(0)
    sums, largest, sd = [body.sum(0)], np.abs(body).max(0), values.std(0)
    varies = np.ptp(values, axis=0) > 1e-12 * largest
    for at, row in enumerate(values[first:], first):
        used = known[at] & varies & (nonzero > 2)
        is_sum = np.isclose(sums, row, rtol=1e-4, atol=0)[:, used].all(axis=1).any()
        is_mean = (np.abs(sums[-1] / count - row) < 1e-6 * sd)[used].all()
        # Discrete draws can equal the sum or the mean of the others by chance.
        if is_sum and (np.abs(row) > largest)[used].any():
            return at
        if is_mean and ((row % 1 != 0) & (values[:at] != row).all(axis=0))[used].any():
            return at
        sums.append(sums[-1] + row)
        count, nonzero = count + known[at], nonzero + (row != 0)
        largest = np.maximum(largest, np.abs(row))
    return None


def require_only_draws(table: pd.DataFrame) -> None:
    """Refuse rows whose text sets them apart from the draws, such as a mean below them."""
    levels = (table.index.get_level_values(at) for at in range(table.index.nlevels))
    columns = (column for _, column in table.select_dtypes(exclude="number").items())
    for labels in (x.to_numpy(object) for x in (*levels, *columns) if x.dtype.kind == "O"):
        if pd.api.types.infer_dtype(labels) not in ("string", "mixed", "mixed-integer"):
            continue
        codes, texts = pd.factorize(np.array(list(map(str, labels)), object))
        forms = pd.Series(texts).str.replace(r"[\d.+-]", "", regex=True).str.strip()
        kinds = pd.factorize(forms)[0][codes]
        rare = np.bincount(kinds)[kinds] <= np.clip(len(labels) // 10, 1, _MOST_SUMMARIES)
        apart = rare & forms.str.contains(_STATISTIC).to_numpy()[codes]
        # A rare level of a categorical variable would turn up between the ends too.
        common = np.flatnonzero(~rare)
        telling = common.size and (len(labels) > FEW_ROWS or len(texts) == len(labels))
        if telling and not rare[common[0] : common[-1]].any():
            apart |= rare
        if apart.any():
            raise InputError(
                f"Row {apart.argmax() + 1} of the draws is labelled {labels[apart.argmax()]!r}, "
                "unlike the others, so it may hold totals or notes. Delete the rows that are no "
                f"draws. If all are draws, drop those labels or {_AS_DATASET}"
            )
