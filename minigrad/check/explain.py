"""Finding the mistake that reproduces somebody's numbers."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import product, takewhile

import numpy as np

from ..engine import Value, history, sweep
from ..engine.graph import fitted
from ..engine.op import Data
from .comparison import Comparison, norm, relative_error
from .mistakes import CATALOGUE, Guess, Step, name_of
from .network import Network, sources, unmoved
from .table import listed
from .trial import Trial

MOST_WORK = 20_000  # steps tried times nodes swept, which bounds the time on graphs of scalars
Key = tuple[str, int, str, int]  # the same guess at the same step, in any trial


@dataclass(frozen=True)
class Explanation:
    cause: str
    step: Step
    words: str
    exact: bool  # if not, the numbers are also off by a constant: a second mistake
    explained: list[Value]
    error: float


def verdict(trials: Sequence[Trial]) -> Comparison:
    """The first trial's table, with the mistake that accounts for all of them."""
    trial = trials[0]
    result = Comparison(list(trial.rows.values()))
    if not trial.wrong:
        return result
    found = _explanations(trial, None)
    for other in trials[1:]:
        again = _explanations(other, found)
        found = {key: x for key, x in found.items() if key in again}
    if not found:
        result.cause, result.diagnosis = "unexplained", _unexplained(trial)
        return result
    merit = max((x.exact, len(x.explained)) for x in found.values())
    best = [x for x in found.values() if (x.exact, len(x.explained)) == merit]
    # At tiny weights a missing σ' is very nearly a factor of 4. The closer fit tells them apart.
    least = min(x.error for x in best)
    chosen = next(x for x in best if x.error <= 3 * least + 1e-12)
    result.cause, result.diagnosis = chosen.cause, _described(chosen, trial)
    if rest := [x for x in trial.wrong if x not in set(chosen.explained)]:
        result.notes.append(
            f"That alone does not account for {_gradients(rest)}: "
            "look for the same mistake again, or for another."
        )
    return result


def _steps(network: Network, first: Value) -> list[Step]:
    """The steps between the loss and `first`, nearest to `first` first."""
    above, steps = {first}, [Step(network, first)]
    for node in network.nodes:
        for position, x in enumerate(node.inputs):
            if (node, position) in network.edges and x in above:
                above.add(node)
                steps.append(Step(network, node, position))
    steps += [Step(network, x) for x in (*network.layers[-1:], network.loss) if x in above]
    return steps


