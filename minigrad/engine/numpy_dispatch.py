"""NumPy's spellings of our operations, so that code written for arrays runs on Values."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from . import functions as f
from . import ops
from .graph import data_of
from .op import TABLE, Data, Traced, shape_of

WAY_OUT = "Use .data for the plain numbers, which leaves the graph on purpose"


def _reducing(function: Callable[..., Data]) -> Callable[..., Data]:
    return lambda a, axis=None, *, keepdims=False: function(a, axis, keepdims)


def _spread(function: Callable[..., Data]) -> Callable[..., Data]:
    return lambda a, axis=None, *, ddof=0, keepdims=False: function(a, axis, keepdims, ddof)


def _at_least(ndim: int, x: Data) -> Data:
    missing = ndim - len(shape_of(x := f.operand(x)))
    return ops.expand_dims(x, tuple(range(missing))) if missing > 0 else x


def _reordered(reorder: Callable[..., np.ndarray]) -> Callable[..., Data]:
    """Let NumPy work out the permutation, on an empty array whose lengths number the axes."""
    return lambda a, *args, **named: f.transpose(
        a, reorder(np.empty(range(a.ndim)), *args, **named).shape
    )


def _hstack(tup: list[Data]) -> Data:
    parts = [_at_least(1, x) for x in tup]
    return f.concatenate(parts, 0 if parts[0].ndim == 1 else 1)


def _logaddexp(a: Data, b: Data) -> Data:
    for zero, x in (a, b), (b, a):
        if isinstance(zero, int | float) and zero == 0:
            return f.softplus(x)
    return f.logsumexp(f.stack(_broadcast(a, b)), 0)


def _take(a: Data, indices: Data, axis: int | None = None) -> Data:
    if axis is None:
        return f.flatten(a)[indices]
    return a[(*[slice(None)] * normalize_axis_index(axis, a.ndim), indices)]


def _take_along_axis(arr: Data, indices: Data, axis: int = -1) -> Data:
    key = list(np.indices(arr.shape, sparse=True))
    key[axis] = indices
    return arr[tuple(key)]


# Every row whose forward is a ufunc is that ufunc's rule.
SPELLINGS: dict[Any, Callable[..., Data]] = {
    op.forward: op for op in TABLE.values() if isinstance(op.forward, np.ufunc)
} | {
    np.positive: lambda x: x,
    np.fabs: f.abs,
    np.square: lambda x: x**2,
    np.reciprocal: lambda x: 1 / x,
    np.float_power: lambda a, b: a**b,
    np.exp2: lambda x: 2**x,
    np.log2: lambda x: f.log(x) / math.log(2),
    np.log10: lambda x: f.log(x) / math.log(10),
    np.expm1: lambda x: f.tanh(x / 2) * (f.exp(x) + 1),  # e^x - 1, with no cancellation near 0
    np.logaddexp: _logaddexp,
    np.sum: _reducing(f.sum),
    np.mean: _reducing(f.mean),
    np.average: _reducing(f.mean),
    np.max: _reducing(f.max),
    np.amax: _reducing(f.max),
    np.min: _reducing(f.min),
    np.amin: _reducing(f.min),
    np.var: _spread(f.var),
    np.std: _spread(f.std),
    np.clip: lambda a, a_min=None, a_max=None, **bounds: f.clip(a, a_min, a_max, **bounds),
    np.where: f.where,
    np.dot: f.dot,
    np.inner: lambda a, b: f.dot(a, ops.swap_last_axes(b) if np.ndim(b := f.operand(b)) > 1 else b),
    np.vdot: lambda a, b: f.flatten(a) @ f.flatten(b),
    np.outer: lambda a, b: f.reshape(a, -1, 1) * f.flatten(b),
    np.reshape: lambda a, shape=None, *, newshape=None: f.reshape(a, newshape or shape),
    np.ravel: f.flatten,
    np.squeeze: lambda a, axis=None: f.squeeze(a, axis),
    np.transpose: lambda a, axes=None: f.transpose(a, axes),
    np.swapaxes: _reordered(np.swapaxes),
    np.moveaxis: _reordered(np.moveaxis),
    np.expand_dims: lambda a, axis: ops.expand_dims(a, axis),
    np.broadcast_to: lambda array, shape: ops.broadcast_to(array, shape),
    np.atleast_1d: lambda a: _at_least(1, a),
    np.atleast_2d: lambda a: _at_least(2, a),
    np.stack: lambda arrays, axis=0: f.stack(arrays, axis),
    np.concatenate: lambda arrays, axis=0: f.concatenate(arrays, axis),
    np.vstack: lambda tup: f.concatenate(_at_least(2, x) for x in tup),
    np.hstack: _hstack,
    np.column_stack: lambda tup: f.concatenate((f.reshape(x, len(x), -1) for x in tup), 1),
    np.take: _take,
    np.take_along_axis: _take_along_axis,
    np.copy: lambda a: a.copy(),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
    np.zeros_like: lambda a, dtype=None: np.zeros(a.shape, dtype or a.dtype),
    np.ones_like: lambda a, dtype=None: np.ones(a.shape, dtype or a.dtype),
    np.full_like: lambda a, fill_value: np.full(a.shape, fill_value, a.dtype),
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == math.inf,
    np.isfinite: lambda x: abs(x) < math.inf,
}
REDUCTIONS = {np.add: f.sum, np.maximum: f.max, np.minimum: f.min}

# These give positions or verdicts, which have no gradient to lose.
QUESTIONS = {np.argmax, np.argmin, np.argsort, np.allclose, np.isclose, np.array_equal}


def _broadcast(*operands: Data) -> list[Data]:
    operands = tuple(map(f.operand, operands))
    shape = np.broadcast_shapes(*map(shape_of, operands))
    zeros = np.zeros(shape, np.result_type(*(getattr(x, "dtype", x) for x in operands)))
    return [x if shape_of(x) == shape else x + zeros for x in operands]


_signature = cache(inspect.signature)


def call(function: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Data:
    """Run NumPy's `function` on Values, or say why that would cut the graph."""
    if function in QUESTIONS:
        plain = [data_of(x) for x in args]
        if not any(isinstance(x, Traced) for x in plain):
            return function(*plain, **{key: data_of(x) for key, x in named.items()})
    ours = SPELLINGS.get(function)
    if ours is None:
        name = f"{getattr(function, '__module__', 'np')}.{function.__name__}".replace("numpy", "np")
        raise TypeError(f"{name} has no gradient rule. {WAY_OUT}, or add one with mg.define_op.")
    if named.get("out") is not None:
        raise TypeError(
            f"np.{function.__name__} cannot write a Value into an array, as `array += value` "
            "asks. Write `array = array + value`."
        )
    if named or not isinstance(function, np.ufunc):
        named = {key: x for key, x in named.items() if x is not None or key not in ("out", "dtype")}
        try:
            _signature(ours).bind(*args, **named)
        except TypeError as error:
            raise TypeError(f"np.{function.__name__} on a Value: {error}. {WAY_OUT}.") from None
    return ours(*args, **named)


def call_ufunc(ufunc: np.ufunc, method: str, args: tuple[Any, ...], named: dict[str, Any]) -> Data:
    if method == "__call__":
        return call(ufunc, args, named)
    if method == "reduce" and ufunc in REDUCTIONS:
        return REDUCTIONS[ufunc](*args, **{"axis": 0, **named})
    raise TypeError(f"np.{ufunc.__name__}.{method} has no gradient rule. {WAY_OUT}.")
