"""Reads the health of the machine around the GPUs. docs/hardware.md says what is read, and how it is judged.

A `Watch` lives as long as its `Root`. In the serving process it therefore knows what earlier passes saw, whereas
`doctor` has only its one look.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from exporter.host import kernel, system
from exporter.host.facts import Facts, Pci, Unknown, attempt, known, maybe
from exporter.host.facts.health import Health, Logged
from exporter.host.health import bmc, machine, pcie, rdma, sysfs, topology, trend
from exporter.host.kernel.hardware import Lines
from exporter.host.kernel.ledger import printable
from exporter.host.root import Root

INTERVAL_SECONDS = 60
# A PCIe link seldom changes, and the kernel logs each error that it counts, which brings the next reading forward.
PCIE_INTERVAL_SECONDS = 300
_BOOT_SECONDS = 10 * trend.MINUTE
_LINK_EVENTS = ("link_down", "cable_unplugged")  # a boot brings some of these about
_PEERMEM = ("/sys/module/nvidia_peermem", "/sys/module/nv_peer_mem")


def read(root: Root, facts: Facts, log: kernel.LogState | None, ipmitool: tuple[str, ...], *, wait: bool) -> Health:
    """Read nothing on a node without GPUs. With `wait`, wait for the BMC's answer."""
    watch = root.remember(Watch, None, Watch)
    bus, release = known(facts.pci), maybe(facts.system)
    if not bus.gpus:
        return Health()
    virtual = bool(release and release.virtual)
    uptime = system.uptime(root)
    with root.unwatched():  # these hundreds of files are read by the clock
        reading = watch.read(root, bus, uptime, log.hardware if log else (), virtual=virtual)
    return replace(
        reading,
        log=_logged(log, uptime) if log else None,
        departed=attempt(lambda: watch.departed(log)) if log else (),
        booted_today=uptime < trend.DAY,
        sensors=bmc.poller(ipmitool).read(wait=wait) if ipmitool and not virtual else None,
    )


class Watch:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._survey, self._rdma, self._pcie = topology.Survey(), rdma.Reader(), pcie.Reader()
        self._topology: tuple[object, topology.Topology] = (None, topology.Topology())
        self._latest, self._due = Health(), -math.inf
        self._pcie_due, self._pcie_cause = -math.inf, object()

    def read(self, root: Root, bus: Pci, uptime: float, lines: tuple[Lines, ...], *, virtual: bool) -> Health:
        """Return the latest reading, or a new one if that is due."""
        now = self._clock()
        if now < self._due:
            return self._latest
        layout = attempt(lambda: self._layout(root, bus))
        cause = (layout, [each for each in lines if each.kind.startswith("pcie_")])
        if now >= self._pcie_due or cause != self._pcie_cause:
            self._pcie_due, self._pcie_cause = now + PCIE_INTERVAL_SECONDS, cause
            self._latest = replace(
                self._latest,
                links=attempt(lambda: self._pcie.links(root, known(layout))),
                bus_errors=attempt(lambda: self._pcie.errors(root, known(layout), now, uptime)),
                acs=() if virtual else attempt(lambda: pcie.acs(root, known(layout), bus)),
            )
        self._latest = replace(
            self._latest,
            rdma=attempt(lambda: self._rdma.read(root, known(layout), now, virtual=virtual)),
            peermem=attempt(lambda: bool(root.first(*_PEERMEM))),
            memory=attempt(lambda: machine.memory(root)),
            taint=attempt(lambda: sysfs.number(root, "/proc/sys/kernel/tainted")),
            nvme=attempt(lambda: machine.nvme(root)),
            mounts=attempt(lambda: machine.mounts(root)),
        )
        self._due = now + INTERVAL_SECONDS
        return self._latest

    def departed(self, log: kernel.LogState) -> tuple[str, ...]:
        """Return the NICs that the driver has started, and that were not on the bus at the latest reading."""
        present = self._topology[1].addresses
        started = [lines for lines in log.hardware if lines.kind == "nic_started"]
        return tuple(lines.device for lines in started if present and lines.device not in present)

    def _layout(self, root: Root, bus: Pci) -> topology.Topology:
        entries = root.entries(sysfs.DEVICES)
        signature = (entries, root.entries(rdma.CLASS), [gpu.address for gpu in bus.gpus])
        if signature != self._topology[0]:
            self._topology = (signature, self._survey.read(root, bus, entries))
        return self._topology[1]


def _logged(log: kernel.LogState, uptime: float) -> tuple[Logged, ...] | Unknown:
    if not log.readable:
        return Unknown(log.problem)
    if not log.caught_up:  # a line that is still to come may report a recovery
        return Unknown("the kernel log since boot is still being read")
    now = log.position / 1e6 if math.isinf(uptime) else max(uptime, log.position / 1e6)
    return tuple(_dated(lines, now) for lines in log.hardware)


def _dated(lines: Lines, now: float) -> Logged:
    times = [stamp / 1e6 for stamp in lines.stamps]
    counted = [at for at in times if at > _BOOT_SECONDS or lines.kind not in _LINK_EVENTS]
    return Logged(
        lines.kind,
        lines.device,
        printable(lines.text),
        lines.stamps[-1],
        recent=trend.recent(now - at for at in counted),
        at_boot=times[-1] <= _BOOT_SECONDS,
        last_minute=sum(times[-1] - at <= trend.MINUTE for at in times),
    )
