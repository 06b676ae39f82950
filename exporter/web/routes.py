"""The exporter's routes: the metrics, the status page and the two health routes."""

import contextlib
import logging
import math
import time
from dataclasses import dataclass
from functools import lru_cache, partial

from aiohttp import web

from exporter.metrics import own, text
from exporter.metrics.node import Node
from exporter.web.body import Body, accepts_gzip

_log = logging.getLogger(__name__)

HEALTH = {"/-/healthy": "Nvidia GPU Exporter is Healthy.\n", "/-/ready": "Nvidia GPU Exporter is Ready.\n"}

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_TIME_TO_WRITE = 0.5
_PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


@dataclass(frozen=True)
class Limits:
    max_requests: int = 40
    timeout_offset: float = 0.5
    write_timeout: float = 15


class Routes:
    def __init__(self, node: Node, telemetry_path: str, limits: Limits) -> None:
        self._node, self._telemetry_path, self._limits = node, telemetry_path, limits
        self._scrapes = dict.fromkeys((200, 500, 503), 0)
        self._in_flight = 0
        self._activity = own.ActivityText()
        self._body = Body()
        self._time_allowed = lru_cache(maxsize=8)(partial(_time_allowed, limits))

    async def __call__(self, request: web.BaseRequest) -> web.Response:
        if request.path in HEALTH:
            return web.Response(text=HEALTH[request.path])
        if request.path == self._telemetry_path:
            response = await self._scrape(request)
            self._scrapes[response.status] += 1
            return response
        if request.path == "/":
            from exporter.web import page  # only now, since it loads the host checks

            snapshot = await self._node.gpus.for_page() if self._node.gpus else None
            report = self._node.host.report() if self._node.host else None
            html = page.render(snapshot, report, self._telemetry_path, self._node.simulated)
            headers = {"Content-Security-Policy": _PAGE_POLICY, "Content-Type": "text/html; charset=utf-8"}
            return web.Response(body=text.encode(html), headers=headers)
        return web.Response(status=404, text="404 page not found\n")

    async def _scrape(self, request: web.BaseRequest) -> web.Response:
        if 0 < self._limits.max_requests <= self._in_flight:
            return web.Response(status=503, text=f"More than {self._in_flight} scrapes at once; try again later.\n")
        self._in_flight += 1
        try:
            seconds = self._time_allowed(request.headers.get("X-Prometheus-Scrape-Timeout-Seconds", "0"))
            parts, live = await self._node.metrics(time.monotonic() + seconds)
            tail = live + self._activity.render(self._scrapes, self._in_flight)
        except Exception:
            _log.exception("a scrape crashed; please report this")
            return web.Response(status=500, text="The scrape crashed; see the exporter's log.\n")
        finally:
            self._in_flight -= 1
        if parts != self._body.parts:
            self._body = Body(*parts, reusing=self._body)
        headers = {"Content-Type": _METRICS_TYPE, "Vary": "Accept-Encoding"}
        if accepts_gzip(request.headers.get("Accept-Encoding", "")):
            return web.Response(body=self._body.gzip(tail), headers=headers | {"Content-Encoding": "gzip"})
        return web.Response(body=self._body.plain(tail), headers=headers)


def _time_allowed(limits: Limits, scrapers_timeout: str) -> float:
    """Until shortly before the scraper gives up, or we would have to."""
    ends = [(limits.write_timeout or math.inf, max(limits.timeout_offset, _TIME_TO_WRITE))]
    with contextlib.suppress(ValueError):
        if (asked := float(scrapers_timeout)) > 0:
            ends.append((asked, limits.timeout_offset))
    return min(max(end - margin, end / 2) for end, margin in ends)
