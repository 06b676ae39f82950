"""Marks: "this GPU was repaired after this point of this boot's log".

The log is replayed at every start, so without a mark an old Xid would fail the node again after a good reset. The
remediator writes the file and the exporter reads it.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict

from exporter.frozen import frozen

MARKS_PATH = "/var/lib/nvidia-gpu-remediator/xid-marks.json"
# The host pod's `ack` writes here, because only the top of its mount of the node is read-only. A mark is for one boot.
POD_MARKS_PATH = "/run/nvidia-gpu-remediator/xid-marks.json"


@frozen
class Mark:
    boot_id: str
    pci: str
    position: int  # `LogState.position`: the kernel's own timestamp, which every way of reading the log shares


def gpu_address(pci: str) -> str:
    """`0000:3b:00`, as an Xid line has it, from the spelling of sysfs or nvidia-smi."""
    match = _ADDRESS.fullmatch(pci.strip().lower())
    if not match:
        raise ValueError(f"{pci[:40]!r} is not a PCI address such as 0000:3b:00.0")
    return f"{int(match[1], 16):04x}:{match[2]}"


def parse_marks(text: str, path: str = MARKS_PATH) -> tuple[Mark, ...]:
    try:
        document = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("version") != _VERSION:
        raise ValueError(f"{path} is not of version {_VERSION}; upgrade the exporter to match the remediator")
    if not isinstance(document.get("marks"), list):
        raise ValueError(f"{path} has no list of marks")
    return tuple(_mark(entry, path) for entry in document["marks"])


def serialise_marks(marks: Iterable[Mark]) -> str:
    """Only the latest mark of each GPU and boot is kept, since it covers the earlier ones."""
    latest: dict[tuple[str, str], int] = {}
    for mark in marks:
        key = mark.boot_id, gpu_address(mark.pci)
        latest[key] = max(mark.position, latest.get(key, 0))
    entries = [asdict(Mark(*key, position)) for key, position in sorted(latest.items())]
    return json.dumps({"version": _VERSION, "marks": entries}, indent=2) + "\n"


_VERSION = 1
_ADDRESS = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}:[0-9a-f]{2})(?:\.[0-7])?")


def _mark(entry: object, path: str) -> Mark:
    match entry:
        case {"boot_id": str(boot_id), "pci": str(pci), "position": int(position)} if _ADDRESS.fullmatch(pci.lower()):
            return Mark(boot_id, gpu_address(pci), position)
    raise ValueError(f"{path} has a mark that lacks a boot_id, a PCI address or a whole-number position")
