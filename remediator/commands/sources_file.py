"""Reads the --sources file: further driver sources, and mirrors for a site that cannot reach NVIDIA."""

import re
from pathlib import Path

from exporter.config_file import ConfigError, Section, load_yaml
from remediator.plan.case import RepairOptions
from remediator.plan.nvidia.sources import ARCHITECTURES, Repository, Source

_SOURCE = (
    *("name", "systems", "architectures", "module", "min_branch", "max_branch"),
    *("packages", "fabric_manager", "dkms", "repository"),
)
# Each of these ends up in a command or a file that root acts on.
_SHAPES = {
    "name": (r"[a-z0-9][a-z0-9-]{0,39}", "lower-case letters, digits and dashes"),
    "package": (r"[A-Za-z0-9](?:[\w.+-]|<branch>){0,99}(?<!-)", "a package's name"),
    "system": (r"[a-z][a-z0-9.-]*-[0-9][0-9.]*", "os-release's ID and VERSION_ID, such as ubuntu-24.04"),
    "url": (r"(https?://[\w.:\[\]-]+|file://)(/[\w./~%+=$()-]*)?", "an http, https or file address with no password"),
    "suite": (r"[\w./-]+( [\w./-]+)*", "apt's suite and components, such as `stable main`"),
    "sha256": (r"([0-9a-fA-F]{64})?", "64 hexadecimal digits"),
}


def load(path: Path) -> RepairOptions:
    top = Section(str(path), load_yaml(path), ("version", "sources", "mirrors", "debian_mirrors"))
    if top.get("version", 0) != 1:
        raise top.error("version", "expected 1")
    pairs: dict[object, object] = top.get("mirrors", {})
    entries: list[object] = top.get("sources", [])
    return RepairOptions(
        sources=tuple(_source(f"{path}: source {number}", entry) for number, entry in enumerate(entries, 1)),
        mirrors=tuple((_address(top, "mirrors", old), _address(top, "mirrors", new)) for old, new in pairs.items()),
        debian_mirrors=tuple(_address(top, "debian_mirrors", url) for url in top.texts("debian_mirrors")),
    )


def _source(where: str, data: object) -> Source:
    entry = Section(where, data, _SOURCE)
    if missing := [key for key in ("name", "systems", "module", "packages") if key not in entry]:
        raise ConfigError(f"{where}: {missing[0]} is missing")
    for key in ("systems", "packages"):
        if not entry.texts(key):
            raise entry.error(key, "expected at least one")
    architectures = tuple(entry.texts("architectures")) or ARCHITECTURES
    if not set(architectures) <= set(ARCHITECTURES):
        raise entry.error("architectures", f"expected some of {', '.join(ARCHITECTURES)}")
    low, high = entry.get("min_branch", 0), entry.get("max_branch", 0)
    if min(low, high) < 0 or 0 < high < low:
        raise entry.error("min_branch", "expected a branch such as 580, and not above max_branch")
    name, manager = _shaped(entry, "name", "name", entry.get("name", "")), entry.get("fabric_manager", "")
    return Source(
        name=name,
        systems=tuple(_shaped(entry, "systems", "system", system.lower()) for system in entry.texts("systems")),
        flavour="open" if entry.choice("module", ("open", "proprietary")) == "open" else "proprietary",
        packages=tuple(_shaped(entry, "packages", "package", package) for package in entry.texts("packages")),
        min_branch=low or None,
        max_branch=high or None,
        repository=_repository(name, entry.section("repository", ("url", "key", "key_sha256", "suite"))),
        fabric_manager=manager and _shaped(entry, "fabric_manager", "package", manager),
        dkms=entry.get("dkms", True),
        architectures=architectures,
    )


def _repository(name: str, section: Section) -> Repository | str:
    if not section:
        return ""
    key = _shaped(section, "key", "url", section.get("key", ""))
    sha256 = _shaped(section, "key_sha256", "sha256", section.get("key_sha256", "")).lower()
    if key.startswith("http:") and not sha256:
        raise section.error("key", "a key that comes without TLS needs key_sha256")
    suite = _shaped(section, "suite", "suite", section.get("suite", "/"))
    return Repository(name, _shaped(section, "url", "url", section.get("url", "")), key, sha256, suite)


def _address(section: Section, key: str, value: object) -> str:
    return _shaped(section, key, "url", value).rstrip("/")


def _shaped(section: Section, key: str, shape: str, value: object) -> str:
    pattern, words = _SHAPES[shape]
    if not isinstance(value, str) or not re.fullmatch(pattern, value, re.A):
        raise section.error(key, f"expected {words}")
    return value
