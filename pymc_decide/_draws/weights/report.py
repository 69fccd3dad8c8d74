"""How far weights can be trusted, in plain words."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from pymc_decide._display.report import Report
from pymc_decide._draws.layout import chain_labels
from pymc_decide._draws.weights.diagnostics import Weights
from pymc_decide._kernels.weighting import Weighting

_COLUMNS = ["ess", "ess_mcmc", "pareto_k", "reliable"]
_STYLE = {
    "formatters": {
        "ess": "{:,.0f}".format,
        "ess_mcmc": "{:,.0f}".format,
        "pareto_k": "{:.2f}".format,
    },
    "max_rows": 20,
    "na_rep": "no tail",
}


def weights_report(weights: Weights, groups: Iterable[str]) -> Report:
    method = weights.provenance.method
    title = f"WeightedTrace of {weights.size:,} draws by {method} ({', '.join(groups)})"
    columns = {name: weights.table[name].values.ravel() for name in _COLUMNS}
    table = pd.DataFrame(columns, weights.scenario_index if weights.scenario_dims else [""])
    new = [f"New to the model: {levels}." for levels in weights.provenance.new_levels]
    return Report(title, [table, *_verdict(weights), *new], _STYLE)


def _verdict(weights: Weights) -> list[str]:
    table = weights.table
    failed, count = int((~table["reliable"]).sum()), table["reliable"].size
    if failed:
        where = f" in {failed:,} of {count:,} scenarios" if weights.scenario_dims else ""
        consequence = weights.settings.on_unreliable.consequence
        return [
            f"The weights are NOT reliable{where}. {consequence}",
            *([] if weights.scenario_dims else weights.faults()),
            weights.provenance.advice,
        ]
    worth = table["ess_mcmc"].values.ravel()
    chains = len(chain_labels(table, weights.settings.sample_dims))
    rows = table["weights"].values.reshape(count, -1)
    errors = [Weighting.of(row, chains).inflation for row in rows] / np.sqrt(worth)
    everywhere, at_least = (" in every scenario", "at least") if count > 1 else ("", "about")
    return [
        f"The weights are reliable{everywhere}: the draws are worth {at_least} {worth.min():,.0f} "
        "independent draws from the target.",
        f"Allowing for the tail, a mean is good to about {errors.max():.1%} of a posterior sd.",
    ]
