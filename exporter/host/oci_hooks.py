"""The files that have Podman and CRI-O run NVIDIA's hook, which is how they gave containers GPUs before CDI."""

import json
import posixpath

from exporter.host.facts import Cdi, known
from exporter.host.facts.engines import Crio, OciHook, Podman
from exporter.host.root import MIB, Root
from exporter.host.toml import table

PROGRAM = "nvidia-container-runtime-hook"

_STAND_BACK = "NVIDIA_VISIBLE_DEVICES=void"


def read(root: Root, podman: Podman | None, crio: Crio | None) -> tuple[OciHook, ...]:
    directories = [
        *(known(podman.hook_directories) if podman else ()),
        *(known(crio.config).hook_directories if crio else ()),
    ]
    hooks = []
    for directory in dict.fromkeys(directories):
        for name in root.names(directory):
            path = posixpath.join(directory, name)
            if "nvidia" in name.lower() and name.endswith(".json") and root.exists(path):
                hooks.append(_hook(root, path))
    return tuple(hooks)


def specs_beside(root: Root, cdi: Cdi) -> tuple[str, ...]:
    """Return the specs in force that leave the hook to give the same container its GPUs a second time."""
    in_force = [spec.path for spec in cdi.specs if spec.effective and not spec.invalid]
    return tuple(path for path in in_force if not root.parsed(path, _tells_hook_to_stand_back))


def _hook(root: Root, path: str) -> OciHook:
    try:  # Go's parser, unlike Python's, takes a byte order mark for an error
        document = table(json.loads((root.read(path, MIB // 4) or b"").decode(errors="replace")))
    except (ValueError, RecursionError):
        return OciHook(path, invalid=True)
    program = table(document, "hook").get("path") or document.get("hook")  # the schema before 1.0.0 has only a path
    if not isinstance(program, str) or not program:
        return OciHook(path, invalid=True)
    return OciHook(path, program=program, program_exists=root.exists(program))


def _tells_hook_to_stand_back(root: Root, path: str) -> bool:
    return _STAND_BACK in root.text(path, 8 * MIB)
