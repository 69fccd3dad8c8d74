"""Whether, and how, each new input reaches the variables that are asked for.

Parameters keep their draws, so an input acts only along paths that pass through none of them.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pymc as pm
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.pad import Pad

from pymc_decide._display.messages import listed
from pymc_decide._model.axes.coupling import USE_CONDITIONAL, refusal
from pymc_decide._model.axes.inference import Axes, source_of
from pymc_decide._model.axes.rules import CUSTOM, RANDOM, Mixing
from pymc_decide._model.dims import is_imputed
from pymc_decide._model.evaluate.constants import held, is_array
from pymc_decide._model.new_data.change import NewData
from pymc_decide._model.new_data.processes import Process
from pymc_decide.errors import InputError, UnsupportedModelError


def check_reach(
    new: NewData,
    wanted: Sequence[Variable],
    redrawn: Collection[Variable],
    processes: Collection[Process],
    covariates: Collection[Variable] = (),
) -> None:
    """Refuse an input that would have no effect, or only part of its effect.

    ``redrawn`` are free variables that have no draws, and so follow their priors.
    ``processes`` follow their mean and covariance by their conditional.
    ``covariates`` are outcomes that are given other values in fitted rows.
    """
    axes, model = new.axes, new.axes.model
    followed = {item.output for item in processes}
    parameters = [rv for rv in model.free_RVs if rv not in redrawn and rv not in followed]
    _refuse_potentials(model, outcomes_behind(model, wanted))
    _refuse_imputation(new, wanted)
    statistics = new.statistics.variables if new.changed else set()
    # Other values for the same entries pass through no length, and through no fitted statistic.
    reach = {
        x: axes.downstream([x], statistics, by_value=x.ndim > 0)
        if x in new.changed
        else axes.downstream([x])
        for x in filter(new.differs, new.supplied)
    }
    _refuse_idle(new, wanted, reach)
    needed = set(ancestors(wanted))
    roots = [*model.observed_RVs, *(x for item in processes for x in item.parameters)]
    predictors = needed.intersection(ancestors(roots, blockers={*statistics, *followed}))
    # A `gp.conditional` holds the covariance of the fitted entries too.
    predictors.update(
        ancestors([x for rv in redrawn for x in rv.owner.inputs], {*statistics, *model.basic_RVs})
    )
    predictors -= followed
    for data in (*new.changed, *covariates):
        reached = axes.downstream([data], statistics.union(parameters), by_value=True)
        # Rows that `pm.set_data` swapped are new rows, whose latent variables are drawn anew.
        swapped = data not in new.supplied and data not in covariates
        rows = {axis for axis in axes.of(data) if axis.is_row and swapped and not new.same_rows}
        latent = [rv for rv in parameters if rv in needed and rows.isdisjoint(axes.of(rv))]
        if latent := [rv.name for rv in latent if not reached.isdisjoint(rv.owner.inputs)]:
            undo = "Set it back to the value in the trace, if that is what you mean. " * swapped
            raise UnsupportedModelError(
                f"The draws of {listed(latent)} belong to the fitted data, and would not follow "
                f"{data.name!r}, which acts through their prior. {undo}To change a prior, use "
                "`what_if`. For a latent variable, write a Deterministic of noise that is free of "
                f"the input, as in `mu + sigma * z`, and sample again."
            )
        _refuse_joint(axes, data, reached & predictors, parameters)


def outcomes_behind(model: pm.Model, variables: Collection[Variable]) -> list[Variable]:
    """The observed variables among ``variables`` and among what they are computed from."""
    behind = set(ancestors(variables, blockers=model.free_RVs))
    return [rv for rv in dict.fromkeys(model.observed_RVs) if rv in behind]


def imputed(model: pm.Model) -> dict[str, Variable]:
    """The observed part of each variable with missing values."""
    names = model.named_vars
    stems = [name.rpartition("_")[0] for name in names if is_imputed(name, names)]
    return {stem: model[f"{stem}_observed"] for stem in stems}


def _refuse_idle(
    new: NewData, wanted: Sequence[Variable], reached: dict[Variable, set[Variable]]
) -> None:
    model, targets = new.axes.model, set(wanted)
    for rv in outcomes_behind(model, wanted):
        arrays = [x for x in ancestors([rv], model.free_RVs) if isinstance(x, Constant)]
        for data in (data for data, variables in reached.items() if rv not in variables):
            if any(_same_values(x, data) for x in arrays) and len(np.unique(held(data))) > 1:
                raise InputError(
                    f"Nothing in {rv.name!r} depends on {data.name!r}: it uses a plain array with "
                    "the same values. Build it on the variable that `pm.Data` returns, and pass "
                    "the model with this trace."
                )
    if not new.controlled:
        # One table may also hold the outcomes, and the inputs of outcomes that are not asked for.
        new_rows = any(axis in new.reindexed for x in wanted for axis in new.axes.of(x))
        if new_rows or any(targets & variables for variables in reached.values()):
            targets.update(model.observed_RVs)
        targets.update(model.rvs_to_values[rv] for rv in model.observed_RVs)
    if idle := [data.name for data, variables in reached.items() if not targets & variables]:
        raise InputError(
            f"No outcome or Deterministic that is asked for depends on {listed(idle)}, other than "
            "by its length or a fitted statistic. If the model uses the plain array, build it on "
            "the variable that `pm.Data` returns, and pass it with this trace. "
            "Otherwise leave that input out."
            + " To control a covariate, make it a plain input, not `observed=`."
            * new.controlled
        )


def _refuse_joint(
    axes: Axes, data: Variable, reached: set[Variable], parameters: Sequence[Variable]
) -> None:
    """Refuse a covariance between the fitted entries, and steps that may hide a statistic."""
    latent = {axis for rv in parameters for axis in axes.of(rv)}
    for node in (node for node in axes.nodes if not reached.isdisjoint(node.outputs)):
        rows = {a.length for x in (data, *node.outputs) for a in axes.of(x) if a.is_row}
        is_known = isinstance(node.op, RANDOM) and not isinstance(node.op, CUSTOM)
        for axis, how in axes.mixed(node):
            if data in axes.random and axis in axes.of(data)[:1] and data not in node.outputs:
                # A statistic of an outcome is not known to keep its fitted value.
                raise refusal(axes, node, axis, how)
            if how not in (Mixing.JOINT, Mixing.UNKNOWN):
                continue
            pairwise = any(axes.of(x).count(axis) > 1 for x in node.inputs if x in reached)
            # A covariance for each row, within that row, is a parameter like any other.
            by_row = any(a.is_row and a is not axis for x in node.outputs for a in axes.of(x))
            if pairwise and (axis.is_row or (axis in latent and not (is_known and by_row))):
                raise UnsupportedModelError(
                    f"{data.name!r} changes the covariance between the entries of {axis.name!r}, "
                    f"so what was learnt about them would be lost. {USE_CONDITIONAL}."
                )
            if axis in axes.of(data) and axis.length in rows and _may_hide(axes, node, how):
                raise refusal(axes, node, axis, how)


def _may_hide(axes: Axes, node: Apply, how: Mixing) -> bool:
    """Whether the step may hold a statistic of the data. A sort or solve of parameters does not."""
    if isinstance(node.op, RANDOM):
        return isinstance(node.op, CUSTOM)
    if isinstance(node.op, Pad):
        return node.op.pad_mode != "constant"
    return how is not Mixing.JOINT or node.outputs[0] not in axes.random


def _refuse_potentials(model: pm.Model, outcomes: Collection[Variable]) -> None:
    for potential in model.potentials:
        used = list(ancestors([potential], blockers=model.basic_RVs))
        for rv in outcomes:
            stored = source_of(model.rvs_to_values[rv], ())
            if rv in used or stored in used or any(_same_values(item, stored) for item in used):
                raise UnsupportedModelError(
                    f"The Potential {potential.name!r} involves the outcome {rv.name!r}, so the "
                    "outcome's own distribution is not the one that was fitted. Write the two as "
                    "one distribution (`pm.Truncated`, `pm.Censored` or `pm.CustomDist`)."
                )


def _same_values(first: Variable, second: Variable) -> bool:
    if not (is_array(first) and is_array(second)) or held(second).size < 2:
        return False
    return np.array_equal(held(first).ravel(), held(second).ravel())


def _refuse_imputation(new: NewData, wanted: Collection[Variable]) -> None:
    """Imputed values are predictions only of a last, elementwise outcome at its fitted rows."""
    model = new.axes.model
    is_new = new.reindexed or not set(new.supplied) <= set(model.observed_RVs)
    for name, rv in imputed(model).items():
        if rv in outcomes_behind(model, wanted) and (is_new or not parts_stand_alone(model, rv)):
            raise UnsupportedModelError(
                f"PyMC split {name!r} into an observed and an imputed part, which cannot be drawn "
                "apart here. Ask for whole variables, without `_observed` or `_unobserved`."
            )


def parts_stand_alone(model: pm.Model, observed: Variable) -> bool:
    """Whether fresh draws of a variable's observed part, with the imputed part, are predictions."""
    others = [rv for rv in model.observed_RVs if rv is not observed]
    return not isinstance(observed.owner.op, PartialObservedRV) and observed not in ancestors(
        others
    )
