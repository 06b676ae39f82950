"""Which calls are worth making about one GPU, and how often.

The first reading tries them all, and later ones only those that work. What shows a fault or a load is read each time.
The rest is kept for as long as its row in `probes` or `batch` says, unless a sign of trouble changes first.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import pynvml as nvml

from exporter.gpu.fields import VITAL
from exporter.gpu.nvml import errors
from exporter.gpu.nvml.batch import FIELDS, Batch, Field, as_numbered_by, link_fields
from exporter.gpu.nvml.probes import PROBES, SAMPLED_PCIE_THROUGHPUT, SLOW, Handle, Key, Query
from exporter.gpu.readings import Options

_SIGNS_OF_CHANGE = (
    "gpu_recovery_action",
    "ecc.errors.corrected.volatile.total",
    "ecc.errors.uncorrected.volatile.total",
    "remapped_rows.pending",
    "remapped_rows.failure",
    "enforced.power.limit [W]",
)
"""When one of these changes, the slow values are read at once, so that the details agree with it."""

_RETRIES = 3
"""Slow values that fail are asked for again by this many collections. After that they wait for their turn."""


@dataclass
class _Group:
    """These values are read together, every so many seconds."""

    every: float
    batch: Batch
    probes: list[Query]
    due: float = -math.inf
    values: dict[Key, float] = field(default_factory=dict)
    failed_reads: int = 0  # in a row

    @property
    def keys(self) -> list[Key]:
        return [*(each.key for each in self.batch.fields), *(key for probe in self.probes for key in probe.keys)]

    def note_failures(self, failures: dict[Key, int]) -> None:
        codes = {failures[key] for key in self.keys if key in failures} if failures else set()
        self.failed_reads = self.failed_reads + 1 if codes - errors.UNSUPPORTED else 0


class QueryPlan:
    def __init__(self, handle: Handle, branch: int, options: Options, release: int = 0, head_start: float = 0) -> None:
        """`release` is the second number of the driver's version.

        The slow values first fall due `head_start` seconds early, so that a node's GPUs can take turns.
        """
        self._handle, self._selection, self._head_start = handle, options.selection, head_start
        probes = [*PROBES, *(SAMPLED_PCIE_THROUGHPUT if options.pcie_throughput else ())]
        self._probes = [probe for probe in probes if branch in probe.branches and any(map(self._wanted, probe.keys))]
        failures: dict[Key, int] = {}
        fields = [*as_numbered_by(branch, release, FIELDS), *link_fields(handle, failures)]
        self._links_were_hidden = not errors.UNSUPPORTED.issuperset(failures.values())
        self._fields = [each for each in fields if self._wanted(each.key)]
        self._unwanted = [key for probe in self._probes for key in probe.keys if not self._wanted(key)]
        self.vital: list[Key] = [header for header in VITAL if self._wanted(header)] or [
            *(key for probe in self._probes if not (probe.static or probe.every) for key in probe.keys),
            *(each.key for each in self._fields if not each.every),
        ]
        """The values by which the GPU is up or down."""
        self.kept: dict[Key, float] = {}
        """The values that are not read each time. It is the same object until one of them is read again."""
        self._static: dict[Key, float] = {}
        self._live: _Group | None = None
        self._slow: list[_Group] = []
        self._signs: list[float | None] = []
        self._relies_on_the_batch = False

    @property
    def batch_error(self) -> int:
        """The return code of the batched call, if that has stopped working. Most signs of a fault come through it."""
        return self._live.batch.code if self._live and self._relies_on_the_batch else 0

    def lacks_links(self) -> bool:
        """Return whether a passing error hid the GPU's links from this plan, and a new plan would find them."""
        return self._links_were_hidden and any(link_fields(self._handle))

    def read(self) -> tuple[dict[Key, float], dict[Key, int]]:
        """All values, and the return code of each that failed. Raises NVMLError if the GPU is out of reach."""
        values, failures = self.read_live()
        return self.kept | values, failures

    def read_live(self) -> tuple[dict[Key, float], dict[Key, int]]:
        """Do the same as `read`, but return only the values that are not in `kept`."""
        failures: dict[Key, int] = {}
        if self._live:
            values = self._read_group(self._live, failures)
            self._refresh(values, failures)
        else:
            values = self._explore(failures)
        return values, failures

    def _refresh(self, live: dict[Key, float], failures: dict[Key, int]) -> None:
        """Read the slow values that are due."""
        now, before, self._signs = time.monotonic(), self._signs, list(map(live.get, _SIGNS_OF_CHANGE))
        changed = before != self._signs
        due = [
            group
            for group in self._slow
            if now >= group.due or (changed and group.every <= SLOW) or 0 < group.failed_reads <= _RETRIES
        ]
        for group in due:
            group.values = self._read_group(group, failures)
            group.note_failures(failures)
            if now >= group.due:
                group.due = now + group.every
        if due:
            self._gather_kept()

    def _gather_kept(self) -> None:
        self.kept = self._static.copy()
        for group in self._slow:
            self.kept |= group.values

    def _explore(self, failures: dict[Key, int]) -> dict[Key, float]:
        """Read everything, sort what is supported into groups, and return the live values."""
        now = time.monotonic()
        batch = Batch(self._fields)
        values = self._read_group(_Group(0, batch, []), failures)
        self._relies_on_the_batch = not batch.code  # otherwise single calls take its place
        fields = [each for each in self._fields if failures.get(each.key) not in errors.UNSUPPORTED]
        probes = self._find_probes(values, failures)
        self._drop_unwanted(values)
        self._live = _group(0, fields, probes, values)
        for every in sorted({each.every for each in fields} | {each.every for each in probes}):
            if every:
                group = _group(every, fields, probes, values)
                group.due = now + every - self._head_start % every
                group.note_failures(failures)
                self._slow.append(group)
        live = self._live.values
        slow = {key for group in self._slow for key in group.values}
        self._static = {key: value for key, value in values.items() if key not in live and key not in slow}
        self._signs = list(map(live.get, _SIGNS_OF_CHANGE))
        self._gather_kept()
        return live

    def _find_probes(self, values: dict[Key, float], failures: dict[Key, int]) -> list[Query]:
        """Try each probe that would add a value, and return those that are to be asked again."""
        covered = set(values)
        found = []
        for probe in self._probes:
            if all(key in covered for key in probe.keys if self._wanted(key)):
                continue
            code = self._call(probe, values, failures)
            if code not in errors.UNSUPPORTED:
                # Also after a passing error: a fallback may count differently, and must not take over unnoticed.
                covered.update(probe.keys)
                if code or not probe.static:
                    found.append(probe)
        return found

    def _read_group(self, group: _Group, failures: dict[Key, int]) -> dict[Key, float]:
        values: dict[Key, float] = {}
        group.batch.read(self._handle, values, failures)
        if failures and (unreachable := errors.UNREACHABLE.intersection(failures.values())):
            raise nvml.NVMLError(unreachable.pop())
        for probe in group.probes:
            self._call(probe, values, failures)
        self._drop_unwanted(values)
        return values

    def _call(self, probe: Query, values: dict[Key, float], failures: dict[Key, int]) -> int:
        try:
            results = probe.read(self._handle)
        except nvml.NVMLError as error:
            if error.value in errors.UNREACHABLE:
                raise
            failures.update(dict.fromkeys(probe.keys, error.value))
            return int(error.value)
        if len(results) == 1 and results[0] is not None:  # most calls, for which the loop would cost as much again
            values[probe.keys[0]] = results[0]
            return 0
        for key, value in zip(probe.keys, results):  # noqa: B905
            if value is not None:
                values[key] = value
        return 0

    def _drop_unwanted(self, values: dict[Key, float]) -> None:
        for key in self._unwanted:
            values.pop(key, None)

    def _wanted(self, key: Key) -> bool:
        return not isinstance(key, str) or self._selection.wants(key)


def _group(every: float, fields: Sequence[Field], probes: Sequence[Query], values: dict[Key, float]) -> _Group:
    """Return the group that is read at this interval, with its share of the values."""
    batch = Batch([each for each in fields if each.every == every])
    group = _Group(every, batch, [probe for probe in probes if probe.every == every])
    group.values = {key: values[key] for key in group.keys if key in values}
    return group
