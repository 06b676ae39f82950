"""`guard`: one unattended round of diagnosis and repair."""

import json
import os
from collections.abc import Iterator, Sequence

from exporter.commands import host_flags
from exporter.config_file import ConfigError
from exporter.host.gather import Settings
from remediator.cluster.policy import Policy
from remediator.commands import guard_flags, options, screen
from remediator.execute.engine import Engine
from remediator.guard.round import Result, Round
from remediator.guard.ruling import Ruling
from remediator.guard.stuck import CautiousMachine

_SLURM_SECONDS = 30
_BAD_POLICY = Ruling("refuse", "BadPolicy")
_LABELS = {"nothing": "NOTE", "repair": "REPAIR", "wait": "WAITING", "refuse": "REFUSED"}


def main(argv: Sequence[str]) -> int:
    parser = guard_flags.parser(
        "guard",
        "Diagnose this node, repair what the policy allows, and verify. A systemd timer runs it every minute.",
        "0 nothing to do, waiting or repaired, 1 refused or failed, 2 wrong usage or a wrong policy.",
    )
    try:
        args = guard_flags.parse(parser, argv)
    except SystemExit:
        if not argv and os.geteuid() == 0:  # a saved flag is wrong, and the timer would fail unseen
            Round(Engine(Settings()), Policy()).record(_BAD_POLICY)
        raise
    if not args.dry_run:
        options.require_own_host(args)
    settings = host_flags.settings(args)
    engine = Engine(settings, options.repair_options(args), unattended=True, machine=CautiousMachine(settings.root))
    try:
        policy = guard_flags.load_policy(args)
    except ConfigError as error:
        Round(engine, Policy(), dry_run=args.dry_run).record(_BAD_POLICY)
        parser.error(f"{error}. Nothing is repaired until that is corrected.")

    this_round = Round(engine, policy, dry_run=args.dry_run, fault_seconds=args.fault_duration)
    if args.scheduler == "slurm" and engine.machine.live:
        this_round.scheduler = guard_flags.slurm(args, engine.machine, _SLURM_SECONDS)
    if not args.json:
        this_round.watch = screen.Progress()
    result = this_round.run()
    if args.json:
        outcome = {"outcome": result.run.state} if result.run else {}
        screen.show([json.dumps(result.ruling.as_json() | outcome, indent=2)])
    elif args.dry_run or result.ruling.reason != "Kubernetes":
        screen.show(_in_words(result, dry_run=args.dry_run))
    has_failed = result.run is not None and (result.run.state == "failed" or result.run.is_unproved)
    return 1 if has_failed or result.ruling.decision == "refuse" else 0


def _in_words(result: Result, *, dry_run: bool) -> Iterator[str]:
    """A healthy round says nothing, or the journal would fill up."""
    ruling, run = result.ruling, result.run
    if not run:
        yield from screen.verdicts(ruling.plan.findings, ruling.plan.unknown if dry_run else ())
    if dry_run and ruling.plan.steps:
        yield from ("", *screen.steps(ruling.plan.steps), "")
    if ruling.message:
        yield from screen.labelled(_LABELS[ruling.decision], ruling.message)
    elif dry_run and ruling.decision == "repair":
        yield from screen.labelled("REPAIR", "The guard would run this, once the fault has lasted long enough.")
    elif dry_run:
        yield "Nothing to do."
    if run and run.state != "awaiting_reboot":
        yield from screen.outcome(run)
    if result.afterwards:
        yield from screen.labelled("NOTE", result.afterwards)
