"""Whether operations are being recorded, which each thread decides for itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

RECORDING = ContextVar("recording", default=True)


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def no_grad(function: Any = None) -> Any:
    """Record nothing inside `with no_grad():`, or in a function decorated with `@no_grad()`."""
    context = setting(RECORDING, False)
    return context if function is None else context(function)
