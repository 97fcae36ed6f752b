"""Checking gradients, naming the mistake in wrong ones, and saying why a net does not learn."""

from .comparison import Comparison
from .differences import gradcheck
from .hand import compare

__all__ = ["Comparison", "compare", "gradcheck"]
