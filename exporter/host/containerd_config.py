"""containerd's effective config: the main file and its imports, merged as the installed version merges them.

Up to 1.7, a file that mentions the CRI plugin replaces that plugin's whole section. From 2.0 tables are merged, and
older config versions are migrated: up to 2.2 once, by the version of the last file, and from 2.3 file by file.
`containerd config dump` of 2.2 and later prints an import of conf.d, but only a file's own `imports` are ever loaded.
"""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from exporter.host.facts import ContainerdConfig, Handler, attempt
from exporter.host.facts.cri import CriStatus
from exporter.host.root import Root, UnreadableError
from exporter.host.system import program
from exporter.host.toml import parse_toml, table

_V1, _V2, _V3 = "cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"
_RUNTIMES = ("containerd", "runtimes")
_NVIDIA = (*_RUNTIMES, "nvidia")
_NVIDIA_PROGRAM = "nvidia-container-runtime"
# Where nvidia-ctk and the GPU Operator write, whether or not this containerd reads there.
_USUAL_FILES = ("/etc/containerd/config.toml", "/etc/containerd/conf.d/*.toml", "/etc/containerd/config.d/*.toml")
_MAX_FILES = 1000
# The first release that reads each config version. 1.6 reads a version 3 file as if it were version 2.
_FIRST_READER = {3: (2, 0), 4: (2, 3)}
_MERGES_FROM = (2, 0)
_MIGRATES_EACH_FILE_FROM = (2, 3)
_ACCEPTS_A_NEWER_IMPORT_FROM = (2, 3, 5)

Release = tuple[int, ...]
_Documents = dict[str, dict[str, Any]]


def effective(root: Root, path: str, release: Release) -> ContainerdConfig:
    """`release` is containerd's version, as two or three numbers, or () if nothing tells it."""
    if release:
        return _merge(root, path, release)
    version = _version(root.parsed(path, parse_toml) or {}, path)
    if version in _FIRST_READER:
        return _merge(root, path, _FIRST_READER[version])
    old, new = _merge(root, path, (1, 7)), _merge(root, path, (2, 0))
    if old.refused and new.refused:
        return new
    if (old.handler, old.systemd_cgroup) != (new.handler, new.systemd_cgroup):
        raise UnreadableError(f"containerd 1 and 2 read {path} differently, and nothing tells which one is installed")
    return old if new.dead_cri else replace(old, dead_cri="")


def of_answer(root: Root, status: CriStatus) -> ContainerdConfig | None:
    """Return the config that a containerd says it runs on, or None if its answer does not tell."""
    if not status.handlers or not status.default_runtime:
        return None
    handlers = [
        Handler(found.runtime_type, found.binary, _exists(root, found.binary), found.systemd_cgroup, found.name)
        for found in status.handlers
    ]
    config = ContainerdConfig(cdi_enabled=bool(status.cdi_enabled), default_runtime=status.default_runtime)
    return _with_handlers(config, handlers)


def mentions_handler(root: Root, path: str) -> bool:
    return any(table(root.parsed(path, parse_toml), "plugins", key, *_NVIDIA) for key in (_V1, _V2, _V3))


def _merge(root: Root, path: str, release: Release) -> ContainerdConfig:
    documents = dict(_documents(root, path, release))
    own_versions = _versions(documents, release)
    version = list(own_versions.values())[-1] if documents else 2
    sections, ignored = _sections(documents, own_versions, release)
    cri, plugin = _in_force(sections, version, release)
    disabled = {
        plugin for name, document in documents.items() for plugin in _strings(document, "disabled_plugins", name)
    }
    runtimes = table(cri, *_RUNTIMES)
    config = ContainerdConfig(
        version=version,
        files=tuple(documents),
        refused=_refusal(documents, own_versions, release),
        cri_enabled=not {_V1, _V2, _V3} & disabled,
        cdi_enabled=cri.get("enable_cdi", release >= _MERGES_FROM) is True,
        default_runtime=str(table(cri, "containerd").get("default_runtime_name", "runc")),
        socket=_socket(documents),
        plugin=plugin,
    )
    if release >= _MERGES_FROM or not runtimes:  # before 2.0, naming any runtime drops the built-in runc
        runtimes = _overlay({"runc": {"runtime_type": "io.containerd.runc.v2"}}, runtimes)
    config = _with_handlers(config, [_handler(root, name, table(runtimes, name)) for name in sorted(runtimes)])
    if config.handler is None:
        config = replace(config, ignored_handler=ignored or _unread_handler(root, path, documents))
    return replace(config, dead_cri=_dead_cri(config, cri, documents, release))


