"""What a backend has read over several rounds, and where two backends differ."""

import math
import re
from dataclasses import dataclass, field

from exporter.gpu.readings import Gpu, Reading

Value = float | str
Values = dict[str, Value]

IDENTIFIER = re.compile(r"guid|chassis_serial|^pdi$", re.I)
"""These fields name a machine, but look like measurements. So they are left out."""

_MOVING_MARGIN = 0.05
_ROUNDING = 1e-9


@dataclass
class Samples:
    gpus: dict[str, dict[str, list[Value]]] = field(default_factory=dict)
    """Each field's value in every round that had one, by the GPU's PCI address."""
    seconds: list[float] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def add(self, reading: Reading, seconds: float) -> None:
        self.seconds.append(round(seconds, 4))
        down = [f"GPU {gpu.pci_bus_id or gpu.uuid} {gpu.problem}" for gpu in reading.gpus if gpu.problem]
        self.problems += [each for each in (reading.error, *down) if each and each not in self.problems]
        for address, values in by_address(reading).items():
            for name, value in values.items():
                self.gpus.setdefault(address, {}).setdefault(name, []).append(value)


@dataclass
class Comparison:
    compared: int = 0
    differences: dict[str, list[str]] = field(default_factory=dict)
    """What the backends read on each GPU where they differ, by field."""
    only_nvml: list[str] = field(default_factory=list)
    only_exec: list[str] = field(default_factory=list)


def by_address(reading: Reading) -> dict[str, Values]:
    return {gpu.pci_bus_id: _values(gpu) for gpu in reading.gpus if gpu.info}


def compare(nvml: Samples, smi: Samples) -> Comparison:
    result = Comparison()
    only_nvml, only_exec = set(), set()
    for address in sorted({*nvml.gpus, *smi.gpus}):
        ours, theirs = nvml.gpus.get(address), smi.gpus.get(address)
        if ours is None or theirs is None:
            result.differences.setdefault("A whole GPU", []).append(f"only one backend reads {address}")
            continue
        only_nvml |= {_without_labels(name) for name in ours.keys() - theirs.keys()}
        only_exec |= {_without_labels(name) for name in theirs.keys() - ours.keys()}
        for name in sorted(ours.keys() & theirs.keys()):
            result.compared += 1
            if not agree(ours[name], theirs[name]):
                read = f"nvml {_span(ours[name])}, exec {_span(theirs[name])} on {address}"
                result.differences.setdefault(_without_labels(name), []).append(read)
    result.only_nvml, result.only_exec = sorted(only_nvml), sorted(only_exec)
    return result


def agree(first: list[Value], second: list[Value]) -> bool:
    """Return whether two backends read the same.

    They cannot read at the same instant. So a value that stands still must be equal, and the ranges of one that moves
    must come within a margin of each other. That still shows a wrong unit or a wrong field.
    """
    a, b = _numbers(first), _numbers(second)
    if not a or not b:
        return set(first) == set(second)
    below, above = min(max(a), max(b)), max(min(a), min(b))
    moves = len(set(a)) > 1 or len(set(b)) > 1
    return above <= below or math.isclose(above, below, rel_tol=_MOVING_MARGIN if moves else _ROUNDING)


def _values(gpu: Gpu) -> Values:
    values: Values = {f"gpu_info.{name}": text for name, text in gpu.info.items()}
    values |= {header: value for header, value in gpu.fields.items() if not IDENTIFIER.search(header)}
    for (name, labels), value in gpu.series.items():
        values[name + "".join(f"{{{label}={text}}}" for label, text in sorted(labels))] = value
    return values


def _without_labels(name: str) -> str:
    return name.partition("{")[0]


def _numbers(values: list[Value]) -> list[float]:
    return [value for value in values if not isinstance(value, str)]


def _span(values: list[Value]) -> str:
    if numbers := _numbers(values):
        return " to ".join(f"{number:.10g}" for number in sorted({min(numbers), max(numbers)}))
    return " and ".join(map(repr, dict.fromkeys(values)))
