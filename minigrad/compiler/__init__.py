"""Compiling a whole training step. Read: step, tracing, program, then a back end."""

from .program import CompileError
from .step import CompiledStep, compile

__all__ = ["CompileError", "CompiledStep", "compile"]
