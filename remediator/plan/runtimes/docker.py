"""Corrects Docker's daemon.json, and has the daemon take it up in the least disruptive way.

A reload is enough for a runtime. Only a restart makes dockerd look for the toolkit's hook again, and that stops every
container unless live-restore is on.
"""

from collections.abc import Iterator
from typing import Any

from exporter.checks import catalogue as checks
from exporter.checks import docker as judge
from exporter.host import versions
from exporter.host.docker import UNIT
from exporter.host.facts import known, maybe
from exporter.host.facts.engines import NVIDIA, Docker, DockerConfig, nvidia_runtime
from remediator.errors import RefusedError
from remediator.plan.actions import Activate, Argv, Write, digest
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia import toolkit
from remediator.plan.runtimes import engine, json_edit, restart

_VALIDATES_FROM = (23,)
# `systemctl reload` sends this signal with /bin/kill, which a minimal Debian lacks.
_RELOAD = ("systemctl", "kill", "--kill-who=main", "--signal=HUP", UNIT)


def configure(case: Case) -> Iterator[Step]:
    is_named = case.options.runtime == "docker"
    if not case.wants(*checks.DOCKER_FAULTS) and not case.installing:
        return
    docker = judge.of(case.facts)
    if known(case.facts.engines).other_docker and not docker.service.running:
        return  # that daemon has a config of its own, and this one must not start beside it
    if case.wants(checks.DOCKER_CONFIG_BROKEN) and (leftover := judge.leftover_toolkit(case.facts)):
        raise RefusedError(f"{leftover}. {case.report[checks.DOCKER_CONFIG_BROKEN].fix}")
    edits = list(_edit(case, docker)) if is_named or case.wants(checks.DOCKER_CONFIG_BROKEN) else []
    state = engine.state(case, UNIT)
    if state in ("active", "reloading") or (not state and docker.service.running):
        yield from _while_running(case, docker, edits)
    elif _is_to_start(case, state, has_edits=bool(edits)):
        if not edits:
            engine.refuse_if_owned(case, "Docker")
            engine.refuse_second_start(case, checks.DOCKER_DOWN, checks.RELOAD_DOCKER.name, UNIT)
        start = Activate(("systemctl", "start", "--no-block", UNIT), UNIT, "start")
        yield from engine.activated(edits, Step("Start Docker, and check that it answers", start))
    else:
        _explain_why_it_is_left(case, docker, has_edits=bool(edits))
        yield from edits


def prepare(case: Case) -> list[Step]:
    if case.options.runtime == "docker":
        case.notes.append("Docker is not installed. Once it is, it finds the toolkit, and `docker run --gpus` works.")
    return []


def _is_to_start(case: Case, state: str, *, has_edits: bool) -> bool:
    if state == "inactive":  # at a first boot, its turn is yet to come
        return case.wants(checks.DOCKER_DOWN) and case.options.runtime == "docker" and case.options.stage == "install"
    return case.wants(checks.DOCKER_DOWN) or (has_edits and state in ("failed", "activating"))


def _explain_why_it_is_left(case: Case, docker: Docker, *, has_edits: bool) -> None:
    if case.wants(checks.DOCKER_DOWN):
        engine.leave_stopped(case, UNIT, checks.DOCKER_DOWN)
    elif docker.daemon and case.wants(*checks.DOCKER_FAULTS):
        raise RefusedError("systemd does not run this Docker. Correct its config and restart it in your own way.")
    elif has_edits:
        case.notes.append("Docker takes up the change when it next starts.")


def _while_running(case: Case, docker: Docker, edits: list[Step]) -> Iterator[Step]:
    if _needs_restart(case, docker, has_edits=bool(edits)):
        last = _restart(case, docker, edits)
    elif edits or (case.wants(checks.DOCKER_RESTART_PENDING) and case.fails(checks.DOCKER_RESTART_PENDING)):
        reload = Activate(_RELOAD, UNIT, "reload", _validation(case, docker, edits))
        last = Step("Reload Docker, which stops no container, and check that it has the runtime", reload)
    else:  # a warning is left, since a reload would take the nvidia runtime from a daemon that still has it
        return
    engine.refuse_if_owned(case, "Docker")
    yield from engine.activated(edits, last)


