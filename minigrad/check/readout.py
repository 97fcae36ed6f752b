"""Getting the gradients out of a `backward`, wherever it leaves them."""

from __future__ import annotations

import inspect
from functools import cache
from typing import Any

import numpy as np

from . import names
from .attributes import places
from .calling import Pass
from .comparison import norm
from .subject import Subject, Weights

Gradients = dict[str, np.ndarray]


def gradients_of(subject: Subject, run: Pass, returned: Any, weights: Weights) -> Gradients:
    """By path. An update is read first, as it is what trains the net."""
    now = dict(places(run.net))
    aliases: dict[int, list[str]] = {}
    for path, x in places(subject.net):
        aliases.setdefault(id(x), []).append(path)
    steps = {}
    for path in subject.read:
        old = weights.get(path, subject.own[path])
        for new in (now[alias] for alias in aliases[id(subject.own[path])] if alias in now):
            if not np.array_equal(old, new, equal_nan=True):
                steps[path] = np.asarray(old - new) / subject.rate
    if steps and _knows_rate(subject):
        return steps
    given = {p: np.asarray(x) for p, x in places(returned)}
    kept = {p: np.asarray(x) for p, x in now.items() if p not in subject.read}
    kept = {p: x for p, x in kept.items() if names.is_gradient(p)}
    inner = [p for p in now if p not in subject.read and np.ndim(now[p])]
    for source, targets in ((given, subject.read), (kept, subject.read)):
        if pairs := names.paired(source, targets):
            if source is given:  # such as dZ1, for an attribute Z1
                by_key = {names.last_part(p): p for p in given}
                pairs |= {p: by_key[d] for p in inner if (d := f"d{names.last_part(p)}") in by_key}
            return {target: source[path] for target, path in pairs.items()}
    if nameless := _in_some_order(subject, list(given.values()), weights):
        return nameless
    if steps:
        raise ValueError(
            "backward updates the weights, but its learning rate is nowhere to be found. "
            "Keep it in net.lr or net.learning_rate, or return the gradients as a dict."
        )
    return {}


def _knows_rate(subject: Subject) -> bool:
    arguments = inspect.signature(getattr(subject.net, subject.methods["backward"])).parameters
    return bool(subject.rate_name) or "lr" in map(names.role, arguments)


def _in_some_order(subject: Subject, arrays: list[np.ndarray], weights: Weights) -> Gradients:
    """Gradients that came as a tuple, in the order that best suits their shapes and numbers."""

    @cache
    def true_start(path: str) -> np.ndarray:
        return subject.slopes(weights, path, range(min(subject.own[path].size, 8)))[0]

    def suitability(way: Gradients) -> tuple[int, float]:
        alike = 0.0
        for path, x in way.items():
            if x.size == subject.own[path].size:
                true, start = true_start(path), x.ravel()[:8]
                cosine = np.vdot(start, true) / np.float64(norm(start) * norm(true))
                alike += np.nan_to_num(abs(cosine)) + np.allclose(start, true, 1e-3, 0)
        return sum(x.shape == subject.own[path].shape for path, x in way.items()), round(alike, 3)

    for paths in (subject.read, [p for p in subject.read if names.kind(p)]):
        given = arrays if len(arrays) == len(paths) else [x for x in arrays if x.ndim]
        if given and len(given) == len(paths):
            return max((dict(zip(order, given)) for order in names.orders(paths)), key=suitability)
    return {}


def is_normalised(hand: Gradients) -> bool:
    """Whether every weight moved by the same amount, as in the first step of Adam or RMSProp."""
    steps = np.abs(np.concatenate([[], *map(np.ravel, hand.values())]))
    steps = steps[steps > 0]
    return steps.size > 4 and np.mean(np.abs(steps / np.median(steps) - 1) < 0.01) > 0.7


def rounding(subject: Subject, weights: Weights, path: str) -> float:
    """How much of a gradient is lost when it is read from the change in a weight."""
    return 4 * float(np.finfo(float).eps) * norm(weights.get(path, 0.0)) / subject.rate
