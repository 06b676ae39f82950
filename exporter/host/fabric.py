"""Whether this board needs Fabric Manager, and what it has of it."""

import re
from dataclasses import replace

from exporter.host import hardware, owners, services, versions
from exporter.host import packages as package_lists
from exporter.host.facts import Fabric, Packages, Pci, Service, Unknown, attempt, known, maybe
from exporter.host.root import Root
from exporter.host.system import program

_UNIT = "nvidia-fabricmanager.service"
_PROGRAM = "nv-fabricmanager"
_PID_FILE = "/run/nvidia-fabricmanager/nv-fabricmanager.pid"
_LOG = "/var/log/fabricmanager.log"
PACKAGE = re.compile(r"nvidia-fabric-?manager(-\d+)?(-server)?")
_LOGGED_VERSION = re.compile(rb"(?:Fabric Manager|driver interface) version:? ([0-9]{3,4}(?:\.[0-9]+){1,2})")
_WHOLE_BOARD = 8


def read(root: Root, pci: Pci, packages: Packages | Unknown, *, virtual: bool, driver_root: str = "") -> Fabric | None:
    nvlink5 = sum(gpu.device in hardware.NVLINK5_GPUS for gpu in pci.gpus)
    if virtual and nvlink5 < _WHOLE_BOARD:  # a guest with part of a board: the hypervisor runs the fabric
        nvlink5 = 0
    if not nvlink5 and not pci.switches:
        return None
    home = root
    service = services.read(root, _UNIT)
    if driver_root and not service.running:  # the driver container brings Fabric Manager, and starts it itself
        home = owners.inside(root, driver_root)
        packages = attempt(lambda: package_lists.read(home))
        service = Service(_UNIT, None)
    binary = program(home, _PROGRAM)
    if binary and not service.running and (process := _has_process(root)) is not None:
        service = replace(service, running=process)
    return Fabric(
        board="nvlink5" if nvlink5 else "nvswitch",
        service=service,
        binary=binary,
        version=attempt(lambda: _version(root, home, binary, packages)) if binary else "",
        nvlsm=home.exists("/opt/nvidia/nvlsm/sbin/nvlsm") or bool(program(home, "nvlsm")),
        ib_umad=bool(root.first("/sys/module/ib_umad", "/sys/class/infiniband_mad")),
    )


def _has_process(root: Root) -> bool | None:
    """Its PID file spares a walk over every process."""
    pid = maybe(attempt(lambda: root.text(_PID_FILE))) or ""
    if pid.isdecimal() and maybe(attempt(lambda: root.text(f"/proc/{pid}/comm"))) == _PROGRAM[:15]:
        return True
    return services.has_process(root, _PROGRAM)


def _version(root: Root, home: Root, binary: str, packages: Packages | Unknown) -> str:
    """From its package. One unpacked from an archive has only its log, if that is about this binary.

    Real packages conflict with each other. So of several, the older are transitional ones that pull in the newest.
    """
    listed = maybe(packages)
    installed = listed.installed if listed else ()
    if found := [package.version for package in installed if PACKAGE.fullmatch(package.name)]:
        return max(found, key=versions.sort_key)
    unpacked = home.stat(binary)
    for place in (home, root):  # the GPU Operator gives its driver container the host's /var/log
        log = place.stat(_LOG)
        if log and unpacked and log.st_mtime >= unpacked.st_ctime and (version := place.parsed(_LOG, _last_logged)):
            return version
    known(packages)
    return ""


def _last_logged(root: Root, path: str) -> str:
    with root.open(path) as file:
        file.seek(max(0, file.seek(0, 2) - 65536))
        found: list[bytes] = _LOGGED_VERSION.findall(file.read(65536))
    return found[-1].decode() if found else ""
