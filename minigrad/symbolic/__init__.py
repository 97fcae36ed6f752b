"""Programs traced from ordinary eager code, and backprop written out from them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .tracer import Symbol, Trace, TraceError

if TYPE_CHECKING:
    from .derivation import Derivation, derive

__all__ = ["Derivation", "Symbol", "Trace", "TraceError", "derive"]


def __getattr__(name: str) -> Any:
    """The writers load on first use, so that the compiler starts without them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".derivation", __name__), name)
