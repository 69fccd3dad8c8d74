"""The questions that each model of the gallery is asked, and the check of each answer."""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import pymc_decide as pmd
from tests.gallery.example import DRAWS
from tests.gallery.oracle import Parameters, posterior

STANDARD_ERRORS = 5  # the gallery compares some thousands of numbers
LARGEST_MCSE = 0.15  # in sds, or as a share of a density: beyond it, agreement would say little
ROUNDING = 1e-5  # the error that stands in for an MCSE where both sides use the same draws
NEW_PRIOR, POWERS, SETTINGS = (0.8, 0.5), {"prior": 2.0, "likelihood": 0.6}, (0.2, 1.5)
QUIET = {"progressbar": False}
SEEDED = {"random_seed": 1, **QUIET}


class WrongNumberError(Exception):
    pass


def agree(what, ours, mcse, reference, error):
    ours, mcse, reference, error = map(np.ravel, (ours, mcse, reference, error))
    if ours.shape != reference.shape:
        raise WrongNumberError(f"{what} has {ours.size} values, not {reference.size}")
    gap = abs(ours - reference) / (np.hypot(mcse, error) + 1e-9)
    if not (gap < STANDARD_ERRORS).all() or not np.isfinite(mcse).all():
        at = np.argmax(np.nan_to_num(gap, nan=np.inf))
        raise WrongNumberError(
            f"{what}[{at}] is {ours[at]:.4g} ± {mcse[at]:.2g}, "
            f"not {reference[at]:.4g} ± {error[at]:.2g}"
        )


def agree_in_mean(what, trace, reference, values, **options):
    table = pmd.summary(trace, **options)
    if (table["mcse"] > LARGEST_MCSE * np.sqrt(table["expected_loss"])).any():
        raise WrongNumberError(f"{what} is too noisy to be checked")
    agree(what, table["estimate"], table["mcse"], *reference.mean(values))


def agree_exactly(what, ours, reference, rounding=ROUNDING):
    zero = np.zeros(np.size(ours))
    agree(what, ours, zero + rounding, reference, zero)


def parameters_of(draws):
    """A posterior group, for the NumPy model."""
    given = {name: x.values.reshape(-1, *x.shape[2:]) for name, x in draws.data_vars.items()}
    return Parameters(DRAWS, given=given)


def with_rows(example, rows):
    """The reference's outcome in the fitted rows followed by these, and the columns of all."""
    d = example.columns(pd.concat([example.rows, rows]), example.size)
    return example.numpy(example.reference.parameters(example.rng), d), d


def predict(example, rows=None):
    """The mean of each row's outcome, and its mean absolute deviation."""
    options = {"model": example.model} if rows is None else example.at(rows)
    result = pmd.predict(example.trace, **options, **SEEDED)
    ours = result["posterior_predictive" if rows is None else "predictions"]["y"].astype(float)
    outcome, d = with_rows(example, example.rows[:0] if rows is None else rows)
    drawn = outcome.draw(d.y, d.seen, example.rng)[:, 0 if rows is None else example.size :]
    agree_in_mean("y", ours, example.reference, drawn)
    centre = example.reference.mean(drawn)[0]
    agree_in_mean("|y − mean|", abs(ours - centre), example.reference, abs(drawn - centre))


def density(example, rows, joint):
    options = example.at(rows, outcome=True) | ({"joint": True} if joint else {})
    ours = pmd.predictive_density(example.trace, "y", None, **options, **SEEDED)
    outcome, d = with_rows(example, rows)
    scored = [~d.seen] if joint else np.eye(len(d.y), dtype=bool)[example.size :]

    def terms(outcome):
        fitted = outcome.logp(d.y, d.seen)
        return np.exp([outcome.logp(d.y, d.seen | new) - fitted for new in scored]).T

    if (ours["mcse"] > LARGEST_MCSE * ours).any():
        raise WrongNumberError("the density is too noisy to be checked")
    agree("density", ours, ours["mcse"], *example.reference.mean(terms(outcome)))
    if not options.get("new_levels"):  # nothing is drawn, so the trace fixes the answer
        on_trace = terms(example.numpy(parameters_of(example.trace["posterior"]), d))
        agree_exactly("log density", np.log(ours), np.log(on_trace.mean(0)))


def same_posterior(example, changed, log_factor):
    """Each parameter's mean and mean absolute deviation, against a fit of the changed model.

    A mild change can hide in the Monte Carlo error, so unmoved draws must also have NumPy's ratios.
    """
    reference = posterior(log_factor, DRAWS, example.rng)
    log_factor(p := reference.parameters(example.rng))
    for name, values in p.values.items():
        agree_in_mean(name, changed, reference, values, var_names=[name])
        ours, centre = changed.groups["posterior"][name], reference.mean(values)[0]
        spread = pmd.reweight(abs(ours - centre.reshape(ours.shape[2:])), changed.log_ratios)
        agree_in_mean(f"|{name} − mean|", spread, reference, abs(values - centre))
    if changed.method.startswith("PSIS"):
        d = example.columns(example.rows, example.size)
        before = example.log_likelihood(parameters_of(example.trace["posterior"]), d)
        ratios = log_factor(parameters_of(changed.groups["posterior"])) - before
        ours = changed.log_ratios.values.ravel()
        agree_exactly("log ratio", ours - ours.mean(), ratios - ratios.mean())


