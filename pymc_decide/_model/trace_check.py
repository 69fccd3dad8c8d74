"""Does a trace come from this model? The sampler's own record of the log density tells."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from pymc_decide._display.messages import listed
from pymc_decide._draws.draws import Draws
from pymc_decide._draws.labels import in_order_of
from pymc_decide._kernels.stationarity import find_mismatch
from pymc_decide._model.density.logp import Density, density_of
from pymc_decide._model.density.unconstrained import FlatDraws
from pymc_decide._model.dims import free_points, in_model_order
from pymc_decide._model.evaluate.batch import Points, evenly_spaced, take
from pymc_decide._model.evaluate.constants import evaluate
from pymc_decide._model.restore import differs
from pymc_decide.errors import LabelError, ModelMismatchError

# The log density on the natural scale, which a reweighted trace holds in place of the sampler's.
LOG_JOINT = "log_joint"
CHECKED_DRAWS = 32
_FEWEST_RECORDED = 4  # fewer log densities than this can agree by chance
# A discrepancy in the log density is an error of the same size in each log weight.
TOLERANCE = 0.01
_OTHER_STEPS = {"accepted", "scaling", "p_jump", "nstep_in"}  # statistics of Metropolis and slice


@dataclass(frozen=True)
class TraceCheck:
    """What one scenario of a trace records, beside what a model would have given."""

    model: pm.Model
    density: Density
    draws: Draws
    groups: Mapping[str, xr.Dataset]

    def verified(self, points: Points) -> Points:
        """The points, unless they cannot have come from the model as it stands.

        The recorded log density must match the model's up to a constant. Without one, the recorded
        data must match the model's. A trace with neither is checked for impossible draws alone.
        """
        density = self.density
        try:
            logp = density.total(take(points, self._index))
        except (ValueError, IndexError, AssertionError) as error:
            cause = str(error).partition("\n")[0]
            raise self._mismatch(f"the model cannot be evaluated at the draws ({cause})") from error
        if not np.isfinite(logp).all():
            points = density.space.snap(points)
            logp = density.total(take(points, self._index))
            self.require_possible(take(points, self._index), ~np.isfinite(logp))
        gap = self._gap(take(points, self._index), logp)
        if gap is not None and gap > TOLERANCE:
            raise self._mismatch(
                f"the log density recorded with the draws differs from the model's by up to "
                f"{gap:.3g} from draw to draw (the limit is {TOLERANCE})"
            )
        if gap is None and self._changed_data():
            raise self._mismatch()
        return points

    def require_possible(self, points: Points, suspect: np.ndarray) -> None:
        """Refuse the draws if the model gives no density to some that are ``suspect``."""
        if not suspect.any():
            return
        density, points = self.density, take(points, np.flatnonzero(suspect)[:CHECKED_DRAWS])
        if terms := [x for x in density.terms if not np.isfinite(density.total(points, [x])).all()]:
            raise self._mismatch(f"under it, {listed(terms)} has no density at some of the draws")

    def require_stationary(self, points: Points) -> None:
        """Refuse draws that do not follow the posterior, where no record can vouch for them."""
        draws = self.draws
        # A trace that carries a model comes from a change, whose own draws were checked.
        if self._record is not None or draws.provenance.model is not None:
            return
        live = self._live()  # chains of unequal length are padded with draws of weight 0
        flat = FlatDraws(self.density.space, take(points, live[len(live) % draws.chains :]))
        if not np.isfinite(flat.values).all():
            return
        # The first element of every variable, then the second, so that no long one hides the rest.
        _, first, variable = np.unique(flat.owners, return_index=True, return_inverse=True)
        priority = np.argsort(np.arange(len(flat.owners)) - first[variable], kind="stable")
        log_density = partial(flat.logp, log_target=self.density.total)
        if mismatch := find_mismatch(flat.values, draws.chains, priority, log_density):
            what, unit = ("mean", " sds") if mismatch.in_mean else ("log sd", "")
            raise ModelMismatchError(
                f"The draws do not follow this model's posterior: along a direction led by "
                f"{listed([flat.owners[mismatch.column]])}, their {what} is off by at least "
                f"{abs(mismatch.size):.2f} ± {mismatch.mcse:.2f}{unit}. They come from another "
                "model, from an approximation such as ADVI, or from chains that have not "
                "converged. Sample this model with `pm.sample`."
            )

    def log_joint(self, points: Points) -> np.ndarray:
        """The model's log density up to a constant: as recorded, or else at a few draws alone."""
        if self._record is not None and self._record.name == LOG_JOINT:
            return self._record.values
        logp = np.full(self.draws.size, np.nan)
        logp[self._index] = self.density.total(take(points, self._index))
        if self._record is None:
            return logp
        recorded, log_jacobian = self._record.values, self._log_jacobian(points)
        sign = _sign(recorded[self._index], (logp + log_jacobian)[self._index])
        return sign * recorded - log_jacobian

    @cached_property
    def _index(self) -> np.ndarray:
        live = self._live(0 if self._record is None else self._record.values)
        return live[evenly_spaced(len(live), CHECKED_DRAWS)]

    def _live(self, record: np.ndarray | float = 0) -> np.ndarray:
        """The draws that have weight, and a value in the record."""
        return np.flatnonzero((self.draws.flat_weights > 0) & np.isfinite(record))

    @cached_property
    def _record(self) -> xr.DataArray | None:
        """The log density among the sample statistics, flat and in the order of the draws."""
        stats, dims = self.groups.get("sample_stats", xr.Dataset()), self.draws.sample_dims
        # Other steps move their variables after NUTS has recorded its log density.
        stale = self.model.discrete_value_vars or _OTHER_STEPS & set(stats)
        recorded = [name for name, x in stats.items() if set(x.dims) == set(dims)]
        for name in [LOG_JOINT] if stale else [LOG_JOINT, "lp", "logp"]:
            if name in recorded and stats[name].dtype.kind == "f":
                with suppress(LabelError):
                    array = in_order_of(stats[name], self.draws.data, dims, name, subset=True)
                    values = self.draws.matrix(array)[:, 0]
                    if len(self._live(values)) >= _FEWEST_RECORDED:
                        return xr.DataArray(values, name=name)
        return None

    def _mismatch(self, *findings: str) -> ModelMismatchError:
        if changed := self._changed_data():
            findings += (f"the model's data {listed(changed)} differ from those in the trace",)
        return ModelMismatchError(
            f"The trace does not belong to this model: {', and '.join(findings)}. Pass the model "
            "as it was when sampled; after `what_if`, its `.model`."
        )

    def _log_jacobian(self, points: Points) -> np.ndarray:
        return self.density.space.log_jacobian(self.density.space.forward(points))

    def _gap(self, points: Points, logp: np.ndarray) -> float | None:
        """How much the recorded log density less the model's varies, if there is a record."""
        own = self.draws.provenance.model
        if self._record is not None:
            recorded = self._record.values[self._index]
            if self._record.name != LOG_JOINT:
                logp = logp + self._log_jacobian(points)
        elif own not in (None, self.model):
            recorded = density_of(own).total(take(free_points(self.draws, own), self._index))
        else:
            return None
        # Stan writes six significant digits, and float32 holds seven.
        digits = np.array([float(f"{value:.6g}") for value in recorded])
        coarse = np.allclose(digits, recorded, 1e-12, 0) or (recorded == np.float32(recorded)).all()
        rounding = (1e-5 if coarse else 1e-10) * np.abs(recorded).max()
        return float(np.ptp(_sign(recorded, logp) * recorded - logp) - rounding)

    def _changed_data(self) -> list[str]:
        model = self.model
        held = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
        used = set(ancestors([*model.basic_RVs, *model.potentials, *held.values()]))
        held |= {data.name: data for data in model.data_vars if data in used}
        stored = {
            str(name): in_model_order(model, array)
            for group in ("observed_data", "constant_data")
            for name, array in self.groups.get(group, {}).items()
            if name in held
        }
        values = evaluate([held[name] for name in stored]) if stored else []
        return [
            name for name, new in zip(stored, values, strict=True) if differs(stored[name], new)
        ]


def _sign(recorded: np.ndarray, logp: np.ndarray) -> int:
    """-1 for NumPyro, which records the potential energy: minus the log density."""
    return min((1, -1), key=lambda sign: np.ptp(sign * recorded - logp))
