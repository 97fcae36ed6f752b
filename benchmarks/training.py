"""`MLPClassifier` beside scikit-learn's on digits, and how `fit` grows with the number of rows."""

from __future__ import annotations

import json
import subprocess
import sys
import tracemalloc
import warnings
from collections.abc import Iterator
from functools import partial

from common import print_table, race, seconds

# isort: split
import numpy as np
from sklearn import neural_network
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

import minigrad as mg
from minigrad import nn, optim
from minigrad.models import estimators

CONTENDERS = ["scikit-learn", "native", "numpy", "eager"]
SETTINGS = {"defaults": {}, "batch 32": {"batch_size": 32, "max_iter": 100}}


def classify(contender: str, setting: str) -> list[float]:
    """The seconds of a first and a second fit, and the accuracy on held-out digits."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, stratify=y, random_state=0)
    options = SETTINGS[setting] | {"random_state": 0, "n_iter_no_change": np.inf}
    if contender == "scikit-learn":
        classifier = neural_network.MLPClassifier(**options)
    else:
        classifier = estimators.MLPClassifier(**options, backend=contender)
    times = [seconds(lambda: classifier.fit(X, y)) for _ in range(2)]
    return [*times, classifier.score(X_test, y_test)]


def digits() -> Iterator[list[str]]:
    """Each run has a process of its own, so that its first fit loads the compiler and compiles."""
    for setting in SETTINGS:
        runs: dict[str, list[list[float]]] = {name: [] for name in CONTENDERS}
        for name in CONTENDERS * 3:
            output = subprocess.check_output([sys.executable, __file__, name, setting])
            runs[name].append(json.loads(output))
        best = {name: np.min(results, axis=0) for name, results in runs.items()}
        for name, (first, again, accuracy) in best.items():
            ratios = (f"{r:.1f}×" for r in best["scikit-learn"][:2] / [first, again])
            yield [setting, name, f"{first:.3f}", *ratios, f"{accuracy:.1%}"]


def train(X: np.ndarray, y: np.ndarray, compile: bool | str) -> None:
    model = nn.MLP([X.shape[1], 64, 10], seed=0, dtype=np.float32)
    options = {"epochs": 5, "batch_size": 64, "seed": 0, "progress": False, "compile": compile}
    mg.fit(model, X, y, loss=nn.cross_entropy, optimizer=optim.Adam(model.parameters()), **options)


def scaling() -> Iterator[list[str]]:
    X = np.random.default_rng(0).standard_normal((600_000, 64), np.float32)
    y = X[:, :10].argmax(1)
    for compile in ("native", "numpy", False):
        sizes = {str(n): partial(train, X[:n], y[:n], compile) for n in (60_000, 600_000)}
        small, large = race(sizes, rounds=2).values()
        tracemalloc.start()
        train(X, y, compile)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        growth, memory = f"{large / small:.1f}×", f"{peak / X.nbytes:.2f}×"
        yield [str(compile or "eager"), f"{small:.2f}", f"{large:.2f}", growth, memory]


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(classify(*sys.argv[1:])))
    else:
        header = ["Digits", "Run by", "First fit, s", "Speed", "Speed of a second fit", "Accuracy"]
        print_table(header, digits())
        header = ["fit", "60,000 rows, s", "600,000 rows, s", "Growth", "Added memory / data"]
        print_table(header, scaling())
