"""The ways to read the kernel log. None of them blocks, and none takes a record away from another reader."""

import ctypes
import mmap
import os
import select
import stat
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import field
from pathlib import Path
from typing import Protocol

from exporter.frozen import frozen
from exporter.host.kernel import records
from exporter.host.kernel.actions import Policy
from exporter.host.kernel.records import Record
from exporter.host.root import UnreadableError

LONGEST_LINE = 8192  # the kernel's own limit for a record


@frozen
class Source:
    path: Path | None
    syslog: bool = False  # whether syslog(2), which always reads this machine's log, may stand in for `path`
    drill: bool = False  # whether lines written from user space are believed
    policy: Policy = field(default_factory=Policy)
    follow_links: bool = True  # not for a path found under a root: a link put there later could lead out of it


class Reader(Protocol):
    name: str
    live: bool  # nothing that it returns is older than this process
    gaps: int  # times that records were lost without a trace in their sequence numbers
    pause: float  # seconds to wait for more, once it has run dry

    def read(self) -> list[Record] | None:
        """A few milliseconds' worth of records, or None if there are no more for now."""

    def wait(self, interrupt: int | None = None) -> None:
        """Return when more may have come, or when the descriptor `interrupt` is readable."""

    def close(self) -> None: ...


def is_this_boot(boot_id: str) -> bool:
    """Whether a root with this boot id is the machine that we run on, rather than a copy of some node's files."""
    try:
        return boot_id.strip() == Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return False


def open_reader(source: Source, follow: bool) -> Reader:
    try:
        if source.path is None:
            raise UnreadableError("the root has no dev/kmsg")
        return _open_path(source.path, follow, source.follow_links)
    except UnreadableError as first:
        if not source.syslog:
            raise UnreadableError(f"{first}; name a kernel log with --host.kmsg") from None
        bell = _open_bell() if follow else None
        try:
            return SyslogReader(_klogctl, bell)
        except OSError as error:
            if bell:
                bell.close()
            raise UnreadableError(
                f"{first}, and syslog(2) says: {error.strerror}; run as root or with CAP_SYSLOG"
            ) from None


class KmsgReader:
    """/dev/kmsg: one record a read, from the oldest that the kernel still has."""

    name, live, gaps, pause = "kmsg", False, 0, 0.0

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def read(self) -> list[Record] | None:
        batch: list[Record] = []
        while len(batch) < 256:
            try:
                data = os.read(self._descriptor, LONGEST_LINE)
            except BrokenPipeError:  # overwritten before we came; the next sequence number tells how many
                continue
            except BlockingIOError:
                break
            if not data:
                break
            batch.append(records.parse(data.partition(b"\n")[0].decode(errors="replace")))
        return batch or None

    def wait(self, interrupt: int | None = None) -> None:
        _wait_for(self._descriptor, interrupt)

    def close(self) -> None:
        os.close(self._descriptor)


class FileReader:
    """A plain file, followed through truncation and rotation, or a FIFO, whose writers may come and go."""

    name, gaps = "file", 0

    def __init__(self, path: Path, descriptor: int, follow: bool, follow_links: bool) -> None:
        self.live = stat.S_ISFIFO(os.fstat(descriptor).st_mode)
        self.pause = 0.0
        self._path, self._follow_links = path, follow_links
        self._descriptor = descriptor
        self._patience = 1.0 if follow else 0.0  # for the end of a line that is half written
        self._last_data = time.monotonic()
        self._rest = b""

    def read(self) -> list[Record] | None:
        try:
            data = os.read(self._descriptor, 32 * 1024)
        except BlockingIOError:  # a FIFO whose writer is quiet
            self.pause = 0.0
            return None
        if data:
            self._last_data = time.monotonic()
            lines, _, rest = (self._rest + data).rpartition(b"\n")
            self._rest = rest[:LONGEST_LINE]
            return _parse_lines(lines)
        if self._rest and time.monotonic() - self._last_data >= self._patience:
            lines, self._rest = self._rest, b""
            return _parse_lines(lines)
        # Nothing announces a line in a plain file. The longer it has been quiet, the less often it is looked at.
        self.pause = min(max((time.monotonic() - self._last_data) / 10, 0.1), 2.0)
        return [] if not self.live and self._start_over() else None

    def wait(self, interrupt: int | None = None) -> None:
        _wait_for(self._descriptor, interrupt)

    def close(self) -> None:
        os.close(self._descriptor)

    def _start_over(self) -> bool:
        held = os.fstat(self._descriptor)
        try:
            named = self._path.stat(follow_symlinks=self._follow_links)
        except FileNotFoundError:  # between the two steps of a rotation
            return False
        if not os.path.samestat(held, named):
            if not stat.S_ISREG(named.st_mode):
                raise UnreadableError(f"{self._path} is no longer a file")
            replacement = os.open(self._path, _OPEN_FLAGS)
            os.close(self._descriptor)
            self._descriptor = replacement
            return True
        if stat.S_ISREG(held.st_mode) and os.lseek(self._descriptor, 0, os.SEEK_CUR) > held.st_size:
            os.lseek(self._descriptor, 0, os.SEEK_SET)
            return True
        return False


