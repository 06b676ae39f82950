"""Exposition text with a gap for each value. Which series there are seldom changes, and most values do not either."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count
from operator import itemgetter, ne

from exporter.metrics import text
from exporter.metrics.text import Family

_FILLS_TO_FORGET = 100
"""So that a counter which moved once is not rendered each time for ever."""


@dataclass(frozen=True)
class Block:
    """This is the text of one or more families."""

    pattern: bytes
    positions: Sequence[int]  # of the values that go into its gaps

    def fill(self, values: Sequence[float]) -> bytes:
        """The values must be finite, and not bools."""
        return self.pattern % self.pick(values)

    @cached_property
    def pick(self) -> Callable[[Sequence[float]], tuple[float, ...]]:
        """The function that takes this block's values from all."""
        if len(self.positions) > 1:  # only then does it return a tuple
            return itemgetter(*self.positions)
        return lambda values: tuple(values[position] for position in self.positions)


def block(family: Family, samples: Sequence[tuple[str, int]]) -> Block:
    """Return a family's block. Each sample is its labels as text, and the position of its value."""
    pattern = text.header(family.name, family.help, family.kind).replace("%", "%%")
    pattern += "".join([f"{family.name}{labels.replace('%', '%%')} %r\n" for labels, _ in samples])
    return Block(text.encode(pattern), [position for _, position in samples])


def joined(blocks: Sequence[Block]) -> Block:
    positions = [position for each in blocks for position in each.positions]
    return Block(b"".join(each.pattern for each in blocks), positions)


class Template:
    """Renders again only the families whose values have moved lately."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks = blocks
        self._values: Sequence[float] = ()
        self._fills = 0
        self._still, self._moving = joined([]), joined([])
        self._still_values: tuple[float, ...] = ()
        self._still_text = b""

    def fill(self, values: Sequence[float]) -> tuple[bytes, bytes]:
        """Return the text of the families that stand still, which is seldom a new object, and that of the others."""
        if self._fills % _FILLS_TO_FORGET == 0:
            self._divide(values, ())
        elif self._still.pick(values) != self._still_values:
            self._divide(values, self._moving.positions)
        self._values = values
        self._fills += 1
        return self._still_text, self._moving.fill(values)

    def _divide(self, values: Sequence[float], moved_earlier: Sequence[int]) -> None:
        moved = {*moved_earlier, *compress(count(), map(ne, values, self._values))}
        self._still = joined([each for each in self._blocks if moved.isdisjoint(each.positions)])
        self._moving = joined([each for each in self._blocks if not moved.isdisjoint(each.positions)])
        self._still_values, self._still_text = self._still.pick(values), self._still.fill(values)
