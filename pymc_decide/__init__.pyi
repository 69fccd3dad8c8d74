from . import conjugate, errors, losses
from ._draws.io.api import open_trace
from ._draws.weights.trace import WeightedTrace
from .asymptotics.api import NormalApproximation, normal_approximation
from .asymptotics.comparison.api import NormalComparison, compare_normal
from .asymptotics.consistency import concentration
from .decisions.actions.specs import Budget, Chance, Integer, Real
from .decisions.api import decide
from .decisions.information.api import evppi, evsi
from .decisions.records import Gain, ScenarioResult
from .decisions.result import Decision, open_decision
from .decisions.risk import CVaR
from .decisions.stability import Stability
from .estimation.api import expected_loss, point_estimate
from .estimation.intervals import interval
from .estimation.ranking import rank, select
from .estimation.table import summary
from .importance.api import reweight
from .importance.model_change.api import what_if
from .importance.proposals import importance_sample
from .importance.scaling.api import power_scale
from .plots.asymptotics import plot_concentration, plot_normal_comparison
from .plots.decisions import plot_decision
from .plots.estimation import plot_expected_loss
from .plots.importance import plot_weights
from .plots.information import plot_evsi
from .plots.predictive import plot_predictive
from .plots.sensitivity import plot_influence
from .predictive.api import predict
from .predictive.density import predictive_density
from .sensitivity.api import influence
from .sensitivity.priors import prior_sensitivity
from .sensitivity.result import Influence

__version__: str
__all__ = [
    "Budget",
    "CVaR",
    "Chance",
    "Decision",
    "Gain",
    "Influence",
    "Integer",
    "NormalApproximation",
    "NormalComparison",
    "Real",
    "ScenarioResult",
    "Stability",
    "WeightedTrace",
    "compare_normal",
    "concentration",
    "conjugate",
    "decide",
    "errors",
    "evppi",
    "evsi",
    "expected_loss",
    "importance_sample",
    "influence",
    "interval",
    "losses",
    "normal_approximation",
    "open_decision",
    "open_trace",
    "plot_concentration",
    "plot_decision",
    "plot_evsi",
    "plot_expected_loss",
    "plot_influence",
    "plot_normal_comparison",
    "plot_predictive",
    "plot_weights",
    "point_estimate",
    "power_scale",
    "predict",
    "predictive_density",
    "prior_sensitivity",
    "rank",
    "reweight",
    "select",
    "summary",
    "what_if",
]
