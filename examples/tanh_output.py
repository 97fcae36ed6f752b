"""XOR with targets of -1 and 1: a tanh output and the squared error."""

import minigrad as mg
from minigrad import nn, optim
from minigrad.models import gate

X, Y = gate("xor")
X, Y = 2 * X - 1, 2 * Y - 1
model = nn.MLP([2, 4, 1], activation="tanh", output="tanh", columns=True, seed=0)
optimizer = optim.SGD(model.parameters(), lr=0.1)
mg.compile(lambda X, Y: nn.mse(model(X), Y), model, optimizer).run(X, Y, steps=1000)

outputs = model(X).data
print("targets", Y[0], "outputs", outputs[0].round(2))
assert abs(outputs - Y).max() < 0.1
