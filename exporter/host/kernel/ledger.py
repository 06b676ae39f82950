"""Sums a log up in bounded memory: how often each fault was seen, when last, and whether it still stands."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from exporter.frozen import frozen
from exporter.host.kernel import actions, events
from exporter.host.kernel.actions import Policy
from exporter.host.kernel.events import Event
from exporter.host.kernel.hardware import HardwareLog, Lines
from exporter.host.kernel.marks import Mark, gpu_address
from exporter.host.kernel.records import Record

MOST_TALLIES = 256  # of those that need a repair, and as many of the rest: noise cannot crowd a fatal Xid out
REPAIRS = ("reboot", "reset_gpu")
_LONGEST_LINE = 300
_QUOTED = frozenset(events.OTHER_FAULTS) - {"api_mismatch"}  # that one names a process, and so differs each time
_DRAIN_AND_RESET, _BUS_RESET = 4, 6  # recovery actions


@frozen
class Tally:
    """All events of one kind, device, code and action. Past `MOST_TALLIES`, they share one without device and code."""

    kind: str
    pci: str
    code: int | None
    action: str
    count: int
    position: int  # of the newest, like `time` and `line`
    time: float
    line: str
    withdrawn: bool = False
    quote: str = ""  # for the kinds that explain a fault: the message, with those that led up to it
    suspect: bool = False  # no repair follows from it, but a person should know

    @property
    def slot(self) -> str:
        """The address without the function that a switch's has."""
        return self.pci.partition(".")[0]

    @property
    def asks_for_bus_reset(self) -> bool:
        return self.code == events.RECOVERY_ACTION and events.recovery_action(self.line) == _BUS_RESET

    @property
    def asks_for_drain_first(self) -> bool:
        return self.code == events.RECOVERY_ACTION and events.recovery_action(self.line) == _DRAIN_AND_RESET

    @property
    def summary(self) -> str:
        where = f" on {self.pci}" if self.pci else ""
        meaning = actions.describe(self.kind, self.code)
        if self.code is None:
            return meaning + where
        return f"{'SXid' if self.kind == 'sxid' else 'Xid'} {self.code}{where}: {meaning}"


@frozen
class LogState:
    readable: bool = False
    problem: str = ""
    caught_up: bool = False
    reader: str = ""
    position: int = 0
    records_lost: int = 0
    uuids: Mapping[str, str] = field(default_factory=dict)
    tallies: tuple[Tally, ...] = ()
    hardware: tuple[Lines, ...] = ()

    def seen(self, kind: str, marks: Iterable[Mark] = (), boot_id: str = "") -> tuple[Tally, ...]:
        """The tallies of a kind that no mark of this boot covers. Any mark covers an event that names no GPU."""
        marked = [(gpu_address(mark.pci), mark.position) for mark in marks if mark.boot_id == boot_id]
        return tuple(
            tally
            for tally in self.tallies
            if tally.kind == kind and not any(tally.slot in (pci, "") and tally.position <= at for pci, at in marked)
        )

    def others(self, marks: Iterable[Mark] = (), boot_id: str = "") -> tuple[Tally, ...]:
        """Return what the checks read apart from Xids, unless a mark covers it or a later load has outdated it."""
        marks = tuple(marks)
        found = [tally for kind in events.OTHER_FAULTS for tally in self.seen(kind, marks, boot_id)]
        return tuple(tally for tally in found if not tally.withdrawn)

    def suspects(self, marks: Iterable[Mark] = (), boot_id: str = "") -> tuple[Tally, ...]:
        """Return the Xids and SXids that call for a person, unless a mark covers them or the driver withdrew them."""
        marks = tuple(marks)
        found = [tally for kind in ("xid", "sxid") for tally in self.seen(kind, marks, boot_id)]
        return tuple(tally for tally in found if tally.suspect and tally.pci and not tally.withdrawn)

    def unresolved(self, marks: Iterable[Mark] = (), boot_id: str = "") -> tuple[Tally, ...]:
        """The Xids that still call for a reboot or a reset, reboots first."""
        standing = [t for t in self.seen("xid", marks, boot_id) if t.action in REPAIRS and t.pci and not t.withdrawn]
        return tuple(sorted(standing, key=lambda tally: (REPAIRS.index(tally.action), tally.position)))


