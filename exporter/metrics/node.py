"""All that one exporter knows about its node, as exposition text. What has not changed is not rendered again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from exporter.gpu.collector import Collector
from exporter.metrics import own, text
from exporter.metrics.gpu import GpuMetrics
from exporter.metrics.pods import AllocationMetrics
from exporter.pods.watcher import Pods

if TYPE_CHECKING:
    from exporter.checks.report import Report
    from exporter.host.kernel import LogState

T = TypeVar("T")
_Parts = tuple[bytes, ...]


class HostMonitor(Protocol):
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def report(self) -> "Report": ...
    def kernel_log(self) -> "LogState": ...


class _Rendered(Generic[T]):
    def __init__(self, render: Callable[[T], _Parts]) -> None:
        self._render = render
        self._source: T | None = None
        self._parts: _Parts = ()

    def __call__(self, source: T) -> _Parts:
        if source is not self._source and source != self._source:
            self._parts = self._render(source)
        self._source = source
        return self._parts


@dataclass(frozen=True)
class Sources:
    gpus: Collector | None = None
    host: HostMonitor | None = None
    pods: Pods | None = None
    simulated: bool = False


class Node:
    def __init__(self, sources: Sources, gpu_metrics: GpuMetrics) -> None:
        self.gpus, self.host, self.simulated = sources.gpus, sources.host, sources.simulated
        self._pods, self._allocations = sources.pods, AllocationMetrics()
        self._build = text.render(own.build(self.simulated))
        self._gpu_text = _Rendered(gpu_metrics.parts)
        if self.host:
            from exporter.metrics import host  # only now, so that the gpu pod does not load the host checks

            self._host_text = _Rendered["Report"](lambda report: (text.render(host.families(report)),))
            self._log_text = _Rendered["tuple[Report, LogState]"](
                lambda both: (text.render(host.kernel_families(*both)),)
            )

    async def metrics(self, deadline: float) -> tuple[tuple[bytes, ...], bytes]:
        """The parts that stay the same from scrape to scrape for as long as their source does, and the rest."""
        parts, moving = [self._build], []
        if self.gpus:
            snapshot = await self.gpus.for_scrape(deadline)
            still, *moving = self._gpu_text(snapshot)
            parts.append(still)
            if self._pods:
                parts.append(self._allocations.render(self._pods.claims(), snapshot))
        if self.host:
            report = self.host.report()
            parts += self._host_text(report) + self._log_text((report, self.host.kernel_log()))
        # What changes most comes last, so that the checksum of all before it can be kept.
        return (*parts, *moving), b""
