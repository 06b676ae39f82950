"""Judges the RDMA ports. One that was never in use is no fault, so each check first asks what is normal here."""

from collections.abc import Callable

from exporter.checks.health.findings import Finding, conclude, health, is_ignored, logged, serving
from exporter.checks.verdict import Verdict, counted, skipped
from exporter.host.facts import Facts, known, maybe
from exporter.host.facts.health import (
    ACTIVE,
    DISABLED,
    ETHERNET,
    INFINIBAND,
    LINK_UP,
    POLLING,
    TRAINING,
    Gids,
    Port,
    PortStatus,
    Recent,
)
from exporter.median import median

_ENOUGH_PEERS = 3
_FLAPS_AN_HOUR = 3  # gpud's count
_FLAPS_A_DAY = 5  # that of Azure's health checks
_UNDATED_FLAPS = 10
_STATES = {1: "Down", 2: "Init", 3: "Armed"}
_PHYSICAL = {1: "Sleep", POLLING: "Polling", DISABLED: "Disabled", TRAINING: "Training", LINK_UP: "LinkUp"}
_CABLE = "Check its cable, the transceivers at both ends, and the switch port."


def down(facts: Facts) -> Verdict:
    ports = _ports(facts)
    active = sum(_is_active(port) for port in ports)
    expected, shortage = facts.expected.rdma_ports, None
    if active < expected and all(maybe(port.status) for port in ports):
        others = tuple(f"{_label(port)} is not active" for port in ports if not _is_active(port))
        text = f"{active} of the {expected} expected RDMA ports are active"
        shortage = Finding((), text, "Compare `ibstat` with that of a healthy node.", evidence=others)
    return conclude(facts, ports, lambda port: _down(facts, port), f"{counted(active, 'port')} active", shortage)


def _down(facts: Facts, port: Port) -> Finding | None:
    status = known(port.status)
    if status.state >= ACTIVE:
        return None
    state = f"{_STATES[status.state]}, {_PHYSICAL.get(status.physical, 'recovering')}"
    if port.layer == INFINIBAND and status.physical == LINK_UP:
        text = f"has a link but is not active ({state}): no subnet manager has configured it"
        fix = "Check the fabric's subnet manager with `sminfo`, and that it admits this port."
        return _finding(port, text, fix, warning=not port.had_link and not port.gpus)
    if port.layer == ETHERNET:
        interface = known(port.interface)
        if interface is None:  # a pod has it, and may switch it on and off
            return None
        if not interface.enabled:
            odd = port.had_link and _is_odd_one_out(facts, port, lambda peer: _is_active(peer) and bool(peer.interface))
            fix = f"Find what took it down, and run `ip link set {interface.name} up`."
            return _finding(port, "is down, since its interface is switched off", fix) if odd else None
    cable = logged(facts, "cable_error", "cable_unplugged", device=port.address)
    has_cable = status.physical in (POLLING, TRAINING) and not cable
    has_bad_cable = any(line.kind == "cable_error" for line in cable)
    if port.had_link or ((has_cable or has_bad_cable) and _is_odd_one_out(facts, port, _is_active)):
        return _finding(port, f"is down ({state})", _CABLE, *(line.quote for line in cable))
    return None


def slow(facts: Facts) -> Verdict:
    ports = _ports(facts)
    rate, wanted, shortage = facts.expected.rdma_rate, facts.expected.rdma_ports or 1, None
    active = [port for port in ports if _rate(port)]
    fast = [port for port in active if _rate(port) >= rate]
    if len(fast) < wanted <= len(active):  # with fewer active ports, it is rdma_port_down that fails
        slower = tuple(f"{_label(port)} runs at {_rate(port):g} Gb/s" for port in active if port not in fast)
        text = f"{len(fast)} of {counted(wanted, 'RDMA port')} reach the expected {rate} Gb/s"
        shortage = Finding((), text, "Compare `ibstat` with that of a healthy node.", evidence=slower)
    return conclude(facts, ports, lambda port: _slow(facts, port), "no port is slower than its peers", shortage)


def _slow(facts: Facts, port: Port) -> Finding | None:
    status = known(port.status)
    if not status.rate:
        return None
    peers = [peer for peer in _peers(facts, port) if _rate(peer)]
    faster = [peer for peer in peers if _rate(peer) > status.rate]
    outvoted = len(faster) >= _ENOUGH_PEERS and 2 * len(faster) > len(peers) and not _is_spare(facts, port, faster)
    fell_back = port.layer == INFINIBAND and status.lanes.endswith("SDR")  # what a link does when training fails
    if outvoted or (fell_back and faster):
        usual = f"its peers run at {median(map(_rate, faster)):g}"
    elif status.rate < port.best_rate:
        usual = f"it ran at {port.best_rate:g} before"
    else:
        return None
    return _finding(port, f"is slow: its rate is {status.rate:g} Gb/s ({status.lanes}), and {usual}", _CABLE)


def flapping(facts: Facts) -> Verdict:
    return conclude(facts, _ports(facts), lambda port: _flapping(facts, port), "no port keeps losing its link")