def printable(text: str) -> str:
    """Log text that cannot steer a terminal or start a line of its own."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:_LONGEST_LINE])
    return text[:_LONGEST_LINE]


_Key = tuple[str, str, int | None, str]  # a tally's first four fields


@dataclass(slots=True)
class _Entry:
    count: int = 0
    position: int = 0
    time: float = 0
    text: str = ""
    quote: str = ""
    latest: int = 0  # the number of its newest event


class Ledger:
    def __init__(self, policy: Policy, drill: bool) -> None:
        self.position = 0
        self.records_lost = 0
        self.hardware = HardwareLog()
        self._policy = policy
        self._drill = drill
        self._sequence: int | None = None
        self._parser = events.Parser()
        self._entries: dict[_Key, _Entry] = {}
        self._events = 0
        self._withdrawals: dict[tuple[str, int | None], int] = {}  # GPU and code (None: all) -> an event's number
        self._room_used: Counter[bool] = Counter()
        self._quoting_at: int | None = None  # the stamp of the last record, if it quotes a workload's file name

    @property
    def uuids(self) -> Mapping[str, str]:
        return self._parser.uuids

    def add(self, record: Record, now: float, booted: float | None = None) -> Event | None:
        """With `booted`, the record is an old one, dated by its stamp. Otherwise it is dated `now`."""
        text, stamp, sequence, userspace = record
        if sequence is not None:
            if self._sequence is not None and sequence > self._sequence:
                self.records_lost += sequence - self._sequence - 1
            self._sequence = sequence
        # A position is the record's own stamp, whoever reads it and from wherever on. Unstamped lines are numbered.
        position = self.position + 1 if stamp is None else stamp
        if position > self.position:
            self.position = position
        if userspace and not self._drill:
            return None
        if sequence is None and self._is_part_of_a_file_name(text, stamp):
            return None
        event = self._parser.feed(text, position)
        if event is None:
            self.hardware.feed(text, position)
            return None
        if event.kind == "boot":  # a saved log can span several
            self.position = stamp or 0
            self._parser = events.Parser()
            self.hardware = HardwareLog()
            self._entries.clear()
            self._withdrawals.clear()
            self._room_used.clear()
            return event
        self._events += 1
        if event.code == events.RECOVERY_ACTION and event.kind == "xid":
            self._withdraw(event)
        key = (event.kind, event.pci, event.code, self.action(event))
        entry = self._entries.get(key) or self._open(key)
        entry.count += 1
        if position > entry.position:
            entry.position = position
        entry.time = now if booted is None or stamp is None else min(now, booted + stamp / 1e6)
        entry.text = event.text
        entry.latest = self._events
        if event.kind in _QUOTED:
            entry.quote = self._parser.quote(event, position)
        return event

    def action(self, event: Event) -> str:
        """Return the policy's action, but no reboot for a GPU whose failure has a cause that outlasts one."""
        if event.kind == "rm_init_failed":
            for kind, pci, _, action in self._entries:
                if kind in events.LASTING_CAUSES and pci and pci == event.pci:
                    return action
        return self._policy.action(event)

    def tallies(self) -> tuple[Tally, ...]:
        return tuple(
            Tally(
                *key,
                count=entry.count,
                position=entry.position,
                time=entry.time,
                line=printable(entry.text),
                withdrawn=self._is_withdrawn(key, entry),
                quote=printable(entry.quote),
                suspect=self._policy.is_suspect(key[0], key[2], key[3]),
            )
            for key, entry in self._entries.items()
        )

    def _is_part_of_a_file_name(self, text: str, stamp: int | None) -> bool:
        """Return whether this line only continues a message that quotes a workload's file name.

        /dev/kmsg escapes a line break. syslog(2) starts a new line with the same stamp, and dmesg one without a stamp.
        """
        if self._quoting_at is not None and stamp in (None, self._quoting_at):
            return True
        self._quoting_at = stamp if events.quotes_a_file_name(text) else None
        return False

    def _withdraw(self, event: Event) -> None:
        """A new recovery action replaces the old one, and "none" says that the GPU is well again."""
        wanted = events.recovery_action(event.text)
        scope = event.pci, None if wanted == 0 else event.code
        if wanted is not None and (scope in self._withdrawals or len(self._withdrawals) < MOST_TALLIES):
            self._withdrawals[scope] = self._events

    def _is_withdrawn(self, key: _Key, entry: _Entry) -> bool:
        kind, pci, code, _ = key
        if kind in (*events.FAILED_LOADS, *events.FAILED_STARTS):
            return entry.position < self._parser.loaded_at
        return kind == "xid" and any(entry.latest < self._withdrawals.get((pci, which), 0) for which in (None, code))

    def _open(self, key: _Key) -> _Entry:
        kind, _, _, action = key
        needs_repair = kind == "xid" and action in REPAIRS
        if self._room_used[needs_repair] < MOST_TALLIES:
            self._room_used[needs_repair] += 1
        else:
            key = (kind, "", None, action)
        return self._entries.setdefault(key, _Entry())
