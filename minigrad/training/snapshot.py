"""A state to fall back on."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..optim import Optimizer


def is_finite(x: Any) -> bool:
    return math.isfinite(np.vdot(x, x)) or bool(np.isfinite(x).all())  # the first is the quicker


class Snapshot:
    """A copy of the weights and of the optimizer's state, which guards a `with` block.

    Ctrl-C and divergence keep the steps made so far, if those left the weights finite. Any other
    error undoes them, so that a bad label in a late batch costs nothing.
    """

    def __init__(self, places: dict[str, tuple[Any, str]], optimizer: Optimizer) -> None:
        self.weights = [(key, place, np.array(getattr(*place))) for key, place in places.items()]
        self.optimizer, self.moments = optimizer, optimizer.state_dict()

    def spoiled(self) -> str | None:
        """The key of an array that was finite and no longer is."""
        for key, place, before in self.weights:
            if not is_finite(getattr(*place)) and is_finite(before):
                return key
        return None

    def restore(self) -> None:
        for _, place, before in self.weights:
            setattr(*place, before.copy())
        self.optimizer.load_state_dict(self.moments)

    def __enter__(self) -> Snapshot:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        keeps_its_steps = isinstance(error, KeyboardInterrupt | FloatingPointError)
        if error is not None and (not keeps_its_steps or self.spoiled()):
            self.restore()