def _with_handlers(config: ContainerdConfig, handlers: Sequence[Handler]) -> ContainerdConfig:
    """Add the handlers, and pick out NVIDIA's and the ordinary one whose cgroup driver it must share."""
    by_name = {handler.name: handler for handler in handlers}
    others = [handler for handler in handlers if posixpath.basename(handler.binary).startswith(_NVIDIA_PROGRAM)]
    others.sort(key=lambda handler: handler.name != config.default_runtime)
    nvidia = by_name.get("nvidia") or next(iter(others), None)
    ordinary = by_name.get("runc") or by_name.get(config.default_runtime)
    systemd_cgroup: bool | None = bool(ordinary and ordinary.systemd_cgroup)
    if nvidia and ordinary in (None, nvidia):
        systemd_cgroup = None
    elif nvidia and nvidia.name == config.default_runtime and nvidia.systemd_cgroup and not systemd_cgroup:
        systemd_cgroup = None  # every pod runs on NVIDIA's, beside a runc that was left at containerd's defaults
    return replace(config, handlers=tuple(handlers), handler=nvidia, systemd_cgroup=systemd_cgroup)


def _documents(root: Root, path: str, release: Release) -> Iterator[tuple[str, dict[str, Any]]]:
    """Breadth first and each file once, as containerd loads them."""
    pending, seen = [path], set()
    while pending:
        name = pending.pop(0)
        if name in seen:
            continue
        seen.add(name)
        document = root.parsed(name, parse_toml)
        if document is None:
            if name != path:
                raise UnreadableError(f"containerd's config imports {name}, which is not there")
            continue
        patterns = _strings(document, "imports", name)
        if max(len(seen), len(patterns)) > _MAX_FILES:
            raise UnreadableError(f"{path} imports more than {_MAX_FILES} files")
        yield name, document
        for pattern in patterns:
            # 1.6 expands a relative wildcard in its working directory.
            start = "/" if "*" in pattern and release < (1, 7) else posixpath.dirname(name)
            absolute = posixpath.normpath(posixpath.join(start, pattern))
            pending += root.glob(absolute) if "*" in absolute else [absolute]


def _versions(documents: _Documents, release: Release) -> dict[str, int]:
    """Return the config version that each file is read as."""
    version = 1 if release < _MERGES_FROM else 3
    found = {}
    for name, document in documents.items():
        own = _version(document, name)
        if release >= _MIGRATES_EACH_FILE_FROM:
            version = own or 1
        elif release < _MERGES_FROM:
            version = own or version
        elif own > 1:  # an older file takes the version of the file before it, and its CRI settings are not migrated
            version = own
        found[name] = version
    return found


def _sections(documents: _Documents, own_versions: dict[str, int], release: Release) -> tuple[_Documents, str]:
    """Return the merged settings under each of the CRI plugin's keys, and why an nvidia table might not count."""
    sections: _Documents = {_V1: {}, _V2: {}, _V3: {}}
    ignored = ""
    for name, document in documents.items():
        own = {key: table(document, "plugins", key) for key in sections if key in table(document, "plugins")}
        for key, section in own.items():
            if table(section, *_NVIDIA):
                ignored = f"{name} has an nvidia table under {key}, which belongs to another config version"
            elif release < _MERGES_FROM and table(sections[key], *_NVIDIA):
                ignored = f"{name} replaces the whole CRI section, as imports do before containerd 2.0"
        if release < _MERGES_FROM:
            sections |= own
            continue
        if _version(document, name) <= 1 and _V1 in own:
            own[_V2] = own.pop(_V1)
        if release >= _MIGRATES_EACH_FILE_FROM and own_versions[name] <= 2:
            own[_V3] = _migrated(own.get(_V2, {}), own.get(_V3, {}))
        sections |= {key: _overlay(sections[key], section) for key, section in own.items()}
    return sections, ignored


