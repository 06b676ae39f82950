"""`test`: load every idle GPU, and check all that it stores, computes and copies."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from exporter.commands import flags, host_flags
from remediator.commands import options, screen
from remediator.execute import gpu_test
from remediator.execute.machine import Machine
from remediator.gputest import run
from remediator.gputest.report import Report
from remediator.gputest.stages import QUICK_SECONDS, TIMEOUT_SECONDS

_log = logging.getLogger(__name__)

_STATUSES = {"passed": 0, "fault": 1, "unknown": 3}
_LABELS = {"passed": "OK", "fault": "FAIL", "unknown": "UNKNOWN", "skipped": "SKIPPED", "warning": "WARN"}
_DESCRIPTION = """\
Test the memory, the arithmetic and the copies of every idle GPU. It takes most of their memory and runs them
at full load, so keep new jobs off the node meanwhile. This test has never run on a real GPU."""
_QUARANTINED = "The node is quarantined until you run `nvidia-gpu-remediator ack`."
_NOT_RECORDED = "This was not recorded, so `doctor` will not show it. With --quarantine, it would."
_REPEAT_SECONDS = 60


def main(argv: Sequence[str]) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    settings = host_flags.settings(args)
    machine = Machine(args.host_root or Path("/"))
    if not machine.live:
        parser.error(f"{machine.path} is not the root of this machine, and only this machine's GPUs can be tested")
    if args.quarantine and os.geteuid() != 0:
        parser.error("--quarantine writes to the host, so it needs root")
    progress = _Progress()
    try:
        host = gpu_test.host(machine, settings)
        report = run.run(host, args.duration, timeout=args.timeout, only=args.gpu or (), watch=progress)
    except run.NoSuchGpuError as error:
        parser.error(str(error))
    except Exception as error:  # Python's own exit status would be 1, which means a faulty GPU
        _log.exception("the test crashed")
        report = Report(problem=f"the test crashed ({type(error).__name__}); please report this")
    finally:
        progress.clear()
    screen.show([json.dumps(report.as_json(), indent=2)] if args.json else _lines(report))
    if report.result == "fault" and args.quarantine:
        gpu_test.quarantine(machine.root, machine.look(settings), report.addresses("fault"))
    if report.result == "fault" and not args.json:
        screen.show(screen.labelled("NOTE", _QUARANTINED if args.quarantine else _NOT_RECORDED))
    return _STATUSES[report.result]


def _parser() -> argparse.ArgumentParser:
    parser = options.parser("test", _DESCRIPTION, "0 passed, 1 a fault, 2 wrong usage, 3 could not tell.")
    parser.add_argument(
        "--duration",
        type=options.test_duration,
        default=QUICK_SECONDS,
        help="how long to test, such as 30m (default: 1m); 0 does the least of each stage",
    )
    parser.add_argument(
        "--gpu",
        type=flags.checked(_names),
        action="extend",
        help="test only this GPU, by index, UUID or PCI address; repeatable, or with commas",
    )
    parser.add_argument(
        "--timeout",
        type=flags.checked(_timeout),
        default=TIMEOUT_SECONDS,
        metavar="DURATION",
        help="how long a GPU may make no progress before it counts as hung (default: 2m)",
    )
    parser.add_argument(
        "--quarantine", action="store_true", help="record a faulty GPU, so that gpu_needs_replacement fails until `ack`"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise ValueError("it is empty; expected an index, a UUID or a PCI address")
    return names


def _timeout(text: str) -> float:
    if (seconds := flags.duration(text)) < 1:
        raise ValueError(f"{text!r} is less than 1s, in which a healthy GPU would count as hung")
    return seconds


def _lines(report: Report) -> list[str]:
    lines = [line for level, text in report.findings() for line in screen.labelled(_LABELS[level], text)]
    lines += [line for note in report.notes for line in screen.labelled("NOTE", note)]
    if table := report.table():
        lines += [*([""] if lines else []), *table, ""]
    return [*lines, *screen.labelled(_LABELS[report.result], report.summary)]


class _Progress:
    """Writes to standard error: one line that keeps changing on a terminal, and one for each stage in a log."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._doing, self._said_at = "", 0.0

    def __call__(self, doing: str, seconds: float) -> None:
        if doing == self._doing and seconds - self._said_at < (1 if self._on_terminal else _REPEAT_SECONDS):
            return
        self._doing, self._said_at = doing, seconds
        line = f"{int(seconds) // 60}:{int(seconds) % 60:02}  {doing}"
        self._write(f"\r\x1b[K{line}" if self._on_terminal else f"{line}\n")

    def clear(self) -> None:
        if self._on_terminal:
            self._write("\r\x1b[K")

    def _write(self, text: str) -> None:
        try:
            print(text, end="", file=sys.stderr, flush=True)
        except OSError:  # a terminal that has gone away must not end a long test
            self._on_terminal = False
