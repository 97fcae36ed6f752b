"""From a program to kernels: which lines share a loop, and which axis each array's vectors follow.

The choices are greedy. Costs are rough counts of vector instructions.
"""

from __future__ import annotations

import math
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...engine import ops
from ...engine.op import shape_of
from ...symbolic.tracer import Symbol, example_of
from ..program import Program, as_view, may_be_view, symbols_in
from . import maths
from .indexing import split_key
from .kernels import Copy, Fused, Kernel, Lookup, Operand, Transpose, operand_dtypes
from .memory import Arena, Buffer, Shape, Target, Unsupported, View, dense
from .products import BlasProduct, Product, suits_blas

MOST_LINES = 3000  # past this, LLVM takes many seconds
_BLAS_WORK = 1 << 21  # multiply-adds from which BLAS, with its threads, is quicker
_PASS = 6  # the elementwise work that follows for each vector of a result
_DTYPES = {np.dtype(name) for name in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "f4", "f8")}

# A stage is a kernel, followed by the copies of its results into other layouts.
Stage = list[Kernel]


class Plan:
    """`before` runs once a call, and `body` once a step."""

    def __init__(self, program: Program, target: Target) -> None:
        _check_supported(program)
        self.program, self.target, self.arena = program, target, Arena(target)
        self._stages: dict[bool, list[Stage]] = {True: [[]], False: [[]]}  # by invariance
        self._born: dict[Buffer, tuple[bool, int]] = {}  # the stage that fills each buffer
        self._layouts: dict[Symbol, list[View]] = defaultdict(list)
        self._fused: dict[Symbol, tuple[Fused, int]] = {}
        self._constants: dict[Any, View] = {}
        self._wanted = _wanted_axes(program)

        losses = Buffer(np.dtype(float), 1, slot=1, streamed=True)
        self.lent, streams = [losses], set(program.streams)
        for slot, x in enumerate(program.inputs, 2):
            self.lent.append(buffer := Buffer(x.dtype, x.size, slot, streamed=x in streams))
            self._layouts[x].append(dense(buffer, x.shape))
            self._born[buffer] = x in program.invariant, 0
        for line in _scalars_first(program):
            self._fixed = line in program.invariant
            self._place(line)
        self._fixed = False
        if program.loss is not None:
            self._add(Copy(self._view(program.loss), dense(losses, program.loss.shape)))
        self._update_state()
        self.before, self.body = ([k for s in self._stages[f] for k in s] for f in (True, False))

    # Layouts

    def _view(self, x: Any) -> View:
        """`x` in memory. A fused line is stored only if this is asked of it."""
        if not isinstance(x, Symbol):
            key = id(x) if isinstance(x, np.ndarray) else repr(x)
            if key not in self._constants:
                self._constants[key] = self._constant(x)
            return self._constants[key]
        if not self._layouts[x]:
            kernel, stage = self._fused[x]
            self._layouts[x].append(view := self.arena.array(x.shape, x.dtype, kernel.axis))
            self._born[view.buffer] = x in self.program.invariant, stage
            kernel.stores.append((x, view))
        return self._layouts[x][0]

    def _constant(self, data: Any) -> View:
        view = self.arena.constant(np.asarray(data))
        self._born[view.buffer] = True, 0
        return view

    def _copied(self, source: View, to: View, kernel: Kernel | None = None) -> View:
        """Copy as soon as `source` is ready, where it stands between no two lines that could fuse."""
        fixed, stage = self._born[to.buffer] = self._born[source.buffer]
        self._stages[fixed][stage].append(kernel or Copy(source, to))
        return to

    def _along(self, x: Any, axis: int | None, dtype: np.dtype | None = None) -> View:
        """`x` laid out for vectors along `axis`, counted from the end."""
        if isinstance(x, Symbol) and x.op is ops.transpose and x.ndim == 2 and axis is not None:
            return self._along(x.inputs[0], -3 - axis, dtype).T
        source = self._view(x)
        dtype, shape = source.buffer.dtype if dtype is None else dtype, source.shape
        layouts = self._layouts[x] if isinstance(x, Symbol) else [source]
        axis = None if axis is None or -axis > len(shape) else axis % len(shape)
        for view in layouts:
            if view.buffer.dtype == dtype and (axis is None or view.runs_along(axis)):
                return view
        old = next((i for i, n in enumerate(shape) if n > 1 and source.strides[i] == 1), axis)
        if old is None or axis is None or old == axis or dtype != source.buffer.dtype:
            view = self._copied(source, self.arena.array(shape, dtype, axis))
        else:
            to = self.arena.array(shape, dtype, old, axis)
            view = self._copied(source, to, Transpose(source, to, old, axis))
        layouts.append(view)
        return view

    def _dense(self, source: View) -> View:
        return self._copied(source, self.arena.array(source.shape, source.buffer.dtype))

    def _vectors(self, shape: Shape, axis: int, dtype: np.dtype) -> int:
        per_row = math.ceil(shape[axis] / self.target.lanes(shape[axis], dtype))
        return math.prod(shape) // shape[axis] * per_row

    def _transposing(self, x: Symbol) -> float:
        """The cost of giving `x` another vector axis."""
        return 4 * max(self._vectors(x.shape, i, x.dtype) for i in range(x.ndim) if x.shape[i] > 1)

    def _cost_along(self, x: Any, axis: int) -> float:
        """What `_along(x, axis)` would add to each step."""
        if not isinstance(x, Symbol) or -axis > x.ndim or x.shape[axis] == 1:
            return 0
        if x.op is ops.transpose and x.ndim == 2:
            return self._cost_along(x.inputs[0], -3 - axis)
        ready = x in self._fused and self._fused[x][0].axis == axis % x.ndim
        if ready or any(view.runs_along(axis) for view in self._layouts[x]):
            return 0
        return self._transposing(x) * (0.2 if x in self.program.invariant else 1)

    def _cost_after(self, line: Symbol, axis: int) -> float:
        """What follows from leaving the result of `line` along `axis`."""
        unwanted = self._wanted.get(line, axis) != axis and sum(n > 1 for n in line.shape) > 1
        moving = self._transposing(line) if unwanted else 0
        return _PASS * self._vectors(line.shape, axis, line.dtype) + moving

    # Lines

    def _add(self, kernel: Kernel, *results: View) -> int:
        stages = self._stages[self._fixed]
        stages.append([kernel])
        self._born |= {view.buffer: (self._fixed, len(stages) - 1) for view in results}
        return len(stages) - 1

    def _place(self, line: Symbol) -> None:
        empty = any(math.prod(shape_of(x)) == 0 for x in (line, line.inputs[0]))
        if line.op is ops.matmul:
            empty = empty or line.inputs[1].size == 0
        if empty and not (line.op is ops.concatenate and line.size):
            result = self._constant(line.example)  # no number of the step goes into it
        elif line.op in maths.FUNCTIONS or line.op in maths.REDUCTIONS or line.op is ops.require:
            return self._fuse(line)
        elif line.op is ops.matmul:
            result = self._product(line)
        elif line.op in (ops.stack, ops.concatenate):
            result = self._joined(line)
        elif line.op is ops.scatter:
            result = self._scattered(line)
        else:
            result = self._moved(line)
        self._layouts[line].append(result)

    def _fuse(self, line: Symbol) -> None:
        elementwise = line.op in maths.FUNCTIONS
        inputs = line.inputs[: len(operand_dtypes(line)) if elementwise else 1]
        shape, reduced = line.shape if elementwise else shape_of(inputs[0]), None
        if line.op in maths.REDUCTIONS:
            axes = line.inputs[1]
            axes = range(len(shape)) if axes is None else normalize_axis_tuple(axes, len(shape))
            reduced = tuple(sorted(axes))
        kernel, stage = self._kernel_for(line, inputs, shape, reduced)
        axis = None if kernel.axis is None else kernel.axis - len(shape)
        operands: list[Operand] = [
            x if self._home(x) is kernel else self._along(x, axis).broadcast(shape) for x in inputs
        ]
        if elementwise:
            kernel.lines[line] = operands
            self._fused[line] = kernel, stage
        elif reduced is None:
            kernel.checks += operands
        else:
            assert line.op is not None
            kept = tuple(1 if i in reduced else n for i, n in enumerate(shape))
            longest = _last_long_axis(kept) if kernel.axis in reduced else kernel.axis
            result = self.arena.array(kept, line.dtype, longest)
            self._born[result.buffer] = self._fixed, stage
            kernel.reduced = reduced
            kernel.reductions.append((maths.REDUCTIONS[line.op], operands[0], result))
            axes = [i for i in range(len(shape)) if line.inputs[2] or i not in reduced]
            self._layouts[line].append(result.permuted(axes))

    def _home(self, x: Any) -> Fused | None:
        return self._fused[x][0] if isinstance(x, Symbol) and x in self._fused else None

    def _kernel_for(
        self, line: Symbol, inputs: tuple[Any, ...], shape: Shape, reduced: tuple[int, ...] | None
    ) -> tuple[Fused, int]:
        """The loop of the latest input or else the newest loop, if `line` can join it."""
        stages, invariant = self._stages[self._fixed], self.program.invariant
        ready = {}
        for x in inputs:
            if isinstance(x, Symbol) and (x in invariant) == self._fixed:
                ready[x] = self._fused[x][1] if x in self._fused else self._stage_of(self._view(x))
        costs = {
            axis: sum(self._cost_along(x, axis) for x in inputs)
            + self._cost_after(line if line.shape == shape else inputs[0], axis)
            for axis in range(-1, -len(shape) - 1, -1)
            if shape[axis] > 1 and (line.shape == shape or isinstance(inputs[0], Symbol))
        }
        axis = min(costs, key=costs.__getitem__) % len(shape) if costs else _last_long_axis(shape)
        for stage in max(ready.values(), default=0), len(stages) - 1:
            kernel = stages[stage][0] if stage else None
            if not isinstance(kernel, Fused) or kernel.shape != shape:
                continue
            feeds = any(self._home(x) is kernel for x in ready)
            in_time = all(born < stage or self._home(x) is kernel for x, born in ready.items())
            agrees = reduced is None or kernel.reduced in (None, reduced)
            if in_time and agrees and (feeds or kernel.axis == axis):
                return kernel, stage
        return (kernel := Fused(shape, axis)), self._add(kernel)

    def _stage_of(self, view: View) -> int:
        fixed, stage = self._born[view.buffer]
        return stage if fixed == self._fixed else 0

    def _product(self, line: Symbol) -> View:
        (a, b), dtype = line.inputs, line.dtype
        a_matrix, b_matrix = a.ndim > 1, b.ndim > 1
        m, depth, n = a.shape[-2] if a_matrix else 1, a.shape[-1], b.shape[-1] if b_matrix else 1
        batch = line.shape[: line.ndim - a_matrix - b_matrix]
        shape, down, across = (*batch, m, n), len(batch), len(batch) + 1
        b_depth = -2 if b_matrix else -1

        def left(axis: int | None) -> View:
            view = self._along(a, axis, dtype)
            return (view if a_matrix else view.expanded(0)).broadcast((*batch, m, depth))

        def right(axis: int | None) -> View:
            view = self._along(b, axis, dtype)
            return (view if b_matrix else view.expanded(1)).broadcast((*batch, depth, n))

        large = m * n * depth >= _BLAS_WORK and min(m, n, depth) >= 16
        # Vectors may run along the result's rows, along its columns, or along the sum.
        costs = {}
        for way, length, operand, axis, result_axis in (
            (across, n, b, -1, -1),
            (down, m, a, -2, -1 - b_matrix),
        ):
            if length > 1:
                work = depth * self._vectors(shape, way, dtype) + self._cost_along(operand, axis)
                costs[way] = self._cost_after(line, result_axis) + (0 if large else work)
        if not large:
            lanes = self.target.lanes(depth, dtype)
            each = 2 * math.ceil(depth / lanes) + 3 * lanes.bit_length()
            moving = self._cost_along(a, -1) + self._cost_along(b, b_depth)
            after = self._cost_after(line, self._wanted.get(line, -1)) if line.shape else 0
            costs[-1] = math.prod(shape) * each + moving + after
        way = min(costs, key=costs.__getitem__)

        c = self.arena.array(shape, dtype, way if way >= 0 else _last_long_axis(shape))
        kernel: Kernel
        if large:
            first, second = (
                v if suits_blas(v) else self._dense(v) for v in (left(None), right(None))
            )
            kernel = BlasProduct(
                *((first, second, c) if way == across else (second.T, first.T, c.T))
            )
        elif way == across:
            kernel = Product(left(None), right(-1), c)
        elif way == down:
            kernel = Product(right(None).T, left(-2).T, c.T)
        else:
            kernel = _dot_products(line, left(-1), right(b_depth), c)
        self._add(kernel, c)
        return c.permuted([*range(len(batch)), *[down] * a_matrix, *[across] * b_matrix])

    def _joined(self, line: Symbol) -> View:
        *parts, axis = line.inputs
        axis, start = axis % line.ndim, 0
        result = self.arena.array(line.shape, line.dtype, _last_long_axis(line.shape))
        for part in parts:
            source = self._view(part).expanded(axis) if line.op is ops.stack else self._view(part)
            if math.prod(source.shape):
                offset = start * result.strides[axis]
                self._add(
                    Copy(source, View(result.buffer, source.shape, result.strides, offset)), result
                )
            start += source.shape[axis]
        return result

    def _moved(self, line: Symbol) -> View:
        source = self._view(line.inputs[0])
        if not may_be_view(line):
            result = self.arena.array(line.shape, line.dtype, line.ndim - 1 if line.shape else None)
            self._add(self._lookup(source, line.inputs[1:], result, scatter=False), result)
            return result
        viewed = partial(as_view, line)
        view = source.through(viewed) or self._dense(source).through(viewed)
        assert view is not None
        return view

    def _scattered(self, line: Symbol) -> View:
        values, _, *key = line.inputs
        result = self.arena.array(line.shape, line.dtype, _last_long_axis(line.shape))
        self._add(Copy(self._view(0.0), result), result)
        self._add(self._lookup(result, tuple(key), self._view(values), scatter=True), result)
        return result

    def _lookup(self, table: View, key: tuple[Any, ...], picked: View, scatter: bool) -> Kernel:
        basic, arrays, position = split_key(key, len(table.shape))
        whole = all(part is ... or part == slice(None) for part in basic)
        sliced = table if whole else table.through(lambda memory: memory[basic])
        assert sliced is not None
        if not arrays:
            return Copy(picked, sliced)
        shape = np.broadcast_shapes(*map(shape_of, arrays.values()))
        indices = [self._view(x).broadcast(shape) for x in arrays.values()]
        sliced = sliced.permuted(_with_first(list(arrays), len(sliced.shape)))
        chosen = list(range(position, position + len(shape)))
        return Lookup(
            sliced, indices, picked.permuted(_with_first(chosen, len(picked.shape))), scatter
        )

    def _update_state(self) -> None:
        """Write each update in place if nothing later needs the old numbers, else copy it last."""
        stages, updates = self._stages[False], self.program.updates
        reads: dict[Buffer, list[tuple[int, View]]] = defaultdict(list)
        for stage, kernels in enumerate(stages):
            for view in (view for kernel in kernels for view in kernel.reads()):
                reads[view.buffer].append((stage, view))
        safe_from = max((i for i, s in enumerate(stages) if s and s[0].can_fail), default=0)
        copies = []
        for old, new in updates.items():
            held = self._view(old)
            if not old.size:
                continue
            if new in self._fused and new not in self.program.invariant:
                (kernel, stage), same = self._fused[new], held.broadcast(held.shape)
                unneeded = all(
                    at < stage or (at, v) == (stage, same) for at, v in reads[held.buffer]
                )
                fits = kernel.axis is None or held.runs_along(kernel.axis)
                if unneeded and fits and stage > safe_from:
                    kernel.stores.append((new, held))
                    continue
            axis = _last_long_axis(new.shape)
            source = self._along(new, None if axis is None else axis - new.ndim)
            copies.append(Copy(source if source.buffer.slot is None else self._dense(source), held))
        stages.append(list(copies))