def _needs_restart(case: Case, docker: Docker, *, has_edits: bool) -> bool:
    is_pending = case.wants(checks.DOCKER_RESTART_PENDING)
    if (is_pending or case.options.runtime == "docker") and judge.started_without_hook(case.facts):
        return True
    if case.installing and not docker.hook and toolkit.needs_packages(case) and not judge.is_bystander(case.facts):
        return True
    is_pending = is_pending and case.fails(checks.DOCKER_RESTART_PENDING)
    if not is_pending and not has_edits:
        return False
    daemon = known(docker.daemon)
    if daemon is None:  # on a live host, nothing could show that a reload has worked
        return bool(engine.state(case, UNIT))
    reload_failed = engine.has_failed(case, checks.DOCKER_RESTART_PENDING, checks.RELOAD_DOCKER.name)
    return is_pending and (reload_failed or judge.lacks_cdi(known(docker.config), daemon))


def _restart(case: Case, docker: Docker, edits: list[Step]) -> Step:
    engine.refuse_second_start(case, checks.DOCKER_RESTART_PENDING, checks.RESTART_DOCKER.name, UNIT)
    keeps = judge.keeps_containers(docker)
    action = Activate(restart.command(UNIT), UNIT, "restart", _validation(case, docker, edits), keeps_containers=keeps)
    if keeps:
        return Step("Restart Docker, whose live-restore keeps its containers, and check that it answers", action)
    if not known(docker.config).live_restore:
        case.notes.append(
            f'To keep the containers running, first set "live-restore": true in {docker.config_path} '
            f"and run `{judge.RELOAD}`."
        )
    summary = "Restart Docker, which stops all its containers, and check that it answers"
    return Step(summary, action, checks.RESTART_DOCKER.name)


def _validation(case: Case, docker: Docker, edits: list[Step]) -> Argv:
    """dockerd knows more reasons to refuse a config than we do."""
    has_file = bool(edits) or docker.config_path in case.survey.files
    if not has_file or (versions.numbers(docker.version) or judge.release(docker)) < _VALIDATES_FROM:
        return ()
    return ("dockerd", "--validate", f"--config-file={docker.config_path}")


def _edit(case: Case, docker: Docker) -> Iterator[Step]:
    config, path = known(docker.config), docker.config_path
    _refuse_what_only_a_person_can_correct(docker, config)
    present = nvidia_runtime(config.runtimes)
    undefined = judge.default_is_undefined(config)
    if present and present.exists and not undefined:
        return
    engine.refuse_if_owned(case, path)
    program = engine.runtime_program(case)
    gone = judge.runtime_without_program(config)
    if gone and not undefined and gone.path in (program, program.rpartition("/")[2]):
        return  # the toolkit brings it back, and Docker looks for it at each container's start
    if "runtimes" in config.flags:
        raise RefusedError(
            f"{UNIT} names Docker's runtimes with --add-runtime, so {path} may not. "
            f"Give it --add-runtime=nvidia={program}, then run `{judge.RESTART}`."
        )
    name = gone.name if gone else NVIDIA
    as_default = docker.runs_pods and not present and config.default_runtime == "runc"

    def change(document: dict[str, Any]) -> None:
        document["runtimes"] = document.get("runtimes") or {}
        document["runtimes"].setdefault(name, {})["path"] = program
        if as_default and "default-runtime" not in config.flags:  # cri-dockerd starts every pod on the default
            document["default-runtime"] = name

    old = known(case.survey.files.get(path))
    try:
        text = json_edit.edited(old or "", change)
    except ValueError:
        raise RefusedError(
            f"{path} cannot be rewritten without the risk of losing a setting, as when a key stands twice. "
            f'Give it "runtimes": {{"{name}": {{"path": "{program}"}}}} by hand, then run `{judge.RELOAD}`.'
        ) from None
    summary = f"Correct the path of the runtime {name} in {path}" if gone else f"Add the nvidia runtime to {path}"
    yield Step(f"{summary}, as the default" if as_default else summary, Write(path, text, digest(old)))


def _refuse_what_only_a_person_can_correct(docker: Docker, config: DockerConfig) -> None:
    then = judge.RELOAD if maybe(docker.daemon) or docker.service.running else "systemctl start docker"
    if config.refused or (judge.default_is_undefined(config) and config.default_runtime != NVIDIA):
        cause = judge.why_it_cannot_start(docker, config)
        raise RefusedError(f"Docker cannot start, since {cause}. Correct that by hand, then run `{then}`.")
    gone = judge.runtime_without_program(config)
    if gone and not gone.is_nvidia:
        raise RefusedError(
            f"Docker's default runtime runs {gone.path}, which is not there. Install it, or choose another."
        )
