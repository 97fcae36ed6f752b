"""Imports run one way, in the order of the table in docs/architecture.md."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import minigrad

ROOT = Path(__file__).parents[1]
TABLE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("\n## ")[0]
ORDER = re.findall(r"^\| `(\w+)` \|", TABLE, re.MULTILINE)


def imported(path, package):
    """Every dotted name under `minigrad` that the file imports, inside functions too."""
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return [name.split(".")[1:] for name in names if name.split(".")[0] == "minigrad"]


def test_each_package_imports_only_those_above_it():
    seen = {"models"}
    for path in (ROOT / "minigrad").rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        if parts[1] != "__init__":
            seen.add(parts[1])
            for name in imported(path, ".".join(parts[:-1])):
                assert name and name[0] in ORDER[: ORDER.index(parts[1]) + 1], (path, name)
    assert seen == set(ORDER)


def test_models_use_only_public_names():
    for path in (ROOT / "models").rglob("*.py"):
        for name in imported(path, ".".join(["minigrad", *path.relative_to(ROOT).parts[:-1]])):
            if name and name[0] != "models":
                if name[0] in ORDER:  # a wing's own exports, never the engine's or a file's
                    assert name[0] != "engine" and len(name) <= 2, (path, name)
                    wing = import_module(f"minigrad.{name[0]}")
                    assert all(part in wing.__all__ for part in name[1:]), (path, name)
                else:
                    assert hasattr(minigrad, name[0]), (path, name)


def test_importing_loads_numpy_and_nothing_else():
    code = "import sys; old = set(sys.modules); import minigrad; print(*sys.modules.keys() - old)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names == {
        "minigrad",
        "numpy",
    }
    assert {name.split(".")[1] for name in loaded if name.startswith("minigrad.")} == set(ORDER[:3])
