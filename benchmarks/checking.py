"""How long `check_backprop` takes, beside PyTorch's gradcheck, which does not name the mistake."""

from functools import partial

from common import print_table, race

# isort: split
import numpy as np
import torch

import minigrad as mg

NETS = [((2, 2, 1), 4), ((64, 32, 10), 64), ((784, 128, 64, 10), 64), ((784, 128, 64, 10), 640)]
MOST_FOR_TORCH = 5000  # its full check runs the net twice for each parameter


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


# What each case multiplies dA by in the first layer, given that layer's activation.
SLOPES = {
    None: lambda a: a * (1 - a),
    "derivative-argument": lambda a: sigmoid(a) * (1 - sigmoid(a)),
    "unexplained": lambda a: a * (1 + a),
}


class Net:
    def __init__(self, sizes, cause):
        rng = np.random.default_rng(0)
        self.W = [0.01 * rng.standard_normal(shape) for shape in zip(sizes[1:], sizes)]
        self.b = [np.zeros((n, 1)) for n in sizes[1:]]
        self.lr, self.cause = 0.1, cause

    def forward(self, X):
        self.A = [X]
        for W, b in zip(self.W, self.b):
            self.A.append(sigmoid(W @ self.A[-1] + b))
        return self.A[-1]

    def compute_loss(self, P, Y):
        return -np.sum(Y * np.log(P) + (1 - Y) * np.log(1 - P)) / Y.shape[1]

    def backward(self, X, Y):
        dZ = (self.A[-1] - Y) / Y.shape[1]
        for i in reversed(range(len(self.W))):
            before = self.W[i].T @ dZ * SLOPES[self.cause if i == 1 else None](self.A[i])
            self.W[i] -= self.lr * dZ @ self.A[i].T
            self.b[i] -= self.lr * dZ.sum(axis=1, keepdims=True)
            dZ = before


class UntidyNet(Net):
    def compute_loss(self, P, Y):
        return float(super().compute_loss(P, Y))


def check(net, X, Y):
    result = mg.check_backprop(net, X, Y)
    assert result.cause == net.cause, result


def torch_check(net, X, Y):
    def loss(*parameters):
        A = torch.from_numpy(X)
        for W, b in zip(parameters, parameters[len(net.W) :]):
            A = torch.sigmoid(W @ A + b)
        return torch.nn.functional.binary_cross_entropy(A, torch.from_numpy(Y))

    torch.autograd.gradcheck(loss, [torch.tensor(x, requires_grad=True) for x in net.W + net.b])


def row(sizes, samples):
    rng = np.random.default_rng(1)
    X = rng.random((sizes[0], samples))
    Y = rng.integers(2, size=(sizes[-1], samples)).astype(float)
    nets = [*(Net(sizes, cause) for cause in SLOPES), UntidyNet(sizes, "derivative-argument")]
    contenders = {str(i): partial(check, net, X, Y) for i, net in enumerate(nets)}
    if sum(W.size for W in nets[0].W) <= MOST_FOR_TORCH:
        contenders["torch"] = partial(torch_check, nets[0], X, Y)
    times = race(contenders, rounds=2)
    peer = times.pop("torch", None)
    against = f"{peer:.3f} s, {peer / times['0']:.2f}×" if peer else "not run"
    return "-".join(map(str, sizes)), samples, *(f"{t:.3f} s" for t in times.values()), against


if __name__ == "__main__":
    header = ["net", "samples", "right", "mistake named", "unexplained", "named, by differences"]
    print_table([*header, "torch gradcheck, and ÷ right"], (row(*net) for net in NETS))
