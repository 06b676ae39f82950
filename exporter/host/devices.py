"""Reads whether CUDA's device nodes exist, and what could create those that do not."""

import re
import stat

from exporter.host import modules, system
from exporter.host.facts import Facts, known, maybe
from exporter.host.facts.boot import Devices
from exporter.host.facts.owners import CONTAINER_HOST
from exporter.host.root import Root

UVM = "/dev/nvidia-uvm"
_TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"
_NO_LOADING = re.compile(r"^\s*load-kmods\s*=\s*false\b", re.M)
_ROOTLESS = re.compile(r"^\s*no-cgroups\s*=\s*true\b", re.M)


def read(root: Root, facts: Facts) -> Devices | None:
    """Return None for a tree that was copied without /dev."""
    names = root.names("/dev")
    if not names:
        return None
    owners = maybe(facts.owners)
    in_container = owners is not None and owners.driver == CONTAINER_HOST
    missing = [path for path in ("/dev/nvidiactl", UVM) if not _is_there(root, path, in_container=in_container)]
    if not any(re.fullmatch(r"nvidia[0-9]+", name) for name in names):
        missing.insert(0, "/dev/nvidia0")
    if not missing:
        return Devices()
    if known(facts.owners).driver == CONTAINER_HOST:
        return Devices(missing=tuple(missing))
    loaded = root.exists("/sys/module/nvidia_uvm") or "nvidia-uvm" in root.text("/proc/devices").split()
    helper = system.program(root, "nvidia-modprobe")
    found = root.stat(helper) if helper else None
    return Devices(
        missing=tuple(missing),
        uvm_loaded=loaded,
        uvm_installed=loaded or modules.is_indexed(root, known(facts.kernel).release, "nvidia_uvm"),
        helper=helper,
        helper_is_setuid=bool(found and found.st_mode & stat.S_ISUID),
        toolkit_setting=_toolkit_setting(root, facts),
        slurm=bool(system.program(root, "slurmd")),
    )


def _is_there(root: Root, path: str, *, in_container: bool) -> bool:
    """LXC leaves an empty file for a device that its host lacks. In a copied tree, every device is such a file."""
    found, null = root.stat(path), root.stat("/dev/null")
    if in_container and found and null and stat.S_ISCHR(null.st_mode):
        return stat.S_ISCHR(found.st_mode)
    return found is not None


def _toolkit_setting(root: Root, facts: Facts) -> str:
    """The toolkit loads the modules when a container starts, unless it is told not to or runs without root."""
    runtimes = maybe(facts.runtimes)
    if not runtimes:
        return ""
    config = root.text(_TOOLKIT_CONFIG)
    if _NO_LOADING.search(config):
        return "load-kmods = false"
    if _ROOTLESS.search(config) and ("podman" in runtimes or system.program(root, "dockerd-rootless.sh")):
        return "no-cgroups = true"
    return ""
