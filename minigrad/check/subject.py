"""Somebody's NumPy class, run on copies with weights of our choosing."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine import Value
from ..engine.data import as_numbers
from . import names
from .differences import EPSILON, slopes
from .steps import stretches

Weights = Mapping[str, Any]  # by path, such as "W1" or "layers[0].bias"
RATE = 0.1  # the learning rate that a copy gets if its own is too small to show anything


def places(holder: Any, path: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Every number and array in attributes, lists, tuples and dicts, with its path."""
    if isinstance(holder, np.ndarray | np.number | Value | float | int):
        yield path, holder
    elif id(holder) not in above:
        for key, member in _members(holder):
            step = f"{path}.{key}".lstrip(".") if isinstance(key, str) else f"{path}[{key}]"
            yield from places(member, step, (*above, id(holder)))


def _members(holder: Any) -> list[tuple[Any, Any]]:
    if isinstance(holder, Mapping):
        return list(holder.items())
    if isinstance(holder, list | tuple):
        return list(zip(getattr(holder, "_fields", range(len(holder))), holder))
    if inspect.isroutine(holder) or inspect.ismodule(holder) or inspect.isclass(holder):
        return []
    keys = [*getattr(holder, "__dict__", ()), *getattr(holder, "__slots__", ())]
    return [(key, getattr(holder, key)) for key in keys if hasattr(holder, key)]


def _edit(holder: Any, change: Callable[[str, Any], Any], seen: set[int]) -> None:
    """Replace each plain number that has a name by `change(name, number)`."""
    seen.add(id(holder))
    for key, member in _members(holder):
        if type(member) in (int, float, np.float32, np.float64):
            if isinstance(key, str) and (new := change(key, member)) is not member:
                if isinstance(holder, dict):
                    holder[key] = new
                elif not isinstance(holder, tuple):
                    object.__setattr__(holder, key, new)
        elif id(member) not in seen and not isinstance(member, np.ndarray | Value):
            _edit(member, change, seen)


def method_name(net: Any, job: str) -> str | None:
    """The name of the method that does `job` in a net or its class."""
    known = {names.plain(name): name for name in sorted(dir(net), reverse=True)}
    found = (known.get(names.plain(name)) for name in names.METHODS[job].split())
    return next((name for name in found if name and callable(getattr(net, name, None))), None)


class ShapeError(ValueError):
    """`backward` failed on shapes. The cause is its own exception."""


class DataMismatch(ValueError):
    """The net does not take X and Y of these shapes."""


@dataclass
class Pass:
    """One copy of the net after its forward pass."""

    net: Any
    returned: Any
    prediction: Any


