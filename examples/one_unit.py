"""One step unit learns AND, OR and NAND, and fails on XOR: no line separates its classes."""

from pathlib import Path

import matplotlib.pyplot as plt

from minigrad.models import Perceptron, gate, plot_decision_boundary

figure, axes = plt.subplots(1, 4, figsize=(10.4, 3.0), layout="constrained")
learned = {}
for ax, name in zip(axes, ["AND", "OR", "NAND", "XOR"]):
    X, Y = gate(name)
    unit = Perceptron()
    print(f"{name:<5}", end="")
    learned[name] = unit.train(X, Y)
    plot_decision_boundary(unit, X, Y, ax=ax)
    ax.set_title(f"{name}: {(unit.predict(X) == Y).sum()} of 4 right")

Path("out").mkdir(exist_ok=True)
figure.savefig("out/one_unit.png", dpi=130)
assert learned == {"AND": True, "OR": True, "NAND": True, "XOR": False}
