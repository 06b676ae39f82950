"""Finds out who manages the driver and the toolkit, and tells a live GPU Operator from what an old one left behind.

The Operator's pods create directories under /run/nvidia, which stay until the next boot, and its toolkit stays in
/usr/local/nvidia for ever. So those alone prove nothing. Its pods' log directories do: they outlast a restart and a
reboot, and go with the pods.
"""

import re
import time

from exporter.host import pod_logs
from exporter.host.facts import Owners, System, attempt, maybe
from exporter.host.facts.owners import CONTAINER_HOST, VGPU_MANAGER, WINDOWS, Operator
from exporter.host.root import MIB, Root
from exporter.host.system import OPERATOR, OPERATOR_DRIVER_ROOT, assignments, just_booted, program

VALIDATIONS = "/run/nvidia/validations"
WSL_LIBRARIES = "/usr/lib/wsl/lib"
DRIVER_POD = re.compile(r"nvidia-(?:driver-daemonset|v?gpu-driver)-")
TOOLKIT_POD = re.compile(r"nvidia-container-toolkit-daemonset-")
VALIDATOR_POD = re.compile(r"nvidia-operator-validator-")

_TOOLKIT = "/usr/local/nvidia/toolkit"
_TOOLKIT_STATE = "/run/nvidia/toolkit"
_TOOLKIT_PID_FILES = (f"{_TOOLKIT_STATE}/toolkit.pid", "/run/nvidia/toolkit.pid")
_STATE_DIRECTORIES = (VALIDATIONS, _TOOLKIT_STATE, OPERATOR_DRIVER_ROOT)
_REPLACEMENT_SECONDS = 900  # how long a deleted pod may take to be replaced
_CONTAINER_MANAGERS = ("lxc", "lxc-libvirt", "openvz", "systemd-nspawn", "docker", "podman", "oci")
_LXC_FILES = ("/dev/.lxc-boot-id", "/dev/.lxc", "/dev/lxd/sock", "/dev/incus/sock")


def read(root: Root, system: System, *, has_own_driver: bool) -> Owners:
    """Return who manages the driver and the toolkit."""
    if system.immutable:
        return Owners(system.immutable, system.immutable)
    if root.exists("/home/kubernetes/bin/nvidia/lib64"):
        return Owners("GKE", "GKE")
    if root.exists("/sys/module/nvidia_vgpu_vfio"):
        return Owners(VGPU_MANAGER, VGPU_MANAGER)
    operator = find_operator(root, has_own_driver=has_own_driver)
    toolkit = OPERATOR if operator and operator.runs_toolkit else ""
    if root.exists("/dev/dxg") and root.exists(f"{WSL_LIBRARIES}/libcuda.so.1"):
        return Owners(WINDOWS, toolkit)
    if operator and operator.driver_root:
        return Owners(OPERATOR, toolkit)
    if _is_container(root):
        was_given_gpus = has_own_driver or bool(operator) or root.exists("/dev/nvidiactl")
        return Owners(CONTAINER_HOST, toolkit, gpus_kept_outside=not was_given_gpus)
    return Owners(OPERATOR if operator and operator.runs_driver else "", toolkit)


def find_operator(root: Root, *, has_own_driver: bool) -> Operator | None:
    """Return the GPU Operator's part in this node, or None if it has none now."""
    pods = [pod.name for pod in maybe(attempt(lambda: pod_logs.pods(root))) or ()]
    has_driver_pod = any(map(DRIVER_POD.match, pods))
    has_validator = any(map(VALIDATOR_POD.match, pods))
    toolkit_runs = any(map(TOOLKIT_POD.match, pods)) or bool(root.first(*_TOOLKIT_PID_FILES))
    mounted = driver_is_mounted(root)
    running = has_driver_pod or has_validator or toolkit_runs or mounted
    if not running and not _may_return(root, sees_pods=bool(pods), has_own_driver=has_own_driver):
        return None

    on_host = _validated_the_hosts_driver(root)
    if on_host is None:
        on_host = has_own_driver and not (mounted or has_driver_pod)
    driver_root = OPERATOR_DRIVER_ROOT if mounted and not on_host else ""

    if toolkit_runs or not program(root, "nvidia-ctk"):
        runs_toolkit = True
    elif has_validator and on_host and not just_booted(root):  # the Operator's toolkit may be switched off
        runs_toolkit = _changed_lately(root, _TOOLKIT_STATE)
    else:
        runs_toolkit = root.exists(_TOOLKIT)
    return Operator(not on_host, runs_toolkit, driver_root)


def inside(root: Root, directory: str) -> Root:
    """Return a container's root, so that its absolute symlinks are followed inside it."""
    place = root.locate(directory)
    inner = root.remember(("root", directory), place, lambda: Root(place))
    inner.refresh()
    return inner


def driver_is_mounted(root: Root) -> bool:
    """Return whether the driver container has mounted its root on the host, which it does once the driver is loaded.

    The directory alone proves nothing: the pod makes an empty lib/firmware there even on a node with its own driver.
    """
    if root.resolve(OPERATOR_DRIVER_ROOT) == "/":  # some people link it to the host's root
        return False
    files = ("usr/bin/nvidia-smi", "usr/lib64/libnvidia-ml.so.1", "usr/lib/*-linux-gnu/libnvidia-ml.so.1")
    return any(root.glob(f"{OPERATOR_DRIVER_ROOT}/{file}") for file in files)


def _is_container(root: Root) -> bool:
    if root.text("/run/systemd/container") in _CONTAINER_MANAGERS or root.first(*_LXC_FILES):
        return True
    if root.exists("/run/systemd/system"):  # systemd would have said so. A host made from an image keeps /.dockerenv
        return False
    environment = maybe(attempt(lambda: root.read("/proc/1/environ", MIB))) or b""  # only root may read it
    if any(f"container={name}".encode() in environment.split(b"\0") for name in _CONTAINER_MANAGERS):
        return True
    return bool(root.first("/.dockerenv", "/run/.containerenv")) and not root.exists("/lib/modules")


def _may_return(root: Root, *, sees_pods: bool, has_own_driver: bool) -> bool:
    """Return whether an Operator of which nothing runs may only be between two pods."""
    if just_booted(root) and root.exists(_TOOLKIT):
        return True
    if _changed_lately(root, VALIDATIONS) or _changed_lately(root, _TOOLKIT_STATE):
        return True
    if sees_pods:
        return False
    # The kubelet may keep its logs elsewhere, or this is a copy of the node without them.
    if root.glob(f"{VALIDATIONS}/*-ready"):
        return True
    return not has_own_driver and bool(root.first(*_STATE_DIRECTORIES))


def _validated_the_hosts_driver(root: Root) -> bool | None:
    """Return what the validator found, or None if it has not said. Before 24.6 it had a file for each answer."""
    if root.exists(f"{VALIDATIONS}/host-driver-ready"):
        return True
    text = maybe(attempt(lambda: root.text(f"{VALIDATIONS}/driver-ready"))) or ""
    answer = assignments(text).get("IS_HOST_DRIVER", "").lower()
    return {"true": True, "false": False}.get(answer)


def _changed_lately(root: Root, directory: str) -> bool:
    status = root.stat(directory)
    return status is not None and time.time() - status.st_mtime < _REPLACEMENT_SECONDS
