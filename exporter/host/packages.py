"""Installed packages, read from the package manager's own files, and whether it is at work right now."""

import fcntl
import os
import re
import struct
import time
from collections.abc import Iterator
from dataclasses import replace

from exporter.host import rpmdb, vendors, versions
from exporter.host.facts import Package, Packages
from exporter.host.root import MIB, Root, UnreadableError

_STATUS = "/var/lib/dpkg/status"
_UPDATES = "/var/lib/dpkg/updates"
_LOCKS = (
    "/var/lib/dpkg/lock-frontend",
    "/var/lib/dpkg/lock",
    *(f"{directory}/.rpm.lock" for directory in rpmdb.DIRECTORIES),
)
_BUSY_SECONDS = 3600
_RELEVANT = re.compile(
    r"nvidia|^libcuda|^cuda-(drivers|keyring)|nvlsm|ibumad|^infiniband-diags$|^dkms$|containerd|^runc$|^rke2|^k3s"
    r"|^linux-(image|headers|modules)|^kernel(-|$)|^(docker|docker-ce|docker\.io|moby-engine|podman|cri-o)$"
)
_UNFINISHED = ("half-installed", "unpacked", "half-configured")
_PRESENT = ("installed", "triggers-awaited", "triggers-pending", *_UNFINISHED)
# The first that is installed names the toolkit's version.
_TOOLKIT = (
    "nvidia-container-toolkit-base",
    "nvidia-container-toolkit",
    "libnvidia-container-tools",
    "libnvidia-container1",
)


def read(root: Root) -> Packages:
    total, dpkg = root.parsed(_STATUS, _parse_status) or (0, None)
    if dpkg and (total or not rpmdb.find(root)):  # an RPM system can carry an empty dpkg
        return replace(dpkg, interrupted=any(name.isdigit() for name in root.names(_UPDATES)))
    if database := rpmdb.find(root):
        return Packages("rpm", root.parsed(database, _parse_rpm) or ())
    return Packages()


def toolkit_packages(packages: Packages) -> list[Package]:
    by_name = {package.name: package for package in packages.installed}
    return [by_name[name] for name in _TOOLKIT if name in by_name]


def is_busy(root: Root) -> bool:
    """Whether a package manager holds its lock. One that has changed nothing for an hour no longer excuses a fault."""
    try:
        if not any(_is_locked(root, path) for path in _LOCKS):
            return False
        changes = [root.stat(path) for path in (_STATUS, _UPDATES, *_LOCKS, rpmdb.find(root) or _STATUS)]
    except UnreadableError:
        return False
    return any(time.time() - change.st_mtime < _BUSY_SECONDS for change in changes if change)


def _is_locked(root: Root, path: str) -> bool:
    lock = root.stat(path)
    if lock is None:
        return False
    try:
        with root.open(path) as file:  # F_OFD_GETLK only asks; it takes no lock
            answer = fcntl.fcntl(file, fcntl.F_OFD_GETLK, struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, 0, 0, 0))
        return bool(struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK)
    except UnreadableError:  # only root may open dpkg's locks
        return f" {os.major(lock.st_dev):02x}:{os.minor(lock.st_dev):02x}:{lock.st_ino} " in root.text("/proc/locks")


def _parse_status(root: Root, path: str) -> tuple[int, Packages]:
    """How many packages dpkg knows, and those that matter."""
    total = 0
    installed: dict[str, Package] = {}
    broken, removed = [], []
    archives = [archive for stack in vendors.stacks() for archive in (stack.dkms, stack.tools) if archive]
    listed = {name for archive in archives for name in archive.packages}
    for stanza in _stanzas(root, path):
        total += 1
        status = stanza.get("status", "").split()
        if "package" not in stanza or len(status) != 3:
            raise UnreadableError(f"{path} is damaged: entry {total} lacks its name or its status")
        want, flag, state = status
        name, version = stanza["package"], stanza.get("version", "")
        unfinished = state in _UNFINISHED or flag == "reinstreq"
        relevant = name in listed or _RELEVANT.search(name)
        if not unfinished and not relevant:
            continue
        upstream = re.sub(r"^\d+:|-[^-]*$", "", version)
        package = Package(name, upstream, version, state, held=want == "hold")
        if unfinished:
            broken.append(package)
        if state in _PRESENT and relevant and stanza.get("architecture") not in ("i386", "armhf"):
            installed[name] = package
        if state == "config-files" and relevant:
            removed.append(name)
    return total, Packages("dpkg", tuple(installed.values()), tuple(broken), removed=tuple(removed))


def _stanzas(root: Root, path: str) -> Iterator[dict[str, str]]:
    stanza: dict[str, str] = {}
    for line in root.lines(path, 64 * MIB):
        if line[:1] in b" \t" and line.strip():
            continue
        name, colon, value = line.decode("utf-8", "replace").lstrip("\ufeff").partition(":")
        if colon:
            stanza[name.lower()] = value.strip()
        elif name.strip():
            raise UnreadableError(f"{path} is damaged: it holds a line that is no field")
        if len(stanza) > 1000:
            raise UnreadableError(f"{path} is damaged: an entry does not end")
        if not colon and stanza:
            yield stanza
            stanza = {}
    if stanza:
        yield stanza


def _parse_rpm(root: Root, path: str) -> tuple[Package, ...]:
    found = [
        Package(rpm.name, rpm.version, f"{f'{rpm.epoch}:' if rpm.epoch else ''}{rpm.version}-{rpm.release}")
        for rpm in rpmdb.read(root, path)
        if _RELEVANT.search(rpm.name) and rpm.arch != "i686"
    ]
    return tuple(sorted(found, key=lambda package: (package.name, versions.sort_key(package.full_version))))
