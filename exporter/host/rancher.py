"""Finds K3s and RKE2, whatever their unit is called and wherever their data lies, and reads their templates."""

import posixpath
import re
import tomllib
from typing import Literal

from exporter.frozen import frozen
from exporter.host import kubelet_runtime, services, yaml_settings
from exporter.host.facts import Service, Template
from exporter.host.root import Root, UnreadableError
from exporter.host.system import program

Name = Literal["k3s", "rke2"]

SOCKET = "/run/k3s/containerd/containerd.sock"  # RKE2's too

_UNITS: dict[Name, tuple[str, ...]] = {
    "k3s": ("k3s.service", "k3s-agent.service"),
    "rke2": ("rke2-server.service", "rke2-agent.service"),
}
_KEYS = ("data-dir", "container-runtime-endpoint", "docker")
_TEMPLATES = ("config-v3.toml.tmpl", "config.toml.tmpl")  # the first that exists is in force
_BASE = re.compile(r"""\{\{-?\s*template\s+"base"\s""")
_NVIDIA_TABLE = re.compile(r"""^\s*\[[^\n]*\.runtimes\.["']?nvidia["']?(\.options)?\s*\]""", re.M)


@frozen
class Installation:
    name: Name
    service: Service
    enabled: bool
    home: str  # its data-dir
    endpoint: str = ""  # the socket of an outside runtime that it uses in place of its own containerd

    @property
    def directory(self) -> str:
        """Where it renders containerd's config."""
        return f"{self.home}/agent/etc/containerd"

    @property
    def template_paths(self) -> list[str]:
        return [f"{self.directory}/{name}" for name in _TEMPLATES]


def find(root: Root) -> Installation | None:
    """Return the installation that runs, else one that is enabled, else one that is merely there."""
    found = [_installation(root, name) for name in _UNITS if _has_traces(root, name)]
    return max(
        found, key=lambda one: (bool(one.service.running), one.enabled, root.exists(one.directory)), default=None
    )


def templates(root: Root, installation: Installation) -> tuple[Template, ...]:
    return tuple(_template(root, path) for path in installation.template_paths if root.exists(path))


def is_bare(root: Root, path: str) -> bool:
    """Return whether a template, or what was rendered from it, has nothing but `imports` and `version = 2`."""
    return bool(root.parsed(path, _parse_as_bare))


def _has_traces(root: Root, name: Name) -> bool:
    places = (f"/var/lib/rancher/{name}", f"/etc/rancher/{name}", f"/opt/{name}/bin/{name}", f"/opt/bin/{name}")
    return bool(root.first(*places) or program(root, name))


def _installation(root: Root, name: Name) -> Installation:
    service = _service(root, name)
    enabled, home = services.is_enabled(root, service.unit), f"/var/lib/rancher/{name}"
    try:
        settings = _settings(root, name, service.unit)
    except UnreadableError:
        if not root.exists(f"{home}/agent/etc/containerd"):
            raise
        settings = {}  # only root may read its config, and its data is in the usual place
    if settings.get("data-dir"):
        home = posixpath.normpath(posixpath.join("/", settings["data-dir"]))
    endpoint = kubelet_runtime.socket_path(settings.get("container-runtime-endpoint", ""))
    if settings.get("docker", "").lower() == "true":
        endpoint = kubelet_runtime.DOCKERSHIM
    return Installation(name, service, enabled, home, "" if endpoint == SOCKET else endpoint)


def _service(root: Root, name: Name) -> Service:
    """RKE2 installs both its units on every node: the one that runs counts, else the one that is enabled."""

    def rank(service: Service) -> tuple[bool, bool, bool]:
        unit = service.unit
        return bool(service.running), services.is_enabled(root, unit), bool(services.unit_file(root, unit))

    found = [services.read(root, unit) for unit in _UNITS[name]]
    if not any(service.running for service in found):
        found += [services.read(root, unit) for unit in services.running_program(root, name)]
    return max(found, key=rank)


def _settings(root: Root, name: Name, unit: str) -> dict[str, str]:
    """Flags outrank the config file's drop-ins, those outrank the file, and the file outranks the environment."""
    words, environment = services.invocation(root, unit)
    settings = {"data-dir": environment.get(f"{name.upper()}_DATA_DIR", "")}
    config = services.option(words, "--config", "-c") or environment.get(f"{name.upper()}_CONFIG_FILE")
    config = config or f"/etc/rancher/{name}/config.yaml"
    drop_ins = [path for path in root.glob(f"{config}.d/*") if path.lower().endswith((".yaml", ".yml"))]
    for path in (config, *drop_ins):
        settings |= yaml_settings.read(root, path, _KEYS)
    flags = {
        "data-dir": services.option(words, "--data-dir", "-d"),
        "container-runtime-endpoint": services.option(words, "--container-runtime-endpoint"),
        "docker": "true" if {"--docker", "--docker=true"} & set(words) else "",
    }
    return settings | {key: value for key, value in flags.items() if value}


def _template(root: Root, path: str) -> Template:
    """A Go template, which no TOML parser can read."""
    if is_bare(root, path):
        return Template(path, "bare")
    lines = map(str.strip, root.text(path).splitlines())
    active = "\n".join(line for line in lines if line and not line.startswith("#"))
    if not _BASE.search(active):
        return Template(path, "own" if re.search(r"\{\{|cni|^imports\b", active, re.M) else "partial")
    unconditional = not re.search(r"\{\{-?\s*(if|with|range)\b", active)
    repeats = unconditional and _NVIDIA_TABLE.search(active) and program(root, "nvidia-container-runtime")
    return Template(path, "duplicate" if repeats else "extends_base")


def _parse_as_bare(root: Root, path: str) -> bool:
    text = root.text(path)
    if re.search(r"^[^#\n]*\{\{", text, re.M):
        return False
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError):
        return False
    return document.keys() == {"imports", "version"} and document["version"] == 2
