"""The system's Docker daemon: its service, its config, what it says of itself, and whether it saw the toolkit."""

import json
import stat
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from exporter import process
from exporter.host import cri, docker_config, handler_evidence, oci_hooks, package_log, services, versions
from exporter.host.facts import Service, Unknown, attempt, known, maybe
from exporter.host.facts.engines import NVIDIA, Docker, DockerConfig, DockerDaemon, nvidia_runtime
from exporter.host.root import MIB, Root, UnreadableError
from exporter.host.system import assignments, program
from exporter.host.toml import table

UNIT = "docker.service"
HOOK_PACKAGE = "nvidia-container-toolkit"

_PACKAGES = ("docker-ce", "docker.io", "moby-engine", "docker")
_TOOLKIT_CONFIG_DIRECTORY = "/etc/nvidia-container-runtime"
_SNAP_CONFIG = "/var/snap/docker/current/config/daemon.json"
_SOCKET_ENABLED = "/etc/systemd/system/sockets.target.wants/docker.socket"
_UNIX_SOCKETS = "/proc/1/net/unix"
_LISTENING = b"00010000"
_MOST_CONTAINERS = 2000


def read(root: Root, packages: Mapping[str, str], *, ask: bool) -> Docker:
    """`packages` gives the version of each installed package."""
    service = services.read(root, UNIT)
    words, _ = services.invocation(root, UNIT)
    path = services.option(words, "--config-file") or Docker.config_path
    version = next((packages[name] for name in _PACKAGES if name in packages), "")
    config = attempt(lambda: docker_config.read(root, path, words, versions.numbers(version)))
    readable = maybe(config)
    socket = readable.sockets[0] if readable and readable.sockets else _activation_socket(root)
    hook = program(root, oci_hooks.PROGRAM)
    runtime = nvidia_runtime(readable.runtimes) if readable else None
    absent = attempt(partial(handler_evidence.absent_driver_root, root, runtime.path)) if runtime else ""
    return Docker(
        service=service,
        config_path=path,
        config=config,
        daemon=attempt(lambda: _ask(root, service, socket, may_run=ask and root.is_ours)),
        socket=socket,
        version=version,
        enabled=services.is_enabled(root, UNIT) and bool(services.unit_file(root, UNIT)),
        on_demand=service.running is False and _listens(root, socket),
        runs_pods=_runs(root, "kubelet.service") and _runs(root, "cri-docker.service", "cri-dockerd.service"),
        hook=hook,
        absent_driver_root=absent,
        hook_came_later=attempt(lambda: _came_later(root, service, hook, packaged=HOOK_PACKAGE in packages)),
        config_changed=attempt(lambda: _is_newer(root, path, service)),
        containers_on_nvidia=attempt(lambda: _containers_on_nvidia(root, known(config))),
    )


def other_daemon(root: Root) -> str:
    """Return "snap" or "rootless" if such a Docker runs. Only root may look into a user's directory."""
    if _runs(root, "snap.docker.dockerd.service"):
        return "snap"
    return "rootless" if maybe(attempt(lambda: root.glob("/run/user/*/docker.sock"))) else ""


def config_read_instead(root: Root, docker: Docker | None, other: str) -> str:
    """Return the config that Docker reads, if it lacks the runtime that `nvidia-ctk` put into the usual file."""
    path = docker.config_path if docker else Docker.config_path
    if other == "snap" and not (docker and docker.service.running):
        path = _SNAP_CONFIG
    if path == Docker.config_path or not _defines_nvidia(root, Docker.config_path):
        return ""
    return "" if _defines_nvidia(root, path) else path


def _defines_nvidia(root: Root, path: str) -> bool:
    return nvidia_runtime(docker_config.read(root, path, [], ()).runtimes) is not None


def _runs(root: Root, *units: str) -> bool:
    return any(services.read(root, unit).running for unit in units)


