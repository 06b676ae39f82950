"""What the exporter says about itself, under the names that Go exporters use."""

import platform
import resource
from collections.abc import Iterator, Mapping

from prometheus_client import ProcessCollector

from exporter import __version__
from exporter.metrics.text import Family, Kind

_PROCESS = ProcessCollector(registry=None)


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
    for metric in _PROCESS.collect():
        (sample,) = metric.samples
        kind: Kind = "counter" if metric.type == "counter" else "gauge"
        yield Family(sample.name, metric.documentation, [({}, sample.value)], kind)
