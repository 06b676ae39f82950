"""Reads the PCIe links, error counters and access controls on the way to each GPU and NIC."""

import os
import re
import struct
from collections import defaultdict
from dataclasses import replace

from exporter.host import hardware
from exporter.host.facts import Pci, Unknown, attempt
from exporter.host.facts.health import AcsPort, BusErrors, Link, LinkStatus
from exporter.host.health import sysfs
from exporter.host.health.topology import Function, Topology
from exporter.host.health.trend import HOUR, MINUTE, Trend
from exporter.host.root import Root, UnreadableError

CORRECTED_PER_MINUTE = 32  # what DCGM's PCIe test allows on a Gen5 x16 link
_WIDTHS = (1, 2, 4, 8, 12, 16, 32)  # a link that is down reads as 0, and a device that has gone as 63
_SEVERITIES = {"correctable": "COR", "nonfatal": "NONFATAL", "fatal": "FATAL"}
_EXTENDED_CAPABILITIES = 0x100
_MOST_CAPABILITIES = 64
_ACS, _ACS_CONTROL = 0x000D, 6
_REDIRECTS = 0x4 | 0x8  # requests and completions between peers


class Reader:
    def __init__(self) -> None:
        self._topology = Topology()
        self._links: list[Link] | None = None
        self._counters: list[BusErrors] | None = None
        self._best: dict[tuple[str, str], LinkStatus] = {}
        self._corrected: dict[str, Trend] = defaultdict(Trend)

    def links(self, root: Root, topology: Topology) -> tuple[Link, ...]:
        self._follow(topology)
        if self._links is None:
            self._links = _find_links(root, topology)
        return tuple(self._link(root, link) for link in self._links)

    def errors(self, root: Root, topology: Topology, now: float, uptime: float) -> tuple[BusErrors, ...]:
        self._follow(topology)
        if self._counters is None:
            self._counters = [
                BusErrors(address, gpus=topology.gpus_behind(address), nics=topology.nics_behind(address))
                for address in sorted({*topology.gpus, *topology.nics, *topology.bridges})
            ]
        return tuple(self._errors(root, device, now, uptime) for device in self._counters)

    def _follow(self, topology: Topology) -> None:
        if topology is not self._topology:
            self._topology, self._links, self._counters = topology, None, None

    def _link(self, root: Root, link: Link) -> Link:
        status = attempt(lambda: _current(root, self._topology.function(link.address)))
        key = (link.address, link.model)
        if isinstance(status, LinkStatus):
            best = self._best.get(key, status)
            self._best[key] = LinkStatus(max(best.width, status.width), max(best.speed, status.speed))
        return replace(link, status=status, best=self._best.get(key))

    def _errors(self, root: Root, device: BusErrors, now: float, uptime: float) -> BusErrors:
        folder = self._topology.function(device.address).folder
        corrected, nonfatal, fatal = (_total(root, folder, severity) for severity in _SEVERITIES)
        device = replace(device, corrected=corrected, nonfatal=nonfatal, fatal=fatal)
        if not isinstance(corrected, int):
            return device
        trend = self._corrected[device.address]
        trend.add(now, corrected)
        if trend.watched_for >= 10 * MINUTE:
            return replace(device, corrected_lately=trend.increase(10 * MINUTE))
        # Links often log a burst while they train, so a young boot's average says little.
        return replace(device, high_average=corrected > CORRECTED_PER_MINUTE * max(uptime, HOUR) / MINUTE)


def _find_links(root: Root, topology: Topology) -> list[Link]:
    """Pair each path's functions off from below. The step from a switch's upper port to a lower one is no link."""
    ends: dict[str, str] = {}
    for function in (*topology.gpus.values(), *topology.nics.values()):
        if function.address.endswith(".0") or f"{function.address[:-1]}0" not in topology.nics:  # one link a card
            upwards = function.path[::-1]
            ends |= dict(zip(upwards[::2], upwards[1::2] or ("",), strict=False))
    links = []
    for address, port in sorted(ends.items()):
        limits = [_read_link(root, topology.function(end), "max") for end in (address, port) if end]
        if limits[0]:
            width = min(limit.width for limit in limits if limit)
            speed = min(limit.speed for limit in limits if limit)
            gpus, nics = topology.gpus_behind(address), topology.nics_behind(address)
            model = f"{topology.function(address).model}, x{width} at {speed:g} GT/s, {'GPU' if gpus else 'NIC'}"
            links.append(Link(port, address, model, LinkStatus(width, speed), gpus=gpus, nics=nics))
    return links


