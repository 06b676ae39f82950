"""The GPUs and NVSwitches on the PCI bus, which sysfs lists whatever state the driver is in."""

from dataclasses import replace
from operator import attrgetter

from exporter.host import hardware, vendors
from exporter.host.facts import Pci, PciDevice
from exporter.host.root import Root, UnreadableError

_DEVICES = "/sys/bus/pci/devices"
_BRIDGE = 0x0680
_PASSTHROUGH = ("vfio", "pci-stub", "pciback", "gim")  # gim shares an AMD GPU out among guests
_INTEGRATED = (0x2B00, 0x2E12)  # Thor and GB10 have no memory of their own, and so no window onto it
_BARS = 6
_WIDE, _UNSET = 0x100000, 0x20000000  # the kernel's IORESOURCE_MEM_64 and IORESOURCE_UNSET


def read(root: Root) -> Pci:
    if not root.exists("/sys"):
        raise UnreadableError(f"{root.path} has no /sys, so it is not the root of a running host")
    groups: dict[str, list[PciDevice]] = {"gpus": [], "switches": [], "retired": [], "others": [], "unwatched": []}
    for found in _accelerators(root):
        device = replace(found, driver=root.link_name(f"{_DEVICES}/{found.address}/driver"))
        if group := _group(device, device.driver or _reserved_for(root, device.address)):
            groups[group].append(device)
    gpus, switches, retired, others, unwatched = map(tuple, groups.values())
    bindings = root.exists("/sys/bus/pci/drivers") or any(gpu.driver for gpu in gpus + unwatched)
    wanted = {vendors.of(gpu).stack(gpu.device).module for gpu in unwatched}
    modules = tuple(name for name in sorted(wanted) if root.exists(f"/sys/module/{name}"))
    return Pci(gpus, switches, retired, others, bindings, unwatched, modules)


def unassigned_bars(root: Root, bus: Pci) -> tuple[tuple[str, int], ...]:
    """Return each GPU that has no driver and lacks an address for a memory region, with that BAR's number."""
    found = []
    for gpu in bus.gpus:
        if not gpu.driver and gpu.device not in _INTEGRATED:
            bar = _first_unassigned(root, f"{_DEVICES}/{gpu.address}/resource")
            if bar is not None:
                found.append((gpu.address, bar))
    return tuple(found)


def _first_unassigned(root: Root, path: str) -> int | None:
    """Look at the GPU's registers and its memory window. A 64-bit BAR takes two of the file's rows."""
    try:
        rows = [(int(start, 16), int(flags, 16)) for start, _, flags in map(str.split, root.text(path).splitlines())]
    except ValueError:
        raise UnreadableError(f"{path} is not a table of three numbers") from None
    if len(rows) < _BARS:
        return None
    bar = 0
    for _ in range(2):
        start, flags = rows[bar]
        if not start or flags & _UNSET:
            return bar
        bar += 2 if flags & _WIDE else 1
    return None


def _accelerators(root: Root) -> list[PciDevice]:
    """A server has hundreds of functions. What one is cannot change while its entry stays; its driver can."""
    earlier: dict[tuple[str, int], PciDevice | None] = root.remember(_DEVICES, None, dict)
    entries = root.entries(_DEVICES).items()
    for entry in earlier.keys() - entries:
        del earlier[entry]
    for entry in sorted(entries - earlier.keys()):
        earlier[entry] = _identify(root, entry[0])
    return sorted(filter(None, earlier.values()), key=attrgetter("address"))


def _identify(root: Root, address: str) -> PciDevice | None:
    def number(name: str, default: str = "") -> int:
        try:
            return int(root.text(f"{_DEVICES}/{address}/{name}") or default, 16)
        except ValueError:
            raise UnreadableError(f"{_DEVICES}/{address}/{name} holds no number") from None

    pci_class = number("class") >> 8
    if pci_class not in (*vendors.GPU_CLASSES, _BRIDGE):
        return None
    if root.link_name(f"{_DEVICES}/{address}/physfn"):  # a virtual function is a slice of a GPU already listed
        return None
    return PciDevice(address, number("vendor"), number("device"), pci_class, number("subsystem_device", "0"))


def _reserved_for(root: Root, address: str) -> str:
    """A device on its way to a guest has no driver for a while, and no reboot should bring it back."""
    return root.text(f"{_DEVICES}/{address}/driver_override")


def _group(device: PciDevice, holder: str) -> str:
    ours = not any(name in holder for name in _PASSTHROUGH)
    nvidia = ours and device.vendor == hardware.NVIDIA
    if device.pci_class == _BRIDGE:
        return "switches" if nvidia and device.device in hardware.NVSWITCHES else ""
    if ours and any(vendor.counts(device) for vendor in vendors.VENDORS):
        return "gpus" if vendors.of(device).watched else "unwatched"
    if nvidia and device.pci_class == vendors.THREE_D:  # Kepler or older
        return "gpus" if device.driver == "nvidia" else "retired"
    return "others"
