"""The steps that touch the running driver: stopping its clients, unloading, loading and resetting."""

from collections.abc import Sequence

from exporter.checks import catalogue as checks
from exporter.checks import safety
from exporter.checks.owned_driver import CONTAINER_SMI
from exporter.host import modules
from exporter.host.facts import Unknown, known
from remediator.errors import StepError
from remediator.execute import holders, readback, records, survey, undo
from remediator.execute.job import Job, SkippedError, failure
from remediator.plan.actions import Await, Load, Mark, Pause, Quarantine, Reset, Restore, Unload
from remediator.plan.nvidia import fabric
from remediator.plan.nvidia.pause import listed

_DISPLAY = ("nvidia_drm", "nvidia_modeset")


def pause(job: Job, action: Pause) -> str:
    """Stop the services that keep a GPU open, unless some other process would still be in the way."""

    def in_the_way() -> str:
        found = holders.find(job.root, action.units, action.spared)
        return listed([holder for holder in found if not holder.is_confined_to(action.spared)])

    if names := job.wait(in_the_way, job.timeouts.holders):
        unchanged = "" if job.run.owed else " Nothing was stopped."
        raise StepError(f"A GPU is in use by {names}.{unchanged}", escalates=True, held=True)
    return stop_clients(job, action.units)


def stop_clients(job: Job, units: Sequence[str]) -> str:
    """Stop those of the units that run, and turn persistence mode off. The rollback brings both back."""
    states = {unit: survey.unit_state(job.machine, unit).get("ActiveState") for unit in units}
    running = [unit for unit, state in states.items() if state in ("active", "activating", "reloading")]
    # Persistence mode is lost with the daemon or the module, and blocks a reset while it is on.
    persistent = readback.persistent_gpus(job)
    # systemd refuses to start a socket whose service already runs.
    sockets = [unit for unit in running if unit.endswith(".socket")]
    again = [*sockets, *(unit for unit in reversed(running) if unit not in sockets)]
    undo.register(
        job,
        job.timeouts.paused,
        first=[("systemctl", "start", unit) for unit in again],
        then=[(*job.nvidia_smi, "-pm", "1", "-i", ",".join(persistent))] if persistent else [],
    )
    if persistent:
        job.attempt((*job.nvidia_smi, "-pm", "0", "-i", ",".join(persistent)), 60)
    if running:
        job.command(("systemctl", "stop", *running), escalates=True)
    return f"stopped {', '.join(running)}" if running else "none was running"


def restore(job: Job, action: Restore) -> str:
    """Bring back what was stopped or unloaded. What stays down fails the run at its end, after the other steps."""
    commands = job.run.owed
    undo.roll_back(job)
    return "; ".join(finding.state for finding in readback.read(job, commands))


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
    if job.nvidia_smi != CONTAINER_SMI:  # The host could not load a driver container's modules again.
        _remove_modules(job, list(_DISPLAY))
    _needing_free_gpus(job, action.argv)
    job.remember({"log": str(job.log_position())})
    return ""


def wait(job: Job, action: Await) -> str:
    if action.what == "gpus":
        if job.nvidia_smi != CONTAINER_SMI and not job.machine.has("nvidia-smi"):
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
    return "; ".join(job.report()[checks.GPU_NEEDS_REPLACEMENT].evidence)


def _remove_modules(job: Job, names: list[str]) -> None:
    if loaded := [name for name in names if job.root.exists(f"/sys/module/{name}")]:
        undo.register(job, job.timeouts.paused, first=[("modprobe", name) for name in reversed(loaded)])
        _needing_free_gpus(job, ("rmmod", *loaded))


def _needing_free_gpus(job: Job, argv: Sequence[str]) -> None:
    """Run the command. If it fails while a process has a GPU open, it is worth another try once that has ended."""
    outcome = job.attempt(argv)
    if not outcome.code:
        return
    message = failure(argv, outcome)
    # A hung nvidia-smi holds a GPU too, but only because the GPU is stuck, so its end is nothing to wait for.
    found = [holder for holder in holders.find(job.root) if holder.name != "nvidia-smi"]
    if found:
        message += f"\nA GPU is in use by {listed(found)}."
    raise StepError(message, escalates=True, held=bool(found))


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
    verdict = job.report()[checks.FABRIC_NOT_READY]
    return "; ".join((verdict.summary, *verdict.evidence)) if verdict.status in ("fail", "unknown") else ""
