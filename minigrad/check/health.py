"""The judgement of one node, from its operation and its numbers."""

from __future__ import annotations

import numpy as np

from ..engine import Value, ops
from ..engine.op import quietly

FLAT = 0.04  # of the steepest slope: beyond ±4.6 for a sigmoid, and ±2.3 for tanh
MOSTLY = 0.9


@quietly
def condition(value: Value) -> str | None:
    """ "non-finite", "saturated", "dead", or None for a node with nothing the matter."""
    data = np.asarray(value.data)
    if not np.isfinite(data).all():
        return "non-finite"
    if not data.size:
        return None
    if value.op in (ops.sigmoid, ops.tanh):
        slope = 4 * data * (1 - data) if value.op is ops.sigmoid else 1 - data * data
        return "saturated" if np.mean(slope < FLAT) >= MOSTLY else None
    if value.op is ops.relu and np.mean(data == 0) >= MOSTLY:
        return "dead"
    return None
