"""`setup`: install and start the exporter's and the guard's systemd units, or remove them."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from exporter.commands import flags
from exporter.host import guard, services
from remediator.commands import guard_flags, options, screen
from remediator.errors import RefusedError, StepError
from remediator.execute import files
from remediator.execute.job import failure
from remediator.execute.journal import Journal
from remediator.execute.machine import Machine
from remediator.guard import installation
from remediator.guard.installation import EXPORTER, GUARD, HEALTH_CHECK, SERVICE
from remediator.guard.ruling import LABEL
from remediator.guard.slurm import PREFIX

_SECONDS_TO_CRASH = 3


def main(argv: Sequence[str]) -> int:
    parser = flags.Parser(
        prog="nvidia-gpu-remediator setup",
        description="Install and start the systemd units of the exporter and the guard. Run it again after an upgrade.",
        epilog="Exit status: 0 done, 1 refused or failed, 2 wrong usage.",
    )
    parser.add_argument(
        "--scheduler",
        choices=guard_flags.SCHEDULERS,
        type=str.lower,
        help="slurm drains the node before a repair, and attributes GPUs to jobs (default: as before)",
    )
    parser.add_argument("--only", choices=("exporter", "guard"), type=str.lower, help="leave the other one as it is")
    parser.add_argument("--remove", action="store_true", help="stop and remove the units; settings and history stay")
    args = parser.parse_args(argv, argparse.Namespace(host_root=None))
    options.require_own_host(args)
    machine = Machine(Path("/"))
    if not machine.has_systemd:
        raise RefusedError("This needs systemd, which does not run here. Nothing was changed.")
    units = {"exporter": EXPORTER, "guard": GUARD}.get(args.only, (*EXPORTER, *GUARD))
    if args.remove:
        remove(machine, units)
        return 0
    saved = guard_flags.parse(guard_flags.parser("setup", "", ""), [])
    if not args.scheduler and not saved.scheduler and services.unit_file(machine.root, "slurmd.service"):
        parser.error("this node has slurmd; choose --scheduler=slurm, or --scheduler=none to repair without draining")
    if args.scheduler:
        _save_scheduler(machine, args.scheduler)
        saved = guard_flags.parse(guard_flags.parser("setup", "", ""), [])
    install(machine, units, slurm=saved.scheduler == "slurm", slurm_node=saved.slurm_node)
    return 0


def install(machine: Machine, units: Sequence[str], *, slurm: bool, slurm_node: str = "") -> None:
    root = machine.root
    for path, text in installation.files(sys.executable, units, slurm=slurm, slurm_node=slurm_node).items():
        if installation.is_someone_elses(root, path):
            _say("KEPT", f"{path} was not written by this command. To have it replaced, delete it and run this again.")
        else:
            files.write(root, path, text, mode=0o755 if path == HEALTH_CHECK else 0o644)
            _say("WROTE", path)
    if SERVICE in units and not slurm:  # nothing would resume a node that it drains
        _remove_health_check(machine)
    _systemctl(machine, "daemon-reload")
    if EXPORTER[0] in units:
        _start_exporter(machine)
    if SERVICE in units:
        _systemctl(machine, "enable", "--now", guard.TIMER)
        _say("OK", "The guard runs every minute. `nvidia-gpu-remediator guard --dry-run` shows what it would do now.")
        if slurm:
            _say("NOTE", f"slurm.conf can have HealthCheckProgram={HEALTH_CHECK} and HealthCheckInterval=300.")
    if Path(sys.prefix).stat().st_uid != 0:
        _say("WARN", f"The units run {sys.prefix} as root, and another user can change it. Install it as root.")


def remove(machine: Machine, units: Sequence[str]) -> None:
    root, journal = machine.root, Journal(machine)
    ours = [unit for unit in units if installation.is_ours(root, installation.path(unit))]
    with journal.locked():  # so that no repair is cut short, and none begins
        if (run := journal.open_run()) and run.label.startswith(LABEL):
            raise RefusedError(
                f"Repair {int(run.id)} is unfinished, so nothing was removed. Wait for the guard to finish it, "
                "or give it up with `nvidia-gpu-remediator apply --cancel`."
            )
        if ours:
            _systemctl(machine, "disable", "--now", *ours)
            machine.ask(["systemctl", "reset-failed", *ours])
    if SERVICE in ours:
        files.remove(root, guard.PATH)  # or its last decision would alert for ever
    for unit in units:
        path = installation.path(unit)
        if unit in ours:
            files.remove(root, path)
            _say("REMOVED", path)
        elif installation.is_someone_elses(root, path):
            _say("KEPT", f"{path} was not written by this command.")
    _systemctl(machine, "daemon-reload")
    if SERVICE in units:
        _remove_health_check(machine)
    if not ours:
        screen.show(["No unit was left to remove."])


def _remove_health_check(machine: Machine) -> None:
    if installation.is_ours(machine.root, HEALTH_CHECK):
        files.remove(machine.root, HEALTH_CHECK)
        _say("REMOVED", HEALTH_CHECK)
        _say("NOTE", f"Take it out of slurm.conf. If this node's reason begins with `{PREFIX}`, resume it yourself.")


def _start_exporter(machine: Machine) -> None:
    socket, service = EXPORTER
    _systemctl(machine, "enable", *EXPORTER)
    machine.ask(["systemctl", "reset-failed", *EXPORTER])
    if machine.ask(["systemctl", "start", socket]).code:
        raise StepError(f"{socket} did not start. Is its port in use? `journalctl --unit={socket}` says.")
    _systemctl(machine, "restart", service)
    machine.sleep(_SECONDS_TO_CRASH)
    if machine.ask(["systemctl", "is-active", service]).code:
        raise StepError(f"The exporter ended as soon as it had started. `journalctl --unit={service}` says why.")
    address = machine.ask(["systemctl", "show", "--value", "--property=Listen", socket]).stdout.partition(" ")[0]
    _say("OK", f"The exporter listens on {address}.")


def _save_scheduler(machine: Machine, name: str) -> None:
    text = files.read(machine.root, guard_flags.SAVED) or ""
    others = re.sub(r"(?im)^[ \t\ufeff]*SCHEDULER[ \t]*=.*\n?", "", text).rstrip("\n")
    files.write(machine.root, guard_flags.SAVED, f"{others}\nSCHEDULER={name}\n".lstrip("\n"))
    _say("WROTE", guard_flags.SAVED)


def _systemctl(machine: Machine, *words: str) -> None:
    argv = ["systemctl", *words]
    if (outcome := machine.ask(argv, 120)).code:
        raise StepError(failure(argv, outcome))


def _say(label: str, text: str) -> None:
    screen.show(screen.labelled(label, text))
