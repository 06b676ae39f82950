"""Gives CRI-O its nvidia handler. A restart leaves containers running, since each has a conmon of its own."""

import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from exporter.checks import catalogue as checks
from exporter.checks import crio as judge
from exporter.host import engine_files
from exporter.host.crio import LOW_LEVEL_RUNTIMES, TOOLKIT_CONFIG, UNIT
from exporter.host.facts import known
from exporter.host.facts.engines import NVIDIA, Crio, CrioConfig
from exporter.host.toml import table
from remediator.errors import RefusedError
from remediator.plan.actions import Activate, Execute, Write, digest
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia import toolkit
from remediator.plan.runtimes import engine, restart
from remediator.plan.runtimes.toml_edit import Table, set_keys

_HANDLERS = ("crio", "runtime", "runtimes")
# A new handler takes these from the default runtime. Its allowed annotations are rights, and are not passed on.
_INHERITED = ("monitor_path", "monitor_cgroup", "monitor_env", "runtime_root")


def configure(case: Case) -> Iterator[Step]:
    is_named = case.options.runtime == "crio"
    if not is_named and not case.wants(*checks.CRIO_FAULTS):
        return
    crio = judge.of(case.facts)
    edits = []
    if is_named or case.wants(checks.CRIO_RUNTIME_MISSING):
        edits = list(_edit(case, crio))
        yield from _list_low_level_runtime(case, crio)
    if not edits and not case.wants(checks.CRIO_DOWN, checks.CRIO_RESTART_PENDING):
        return
    engine.refuse_if_owned(case, "CRI-O")
    may_start = is_named and case.wants(checks.CRIO_DOWN) and case.options.stage == "install"
    if engine.state(case, UNIT) == "inactive" and not may_start:
        engine.leave_stopped(case, UNIT, checks.CRIO_DOWN)
        yield from edits
        return
    if not edits:
        for check in (checks.CRIO_DOWN, checks.CRIO_RESTART_PENDING):
            engine.refuse_second_start(case, check, checks.RESTART_CRIO.name, UNIT)
    action = Activate(restart.command(UNIT), UNIT, "restart", may_start=may_start)
    yield from engine.activated(edits, Step("Restart CRI-O, and check that it is ready", action))


def prepare(case: Case) -> list[Step]:
    if case.options.runtime == "crio":
        case.notes.append("CRI-O is not installed, so it is not wired up. Run this again once it is.")
    return []


def _edit(case: Case, crio: Crio) -> Iterator[Step]:
    config = known(crio.config)
    present = judge.handler_of(case.facts, config)
    name = present.name if present else case.facts.expected.runtime_class or NVIDIA
    cause = judge.why_it_cannot_start(config)
    if config.refused or (judge.default_is_undefined(config) and (present or config.default_runtime != name)):
        raise RefusedError(f"CRI-O cannot start, since {cause}. Correct that by hand, then run `{judge.RESTART}`.")
    model = _default_handler(case, config)
    settings: dict[str, Any] = {}
    if present is None:
        settings = {"runtime_type": "oci", **{key: model[key] for key in _INHERITED if model.get(key)}}
    if present is None or not present.exists:
        settings["runtime_path"] = engine.runtime_program(case)
    if name in config.without_monitor:
        if not model.get("monitor_path"):
            raise RefusedError("CRI-O finds no conmon, and no other handler names one. Install conmon, then try again.")
        settings["monitor_path"] = model["monitor_path"]
    if settings:
        path = present.source if present else engine_files.crio_drop_in(crio)
        verb = "Correct the nvidia handler in" if present else "Add the nvidia handler to"
        yield from _write(case, f"{verb} {path}", path, {(*_HANDLERS, name): settings})


def _default_handler(case: Case, config: CrioConfig) -> dict[str, Any]:
    """Return the table of the runtime that runs ordinary pods; it is empty for the built-in one."""
    others = [each for each in config.runtimes if not each.is_nvidia and each.name not in config.without_monitor]
    default = [each for each in others if each.name == config.default_runtime]
    found = next(iter(default or [each for each in others if each.name.endswith(LOW_LEVEL_RUNTIMES)]), None)
    return table(_document(case, found.source), *_HANDLERS, found.name) if found else {}


def _list_low_level_runtime(case: Case, crio: Crio) -> Iterator[Step]:
    """NVIDIA's runtime reads its config for each container, so this needs no restart."""
    own = known(crio.unlisted_runtime)
    if not own:
        return
    section = "nvidia-container-runtime"
    listed = table(_document(case, TOOLKIT_CONFIG), section).get("runtimes")
    runtimes = [own, *(listed if isinstance(listed, list) else LOW_LEVEL_RUNTIMES)]
    summary = f"Have NVIDIA's runtime hand containers to {own}"
    if TOOLKIT_CONFIG not in case.survey.files and toolkit.needs_packages(case):
        # The package is yet to write its config of defaults, which depend on the system.
        argv = ("nvidia-ctk", "config", "--in-place", "--set", f"{section}.runtimes={':'.join(runtimes)}")
        yield Step(summary, Execute(argv))
    else:
        yield from _write(case, summary, TOOLKIT_CONFIG, {(section,): {"runtimes": runtimes}})


def _write(case: Case, summary: str, path: str, tables: Mapping[Table, Mapping[str, Any]]) -> Iterator[Step]:
    engine.refuse_if_owned(case, path)
    old = known(case.survey.files.get(path))
    try:
        text = set_keys(old or "", tables)
    except ValueError:
        raise RefusedError(f"{path} cannot be edited without rewriting other settings. By hand: {summary}.") from None
    if text != old:
        yield Step(summary, Write(path, text, digest(old)))


def _document(case: Case, path: str) -> dict[str, Any]:
    text = known(case.survey.files.get(path)) or ""
    try:
        return tomllib.loads(text.removeprefix("\ufeff"))
    except ValueError:
        raise RefusedError(f"{path} is not valid TOML. Correct it, then try again.") from None
