"""The few forward functions that NumPy has no single quick call for."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from .op import Data

_INTEGER_OF_SIZE = {4: np.int32, 8: np.int64}


@lru_cache(maxsize=16)
def _ones(length: int, dtype: np.dtype) -> np.ndarray:
    return np.ones(length, dtype)


def reduce(ufunc: Any, x: Data, axis: Any, keepdims: bool) -> Data:
    """`ufunc.reduce`, which pays a toll for each row of a matrix unless we go another way."""
    if type(axis) is int and type(x) is np.ndarray and x.ndim == 2 and x.size > len(x) > 16:
        along_rows, narrow = axis % 2, x.shape[1] <= 32
        if ufunc is np.add and x.dtype.kind == "f" and (narrow or not along_rows):
            ones = (_ones if x.shape[axis] <= 4096 else np.ones)(x.shape[axis], x.dtype)
            result = x.dot(ones) if along_rows else ones.dot(x)
        elif along_rows and narrow:
            result = ufunc.reduce(x.T.copy())
        else:
            result = ufunc.reduce(x, axis)
        return result if not keepdims else result[:, None] if along_rows else result[None]
    return ufunc.reduce(x, axis, None, None, keepdims)


def gate(x: Data, mask: Data) -> Data:
    """`x` where `mask` holds and exactly zero elsewhere, even where `x` is inf or NaN."""
    if type(mask) is bool and type(x) is float:
        return x if mask else 0.0
    if type(x) is np.ndarray and x.size > 256 and x.dtype.kind == "f":
        # np.where branches on each element. Multiplying the bit patterns by 0 or 1 does not.
        return (x.view(_INTEGER_OF_SIZE[x.itemsize]) * mask).view(x.dtype)
    return np.where(mask, x, 0.0)


def keep_zero(factor: Data, product: Data) -> Data:
    """`product`, except that a zero `factor` gives zero even against inf or NaN."""
    if not math.isnan(np.vdot(product, product)):  # the quickest way to look for a NaN
        return product
    return np.where((factor == 0) & np.isnan(product), 0.0, product)


def add_at(total: np.ndarray, values: Data, *key: Any) -> None:
    """`total[key] += values`, counting an element once for each time that `key` names it."""
    rows = key[0] if len(key) == 1 else None
    if type(rows) is np.ndarray and rows.dtype.kind in "iu" and total.ndim > 1:
        # ufunc.at is quick only on flat indices.
        width = math.prod(total.shape[1:])
        flat = rows.astype(np.intp)[..., None] * width + np.arange(width)
        np.add.at(total.reshape(-1), flat.ravel(), np.ravel(values))
    elif any(type(part) is np.ndarray and part.dtype.kind in "iu" for part in key):
        np.add.at(total, key, values)
    else:
        total[key] += values


def scatter(values: Data, shape: tuple[int, ...], *key: Any) -> Data:
    """Zeros of `shape` with `values` added at `key`."""
    total = np.zeros(shape, np.result_type(values))
    add_at(total, values, *key)
    return total


def require(bad: Data, values: Data, message: str) -> bool:
    """Raise `message` about the first of `values` that is `bad`."""
    if np.count_nonzero(bad):
        raise ValueError(message.format(np.asarray(values)[bad].flat[0]))
    return True
