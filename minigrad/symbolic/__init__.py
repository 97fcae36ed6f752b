"""Programs traced from ordinary eager code."""

from .tracer import Symbol, Trace, TraceError

__all__ = ["Symbol", "Trace", "TraceError"]
