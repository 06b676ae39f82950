"""Whether a package was there at a given time, from the package manager's log.

A file's times cannot tell a first installation from an upgrade, since both write the file anew.
"""

import contextlib
import re
from datetime import UTC, datetime, tzinfo

from exporter.frozen import frozen
from exporter.host.root import MIB, Root, UnreadableError

_LARGEST_LOG = 64 * MIB
_TIME = r"(?P<time>\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:Z|[+-]\d{4})?)"
_NAME = r"(?P<name>nvidia-container-[a-z-]*[a-z])"
_DPKG = re.compile(rf"{_TIME} (?P<verb>install|upgrade|remove) {_NAME}[: ]")
_DNF = re.compile(rf"{_TIME} SUBDEBUG (?P<verb>Installed|Upgrade|Downgrade|Reinstall|Erase): {_NAME}-\d")
_PACMAN = re.compile(rf"\[{_TIME}\] \[ALPM\] (?P<verb>installed|upgraded|downgraded|reinstalled|removed) {_NAME} ")
_LOGS = ("/var/log/dpkg.log", "/var/log/dnf.rpm.log", "/var/log/pacman.log")


@frozen
class _Event:
    time: float
    package: str
    is_installation: bool


def was_installed_after(root: Root, package: str, moment: float) -> bool | None:
    """Return whether one of the toolkit's packages was absent at `moment` and came later, or None without any log."""
    logs = [root.parsed(f"{path}{suffix}", _parse) for path in _LOGS for suffix in (".1", "")]
    if all(log is None for log in logs):
        return None
    later = [event for log in logs for event in log or () if event.package == package and event.time > moment]
    return bool(later) and later[0].is_installation


def _parse(root: Root, path: str) -> tuple[_Event, ...]:
    events = []
    zone = None
    for line in root.lines(path, _LARGEST_LOG):
        if b"nvidia-container-" not in line:
            continue
        text = line.decode("utf-8-sig", "replace")
        if found := _DPKG.match(text) or _DNF.match(text) or _PACMAN.match(text):
            zone = zone or _zone(root)
            with contextlib.suppress(ValueError):
                moment = datetime.fromisoformat(found["time"])
                moment = moment if moment.tzinfo else moment.replace(tzinfo=zone)
                events.append(_Event(moment.timestamp(), found["name"], found["verb"].lower().startswith("install")))
    return tuple(events)


def _zone(root: Root) -> tzinfo:
    """dpkg logs the host's local time, which need not be that of our container."""
    import io
    import struct
    import zoneinfo

    data = root.read("/etc/localtime")
    if not data:
        return UTC
    try:
        # Python's reader never returns from a file that is cut short in its last line.
        return zoneinfo.ZoneInfo.from_file(io.BytesIO(data + b"\n"))
    except (ValueError, AssertionError, struct.error):
        raise UnreadableError("/etc/localtime is not a time zone") from None