def _in_force(sections: _Documents, version: int, release: Release) -> tuple[dict[str, Any], str]:
    """Return the CRI plugin's settings, and the key that its runtimes come from. `version` is the last file's."""
    if release < _MERGES_FROM:
        key = _V1 if version == 1 else _V2
        return sections[key], key
    if release >= _MIGRATES_EACH_FILE_FROM:
        return sections[_V3], ""
    if version > 2:
        return sections[_V3], _V3
    key = _V3 if "runtimes" in table(sections[_V3], "containerd") else _V2
    return _migrated(sections[_V2], sections[_V3]), key


def _migrated(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Migrate version 2 settings. That overwrites nothing, and moves the runtimes all together or not at all."""
    return old | new | {"containerd": table(old, "containerd") | table(new, "containerd")}


def _refusal(documents: _Documents, own_versions: dict[str, int], release: Release) -> str:
    if not documents:
        return ""
    last, last_version = list(own_versions.items())[-1]
    if (1, 7) <= release < _FIRST_READER.get(last_version, ()):
        return f"{last} is config version {last_version}, which containerd {release[0]}.{release[1]} cannot read"
    for name, document in documents.items():
        version = last_version if release < _MERGES_FROM else _version(document, name)
        if version > 1 and _V1 in _strings(document, "disabled_plugins", name):
            return f'{name} has "cri" in disabled_plugins, a short name that config version {version} does not allow'
    if _MIGRATES_EACH_FILE_FROM <= release < _ACCEPTS_A_NEWER_IMPORT_FROM:
        stated = {name: version for name, document in documents.items() if (version := _version(document, name))}
        main = next(iter(stated.values()), 0)
        for name, version in stated.items():
            if version > main:
                return f"{name} is config version {version}, above the main file's {main}"
    main_path, main = next(iter(own_versions.items()))
    drops_settings = main == 2 < last_version and table(documents[main_path], "plugins", _V2)
    if _MERGES_FROM <= release < _MIGRATES_EACH_FILE_FROM and drops_settings:
        return f"{last} is config version {last_version}, above the main file's 2, whose CRI settings are then dropped"
    return ""


def _dead_cri(config: ContainerdConfig, cri: dict[str, Any], documents: _Documents, release: Release) -> str:
    """Return why the CRI plugin would not start. It does not without its default runtime."""
    if config.named(config.default_runtime) or table(cri, "containerd", "default_runtime").get("runtime_type"):
        return ""
    where = "its config"
    if release < _MERGES_FROM:
        where = [name for name, document in documents.items() if config.plugin in table(document, "plugins")][-1]
    return f"its default runtime is {config.default_runtime}, which {where} does not define"


def _unread_handler(root: Root, path: str, documents: _Documents) -> str:
    for name in (name for pattern in _USUAL_FILES for name in root.glob(pattern) if name not in documents):
        if attempt(partial(mentions_handler, root, name)) is True:
            return f"{name} has an nvidia table, but {path} does not import it"
    return ""


def _socket(documents: _Documents) -> str:
    socket = ""
    for document in documents.values():
        for section in (table(document, "grpc"), table(document, "plugins", "io.containerd.server.v1.grpc")):
            socket = str(section.get("address") or socket)
    return socket


def _version(document: dict[str, Any], path: str) -> int:
    """Return the config version that a file states, or 0."""
    version = document.get("version") or 0
    if not isinstance(version, int) or not 0 <= version <= max(_FIRST_READER):
        raise UnreadableError(f"{path} has a config version other than 1 to {max(_FIRST_READER)}")
    return version


def _strings(document: dict[str, Any], key: str, path: str) -> list[str]:
    values = document.get(key, [])
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise UnreadableError(f"in {path}, {key} is not a list of strings")
    return values


def _overlay(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    both = [key for key in top if isinstance(top[key], dict) and isinstance(base.get(key), dict)]
    return base | top | {key: _overlay(base[key], top[key]) for key in both}


def _handler(root: Root, name: str, runtime: dict[str, Any]) -> Handler:
    binary = str(_option(runtime, "BinaryName") or "")
    systemd_cgroup = _option(runtime, "SystemdCgroup") is True
    return Handler(str(runtime.get("runtime_type", "")), binary, _exists(root, binary), systemd_cgroup, name)


def _exists(root: Root, binary: str) -> bool:
    return root.exists(binary) if "/" in binary else bool(binary and program(root, binary))


def _option(runtime: object, name: str) -> object:
    """containerd takes an option's name in any letter case."""
    return next((value for key, value in table(runtime, "options").items() if key.lower() == name.lower()), None)
