"""A model's log density, term by term, on the natural scale and at many draws."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.basic import conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable, equal_computations
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from pymc_decide._compat.graphs import plain_tensor
from pymc_decide._display.messages import listed
from pymc_decide._model.density.unconstrained import Unconstrained
from pymc_decide._model.evaluate.batch import BatchFunction, Points, count
from pymc_decide._model.evaluate.interpreter import held
from pymc_decide.errors import InputError, UnsupportedModelError

_DENSITIES: WeakKeyDictionary = WeakKeyDictionary()


def density_of(model: pm.Model) -> "Density":
    """The model's density, built once. It follows ``set_data`` and lets the model be freed."""
    structure = [
        *model.named_vars.values(),
        *model.rvs_to_values.values(),
        *model.rvs_to_transforms.values(),
    ]
    known, density = _DENSITIES.get(model, ((), None))
    if density is None or list(map(id, known)) != list(map(id, structure)):
        density = Density(model)
        _DENSITIES[model] = structure, density
    return density


class Density:
    """One term for each free variable, observed variable and Potential, without Jacobians.

    The term of a free variable is −inf where its transform forbids the value, as ``ordered`` does.
    ``free``, ``observed``, ``potentials`` and ``deterministics`` hold names; ``inputs`` and
    ``graphs`` hold the symbolic values of the free variables, and all else as a function of them.
    ``space`` maps the free variables to and from the sampler's unconstrained scale.
    """

    def __init__(self, model: pm.Model) -> None:
        # Predictive sampling in PyMC 5 appends duplicates to observed_RVs.
        observed = list(dict.fromkeys(model.observed_RVs))
        self.free = [rv.name for rv in model.free_RVs]
        self.observed = [rv.name for rv in observed]
        self.potentials = [potential.name for potential in model.potentials]
        self.deterministics = [variable.name for variable in model.deterministics]
        self.terms = self.free + self.observed + self.potentials
        if not self.free:
            raise UnsupportedModelError("The model has no free variables, so it has no posterior.")
        self.inputs = {rv.name: rv.type(name=rv.name) for rv in model.free_RVs}
        values = {rv: self.inputs[rv.name] for rv in model.free_RVs}
        values |= {rv: model.rvs_to_values[rv] for rv in observed}
        self._functions: dict[tuple, BatchFunction] = {}

        try:
            logps = conditional_logp(values, warn_rvs=False)
        except (NotImplementedError, RuntimeError, AttributeError) as error:
            raise UnsupportedModelError(
                f"PyMC cannot derive this model's log density ({error}). Give each distribution a "
                "`logp`."
            ) from error
        self.graphs = {rv.name: logps[value] for rv, value in values.items()}
        others = [*model.potentials, *model.deterministics]
        at_values = replace_rvs_by_values(others, rvs_to_values=values) if others else []
        self.graphs |= zip((v.name for v in others), at_values, strict=True)
        self.graphs = {name: plain_tensor(graph) for name, graph in self.graphs.items()}
        self.values, self.space = values, Unconstrained(model, values)
        for name, moved in self.space.graphs.items():
            forbidden = pt.isnan(plain_tensor(moved)).any()
            self.graphs[name] = pt.switch(forbidden, -np.inf, self.graphs[name])
        if random := [name for name in self.terms if self.is_random(name)]:
            raise UnsupportedModelError(
                f"The log density of {listed(random)} is itself random. Use all the data in place "
                "of a Minibatch, and make each random parameter a variable of the model."
            )

    def total(
        self,
        points: Points,
        terms: Iterable[str] | None = None,
        advance: Callable[[int], None] | None = None,
    ) -> np.ndarray:
        """The sum of the named terms, or of all, at each point; −inf at an invalid point."""
        names = tuple(self.terms if terms is None else terms)
        if not names:
            return np.zeros(count(points))
        (values,) = self._function(names, summed=True)(points, advance)
        return np.where(np.isnan(values), -np.inf, values)

    def evaluate(self, points: Points, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Deterministics, or terms element by element; NaN at a point that cannot be evaluated."""
        values = self._function(tuple(names), summed=False)(points) if names else []
        return dict(zip(names, values, strict=True))

    def parents(self, names: Iterable[str]) -> list[str]:
        """The free variables on which the named terms or Deterministics depend."""
        used = set(ancestors([self.graphs[name] for name in names]))
        return [name for name, value in self.inputs.items() if value in used]

    def is_random(self, name: str) -> bool:
        return any(isinstance(v.type, RandomType) for v in ancestors([self.graphs[name]]))

    def agrees(self, other: "Density", name: str) -> bool:
        """Whether both models compute ``name`` by the same operations on the same data."""
        if name not in self.graphs or name not in other.graphs:
            return False
        if _black_boxes(self.graphs[name]) != _black_boxes(other.graphs[name]):
            return False
        ours, theirs = _data_in(self.graphs[name]), _data_in(other.graphs[name])
        if len(ours) != len(theirs) or not all(
            np.array_equal(held(a), held(b)) for a, b in zip(ours, theirs, strict=True)
        ):
            return False
        shared = [name for name in self.free if name in other.inputs]
        return equal_computations(
            [self.graphs[name]],
            [other.graphs[name]],
            [*(self.inputs[name] for name in shared), *ours],
            [*(other.inputs[name] for name in shared), *theirs],
        )

    def _function(self, names: tuple[str, ...], summed: bool) -> BatchFunction:
        if (names, summed) not in self._functions:
            graphs = [self.graphs[name] for name in names]
            if summed:
                graphs = [reduce(pt.add, [x.astype("float64").sum() for x in graphs])]
            self._functions[names, summed] = BatchFunction(self.inputs, graphs)
        return self._functions[names, summed]


def _data_in(graph: Variable) -> list[SharedVariable]:
    return [v for v in ancestors([graph]) if isinstance(v, SharedVariable)]


def _black_boxes(graph: Variable) -> set[int]:
    """The identities of the user's own operations, which may hide data and still compare equal."""
    outer = (v.owner.op for v in ancestors([graph]) if v.owner)
    ops = (getattr(op, "core_op", getattr(op, "scalar_op", op)) for op in outer)
    return {id(op) for op in ops if not type(op).__module__.startswith(("pytensor.", "pymc."))}


def split_potentials(
    model: pm.Model, potentials: Mapping[str, str] | None
) -> tuple[list[Variable], list[Variable]]:
    """The Potentials of the prior and of the likelihood. PyMC does not say, so the user must."""
    roles = {} if potentials is None else potentials
    if not isinstance(roles, Mapping) or any(
        role not in ("prior", "likelihood") for role in roles.values()
    ):
        raise InputError(
            "`potentials` must map the name of each Potential to 'prior' or 'likelihood', "
            f"but it is {potentials!r}."
        )
    names = [potential.name for potential in model.potentials]
    if unknown := [name for name in roles if name not in names]:
        raise InputError(
            f"`potentials` names {listed(unknown)}, but the model's Potentials are "
            f"{listed(names) if names else 'none'}. Remove or correct the name."
        )
    if undeclared := [name for name in names if name not in roles]:
        raise UnsupportedModelError(
            f"The model does not say whether the Potential {listed(undeclared)} is part of the "
            f"prior or of the likelihood. Declare each one: potentials={{{undeclared[0]!r}: "
            "'prior'} or 'likelihood'."
        )
    return (
        [potential for potential in model.potentials if roles[potential.name] == "prior"],
        [potential for potential in model.potentials if roles[potential.name] == "likelihood"],
    )
