"""Reports that print as a table, in a terminal and in a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

MOST_LINES = 60


class Table:
    """A subclass gives the cells, header first, and the sentences that go below them."""

    def _cells(self) -> list[list[str]]:
        raise NotImplementedError

    def _sentences(self) -> list[str]:
        raise NotImplementedError

    def _shown(self) -> list[list[str]]:
        cells = self._cells()
        if len(cells) > MOST_LINES + 1:
            rest = [f"and {len(cells) - MOST_LINES} more"] + [""] * (len(cells[0]) - 1)
            return [*cells[:MOST_LINES], rest]
        return cells if len(cells) > 1 else []

    def __repr__(self) -> str:
        cells = self._shown()
        widths = [max(map(len, column)) for column in zip(*cells)]
        table = "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)
        return "\n\n".join(filter(None, [table, "\n".join(self._sentences())]))

    def _repr_html_(self) -> str:
        lines = [
            "".join(f"<{tag} style='text-align:left'>{escape(cell)}</{tag}>" for cell in line)
            for i, line in enumerate(self._shown())
            for tag in ["td" if i else "th"]
        ]
        table = "".join(f"<tr>{line}</tr>" for line in lines)
        below = "".join(f"<p>{escape(sentence)}</p>" for sentence in self._sentences())
        return f"<table>{table}</table>{below}"


def listed(names: Sequence[str], most: int = 6) -> str:
    """`a, b and c`."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
