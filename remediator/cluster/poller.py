"""Reads the firing alerts from Alertmanager, and hands those that nobody has silenced to the intake.

A webhook needs a route, and a route that matches an alert takes it from the root receiver. Alertmanager also sends an
inhibited alert to nobody. Reading its API does neither: it changes nothing in Alertmanager, and it sees every alert.

Every replica is asked. An alert counts if any of them has it, unless any of them has it silenced, because a replica
that has just started may know the alert before it knows the silence. A replica that does not answer is left out.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from exporter.metrics.text import Family
from remediator.cluster import alertmanager, alerts, clock
from remediator.cluster.alertmanager import Server, UnreadableError
from remediator.cluster.alerts import Hint
from remediator.cluster.api import ApiError
from remediator.cluster.intake import Intake

_log = logging.getLogger(__name__)

_REPEAT_SECONDS = 300  # Alerts that have not changed are offered again this often, as Alertmanager would repeat them.
_AT_ONCE = 3  # Each answer is held in memory while it is read.


class Poller:
    def __init__(
        self, intake: Intake, servers: Callable[[], Awaitable[Sequence[Server]]], matchers: Sequence[str] = ()
    ) -> None:
        self._intake, self._servers, self._matchers = intake, servers, matchers
        self._readers = asyncio.Semaphore(_AT_ONCE)
        self._offered: dict[tuple[Hint, ...], float] = {}  # when each node's alerts were last stored
        self._problems: dict[str, str] = {}  # by URL, so that each is logged once
        self._read = self._unreadable = self._silenced = 0

    async def run(self, interval: float) -> None:
        while True:
            await self.poll()
            await asyncio.sleep(interval)

    async def poll(self) -> None:
        hints, self._silenced = alerts.unsilenced(await self._read_all())
        now, groups = clock.monotonic(), alerts.by_node(hints)
        recent = {group: at for group, at in self._offered.items() if now < at + _REPEAT_SECONDS}
        stored = await self._intake.take([group for group in groups if group not in recent])
        self._offered = recent | dict.fromkeys(stored, now)

    def families(self) -> list[Family]:
        return [
            Family(
                "nvidia_remediator_alertmanagers",
                "Alertmanagers, by whether their alerts could be read at the last try.",
                [({"state": "read"}, self._read), ({"state": "unreadable"}, self._unreadable)],
            ),
            Family(
                "nvidia_remediator_silenced_alerts",
                "Firing alerts that would open a repair, but are silenced.",
                [({}, self._silenced)],
            ),
        ]

    async def _read_all(self) -> list[alerts.Listed]:
        problems: dict[str, str] = {}
        try:
            servers = await self._servers()
            if not servers:
                problems[""] = "no ready pod has the labels of the Prometheus Operator's Alertmanager; give its URL"
        except ApiError as error:
            servers, problems[""] = [], f"cannot list its pods: {error}"

        async def read(server: Server) -> list[alerts.Listed] | None:
            try:
                async with self._readers:
                    return await alertmanager.read(server, self._matchers)
            except UnreadableError as error:
                problems[server.url] = str(error)
                return None

        answers = [answer for answer in await asyncio.gather(*map(read, servers)) if answer is not None]
        for url, problem in sorted(problems.items() - self._problems.items()):
            _log.warning("cannot read Alertmanager", extra={"url": url, "error": problem})
        if answers and not self._read:
            _log.info("reading alerts", extra={"alertmanagers": len(answers)})
        self._problems, self._read, self._unreadable = problems, len(answers), len(servers) - len(answers)
        return [alert for answer in answers for alert in answer]
