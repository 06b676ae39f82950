"""The yardstick: a plain pynvml and prometheus-client collector that serves the same series as the exporter.

It borrows the exporter's tables of NVML calls, and is given every easy advantage: one process, static labels read once,
field values in one call, and no call for what is unsupported. It has none of the exporter's protection against a hang.
"""

import sys
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

import pynvml as nvml
from prometheus_client import REGISTRY, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from exporter.gpu.nvml import batch, gpm, probes
from exporter.metrics import names

_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")


class _Gpu:
    def __init__(self, index: int) -> None:
        self.handle = handle = nvml.nvmlDeviceGetHandleByIndex(index)
        self.uuid = nvml.nvmlDeviceGetUUID(handle).lower().removeprefix("gpu-")
        self.activity = gpm.Sampler(partial(nvml.nvmlGpmSampleGet, handle), gpm.WHOLE_GPU)
        self.constants = {"index": index, "count": nvml.nvmlDeviceGetCount(), "compute_cap": 9.0}
        self.constants |= {("gpu_up", ()): 1, ("gpu_info", (("name", nvml.nvmlDeviceGetName(handle)),)): 1}
        self.fields = [*batch.FIELDS, *batch.link_fields(handle)]
        self.fields = [field for field, result in self._field_values() if not result.nvmlReturn]
        self.probes = []
        covered = {field.key for field in self.fields}
        mig_mode = probes.Query(("mig.mode.current", "mig.mode.pending"), nvml.nvmlDeviceGetMigMode)
        for probe in (*probes.PROBES, mig_mode):
            try:
                if 590 in probe.branches and not covered.issuperset(probe.keys):
                    probe.read(handle)
                    self.probes.append(probe)
                    covered.update(probe.keys)
            except nvml.NVMLError:
                continue

    def read(self) -> Iterator[tuple[probes.Key, float | None]]:
        yield from self.constants.items()
        yield from self.activity.read().items()
        for field, result in self._field_values():
            raw = getattr(result.value, _MEMBERS[result.valueType])
            yield field.key, field.convert(raw) if field.convert else raw
        for probe in self.probes:
            yield from zip(probe.keys, probe.read(self.handle), strict=True)

    def _field_values(self) -> Iterator[tuple[batch.Field, Any]]:
        results = nvml.nvmlDeviceGetFieldValues(self.handle, [(field.id, field.scope) for field in self.fields])
        return zip(self.fields, results, strict=True)


class _Collector:
    def __init__(self) -> None:
        nvml.nvmlInit()
        self._gpus = [_Gpu(index) for index in range(nvml.nvmlDeviceGetCount())]

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Any] = {}
        for gpu in self._gpus:
            for key, value in gpu.read():
                name, labels = (names.from_header(key), ()) if isinstance(key, str) else key
                if value is None:
                    continue
                if name not in families:
                    kind = CounterMetricFamily if name in names.FIXED and name.endswith("_total") else GaugeMetricFamily
                    families[name] = kind(names.PREFIX + name, name, labels=["uuid", *dict(labels)])
                families[name].add_metric([gpu.uuid, *dict(labels).values()], value)
        yield from families.values()


if __name__ == "__main__":
    REGISTRY.register(_Collector())
    server, _ = start_http_server(0, "127.0.0.1")
    print(f"http://127.0.0.1:{server.server_port}", file=sys.stderr, flush=True)
    threading.Event().wait()
