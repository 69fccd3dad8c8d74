"""The weighted average of a likelihood over draws, in log space, a few draws at a time."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.special import logsumexp

from pymc_decide._kernels.weighting import Weighting

MAX_KEPT_TERMS = 2**21  # cells × draws up to which every term is kept, as `summary` would
BATCHES = 64  # beyond that, the partial sums kept for each cell, from which its error follows
MIN_ESS = 10  # so few draws say nothing of the larger terms that were never drawn

Consumer = Callable[[int, Iterator[np.ndarray]], None]
Producer = Callable[[Sequence[np.ndarray], Consumer], None]


def log_average(log_likelihood: Producer, weighting: Weighting, cells: int) -> np.ndarray:
    """Rows of log Σ W f, its MCSE, and the effective number of draws in that sum.

    ``log_likelihood(batches, consume)`` calls ``consume(number, blocks)`` for each batch of draws,
    with their terms in blocks shaped (draws, cells). It is asked only for draws that have weight.
    """
    weights, chains = weighting.weights / weighting.total, weighting.chains
    keep = cells * len(weights) <= MAX_KEPT_TERMS
    per_chain = 1 if keep else np.clip(BATCHES // chains, 1, len(weights) // chains)
    by_chain = np.arange(len(weights)).reshape(chains, -1)
    batches = [x[weights[x] > 0] for chain in by_chain for x in np.array_split(chain, per_chain)]
    sums, squares = np.empty((2, len(batches), cells))
    kept = np.full((len(weights) if keep else 0, cells), -np.inf)

    def consume(number: int, blocks: Iterator[np.ndarray]) -> None:
        if keep and len(batch := batches[number]):
            kept[batch] = terms = np.concatenate(list(blocks))
            blocks = iter([terms])
        sums[number], squares[number] = _log_sums(blocks, np.log(weights[batches[number]]), cells)

    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        log_likelihood(batches, consume)
        log_mean = logsumexp(sums, axis=0)
        ess = np.exp(2 * log_mean - logsumexp(squares, axis=0))
        # The error of the mean is that of the terms, or else that of the batches' means.
        shares = None if keep else np.array([weights[batch].sum() for batch in batches])
        parts = kept if shares is None else sums - np.log(shares)[:, None]
        relative = np.nan_to_num(np.exp(parts - log_mean), posinf=0.0)
        error = weighting.mean_error(relative.T, shares).mcse
    return np.stack([log_mean, np.where(ess < MIN_ESS, np.inf, error), ess])


def _log_sums(
    blocks: Iterator[np.ndarray], log_weights: np.ndarray, cells: int
) -> tuple[np.ndarray, np.ndarray]:
    """log Σ W f and log Σ (W f)², each summed relative to its largest term so far."""
    largest, total, square = np.full(cells, -np.inf), np.zeros(cells), np.zeros(cells)
    base = log_weights[0] if len(log_weights) else 0.0
    uneven, done = (log_weights != base).any(), 0
    for terms in blocks:
        if uneven:
            terms = terms + (log_weights[done : done + len(terms), None] - base)
        done += len(terms)
        before, largest = largest, np.maximum(largest, terms.max(axis=0))
        level = np.where(np.isfinite(largest), largest, 0.0)
        scaled, shrink = _exp(terms - level), _exp(before - level)
        total = total * shrink + scaled.sum(axis=0)
        square = square * shrink**2 + np.einsum("dc,dc->c", scaled, scaled)
    return np.log(total) + largest + base, np.log(square) + 2 * (largest + base)


def _exp(x: np.ndarray) -> np.ndarray:
    # Underflow is far slower than the rest of exp, and these terms add nothing.
    return np.exp(np.maximum(x, -300.0, out=x), out=x)
