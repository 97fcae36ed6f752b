"""Tune MLPClassifier on handwritten digits with scikit-learn's grid search."""

from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler

from minigrad.models.estimators import MLPClassifier

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)

network = MLPClassifier(learning_rate_init=0.01, tol=1e-3, random_state=0)
pipeline = Pipeline([("scale", MinMaxScaler()), ("mlp", network)])
grid = {"mlp__hidden_layer_sizes": [(8,), (100,)]}
search = GridSearchCV(pipeline, grid, cv=3).fit(X, y)  # n_jobs=-1 spreads a larger grid over cores

for settings, score in zip(search.cv_results_["params"], search.cv_results_["mean_test_score"]):
    print(f"{score:.1%} in cross-validation with {settings}")
accuracy = search.score(X_test, y_test)
print(f"{accuracy:.1%} of {len(y_test)} held-out digits are right")
assert accuracy >= 0.97
