"""What acting on some predictors gains over acting without them.

A regression picks an action for each draw, and the pick is paid that draw's real gain. Averaging
the fitted gains instead would pay for every ripple of the fit. Picks made on the fitted draws are
too good by as much as picks on held-out draws are too poor, so the two are averaged.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array
from scipy.special import ndtr

from pymc_decide._kernels.mcse import sampled_error
from pymc_decide._kernels.regression.fit import FOLDS, Fit, all_then_without, regress, runs
from pymc_decide._kernels.weighting import Weighting

_CELLS = 100
_NEIGHBOURS = 0.25


class Policy(NamedTuple):
    gains: np.ndarray  # on each draw
    fit_error: float  # the error that the fit adds to that of their mean
    shares: np.ndarray  # how often each action is picked


def best_policy(
    predictors: np.ndarray,
    gains: np.ndarray,
    weighting: Weighting,
    quantities: np.ndarray | None = None,
) -> Policy:
    """Learn from ``predictors`` (predictors, draws, repeats) which column of ``gains`` to pick.

    ``gains`` (draws, actions) are over the present choice, whose own column is the first.
    ``quantities`` holds the actions, if they are points of a grid.
    """
    if gains.shape[1] == 1:
        return Policy(gains[:, 0], 0.0, np.ones(1))
    weights = weighting.weights / weighting.total
    used = slice(None) if weights.all() else weights > 0
    predictors, gains, positive = predictors[:, used], gains[used], weights[used]

    def pay(picks: np.ndarray) -> np.ndarray:
        paid = np.zeros((2, len(weights)))
        places = picks + gains.shape[1] * np.arange(len(gains))[:, None]
        paid[:, used] = gains.take(places) @ np.full(picks.shape[2], 1 / picks.shape[2])
        return paid

    direction = (
        _principal_signs(gains, positive)
        if quantities is None
        else quantities[gains.argmax(axis=1)]
    )
    targets = gains.copy()
    targets[:, 0] = direction
    fit = regress(predictors, targets, positive)
    picks, index = _picks_by_fit(fit)
    paid = pay(picks)

    # Splines blur a kink that runs across the predictors, and where gains span orders of magnitude
    # a ripple can pick a ruinous action. Rules that follow the fitted index do neither, and
    # its straight part cannot turn back in the tails, where the largest gains lie.
    rivals = [_picks_by_cell(own, gains, positive) for own in (index[0], fit.trend)]
    if len(predictors) > 1 and (quantities is not None or len(predictors) > 2):
        rivals.append(_picks_by_fit(regress(index[:1], targets, positive))[0])
    if quantities is not None:
        rivals.append(_nearest(index, quantities))
    for rival in rivals:
        other = pay(rival)
        lead = other[1] - paid[1]
        # Not widened for a heavy tail, since a few ruinous picks are the very reason to switch.
        errors = sampled_error(np.stack([other[1], lead]), weights, weighting.chains)
        own_error, paired_error = errors[1]
        if lead @ weights > min(own_error, 2 * paired_error):
            picks, paid = rival, other

    optimism = (paid[0] - paid[1]) @ weights
    shares = np.bincount(picks[0, :, 0], positive, gains.shape[1])
    hidden = _hidden_value(positive @ gains[:, 1:], fit.resolution[1:]) * shares[0] ** 4
    return Policy(paid.mean(axis=0), float(np.hypot(optimism / 2, hidden)), shares)


def _picks_by_fit(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """The picks and the fitted index, each shaped (seen and held out, draws, repeats)."""
    _, size, repeats = fit.design.shape
    picks, index = np.empty((2, size, repeats), dtype=int), np.empty((2, size, repeats))
    for fold, run in runs(size):
        fitted = fit.predict(run, fold)
        index[:, run] = fitted[..., 0]
        fitted[..., 0] = 0
        picks[:, run] = fitted.argmax(axis=-1)
    return picks, index


def _principal_signs(gains: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Which way each draw pulls, however hard: the first principal component of the signs."""
    signs = np.sign(gains[:, 1:])
    signs -= weights @ signs
    component = signs[:, np.argmax(weights @ gains[:, 1:])]
    for _ in range(2):
        component = signs @ ((weights * component) @ signs)
        component /= np.abs(component).max() + 1e-300
    return component


def _nearest(index: np.ndarray, quantities: np.ndarray) -> np.ndarray:
    order = np.argsort(quantities)
    return order[np.searchsorted((quantities[order][1:] + quantities[order][:-1]) / 2, index)]


def _picks_by_cell(index: np.ndarray, gains: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The action that is best on average in and beside each slice of ``index``."""
    size = len(gains)
    cells = np.searchsorted(np.sort(index[:, 0])[np.arange(1, _CELLS) * size // _CELLS], index)
    folds = np.concatenate([np.full(run.stop - run.start, fold) for fold, run in runs(size)])
    members = (weights, folds * _CELLS + cells[:, 0], np.arange(size + 1))
    own = (csc_array(members, (FOLDS * _CELLS, size)) @ gains).reshape(FOLDS, _CELLS, -1)
    totals = own.copy()
    totals[:, 1:] += _NEIGHBOURS * own[:, :-1]
    totals[:, :-1] += _NEIGHBOURS * own[:, 1:]
    best = all_then_without(totals).argmax(axis=2)
    return np.stack([best[0, cells], best[1 + folds[:, None], cells]])


def _hidden_value(means: np.ndarray, sds: np.ndarray) -> float:
    """What a normal effect too faint to be seen would be worth, so that no zero looks exact."""
    near = np.abs(means) < 3 * sds
    z = means[near] / sds[near]
    values = sds[near] * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
    return float(values.max(initial=0))
