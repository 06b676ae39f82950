"""The flags of `guard`, which `health-check` shares. Those saved on the host count for the timer and a person alike."""

import argparse
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from exporter import config_file
from exporter.commands import flags, host_flags
from exporter.host import system
from exporter.host.root import Root, UnreadableError
from remediator.cluster import policy
from remediator.cluster.policy import Policy
from remediator.commands import options
from remediator.execute.machine import Machine
from remediator.guard.slurm import Slurm

SAVED = "/etc/default/nvidia-gpu-guard"
EXPORTERS = "/etc/default/nvidia-gpu-exporter"
POLICY = "/etc/nvidia-gpu-remediator/policy.yaml"
SCHEDULERS = ("none", "slurm")


def parser(command: str, description: str, statuses: str) -> flags.Parser:
    saved_flags = f"The flags in {SAVED} come first, after the host checks' in {EXPORTERS}."
    made = options.parser(command, f"{description}\n{saved_flags}", statuses)
    made.add_argument("--dry-run", action="store_true", help="only say what it would do, however new the fault is")
    made.add_argument("--json", action="store_true", help="print the plan and the decision as JSON")
    group = made.add_argument_group("what may be repaired, and when")
    flags.option(group, "--policy", f"the policy file (default: {POLICY}, if it exists)", type=Path, metavar="FILE")
    flags.option(
        group,
        "--fault-duration",
        "how long a fault must have lasted (default: as long as its alert requires)",
        type=flags.duration,
        metavar="DURATION",
    )
    flags.option(group, "--scheduler", "where to drain the node (default: none)", choices=SCHEDULERS, type=str.lower)
    flags.option(
        group,
        "--slurm.node",
        "this node's name in Slurm (default: found by its host name)",
        type=flags.checked(_node_name),
        default=os.environ.get("SLURMD_NODENAME", ""),
        metavar="NAME",
    )
    options.add_repair_options(made)
    return made


def parse(made: flags.Parser, argv: Sequence[str]) -> argparse.Namespace:
    """A check that is off for the exporter is off here too. Another node's tree is not judged by this host's flags."""
    args = made.parse_args(argv)
    if args.host_root and not args.host_root.samefile("/"):
        return args
    of_the_checks = flags.Parser(prog=f"{made.prog}, reading {EXPORTERS}", add_help=False)
    host_flags.add_arguments(of_the_checks)
    try:
        inherited, _ = of_the_checks.parse_known_args(saved(Path(EXPORTERS)))
        words = saved(Path(SAVED))
    except ValueError as error:
        made.error(str(error))
    if unknown := made.parse_known_args(words)[1]:
        made.error(f"{SAVED}: there is no flag {unknown[0][:60]!r}")
    return made.parse_args([*words, *argv], inherited)


def saved(path: Path) -> list[str]:
    """Return the words of ARGS, which may stand between quotes as systemd allows, and then SCHEDULER as a flag."""
    if not path.exists():
        return []
    values: dict[str, list[str]] = {}
    for line in config_file.read_text(path).replace("\r\n", "\n").replace("\\\n", " ").splitlines():
        name, _, value = line.partition("=")
        if (name := name.strip().upper()) in ("ARGS", "SCHEDULER"):
            try:
                words = shlex.split(value, comments=True)
                values[name] = shlex.split(words[0]) if len(words) == 1 else words
            except ValueError:
                raise ValueError(f"{path}: {name} has a quote that is not closed") from None
    return [*values.get("ARGS", ()), *(f"--scheduler={word}" for word in values.get("SCHEDULER", ()))]


def load_policy(args: argparse.Namespace) -> Policy:
    """Raises ConfigError. A file that cannot be read is no reason to fall back on the defaults."""
    if args.policy:
        return policy.load(args.policy)
    root = Root(args.host_root or Path("/"))
    try:
        return policy.load(root.locate(POLICY)) if root.stat(POLICY, follow=False) else Policy()
    except UnreadableError as error:
        raise config_file.ConfigError(str(error)) from None


def slurm(args: argparse.Namespace, machine: Machine, seconds: float) -> Slurm:
    """`seconds` is how long each of Slurm's commands may take."""
    # Slurm is often built into a prefix of its own, which neither a unit nor slurmd's hooks have on their PATH.
    prefix = "" if system.program(machine.root, "sinfo") else machine.root.first("/opt/slurm/bin/")
    return Slurm(lambda argv: machine.ask([prefix + argv[0], *argv[1:]], seconds), args.slurm_node)


def _node_name(text: str) -> str:
    """Slurm would take a list, a range or ALL, and drain every one of them."""
    if text and (not re.fullmatch(r"\w[\w.-]{0,254}", text, re.A) or text.lower() == "all"):
        raise ValueError(f"{text!r} is not the name of one node")
    return text
