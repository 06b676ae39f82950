"""Finds out whether NVIDIA's device plugin has registered with the kubelet, and why not.

A plugin serves a socket beside the kubelet's for as long as it is registered. It removes the socket when it stops or
cannot register, and the kubelet removes them all when it starts.
"""

import json
import re
import time

from exporter.host import pod_causes, pod_logs, system
from exporter.host.facts import attempt, maybe
from exporter.host.facts.owners import DevicePlugin, LoggedError
from exporter.host.pod_logs import Log
from exporter.host.root import MIB, Root, UnreadableError

_KUBELET_DIRECTORIES = (
    "/var/lib/kubelet",  # also on RKE2 and K3s, whatever their data directory
    "/var/snap/microk8s/common/var/lib/kubelet",
    "/var/lib/rancher/k3s/agent/kubelet",  # old releases of K3s
    "/var/lib/k0s/kubelet",
)
_POD = re.compile(r"device-plugin|nvdp")
_CONTAINER = re.compile(r"nvidia-(?:gpu-)?device-plugin(?:-ctr)?")
_REGISTERED = "Registered device plugin"
_STOPPED = re.compile(r"Received signal .*shutting down")
_START_SECONDS = 120
_CRASH_LOOP = 3  # restarts


def read(root: Root) -> DevicePlugin | None:
    """Return the plugin's state, or None if the node has no kubelet."""
    homes = [home for home in _KUBELET_DIRECTORIES if root.exists(f"{home}/device-plugins/kubelet.sock")]
    if not homes:
        return None
    home = min(homes, key=lambda each: _age(root, f"{each}/device-plugins/kubelet.sock"))
    if sockets := root.glob(f"{home}/device-plugins/nvidia*.sock"):
        return _with_socket(root, home, min(_age(root, socket) for socket in sockets))
    if root.glob(f"{home}/plugins_registry/gpu.nvidia.com*") or root.glob(f"{home}/plugins/gpu.nvidia.com/*.sock"):
        return DevicePlugin("dra")
    log = _latest_log(root)
    if log is None or any(map(_STOPPED.search, pod_logs.tail(root, log))):
        return DevicePlugin("absent")
    error = _error(root, log)
    if error and error.cause == pod_causes.UNHEALTHY:  # that does not end a registration
        error = None
    is_new = log.age < _START_SECONDS and log.restarts < _CRASH_LOOP
    kubelet_is_new = _age(root, f"{home}/device-plugins/kubelet.sock") < _START_SECONDS
    if not (error and error.cause) and (is_new or kubelet_is_new):
        return DevicePlugin("starting")
    return DevicePlugin("unregistered", error=error)


def _with_socket(root: Root, home: str, socket_age: float) -> DevicePlugin:
    """The socket is witness enough, so a log or a checkpoint that cannot be read only costs the details."""
    checkpoint = f"{home}/device-plugins/kubelet_internal_checkpoint"
    devices = maybe(attempt(lambda: root.parsed(checkpoint, _healthy_devices)))
    log = maybe(attempt(lambda: _latest_log(root)))
    error = maybe(attempt(lambda: _error(root, log))) if log else None
    if log is None or error is None or not error.cause:
        return DevicePlugin("registered", devices)
    if error.cause == pod_causes.UNHEALTHY:
        return DevicePlugin("registered", devices, error)
    has_registered = any(_REGISTERED in line for line in pod_logs.tail(root, log))
    if log.age < socket_age and not has_registered:  # a plugin that was killed has left its socket behind
        return DevicePlugin("unregistered", error=error)
    return DevicePlugin("registered", devices)


def _latest_log(root: Root) -> Log | None:
    pods = [pod for pod in pod_logs.pods(root) if _POD.search(pod.name)]
    logs = pod_logs.logs(root, pods, system.uptime(root))
    return next((log for log in logs if _CONTAINER.fullmatch(log.container)), None)


def _error(root: Root, log: Log) -> LoggedError | None:
    return pod_logs.error(log, pod_logs.after_last(_REGISTERED, pod_logs.tail(root, log)), pod_causes.PLUGIN)


def _healthy_devices(root: Root, path: str) -> int | None:
    try:
        resources = json.loads(root.text(path, 8 * MIB))["Data"]["RegisteredDevices"] or {}
        counts = [len(devices or ()) for name, devices in resources.items() if name.startswith("nvidia.com/")]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise UnreadableError(f"{path} is not a checkpoint of the kubelet") from None
    return sum(counts) if counts else None


def _age(root: Root, path: str) -> float:
    status = root.stat(path)
    return time.time() - status.st_mtime if status else float("inf")
