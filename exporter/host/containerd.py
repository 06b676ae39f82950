"""The containerd that runs this node's pods: a service of its own, or the one inside K3s, RKE2, MicroK8s or k0s."""

import posixpath
import re
import time
from collections.abc import Iterable
from dataclasses import replace

from exporter.frozen import frozen
from exporter.host import (
    binaries,
    containerd_config,
    cri,
    handler_evidence,
    kubelet_runtime,
    rancher,
    services,
    versions,
)
from exporter.host.facts import Containerd, ContainerdConfig, Packages, Service, Unknown, attempt, known, maybe
from exporter.host.facts.containerd import Distribution
from exporter.host.facts.cri import CriStatus
from exporter.host.root import Root, UnreadableError
from exporter.host.system import program

_UNIT = "containerd.service"
_SOCKET = "/run/containerd/containerd.sock"
_PACKAGES = ("containerd", "containerd.io", "moby-containerd")
_OPERATOR_TOOLKIT_PID = "/run/nvidia/toolkit/toolkit.pid"


@frozen
class _Bundled:
    """Where a Kubernetes distribution keeps a containerd that we diagnose and never edit."""

    name: Distribution
    units: tuple[str, ...]
    config: str
    socket: str
    binary: str


_BUNDLED = (
    _Bundled(
        "microk8s",
        ("snap.microk8s.daemon-containerd.service",),
        "/var/snap/microk8s/current/args/containerd.toml",
        "/var/snap/microk8s/common/run/containerd.sock",
        "/snap/microk8s/current/bin/containerd",
    ),
    _Bundled(
        "k0s",
        ("k0sworker.service", "k0scontroller.service"),
        "/etc/k0s/containerd.toml",
        "/run/k0s/containerd.sock",
        "/var/lib/k0s/bin/containerd",
    ),
)


def read(root: Root, runtimes: tuple[str, ...], packages: Packages | None) -> Containerd | None:
    """Return None if no containerd runs pods here, as when it only serves Docker."""
    found = _find(root, runtimes, packages)
    return _with_evidence(root, found) if found else None


def _find(root: Root, runtimes: tuple[str, ...], packages: Packages | None) -> Containerd | None:
    """A distribution that runs comes first, then a kubelet that is in use, then whatever is installed."""
    installation = rancher.find(root)
    embedded = _embedded(root, installation)
    if embedded and embedded.service.running:
        return embedded
    if installation and (installation.service.running or (installation.enabled and installation.endpoint)):
        if not installation.endpoint and not root.exists(_SOCKET) and not services.read(root, _UNIT).running:
            return None  # a server without an agent, or one that is starting for the first time
        return _for_kubelet(root, installation.endpoint, runtimes, packages)
    has_kubelet = kubelet_runtime.is_in_use(root)
    if embedded and embedded.enabled and not services.read(root, "kubelet.service").running:
        return embedded
    if has_kubelet:
        return _for_kubelet(root, kubelet_runtime.endpoint(root), runtimes, packages)
    others_run = any(services.read(root, unit).running for unit in (_UNIT, "docker.service", "crio.service"))
    if embedded and not others_run:
        return embedded
    return _without_kubelet(root, runtimes, packages)


def _for_kubelet(root: Root, endpoint: str, runtimes: tuple[str, ...], packages: Packages | None) -> Containerd | None:
    if kubelet_runtime.is_another_runtime(endpoint) or "containerd" not in runtimes:
        return None
    service = services.read(root, _UNIT)
    if not endpoint:
        if "docker" in runtimes and program(root, "cri-dockerd"):
            return None
        if "crio" in runtimes and ("docker" in runtimes or not service.running):
            return None
    return replace(_standalone(root, service, packages, endpoint), has_kubelet=True)


def _without_kubelet(root: Root, runtimes: tuple[str, ...], packages: Packages | None) -> Containerd | None:
    service = services.read(root, _UNIT)
    if "containerd" not in runtimes or ("crio" in runtimes and not service.running):
        return None
    containerd = _standalone(root, service, packages)
    if "docker" not in runtimes:
        return replace(containerd, only_for_nerdctl=bool(program(root, "nerdctl")) and not program(root, "kubelet"))
    # Docker has a containerd too, but names its runtimes by itself. An NVIDIA handler shows that it has another use.
    config = maybe(containerd.config)
    return containerd if config and config.handler and service.running is not False else None


def _embedded(root: Root, installation: rancher.Installation | None) -> Containerd | None:
    """Return the containerd of a Kubernetes distribution. Of several, the one that runs, or else is enabled."""
    found = [_bundled(root, bundled) for bundled in _BUNDLED if root.exists(bundled.config)]
    if installation and not installation.endpoint and root.exists(installation.directory):
        found.append(_rancher(root, installation))
    return max(found, key=lambda containerd: (bool(containerd.service.running), containerd.enabled), default=None)


def _standalone(root: Root, service: Service, packages: Packages | None, endpoint: str = "") -> Containerd:
    words, _ = services.invocation(root, service.unit)
    path = services.option(words, "--config", "-config", "-c") or "/etc/containerd/config.toml"
    binary = words[0] if words and words[0].endswith("/containerd") else program(root, "containerd")
    # A release unpacked into /usr/local shadows the package's binary.
    installed = packages.installed if packages and not binary.startswith(("/usr/local/", "/opt/")) else ()
    version = next((package.version for package in installed if package.name in _PACKAGES), "")
    version = version.partition("~ds")[0] or _binary_version(root, binary)
    config = _config(root, path, version)
    configured = "" if isinstance(config, Unknown) else config.socket
    socket = endpoint or services.option(words, "--address", "-address", "-a") or configured or _SOCKET
    return Containerd(
        "containerd",
        service,
        path,
        config,
        version,
        changed=attempt(lambda: _newer(root, service, _handler_files(root, known(config)))),
        socket=socket,
        enabled=services.is_enabled(root, service.unit),
    )


