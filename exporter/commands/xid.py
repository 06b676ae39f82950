"""`nvidia-gpu-exporter xid FILE`: what a saved kernel log says about the GPUs, and what to do."""

import itertools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from exporter.commands import flags
from exporter.host import kernel
from exporter.host.kernel import saved
from exporter.host.kernel.report import LogReport
from exporter.host.root import UnreadableError


def main(argv: list[str]) -> int:
    """0 if the whole log was explained, whatever it holds; 2 if it could not be read."""
    args = _parser().parse_args(argv)
    try:
        policy = kernel.load_policy(args.host_xid_actions) if args.host_xid_actions else kernel.Policy()
        with _open(args.file) as file:
            _explain(file, LogReport(policy, args.host_kmsg_drill), args.json)
    except kernel.PolicyError as error:
        return _refuse(str(error))
    except UnreadableError as error:
        return _refuse(f"cannot read {args.file!r}: {error}")
    except BrokenPipeError:  # `| head`. Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _parser() -> flags.Parser:
    parser = flags.Parser(
        prog="nvidia-gpu-exporter xid",
        description="Explain the GPU faults in a saved kernel log: from dmesg, journalctl or syslog.",
        epilog="For this machine's log: sudo dmesg | nvidia-gpu-exporter xid -",
    )
    parser.add_argument("file", metavar="FILE", help="the log, compressed or not; - is standard input")
    parser.add_argument("--json", action="store_true", help="print every event as JSON")
    flags.option(parser, "--host.xid-actions", "a YAML file that overrides some actions", metavar="FILE", type=Path)
    flags.switch(parser, "--host.kmsg-drill", "believe lines written from user space")
    return parser


def _open(name: str) -> BinaryIO:
    if name == "-":
        if not sys.stdin:
            raise UnreadableError("standard input is closed")
        return sys.stdin.buffer
    try:
        if Path(name).is_char_device() and not re.match(r"/dev/(null$|tty|pts/)", os.path.realpath(name)):
            raise UnreadableError("it is a device, which never ends; use `dmesg | nvidia-gpu-exporter xid -`")
        return Path(name).open("rb")
    except OSError as error:
        raise UnreadableError(error.strerror) from None


def _explain(file: BinaryIO, report: LogReport, as_json: bool) -> None:
    """A log that breaks off is explained up to there, and then the error is raised."""
    lines = saved.lines(file)
    first = list(itertools.islice(lines, 1))  # a file that is no log at all is refused before any output
    damage: list[UnreadableError] = []

    def readable() -> Iterator[str]:
        try:
            yield from itertools.chain(first, lines)
        except UnreadableError as error:
            damage.append(error)

    encoding = sys.stdout.encoding or "utf-8"
    for text in report.as_json(readable()) if as_json else report.as_text(readable()):
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()
    if damage:
        raise UnreadableError(f"{damage[0]}; only the part before the damage is explained")


def _refuse(message: str) -> int:
    print(f"nvidia-gpu-exporter xid: {message}", file=sys.stderr)
    return 2
