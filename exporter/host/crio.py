"""CRI-O: its service, its config as it merges it, and what it says of itself.

CRI-O reads crio.conf, and then every file under its drop-in directory in the order of their names, whatever they end
in. A later table for a runtime replaces an earlier one whole.
"""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from exporter.host import cri, services, versions
from exporter.host.docker_config import exists
from exporter.host.facts import Service, attempt, known, maybe
from exporter.host.facts.engines import Crio, CrioConfig, OciRuntime
from exporter.host.root import MIB, Root, UnreadableError
from exporter.host.toml import parse_toml, table

UNIT = "crio.service"
TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"
LOW_LEVEL_RUNTIMES = ("runc", "crun")  # CRI-O defines these by itself, and NVIDIA's runtime looks for them

_MOST_FILES = 200
_OPERATORS_HOOKS = "/run/containers/oci/hooks.d"


def read(root: Root, packages: Mapping[str, str]) -> Crio:
    service = services.read(root, UNIT)
    words, _ = services.invocation(root, UNIT)
    main = services.option(words, "--config", "-c") or "/etc/crio/crio.conf"
    directory = services.option(words, "--config-dir", "-d") or Crio.drop_in_directory
    config = attempt(lambda: _merged(root, _files(root, main, directory)))
    socket = (maybe(config) or CrioConfig()).socket
    return Crio(
        service=service,
        config=config,
        status=attempt(lambda: cri.ask(root, socket, service)),
        drop_in_directory=directory,
        version=".".join(map(str, versions.numbers(packages.get("cri-o", "")))),
        enabled=services.is_enabled(root, UNIT),
        changed=attempt(lambda: _changed(root, service, known(config))),
        unlisted_runtime=attempt(lambda: _unlisted_runtime(root, known(config))),
        unread_hook=maybe(attempt(lambda: _unread_hook(root, known(config)))) or "",
    )


def _files(root: Root, main: str, directory: str) -> tuple[str, ...]:
    found = [main] if root.exists(main) else []
    for path in _walk(root, directory):
        found.append(path)
        if len(found) > _MOST_FILES:
            raise UnreadableError(f"{directory} has more than {_MOST_FILES} files")
    return tuple(found)


def _walk(root: Root, directory: str) -> Iterator[str]:
    for name in root.names(directory):
        path = f"{directory.rstrip('/')}/{name}"
        if not root.link_name(path) and root.locate(path).is_dir():
            yield from _walk(root, path)
        else:
            yield path


def _merged(root: Root, files: tuple[str, ...]) -> CrioConfig:
    settings: dict[str, Any] = {}
    handlers: dict[str, tuple[str, dict[str, Any]]] = {}
    socket, refused = CrioConfig.socket, ""
    for path in files:
        root.read(path, MIB // 2)  # a file that we cannot read is unknown, while one that is not TOML is a fault
        try:
            document = root.parsed(path, parse_toml)
        except UnreadableError as error:
            refused = refused or str(error)
            continue
        runtime = table(document, "crio", "runtime")
        settings |= runtime
        handlers |= {name: (path, table(runtime, "runtimes", name)) for name in table(runtime, "runtimes")}
        socket = str(table(document, "crio", "api").get("listen") or socket)
    runtimes = []
    for name, (source, handler) in handlers.items():
        binary = str(handler.get("runtime_path") or name)
        inherits = handler.get("inherit_default_runtime") is True
        runtimes.append(OciRuntime(name, binary, inherits or exists(root, binary), source))
    hooks = settings.get("hooks_dir")
    return CrioConfig(
        files=files,
        refused=refused,
        runtimes=tuple(runtimes),
        default_runtime=str(settings.get("default_runtime") or ""),
        without_monitor=tuple(name for name, (_, own) in handlers.items() if _lacks_monitor(root, settings, own)),
        hook_directories=tuple(map(str, hooks)) if isinstance(hooks, list) else CrioConfig.hook_directories,
        socket=socket,
    )


def _lacks_monitor(root: Root, settings: dict[str, Any], handler: dict[str, Any]) -> bool:
    """CRI-O's own packages keep conmon off the PATH, so a handler that does not name it keeps CRI-O from starting."""
    if handler.get("runtime_type") not in (None, "", "oci"):
        return False
    return not exists(root, str(settings.get("conmon") or handler.get("monitor_path") or "conmon"))


def _changed(root: Root, service: Service, config: CrioConfig) -> tuple[str, ...]:
    if service.started is None:
        return ()
    sources = dict.fromkeys(runtime.source for runtime in config.runtimes if runtime.is_nvidia)
    now = time.time()
    return tuple(path for path in sources if (found := root.stat(path)) and service.started < found.st_mtime <= now)


def _unlisted_runtime(root: Root, config: CrioConfig) -> str:
    listed = table(root.parsed(TOOLKIT_CONFIG, parse_toml), "nvidia-container-runtime").get("runtimes")
    names = list(map(str, listed)) if isinstance(listed, list) else LOW_LEVEL_RUNTIMES
    # toolkit_config_broken reports a list that someone has changed, and one that leaves out what is on the PATH.
    if "runc" not in names or any(exists(root, name) for name in (*names, *LOW_LEVEL_RUNTIMES)):
        return ""
    own = [runtime for runtime in config.runtimes if runtime.exists and runtime.name.endswith(LOW_LEVEL_RUNTIMES)]
    own.sort(key=lambda runtime: runtime.name != config.default_runtime)
    return own[0].path if own else ""


def _unread_hook(root: Root, config: CrioConfig) -> str:
    if root.resolve(_OPERATORS_HOOKS) in map(root.resolve, config.hook_directories):
        return ""
    return next(iter(root.glob(f"{_OPERATORS_HOOKS}/*nvidia*.json")), "")
