"""What the numbers of a table do not say themselves."""

from html import escape

import numpy as np
import pandas as pd

from pymc_decide._display.messages import listed
from pymc_decide._draws.convergence import CHECK_THE_SAMPLER, HEAVY_TAIL, R_HAT_LIMIT


def notes(table: pd.DataFrame) -> list[str]:
    headings = table.columns.tolist()
    columns = [table[name].to_numpy() for name in ("mcse", "r_hat") if name in headings]
    if [(column.ndim, column.dtype.kind) for column in columns] != [(1, "f")] * 2:
        return []
    lines, (mcse, r_hat) = [], columns
    names = pd.Index(table["variable"]) if headings.count("variable") == 1 else table.index
    if (rows := r_hat > R_HAT_LIMIT).any():
        lines.append(
            f"The chains disagree about {listed(names[rows].unique(0))} (R-hat up to "
            f"{r_hat[rows].max():.2f}, limit {R_HAT_LIMIT}). {CHECK_THE_SAMPLER}"
        )
    if (rows := mcse == np.inf).any():
        lines.append(f"The estimate of {listed(names[rows].unique(0))} {HEAVY_TAIL}")
    return lines


def with_notes(table: pd.DataFrame) -> pd.DataFrame:
    return _TableWithNotes(table) if notes(table) else table


class _TableWithNotes(pd.DataFrame):
    """Prints its `notes` below it, also once it is rounded, sorted or cut."""

    @property
    def _constructor(self) -> type:
        return _TableWithNotes

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *notes(self)])

    def _repr_html_(self) -> str:
        return (super()._repr_html_() or "") + "".join(f"<p>{escape(n)}</p>" for n in notes(self))
