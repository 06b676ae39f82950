"""The network, PCIe bus, memory, disks and BMC of the simulated node, and one fault for each of their checks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from exporter.host.facts import Facts, LoadedModule, known
from exporter.host.facts import health as h

Fault = Callable[[Facts], Facts]

_GEN5 = h.LinkStatus(16, 32)
_NDR = h.PortStatus(rate=400, lanes="4X NDR")
_COUNTERS = (("link_downed", 0), ("symbol_error", 0), ("port_rcv_errors", 0))


def healthy(gpus: tuple[str, ...]) -> h.Health:
    """Give each GPU an InfiniBand NIC on the next bus, and the node one RoCE port for its storage."""
    nics = [h.Nic(_on_bus(gpu, 1), "ConnectX-7", "mlx5_core", (gpu,), infiniband=True) for gpu in gpus]
    ports = [
        h.Port(f"mlx5_{index}", 1, nic.address, gpus=nic.gpus, status=_NDR, errors=_COUNTERS, had_link=True, rising=())
        for index, nic in enumerate(nics)
    ]
    storage = h.Port(
        f"mlx5_{len(ports)}",
        address="0000:0c:00.0",
        layer=h.ETHERNET,
        status=h.PortStatus(rate=100, lanes="2X HDR"),
        interface=h.Interface("enp12s0np0", has_subnet=True),
        gids=h.Gids(3, (0, 1, 2, 3), supports_v2=True),
    )
    links = [h.Link(_on_bus(gpu, -1), gpu, "GPU", _GEN5, _GEN5, gpus=(gpu,)) for gpu in gpus]
    fans = [h.Sensor(f"FAN{number}", "fan") for number in range(1, 5)]
    supplies = [h.Sensor(f"PSU{number} Status", "power_supply") for number in range(1, 5)]
    return h.Health(
        rdma=h.Rdma(tuple(nics), (*ports, storage)),
        links=tuple(links),
        bus_errors=tuple(h.BusErrors(gpu, 0, 0, 0, gpus=(gpu,)) for gpu in gpus),
        acs=tuple(h.AcsPort(link.port, redirects=False, gpus=link.gpus) for link in links),
        memory=(h.MemoryController("mc0"), h.MemoryController("mc1")),
        taint=0,
        nvme=(h.Nvme("nvme0", address="0000:0d:00.0"),),
        mounts=(h.Mount("nvme0n1p1", "/dev/nvme0n1p1", "/scratch", "ext4"),),
        log=(),
        sensors=(*fans, *supplies),
    )


def _on_bus(address: str, step: int) -> str:
    return f"0000:{int(address[5:7], 16) + step:02x}:00.0"


def _with(parent: Any, part: str, index: int, **fields: object) -> Any:
    """Return `parent` with these fields changed in one item of its tuple `part`."""
    items = list(getattr(parent, part))
    items[index] = replace(items[index], **fields)
    return replace(parent, **{part: tuple(items)})


def _one(part: str, index: int, **fields: object) -> Fault:
    def fault(facts: Facts) -> Facts:
        health = known(facts.health)
        if part in ("ports", "nics"):
            return replace(facts, health=replace(health, rdma=_with(health.rdma, part, index, **fields)))
        return replace(facts, health=_with(health, part, index, **fields))

    return fault


def _logs(kind: str, quote: str, device: str = "") -> Fault:
    def fault(facts: Facts) -> Facts:
        health, line = known(facts.health), h.Logged(kind, device, quote, recent=h.Recent(1, 1, 1, 1))
        return replace(facts, health=replace(health, log=(*(known(health.log) or ()), line)))

    return fault


def _expecting_gpudirect(fault: Fault) -> Fault:
    return lambda facts: replace(fault(facts), expected=replace(facts.expected, gpudirect=True))


def _proprietary(facts: Facts) -> Facts:
    loaded = known(facts.loaded)
    return replace(facts, loaded=loaded and LoadedModule(loaded.version, "proprietary"))


_NIC = "0000:9b:00.0"
FAULTS: dict[str, Fault] = {
    "rdma_port_down": _one("ports", 0, status=h.PortStatus(h.DOWN, h.POLLING)),
    "rdma_port_slow": _one("ports", 1, status=h.PortStatus(rate=200, lanes="2X NDR")),
    "rdma_port_flapping": _one("ports", 2, drops=h.Recent(1, 4, 4, 4)),
    "rdma_link_errors": _one("ports", 3, errors=(("symbol_error", 950),), rising=(("symbol_error", 950, 3600),)),
    "rdma_nic_missing": _one("nics", 5, driver=""),
    "rdma_nic_failed": _logs("nic_fatal", f"mlx5_core {_NIC}: device's health compromised - reached miss count", _NIC),
    "roce_gid_missing": _one("ports", -1, gids=h.Gids(None, (0, 1), supports_v2=True)),
    "pcie_link_degraded": _one("links", 5, status=h.LinkStatus(8, 32)),
    "pcie_fatal_errors": _one("bus_errors", 6, fatal=1),
    "pcie_corrected_errors": _one("bus_errors", 1, corrected=52000, corrected_lately=4100),
    "peermem_not_loaded": _expecting_gpudirect(_proprietary),
    "pcie_acs_enabled": _expecting_gpudirect(_one("acs", 0, redirects=True)),
    "memory_errors": _one("memory", 1, uncorrected=1, failed_dimms=("CPU1_DIMM_B2",)),
    "machine_check": _logs("machine_check", "[Hardware Error]: Uncorrected, software containable error."),
    "nvme_dead": _one("nvme", 0, state="dead"),
    "filesystem_read_only": _one("mounts", 0, stopped=True),
    "kernel_lockup": _logs("lockup", "watchdog: BUG: soft lockup - CPU#12 stuck for 26s! [python3:4242]"),
    "kernel_oops": _logs("oops", "BUG: kernel NULL pointer dereference, address: 0000000000000008"),
    "fan_failed": _one("sensors", 2, state="failed", reading="0 RPM"),
    "power_supply_failed": _one("sensors", 5, state="failed", reading="Presence detected, Failure detected"),
}
