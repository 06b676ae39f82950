"""containerd's effective config: the main file and its imports, merged as the installed version merges them.

Up to 1.7, a file that mentions the CRI plugin replaces that plugin's whole section. From 2.0 tables are merged.
"""

import posixpath
from collections.abc import Iterator
from typing import Any

from exporter.host.facts import ContainerdConfig, Handler
from exporter.host.root import Root, UnreadableError
from exporter.host.system import program
from exporter.host.toml import parse_toml, table

_V1, _V2, _V3 = "cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"
_NVIDIA = ("containerd", "runtimes", "nvidia")
_DEFAULT_IMPORTS = ["/etc/containerd/conf.d/*.toml"]
_MAX_FILES = 100
# The first release that reads each config version. 1.6 reads a version 3 file as if it were version 2.
_FIRST_READER = {3: (2, 0), 4: (2, 3)}

Release = tuple[int, ...]


def effective(root: Root, path: str, release: Release) -> ContainerdConfig:
    """`release` is containerd's major and minor version, or () if nothing tells it."""
    if release:
        return _merge(root, path, release)
    version = _version(root.parsed(path, parse_toml) or {}, path, 2)
    if version in _FIRST_READER:
        return _merge(root, path, _FIRST_READER[version])
    old, new = _merge(root, path, (1, 7)), _merge(root, path, (2, 0))
    if old.refused and new.refused:
        return new
    if (old.handler, old.systemd_cgroup) != (new.handler, new.systemd_cgroup):
        raise UnreadableError(f"containerd 1 and 2 read {path} differently, and nothing tells which one is installed")
    return old


def mentions_handler(root: Root, path: str) -> bool:
    return any(table(root.parsed(path, parse_toml), "plugins", key, *_NVIDIA) for key in (_V1, _V2, _V3))


def _merge(root: Root, path: str, release: Release) -> ContainerdConfig:
    documents = dict(_documents(root, path, release))
    own_versions = _versions(documents, release)
    version = list(own_versions.values())[-1] if documents else 2
    cri, ignored = _cri_section(documents, own_versions, release)
    disabled = {
        plugin for name, document in documents.items() for plugin in _strings(document, "disabled_plugins", name)
    }
    runtimes = table(cri, "containerd", "runtimes")
    default = str(table(cri, "containerd").get("default_runtime_name", "runc"))
    reference = runtimes.get("runc", runtimes.get(default) if default != "nvidia" else None)
    return ContainerdConfig(
        version=version,
        files=tuple(documents),
        refused=_refusal(own_versions, release),
        cri_enabled=not {_V1, _V2, _V3} & disabled,
        cdi_enabled=cri.get("enable_cdi", release >= (2, 0)) is True,
        default_runtime=default,
        systemd_cgroup=None if reference is None and "nvidia" in runtimes else _systemd_cgroup(reference),
        handler=_handler(root, table(runtimes, "nvidia")) if "nvidia" in runtimes else None,
        ignored_handler=ignored,
    )


def _documents(root: Root, path: str, release: Release) -> Iterator[tuple[str, dict[str, Any]]]:
    """Breadth first and each file once, as containerd loads them."""
    pending, seen = [path], set()
    while pending:
        name = pending.pop(0)
        if name in seen:
            continue
        seen.add(name)
        if len(seen) > _MAX_FILES:
            raise UnreadableError(f"{path} imports more than {_MAX_FILES} files")
        document = root.parsed(name, parse_toml)
        if document is None:
            if name != path:
                raise UnreadableError(f"containerd's config imports {name}, which is not there")
            continue
        yield name, document
        patterns = _strings(document, "imports", name)
        if name == path and "imports" not in document and release >= (2, 2) and path.startswith("/etc/containerd/"):
            patterns = _DEFAULT_IMPORTS
        for pattern in patterns[:_MAX_FILES]:
            # 1.6 expands a relative wildcard in its working directory.
            start = "/" if "*" in pattern and release < (1, 7) else posixpath.dirname(name)
            absolute = posixpath.normpath(posixpath.join(start, pattern))
            pending += root.glob(absolute) if "*" in absolute else [absolute]


def _versions(documents: dict[str, dict[str, Any]], release: Release) -> dict[str, int]:
    """Each file's config version. One that names none keeps that of the file before it."""
    version = 1 if release < (2, 0) else 3
    found = {}
    for name, document in documents.items():
        version = found[name] = _version(document, name, version)
    return found


def _cri_section(
    documents: dict[str, dict[str, Any]], own_versions: dict[str, int], release: Release
) -> tuple[dict[str, Any], str]:
    """The CRI plugin's settings, and a sentence if an nvidia table is not among them."""
    if not documents:
        return {}, ""
    last = list(own_versions.values())[-1]  # before 2.3, the last file's version decides how all are read
    sections: dict[str, dict[str, Any]] = {_V1: {}, _V2: {}, _V3: {}}
    ignored = ""
    for name, document in documents.items():
        for key in sections:
            if key not in table(document, "plugins"):
                continue
            section = table(document, "plugins", key)
            if table(section, *_NVIDIA):
                ignored = f"{name} has an nvidia table under {key}, which belongs to another config version"
            elif release < (2, 0) and table(sections[key], *_NVIDIA):
                ignored = f"{name} replaces the whole CRI section, as imports do before containerd 2.0"
            target = _V3 if release >= (2, 3) and key == _V2 and own_versions[name] == 2 else key
            sections[target] = section if release < (2, 0) else _overlay(sections[target], section)
    if release < (2, 0):
        cri = sections[_V1 if last == 1 else _V2]
    else:  # the migration from version 2 overwrites nothing
        cri = sections[_V2] | sections[_V3] if last == 2 else sections[_V3]
    return cri, "" if table(cri, *_NVIDIA) else ignored


def _refusal(own_versions: dict[str, int], release: Release) -> str:
    files = list(own_versions.items())
    if release >= (2, 0):  # 2.3 does not start; before it, the main file's CRI settings are silently dropped
        for path, version in files:
            if version > files[0][1]:
                return f"{path} is config version {version}, above the main file's {files[0][1]}"
    if files and (1, 7) <= release < _FIRST_READER.get(files[-1][1], ()):
        return (
            f"{files[-1][0]} is config version {files[-1][1]}, which containerd {release[0]}.{release[1]} cannot read"
        )
    return ""


def _version(document: dict[str, Any], path: str, default: int) -> int:
    version = document.get("version") or default
    if not isinstance(version, int) or not 1 <= version <= max(_FIRST_READER):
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


def _handler(root: Root, runtime: dict[str, Any]) -> Handler:
    binary = str(_option(runtime, "BinaryName") or "")
    exists = root.exists(binary) if "/" in binary else bool(binary and program(root, binary))
    return Handler(str(runtime.get("runtime_type", "")), binary, exists, _systemd_cgroup(runtime))


def _systemd_cgroup(runtime: object) -> bool:
    return _option(runtime, "SystemdCgroup") is True


def _option(runtime: object, name: str) -> object:
    """containerd takes an option's name in any letter case."""
    return next((value for key, value in table(runtime, "options").items() if key.lower() == name.lower()), None)
