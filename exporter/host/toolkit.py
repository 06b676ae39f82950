"""The container runtimes on a node, NVIDIA's toolkit for them, and the device numbers that containers depend on."""

import os
import re
import stat

from exporter.host.facts import DeviceNumber, Packages, Toolkit, Unknown
from exporter.host.root import Root, UnreadableError
from exporter.host.system import program
from exporter.host.toml import parse_toml, table

_CONFIG = "/etc/nvidia-container-runtime/config.toml"
_RUNTIMES = {
    "containerd": "containerd",
    "k3s": "k3s",
    "rke2": "rke2",
    "docker": "dockerd",
    "crio": "crio",
    "podman": "podman",
}
# The name in /proc/devices and the minor number of each device that a compute container is given.
_DEVICES = {
    "/dev/nvidiactl": ("nvidia", 255),
    "/dev/nvidia-modeset": ("nvidia", 254),
    "/dev/nvidia-uvm": ("nvidia-uvm", 0),
    "/dev/nvidia-uvm-tools": ("nvidia-uvm", 1),
}
_NUMBERED = {"/dev/nvidia": "nvidia", "/dev/nvidia-caps/nvidia-cap": "nvidia-caps"}


def runtimes(root: Root, packages: Packages | None) -> tuple[str, ...]:
    elsewhere = {"rke2": "/opt/rke2/bin/rke2"}
    if not (packages and {"containerd", "containerd.io"} & set(packages.removed)):  # apt leaves the config behind
        elsewhere["containerd"] = "/etc/containerd/config.toml"
    return tuple(
        name
        for name, binary in _RUNTIMES.items()
        if program(root, binary)
        or root.exists(f"/var/lib/rancher/{name}/agent/etc/containerd")
        or (name in elsewhere and root.exists(elsewhere[name]))
    )


def read(root: Root) -> Toolkit:
    mode: str | Unknown
    try:
        mode = str(table(root.parsed(_CONFIG, parse_toml), "nvidia-container-runtime").get("mode", "auto"))
    except UnreadableError as error:
        mode = Unknown(str(error))
    return Toolkit(program(root, "nvidia-ctk"), program(root, "nvidia-container-runtime"), mode)


def character_majors(root: Root) -> dict[str, int]:
    section = root.text("/proc/devices").partition("Block devices")[0]
    majors = {name: int(major) for major, name in re.findall(r"^ *([0-9]{1,4}) (nvidia\S*)$", section, re.M)}
    return {"nvidia": majors["nvidia-frontend"], **majors} if "nvidia-frontend" in majors else majors


def device_number(root: Root, path: str, majors: dict[str, int]) -> DeviceNumber | None:
    """The number that the kernel serves a device under. /proc/devices outranks a node left from an earlier load."""
    stem = path.rstrip("0123456789")
    name, minor = _DEVICES.get(path, ("", 0))
    if stem in _NUMBERED and 0 < len(path) - len(stem) < 8:
        name, minor = _NUMBERED[stem], int(path[len(stem) :])
    if name in majors:
        return DeviceNumber(path, majors[name], minor)
    node = root.stat(path)
    if node and stat.S_ISCHR(node.st_mode):
        return DeviceNumber(path, os.major(node.st_rdev), os.minor(node.st_rdev))
    return None
