"""Drawing forward: by PyMC for predictions, and all draws at once where that is done many times."""

import logging
import secrets
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import Event, Thread

import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.traversal import toposort
from pytensor.raise_op import Assert

from pymc_decide._display.progress import progress
from pymc_decide._model.evaluate.batch import BatchFunction, Points, take
from pymc_decide._model.evaluate.numpy_ops import without_compiler
from pymc_decide._model.evaluate.rewrites import without_dims
from pymc_decide._model.new_data.formula import call_values
from pymc_decide._model.simulate.blocks import BY_NUMPY, draws_in_a_block, in_blocks
from pymc_decide._model.simulate.common_random import (
    NodeSampler,
    influenced_by,
    inlined,
    random_nodes,
)
from pymc_decide.errors import InputError

# What a sampler raises for parameters that it cannot take, or if there is none.
SAMPLER_ERRORS = (ValueError, ArithmeticError, NotImplementedError)
_POLL_SECONDS = 0.1  # between updates of the progress bar


def sample_forward(
    outputs: Sequence[Variable],
    inputs: Mapping[str, Variable],
    values: Points,
    size: int,
    rng: np.random.Generator,
    progressbar: bool,
) -> list[np.ndarray]:
    """Draw the outputs by ``pm.sample_posterior_predictive``, once for each value of the inputs.

    PyMC is handed a block of draws at a time where that is known to be the same.
    """
    outputs = graph_replace(list(outputs), call_values(outputs), strict=False)
    calls = -(-size // draws_in_a_block(outputs))
    step = -(-size // calls)
    blocks = {x: pt.TensorType(x.dtype, (step, *x.type.shape))() for x in inputs.values()}
    with without_compiler():
        if (graphs := in_blocks(outputs, blocks, step)) is not None:
            # The last block is filled up with draws that are then left off.
            rows = np.minimum(np.arange(calls * step), size - 1).reshape(calls, step)
            given = {name: blocks[x] for name, x in inputs.items()}
            drawn = _by_pymc(graphs, given, take(values, rows), calls, rng, progressbar, BY_NUMPY)
            return [x.reshape(calls * step, *x.shape[2:])[:size] for x in drawn]
    return _by_pymc(outputs, inputs, values, size, rng, progressbar)


def _by_pymc(
    outputs: Sequence[Variable],
    inputs: Mapping[str, Variable],
    values: Points,
    size: int,
    rng: np.random.Generator,
    progressbar: bool,
    mode: Mode | None = None,
) -> list[np.ndarray]:
    # PyMC swallows Ctrl-C and returns unfilled arrays, so each draw ends with a serial number.
    # The first is one that no memory from an earlier call holds. It plays no part in the draws.
    first = secrets.randbits(62)
    serial = pytensor.shared(np.array(first, "int64"))
    keys = {name: f"input{number}" for number, name in enumerate(inputs)}
    # The model given its parameters. They have no parents, so PyMC has no reason to redraw them.
    with pm.Model(model=None) as model:
        given = {
            x: pm.Flat(keys[name], shape=x.type.shape).astype(x.dtype) for name, x in inputs.items()
        }
        graphs = [*graph_replace(list(outputs), given, strict=False), serial + 1]
        names = [pm.Deterministic(f"output{n}", pt.as_tensor(x)).name for n, x in enumerate(graphs)]
    columns = {key: np.ascontiguousarray(values[name], float) for name, key in keys.items()}
    with _progress(lambda: int(serial.get_value()) - first, size, progressbar):
        try:
            drawn = pm.sample_posterior_predictive(
                [{key: column[i, ...] for key, column in columns.items()} for i in range(size)],
                model=model,
                var_names=names,
                random_seed=rng,
                progressbar=False,
                return_inferencedata=False,
                compile_kwargs={"updates": {serial: serial + 1}, "mode": mode},
            )
        except (*SAMPLER_ERRORS, TypeError, IndexError, AssertionError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise InputError(
                f"The model could not be sampled: {cause}. Check that the data keep each "
                "distribution's parameters valid, that the outcome has `dims` if its length is to "
                "change, and that a `CustomDist` has `random` or `dist`."
            ) from error
    if not np.array_equal(np.sort(drawn.get(names[-1], []), None), first + 1 + np.arange(size)):
        raise KeyboardInterrupt
    return [drawn[name][0] for name in names[:-1]]


@contextmanager
def _progress(done: Callable[[], int], total: int, show: bool) -> Iterator[None]:
    """In place of PyMC's bar, which shows on the shortest run, and its log of our stand-ins."""
    finished, logger = Event(), logging.getLogger(pm.sample_posterior_predictive.__module__)

    def keep(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO

    def follow() -> None:
        """PyMC takes no callback."""
        shown = 0
        while not finished.wait(_POLL_SECONDS):
            advance((now := done()) - shown)
            shown = now

    with progress("Predicting", total, show) as advance:
        advance(0)
        (thread := Thread(target=follow, daemon=True)).start()
        logger.addFilter(keep)
        try:
            yield
        finally:
            logger.removeFilter(keep)
            finished.set()
            thread.join()


class Simulator:
    """Draws of the outputs given the named variables. The graph is cut at its random nodes.

    One seed gives common random numbers whatever the data in ``controls`` hold, except to the
    outputs at the positions ``uncoupled``. Invalid parameters raise one of `SAMPLER_ERRORS`.
    """

    def __init__(
        self,
        given: Mapping[str, Variable],
        outputs: Sequence[Variable],
        controls: Collection[Variable] = (),
    ) -> None:
        fresh = {x: x.type() for x in given.values()}
        inputs, outputs = without_dims(list(fresh.values()), clone_replace(list(outputs), fresh))
        # The first input counts the draws, if nothing else does.
        known = {"": pt.scalar(), **dict(zip(given, inputs, strict=True))}
        outputs = inlined(outputs)
        changing = influenced_by(controls, outputs)
        cuts: dict[Variable, Variable] = {}
        self._stages = []
        for stage, node in enumerate(random_nodes(outputs)):
            sampler = NodeSampler(node, changing)
            parameters = BatchFunction(known, clone_replace(sampler.inputs, cuts))
            names = [f"stage {stage}, output {place}" for place in range(len(sampler.outputs))]
            for name, output in zip(names, sampler.outputs, strict=True):
                known[name] = cuts[output] = output.type()
            self._stages.append((parameters, sampler, names))
        self._finish = BatchFunction(known, _with_checked_casts(clone_replace(outputs, cuts)))
        adrift = [x for _, s, _ in self._stages if not s.is_coupled for x in s.outputs]
        affected = influenced_by(adrift, outputs)
        self.uncoupled = [place for place, x in enumerate(outputs) if x in affected]

    def __call__(self, points: Points, size: int, seed: int) -> list[np.ndarray]:
        points = {"": np.zeros(size), **points}
        for stage, (parameters, sampler, names) in enumerate(self._stages):
            values = parameters(points)
            if any(np.isnan(x).any() for x in values):
                raise ValueError("a parameter is NaN, or an index is out of range, at some draws")
            points.update(zip(names, sampler(values, size, (seed, stage)), strict=True))
        return self._finish(points)


def _with_checked_casts(outputs: list[Variable]) -> list[Variable]:
    """Fail a draw at which NaN would become a whole number, unless a switch may discard it."""
    kinds = {node: type(getattr(node.op, "scalar_op", None)) for node in toposort(outputs)}
    switches = [node.out for node, kind in kinds.items() if kind is ps.Switch]
    casts = [n for n in toposort(outputs, blockers=switches) if kinds[n] is ps.Cast]
    is_number = Assert("NaN or infinity is cast to a whole number")
    checks = [
        (abs(node.inputs[0]) < np.inf).all()
        for node in casts
        if node.inputs[0].dtype.startswith("float") and "int" in node.out.dtype
    ]
    return [is_number(x, *checks) for x in outputs] if checks else outputs
