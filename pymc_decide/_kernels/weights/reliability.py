"""When importance weights can be trusted. benchmarks/weights_accuracy.py calibrates the limits."""

import math

import numpy as np

from pymc_decide._kernels.compiling import summing_kernel
from pymc_decide._kernels.mcse import autocorrelation_time, kish_ess
from pymc_decide._kernels.weights.psis import k_limit, tail_length, tail_shape

MIN_ESS = 100
# Above this share of the draws, the ESS shows that the tail holds too little weight to matter.
EVEN_SHARE = 0.4
# A draw with less than this many times the mean weight would stand out as much unweighted.
_HEAVY = 3
_UNSEEN, _UNVISITED = 100, 3.5  # The factors of `error_inflation` at which intervals cover.
_VALUES_AT_ONCE = 2**16  # Temporaries of this size stay in the cache.
# Losses have heavier tails than the draws, also under weights that serve them well.
LOSS_LEEWAY = 1.5
# The runs that mislead lack extreme draws. That lowers the variance of their log ratios by a share
# of up to this over √S, and their skew by this factor.
_VARIANCE_SHORTFALL, _SKEW_SHORTFALL = 6, 2
# With this many draws this close to the largest log ratio, the draws have reached the peak.
_AT_PEAK, _PEAK_WIDTH = 5, 0.1
_BIAS_PER_MASS = 1.6  # Mass beyond the draws moves an estimate by this many sds for each unit.


def ess_limit(size: int) -> float:
    """The least ESS accepted. Short traces pass with even weights, as they would unweighted."""
    return min(MIN_ESS, size / 2)


def mass_limit(size: int) -> float:
    """The largest `mass_beyond` accepted. Short traces give noisier estimates of it."""
    return min(max(4 / math.sqrt(size), 0.1), 0.2)


def weights_are_reliable(
    pareto_k: np.ndarray, ess: np.ndarray, beyond: np.ndarray, size: int
) -> np.ndarray:
    heavy_tail = (pareto_k > k_limit(size)) & (ess < EVEN_SHARE * size)
    return (ess >= ess_limit(size)) & ~heavy_tail & (beyond <= mass_limit(size))


@summing_kernel
def _mass_outside(logs: np.ndarray, low: float, high: float) -> float:
    """For log ratios bu + c(u² − 1) in a standard normal u, the target is normal too."""
    mean, variance, third, at_peak = logs.mean(), 0.0, 0.0, 0
    for draw in range(logs.size):
        centred = logs[draw] - mean
        variance, third = variance + centred * centred, third + centred * centred * centred
        at_peak += (high - _PEAK_WIDTH < logs[draw]) & (logs[draw] < high)
    variance, third = variance / logs.size, third / logs.size
    depth, height, allowance = mean - low, high - mean, 1 + _VARIANCE_SHORTFALL / np.sqrt(logs.size)
    # The least log ratio is the parabola's vertex or above it, so it bounds c with little noise.
    c = depth - np.sqrt(max(depth**2 - allowance * variance / 2, 0))
    c = min(c, _SKEW_SHORTFALL * third / (6 * variance))
    b, precision = np.sqrt(max(variance - 2 * c**2, 0)), 1 - 2 * c
    discriminant = b**2 + 4 * c * (height + c)
    if at_peak >= _AT_PEAK or discriminant <= 0 or height + c <= 0:
        return 0.0
    if precision <= 0:
        return 1.0
    right = 2 * (height + c) / (b + np.sqrt(discriminant))
    left = -b / c - right if c > 0 else -np.inf
    centre, scale = b / precision, np.sqrt(precision / 2)
    return (math.erfc((right - centre) * scale) + math.erfc((centre - left) * scale)) / 2


@summing_kernel
def _heavy(weights: np.ndarray) -> float:
    total, used = 0.0, 0
    for draw in range(weights.size):
        total, used = total + weights[draw], used + (weights[draw] > 0)
    return _HEAVY * total / used


