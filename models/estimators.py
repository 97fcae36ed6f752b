"""scikit-learn estimators over `fit`, under scikit-learn's names and with its arithmetic."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from minigrad import History, Value, fit, nn, no_grad, optim, sigmoid, softmax

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "the estimators need scikit-learn: pip install scikit-learn"
    ) from error
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

_ACTIVATIONS = {"relu": "relu", "tanh": "tanh", "logistic": "sigmoid", "identity": None}
_PREDICTION_BATCH = 4096  # bounds the memory of the hidden layers

Rule = tuple[str, Callable[[Any], bool]]


def _one_of(*options: Any) -> Rule:
    return " or ".join(map(repr, options)), lambda x: np.isscalar(x) and x in options


def _is_count(x: Any) -> bool:
    return isinstance(x, Integral) and int(x) >= 1


def _number(words: str, holds: Callable[[Any], bool]) -> Rule:
    return f"a number {words}", lambda x: isinstance(x, Real) and holds(x)


_FLAG = _one_of(True, False)
_POSITIVE = _number("above 0", lambda x: 0 < x < math.inf)
_NOT_NEGATIVE = _number("of at least 0", lambda x: 0 <= x < math.inf)
_FRACTION = _number("of at least 0 and below 1", lambda x: 0 <= x < 1)
_RULES: dict[str, Rule] = {
    "hidden_layer_sizes": ("whole numbers above 0", lambda x: all(map(_is_count, np.ravel(x)))),
    "activation": _one_of(*_ACTIVATIONS),
    "solver": _one_of("adam", "sgd"),
    "batch_size": ("'auto' or a whole number above 0", lambda x: _is_count(x) or x == "auto"),
    "learning_rate": _one_of("constant", "invscaling", "adaptive"),
    "max_iter": ("a whole number above 0", _is_count),
    "n_iter_no_change": ("a whole number above 0, or inf", lambda x: _is_count(x) or x == math.inf),
    "backend": _one_of("auto", "native", "numpy", "eager"),
    **dict.fromkeys(["learning_rate_init", "epsilon"], _POSITIVE),
    **dict.fromkeys(["alpha", "power_t", "tol", "momentum"], _NOT_NEGATIVE),
    **dict.fromkeys(["validation_fraction", "beta_1", "beta_2"], _FRACTION),
    **dict.fromkeys(["shuffle", "warm_start", "nesterovs_momentum", "early_stopping"], _FLAG),
}


class _MLP(BaseEstimator):
    """A subclass says how to encode targets, measure the loss, and decode outputs."""

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: Any = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        backend: str = "auto",
    ) -> None:
        self.hidden_layer_sizes, self.activation = hidden_layer_sizes, activation
        self.solver, self.alpha, self.batch_size = solver, alpha, batch_size
        self.learning_rate, self.learning_rate_init = learning_rate, learning_rate_init
        self.power_t, self.max_iter, self.shuffle = power_t, max_iter, shuffle
        self.random_state, self.verbose, self.warm_start = random_state, verbose, warm_start
        self.momentum, self.nesterovs_momentum = momentum, nesterovs_momentum
        self.early_stopping, self.validation_fraction = early_stopping, validation_fraction
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon
        self.tol, self.n_iter_no_change, self.backend = tol, n_iter_no_change, backend

    def fit(self, X: Any, y: Any) -> Any:
        """Train for up to `max_iter` epochs, from new weights unless `warm_start` is set."""
        X, y, rng = self._prepare(X, y, fresh=not (self.warm_start and hasattr(self, "model_")))
        self.optimizer_ = self._optimizer()
        held_out = None
        if self.early_stopping:
            X, X_held, y, y_held = train_test_split(
                X,
                y,
                test_size=self.validation_fraction,
                stratify=y if y.ndim == 1 else None,
                random_state=rng.integers(2**32),
            )
            if len(y_held) < 2:
                raise ValueError("the validation set is too small: raise validation_fraction")
            held_out = X_held, y_held
        patience = _Patience(self, len(X), held_out)
        self._train(X, y, rng, self.max_iter, patience)
        if patience.best_weights:
            self.model_.load_state_dict(patience.best_weights)
        if not patience.ran_out:
            message = f"the loss was still improving after max_iter={self.max_iter} epochs"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _partial_fit(self, X: Any, y: Any, **classes: Any) -> Any:
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        fresh = not hasattr(self, "model_")
        X, y, rng = self._prepare(X, y, fresh, **classes)
        if fresh:
            self.optimizer_ = self._optimizer()
        self._train(X, y, rng, 1, _Patience(self, len(X), None))
        return self

    def _prepare(self, X: Any, y: Any, fresh: bool, **classes: Any) -> tuple[Any, Any, Any]:
        for name, (wanted, holds) in _RULES.items():
            if not holds(given := getattr(self, name)):
                raise ValueError(f"the {name!r} parameter must be {wanted}, got {given!r}")
        if self.solver == "adam" and self.learning_rate != "constant":
            raise ValueError(f"learning_rate={self.learning_rate!r} needs solver='sgd'")
        X, y = validate_data(
            self, X, y, multi_output=True, dtype=[np.float64, np.float32], order="C", reset=fresh
        )
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        y, outputs = self._encode(y, fresh, **classes)
        seed = self.random_state
        if not isinstance(seed, Integral | np.random.Generator | None):
            seed = check_random_state(seed).randint(2**31 - 1)
        rng = np.random.default_rng(seed)
        sizes = X.shape[1], *np.ravel(self.hidden_layer_sizes), outputs
        if fresh:
            self.model_ = self._network(sizes, X.dtype, rng)
            self.n_layers_, self.n_outputs_ = len(sizes), outputs
            self.loss_curve_: list[float] = []
            self.t_ = 0
        elif sizes != self.model_.sizes:
            raise ValueError(f"cannot continue a network of sizes {self.model_.sizes} as {sizes}")
        return X, y, rng

    def _network(self, sizes: Any, dtype: np.dtype, rng: np.random.Generator) -> nn.MLP:
        """Glorot's initialisation, which the default learning rate and `tol` are tuned for."""
        model = nn.MLP(sizes, _ACTIVATIONS[self.activation], seed=rng, dtype=dtype)
        for layer in _linear_layers(model):
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / sum(layer.weight.shape))
            for p in layer.parameters():
                p.data = rng.uniform(-bound, bound, p.shape).astype(dtype)
        return model

    def _optimizer(self) -> optim.Optimizer:
        params, lr = self.model_.parameters(), self.learning_rate_init
        if self.solver == "adam":
            return optim.Adam(params, lr, (self.beta_1, self.beta_2), self.epsilon)
        return optim.SGD(params, lr, self.momentum, nesterov=self.nesterovs_momentum)

    def _train(self, X: Any, y: Any, rng: Any, epochs: int, on_epoch: _Patience) -> None:
        weights = [layer.weight for layer in _linear_layers(self.model_)]
        error, alpha = self._error, float(self.alpha)

        def loss(output: Value, target: Any) -> Value:
            penalty = alpha / 2 / len(target) * sum((w**2).sum() for w in weights) if alpha else 0
            return error(output, target) + penalty

        history = fit(
            self.model_,
            X,
            y,
            loss=loss,
            optimizer=self.optimizer_,
            epochs=epochs,
            batch_size=200 if self.batch_size == "auto" else self.batch_size,
            shuffle=self.shuffle,
            seed=rng,
            progress=bool(self.verbose),
            on_epoch=on_epoch,
            compile=self.backend != "eager" and self.backend,
        )
        self.loss_curve_ += history.loss
        self.n_iter_, self.loss_ = len(history.loss), history.loss[-1]
        self.best_loss_ = None if self.early_stopping else min(self.loss_curve_)
        self.validation_scores_ = on_epoch.scores if self.early_stopping else None
        self.best_validation_score_ = on_epoch.best if self.early_stopping else None

    @no_grad()
    def _outputs(self, X: np.ndarray) -> np.ndarray:
        starts = range(0, len(X), _PREDICTION_BATCH)
        return np.concatenate([self.model_(X[i : i + _PREDICTION_BATCH]).data for i in starts])

    def _checked_outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        return self._outputs(validate_data(self, X, reset=False))

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's weights, shaped (in, out): views of those in `model_`."""
        return [layer.weight.data.T for layer in _linear_layers(self.model_)]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        return [layer.bias.data for layer in _linear_layers(self.model_)]


