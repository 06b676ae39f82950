"""The median. Python's `statistics` would load `decimal` and `fractions` into both pods for it."""

from collections.abc import Iterable


def median(values: Iterable[float]) -> float:
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2
