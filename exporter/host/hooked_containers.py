"""Finds the running containers that got their GPUs from NVIDIA's legacy hook.

The hook opens the container's cgroup to the devices behind the runtime's back. If systemd manages that cgroup, any
daemon-reload puts back the list that the runtime gave it, and the container loses its GPUs. The links in /dev/char do
not prevent that. A container whose own spec lists the devices is safe.
"""

import json
import posixpath
from typing import Any

from exporter.host.facts.toolkit import HookedContainer
from exporter.host.root import Root, UnreadableError

_HOOKS = ("nvidia-container-runtime-hook", "nvidia-container-toolkit")
_NVIDIA_MAJOR = 195
_BUNDLES = (  # each with the name of the OCI spec inside it
    ("/run/containerd/io.containerd.runtime.v2.task/*", "config.json"),
    ("/run/k3s/containerd/io.containerd.runtime.v2.task/*", "config.json"),
    ("/run/docker/containerd/daemon/io.containerd.runtime.v2.task/*", "config.json"),
    ("/run/containers/storage/overlay-containers", "userdata/config.json"),
)


def read(root: Root) -> tuple[HookedContainer, ...]:
    found = []
    for pattern, spec in _BUNDLES:
        for directory in root.glob(pattern):
            for name in root.names(directory):
                try:
                    setup = root.parsed(f"{directory}/{name}/{spec}", _parse)
                except UnreadableError:  # it has just ended
                    continue
                if setup:
                    found.append(HookedContainer(name[:12], *setup))
    return tuple(found)


def _parse(root: Root, path: str) -> tuple[bool, bool] | None:
    """Return whether systemd manages its cgroup and whether it lists the devices, or None if the hook gave it no GPU.

    Nothing else is kept, since the spec holds the container's environment.
    """
    text = root.text(path)
    if not any(hook in text for hook in _HOOKS):
        return None
    try:
        spec = json.loads(text)
        if not _has_hook(spec) or not _asks_for_gpus(spec):
            return None
        linux = spec["linux"]
        rules = linux.get("resources", {}).get("devices", ())
        return linux.get("cgroupsPath", "").count(":") == 2, any(map(_allows_gpus, rules))  # slice:prefix:name
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return None


def _has_hook(spec: Any) -> bool:
    return any(posixpath.basename(hook["path"]) in _HOOKS for stage in spec["hooks"].values() for hook in stage)


def _asks_for_gpus(spec: Any) -> bool:
    environment = dict(entry.partition("=")[::2] for entry in spec["process"]["env"])
    if environment.get("NVIDIA_VISIBLE_DEVICES", "") not in ("", "none", "void"):
        return True
    return any(mount["destination"].startswith("/var/run/nvidia-container-devices") for mount in spec.get("mounts", ()))


def _allows_gpus(rule: Any) -> bool:
    return bool(rule["allow"]) and "w" in rule.get("access", "w") and rule.get("major") in (None, -1, _NVIDIA_MAJOR)
