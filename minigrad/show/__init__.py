"""Pictures of graphs, of networks, and of the backward pass."""

from __future__ import annotations

from typing import Any

from ..engine import Value
from .drawing import Drawing
from .graph import draw_graph

__all__ = ["Drawing", "draw"]


def draw(subject: Any, *, gradients: bool = True, max_nodes: int = 60) -> Drawing:
    """The computation graph behind a Value."""
    if not isinstance(subject, Value):
        raise TypeError(f"draw takes a Value, got {type(subject).__name__}")
    return draw_graph(subject, max_nodes, gradients)
