"""The picture of a decision: the value of each action, and the gain over the baseline."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from pymc_decide.decisions.presentation import figures
from pymc_decide.decisions.result import Decision, overview_of
from pymc_decide.errors import InputError


def plot_decision(
    decision: Decision, *, ax: Axes | Sequence[Axes] | None = None
) -> Axes | np.ndarray:
    """Plot each action with the spread of its outcome, and the distribution of the gain.

    Alternatives are shown with 50% and 90% of their outcomes and their chance of being best, a
    single quantity as a curve, and quantities by label with their near-optimal ranges. A budget
    with several totals gives the value against the total. At most 50 rows are drawn: the best
    alternatives, or the items that change, spend or hold the most. Up to six scenarios have a
    colour each; of more, the 20 that differ most have a row each.

    Parameters
    ----------
    decision : Decision
        The gain is drawn if it was made with ``baseline=``.
    ax : Axes or pair of Axes, optional
        Where to draw the values, and the gain. A single one gets the values only. Without a
        baseline, or if that is best, a second one gets the distribution of the outcome.

    Returns
    -------
    Axes, or an array of two with the gain

    Examples
    --------
    >>> import numpy as np, xarray as xr, pymc_decide as pmd
    >>> rates = np.random.default_rng(1).beta([50, 60], 950, (4, 500, 2))
    >>> trace = xr.Dataset({"rate": (("chain", "draw", "arm"), rates)}, {"arm": ["A", "B"]})
    >>> decision = pmd.decide(trace, actions="arm", utility="rate", baseline="A")
    >>> values, gain = pmd.plot_decision(decision)
    >>> values.get_xlabel()
    'Utility'
    """
    if not isinstance(decision, Decision):
        raise InputError(f"Pass the result of `decide`, not a {type(decision).__name__}.")
    overview = overview_of(decision)
    lead = overview.lead
    gains = lead.gains is not None and not overview.by_total
    if ax is None:
        axes = figures.new_axes(plt.figure(layout="constrained"), overview, 1 + gains)
    else:
        axes = np.ravel(np.array(ax))
    figures.draw_choice(axes[0], overview, lead.measure.capitalize(), lead.word.capitalize())
    if len(axes) > 1 and gains and not (lead.keeps_baseline and overview.index is None):
        figures.draw_gains(axes[1], overview, "Gain over the baseline")
    elif len(axes) > 1:
        figures.draw_outcomes(axes[1], lead, lead.word.capitalize())
    return axes[0] if len(axes) == 1 else axes
