"""`sweep` beside jax's `vmap` and `scan`, and on a process pool and a local Dask cluster."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from common import print_table, race, seconds

# isort: split
import numpy as np

from minigrad.models import HandPerceptron, gate, sweep

EPOCHS = 10_000
# Seeds, hidden units and activation. The first is the workload that the target is set on.
SHAPES = [(1000, 2, "sigmoid"), (100, 2, "sigmoid"), (300, 5, "tanh")]
GRID = {"init_scale": [0.1, 1, 3], "learning_rate": [0.1, 1], "hidden_size": [2, 3]}


def with_jax(seeds: int, hidden: int, activation: str, axis: int) -> Callable[[], np.ndarray]:
    """The final losses from the same weights, with the seeds on `axis`."""
    import jax

    jax.config.update("jax_enable_x64", True)
    X, Y = (array.astype(float) for array in gate("xor"))
    drawn = [HandPerceptron(hidden_size=hidden, seed=seed).weights() for seed in range(seeds)]
    start = jax.tree.map(lambda *arrays: jax.numpy.stack(arrays, axis), *drawn)

    def loss(p):
        Z2 = p["W2"] @ getattr(jax.nn, activation)(p["W1"] @ X + p["b1"]) + p["b2"]
        return (jax.nn.softplus(Z2) - Y * Z2).mean()

    def epoch(p, _):
        return jax.tree.map(lambda w, g: w - 0.1 * g, p, jax.grad(loss)(p)), None

    train = jax.jit(jax.vmap(lambda p: loss(jax.lax.scan(epoch, p, length=EPOCHS)[0]), axis))
    return lambda: np.asarray(train(start))


def with_sweep(seeds: int, hidden: int, activation: str, backend: str) -> np.ndarray:
    result = sweep(seeds=seeds, hidden_size=hidden, activation=activation, backend=backend)
    return result.outcomes[0].loss


def beside_jax() -> Iterator[list[object]]:
    for shape in SHAPES:
        runs = {name: partial(with_sweep, *shape, name) for name in ("native", "numpy")}
        runs |= {f"jax {axis}": with_jax(*shape, axis) for axis in (0, -1)}
        first, *others = (run() for run in runs.values())  # this also compiles each
        if not all(np.allclose(first, losses, rtol=1e-5) for losses in others):
            raise SystemExit(f"the losses disagree for {shape}")
        native, numpy, *jax = race(runs, rounds=2).values()
        times = [f"{time:.2f}" for time in (native, numpy, min(jax))]
        yield [*shape, *times, f"{min(jax) / native:.1f}×", f"{min(jax) / numpy:.1f}×"]


def on_executors() -> Iterator[list[str]]:
    from dask.distributed import Client

    expected = sweep(**GRID).rows

    def timed(name, executor):
        def run():
            if sweep(executor=executor, **GRID).rows != expected:
                raise SystemExit(f"{name} gave other results")

        return [name, f"{min(seconds(run), seconds(run)):.2f}"]

    yield timed("none", None)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield timed("2 processes", pool)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **loopback) as client:
        yield timed("2 Dask workers", client.get_executor())


if __name__ == "__main__":
    times = ["native, s", "NumPy, s", "jax, s", "native on jax", "NumPy on jax"]
    print_table(["Seeds", "Hidden", "Activation", *times], beside_jax())
    print_table(["Executor", "12 settings × 1,000 seeds, s"], on_executors())
