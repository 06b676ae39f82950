"""Evaluates GRUB's `test` command, which is also spelled `[`."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from exporter.host.grub.menu import UNKNOWN

FileTest = Callable[[str, str], bool | None]

_TEXT_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_NUMBER_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "-eq": operator.eq,
    "-ne": operator.ne,
    "-lt": operator.lt,
    "-le": operator.le,
    "-gt": operator.gt,
    "-ge": operator.ge,
}
_UNSUPPORTED = ("(", ")", "-nt", "-ot", "-pgt", "-plt")
_FILE_TESTS = ("-d", "-e", "-f", "-s")


def evaluate(words: Sequence[str], test_file: FileTest) -> bool | None:
    """Return whether the condition holds, or None if that cannot be told before the boot.

    GRUB reads from left to right and takes the longest test that fits. Tests in a row must all hold, with or without
    `-a` between them, and `-o` starts an alternative. Unlike in the shell, an empty condition holds.
    """
    if any(UNKNOWN in word or word in _UNSUPPORTED for word in words):
        return None
    alternatives: list[list[bool]] = [[]]
    negated = False
    position = 0
    while position < len(words):
        length, holds = _next_test(words[position : position + 3], test_file)
        word = words[position]
        position += length
        if holds is None:
            return None
        if length > 1 or word not in ("!", "-a", "-o"):
            alternatives[-1].append(holds != negated)
            negated = False
        elif word == "!":
            negated = not negated
        elif word == "-o":
            alternatives.append([])
    return any(all(tests) for tests in alternatives)


def _next_test(words: Sequence[str], test_file: FileTest) -> tuple[int, bool | None]:
    """Return how many words the first test takes, and whether it holds."""
    match words:
        case [left, comparison, right] if comparison in _TEXT_COMPARISONS:
            return 3, _TEXT_COMPARISONS[comparison](left, right)
        case [left, comparison, right] if comparison in _NUMBER_COMPARISONS:
            if _is_plain_number(left) and _is_plain_number(right):
                return 3, _NUMBER_COMPARISONS[comparison](int(left), int(right))
            return 3, None
        case [option, path, *_] if option in _FILE_TESTS:
            return 2, test_file(option, path)
        case ["-n", text, *_]:
            return 2, text != ""
        case ["-z", text, *_]:
            return 2, text == ""
    return 1, words[0] != ""


def _is_plain_number(text: str) -> bool:
    """Return whether Python and GRUB read the same number from this text. To GRUB, a leading zero means octal."""
    return text.isascii() and text.isdigit() and len(text) < 10 and str(int(text)) == text
