"""What `fit` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(repr=False)
class History:
    """One loss for each epoch. `backend` is what ran the steps: eager, numpy or native."""

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    backend: str = "eager"

    def curves(self) -> dict[str, list[float]]:
        named = {"loss": self.loss, "validation loss": self.validation_loss}
        return {name: curve for name, curve in named.items() if curve}

    def latest(self) -> str:
        return ", ".join(f"{name} {curve[-1]:.4g}" for name, curve in self.curves().items())

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the losses against the epoch, and return the matplotlib Axes."""
        import matplotlib.pyplot as plt

        if ax is None:
            _, ax = plt.subplots(layout="constrained")
        for name, curve in self.curves().items():
            ax.plot(curve, label=name, marker="o" if len(curve) < 20 else "")
        ax.set(xlabel="epoch", ylabel="loss")
        ax.locator_params("x", integer=True, min_n_ticks=1)
        losses = self.loss + self.validation_loss
        if losses and max(losses) > 20 * min(losses) > 0:
            ax.set_yscale("log")
        if self.validation_loss:
            ax.legend(frameon=False)
        return ax

    def __repr__(self) -> str:
        return f"History({', '.join(filter(None, [f'{len(self.loss)} epochs', self.latest()]))})"
