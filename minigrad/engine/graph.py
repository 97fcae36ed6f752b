"""Nodes, and the one backward sweep over them."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from . import ops
from .op import Data, Op, dtype_of, quietly, shape_of


class Node:
    """Plain data with no closure and no cycle, so a graph is cheap and is freed at once."""

    __slots__ = ("_data", "op", "inputs", "requires_grad", "label", "_born", "_written")

    _data: Data
    op: Op | None  # None for a leaf
    inputs: tuple[Any, ...]  # nodes, constants and settings; empty where nothing was recorded
    requires_grad: bool
    label: str
    _born: int  # a node is younger than its inputs, so age orders the graph
    _written: int  # when `.data` was last assigned, on the same clock; 0 for never


# Sees `(node, input position, g, that input's share of g)` and returns the share to use.
EdgeHook = Callable[[Any, int, Data, Data], Data]


def history(root: Any, *, since: int = 0, constants: bool = False) -> list[Any]:
    """`root` and the nodes that it was computed from, each after its inputs.

    Nodes that take no gradient are left out unless `constants` is set.
    """
    nodes, seen = [root], {root}
    for node in nodes:
        for x in node.inputs:
            wanted = isinstance(x, Node) and (x.requires_grad or constants) and x._born >= since
            if wanted and x not in seen:
                seen.add(x)
                nodes.append(x)
    nodes.sort(key=attrgetter("_born"))
    return nodes


def overwritten(nodes: Sequence[Node]) -> Node | None:
    """A node whose data has been assigned since one of `nodes` used it, if there is one."""
    for node in nodes:
        for x in node.inputs:
            if isinstance(x, Node) and x._written > node._born:
                return x
        if node._written and node.inputs:
            return node
    return None


def data_of(x: Any) -> Data:
    return x._data if isinstance(x, Node) else x


@quietly
def sweep(
    nodes: Sequence[Any],
    seed: Data,
    *,
    on_values: bool = False,
    only: Container[Node] | None = None,
    on_edge: EdgeHook | None = None,
) -> dict[Any, Data]:
    """The gradient of each of `nodes`, given the gradient `seed` of the last one.

    Rules get the nodes' data, or with `on_values` the nodes themselves, which makes the gradients
    differentiable in turn. `only` limits which nodes receive one. The arrays may be shared.
    """
    gradients = {nodes[-1]: seed}
    private: dict[Node, np.ndarray] = {}  # sums that nothing else refers to
    for node in reversed(nodes):
        inputs = node.inputs
        if not inputs or (g := gradients.get(node)) is None:
            continue
        op = node.op
        if on_values:
            out, operands = node, inputs
        else:
            out, operands = node._data, [x._data if isinstance(x, Node) else x for x in inputs]
        position = -1
        for rule in op.rules[0](g, out, *operands) if op.variadic else op.rules:
            position += 1
            parent = inputs[position]
            if rule is None or not isinstance(parent, Node) or not parent.requires_grad:
                continue
            if only is not None and parent not in only:
                continue
            so_far = gradients.get(parent)
            if op.accumulate and not on_edge and type(so_far) is type(operands[0]) is np.ndarray:
                # Without this, a loop over x[i] would build one full-size array per element.
                if so_far is not private.get(parent):
                    so_far = private[parent] = gradients[parent] = so_far.copy()
                op.accumulate(so_far, g, *operands)
                continue
            share = rule if op.variadic else rule(g, out, *operands)
            if type(share) is not float or share != share or type(parent._data) is not float:
                share = fitted(ops.keep_zero(g, share) if op.steep else share, parent._data)
            if on_edge:
                share = on_edge(node, position, g, share)
            gradients[parent] = share if so_far is None else so_far + share
    return gradients


def fitted(share: Data, data: Data) -> Data:
    """Undo broadcasting and promotion, so that `share` has the shape and dtype of `data`."""
    shape, have = shape_of(data), shape_of(share)
    if have != shape:
        if added := len(have) - len(shape):
            share = ops.total(share, _axis(range(added)) if shape else None, False)
        if stretched := [i for i, length in enumerate(shape) if length != have[added + i]]:
            share = ops.total(share, _axis(stretched), True)
    if dtype_of(share) != dtype_of(data):
        share = ops.cast(share, dtype_of(data))
    if not shape and isinstance(share, np.ndarray | np.generic):
        return share.item() if type(data) is float else np.asarray(share)[()]
    return share


def _axis(axes: Sequence[int]) -> ops.Axis:
    return axes[0] if len(axes) == 1 else tuple(axes)


def gradients(root: Any, seed: Data = None, *, on_edge: EdgeHook | None = None) -> dict[Any, Data]:
    """What `root.backward(seed)` adds to each `.grad`. Nothing is stored."""
    nodes = history(root)
    if (changed := overwritten(nodes)) is not None:
        raise RuntimeError(
            f"{changed.label or 'a Value'} was changed after the forward pass used it, so the "
            "gradient would mix old and new numbers. Call backward() before updating, "
            "or run the forward pass again."
        )
    found = sweep(nodes, ones_like(root._data) if seed is None else seed, on_edge=on_edge)
    for node in nodes:
        if node.inputs and node.op.shown and node in found:
            _show(node, found)
    return found


def ones_like(data: Data) -> Data:
    return fitted(np.ones(shape_of(data)), data) if type(data) is not float else 1.0


@quietly
def _show(node: Any, found: dict[Any, Data]) -> None:
    """Add the gradient that `node`'s first input only displays, and follow it through reshapes."""
    first = node.inputs[0]
    if not first.requires_grad:
        return
    moved, seen = [first], {first}
    for x in moved:
        if x.op.moves:
            fresh = {p for p in x.inputs if isinstance(p, Node) and p.requires_grad} - seen
            seen |= fresh
            moved.extend(fresh)
    share = node.op.shown(found[node], node._data, *map(data_of, node.inputs))
    moved.sort(key=attrgetter("_born"))
    shares = {first: fitted(share, first._data)}
    if len(moved) > 1:
        shares = sweep([x for x in moved if x.op.moves], shares[first], only=seen)
    for x, share in shares.items():
        found[x] = found[x] + share if x in found else share
