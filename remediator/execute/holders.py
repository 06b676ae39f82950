"""Which processes have a GPU open. Asked of /proc, since nvidia-smi may hang, and lists only compute clients."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from exporter.host import pod_logs
from exporter.host.facts import attempt, maybe
from exporter.host.modules import driver_text
from exporter.host.root import Root, UnreadableError
from exporter.host.system import OPERATOR_DRIVER_ROOT
from remediator.plan.case import Holder
from remediator.plan.nvidia.pause import PAUSED

_DEVICE = re.compile(
    rf"(?:{OPERATOR_DRIVER_ROOT})?/dev/nvidia([0-9]+|ctl|-uvm|-modeset|-nvswitch\w*|-nvlink)( \(deleted\))?"
)
_SHARED = {"ctl", "-uvm"}  # every CUDA program opens these, whichever GPU it uses
# The driver container's daemons, as the kernel shortens their names. Nothing could start them again, and a reset does
# not need them stopped: one lets go of a GPU with its persistence mode, and the driver tells the other of the reset.
_CONTAINER_DAEMONS = ("nvidia-persiste", "nv-fabricmanage")


def find(root: Root, stopped: Sequence[str] = PAUSED, gpus: Sequence[str] = ()) -> tuple[Holder, ...]:
    """Return the processes that have a GPU open, except those of the units that a repair stops by itself.

    Of a process that has only some of `gpus` open, the result also tells which.
    """
    found: list[tuple[Holder, set[str]]] = []
    for directory in root.locate("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):  # it has just ended
            devices = _open_devices(directory / "fd")
            if not devices:
                continue
            holder = _describe(root, directory)
            if holder.unit not in stopped and not _is_container_daemon(root, directory, holder):
                found.append((holder, devices))
    by_minor = _addresses_by_minor(root, gpus) if found else {}
    placed = [replace(holder, gpus=_only_gpus(devices, by_minor)) for holder, devices in found]
    return tuple(sorted(placed, key=lambda holder: holder.pid))


def _open_devices(descriptors: Path) -> set[str]:
    """Return what follows "/dev/nvidia" in the name of each device that is open."""
    devices = set()
    with os.scandir(descriptors) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                if match := _DEVICE.fullmatch(str(Path(entry.path).readlink())):
                    devices.add(match[1])
    return devices


def _only_gpus(devices: set[str], by_minor: Mapping[str, str]) -> tuple[str, ...]:
    """Return nothing for a process that has opened no GPU yet, or a device that is not known to be one of these."""
    specific = devices - _SHARED
    if not specific.issubset(by_minor):
        return ()
    return tuple(sorted(by_minor[minor] for minor in specific))


def _addresses_by_minor(root: Root, gpus: Sequence[str]) -> dict[str, str]:
    """Ask the driver, since the N of /dev/nvidiaN need not follow the order of the bus."""
    found = {}
    with contextlib.suppress(UnreadableError):  # after one has hung, the next would too
        for address in gpus:
            text = driver_text(root, f"/proc/driver/nvidia/gpus/{address}/information")
            if match := re.search(r"^Device Minor:\s+([0-9]+)\s*$", text, re.M):
                found[match[1]] = address
    return found


def _is_container_daemon(root: Root, directory: Path, holder: Holder) -> bool:
    """Any job can take such a name, so the process must also have the driver container's root."""
    try:
        return holder.name in _CONTAINER_DAEMONS and (directory / "root").samefile(root.locate(OPERATOR_DRIVER_ROOT))
    except (OSError, UnreadableError):
        return False


def _pod_name(root: Root, uid: str) -> str:
    """Return a pod's namespace and name, as its log directory has them, or else its UID."""
    pods = maybe(attempt(lambda: pod_logs.pods(root))) or ()
    return next((f"{pod.namespace}/{pod.name}" for pod in pods if pod.directory.endswith(f"_{uid}")), uid)


def _describe(root: Root, directory: Path) -> Holder:
    name = (directory / "comm").read_text(errors="replace").strip()
    groups = (directory / "cgroup").read_text(errors="replace")
    pod = re.search(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4,12}){4})", groups)
    unit = re.search(r"/([\w@.-]+\.(?:service|scope))$", groups, re.M)
    owner = ""
    if pod:
        owner = f"pod {_pod_name(root, pod[1].replace('_', '-'))}"
    elif unit:
        owner = unit[1]
    return Holder(int(directory.name), "".join(c if c.isprintable() else "?" for c in name), owner)
