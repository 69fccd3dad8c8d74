"""A record of the user's function on one draw, written out as a PyTensor graph."""

import operator
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import special

from pymc_decide._draws.labels import locate
from pymc_decide._model.evaluate.numpy_ops import without_compiler
from pymc_decide._model.simulate.gradients import SmoothTotal, under_action
from pymc_decide._model.simulate.intervention import Controlled
from pymc_decide.decisions.actions.items import labelled
from pymc_decide.decisions.objective.function import UserFunction
from pymc_decide.decisions.objective.guards import unskipped
from pymc_decide.decisions.objective.recording import Node, Tape, contracted
from pymc_decide.decisions.objective.replay import needed_for

# PyTensor has these under NumPy's names, with the same meaning.
# fmt: off
_ALIKE = (
    "add", "subtract", "multiply", "negative", "reciprocal", "power", "square", "sqrt", "exp",
    "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "sin", "cos", "arctan", "sinh",
    "cosh", "tanh", "arcsinh", "maximum", "minimum", "clip", "where", "isnan", "less", "greater",
    "transpose", "broadcast_to", "expand_dims", "squeeze", "moveaxis", "reshape", "flip", "roll",
    "diff", "zeros_like", "pad", "invert",
)
# fmt: on
_RENAMED = {"subtract": "sub", "multiply": "mul", "negative": "neg", "less": "lt", "greater": "gt"}
_OPERATORS = [getattr(operator, f"__{x}__") for x in ("add", "sub", "mul", "truediv", "pow", "neg")]


def _along(function: Callable) -> Callable:
    return lambda x, axis=None, dtype=None, **options: function(x, axis=axis, **options)


def _cast(value: Variable, dtype: Any, **options: Any) -> Variable:
    return pt.cast(value, np.dtype(dtype).name)


# A NaN that a reduction would pass over stays, and the graph then fails its confirmation.
_STEPS: dict[Callable, Callable] = {
    **{getattr(np, name): getattr(pt, _RENAMED.get(name, name)) for name in _ALIKE},
    **{function: function for function in (*_OPERATORS, operator.getitem)},
    **{getattr(special, x): getattr(pt, x) for x in ("expit", "erf", "erfc", "gammaln")},
    **{
        getattr(np, prefix + name): _along(getattr(pt, name))
        for name in ("sum", "mean", "prod", "var", "std", "cumsum", "cumprod")
        for prefix in ("", "nan")
    },
    **dict.fromkeys([unskipped, np.copy, np.positive], lambda x, **options: x),
    **dict.fromkeys([np.asarray, np.astype], _cast),
    np.divide: pt.true_div,
    np.less_equal: pt.le,
    np.greater_equal: pt.ge,
    np.absolute: pt.abs,
    np.logical_not: lambda x: pt.eq(x, 0),
    special.ndtr: lambda x: pt.erfc(-x / np.sqrt(2)) / 2,
    contracted: lambda *arrays, subscripts: pt.einsum(subscripts, *arrays),
}


def smooth_total(
    function: UserFunction, model: Controlled | None, neutral: bool
) -> tuple[SmoothTotal, dict[Hashable, str]]:
    """The total, and the input for each stored variable that it reads. Any error may come of it."""
    space, source = function.space, function.source
    samples, start = source.weights.dims, space.argument(space.first_point)
    draws, simulated = source.draws_for(start, False), source.outcomes(start)
    first = dict.fromkeys(samples, slice(1))
    one, tape = draws.isel(first), Tape()
    argument = function.recorded_action(tape, space.first_point)
    unread = {
        name: (x.dims, tape.unread(x.shape, x.dtype, partial(str, name)), x.attrs)
        for name, x in one.data_vars.variables.items()
        if set(x.dims) & set(samples)
    }
    nodes = needed_for(
        function.on_draws(first).record_on(tape, one.assign(unread), argument, False)
    )
    with without_compiler():
        action = pt.tensor(shape=(space.width,))
        inputs: dict[str, Variable] = {}
        outcomes: dict[str, Variable] = {}
        if model is not None:
            places = np.arange(1.0, space.width + 1)
            model.set_action(labelled(places, space.axes) if space.axes else 1.0)
            inputs, outcomes = under_action(model.graph, action)
        values, stored = {nodes[0]: action.reshape(nodes[0].shape)}, {}
        for name, (dims, recorded, _) in unread.items():
            if recorded.node not in nodes:
                continue
            own = tuple(one.sizes[dim] for dim in dims if dim not in samples)
            if (value := outcomes.get(name)) is None:  # type: ignore[call-overload]
                # The model's own input of this name may have another order of labels.
                stored[name] = f"the stored {name}"
                value = inputs[stored[name]] = pt.tensor(dtype=recorded.dtype.name, shape=own)
            # Outcomes reach the function in the trace's order of labels.
            for axis, dim in enumerate(() if name in stored else dims[len(samples) :]):
                order = locate(simulated.get_index(dim), one.get_index(dim), dim, str(name))
                value = value if (np.diff(order) == 1).all() else pt.take(value, order, axis)
            value = _cast(value, recorded.dtype)
            value = pt.specify_shape(value, own) if own else value
            axes = [axis for axis, dim in enumerate(dims) if dim in samples]
            values[recorded.node] = pt.expand_dims(value, axes)
        for node in filter(lambda node: node.function, nodes):
            values[node] = _step(node, values)
        total = _cast(values[nodes[-1]], float).sum()
        return SmoothTotal(total, action, inputs, outcomes, neutral), stored


def _step(node: Node, values: Mapping[Node, Variable]) -> Variable:
    # PyTensor would store a Python number in the smallest type that holds it.
    operands = [
        values[x] if isinstance(x, Node) else pt.constant(np.array(x)) for x in node.operands
    ]
    if join := node.kwargs.get("join"):
        return getattr(pt, join.__name__)(operands, axis=node.kwargs["axis"])
    result = _STEPS[node.function](*operands, *node.args, **node.kwargs)  # type: ignore[index]
    return pt.specify_shape(result, node.shape) if result.type.shape != node.shape else result
