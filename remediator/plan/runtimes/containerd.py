"""Gives a standalone containerd its nvidia handler, by the smallest edit to the file that decides."""

import tomllib
from collections.abc import Iterator
from typing import Any

from exporter.checks import catalogue as checks
from exporter.checks import containerd as judge
from exporter.host import versions
from exporter.host.facts import Containerd, ContainerdConfig, known, maybe
from exporter.host.toml import table
from remediator.errors import RefusedError
from remediator.plan.actions import Restart, Write, digest
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.runtimes import containerd_rules, handler, restart

_BYTE_ORDER_MARK = "\ufeff"
# From this release on, imports are merged. Before it, the last file that mentions the CRI plugin replaces the others'
# settings, and naming any runtime drops the built-in runc.
_MERGES_FROM = (2, 0)

Document = dict[str, Any]


def configure(case: Case) -> Iterator[Step]:
    containerd = known(case.facts.containerd)
    assert containerd is not None
    needs_handler = handler.is_wanted(case, containerd)
    if not needs_handler and not case.wants(*checks.CONTAINERD_FAULTS):
        return
    containerd_rules.refuse_what_is_not_ours(case)
    _refuse_dead_cri(case, containerd, edits=needs_handler)
    edits = list(_edit(case, containerd)) if needs_handler else []
    if not edits and not _needs_restart(case, containerd):
        return  # only the handler's program was missing, which containerd looks for at each container's start
    containerd_rules.refuse_restart(case, containerd)
    unit = containerd.service.unit
    added = handler.name(case, containerd) if edits else ""
    action = Restart(restart.command(unit), unit, "containerd", socket=containerd.socket, handler=added)
    yield from restart.with_edits(case, edits, action, "its CRI plugin")


def prepare(case: Case) -> list[Step]:
    if containerd := maybe(case.facts.containerd):
        containerd_rules.refuse_for_bundled(case, containerd)
    elif case.options.runtime == "containerd":
        case.notes.append("No containerd runs pods here, so none is wired up. Run this again once there is one.")
    return []


def _needs_restart(case: Case, containerd: Containerd) -> bool:
    """Return whether a restart on the files as they are would fix something."""
    if case.wants(checks.CONTAINERD_RESTART_PENDING, checks.CONTAINERD_DOWN):
        return True
    running, config = containerd.running, known(containerd.config)
    name = handler.name(case, containerd)
    if running is None or (running.named(name), running.systemd_cgroup) == (config.named(name), config.systemd_cgroup):
        return False
    if not containerd.edited and case.wants(checks.CONTAINERD_RUNTIME_MISSING):
        verdict = case.report[checks.CONTAINERD_RUNTIME_MISSING]
        raise RefusedError(f"A restart would change nothing: {verdict.summary}. {verdict.fix}")
    return containerd.edited


def _refuse_dead_cri(case: Case, containerd: Containerd, *, edits: bool) -> None:
    """Refuse a config that kills CRI already: a restart would put it in force, and no rollback could take it out."""
    config = known(containerd.config)
    if not config.cri_enabled:
        advice = judge.enable_cri(containerd)
        if case.installing:
            advice += ". Or pass --runtime=none to `install`."
        raise RefusedError(f"containerd's CRI plugin is off, so no pod can run. {advice}")
    if config.refused:
        raise RefusedError(f"containerd would not start: {config.refused}. Give every config file the same version.")
    if not config.dead_cri:
        return
    reason = f"A restart would leave containerd without its CRI plugin: {config.dead_cri}."
    if not edits or config.default_runtime not in ("runc", handler.name(case, containerd)):
        raise RefusedError(f"{reason} Add that runtime's table.")
    if not _merges(containerd, config) and (replaced := _replaced_file(case, config)):
        raise RefusedError(
            f"{reason} Before containerd 2.0, that import also discards the CRI settings of {replaced}. "
            f"Move its tables into {replaced}, remove it, then run: systemctl restart {containerd.service.unit}"
        )


def _replaced_file(case: Case, config: ContainerdConfig) -> str:
    """Return a file with CRI settings that a later import discards, on a release that does not merge them."""
    sections = {path: table(_document(case, path), "plugins", config.plugin) for path in config.files}
    *earlier, last = [path for path, section in sections.items() if section]
    return next((path for path in earlier if not _contains(sections[last], sections[path])), "")


def _contains(whole: Document, part: Document) -> bool:
    """Return whether `whole` has a value for every key of `part`."""
    for key, value in part.items():
        if key not in whole or (isinstance(value, dict) and not _contains(table(whole, key), value)):
            return False
    return True


def _edit(case: Case, containerd: Containerd) -> Iterator[Step]:
    config, name = known(containerd.config), handler.name(case, containerd)
    merges = _merges(containerd, config)
    path = _deciding_file(case, containerd, config)
    old, document = known(case.survey.files.get(path)), _document(case, path)
    text = old or ""
    if document:
        version = _version(document, config)
    else:
        version = _version_for_a_new_file(config, merges=merges)
        text = f"version = {version}\n{text.removeprefix(_BYTE_ORDER_MARK)}"
    present = config.named(name)
    model = present or config.handler
    binary = known(case.facts.toolkit).runtime or handler.RUNTIME
    if model and model.binary_exists and model.binary:
        binary = model.binary
    systemd_cgroup = config.systemd_cgroup
    if model and systemd_cgroup is None:
        systemd_cgroup = model.systemd_cgroup or None
    needs_runc = not merges and (config.default_runtime == "runc" or config.named("runc") is not None)
    tables = handler.tables(document, version, binary, systemd_cgroup=systemd_cgroup, needs_runc=needs_runc, name=name)
    text = handler.edited(path, text, tables)
    if text == old:
        return
    summary = f"Add the {name} handler to {path}"
    if present:
        summary = (
            f"Add the default runtime, runc, to {path}" if config.dead_cri else f"Correct the {name} handler in {path}"
        )
    yield Step(summary, Write(path, text, digest(old)))


def _merges(containerd: Containerd, config: ContainerdConfig) -> bool:
    if release := versions.numbers(containerd.version)[:2]:
        return release >= _MERGES_FROM
    return config.version > 2  # only a release that merges reads such a file


def _deciding_file(case: Case, containerd: Containerd, config: ContainerdConfig) -> str:
    """Return the last file whose settings would override a handler that was written to another."""
    merges, name = _merges(containerd, config), handler.name(case, containerd)
    for path in reversed(config.files):
        document = _document(case, path)
        plugins, key = table(document, "plugins"), handler.plugin(_version(document, config))
        if merges and name in table(plugins, key, "containerd", "runtimes"):
            return path
        if not merges and key in plugins:
            return path
    return containerd.config_path


def _version(document: Document, config: ContainerdConfig) -> int:
    """Return the config version whose key containerd would read a handler from, if it stood in this file."""
    if config.plugin:
        return handler.PLUGINS.index(config.plugin) + 1
    version: int = document.get("version") or 1
    if version == 1 and handler.plugin(1) not in table(document, "plugins"):
        return 2
    return version


def _version_for_a_new_file(config: ContainerdConfig, *, merges: bool) -> int:
    if not merges:
        return 2
    return max(config.version, 3) if config.files else 3  # not below that of an import


def _document(case: Case, path: str) -> Document:
    text = known(case.survey.files.get(path)) or ""
    try:
        return tomllib.loads(text.removeprefix(_BYTE_ORDER_MARK))
    except ValueError:
        raise RefusedError(f"{path} is not valid TOML. Correct it, then try again.") from None