def _explanations(trial: Trial, only: Container[Key] | None) -> dict[Key, Explanation]:
    """Each guess that gives the first wrong gradient, and leaves the right ones before it alone."""
    first, found = trial.wrong[0], dict[Key, Explanation]()
    if not 0 < norm(trial.hand[first]) < np.inf:
        return found  # too many mistakes give zero or NaN to tell which this is
    for network in trial.networks:
        if network.twin[first] not in network.gradients:
            continue
        steps = _steps(network, network.twin[first])
        most = max(MOST_WORK // len(network.nodes), 8)
        steps = steps if len(steps) <= most else steps[: most - 2] + steps[-2:]
        for (cause, entry), (place, step) in product(CATALOGUE, enumerate(steps)):
            for number, guess in enumerate(entry(step)):
                key = cause, place, guess.words, number
                if key not in found and (only is None or key in only):
                    if explanation := _tried(trial, cause, step, guess):
                        found[key] = explanation
    return found


def _outcome(trial: Trial, step: Step, change: Data) -> dict[Value, Data]:
    """How each hand-written gradient moves when `step` gives `change` more. Sweeps are linear."""
    moved = sweep(history(step.target), fitted(change, step.target.data))
    twin = step.network.twin
    return {x: moved[twin[x]] for x in trial.hand if twin[x] in moved}


def _tried(trial: Trial, cause: str, step: Step, guess: Guess) -> Explanation | None:
    network, first, words = step.network, trial.wrong[0], guess.words
    hand, right = trial.hand[first], network.gradients[network.twin[first]]
    if hand.shape != first.shape:
        # A gradient of the wrong shape goes no further, except by broadcasting in the update.
        if unmoved(step.target) is not network.twin[first] or guess.per_unit is not None:
            return None
        if not _stretches(np.shape(guess.share), hand.shape):
            return None
        predicted = {first: np.broadcast_to(guess.share, hand.shape)}
    elif _stretches(np.shape(guess.share), step.target.shape):
        changes = _outcome(trial, step, guess.share - step.right)
        predicted = {x: network.gradients[network.twin[x]] + d for x, d in changes.items()}
    else:
        return None
    if first not in predicted:
        return None
    if guess.per_unit is not None:
        per_unit = _outcome(trial, step, guess.per_unit)
        for factor in _likeliest_factors(trial, first):
            amount = _ratio(hand / factor - predicted[first], per_unit[first])
            if cause == "scale":
                amount, meaning = _meaning(amount, trial)
            else:  # with one number, or a plain multiple, any learning rate would seem to fit
                telling = not trial.agrees(first, right, _ratio(hand, right))
                meaning = f"{amount:.3g}" if telling and 0 < amount < 100 else ""
            if meaning:
                break
        else:
            return None
        predicted = {x: predicted[x] + amount * per_unit[x] for x in predicted}
        words = words.replace("{amount}", meaning)
        cause = "sign" if amount < 0 else cause

    def fits(x: Value, scale: float = 1) -> bool:
        return any(trial.agrees(x, predicted[x], scale * factor) for factor in trial.factors(x))

    scale = 1.0
    if not fits(first):
        if cause in ("sign", "scale") or guess.per_unit is not None or hand.size == 1:
            return None
        factor = _likeliest_factors(trial, first)[0]
        scale, meaning = _meaning(_ratio(hand / factor, predicted[first]), trial)
        if not meaning or not fits(first, scale) or fits_without(trial, first, right, scale):
            return None
        words += f", and d{first.label} is then {meaning}"
    if any(trial.rows[x].ok and not fits(x) and not fits(x, scale) for x in predicted):
        return None
    explained = [x for x in trial.wrong if x in predicted and (fits(x) or fits(x, scale))]
    error = min(relative_error(hand / (scale * k), predicted[first]) for k in trial.factors(first))
    return Explanation(cause, step, words, scale == 1, explained, error)


def fits_without(trial: Trial, x: Value, right: Data, scale: float) -> bool:
    return any(trial.agrees(x, right, scale * factor) for factor in trial.factors(x))


def _likeliest_factors(trial: Trial, x: Value) -> list[int]:
    """The conventions that `x` may follow, first those that the right gradients follow."""

    def followers(factor: int) -> int:
        inner = (y for y, row in trial.rows.items() if row.ok and not y.is_leaf)
        return sum(trial.agrees(y, trial.rows[y].expected, factor) for y in inner)

    return sorted(trial.factors(x), key=followers, reverse=True)


def _stretches(shape: tuple[int, ...], into: tuple[int, ...]) -> bool:
    return len(shape) <= len(into) and all(a in (1, b) for a, b in zip(shape[::-1], into[::-1]))


def _ratio(a: Data, b: Data) -> float:
    """The k that brings k b closest to a."""
    size = norm(b)
    return float(np.vdot(a, b / size) / size) if 0 < size < np.inf else np.nan


def _constants(trial: Trial) -> Iterator[tuple[float, str]]:
    """The factors that have a meaning, simplest first."""
    counts = {name: n for name, n in trial.sizes.items() if n > 1}
    inputs = counts.pop("the number of inputs", None)
    counts["2"] = 2
    for powers in sorted(product((1, -1, 0), repeat=len(counts)), key=np.count_nonzero):
        over, under = (" × ".join(n for n, p in zip(counts, powers) if p == s) for s in (1, -1))
        value = np.prod([float(n) ** p for n, p in zip(counts.values(), powers)])
        under = f"({under})" if "×" in under else under
        yield value, f"{over or 1} / {under}" if under else over
    if inputs:  # m read from the wrong axis of X
        yield trial.sizes["the batch size"] / inputs, "the batch size / the number of inputs"


def _meaning(factor: float, trial: Trial) -> tuple[float, str]:
    """The nearby constant with a meaning, and the words for it. No words if there is none."""
    for value, name in _constants(trial):
        if abs(abs(factor) / value - 1) < 2e-3:
            if value == 1:
                return np.sign(factor), "of the wrong sign" * (factor < 0)
            size = (
                f"{value:.4g} times too large" if value > 1 else f"{1 / value:.4g} times too small"
            )
            size += "" if name in ("2", "1 / 2") else f" (a factor of {name})"
            return np.sign(factor) * value, f"of the wrong sign and {size}" if factor < 0 else size
    return factor, ""


def _gradients(values: Sequence[Value]) -> str:
    return listed([f"d{x.label or 'unlabelled'}" for x in values])


def right_lines(trial: Trial) -> str:
    """The formulas that lead from the last right gradient to the first wrong one."""
    network = trial.networks[0]
    if (first := network.twin[trial.wrong[0]]) not in network.gradients:
        return ""
    right = {network.twin[x] for x, row in trial.rows.items() if row.ok and not x.is_leaf}
    right |= {z for z in network.layers for x in sources(z) if _is_right(trial, network, x)}
    lines = []
    for step in _steps(network, first):
        lines += filter(None, [step.formula])
        if step.node in right or len(lines) == 3:
            break
    return ", then ".join(reversed(lines))


def _is_right(trial: Trial, network: Network, twin: Value) -> bool:
    return any(row.ok and network.twin[x] is twin for x, row in trial.rows.items())


def _described(found: Explanation, trial: Trial) -> str:
    first, step = trial.wrong[0], found.step
    if found.cause in ("sign", "scale"):
        subject, rest = first.label or "unlabelled", found.explained[1:]
        sentence = f"d{subject} {found.words}"
        if not trial.agrees(first, trial.rows[first].expected, _first_ratio(trial)):
            sentence = f"One term of {sentence}"
        if rest:
            sentence += f", and so {'is' if len(rest) == 1 else 'are'} {_gradients(rest)}"
            sentence = sentence.replace("and so", "as") if "has its" in sentence else sentence
            sentence = sentence.replace("as is", "as does").replace("as are", "as do")
        lines = right_lines(trial)
    else:
        subject = name_of(unmoved(step.target))
        sentence = f"d{subject} {found.words}"
        if rest := [x for x in found.explained if x.label != subject]:
            sentence += f", which spoils {_gradients(rest)}"
        lines = step.formula or right_lines(trial)
    if trial.hand[first].shape != first.shape:
        sentence += f": it has shape {trial.hand[first].shape} and needs {first.shape}"
    if found.cause == "updated-weights":
        return f"{sentence}. Compute {lines or 'every gradient'} before any update."
    return f"{sentence}. It should be {lines}." if lines else f"{sentence}."


def _first_ratio(trial: Trial) -> float:
    row = trial.rows[trial.wrong[0]]
    return _ratio(row.actual, row.expected) if np.isfinite(row.error) else np.nan


def _unexplained(trial: Trial) -> str:
    first = trial.wrong[0]
    hand, before = trial.hand[first], list(takewhile(lambda x: x is not first, trial.rows))
    if hand.shape != first.shape:
        symptom = f": it has shape {hand.shape} and needs {first.shape}"
    elif not np.isfinite(hand).all():
        symptom = ": it is not finite"
    elif not hand.any():
        symptom = ": it is zero"
    elif hand.size > 1 and trial.agrees(
        first, trial.rows[first].expected, k := _first_ratio(trial)
    ):
        symptom = f": it is {k:.4g} times the true one"
    else:
        symptom = ""
    start = f"The last right gradient is {_gradients(before[-1:])}, and the" if before else "The"
    lines = right_lines(trial)
    return (
        f"{start} first wrong one is {_gradients([first])}{symptom}. "
        if before
        else f"The gradient nearest the loss, {_gradients([first])}, is already wrong{symptom}. "
    ) + f"No known mistake gives these numbers{f'; it should be {lines}' if lines else ''}."
