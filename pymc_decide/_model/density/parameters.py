"""A model's continuous parameters as flat vectors, on the natural and the unconstrained scale."""

import math
import warnings
from collections.abc import Sequence
from functools import cached_property

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.transforms import CircularTransform
from pymc.model.transform.optimization import freeze_dims_and_data
from pytensor.tensor import TensorVariable

from pymc_decide._compat.graphs import plain_tensor
from pymc_decide._compat.selection import row_labels
from pymc_decide._display.messages import listed
from pymc_decide._model.density.derivatives import Derivatives, LogpDerivatives
from pymc_decide._model.density.effects import Effects, Marginal
from pymc_decide._model.density.layout import LabelledLayout, Layout
from pymc_decide._model.density.logp import density_of
from pymc_decide._model.density.unconstrained import Unconstrained
from pymc_decide._model.dims import labelled, shapes_of
from pymc_decide._model.evaluate.batch import Points, count
from pymc_decide._model.evaluate.numpy_ops import without_compiler
from pymc_decide._model.transform.remake import copy_model
from pymc_decide.errors import IrregularOptimumError, SizeLimitError, UnsupportedModelError

MAX_PARAMETERS = 5_000  # the dense Hessian and its factors take 200 MB each


class Parameters:
    """The free variables of a private copy of a model, as ``natural`` or ``unconstrained`` vectors.

    An angle is its own unconstrained value, and is never wrapped by the maps between the two. The
    ``integrated`` variables stay out of the vectors, and no other's prior may depend on them.
    """

    def __init__(self, model: pm.Model, integrated: Sequence[str] = ()) -> None:
        free, self.integrated = [rv.name for rv in model.free_RVs], list(integrated)
        self.names = [name for name in free if name not in integrated]
        shapes = shapes_of(model, self.names)
        _require_supported(model, sum(math.prod(shape) for shape in shapes.values()))
        self.model = copy_model(model)
        with without_compiler(), warnings.catch_warnings():
            # No GP object ever sees the frozen copy.
            warnings.filterwarnings("ignore", "Detected variables likely created by GP objects")
            self.density = density_of(self.model)
            self.space = self.density.space
            if integrated:
                self.space = Unconstrained(self.model, self.density.values, without=integrated)
            initial = model.initial_point(random_seed=0)
            # Fixed shapes give smaller graphs. The variables change order, so we bind by name.
            self.frozen = freeze_dims_and_data(self.model)
        self._variables = {name: self.frozen.rvs_to_values[self.frozen[name]] for name in free}
        self._initial = {name: initial[x.name] for name, x in self._variables.items()}
        self._values = {name: self._variables[name] for name in self.names}
        self.transforms = {name: model.rvs_to_transforms[model[name]] for name in self.names}
        self.angles = [
            n for n in free if isinstance(model.rvs_to_transforms[model[n]], CircularTransform)
        ]
        natural = {name: labelled(model, name, np.zeros(shapes[name])) for name in self.names}
        self.natural = LabelledLayout(natural)
        self.unconstrained = LabelledLayout(
            {n: _template(x.name, self._initial[n], natural[n]) for n, x in self._values.items()}
        )
        self.start = self.unconstrained.join(self._initial)

    def __reduce__(self) -> tuple:
        # A model holds closures, which plain pickle refuses. All else is built from it.
        return _unpickled, (cloudpickle.dumps(self.model), self.integrated)

    def derivatives(self, terms: Sequence[str], jacobian: bool = False) -> Derivatives:
        """Those of the summed log densities of the named variables and Potentials.

        The integral over the integrated variables takes the place of all terms that have them.
        """
        logp = self._logp([name for name in terms if name not in self.integrand], jacobian)
        rest = LogpDerivatives(logp, self._values, self.unconstrained)
        return Marginal(self.effects, rest) if self.integrated else rest

    @cached_property
    def integrand(self) -> list[str]:
        """The terms that depend on an integrated variable."""
        density, integrated = self.density, set(self.integrated)
        terms = density.terms if integrated else []
        return [name for name in terms if integrated & {name, *density.parents([name])}]

    @cached_property
    def effects(self) -> Effects:
        """The integrated variables, on the unconstrained scale."""
        layout = Layout({name: self._initial[name].shape for name in self.integrated})
        logp = self._logp(self.integrand, jacobian=True)
        return Effects(logp, self._variables, self.unconstrained, layout, self._initial)

    def _logp(self, terms: Sequence[str], jacobian: bool) -> TensorVariable:
        with without_compiler():
            variables = [self.frozen[name] for name in terms]
            return self.frozen.logp(variables, jacobian=jacobian) if terms else pt.zeros(())

    def log_prior(self, points: Points, terms: Sequence[str]) -> np.ndarray:
        """The sum of terms in which no integrated variable takes part."""
        unused = {
            name: np.broadcast_to(0.0, (count(points), *shape))
            for name, shape in shapes_of(self.model, self.integrated).items()
        }
        return self.density.total({**points, **unused}, terms)

    def likelihood_derivatives(self) -> LogpDerivatives:
        """Those of the log likelihood, with the value of each observed variable as data."""
        outcomes = {rv: rv.type() for rv in self.frozen.observed_RVs}
        terms = transformed_conditional_logp(
            list(outcomes),
            rvs_to_values=dict(self.frozen.rvs_to_values) | outcomes,
            rvs_to_transforms=self.frozen.rvs_to_transforms,
            jacobian=False,
        )
        logp = pt.sum([plain_tensor(term).sum() for term in terms])
        return LogpDerivatives(logp, self._values, self.unconstrained, list(outcomes.values()))

    def points(self, unconstrained: np.ndarray) -> dict[str, np.ndarray]:
        """Natural values by name, for an array of shape (points, size)."""
        return self.space.backward(self.unconstrained.split(unconstrained))

    def to_natural(self, unconstrained: np.ndarray) -> np.ndarray:
        return self.natural.join(self.points(unconstrained), len(unconstrained))

    def to_unconstrained(self, natural: np.ndarray) -> np.ndarray:
        """Not finite for a point outside the range of its transform."""
        moved = self.space.forward(self.natural.split(natural))
        return self.unconstrained.join(moved, len(natural))

    def log_jacobian(self, unconstrained: np.ndarray) -> np.ndarray:
        return self.space.log_jacobian(self.unconstrained.split(unconstrained))

    def jacobian(self, point: np.ndarray) -> np.ndarray:
        """d natural / d unconstrained, with a row for each natural parameter."""
        plain = [name for name, transform in self.transforms.items() if transform is None]
        rows = np.isin(self.natural.owners, plain)
        matrix = np.zeros((self.natural.size, self.unconstrained.size))
        matrix[rows, np.isin(self.unconstrained.owners, plain)] = 1
        for row in np.flatnonzero(~rows):
            unit = np.eye(1, self.natural.size, row)[0]
            matrix[row] = self._projection.logp_and_grad(point, unit)[1]
        # An element that a constraint fixes, as on the diagonal of a factor, moves by rounding.
        matrix[np.abs(matrix) < 1e-14 * np.abs(matrix).max(axis=0)] = 0
        return matrix

    def transform_curvature(self, point: np.ndarray, grad: np.ndarray) -> np.ndarray:
        """The share of minus the unconstrained Hessian that the transforms alone put there.

        It is −Σ gₖ ∇²θₖ for the natural gradient g, and so vanishes at an optimum.
        """
        jacobian = self.jacobian(point)
        lengths = np.linalg.norm(jacobian, axis=0)
        natural_grad = np.linalg.lstsq((jacobian / lengths).T, grad / lengths)[0]
        return self._projection.neg_hessian(point, natural_grad)

    def wrapped(self, values: np.ndarray, around: np.ndarray | float, layout: Layout) -> np.ndarray:
        """The values with each angle moved to within half a turn of ``around``."""
        if not self.angles:
            return values
        turned = around + (values - around + np.pi) % (2 * np.pi) - np.pi
        return np.where(np.isin(layout.owners, self.angles), turned, values)

    def labels_moved_by(self, coordinates: np.ndarray | list[int]) -> list[str]:
        """The names by which the user knows some unconstrained coordinates."""
        labels: list[str] = []
        for name, natural in self.natural.templates.items():
            own = self.unconstrained.templates[name]
            labels += row_labels(name, natural) if own.shape == natural.shape else [name] * own.size
        return list(dict.fromkeys(np.array(labels)[coordinates].tolist()))

    def stretch(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """How many times further each unconstrained coordinate moves the parameters at ``end``."""
        before, after = (np.linalg.norm(self.jacobian(point), axis=0) for point in (start, end))
        return after / before

    def children_of(self, coordinates: np.ndarray) -> list[str]:
        """The free variables whose priors depend on the given coordinates."""
        parents = set(self.unconstrained.owners[coordinates].tolist())
        return [n for n in self.names if (parents - {n}).intersection(self.density.parents([n]))]

    @cached_property
    def _projection(self) -> LogpDerivatives:
        """weights · natural(unconstrained), whose derivatives are those of the transforms."""
        weights = pt.vector(shape=(self.natural.size,))
        natural = self.frozen.replace_rvs_by_values([self.frozen[name] for name in self.names])
        flat = pt.concatenate([plain_tensor(item).ravel() for item in natural])
        return LogpDerivatives((weights * flat).sum(), self._values, self.unconstrained, [weights])


def _unpickled(model: bytes, integrated: list[str]) -> Parameters:
    return Parameters(cloudpickle.loads(model), integrated)


def _template(name: str, value: np.ndarray, natural: xr.DataArray) -> xr.DataArray:
    """Axes that a transform leaves at their length keep their labels."""
    kept = np.ndim(value) == natural.ndim
    coords = {}
    for axis, length in enumerate(np.shape(value)):
        if kept and length == natural.shape[axis]:
            coords[natural.dims[axis]] = natural.coords[natural.dims[axis]]
        else:
            coords[f"{name}_dim_{axis}"] = np.arange(length)
    return xr.DataArray(np.zeros(np.shape(value)), dims=list(coords), coords=coords, name=name)


def _require_supported(model: pm.Model, size: int) -> None:
    if size > MAX_PARAMETERS:
        raise SizeLimitError(
            f"The model has {size:,} parameters, and the limit for a dense covariance is "
            f"{MAX_PARAMETERS:,}. Integrate effects out with `integrate=`, or rely on MCMC."
        )
    if discrete := [rv.name for rv in model.free_RVs if not rv.dtype.startswith("float")]:
        raise IrregularOptimumError(
            f"The parameters {listed(discrete)} are discrete, so there is no derivative in them. "
            "Sum them out, for example with `pm.Mixture`, or rely on MCMC."
        )
    if coarse := [rv.name for rv in model.free_RVs if rv.dtype != "float64"]:
        raise UnsupportedModelError(
            f"The parameters {listed(coarse)} are in single precision, in which an optimum cannot "
            "be verified. Build the model with `pytensor.config.floatX = 'float64'`."
        )
