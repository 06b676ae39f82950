"""Recording MIG instances before a run's first change, and bringing them back after a reset, a reload or a reboot.

They are recorded at the start, because nvidia-smi stops working as soon as a driver's packages are replaced.
"""

from exporter.checks.verdict import counted
from exporter.host import system
from exporter.host.facts import maybe
from remediator.errors import StepError
from remediator.execute import gpus, mig_smi, mig_state, undo
from remediator.execute.job import Job, SkippedError
from remediator.execute.mig_state import Layout, Record
from remediator.execute.readback import Finding
from remediator.plan.actions import Pause, Reset, RestoreMig, Unload

_ERROR = "mig error"  # in Run.values: how a command to create instances failed


def record_once(job: Job) -> None:
    if mig_state.KEY not in job.run.values:
        record(job)


def record(job: Job) -> None:
    """Record the instances, if the run is to bring them back. Raise StepError if some would be lost unannounced."""
    action = _action(job)
    if action is None:
        return
    answering = _answering(job)
    layouts = {address: mig_smi.layout(job, address) for address, enabled in answering.items() if enabled}
    found = {address: layout for address, layout in layouts.items() if layout is not None}
    # What this run read earlier still holds for a GPU that cannot be asked any more.
    if earlier := mig_state.recorded(job.run):
        readable = {*found, *(address for address, enabled in answering.items() if not enabled)}
        found |= {address: layout for address, layout in earlier.layouts.items() if address not in readable}
    present = mig_state.count(job.root)
    for address, layout in mig_state.inherited(job.root, job.journal.runs()).items():
        if not found.get(address):
            found[address] = layout
    listed = sum(map(len, found.values()))
    unread = max(present - listed, 0)
    if unread and not action.may_lose and not mig_state.apply_config(job.root):
        raise StepError(
            f"nvidia-smi cannot list {counted(unread, 'MIG instance')}, so the repair stopped before destroying any. "
            "Try again, or pass --discard-mig and create them again afterwards."
        )
    ours = {address: layout for address, layout in found.items() if address in action.gpus}
    job.remember({mig_state.KEY: Record(ours, listed + unread, unread).as_text()})


def restore(job: Job, action: RestoreMig) -> str:
    """Bring the instances back. What stays missing fails the run at its end, after the other steps."""
    before = mig_state.recorded(job.run)
    if before is None or not (before.layouts or before.unread):
        raise SkippedError("there were none")
    if job.run.has_rebooted and mig_state.has_manager(job.root):
        job.wait(lambda: "" if _is_whole(job, before) else "the MIG manager is at work", job.timeouts.after_boot)
    else:
        _recreate(job, action, before)
    return f"the node has {counted(mig_state.count(job.root), 'MIG instance')}"


def roll_back(job: Job) -> None:
    """Bring back the instances of a run that ends between destroying and restoring them."""
    action, before = _action(job), mig_state.recorded(job.run)
    if action and before and _is_at_risk(job):
        _recreate(job, action, before)


def read_back(job: Job) -> tuple[list[Finding], list[str]]:
    """Return how the recorded instances stand, and a note if others were lost, as the plan had announced."""
    before = mig_state.recorded(job.run)
    if before is None or not _is_at_risk(job):
        return [], []
    present = mig_state.count(job.root)
    answering = _answering(job)
    findings = []
    for address, wanted in before.layouts.items():
        if answering.get(address) and mig_smi.is_same(mig_smi.layout(job, address), wanted):
            findings.append(Finding(f"{address} has its MIG instances"))
        elif address in answering or present < before.total:  # else it is silent, but nothing was destroyed
            findings.append(_missing(job, address, wanted, answers=address in answering))
    notes = []
    if lost := min(before.unread, max(before.total - present, 0)):
        notes.append(
            f"The node has lost {counted(lost, 'MIG instance')} that nvidia-smi could not list before the repair. "
            "Create them again with `nvidia-smi mig` or your MIG manager."
        )
    return findings, notes


def _missing(job: Job, address: str, wanted: Layout, *, answers: bool) -> Finding:
    state = f"{address} does not have the MIG layout that it had"
    if not answers:
        state = f"{address} does not answer, and MIG instances are missing"
    elif error := job.run.values.get(_ERROR):
        state += f" ({error})"
    return Finding(state, mig_smi.by_hand(job.nvidia_smi, address, wanted))


def _action(job: Job) -> RestoreMig | None:
    return next((each.step.action for each in job.run.steps if isinstance(each.step.action, RestoreMig)), None)


def _answering(job: Job) -> dict[str, bool]:
    """Return the GPUs that nvidia-smi answers for, each with whether it is in MIG mode. Asking another could hang."""
    return {state.address: state.mig_enabled for state in maybe(job.look().gpu_states) or () if not state.lost}


def _is_at_risk(job: Job) -> bool:
    """Return whether anything has happened that destroys instances."""
    if job.run.has_rebooted or system.boot_id(job.root) != job.run.boot_id:
        return True
    # A cancel leaves a reset that it finds half done as pending, so the pause before it counts too.
    paused = any(isinstance(each.step.action, Pause) and each.state == "done" for each in job.run.steps)
    begun = any(isinstance(each.step.action, Reset | Unload) and each.state != "pending" for each in job.run.steps)
    return paused or begun


def _is_whole(job: Job, before: Record) -> bool:
    if mig_state.count(job.root) < before.total:
        return False
    return all(mig_smi.is_same(mig_smi.layout(job, address), wanted) for address, wanted in before.layouts.items())


def _recreate(job: Job, action: RestoreMig, before: Record) -> None:
    answering = _answering(job)
    to_enable = [address for address in before.layouts if answering.get(address) is False]
    if to_enable and job.run.has_rebooted:  # since Hopper, a GPU forgets MIG mode with its driver
        gpus.stop_clients(job, action.units)
    errors = []
    for address in filter(answering.__contains__, before.layouts):
        try:
            if address in to_enable:
                job.command(mig_smi.enable(job.nvidia_smi, address))
            mig_smi.create(job, address, before.layouts[address])
        except StepError as error:  # one GPU's failure costs only that GPU
            errors.append(" ".join(str(error).splitlines()))
    if job.run.has_rebooted and job.run.owed:
        undo.roll_back(job)
    apply_config = mig_state.apply_config(job.root)
    if apply_config and before.unread and mig_state.count(job.root) < before.total:
        job.attempt(apply_config)
    if errors:
        job.remember({_ERROR: errors[0]})
