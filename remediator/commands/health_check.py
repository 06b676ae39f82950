"""`health-check`: Slurm's HealthCheckProgram. It drains a node that has a fault, and never repairs or resumes one.

slurmd waits for it before it registers, so it has to end in time whatever hangs. It does not ask nvidia-smi. And all of
its work, even its imports, is done in a thread that is abandoned at the deadline.
"""

import os
import sys
import threading
from collections.abc import Sequence

_SECONDS = 4.0


def main(argv: Sequence[str]) -> int:
    statuses: list[int] = []

    def work() -> None:
        try:
            statuses.append(_check(argv))
        except SystemExit as stop:  # --help, or a wrong flag
            statuses.append(int(stop.code or 0))

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(_SECONDS)
    if thread.is_alive():
        print(f"The check did not end in {_SECONDS:g} s, so the node's health is unknown.", flush=True)
        if process := sys.modules.get("exporter.process"):
            getattr(process, "kill_running", lambda: None)()  # it may be only half imported
        os._exit(0)
    return statuses[0] if statuses else 1


def _check(argv: Sequence[str]) -> int:
    from dataclasses import replace

    from exporter.checks.report import evaluate
    from exporter.commands import host_flags
    from exporter.config_file import ConfigError
    from exporter.host import gather
    from remediator.commands import guard_flags, options
    from remediator.errors import RepairError
    from remediator.execute.machine import Machine
    from remediator.guard import slurm

    description = "Drain this Slurm node if a check that breaks GPU jobs fails. It answers within 5 seconds."
    parser = guard_flags.parser("health-check", description, "0, since Slurm ignores it; 2 wrong usage.")
    args = guard_flags.parse(parser, argv)
    settings = replace(host_flags.settings(args), ipmitool=())
    try:
        policy = guard_flags.load_policy(args)
        faults = slurm.faults(evaluate(gather.look(settings)), policy)
        if not faults:
            return 0
        print(f"Failing: {', '.join(faults)}.", flush=True)
        if args.dry_run or policy.dry_run:
            return 0
        options.require_own_host(args)
        scheduler = guard_flags.slurm(args, Machine(settings.root), _SECONDS)
        node = scheduler.node()
        if not node.is_ours:  # the guard's own reason may say more
            node = scheduler.drain(slurm.reason(faults), policy)
        print(f"The node is out of service: {node.reason}" if node.reason else "The budget has no room for a drain.")
    except (RepairError, ConfigError) as error:
        print(error, file=sys.stderr)
    return 0
