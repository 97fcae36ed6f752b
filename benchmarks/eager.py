"""The eager engine: scalars beside micrograd, a training step beside torch and MyGrad."""

from __future__ import annotations

import compileall
import gc
import subprocess
import sys
import tracemalloc
from collections.abc import Iterator
from functools import partial
from typing import Any

from common import print_table, race

# isort: split
import micrograd.engine
import numpy as np
from nets import NETS, check_agreement, eager, with_mygrad, with_torch

import minigrad


def scalar_pass(Value: Any) -> float:
    """Forward and backward through a 2-16-16-1 net of scalar Values, on 100 samples."""
    rng, sizes = np.random.default_rng(0), (2, 16, 16, 1)
    layers = [
        [[Value(w) for w in unit] for unit in rng.uniform(-1, 1, (outputs, inputs + 1)).tolist()]
        for inputs, outputs in zip(sizes, sizes[1:])
    ]
    loss = 0.0
    for *sample, target in rng.standard_normal((100, 3)).tolist():
        x = [Value(feature) for feature in sample]
        for layer in layers:
            x = [sum((w * xi for w, xi in zip(unit, x)), unit[-1]) for unit in layer]
            x = x if layer is layers[-1] else [z.relu() for z in x]
        loss = loss + (x[0] - target) ** 2
    loss.backward()
    return layers[0][0][0].grad


def scalars() -> Iterator[list[str]]:
    passes = {
        "ours": partial(scalar_pass, minigrad.Value),
        "micrograd": partial(scalar_pass, micrograd.engine.Value),
    }
    if not np.isclose(passes["ours"](), passes["micrograd"]()):
        raise SystemExit("the scalar gradients disagree")
    for collector, switch in ("on", gc.enable), ("off", gc.disable):
        switch()
        ours, theirs = race(passes).values()
        yield [collector, f"{ours * 1e3:.0f}", f"{theirs * 1e3:.0f}", f"{theirs / ours:.1f}×"]
    gc.enable()


def steps() -> Iterator[list[object]]:
    for net in NETS:
        trainers = {
            "ours": eager(net),
            "torch 1": with_torch(net, 1),
            "torch 2": with_torch(net, 2),
            "MyGrad": with_mygrad(net),
        }
        check_agreement(net, trainers)
        count = net.steps(0.1, 100e-6)
        times = race({name: partial(train, count) for name, train in trainers.items()})
        ours, *torch, mygrad = (seconds / count * 1e6 for seconds in times.values())
        cells = [f"{time:,.0f}" for time in (ours, min(torch), mygrad)]
        yield [net, *cells, f"{min(torch) / ours:.2f}×", f"{mygrad / ours:.2f}×"]


def import_ratio() -> float:
    compileall.compile_dir(minigrad.__path__[0], quiet=1)  # as an install does
    imports = {
        name: partial(subprocess.run, [sys.executable, "-c", f"import {name}"], check=True)
        for name in ("minigrad", "numpy")
    }
    ours, numpy = race(imports, rounds=15).values()
    return ours / numpy


def memory_ratio() -> float:
    """Peak memory over the bytes of the parameters, Adam's two moments and the activations."""
    net = NETS[-1]
    parameters = sum(p.size for p in net.model().parameters())
    activations = net.batch * (net.sizes[0] + 2 * sum(net.sizes[1:-1]) + net.sizes[-1])
    tracemalloc.start()
    eager(net)(3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / (4 * (3 * parameters + activations))


if __name__ == "__main__":
    sys.setrecursionlimit(20_000)  # for micrograd
    print_table(["Collector", "minigrad, ms", "micrograd, ms", "Speed"], scalars())
    print_table(
        ["Net", "minigrad, µs", "torch, µs", "MyGrad, µs", "On torch", "On MyGrad"], steps()
    )
    print(f"\n`import minigrad` takes {import_ratio():.2f} times as long as `import numpy`.")
    print(
        f"The largest net peaks at {memory_ratio():.2f} times its weights, state and activations."
    )
