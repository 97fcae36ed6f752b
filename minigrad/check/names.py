"""What people call things: their methods, arguments, parameters and gradients."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, permutations

# The first name that a class has is taken. Case and underscores do not count.
METHODS = {
    "forward": "forward forward_pass forward_propagation forward_prop forward_propagate "
    "feed_forward predict_proba __call__ predict",
    "compute_loss": "compute_loss loss compute_cost cost calculate_loss calculate_cost calc_loss "
    "get_loss loss_fn loss_function cost_function cross_entropy cross_entropy_loss "
    "binary_cross_entropy bce bce_loss mse mse_loss mean_squared_error",
    "backward": "backward backward_pass backward_propagation backward_prop backward_propagate "
    "backprop backpropagation backpropagate gradients compute_gradients gradient grads train_step",
}
LEARNING_RATE = ("lr", "learningrate", "learnrate", "lrate", "eta", "stepsize", "alpha", "rate")
# What an update does besides following the gradient, and the setting that turns it off.
EXTRAS = {
    r"momentum.*|mom|mu|beta1?|gamma|.*decay(rate)?|wd|l2.*|.*lambd.*|lam|reg.*": 0.0,
    r".*clip.*|max(grad)?norm|.*every|decaysteps": 1e30,
}
ROLES = {
    "X": r"x|x(batch|train|data|b|s)|batchx?|inputs?|inputdata|data|features",
    "Y": r"y|ys|t|yb|batchy|y(batch|train|onehot)|.*(true|target|label|expected|actual|desired).*",
    "prediction": r".*(pred|hat|prob|logit|score).*|y?(out|output)s?|a\d*|al|aout|p|o",
    "lr": "|".join(LEARNING_RATE),
}
_FILLER = {"d", "dl", "grad", "grads", "gradient", "gradients", "nabla", "param", "params"}
_FILLER |= {"parameters", "layer", "layers"}
# With one of these, a name such as `weight_decay` or `class_weights` is no parameter's.
_SETTINGS = {"decay", "class", "sample", "pos", "loss", "reg", "penalty", "scale", "std", "mask"}
_SHORT = {"weight": "w", "weights": "w", "ws": "w", "bias": "b", "biases": "b", "bs": "b"}


def plain(name: object) -> str:
    return str(name).lower().replace("_", "")


def role(argument: str) -> str | None:
    return next((r for r, pattern in ROLES.items() if re.fullmatch(pattern, plain(argument))), None)


def last_part(path: str) -> str:
    return path.rpartition(".")[2]


def labels(paths: Iterable[str]) -> dict[str, str]:
    """`W1` for `params.W1`, but `layers[0].W` in full, since there are several `W`."""
    short = {path: last_part(path) for path in paths}
    count = Counter(short.values())
    return {path: name if count[name] == 1 else path for path, name in short.items()}


def _words(path: str) -> list[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", path)
    return [_SHORT.get(word, word) for word in map(str.lower, words) if word not in _FILLER]


def _numbers(path: str) -> list[int]:
    return [int(n) for n in re.findall(r"\d+", path)]


def kind(path: str) -> str | None:
    """Whether the name says that this is a weight, "w", or a bias, "b"."""
    words = _words(last_part(path))
    for word in () if _SETTINGS.intersection(words) else words:
        if re.fullmatch(r"w[hioxy]{0,2}|wout|theta|kernel", word):
            return "w"
        if re.fullmatch(r"b[hoy]?|bout", word):
            return "b"
    return None


def is_gradient(path: str) -> bool:
    return bool(re.search(r"grad|nabla|(^|\.)_?[dg]", path, re.IGNORECASE))


def paired(gradients: Iterable[str], targets: Sequence[str]) -> dict[str, str]:
    """For each of `targets`, the gradient that is named after it: `grads.dW1` for `params.W1`."""
    families: dict[str, tuple[list[str], list[str]]] = {}
    for target in targets:
        families.setdefault("".join(_words(target)), ([], []))[0].append(target)
    for path in gradients:
        *front, last = _words(path) or [""]
        bare = last[1:] if last[:1] in "dg" else last
        for stem in ("".join([*front, end]) for end in (last, _SHORT.get(bare, bare))):
            if stem in families:
                families[stem][1].append(path)
                break
    pairs: dict[str, str] = {}
    for members, given in families.values():
        if len(members) == len(given):  # dW1 goes with weights[0]
            pairs |= dict(zip(sorted(members, key=_numbers), sorted(given, key=_numbers)))
        else:
            pairs |= {x: g for x in members for g in given if _numbers(x) == _numbers(g)}
    return pairs


def orders(paths: Sequence[str]) -> Iterator[list[str]]:
    """The orders in which a tuple of nameless gradients may list these parameters."""
    yield list(paths)
    weights = [path for path in paths if kind(path) != "b"]
    biases = [path for path in paths if kind(path) == "b"]
    for step in (1, -1):
        for first, second in permutations([weights[::step], biases[::step]]):
            yield first + second
            if len(first) == len(second):
                yield list(chain(*zip(first, second)))
