"""Slurm's short form for a list of names, as in `gpu[01-03,7],login`."""

import itertools
import re

_MOST_NAMES = 100_000


def expand(text: str) -> list[str]:
    """Return the names. Raises ValueError."""
    names: list[str] = []
    for entry in re.findall(r"(?:[^,\[\]]|\[[^\]]*\])+", text):
        parts = re.split(r"\[([^\]]*)\]", entry)
        choices = [_numbers(part) if place % 2 else [part] for place, part in enumerate(parts)]
        names += map("".join, itertools.islice(itertools.product(*choices), _MOST_NAMES + 1))
        _limit(len(names))
    return names


def _numbers(ranges: str) -> list[str]:
    found: list[str] = []
    for each in ranges.split(","):
        first, _, last = each.partition("-")
        numbers = range(int(first), int(last or first) + 1)
        _limit(len(found) + numbers.stop - numbers.start)
        found += [str(number).zfill(len(first)) for number in numbers]
    return found


def _limit(count: int) -> None:
    if count > _MOST_NAMES:
        raise ValueError(f"a list has more than {_MOST_NAMES} names")
