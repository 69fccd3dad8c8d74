"""What it costs to take an estimate from the approximation in place of the posterior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from pymc_decide._draws.draws import Draws
from pymc_decide._kernels.blocks import Block
from pymc_decide._model.approximation.gaussian import Gaussian
from pymc_decide._model.dims import labelled
from pymc_decide.errors import InputError
from pymc_decide.losses.base import Loss
from pymc_decide.losses.reducing import optimum, reduce_each, risk

DRAWS, FEWEST_DRAWS, MOST_VALUES = 20_000, 1000, 20_000_000  # taken from the approximation
OUTSIDE = " A normal on the natural scale has draws outside the support; see space='unconstrained'."


def draws_for(width: int) -> int:
    return int(np.clip(MOST_VALUES // max(width, 1), FEWEST_DRAWS, DRAWS))


@dataclass(frozen=True)
class Estimate:
    """The approximation's best estimate of a variable under a loss, and its Monte Carlo error."""

    normal: Gaussian
    name: str
    loss: Loss
    value: np.ndarray
    error: np.ndarray

    @classmethod
    def of(cls, normal: Gaussian, name: str, loss: Loss, simulated: np.ndarray | None) -> Self:
        def reduced(values: np.ndarray, kernel: Callable, outputs: int = 1) -> list[np.ndarray]:
            leading = xr.DataArray(np.zeros((1, len(values))), dims=("chain", "draw"))
            draws = Draws.of(labelled(normal.parameters.model, name, values[None], leading))
            try:
                results = reduce_each(draws, {name: loss}, kernel, outputs=outputs)[name]
            except InputError as refusal:
                refusal.args = (f"{refusal}{OUTSIDE if normal.is_natural else ''}",)
                raise
            return [result.values for result in results[:outputs]]

        if simulated is not None:
            return cls(normal, name, loss, *reduced(simulated, _optimum_and_error, 2))
        # A steep loss feels the tails beyond the quantiles. Fewer of them show by how much.
        (best,), (coarse,) = (reduced(_quantiles(normal, name, by), optimum) for by in (1, 10))
        return cls(normal, name, loss, best, np.abs(best - coarse))

    def cost(self, draws: Draws, values: np.ndarray) -> pd.DataFrame:
        """A row for each element, under one scenario's ``draws``, whose ``values`` are given."""
        model, name = self.normal.parameters.model, self.name
        values = values.reshape(*draws.weights.shape, *values.shape[1:])
        draws = replace(draws, data=labelled(model, name, values, draws.weights).to_dataset())

        def at(estimate: np.ndarray, kernel: Callable, outputs: int = 1) -> list[np.ndarray]:
            given: dict = {name: labelled(model, name, estimate)}
            *results, passed = reduce_each(draws, {name: self.loss}, kernel, given, outputs)[name]
            masked = draws.on_unreliable.masks(passed.values)
            return [np.where(masked, np.nan, result.values).ravel() for result in results]

        own, extra, error = at(self.value, _excess, 3)
        if self.error.any():
            step = np.nan_to_num(self.error, posinf=0)
            (low,), (high,) = at(self.value - step, risk), at(self.value + step, risk)
            error = np.hypot(
                error, np.where(np.isfinite(self.error.ravel()), high - low, np.inf) / 2
            )
        columns = {"posterior_estimate": own, "normal_estimate": self.value.ravel()}
        return pd.DataFrame(columns | {"extra_loss": extra, "extra_loss_mcse": error})


def _quantiles(normal: Gaussian, name: str, thinning: int) -> np.ndarray:
    """Evenly spaced quantiles, which stand for a normal without the noise of draws."""
    mean, sd = (normal.layout.split(x)[name] for x in (normal.mean, normal.sd))
    count = draws_for(mean.size) // thinning
    values = mean + np.multiply.outer(ndtri((np.arange(count) + 0.5) / count), sd)
    return (values + np.pi) % (2 * np.pi) - np.pi if name in normal.parameters.angles else values


def _optimum_and_error(loss: Loss, block: Block, *parameters: np.ndarray) -> np.ndarray:
    best = loss.optimum(block, *parameters)
    return np.stack([best, loss.error(block, best, *parameters)[0]])


def _excess(loss: Loss, block: Block, estimate: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
    """The posterior's own estimate, the expected loss of ``estimate`` over its, and the MCSE."""
    own, own_error = _optimum_and_error(loss, block, *parameters)

    def losses(at: np.ndarray) -> np.ndarray:
        return loss.formula(block.values, *(column[:, None] for column in (at, *parameters)))

    least = risk(loss, block, own, *parameters)
    extra = risk(loss, block, estimate, *parameters) - least
    # The paired error vanishes where the two estimates meet. That of the minimum itself does not.
    step = np.nan_to_num(own_error, posinf=0)
    noise = sum(risk(loss, block, own + side * step, *parameters) - least for side in (-1, 1))
    error = np.hypot(block.mean_error(losses(estimate) - losses(own)).mcse, noise)
    return np.stack([own, np.maximum(extra, 0), np.where(np.isfinite(own_error), error, np.inf)])
