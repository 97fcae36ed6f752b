"""Reading a trained network: the gates that it has become, or the plateau that it is stuck on."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from .gates import gate, gate_name

if TYPE_CHECKING:
    from .two_layer import TwoLayerNet

# Points that the hidden layer cannot tell apart all get their mean target, which fixes the loss.
PLATEAUS = {
    math.log(2): "ln 2 = 0.693, where every output is near 0.5",
    (3 * math.log(3) - 2 * math.log(2)) / 4: "0.477, with one point right and three undecided",
    math.log(2) / 2: "0.347, with two points right and two undecided",
}
_MOST_LISTED = 16


class Explanation(str):
    """The text, with its facts as attributes."""

    solved: bool
    gates: list[str]  # one for each hidden unit, if the data is a gate's truth table
    output: str | None  # such as "H1 AND NOT H2"
    plateau: float | None

    def __repr__(self) -> str:
        return str(self)


def explain(net: TwoLayerNet, X: np.ndarray, Y: np.ndarray) -> Explanation:
    order = np.lexsort(X[::-1])
    X, Y = X[:, order], Y[:, order]
    Z1, A1, _, A2 = net.layers(X)
    loss, wrong = net.compute_loss(A2, Y), net.mistakes(X, Y)
    solved = not wrong
    is_gate = np.array_equal(X, gate("xor")[0]) and len(Y) == 1 and np.isin(Y, (0, 1)).all()
    target = gate_name(Y) if is_gate else None
    on = _firing(net.activation, Z1, A1)
    gates = [gate_name(unit) for unit in on] if is_gate and math.isfinite(loss) else []
    output = _combination(on, net.W2[0], np.ptp(A1, axis=1), Y[0] > 0) if solved and gates else None
    plateau = None
    if not solved and target in ("XOR", "XNOR"):
        plateau = _plateau(A2[0], loss)

    if not solved:
        lines = [f"Not solved: {wrong} of {Y.shape[1]} samples are wrong, at loss {loss:.4g}."]
        lines += [f"It is on the plateau at {PLATEAUS[plateau]}."] if plateau else []
        lines += _causes(net, Z1, loss, plateau, target)
    elif target:
        lines = [f"The network computes {target}.", *_units(gates, A1)]
        lines += [_summary(target, gates, output)]
    else:
        lines = [
            f"All {Y.shape[1]} samples are right, at loss {loss:.4g}.",
            "Hidden units are named as gates only for one output on the four pairs of bits.",
        ]
    text = Explanation("\n".join(lines))
    text.solved, text.gates, text.output, text.plateau = solved, gates, output, plateau
    return text


def _firing(activation: str, Z1: np.ndarray, A1: np.ndarray) -> np.ndarray:
    """Whether each hidden unit is on for each sample."""
    low, high = A1.min(axis=1, keepdims=True), A1.max(axis=1, keepdims=True)
    if "relu" in activation:  # training often leaves a point right on the corner, which is off
        return np.greater(A1, 0.05 * high.clip(0))
    # A unit can tell samples apart without ever crossing zero.
    one_sided = (np.ptp(np.sign(Z1), axis=1, keepdims=True) < 2) & (high - low > 0.25)
    return np.where(one_sided, np.greater(A1, (low + high) / 2), Z1 > 0)


def _units(gates: list[str], A1: np.ndarray) -> Iterator[str]:
    for number, (name, unit) in enumerate(zip(gates[:_MOST_LISTED], A1), 1):
        activations = ", ".join(f"{round(a, 2) + 0:.2f}" for a in unit)
        yield f"H{number} is {name}: it gives {activations} on 00, 01, 10, 11."
    if len(gates) > _MOST_LISTED:
        yield f"The other {len(gates) - _MOST_LISTED} hidden units are not listed."


def _combination(
    on: np.ndarray, weights: np.ndarray, spread: np.ndarray, target: np.ndarray
) -> str | None:
    """The shortest AND or OR of hidden units that gives `target`. A negative weight is a NOT."""
    literals = on == (weights > 0)[:, None]
    strongest: dict[bytes, int] = {}
    for unit in np.argsort(-np.abs(weights) * spread):
        strongest.setdefault(literals[unit].tobytes(), unit)
    for size in 1, 2, 3:
        for chosen in combinations(strongest.values(), size):
            units = sorted(chosen, key=lambda i: (weights[i] <= 0, i))  # a NOT reads best last
            for word, combine in (" AND ", np.all), (" OR ", np.any):
                if np.array_equal(combine(literals[units], axis=0), target):
                    return word.join(f"{'NOT ' * bool(weights[i] <= 0)}H{i + 1}" for i in units)
    return None


def _summary(target: str, gates: list[str], output: str | None) -> str:
    if output is None:
        return "The output needs the units' exact levels: no AND or OR of them gives its answers."
    names = {f"H{i}": f"({name})" if " " in name else f"(x1 {name} x2)" if name.isupper() else name
             for i, name in enumerate(gates, 1)}  # fmt: skip
    spelled = " ".join(names.get(word, word) for word in output.split())
    return f"The output is {output}, so {target} = {spelled}."


def _plateau(outputs: np.ndarray, loss: float) -> float | None:
    """The plateau that both the loss and the number of undecided points indicate."""
    undecided = int(np.sum(np.abs(outputs - 0.5) < 0.25))
    level = dict(zip((4, 3, 2), PLATEAUS)).get(undecided)
    return level if level and -0.02 < loss - level < 0.06 else None


def _causes(
    net: TwoLayerNet, Z1: np.ndarray, loss: float, plateau: float | None, target: str | None
) -> list[str]:
    """The likeliest cause, and what would help."""
    largest = max(np.abs(net.W1).max(), np.abs(net.W2).max())
    dead = int((Z1 <= 0).all(axis=1).sum()) if net.activation == "relu" else 0
    saturated = "relu" not in net.activation and net.init_scale > 2 and np.mean(abs(Z1) > 4) >= 0.5
    if not math.isfinite(loss):
        return ["The weights have overflowed.", "What helps: a smaller learning rate."]
    if net.epochs_trained == 0:
        return ["These weights have not been trained.", "What helps: call train."]
    if net.hidden_size == 1 and target in ("XOR", "XNOR"):
        return [
            f"One hidden unit draws one line, and no line separates {target}.",
            "What helps: two or more hidden units.",
        ]
    if dead:
        return [
            f"Dead ReLUs: {dead} of {net.hidden_size}. They are off for every sample, "
            "so no gradient reaches them.",
            "What helps: new weights, more hidden units, or leaky_relu.",
        ]
    if largest < 0.5 and net.init_scale < 0.5 and "relu" not in net.activation:
        return [
            f"The weights are too small: the largest is {largest:.2g}. That near zero each hidden "
            "unit is almost linear, no linear function fits the data, and the gradient all but "
            "vanishes.",
            f"What helps: start from weights of scale 1, not {net.init_scale:g}.",
        ]
    if saturated:
        return [
            "The hidden units are saturated: they sit where their slope is nearly zero.",
            f"What helps: start from weights of scale 1, not {net.init_scale:g}.",
        ]
    if plateau is not None and plateau < math.log(2):
        return [
            "The hidden layer sends points of both classes to nearly the same place, "
            "where the output cannot tell them apart.",
            "What helps: start again from new weights, or use more hidden units.",
        ]
    return [
        "Descent has not got far enough to separate the classes.",
        "What helps: more epochs, momentum, another learning rate, or more hidden units.",
    ]
