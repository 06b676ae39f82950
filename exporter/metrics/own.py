"""What the exporter says about itself, under the names that Go exporters use."""

import os
import platform
import resource
import time
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import count
from pathlib import Path

from exporter import __version__
from exporter.metrics import text
from exporter.metrics.template import block, joined
from exporter.metrics.text import Family

_PROCESS = {
    "process_virtual_memory_bytes": "Virtual memory of the serving process.",
    "process_resident_memory_bytes": "Resident memory of the serving process.",
    "process_start_time_seconds": "When the serving process started.",
    "process_cpu_seconds_total": "CPU time that the serving process has used.",
    "process_open_fds": "File descriptors that the serving process has open.",
    "process_max_fds": "The most file descriptors that it may open.",
}
_FILES = "/proc/self/fd"
_PAGE = resource.getpagesize()


def build(simulated: bool) -> Iterator[Family]:
    labels = {
        "version": __version__,
        "pythonversion": platform.python_version(),
        "goos": platform.system().lower(),
        "goarch": {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine()),
        **dict.fromkeys(("branch", "goversion", "revision", "tags"), ""),
    }
    yield Family("nvidia_gpu_exporter_build_info", "Always 1. Its labels say which build this is.", [(labels, 1)])
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    most = float(limit % 2**64)  # without a limit it is the largest number, as in Go's client
    yield Family("process_virtual_memory_max_bytes", "The most virtual memory that the process may use.", [({}, most)])
    if simulated:
        yield Family("nvidia_gpu_exporter_simulated", "Present when the GPUs are made up by the demo.", [({}, 1)])


def activity(scrapes: Mapping[int, int], in_flight: int) -> Iterator[Family]:
    prefix = "promhttp_metric_handler"
    by_code = [({"code": str(code)}, number) for code, number in scrapes.items()]
    errors = [({"cause": "encoding"}, 0), ({"cause": "gathering"}, scrapes[500])]
    yield Family(f"{prefix}_requests_total", "Scrapes, by HTTP status.", by_code, "counter")
    yield Family(f"{prefix}_requests_in_flight", "Scrapes being answered now.", [({}, in_flight)])
    yield Family(f"{prefix}_errors_total", "Scrapes that failed inside the exporter.", errors, "counter")
    for (name, help_text), value in zip(_PROCESS.items(), _process_values(), strict=False):
        yield Family(name, help_text, [({}, value)], "counter" if name.endswith("_total") else "gauge")


class ActivityText:
    """Renders `activity` from a template, since that is a large part of a scrape which collects nothing."""

    def __init__(self) -> None:
        self._block = joined([])

    def render(self, scrapes: Mapping[int, int], in_flight: int) -> bytes:
        values = (*scrapes.values(), in_flight, 0, scrapes[500], *_process_values())  # in the order of `activity`
        if len(values) != len(self._block.positions):
            families, positions = list(activity(scrapes, in_flight)), count()
            self._block = joined(
                [block(each, [(text.labels(pairs), next(positions)) for pairs, _ in each.samples]) for each in families]
            )
            return text.render(families)
        return self._block.fill(values)


def _process_values() -> tuple[float, ...]:
    """Return the values of `_PROCESS`, or none if /proc cannot be read.

    prometheus-client's collector reads three files and lists a directory for these, at each scrape.
    """
    try:
        statm, started = _open_process()
        size, resident, _ = os.pread(statm, 256, 0).split(maxsplit=2)
        files = os.stat(_FILES).st_size or len(os.listdir(_FILES))  # noqa: PTH116, PTH208 - the size is 0 before Linux 6.2
    except OSError:
        return ()
    most_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return int(size) * _PAGE, int(resident) * _PAGE, started, round(time.process_time(), 2), files, most_files


@cache
def _open_process() -> tuple[int, float]:
    """Return a descriptor of this process's memory figures, which stays open, and when the process started."""
    ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return os.open("/proc/self/statm", os.O_RDONLY), round(time.time() - age, 2)
