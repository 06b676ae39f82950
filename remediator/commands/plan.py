"""`plan`: the repair for failed checks, in words or as JSON."""

from collections.abc import Sequence

from remediator.commands import options, session


def main(argv: Sequence[str]) -> int:
    parser = options.parser(
        "plan",
        "Show the repair for the checks that fail. Nothing is changed.",
        "0 a plan or nothing to do, 1 refused, 2 wrong usage.",
    )
    options.add_checks(parser)
    parser.add_argument("--json", action="store_true", help="print the plan as JSON")
    options.add_repair_options(parser)
    args = parser.parse_intermixed_args(argv)
    return session.print_plan(options.engine(args).plan(args.checks), as_json=args.json)
