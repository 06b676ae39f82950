"""Podman, which has no daemon to ask: its version and the system's containers.conf tell what it will do."""

import re
from collections.abc import Mapping
from typing import Any

from exporter.host import versions
from exporter.host.facts import attempt, known, maybe
from exporter.host.facts.engines import Podman
from exporter.host.root import Root
from exporter.host.system import program
from exporter.host.toml import parse_toml, table

_SPEC_DIRECTORIES = ("/etc/cdi", "/var/run/cdi")
_HOOK_DIRECTORIES = ("/usr/share/containers/oci/hooks.d", "/etc/containers/oci/hooks.d")
# CRI-O shares Podman's storage, but not its database.
_DATABASES = ("/var/lib/containers/storage/db.sql", "/var/lib/containers/storage/libpod/bolt_state.db")
_ASKS_FOR_GPU = re.compile(r"^[^#;\n]*nvidia\.com/gpu", re.M)
# This release was the first to obey cdi_spec_dirs, and the only one whose default lacks /var/run/cdi.
_CHOOSES_SPEC_DIRECTORIES = (5, 5)


def read(root: Root, packages: Mapping[str, str]) -> Podman:
    # A build under /usr/local shadows the package's, and nothing tells its version.
    version = "" if program(root, "podman").startswith("/usr/local/") else packages.get("podman", "")
    engine = attempt(lambda: _engine_settings(root))
    return Podman(
        version=".".join(map(str, versions.numbers(version))),
        used=bool(maybe(attempt(lambda: root.first(*_DATABASES)))),
        has_storage=maybe(attempt(lambda: root.exists("/var/lib/containers/storage"))) is not False,
        has_users=bool(maybe(attempt(lambda: root.glob("/run/user/*/libpod")))),
        wants_gpu=maybe(attempt(lambda: _a_quadlet_wants_a_gpu(root))) is True,
        spec_directories=attempt(lambda: _spec_directories(known(engine), versions.numbers(version)[:2])),
        on_nvidia_runtime=attempt(lambda: "nvidia" in str([known(engine).get(key) for key in ("runtime", "runtimes")])),
        hook_directories=attempt(lambda: _paths(known(engine).get("hooks_dir")) or _HOOK_DIRECTORIES),
    )


def _engine_settings(root: Root) -> dict[str, Any]:
    paths = ["/usr/share/containers/containers.conf", "/etc/containers/containers.conf"]
    settings: dict[str, Any] = {}
    for path in [*paths, *root.glob("/etc/containers/containers.conf.d/*.conf")]:
        settings |= table(root.parsed(path, parse_toml), "engine")
    return settings


def _spec_directories(engine: dict[str, Any], release: tuple[int, ...]) -> tuple[str, ...]:
    if release and release < _CHOOSES_SPEC_DIRECTORIES:
        return _SPEC_DIRECTORIES
    default = _SPEC_DIRECTORIES[:1] if release == _CHOOSES_SPEC_DIRECTORIES else _SPEC_DIRECTORIES
    return _paths(engine.get("cdi_spec_dirs")) or default


def _paths(value: object) -> tuple[str, ...]:
    listed = value if isinstance(value, list) else []
    return tuple(path.rstrip("/") for path in listed if isinstance(path, str) and path.startswith("/"))


def _a_quadlet_wants_a_gpu(root: Root) -> bool:
    quadlets = root.glob("/etc/containers/systemd/*.container")
    return any(_ASKS_FOR_GPU.search(root.text(path)) for path in quadlets)
