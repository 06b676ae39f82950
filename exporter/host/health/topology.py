"""Finds where the GPUs and the RDMA adapters sit on the PCI bus. This is read again only when the bus changes."""

from collections.abc import Mapping
from dataclasses import field

from exporter.frozen import frozen
from exporter.host import hardware
from exporter.host.facts import Pci
from exporter.host.health import guarded, sysfs
from exporter.host.health.sysfs import DEVICES
from exporter.host.root import Root, UnreadableError

MELLANOX, _AMAZON = 0x15B3, 0x1D0F
INFINIBAND_CLASSES = (0x0207, 0x0C06)
_ETHERNET_CLASS = 0x0200
_MANAGEMENT_BOARDS = ("MT_0000001121",)  # for a reader that may not open the VPD


@frozen
class Function:
    address: str
    folder: str  # under /sys/devices
    vendor: int
    pci_class: int
    model: str

    @property
    def path(self) -> tuple[str, ...]:
        """The bridges above it from the root port down, and then itself."""
        return sysfs.addresses_in(self.folder) or (self.address,)


@frozen
class Topology:
    gpus: Mapping[str, Function] = field(default_factory=dict)
    nics: Mapping[str, Function] = field(default_factory=dict)  # neither virtual functions nor management ports
    bridges: Mapping[str, Function] = field(default_factory=dict)  # those above a GPU or a NIC
    addresses: frozenset[str] = frozenset()  # all that is on the bus

    def function(self, address: str) -> Function:
        return self.gpus.get(address) or self.nics.get(address) or self.bridges[address]

    def gpus_behind(self, address: str) -> tuple[str, ...]:
        return tuple(gpu.address for gpu in self.gpus.values() if address in gpu.path)

    def nics_behind(self, address: str) -> tuple[str, ...]:
        return tuple(nic.address for nic in self.nics.values() if address in nic.path)

    def gpus_beside(self, function: Function) -> tuple[str, ...]:
        """Return the GPUs below the nearest bridge that has any. They are those that a NIC serves."""
        return next(filter(None, map(self.gpus_behind, reversed(function.path[:-1]))), ())


class Survey:
    """Reads the topology. It remembers what each adapter's VPD said, since that read is slow and can hang."""

    def __init__(self) -> None:
        self._management: dict[tuple[str, int], bool] = {}

    def read(self, root: Root, bus: Pci, entries: Mapping[str, int]) -> Topology:
        adapters = sorted(entry for entry in entries.items() if _is_adapter(root, entry[0]))
        self._learn_management(root, bus, [entry for entry in adapters if entry not in self._management], entries)
        gpus = {gpu.address: _function(root, gpu.address, entries) for gpu in bus.gpus}
        nics = {entry[0]: _function(root, entry[0], entries) for entry in adapters if not self._management[entry]}
        above = {address for function in (*gpus.values(), *nics.values()) for address in function.path[:-1]}
        bridges = {address: _function(root, address, entries) for address in sorted(above)}
        return Topology(gpus, nics, bridges, frozenset(entries))

    def _learn_management(self, root: Root, bus: Pci, new: list[tuple[str, int]], entries: Mapping[str, int]) -> None:
        """Find the functions through which an HGX B200 or B300 manages its NVSwitches. Their VPD says so."""
        has_nvlink5 = any(gpu.device in hardware.NVLINK5_GPUS for gpu in bus.gpus)
        suspects = [entry for entry in new if has_nvlink5 or f"{entry[0][:-1]}3" in entries]  # they come in fours
        answers = guarded.read(root, [guarded.Request(entry, f"{DEVICES}/{entry[0]}", ("vpd",)) for entry in suspects])
        self._management |= dict.fromkeys(new, False)
        for request, answer in answers.items():
            boards = [sysfs.text(root, path) for path in root.glob(f"{request.folder}/infiniband/*/board_id")]
            by_board = any(board in _MANAGEMENT_BOARDS for board in boards)
            self._management[request.device] = by_board or "SW_MNG" in answer.values.get("vpd", "")


def _is_adapter(root: Root, address: str) -> bool:
    """EFA is left out, since its driver reports a constant state."""
    folder = f"{DEVICES}/{address}"
    pci_class = (sysfs.number(root, f"{folder}/class") or 0) >> 8
    if pci_class not in (_ETHERNET_CLASS, *INFINIBAND_CLASSES) or root.link_name(f"{folder}/physfn"):
        return False
    vendor = sysfs.number(root, f"{folder}/vendor")
    if vendor == _AMAZON:
        return False
    return vendor == MELLANOX or pci_class in INFINIBAND_CLASSES or root.exists(f"{folder}/infiniband")


def _function(root: Root, address: str, entries: Mapping[str, int]) -> Function:
    folder = root.resolve(f"{DEVICES}/{address}")
    vendor, device, pci_class = (sysfs.number(root, f"{folder}/{name}") for name in ("vendor", "device", "class"))
    if vendor is None or device is None or pci_class is None:
        raise UnreadableError(f"{DEVICES}/{address} does not say what it is")
    model = f"{vendor:04x}:{device:04x} class {pci_class >> 8:04x}"
    if vendor != hardware.NVIDIA and {f"{address[:-1]}0", f"{address[:-1]}1"} <= entries.keys():
        model += " with several functions"  # a card with two ports often has the same id as one with one
    return Function(address, folder, vendor, pci_class >> 8, model)
