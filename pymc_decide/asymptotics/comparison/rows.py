"""The rows of a comparison, and the tables that one scenario's draws give for them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._compat.selection import row_labels, select_names
from pymc_decide._display.messages import listed
from pymc_decide._draws.labels import as_names
from pymc_decide._model.approximation.gaussian import Gaussian
from pymc_decide._model.dims import labelled
from pymc_decide._model.evaluate.batch import Points
from pymc_decide._model.fitted import FittedModel
from pymc_decide._typing import Names
from pymc_decide.asymptotics.comparison import verdicts
from pymc_decide.asymptotics.comparison.costs import FEWEST_DRAWS, Estimate, draws_for
from pymc_decide.asymptotics.comparison.distances import Sample
from pymc_decide.asymptotics.comparison.ranges import mass_outside
from pymc_decide.errors import InputError, LabelError
from pymc_decide.losses.base import Loss


def chosen_names(normal: Gaussian, var_names: Names | None, loss: object) -> list[str]:
    """The parameters by default; effects and Deterministics only by name."""
    parameters = normal.parameters
    if var_names is None and isinstance(loss, Mapping):
        var_names = list(loss)
    known = [*parameters.names, *parameters.integrated, *normal.deterministics]
    asked = () if var_names is None else as_names(var_names)
    unknown = [name for name in asked if name not in known and str(name)[1:] not in known]
    pool = [name for name in known if name in parameters.names or name in asked]
    kept = [name for name in asked if name in pool or str(name)[1:] in pool]
    names = [] if unknown else select_names(pool, kept if kept or var_names == [] else None, None)
    if not names:
        raise LabelError(
            f"`var_names` must select some of the free variables and Deterministics {listed(known)}"
            f", but it has {listed(unknown or asked)}."
        )
    return [name for name in known if name in names]


def values_of(normal: Gaussian, points: Points, names: list[str]) -> dict[str, np.ndarray]:
    """Free variables and Deterministics on the natural scale."""
    derived = normal.parameters.density.evaluate(points, [n for n in names if n not in points])
    return {name: np.asarray({**points, **derived}[name], float) for name in names}


@dataclass(frozen=True)
class Simulated:
    """A variable's ``draws`` under the approximation, less those at which it is not defined.

    ``varies`` marks the elements that are not constant, and ``rows`` describes those.
    """

    draws: np.ndarray
    varies: np.ndarray
    rows: pd.DataFrame

    @classmethod
    def of(cls, normal: Gaussian, name: str, draws: np.ndarray, posterior: np.ndarray) -> Self:
        flat = draws.reshape(len(draws), -1)
        defined = np.isfinite(flat)
        if (valid := defined.all(axis=1)).mean() < 0.1:
            raise InputError(
                f"{name!r} is NaN or infinite at nearly all draws of the approximation. Use one "
                "with space='unconstrained', or leave the variable out."
            )
        mean, sd = flat[valid].mean(axis=0), flat[valid].std(axis=0)
        sd = np.fmax(sd, 1e-9 * np.ptp(posterior, axis=0).ravel())
        varies = sd > 1e-12 * np.abs(mean)
        labels = row_labels(name, labelled(normal.parameters.model, name, draws[0]))
        rows = pd.DataFrame({"mean": mean, "sd": sd, "outside": 1 - defined.mean(axis=0)}, labels)
        return cls(draws[valid], varies, rows[varies])

    def columns(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(values), -1)[:, self.varies]


def _simulate(
    normal: Gaussian, names: list[str], posterior: Points, rng: np.random.Generator
) -> dict[str, Simulated]:
    count = draws_for(normal.values_per_draw) if normal.is_quick else FEWEST_DRAWS
    points = normal.points(rng.standard_normal((normal.checked_count(count), normal.size)))
    ours, theirs = values_of(normal, points, names), values_of(normal, posterior, names)
    return {name: Simulated.of(normal, name, ours[name], theirs[name]) for name in names}


class Rows:
    """The elements of the variables ``names``, in order; ``losses`` has one for each, or none.

    Parameters are compared on the normal's scale, and other quantities by sampling it. For those,
    ``others`` holds its draws by row, in its sds.
    """

    def __init__(
        self,
        normal: Gaussian,
        names: list[str],
        losses: Mapping[Hashable, Loss],
        posterior: Points,
        rng: np.random.Generator,
    ) -> None:
        self._normal, self._names, owners = normal, names, normal.layout.owners
        transforms = normal.parameters.transforms
        # A loss prices natural values.
        off_scale = [n for n in losses if not normal.is_natural and transforms.get(str(n))]
        sampled = [name for name in names if name not in transforms or name in off_scale]
        self._simulated = simulated = _simulate(normal, sampled, posterior, rng) if sampled else {}
        draws = {name: variable.draws for name, variable in simulated.items()}
        self._estimates = [Estimate.of(normal, n, losses[n], draws.get(n)) for n in names if losses]
        # Elements that a constraint holds fixed, as in a correlation factor, have no sd.
        self._joint = np.isin(owners, names) & (normal.sd > 0)
        columns = {"mean": normal.mean, "sd": normal.sd, "outside": mass_outside(normal)}
        exact = pd.DataFrame(columns, normal.layout.labels)
        self._own = {name: self._joint & (owners == name) for name in names}
        parts: list[pd.DataFrame] = []
        self.others: dict[int, np.ndarray] = {}
        for name in names:
            if (found := simulated.get(name)) is not None:
                mean, sd = found.rows[["mean", "sd"]].to_numpy().T
                z = (found.columns(found.draws) - mean) / sd
                self.others |= enumerate(z.T, sum(map(len, parts)))
            parts.append(exact[self._own[name]] if found is None else found.rows)
        self._rows = pd.concat(parts).rename_axis("parameter")
        if self._rows.empty:
            raise InputError(f"{listed(names)} never change, so there is nothing to compare.")

    def compare(self, fitted: FittedModel) -> tuple[pd.DataFrame, pd.DataFrame, str, Sample]:
        """The two tables and the verdict for one scenario, and its draws in the normal's sds."""
        normal, draws, labels = self._normal, fitted.draws, self._rows.index
        flat = normal.from_natural(fitted.points)
        natural = values_of(normal, fitted.points, self._names)
        values = np.hstack(
            [
                self._simulated[name].columns(natural[name])
                if name in self._simulated
                else flat[:, own]
                for name, own in self._own.items()
            ]
        )
        broken = [*labels[~np.isfinite(values).all(axis=0)]]
        joint_labels = pd.Index(normal.layout.labels)[self._joint]
        if broken := broken or [*joint_labels[~np.isfinite(flat[:, self._joint]).all(axis=0)]]:
            raise InputError(
                f"Some draws of {listed(broken)} are NaN or infinite on the scale of the "
                "approximation. Mend the draws, or use space='natural' if they touch a bound."
            )
        dims = (*draws.sample_dims, "parameter")
        array = xr.DataArray(values.reshape(*draws.weights.shape, -1), {"parameter": labels}, dims)
        moments = draws.mean(array.rename("the parameter")).to_dataframe()

        def standard(values: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> Sample:
            return Sample(np.ascontiguousarray(((values - mean) / sd).T), draws.weighting)

        z = standard(values, *self._rows[["mean", "sd"]].to_numpy().T)
        table = verdicts.marginal_table(z, moments, self._rows, self.others)
        mean, sd, loadings = (x[self._joint] for x in (normal.mean, normal.sd, normal.loadings))
        white = standard(flat[:, self._joint], mean, sd) if self._simulated else z
        joint = verdicts.joint_table(
            white, loadings / sd[:, None], joint_labels, table["ess"].median()
        )
        if self._estimates:
            costs = [e.cost(draws, natural[e.name])[self._varies(e.name)] for e in self._estimates]
            table = table.join(pd.concat(costs).set_axis(table.index))
        verdict = verdicts.overall([*table["verdict"], *joint["verdict"]])
        table = draws.on_unreliable.mark_table(table, moments.get("reliable"))
        if moments["mean"].isna().any():
            verdict, masked = verdicts.UNRELIABLE, moments["mean"].isna()
            table.loc[masked, table.select_dtypes(float).columns] = np.nan
            table.loc[masked, ["verdict", "fails"]] = verdict, ""
            joint = joint.iloc[:0]
        return table, joint, verdict, z

    def _varies(self, name: str) -> np.ndarray:
        if name in self._simulated:
            return self._simulated[name].varies
        return self._joint[self._normal.layout.owners == name]
