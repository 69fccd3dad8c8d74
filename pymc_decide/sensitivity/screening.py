"""What even weights cannot show: the labels without which there is mass beyond all the draws.

`what_if` looks for that mass for each change. Here all labels share the looking, and those under
suspicion then go to `what_if`.
"""

import numpy as np

from pymc_decide._kernels.weights.coverage import NOTICEABLE, unseen_pulls
from pymc_decide._model.density.unconstrained import FlatDraws
from pymc_decide._model.evaluate.batch import take
from pymc_decide._model.fitted import FittedModel
from pymc_decide._model.reordering import SAME_ORDER
from pymc_decide._model.support import grown_support
from pymc_decide.errors import InputError
from pymc_decide.sensitivity.rows import Rows

_BEYOND = 1.2  # times the draws' range. The weights themselves answer for what is nearer.
_MASS_PER_PROBE = 0.16  # A probe t sds out stands for a stretch of 0.4 t, where the peak is 0.4.


def bounding(fitted: FittedModel, rows: Rows, places: np.ndarray) -> list[int]:
    """Those of ``places`` that may bound a parameter, as the largest y of a Uniform(0, θ) does.

    If the support stays as it is without half of them, it does so without any one of that half.
    """
    density = fitted.density
    lost, points = [(density, density.observed + density.potentials)], fitted.verified_points
    found: list[int] = []
    for half in np.array_split(places, 2):
        try:
            shorter = rows.without(half)
        except InputError:  # Where a row has two groups, half of them may hold every row.
            shorter = None
        if shorter is None or any(grown_support(rows.model, shorter, lost, points, SAME_ORDER)):
            found += bounding(fitted, rows, half) if len(half) > 1 else half.tolist()
    return found


class Probes:
    """``points`` beyond the draws, on the lines along which `what_if` looks for another mode."""

    def __init__(self, fitted: FittedModel) -> None:
        density, points, weights = fitted.density, fitted.verified_points, fitted.draws.flat_weights
        flat = FlatDraws(density.space, points)
        u, self._size = flat.values, fitted.draws.size
        self.points, self._log_pulls = take(points, slice(0)), np.empty(0)
        if not (fitted.is_posterior and u.size and np.isfinite(u).all()):
            return
        seen = []

        def log_target(positions: np.ndarray, index: np.ndarray) -> np.ndarray:
            seen.append((positions, index, flat.logp(positions, index, density.total)))
            return seen[-1][-1]

        unseen_pulls(u, weights, range(u.shape[1]), log_target)
        if not seen:
            return
        positions, index, logp = map(np.concatenate, zip(*seen, strict=True))
        low, high = u.min(axis=0), u.max(axis=0)
        beyond = (np.abs(positions - (low + high) / 2) > _BEYOND * (high - low) / 2).any(axis=1)
        beyond &= np.isfinite(logp)
        positions, index = positions[beyond], index[beyond]
        bases, base = np.unique(index, return_inverse=True)
        fall = logp[beyond] - flat.logp(u[bases], bases, density.total)[base]
        moving = u.std(axis=0) > 0
        distance = np.abs((positions - u.mean(axis=0))[:, moving] / u.std(axis=0)[moving]).max(1)
        self.points = dict(flat.natural(positions, index))
        self._log_pulls = fall + np.log(_MASS_PER_PROBE * distance**2)

    def suspect(self, log_gains: np.ndarray) -> np.ndarray:
        """For each row of log ratios of new to old posterior here, whether a mean may feel them."""
        with np.errstate(all="ignore"):
            added = self._log_pulls + log_gains + np.log(-np.expm1(-log_gains))
        return (added > np.log(NOTICEABLE / np.sqrt(self._size))).any(axis=1)
