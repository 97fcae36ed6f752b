"""Where recent boolean arrays came from.

A comparison gives plain booleans, which would enter a graph as a nameless constant. Remembering
the comparison lets `where(x > 0, ...)` be drawn as such, and derived so that it holds for any x.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from .graph import Node

_MOST = 16  # each entry keeps a graph alive for as long as its mask lives
_comparisons: dict[int, tuple[Any, Node]] = {}

forget = _comparisons.clear


def remember(mask: np.ndarray, comparison: Node) -> None:
    key = id(mask)
    _comparisons[key] = weakref.ref(mask, lambda _: _comparisons.pop(key, None)), comparison
    for oldest in list(_comparisons)[:-_MOST]:
        _comparisons.pop(oldest, None)


def recall(mask: np.ndarray) -> Any:
    """The comparison that made `mask`, or `mask` itself if that is unknown or it was edited."""
    _, comparison = _comparisons.get(id(mask), (None, None))
    return mask if comparison is None or not np.array_equal(mask, comparison._data) else comparison
