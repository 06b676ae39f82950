"""Reads the RDMA adapters and their ports, and remembers what each port has done since this process began to look."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from exporter.frozen import frozen
from exporter.host.facts import Unknown, attempt, maybe
from exporter.host.facts.health import ACTIVE, ETHERNET, Interface, Nic, Port, PortStatus, Rdma
from exporter.host.health import guarded, roce, sysfs
from exporter.host.health.topology import INFINIBAND_CLASSES, MELLANOX, Topology
from exporter.host.health.trend import HOUR, MINUTE, Trend
from exporter.host.root import Root, UnreadableError

CLASS = "/sys/class/infiniband"
# A counter stays at its maximum once it gets there.
_MAXIMA = {
    "link_downed": 255,
    "link_error_recovery": 255,
    "symbol_error": 65535,
    "port_rcv_errors": 65535,
    "port_xmit_discards": 65535,
    "local_link_integrity_errors": 15,
    "excessive_buffer_overrun_errors": 15,
}
# The most that a counter may rise, and in how many seconds. The rates are NVSentinel's.
_LIMITS = {
    "symbol_error": (120, HOUR),
    "local_link_integrity_errors": (0, HOUR),
    "excessive_buffer_overrun_errors": (0, HOUR),
    "link_error_recovery": (5 * 5, 5 * MINUTE),
    "port_rcv_errors": (10 * 300, 5 * MINUTE),
    "port_xmit_discards": (100 * 300, 5 * MINUTE),
}
_TRAFFIC = "port_rcv_packets"
_NO_LID = ("", "0x0", "0xffff")
_MOST_PORTS = 4  # of one device. In switchdev mode it has one more for each virtual function
_IFF_UP = 1
_WHOLE_BOARD = 8


@dataclass
class _History:
    had_link: bool = False
    best_rate: float = 0
    was_active: bool = False
    departures: int = 0  # from the active state
    drops: Trend = field(default_factory=Trend)
    counters: dict[str, Trend] = field(default_factory=lambda: defaultdict(Trend))


@frozen
class _Place:
    """This is what does not change about a port, and where to read the rest."""

    port: Port
    device_folder: str
    status: guarded.Request
    counters: guarded.Request
    is_roce: bool


class Reader:
    def __init__(self) -> None:
        self._histories: dict[tuple[str, int], _History] = defaultdict(_History)  # by address or name, and port
        self._places: tuple[object, list[_Place]] = (None, [])
        self._in_use: dict[str, Nic] = {}  # every adapter that has had a link

    def read(self, root: Root, topology: Topology, now: float, *, virtual: bool) -> Rdma:
        entries = root.entries(CLASS)
        if self._places[0] != (entries, topology):
            places = [place for entry in sorted(entries.items()) for place in _find_ports(root, topology, entry)]
            self._places = ((entries, topology), places)
        places = self._places[1]
        answers = guarded.read(root, [request for place in places for request in (place.status, place.counters)])
        ethernet = any(place.port.layer == ETHERNET for place in places)
        subnets = attempt(lambda: roce.interfaces_with_subnets(root)) if ethernet else frozenset()
        ports = tuple(self._port(root, place, answers, maybe(subnets) or frozenset(), now) for place in places)

        nics = tuple(_nic(root, topology, address) for address in topology.nics)
        linked = {port.address for port in ports if port.had_link}
        self._in_use |= {nic.address: nic for nic in nics if nic.address in linked}
        if virtual:  # a hypervisor takes adapters away and brings them back, and shows no real switches
            return Rdma(nics, ports)
        lost = tuple(nic for address, nic in self._in_use.items() if address not in topology.addresses)
        verbs_missing = not entries and root.exists("/sys/module/mlx5_core") and not root.exists("/sys/module/mlx5_ib")
        return Rdma(nics, ports, lost, _gaps(topology), verbs_missing)

    def _port(
        self,
        root: Root,
        place: _Place,
        answers: Mapping[guarded.Request, guarded.Answer],
        subnets: frozenset[str],
        now: float,
    ) -> Port:
        history = self._histories[place.port.address or place.port.device, place.port.number]
        status = attempt(lambda: _status(place.status.folder, answers[place.status]))
        counters = attempt(lambda: _counters(place.counters.folder, answers[place.counters]))
        network = attempt(lambda: _interface(root, place, subnets))
        interface, ups, downs = (network, 0, None) if isinstance(network, Unknown) else network
        counts = maybe(counters) or {}
        active = isinstance(status, PortStatus) and status.state >= ACTIVE

        has_lid = answers[place.status].values.get("lid", "") not in _NO_LID
        history.had_link |= active or has_lid or bool(ups or counts.get(_TRAFFIC))
        if isinstance(status, PortStatus):
            history.best_rate = max(history.best_rate, status.rate)
            # A RoCE port also goes down whenever its interface is switched off or moved into a pod.
            by_itself = place.port.layer != ETHERNET or (isinstance(interface, Interface) and interface.enabled)
            history.departures += history.was_active and not active and by_itself
            history.was_active = active
        history.drops.add(now, history.departures)
        for name in counts.keys() & _MAXIMA.keys():
            history.counters[name].add(now, counts[name])
        errors = {name: counts[name] for name, most in _MAXIMA.items() if counts.get(name, most) != most}
        # The counter sees the drops between two readings, but sticks at its maximum, and not every port has it.
        # On Ethernet it also counts each time that the interface is switched off, so there the log serves instead.
        drops = [history.drops.recent()]
        if place.port.layer != ETHERNET:
            drops.append(history.counters["link_downed"].recent())
        return replace(
            place.port,
            status=status,
            interface=interface,
            gids=attempt(lambda: roce.gids(root, place.status.folder)) if active and place.is_roce else None,
            errors=counters if isinstance(counters, Unknown) else tuple(errors.items()),
            had_link=history.had_link,
            drops_since_boot=min(downs or 0, counts.get("link_downed", downs or 0)),
            best_rate=history.best_rate,
            drops=max(drops, key=lambda recent: (recent.hour, recent.day)),
            watched=history.drops.watched_for >= HOUR,
            rising=_rising(history) if errors and history.drops.watched_for else None,
        )


def _find_ports(root: Root, topology: Topology, entry: tuple[str, int]) -> list[_Place]:
    """Return no ports for a virtual function, a sub-function, a management function, EFA or a software device."""
    name = entry[0]
    folder = root.resolve(f"{CLASS}/{name}")
    device_folder = root.resolve(f"{folder}/device") if root.exists(f"{folder}/device") else ""
    address = device_folder.rpartition("/")[2]
    if "/virtual/" in folder or (address and address not in topology.nics):
        return []
    nic = topology.nics.get(address)
    board = sysfs.text(root, f"{folder}/board_id") or (nic.model if nic else "")
    is_iwarp = "RNIC" in sysfs.text(root, f"{folder}/node_type")
    numbers = sorted(int(number) for number in root.names(f"{folder}/ports") if re.fullmatch(r"[0-9]{1,5}", number))
    places = []
    for number in numbers[: 1 if name.startswith("mlx5") or len(numbers) > _MOST_PORTS else None]:
        home = f"{folder}/ports/{number}"
        layer = sysfs.text(root, f"{home}/link_layer")
        port = Port(name, number, address, layer, board, topology.gpus_beside(nic) if nic else ())
        status = guarded.Request(entry, home, ("state", "phys_state", *(() if layer == ETHERNET else ("lid",)), "rate"))
        counters = guarded.Request(entry, f"{home}/counters", (*_MAXIMA, _TRAFFIC))
        places.append(_Place(port, device_folder, status, counters, layer == ETHERNET and not is_iwarp))
    return places


def _status(folder: str, answer: guarded.Answer) -> PortStatus:
    if answer.problem:
        raise UnreadableError(answer.problem)
    state = re.match(r"([1-5]): ", answer.values.get("state", ""))
    physical = re.match(r"([0-9]{1,2}): ", answer.values.get("phys_state", ""))
    if not state or not physical:
        raise UnreadableError(f"{folder} does not give the port's state")
    rate = re.match(r"([0-9]{1,5}(?:\.5)?) Gb/sec \(([0-9]{1,2}X ?\w{0,8})\)", answer.values.get("rate", ""))
    if not rate or int(state[1]) < ACTIVE:  # the rate means nothing while the port is down
        return PortStatus(int(state[1]), int(physical[1]))
    return PortStatus(int(state[1]), int(physical[1]), float(rate[1]), rate[2])


def _counters(folder: str, answer: guarded.Answer) -> dict[str, int]:
    """A function that is not allowed to read its counters simply has none."""
    if answer.problem and not answer.refused:
        raise UnreadableError(answer.problem)
    given = {name: text for name, text in answer.values.items() if not text.startswith("N/A")}
    return {name: sysfs.parse_number(text, f"{folder}/{name}") for name, text in given.items()}


def _interface(root: Root, place: _Place, subnets: frozenset[str]) -> tuple[Interface | None, int, int | None]:
    """Return the port's network interface, and how often it has gained and lost its carrier since the boot."""
    entries = root.entries(f"{place.device_folder}/net") if place.device_folder else {}
    for name in sorted(entries, key=entries.__getitem__):  # the port's own was created before any other
        folder = f"{place.device_folder}/net/{name}"
        is_child = re.search(r"\.[0-9a-f]{4}$|pf[0-9]+[vs]f[0-9]+$", name)  # a partition or a representor
        if not is_child and (sysfs.number(root, f"{folder}/dev_port") or 0) == place.port.number - 1:
            enabled = bool((sysfs.number(root, f"{folder}/flags") or 0) & _IFF_UP)
            ups, downs = (sysfs.number(root, f"{folder}/carrier_{way}_count") for way in ("up", "down"))
            return Interface(name, enabled, name in subnets), ups or 0, downs
    return None, 0, None


