"""The Prometheus text format, version 0.0.4.

It is written by hand for one reason: prometheus-client builds an object per sample and escapes every label again on
each scrape, though few of them have changed (see `template`). The tests read it back with that library.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Kind = Literal["gauge", "counter"]
Sample = tuple[Mapping[str, str], float]


@dataclass(frozen=True)
class Family:
    name: str
    help: str
    samples: Sequence[Sample]
    kind: Kind = "gauge"


def header(name: str, help_text: str, kind: Kind = "gauge") -> str:
    escaped = help_text.replace("\\", r"\\").replace("\n", r"\n")
    return f"# HELP {name} {escaped}\n# TYPE {name} {kind}\n"


def labels(pairs: Mapping[str, str]) -> str:
    """`{a="1",b="2"}`, or nothing when there are no labels."""
    if not pairs:
        return ""
    return "{" + ",".join([f'{name}="{_escape(value)}"' for name, value in pairs.items()]) + "}"


def number(value: float) -> str:
    text = repr(value + 0)  # the addition turns a bool into an int
    return _NOT_FINITE.get(text, text)


def encode(text: str) -> bytes:
    """UTF-8 that is valid even if a label held undecodable bytes: Prometheus drops the whole scrape otherwise."""
    return text.encode("utf-8", "replace")


def render(families: Iterable[Family]) -> bytes:
    """A family without samples is left out. Of samples with the same labels the last one counts."""
    lines: list[str] = []
    for family in families:
        if family.samples:
            series = {labels(pairs): value for pairs, value in family.samples}
            lines.append(header(family.name, family.help, family.kind))
            lines += [f"{family.name}{pairs} {number(value)}\n" for pairs, value in series.items()]
    return encode("".join(lines))


_NOT_FINITE = {"inf": "+Inf", "-inf": "-Inf", "nan": "NaN"}


def _escape(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
