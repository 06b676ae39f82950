"""`plan`: the repair for failed checks, in words or as JSON."""

from collections.abc import Sequence

from exporter.commands import bundle_flag
from remediator.commands import options, session


def main(argv: Sequence[str]) -> int:
    parser = options.parser(
        "plan",
        "Show the repair for the checks that fail. Nothing is changed.",
        "0 a plan or nothing to do, 1 refused, 2 wrong usage.",
    )
    options.add_checks(parser)
    parser.add_argument("--json", action="store_true", help="print the plan as JSON")
    bundle_flag.add_argument(parser)
    options.add_repair_options(parser)
    args = parser.parse_intermixed_args(argv)
    engine = options.engine(args)
    if bundle := bundle_flag.opened(parser, args):
        from remediator.execute.replay import Replay  # only now, since a plan must answer quickly

        engine = Replay(bundle, options.repair_options(args))
    return session.print_plan(engine.plan(args.checks), as_json=args.json)
