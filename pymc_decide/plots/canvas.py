"""What every plot shares: its axes, and the colours and legend of its curves."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

_NAMED_CURVES = 8


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def curve_style(number: int, count: int, label: str) -> dict[str, Any]:
    """A colour and a legend entry for each of the first curves; grey for the rest."""
    if number < _NAMED_CURVES or count == _NAMED_CURVES + 1:
        return {"color": f"C{number}", "label": label}
    rest = f"{count - number} more" if number == _NAMED_CURVES else None
    return {"color": "0.75", "linewidth": 0.8, "zorder": 1, "label": rest}


def add_legend(ax: Axes, title: str | None = None) -> None:
    """A legend, beside the axes if it is long."""
    long = len(ax.get_legend_handles_labels()[1]) > 4
    place: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5)} if long else {}
    ax.legend(title=title, fontsize="small", title_fontsize="small", **place)
