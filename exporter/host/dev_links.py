"""The links in /dev/char, without which some container runtimes lose their GPUs at a systemd daemon-reload.

runc names a container's devices to systemd as /dev/char/MAJOR:MINOR. udev makes no such link for NVIDIA's devices,
and a reload drops each device that has none, unless runc is at least 1.1.7 and systemd at least 240.
"""

import re

from exporter.host import binaries, toolkit, versions
from exporter.host.facts import Containerd, DeviceNumber, Packages, known
from exporter.host.root import Root
from exporter.host.system import program

_FIXED_RUNC, _FIXED_SYSTEMD = (1, 1, 7), (240,)
_SYSTEMD_DIRECTORIES = ("lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu")
_BUNDLED_RUNC = {"microk8s": ("/snap/microk8s/current/bin/runc",), "k0s": ("/var/lib/k0s/bin/runc",)}
_CRIO_MANAGER = re.compile(r"""^[ \t]*cgroup_manager *= *["'](\w+)""", re.M)
# Release builds of runc omit their linker flags, but list their dependencies. This one's 0.2.4 came out after the fix.
_DEPENDENCY, _DEPENDENCY_AFTER_FIX = rb"dep\tgithub.com/cyphar/filepath-securejoin\t", (0, 2, 4)


def missing(
    root: Root, runtimes: tuple[str, ...], containerd: Containerd | None, packages: Packages | None
) -> tuple[DeviceNumber, ...] | None:
    """None where the links do not matter."""
    if not _uses_systemd_cgroups(root, runtimes, containerd):
        return None
    majors = toolkit.character_majors(root)
    names = [name for name in root.names("/dev") if re.fullmatch(r"nvidia([0-9]+|ctl|-uvm|-uvm-tools)", name)]
    devices = [device for name in names if (device := toolkit.device_number(root, f"/dev/{name}", majors))]
    unlinked = tuple(device for device in devices if not root.exists(f"/dev/char/{device.major}:{device.minor}"))
    if not devices or (unlinked and _systemd_is_fixed(root) and _runc_is_fixed(root, containerd, packages)):
        return None
    return unlinked


def _uses_systemd_cgroups(root: Root, runtimes: tuple[str, ...], containerd: Containerd | None) -> bool:
    if containerd:
        config = known(containerd.config)
        return bool(config.handler.systemd_cgroup if config.handler else config.systemd_cgroup)
    if "crio" in runtimes:  # systemd is its default
        files = ("/etc/crio/crio.conf", *root.glob("/etc/crio/crio.conf.d/*"))
        managers = [found for path in files for found in _CRIO_MANAGER.findall(root.text(path))]
        return managers[-1:] != ["cgroupfs"]
    unified = root.exists("/run/systemd/system") and root.exists("/sys/fs/cgroup/cgroup.controllers")
    return "docker" in runtimes and unified and "=cgroupfs" not in root.text("/etc/docker/daemon.json")


def _systemd_is_fixed(root: Root) -> bool:
    directories = [f"{top}/{directory}/systemd" for top in ("/usr", "") for directory in _SYSTEMD_DIRECTORIES]
    names = (name for directory in directories for name in root.names(directory))
    return any(versions.numbers(name.removeprefix("libsystemd-shared-")) >= _FIXED_SYSTEMD for name in names)


def _runc_is_fixed(root: Root, containerd: Containerd | None, packages: Packages | None) -> bool:
    own = root.first(*_bundled_runc(containerd), "/usr/libexec/crio/runc")
    path = own or program(root, "runc")
    if not path and root.first("/usr/libexec/crio/crun", "/usr/bin/crun"):  # there is no runc to be too old
        return True
    if packages and not own and not path.startswith("/usr/local/"):
        for package in packages.installed:
            if package.name == "runc":
                return versions.numbers(package.version) >= _FIXED_RUNC
    return versions.numbers(binaries.version_after(root, path, _DEPENDENCY)) >= _DEPENDENCY_AFTER_FIX


def _bundled_runc(containerd: Containerd | None) -> tuple[str, ...]:
    """Return where a Kubernetes distribution keeps the runc that it brings."""
    if containerd is None:
        return ()
    if containerd.is_rancher:
        home = containerd.config_path.removesuffix("/agent/etc/containerd/config.toml")
        return f"{home}/bin/runc", f"{home}/data/current/bin/runc"
    return _BUNDLED_RUNC.get(containerd.distribution, ())
