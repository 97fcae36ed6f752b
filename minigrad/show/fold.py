"""Folding a graph that is too large to read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..engine import Value

_NEAR_OUTPUT = 3  # unlabelled steps that stay, to show how the output is made
_EDGES_PER_NODE = 5  # beyond which a picture is a thicket, and slow to lay out

Inputs = dict[Value, list[Value]]  # each node after its inputs, and the output last


@dataclass(eq=False)
class Group:
    """Nodes that are drawn as one."""

    members: list[Value] = field(default_factory=list)


Card = Value | Group


def fold(inputs: Inputs, most: int, notable: Sequence[Value] = ()) -> dict[Value, Card]:
    """The card of each node: itself or its group. Cards come after those that feed them."""
    if len(inputs) <= most:
        return {node: node for node in inputs}
    nodes = list(inputs)
    labelled = sorted((x for x in nodes if x.label), key=lambda x: bool(inputs[x]))
    always, few = {nodes[-1], *notable}, most // 4 + 1
    if len(labelled) <= few:
        always.update(x for x in nodes[-1 - _NEAR_OUTPUT :] if inputs[x])
    # Where even the labelled nodes are too many to read, the last results among them stay.
    for count in 2 * most, few:
        if count == few or len(labelled) <= count:
            cards = _grouped(inputs, always.union(labelled[-count:]))
            if len(edges(inputs, cards)) <= _EDGES_PER_NODE * most:
                break
    return cards


def _grouped(inputs: Inputs, kept: set[Value]) -> dict[Value, Card]:
    """Each other node joins the first kept node that it feeds, which cannot make a cycle."""
    owner = {node: i for i, node in enumerate(inputs) if node in kept}
    for node in reversed(inputs):
        for x in inputs[node]:
            owner[x] = min(owner[node], owner.get(x, owner[node]))
    places: dict[tuple[int, int], list[Value]] = {}
    for node, sources in inputs.items():
        stage = 3 if node in kept else 2 if sources else int(node.requires_grad)
        places.setdefault((owner[node], stage), []).append(node)
    cards: dict[Value, Card] = {}
    for place in sorted(places):
        members = places[place]
        cards |= dict.fromkeys(members, members[0] if len(members) == 1 else Group(members))
    return cards


def edges(inputs: Inputs, cards: dict[Value, Card]) -> dict[tuple[Card, Card], set[Value]]:
    """Each pair of connected cards, with the nodes that the first hands to the second."""
    found: dict[tuple[Card, Card], set[Value]] = {}
    for node, sources in inputs.items():
        for x in sources:
            if cards[x] is not cards[node]:
                found.setdefault((cards[x], cards[node]), set()).add(x)
    return found
