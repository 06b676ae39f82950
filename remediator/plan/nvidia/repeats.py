"""Decides which GPUs are to blame for a fault, and which of them have had too many resets and reboots."""

from dataclasses import replace

from exporter.checks import catalogue as checks
from exporter.checks.report import Report
from exporter.checks.verdict import counted
from exporter.host import history
from exporter.host.facts import Facts, maybe
from exporter.host.facts.gpu_history import GpuEvent
from remediator.plan.actions import Quarantine
from remediator.plan.case import Case
from remediator.plan.model import Step

_UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}


def steps(case: Case) -> list[Step]:
    """Return the quarantine that takes the place of a reset or a reboot, or nothing if no GPU is a repeat offender."""
    limit, seconds = case.options.repeat_limit, case.options.repeat_seconds
    if not limit or case.installing or not case.wants(*checks.GPU_FAULTS):
        return []
    recent = [event for event in maybe(case.facts.gpu_history) or () if 0 <= case.survey.now - event.time < seconds]
    offenders = []
    for address in sorted(to_blame(case.facts, case.report)):
        gpu = identify(case.facts, address, case.survey.boot_id)
        if sum(event.counts and event.is_about(gpu) for event in recent) >= limit:
            offenders.append(address)
    if not offenders:
        return []
    reason = f"a repeat offender, faulty again after {_repairs(limit)} within {_period(seconds)}"
    case.notes.append(
        f"GPU {', '.join(offenders)} is {reason}. `nvidia-gpu-remediator history --gpus` lists its faults. "
        "To repair it once more instead, run `apply` with --repeat-limit=0. Once it is quarantined, run `ack` first."
    )
    summary = f"Quarantine GPU {', '.join(offenders)} as a repeat offender, with its serial number"
    return [Step(summary, Quarantine(history.PATH, tuple(offenders), reason), "quarantine")]


def to_blame(facts: Facts, report: Report) -> set[str]:
    """Return the GPUs whose faults, as far as can be told, are their own.

    A check that names half of the GPUs or more points to something that they share, such as the driver, a switch or
    the power. When one GPU falls off the bus and the driver then asks for a reboot on all, only that one is to blame.
    """
    if facts.is_a_drill or any(report[name].status == "fail" for name in checks.DRIVER_FAULTS):
        return set()
    pci = maybe(facts.pci)
    named = [report[name].gpus for name in checks.GPU_FAULTS if report[name].status == "fail"]
    total = len({gpu.address for gpu in (pci.gpus if pci else ())}.union(*named))

    def is_shared(count: int) -> bool:
        return count > 1 and 2 * count >= total

    blamed = {address for addresses in named if not is_shared(len(addresses)) for address in addresses}
    return set() if is_shared(len(blamed)) else blamed


def identify(facts: Facts, address: str, boot_id: str) -> GpuEvent:
    """Return an event that says only which GPU is at this address.

    A GPU that no longer answers is known from the kernel log, or from an event of this boot. An earlier boot's event
    would not do, since the GPU may have been replaced.
    """
    log = maybe(facts.kernel_log)
    state = next((each for each in maybe(facts.gpu_states) or () if each.address == address), None)
    logged = (fault.uuid for fault in (log.unresolved if log else ()) if fault.slot == address.rpartition(".")[0])
    uuid = (state.uuid if state else "") or next(logged, "")
    gpu = GpuEvent(address=address, uuid=uuid, serial=state.serial if state else "", boot_id=boot_id)
    for event in reversed(maybe(facts.gpu_history) or ()):
        stayed = bool(boot_id) and (event.address, event.boot_id) == (address, boot_id)
        if event.is_about(gpu) or (stayed and not gpu.uuid and not gpu.serial):
            gpu = replace(gpu, uuid=gpu.uuid or event.uuid, serial=gpu.serial or event.serial)
    return gpu


def _repairs(number: int) -> str:
    return "a reset or reboot" if number == 1 else f"{number} resets or reboots"


def _period(seconds: int) -> str:
    return next(counted(seconds // size, unit) for unit, size in _UNITS.items() if seconds % size == 0)
