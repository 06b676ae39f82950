"""Reads the end of a pod's log on the node, and finds the line that says why it failed.

The kubelet keeps /var/log/pods/NAMESPACE_POD_UID/CONTAINER/RESTARTS.log, and removes a pod's directory soon after the
pod. A log can hold secrets, so at most one line leaves this module, and only after `masked` has been over it.
"""

import json
import re
import time
from collections.abc import Iterable, Sequence

from exporter.frozen import frozen
from exporter.host.facts.owners import LoggedError
from exporter.host.root import Root, UnreadableError

DIRECTORY = "/var/log/pods"
LAST_WORDS = 6  # lines; an error further from the end is one that the program got over

_TAIL_BYTES = 64 * 1024
_LONGEST_LINE, _LONGEST_QUOTE = 1000, 240
_CRI_RECORD = re.compile(r"\d{4}-\d\d-\d\dT\S+ (stdout|stderr) ([FP])(?::\S*)?(?: (.*))?")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PREFIX = re.compile(
    r"[IWEF]\d{4} [\d:.]+ +\d+ [\w.-]+:\d+\] "  # klog
    r"|\d{4}/\d\d/\d\d [\d:]+ "  # Go's log package
    r'|(?:time="[^"]*" )?level=\w+ msg='  # logrus
)
_ERROR = re.compile(r"\b(?:error|fatal|panic|failed|unable to|could not|cannot)\b|^E: ", re.I)
_NO_ERROR = re.compile(r"\+|warning\b|W: ", re.I)  # a shell's trace shows its variables' values
_HIDDEN = "[hidden]"
_SECRETS = (
    (re.compile(r"(\w+://)(?:\S*@)?([\w.:-]*)\S*"), r"\1\2"),  # of a URL, only the host stays
    (re.compile(r"\S+:\S+@"), f"{_HIDDEN}@"),
    (
        re.compile(
            r"(pass(?:w|phrase|\b)|pwd|secret|token|credential|bearer|basic\b|cookie|auth(?:\b|oriz)"
            r"|(?:api|access|private|license|activation)[ _-]?key|\bkey\b(?= ?[:=\"'])|\s-[pu]\b|--user).*",
            re.I,
        ),
        _HIDDEN,
    ),
    (re.compile(r"""(?<=\w=)(?:\\?"[^"]*"?|'[^']*'?|\S+)"""), _HIDDEN),
    (re.compile(r"(?:nvapi-|gh[pousr]_|glpat-|xox\w-|hf_|eyJ)\S+"), _HIDDEN),
    (re.compile(r"(?=[A-Za-z+/_-]*\d)(?=[\d+/_a-z-]*[A-Z])[\w+/-]{16,}=*|[A-Za-z0-9+]{20,}"), _HIDDEN),
    (re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"), _HIDDEN),
)


@frozen
class Pod:
    namespace: str
    name: str
    directory: str


@frozen
class Log:
    """One run of one container."""

    pod: Pod
    container: str
    path: str
    restarts: int
    age: float  # seconds since it was last written


@frozen
class Cause:
    """A failure that is known by a line in a log."""

    name: str
    pattern: str
    reason: str
    advice: str


def pods(root: Root) -> list[Pod]:
    """Return the pods that have logs on this node."""
    names = (name.split("_") for name in root.names(DIRECTORY))
    return [Pod(parts[0], parts[1], f"{DIRECTORY}/{'_'.join(parts)}") for parts in names if len(parts) == 3]


def logs(root: Root, of: Iterable[Pod], uptime: float) -> list[Log]:
    """Return the logs that these pods have written since the boot, the newest first."""
    found = []
    for pod in of:
        for path in root.glob(f"{pod.directory}/*/*.log"):
            container, name = path.removesuffix(".log").split("/")[-2:]
            status = root.stat(path)
            if status and name.isdecimal():
                found.append(Log(pod, container, path, int(name), time.time() - status.st_mtime))
    return sorted((log for log in found if log.age <= uptime), key=lambda log: (log.age, -log.restarts))


def tail(root: Root, log: Log) -> tuple[str, ...]:
    """Return the last messages of a log. They may hold secrets, and must not be kept in a fact."""
    return root.parsed(log.path, _read_tail) or ()


def after_last(pattern: str, lines: Sequence[str]) -> Sequence[str]:
    """Return the lines after the last one that matches, or all of them if none does."""
    matches = [number for number, line in enumerate(lines) if re.search(pattern, line)]
    return lines[matches[-1] + 1 :] if matches else lines


def error(log: Log, lines: Sequence[str], causes: Sequence[Cause]) -> LoggedError | None:
    """Return the first of the causes that the lines show, or else an error among the very last of them."""
    said = [line for line in lines if not _NO_ERROR.match(line)]
    where = (log.pod.namespace, log.pod.name, log.container)
    for cause in causes:
        pattern = re.compile(cause.pattern, re.I)
        if line := next(filter(pattern.search, reversed(said)), ""):
            return LoggedError(*where, masked(line), cause.name, cause.reason, cause.advice)
    if line := next(filter(_ERROR.search, reversed(said[-LAST_WORDS:])), ""):
        return LoggedError(*where, masked(line))
    return None


def masked(line: str) -> str:
    """Return a line without whatever could be a credential. It errs on the side of hiding too much."""
    for pattern, replacement in _SECRETS:
        line = pattern.sub(replacement, line)
    return line[:_LONGEST_QUOTE]


def _read_tail(root: Root, path: str) -> tuple[str, ...]:
    with root.open(path) as file:
        start = max(0, file.seek(0, 2) - _TAIL_BYTES)
        file.seek(start)
        records = file.read(_TAIL_BYTES).decode("utf-8-sig", "replace").split("\n")
    if start:
        del records[0]  # it is cut off
    streams = [parsed for record in records if (parsed := _parse(record.rstrip("\r")))]
    if not streams and any(record.strip() for record in records[:-1]):  # the last may still be in the writing
        raise UnreadableError(f"{path} is in neither CRI's nor Docker's log format")
    lines = []
    unfinished: dict[str, str] = {}
    for stream, text in streams:
        *whole, unfinished[stream] = (unfinished.get(stream, "") + text).split("\n")
        lines += whole
    return tuple(filter(None, map(_message, [*lines, *unfinished.values()])))


def _parse(record: str) -> tuple[str, str] | None:
    """Return a record's stream and text. The text ends with a line feed unless the next record continues it."""
    if match := _CRI_RECORD.fullmatch(record):
        end = "\n" if match[2] == "F" else ""
        return match[1], (match[3] or "") + end
    try:
        fields = json.loads(record)
        return str(fields["stream"]), str(fields["log"])
    except (ValueError, TypeError, KeyError, RecursionError):
        return None


def _message(line: str) -> str:
    """Drop the logger's time stamp, so that an error which is repeated leaves the facts unchanged."""
    line = _COLOUR.sub("", line[:_LONGEST_LINE]).strip()
    prefix = _PREFIX.match(line)
    return line[prefix.end() :].strip('"') if prefix else line
