"""The design matrices of a Bambi formula, as graphs of ``pm.Data`` that hold its columns."""

import copy
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import TensorVariable

from pymc_decide._model.axes.rules import RowFunction
from pymc_decide._model.new_data.formula import OWN_INDEX, ROWS
from pymc_decide.errors import InputError, UnsupportedModelError

if TYPE_CHECKING:
    from bambi.terms import GroupSpecificTerm
    from formulae.environment import Environment
    from formulae.terms import Call, Term
    from formulae.terms.call_resolver import LazyCall

_ENCODINGS = ("C", "S", "T")


class FormulaCall(RowFunction):
    """A function in a formula, such as ``bs(x, df=4)``, evaluated by Bambi's own machinery.

    ``levels`` holds the values of the columns that come as positions.
    """

    def __init__(
        self,
        label: str,
        function: Callable[[pd.DataFrame], np.ndarray],
        fitted: pd.DataFrame,
        levels: dict[str, pd.Series],
    ) -> None:
        self.label, self.function, self.fitted, self.levels = label, function, fitted, levels
        self.value = self._values(fitted)
        self._last: tuple[list[np.ndarray], np.ndarray] | None = None

    def __str__(self) -> str:
        return self.label

    def make_node(self, *columns: Variable) -> Apply:
        shape = (None, *self.value.shape[1:])
        return Apply(self, list(map(pt.as_tensor, columns)), [pt.tensor(shape=shape)])

    def infer_shape(self, *arguments: list) -> list[tuple]:
        return [(arguments[-1][0][0], *self.value.shape[1:])]

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list]) -> None:
        outputs[0][0] = self.at(inputs).astype(node.outputs[0].dtype)

    def at(self, columns: list[np.ndarray]) -> np.ndarray:
        last = self._last
        if last is None or not all(map(np.array_equal, columns, last[0])):
            self._last = last = [x.copy() for x in columns], self._checked(columns)
        return last[1]

    def _checked(self, inputs: list[np.ndarray]) -> np.ndarray:
        frame = pd.DataFrame(
            {
                name: self.levels[name].iloc[x].array if name in self.levels else x
                for name, x in zip(self.fitted, inputs, strict=True)
            }
        )
        if frame.equals(self.fitted):
            return self.value
        try:
            alone = self._values(frame)
            together = self._values(pd.concat([self.fitted, frame], ignore_index=True))
        except (ValueError, TypeError, AssertionError) as error:
            raise InputError(f"{self.label} cannot be evaluated on the new rows: {error}") from None
        if not np.allclose(together, np.concatenate([self.value, alone]), 1e-9, 0, equal_nan=True):
            raise UnsupportedModelError(
                f"{self.label} gives a row a value that depends on the other rows, so it means "
                "something else on new ones. Use `center` or `scale`, which keep their fitted "
                "values, or compute the term as a column, and fit again."
            )
        return alone

    def _values(self, frame: pd.DataFrame) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(self.function(frame), dtype=float)


