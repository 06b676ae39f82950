"""Which processes have a GPU open. Asked of /proc, since nvidia-smi may hang, and lists only compute clients."""

import contextlib
import os
import re
from pathlib import Path

from exporter.host.root import Root
from remediator.plan.case import Holder
from remediator.plan.nvidia.pause import PAUSED

_DEVICE = re.compile(r"/dev/nvidia([0-9]+|ctl|-uvm|-modeset|-nvswitch\w*|-nvlink)( \(deleted\))?")


def find(root: Root) -> tuple[Holder, ...]:
    """All but the services that a repair stops by itself."""
    found = []
    for directory in root.locate("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):  # it has just ended
            if _holds(directory / "fd"):
                found.append(_describe(directory))
    return tuple(sorted((holder for holder in found if holder.unit not in PAUSED), key=lambda holder: holder.pid))


def _holds(descriptors: Path) -> bool:
    with os.scandir(descriptors) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                if _DEVICE.fullmatch(str(Path(entry.path).readlink())):
                    return True
    return False


def _describe(directory: Path) -> Holder:
    name = (directory / "comm").read_text(errors="replace").strip()
    groups = (directory / "cgroup").read_text(errors="replace")
    pod = re.search(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4,12}){4})", groups)
    unit = re.search(r"/([\w@.-]+\.(?:service|scope))$", groups, re.M)
    owner = f"pod {pod[1].replace('_', '-')}" if pod else unit[1] if unit else ""
    return Holder(int(directory.name), "".join(c if c.isprintable() else "?" for c in name), owner)