def _bundled(root: Root, bundled: _Bundled) -> Containerd:
    found = [services.read(root, unit) for unit in bundled.units]
    service = max(found, key=lambda one: (bool(one.running), services.is_enabled(root, one.unit)))
    enabled, version = services.is_enabled(root, service.unit), _binary_version(root, bundled.binary)
    config = _config(root, bundled.config, version)
    return Containerd(
        bundled.name,
        service,
        bundled.config,
        config,
        version,
        socket=bundled.socket,
        enabled=enabled,
        has_kubelet=enabled,
    )


def _rancher(root: Root, installation: rancher.Installation) -> Containerd:
    home, service, path = installation.home, installation.service, f"{installation.directory}/config.toml"
    version = _binary_version(root, root.first(f"{home}/bin/containerd", f"{home}/data/current/bin/containerd"))
    config = _config(root, path, version)
    if not root.exists(path):
        config = Unknown(f"{installation.name} has not rendered {path} yet")
    return Containerd(
        installation.name,
        service,
        path,
        config,
        version,
        templates=attempt(lambda: rancher.templates(root, installation)),
        rendered_bare=attempt(lambda: rancher.is_bare(root, path)),
        changed=attempt(lambda: _newer(root, service, _rancher_inputs(root, installation, known(config)))),
        default_cni=attempt(lambda: root.names("/etc/cni/net.d")) != [],
        socket=rancher.SOCKET,
        enabled=installation.enabled,
        has_kubelet=installation.enabled or bool(service.running),
    )


def _config(root: Root, path: str, version: str) -> ContainerdConfig | Unknown:
    return attempt(lambda: containerd_config.effective(root, path, versions.numbers(version)[:3]))


def _with_evidence(root: Root, containerd: Containerd) -> Containerd:
    """Add the running containerd's own answer, and what else the node shows about its handler."""
    answer = attempt(lambda: _ask(root, containerd))
    status = maybe(answer)
    running = containerd_config.of_answer(root, status) if status else None
    containerd = replace(
        containerd, cri=answer, running=running, operator_configures=root.exists(_OPERATOR_TOOLKIT_PID)
    )
    if status and running:
        if not containerd.version and root.exists(containerd.config_path):
            config = _config(root, containerd.config_path, status.version)
            containerd = replace(containerd, version=status.version, config=config)
        containerd = replace(containerd, edited=attempt(lambda: _was_edited(root, containerd, status)) is not False)
    handlers = [config.handler for config in (running, maybe(containerd.config)) if config]
    if None in handlers:
        own_log = ""
        if containerd.is_rancher:
            own_log = containerd.config_path.replace("/etc/containerd/config.toml", "/containerd/containerd.log")
        needed = attempt(lambda: handler_evidence.of_need(root, containerd.socket, own_log))
        containerd = replace(containerd, handler_needed=needed)
    if handler := next(filter(None, handlers), None):
        absent = attempt(lambda: handler_evidence.absent_driver_root(root, handler.binary))
        containerd = replace(containerd, absent_driver_root=absent)
    return containerd


def _ask(root: Root, containerd: Containerd) -> CriStatus | None:
    status = cri.ask(root, containerd.socket, containerd.service)
    if status is None and containerd.service.running and cri.is_live(root):
        raise UnreadableError(f"{containerd.service.unit} runs, but there is no socket at {containerd.socket} to ask")
    return status


def _was_edited(root: Root, containerd: Containerd, status: CriStatus) -> bool:
    """A file's ctime shows a change even if its mtime was kept, and a directory's shows a file that was removed."""
    if versions.numbers(status.version)[:2] != versions.numbers(containerd.version)[:2]:
        return True
    home = posixpath.dirname(containerd.config_path)
    paths = [*known(containerd.config).files, home, *root.glob(f"{home}/*.d"), f"/etc/systemd/system/{_UNIT}.d"]
    socket = root.stat(containerd.socket)
    started = containerd.service.started or (socket.st_ctime if socket else 0)
    return any(found.st_ctime > started for found in map(root.stat, paths) if found)


def _rancher_inputs(root: Root, installation: rancher.Installation, config: ContainerdConfig) -> list[str]:
    """What the service reads about the NVIDIA runtime. config.toml is its output, and always newer than its start."""
    unit = installation.service.unit
    name = unit.removesuffix(".service")
    environments = (f"/etc/default/{name}", f"/etc/sysconfig/{name}", f"/etc/systemd/system/{unit}.env")
    in_force = root.first(*installation.template_paths)
    return [
        *([in_force] if in_force and "nvidia" in root.text(in_force) else []),
        *(path for path in _handler_files(root, config) if path != config.files[0]),
        *(path for path in environments if re.search(r"^\s*PATH=", root.text(path), re.M)),
    ]


def _handler_files(root: Root, config: ContainerdConfig) -> list[str]:
    return [path for path in config.files if containerd_config.mentions_handler(root, path)]


def _newer(root: Root, service: Service, paths: Iterable[str]) -> tuple[str, ...]:
    """A time in the future comes from a wrong clock, and no restart would ever get past it."""
    if service.started is None:
        return ()
    now = time.time()
    return tuple(path for path in paths if (found := root.stat(path)) and service.started < found.st_mtime <= now)


def _binary_version(root: Root, path: str) -> str:
    return binaries.version_after(root, path, rb"containerd/containerd(?:/v2)?/version\.Version=")
