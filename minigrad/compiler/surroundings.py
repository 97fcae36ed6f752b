"""Everything outside its inputs that a traced step may have read.

Tracing freezes such things into the program, so a step checks at each call that they still hold.
"""

from __future__ import annotations

import dis
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from operator import is_, setitem
from pathlib import Path
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..engine import Op, Value
from ..nn import Module
from ..optim import Optimizer
from .state import State

_PLAIN = (int, float, str, bytes, type(None), np.generic, np.dtype)
_OPTIMIZER_INPUTS = {"lr", "steps", "counts", "state", "_flat", "_layout"}
_READ_BY_ANY_NAME = {"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"}
_LOOK_UPS = "__getitem__", "__getattr__"
_MOST_COUNTERS = 64  # a longer list or dict is data
_MISSING = object()
_CORE = Path(__file__).parents[1]
_LIBRARIES = (
    *(str(path) for path in _CORE.iterdir() if path.name != "models"),
    str(Path(np.__file__).parent),
    "<frozen",
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
# Installed packages are part of the user's code, short of those too large to walk through.
_HEAVY_PACKAGES = {"numpy", "scipy", "pandas", "sklearn", "matplotlib", "torch", "jax", "IPython"}


def is_users(filename: str) -> bool:
    standard = filename.startswith(_STANDARD_LIBRARY) and "-packages" not in filename
    return not standard and not filename.startswith(_LIBRARIES)


def _is_users_module(name: str | None) -> bool:
    if name is None or name == "__main__" or name not in sys.modules:
        return True
    filename = getattr(sys.modules[name], "__file__", None)
    return bool(filename and is_users(filename) and name.partition(".")[0] not in _HEAVY_PACKAGES)


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[set[str], set[str], set[str]]:
    """The globals that `code` reads, the modules that it imports, and every name that it has."""
    used = [(i.opname, i.argval) for i in dis.get_instructions(code)]
    found = (
        {name for how, name in used if how in ("LOAD_GLOBAL", "LOAD_NAME")},
        {name for how, name in used if how == "IMPORT_NAME"},
        {*code.co_names, *(x for x in code.co_consts if isinstance(x, str))},
    )
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            for names, more in zip(found, _names_in(inner)):
                names |= more
    return found


class Surroundings:
    """A snapshot of what can be reached from the step by the names that its code mentions."""

    def __init__(self, loss_fn: Any, state: State) -> None:
        roots = [loss_fn, state.model, state.optimizer]
        # The program reads these afresh.
        self._optimizer = state.optimizer
        self._parameters = {id(p) for p in state.parameters}
        self._buffers = {(id(table), name) for table, name in state.entries}
        self._names = {"forward", "step", "update", "__wrapped__", "pyfunc"}
        known = 0
        while known < len(self._names):  # code that is found late may name what was passed over
            known = len(self._names)
            self._walk(roots)
        self._then = self._read()

    def _walk(self, roots: list[Any]) -> None:
        self.modules: list[Module] = []
        self.generators: list[Any] = []
        self.arrays: list[tuple[Any, bytes]] = []
        # How to get and to set each integer, and what it was: one of them may count calls.
        self.integers: list[tuple[Callable[[], Any], Callable[[Any], None], int]] = []
        self._attributes: list[tuple[Any, str]] = []
        self._entries: list[tuple[dict[Any, Any], Any]] = []
        self._containers: list[Any] = []
        seen, waiting = set(self._parameters), list(roots)
        for x in waiting:
            if not isinstance(x, _PLAIN) and id(x) not in seen:
                seen.add(id(x))
                waiting.extend(self._visit(x))

    def _visit(self, x: Any) -> Iterable[Any]:
        """Watch what `x` holds, and return it."""
        if isinstance(x, Value):
            return self._watch(x, ["_data", "requires_grad"])
        if isinstance(x, np.ndarray) or (hasattr(type(x), "to_numpy") and hasattr(x, "__array__")):
            self.arrays.append((x, np.asarray(x).tobytes()))
        elif isinstance(x, tuple | frozenset):
            return x
        elif isinstance(x, list | set | deque | dict):
            self._containers += [x, x.values()] if isinstance(x, dict) else [x]
            if isinstance(x, list | dict) and len(x) <= _MOST_COUNTERS:
                self._note_integers(x, x if isinstance(x, dict) else range(len(x)))
            return [*(x.values() if isinstance(x, dict) else x), *self._visit_instance(x)]
        elif type(x).__module__.startswith(("numpy.random", "random")):
            self.generators.append(x)
        elif isinstance(x, FunctionType):
            return self._visit_function(x)
        elif isinstance(x, MethodType):
            return x.__func__, x.__self__
        elif isinstance(x, BuiltinMethodType):  # such as settings.get
            return [x.__self__]
        elif isinstance(x, partial):
            return x.func, x.args, x.keywords
        elif isinstance(x, property | staticmethod | classmethod):
            return [x.fget if isinstance(x, property) else x.__func__]
        elif isinstance(x, Op):
            return x.forward, x.rules
        elif isinstance(x, ModuleType):
            return self._watch_entries(vars(x), self._names) if _is_users_module(x.__name__) else ()
        elif isinstance(x, type):
            if _is_users_module(x.__module__):
                special = {name for name, f in vars(x).items() if name[:2] == "__" and callable(f)}
                named = self._names & vars(x).keys() | special
                plain = [name for name in named if not hasattr(vars(x)[name], "__get__")]
                return *self._watch(x, plain), *(vars(x)[name] for name in named), *x.__bases__
        else:
            return self._visit_instance(x)
        return ()

    def _visit_function(self, function: FunctionType) -> list[Any]:
        held: list[Any] = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # a variable that has no value yet
                held.append(cell.cell_contents)
                self._watch(cell, ["cell_contents"])
        if is_users(function.__code__.co_filename) and _is_users_module(function.__module__):
            variables, imports, names = _names_in(function.__code__)
            self._names |= names
            held += self._watch_entries(
                function.__globals__, names if "globals" in names else variables
            )
            held += map(sys.modules.get, imports)
        return held

    def _visit_instance(self, x: Any) -> list[Any]:
        kind = type(x)
        if kind.__module__.startswith(
            "minigrad.compiler"
        ):  # a compiled step, which is no input of one
            return []
        members = vars(x) if kind.__dictoffset__ and type(vars(x)) is dict else {}
        if x is self._optimizer:
            # A number in `lr` is an input. A schedule is not, if the loss calls it for itself.
            schedule = {"lr"} & self._names if callable(x.lr) else set()
            return [kind, *self._watch(x, members.keys() - _OPTIMIZER_INPUTS | schedule)]
        if isinstance(x, Module):
            self.modules.append(x)
        slots = {name for base in kind.__mro__ for name in getattr(base, "__slots__", ())}
        names = {*members, *(name for name in slots if hasattr(x, name))}
        # Its other attributes, such as a trainer's list of losses, change for other reasons.
        holds_settings = _is_users_module(kind.__module__) or kind.__name__.endswith("Namespace")
        looks_up = self._names & _READ_BY_ANY_NAME or any(hasattr(kind, m) for m in _LOOK_UPS)
        by_any_name = (holds_settings and looks_up) or isinstance(x, Mapping)
        if not by_any_name and not isinstance(x, Module | Optimizer):
            names &= self._names
        if kind.__dictoffset__:
            self._containers.append(members)  # its keys: a new one may hide a default
        entries = {name for name in names - slots if (id(members), name) not in self._buffers}
        return [kind, *self._watch(x, names & slots), *self._watch_entries(members, entries)]

    def _watch(self, owner: Any, names: Iterable[str]) -> list[Any]:
        self._attributes += (pairs := [(owner, name) for name in names])
        for pair in pairs:
            if type(number := getattr(*pair)) is int:
                self.integers.append((partial(getattr, *pair), partial(setattr, *pair), number))
        return [getattr(*pair) for pair in pairs]

    def _watch_entries(self, table: Any, names: set[str]) -> list[Any]:
        present = [name for name in names if name in table]
        self._entries += [(table, name) for name in present]
        self._note_integers(table, present)
        return [table[name] for name in present]

    def _note_integers(self, table: Any, keys: Iterable[Any]) -> None:
        for key in keys:
            if type(number := table[key]) is int:
                get = partial(_item, table, key)
                self.integers.append((get, partial(setitem, table, key), number))

    def _read(self) -> list[Any]:
        now = [getattr(owner, name, _MISSING) for owner, name in self._attributes]
        for table, name in self._entries:
            now.append(table.get(name, _MISSING))
        for container in self._containers:
            now += container
            now.append(_MISSING)  # marks its end, so that an item cannot move unseen
        return now

    def unchanged(self) -> bool:
        now, then = self._read(), self._then
        same = len(now) == len(then) and (all(map(is_, now, then)) or all(map(_equal, now, then)))
        for array, contents in self.arrays:
            same = same and _holds(np.asarray(array), contents)
        return same


def _holds(array: np.ndarray, contents: bytes) -> bool:
    # `startswith` compares with the array's memory where it lies, and == would need a copy.
    direct = array.flags.c_contiguous and array.dtype.kind in "biuf" and array.size
    return array.nbytes == len(contents) and contents.startswith(
        array.data if direct else array.tobytes()
    )


def _item(table: Any, key: Any) -> Any:
    with suppress(LookupError):
        return table[key]


def _equal(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, _PLAIN) and repr(a) == repr(b))
