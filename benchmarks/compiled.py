"""The compiled step beside jax, torch, the tutorial's NumPy class and the bare matrix products."""

from __future__ import annotations

import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial

from common import print_table, race, seconds

# isort: split
import numpy as np
from nets import NETS, Net, Train, check_agreement, eager, with_jax, with_torch

import minigrad as mg

COLD_START = {
    "ours": "import minigrad as mg; from nets import NETS; xor = NETS[0];"
    "mg.compile(*xor.parts(), 'native').run(*xor.data(), steps=10_000)",
    "jax": "from nets import NETS, with_jax; with_jax(NETS[0])(10_000)",
}


def compiled(net: Net, backend: str, in_one_call: bool = True) -> Train:
    step, (X, Y) = mg.compile(*net.parts(), backend), net.data()

    def train(steps: int) -> float:
        if in_one_call:
            return step.run(X, Y, steps=steps)[-1]
        for _ in range(steps):
            loss = step(X, Y)
        return loss

    return train


def bare_products(net: Net) -> Callable[[int], object]:
    """Only the np.matmul calls of a step, into arrays made beforehand."""
    dtype, products = net.data()[0].dtype, []
    for layer, (inputs, outputs) in enumerate(zip(net.sizes, net.sizes[1:])):
        shapes = (net.batch, inputs), (outputs, inputs), (net.batch, outputs)
        x, W, g = (np.ones(shape, dtype) for shape in shapes)
        products += [(x, W.T, g.copy()), (g.T, x, W.copy())] + [(g, W, x.copy())] * (layer > 0)
    return lambda steps: [np.matmul(*product) is None for _ in range(steps) for product in products]


def microseconds(
    net: Net, trainers: dict[str, Callable[[int], object]], overhead: float
) -> dict[str, float]:
    count = net.steps(0.1, overhead)
    times = race({name: partial(train, count) for name, train in trainers.items()}, rounds=6)
    return {name: time / count * 1e6 for name, time in times.items()}


def figure(time: float) -> str:
    return f"{time:,.0f}" if time >= 100 else f"{time:.3g}"


def whole_loops() -> Iterator[list[object]]:
    for net in NETS:
        quick = {"native": compiled(net, "native"), "scan": with_jax(net)}
        slow = {"numpy": compiled(net, "numpy"), "1": with_torch(net, 1), "2": with_torch(net, 2)}
        check_agreement(net, quick | slow | {"eager": eager(net)})
        t = microseconds(net, quick, 1e-6)
        t |= microseconds(net, slow | {"products": bare_products(net)}, 100e-6)
        cells = t["native"], t["numpy"], t["scan"], min(t["1"], t["2"]), t["products"]
        yield [net, *map(figure, cells), f"{t['scan'] / t['native']:.2f}×"]


def single_calls() -> Iterator[list[object]]:
    for net in NETS:
        trainers = {"ours": compiled(net, "native", False), "jit": with_jax(net, scan=False)}
        check_agreement(net, trainers)
        ours, jit = microseconds(net, dict(trainers), 10e-6).values()
        yield [net, figure(ours), figure(jit), f"{jit / ours:.2f}×"]


def compile_times() -> Iterator[list[object]]:
    """The first call, less a later one. Nothing else has been compiled yet."""
    for make in partial(compiled, backend="native"), with_jax:
        make(Net((3, 3, 3), 3))(1)  # loading LLVM is part of the cold start
    for net in NETS:
        trainers = compiled(net, "native"), with_jax(net)
        yield [net, *(f"{seconds(partial(t, 1)) - seconds(partial(t, 1)):.3f}" for t in trainers)]


def random_shapes(seed: int, ratios: list[float]) -> Iterator[list[object]]:
    rng = np.random.default_rng(seed)
    for i in range(12):
        hidden = rng.integers(3, 65, rng.integers(1, 4)).tolist()
        sizes = (int(rng.integers(1, 41)), *hidden, int(rng.integers(1 + i % 2, 13)))
        activation, loss = ("relu", "tanh")[i // 2 % 2], ("mse", "cross_entropy")[i % 2]
        net = Net(sizes, int(rng.integers(4, 129)), activation, loss)
        quick, slow = {"native": compiled(net, "native"), "scan": with_jax(net)}, eager(net)
        check_agreement(net, quick | {"eager": slow})
        t = microseconds(net, dict(quick), 5e-6)
        t |= microseconds(net, {"eager": slow, "numpy": compiled(net, "numpy")}, 500e-6)
        ratios.append(t["scan"] / t["native"])
        cells = (figure(t[name]) for name in ("native", "numpy", "eager", "scan"))
        yield [net, *cells, f"{ratios[-1]:.2f}×"]


def tutorial_class(steps: int) -> None:
    """An epoch as the tutorial writes it: forward, loss, and an update in place."""
    X, Y = (data.T.astype(int) for data in NETS[0].data())
    W1, b1, W2, b2 = (p.data for p in NETS[0].model().parameters())
    b1, b2, m, losses = b1[:, None], b2[:, None], X.shape[1], []

    def sigmoid(z: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-z))

    for _ in range(steps):
        Z1 = W1 @ X + b1
        A1 = sigmoid(Z1)
        A2 = sigmoid(W2 @ A1 + b2)
        losses.append(-np.sum(Y * np.log(A2 + 1e-8) + (1 - Y) * np.log(1 - A2 + 1e-8)) / m)
        dZ2, slope = A2 - Y, sigmoid(Z1)
        dZ1 = (W2.T @ dZ2) * (slope * (1 - slope))
        W2 -= 0.1 * (dZ2 @ A1.T / m)
        b2 -= 0.1 * (np.sum(dZ2, axis=1, keepdims=True) / m)
        W1 -= 0.1 * (dZ1 @ X.T / m)
        b1 -= 0.1 * (np.sum(dZ1, axis=1, keepdims=True) / m)


if __name__ == "__main__":
    print_table(["Net", "Compiling, s", "jax, s"], compile_times())
    header = [
        "Net",
        "Native",
        "NumPy",
        "jax `scan`",
        "torch",
        "`np.matmul` alone",
        "Native on `scan`",
    ]
    print_table(header, whole_loops())
    print_table(["Net", "`step(X, Y)`", "jax `jit`", "Speed"], single_calls())
    speeds: list[float] = []
    rows = random_shapes(int(sys.argv[1]) if sys.argv[1:] else 0, speeds)
    print_table(["Net", "Native", "NumPy", "Eager", "jax `scan`", "Native on `scan`"], rows)
    print(
        f"\nGeometric mean of the random shapes: {statistics.geometric_mean(speeds):.2f}× `scan`."
    )
    ours, theirs = microseconds(
        NETS[0], {"ours": compiled(NETS[0], "numpy"), "tutorial": tutorial_class}, 20e-6
    ).values()
    print(f"XOR on NumPy: {ours:.1f} µs, {theirs / ours:.2f}× the tutorial's {theirs:.1f} µs.")
    run = partial(subprocess.run, check=True, cwd=sys.path[0])
    starts = {name: partial(run, [sys.executable, "-c", code]) for name, code in COLD_START.items()}
    ours, theirs = race(starts).values()
    print(f"Cold start: {ours:.2f} s, {theirs / ours:.2f}× jax's {theirs:.2f} s.")
