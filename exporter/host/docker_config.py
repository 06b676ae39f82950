"""Reads daemon.json and the unit's flags as dockerd does. Both can hold a proxy's password, so no value is quoted."""

import codecs
import itertools
import json
import re
from typing import Any

from exporter.host import services
from exporter.host.facts.engines import DockerConfig, OciRuntime
from exporter.host.root import MIB, Root
from exporter.host.system import program
from exporter.host.toml import table

# From this release on, dockerd accepts a byte order mark and an empty file, and no longer ignores trailing text.
_NEW_PARSER = (23,)
# The flags whose setting has another name in daemon.json.
_SETTING_OF_FLAG = {
    "-D": "debug",
    "-G": "group",
    "-H": "hosts",
    "-b": "bridge",
    "-g": "graph",
    "-l": "log-level",
    "-p": "pidfile",
    "-s": "storage-driver",
    "--add-runtime": "runtimes",
    "--authorization-plugin": "authorization-plugins",
    "--default-address-pool": "default-address-pools",
    "--default-ulimit": "default-ulimits",
    "--dns-opt": "dns-opts",
    "--exec-opt": "exec-opts",
    "--host": "hosts",
    "--insecure-registry": "insecure-registries",
    "--label": "labels",
    "--log-opt": "log-opts",
    "--node-generic-resource": "node-generic-resources",
    "--registry-mirror": "registry-mirrors",
    "--storage-opt": "storage-opts",
}
# dockerd stops at any setting that it does not know. These are the slips that people make over NVIDIA's runtime.
_MISTAKEN = ("runtime", "nvidia", "default_runtime", "defaultRuntime", "default-runtimes", "path", "runtimeArgs")


def read(root: Root, path: str, words: list[str], release: tuple[int, ...]) -> DockerConfig:
    """`words` are the unit's flags, and `release` is empty if the version is not known."""
    flags = tuple(dict.fromkeys(filter(None, map(_setting_of, words))))
    try:
        document = parse(root.read(path, MIB // 2), release)
        refused = _refusal(document, flags)
    except ValueError as error:
        document, refused = {}, str(error)

    def setting(name: str, default: str) -> str:
        value = services.option(words, f"--{name}") or document.get(name)
        return value if value and isinstance(value, str) else default

    hosts = document.get("hosts") if isinstance(document.get("hosts"), list) else []
    addresses = [*map(str, hosts or ()), *_values(words, "-H", "--host")]
    cdi = table(document, "features").get("cdi")
    return DockerConfig(
        refused=f"{path} {refused}" if refused else "",
        runtimes=_runtimes(root, path, document, words),
        default_runtime=setting("default-runtime", "runc"),
        live_restore=document.get("live-restore") is True or bool({"--live-restore", "--live-restore=true"} & {*words}),
        cdi=cdi if isinstance(cdi, bool) else None,
        flags=flags,
        sockets=tuple(address.removeprefix("unix://") for address in addresses if address.startswith("unix:///")),
        data_root=setting("data-root", "/var/lib/docker"),
    )


def parse(data: bytes | None, release: tuple[int, ...] = ()) -> dict[str, Any]:
    """Return the settings. Raises ValueError, with a clause about the file, if this release would not read it."""
    if data is None:
        return {}
    is_old = bool(release) and release < _NEW_PARSER
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if is_old and (is_utf16 or data.startswith(codecs.BOM_UTF8)):
        raise ValueError("begins with a byte order mark, which Docker before 23 cannot read")
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
    if not text.strip():
        if is_old:
            raise ValueError("is empty, which Docker before 23 cannot read")
        return {}
    try:
        if is_old:
            document, _ = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
        else:
            document = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON (line {error.lineno})") from None
    except (ValueError, RecursionError):
        raise ValueError("is not valid JSON") from None
    if not isinstance(document, dict | None):
        raise ValueError("does not hold a JSON object")
    return document or {}


def exists(root: Root, path: str) -> bool:
    """Return whether a runtime's program is there. A bare name is looked for on a service's PATH."""
    return root.exists(path) if "/" in path else bool(path and program(root, path))


def _values(words: list[str], *flags: str) -> list[str]:
    """Return each value of a flag that can be repeated."""
    values = []
    for word, following in itertools.pairwise([*words, ""]):
        flag, equals, attached = word.partition("=")
        if flag in flags:
            values.append(attached if equals else following)
    return values


def _setting_of(word: str) -> str:
    flag = re.match(r"(--[a-z][a-z0-9-]*|-[A-Za-z])(?:=|$)", word)
    return _SETTING_OF_FLAG.get(flag[1], flag[1].lstrip("-")) if flag else ""


def _refusal(document: dict[str, Any], flags: tuple[str, ...]) -> str:
    if both := [name for name in flags if name in document]:
        return f"sets {' and '.join(both)}, which docker.service also gives as a flag"
    if mistaken := [name for name in _MISTAKEN if name in document]:
        return f'has a setting "{mistaken[0]}", which dockerd does not know at the top level'
    runtimes = {} if document.get("runtimes") is None else document["runtimes"]
    if not isinstance(runtimes, dict) or not all(isinstance(runtime, dict) for runtime in runtimes.values()):
        return 'has "runtimes" that are not objects, each under its name'
    if "runc" in runtimes:
        return 'defines a runtime "runc", which is a name that Docker keeps for itself'
    return ""


def _runtimes(root: Root, path: str, document: dict[str, Any], words: list[str]) -> tuple[OciRuntime, ...]:
    found = []
    for name in table(document, "runtimes"):
        settings = {key.lower(): value for key, value in table(document, "runtimes", name).items()}
        binary = str(settings.get("path") or "")
        is_a_shim = bool(settings.get("runtimetype"))
        found.append(OciRuntime(name, binary, is_a_shim or exists(root, binary), path))
    for value in _values(words, "--add-runtime"):
        name, _, binary = value.partition("=")
        found.append(OciRuntime(name, binary, exists(root, binary)))
    return tuple(found)
