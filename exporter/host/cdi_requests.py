"""Finds a Docker container that asks for a GPU by its CDI name, and so cannot start without a spec."""

import json

from exporter.host.root import Root

_DOCKER_CONTAINERS = "/var/lib/docker/containers"


def first(root: Root) -> str:
    """Return one such container in words, or "". Only those count that start without a person."""
    for name in root.names(_DOCKER_CONTAINERS):
        if root.parsed(f"{_DOCKER_CONTAINERS}/{name}/hostconfig.json", _docker_container_asks):
            return f"Docker's container {name[:12]}"
    return ""


def _docker_container_asks(root: Root, path: str) -> bool:
    text = root.text(path)
    if '"nvidia.com/gpu=' not in text:
        return False
    try:
        return json.loads(text)["RestartPolicy"]["Name"] in ("always", "unless-stopped")
    except (ValueError, RecursionError, LookupError, TypeError):
        return False
