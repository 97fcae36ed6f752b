"""`fit`: the training loop, written once."""

from .history import History
from .loop import fit

__all__ = ["History", "fit"]