def _rising(history: _History) -> tuple[tuple[str, int, int], ...]:
    increases = {name: history.counters[name].increase(seconds) for name, (_, seconds) in _LIMITS.items()}
    return tuple(
        (name, increases[name], seconds) for name, (most, seconds) in _LIMITS.items() if increases[name] > most
    )


def _nic(root: Root, topology: Topology, address: str) -> Nic:
    function = topology.nics[address]
    driver = root.link_name(f"{function.folder}/driver")
    override = "" if driver else sysfs.text(root, f"{function.folder}/driver_override")
    reserved = "vfio" in driver or "stub" in driver or override not in ("", "(null)")
    infiniband = function.pci_class in INFINIBAND_CLASSES
    return Nic(address, function.model, driver, topology.gpus_beside(function), infiniband, reserved)


def _gaps(topology: Topology) -> tuple[tuple[str, ...], ...]:
    """On a board with a NIC for each of eight or more GPUs, find the one root port that is a NIC short."""
    if len(topology.gpus) < _WHOLE_BOARD:
        return ()
    gpus = Counter(gpu.path[0] for gpu in topology.gpus.values())
    cards: dict[str, Counter[str]] = defaultdict(Counter)  # by model, and then by root port
    for nic in topology.nics.values():
        if nic.vendor == MELLANOX and nic.address.endswith(".0") and nic.path[0] in gpus:
            cards[nic.model][nic.path[0]] += 1
    replacements = {port for counts in cards.values() if counts.total() == 1 for port in counts}  # of another model
    for counts in cards.values():
        short = gpus - counts
        if short.total() == 1 and counts.total() == gpus.total() - 1 and replacements.isdisjoint(short):
            return (topology.gpus_behind(next(iter(short))),)
    return ()
