"""Explains a saved log, boot by boot, to a person or as JSON. Both are written as they are read, in flat memory."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from exporter.frozen import frozen
from exporter.host.kernel import actions, entries, events
from exporter.host.kernel.actions import ACTIONS, Policy
from exporter.host.kernel.entries import Entry
from exporter.host.kernel.events import Detail, Event
from exporter.host.kernel.ledger import Ledger, LogState, Tally, printable
from exporter.host.root import UnreadableError

MOST_MACHINES = 10_000

_ADVICE = {
    "ignore": "nothing to do",
    "restart_app": "restart the application",
    "contact_support": "run nvidia-bug-report.sh and ask the vendor",
    "reset_gpu": "drain and reset the GPU",
    "reboot": "drain and reboot the node",
}
_HINTS = events.HINTS


@dataclass
class _Machine:
    """One machine's log since its last boot. A file can hold several machines, and one's reboot clears no other."""

    name: str
    ledger: Ledger
    hearsay: events.Parser = field(default_factory=events.Parser)  # for lines that a program wrote
    boot: str = ""

    def state(self) -> LogState:
        return LogState(uuids=dict(self.ledger.uuids), tallies=self.ledger.tallies())


@frozen
class _Finding:
    event: Event
    entry: Entry
    machine: _Machine


@frozen
class _Reboot:
    machine: _Machine
    ended: LogState


class LogReport:
    def __init__(self, policy: Policy, drill: bool) -> None:
        self._policy = policy
        self._drill = drill
        self._current = _Machine("", Ledger(policy, drill))
        self._machines = {"": self._current}
        self._lines = 0
        self._disbelieved = 0
        self._lost_in_earlier_boots = 0

    def as_json(self, lines: Iterable[str]) -> Iterator[str]:
        yield '{"version": 1, "events": ['
        separator = "\n  "
        for found in self._read(lines):
            if isinstance(found, _Finding):
                yield separator + json.dumps(self._describe(found))
                separator = ",\n  "
        standing = [
            {"kind": tally.kind, "code": tally.code, "pci": tally.pci, "action": tally.action, **self._host(machine)}
            for machine in self._machines.values()
            for tally in machine.state().unresolved()
        ]
        totals = {"unresolved": standing, "lines": self._lines, "records_lost": self._records_lost()}
        yield f"\n], {json.dumps(totals)[1:]}\n"

    def as_text(self, lines: Iterable[str]) -> Iterator[str]:
        rebooted = False
        for found in self._read(lines):
            if isinstance(found, _Reboot) and found.ended.tallies:
                yield from self._heading(found.machine)
                yield from _tallies(found.ended)
                yield "--- The machine rebooted here. ---\n\n"
                rebooted = True
        faulty = [(machine, state) for machine in self._machines.values() if (state := machine.state()).tallies]
        for machine, state in faulty:
            yield from self._heading(machine)
            yield from _tallies(state)
        if self._disbelieved:
            yield f"Not believed: {_count(self._disbelieved, 'event')} that a program wrote, not the kernel.\n"
        if lost := self._records_lost():
            yield f"The log has gaps: {_count(lost, 'record')} missing.\n"
        for machine, state in faulty:
            where = f" on {printable(machine.name)}" if len(self._machines) > 1 else ""
            yield f"Next{where}: {_verdict(state)}.\n"
        if faulty:
            return
        if rebooted:
            yield "No GPU fault since the last boot.\n"
        elif not self._lines:
            yield "The log is empty, which proves nothing. dmesg and journalctl may need sudo.\n"
        else:
            yield f"No GPU fault in {_count(self._lines, 'line')}.\n"

    def _read(self, lines: Iterable[str]) -> Iterator[_Finding | _Reboot]:
        for entry in entries.read(self._counted(lines)):
            machine, record = self._machine(entry.machine), entry.record
            believed = self._drill or not record.userspace
            other_boot = bool(entry.boot and machine.boot) and entry.boot != machine.boot
            machine.boot = entry.boot or machine.boot
            if entry.after_reboot or other_boot:
                yield _Reboot(machine, machine.state())
                self._lost_in_earlier_boots += machine.ledger.records_lost
                machine.ledger = Ledger(self._policy, self._drill)
            before = machine.state() if events.is_boot(record.text) else None
            event = machine.ledger.add(record, now=0)
            if before and event and event.kind == "boot":
                yield _Reboot(machine, before)
            if not believed and (event := machine.hearsay.feed(record.text, machine.ledger.position)):
                self._disbelieved += event.kind != "boot"
            if event and event.kind != "boot":
                yield _Finding(event, entry, machine)

    def _counted(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            self._lines += 1
            yield line

    def _machine(self, name: str) -> _Machine:
        """A line that names no machine belongs to the last one that was named, or else to the first that will be."""
        if name and not self._current.name:
            self._current.name = name
            self._machines = {name: self._current}
        elif name:
            if name not in self._machines:
                if len(self._machines) >= MOST_MACHINES:
                    raise UnreadableError(f"it holds more than {MOST_MACHINES:,} machines; split it with grep")
                self._machines[name] = _Machine(name, Ledger(self._policy, self._drill))
            self._current = self._machines[name]
        return self._current

    def _heading(self, machine: _Machine) -> Iterator[str]:
        if len(self._machines) > 1:
            yield f"=== {printable(machine.name)} ===\n"

    def _host(self, machine: _Machine) -> dict[str, Detail]:
        return {"host": machine.name} if machine.name else {}

    def _records_lost(self) -> int:
        return self._lost_in_earlier_boots + sum(machine.ledger.records_lost for machine in self._machines.values())

    def _describe(self, found: _Finding) -> dict[str, Detail]:
        event, record = found.event, found.entry.record
        believed = self._drill or not record.userspace
        return {
            "kind": event.kind,
            "code": event.code,
            "pci": event.pci or None,
            "action": found.machine.ledger.action(event) if believed else "ignore",
            "description": actions.describe(event.kind, event.code),
            "uuid": found.machine.ledger.uuids.get(event.pci),
            "line": found.entry.line_number,
            "sequence": record.sequence,
            "userspace": record.userspace,
            **self._host(found.machine),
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
    if (tally.kind, tally.code, tally.action) == ("xid", events.REMAP_PENDING, "ignore"):
        return "reset the GPU when convenient, so that the bad memory goes out of use"
    return "run `nvidia-gpu-exporter doctor` on the node" if tally.kind in _HINTS else _ADVICE[tally.action]


def _verdict(state: LogState) -> str:
    standing = [tally for tally in state.tallies if not tally.withdrawn]
    if not standing:
        return "nothing to do"
    worst = max(standing, key=lambda tally: (ACTIONS.index(tally.action), tally.kind in _HINTS))
    devices = sorted({tally.pci for tally in standing if _advice(tally) == _advice(worst) and tally.pci})
    where = f" ({', '.join(devices)})" if devices and worst.action != "ignore" else ""
    return f"{_advice(worst)}{where}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
