"""Work out the gradients of a 2-2-1 net by hand, and set them beside autograd's."""

import numpy as np

import minigrad as mg
from minigrad import nn

X = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])  # one column is one sample
Y = np.array([[0, 1, 1, 0]])
m = X.shape[1]

model = nn.MLP([2, 2, 1], activation="sigmoid", output="sigmoid", columns=True, seed=0)
loss = nn.bce(model(X), Y)

# The same net in plain NumPy, forward and then backward.
W1, b1, W2, b2 = (parameter.data for parameter in model.parameters())
A1 = 1 / (1 + np.exp(-(W1 @ X + b1)))
A2 = 1 / (1 + np.exp(-(W2 @ A1 + b2)))

dZ2 = A2 - Y
dA1 = W2.T @ dZ2
dZ1 = dA1 * A1 * (1 - A1)
hand = {
    "dZ2": dZ2,
    "dW2": dZ2 @ A1.T / m,
    "db2": dZ2.sum(axis=1, keepdims=True) / m,
    "dA1": dA1,
    "dZ1": dZ1,
    "dW1": dZ1 @ X.T / m,
    "db1": dZ1.sum(axis=1, keepdims=True) / m,
}

right = mg.compare(loss, hand)
print(right, end="\n\n")

print("And if we forget to divide dW1 by m:\n")
wrong = mg.compare(loss, hand | {"dW1": dZ1 @ X.T})
print(wrong)

assert right.ok and wrong.cause == "scale"
