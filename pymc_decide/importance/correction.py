"""Correct a normal approximation by weights, first widening and moving it where they need that."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import xarray as xr
from scipy import special

from pymc_decide._display.messages import listed
from pymc_decide._display.progress import progress
from pymc_decide._draws.labels import align
from pymc_decide._draws.weights.provenance import MOMENT_MATCHING, Provenance
from pymc_decide._kernels.weights.coverage import unseen_pulls
from pymc_decide._kernels.weights.moment_matching import (
    Affine,
    LogTarget,
    effective_size,
    match_moments,
)
from pymc_decide._kernels.weights.reliability import MIN_ESS
from pymc_decide._model.approximation.foreign import read_normal
from pymc_decide._model.approximation.gaussian import Gaussian
from pymc_decide._model.density.logp import density_of
from pymc_decide._model.evaluate.batch import Points, count, take
from pymc_decide._model.fitted import resolve_model
from pymc_decide._model.reordering import Reordering
from pymc_decide._model.support import grown_support
from pymc_decide.errors import InputError, ModelMismatchError, SupportError
from pymc_decide.importance.adaptation import AMPLE_ESS, MAX_PULL, beyond_draws

# Half of a widened proposal is a Student t, so its weights are at most twice those of either half.
DEGREES_OF_FREEDOM = 3
PILOT_DRAWS = 2000
MATCHING_GAIN = 1.25  # in ESS, for which a moved proposal is preferred
STRAYS = 10  # the outermost draws of a widened proposal, too few to see what lies between them
WIDENED = "widened tails"
ADVICE = (
    "The approximation is too far from the target to be trusted or corrected. Try one with "
    "space='unconstrained' and any group effects in `integrate`, take more draws, or rely on MCMC."
)


class Target:
    """A log density, as a function of the standard coordinates z of a `Gaussian`.

    ``log_target`` is the ``model``, or if that is None a function of a Dataset of natural draws.
    """

    def __init__(self, log_target: Callable, model: pm.Model | None, normal: Gaussian) -> None:
        self.normal, self.model, self._function, self._checked = normal, model, log_target, False
        if self.model is None:
            return
        ours, theirs = normal.parameters.density.free, density_of(self.model).free
        if set(ours) != set(theirs):
            raise ModelMismatchError(
                f"The target has the free variables {listed(theirs)}, but the approximation has "
                f"{listed(ours)}. Approximate the model that is the target."
            )
        self._order = Reordering.between(normal.parameters.model, self.model, normal.centre)

    @np.errstate(all="ignore")
    def at(self, z: np.ndarray) -> tuple[Points, np.ndarray]:
        """Natural values, and the log density of z; −inf outside the parameter space."""
        points, log_jacobian = self.normal.carried(z)
        log_density = self._of_function(points) if self.model is None else self._of_model(points)
        return points, np.where(log_jacobian > -np.inf, log_density + log_jacobian, -np.inf)

    def moving(self, z: np.ndarray) -> LogTarget:
        """The log density at other parameters, for effects with the coordinates of some draws."""

        def log_density(moved: np.ndarray, index: np.ndarray) -> np.ndarray:
            values = self.at(np.hstack([moved, z[index, moved.shape[1] :]]))[1]
            return np.where(np.isfinite(values), values, -np.inf)

        return log_density

    @staticmethod
    def log_standard(z: np.ndarray) -> np.ndarray:
        """The log density of z under the approximation."""
        return -0.5 * np.sum(z**2 + np.log(2 * np.pi), axis=1)

    def _of_function(self, points: Points) -> np.ndarray:
        data = self.normal.dataset(points)
        template = xr.zeros_like(data["chain"] + data["draw"], dtype=float)
        values = self._function(data.copy(deep=True))
        if isinstance(values, xr.DataArray) and set(values.dims) == set(template.dims):
            return align(values, template, "the result of `log_target`").values.ravel()
        if isinstance(values, np.ndarray) and values.shape == template.shape:
            return values[0]
        raise InputError(
            "`log_target` must return one log density for each draw, with the dims "
            f"{template.dims}, but its result has {getattr(values, 'dims', np.shape(values))}. "
            "Sum over the other dims."
        )

    def _of_model(self, points: Points) -> np.ndarray:
        log_density = density_of(self.model).total(self._order.to_new(points))
        if not self._checked:
            self._require_support(points, log_density)
            self._checked = True
        return log_density

    def _require_support(self, points: Points, log_density: np.ndarray) -> None:
        parameters, density = self.normal.parameters, density_of(self.model)
        ours = parameters.density
        if changed := [name for name in ours.free if not ours.agrees(density, name)]:
            shared = take(points, np.isfinite(log_density + ours.total(points, changed)))
            if count(shared):
                lost = [(ours, changed)]
                changed = grown_support(parameters.model, self.model, lost, shared, self._order)
        if changed:
            raise SupportError(
                f"The target allows values of {listed(changed)} that the approximated model rules "
                "out, so no draw can stand for them. Approximate the model that is the target."
            )


@dataclass(frozen=True)
class Proposal:
    """A standard normal in the coordinates of a `Target`, of which ``move`` maps the parameters."""

    move: Affine
    is_wide: bool

    def draw(self, target: Target, count: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Coordinates, and their log density."""
        size, nu = len(self.move.shift), DEGREES_OF_FREEDOM
        z = rng.standard_normal((count, target.normal.size))
        log_density = target.log_standard(z)
        if self.is_wide:
            stretch = np.where(rng.random(count) < 0.5, nu / rng.chisquare(nu, count), 1)
            z[:, :size] *= np.sqrt(stretch)[:, None]
            squares = np.sum(z[:, :size] ** 2, axis=1)
            constant = special.gammaln((nu + size) / 2) - special.gammaln(nu / 2)
            student = constant - size / 2 * np.log(nu * np.pi)
            student -= (nu + size) / 2 * np.log1p(squares / nu)
            mixed = np.logaddexp(student, target.log_standard(z[:, :size])) - np.log(2)
            log_density = mixed + target.log_standard(z[:, size:])
        z[:, :size] = self.move(z[:, :size])
        return z, log_density - self.move.log_determinant


