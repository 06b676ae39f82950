"""Whether a kubelet of its own is in use on this node, and which container runtime it talks to."""

import posixpath

from exporter.host import services, yaml_settings
from exporter.host.root import Root
from exporter.host.system import assignments, program

DOCKERSHIM = "/run/dockershim.sock"

_UNIT = "kubelet.service"
_CONFIG = "/var/lib/kubelet/config.yaml"
_KUBEADM_FLAGS = "/var/lib/kubelet/kubeadm-flags.env"
_ENDPOINT = "containerRuntimeEndpoint"


def is_in_use(root: Root) -> bool:
    """Return whether a kubelet runs or is meant to. What an earlier one left in /var/lib/kubelet does not count."""
    if services.read(root, _UNIT).running:
        return True
    if not services.unit_file(root, _UNIT):  # something else starts it
        return bool(program(root, "kubelet"))
    # Its package enables it, but it exits at once until the node has joined a cluster.
    if not services.is_enabled(root, _UNIT):
        return False
    if root.first(_CONFIG, "/etc/kubernetes/kubelet.conf", "/var/lib/kubelet/kubeconfig"):
        return True
    named = services.option(services.invocation(root, _UNIT)[0], "--kubeconfig")
    return bool(named) and root.exists(named)


def endpoint(root: Root) -> str:
    """Return the path of the socket that the kubelet is told to use, or "" if it is told none."""
    words, _ = services.invocation(root, _UNIT)
    if len(words) < 2:  # the unit's drop-in is not where we look, and kubeadm's flags are the next best thing
        words = [*words, *assignments(root.text(_KUBEADM_FLAGS)).get("KUBELET_KUBEADM_ARGS", "").split()]
    named = services.option(words, "--container-runtime-endpoint")
    if not named:
        named = _configured_endpoint(root, words)
    if not named and (services.option(words, "--network-plugin") or root.exists(DOCKERSHIM)):  # before 1.24
        return DOCKERSHIM
    return socket_path(named)


def socket_path(address: str) -> str:
    return address.removeprefix("unix://")


def is_another_runtime(socket: str) -> bool:
    """Return whether the socket is CRI-O's or Docker's. Any other could be a containerd's, at a place of its own."""
    name = posixpath.basename(socket)
    return "crio" in name or "docker" in name


def _configured_endpoint(root: Root, words: list[str]) -> str:
    paths = [services.option(words, "--config") or _CONFIG]
    if directory := services.option(words, "--config-dir"):
        paths += root.glob(f"{directory}/*.conf")
    settings: dict[str, str] = {}
    for path in paths:
        settings |= yaml_settings.read(root, path, (_ENDPOINT,))
    return settings.get(_ENDPOINT, "")