class Design:
    """Adds each column to the model when a term first needs it."""

    def __init__(self, model: pm.Model, frame: pd.DataFrame) -> None:
        self.model, self.frame = model, frame.reset_index(drop=True)
        self._groups: dict[str, Variable] = {}
        if not frame.index.equals(self.frame.index):
            model.add_coord(OWN_INDEX, [0])

    def matrix(self, term: "Term") -> TensorVariable:
        """A term's columns of the design matrix, in the order of its coefficients."""
        if term.kind == "intercept":
            return pt.ones((1, 1))
        return reduce(_interaction, [_as_matrix(self.component(x)) for x in term.components])

    def component(self, component: "Call", fitted: np.ndarray | None = None) -> TensorVariable:
        """One variable or call. ``fitted`` may recode a categorical one."""
        column = _plain_column(component) or ""
        if component.kind == "categoric" and column in self.frame:
            first = ~self.frame[column].duplicated().to_numpy()
            table = np.asarray(component.value, float) if fitted is None else fitted
            return pt.constant(table[first])[self._levels(column)]
        if not hasattr(component, "call"):
            return self._numbers(component.name)
        if component.kind == "offset":
            return self.expression(component.call.args[0], component.env)
        if fitted is not None and component.kind == "categoric":
            raise UnsupportedModelError(
                f"The outcome {component.name} is computed in the formula. Make it a column."
            )
        own = copy.copy(component)
        own.env = _needed(component.call, component.env)
        return self._call(component.call, own.eval_new_data)

    def expression(self, lazy: "LazyCall", env: "Environment") -> TensorVariable:
        """An argument of a call."""
        if getattr(lazy, "name", None) in self.frame:
            return self._numbers(lazy.name)
        if not any(name in self.frame for name in _names(lazy)):
            value = lazy.eval(self.frame, env)
            return value if value is None else pt.as_tensor(value)
        return self._call(lazy, partial(lazy.eval, env=_needed(lazy, env)))

    def groups(self, term: "GroupSpecificTerm", dim: str) -> TensorVariable:
        """Each row's position along the dimension of a term's groups."""
        if dim not in self._groups:
            columns = [_plain_column(x) or "" for x in term.term.factor.components]
            if not set(columns) <= set(self.frame):
                raise UnsupportedModelError(
                    f"The groups of {term.name!r} are computed in the formula. Make them a column."
                )
            stem = ":".join(columns)
            # With aliases, Bambi gives the same groups a dimension for each term.
            count = sum(name.startswith(f"{stem}__group") for name in self.model.named_vars)
            self._data(name := f"{stem}__group{count or ''}", np.asarray(term.group_index).ravel())
            self._groups[dim] = self.model[name]
            if len(columns) == 1:
                self._label(stem)
            elif not count:
                self.model.add_coord(f"{stem}__levels", term.groups)
        return self._groups[dim]

    def _call(self, lazy: "LazyCall", function: Callable) -> TensorVariable:
        columns = [name for name in dict.fromkeys(_names(lazy)) if name in self.frame]
        if not columns:
            raise UnsupportedModelError(f"{lazy} uses no column of the data. Make it a column.")
        frame = self.frame[columns]
        text = [name for name in columns if not pd.api.types.is_numeric_dtype(frame[name])]
        frame = frame.astype({name: float for name in columns if name not in text})
        levels = {name: frame[name].drop_duplicates() for name in text}
        inputs = [self._levels(name) if name in text else self._numbers(name) for name in columns]
        return FormulaCall(str(lazy), function, frame, levels)(*inputs)

    def _numbers(self, column: str) -> TensorVariable:
        return self._data(f"{column}__data", self.frame[column].to_numpy(float))

    def _levels(self, column: str) -> TensorVariable:
        self._label(column)
        return self._data(f"{column}__level", pd.factorize(self.frame[column])[0])

    def _label(self, column: str) -> None:
        if (dim := f"{column}__levels") not in self.model.coords:
            self.model.add_coord(dim, [str(x) for x in self.frame[column].drop_duplicates()])

    def _data(self, name: str, values: np.ndarray) -> TensorVariable:
        if name not in self.model.named_vars:
            pm.Data(name, values, dims=ROWS, model=self.model)
        return self.model[name]


def _as_matrix(values: TensorVariable) -> TensorVariable:
    return values if values.ndim == 2 else pt.atleast_1d(values)[:, None]


def _interaction(left: TensorVariable, right: TensorVariable) -> TensorVariable:
    first, second = np.indices((left.type.shape[1], right.type.shape[1])).reshape(2, -1)
    return pt.specify_shape(left[:, first] * right[:, second], (None, len(first)))


def _plain_column(component: "Call") -> str | None:
    """The column of a bare variable, or of one whose encoding alone is given, as in ``C(x)``."""
    if not hasattr(component, "call"):
        return component.name
    call = component.call
    return getattr(call.args[0], "name", None) if call.callee in _ENCODINGS and call.args else None


def _parts(lazy: "LazyCall") -> Iterator["LazyCall"]:
    yield lazy
    for argument in (*getattr(lazy, "args", ()), *getattr(lazy, "kwargs", {}).values()):
        yield from _parts(argument)


def _names(lazy: "LazyCall") -> list[str]:
    return [part.name for part in _parts(lazy) if hasattr(part, "name")]


def _needed(lazy: "LazyCall", env: "Environment") -> "Environment":
    """Bambi keeps all the variables of its caller, and not all can be pickled with a result."""
    callees = [part.callee.partition(".")[0] for part in _parts(lazy) if hasattr(part, "callee")]
    names = [name for name in (*_names(lazy), *callees) if name in env.namespace]
    return type(env)([{name: env.namespace[name] for name in names}])
