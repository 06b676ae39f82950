"""Takes the frame off a log line: who wrote it, when, and where the message starts.

A workload chooses its own process name and the kernel quotes it, so it matters where a message starts: only text at
that very place is taken for the driver's.
"""

import json
import re
from typing import NamedTuple


class Record(NamedTuple):
    text: str
    stamp: int | None = None  # microseconds since boot
    sequence: int | None = None
    userspace: bool = False


def parse(line: str) -> Record:
    """A line in any frame: /dev/kmsg, syslog(2), dmesg, a syslog file or journalctl."""
    if kmsg := _KMSG.match(line):
        priority, sequence, stamp = kmsg.groups()
        return Record(line[kmsg.end() :], int(stamp), int(sequence), int(priority) >= _FIRST_USER_PRIORITY)
    if line.startswith("{"):
        return _from_journal_json(line)
    frame = _FRAME.match(line)
    assert frame, "every part of the frame is optional"
    priority, facility, tag, seconds, micros = frame.groups()
    userspace = (
        (priority is not None and int(priority) >= _FIRST_USER_PRIORITY)
        or facility not in (None, "kern")
        or tag not in (None, "kernel")
    )
    return Record(line[frame.end() :], int(seconds + micros) if seconds else None, None, userspace)


def parse_saved(line: str) -> Record:
    """Like `parse`, for a log that went through hands: grep, pdsh, a ticket or a terminal put more in front of it."""
    record = parse(without_decoration(line))
    start = _DRIVER_TEXT.search(record.text)
    if not start or start.start() == 0:
        return record
    before = record.text[: start.start()]
    userspace = record.userspace or bool(_PROCESS_TAG.search(before))
    return record._replace(text=record.text[start.start() :], userspace=userspace)


def without_decoration(line: str) -> str:
    """Return the line without a terminal's colour codes, and without what an editor leaves around it."""
    return _TERMINAL_CODE.sub("", line).replace("\N{NO-BREAK SPACE}", " ").strip("\ufeff\0 \t\r\n")


def has_frame(line: str) -> bool:
    """Return whether the line begins with a time or a priority, as a log's own lines do."""
    frame = _KMSG.match(line) or _FRAME.match(line)
    return bool(frame and frame.end())


# The facility is priority >> 3, and the kernel turns a facility 0 written from user space into 1.
_FIRST_USER_PRIORITY = 8

_KMSG = re.compile(r"(\d{1,4}),(\d{1,20}),(\d{1,20}),[^;]{0,80};", re.ASCII)
_FRAME = re.compile(
    r"""
    (?:<(\d{1,4})>)?                                        # syslog(2), dmesg --raw
    (?:([a-z0-9]+)\ *:[a-z]+\ *:\ )?                        # dmesg --decode
    (?:
        (?:[A-Z][a-z]{2}\ +\d+\ [\d:.]{8,} | \d{4}-\d\d-\d\dT\S+)
        \ (?:\S+\ )(?<!:\ )([^\s:\[]+)(?:\[\d+\])?:\ +      # a syslog file or journalctl: date, host, program
      | \d{4}-\d\d-\d\dT\S+\ +                              # dmesg --time-format=iso
    )?
    (?:\[\ *(\d{1,12})\.(\d{6})\] | \[[^\]]{1,40}\])?       # seconds since boot, or the date of dmesg -T
    (?:\ ?\[\ *[TC]\d+\])?                                  # the caller, with CONFIG_PRINTK_CALLER
    \ *
    """,
    re.ASCII | re.VERBOSE,
)
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\(B)")
_DRIVER_TEXT = re.compile(r"NVRM: |nvidia-nvswitch\d+: |(?<=kernel: )(?=Linux version |Loading of )")
_PROCESS_TAG = re.compile(r"\w\[\d+\]: ")


def _from_journal_json(line: str) -> Record:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return Record(line)
    text, stamp = entry.get("MESSAGE"), str(entry.get("_SOURCE_MONOTONIC_TIMESTAMP"))
    if isinstance(text, list) and all(isinstance(byte, int) and 0 <= byte < 256 for byte in text):
        text = bytes(text).decode(errors="replace")  # how the journal gives a message that is not printable UTF-8
    if not isinstance(text, str):
        return Record(line)
    userspace = entry.get("_TRANSPORT", "kernel") != "kernel" or entry.get("SYSLOG_FACILITY", "0") != "0"
    return Record(text, int(stamp) if re.fullmatch(r"[0-9]{1,20}", stamp) else None, None, userspace)