def _current(root: Root, function: Function) -> LinkStatus | None:
    """Leave a sleeping device alone, since reading its link would wake it."""
    if sysfs.text(root, f"{function.folder}/power_state").startswith("D3"):
        return None
    return _read_link(root, function, "current")


def _read_link(root: Root, function: Function, which: str) -> LinkStatus | None:
    width = sysfs.number(root, f"{function.folder}/{which}_link_width")
    if width not in _WIDTHS:
        return None
    speed = re.match(r"([0-9]{1,3}(?:\.[0-9])?) GT/s", sysfs.text(root, f"{function.folder}/{which}_link_speed"))
    return LinkStatus(width, float(speed[1]) if speed else 0)


def _total(root: Root, folder: str, severity: str) -> int | Unknown | None:
    def read() -> int | None:
        path = f"{folder}/aer_dev_{severity}"
        text = sysfs.text(root, path)
        total = re.search(rf"^TOTAL_ERR_{_SEVERITIES[severity]} ([0-9]{{1,20}})$", text, re.MULTILINE)
        if text and not total:
            raise UnreadableError(f"{path} has no total")
        return int(total[1]) if total else None

    return attempt(read)


def acs(root: Root, topology: Topology, bus: Pci) -> tuple[AcsPort, ...]:
    """Return the switch ports through which a GPU reaches a peer, unless this host relies on ACS for isolation."""
    if any(gpu.vendor == hardware.NVIDIA and "vfio" in gpu.driver for gpu in bus.others):
        return ()
    ports: dict[str, tuple[str, ...]] = {}
    # NVSwitches carry the traffic between GPUs, but never that to a NIC.
    over_nvlink = bool(bus.switches) or any(gpu.device in hardware.NVLINK5_GPUS for gpu in bus.gpus)
    peers = [*topology.nics.values(), *(() if over_nvlink else topology.gpus.values())]
    for gpu in topology.gpus.values():
        on_grace = len(gpu.path) > 1 and topology.bridges[gpu.path[0]].vendor == hardware.NVIDIA  # it may need ACS
        for peer in () if on_grace else peers:
            if peer is not gpu and len(gpu.path) > 2 and peer.path[:2] == gpu.path[:2]:
                ports.setdefault(gpu.path[-2], (gpu.address,))
                ports.setdefault(peer.path[-2], topology.gpus_beside(peer))
    controls = {address: _acs_control(root, topology.bridges[address]) for address in sorted(ports)}
    found = tuple(
        AcsPort(address, bool(control & _REDIRECTS), ports[address])
        for address, control in controls.items()
        if control is not None
    )
    if found and any(sysfs.number(root, f"{nic.folder}/sriov_numvfs") for nic in topology.nics.values()):
        return ()
    return found


def _acs_control(root: Root, port: Function) -> int | None:
    """Return None without CAP_SYS_ADMIN, since the kernel then shows only the first 64 bytes of the config space."""
    if not root.exists(f"{port.folder}/config"):
        return None
    with root.open(f"{port.folder}/config") as file:
        offset = _EXTENDED_CAPABILITIES
        for _ in range(_MOST_CAPABILITIES):
            header = os.pread(file.fileno(), 8, offset)  # only these bytes, since each is a transaction on the bus
            if len(header) < 8:
                return None
            kind, following = struct.unpack_from("<HH", header)
            if kind == _ACS:
                return int(struct.unpack_from("<H", header, _ACS_CONTROL)[0])
            offset = following >> 4 & 0xFFC
            if offset < _EXTENDED_CAPABILITIES:
                break
    return 0