def _flapping(facts: Facts, port: Port) -> Finding | None:
    # An unused port logs "Link down" whenever its interface is switched on.
    lines = logged(facts, "link_down", "cable_unplugged", device=port.address) if port.had_link else []
    quotes = [line.quote for line in lines]
    for drops in (port.drops, *(line.recent for line in lines)):  # several may tell of the same drop
        if often := _too_often(drops):
            return _finding(port, f"is flapping: it lost its link {often}", _CABLE, *quotes)
    known(port.status)
    if port.watched or any(not line.at_boot for line in lines) or port.drops_since_boot < _UNDATED_FLAPS:
        return None
    peers = [peer.drops_since_boot for peer in _peers(facts, port) if peer.had_link]
    if len(peers) >= _ENOUGH_PEERS and port.drops_since_boot >= _UNDATED_FLAPS * max(1, median(peers)):
        text = f"may be flapping: it has lost its link {port.drops_since_boot} times since the boot, unlike its peers"
        return _finding(port, text, _CABLE, warning=True)
    return None


def _too_often(drops: Recent) -> str:
    if drops.hour >= _FLAPS_AN_HOUR:
        return f"{drops.hour} times in the past hour"
    if drops.day >= _FLAPS_A_DAY and drops.six_hours:
        return f"{drops.day} times in the past day"
    return ""


def link_errors(facts: Facts) -> Verdict:
    ports = _ports(facts)
    verdict = conclude(facts, ports, _link_errors, "no port's error counters rise fast")
    if all(port.rising is None for port in ports) and verdict.status == "pass":
        return skipped("it takes two readings to tell new errors from old ones, which the running exporter has")
    return verdict


def _link_errors(port: Port) -> Finding | None:
    known(port.errors)
    if not port.rising:
        return None
    rises = " and ".join(f"{name} rose by {step} within {time // 60} minutes" for name, step, time in port.rising)
    return _finding(port, f"has link errors: {rises}", f"Clean and reseat its cable. {_CABLE}")


def gid_missing(facts: Facts) -> Verdict:
    ports = [port for port in _ports(facts) if port.gids]
    if not ports:
        return skipped("no RoCE port is active")
    return conclude(facts, ports, lambda port: _gid_missing(facts, port), "each RoCE port in use has its GID")


def _gid_missing(facts: Facts, port: Port) -> Finding | None:
    gids, interface = known(port.gids), known(port.interface)
    if gids is None or interface is None:
        return None
    if gids.routable is None:
        has_address = interface.has_subnet and gids.supports_v2
        if has_address or _is_odd_one_out(facts, port, lambda peer: _gid_index(peer) is not None):
            fix = f"Check `ip address show {interface.name}` and `show_gids`, and give the interface its address again."
            return _finding(port, "is missing the RoCE v2 GID of an IP address, so it cannot reach its peers", fix)
        return None
    usual = {_gid_index(peer) for peer in _peers(facts, port)} - {None}
    index = usual.pop() if len(usual) == 1 else None
    moved = index is not None and index < gids.routable and index not in gids.used
    if moved and _is_odd_one_out(facts, port, lambda peer: _gid_index(peer) == index):
        text = f"has its RoCE v2 GID at index {gids.routable}; it is missing at index {index}, where its peers have it"
        fix = f"Unset NCCL_IB_GID_INDEX, or take {interface.name} down and up while no job uses it."
        return _finding(port, text, fix, warning=True)
    return None


def _ports(facts: Facts) -> list[Port]:
    return [port for port in known(health(facts).rdma).ports if not is_ignored(facts, _names(port))]


def _peers(facts: Facts, port: Port) -> list[Port]:
    return [peer for peer in _ports(facts) if peer is not port and (peer.board, peer.layer) == (port.board, port.layer)]


def _is_odd_one_out(facts: Facts, port: Port, is_well: Callable[[Port], bool]) -> bool:
    """Return whether every other port in its position is well, and the node would be a port short without it."""
    position = (port.address[-1:], port.number)  # the second port of a card is often left unused
    peers = [peer for peer in _peers(facts, port) if (peer.address[-1:], peer.number) == position]
    well = list(filter(is_well, peers))
    needed = [peer for peer in peers if peer not in well and not _is_spare(facts, peer, well)]
    return len(well) >= _ENOUGH_PEERS and not needed and not _is_spare(facts, port, well)


def _is_spare(facts: Facts, port: Port, others: list[Port]) -> bool:
    """Return whether the GPUs have a port each without this one, which then probably serves another network."""
    if port.gpus:
        return sum(not set(port.gpus).isdisjoint(other.gpus) for other in others) >= len(port.gpus)
    return len(others) >= len(known(facts.pci).gpus) or any(other.gpus for other in others)


def _is_active(port: Port) -> bool:
    return isinstance(port.status, PortStatus) and port.status.state >= ACTIVE


def _rate(port: Port) -> float:
    return port.status.rate if isinstance(port.status, PortStatus) else 0


def _gid_index(port: Port) -> int | None:
    return port.gids.routable if isinstance(port.gids, Gids) else None


def _names(port: Port) -> tuple[str, ...]:
    interface = maybe(port.interface)
    return tuple(filter(None, (port.device, port.address, interface.name if interface else "")))


def _label(port: Port) -> str:
    name, *others = _names(port)
    return f"{name} port {port.number}" + (f" ({', '.join(others)})" if others else "")


def _finding(port: Port, text: str, fix: str, *evidence: str, warning: bool = False) -> Finding:
    return Finding(_names(port), f"{_label(port)}{serving(port.gpus)} {text}", fix, port.gpus, evidence, warning)
