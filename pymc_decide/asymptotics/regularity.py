"""Verifying that an optimum is one that a normal can describe, and saying why when it is not."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from scipy import integrate, linalg

from pymc_decide._display.messages import listed
from pymc_decide._model.density.derivatives import Derivatives
from pymc_decide._model.density.parameters import Parameters
from pymc_decide.asymptotics.optimize import SINGULAR, Optimum, scale_of, spectrum
from pymc_decide.errors import IrregularOptimumError

NEAR, FAR = 1e-3, 0.25  # distances from the optimum, in sds, at which the gradient is probed
MISSED_CURVATURE = 0.05  # the share of it that kinks may hide from the Hessian
MAX_LOG_SD = 100  # on a log scale, a larger sd puts the optimum next to 0 or to infinity
WEAK = 1e-5  # an eigenvalue that marks a direction as a suspect, once the optimum has failed
MIN_SHARE = 0.02  # of the largest coordinate of a direction, for another to be named with it
COLLINEAR = 1e6  # a variance inflation factor at which the inverse has lost digits
ACCURACY = 2e-3  # to which two sets of differences must agree on each variance
LEVEL = 1e-4  # a change of logp, over one unit of a log scale, that is as good as none
COLLAPSED = 1e-3  # how little a coordinate moves its parameter, next to how it did at the start
MAX_KINK_TESTS, MAX_ESCAPE_TESTS = 5, 20  # coordinates tried one by one, at some cost


@dataclass(frozen=True)
class OptimumCheck:
    """The checks of one centre of the likelihood, or with ``is_map`` of the posterior."""

    target: Derivatives
    optimum: Optimum
    parameters: Parameters
    is_map: bool

    def verified_factor(self) -> np.ndarray:
        """L such that L Lᵀ is the inverse of minus the Hessian, once logp is seen to follow it."""
        optimum = self.optimum
        if self.parameters.integrated:
            self._require_variances()
        if not optimum.stationary:
            self._require_bounded()
        _require_finite(optimum.neg_hessian, self.parameters)
        factor = _inverse_factor(optimum.neg_hessian) if optimum.stationary else None
        if factor is None or (factor := self._refined(factor)) is None:
            self._explain(self._suspects())
        if (loose := np.linalg.norm(factor, axis=1) > MAX_LOG_SD).any():
            stretch = self.parameters.stretch(optimum.point, optimum.point + loose)
            if (adrift := loose & ~(np.abs(np.log(stretch)) < 0.5)).any():
                self._explain(adrift)
        near = np.array([self._curvature_seen(NEAR * row) for row in _profiles(factor)]) / NEAR**2
        if (failed := ~((near > 0.5) & (near < 2)).all(axis=1)).any():
            self._explain(failed)
        self.require_smooth(factor)
        return factor

    def require_smooth(self, factor: np.ndarray) -> None:
        """Refuse kinks near the centre: they curve logp, but no second derivative sees them."""
        steps = FAR * _profiles(factor)
        seen = np.array([self._curvature_seen(step).mean() for step in steps])
        stated = np.sum(steps @ self.optimum.neg_hessian * steps, axis=1)
        excess = np.nan_to_num(seen - stated, posinf=0) / FAR**2
        worst = [i for i in np.argsort(-excess)[:MAX_KINK_TESTS] if excess[i] > MISSED_CURVATURE]
        if kinked := [i for i in worst if self._has_kinks(steps[i])]:
            self._refuse_kinks(self.parameters.labels_moved_by(kinked))

    def _refined(self, factor: np.ndarray) -> np.ndarray | None:
        """Take the Hessian again along the normal's axes, where collinearity costs no digits."""
        inflation = np.max(np.sum(factor**2, axis=1) * np.diag(self.optimum.neg_hessian))
        if self.target.is_exact and inflation < COLLINEAR:
            return factor
        for _ in range(3):
            whitened = _whitened(self.target, self.optimum.point, factor)
            if not (gaps := np.abs(whitened - np.eye(len(factor)))).max() < 0.25:
                return None
            if (correction := _inverse_factor((whitened + whitened.T) / 2)) is None:
                return None
            factor = factor @ correction
            if self.target.is_exact or gaps.max() < ACCURACY:
                return factor
        _refuse_differences(gaps, self.parameters)

    def _curvature_seen(self, step: np.ndarray) -> np.ndarray:
        """How far the gradient along ``step`` falls on either side; NaN outside the support."""
        falls = []
        for side in (step, -step):
            logp, grad = self.target.logp_and_grad(self.optimum.point + side)
            falls.append((self.optimum.grad - grad) @ side if np.isfinite(logp) else np.nan)
        return np.array(falls)

    def _has_kinks(self, step: np.ndarray) -> bool:
        """Where logp is smooth, the second derivative adds up to the fall in the gradient."""

        def curvature(t: float) -> float:
            point = self.optimum.point + t * step
            return self.target.neg_hessian_along(point, step[None])[0] @ step

        total, error, *_ = integrate.quad(curvature, -1, 1, epsrel=1e-3, full_output=True)
        missed = self._curvature_seen(step).sum() - total - 10 * error
        return bool(missed > MISSED_CURVATURE * 2 * FAR**2)

    def _suspects(self) -> np.ndarray:
        optimum = self.optimum
        if (straight := np.diag(optimum.neg_hessian) == 0).any():
            return straight
        if optimum.stationary:
            return _weakest(optimum.neg_hessian)
        # The search is stuck in the coordinates that cannot follow their own gradient.
        scale = scale_of(optimum.neg_hessian)
        distance = np.abs(optimum.grad) * scale
        steps = np.diag(0.1 * optimum.grad * scale**2)
        stuck = np.array([self._drop(step) > 0 for step in steps]) & (distance > NEAR)
        return stuck if stuck.any() else distance >= MIN_SHARE * distance.max()

    def _explain(self, suspects: np.ndarray) -> NoReturn:
        optimum, names = self.optimum, self.parameters.labels_moved_by(suspects)
        if self._escapes(suspects):
            raise IrregularOptimumError(
                f"The {self._subject} rises as {listed(names)} move towards a boundary or "
                "infinity, so it has no interior optimum. Separated outcomes, a count of zero or a "
                f"variance of zero do this. Give {self._advice}"
            )
        if (straight := np.diag(optimum.neg_hessian) == 0).any():
            if not optimum.stationary or self._drop(straight * (1 + abs(optimum.point)) * 100):
                self._refuse_kinks(names)
        elif spectrum(optimum.neg_hessian)[0][0] > WEAK:
            self._refuse_kinks(names)
        raise IrregularOptimumError(
            f"The {self._subject} does not identify {listed(names)}: it stays level along a "
            "direction in which they change. Remove or constrain a redundant parameter, or centre "
            f"predictors that are nearly collinear. Or give {self._advice}"
        )

    def _require_variances(self) -> None:
        """Refuse if a parameter has come so near its bound that its distance no longer matters."""
        optimum, parameters = self.optimum, self.parameters
        back = np.diag(np.sign(optimum.start - optimum.point))
        nearer = np.flatnonzero(parameters.stretch(optimum.start, optimum.point) < 0.1).tolist()
        if level := [i for i in nearer if abs(self._drop(back[i])) < LEVEL]:
            raise IrregularOptimumError(
                f"The marginal {self._subject} is highest with "
                f"{listed(parameters.labels_moved_by(level))} on the boundary, where no normal "
                "describes it: a variance is estimated as zero, or a correlation as ±1. Use "
                "at='map' with space='unconstrained', under priors that you believe."
            )

    def _require_bounded(self) -> None:
        """Refuse if a parameter was squeezed against its bound while the density still rose."""
        optimum, parameters = self.optimum, self.parameters
        rising = ~(np.abs(optimum.grad) < 0.25)
        collapsed = rising & (parameters.stretch(optimum.start, optimum.point) < COLLAPSED)
        names = parameters.labels_moved_by(collapsed)
        if self.is_map and (children := parameters.children_of(collapsed)):
            raise IrregularOptimumError(
                f"The posterior is a funnel: it grows without limit as {listed(names)} shrink and "
                f"{listed(children)} close in on their mean, so it has no mode. Integrate "
                "them out, or rely on MCMC."
            )
        if names and np.all(np.diag(optimum.neg_hessian) != 0):
            raise IrregularOptimumError(
                f"The density grows without limit as {listed(names)} move towards a boundary, as "
                f"when a model fits its data exactly. Give {self._advice}"
            )

    def _escapes(self, suspects: np.ndarray) -> bool:
        """Whether the way that the search came goes on rising, or ends at a boundary."""
        optimum, drop = self.optimum, self._drop
        variances = scale_of(optimum.neg_hessian) ** 2
        step = optimum.grad * variances
        if not optimum.stationary and drop(NEAR * step / np.sqrt(step @ optimum.grad)) == np.inf:
            return True
        path = optimum.point - optimum.start
        values, directions = spectrum(optimum.neg_hessian)
        weak = directions[:, values < WEAK]
        singly = np.flatnonzero(suspects)[:MAX_ESCAPE_TESTS, None] == np.arange(len(path))
        noise = 1e-7 + 1e-12 * abs(optimum.logp)

        def rises(way: np.ndarray) -> bool:
            if (back := drop(-way)) <= 1e3 * noise:
                return False
            if max(drop(0.1 * way), drop(way)) < 1e-4 * min(back, 1):
                return True
            # Far out, rounding swamps the last gains, as in the degrees of freedom of a StudentT.
            return np.abs(way).max() > 10 and abs(drop(-0.3 * way)) < 0.01

        ways = [path * suspects, weak @ (weak.T @ (path / variances)), path, *(path * singly)]
        return any(map(rises, ways))

    def _drop(self, step: np.ndarray) -> float:
        return self.optimum.logp - self.target.logp(self.optimum.point + step)

    def _refuse_kinks(self, names: list[str]) -> NoReturn:
        raise IrregularOptimumError(
            f"The {self._subject} has no curvature in {listed(names)} that describes its peak: it "
            "has kinks or a flat top, as a Laplace distribution, `abs` or `switch` gives. Use a "
            "smooth distribution such as StudentT, or rely on MCMC."
        )

    @property
    def _subject(self) -> str:
        return "posterior" if self.is_map else "likelihood"

    @property
    def _advice(self) -> str:
        if self.is_map:
            return "them more informative priors, try space='unconstrained', or rely on MCMC."
        if self.parameters.integrated:
            return "them priors and use at='map' with space='unconstrained', or rely on MCMC."
        return "them informative priors and use at='map', or rely on MCMC."


