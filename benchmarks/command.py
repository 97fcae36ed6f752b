"""The wall time of `minigrad xor` in a new process, and the size of its report."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import print_table, race

XOR = [str(Path(sys.executable).with_name("minigrad")), "xor"]

with tempfile.TemporaryDirectory() as scratch:
    folders = {hidden: Path(scratch, hidden) for hidden in ("2", "200")}
    commands = {
        "import numpy": [sys.executable, "-c", "import numpy"],
        "xor": XOR,
        "xor --seed 1 (restarts)": [*XOR, "--seed", "1"],
        **{
            f"xor --hidden {hidden} --out": [*XOR, "--hidden", hidden, "--out", str(folder)]
            for hidden, folder in folders.items()
        },
    }
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    times = race({name: partial(run, command) for name, command in commands.items()}, rounds=3)
    print_table(
        ["Command", "Seconds", "On import numpy"],
        ([name, f"{s:.2f}", f"{s / times['import numpy']:.1f}×"] for name, s in times.items()),
    )
    sizes = {
        hidden: [
            (folder / "index.html").stat().st_size,
            sum(f.stat().st_size for f in folder.iterdir()),
        ]
        for hidden, folder in folders.items()
    }
    print_table(
        ["Hidden units", "index.html, MB", "The folder, MB"],
        ([hidden, *(f"{size / 1e6:.2f}" for size in both)] for hidden, both in sizes.items()),
    )