def corrected(
    log_target: pm.Model | Callable,
    approximation: object,
    count: int,
    rng: np.random.Generator,
    algorithm: str,
    adapt: bool,
    progressbar: bool,
) -> tuple[xr.Dataset, np.ndarray, Provenance, bool]:
    """Draws, their log ratios and provenance, and whether they cover the target.

    Pilot draws choose the proposal. The result's are new, so the choice cannot flatter them.
    """
    is_function = callable(log_target) and not hasattr(log_target, "free_RVs")
    model = None if is_function else resolve_model(log_target)
    target = Target(log_target, model, read_normal(approximation, model)[0])
    count, size = target.normal.checked_count(count), len(target.normal.point)
    proposal, method = Proposal(Affine(np.ones(size), np.zeros(size)), is_wide=False), None
    with progress("Weighting", None, progressbar) as advance:
        if adapt:
            proposal, method = _adapted(target, proposal, count, rng, advance)
        z, log_proposal = proposal.draw(target, count, rng)
        points, log_target = target.at(z)
        log_ratios = log_target - log_proposal
        inner = np.argsort(log_proposal - target.log_standard(z[:, size:]))[
            STRAYS * proposal.is_wide :
        ]
        unreached = _unreached(target, z[inner], log_ratios[inner])
    advice = f"{beyond_draws(unreached)} Rely on MCMC." if unreached else ADVICE
    algorithm = {None: algorithm, WIDENED: f"{algorithm}, {WIDENED}"}.get(method, MOMENT_MATCHING)
    provenance = Provenance(algorithm, model, is_posterior=model is not None, advice=advice)
    with np.errstate(all="ignore"):
        return target.normal.dataset(points), log_ratios[None], provenance, not unreached


def _adapted(
    target: Target, plain: Proposal, count: int, rng: np.random.Generator, advance: Callable
) -> tuple[Proposal, str | None]:
    size, wide = len(plain.move.shift), Proposal(plain.move, is_wide=True)
    if not target.normal.is_quick:
        return wide, WIDENED
    count = max(PILOT_DRAWS, min(count, 20 * size))

    def pilot(proposal: Proposal) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        z, log_proposal = proposal.draw(target, count, rng)
        advance()
        return z, log_proposal, target.at(z)[1] - log_proposal

    z, log_proposal, log_ratios = pilot(plain)
    if effective_size(log_ratios) > AMPLE_ESS * count:
        return plain, None
    best, method = wide, WIDENED
    if (record := MATCHING_GAIN * effective_size(pilot(wide)[2])) < count:
        halves = match_moments(z[:, :size], log_proposal, log_ratios, target.moving(z), advance)
        for moved in (Proposal(move, is_wide=True) for _, move in halves):
            if (ess := effective_size(pilot(moved)[2])) > record:
                best, method, record = moved, MOMENT_MATCHING, ess
    return best, method


def _unreached(target: Target, z: np.ndarray, log_ratios: np.ndarray) -> list[str]:
    """The variables of which the target has a mode or a tail beyond all the draws."""
    if effective_size(log_ratios) < MIN_ESS or not target.normal.is_quick:
        return []
    weights = special.softmax(log_ratios)
    size, owners = len(target.normal.point), target.normal.parameters.unconstrained.owners
    pulls = unseen_pulls(z[:, :size], weights, range(size), target.moving(z))
    return sorted({str(owners[column]) for column, pull in pulls.items() if pull > MAX_PULL})
