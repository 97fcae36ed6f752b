"""Running a recorded graph again, on the numbers that its leaves hold now or on others."""

from __future__ import annotations

from collections.abc import Callable

from .data import settled
from .graph import data_of, history
from .op import Data, quietly
from .value import Value, node


@quietly
def replay(root: Value, source: Callable[[Value], Data] = data_of) -> dict[Value, Value]:
    """Map each node behind `root`, in order, to its twin in a new graph.

    A node with no inputs takes its data from `source`. Twins keep the label, not the `.grad`.
    """
    twins: dict[Value, Value] = {}
    for old in history(root, constants=True):
        inputs = tuple(twins[x] if isinstance(x, Value) else x for x in old.inputs)
        original = old._original() if hasattr(old, "_original") else None
        if inputs:
            data = settled(old.op(*map(data_of, inputs)))
        elif original in twins and original._written < old._born and not old._written:
            data = twins[original]._data
        else:
            data = source(old)
        twins[old] = node(data, old.op, inputs, old.requires_grad).named(old.label)
    return twins
