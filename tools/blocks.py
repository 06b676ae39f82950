"""Rewrites a marked block in a file that is otherwise written by hand.

The markers are two comments, each on a line of its own. In Markdown they are:

    <!-- BEGIN repairs: written by `make generate` -->
    <!-- END repairs -->

In YAML they start with `#` instead. A generator returns `{path: blocks.rewritten(path, repairs=text)}`.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path


class MarkerError(Exception):
    """The place for the generated text cannot be found."""


def rewritten(path: Path, /, **blocks: str) -> str:
    """Return the file's text with each named block replaced. The file itself is not changed."""
    lines = path.read_text().splitlines()
    for name, text in blocks.items():
        begin, end = _marker(path, lines, f"BEGIN {name}"), _marker(path, lines, f"END {name}")
        if end < begin:
            raise MarkerError(f"{path} has `END {name}` before `BEGIN {name}`. Swap the two comments.")
        lines[begin + 1 : end] = text.splitlines()
    return "\n".join(lines) + "\n"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table."""
    return "\n".join([_row(headings), "|" + "---|" * len(headings), *map(_row, rows)])


def _row(cells: Sequence[str]) -> str:
    escaped = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
    return f"| {' | '.join(escaped)} |"


def _marker(path: Path, lines: Sequence[str], words: str) -> int:
    pattern = re.compile(rf"\s*(#|<!--) {re.escape(words)}\b")
    found = [number for number, line in enumerate(lines) if pattern.match(line)]
    if len(found) != 1:
        raise MarkerError(f"{path} has {len(found)} comments that start with `{words}`. It needs exactly one.")
    return found[0]
