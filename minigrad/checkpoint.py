"""A model and its optimizer in one safetensors file. docs/checkpoints.md defines the format."""

from __future__ import annotations

import copy
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from . import nn
from .optim import Optimizer

VERSION = 1

_OPTIMIZER = "optimizer/"  # no attribute of a model has a slash in its name
_LAYER_SETTINGS = {nn.LeakyReLU: ["slope"], nn.BatchNorm1d: ["eps"]}  # those that predictions need
_OPTIMIZER_SETTINGS = "lr", "weight_decay", "momentum", "nesterov", "betas", "eps"

Arrays = dict[str, np.ndarray]


def save(
    path: str | os.PathLike[str], model: nn.Module, optimizer: Optimizer | None = None
) -> None:
    """Write `model`, and `optimizer` if given. If that fails, a file at `path` stays whole."""
    _check_arguments(path, model, optimizer)
    tensors = model.state_dict()
    generators = {name: rng.bit_generator.state for name, rng in _generators(model).items()}
    notes = {"version": VERSION, "layers": _layers(model), "generators": generators}
    if optimizer is not None:
        names, state = _parameter_names(model, optimizer), optimizer.state_dict()
        tensors |= {stored: state[key] for key, stored in _moment_keys(names, optimizer).items()}
        notes["optimizer"] = {
            "type": type(optimizer).__name__,
            "settings": _settings(optimizer),
            "steps": optimizer.steps,
            "counts": dict(zip(names, optimizer.counts)),
        }
    content = safetensors.numpy.save(
        {key: np.asarray(array, order="C") for key, array in tensors.items()},
        {f"minigrad.{k}": json.dumps(x, default=lambda a: a.tolist()) for k, x in notes.items()},
    )
    _replace(Path(path).resolve(), content)


def load(
    path: str | os.PathLike[str], model: nn.Module, optimizer: Optimizer | None = None
) -> None:
    """Read a file into `model`, and into `optimizer` if given. On an error neither changes."""
    _check_arguments(path, model, optimizer)
    with _blamed_on(path):
        tensors, notes = _read(path)
        if "layers" in notes:
            _compare_layers(notes["layers"], _layers(model))
        weights = model.checked_state(
            {key: array for key, array in tensors.items() if not key.startswith(_OPTIMIZER)}
        )
        generators = [
            (rng.bit_generator, notes["generators"][name])
            for name, rng in _generators(model).items()
            if name in notes.get("generators", ())
        ]
        for generator, state in generators:
            copy.deepcopy(generator).state = state  # a rehearsal, which raises if it does not fit
        resumed = optimizer and _resumed(model, optimizer, notes.get("optimizer"), tensors)
    model.load_state_dict(weights)
    for generator, state in generators:
        generator.state = state
    if resumed:
        vars(optimizer).update(vars(resumed))


def _check_arguments(path: Any, model: Any, optimizer: Any) -> None:
    if not isinstance(path, str | os.PathLike) or not isinstance(model, nn.Module):
        got = f"{type(path).__name__} and {type(model).__name__}"
        raise TypeError(f"expected a path and then an nn.Module, got {got}")
    if not isinstance(optimizer, Optimizer | None):
        raise TypeError(f"expected an optimizer or None, got {type(optimizer).__name__}")