def _dot_products(line: Symbol, a: View, b: View, c: View) -> Fused:
    """A product with few results and a long sum, as a fused multiply and sum."""
    shape = (*c.shape, a.shape[-1])
    factors: list[Operand] = [a.expanded(-2).broadcast(shape), b.T.expanded(-3).broadcast(shape)]
    terms = Symbol(line.trace, ops.multiply, line.inputs, np.zeros((), line.dtype))
    last = len(shape) - 1
    sums: Any = [(ops.add, terms, c.expanded(-1))]
    return Fused(shape, last, {terms: factors}, reduced=(last,), reductions=sums)


def _with_first(axes: list[int], ndim: int) -> list[int]:
    return [*axes, *(i for i in range(ndim) if i not in axes)]


def _last_long_axis(shape: Shape) -> int | None:
    return max((i for i, length in enumerate(shape) if length > 1), default=None)


def _wanted_axes(program: Program) -> dict[Symbol, int]:
    """The state is laid out as NumPy has it, so what flows into it had best be as well."""
    wanted = {}
    for new in program.updates.values():
        if (axis := _last_long_axis(new.shape)) is not None:
            wanted[new] = axis - new.ndim
    for line in reversed(program.lines):
        if line in wanted and line.op in maths.FUNCTIONS:
            wanted |= {x: wanted[line] for x in symbols_in(line) if x.shape == line.shape}
        elif line in wanted and line.op is ops.transpose and line.ndim == 2:
            wanted[line.inputs[0]] = -3 - wanted[line]
    return wanted


def _scalars_first(program: Program) -> list[Symbol]:
    """Adam's corrections would otherwise split the update of an array into two loops."""
    scalars = {x for x in program.inputs if not x.shape}
    for line in program.lines:
        if not line.shape and scalars.issuperset(symbols_in(line)):
            scalars.add(line)
    return sorted(program.lines, key=lambda line: line not in scalars)


def _check_supported(program: Program) -> None:
    if len(program.lines) > MOST_LINES:
        raise Unsupported(f"the native back end takes at most {MOST_LINES:,} operations")
    others = ops.matmul, ops.scatter, ops.require
    for line in program.lines:
        op = line.op
        assert op is not None
        if not (op in maths.FUNCTIONS or op in maths.REDUCTIONS or op in others or op.moves):
            raise Unsupported(f"the native back end has no kernel for {op.name}")
        if op in (ops.power, ops.matmul) and line.dtype.kind != "f":
            raise Unsupported(f"the native back end has no {op.name} of integers")
    arrays = (example_of(x) for line in program.lines for x in (line, *line.inputs))
    for array in arrays:
        if isinstance(array, np.ndarray | np.generic) and array.dtype not in _DTYPES:
            raise Unsupported(f"the native back end has no arithmetic in {array.dtype}")
