"""Running one ordinary eager step on symbols, and refusing what a program could not repeat."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine import TABLE, Op, Value, history, ops
from ..engine.op import Data, shape_of
from ..engine.recording import RECORDING, setting
from ..engine.value import node
from ..symbolic.tracer import Symbol, Trace, TraceError, example_of
from .blame import Place, Randomness, current_place, place_of, refusal
from .program import Program
from .state import State
from .surroundings import Surroundings

MOST_LINES = 200_000


class StepTrace(Trace):
    """Writes down the simplest rows, and where in the user's code each came from."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[Symbol, Place] = {}
        self.closed = ""  # why its symbols may not be used
        self.shapes_only = False

    def evaluate(self, op: Op, *examples: Data) -> Data:
        if not (self.shapes_only and op.elementwise and any(map(shape_of, examples))):
            return super().evaluate(op, *examples)
        corners = [x[(slice(1),) * x.ndim] if shape_of(x) else x for x in examples]
        shape = np.broadcast_shapes(*map(shape_of, examples))
        return np.broadcast_to(super().evaluate(op, *corners), shape)

    def apply(self, op: Op, operands: tuple[Data, ...]) -> Data:
        for x in operands:
            if isinstance(x, Symbol) and (reason := getattr(x.trace, "closed", "")):
                raise TraceError(reason)
        if len(self.symbols) > MOST_LINES:
            raise TraceError(
                f"it has over {MOST_LINES:,} operations. Use arrays in place of loops."
            )
        if op.rules and TABLE.get(op.name) is not op:
            with suppress(TypeError, AttributeError):  # a user's operation, if we can see into it
                return self._traced(op.forward(*operands))
        if op in (ops.index, ops.scatter) and any(_is_mask(x) for x in operands[1:]):
            raise TraceError("a mask gives a shape that depends on the data. Use mg.where.")
        result = super().apply(op, operands)
        if isinstance(result, Symbol) and result not in self.places:
            self.places[result] = current_place()
        return result

    def forget(self) -> None:
        """Symbols and their trace refer to each other, which would keep the examples in memory."""
        for held in self.symbols, self._known, self.places:
            held.clear()

    @staticmethod
    def _traced(result: Any) -> Symbol:
        if not isinstance(result, Symbol):
            raise TypeError
        return result


def _is_mask(x: Any) -> bool:
    return isinstance(x, Symbol) and x.dtype == np.bool_


@dataclass
class Call:
    """What a step is traced for."""

    loss_fn: Callable[..., Any]
    state: State
    given: tuple[Any, ...]  # the arguments as the user passed them
    arrays: list[np.ndarray | None]  # their numbers, or None for a setting such as a string
    rows: np.ndarray | None  # one minibatch's row numbers
    with_loss: bool


@dataclass
class TracedStep:
    program: Program
    written: list[int]  # the places in the state that it updates
    counters: list[int]  # which of (steps, *counts) each of its last state inputs holds
    ticks: list[int]  # how far one step advances each of (steps, *counts)
    trace: StepTrace


def traced_step(call: Call, surroundings: Surroundings) -> TracedStep:
    """Trace twice: a function that draws or counts gives itself away by differing."""
    for array, _ in surroundings.arrays:
        if any(np.may_share_memory(np.asarray(array), held) for held in call.state.arrays):
            raise refusal("it holds a parameter's array. Use the parameter, or a .copy().", None)
    randomness = Randomness(surroundings.generators)
    owners = [*surroundings.modules, call.state.optimizer]
    with _attributes_restored(owners), setting(RECORDING, True):
        try:
            first = _trace(call)
            if randomness.drawn():
                place = randomness.place_of_draw(lambda: _trace(call))
                raise refusal(f"it draws random numbers, {_FROZEN}", place)
            second = _trace(call)
        except TypeError as error:
            if not isinstance(error, TraceError) and "Symbol" not in str(error):
                _run_eagerly(call)  # an ordinary mistake is reported as itself
            raise refusal(str(error), place_of(error)) from error
    for a, b in _differences(first.program, second.program):
        place = second.trace.places.get(b) or first.trace.places.get(a)
        raise refusal(f"it uses random or changing numbers, {_FROZEN}", place)
    for each in first, second:
        each.trace.forget()
    return first


_FROZEN = "which would be frozen into the program. Pass them as an argument."


def _run_eagerly(call: Call) -> None:
    call.loss_fn(
        *(call.given if call.rows is None else batch_of(call.given, call.arrays, call.rows))
    )


def batch_of(given: tuple[Any, ...], arrays: list[Any], rows: Any) -> list[Any]:
    return [
        x if array is None or not array.ndim else array[rows] for x, array in zip(given, arrays)
    ]


@contextmanager
def _attributes_restored(owners: list[Any]) -> Iterator[None]:
    saved = [(vars(owner), dict(vars(owner))) for owner in owners]
    try:
        yield
    finally:
        for attributes, before in saved:
            attributes.clear()
            attributes.update(before)


@contextmanager
def _standing_in(state: State, symbols: list[Symbol]) -> Iterator[None]:
    """Put `symbols` in the places of the state, and everything back afterwards."""
    held, optimizer = state.read(), state.optimizer
    marks = [(p, p._grad, p._lent, p._written) for p in state.parameters]
    settings = optimizer.lr, optimizer.steps, optimizer.counts
    try:
        for place, symbol in enumerate(symbols):
            state.write(place, symbol)
        for p in state.parameters:
            p.grad = None
        yield
    finally:
        for place, data in enumerate(held):
            state.write(place, data)
        for p, *mark in marks:
            p._grad, p._lent, p._written = mark
        optimizer.lr, optimizer.steps, optimizer.counts = settings
        vars(optimizer).pop("rate", None)


