"""Finds a Docker container that asks for a GPU by its CDI name, and so cannot start without a spec."""

import json

from exporter.host import docker_config
from exporter.host.facts.engines import Docker
from exporter.host.root import Root


def first(root: Root) -> str:
    """Return one such container in words, or "". Only those count that start without a person."""
    directory = f"{docker_config.read(root, Docker.config_path, [], ()).data_root}/containers"
    for name in root.names(directory):
        if root.parsed(f"{directory}/{name}/hostconfig.json", _docker_container_asks):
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
