"""A snapshot as the `nvidia_smi_*` series."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import count

from exporter.gpu.collector import Snapshot
from exporter.gpu.readings import Gpu, Labels, Reading, Series
from exporter.metrics import names, text
from exporter.metrics.faults import Faults
from exporter.metrics.names import family
from exporter.metrics.template import Block, Template, block, joined
from exporter.metrics.text import Family, Sample
from exporter.pods.claims import Container
from exporter.pods.watcher import Pods

_NO_CONTAINER = Container("", "", "")
"""Empty labels, not none: Prometheus would fill missing ones in with the exporter's own pod."""


class GpuMetrics:
    def __init__(
        self,
        compute_apps: bool = False,
        with_mig_labels: bool = False,
        pods: Pods | None = None,
        *,
        per_link: bool = True,
    ) -> None:
        """Without `per_link`, each GPU's NVLink series are added up."""
        self._compute_apps, self._with_mig_labels, self._pods = compute_apps, with_mig_labels, pods
        self._per_link = per_link
        self._shape: object = None
        self._template = Template([])
        self._faults = Faults()

    def render(self, snapshot: Snapshot) -> bytes:
        return b"".join(self.parts(snapshot))

    def parts(self, snapshot: Snapshot) -> tuple[bytes, bytes]:
        """Return the text that is mostly the same as last time, and the rest."""
        gpus = snapshot.reading.gpus if snapshot.reading else ()
        processes = self._processes(gpus) if self._compute_apps else ()
        still, moving = self._devices(gpus if self._per_link else [_with_link_totals(gpu) for gpu in gpus])
        others = text.render([*processes, *_events(snapshot.reading)])
        return still, b"".join((moving, self._faults.render(gpus), others, _collection(snapshot)))

    def _devices(self, gpus: Sequence[Gpu]) -> tuple[bytes, bytes]:
        shape = [(gpu.uuid, gpu.pci_bus_id, gpu.info, list(gpu.fields), list(gpu.series)) for gpu in gpus]
        if shape != self._shape:
            self._shape, self._template = shape, _lay_out(gpus)
        values: list[float] = []
        for gpu in gpus:
            values += (0 if gpu.problem else 1, 1)
            values += gpu.fields.values()
            values += gpu.series.values()
        return self._template.fill(values)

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
        yield family("compute_apps_last_collect_success", [({}, bool(gpus) and len(counts) == len(gpus))])


def _with_link_totals(gpu: Gpu) -> Gpu:
    series: dict[Series, float] = {}
    links: list[float] = []
    errors: dict[Labels, float] = defaultdict(int)
    for (name, labels), value in gpu.series.items():
        if name == "nvlink_up":
            links.append(value)
        elif name == "nvlink_errors_total":
            errors[labels[1:]] += value  # the first label is the link
        else:
            series[name, labels] = value
    if links:
        series |= {("nvlinks", ()): len(links), ("nvlinks_up", ()): sum(links)}
    series |= {("nvlink_errors_total", labels): total for labels, total in errors.items()}
    return replace(gpu, series=series)


def _lay_out(gpus: Sequence[Gpu]) -> Template:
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

    blocks = []
    for name, samples in sorted(families.items()):
        about = Family(names.PREFIX + name, helps[name], ()) if name in helps else family(name, ())
        blocks.append(block(about, samples))
    return Template(blocks)


def _events(reading: Reading | None) -> Iterator[Family]:
    if reading and reading.no_gpu_reason:
        yield family("no_gpu_info", [({"reason": reading.no_gpu_reason}, 1)])
    if reading and reading.xids:
        xids = [({"uuid": xid.uuid, "xid": str(xid.code)}, xid) for xid in reading.xids]
        yield family("xid_errors_total", [(labels, xid.count) for labels, xid in xids])
        yield family("xid_last_timestamp_seconds", [(labels, round(xid.last_seen, 3)) for labels, xid in xids])


def _collection(snapshot: Snapshot) -> bytes:
    reading = snapshot.reading
    values: dict[str, float] = {
        "failed_scrapes_total": snapshot.failures,
        "last_collect_success": int(reading is not None and reading.success),
    }
    if snapshot.last_success is not None:
        values["last_collect_success_timestamp_seconds"] = int(snapshot.last_success)
    if reading:
        values["last_collect_duration_seconds"] = round(snapshot.duration, 6)
        values["command_exit_code" if reading.backend == "exec" else "nvml_return_code"] = reading.code
    return _without_labels(*values).fill(list(values.values()))


@cache
def _without_labels(*metrics: str) -> Block:
    return joined([block(family(name, ()), [("", position)]) for position, name in enumerate(metrics)])
