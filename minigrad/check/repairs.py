"""Arrays that carry on past a shape error, to find out what the line was meant to be."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .attributes import places
from .calling import Pass
from .subject import Subject, Weights

# What may be done with two operands whose shapes do not fit.
Turn = Callable[[Any, Any], tuple[Any, Any]]
TURNS: dict[str, Turn] = {
    "the second operand transposed": lambda a, b: (a, b.T),
    "the first operand transposed": lambda a, b: (a.T, b),
    "each operand transposed": lambda a, b: (a.T, b.T),
    "the operands swapped": lambda a, b: (b, a),
}


def their_line(error: BaseException) -> str:
    """Where `error` happened, leaving out NumPy's frames and ours."""
    others = (str(Path(np.__file__).parent), str(Path(__file__).parent))
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((f for f in reversed(frames) if not f.filename.startswith(others)), frames[-1])
    code = f", `{frame.line}`," if frame.line else ""
    return f"Line {frame.lineno} of {Path(frame.filename).name}{code}"


class Repair:
    """One backward pass in which operands that do not fit are put through `turn`.

    With `poison` their result is NaN, which shows the gradients that depend on it. An update that
    does not fit its parameter is left out, and kept in `misfits`.
    """

    def __init__(
        self, subject: Subject, weights: Weights, turn: Turn, poison: bool = False
    ) -> None:
        self.turn, self.poison = turn, poison
        self.turned: list[list[tuple[int, ...]]] = []  # two shapes before a turn, and after
        self.misfits: dict[str, np.ndarray] = {}
        self._rate, self._parameters = subject.rate, dict[int, tuple[str, Any]]()
        cast = self._array_type()
        self.run: Pass = subject.forward({p: cast(x) for p, x in weights.items()}, cast, keep=True)
        self._parameters = {id(x): (p, x) for p, x in places(self.run.net) if p in weights}
        self.returned = subject.backward(self.run, cast)

    def _retried(self, function: Callable[..., Any], operands: Any, named: dict[str, Any]) -> Any:
        plain = [np.asarray(x) if isinstance(x, np.ndarray) else x for x in operands]
        try:
            return function(*plain, **named)
        except ValueError:
            if len(plain) != 2:
                raise
        if function in (np.subtract, np.add) and id(operands[0]) in self._parameters:
            step = plain[1] if function is np.subtract else -plain[1]
            self.misfits[self._parameters[id(operands[0])][0]] = step / self._rate
            return plain[0]
        turned = self.turn(*map(np.asarray, plain))
        self.turned.append([np.shape(x) for x in (*plain, *turned)])
        result = function(*turned)
        return result * np.nan if self.poison else result

    def _array_type(self) -> Callable[[Any], Any]:
        retried = self._retried

        def wrapped(x: Any) -> Any:
            return x.view(Lenient) if isinstance(x, np.ndarray) else x

        class Lenient(np.ndarray):
            def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **named: Any) -> Any:
                if "out" in named:
                    named["out"] = tuple(map(np.asarray, named["out"]))
                function = ufunc if method == "__call__" else getattr(ufunc, method)
                return wrapped(retried(function, operands, named))

            def __array_function__(self, function: Any, types: Any, args: Any, named: Any) -> Any:
                if function is np.dot:
                    return wrapped(retried(function, args, named))
                return wrapped(super().__array_function__(function, types, args, named))

            def dot(self, other: Any) -> Any:  # type: ignore[override]
                return np.dot(self, other)

        return lambda x: wrapped(x.copy())
