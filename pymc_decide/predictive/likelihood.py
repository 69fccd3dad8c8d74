"""An outcome's log likelihood at many values and many draws."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import PatternNodeRewriter, in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.rewriting.shape import ShapeFeature

from pymc_decide._model.axes.rules import CUSTOM
from pymc_decide._model.evaluate.batch import BatchFunction
from pymc_decide._model.evaluate.numpy_ops import without_compiler
from pymc_decide._model.evaluate.rewrites import graph_of
from pymc_decide._model.evaluate.vectorise import make_vectorisable
from pymc_decide._model.new_data.series import Forecast
from pymc_decide.errors import UnsupportedModelError
from pymc_decide.predictive.averaging import Consumer
from pymc_decide.predictive.model import PredictiveModel
from pymc_decide.predictive.validity import parameters_valid, refuse_invalid

# PyTensor has these rules, but by then the grid's axis stands between `log` and `sigmoid`.
_LOG_SIGMOID = [
    PatternNodeRewriter(pattern, (pt.neg, (pt.softplus, logit)), allow_multiple_clients=True)
    for pattern, logit in [
        ((pt.log, (pt.sigmoid, "x")), (pt.neg, "x")),
        ((pt.log1p, (pt.neg, (pt.sigmoid, "x"))), "x"),
    ]
]


def support_ndim(predictive: PredictiveModel, rv: Variable) -> int:
    """How many of an outcome's last axes share one term of its marginal density."""
    if isinstance(predictive.given_the_fit, Forecast):
        return rv.owner.op.ndim_supp - 1
    is_process = predictive.given_the_fit is not None or _is_conditional(predictive.model, rv)
    return 0 if is_process else rv.owner.op.ndim_supp


def _is_conditional(model: pm.Model, rv: Variable) -> bool:
    """The entries of a `gp.conditional` are its rows."""
    return rv in model.free_RVs and isinstance(rv.owner.op, pm.MvNormal)


def _log_density(
    predictive: PredictiveModel, rv: Variable, together: np.ndarray | None
) -> tuple[Callable[[Variable], Variable], list[Variable], Variable | None]:
    """The terms of a value, the distributions that they come from, and `parameters_valid`.

    The terms add up to the density of the values ``together``, or else are marginal.
    """
    given, joint = predictive.given_the_fit, together is not None
    if isinstance(given, Forecast):
        is_drawn = given.needs_path(rv.name, joint=joint)
        path = predictive.drawn_once(given.path()) if is_drawn else given.history
        return partial(given.log_density, path, together=together), given.series.parameters, None
    rebuilt = predictive.rebuild(rv) if given is None else given.distribution(joint=joint)
    if _is_conditional(predictive.model, rv) and not joint:
        mean, covariance = rebuilt.owner.op.dist_params(rebuilt.owner)
        rebuilt = pm.Normal.dist(mean, pt.sqrt(covariance.diagonal(0, -2, -1)), size=rebuilt.shape)
    return partial(pm.logp, rebuilt, warn_rvs=False), [rebuilt], parameters_valid(rebuilt)


class Likelihood:
    """The log likelihood of a ``grid`` of values like ``first``, in each row or ``joint``."""

    def __init__(
        self, predictive: PredictiveModel, rv: Variable, first: np.ndarray, *, joint: bool
    ) -> None:
        value = pt.tensor(dtype=rv.dtype, shape=first.shape)
        terms_of, distributions, valid = _log_density(predictive, rv, first if joint else None)
        try:
            log_density = terms_of(value)
        except NotImplementedError as error:
            raise UnsupportedModelError(
                f"The distribution of {rv.name!r} has no log density. Use the draws from `predict`."
            ) from error
        rows = () if joint else first.shape[: rv.ndim - support_ndim(predictive, rv)]
        if log_density.ndim != len(rows) and not joint:
            raise UnsupportedModelError(
                f"The log density of {rv.name!r} does not have one term for each row. Let its "
                "`logp` return them without summing, or pass `joint=True`."
            )
        self._rv, self.rows = rv, prod(rows)
        self.grid = pytensor.shared(first[None].astype(rv.dtype), shape=(None, *first.shape))
        if any(isinstance(node.op, (*CUSTOM, pm.RandomWalk)) for node in toposort(distributions)):
            # PyMC's own log densities broadcast over a grid, but for a walk's; a user's may not.
            terms = vectorize_graph(_vectorisable(log_density), {value: self.grid})
        else:
            # Vectorised, a mixture's would loop in Python over the grid.
            terms = _vectorisable(terms_of(self.grid))
        terms = terms.sum(axis=tuple(range(1, terms.ndim))) if joint else terms
        outputs = [terms] if valid is None else [terms, valid]
        # A model without parameters still needs something that counts the draws.
        self._function = BatchFunction(predictive.inputs or {"": pt.scalar()}, outputs)
        self._values = predictive.values or {"": np.zeros(predictive.size)}

    def __call__(
        self,
        stored_at: np.ndarray,
        advance: Callable[[int], None],
        batches: Sequence[np.ndarray],
        consume: Consumer,
    ) -> None:
        """Hand over the terms of each batch of draws, in blocks shaped (draws, cells)."""

        def checked(outputs: list[np.ndarray]) -> np.ndarray:
            terms, *valid = outputs
            terms = terms.reshape(len(terms), -1).astype(float, copy=False)
            refuse_invalid(self._rv.name, ~np.isnan(terms.max(axis=1)) & np.all(valid, axis=0))
            advance(len(terms))
            return terms

        self._function.in_groups(
            self._values,
            [stored_at[batch] for batch in batches],
            lambda number, blocks: consume(number, map(checked, blocks)),
        )

    def impossible(self, points: np.ndarray) -> np.ndarray:
        """Which (point, row) lie outside the support although PyMC would give them a density."""
        cells = points.reshape(len(points), self.rows, -1)
        if isinstance(self._rv.owner.op, pm.Dirichlet):
            return ~np.isclose(points.sum(axis=-1), 1).reshape(*cells.shape[:2], -1).all(axis=-1)
        # PyMC would score 2.7 as 2.
        return (cells != cells.round()).any(axis=-1) & _is_discrete(self._rv)


def _is_discrete(rv: Variable) -> bool:
    if isinstance(rv.owner.op, pm.Censored):
        return _is_discrete(rv.owner.inputs[0])
    return not rv.dtype.startswith("float")


def _vectorisable(log_density: Variable) -> Variable:
    """Stabilise the graph, and remove the steps that vectorising would turn into Python loops."""
    graph = graph_of([log_density])
    in2out(*_LOG_SIGMOID).rewrite(graph)
    graph.attach_feature(ShapeFeature())
    with without_compiler():
        rewrite_graph(
            graph, include=["canonicalize", "stabilize"], exclude=["local_dimshuffle_lift"]
        )
    make_vectorisable(graph)
    return graph.outputs[0]
