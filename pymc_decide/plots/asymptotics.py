"""Plots of a posterior against its normal approximation, and of its concentration."""

from typing import Literal, TypeAlias

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from pymc_decide._display.messages import as_text, listed
from pymc_decide._draws.labels import as_names
from pymc_decide._typing import Names
from pymc_decide.asymptotics.comparison.api import NormalComparison
from pymc_decide.errors import InputError, LabelError

Panels: TypeAlias = Axes | np.ndarray

MAX_PANELS = 50  # more rows than these make a figure too tall to save
MAX_LEGEND = 8  # more lines than these share one colour and one entry


def plot_normal_comparison(
    comparison: NormalComparison,
    *,
    var_names: Names | None = None,
    max_parameters: int = 4,
    ax: Panels | None = None,
) -> Panels:
    """Draw the posterior over its normal approximation, and beside it their Q-Q plot.

    Parameters
    ----------
    comparison : NormalComparison
    var_names : str or list of str, optional
        Variables, or rows of the table such as "beta[0]". All by default.
    max_parameters : int
        Of more than these, the worst are drawn, by verdict and then by CDF gap. At most 50.
    ax : array of Axes, or Axes, optional
        A pair for each parameter. A single Axes gets the worst parameter, with the
        Q-Q plot as an inset.

    Returns
    -------
    array of Axes with shape (parameters, 2), or ``ax``

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_decide as pmd
    >>> with pm.Model():
    ...     y = pm.Poisson("y", pm.HalfNormal("rate", 10), observed=[3, 5, 4])
    ...     normal = pmd.normal_approximation()
    ...     laplace = pmd.normal_approximation(at="map", space="unconstrained")
    >>> comparison = pmd.compare_normal(laplace.sample(1000, random_seed=1), normal)
    >>> pmd.plot_normal_comparison(comparison).shape
    (1, 2)
    """
    if not isinstance(comparison, NormalComparison):
        raise InputError(
            f"`comparison` is of type {type(comparison).__name__}. Pass the result of "
            "`compare_normal`."
        )
    if max_parameters not in range(1, MAX_PANELS + 1):
        raise InputError(f"`max_parameters` must be 1 to {MAX_PANELS}, but it is {max_parameters}.")
    given = 2 if isinstance(ax, Axes) else 2 * max_parameters if ax is None else np.size(ax)
    if given % 2 or not given:
        raise InputError(f"`ax` holds {given} Axes. Give a pair for each parameter, or one.")
    table = comparison.table
    # A gap is at most 1, so this puts the parameters that fail first.
    gaps = (table["cdf_gap"] + (table["fails"] != "")).to_numpy()
    candidates = np.flatnonzero(_named(table.index, var_names) & np.isfinite(gaps))
    if not candidates.size:
        raise InputError("No scenario has reliable weights, so there is nothing to draw.")
    rows = np.sort(candidates[np.argsort(-gaps[candidates], kind="stable")[: given // 2]])

    if ax is None:
        size = (10, 0.6 + 2.7 * len(rows))
        figure, ax = plt.subplots(len(rows), 2, figsize=size, squeeze=False, layout="constrained")
        if len(rows) < len(candidates):
            figure.suptitle(
                f"The {len(rows)} of {len(candidates)} parameters furthest from the normal"
            )
    inset = isinstance(ax, Axes)
    panels = [ax, ax.inset_axes((0.72, 0.62, 0.26, 0.35))] if isinstance(ax, Axes) else ax
    pairs = np.asarray(panels).reshape(-1, 2)
    for row, (left, right) in zip(rows, pairs, strict=False):
        _draw_pair(left, right, comparison.curves(row))
        left.set(xlabel=as_text(_row_name(table.index, row)), ylabel="density")
        verdict, fails = table[["verdict", "fails"]].iloc[row]
        left.set_title(f"{verdict}: {fails}" if fails else verdict, fontsize="medium")
        if inset:
            right.set(xticks=[], yticks=[], xlabel="Q-Q")
        else:
            right.set(xlabel="normal quantile", ylabel="posterior quantile")
    pairs[0][0].legend(loc="upper left" if inset else "best", fontsize="small")
    return ax


def plot_concentration(
    table: pd.DataFrame,
    *,
    column: Literal["probability", "sd"] | None = None,
    ax: Panels | None = None,
) -> Panels:
    """Draw ``P(|θ − θ₀| ≤ ε)`` and the posterior sd against n, the sd beside the rate 1/√n.

    Parameters
    ----------
    table : DataFrame
        From :func:`concentration`.
    column : {"probability", "sd"}, optional
        Draw only this one. By default both are drawn, or the probability on a single ``ax``.
    ax : pair of Axes, or Axes, optional

    Returns
    -------
    array of two Axes, or one Axes

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_decide as pmd
    >>> import xarray as xr
    >>> z = xr.DataArray(np.random.default_rng(1).normal(size=(2, 500)), dims=("chain", "draw"))
    >>> traces = {n: xr.Dataset({"mu": z / n**0.5}) for n in (10, 100, 1000)}
    >>> pmd.plot_concentration(pmd.concentration(traces, {"mu": 0}, 0.1), column="sd").get_ylabel()
    'posterior sd'
    """
    if not isinstance(table, pd.DataFrame) or not (
        {"probability", "mcse", "sd"} <= set(table) and {"n", "parameter"} <= set(table.index.names)
    ):
        raise InputError(
            "`table` must be the result of `concentration`, with its index and columns."
        )
    if column not in (None, "probability", "sd"):
        raise InputError(f"`column` must be 'probability' or 'sd', but it is {column!r}.")
    columns = [column or "probability"] if column or isinstance(ax, Axes) else ["probability", "sd"]
    if ax is None:
        size = (10, 4) if len(columns) == 2 else None
        ax = plt.subplots(1, len(columns), figsize=size, layout="constrained")[1]
    if len(panels := np.asarray(ax).ravel()) != len(columns):
        raise InputError(f"`ax` holds {len(panels)} Axes, but the plot needs {len(columns)}.")

    keys = table.index.droplevel("n")
    codes, lines = pd.factorize(keys)
    lines = lines.set_names(keys.names)
    crowded = len(lines) > MAX_LEGEND
    for name, axes in zip(columns, panels, strict=True):
        values, errors = (
            pd.Series(table[key].to_numpy(), [table.index.get_level_values("n"), codes]).unstack()
            for key in (name, "mcse")
        )
        drawn = axes.plot(values.index, values.to_numpy(), marker="o", markersize=4)
        for code, line in enumerate(drawn):
            if crowded:
                line.set(color="C0", alpha=0.3)
                continue
            line.set(color=f"C{code}", label=as_text(_row_name(lines, code), 30))
            if name == "probability":
                reach = 2 * errors[code]
                axes.vlines(values.index, values[code] - reach, values[code] + reach, f"C{code}")
        if crowded:
            drawn[0].set_label(f"each of {len(lines)} parameters")
        axes.set(xscale="log", xlabel="sample size n")
        if name == "probability":
            axes.set(ylim=(-0.03, 1.03), ylabel="P(|θ − θ₀| ≤ ε)")
        else:
            _draw_rate(axes, table["sd"])
    axes.legend(fontsize="small")
    return ax


def _draw_pair(left: Axes, right: Axes, curves: xr.Dataset) -> None:
    heights, edges = curves["posterior_density"].values, curves["bin_edges"].values
    left.stairs(heights, edges, fill=True, color="C0", alpha=0.5, label="posterior")
    left.plot(curves["value"], curves["normal_density"], color="C1", label="normal")
    normal = curves["normal_quantile"].values
    right.plot(normal[[0, -1]], normal[[0, -1]], color="C1")
    right.plot(normal, curves["posterior_quantile"], ".", color="C0", markersize=4)
    for ax in (left, right):
        ax.locator_params(nbins=5)


def _draw_rate(ax: Axes, sd: pd.Series) -> None:
    """The rate is a claim about large n, so the guide is pinned there."""
    typical = sd.groupby(level="n").median()
    n = typical.index.to_numpy(dtype=float)
    ax.plot(n, typical.iloc[-1] * np.sqrt(n[-1] / n), "--", color="0.4", label="slope of 1/√n")
    ax.set(yscale="log", ylabel="posterior sd")


def _named(index: pd.Index, var_names: Names | None) -> np.ndarray:
    labels = index.get_level_values("parameter")
    if var_names is None:
        return np.ones(len(labels), dtype=bool)
    names = as_names(var_names)
    hits = {name: (labels == name) | labels.str.startswith(f"{name}[") for name in names}
    if unknown := [name for name, hit in hits.items() if not hit.any()] or not names:
        raise LabelError(
            f"`var_names` must name some of the table's rows, {listed(labels.unique())}, "
            f"but it has {unknown if names else 'none'}."
        )
    return np.any(list(hits.values()), axis=0)


def _row_name(index: pd.Index, row: int) -> str:
    if index.nlevels == 1:
        return str(index[row])
    labels = dict(zip(index.names, index[row], strict=True))
    parameter = labels.pop("parameter")
    return ", ".join([str(parameter), *(f"{dim} = {label}" for dim, label in labels.items())])
