import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import neural_network
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from minigrad.models import estimators
from minigrad.models.estimators import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(50, 3))
QUICK = {"hidden_layer_sizes": 10, "learning_rate_init": 0.05, "max_iter": 30, "backend": "numpy"}


@parametrize_with_checks([MLPClassifier(**QUICK), MLPRegressor(**QUICK)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("name", "y", "options"),
    [
        ("MLPClassifier", np.array(["a", "b", "c"])[X.argmax(1)], {"backend": "auto"}),
        ("MLPClassifier", X[:, 0] > 0, {"activation": "logistic", "backend": "eager"}),
        ("MLPClassifier", (X > 0).astype(int), {"activation": "tanh", "solver": "sgd"}),
        ("MLPRegressor", X[:, 0] ** 2, {"solver": "sgd", "nesterovs_momentum": False}),
        ("MLPRegressor", X[:, :2] ** 2, {"activation": "identity", "beta_1": 0.5, "beta_2": 0.9}),
        ("MLPRegressor", X[:, 0], {"solver": "sgd", "momentum": 0, "learning_rate": "invscaling"}),
    ],
)
def test_from_equal_weights_it_trains_as_scikit_learn_does(name, y, options):
    options = options | {"alpha": 0.5, "batch_size": 20, "shuffle": False, "warm_start": True}
    options |= {"hidden_layer_sizes": (5, 4), "max_iter": 1, "epsilon": 1e-14, "random_state": 0}
    ours = getattr(estimators, name)(backend=options.pop("backend", "numpy"), **options).fit(X, y)
    theirs = getattr(neural_network, name)(**options).fit(X, y)
    for own, other in zip(ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_):
        own[...] = other
    for estimator in (ours, theirs):
        estimator.set_params(max_iter=4).fit(X, y)
    method = "predict_proba" if name == "MLPClassifier" else "predict"
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-9, strict=True)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))
    if theirs.n_outputs_ == 1 or name == "MLPClassifier":
        assert_allclose(ours.loss_curve_[1:], theirs.loss_curve_[1:])


def test_a_parallel_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(**QUICK, random_state=0))
    grid = {"mlpclassifier__learning_rate_init": [1e-6, 0.05]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(*load_iris(return_X_y=True))
    assert search.best_params_ == {"mlpclassifier__learning_rate_init": 0.05}
    assert search.best_score_ > 0.9


def test_training_stops_when_the_loss_stalls_and_warns_if_it_has_not():
    def epochs(**options):
        return MLPRegressor(**QUICK | options, n_iter_no_change=2).fit(X, X[:, 0]).n_iter_

    assert epochs(tol=1e9) == 4
    # The rate is divided by 5 from 1e-5 until it is below 1e-6.
    assert epochs(tol=1e9, solver="sgd", learning_rate="adaptive", learning_rate_init=1e-5) == 10
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        epochs(max_iter=2)


def test_early_stopping_keeps_the_best_weights():
    noise = np.random.default_rng(1).normal(size=50)
    options = QUICK | {"early_stopping": True, "random_state": 0, "validation_fraction": 0.3}
    full = MLPRegressor(**options).fit(X, noise)
    best = int(np.argmax(full.validation_scores_)) + 1
    assert best < full.n_iter_ < 30
    short = MLPRegressor(**options | {"max_iter": best}).fit(X, noise)
    assert_allclose(full.predict(X), short.predict(X))


def test_partial_fit_continues_where_it_left_off():
    y = X.argmax(1)
    whole = MLPClassifier(**QUICK | {"max_iter": 3}, random_state=0).fit(X, y)
    pieces = MLPClassifier(**QUICK, random_state=0)
    for _ in range(3):
        pieces.partial_fit(X, y, classes=[0, 1, 2])
    assert_allclose(pieces.loss_curve_, whole.loss_curve_)
    with pytest.raises(ValueError, match=r"classes \[3\]"):
        pieces.partial_fit(X, y + 1)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "lbfgs"},
        {"max_fun": 10},
        {"loss": "poisson"},
        {"learning_rate": "adaptive"},
        {"hidden_layer_sizes": (10, 0)},
        {"alpha": -1},
        {"batch_size": "all"},
    ],
)
def test_what_is_not_supported_is_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        MLPRegressor(**options).fit(X, X[:, 0])
