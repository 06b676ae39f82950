"""`apply`: show the plan, ask, repair and verify."""

from collections.abc import Sequence

from remediator.commands import options, screen, session


def main(argv: Sequence[str]) -> int:
    description = (
        "Repair the checks that fail: show the plan, ask, run it and verify. An unfinished repair comes first."
    )
    parser = options.parser("apply", description, session.STATUSES)
    options.add_checks(parser)
    options.add_consent(parser)
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--resume", action="store_true", help="only carry on an unfinished repair, without asking")
    only.add_argument("--cancel", action="store_true", help="only give up an unfinished repair, and restore services")
    options.add_repair_options(parser)
    args = parser.parse_intermixed_args(argv)
    options.require_own_host(args)
    engine = options.engine(args)
    terminal = session.Session(engine, args, argv)
    if (args.resume or args.cancel) and not terminal.unfinished():
        screen.show(["No repair is unfinished."])
        return 0
    if args.resume:
        return session.status(terminal.advance())
    if args.cancel:
        run = engine.cancel()
        if run is None:  # it has just ended by itself
            screen.show(["No repair is unfinished."])
        elif run.state == "rebooting" or not run.is_open:
            screen.show(screen.outcome(run))
        else:
            screen.show(["The repair will stop after its current step."])
        return 1 if run and run.state == "failed" else 0
    return terminal.repair(
        lambda: engine.plan(args.checks), lambda plan: engine.start(args.checks, plan.hash, plan.disruption)
    )
