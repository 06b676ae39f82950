"""What one look at the host found at each path, so that a few cheap calls can tell whether another look is needed.

This sees a file that came, went or was written, and a link that leads elsewhere. It does not see a new value in a file
of /proc or /sys, whose times say nothing, so whoever relies on it must still look again from time to time.
"""

import os
import stat

_Stamp = tuple[int, ...]


class Sightings:
    """Paths are this process's own, with the host's links already resolved."""

    def __init__(self) -> None:
        self._absent: set[str] = set()
        self._links: dict[str, str] = {}
        self._files: dict[str, _Stamp] = {}
        self._listings: dict[str, _Stamp] = {}

    def absent(self, path: str) -> None:
        self._absent.add(path)

    def link(self, path: str, target: str) -> None:
        self._links[path] = target

    def found(self, path: str, status: os.stat_result) -> None:
        self._files.setdefault(path, _of_itself(status))

    def listed(self, path: str, status: os.stat_result) -> None:
        self._listings.setdefault(path, _with_content(status))

    def still_hold(self) -> bool:
        try:
            return (
                all(_of_itself(os.lstat(path)) == stamp for path, stamp in self._files.items())
                and all(_with_content(os.lstat(path)) == stamp for path, stamp in self._listings.items())
                and all(os.readlink(path) == target for path, target in self._links.items())  # noqa: PTH115
                and not any(os.access(path, os.F_OK, follow_symlinks=False) for path in self._absent)
            )
        except OSError:
            return False


def _with_content(status: os.stat_result) -> _Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _of_itself(status: os.stat_result) -> _Stamp:
    """What comes and goes in a directory matters only to one who has listed it."""
    return (status.st_ino,) if stat.S_ISDIR(status.st_mode) else _with_content(status)