def _replace(path: Path, content: bytes) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path.name}: there is no folder {path.parent}")
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "xb") as file:
            if path.is_file():
                shutil.copymode(path, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _blamed_on(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except safetensors.SafetensorError as error:
        problem = f"it is truncated, or is not a safetensors file ({error})"
    except (KeyError, AttributeError, json.JSONDecodeError) as error:
        problem = f"its metadata is damaged ({error!r})"
    except (TypeError, ValueError) as error:
        problem = str(error)
    else:
        return
    raise ValueError(f"cannot load {path}: {problem}") from None


def _read(path: str | os.PathLike[str]) -> tuple[Arrays, dict[str, Any]]:
    Path(path).open("rb").close()  # for Python's own errors, which name the file
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata() or {}
        version = metadata.get("minigrad.version", str(VERSION))
        if version != str(VERSION):
            raise ValueError(
                f"it has format version {version}, and this minigrad reads up to version "
                f"{VERSION}. Upgrade minigrad."
            )
        keys = [
            key for key in ("layers", "generators", "optimizer") if f"minigrad.{key}" in metadata
        ]
        notes = {key: json.loads(metadata[f"minigrad.{key}"]) for key in keys}
        return {key: file.get_tensor(key) for key in file.keys()}, notes  # noqa: SIM118


def _layers(model: nn.Module) -> dict[str, dict[str, Any]]:
    """What stands at each path. Containers are left out, so that an MLP equals its Sequential."""
    layers = {}
    for path, x in model.walk():
        if isinstance(x, nn.Sequential):
            for i, function in enumerate(x):
                if not isinstance(function, nn.Module):
                    name = getattr(function, "__name__", type(function).__name__)
                    layers[f"{path}.{i}".lstrip(".")] = {"type": name}
        elif isinstance(x, nn.Module) and path and len(x.modules()) == 1:
            settings = {name: getattr(x, name) for name in _LAYER_SETTINGS.get(type(x), ())}
            layers[path] = {"type": type(x).__name__, **settings}
    return layers


def _compare_layers(saved: dict[str, Any], own: dict[str, Any]) -> None:
    def described(layer: dict[str, Any] | None) -> str:
        if layer is None:
            return "missing"
        return layer["type"] + "".join(f" with {k}={x}" for k, x in layer.items() if k != "type")

    for path in own | saved:
        if saved.get(path) != own.get(path):
            raise ValueError(
                f"layer {path} is {described(saved.get(path))} in the file, "
                f"but {described(own.get(path))} in the model"
            )


def _generators(model: nn.Module) -> dict[str, np.random.Generator]:
    return {
        f"{path}.{name}".lstrip("."): x
        for path, module in model.named_modules()
        for name, x in vars(module).items()
        if isinstance(x, np.random.Generator)
    }


def _parameter_names(model: nn.Module, optimizer: Optimizer) -> list[str]:
    names = {parameter: name for name, parameter in model.named_parameters()}
    if not all(parameter in names for parameter in optimizer.params):
        raise ValueError(
            "the optimizer has a parameter that the model lacks. "
            "Pass an nn.Module that holds everything that is being trained."
        )
    return [names[parameter] for parameter in optimizer.params]


def _moment_keys(names: list[str], optimizer: Optimizer) -> dict[str, str]:
    """From the optimizer's own keys, which go by position, to the file's, which go by name."""
    return {
        f"{i}.{moment}": f"{_OPTIMIZER}{name}/{moment}"
        for i, name in enumerate(names)
        for moment in optimizer.moments
    }


def _settings(optimizer: Optimizer) -> dict[str, Any]:
    """All but a schedule, which is code."""
    own = vars(optimizer)
    return {key: own[key] for key in _OPTIMIZER_SETTINGS if key in own and not callable(own[key])}


def _resumed(model: nn.Module, optimizer: Optimizer, saved: Any, tensors: Arrays) -> Optimizer:
    """A copy of `optimizer` in the saved state."""
    if saved is None:
        raise ValueError("it was saved without an optimizer, so load the model alone")
    if saved["type"] != type(optimizer).__name__:
        raise ValueError(f"its optimizer is {saved['type']}, not {type(optimizer).__name__}")
    names = _parameter_names(model, optimizer)
    if differing := sorted(saved["counts"].keys() ^ names):
        raise ValueError(f"only one of its optimizer and this one trains {differing}")
    resumed = copy.copy(optimizer)
    resumed.state = [{} for _ in names]
    for key in _settings(optimizer).keys() & saved["settings"].keys():
        setting = saved["settings"][key]
        setattr(resumed, key, tuple(setting) if isinstance(setting, list) else setting)
    keys = _moment_keys(names, resumed)
    if missing := [stored for stored in keys.values() if stored not in tensors]:
        raise ValueError(f"it lacks {missing}")
    counters = {"steps": saved["steps"], "counts": [saved["counts"][name] for name in names]}
    resumed.load_state_dict(counters | {key: tensors[stored] for key, stored in keys.items()})
    return resumed
