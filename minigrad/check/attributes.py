"""Finding and replacing the numbers that an object holds, at any depth."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from ..engine import Value
from . import names


def places(holder: Any, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    """Every number and array in attributes, lists, tuples and dicts, with its path."""
    seen = set() if seen is None else seen
    if isinstance(holder, np.ndarray | np.number | Value | float | int):
        yield path, holder
    elif id(holder) not in seen:
        seen.add(id(holder))
        for key, member in members(holder):
            step = f"{path}.{key}".lstrip(".") if isinstance(key, str) else f"{path}[{key}]"
            yield from places(member, step, seen)


def members(holder: Any) -> list[tuple[Any, Any]]:
    if isinstance(holder, Mapping):
        return list(holder.items())
    if isinstance(holder, list | tuple):
        return list(zip(getattr(holder, "_fields", range(len(holder))), holder))
    if inspect.isroutine(holder) or inspect.ismodule(holder) or inspect.isclass(holder):
        return []
    keys = [*getattr(holder, "__dict__", ()), *getattr(holder, "__slots__", ())]
    return [(key, getattr(holder, key)) for key in keys if hasattr(holder, key)]


def edit(holder: Any, change: Callable[[str, Any], Any], seen: set[int]) -> None:
    """Replace each plain number that has a name by `change(name, number)`."""
    seen.add(id(holder))
    for key, member in members(holder):
        if type(member) in (int, float, np.float32, np.float64):
            if isinstance(key, str) and (new := change(key, member)) is not member:
                if isinstance(holder, dict):
                    holder[key] = new
                elif not isinstance(holder, tuple):
                    object.__setattr__(holder, key, new)
        elif id(member) not in seen and not isinstance(member, np.ndarray | Value):
            edit(member, change, seen)


def copy_in_float64(net: Any) -> Any:
    wide = {
        id(x): x.astype(float)
        for path, x in places(net)
        if isinstance(x, np.ndarray)
        and (x.dtype.kind == "f" or (x.dtype.kind == "i" and names.kind(path)))
    }
    copy = deepcopy(net, wide)
    # An update in place would reach the original through what its class holds.
    for name in set(dir(net)) - {name for name, _ in members(net)}:
        shared = getattr(type(net), name, None)
        if isinstance(shared, np.ndarray | list | dict | float) and not name.startswith("__"):
            object.__setattr__(copy, name, deepcopy(shared))

    def as_parameter(name: str, x: Any) -> Any:
        """As in `self.b = 0`. A NumPy scalar has an identity of its own, by which to replace it."""
        return np.float64(x) if names.kind(name) and (x == 0 or type(x) is not int) else x

    edit(copy, as_parameter, set())
    return copy