def information_factor(information: np.ndarray, parameters: Parameters, kind: str) -> np.ndarray:
    """L such that L Lᵀ is the inverse of an information matrix that belongs to no optimum."""
    _require_finite(information, parameters)
    least = spectrum(information)[0][0]
    if least > 100 * SINGULAR and (factor := _inverse_factor(information)) is not None:
        return factor
    names = parameters.labels_moved_by(_weakest(information))
    if least < -WEAK and kind == "observed":
        raise IrregularOptimumError(
            f"The log likelihood does not curve downwards in {listed(names)} at this point, so "
            "the observed information has no positive inverse. Use information='expected', or "
            "at='mle'."
        )
    raise IrregularOptimumError(
        f"The {kind} information is singular in {listed(names)} at this point: they are "
        "not identified, or the likelihood has no curvature in them. Remove or constrain a "
        "redundant parameter, or rely on MCMC."
    )


def require_accurate(
    target: Derivatives,
    point: np.ndarray,
    factor: np.ndarray,
    parameters: Parameters,
    *data: np.ndarray,
) -> None:
    """Differences along the normal's axes must agree with those along the coordinates."""
    if not target.is_exact:
        stated = factor.T @ target.neg_hessian(point, *data) @ factor
        if not (gaps := np.abs(_whitened(target, point, factor, *data) - stated)).max() < ACCURACY:
            _refuse_differences(gaps, parameters)


