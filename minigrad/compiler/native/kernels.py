"""The kernels, short of matrix products: fused elementwise work, and moving elements about."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...engine import Op, ops
from ...symbolic.tracer import Symbol
from ..program import working_dtype
from . import maths
from .ir import BOOL, INT64, Vector
from .loops import Loops, Position
from .memory import Shape, View

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_LONG_SUM = 1 << 14  # from this many terms, float32 is summed in float64

Operand = Symbol | View  # computed in this kernel, or in memory and broadcast to its shape


class Kernel:
    can_fail = False

    def reads(self) -> list[View]:
        raise NotImplementedError

    def write(self, code: Loops) -> None:
        raise NotImplementedError


def _order(shape: Shape, axis: int | None, lanes: int) -> dict[int, int]:
    """Each axis with its stride, the vector axis innermost."""
    return {i: 1 for i in range(len(shape)) if i != axis} | ({} if axis is None else {axis: lanes})


@dataclass(eq=False)
class Fused(Kernel):
    """Elementwise lines of one shape in one pass, with the reductions and checks of their results."""

    shape: Shape
    axis: int | None  # of the vectors
    lines: dict[Symbol, list[Operand]] = field(default_factory=dict)
    stores: list[tuple[Symbol, View]] = field(default_factory=list)
    reduced: tuple[int, ...] | None = None  # the axes, which all its reductions share
    reductions: list[tuple[Op, Operand, View]] = field(default_factory=list)
    checks: list[Operand] = field(default_factory=list)

    @property
    def can_fail(self) -> bool:  # type: ignore[override]
        return bool(self.checks)

    def reads(self) -> list[View]:
        operands = [x for inputs in self.lines.values() for x in inputs]
        operands += [x for _, x, _ in self.reductions] + self.checks
        return [x for x in operands if isinstance(x, View)]

    def write(self, code: Loops) -> None:
        dtypes = [line.dtype for line in self.lines] + [v.buffer.dtype for *_, v in self.reductions]
        dtype = _FLOAT32 if _FLOAT32 in dtypes or _FLOAT64 not in dtypes else _FLOAT64
        lanes = 1 if self.axis is None else code.target.lanes(self.shape[self.axis], dtype)
        order, reduced = _order(self.shape, self.axis, lanes), self.reduced or ()
        scalars: dict[tuple[Operand, np.dtype], Vector] = {}
        for line, operands in self.lines.items():
            for x, wanted in zip(operands, operand_dtypes(line)):
                if isinstance(x, View) and not any(x.strides) and (x, wanted) not in scalars:
                    scalars[x, wanted] = code.load(x, {}, None, lanes).astype(wanted)

        def outer(at: Position, _: object) -> None:
            totals = [self._start(code, op, view, lanes) for op, _, view in self.reductions]
            inner = {axis: stride for axis, stride in order.items() if axis in reduced}
            totals = code.nest(
                self.shape,
                inner,
                lambda *now: self._body(code, lanes, dict(scalars), *now),
                at,
                totals,
            )
            for (op, _, view), total in zip(self.reductions, totals):
                while self.axis in reduced and (half := total.lanes // 2):
                    halves = total.shuffled(range(half)), total.shuffled(range(half, 2 * half))
                    total = maths.FUNCTIONS[op](*halves)
                code.store(view, at, None if self.axis in reduced else self.axis, total)

        code.nest(self.shape, {a: n for a, n in order.items() if a not in reduced}, outer)

    def _start(self, code: Loops, op: Op, view: View, lanes: int) -> Vector:
        """The number that a reduction ignores, in the dtype that it works in."""
        dtype, terms = view.buffer.dtype, math.prod(self.shape[i] for i in self.reduced or ())
        if dtype.kind != "f":
            dtype = INT64
        elif op is ops.add and terms >= _LONG_SUM:
            dtype = _FLOAT64
        top = math.inf if dtype.kind == "f" else 2**63 - 1
        return code.constant({ops.add: 0, ops.maximum: -top, ops.minimum: top}[op], dtype, lanes)

    def _body(
        self, code: Loops, lanes: int, known: dict[Any, Vector], at: Position, totals: list[Vector]
    ) -> list[Vector]:
        axis = self.axis

        def value(x: Operand, dtype: np.dtype) -> Vector:
            if (x, dtype) not in known:
                if isinstance(x, View) and x not in known:
                    known[x] = code.load(x, at, axis, lanes)
                known[x, dtype] = known[x].astype(dtype)
            return known[x, dtype]

        for line, operands in self.lines.items():
            assert line.op is not None
            inputs = list(map(value, operands, operand_dtypes(line)))
            if (exponent := constant_exponent(line)) is not None:
                known[line] = maths.constant_power(inputs[0], exponent)
            else:
                known[line] = maths.FUNCTIONS[line.op](*inputs).astype(line.dtype)
        needs_mask = axis is not None and (self.checks or axis in (self.reduced or ()))
        real = (
            code.within(at[axis], self.shape[axis], lanes)
            if needs_mask and axis is not None
            else None
        )
        for bad in self.checks:
            code.fail_if((value(bad, BOOL) if real is None else value(bad, BOOL) & real).any())
        results = []
        for (op, x, view), total in zip(self.reductions, totals):
            term = value(x, total.dtype)
            if real is not None and axis in (self.reduced or ()):
                term = real.choose(term, self._start(code, op, view, lanes))
            results.append(maths.FUNCTIONS[op](total, term))
        for line, view in self.stores:
            code.store(view, at, axis, known[line])
        return results


def constant_exponent(line: Symbol) -> float | None:
    exponent = line.inputs[-1]
    simple = isinstance(exponent, int | float) and exponent in maths.CONSTANT_POWERS
    return exponent if line.op is ops.power and simple else None


def operand_dtypes(line: Symbol) -> list[np.dtype]:
    """What each operand of an elementwise line is converted to. Its settings are left out."""
    dtype = working_dtype(line)
    if line.op is ops.cast:
        return [dtype]
    dtype = dtype if dtype.kind == "f" else INT64  # narrower integers wrap when they are stored
    by_role = {ops.where: [BOOL, dtype, dtype], ops.gate: [dtype, BOOL]}
    by_role |= {ops.both: [BOOL, BOOL], ops.either: [BOOL, BOOL]}
    if constant_exponent(line) is not None:
        return [dtype]
    return by_role.get(line.op, [dtype] * len(line.inputs))  # type: ignore[arg-type]


def _shared_axis(code: Loops, source: View, to: View, first: int = 0) -> tuple[int | None, int]:
    """An axis from `first` on along which vectors can be copied, and their lanes."""
    for axis in range(first, len(to.shape)):
        if to.shape[axis] > 1 and to.strides[axis] == 1 and source.runs_along(axis):
            return axis, code.target.lanes(to.shape[axis], to.buffer.dtype)
    return None, 1


@dataclass(eq=False)
class Copy(Kernel):
    """Any strides to any others, converting the dtype."""

    source: View
    to: View

    def reads(self) -> list[View]:
        return [self.source]

    def write(self, code: Loops) -> None:
        source, to = self.source.broadcast(self.to.shape), self.to
        axis, lanes = _shared_axis(code, source, to)
        code.nest(
            to.shape,
            _order(to.shape, axis, lanes),
            lambda at, _: code.store(to, at, axis, code.load(source, at, axis, lanes)),
        )


@dataclass(eq=False)
class Transpose(Kernel):
    """A copy that changes the vector axis, a block of vectors at a time. `to` pads both axes."""

    source: View
    to: View
    old: int
    new: int

    def reads(self) -> list[View]:
        return [self.source]

    def write(self, code: Loops) -> None:
        source, to, old, new = self.source, self.to, self.old, self.new
        dtype, shape = to.buffer.dtype, to.shape
        width, height = (code.target.lanes(shape[axis], dtype) for axis in (old, new))
        piece = min(width, height)
        ahead = [lane for i in range(width // 2) for lane in (i, width + i)]
        behind = [lane + width // 2 for lane in ahead]

        def block(at: Position, _: object) -> None:
            rows = []
            for i in range(height):
                row = code.plus(at[new], i)
                if i > (shape[new] - 1) % height:  # in the last block there is no such row
                    row = code.at_most(row, shape[new] - 1)
                rows.append(code.load(source, {**at, new: row}, old, width))
            # Zipping the top half with the bottom, again and again, leaves the columns end to end.
            for _ in range(height.bit_length() - 1):
                pairs = zip(rows, rows[height // 2 :])
                rows = [a.shuffled(order, b) for a, b in pairs for order in (ahead, behind)]
            corner = code.address(to, at)
            for start in range(0, min(width, shape[old]) * height, piece):
                (column, row), (i, lane) = divmod(start, height), divmod(start, width)
                place = code.moved(corner, dtype, column * to.strides[old] + row)
                code.write(place, rows[i].shuffled(range(lane, lane + piece)))

        outer = {axis: 1 for axis in range(len(shape)) if axis not in (old, new)}
        code.nest(shape, outer | {new: height, old: width}, block)


@dataclass(eq=False)
class Lookup(Kernel):
    """`picked = table[indices]`, or with `scatter`, `table[indices] += picked`.

    The indices name the first axes of `table`, and have the shape of the first axes of `picked`.
    """

    table: View
    indices: list[View]
    picked: View
    scatter: bool
    can_fail = True

    def reads(self) -> list[View]:
        return [self.picked if self.scatter else self.table, *self.indices]

    def write(self, code: Loops) -> None:
        table, picked, count = self.table, self.picked, len(self.indices)
        leading, dtype = len(self.indices[0].shape), table.buffer.dtype
        # One row of the table, given the axes of `picked` so that a position serves for both.
        row = View(
            table.buffer, picked.shape, (0,) * leading + table.strides[count:], 0, table.roomy
        )
        source, to = (picked, row) if self.scatter else (row, picked)
        axis, lanes = _shared_axis(code, source, to, leading)
        within_row = {a: n for a, n in _order(picked.shape, axis, lanes).items() if a >= leading}

        def one(at: Position, _: object) -> None:
            found: Position = {}
            for i, indices in enumerate(self.indices):
                index, length = code.load(indices, at, None, 1).astype(INT64), table.shape[i]
                code.fail_if(((index < -length) | (index >= length)).first())
                found[i] = (index < 0).choose(index + length, index).first()
            start = code.address(table, found)

            def move(at: Position, _: object) -> None:
                place = start
                for a in within_row:
                    place = code.moved(place, dtype, at[a], row.strides[a])
                held = code.load(row, at, axis, lanes, place)
                if self.scatter:
                    code.store(row, at, axis, held + code.load(picked, at, axis, lanes), place)
                else:
                    code.store(picked, at, axis, held)

            code.nest(picked.shape, within_row, move, at)

        code.nest(picked.shape, dict.fromkeys(range(leading), 1), one)
