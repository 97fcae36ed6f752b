"""A network in the manner of micrograd: every weight is its own scalar Value."""

import random

from minigrad import Value, nn

rng = random.Random(0)


class Neuron(nn.Module):
    def __init__(self, inputs):
        self.weights = [Value(rng.uniform(-1, 1)) for _ in range(inputs)]
        self.bias = Value(0.0)

    def forward(self, x):
        return sum((w * feature for w, feature in zip(self.weights, x)), self.bias).tanh()


class Network(nn.Module):
    def __init__(self, *sizes):
        self.layers = [[Neuron(n) for _ in range(m)] for n, m in zip(sizes, sizes[1:])]

    def forward(self, x):
        for layer in self.layers:
            x = [neuron(x) for neuron in layer]
        return x[0]


samples = [((0, 0), -1), ((0, 1), 1), ((1, 0), 1), ((1, 1), -1)]
network = Network(2, 4, 1)
print(f"{len(network.parameters())} parameters")

for step in range(200):
    loss = sum((network(x) - y) ** 2 for x, y in samples) / len(samples)
    network.zero_grad()
    loss.backward()
    for p in network.parameters():
        p.data -= 0.3 * p.grad
    if step % 40 == 0:
        print(f"step {step:3}  loss {loss:.4f}")

for x, y in samples:
    print(f"{x} -> {network(x):+.2f}")
    assert network(x) * y > 0.8
