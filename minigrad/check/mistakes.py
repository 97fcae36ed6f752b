"""The catalogue of mistakes. Each entry says what one step of a backward pass might give instead.

To add a mistake, write one function under `@mistake`. Earlier entries win a tie.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np

from ..engine import Value, ops
from ..engine.graph import data_of, fitted
from ..engine.op import Data, shape_of
from .activations import COMMON, Activation
from .network import Network, is_parameter, unmoved


def name_of(x: Any) -> str:
    if isinstance(x, Value) and x.label:
        return x.label
    if isinstance(x, Value) and x.requires_grad:
        if x.op is ops.transpose:
            return transposed_name(x.inputs[0])
        inner = [p for p in x.inputs if isinstance(p, Value) and p.requires_grad]
        return inner[0].label or "A" if len(inner) == 1 else "A"
    return "X"


def transposed_name(x: Any) -> str:
    name = name_of(x)
    return name.removesuffix(".T") if name.endswith(".T") else f"{name}.T"


@dataclass(frozen=True)
class Step:
    """One step of the backward pass: from the gradient of `node` to that of one of its inputs.

    With no `position`, it stands for the finished gradient of `node` itself.
    """

    network: Network
    node: Any
    position: int | None = None

    @property
    def target(self) -> Value:
        return self.node if self.position is None else self.node.inputs[self.position]

    @property
    def g(self) -> Data:
        return self.network.gradients[self.node]

    @property
    def right(self) -> Data:
        return self.g if self.position is None else self.network.edges[self.node, self.position]

    @property
    def activation(self) -> Activation | None:
        return None if self.position is None else self.network.activations.get(self.node)

    @property
    def other(self) -> Any:
        """The other factor, if this step goes through a product of matrices."""
        if self.position is not None and self.node.op is ops.matmul:
            return self.node.inputs[1 - self.position]
        return None

    @property
    def summed_axes(self) -> tuple[int, ...]:
        """The axes along which a parameter was broadcast in a sum."""
        if self.position is None or self.node.op is not ops.add:
            return ()
        shape = (1,) * (self.node.ndim - self.target.ndim) + self.target.shape
        axes = tuple(i for i, n in enumerate(self.node.shape) if n != shape[i])
        return axes if is_parameter(unmoved(self.target)) else ()

    @property
    def formula(self) -> str | None:
        """The right line, in NumPy."""
        g, target = f"d{name_of(self.node)}", unmoved(self.target)
        if self.activation:
            slope = self.activation.formula.format(z=name_of(target), a=name_of(self.node))
            line = slope if self.activation.axis is not None else f"{g} * {slope}"
        elif self.other is not None and self.target.ndim == len(shape_of(self.other)) == 2:
            factors = [g, transposed_name(self.other)]
            if flipped := self.target.op is ops.transpose:
                factors = [f"{g}.T", name_of(self.other)]
            line = " @ ".join(factors[:: -1 if self.position != flipped else 1])
        elif axes := self.summed_axes:
            keepdims = ", keepdims=True" * (target.ndim == self.node.ndim)
            line = f"np.sum({g}, axis={axes[0] if len(axes) == 1 else axes}{keepdims})"
        else:
            return None
        return f"d{name_of(target)} = {line}"


@dataclass(frozen=True)
class Guess:
    """What a step gives when it is done wrong, and the words for that."""

    words: str
    share: Data
    # With this, the step gives `share + amount * per_unit`, for an amount that is to be fitted.
    per_unit: Data = None


Entry = Callable[[Step], Iterator[Guess]]
CATALOGUE: list[tuple[str, Entry]] = []


def mistake(cause: str) -> Callable[[Entry], Entry]:
    def register(entry: Entry) -> Entry:
        CATALOGUE.append((cause, entry))
        return entry

    return register


@mistake("sign")
def reversed_sign(step: Step) -> Iterator[Guess]:
    yield Guess("has its sign reversed", -step.right)


@mistake("scale")
def constant_factor(step: Step) -> Iterator[Guess]:
    yield Guess("is {amount}", 0 * step.right, per_unit=step.right)


@mistake("missing-derivative")
def skipped_derivative(step: Step) -> Iterator[Guess]:
    if step.activation:
        yield Guess(f"leaves out the derivative of the {step.activation.name}", step.g)


@mistake("derivative-argument")
def derivative_of_the_wrong_value(step: Step) -> Iterator[Guess]:
    if not (f := step.activation) or f.axis is not None:
        return
    z, a = step.target, step.node
    nearby = sorted(step.network.activations, key=lambda x: abs(x._born - a._born))[:4]
    values = {name_of(x): x.data for near in nearby for x in (near, near.inputs[0])}
    for layer in step.network.nodes:
        if layer.op is ops.matmul and layer.label == z.label:
            values |= {name_of(x): data_of(x) for x in layer.inputs}
    values[f"d{name_of(a)}"] = step.g
    for name, x in values.items():
        with suppress(ValueError):  # only a value that broadcasts could have been used
            x = np.broadcast_to(x, z.shape)
            words = f"takes the derivative of the {f.name} at {name}, where it needs {name_of(z)}"
            yield Guess(words, step.g * f.slope(x))
            if f.slope_from_output:
                words = f"computes {f.formula.format(a=name)}, which holds only for {name_of(a)}"
                yield Guess(words, step.g * f.slope_from_output(x))


def _slopes(f: Activation, z: Value, a: Value) -> Iterator[Data]:
    """The derivative of `f` as someone might take it in this layer."""
    yield from (f.slope(z.data), f.slope(a.data))
    if f.slope_from_output:
        yield from (f.slope_from_output(a.data), f.slope_from_output(z.data))


@mistake("wrong-derivative")
def another_derivative(step: Step) -> Iterator[Guess]:
    if f := step.activation:
        for other in COMMON:
            for slope in _slopes(other, step.target, step.node) if other.name != f.name else ():
                words = f"uses the derivative of a {other.name}, but the activation is a {f.name}"
                yield Guess(words.replace("is a activation", "is another"), step.g * slope)
        yield Guess(f"uses the {f.name} itself in place of its derivative", step.g * step.node.data)


@mistake("wrong-derivative")
def one_derivative_too_many(step: Step) -> Iterator[Guess]:
    z, f, layers = step.target, step.activation, step.network.layers
    is_output = bool(layers) and z is layers[-1]
    if f:
        words = f"applies the derivative of the {f.name} twice"
        if is_output and f.name in ("sigmoid", "softmax"):
            words += " (with cross-entropy, prediction - Y already includes it)"
        yield from (Guess(words, step.right * slope) for slope in _slopes(f, z, step.node))
    if is_output and (f or step.position is None):
        for other in COMMON:
            words = f"is multiplied by the derivative of a {other.name} that is not in this layer"
            for slope in _slopes(other, z, step.node) if not f or other.name != f.name else ():
                yield Guess(words, step.right * slope)


@mistake("transpose")
def misplaced_transpose(step: Step) -> Iterator[Guess]:
    if step.position is None and step.target.ndim == 2:
        yield Guess("is transposed", step.right.T)
    if step.other is None or len(shape_of(step.other)) != 2 or step.node.ndim != 2:
        return
    g, other = f"d{name_of(step.node)}", step.other
    gs = {g: step.g, f"{g}.T": step.g.T}
    others = {transposed_name(other): data_of(other).T, name_of(other): data_of(other)}
    flipped = step.target.op is ops.transpose
    for pair in product(gs.items(), others.items()):
        for (left, a), (right, b) in (pair, pair[::-1]):
            if a.shape[1] == b.shape[0]:
                words = f"has a transpose missing or misplaced: it is computed as {left} @ {right}"
                yield Guess(words, (a @ b).T if flipped else a @ b)


@mistake("sum-axis")
def sum_over_other_axes(step: Step) -> Iterator[Guess]:
    if not (right := step.summed_axes):
        return
    g, every = f"d{name_of(step.node)}", range(step.node.ndim)
    for axes in (axes for n in range(len(every) + 1) for axes in combinations(every, n)):
        if axes == right:
            yield Guess(f"sums {g} without keeping the parameter's shape", step.g.sum(axes))
            continue
        total = step.g.sum(axes, keepdims=True)
        where = "every axis" if len(axes) == len(every) else f"axis {', '.join(map(str, axes))}"
        words = f"sums {g} over {where}" if axes else f"does not sum {g} over the samples"
        # A mean over these axes stands where the sum's 1/m would have gone.
        samples = step.g.size / step.target.size
        for share in (total, total * samples * total.size / step.g.size, total * samples):
            yield from (Guess(words, share), Guess(words, share.squeeze(axes)))
            if share.size == step.target.size:
                yield Guess(words, share.reshape(step.target.shape))


@mistake("updated-weights")
def weights_updated_too_soon(step: Step) -> Iterator[Guess]:
    if is_parameter(weights := unmoved(step.other)) and not step.target.is_leaf:
        gradient = step.network.gradients[weights]
        gradient = gradient.T if step.other.op is ops.transpose else gradient
        inputs = [data_of(x) for x in step.node.inputs]
        inputs[1 - step.position] = -np.reshape(gradient, step.other.shape)  # type: ignore[operator]
        change = step.node.op.rules[step.position](step.g, step.node.data, *inputs)
        words = (
            f"uses {name_of(weights)} after it has been updated, at a learning rate of {{amount}}"
        )
        yield Guess(words, step.right, per_unit=fitted(change, step.target.data))
