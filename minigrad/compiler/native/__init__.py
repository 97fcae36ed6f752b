"""The native back end: the whole training loop as machine code, made by LLVM.

`plan` lays the arrays out and fuses lines into kernels. `kernels` and `products` write each kernel
as `loops` over vectors, with the arithmetic of `maths`, in the text of `ir`. `jit` runs the result.
"""

from .jit import NativeExecutable
from .memory import Unsupported

__all__ = ["NativeExecutable", "Unsupported"]
