"""Bias and coverage of `evppi` and `evsi`, on problems whose answers are known.

Run with ``python -m benchmarks.information_accuracy [RUNS]``.
"""

import sys

import numpy as np
import xarray as xr
from scipy import integrate, signal, stats

import pymc_decide as pmd

DIMS = ("chain", "draw")
ROOT = 1 / np.sqrt(2 * np.pi)
HALF = np.sqrt(2 / np.pi)


def normal_draws(rng, rho=0.0, names="abcdefghij"):
    """Independent standard normal parameters, in 4 chains of 1,000 with autocorrelation rho."""
    noise = rng.normal(size=(len(names), 4, 1200))
    series = signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise)[..., 200:]
    return xr.Dataset({name: (DIMS, z) for name, z in zip(names, series, strict=True)})


def option(mean, sd):
    """The value of seeing a normal gain before taking or leaving it."""
    z = abs(mean) / sd
    return sd * (stats.norm.pdf(z) - z * stats.norm.sf(z))


def switch_value(gain):
    """The same for a gain that is a function of one standard normal."""
    z = np.linspace(-8, 8, 160_001)
    terms = gain(z) * stats.norm.pdf(z)
    return integrate.trapezoid(np.maximum(terms, 0), z) - max(integrate.trapezoid(terms, z), 0)


def launch(trace, gain):
    return pmd.decide(trace, actions=[0, 1], utility=lambda d, go: go * gain(d))


def learn(gain, parameters, prepare=lambda trace: trace, rho=0.0):
    def run(rng):
        return pmd.evppi(launch(prepare(normal_draws(rng, rho)), gain), parameters)

    return run


def quantity(loss, actions, parameters):
    def run(rng):
        return pmd.evppi(pmd.decide(normal_draws(rng), actions=actions, loss=loss), parameters)

    return run


def study(n, rho=0.0):
    def mean(draws, n, rng):
        return draws.a.copy(data=rng.normal(draws.a, 3 / np.sqrt(n)))

    def run(rng):
        decision = launch(normal_draws(rng, rho), lambda d: d.a + d.b - 0.3)
        return pmd.evsi(decision, mean, n, random_seed=rng)

    return run, option(0.3, np.sqrt(n / (n + 9)))


