"""A NumPy net that will not learn XOR, the two reasons why, and the same net once it is fixed."""

import numpy as np

import minigrad as mg
from minigrad import Value

X = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])
Y = np.array([[0, 1, 1, 0]])


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


class Net:
    def __init__(self, scale):
        rng = np.random.default_rng(0)
        self.W1, self.b1 = scale * rng.standard_normal((3, 2)), np.zeros((3, 1))
        self.W2, self.b2 = scale * rng.standard_normal((1, 3)), np.zeros((1, 1))
        self.lr = 0.5

    def forward(self, X):
        self.Z1 = self.W1 @ X + self.b1
        self.A1 = sigmoid(self.Z1)
        self.A2 = sigmoid(self.W2 @ self.A1 + self.b2)
        return self.A2

    def compute_loss(self, prediction, Y):
        return -np.mean(Y * np.log(prediction) + (1 - Y) * np.log(1 - prediction))

    def hidden_slope(self):
        return sigmoid(self.A1) * (1 - sigmoid(self.A1))  # the bug

    def backward(self, X, Y):
        m = X.shape[1]
        dZ2 = self.A2 - Y
        dZ1 = self.W2.T @ dZ2 * self.hidden_slope()
        self.W2 -= self.lr * dZ2 @ self.A1.T / m
        self.b2 -= self.lr * dZ2.sum(axis=1, keepdims=True) / m
        self.W1 -= self.lr * dZ1 @ X.T / m
        self.b1 -= self.lr * dZ1.sum(axis=1, keepdims=True) / m


class FixedNet(Net):
    def hidden_slope(self):
        return self.A1 * (1 - self.A1)


def trained(net):
    for _ in range(3000):
        net.forward(X)
        net.backward(X, Y)
    loss = net.compute_loss(net.forward(X), Y)
    print(f"\nAfter training, the loss is {loss:.3f}. Outputs: {net.A2.round(2)[0]}\n")
    return loss


print("1. The net as written.")
trained(Net(scale=0.01))
print(broken := mg.check_backprop(Net(scale=0.01), X, Y))

print("\n2. With the line that the check gave.")
trained(FixedNet(scale=0.01))
print(fixed := mg.check_backprop(FixedNet(scale=0.01), X, Y))

print("\n3. The gradients are right, yet it still does not learn. Why not?\n")
net = FixedNet(scale=0.01)
for name in ("W1", "b1", "W2", "b2"):  # NumPy code runs on Values unchanged
    setattr(net, name, Value(getattr(net, name), name))
print(report := mg.diagnose(net.compute_loss(net.forward(X), Y)))

print("\n4. With weights of ordinary size.")
loss = trained(FixedNet(scale=1))

assert broken.cause == "derivative-argument" and fixed.ok
assert [finding.kind for finding in report.findings] == ["vanishing"] and loss < 0.05