def _whitened(
    target: Derivatives, point: np.ndarray, factor: np.ndarray, *data: np.ndarray
) -> np.ndarray:
    return target.neg_hessian_along(point, factor.T.copy(), *data) @ factor


def _refuse_differences(gaps: np.ndarray, parameters: Parameters) -> NoReturn:
    names = parameters.labels_moved_by(~(gaps < ACCURACY).all(axis=1))
    raise IrregularOptimumError(
        f"The second derivatives in {listed(names)} come from differences of gradients, and two "
        f"sets of them differ by {gaps.max():.1%}, where the limit is {ACCURACY:.1%}. Centre and "
        "scale the predictors, check any gradient of your own, or rely on MCMC."
    )


def _inverse_factor(matrix: np.ndarray) -> np.ndarray | None:
    """The triangular L with L Lᵀ = matrix⁻¹, or None if there is none."""
    scale = scale_of(matrix)
    try:
        upper = linalg.cholesky(scale[:, None] * matrix * scale)
    except linalg.LinAlgError:
        return None
    if np.diag(upper).min() ** 2 < SINGULAR:
        return None
    return scale[:, None] * linalg.solve_triangular(upper, np.eye(len(upper)))


def _require_finite(matrix: np.ndarray, parameters: Parameters) -> None:
    if (broken := ~np.isfinite(matrix)).any():
        rows = np.diag(broken) if np.diag(broken).any() else broken.any(axis=1)
        raise IrregularOptimumError(
            f"The second derivatives in {listed(parameters.labels_moved_by(rows))} are not "
            "finite at the centre, which lies on a boundary or a cusp. Rely on MCMC."
        )


def _profiles(factor: np.ndarray) -> np.ndarray:
    """Row i moves coordinate i by one sd, and the others as they follow it."""
    return (factor / np.linalg.norm(factor, axis=1, keepdims=True)) @ factor.T


def _weakest(matrix: np.ndarray) -> np.ndarray:
    """Which coordinates take part in the directions of least curvature."""
    values, directions = spectrum(matrix)
    weak = values <= max(WEAK, values[0])
    shares = np.linalg.norm(directions[:, weak] / scale_of(matrix)[:, None], axis=1)
    return shares > MIN_SHARE * shares.max()
