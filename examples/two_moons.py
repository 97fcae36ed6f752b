"""The boundary plot serves any model of two inputs: here an MLP on two interleaved moons."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import nn, optim
from minigrad.models import plot_decision_boundary, plot_hidden_space

rng = np.random.default_rng(0)
angle, y = rng.uniform(0, np.pi, 200), np.arange(200) % 2
arc = np.column_stack([np.cos(angle), np.sin(angle)])
X = np.where(y[:, None], [1, 0.5] - arc, arc) + rng.normal(0, 0.12, (200, 2))

model = nn.MLP([2, 8, 1], activation="tanh", seed=0)
optimizer = optim.Adam(model.parameters(), lr=0.03, weight_decay=1e-4)
step = mg.compile(lambda X, y: nn.bce_with_logits(model(X), y), model, optimizer)
losses = step.run(X, y, steps=500)
accuracy = np.mean((model(X).data[:, 0] > 0) == y)
print(f"training accuracy {accuracy:.1%}")

figure, (left, right) = plt.subplots(1, 2, figsize=(7.4, 3.9), layout="constrained")
plot_decision_boundary(model, X, y, epoch=len(losses), loss=losses[-1], ax=left)
plot_hidden_space(model, X, y, ax=right)
Path("out").mkdir(exist_ok=True)
figure.savefig("out/two_moons.png", dpi=130)
assert accuracy > 0.97
