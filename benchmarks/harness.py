"""What a scrape costs a server and its children, measured from outside."""

import ctypes
import gzip
import http.client
import statistics
import time
from collections.abc import Mapping

import psutil

from tests.serving import Exporter, Metrics

_PAUSE = 0.12
"""Seconds after each scrape. As in real use, the next finds the CPU's caches cold, and samples the activity anew."""


class Scraper:
    """One kept-alive connection that asks for gzip, as Prometheus's does."""

    def __init__(self, exporter: Exporter) -> None:
        self._exporter = exporter
        self._connection = http.client.HTTPConnection("127.0.0.1", exporter.port, timeout=60)

    def scrape(self) -> bytes:
        self._connection.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})
        response = self._connection.getresponse()
        if response.status != 200:
            raise RuntimeError(f"the scrape got {response.status}")
        return response.read()

    def metrics(self) -> Metrics:
        return Metrics(gzip.decompress(self.scrape()).decode())

    def processes(self) -> list[psutil.Process]:
        return [psutil.Process(self._exporter.process.pid), *self._exporter.children()]

    def cpu_ms(self) -> float:
        """Return all the CPU time of the server and its children so far."""
        return _cpu_ms(self.processes())

    def mib(self, measure: str) -> float:
        """`pss` or `rss`."""
        return sum(getattr(process.memory_full_info(), measure) for process in self.processes()) / 2**20


def cpu_ms_per_scrape(scrapers: Mapping[str, Scraper], rounds: int = 60) -> dict[str, float]:
    """Medians. The servers take turns, so that whatever else the machine does hits them alike."""
    for scraper in scrapers.values():
        scraper.scrape()
    processes = {name: scraper.processes() for name, scraper in scrapers.items()}
    costs: dict[str, list[float]] = {name: [] for name in scrapers}
    for _ in range(rounds):
        for name, scraper in scrapers.items():
            before = _cpu_ms(processes[name])
            scraper.scrape()
            time.sleep(_PAUSE)
            costs[name].append(_cpu_ms(processes[name]) - before)
    return {name: statistics.median(each) for name, each in costs.items()}


def _cpu_ms(processes: list[psutil.Process]) -> float:
    """To the nanosecond for the living, and to the tick for the children that they have reaped."""
    total = 0.0
    for process in processes:
        clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock))
        times = process.cpu_times()
        total += time.clock_gettime(clock.value) + times.children_user + times.children_system
    return total * 1000