class Subject:
    """`own` holds the net's arrays by path, and `read` the paths that the loss depends on."""

    def __init__(self, net: Any, X: Any, Y: Any) -> None:
        if inspect.isclass(net):
            raise TypeError(f"check_backprop needs an instance: pass {net.__name__}(...)")
        if any(isinstance(x, Value) for _, x in places(net)):
            raise TypeError("this net holds Values, so autograd is its backward. See mg.compare.")
        self.methods: dict[str, str] = {}
        for job in names.METHODS:
            if (name := method_name(net, job)) is None:
                raise TypeError(
                    f"{type(net).__name__} has no {job} method. The check needs forward(X), "
                    "compute_loss(prediction, Y) and backward(X, Y)."
                )
            self.methods[job] = name
        self.X, self.Y = as_numbers(X), as_numbers(Y)
        if not (self.X.size and np.isfinite(self.X).all() and np.isfinite(self.Y).all()):
            raise ValueError("X and Y must hold at least one sample, and no NaN or inf")
        self.notes: list[str] = []
        self.single = any(getattr(x, "dtype", None) == np.float32 for _, x in places(net))
        self.X, self.Y = (x.astype(float) if x.dtype.kind == "f" else x for x in (self.X, self.Y))
        self.net = _copy_in_float64(net)
        self.own: dict[str, Any] = {}
        self._fit_targets()
        self.read = self._find_weights()
        self.rate_name: str | None = None
        self.rate = self._find_rate()
        self._plain_descent()

    def forward(
        self, weights: Weights, cast: Callable[[Any], Any] = np.copy, keep: bool = False
    ) -> Pass:
        """Run a fresh copy of the net with `weights` in place of its own: copies, unless `keep`."""
        # What deepcopy finds in its memo it takes as the copy, in tuples and aliases too.
        memo = {id(self.own[path]): x if keep else x.copy() for path, x in weights.items()}
        net = deepcopy(self.net, memo)
        np.random.seed(0)  # noqa: NPY002  so that their dropout drops the same units each time
        returned = self._call(net, "forward", ["X"], {"X": cast(self.X), "Y": cast(self.Y)})
        return Pass(net, returned, self._prediction(returned))

    def loss(self, run: Pass, prediction: Any = None) -> Any:
        prediction = run.prediction if prediction is None else prediction
        given = {"X": self.X.copy(), "Y": self.Y.copy(), "prediction": prediction}
        np.random.seed(0)  # noqa: NPY002
        loss = self._call(run.net, "compute_loss", ["prediction", "Y"], given, run)
        return loss[0] if isinstance(loss, tuple) else loss

    def loss_at(self, weights: Weights) -> float:
        return float(np.asarray(self.loss(self.forward(weights))).item())

    def slopes(
        self, weights: Weights, path: str, elements: Iterable[int], epsilon: float = EPSILON
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of some elements of one array by central differences, and the doubt."""
        x = np.array(weights.get(path, self.own[path]))
        return slopes(lambda y: self.loss_at({**weights, path: y[()]}), x, elements, epsilon)

    def forget(self) -> None:
        """Zero what `backward` carries from one call to the next, such as velocities."""
        run = self.forward(self.mild)
        self.loss(run)
        before = {path: np.copy(x) for path, x in places(run.net) if path in self.own}
        self.backward(run)
        for path, x in places(run.net):
            if path in before and path not in self.read and not np.array_equal(x, before[path]):
                self.own[path] *= 0

    def backward(self, run: Pass, cast: Callable[[Any], Any] = np.copy) -> Any:
        self.loss(run)  # some keep what backward needs
        given = {"X": cast(self.X), "Y": cast(self.Y), "prediction": run.prediction}
        try:
            return self._call(run.net, "backward", ["X", "Y"], given | {"lr": self.rate}, run)
        except ValueError as error:
            if re.search("shape|broadcast|dimension|axis|aligned", str(error)):
                raise ShapeError(str(error)) from error
            raise

    def _call(
        self, net: Any, job: str, usual: list[str], given: dict[str, Any], run: Pass | None = None
    ) -> Any:
        """Call a method with what its arguments' names ask for, or else in the `usual` order."""
        method = getattr(net, self.methods[job])
        parameters = inspect.signature(method).parameters.values()
        if any(p.kind is p.VAR_POSITIONAL for p in parameters):
            return method(*(given[role] for role in usual))
        wanted = [p for p in parameters if p.kind is not p.VAR_KEYWORD]
        roles = {p.name: names.role(p.name) for p in wanted if p.default is p.empty}
        arguments = {name: given[role] for name, role in roles.items() if role in given}
        for p in wanted:
            role = names.role(p.name)
            optional = p.name not in roles and p.name != "alpha" and role in ("lr", *usual)
            if optional and role in given and role not in roles.values():
                roles[p.name], arguments[p.name] = role, given[role]
        spare = [given[role] for role in usual if role not in roles.values()]
        if run and run.returned is not run.prediction:  # the caches that forward returned
            parts = list(run.returned) if isinstance(run.returned, tuple) else [run.returned]
            cached = [name for name, role in roles.items() if role in (None, "prediction")]
            if len(cached) == len(parts) > 2:
                arguments |= dict(zip(cached, parts))
            unknown = sum(name not in arguments for name in roles)
            if unknown < len(parts):
                parts = [x for x in parts if x is not run.prediction]
            spare = parts + spare if unknown <= len(parts) else spare + parts
            if unknown == 1 and len(parts) > 1:
                spare = [run.returned]
        for name in [name for name in roles if name not in arguments]:
            if name in ("params", "parameters") and hasattr(net, name):
                arguments[name] = getattr(net, name)
            elif spare:
                arguments[name] = spare.pop(0)
            else:
                raise TypeError(f"there is nothing to pass for {name!r} of {self.methods[job]}()")
        by_position = [arguments.pop(p.name) for p in wanted if p.kind is p.POSITIONAL_ONLY]
        return method(*by_position, **arguments)

    def _prediction(self, returned: Any) -> Any:
        """The output among what forward returned: a tuple with a cache, or every layer."""
        if isinstance(returned, np.ndarray | Value | float):
            return returned
        arrays = [x for _, x in _members(returned) if isinstance(x, np.ndarray | Value)]
        if len(arrays) == 1:
            return arrays[0]
        if not arrays and returned:  # such as (activations, zs)
            return self._prediction(max(returned, key=len))
        fitting = [x for x in arrays if x.size == self.Y.size] or arrays
        return fitting[-1] if fitting else returned

    def _fit_targets(self) -> None:
        """Give a flat Y the shape of the prediction, which it would otherwise broadcast against."""
        shapes = f"X of shape {self.X.shape} and Y of shape {self.Y.shape}"
        try:
            shape = np.shape(self.forward({}).prediction)
            if shape != self.Y.shape and np.prod(shape) == self.Y.size:
                if len(shape) == self.Y.ndim:
                    raise ValueError(f"the prediction has shape {shape}")
                flat, self.Y = self.Y, self.Y.reshape(shape)
                if self._loss_with(self.Y) is None:  # the net reshapes Y itself
                    self.Y = flat
            loss = self.loss(self.forward({}))
            if shape != self.Y.shape and self._broadcasts_targets(shape, loss):
                raise ValueError(f"the prediction has shape {shape}, and Y is broadcast against it")
        except (ValueError, IndexError) as error:
            raise DataMismatch(
                f"the forward pass and the loss do not take {shapes}: {str(error).strip()}. "
                "Does the net want its samples the other way round, in rows or in columns?"
            ) from error
        if loss is None or np.size(loss) != 1:
            got = "None" if loss is None else f"shape {np.shape(loss)}"
            raise ValueError(f"{self.methods['compute_loss']} must return one number, got {got}")

    def _loss_with(self, Y: np.ndarray) -> Any:
        before, self.Y = self.Y, Y
        try:
            return self.loss(self.forward({}))
        except (ValueError, IndexError, TypeError):
            return None
        finally:
            self.Y = before

    def _broadcasts_targets(self, shape: tuple[int, ...], loss: Any) -> bool:
        """Class labels may be smaller than the prediction. Targets may not."""
        if not stretches(self.Y.shape, shape):
            return False
        return np.array_equal(self._loss_with(np.broadcast_to(self.Y, shape).astype(float)), loss)

    def _find_weights(self) -> list[str]:
        """The arrays that the loss reads. A cached activation is overwritten before it is read."""
        first: dict[int, tuple[str, Any]] = {}
        for path, x in places(self.net):
            is_array = isinstance(x, np.ndarray) or (type(x) is np.float64 and names.kind(path))
            if is_array and x.dtype.kind == "f" and x.size and "hist" not in path.lower():
                first.setdefault(id(x), (path, x))
        self.own = dict(first.values())
        # Small positive numbers keep every ReLU alive and every variance legal.
        rng = np.random.default_rng(0)
        self.mild = {
            path: np.float64(0.5) + rng.uniform(-1, 1, x.shape) / max(x.shape, default=2) / 2
            if names.kind(path) == "b" or x.size == max(x.shape, default=1)
            else rng.uniform(0.1, 1, x.shape) / max(x.shape) / max(np.abs(self.X).max(), 1)
            for path, x in self.own.items()
        }
        self._mild_loss = self.loss_at(self.mild)
        if self.loss_at(self.mild) != self._mild_loss:
            raise ValueError(
                "the loss is not a number, or differs between two runs on the same weights. "
                "Turn off dropout and other noise, or draw it from a generator that the net keeps."
            )
        read = [p for p, x in self.mild.items() if self._changes_loss({p: x * np.nan})]
        if not read:
            raise ValueError("the net has no NumPy arrays in its attributes that the loss reads")
        return read

    def _changes_loss(self, weights: Weights) -> bool:
        try:
            return self.loss_at(self.mild | dict(weights)) != self._mild_loss
        except (ValueError, ArithmeticError, AssertionError):  # they check for NaN
            return True

    def _find_rate(self) -> float:
        numbers = [(names.plain(names.last_part(path)), x) for path, x in places(self.net)]
        rates = ((k, x) for k in names.LEARNING_RATE for name, x in numbers if name == k)
        self.rate_name, rate = next(((k, x) for k, x in rates if not np.ndim(x)), (None, RATE))
        if 0.01 <= rate <= 10:
            return float(rate)
        return RATE if self._set(str(self.rate_name), RATE) else float(rate)

    def _plain_descent(self) -> None:
        """Turn off momentum, weight decay and clipping, so that a step shows the bare gradient."""
        for pattern, off in names.EXTRAS.items():
            for path, x in list(places(self.net)):
                name = names.last_part(path)
                is_extra = re.fullmatch(pattern, names.plain(name)) and not np.ndim(x)
                shrinks = is_extra and "decay" in name and x > 0.5  # as in lr *= decay
                if is_extra and x and self._set(re.escape(names.plain(name)), shrinks or off):
                    self.notes.append(
                        f"{name} is no part of the loss, so it was off for the check."
                    )

    def _set(self, pattern: str, number: float) -> bool:
        """Change the settings whose names match, unless the loss depends on them."""
        before, changed = self.net, []

        def change(name: str, old: Any) -> Any:
            if not re.fullmatch(pattern, names.plain(name)):
                return old
            changed.append(name)
            return number

        self.net = deepcopy(before, {id(x): x for x in self.own.values()})
        _edit(self.net, change, set())
        if not changed or self._changes_loss({}):
            self.net = before
        return self.net is not before


def _copy_in_float64(net: Any) -> Any:
    wide = {
        id(x): x.astype(float)
        for path, x in places(net)
        if isinstance(x, np.ndarray)
        and (x.dtype.kind == "f" or (x.dtype.kind == "i" and names.kind(path)))
    }
    copy = deepcopy(net, wide)
    for name in dir(type(net)):  # an update in place would reach the original through its class
        if isinstance(shared := getattr(type(net), name), np.ndarray) and name not in vars(copy):
            setattr(copy, name, shared.astype(float))
    _edit(copy, lambda name, x: np.float64(x) if names.kind(name) else x, set())
    return copy
