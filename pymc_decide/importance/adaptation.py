"""Carry draws to a new target: by weights where they suffice, else by moving the draws."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr

from pymc_decide._display.messages import listed
from pymc_decide._display.progress import progress
from pymc_decide._draws.draws import Draws
from pymc_decide._draws.weights.attach import attach_weights
from pymc_decide._draws.weights.provenance import MOMENT_MATCHING, PSIS, Provenance
from pymc_decide._draws.weights.trace import WeightedTrace
from pymc_decide._kernels.weights.coverage import unseen_pulls
from pymc_decide._kernels.weights.moment_matching import Affine, match_moments
from pymc_decide._model.density.unconstrained import FlatDraws
from pymc_decide._model.evaluate.batch import Points, evenly_spaced
from pymc_decide._model.fitted import FittedModel
from pymc_decide.errors import UnreliableWeightsError

# Weights that pass the gate narrowly are those most often wrong, so a repair is tried on them too.
# Each pair is a Pareto k, and the ESS, as a share of the draws, below which that k matters. Matched
# draws with uneven weights differ from the target in shape, and so probably in their tails.
COMFORTABLE = {PSIS: (0.4, 0.5), MOMENT_MATCHING: (0.3, 0.8)}
# As shares of the draws: no repair can help, one is always tried, and widening is given up.
AMPLE_ESS, LOW_ESS, HOPELESS_ESS = 0.98, 0.1, 0.005
WIDENINGS, WIDENING = 2, 0.4  # over the root of the dimension, it costs about a fifth of the ESS
MAX_INFLATION = 2  # errors that the tail widens by more are worth a repair too
MAX_PULL = 2.0  # standard errors by which mass beyond the draws may move a mean
_EDGE_PROBES = 256


def beyond_draws(names: Sequence[str]) -> str:
    return (
        f"The new posterior of {listed(names)} has another mode or a long tail beyond all the "
        "draws, which their weights cannot show."
    )


def are_uneven(share: np.ndarray, pareto_k: np.ndarray, method: str) -> np.ndarray:
    """Whether weights with this ESS, as a share of the draws, are worth a repair."""
    k, even = COMFORTABLE[method]
    return (share < LOW_ESS) | ((share < even) & (pareto_k > k))


def _is_marginal(weighted: WeightedTrace, method: str) -> bool:
    """Whether weights that pass the gate are uneven, or would fail it for a mean or variance."""
    share = weighted.ess / weighted.weights.size
    if share > AMPLE_ESS:
        return False
    if are_uneven(np.asarray(share), np.asarray(weighted.pareto_k), method):
        return True
    draws = Draws.of(weighted)
    if draws.weighting.inflation > MAX_INFLATION:
        return True
    (array,) = draws.data.values()
    try:
        draws.mean((array - draws.mean(array)["mean"]) ** 2)
    except UnreliableWeightsError:
        return True
    return False


@dataclass(frozen=True)
class Reweighted:
    """Draws with their total log ratios; ``unreached`` names variables with mass beyond them."""

    points: Points
    log_ratios: np.ndarray
    method: str
    reliable: bool = False
    marginal: bool = True
    ess: float = 0.0
    pulls: Mapping[int, float] = field(default_factory=dict)
    unreached: Sequence[str] = ()
    log_joint: np.ndarray | None = None  # the target at moved draws; NaN where they left it

    @property
    def sound(self) -> bool:
        return self.reliable and not self.unreached

    @property
    def merit(self) -> tuple:
        return self.sound, self.reliable, not self.marginal, not self.pulls, self.ess


@dataclass(frozen=True)
class Adaptation:
    """``log_target`` is the new log density at natural values; the change is to ``variables``."""

    fitted: FittedModel
    log_target: Callable[[Points], np.ndarray]
    variables: Sequence[str]
    progressbar: bool

    def best(self, log_ratios: np.ndarray) -> Reweighted:
        """The best of the plain weights and, if they are poor, their repairs."""
        fitted = self.fitted
        total = np.where(
            fitted.draws.log_ratios > -np.inf, fitted.draws.log_ratios + log_ratios, -np.inf
        )
        flat = self._draws.values if fitted.is_posterior else np.empty(0)
        movable = flat.size > 0 and np.isfinite(flat).all()
        plain = self._judged(
            Reweighted(fitted.verified_points, total, PSIS), flat if movable else None
        )
        if not movable or (plain.sound and not plain.marginal):
            return plain
        best = plain
        for moved in self._repairs(total):
            best = max(best, moved, key=lambda sample: sample.merit)
            if moved.sound and not moved.marginal:
                break
        return best

    def unreached(self, log_ratios: np.ndarray) -> Sequence[str]:
        """The variables with mass beyond the draws as they are."""
        return self._judged(
            Reweighted(self.fitted.verified_points, log_ratios, PSIS), self._draws.values
        ).unreached

    @cached_property
    def _draws(self) -> FlatDraws:
        return FlatDraws(self.fitted.density.space, self.fitted.verified_points)

    @cached_property
    def _touched(self) -> list[int]:
        return [at for at, name in enumerate(self._draws.owners) if name in self.variables]

    def _target(self, flat: np.ndarray, index: np.ndarray) -> np.ndarray:
        return self._draws.logp(flat, index, self.log_target)

    def _judged(self, sample: Reweighted, flat: np.ndarray | None) -> Reweighted:
        if not (sample.log_ratios > -np.inf).any():
            return sample
        draws = self.fitted.draws
        shape = draws.weights.shape
        columns = np.hstack([x.reshape(draws.size, -1) for x in sample.points.values()])
        values = xr.DataArray(columns.reshape(*shape, -1), dims=(*draws.sample_dims, "column"))
        weighted = attach_weights(
            values.assign_coords(draws.weights.coords),
            draws.by_draw(sample.log_ratios),
            Provenance(),
            sample_dims=draws.sample_dims,
        )
        pulls, owners = {}, self._draws.owners.tolist()
        if weighted.reliable and flat is not None:
            pulls = unseen_pulls(flat, weighted.weights.values.ravel(), self._touched, self._target)
        return replace(
            sample,
            reliable=bool(weighted.reliable),
            ess=float(weighted.ess),
            marginal=bool(pulls) or not weighted.reliable or _is_marginal(weighted, sample.method),
            pulls=pulls,
            unreached=sorted({owners[c] for c, pull in pulls.items() if pull > MAX_PULL}),
        )

    def _repairs(self, log_ratios: np.ndarray) -> Iterator[Reweighted]:
        """The draws with matched moments, and then wider: their tails may still be too light."""
        fitted, flat = self.fitted, self._draws.values
        with progress("Matching moments", None, self.progressbar) as advance:
            log_joint = fitted.density.total(fitted.verified_points, None, lambda _: advance(0))
            # This is +inf for a draw that earlier weights ruled out, which keeps it out.
            log_proposal = log_joint + self._draws.log_jacobian() - fitted.draws.log_ratios
            if not (log_proposal > -np.inf).all():
                return
            halves = match_moments(
                flat, log_proposal, log_ratios, self._target, advance, self._touched
            )
        for _ in range(1 + WIDENINGS):
            if any(self._uncovers_an_edge(index, move) for index, move in halves):
                return
            yield (sample := self._carried(halves, log_proposal))
            if sample.ess < HOPELESS_ESS * len(flat):
                return
            columns = list(sample.pulls) or range(flat.shape[1])
            wider = np.ones(flat.shape[1])
            wider[columns] += WIDENING / np.sqrt(len(columns))
            halves = [
                (index, move.then(wider, centre, centre))
                for index, move in halves
                for centre in [move(flat[index].mean(axis=0))]
            ]

    def _carried(
        self, halves: list[tuple[np.ndarray, Affine]], log_proposal: np.ndarray
    ) -> Reweighted:
        flat = self._draws.values
        moved = np.concatenate([move(flat[index]) for index, move in halves])
        stretch = np.concatenate([np.full(len(i), move.log_determinant) for i, move in halves])
        everything = np.arange(len(flat))
        target = self._target(moved, everything)
        ratios = target + stretch - log_proposal
        # A draw that has left the support has weight 0; its old values keep NaN out of the trace.
        valid = np.isfinite(ratios)
        kept = np.where(valid[:, None], moved, flat)
        log_jacobian = self._draws.logp(kept, everything, lambda _: np.zeros(len(flat)))
        log_joint = np.where(valid, target, np.nan) - log_jacobian
        points = self._draws.natural(kept, everything)
        return self._judged(Reweighted(points, ratios, MOMENT_MATCHING, log_joint=log_joint), moved)

    def _uncovers_an_edge(self, index: np.ndarray, move: Affine) -> bool:
        """Whether a hard edge of the old posterior has moved into the target's mass.

        The sampler's scale has no edges, except those of a Potential, of the likelihood or of a
        variable without a transform. No moved draw could fall behind such an edge.
        """
        index = index[evenly_spaced(len(index), _EDGE_PROBES)]
        flat = self._draws.values[index]
        centre = flat.mean(axis=0)
        for stretch in (-1.0, 1.5):
            probes = centre + stretch * (flat - centre)
            barred = np.isneginf(self.fitted.density.total(self._draws.natural(probes, index)))
            if barred.any():
                at_draws = self._target(move(flat), index)
                lowest = at_draws[np.isfinite(at_draws)].min(initial=np.inf)
                if (self._target(move(probes[barred]), index[barred]) >= lowest).any():
                    return True
        return False
