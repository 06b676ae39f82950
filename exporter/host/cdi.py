"""NVIDIA's CDI specs: which are in force, and where they no longer match the node.

A spec in /var/run/cdi silently outranks one in /etc/cdi, device by device. A device that two files of one directory
define is dropped.
"""

import json
import operator
import posixpath
import re
from collections import Counter
from dataclasses import replace
from typing import Any

from exporter.frozen import frozen
from exporter.host import cdi_refresh, cdi_requests, toolkit
from exporter.host.facts import Cdi, CdiSpec, DeviceNumber, attempt
from exporter.host.facts.toolkit import NEWER_FIELDS
from exporter.host.root import MIB, Root, UnreadableError

_KIND = "nvidia.com/gpu"
_UVM = "/dev/nvidia-uvm"
_MAX_ITEMS = 20_000  # YAML aliases can make a small file describe millions
_DRIVER_VERSION = re.compile(r"(?:/lib(?:cuda|nvidia-ml)\.so\.|^--host-driver-version=)([0-9]{3,4}(?:\.[0-9]+){1,2})$")


@frozen
class _Document:
    kind: str = ""
    invalid: str = ""
    devices: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    numbers: tuple[DeviceNumber, ...] = ()
    driver_versions: tuple[str, ...] = ()
    version: str = ""
    newer_fields: tuple[str, ...] = ()


def read(root: Root) -> Cdi:
    specs: list[CdiSpec] = []
    conflicts: list[str] = []
    others: list[str] = []
    claimed: set[str] = set()
    majors = toolkit.character_majors(root)
    for directory in (root.first("/var/run/cdi", "/run/cdi") or "/var/run/cdi", "/etc/cdi"):
        paths = [f"{directory}/{name}" for name in root.names(directory) if name.endswith((".json", ".yaml"))]
        documents = {path: document for path in paths if (document := _document(root, path))}
        others += [path for path, document in documents.items() if "nvidia.com/" in document.kind != _KIND]
        ours = {path: document for path, document in documents.items() if document.kind == _KIND}
        defined = Counter(name for document in ours.values() for name in document.devices if name not in claimed)
        for path, document in ours.items():
            if any(defined[name] > 1 for name in document.devices):
                conflicts.append(path)
            effective = any(name in defined for name in document.devices) or bool(document.invalid and not claimed)
            specs.append(_compare(root, path, document, majors) if effective else _outranked(path, document))
        claimed.update(defined)
    refresh = cdi_refresh.read(root)
    return Cdi(
        specs=tuple(specs),
        conflicts=tuple(conflicts),
        others=tuple(others),
        refresh_service=bool(refresh and not refresh.idle_because),
        refresh=refresh,
        asked_for_by=attempt(lambda: cdi_requests.first(root)),
    )


def _outranked(path: str, document: _Document) -> CdiSpec:
    """A runtime that cannot read the spec in force falls back on this one, so its version still matters."""
    return CdiSpec(path, effective=False, version=document.version, newer_fields=document.newer_fields)


def _document(root: Root, path: str) -> _Document | None:
    try:
        return root.parsed(path, _parse)
    except UnreadableError:
        if "nvidia" in posixpath.basename(path).lower():
            raise
        return None  # another vendor's trouble


def _compare(root: Root, path: str, document: _Document, majors: dict[str, int]) -> CdiSpec:
    missing = tuple(needed for needed in document.paths if not root.exists(needed))
    pairs = ((theirs, toolkit.device_number(root, theirs.path, majors)) for theirs in document.numbers)
    wrong = tuple((theirs, ours) for theirs, ours in pairs if ours and ours != theirs)
    return CdiSpec(
        path,
        invalid=document.invalid,
        devices=document.devices,
        missing_paths=missing,
        driver_versions=document.driver_versions,
        wrong_numbers=wrong,
        version=document.version,
        newer_fields=document.newer_fields,
        lacks_uvm="/dev/nvidiactl" in document.paths and _UVM not in document.paths and root.exists(_UVM),
    )


def _parse(root: Root, path: str) -> _Document:
    text = root.text(path, MIB // 2)
    name = posixpath.basename(path).lower()
    if "nvidia" not in text and "nvidia" not in name:
        return _Document()
    try:
        spec = _load(text)
        document = _Document(kind=_text(spec["kind"]))
        return _extract(spec) if document.kind == _KIND else document
    except (KeyError, TypeError, AttributeError):
        invalid = _Document(invalid="it lacks the kind, the devices or the layout of a CDI spec")
    except ValueError as error:
        invalid = _Document(invalid=str(error))
    named = re.search(r"""kind["']?: *["']?([\w./-]+)""", text)
    ours = named[1] == _KIND or _KIND.startswith(named[1]) if named else name.startswith("nvidia")
    return replace(invalid, kind=_KIND if ours else "")


def _load(text: str) -> Any:
    import yaml  # 2 MiB that a node without a spec never needs

    from exporter.host import quick_yaml

    try:
        # JSON may hold tabs, which YAML may not.
        return json.loads(text) if text.startswith('{"') or re.match(r'\{\s+"', text) else quick_yaml.load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else getattr(error, "lineno", None)
        raise ValueError(f"it is not valid YAML or JSON{f' (line {line})' if line else ''}") from None


def _extract(spec: Any) -> _Document:
    paths: list[str] = []
    arguments: list[str] = []
    numbers: list[DeviceNumber] = []
    fields: set[str] = set()
    if not spec["devices"]:
        raise ValueError("it defines no device")
    for owner in (*spec["devices"], spec):
        edits = owner.get("containerEdits") or {}
        fields.update(name for name in NEWER_FIELDS if name in owner or name in edits)
        for node in edits.get("deviceNodes") or ():
            paths.append(_text(node.get("hostPath") or node["path"]))
            if major := node.get("major"):  # a minor of 0 is left out
                numbers.append(DeviceNumber(paths[-1], operator.index(major), operator.index(node.get("minor") or 0)))
        paths += [_text(mount["hostPath"]) for mount in edits.get("mounts") or ()]
        for hook in edits.get("hooks") or ():
            paths.append(_text(hook["path"]))
            arguments += [word for word in hook.get("args") or () if isinstance(word, str)][:_MAX_ITEMS]
            _limit(arguments)
        _limit(paths)
    driver_versions = {match[1] for word in {*paths, *arguments} if (match := _DRIVER_VERSION.search(word))}
    return _Document(
        kind=_KIND,
        devices=tuple(dict.fromkeys(_text(device["name"]) for device in spec["devices"])),
        paths=tuple(path for path in dict.fromkeys(paths) if path.startswith("/")),
        numbers=tuple(dict.fromkeys(numbers)),
        driver_versions=tuple(sorted(driver_versions)),
        version=_schema_version(spec.get("cdiVersion")),
        newer_fields=tuple(sorted(fields)),
    )


def _schema_version(value: object) -> str:
    found = re.fullmatch(r"v?([0-9]{1,3}(?:\.[0-9]{1,3}){2})", value) if isinstance(value, str) else None
    return found[1] if found else ""


def _text(value: object) -> str:
    if not isinstance(value, str | int):
        raise TypeError
    return str(value)


def _limit(items: list[str]) -> None:
    if len(items) > _MAX_ITEMS:
        raise ValueError(f"it has more than {_MAX_ITEMS} entries")
