"""The XOR tutorial, runnable: gates, perceptrons, experiments and plots."""

from importlib import import_module
from typing import Any

from .autograd import TwoLayerPerceptron
from .experiments import Sweep, run_experiments, sweep
from .explanation import Explanation
from .gates import gate
from .hand import HandPerceptron
from .plots import plot_decision_boundary, plot_hidden_space, plot_loss, plot_training
from .step_units import Perceptron, handset_xor

__all__ = [
    "Explanation",
    "HandPerceptron",
    "Perceptron",
    "Sweep",
    "TwoLayerPerceptron",
    "gate",
    "handset_xor",
    "plot_decision_boundary",
    "plot_hidden_space",
    "plot_loss",
    "plot_training",
    "run_experiments",
    "sweep",
]


def __getattr__(name: str) -> Any:
    if name != "estimators":  # it needs scikit-learn, which is optional and slow to import
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(".estimators", __name__)
