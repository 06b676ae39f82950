"""Turns the lines of a saved log into entries: whole, oldest first, and each with the machine that logged it.

People save logs through other programs. `grep -n` and `pdsh` put a prefix on each line, a terminal or a mail wraps long
lines, `journalctl -r` turns the order round, and a log server mixes machines.
"""

import calendar
import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from exporter.host.kernel import events, records
from exporter.host.kernel.records import Record
from exporter.host.kernel.sources import LONGEST_LINE
from exporter.host.root import UnreadableError

MOST_REVERSED = 100_000  # entries about GPUs and boots; a log that is newest first has to be held in memory

_ORDER_SAMPLE = 2000
_MOST_WRAPS = 8
_YEAR_SECONDS = 366 * 86400
_MONTHS = {
    name: number
    for number, name in enumerate(
        ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"], 1
    )
}
_UNNAMED = ("localhost", "kernel", "nvrm")  # a machine is "localhost" early in its boot
# pdsh's "host: ", or grep's "file:", "12:" and "file:12:". The lines around a match have dashes for colons.
_PREFIX = re.compile(r"(?:([A-Za-z/.][\w./-]*|\d+(?:\.\d+){3}): ?)?(?:\d{1,9}[:-] ?)?", re.ASCII)
_SYSLOG = re.compile(
    r"(?:<\d+>)?(?:([A-Z][a-z]{2}) +(\d+) (\d\d):(\d\d):(\d\d(?:\.\d+)?)|(\d{4}-\d\d-\d\dT\S+))"
    r" (?:([\w.-]+) (?=[^\s:]+: ))?",
    re.ASCII,
)
_BOOT_MARKER = re.compile(r"-- (?:Reboot|Boot [0-9a-f]{32}) --")
_STARTS_A_MESSAGE = ("NVRM: ", "nvidia-nvswitch", "Linux version ", "Loading of ")


class Entry(NamedTuple):
    record: Record
    line_number: int
    machine: str = ""  # "" if the line does not name it
    time: float | None = None  # by the wall clock, in seconds from any fixed moment
    boot: str = ""  # the journal's id of the boot
    framed: bool = True  # False for a line that may be the rest of the one before it
    after_reboot: bool = False  # journalctl's own line between two boots


def read(lines: Iterable[str]) -> Iterator[Entry]:
    """Yield one entry for each line that is not the rest of another. Raises UnreadableError past `MOST_REVERSED`."""
    messages = _messages(_entry(line, number) for number, line in enumerate(lines, 1))
    sample = list(itertools.islice(messages, _ORDER_SAMPLE))
    messages = itertools.chain(sample, messages)
    if _is_newest_first([message[0] for message in sample]):
        messages = _reversed(messages)
    for message in messages:
        yield from _unwrapped(message)


def _entry(line: str, number: int) -> Entry:
    line = records.without_decoration(line)
    if _BOOT_MARKER.fullmatch(line):
        return Entry(Record(line), number, after_reboot=True)
    source = ""
    if not _is_framed(line) and (prefix := _PREFIX.match(line)) and _is_framed(line[prefix.end() :]):
        source, line = prefix[1] or "", line[prefix.end() :]
    record = records.parse_saved(line)
    if line.startswith("{"):
        return _from_journal(line, Entry(record, number, _machine(source)))
    if syslog := _SYSLOG.match(line):
        return Entry(record, number, _machine(syslog[7] or source), _wall_clock(syslog))
    return Entry(record, number, _machine(source), framed=_is_framed(line))


def _is_framed(line: str) -> bool:
    return line.startswith(("{", *_STARTS_A_MESSAGE)) or records.has_frame(line)


def _from_journal(line: str, entry: Entry) -> Entry:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        fields = json.loads(line)
        entry = entry._replace(machine=_machine(str(fields.get("_HOSTNAME", entry.machine))))
        entry = entry._replace(boot=str(fields.get("_BOOT_ID", "")))
        entry = entry._replace(time=int(fields.get("__REALTIME_TIMESTAMP")) / 1e6)
    return entry


def _machine(name: str) -> str:
    """A rotated file such as kern.log.1 goes on with the same machine's log, and a host may be given in full."""
    name = name.lower()[:100]
    if not re.fullmatch(r"[\d.]+", name):
        directory, slash, base = name.rpartition("/")
        name = directory + slash + base.partition(".")[0]
    return "" if name in _UNNAMED else name


def _wall_clock(syslog: re.Match[str]) -> float | None:
    month, day, hours, minutes, seconds, iso = syslog.groups()[:6]
    try:
        if iso:
            return datetime.fromisoformat(iso).timestamp()
        return calendar.timegm((2000, _MONTHS[month], int(day), int(hours), int(minutes), 0)) + float(seconds)
    except (ValueError, KeyError, OverflowError):
        return None


def _messages(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Group each line with the unframed lines after it."""
    message: list[Entry] = []
    for entry in entries:
        if message and (entry.framed or len(message) > _MOST_WRAPS):
            yield message
            message = []
        message.append(entry)
    if message:
        yield message


def _is_newest_first(entries: list[Entry]) -> bool:
    """Go by most of the steps between one machine's lines, since a clock can be set back."""
    forward = backward = backward_since_boot = 0
    last: dict[str, Entry] = {}
    for entry in entries:
        if entry.time is None and entry.record.stamp is None:
            continue
        before, last[entry.machine] = last.get(entry.machine), entry
        if before and before.time is not None and entry.time is not None:
            step = entry.time - before.time
            if _YEAR_SECONDS / 2 < abs(step) <= _YEAR_SECONDS and entry.time < 1e9:  # New Year, in a log without years
                step = -step
            forward += step > 0
            backward += step < 0
        elif before and before.record.stamp is not None and entry.record.stamp is not None:
            forward += entry.record.stamp > before.record.stamp
            backward_since_boot += entry.record.stamp < before.record.stamp and not events.is_boot(entry.record.text)
    # The time since boot also goes back at a reboot, so it decides only if it never goes forward.
    return backward > forward or (backward_since_boot > 1 and not forward)


def _reversed(messages: Iterable[list[Entry]]) -> Iterator[list[Entry]]:
    kept: list[list[Entry]] = []
    for message in messages:
        if message[0].after_reboot or any(entry.record.text.startswith(_STARTS_A_MESSAGE) for entry in message):
            kept.append(message)
        if len(kept) > MOST_REVERSED:
            raise UnreadableError(
                f"it is newest first, with over {MOST_REVERSED:,} lines about GPUs; pipe it through tac"
            )
    return reversed(kept)


def _unwrapped(message: list[Entry]) -> list[Entry]:
    """Join the next lines to the first wherever the result says more about a fault than the first does alone."""
    head, *rest = message
    if not rest or not any("NV" in entry.record.text or "Xid" in entry.record.text for entry in message):
        return message
    best, best_text, used = _information(head.record.text), head.record.text, 0
    # A terminal breaks a line anywhere and a mail at a space, and a space at either end of a line has been stripped.
    texts = [head.record.text]
    for count, entry in enumerate(rest[:3], 1):
        texts = [(text + gap + entry.record.text)[:LONGEST_LINE] for text in texts for gap in (" ", "")]
        for text in texts:
            if (found := _information(text)) > best:
                best, best_text, used = found, text, count
    return [head._replace(record=head.record._replace(text=best_text)), *rest[used:]]


def _information(text: str) -> int:
    event = events.Parser().feed(text, 0)
    if event is None:
        return 0
    details = events.details(event)
    return 1 + sum(value is not None for name, value in details.items() if name != "truncated")
