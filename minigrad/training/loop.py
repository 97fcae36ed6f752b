"""The loop over epochs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import nn, optim
from ..nn.inputs import Seed, positive_count
from .history import History
from .samples import as_held_out, as_samples, batches
from .trainer import Loss, Trainer

_VALIDATION_BATCH = 4096  # enough to hide Python's overhead, and little memory
_MOST_EPOCHS_AT_ONCE, _MOST_SAMPLES_AT_ONCE = 500, 50_000


def fit(
    model: nn.Module,
    X: Any,
    Y: Any,
    *,
    loss: Loss,
    optimizer: optim.Optimizer,
    epochs: int,
    batch_size: int | None = None,
    shuffle: bool = True,
    seed: Seed = None,
    validation: tuple[Any, Any] | None = None,
    progress: bool | None = None,
    on_epoch: Callable[[int, History], Any] | None = None,
    compile: bool | str | None = None,
) -> History:
    """Train `model` to make `loss(model(X), Y)` small, and return the loss of each epoch.

    `validation` is a pair `(X, Y)`. `on_epoch(epoch, history)` stops the run by returning true.
    `compile` is True, False or a back end's name. By default, only minigrad's own parts compile.
    """
    _check_parts(model, loss, optimizer)
    epochs = 0 if epochs == 0 else positive_count(epochs, "epochs")
    data = as_samples(model, X, Y)
    held_out = None if validation is None else as_held_out(model, validation, X)
    count = len(data[0])
    size = count if batch_size is None else min(positive_count(batch_size, "batch_size"), count)
    smallest = 2 if any(isinstance(m, nn.BatchNorm1d) for m in model.modules()) else 1
    key = int(np.random.default_rng(seed).integers(2**63))
    trainer, history = Trainer(model, loss, optimizer, compile), History()
    # Full-batch epochs that nobody looks at in between can run many to a call.
    unwatched = size == count and not (held_out or on_epoch)
    stride = min(_MOST_EPOCHS_AT_ONCE, 1 + _MOST_SAMPLES_AT_ONCE // count) if unwatched else 1

    with _modes_kept(model), _progress_bar(epochs, progress) as bar:
        for epoch in range(0, epochs, stride):
            groups = []
            if size < count:
                order = np.arange(count)
                if shuffle:  # by the step count, so a resumed run shuffles as an unbroken one does
                    np.random.default_rng([key, optimizer.steps]).shuffle(order)
                groups = batches(order, size, smallest)
            history.loss += trainer.train(data, groups, range(epoch, epochs)[:stride])
            history.backend = trainer.step.backend if trainer.step else "eager"
            if held_out:
                history.validation_loss += [
                    trainer.evaluate(held_out, max(size, _VALIDATION_BATCH))
                ]
            if bar is not None:
                bar.set_postfix_str(history.latest(), refresh=False)
                bar.update(len(history.loss) - bar.n)
            if on_epoch and on_epoch(epoch, history):
                break
    return history


def _check_parts(model: Any, loss: Any, optimizer: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be an nn.Module, got {model!r:.60}")
    if not callable(loss):
        raise TypeError(f"loss must be a function such as nn.mse, got {loss!r:.60}")
    if not isinstance(optimizer, optim.Optimizer):
        raise TypeError(
            f"optimizer must be one such as optim.Adam(model.parameters()), got {optimizer!r:.60}"
        )
    if not any(p.requires_grad for p in set(optimizer.params).intersection(model.parameters())):
        raise ValueError(
            "the optimizer holds no trainable parameter of this model. "
            "Was it made for another model, or is everything frozen?"
        )


@contextmanager
def _modes_kept(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        yield
    finally:
        for module, mode in modes:
            module.training = mode
        model.zero_grad()


@contextmanager
def _progress_bar(epochs: int, wanted: bool | None) -> Iterator[Any]:
    if wanted is None:
        wanted = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    if not wanted:
        yield None
        return
    from tqdm import tqdm

    with tqdm(total=epochs, unit="epoch") as bar:
        yield bar
