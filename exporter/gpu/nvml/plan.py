"""Which calls are worth making about one GPU. The first reading tries them all; later ones only those that work."""

import time

import pynvml as nvml

from exporter.gpu.fields import VITAL
from exporter.gpu.nvml import errors
from exporter.gpu.nvml.batch import FIELDS, Batch, link_fields
from exporter.gpu.nvml.probes import PROBES, SAMPLED_PCIE_THROUGHPUT, Handle, Key, Query
from exporter.gpu.readings import Options


class QueryPlan:
    def __init__(self, handle: Handle, branch: int, options: Options) -> None:
        self._handle = handle
        self._selection = options.selection
        probes = [*PROBES, *(SAMPLED_PCIE_THROUGHPUT if options.pcie_throughput else ())]
        self._probes = [probe for probe in probes if branch in probe.branches and any(map(self._wanted, probe.keys))]
        self._batch = Batch([field for field in (*FIELDS, *link_fields(handle)) if self._wanted(field.key)])
        self._unwanted = [key for probe in self._probes for key in probe.keys if not self._wanted(key)]
        self.vital: list[Key] = [header for header in VITAL if self._wanted(header)] or [
            *(key for probe in self._probes if not (probe.static or probe.every) for key in probe.keys),
            *(field.key for field in self._batch.fields),
        ]
        """The values by which the GPU is up or down."""
        self._static: dict[Key, float] = {}
        self._kept: dict[Query, tuple[float, dict[Key, float]]] = {}  # until when, and the values
        self._first = True

    def read(self) -> tuple[dict[Key, float], dict[Key, int]]:
        """The values, and the return code of each that failed. Raises NVMLError if the GPU is out of reach."""
        values = self._static.copy()
        failures: dict[Key, int] = {}
        self._batch.read(self._handle, values, failures)
        if unreachable := errors.UNREACHABLE.intersection(failures.values()):
            raise nvml.NVMLError(unreachable.pop())
        if self._first:
            self._explore(values, failures)
        else:
            for probe in self._probes:
                self._ask(probe, values, failures)
        for key in self._unwanted:
            values.pop(key, None)
        return values, failures

    def _explore(self, values: dict[Key, float], failures: dict[Key, int]) -> None:
        self._batch = Batch(
            [field for field in self._batch.fields if failures.get(field.key) not in errors.UNSUPPORTED]
        )
        covered = set(values)
        candidates, self._probes = self._probes, []
        for probe in candidates:
            if all(key in covered for key in probe.keys if self._wanted(key)):
                continue
            code = self._ask(probe, values, failures)
            if code not in errors.UNSUPPORTED:
                # Also after a passing error: a fallback may count differently, and must not take over unnoticed.
                covered.update(probe.keys)
                if probe.static and not code:
                    self._static |= {key: values[key] for key in probe.keys if key in values}
                else:
                    self._probes.append(probe)
        self._first = False

    def _ask(self, probe: Query, values: dict[Key, float], failures: dict[Key, int]) -> int:
        if not probe.every:
            return self._call(probe, values, failures)
        code = 0
        until, kept = self._kept.get(probe, (0, {}))
        if time.monotonic() >= until:
            kept = {}
            code = self._call(probe, kept, failures)
            self._kept[probe] = (time.monotonic() + probe.every, kept)
        values |= kept
        return code

    def _call(self, probe: Query, values: dict[Key, float], failures: dict[Key, int]) -> int:
        try:
            results = probe.read(self._handle)
        except nvml.NVMLError as error:
            if error.value in errors.UNREACHABLE:
                raise
            failures.update(dict.fromkeys(probe.keys, error.value))
            return int(error.value)
        for key, value in zip(probe.keys, results, strict=False):
            if value is not None:
                values[key] = value
        return 0

    def _wanted(self, key: Key) -> bool:
        return not isinstance(key, str) or self._selection.wants(key)
