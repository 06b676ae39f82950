"""Reading a host's files under a root directory, without ever leaving it, writing to it or waiting on it.

A host mounted at /host has symlinks such as /var/run -> /run, which the kernel would follow into our own container.
So paths are resolved here, a component at a time. "Not there" is an answer; "cannot tell" is `UnreadableError`.
"""

import errno
import fnmatch
import os
import posixpath
import stat
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TypeVar, cast

from exporter.host.sightings import Sightings

T = TypeVar("T")

MIB = 1 << 20
_CHUNK = 16384
_MAX_LINKS = 40
_MAX_ENTRIES = 100_000
_RETRY_SECONDS = 300
_ABSENT = (errno.ENOENT, errno.ENOTDIR)
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)


class UnreadableError(Exception):
    """A fact cannot be read. The message names the path and the cause, and never quotes the file."""


class Root:
    """Paths are the host's own ("/etc/os-release"). One thread at a time may use an instance."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).absolute()  # not resolved: /proc/PID/root reads as a link to our own /
        self._prefix = str(self.path).rstrip("/")
        self._links: dict[str, str | None] = {}
        self._resolved: dict[str, str] = {}
        self._absent: set[str] = set()
        self._sightings = Sightings()
        self._kept: dict[Hashable, tuple[Hashable, float, object]] = {}
        self._used: set[Hashable] = set()

    @property
    def is_ours(self) -> bool:
        """Whether this process runs in this very root."""
        try:
            return self.path.samefile("/")
        except OSError:
            return False

    def refresh(self) -> None:
        """Start a new look at the host: forget symlinks, and results that the previous look had no use for."""
        self._links.clear()
        self._resolved.clear()
        self._absent.clear()
        self._sightings = Sightings()
        self._kept = {key: kept for key, kept in self._kept.items() if key in self._used}
        self._used = set()

    def looks_the_same(self) -> bool:
        """Return whether each path that was asked about since `refresh` is as it was. `Sightings` has the limits."""
        return self._sightings.still_hold()

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """Keep what is read meanwhile out of `looks_the_same`. Its links are resolved afresh."""
        before = self._links, self._resolved, self._absent, self._sightings
        self._links, self._resolved, self._absent, self._sightings = {}, {}, set(), Sightings()
        try:
            yield
        finally:
            self._links, self._resolved, self._absent, self._sightings = before

    def resolve(self, path: str) -> str:
        """The host's path with every symlink followed inside the root. It need not exist."""
        if path not in self._resolved:
            folder, _, name = path.rpartition("/")
            if folder not in self._resolved:  # most paths share theirs with others
                self._resolved[folder] = self._follow_links(path, "", folder)
            self._resolved[path] = self._follow_links(path, self._resolved[folder].rstrip("/"), name)
        return self._resolved[path]

    def locate(self, path: str) -> Path:
        """Where this process finds the host's `path`."""
        return Path(self._prefix + self.resolve(path))

    def stat(self, path: str, *, follow: bool = True) -> os.stat_result | None:
        resolved = self.resolve(path) if follow else self._unfollowed(path)
        try:
            found = os.lstat(self._prefix + resolved)
        except OSError as error:
            _unless_absent(path, error)
            self._note_absence(resolved)
            return None
        self._sightings.found(self._prefix + resolved, found)
        return found

    def exists(self, path: str) -> bool:
        return self.stat(path) is not None

    def size(self, path: str) -> int | None:
        found = self.stat(path)
        return found.st_size if found else None

    def first(self, *paths: str) -> str:
        """The first of the paths that exists, or ""."""
        return next((path for path in paths if self.exists(path)), "")

    def link_name(self, path: str) -> str:
        """The last component of a symlink's target, which is how sysfs names a driver; "" if it is no link."""
        return posixpath.basename((self._link(self._unfollowed(path)) or "").rstrip("/"))

    def entries(self, path: str) -> dict[str, int]:
        """A directory's names and their inode numbers; empty if it is not there."""
        found: dict[str, int] = {}
        place = self._prefix + self.resolve(path)
        try:
            self._sightings.listed(place, os.lstat(place))
            with os.scandir(place) as listing:
                found = {entry.name: entry.inode() for entry in islice(listing, _MAX_ENTRIES + 1)}
        except OSError as error:
            _unless_absent(path, error)
        if len(found) > _MAX_ENTRIES:
            raise UnreadableError(f"{path} has more than {_MAX_ENTRIES} entries")
        return found

    def names(self, path: str) -> list[str]:
        return sorted(self.entries(path))

    def glob(self, pattern: str) -> list[str]:
        paths = [""]
        for part in filter(None, pattern.split("/")):
            if any(sign in part for sign in "*?["):
                paths = [f"{path}/{name}" for path in paths for name in fnmatch.filter(self.names(path), part)]
            else:
                paths = [f"{path}/{part}" for path in paths]
            if len(paths) > _MAX_ENTRIES:
                raise UnreadableError(f"{pattern} matches more than {_MAX_ENTRIES} paths")
        return [path for path in paths if self.exists(path)]

    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        """A regular file. A FIFO or a device is refused unopened, since opening one can block or act."""
        found = self.stat(path)
        resolved = self.resolve(path)
        if found is None:
            raise UnreadableError(f"{path} is gone")
        if not stat.S_ISREG(found.st_mode):
            raise UnreadableError(f"{path} is not a regular file")
        if resolved.startswith("/proc/driver/nvidia") and not found.st_size:
            raise UnreadableError(f"{path} is answered by the driver, which can hang")
        try:
            descriptor = os.open(self._prefix + resolved, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with os.fdopen(descriptor, "rb", buffering=_CHUNK) as file:
                yield file
        except OSError as error:
            raise UnreadableError(f"{path} cannot be read: {error.strerror}") from None

    def read(self, path: str, limit: int = MIB) -> bytes | None:
        if not self.exists(path):
            return None
        with self.open(path) as file:
            data = bytearray()
            while chunk := file.read(_CHUNK):
                data += chunk
                if len(data) > limit:
                    raise UnreadableError(f"{path} is larger than the limit of {limit // 1024} KiB")
        return bytes(data)

    def text(self, path: str, limit: int = MIB) -> str:
        """Stripped, with plain line ends and no byte order mark; "" if the file is not there."""
        return (self.read(path, limit) or b"").decode("utf-8-sig", "replace").replace("\r\n", "\n").strip()

    def lines(self, path: str, limit: int) -> Iterator[bytes]:
        """A big file's lines, in flat memory."""
        with self.open(path) as file:
            while line := file.readline(MIB):
                limit -= len(line)
                if limit < 0:
                    raise UnreadableError(f"{path} is larger than any real file of its kind")
                yield line

    def parsed(self, path: str, parse: Callable[["Root", str], T]) -> T | None:
        """`parse(root, path)`, run again only when the file changes; None if it is not there."""
        found = self.stat(path)
        if found is None:
            return None
        signature = (found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        return self.remember((path, parse), signature, lambda: parse(self, path))

    def remember(self, key: Hashable, signature: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, kept while the signature stays the same. A failure is kept for five minutes only.

        A shortage of file descriptors or memory says nothing about the host's files, and is not kept at all.
        """
        self._used.add(key)
        kept = self._kept.get(key)
        if kept is None or kept[0] != signature or time.monotonic() > kept[1]:
            try:
                kept = (signature, float("inf"), compute())
            except UnreadableError as error:
                if _is_shortage(error):
                    raise
                kept = (signature, time.monotonic() + _RETRY_SECONDS, UnreadableError(str(error)))
            self._kept[key] = kept
        if isinstance(kept[2], UnreadableError):
            raise UnreadableError(str(kept[2]))
        return cast(T, kept[2])

    def _follow_links(self, path: str, done: str, rest: str) -> str:
        """Resolve the part `rest` of a path, starting from the directory `done`, which has no links in it."""
        todo = rest.split("/")[::-1]
        followed = 0
        while todo:
            part = todo.pop()
            if part == "..":
                done = done.rpartition("/")[0]
            elif part not in ("", "."):
                target = self._link(f"{done}/{part}")
                if target is None:
                    done = f"{done}/{part}"
                    continue
                followed += 1
                if followed > _MAX_LINKS:
                    raise UnreadableError(f"{path} is a loop of symbolic links")
                if target.startswith("/"):
                    done = ""
                todo += target.split("/")[::-1]
        return done or "/"

    def _unfollowed(self, path: str) -> str:
        parent, name = posixpath.split(path)
        return self.resolve(path) if name in ("", ".", "..") else posixpath.join(self.resolve(parent), name)

    def _link(self, resolved: str) -> str | None:
        if resolved not in self._links:
            try:
                target = self._links[resolved] = os.readlink(self._prefix + resolved)  # noqa: PTH115 - Path would tidy it
                self._sightings.link(self._prefix + resolved, target)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    _unless_absent(resolved, error)
                    self._note_absence(resolved)
                self._links[resolved] = None
            except ValueError:
                raise UnreadableError("a path holds a character that no file name can") from None
        return self._links[resolved]

    def _note_absence(self, resolved: str) -> None:
        """Of a path that is not there, only the first missing directory needs watching."""
        if resolved.rpartition("/")[0] not in self._absent:
            self._sightings.absent(self._prefix + resolved)
        self._absent.add(resolved)


def _is_shortage(error: BaseException | None) -> bool:
    while error and not isinstance(error, OSError):
        error = error.__context__
    return isinstance(error, OSError) and error.errno in _SHORTAGES


def _unless_absent(path: str, error: OSError) -> None:
    if error.errno not in _ABSENT:
        raise UnreadableError(f"{path} cannot be read: {error.strerror}") from None
