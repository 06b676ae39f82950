"""Signs on a node that its pods need containerd's NVIDIA handler, and that the handler's toolkit cannot work."""

import os
import posixpath
import re

from exporter.host.root import Root
from exporter.host.toml import parse_toml, table

_PLUGIN_SOCKETS = "/var/lib/kubelet/device-plugins/nvidia-*.sock"
_PLUGIN_SPECS = ("/var/run/cdi/*device-plugin*", "/etc/cdi/*device-plugin*")
_SYSTEM_LOGS = ("/var/log/syslog", "/var/log/messages")
_LOG_TAIL = 128 << 10
_REFUSAL = re.compile(rb'no runtime for \\*"nvidia\\*" is configured')


def of_need(root: Root, socket: str, own_log: str = "") -> str:
    """Return what shows that pods need the handler although containerd reads CDI specs, or "" if nothing does."""
    if root.glob(_PLUGIN_SOCKETS) and not any(map(root.glob, _PLUGIN_SPECS)):
        return "the device plugin has written no CDI spec, so it hands out GPUs through the NVIDIA runtime"
    bundles = f"{posixpath.dirname(socket)}/io.containerd.runtime.v2.task/k8s.io"
    found = root.stat(bundles)
    if found and root.remember(bundles, found.st_mtime_ns, lambda: _any_on_the_nvidia_runtime(root, bundles)):
        return "running pods were started on the NVIDIA runtime"
    for path in filter(None, (own_log, *_SYSTEM_LOGS)):
        if root.parsed(path, _logs_a_refusal):
            return f"{path} shows that a pod asked for it"
    return ""


def absent_driver_root(root: Root, runtime_program: str) -> str:
    """Return where a toolkit that the GPU Operator unpacked looks for the driver, if no driver is there."""
    directory = posixpath.dirname(runtime_program)
    if not directory.endswith("/toolkit"):
        return ""
    config = root.parsed(f"{directory}/.config/nvidia-container-runtime/config.toml", parse_toml)
    driver_root = str(table(config, "nvidia-container-cli").get("root", "")).rstrip("/")
    return driver_root if driver_root and not root.exists(f"{driver_root}/usr") else ""


def _any_on_the_nvidia_runtime(root: Root, bundles: str) -> bool:
    """The shim notes its OCI runtime in each container's bundle."""
    return any("nvidia-container-runtime" in root.text(path) for path in root.glob(f"{bundles}/*/runtime"))


def _logs_a_refusal(root: Root, path: str) -> bool:
    with root.open(path) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_TAIL))
        return bool(_REFUSAL.search(file.read(_LOG_TAIL)))
