"""Reads the state of the host's memory, disks and file systems."""

import posixpath
import re

from exporter.host.facts import attempt, maybe
from exporter.host.facts.health import MemoryController, Mount, Nvme
from exporter.host.health import sysfs
from exporter.host.root import MIB, Root, UnreadableError

_EDAC = "/sys/devices/system/edac/mc"
_NVME = "/sys/class/nvme"
_MOUNTS = "/proc/1/mountinfo"  # the host's, whereas /proc/self is the reader's own
_MOUNT = re.compile(
    r"\d+ \d+ (?P<number>\d+:\d+) \S+ (?P<place>\S+) (?P<options>\S+) (?:\S+ )*?"
    r"- (?P<kind>ext[234]|xfs|btrfs) (?P<source>/dev/\S+) (?P<superblock>\S+)"
)
_STOPPED = {"ro", "emergency_ro", "shutdown"}
_NOT_THE_NODES = re.compile(r"/(?:run/)?media/|.*/kubelet/(?:pods|plugins)/")  # a stick, or a workload's own volume


def memory(root: Root) -> tuple[MemoryController, ...]:
    return tuple(_controller(root, name) for name in root.names(_EDAC) if re.fullmatch(r"mc[0-9]+", name))


def _controller(root: Root, name: str) -> MemoryController:
    corrected = attempt(lambda: sysfs.number(root, f"{_EDAC}/{name}/ce_count") or 0)
    uncorrected = attempt(lambda: sysfs.number(root, f"{_EDAC}/{name}/ue_count") or 0)
    dimms = maybe(attempt(lambda: _failed_dimms(root, name))) if maybe(uncorrected) else ()
    return MemoryController(name, corrected, uncorrected, dimms or ())


def _failed_dimms(root: Root, controller: str) -> tuple[str, ...]:
    counts = root.glob(f"{_EDAC}/{controller}/*/dimm_ue_count")
    folders = [posixpath.dirname(path) for path in counts if sysfs.number(root, path)]
    return tuple(sysfs.text(root, f"{folder}/dimm_label") or posixpath.basename(folder) for folder in folders)


def nvme(root: Root) -> tuple[Nvme, ...]:
    """Return the local controllers. One that is reached over a network is the storage's concern."""
    addresses = {name: sysfs.addresses_in(root.resolve(f"{_NVME}/{name}")) for name in root.names(_NVME)}
    return tuple(_disk(root, name, path[-1]) for name, path in addresses.items() if path)


def _disk(root: Root, name: str, address: str) -> Nvme:
    state = attempt(lambda: _state(root, f"{_NVME}/{name}/state"))
    serial = maybe(attempt(lambda: sysfs.text(root, f"{_NVME}/{name}/serial"))) if state != "live" else ""
    return Nvme(name, state, address, serial or "")


def _state(root: Root, path: str) -> str:
    state = sysfs.text(root, path)
    if not re.fullmatch(r"[A-Za-z ()-]{3,30}", state):
        raise UnreadableError(f"{path} holds no state")
    return state


def mounts(root: Root) -> tuple[Mount, ...] | None:
    """Go by each file system's first mount. An error turns the file system read-only, but not the mount."""
    text = root.text(_MOUNTS, 32 * MIB)
    if not text:
        return None
    if " - " not in text:
        raise UnreadableError(f"{_MOUNTS} is not a table of mounts")
    first: dict[str, re.Match[str]] = {}
    for line in text.splitlines():
        if " /dev/" in line and (match := _MOUNT.fullmatch(line)):
            first.setdefault(match["source"], match)
    found = []
    for source, match in first.items():
        if "/loop" not in source and not _NOT_THE_NODES.match(match["place"]):
            device = root.link_name(f"/sys/dev/block/{match['number']}") or root.resolve(source).removeprefix("/dev/")
            stopped = match["options"].startswith("rw") and not _STOPPED.isdisjoint(match["superblock"].split(","))
            device = "" if "/" in device or device == "root" else device
            found.append(Mount(device, source, match["place"], match["kind"], stopped))
    return tuple(found)
