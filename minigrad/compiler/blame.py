"""Finding the line of the user's code that a refusal is about."""

from __future__ import annotations

import linecache
import pickle
import random
import sys
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import numpy as np

from .program import CompileError
from .surroundings import is_users

Place = tuple[str, int] | None  # a file and a line in it


def refusal(reason: str, place: Place) -> CompileError:
    if place is None:
        return CompileError(f"cannot compile this step: {reason}")
    code = linecache.getline(*place).strip()
    where = f'File "{place[0]}", line {place[1]}' + (f"\n    {code}" if code else "")
    return CompileError(f"cannot compile this step: {reason}\n  {where}")


def _innermost(frames: Iterable[tuple[FrameType, int]]) -> Place:
    places = ((frame.f_code.co_filename, line) for frame, line in frames)
    return next((place for place in places if is_users(place[0])), None)


def current_place() -> Place:
    return _innermost(traceback.walk_stack(sys._getframe()))


def place_of(error: BaseException) -> Place:
    return _innermost(reversed(list(traceback.walk_tb(error.__traceback__))))


class Randomness:
    """The state of `generators` and of the two global ones, to tell if anything draws from them."""

    def __init__(self, generators: list[Any]) -> None:
        # NumPy loads np.random on first use, which a step that never draws should not wait for.
        numpys = [np.random] if "numpy.random" in sys.modules else []
        self._generators = [random, *numpys, *(getattr(g, "bit_generator", g) for g in generators)]
        self._saved = self._states()

    def _states(self) -> list[Any]:
        return [_access(generator)[0]() for generator in self._generators]

    def drawn(self) -> bool:
        return pickle.dumps(self._states()) != pickle.dumps(self._saved)

    def rewind(self) -> None:
        for generator, state in zip(self._generators, self._saved):
            _access(generator)[1](state)

    def place_of_draw(self, function: Callable[[], object]) -> Place:
        """Step through `function` to the first line that draws."""
        place: Place = None

        def follow(frame: FrameType, event: str, _: Any) -> Any:
            nonlocal place
            if not is_users(frame.f_code.co_filename) or self.drawn():
                return None
            caller = frame.f_back if event == "return" else frame
            place = _innermost(traceback.walk_stack(caller))
            return follow

        self.rewind()
        debugger = sys.gettrace()
        sys.settrace(follow)
        try:
            function()
        finally:
            sys.settrace(debugger)
            self.rewind()
        return place


def _access(generator: Any) -> tuple[Callable[[], Any], Callable[[Any], object]]:
    """How to get and to set the state of each kind of generator."""
    if hasattr(generator, "get_state"):
        return generator.get_state, generator.set_state
    if hasattr(generator, "getstate") and not isinstance(generator, random.SystemRandom):
        return generator.getstate, generator.setstate
    if isinstance(generator, np.random.BitGenerator):
        return lambda: generator.state, lambda state: setattr(generator, "state", state)
    return lambda: None, lambda state: None
