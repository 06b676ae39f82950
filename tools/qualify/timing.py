"""Times every call that the exporter makes to NVML about one GPU, and each field of its batched call alone.

`python -m tools.qualify.timing INDEX` prints the result as JSON. It is a process of its own, since any call may hang.
"""

import ctypes
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import pynvml as nvml

from exporter.gpu.nvml.batch import FIELDS, Batch, as_numbered_by, link_fields
from exporter.gpu.nvml.device import Device, Driver
from exporter.gpu.nvml.xids import XidListener
from exporter.gpu.readings import Options

_REPEATS = 3
_BATCHED = "nvmlDeviceGetFieldValues"
_NOT_TIMED = ("nvmlErrorString", "nvmlEventSetWait_v2")  # the first returns no code, and the second waits on purpose
Calls = dict[str, list[tuple[float, int]]]
"""The seconds and the return code of each call, by its name."""


class _TimedLibrary:
    """Stands between the binding and the library."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libnvidia-ml.so.1")
        self.calls: Calls = {}

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(self._library, name)

        def timed(*arguments: object) -> int:
            started = time.perf_counter()
            code: int = function(*arguments)
            self.calls.setdefault(name, []).append((time.perf_counter() - started, code))
            return code

        return function if name in _NOT_TIMED else timed


def measure(index: int) -> dict[str, Any]:
    nvml.nvmlLib = library = _TimedLibrary()
    nvml.nvmlInit()
    driver = Driver(nvml.nvmlSystemGetDriverVersion(), "", nvml.nvmlDeviceGetCount())
    xids = XidListener()
    for _ in range(_REPEATS):
        device = Device(index, driver, Options(compute_apps=True), xids)
        device.read()  # The first reading tries every call, and the second makes those of an ordinary scrape.
        device.read()
    calls, library.calls = library.calls, {}

    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    fields: Calls = {}
    for field in (*as_numbered_by(driver.branch, driver.release, FIELDS), *link_fields(handle)):
        name = field.key if isinstance(field.key, str) else field.key[0]
        for _ in range(_REPEATS):
            failures: dict[Any, int] = {}
            Batch([field]).read(handle, {}, failures)
            if batched := library.calls.pop(_BATCHED, None):
                fields.setdefault(f"{name} (id {field.id})", []).append((batched[-1][0], failures.get(field.key, 0)))
    return {"calls": _summarized(calls), "fields": _summarized(fields)}


def _summarized(calls: Calls) -> dict[str, dict[str, Any]]:
    summary = {}
    for name, results in sorted(calls.items()):
        milliseconds = [seconds * 1000 for seconds, _ in results]
        summary[name] = {
            "count": len(results),
            "median_ms": round(statistics.median(milliseconds), 4),
            "max_ms": round(max(milliseconds), 4),
            "codes": sorted({code for _, code in results}),
        }
    return summary


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as private_stdout:
        os.dup2(2, 1)  # what the library prints must not mix with the result
        json.dump(measure(int(sys.argv[1])), private_stdout)
    os._exit(0)  # a clean shutdown would wait for the thread that listens for Xids
