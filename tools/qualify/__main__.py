"""The command line of `make test-gpu`."""

import argparse
import contextlib
import logging
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from exporter import __version__
from exporter.bundle import collect
from exporter.bundle.archive import BundleError
from exporter.commands import flags, host_flags
from exporter.host import gpu_access
from exporter.host.root import Root
from tools.qualify import recording, report, steps, summary


def main(argv: Sequence[str]) -> int:
    parser = flags.Parser(
        prog="python -m tools.qualify",
        description="Try the exporter on this machine's GPUs, and write an anonymized report. Nothing is changed.\n"
        "Any flag of `doctor` that describes the node, such as --expect.gpus, is passed on.",
        epilog="Exit status: 0 passed, 1 failed or no GPU, 2 wrong usage.",
    )
    default = Path(time.strftime("gpu-report-%Y%m%d-%H%M%S.tar.gz"))
    parser.add_argument("--output", type=Path, default=default, metavar="FILE", help="the report to write")
    parser.add_argument(
        "--active",
        nargs="?",
        const="1m",
        type=flags.duration,
        metavar="DURATION",
        help="also run the active test, which loads every idle GPU for this long (default: 1m)",
    )
    parser.add_argument("--rounds", type=int, default=10, metavar="N", help="readings by each backend (default: 10)")
    parser.add_argument("--pause", type=flags.duration, default="2s", help="the time between them (default: 2s)")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="judge a report again, which needs no GPU")
    args, of_the_host = parser.parse_known_args(argv)
    host_parser = flags.Parser(prog=parser.prog)
    host_flags.add_arguments(host_parser)
    root = Root(host_flags.settings(host_parser.parse_args(of_the_host)).root)
    if args.replay:
        return _replay(parser, args.replay)
    if not 2 <= args.rounds <= 1000:
        parser.error("--rounds must be between 2 and 1000")
    if os.path.lexists(args.output) or not os.access(args.output.parent, os.W_OK):
        parser.error(f"{args.output} exists already or cannot be written; give --output a new file")
    return _qualify(args, root, of_the_host)


def _replay(parser: flags.Parser, path: Path) -> int:
    try:
        text, passed = summary.render(report.read(path))
    except BundleError as error:
        parser.error(f"{path} cannot be replayed: {error}")
    except (AttributeError, LookupError, TypeError, ValueError):
        parser.error(f"{path} cannot be replayed: its {report.DOCUMENT} is damaged")
    print(text, end="")
    return 0 if passed else 1


def _qualify(args: argparse.Namespace, root: Root, of_the_host: Sequence[str]) -> int:
    reason = gpu_access.reason(root)
    if reason == "driver_not_loaded":  # For root, NVML and nvidia-smi would load it.
        return _no_gpu(gpu_access.EXPLANATIONS[reason])
    _say("Reading the GPUs with both backends")
    nvml, smi = steps.read_in_turns(args.rounds, args.pause)
    if reason and not nvml.gpus and not smi.gpus:
        return _no_gpu(gpu_access.EXPLANATIONS[reason])

    _say("Recording nvidia-smi")
    runs, recorded_values = recording.record()
    errors: list[str] = []
    document: report.Document = {
        "version": report.VERSION,
        "release": __version__,
        "backends": {"nvml": asdict(nvml), "exec": asdict(smi)},
        "nvidia_smi": runs,
        "recorded_values": recorded_values,
        "timings": {},
        "doctor": {},
        "active_test": None,
        "errors": errors,
    }
    for address, values in nvml.gpus.items():
        with _step(f"Timing NVML on {address}", errors):
            document["timings"][address] = steps.time_calls(str(values["gpu_info.index"][0]))
    if args.active is not None:  # before the diagnosis, which then has any Xid that it caused
        with _step("Running the active test", errors):
            document["active_test"] = steps.active_test(args.active)
    with _step("Running doctor", errors):
        document["doctor"] = steps.doctor(of_the_host)
    with tempfile.TemporaryDirectory() as directory:
        bundle = Path(directory, "bundle.tar.gz")
        with _step("Saving a bundle", errors):
            steps.bundle(bundle, of_the_host)
        document = report.anonymized(document, collect.host_names(root))
        text, passed = summary.render(document)
        print(f"\n{text}", end="")
        try:
            report.write(args.output, document, text, bundle if bundle.exists() else None)
        except (BundleError, OSError) as error:
            print(f"No report was saved: {getattr(error, 'strerror', None) or error}.", file=sys.stderr)
            return 1
    print(f"Saved {args.output}. It holds plain text: look before you share it.")
    return 0 if passed else 1


@contextlib.contextmanager
def _step(name: str, errors: list[str]) -> Iterator[None]:
    """A step that fails costs only its own part of the report."""
    _say(name)
    try:
        yield
    except steps.StepError as error:
        errors.append(f"{name}: {error}")


def _say(step: str) -> None:
    print(f"{step}...", file=sys.stderr)


def _no_gpu(explanation: str) -> int:
    print(f"There is no GPU to test, so no report was written: {explanation}.", file=sys.stderr)
    return 1


if __name__ == "__main__":
    logging.disable()  # The summary has the backends' complaints.
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
