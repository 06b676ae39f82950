"""The steps that touch the running driver: stopping its clients, unloading, loading and resetting."""

import re

from exporter.checks import safety
from exporter.host import modules
from exporter.host.facts import Unknown, known
from remediator.errors import StepError
from remediator.execute import holders, records, survey, undo
from remediator.execute.job import Job, SkippedError
from remediator.plan.actions import Await, Load, Mark, Pause, Quarantine, Reset, Restore, Unload
from remediator.plan.nvidia import fabric

_DISPLAY = ("nvidia_drm", "nvidia_modeset")
_PERSISTENCE = ("nvidia-smi", "--query-gpu=pci.bus_id,persistence_mode", "--format=csv,noheader")


def pause(job: Job, action: Pause) -> str:
    if names := job.wait(lambda: ", ".join(map(str, holders.find(job.root))), job.timeouts.holders):
        raise StepError(f"A GPU is in use by {names}. Nothing was stopped.", escalates=True, held=True)
    states = {unit: survey.unit_state(job.machine, unit).get("ActiveState") for unit in action.units}
    running = [unit for unit, state in states.items() if state in ("active", "activating", "reloading")]
    # Persistence mode is lost with the daemon or the module, and blocks a reset while it is on.
    persistent = re.findall(r"^([0-9A-Fa-f:.]+), Enabled$", job.machine.ask(_PERSISTENCE, 20).stdout, re.M)
    # systemd refuses to start a socket whose service already runs.
    again = sorted(running, key=lambda unit: (not unit.endswith(".socket"), -running.index(unit)))
    undo.owe(
        job,
        job.timeouts.paused,
        first=[("systemctl", "start", unit) for unit in again],
        then=[("nvidia-smi", "-pm", "1", "-i", ",".join(persistent))] if persistent else [],
    )
    if persistent:
        job.attempt(("nvidia-smi", "-pm", "0", "-i", ",".join(persistent)), 60)
    if running:
        job.command(("systemctl", "stop", *running), escalates=True)
    return f"stopped {', '.join(running)}" if running else "none was running"


def restore(job: Job, action: Restore) -> str:
    started = [argv[-1] for argv in job.run.owed if argv[:2] == ("systemctl", "start")]
    if problems := undo.repay(job):
        raise StepError("\n".join(problems))
    return f"started {', '.join(started)}" if started else ""


def unload(job: Job, action: Unload) -> str:
    facts = job.look()
    loaded = known(facts.loaded)
    if objections := safety.against_reload(facts):
        raise StepError(f"The driver stays loaded, since otherwise {objections[0]}")
    if not loaded or loaded.version == safety.driver_version(facts):
        raise SkippedError("the old driver is gone")
    others = [name for name in job.root.names("/sys/module/nvidia/holders") if name not in action.modules]
    _remove_modules(job, [*others, *action.modules])
    return ""


def load(job: Job, action: Load) -> str:
    job.command(action.argv)
    loaded = modules.loaded(job.root)
    if loaded is None:
        raise StepError("modprobe reported success, but the nvidia module is not loaded. `dmesg` may say why.")
    if job.machine.has("nvidia-modprobe"):  # the unified memory device can come back under another number
        job.attempt(("nvidia-modprobe", "--unified-memory", "--create-nvidia-device-file=0"), 60)
    return loaded.version


def reset(job: Job, action: Reset) -> str:
    _remove_modules(job, list(_DISPLAY))
    job.command(action.argv, escalates=True)
    job.remember({"log": str(job.log_position())})
    return ""


def wait(job: Job, action: Await) -> str:
    if action.what == "gpus":
        if not job.machine.has("nvidia-smi"):
            raise SkippedError("nvidia-smi is not installed")
        if problem := job.wait(lambda: _silent(job), job.timeouts.gpus):
            raise StepError(f"After {job.timeouts.gpus:.0f} s, {problem}.", escalates=True)
    elif problem := job.wait(lambda: _outside_the_fabric(job), job.timeouts.gpus):
        raise StepError(f"After {job.timeouts.gpus:.0f} s, {problem}. /var/log/fabricmanager.log may say why.")
    return ""


def mark(job: Job, action: Mark) -> str:
    records.mark(job.root, (address.rpartition(".")[0] for address in action.addresses), int(job.run.values["log"]))
    return ""


def quarantine(job: Job, action: Quarantine) -> str:
    records.quarantine(job.root, job.look(), action.reason, action.addresses)
    return "; ".join(job.report()["gpu_needs_replacement"].evidence)


def _remove_modules(job: Job, names: list[str]) -> None:
    if loaded := [name for name in names if job.root.exists(f"/sys/module/{name}")]:
        undo.owe(job, job.timeouts.paused, first=[("modprobe", name) for name in reversed(loaded)])
        job.command(("rmmod", *loaded), escalates=True)


def _silent(job: Job) -> str:
    facts = job.look()
    if isinstance(facts.gpu_states, Unknown):
        return facts.gpu_states.reason
    answering = {state.address for state in facts.gpu_states or () if not state.lost}
    silent = [gpu.address for gpu in known(facts.pci).gpus if gpu.address not in answering]
    return f"{', '.join(silent)} does not answer nvidia-smi" if silent else ""


def _outside_the_fabric(job: Job) -> str:
    if survey.unit_state(job.machine, fabric.UNIT).get("ActiveState") == "failed":
        raise StepError(f"{fabric.UNIT} has failed. /var/log/fabricmanager.log may say why.")
    verdict = job.report()["fabric_not_ready"]
    return "; ".join((verdict.summary, *verdict.evidence)) if verdict.status in ("fail", "unknown") else ""
