"""A convex quadratic programme with hinges, by Mehrotra's (1992) interior-point method.

SciPy has no solver for these: its SLSQP takes minutes on a thousand variables, and cannot be given
a Hessian. All inputs should be scaled to about 1.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

_ITERATIONS, _GAP = 60, 1e-11


class Rows(NamedTuple):
    """The values ``matrix @ x - limits``."""

    matrix: np.ndarray
    limits: np.ndarray


class Minimum(NamedTuple):
    """The point, and the multipliers of the inequalities, the equalities and the hinges."""

    x: np.ndarray
    below: np.ndarray
    equal: np.ndarray
    hinges: np.ndarray


def minimise(
    curvature: np.ndarray,
    slope: np.ndarray,
    bounds: np.ndarray,
    below: Rows,
    equal: Rows,
    hinges: Rows,
    costs: np.ndarray,
) -> Minimum:
    """Minimise ½ x'Cx + slope'x + Σ costs × max(hinges, 0), with below ≤ 0 and equal = 0.

    The last iterate is returned whether or not it has converged, so check it.
    """
    size, rows = len(slope), np.vstack([below.matrix, hinges.matrix])
    limits = np.concatenate([-bounds[0], bounds[1], below.limits, hinges.limits])
    count, soft = len(limits), slice(len(limits) - len(costs), len(limits))

    def forward(x: np.ndarray) -> np.ndarray:
        return np.concatenate([-x, x, rows @ x])

    def backward(z: np.ndarray) -> np.ndarray:
        return z[size : 2 * size] - z[:size] + z[2 * size : count] @ rows

    # Each row has a slack, and each hinge also an excess, whose multiplier is the rest of its cost.
    x, prices = np.zeros(size), np.zeros(len(equal.limits))
    slacks = np.append(np.maximum(limits, 0), np.maximum(-hinges.limits, 0)) + 0.5
    duals = np.concatenate([np.full(soft.start, 0.5), costs / 2, costs / 2])
    for _ in range(_ITERATIONS):
        primal = forward(x) + slacks[:count] - limits
        primal[soft] -= slacks[count:]
        dual = curvature @ x + slope + backward(duals) + prices @ equal.matrix
        level, gap = equal.matrix @ x - equal.limits, slacks @ duals / len(duals)
        if gap < _GAP and np.abs(np.concatenate([primal, level, dual / 100])).max() < 100 * _GAP:
            break
        ratios = slacks[:count] / duals[:count]
        ratios[soft] += slacks[count:] / duals[count:]
        scaled = rows / np.sqrt(ratios[2 * size :, None])
        system = curvature + scaled.T @ scaled
        system.flat[:: size + 1] += 1 / ratios[:size] + 1 / ratios[size : 2 * size]
        try:
            factor = linalg.cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
        except linalg.LinAlgError:
            break
        across = linalg.cho_solve(factor, equal.matrix.T, check_finite=False)
        wanted = -slacks * duals
        for corrects in (False, True):
            shift = primal + wanted[:count] / duals[:count]
            shift[soft] -= wanted[count:] / duals[count:]
            dx = -linalg.cho_solve(factor, dual + backward(shift / ratios), check_finite=False)
            dprices = np.linalg.lstsq(equal.matrix @ across, level + equal.matrix @ dx)[0]
            dx -= across @ dprices
            dduals = (forward(dx) + shift) / ratios
            dduals = np.append(dduals, -dduals[soft])
            dslacks = (wanted - slacks * dduals) / duals
            length = 0.995 / max(0.995, (-dslacks / slacks).max(), (-dduals / duals).max())
            if not corrects:
                reached = (slacks + length * dslacks) @ (duals + length * dduals) / len(duals)
                wanted = wanted + reached**3 / gap**2 - length * dslacks * dduals
        if not np.isfinite(dx.sum() + length):
            break
        x, prices = x + length * dx, prices + length * dprices
        slacks, duals = slacks + length * dslacks, duals + length * dduals
    return Minimum(x, duals[2 * size : soft.start], prices, duals[soft])