def _trace(call: Call) -> TracedStep:
    trace, state = StepTrace(), call.state
    optimizer: Any = state.optimizer  # its numbers are about to be symbols
    rate = trace.input(optimizer.rate(optimizer.steps), "lr")
    held = [trace.input(array, name) for array, name in zip(state.arrays, state.names)]
    # Counts that are equal share a symbol, so that Adam's corrections are computed once.
    counts = [optimizer.steps, *optimizer.counts]
    counters = {count: trace.input(float(count), "count") for count in dict.fromkeys(counts)}
    rows = None if call.rows is None else trace.input(call.rows, "rows")
    names = iter(getattr(getattr(call.loss_fn, "__code__", None), "co_varnames", ()))
    inputs = [x if x is None else trace.input(x, next(names, "x")) for x in call.arrays]
    if rows is None:
        passed = [x if symbol is None else symbol for x, symbol in zip(call.given, inputs)]
    else:
        passed = batch_of(call.given, inputs, rows)
    for i, x in enumerate(call.given):
        if isinstance(x, Value):
            passed[i] = node(passed[i], None, (), x.requires_grad)

    with _standing_in(state, held):
        optimizer.steps, *optimizer.counts = (counters[count] for count in counts)
        vars(optimizer)["rate"] = lambda step: rate
        if not callable(optimizer.lr):
            optimizer.lr = rate
        loss = _checked_loss(call, passed)
        loss.backward()
        trace.shapes_only = True  # an update checks nothing, and its examples would fill memory
        optimizer.step()
        after, counted = state.read(), [optimizer.steps, *optimizer.counts]
    trace.closed = "it keeps a result from one call to the next. Only parameters can carry over."

    written = [place for place, symbol in enumerate(held) if after[place] is not symbol]
    for place in written:
        old, new = held[place], after[place]
        if not isinstance(new, Symbol) or (new.shape, new.dtype) != (old.shape, old.dtype):
            raise refusal(f"it replaces {old.name} with a constant, or changes its shape", None)
    updates = {held[place]: after[place] for place in written}
    updates |= {counters[n]: new for n, new in zip(counts, counted) if new is not counters[n]}
    result = loss.data if call.with_loss else None
    checks = [line for line in trace.symbols if line.op in (ops.require, ops.index)]
    checks = [line for line in checks if line.op is ops.require or _has_traced_key(line)]
    lines = [line for line in trace.program([*checks, result, *updates.values()]) if line.op]
    program = Program(
        streams=[rate] if rows is None else [rate, rows],
        state=[*held, *counters.values()],
        arguments=[symbol for symbol in inputs if symbol is not None],
        lines=lines,
        updates=updates,
        loss=result,
    )
    ticks = [int(example_of(new)) - old for old, new in zip(counts, counted)]
    return TracedStep(program, written, [counts.index(n) for n in counters], ticks, trace)


def _has_traced_key(line: Symbol) -> bool:
    return any(isinstance(part, Symbol) for part in line.inputs[1:])


def _checked_loss(call: Call, passed: list[Any]) -> Value:
    start = Value(0.0)._born
    loss = call.loss_fn(*passed)
    if not isinstance(loss, Value) or loss.size != 1:
        got = f"shape {loss.shape}" if isinstance(loss, Value) else type(loss).__name__
        raise ValueError(f"the loss function must return a Value with one element, got {got}")
    known = {*call.state.parameters, *(x for x in passed if isinstance(x, Value))}
    for outsider in history(loss):
        if outsider._born < start and outsider.requires_grad and outsider not in known:
            _blame_outsider(outsider, lambda: call.loss_fn(*passed))
    if loss.requires_grad and not isinstance(loss.data, Symbol):
        raise refusal("the loss depends on no parameter", None)
    return loss


def _blame_outsider(outsider: Value, function: Callable[[], object]) -> None:
    """Run `function` again with a symbol in `outsider` that raises where it is first used."""
    trap, data = StepTrace(), outsider.data
    trap.closed = (
        f"{outsider.label or 'a Value'} takes a gradient, but belongs to neither the model nor the "
        "optimizer. Make it an attribute of the model, or set requires_grad=False."
    )
    outsider._data = trap.input(data)
    try:
        function()
    finally:
        outsider._data = data
    raise TraceError(trap.closed)


def _differences(first: Program, second: Program) -> Iterator[tuple[Any, Any]]:
    """The pairs of lines at which two programs part ways."""
    twin = dict(zip(first.inputs, second.inputs))

    def same(a: Any, b: Any) -> bool:
        if isinstance(a, Symbol) or isinstance(b, Symbol):
            return isinstance(a, Symbol) and twin.get(a) is b
        if isinstance(a, np.ndarray):
            return np.array_equal(a, b, equal_nan=True)
        return repr(a) == repr(b)

    for a, b in zip(first.lines, second.lines):
        twin[a] = b
        alike = a.op and b.op and a.op.name == b.op.name and len(a.inputs) == len(b.inputs)
        if not alike or not all(map(same, a.inputs, b.inputs)):
            yield a, b
    if len(first.lines) != len(second.lines):
        yield None, None
