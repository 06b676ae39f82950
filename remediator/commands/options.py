"""The flags that several commands share."""

import argparse
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from exporter import duration
from exporter.commands import flags, host_flags
from remediator.commands import sources_file
from remediator.errors import RefusedError
from remediator.execute.engine import Engine
from remediator.gputest.stages import LONGEST_SECONDS, QUICK_SECONDS
from remediator.plan.case import RepairOptions


def parser(command: str, description: str, statuses: str) -> flags.Parser:
    made = flags.Parser(
        prog=f"nvidia-gpu-remediator {command}", description=description, epilog=f"Exit status: {statuses}"
    )
    host_flags.add_arguments(made)
    return made


def add_checks(to: argparse.ArgumentParser) -> None:
    help_text = "a check's name, as `nvidia-gpu-exporter doctor` prints it (default: every check)"
    to.add_argument("checks", nargs="*", type=flags.checked(host_flags.check_name), metavar="CHECK", help=help_text)


def add_consent(to: argparse.ArgumentParser) -> None:
    to.add_argument("-y", "--yes", action="store_true", help="do not ask")
    to.add_argument("--reboot", action="store_true", help="reboot if the plan needs it, and go on afterwards")


def add_repair_options(to: argparse.ArgumentParser) -> None:
    add = to.add_argument_group("what to install").add_argument
    branch = flags.checked(_branch)
    add("--module", choices=("open", "proprietary"), type=str.lower, help="the kernel module's flavour")
    add("--min-branch", type=branch, metavar="N", help="the oldest driver branch to accept, such as 570")
    add("--max-branch", type=branch, metavar="N", help="the newest driver branch to accept")
    add(
        "--sources",
        type=flags.checked(lambda path: sources_file.load(Path(path))),
        metavar="FILE",
        help="a YAML file with further driver sources, and mirrors",
    )
    add(
        "--kubernetes-version",
        type=flags.checked(_release),
        metavar="RELEASE",
        help="let a restart or a reboot move K3s or RKE2 to this newer minor release",
    )
    add = to.add_argument_group("resets, reloads and reboots").add_argument
    add(
        "--stop-unit",
        action="append",
        type=flags.checked(_unit),
        metavar="UNIT",
        help="a further unit that keeps a GPU open, to stop for a reset or a reload and start again; repeatable",
    )
    add("--discard-mig", action="store_true", help="go ahead even if MIG instances cannot be recorded, and so are lost")
    add(
        "--repeat-limit",
        type=flags.checked(_limit),
        metavar="N",
        help="how many resets or reboots a GPU gets before it is quarantined instead; 0 is no limit (default: 2)",
    )
    add(
        "--repeat-period",
        type=flags.checked(_period),
        metavar="DURATION",
        help="the time in which those are counted (default: 7d)",
    )
    add(
        "--driver-pod-timeout",
        type=flags.checked(_seconds),
        metavar="DURATION",
        help="how long the GPU Operator's driver pod may take after a reboot or its restart (default: 30m)",
    )
    add = to.add_argument_group("proof").add_argument
    add("--gpu-test", action="store_true", help="count a repair as verified only if the active GPU test then passes")
    add("--gpu-test-duration", type=test_duration, metavar="DURATION", help="the same, for this long (default: 1m)")


def repair_options(args: argparse.Namespace) -> RepairOptions:
    base: RepairOptions = args.sources or RepairOptions()
    repeat_limit = getattr(args, "repeat_limit", None)
    return replace(
        base,
        flavour=args.module or "",
        min_branch=args.min_branch,
        max_branch=args.max_branch,
        runtime=getattr(args, "runtime", "auto"),
        kubernetes_version=args.kubernetes_version or "",
        stop_units=tuple(getattr(args, "stop_unit", None) or ()),
        discard_mig=getattr(args, "discard_mig", False),
        gpu_test=_gpu_test(args),
        driver_pod_seconds=getattr(args, "driver_pod_timeout", None) or base.driver_pod_seconds,
        repeat_limit=base.repeat_limit if repeat_limit is None else repeat_limit,
        repeat_seconds=getattr(args, "repeat_period", None) or base.repeat_seconds,
    )


def engine(args: argparse.Namespace) -> Engine:
    return Engine(host_flags.settings(args), repair_options(args) if "sources" in args else None)


def require_own_host(args: argparse.Namespace) -> None:
    """Refuse a command that changes something, unless it runs as root on the host itself."""
    if args.host_root and not args.host_root.samefile("/"):
        raise RefusedError("--host.root is for looking. A change is made only to the host that the command runs on.")
    if os.geteuid() != 0:
        raise RefusedError("This changes the host, so it needs root. `nvidia-gpu-remediator plan` does not.")


def after_reboot(argv: Sequence[str]) -> list[str]:
    """Return the flags that the rest of a repair must be judged by, with their paths made absolute."""
    kept = flags.Parser(add_help=False)
    paths = ("--host.kmsg", "--host.xid-actions")
    expected = ("driver", "toolkit", "gpus", "runtime-class", "rdma-ports", "rdma-rate", "pcie-width")
    names = (*paths, *(f"--expect.{name}" for name in expected), "--kubernetes-version")
    repeatable = ("--host.disable-check", "--host.ignore-device")
    for name in names:
        kept.add_argument(name, dest=name)
    for name in repeatable:
        kept.add_argument(name, dest=name, action="append", default=[])
    kept.add_argument("--expect.gpudirect", dest="gpudirect", action=argparse.BooleanOptionalAction)
    given = vars(kept.parse_known_args(argv)[0])
    for name in paths:
        if given[name]:
            given[name] = Path(given[name]).absolute()
    single = [f"{name}={given[name]}" for name in names if given[name]]
    repeated = [f"{name}={value}" for name in repeatable for value in given[name]]
    return [*single, *repeated, *(["--expect.gpudirect"] if given["gpudirect"] else [])]


@flags.checked
def test_duration(text: str) -> float:
    if (seconds := duration.parse(text)) > LONGEST_SECONDS:
        raise ValueError(f"{text!r} is too long for the GPU test; the limit is 24h")
    return seconds


def _gpu_test(args: argparse.Namespace) -> float | None:
    seconds: float | None = getattr(args, "gpu_test_duration", None)
    return QUICK_SECONDS if seconds is None and getattr(args, "gpu_test", False) else seconds


def _unit(text: str) -> str:
    name = text.strip()
    if not re.fullmatch(r"\w[\w:.@\\-]{0,240}", name, re.A):
        raise ValueError(f"{text!r} is not a unit's name; expected one such as telegraf.service, and one for each flag")
    return name if name.endswith((".service", ".socket", ".timer", ".path")) else f"{name}.service"


def _seconds(text: str) -> int:
    if (seconds := duration.parse(text)) < 1:
        raise ValueError("it must be at least 1s, since every wait has a deadline")
    return int(seconds)


def _limit(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,3}", text.strip()):
        raise ValueError(f"{text!r} is not a number from 0 to 999")
    return int(text)


def _period(text: str) -> int:
    if (seconds := duration.parse(text)) < 1:
        raise ValueError("it must be at least 1s; --repeat-limit=0 switches the limit off")
    return int(seconds)


def _branch(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{2,3}", text.strip()):
        raise ValueError(f"{text!r} is not a driver branch; expected a number such as 580")
    return int(text)


def _release(text: str) -> str:
    if text and not re.fullmatch(r"v?\d+\.\d+\.\d+(-[\w.]+)?(\+(k3s|rke2r)\d+)?", text, re.A):
        raise ValueError(f"{text!r} is not a release; expected one such as v1.33.4+rke2r1")
    return text