class SyslogReader:
    """syslog(2), for a container that has CAP_SYSLOG but may not open the device.

    Its blocking read would take the records away from the host's own logger. So this one fetches the end of the
    buffer, as dmesg does, and looks there for the last lines that it has seen. The kernel formats its whole buffer for
    each fetch, so there is at most one a second, and with a `bell` only when something has been logged.
    """

    name, live, pause = "syslog", False, 1.0

    def __init__(self, klogctl: Callable[[int], bytes], bell: "Bell | None" = None) -> None:
        self.gaps = 0
        self._bell = bell
        self._klogctl = klogctl
        self._last_lines = b""
        self._last_frame = (b"", False)
        self._backlog = self._fetch()
        self._offset = 0

    def read(self) -> list[Record] | None:
        if self._offset >= len(self._backlog):
            self._backlog, self._offset = self._fetch(), 0
            if not self._backlog:
                return None
        end = self._backlog.find(b"\n", self._offset + 32 * 1024) + 1 or len(self._backlog)
        lines = self._backlog[self._offset : end].removesuffix(b"\n").split(b"\n")
        self._offset = end
        return [records.parse(line.decode(errors="replace")) for line in lines if not self._is_foreign_tail(line)]

    def wait(self, interrupt: int | None = None) -> None:
        if self._bell:
            self._bell.wait(interrupt)

    def close(self) -> None:
        if self._bell:
            self._bell.close()

    def _fetch(self) -> bytes:
        size = 16 * 1024
        while True:
            text = self._klogctl(size)
            seen = text.rfind(self._last_lines) if self._last_lines else -1
            if seen >= 0 or len(text) < size - LONGEST_LINE or size >= _LARGEST_BUFFER:
                break
            size *= 4
        if seen < 0 and self._last_lines and text:  # overwritten or cleared: some are gone, nobody knows how many
            self.gaps += 1
        fresh = text[seen + len(self._last_lines) :] if seen >= 0 else text
        if fresh:
            self._last_lines = text[text.rfind(b"\n", 0, max(0, len(text) - _ANCHOR_BYTES)) + 1 :]
        return fresh

    def _is_foreign_tail(self, line: bytes) -> bool:
        """Whether this is a further line of a message that is not the driver's.

        syslog(2) repeats the frame on each line of a record, so a file name with a line break in it, quoted by any part
        of the kernel, would pass for a record of its own. The timestamp gives it away.
        """
        frame, stamped, text = line.partition(b"] ")
        if stamped and frame == self._last_frame[0] and frame.partition(b">")[2].startswith(b"["):
            return self._last_frame[1]
        self._last_frame = (frame, not text.startswith((b"NVRM: ", b"nvidia")))
        return False


class Bell:
    """Tells that the kernel has logged something, by watching /proc/kmsg without ever reading it.

    That file stays readable for as long as nobody takes its records, so the watch is edge-triggered. If the host's own
    logger takes a record before this thread has woken, the bell stays silent. Hence no wait lasts longer than 10 s.
    """

    def __init__(self, path: Path) -> None:
        with ExitStack() as opened:
            descriptor = os.open(path, _OPEN_FLAGS)
            opened.callback(os.close, descriptor)
            self._edges = opened.enter_context(select.epoll())
            self._edges.register(descriptor, select.EPOLLIN | select.EPOLLET)
            self._opened = opened.pop_all()

    def wait(self, interrupt: int | None) -> None:
        _wait_for(self._edges.fileno(), interrupt)
        self._edges.poll(0)

    def close(self) -> None:
        self._opened.close()


_LONGEST_WAIT_MS = 10_000
_OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
_KMSG_DEVICE, _NULL_DEVICE = os.makedev(1, 11), os.makedev(1, 3)
_LIBC = ctypes.CDLL(None, use_errno=True)
_SYSLOG_ACTION_READ_ALL = 3
_LARGEST_BUFFER = 16 * 1024 * 1024
_ANCHOR_BYTES = 256


def _open_path(path: Path, follow: bool, follow_links: bool) -> Reader:
    try:
        info = path.stat(follow_symlinks=follow_links)  # first, because merely opening some devices sets them off
        device = info.st_rdev if stat.S_ISCHR(info.st_mode) else None
        if device == _KMSG_DEVICE:
            return KmsgReader(os.open(path, _OPEN_FLAGS))
        if stat.S_ISREG(info.st_mode) or device == _NULL_DEVICE or (follow and stat.S_ISFIFO(info.st_mode)):
            return FileReader(path, os.open(path, _OPEN_FLAGS), follow, follow_links)
    except OSError as error:
        raise UnreadableError(f"cannot open {path}: {error.strerror}") from None
    if stat.S_ISFIFO(info.st_mode):
        raise UnreadableError(f"{path} is a FIFO, and a look at it would take its lines from the exporter")
    raise UnreadableError(f"{path} is not the kernel's log device, a file or a FIFO")


def _parse_lines(data: bytes) -> list[Record]:
    lines = data.decode(errors="replace").replace("\ufeff", "").split("\n")
    return [records.parse(line[:LONGEST_LINE].rstrip()) for line in lines if line]


def _open_bell() -> Bell | None:
    try:
        return Bell(Path("/proc/kmsg"))
    except OSError:
        return None


def _wait_for(descriptor: int, interrupt: int | None) -> None:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    if interrupt is not None:
        poller.register(interrupt, select.POLLIN)
    poller.poll(_LONGEST_WAIT_MS)


def _klogctl(size: int) -> bytes:
    """The newest whole records that fit in `size` bytes."""
    with mmap.mmap(-1, size) as buffer:  # pages that the kernel does not fill cost nothing
        address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
        length = _LIBC.klogctl(_SYSLOG_ACTION_READ_ALL, ctypes.c_void_p(address), size)
        if length < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return buffer[:length]
