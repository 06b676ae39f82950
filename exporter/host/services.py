"""Whether a service runs, and since when, without systemctl, D-Bus or the host's PID namespace.

systemd keeps a link in /run/systemd/units for each unit from the moment it starts until it stops or fails, and leaves
it alone on a daemon-reload. The link's time is therefore the service's start.
"""

import posixpath
import re
import shlex

from exporter.host.facts import Service
from exporter.host.root import Root, UnreadableError
from exporter.host.system import assignments

_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_STATE = "/run/systemd/units"
_UNIT_DIRECTORIES = (
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
)


def read(root: Root, unit: str) -> Service:
    link = root.stat(f"{_STATE}/invocation:{unit}", follow=False)
    if link:
        return Service(unit, True, link.st_mtime)
    return Service(unit, False if root.exists(_STATE) else None)


def is_enabled(root: Root, unit: str) -> bool:
    return bool(root.link_name(f"/etc/systemd/system/multi-user.target.wants/{unit}"))


def unit_file(root: Root, unit: str) -> str:
    """Its path; "" if there is none, or the unit is masked."""
    paths = (f"{directory}/{unit}" for directory in _UNIT_DIRECTORIES)
    path = next((path for path in paths if root.stat(path, follow=False)), "")
    return path if path and root.resolve(path) != "/dev/null" else ""


def command(root: Root, unit: str) -> list[str]:
    """The words of the unit's ExecStart, with its drop-ins applied."""
    return _command(_settings(root, unit))


def invocation(root: Root, unit: str) -> tuple[list[str], dict[str, str]]:
    """Return the unit's command with its variables filled in, and its environment. Either may hold a secret."""
    settings = _settings(root, unit)
    environment: dict[str, str] = {}
    for value in _values(settings, "Environment"):
        environment |= assignments("\n".join(_quoted_words(value)))
    for value in _values(settings, "EnvironmentFile"):
        environment |= root.parsed(value.removeprefix("-"), _environment_file) or {}
    line = _VARIABLE.sub(lambda match: environment.get(match[1], ""), " ".join(_command(settings)))
    return [word.strip("\"'") for word in line.split()], environment


def option(words: list[str], *names: str) -> str:
    """Return the last value that a command line gives to a flag, as `NAME VALUE` or as `NAME=VALUE`."""
    value = ""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, attached = word.partition("=")
        if name in names:
            value = attached if equals else following
    return value.strip("\"'")


def running_program(root: Root, name: str) -> list[str]:
    """Return the administrator's own units that start a program of this name, whatever they are called."""
    paths = root.glob(f"{_UNIT_DIRECTORIES[0]}/*.service")
    units = []
    for path in paths:
        try:
            words = _command(root.parsed(path, _unit_settings) or [])
        except UnreadableError:  # a masked unit, or one that is none of our business
            continue
        if words and posixpath.basename(words[0]) == name:
            units.append(posixpath.basename(path))
    return units


def _settings(root: Root, unit: str) -> list[tuple[str, str]]:
    """Return the unit's settings and then those of its drop-ins, in the order in which systemd reads them."""
    drop_ins = {
        posixpath.basename(path): path
        for directory in reversed(_UNIT_DIRECTORIES)
        for path in root.glob(f"{directory}/{unit}.d/*.conf")
    }
    paths = filter(None, [unit_file(root, unit), *(drop_ins[name] for name in sorted(drop_ins))])
    return [setting for path in paths for setting in root.parsed(path, _unit_settings) or ()]


def _unit_settings(root: Root, path: str) -> list[tuple[str, str]]:
    lines = [line for line in root.text(path).splitlines() if not line.lstrip().startswith(("#", ";"))]
    pairs = (line.partition("=") for line in "\n".join([*lines, ""]).replace("\\\n", " ").splitlines())
    return [(name.strip(), value.strip()) for name, equals, value in pairs if equals]


def _environment_file(root: Root, path: str) -> dict[str, str]:
    return assignments(root.text(path).replace("\\\n", " "))


def _values(settings: list[tuple[str, str]], name: str) -> list[str]:
    """Return the values of a setting that can be repeated. An empty one discards those before it."""
    values: list[str] = []
    for key, value in settings:
        if key == name:
            values = [*values, value] if value else []
    return values


def _command(settings: list[tuple[str, str]]) -> list[str]:
    lines = _values(settings, "ExecStart") or [""]
    return [word.strip("\"'") for word in lines[-1].lstrip("-@:+!").split()]


def _quoted_words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # systemd ignores such a line too
        return []


def has_process(root: Root, name: str) -> bool | None:
    """For what systemd did not start. None if /proc lists no process at all."""
    pids = [entry for entry in root.entries("/proc") if entry.isdigit()]
    for pid in pids:
        try:
            if root.text(f"/proc/{pid}/comm") == name[:15]:
                return True
        except UnreadableError:  # it has just ended
            continue
    return False if pids else None
