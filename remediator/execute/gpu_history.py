"""Writes each GPU's faults and repairs to its history. A history that cannot be written never stops a repair."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from exporter.checks import catalogue as checks
from exporter.checks.gpus import address_of
from exporter.checks.report import Report, evaluate
from exporter.host import gpu_history, system
from exporter.host.facts import Facts, Fault, Quarantine
from exporter.host.facts.gpu_history import GpuEvent
from exporter.host.root import Root, UnreadableError
from remediator.errors import StepError
from remediator.execute import files
from remediator.execute.journal import Run
from remediator.plan.actions import Quarantine as QuarantineStep
from remediator.plan.nvidia import repeats

_log = logging.getLogger(__name__)

KEPT_EVENTS = 1000
_MOST_LINES, _LONGEST_LINE = 5, 300
_TOO_QUICK_FOR_A_SWAP = 1800  # seconds

_Events = Sequence[GpuEvent]


def begin(root: Root, facts: Facts, run: Run) -> None:
    """Record the faults that a run is for. A GPU that is only reset or rebooted along with them gets no event."""
    report = evaluate(facts)
    blamed = repeats.to_blame(facts, report)
    events = []
    for address in sorted({address for name in run.checks for address in _named(report, name)}):
        event = _event(root, facts, report, address)
        # If the GPU has a fault that this run leaves, the run that mends that one ends the incident.
        ends_it = run.disruption == "reboot" or set(event.faults).intersection(checks.GPU_FAULTS) <= set(run.checks)
        own_fault = address in blamed and ends_it
        events.append(replace(event, run=run.id, repairs=run.repairs, result=run.state, own_fault=own_fault))
    _add(root, events)


def end(root: Root, look: Callable[[], Facts], run: Run, state: str) -> None:
    """Record how a run has ended. It may be called again for the same run."""
    actions = (record.step.action for record in run.steps)
    held = {address for action in actions if isinstance(action, QuarantineStep) for address in action.addresses}
    began = (record.step.repair for record in run.steps if record.state in ("done", "failed"))
    repairs = tuple(dict.fromkeys(began))

    def ended(event: GpuEvent) -> GpuEvent:
        result = state
        if held and state == "succeeded":
            result = "quarantined" if event.address in held else "not repaired"
        event = replace(event, repairs=repairs, result=result)
        now = repeats.identify(look(), event.address, system.boot_id(root))
        # A GPU that could not be asked before is taken for the one that answers now, unless there was time to swap it.
        was_silent = not event.uuid and not event.serial and time.time() < run.started + _TOO_QUICK_FOR_A_SWAP
        if event.is_about(now) or was_silent:
            return replace(event, uuid=now.uuid or event.uuid, serial=now.serial or event.serial, boot_id=now.boot_id)
        return event

    def is_open(event: GpuEvent) -> bool:
        return event.run == run.id and event.result == "running"

    _change(root, lambda events: [ended(event) if is_open(event) else event for event in events])


def quarantined(root: Root, facts: Facts, reason: str, addresses: Iterable[str], run_id: str = "") -> None:
    """Record a quarantine that was not planned as one: the controller has ordered it, or a test has failed."""
    report = evaluate(facts)
    events = [_event(root, facts, report, address) for address in addresses]
    _add(root, [replace(each, evidence=(reason, *each.evidence), run=run_id, result="quarantined") for each in events])


def acknowledged(root: Root, facts: Facts, faults: Sequence[Fault], released: Sequence[Quarantine]) -> None:
    """Record what a person has dealt with. The resets and reboots of a GPU that they release count no more."""
    now, boot_id = int(time.time()), system.boot_id(root)
    evidence: dict[str, list[str]] = {}
    for fault in faults:
        evidence.setdefault(address_of(facts, fault), []).append(f"kernel log: {fault.summary}")
    news = [
        replace(repeats.identify(facts, address, boot_id), time=now, evidence=_cut(lines), result="acknowledged")
        for address, lines in evidence.items()
    ]
    addresses = {entry.address for entry in released}

    def change(events: _Events) -> _Events:
        # The GPU that was quarantined may have been replaced since, so it is named as it was then.
        held = {event.address: event for event in events if event.result == "quarantined"}
        gpus = [gpu for address, gpu in held.items() if address in addresses]
        kept = [replace(event, own_fault=False) if any(map(event.is_about, gpus)) else event for event in events]
        return [*kept, *news, *(GpuEvent(now, gpu.address, gpu.uuid, gpu.serial, result="released") for gpu in gpus)]

    _change(root, change)


def _named(report: Report, check: str) -> tuple[str, ...]:
    return report[check].gpus if report[check].status == "fail" else ()


def _event(root: Root, facts: Facts, report: Report, address: str) -> GpuEvent:
    verdicts = [verdict for verdict in report.failures if address in verdict.gpus]
    slot = address.rpartition(".")[0]
    # Evidence that names no GPU, such as a line of the kernel log, is this GPU's if the check names no other.
    lines = [line for each in verdicts for line in each.evidence if slot in line or len(each.gpus) == 1]
    gpu = repeats.identify(facts, address, system.boot_id(root))
    return replace(gpu, time=int(time.time()), faults=tuple(each.name for each in verdicts), evidence=_cut(lines))


def _cut(lines: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(line[:_LONGEST_LINE] for line in lines))[:_MOST_LINES]


def _add(root: Root, news: _Events) -> None:
    if news:
        _change(root, lambda events: [*events, *news])


def _change(root: Root, change: Callable[[_Events], _Events]) -> None:
    try:
        before = _read_or_set_aside(root)
        if (after := tuple(change(before))[-KEPT_EVENTS:]) != before:
            files.write(root, gpu_history.PATH, gpu_history.serialise(after))
    except (StepError, UnreadableError, OSError) as error:
        _log.warning("cannot write the GPUs' history", extra={"error": str(error)})


def _read_or_set_aside(root: Root) -> tuple[GpuEvent, ...]:
    """Return the events. A damaged file is kept under another name, and a newer release's is left as it is."""
    try:
        return gpu_history.read(root)
    except UnreadableError:
        if gpu_history.is_of_a_newer_release(root):
            raise
    path = root.locate(gpu_history.PATH)
    path.rename(f"{path}.damaged-{int(time.time())}")
    return ()