def _activation_socket(root: Root) -> str:
    unit = services.unit_file(root, "docker.socket")
    address = assignments(root.text(unit)).get("ListenStream", "") if unit else ""
    return address if address.startswith("/") else Docker.socket


def _listens(root: Root, socket: str) -> bool:
    """Return whether systemd listens for a stopped daemon. It keeps no record of that, but the kernel has a list."""
    if not root.exists(_UNIX_SOCKETS):  # a copied tree
        return _runs(root, "docker.socket") or bool(root.link_name(_SOCKET_ENABLED))
    names = {socket.encode(), root.resolve(socket).encode()}
    rows = (line.split() for line in root.lines(_UNIX_SOCKETS, 64 * MIB))
    return any(len(row) > 7 and row[3] == _LISTENING and row[7] in names for row in rows)


def _ask(root: Root, service: Service, socket: str, *, may_run: bool) -> DockerDaemon | None:
    """Ask only a daemon that runs, since a connection would start one that does not. docker_api says more."""
    found = root.stat(socket)
    if service.running is False or found is None or not stat.S_ISSOCK(found.st_mode):
        return None
    if "podman" in root.resolve(socket):  # podman-docker links Docker's socket to its own
        return None
    if service.running is None and not root.exists("/run/docker.pid"):
        return None
    if may_run and service.running and _is_stopping():
        raise UnreadableError(f"{UNIT} is stopping")
    from exporter.host import docker_api  # it brings http.client, which a node without Docker never needs

    this_run = (service.started, found.st_ino, found.st_ctime_ns)
    client = root.remember((UNIT, socket), this_run, lambda: docker_api.Client(root.locate(socket), socket))
    answer = client.daemon()
    if isinstance(answer, Unknown) and not cri.is_live(root):
        return None
    daemon = known(answer)
    checked = (replace(runtime, exists=docker_config.exists(root, runtime.path)) for runtime in daemon.runtimes)
    return replace(daemon, runtimes=tuple(checked))


def _is_stopping() -> bool:
    return process.run(["systemctl", "is-active", UNIT], 5).stdout.strip() in ("deactivating", "inactive")


def _came_later(root: Root, service: Service, hook: str, *, packaged: bool) -> bool:
    """dockerd looks for the hook once, as it starts. An upgrade of the toolkit after that does no harm."""
    if not hook or service.started is None:
        return False
    logged = package_log.was_installed_after(root, HOOK_PACKAGE, service.started) if packaged else None
    if logged is not None:
        return logged
    directory, found = root.stat(_TOOLKIT_CONFIG_DIRECTORY), root.stat(hook, follow=not cri.is_live(root))
    if found is None or (directory and directory.st_mtime < service.started):  # the toolkit was there before
        return False
    # A package gives its files the time of its build. Their ctime is the true one, except in a copy.
    arrived = found.st_ctime if cri.is_live(root) else found.st_mtime
    return service.started < arrived <= time.time()


def _is_newer(root: Root, path: str, service: Service) -> bool:
    found = root.stat(path)
    return bool(found and service.started and service.started < found.st_mtime <= time.time())


def _containers_on_nvidia(root: Root, config: DockerConfig) -> int:
    if nvidia_runtime(config.runtimes):
        return 0
    directory = f"{config.data_root}/containers"
    found = maybe(attempt(lambda: root.stat(directory)))  # only root may look

    def count() -> int:
        names = root.names(directory)[:_MOST_CONTAINERS]
        return sum(_restarts_on_nvidia(root, f"{directory}/{name}/hostconfig.json") for name in names)

    return root.remember(directory, found.st_mtime_ns, count) if found else 0


def _restarts_on_nvidia(root: Root, path: str) -> bool:
    try:
        settings = table(json.loads(root.text(path)))
    except (UnreadableError, ValueError, RecursionError):  # one container's damaged file is Docker's own trouble
        return False
    restarts = table(settings, "RestartPolicy").get("Name") in ("always", "unless-stopped")
    return restarts and settings.get("Runtime") == NVIDIA