def other_prior(example):
    d, name = example.columns(example.rows, example.size), example.slope

    def log_factor(p):
        likelihood = example.log_likelihood(p, d)
        return (
            likelihood + stats.norm.logpdf(p.values[name].ravel(), *NEW_PRIOR) - p.log_prior([name])
        )

    priors = {name: pm.Normal.dist(*NEW_PRIOR)}
    changed = pmd.what_if(example.trace, example.model, priors=priors, **SEEDED)
    same_posterior(example, changed, log_factor)


def add(example, rows):
    changed = pmd.what_if(example.trace, example.model, **example.add(rows), **SEEDED)
    d = example.columns(every := pd.concat([example.rows, rows]), len(every))
    same_posterior(example, changed, lambda p: example.log_likelihood(p, d))


def drop(example, by_group):
    rows = example.rows
    kept = rows.g != 1 if by_group else ~rows.t.isin([1, 4, example.size - 1])
    labels = {example.group_dim: ["B"]} if by_group else {example.dim: rows.index[~kept]}
    changed = pmd.what_if(example.trace, example.model, drop=labels, **SEEDED)
    d = example.columns(rows, kept)
    same_posterior(example, changed, lambda p: example.log_likelihood(p, d))


def power_scale(example, component):
    d, power = example.columns(example.rows, example.size), POWERS[component]

    def log_factor(p):
        likelihood = example.log_likelihood(p, d)
        top = [name for name in p.values if name not in example.lower]
        return likelihood + (power - 1) * (p.log_prior(top) if component == "prior" else likelihood)

    changed = pmd.power_scale(example.trace, power, example.model, component=component, **QUIET)
    same_posterior(example, changed, log_factor)


def normal_approximation(example, at):
    """In units of the stated sds, NumPy's log density has no slope there, and a curvature of 1."""
    found = pmd.normal_approximation(example.model, at=at, **QUIET)
    names = list(dict.fromkeys(label.partition("[")[0] for label in found.cov.index))
    variances, directions = np.linalg.eigh(found.cov.to_numpy())
    spans = variances > 1e-12 * variances.max()
    steps, h = (directions[:, spans] * np.sqrt(variances[spans])).T, 1e-3
    if len(steps) != sum(z[0].size for z in example.reference.normals.values()):
        raise WrongNumberError(f"the covariance has rank {len(steps)}")

    def log_density(offsets):
        flat = h * offsets.reshape(-1, offsets.shape[-1])
        parts = np.split(flat, np.cumsum([found.mean[name].size for name in names])[:-1], axis=1)
        given = {
            name: found.mean[name].values + part.reshape(-1, *found.mean[name].shape)
            for name, part in zip(names, parts, strict=True)
        }
        p = Parameters(len(flat), given=given)
        total = example.log_likelihood(p, example.columns(example.rows, example.size))
        return (total + (p.log_prior() if at == "map" else 0)).reshape(offsets.shape[:-1])

    slope = (log_density(steps) - log_density(-steps)) / (2 * h)
    corners = [(i, j) for i in (1, -1) for j in (1, -1)]
    curvature = sum(i * j * log_density(i * steps[:, None] + j * steps) for i, j in corners)
    agree_exactly("slope", slope, np.zeros(len(steps)), 1e-3)
    agree_exactly("curvature", -curvature / (4 * h**2), np.eye(len(steps)), 1e-3)


def control(example):
    """The expected mean outcome with x set in every row."""
    table = pmd.decide(
        example.trace,
        actions=list(SETTINGS),
        utility=lambda draws, _: draws["y"].mean(example.dim),
        model=example.model,
        control=example.control,
        **SEEDED,
    ).table
    for x in SETTINGS:
        outcome, d = with_rows(example, example.rows.assign(x=x))
        drawn = outcome.draw(d.y, d.seen, example.rng)[:, example.size :].mean(1)
        ours = table.loc[x]
        agree(f"utility at {x}", ours.iloc[0], ours["mcse"], *example.reference.mean(drawn))


QUESTIONS = {
    "fitted rows": predict,
    "new rows": lambda example: predict(example, example.later),
    "new group": lambda example: predict(example, example.new_group),
    "held-out rows": lambda example: density(example, example.later, joint=False),
    "joint density": lambda example: density(example, example.later, joint=True),
    "held-out group": lambda example: density(example, example.new_group, joint=True),
    "priors": other_prior,
    "add": lambda example: add(example, example.later),
    "add group": lambda example: add(example, example.new_group),
    "drop": partial(drop, by_group=False),
    "drop group": partial(drop, by_group=True),
    "scale prior": partial(power_scale, component="prior"),
    "scale likelihood": partial(power_scale, component="likelihood"),
    "Laplace": partial(normal_approximation, at="map"),
    "MLE": partial(normal_approximation, at="mle"),
    "control": control,
}


def questions_for(example):
    """All but those about what the model lacks: groups, an input, or an MLE without latents."""
    lacking = [name for name in QUESTIONS if "group" in name and not example.grouped]
    lacking += ["control"] * (example.control is None) + ["MLE"] * bool(example.lower)
    return [name for name in QUESTIONS if name not in lacking]
