"""The 2-2-1 perceptron as a graph, as a network, and as backprop written out by `derive`."""

from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad.models import TwoLayerPerceptron, gate

X, Y = gate("xor")
perceptron = TwoLayerPerceptron(seed=1)
loss = perceptron.loss(X, Y)

mg.draw(loss).save("out/xor-graph.png")
mg.draw(perceptron.net, [1, 0], loss=loss).save("out/xor-network.png")
mg.draw_steps(loss)[3].save("out/xor-step.png")

derivation = mg.derive(loss)
Path("out/xor_backprop.py").write_text(derivation.source)
Path("out/xor_backprop.tex").write_text(derivation.latex)
print(derivation.source)
print("wrote three pictures, the code and the equations to out/")

# The derived code is plain NumPy, and agrees with autograd.
derived: dict = {}
exec(derivation.source, derived)
_, gradients = derived["backprop"](**derivation.arguments)
assert all(np.allclose(gradients[key], g) for key, g in perceptron.gradients(X, Y).items())
