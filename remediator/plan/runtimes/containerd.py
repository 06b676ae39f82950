"""Standalone containerd: the smallest edit to the file that counts, a restart, and a way back."""

import tomllib
from collections.abc import Iterator
from typing import Any

from exporter.host import versions
from exporter.host.facts import Containerd, known, maybe
from exporter.host.toml import table
from remediator.errors import RefusedError
from remediator.plan.actions import UNDO_SCRIPT, Arm, Restart, Write, digest
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.runtimes import handler, rancher

CHECKS = ("containerd_runtime_missing", "containerd_template_bare", "containerd_restart_pending")
_SOCKET = "/run/containerd/containerd.sock"


def steps(case: Case) -> Iterator[Step]:
    containerd = maybe(case.facts.containerd)
    if containerd is None:
        if case.options.runtime == "containerd":
            case.notes.append("No containerd runs pods here, so none is wired up. Run this again once there is one.")
        yield from rancher.before_first_start(case)
        return
    config = maybe(containerd.config)
    # A node can do without the handler where containerd reads CDI specs, so only naming the runtime insists on it.
    insisted = case.options.runtime == containerd.distribution and bool(config and not config.handler)
    if not insisted and not case.wants(*CHECKS):
        return
    alone = containerd.distribution == "containerd"
    if alone:
        _refuse_dead_cri(case, containerd)
    elif rancher.lacks_only_the_program(case, containerd):
        return
    else:
        rancher.refuse_start(case)
        yield from rancher.remove_bare_template(case, containerd)
    edits = []
    if insisted or case.wants("containerd_runtime_missing") or (not alone and rancher.is_bare(containerd)):
        edits = list(_edit(case, containerd) if alone else rancher.edits(case, containerd))
    if alone and not edits and not case.wants("containerd_restart_pending"):
        return  # only the handler's program was missing, which containerd looks for at each container's start
    unit = containerd.service.unit
    if case.survey.runtime.state == "inactive":
        case.notes.append(f"{unit} was stopped on purpose, and stays so. It takes up the change when it next starts.")
        yield from edits
        return
    if files := tuple(step.action.path for step in edits if isinstance(step.action, Write)):
        yield Step("Set a timer that rolls the change back unless it is confirmed", Arm(UNDO_SCRIPT, unit, files))
    yield from edits
    probe = ("ctr", "--address", _socket(case, containerd), "plugins", "ls") if alone else ()
    restart = Restart(("systemctl", "restart", "--no-block", unit), unit, containerd.distribution, probe)
    yield Step(f"Restart {unit}, and check that {'its CRI plugin' if alone else 'it'} comes up", restart)


def _refuse_dead_cri(case: Case, containerd: Containerd) -> None:
    """A fault that is in the config already: a restart would put it in force, and no rollback could take it out."""
    config, release = known(containerd.config), versions.numbers(containerd.version)[:2]
    if not config.cri_enabled:
        raise RefusedError(
            "containerd's CRI plugin is off, so no pod could use the nvidia handler. Take it out of disabled_plugins "
            f"in {containerd.config_path}, or pass --runtime=none to `install`."
        )
    plugins = [table(_document(case, path), "plugins") for path in config.files]
    merges = not release or release >= (2, 0)  # before, the last section stands alone, and drops the built-in runc
    keys = handler.PLUGINS if merges else (handler.plugin(min(config.version, 2)),)
    sections = [found[key] for found in plugins for key in keys if key in found][0 if merges else -1 :]
    names = {name for section in sections for name in table(section, "containerd", "runtimes")}
    if config.default_runtime not in {*names, "nvidia", *(["runc"] if merges or not names else [])}:
        raise RefusedError(
            "A restart would leave containerd without its CRI plugin: its default runtime is "
            f"{config.default_runtime}, which {config.files[-1]} does not define. Add that runtime's table."
        )


def _edit(case: Case, containerd: Containerd) -> Iterator[Step]:
    config = known(containerd.config)
    if config.refused:
        raise RefusedError(f"containerd would not start: {config.refused}. Give every config file the same version.")
    release = versions.numbers(containerd.version)[:2] or ((2, 0) if config.version > 2 else (1, 7))
    documents = {path: _document(case, path) for path in config.files or (containerd.config_path,)}
    numbers = {path: document.get("version") or config.version for path, document in documents.items()}
    if release < (2, 0):
        numbers = {path: min(number, 2) for path, number in numbers.items()}
    # Before 2.0, the last file that mentions the CRI plugin replaces all the others' settings.
    inside = ("containerd", "runtimes", "nvidia") if release >= (2, 0) else ()
    deciding = [path for path in documents if _has(documents[path], "plugins", handler.plugin(numbers[path]), *inside)]
    path = deciding[-1] if deciding else containerd.config_path
    old = known(case.survey.files.get(path))
    text, version = old or "", numbers[path]
    if not documents[path]:
        version = 2 if release < (2, 0) else config.version if config.files else 3  # not below that of an import
        text = f"version = {version}\n{text.removeprefix(chr(0xFEFF))}"
    binary = known(case.facts.toolkit).runtime or handler.RUNTIME
    if config.handler and config.handler.binary_exists and config.handler.binary:
        binary = config.handler.binary
    tables = handler.tables(
        documents[path], version, binary, systemd_cgroup=config.systemd_cgroup, needs_runc=release < (2, 0)
    )
    text = handler.edited(path, text, tables)
    if text != old:
        verb = "Correct the nvidia handler in" if config.handler else "Add the nvidia handler to"
        yield Step(f"{verb} {path}", Write(path, text, digest(old)))


def _has(document: dict[str, Any], *keys: str) -> bool:
    return keys[-1] in table(document, *keys[:-1])


def _document(case: Case, path: str) -> dict[str, Any]:
    try:
        return tomllib.loads((known(case.survey.files.get(path)) or "").removeprefix("\ufeff"))
    except ValueError:
        raise RefusedError(f"{path} is not valid TOML. Correct it, then try again.") from None


def _socket(case: Case, containerd: Containerd) -> str:
    config = maybe(containerd.config)
    sections = [("grpc",), ("plugins", "io.containerd.server.v1.grpc")]
    documents = [_document(case, path) for path in (config.files if config else ())]
    addresses = [table(document, *keys).get("address") for document in documents for keys in sections]
    return next((str(address) for address in reversed(addresses) if address), _SOCKET)
