"""One hidden layer fits a wavy curve better and better as it gets wider."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import nn, optim


def curve(x):
    return np.sin(2.5 * x) + 0.3 * x


def fitted(width):
    x = np.linspace(-3, 3, 48)[:, None]
    model = nn.MLP([1, width, 1], activation="tanh", seed=0)
    optimizer = optim.Adam(model.parameters(), lr=optim.step_decay(0.05, every=1000))
    mg.compile(lambda x, y: nn.mse(model(x), y), model, optimizer).run(x, curve(x), steps=2000)
    return model


figure, axes = plt.subplots(1, 3, figsize=(10.4, 2.8), layout="constrained", sharey=True)
x, errors = np.linspace(-3, 3, 301)[:, None], []  # nearly all between the training points
for ax, width in zip(axes, [1, 3, 16]):
    y = fitted(width)(x).data
    errors.append(np.abs(y - curve(x)).mean())
    print(f"width {width:>2}: mean error {errors[-1]:.3f}")
    ax.plot(x, curve(x), color="#c9ccd3", linewidth=5, label="target")
    ax.plot(x, y, color="#2563b8", label="network")
    ax.set_title(f"Width {width}, mean error {errors[-1]:.3f}", fontsize=11)
    ax.spines[["top", "right"]].set_visible(False)
axes[0].legend(frameon=False)

Path("out").mkdir(exist_ok=True)
figure.savefig("out/universal_approximation.png", dpi=130)
assert errors[2] < 0.03 < errors[1] < errors[0]
