"""Separate two interleaved half-moons, and draw the boundary."""

from pathlib import Path

import numpy as np
from sklearn.datasets import make_moons

import minigrad as mg
from minigrad import nn, optim
from minigrad.models import plot_decision_boundary

X, y = make_moons(300, noise=0.15, random_state=0)
X_test, y_test = make_moons(1000, noise=0.15, random_state=1)

model = nn.MLP([2, 16, 16, 1], output="sigmoid", seed=0)
optimizer = optim.Adam(model.parameters(), lr=0.01)
history = mg.fit(model, X, y, loss=nn.bce, optimizer=optimizer, epochs=60, batch_size=50, seed=0)

accuracy = np.mean((model(X_test)[:, 0] > 0.5) == y_test)
print(f"{history}: {accuracy:.1%} of new points are on the right side")

Path("out").mkdir(exist_ok=True)
plot_decision_boundary(model, X, y).figure.savefig("out/moons.png")
print("wrote out/moons.png")
assert accuracy >= 0.97