def _linear_layers(model: nn.MLP) -> list[Any]:
    return [layer for layer in model if isinstance(layer, nn.Linear)]


class _Patience:
    """Called after each epoch: lowers the learning rate, and stops when the score has stalled."""

    def __init__(self, estimator: _MLP, samples: int, held_out: Any) -> None:
        self.estimator, self.samples, self.held_out = estimator, samples, held_out
        self.scores: list[float] = []
        self.best, self.stalled, self.ran_out = -math.inf, 0, False
        self.best_weights: dict[str, np.ndarray] = {}

    def __call__(self, epoch: int, history: History) -> bool:
        mlp, optimizer = self.estimator, self.estimator.optimizer_
        score = mlp._held_out_score(*self.held_out) if self.held_out else -history.loss[-1]
        self.scores.append(score)
        self.stalled = self.stalled + 1 if score < self.best + mlp.tol else 0
        if self.held_out and score > self.best:
            self.best_weights = mlp.model_.state_dict()
        self.best = max(self.best, score)
        mlp.t_ += self.samples
        if mlp.learning_rate == "invscaling":
            optimizer.lr = mlp.learning_rate_init / (mlp.t_ + 1) ** mlp.power_t
        if self.stalled > mlp.n_iter_no_change:
            if mlp.learning_rate == "adaptive" and (rate := optimizer.rate(0)) > 1e-6:
                optimizer.lr, self.stalled = rate / 5, 0
            else:
                self.ran_out = True
        return self.ran_out


