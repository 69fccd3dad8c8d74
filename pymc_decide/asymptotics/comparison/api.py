"""Is the normal approximation good enough here, and if not, where does it fail?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import ndtri

from pymc_decide._display.messages import listed
from pymc_decide._display.report import Printable, Report
from pymc_decide._draws.seeds import generator
from pymc_decide._draws.weights.trace import TraceLike
from pymc_decide._kernels.estimators.quantiles import quantile
from pymc_decide._model.density.unconstrained import FlatDraws
from pymc_decide._model.dims import labelled
from pymc_decide._model.evaluate.batch import take
from pymc_decide._model.fitted import FittedModel, known_model
from pymc_decide._typing import Dims, Names, PlainTrace, Potentials, RandomSeed
from pymc_decide.asymptotics.api import NormalApproximation, normal_approximation
from pymc_decide.asymptotics.comparison import verdicts
from pymc_decide.asymptotics.comparison.distances import Sample
from pymc_decide.asymptotics.comparison.rows import Rows, chosen_names
from pymc_decide.losses.choosing import LossLike, losses_by_variable

CANDIDATE_STARTS = 32  # the heaviest draws, of which the most probable starts the search
_CLOSE = {verdicts.CLOSE: True, verdicts.NOT_CLOSE: False}


@dataclass(frozen=True, eq=False, repr=False)
class NormalComparison(Printable):
    """How a posterior differs from a normal approximation, from :func:`compare_normal`.

    Attributes
    ----------
    table : DataFrame
        One row for each parameter: ``posterior_mean`` and its ``mcse``, ``normal_mean``, both sds
        (``posterior_sd``, ``normal_sd``); ``shift``, normal less posterior mean, in posterior sds;
        ``sd_ratio``, the normal's sd over the posterior's; ``cdf_gap``, the largest gap between
        the CDFs, and ``cdf_gap_noise``, which Monte Carlo noise alone stays under 95% of the time;
        ``coverage``, the posterior mass in the normal's 95% interval; ``outside``, the normal's
        mass outside the support; ``ess``; the ``verdict``, and the measures on which it ``fails``.
        With a loss: ``posterior_estimate``, ``normal_estimate``, ``extra_loss`` and
        ``extra_loss_mcse``.
    joint : DataFrame
        ``sd_ratio`` in the direction in which it is furthest from 1, which shows wrong
        correlations, and ``bend``, which shows a curved ridge. Empty for a single parameter.
    verdict : {"close", "not close", "too few draws", "unreliable weights"}
        A Series by scenario if the weights have scenarios, as the tables' indexes then do.
    approximation : NormalApproximation
    """

    table: pd.DataFrame
    joint: pd.DataFrame
    verdict: str | pd.Series
    approximation: NormalApproximation
    _samples: list[Sample]
    _simulated: dict[int, np.ndarray]
    _advice: str

    @property
    def close(self) -> bool | pd.Series | None:
        """Whether every effect is within its limit; None if there are too few draws to tell."""
        if isinstance(self.verdict, str):
            return _CLOSE.get(self.verdict)
        close = [_CLOSE.get(verdict) for verdict in self.verdict]
        return pd.Series(close, self.verdict.index, dtype="boolean", name="close")

    def curves(self, row: int) -> xr.Dataset:
        """Both densities by ``value``, and both sets of quantiles by ``level``, for a table row."""
        scenario, column = divmod(row, len(self._samples[0].values))
        z, weights = self._samples[scenario].values[column], self._samples[scenario].weights
        mean, sd = self.table[["normal_mean", "normal_sd"]].iloc[row]
        levels = np.r_[0.002, 0.005, np.arange(1, 100) / 100, 0.995, 0.998]
        quantiles = np.array([quantile(z[None], weights, level)[0] for level in levels])
        masses, edges = np.histogram(z, 40, (quantiles[0], quantiles[-1]), weights=weights)
        grid, theirs = np.linspace(-4, 4, 201), ndtri(levels)
        density = np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi)
        if (others := self._simulated.get(column)) is not None:
            theirs = np.quantile(others, levels)
            counts, cuts = np.histogram(others, 40, (theirs[0], theirs[-1]))
            grid, density = (cuts[1:] + cuts[:-1]) / 2, counts / len(others) / np.diff(cuts)
        return xr.Dataset(
            {
                "posterior_density": ("bin", masses / np.diff(edges) / sd),
                "bin_edges": ("edge", mean + sd * edges),
                "normal_density": ("value", density / sd),
                "posterior_quantile": ("level", mean + sd * quantiles),
                "normal_quantile": ("level", mean + sd * theirs),
            },
            coords={"value": mean + sd * grid, "level": levels},
        )

    def _headline(self) -> str:
        normal = f"the normal approximation ({self.approximation.description})"
        if not isinstance(self.verdict, str):
            tally = ", ".join(f"{n} {name}" for name, n in self.verdict.value_counts().items())
            return f"The posteriors of {len(self.verdict)} scenarios against {normal}: {tally}."
        if self.verdict == verdicts.CLOSE:
            return f"The posterior is close to {normal}."
        if self.verdict == verdicts.UNRELIABLE:
            return f"The weights are too unreliable for a comparison with {normal}."
        grades = pd.concat([self.table["verdict"], self.joint["verdict"].add_prefix("joint ")])
        where = grades.index[grades == self.verdict]
        if self.verdict == verdicts.NOT_CLOSE:
            return f"The posterior is not close to {normal}: see {listed(where)}."
        return (
            f"There are too few effective draws to tell whether the posterior is close to {normal} "
            f"in {listed(where)}. {self._advice}"
        )

    def _report(self) -> Report:
        joint = ["", self.joint] if len(self.joint) else []
        return Report(self._headline(), [self.table, *joint])


def compare_normal(
    trace: TraceLike,
    approximation: "NormalApproximation | pm.Approximation | PlainTrace | None" = None,
    *,
    model: pm.Model | None = None,
    var_names: Names | None = None,
    loss: LossLike | None = None,
    potentials: Potentials | None = None,
    sample_dims: Dims | None = None,
    random_seed: RandomSeed = None,
) -> NormalComparison:
    """Measure how far a posterior is from its normal approximation, and judge by effect size.

    It is close if, for each parameter, the means are within 0.25 posterior sds, the sds within a
    factor of 1.15 and the CDFs within 0.1, the normal's 95% interval holds at least 90% of the
    posterior, and at most 2.5% of the normal is outside the support; and if jointly the sds are
    within a factor of 1.25 in every direction and the bend is at most 0.3. Monte Carlo noise is
    allowed for, so that neither more draws nor more parameters make a good approximation fail.

    Parameters
    ----------
    trace : trace
        Plain or weighted, with draws of every free variable.
    approximation : NormalApproximation, or the result of ``pm.fit`` or ``fit_laplace``, optional
        By default ``normal_approximation(model)``, with the search started among the draws.
    model : pymc.Model or bambi.Model, optional
        Needed without ``approximation``, and for pymc-extras' ``fit_laplace``; by default the
        model of a weighted trace, or the one in context.
    var_names : str or list of str, optional
        The variables to compare; a leading "~" leaves one out. By default the free variables
        that are not integrated. Others, and Deterministics, are compared by sampling the
        approximation.
    loss : str, Loss, callable or dict, optional
        As in `point_estimate`. It adds ``extra_loss``: the posterior expected loss of the
        approximation's best estimate, less that of the posterior's own. A loss prices natural
        values, so a row such as ``sigma_log__`` then gives way to ``sigma``.
    potentials : dict, optional
        "prior" or "likelihood" for each Potential, for the default approximation.
    sample_dims : str or sequence of str, optional
        By default ``chain`` and ``draw``, or ``sample``.
    random_seed : int or Generator, optional
        For what is compared by sampling.

    Returns
    -------
    NormalComparison

    Raises
    ------
    ModelMismatchError
        If the sampler's log density, or the data in the trace, are not those of the model.
    IrregularOptimumError
        If there is no default approximation; see :func:`normal_approximation`.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc as pm
    >>> import pymc_decide as pmd
    >>> import xarray as xr
    >>> with pm.Model() as model:
    ...     p = pm.Uniform("p")
    ...     y = pm.Binomial("y", n=12, p=p, observed=1)
    >>> draws = np.random.default_rng(1).beta(2, 12, (4, 1000))
    >>> comparison = pmd.compare_normal(xr.Dataset({"p": (("chain", "draw"), draws)}), model=model)
    >>> comparison.close
    False
    >>> print(comparison.table.loc["p", "outside"].round(3))
    0.148
    """
    if approximation is not None:
        approximation = NormalApproximation._of(approximation, known_model(trace, model))
    if approximation is None or model is not None:
        (fitted := FittedModel.of(trace, model, sample_dims=sample_dims).as_sampled()).verify()
    if approximation is None:
        start = _typical_draw(next(fitted.scenarios()))
        approximation = normal_approximation(fitted.model, potentials=potentials, initvals=start)
    else:
        own_model = approximation._normal.parameters.model
        (fitted := FittedModel.of(trace, own_model, sample_dims=sample_dims)).verify()
    normal, draws = approximation._normal, fitted.draws
    names = chosen_names(normal, var_names, loss)
    losses = {} if loss is None else losses_by_variable(loss, names)
    with np.errstate(all="ignore"):
        rows = Rows(normal, names, losses, next(fitted.scenarios()).points, generator(random_seed))
        parts = list(map(rows.compare, fitted.scenarios()))
    tables, joints, grades, samples = map(list, zip(*parts, strict=True))
    table, joint = draws.stack_tables(tables), draws.stack_tables(joints)
    verdict, advice = grades[0], "Sample for longer."
    if draws.scenario_dims:
        verdict = pd.Series(grades, draws.reliable.to_series().index)
    elif verdict == verdicts.UNCLEAR:
        advice = draws.disagreement(samples[0].values[table["ess"].argmin()]) or advice
    return NormalComparison(table, joint, verdict, approximation, samples, rows.others, advice)


def _typical_draw(fitted: FittedModel) -> dict[str, xr.DataArray]:
    """A start in the mode that the sampler found, which matters where labels can switch."""
    model, density = fitted.model, fitted.density
    index = np.argsort(-fitted.draws.flat_weights, kind="stable")[:CANDIDATE_STARTS]
    points = density.space.snap(take(fitted.verified_points, index))
    finite = np.isfinite(FlatDraws(density.space, points).values).all(axis=1)
    if not finite.any():
        return {}
    best = np.flatnonzero(finite)[np.argmax(density.total(points)[finite])]
    return {name: labelled(model, name, values[best]) for name, values in points.items()}