def repeated(trace):
    """As from a Metropolis sampler that accepts one proposal in ten."""
    return trace.isel(draw=np.arange(1000) // 10 * 10)


def with_class(trace):
    return trace.assign(k=(trace.a.dims, (stats.norm.cdf(trace.a) * 12).astype(int)))


def class_gain(d):
    return d.k * 5 % 12 / 4 - 1.5 + d.b


def linex(d, action):
    miss = 1.5 * (action - d.a - d.b / 2)
    return np.exp(miss) - miss - 1


def newsvendor(d, order):
    return np.maximum(3 * (d.a + d.b / 2 - order), order - d.a - d.b / 2)


def brier(d, chance):
    return (chance - (d.a + 2 * d.b > 0)) ** 2


def arms(rng):
    trace = xr.Dataset({"mu": ((*DIMS, "arm"), rng.normal(size=(4, 1000, 8)))})
    noisy = trace.assign(gain=trace.mu + rng.normal(size=(4, 1000, 8)))
    return pmd.evppi(pmd.decide(noisy, actions="arm", utility="gain"), "mu")


VENDOR = 4 * stats.norm.pdf(stats.norm.ppf(0.75))
LINE = pmd.Real(-20, 20)
CASES = {
    "Linear gain": (learn(lambda d: d.a + 2 * d.b - 0.5, "a"), option(0.5, 1)),
    "Faint effect": (learn(lambda d: d.a / 20 + d.b - 0.05, "a"), option(0.05, 0.05)),
    "Irrelevant, actions tied": (learn(lambda d: d.a, "b"), 0),
    "Five irrelevant, actions tied": (learn(lambda d: d.a, tuple("bcdef")), 0),
    "Five irrelevant, each draw repeated 10 times": (
        learn(lambda d: d.a, tuple("bcdef"), repeated),
        0,
    ),
    "Autocorrelation 0.9": (learn(lambda d: d.a + d.b - 0.5, "a", rho=0.9), option(0.5, 1)),
    "Reweighted": (
        learn(lambda d: d.a + d.b, "a", lambda trace: pmd.reweight(trace, 0.7 * trace.a)),
        option(0.7, 1),
    ),
    "Product of two": (learn(lambda d: d.a * d.b + d.c, ("a", "b")), HALF**2 / 2),
    "Product of three among ten": (
        learn(lambda d: d.a * d.b * d.c, tuple("abcdefghij")),
        HALF**3 / 2,
    ),
    "Sum of five": (
        learn(lambda d: d.a + d.b + d.c + d.d + d.e + 3 * d.f - 1, tuple("abcde")),
        option(1, np.sqrt(5)),
    ),
    "Waves": (
        learn(lambda d: np.sin(5 * d.a) + d.b - 0.2, "a"),
        switch_value(lambda z: np.sin(5 * z) - 0.2),
    ),
    "Wave along a sum of five": (
        learn(lambda d: np.sin(d.a + d.b + d.c + d.d + d.e) - 0.2, tuple("abcde")),
        switch_value(lambda z: np.sin(np.sqrt(5) * z) - 0.2),
    ),
    "Rare jackpot": (learn(lambda d: 30 * (d.a > 2) - 1 + d.b, "a"), 29 * stats.norm.sf(2)),
    "Rare ruin": (
        learn(lambda d: 1 - 1e6 * (d.a > 2) + d.b, "a"),
        stats.norm.cdf(2),
    ),
    "Lognormal gain": (
        learn(lambda d: np.exp(1.5 * d.a + d.b / 2) - 5, "a"),
        switch_value(lambda z: np.exp(1.5 * z + 0.125) - 5),
    ),
    "Lognormal gain of five": (
        learn(lambda d: np.exp(0.7 * (d.a + d.b + d.c + d.d + d.e)) - 2, tuple("abcde")),
        switch_value(lambda z: np.exp(0.7 * np.sqrt(5) * z) - 2),
    ),
    "Twelve unordered classes": (
        learn(class_gain, "k", with_class),
        np.maximum(np.arange(12) / 4 - 1.5, 0).mean(),
    ),
    "Best of eight arms": (arms, stats.order_statistic(stats.Normal(), r=8, n=8).mean()),
    "Quantity, quadratic loss": (quantity(lambda d, x: (x - d.a - d.b) ** 2, LINE, "a"), 1),
    "Quantity, linear loss": (quantity(newsvendor, LINE, "a"), VENDOR * (np.sqrt(1.25) - 0.5)),
    "Quantity, linear loss, all learnt": (
        quantity(newsvendor, LINE, ("a", "b")),
        VENDOR * np.sqrt(1.25),
    ),
    "Quantity, linear loss, nearly all learnt": (
        quantity(lambda d, x: newsvendor(d, x - d.c / 10), LINE, ("a", "b")),
        VENDOR * (np.sqrt(1.26) - 0.1),
    ),
    "Quantity, LINEX loss": (quantity(linex, LINE, "a"), 1.5**2 / 2),
    "Probability of an event": (quantity(brier, pmd.Real(0, 1), "a"), np.arcsin(0.2) / 2 / np.pi),
    "Study of 1": study(1),
    "Study of 30": study(30),
    "Study of 30, autocorrelation 0.9": study(30, 0.9),
    "Study of 1,000,000": study(10**6),
}


def main(runs=100):
    rng = np.random.default_rng(8)
    print("| Case | Exact | Mean estimate | Its sd | Median MCSE | Within 2 MCSE | Infinite MCSE |")
    print("|---|---|---|---|---|---|---|")
    for name, (run, exact) in CASES.items():
        rows = [run(rng).iloc[0, :2] for _ in range(runs)]
        value, mcse = np.array(rows, dtype=float).T
        covered = np.mean(np.abs(value - exact) <= 2 * mcse)
        print(
            f"| {name} | {exact:.3f} | {value.mean():.3f} | {value.std(ddof=1):.3f} "
            f"| {np.median(mcse):.3f} | {covered:.0%} | {np.isinf(mcse).mean():.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
