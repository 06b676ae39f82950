"""The container runtimes on a node, NVIDIA's toolkit for them, and the device numbers that containers depend on."""

import os
import re
import stat

from exporter.host import hooked_containers, paths, toolkit_config
from exporter.host.facts import DeviceNumber, Packages, Toolkit, Unknown, attempt, maybe
from exporter.host.facts.toolkit import ToolkitConfig
from exporter.host.root import Root
from exporter.host.system import program

# What release 0.1.0 wrote. A rule with any other text is someone's own.
_OLD_UDEV_RULE = re.compile(
    r'ACTION=="add", DEVPATH=="/bus/pci/drivers/nvidia", RUN\+="\S+ system create-dev-char-symlinks --create-all"'
)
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
    elsewhere = {"k3s": "/opt/bin/k3s", "rke2": "/opt/rke2/bin/rke2"}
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
    config = attempt(lambda: toolkit_config.read(root))
    return Toolkit(
        ctk=program(root, "nvidia-ctk"),
        runtime=program(root, "nvidia-container-runtime"),
        mode=_mode(config),
        config=config,
        hooked_containers=attempt(lambda: hooked_containers.read(root)),
        uvm_registered=maybe(attempt(lambda: "nvidia-uvm" in character_majors(root))) is not False,
        old_udev_rule=attempt(lambda: bool(_OLD_UDEV_RULE.fullmatch(root.text(paths.DEV_CHAR_RULE)))),
    )


def _mode(config: ToolkitConfig | Unknown) -> str | Unknown:
    if isinstance(config, Unknown):
        return config
    return Unknown(f"{paths.TOOLKIT_CONFIG}: {config.invalid}") if config.invalid else config.mode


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
