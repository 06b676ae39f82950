"""`bundle`: the node's evidence in one archive, for a vendor or for a bug report."""

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from exporter.bundle.archive import BundleError
from exporter.checks.report import plain
from exporter.commands import flags, host_flags
from remediator.commands import evidence


def main(argv: Sequence[str]) -> int:
    parser = flags.Parser(
        prog="nvidia-gpu-exporter bundle",
        description="Save this node's evidence in one archive, without its secrets. Nothing else is changed.\n"
        "`doctor --bundle FILE` and `nvidia-gpu-remediator plan --bundle FILE` judge it on any other machine.",
        epilog="Exit status: 0 saved, 1 not saved, 2 wrong usage.",
    )
    parser.add_argument("file", metavar="FILE", help="the archive to write, such as node.tar.gz; - for standard output")
    parser.add_argument("--anonymize", action="store_true", help="also mask host names, serial numbers and UUIDs")
    parser.add_argument("--bug-report", action="store_true", help="also run nvidia-bug-report.sh, which takes minutes")
    host_flags.add_arguments(parser)
    args = parser.parse_args(argv)
    if problem := _cannot_be_written(args.file):
        parser.error(problem)
    try:
        data, missing = evidence.take(
            host_flags.settings(args), argv, anonymous=args.anonymize, bug_report=args.bug_report
        )
        _write(args.file, data)
    except (BundleError, OSError) as error:
        print(f"No bundle was saved: {getattr(error, 'strerror', None) or error}.", file=sys.stderr)
        return 1
    for line in missing:
        print(f"Note: {plain(line)}", file=sys.stderr)
    if os.geteuid() != 0 and not args.host_root:
        print("Note: Only root can read the kernel log, serial numbers and the journal. Use sudo.", file=sys.stderr)
    if args.file != "-":
        print(f"Saved {plain(args.file)} ({len(data) / 1024:.0f} KiB). It holds plain text: look before you share it.")
    return 0


def _cannot_be_written(name: str) -> str:
    """Say so before the evidence is gathered, which can take minutes."""
    if name == "-":
        return "an archive cannot be shown on a terminal; redirect it to a file" if sys.stdout.isatty() else ""
    if not name or os.path.lexists(name):
        return f"{name!r} exists already, and is left as it is; name a new file" if name else "the file's name is empty"
    if not os.access(Path(name).parent, os.W_OK | os.X_OK):
        return f"{str(Path(name).parent)!r} is not a directory that you can write to"
    return ""


def _write(name: str, data: bytes) -> None:
    """Write the whole file or none, for its owner's eyes only."""
    if name == "-":
        sys.stdout.buffer.write(data)
        return
    with tempfile.NamedTemporaryFile(dir=Path(name).parent, prefix=".bundle-", delete=False) as draft:
        try:
            draft.write(data)
            draft.flush()
            Path(draft.name).rename(name)
        finally:
            Path(draft.name).unlink(missing_ok=True)