class MLPClassifier(ClassifierMixin, _MLP):
    """A multi-layer perceptron for two classes, many classes, or several labels per sample."""

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> MLPClassifier:
        """One more epoch, on these samples. The first call needs all the `classes`."""
        if not hasattr(self, "model_"):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit")
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes={classes!r} differs from the first call's {self.classes_}")
        return self._partial_fit(X, y, classes=classes)

    def _encode(self, y: Any, fresh: bool, classes: Any = None) -> tuple[np.ndarray, int]:
        check_classification_targets(y)
        if y.ndim == 2 and type_of_target(y) != "multilabel-indicator":
            raise ValueError("y has several columns, so each must be a label of 0 or 1")
        if fresh:
            self._multilabel = y.ndim == 2
            known = np.arange(y.shape[1]) if y.ndim == 2 else y if classes is None else classes
            self.classes_ = np.unique(known)
        if y.ndim == 2:
            return y == 1, y.shape[1]
        if len(unknown := np.setdiff1d(y, self.classes_)):
            raise ValueError(f"y has the classes {unknown}, which are not among {self.classes_}")
        count = len(self.classes_)
        return np.searchsorted(self.classes_, y), 1 if count == 2 else count

    @property
    def _error(self) -> Callable[[Value, Any], Value]:
        if self._multilabel or len(self.classes_) == 2:
            return lambda z, y: nn.bce_with_logits(z, y) * z.shape[1]
        return nn.cross_entropy

    def _decode(self, z: np.ndarray) -> np.ndarray:
        if self._multilabel:
            return (z > 0).astype(int)
        return (z[:, 0] > 0).astype(int) if len(self.classes_) == 2 else z.argmax(1)

    def _held_out_score(self, X: np.ndarray, y: np.ndarray) -> float:
        return accuracy_score(y, self._decode(self._outputs(X)))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each sample, or its row of 0s and 1s for several labels."""
        decoded = self._decode(self._checked_outputs(X))
        return decoded if self._multilabel else self.classes_[decoded]

    def predict_proba(self, X: Any) -> np.ndarray:
        """A probability for each sample and each of `classes_`."""
        z = self._checked_outputs(X)
        if self._multilabel:
            return sigmoid(z)
        return sigmoid(np.hstack([-z, z])) if len(self.classes_) == 2 else softmax(z)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class MLPRegressor(RegressorMixin, _MLP):
    """A multi-layer perceptron that minimises the squared error of one or more targets."""

    def partial_fit(self, X: Any, y: Any) -> MLPRegressor:
        """One more epoch, on these samples."""
        return self._partial_fit(X, y)

    def _encode(self, y: Any, fresh: bool) -> tuple[np.ndarray, int]:
        y = np.asarray(y, float).reshape(len(y), -1)
        return y, y.shape[1]

    @staticmethod
    def _error(output: Value, y: Any) -> Value:
        return nn.mse(output, y) * (output.shape[1] / 2)

    def _held_out_score(self, X: np.ndarray, y: np.ndarray) -> float:
        return r2_score(y, self._outputs(X))

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._checked_outputs(X)
        return outputs[:, 0] if self.n_outputs_ == 1 else outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
