"""A snapshot as the `nvidia_smi_*` series."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from exporter.gpu import health
from exporter.gpu.collector import Snapshot
from exporter.gpu.readings import Gpu
from exporter.metrics import names, text
from exporter.metrics.names import family
from exporter.metrics.text import Family, Sample
from exporter.pods.claims import Container
from exporter.pods.watcher import Pods

_NO_CONTAINER = Container("", "", "")
"""Empty labels, not none: Prometheus would fill missing ones in with the exporter's own pod."""


@dataclass(frozen=True)
class _Layout:
    """The text of the per-GPU series with a gap for each value. Which series there are seldom changes."""

    shape: object
    template: str
    order: Sequence[int]


class GpuMetrics:
    def __init__(self, compute_apps: bool = False, with_mig_labels: bool = False, pods: Pods | None = None) -> None:
        self._compute_apps, self._with_mig_labels, self._pods = compute_apps, with_mig_labels, pods
        self._layout = _Layout(None, "", ())

    def render(self, snapshot: Snapshot) -> bytes:
        gpus = snapshot.reading.gpus if snapshot.reading else ()
        processes = self._processes(gpus) if self._compute_apps else ()
        return self._devices(gpus) + text.render([_faults(gpus), *processes, *_collection(snapshot)])

    def _devices(self, gpus: Sequence[Gpu]) -> bytes:
        shape = [(gpu.uuid, gpu.pci_bus_id, gpu.info, list(gpu.fields), list(gpu.series)) for gpu in gpus]
        if shape != self._layout.shape:
            self._layout = _lay_out(shape, gpus)
        values: list[float] = []
        for gpu in gpus:
            values += (0 if gpu.problem else 1, 1, *gpu.fields.values(), *gpu.series.values())
        return text.encode(self._layout.template % tuple(map(values.__getitem__, self._layout.order)))

    def _processes(self, gpus: Sequence[Gpu]) -> Iterator[Family]:
        running = [
            ({"uuid": gpu.uuid, "pid": str(process.pid), "process_name": process.name}, process)
            for gpu in gpus
            for process in gpu.processes or ()
        ]
        memory: dict[tuple[str, ...], Sample] = {}
        owners = self._pods.owners({process.pid for _, process in running}) if self._pods else None
        for labels, process in running:
            if owners is not None:
                labels |= owners.get(process.pid, _NO_CONTAINER)._asdict()
            if self._with_mig_labels:
                labels |= {"gpu_instance_id": process.gpu_instance, "compute_instance_id": process.compute_instance}
            if process.used_memory is not None:  # one process can have a context in several MIG instances
                _, so_far = memory.get(key := tuple(labels.values()), (labels, 0))
                memory[key] = labels, so_far + process.used_memory
        counts = {gpu.uuid: len({each.pid for each in gpu.processes}) for gpu in gpus if gpu.processes is not None}
        yield family("compute_app_info", [(labels, 1) for labels, _ in running])
        yield family("compute_app_used_memory_bytes", list(memory.values()))
        yield family("compute_apps", [({"uuid": uuid}, number) for uuid, number in counts.items()])
        yield _single("compute_apps_last_collect_success", bool(gpus) and len(counts) == len(gpus))


def _lay_out(shape: object, gpus: Sequence[Gpu]) -> _Layout:
    """The values are numbered in the order in which `_devices` lists them."""
    field_names = names.for_fields({header for gpu in gpus for header in gpu.fields})
    helps = {name: header for header, name in field_names.items()}
    families: dict[str, list[tuple[str, int]]] = {}
    positions = count()
    for gpu in gpus:
        uuid = {"uuid": gpu.uuid}
        info = {names.from_header(field): cell for field, cell in gpu.info.items()}
        for name, labels in (
            ("gpu_up", uuid | {"pci_bus_id": gpu.pci_bus_id}),
            ("gpu_info" if info else None, info | uuid),
            *((field_names.get(header), uuid) for header in gpu.fields),
            *((name, uuid | dict(labels)) for name, labels in gpu.series),
        ):
            position = next(positions)
            if name:
                families.setdefault(name, []).append((text.labels(labels), position))

    parts: list[str] = []
    order: list[int] = []
    for name, samples in sorted(families.items()):
        about = Family(names.PREFIX + name, helps[name], ()) if name in helps else family(name, ())
        parts.append(text.header(about.name, about.help, about.kind).replace("%", "%%"))
        parts += [f"{about.name}{labels.replace('%', '%%')} %r\n" for labels, _ in samples]
        order += [position for _, position in samples]
    return _Layout(shape, "".join(parts), order)


def _faults(gpus: Sequence[Gpu]) -> Family:
    samples = [
        ({"uuid": gpu.uuid, "pci_bus_id": gpu.pci_bus_id, "fault": finding.sign}, 1)
        for gpu, findings in zip(gpus, health.faults(gpus), strict=True)
        for finding in findings
        if not gpu.problem  # `gpu_up` tells that
    ]
    return family("gpu_fault", samples)


def _collection(snapshot: Snapshot) -> Iterator[Family]:
    reading = snapshot.reading
    yield _single("failed_scrapes_total", snapshot.failures)
    yield _single("last_collect_success", reading is not None and reading.success)
    if snapshot.last_success is not None:
        yield _single("last_collect_success_timestamp_seconds", int(snapshot.last_success))
    if reading:
        yield _single("last_collect_duration_seconds", round(snapshot.duration, 6))
        yield _single("command_exit_code" if reading.backend == "exec" else "nvml_return_code", reading.code)
        if reading.no_gpu_reason:
            yield family("no_gpu_info", [({"reason": reading.no_gpu_reason}, 1)])
        xids = [({"uuid": xid.uuid, "xid": str(xid.code)}, xid) for xid in reading.xids]
        yield family("xid_errors_total", [(labels, xid.count) for labels, xid in xids])
        yield family("xid_last_timestamp_seconds", [(labels, round(xid.last_seen, 3)) for labels, xid in xids])


def _single(name: str, value: float) -> Family:
    return family(name, [({}, value)])
