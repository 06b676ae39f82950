"""Explains a saved log, boot by boot, to a person or as JSON. Both are written as they are read, in flat memory."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from exporter.host.kernel import actions, events, records
from exporter.host.kernel.actions import ACTIONS, Policy
from exporter.host.kernel.events import Detail, Event
from exporter.host.kernel.ledger import Ledger, LogState, Tally, printable

_ADVICE = {
    "ignore": "nothing to do",
    "restart_app": "restart the application",
    "contact_support": "run nvidia-bug-report.sh and ask the vendor",
    "reset_gpu": "drain and reset the GPU",
    "reboot": "drain and reboot the node",
}
_HINTS = ("api_mismatch", "probe_not_called", "module_rejected")  # whether these are faults, only the node can tell


@dataclass(frozen=True)
class _Finding:
    event: Event
    record: records.Record
    line_number: int


class LogReport:
    def __init__(self, policy: Policy, drill: bool) -> None:
        self._policy = policy
        self._drill = drill
        self._ledger = Ledger(policy, drill)
        self._lines = 0
        self._disbelieved = 0

    def as_json(self, lines: Iterable[str]) -> Iterator[str]:
        yield '{"version": 1, "events": ['
        separator = "\n  "
        for found in self._read(lines):
            if isinstance(found, _Finding):
                yield separator + json.dumps(self._describe(found))
                separator = ",\n  "
        standing = [
            {"kind": tally.kind, "code": tally.code, "pci": tally.pci, "action": tally.action}
            for tally in self._state().unresolved()
        ]
        totals = {"unresolved": standing, "lines": self._lines, "records_lost": self._ledger.records_lost}
        yield f"\n], {json.dumps(totals)[1:]}\n"

    def as_text(self, lines: Iterable[str]) -> Iterator[str]:
        rebooted = False
        for found in self._read(lines):
            if isinstance(found, LogState) and found.tallies:
                yield from _tallies(found)
                yield "--- The machine rebooted here. ---\n\n"
                rebooted = True
        state = self._state()
        yield from _tallies(state)
        if self._disbelieved:
            yield f"Not believed: {_count(self._disbelieved, 'event')} that a program wrote, not the kernel.\n"
        if self._ledger.records_lost:
            yield f"The log has gaps: {_count(self._ledger.records_lost, 'record')} missing.\n"
        if state.tallies:
            yield _verdict(state)
        elif rebooted:
            yield "No GPU fault since the last boot.\n"
        elif not self._lines:
            yield "The log is empty, which proves nothing. dmesg and journalctl may need sudo.\n"
        else:
            yield f"No GPU fault in {_count(self._lines, 'line')}.\n"

    def _read(self, lines: Iterable[str]) -> Iterator[_Finding | LogState]:
        """Each event, and before each reboot the state that it ended."""
        hearsay = events.Parser()
        for line in lines:
            self._lines += 1
            record = records.parse_saved(line)
            believed = self._drill or not record.userspace
            if believed and events.is_boot(record.text):
                yield self._state()
            event = self._ledger.add(record, now=0)
            if not believed and (event := hearsay.feed(record.text, self._ledger.position)):
                self._disbelieved += event.kind != "boot"
            if event and event.kind != "boot":
                yield _Finding(event, record, self._lines)

    def _state(self) -> LogState:
        return LogState(uuids=dict(self._ledger.uuids), tallies=self._ledger.tallies())

    def _describe(self, found: _Finding) -> dict[str, Detail]:
        event, record = found.event, found.record
        return {
            "kind": event.kind,
            "code": event.code,
            "pci": event.pci or None,
            "action": "ignore" if record.userspace and not self._drill else self._policy.action(event),
            "description": actions.describe(event.kind, event.code),
            "uuid": self._ledger.uuids.get(event.pci),
            "line": found.line_number,
            "sequence": record.sequence,
            "userspace": record.userspace,
            **events.details(event),
            "text": printable(event.text),
        }


def _tallies(state: LogState) -> Iterator[str]:
    for pci in sorted({tally.pci for tally in state.tallies}):
        own = [tally for tally in state.tallies if tally.pci == pci]
        device = "No device named" if not pci else f"{'NVSwitch' if own[0].kind == 'sxid' else 'GPU'} {pci}"
        yield f"{device}  {state.uuids.get(pci, '')}".rstrip() + "\n"
        for tally in sorted(own, key=lambda tally: -ACTIONS.index(tally.action)):
            times = f" ({tally.count:,} times)" if tally.count > 1 else ""
            yield f"  {tally.summary.replace(f' on {pci}', '') if pci else tally.summary}{times} -> {_advice(tally)}\n"
            yield f"      {tally.line}\n"
        yield "\n"


def _advice(tally: Tally) -> str:
    if tally.withdrawn and tally.action != "ignore":
        return "withdrawn by the driver"
    return "run `nvidia-gpu-exporter doctor` on the node" if tally.kind in _HINTS else _ADVICE[tally.action]


def _verdict(state: LogState) -> str:
    standing = [tally for tally in state.tallies if not tally.withdrawn]
    if not standing:
        return "Next: nothing to do.\n"
    worst = max(standing, key=lambda tally: (ACTIONS.index(tally.action), tally.kind in _HINTS))
    devices = sorted({tally.pci for tally in standing if _advice(tally) == _advice(worst) and tally.pci})
    where = f" ({', '.join(devices)})" if devices and worst.action != "ignore" else ""
    return f"Next: {_advice(worst)}{where}.\n"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
