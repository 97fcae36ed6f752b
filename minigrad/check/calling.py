"""Calling somebody's methods, whatever they have named them and their arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine import Value
from . import names
from .attributes import members


@dataclass
class Pass:
    """One copy of the net after its forward pass."""

    net: Any
    returned: Any
    prediction: Any


def method_name(net: Any, job: str) -> str | None:
    """The name of the method that does `job` in a net or its class."""
    known = {names.plain(name): name for name in sorted(dir(net), reverse=True)}
    found = (known.get(names.plain(name)) for name in names.METHODS[job].split())
    return next((name for name in found if name and callable(getattr(net, name, None))), None)


def prediction_in(returned: Any, Y: np.ndarray) -> Any:
    """The output among what forward returned, which may come with a cache or with every layer."""
    if not isinstance(returned, tuple | list | dict):
        return returned
    parts = [x for _, x in members(returned)]
    arrays = [x for x in parts if isinstance(x, np.ndarray | Value)]
    if not arrays:  # such as (activations, zs)
        return prediction_in(max(parts, key=len), Y)
    fitting = [x for x in arrays if x.size == Y.size] or arrays
    return fitting[-1]


def call(
    method: Callable[..., Any], usual: list[str], given: dict[str, Any], run: Pass | None = None
) -> Any:
    """Pass what the arguments' names ask for, and to other names the `usual` roles in order."""
    parameters = inspect.signature(method).parameters.values()
    if any(p.kind in (p.VAR_POSITIONAL, p.POSITIONAL_ONLY) for p in parameters):
        return method(*(given[role] for role in usual))
    required = [p.name for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    roles = {name: names.role(name) for name in required}
    for p in parameters:  # an optional alpha is more often a slope than a learning rate
        role = None if p.name == "alpha" else names.role(p.name)
        if role in ("lr", *usual) and role in given and role not in roles.values():
            roles[p.name] = role
    arguments = {name: given[role] for name, role in roles.items() if role in given}
    spare = [given[role] for role in usual if role not in roles.values()]
    if run:
        kept = {"params", "parameters"} & set(roles) & set(dir(run.net))
        arguments |= {name: getattr(run.net, name) for name in kept}
    if run and run.returned is not run.prediction:
        parts = list(run.returned) if isinstance(run.returned, tuple) else [run.returned]
        layers = [name for name, role in roles.items() if role in (None, "prediction")]
        if len(layers) == len(parts) > 2:  # as in backward(Z1, A1, Z2, A2, X, Y)
            arguments |= dict(zip(layers, parts))
        unknown = len(roles) - len(arguments)
        parts = parts if unknown >= len(parts) else [x for x in parts if x is not run.prediction]
        if unknown > len(parts) or "prediction" in usual:
            spare += parts
        else:
            spare = parts if unknown > 1 or len(parts) == 1 else [run.returned]
    for name in [name for name in roles if name not in arguments]:
        if not spare:
            raise TypeError(f"there is nothing to pass for {name!r} of {method.__name__}()")
        arguments[name] = spare.pop(0)
    return method(**arguments)