def mass_beyond(log_ratios: np.ndarray, weights: np.ndarray, pareto_k: np.ndarray) -> np.ndarray:
    """For each row, the share of the target where the ratios exceed all those seen.

    It judges by their bulk. Pareto k looks only at the tail, so it misses runs whose extreme draws
    happen to be mild.
    """
    shares = np.zeros(len(weights))
    low, high, largest = log_ratios.min(axis=1), log_ratios.max(axis=1), weights.max(axis=1)
    for row in np.flatnonzero(pareto_k > 0):
        if largest[row] >= _heavy(weights[row]):
            logs = log_ratios[row]
            if low[row] == -np.inf:
                low[row] = (logs := logs[logs > -np.inf]).min()
            shares[row] = _mass_outside(logs, low[row], high[row])
    return shares


def tail_draws(weights: np.ndarray) -> np.ndarray:
    """Positions of the largest weights, descending; none if the weights have no tail to blame."""
    length = int(tail_length(weights.size))
    largest = weights.max()
    if largest < _heavy(weights) or np.count_nonzero(weights == largest) > length // 4:
        return np.empty(0, dtype=int)
    tail = np.argpartition(weights, -length)[-length:]
    tail = tail[weights[tail] > 0]
    return tail[np.argsort(-weights[tail])]


def error_inflation(weights: np.ndarray, tail: np.ndarray, chains: int) -> float:
    """How much to widen an MCSE, since draws too rare to have been seen also add to the error."""
    if not tail.size:
        return 1.0
    (k,) = shapes = tail_shape(weights[None])
    ess = kish_ess(weights)
    unevenness = np.sqrt(max(1 / ess - 1 / weights.size, 0))
    for_tail = 1 + _UNSEEN * np.clip(np.nan_to_num(k), 0, 0.8) ** 2 * unevenness
    with np.errstate(divide="ignore"):
        logs = np.log(weights)
    (bias,) = _BIAS_PER_MASS * mass_beyond(logs[None], weights[None], shapes)
    # Autocorrelation makes that mass less certain. It also hides the tail, from k and from the bulk
    # alike, since a slow chain may never reach it.
    series = np.where(weights > 0, logs, logs[weights > 0].mean())
    time = max(autocorrelation_time(series[None], chains).item(), 1)
    for_slow_chains = 1 + _UNVISITED * unevenness * np.sqrt(time - 1)
    return float(for_tail * for_slow_chains * np.hypot(1, bias * np.sqrt(ess) * time**0.3))


def heavy_product_shape(
    values: np.ndarray, means: np.ndarray, weights: np.ndarray, tail: np.ndarray, leeway: float
) -> np.ndarray:
    """Pareto k of weight × value in the columns where it is too heavy for a mean, else 0.

    k alone is too noisy, so one heavily weighted draw must also make a large share of all terms.
    """
    shapes = np.zeros(len(values))
    if not tail.size:
        return shapes
    share = leeway * min(0.16, 4 / np.sqrt(weights.size))
    heavy = np.count_nonzero(weights[tail] >= _heavy(weights))
    largest, seen = np.empty((2, len(values)))
    width = max(_VALUES_AT_ONCE // tail.size, 1)
    for start in range(0, len(values), width):
        part = slice(start, start + width)
        terms = values[part].T[tail] - means[part]
        terms *= weights[tail, None]
        np.abs(terms, out=terms)
        largest[part], seen[part] = terms[:heavy].max(axis=0), terms.sum(axis=0)
    # The tail's terms are some of all, so few columns are left that need a full pass.
    suspects = np.flatnonzero(largest > share * seen)
    width = max(_VALUES_AT_ONCE // weights.size, 1)
    for start in range(0, suspects.size, width):
        columns = suspects[start : start + width]
        terms = np.abs((values[columns] - means[columns, None]) * weights)
        dominated = largest[columns] > share * terms.sum(axis=1)
        shapes[columns[dominated]] = tail_shape(terms[dominated])
    return np.where(shapes > k_limit(weights.size), shapes, 0.0)
