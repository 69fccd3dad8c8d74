"""Outcomes that other outcomes depend on: known values are kept, and only missing ones drawn."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_decide._model.axes.inference import source_of
from pymc_decide._model.axes.positions import check_positions
from pymc_decide._model.axes.series import time_position
from pymc_decide._model.evaluate.constants import held
from pymc_decide._model.new_data.change import NewData
from pymc_decide._model.new_data.history import AsFitted
from pymc_decide._model.new_data.processes import processes_of
from pymc_decide._model.new_data.reach import outcomes_behind
from pymc_decide._model.new_data.reading import as_numbers
from pymc_decide._model.new_data.rebuild import Rebuilder
from pymc_decide.errors import InputError, UnsupportedModelError


@dataclass
class Covariate:
    """What is known of an outcome at the new entries."""

    rv: Variable
    given: np.ndarray  # by the new data; NaN where they do not say
    kept: np.ndarray  # where its observed or imputed value in the fit holds instead
    changed: bool  # whether a fitted entry is given another value

    @property
    def known(self) -> np.ndarray:
        return self.kept | ~np.isnan(self.given)

    def value(self, rebuild: Rebuilder, as_fitted: AsFitted) -> Variable:
        """The parameters must already be bound in ``rebuild``, unless all entries are known."""
        rv, known, new = self.rv, self.known, as_fitted.new
        values = pt.constant(np.nan_to_num(self.given).astype(rv.dtype))
        if self.kept.any():
            fitted = as_fitted(rv)
            for position, axis in enumerate(new.axes.of(rv)):
                fitted = fitted.take(new.source(axis), axis=position)
            values = pt.where(self.kept, fitted, values)
        if known.all():
            return values
        draw, support = rebuild(rv), tuple(range(rv.ndim - rv.owner.op.ndim_supp, rv.ndim))
        if (known.any(support) == known.all(support)).all():
            return pt.where(known, values, draw)
        if not isinstance(rv.owner.op, pm.MvNormal):
            raise UnsupportedModelError(
                f"Only some entries of a draw of {rv.name!r} are known, and the rest can be drawn "
                "given those only for an `MvNormal`. Give all of its entries in a row, or none."
            )
        # Matheron's rule: move a free draw by its regression on the errors in the known entries.
        covariance = draw.owner.op.dist_params(draw.owner)[1]
        among = pt.where(
            known[..., None] & known[..., None, :], covariance, np.eye(known.shape[-1])
        )
        weights = pt.linalg.solve(among, (values - draw) * known, b_ndim=1)
        return pt.where(known, values, draw + (covariance * weights[..., None, :]).sum(axis=-1))


def covariates_of(
    as_fitted: AsFitted, wanted: Sequence[Variable], scored: Variable | None = None
) -> list[Covariate]:
    """The outcomes to condition on. Any other is drawn whole, as is one that a change reaches.

    An outcome that is ``scored`` is so given all that is known of those that it depends on.
    """
    new = as_fitted.new
    axes, model = new.axes, new.axes.model
    predictors = set(ancestors([x for rv in model.observed_RVs for x in rv.owner.inputs]))
    feeding = outcomes_behind(
        model,
        [x for y in wanted if y in predictors or y in model.observed_RVs for x in y.owner.inputs],
    )
    candidates = [
        rv
        for rv in outcomes_behind(model, wanted)
        if rv in predictors and rv is not scored and (rv in feeding or rv.name in as_fitted.missing)
    ]
    given = {rv: values for rv in candidates if (values := _given(rv, as_fitted)) is not None}
    changed, stops = list(new.changed), set(model.free_RVs)
    if candidates and changed:
        # A change passes through a Gaussian process, which follows its inputs.
        stops = (stops - {item.output for item in processes_of(new)}) | {*new.statistics.variables}
    covariates = []
    for rv in candidates:
        # Without data or a control, a complete covariate is replicated like any outcome.
        if not (rv in given or rv.name in as_fitted.missing or (new.supplied and scored is None)):
            continue
        sources = np.ix_(*(new.source(axis) for axis in axes.of(rv)))
        kept = np.ones([source.size for source in sources], bool)
        for source in sources:
            kept &= source >= 0
        values = given.get(rv, np.full(kept.shape, np.nan))
        known = ~np.isnan(values)
        differs = kept & known
        if differs.any():
            same = np.isclose(values, as_fitted.observed(rv)[sources], rtol=2e-7, atol=0)
            differs &= ~same | (
                rv.name in as_fitted.missing and as_fitted.missing[rv.name][sources]
            )
        is_changed = bool(differs.any())
        if scored is None and rv in axes.downstream(changed, stops, by_value=True):
            kept[...] = False
            changed.append(rv)
        elif scored is None and new.supplied and rv not in given:
            _refuse_if_set(rv, new)
        changed += [rv] * is_changed
        covariate = Covariate(rv, values, kept & ~known, is_changed)
        # A series is continued from its history instead.
        if covariate.known.all() or (
            covariate.known.any() and (rv in given or time_position(rv) is None)
        ):
            covariates.append(covariate)
    return covariates


def _given(rv: Variable, as_fitted: AsFitted) -> np.ndarray | None:
    new = as_fitted.new
    if (key := new.holder(rv)) is None or new.controlled:
        return None
    what, supplied = f"`data[{key.name!r}]`", new.supplied[key]
    absent = pd.isna(supplied)
    values = as_numbers(what, np.where(absent, 0, supplied) if absent.any() else supplied).astype(
        float
    )
    if not rv.dtype.startswith("float") and (values % 1).any():
        raise InputError(f"{what} must hold whole numbers or NaN: {rv.name!r} is discrete.")
    if (axis := new.axes.index_data.get(rv)) is not None:
        check_positions(what, values.astype(int), as_fitted.observed(rv), axis, new.length(axis))
    return np.where(absent, np.nan, values)


def _refuse_if_set(rv: Variable, new: NewData) -> None:
    """What `pm.set_data` puts in an outcome's place may be known values, or just dummies."""
    data = source_of(new.axes.model.rvs_to_values[rv], ())
    if data in new.replaced and np.nan_to_num(held(data)).any():
        raise InputError(
            f"`pm.set_data` changed {data.name!r}, and it is unclear whether these are known "
            f"values of {rv.name!r} or dummies. To draw it, set zeros. To keep the values, pass "
            "them in `data`; for `control=`, build the model with them as a plain `pm.Data` "
            "input, and pass it with this trace."
        )


def refuse_informative(
    covariates: Sequence[Covariate], drawn: Collection[Variable], as_fitted: AsFitted
) -> None:
    """Refuse a known value that says something of what is drawn before it, without regard to it."""
    axes = as_fitted.new.axes
    known = {item.rv: item.known for item in covariates}
    stops = [rv for rv in axes.model.free_RVs if rv not in drawn]
    stops += [rv for rv in known if known[rv].all()]
    for item in covariates:
        given = ~np.isnan(item.given)
        for cause in drawn if given.any() else ():
            if cause is item.rv or item.rv not in axes.downstream(
                [cause], set(stops) - {item.rv}, by_value=True
            ):
                continue
            by_row = cause in known and axes.of(cause) == axes.of(item.rv)
            if not (by_row and known[cause][given].all()):
                raise UnsupportedModelError(
                    f"`data` gives values of {item.rv.name!r}, which depend on unknown values of "
                    f"{cause.name or 'a Gaussian process'!r} and so say something about them. "
                    f"Leave {item.rv.name!r} missing in those rows, or put the rows in the model "
                    "with their outcome missing, and sample it again."
                )
