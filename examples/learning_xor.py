"""Gradient descent finds the gates by itself. Draws the boundary and hidden space as it does."""

from pathlib import Path

from minigrad.models import TwoLayerPerceptron, gate, plot_training

X, Y = gate("xor")
net = TwoLayerPerceptron(seed=8)
net.train(X, Y, print_interval=2000)
print(net.explain(X, Y))

Path("out").mkdir(exist_ok=True)
plot_training(net, X, Y).savefig("out/learning_boundary.png", dpi=130)
plot_training(net, X, Y, hidden=True).savefig("out/learning_hidden.png", dpi=130)
assert (net.predict(X) == Y).all()
