"""Gives a standalone containerd its nvidia handler, by the smallest edit to the file that decides."""

import tomllib
from collections.abc import Iterator
from typing import Any

from exporter.checks import catalogue as checks
from exporter.host import versions
from exporter.host.facts import Containerd, ContainerdConfig, known, maybe
from exporter.host.toml import table
from remediator.errors import RefusedError
from remediator.plan.actions import Restart, Write, digest
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.runtimes import handler, restart

_SOCKET = "/run/containerd/containerd.sock"
_BYTE_ORDER_MARK = "\ufeff"
# From this release on, imports are merged. Before it, the last file that mentions the CRI plugin replaces the others'
# settings, and naming any runtime drops the built-in runc.
_MERGES_FROM = (2, 0)

Document = dict[str, Any]


def configure(case: Case) -> Iterator[Step]:
    containerd = known(case.facts.containerd)
    assert containerd is not None
    needs_handler = handler.is_wanted(case, containerd)
    restart_pending = case.wants(checks.CONTAINERD_RESTART_PENDING)
    if not needs_handler and not restart_pending:
        return
    _refuse_dead_cri(case, containerd)
    edits = list(_edit(case, containerd)) if needs_handler else []
    if not edits and not restart_pending:
        return  # only the handler's program was missing, which containerd looks for at each container's start
    unit = containerd.service.unit
    probe = ("ctr", "--address", _socket(case, containerd), "plugins", "ls")
    action = Restart(restart.command(unit), unit, "containerd", probe)
    yield from restart.with_edits(case, edits, action, "its CRI plugin")


def prepare(case: Case) -> list[Step]:
    if case.options.runtime == "containerd":
        case.notes.append("No containerd runs pods here, so none is wired up. Run this again once there is one.")
    return []


def _refuse_dead_cri(case: Case, containerd: Containerd) -> None:
    """Refuse a config that kills CRI already: a restart would put it in force, and no rollback could take it out."""
    config = known(containerd.config)
    if not config.cri_enabled:
        raise RefusedError(
            "containerd's CRI plugin is off, so no pod could use the nvidia handler. Take it out of disabled_plugins "
            f"in {containerd.config_path}, or pass --runtime=none to `install`."
        )
    if config.default_runtime not in {"nvidia", *_runtime_names(case, containerd)}:
        raise RefusedError(
            "A restart would leave containerd without its CRI plugin: its default runtime is "
            f"{config.default_runtime}, which {config.files[-1]} does not define. Add that runtime's table."
        )


def _runtime_names(case: Case, containerd: Containerd) -> set[str]:
    config, release = known(containerd.config), versions.numbers(containerd.version)[:2]
    plugin_tables = [table(_document(case, path), "plugins") for path in config.files]
    if release and release < _MERGES_FROM:
        key = handler.plugin(min(config.version, 2))
        sections = [plugins[key] for plugins in plugin_tables if key in plugins]
        last = sections[-1] if sections else {}
        return set(table(last, "containerd", "runtimes")) or {"runc"}
    names = {"runc"}
    for plugins in plugin_tables:
        for key in handler.PLUGINS:
            names.update(table(plugins, key, "containerd", "runtimes"))
    return names


def _edit(case: Case, containerd: Containerd) -> Iterator[Step]:
    config = known(containerd.config)
    if config.refused:
        raise RefusedError(f"containerd would not start: {config.refused}. Give every config file the same version.")
    merges = _merges(containerd, config)
    path = _deciding_file(case, containerd, config)
    old, document = known(case.survey.files.get(path)), _document(case, path)
    text = old or ""
    if document:
        version = _version(document, config, merges=merges)
    else:
        version = _version_for_a_new_file(config, merges=merges)
        text = f"version = {version}\n{text.removeprefix(_BYTE_ORDER_MARK)}"
    binary = known(case.facts.toolkit).runtime or handler.RUNTIME
    if config.handler and config.handler.binary_exists and config.handler.binary:
        binary = config.handler.binary
    tables = handler.tables(document, version, binary, systemd_cgroup=config.systemd_cgroup, needs_runc=not merges)
    text = handler.edited(path, text, tables)
    if text != old:
        verb = "Correct the nvidia handler in" if config.handler else "Add the nvidia handler to"
        yield Step(f"{verb} {path}", Write(path, text, digest(old)))


def _merges(containerd: Containerd, config: ContainerdConfig) -> bool:
    if release := versions.numbers(containerd.version)[:2]:
        return release >= _MERGES_FROM
    return config.version > 2  # only a release that merges reads such a file


def _deciding_file(case: Case, containerd: Containerd, config: ContainerdConfig) -> str:
    """Return the last file whose settings would override a handler that was written to another."""
    merges = _merges(containerd, config)
    for path in reversed(config.files):
        document = _document(case, path)
        plugins, key = table(document, "plugins"), handler.plugin(_version(document, config, merges=merges))
        if merges and "nvidia" in table(plugins, key, "containerd", "runtimes"):
            return path
        if not merges and key in plugins:
            return path
    return containerd.config_path


def _version(document: Document, config: ContainerdConfig, *, merges: bool) -> int:
    version: int = document.get("version") or config.version
    return version if merges else min(version, 2)


def _version_for_a_new_file(config: ContainerdConfig, *, merges: bool) -> int:
    if not merges:
        return 2
    return config.version if config.files else 3  # not below that of an import


def _document(case: Case, path: str) -> Document:
    text = known(case.survey.files.get(path)) or ""
    try:
        return tomllib.loads(text.removeprefix(_BYTE_ORDER_MARK))
    except ValueError:
        raise RefusedError(f"{path} is not valid TOML. Correct it, then try again.") from None


def _socket(case: Case, containerd: Containerd) -> str:
    config, socket = maybe(containerd.config), _SOCKET
    for path in config.files if config else ():
        document = _document(case, path)
        for section in (table(document, "grpc"), table(document, "plugins", "io.containerd.server.v1.grpc")):
            socket = str(section.get("address") or socket)
    return socket
