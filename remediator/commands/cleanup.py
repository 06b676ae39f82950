"""`nvidia-gpu-remediator cleanup`: removes the remediator's marks from a cluster that it has left."""

import argparse
import asyncio
from collections.abc import Sequence
from pathlib import Path

from exporter.checks.verdict import counted
from exporter.commands import flags
from remediator.cluster import api, cleanup
from remediator.commands import screen
from remediator.errors import RepairError


def main(argv: Sequence[str]) -> int:
    args = _parser().parse_args(argv)
    try:
        count = asyncio.run(_run(args))
    except api.ApiError as error:
        raise RepairError(f"The clean-up did not finish: {error}. It is safe to run it again.") from None
    if not count:
        screen.show(["The cluster has none of the remediator's marks."])
    elif args.dry_run:
        screen.show([f"That would be removed from {counted(count, 'object')}. Nothing was changed."])
    else:
        screen.show([f"That was removed from {counted(count, 'object')}."])
    return 0


def _parser() -> flags.Parser:
    parser = flags.Parser(
        prog="nvidia-gpu-remediator cleanup",
        description="Remove the remediator's taints, cordons, labels, annotations, conditions and finalizers.",
        epilog="Exit status: 0 done, 1 refused or failed, 2 wrong usage.",
    )
    kubeconfig = "how to reach the cluster; its current context is used"
    flags.option(parser, "--kubeconfig", kubeconfig, required=True, type=Path, metavar="FILE")
    parser.add_argument("--dry-run", action="store_true", help="only list the marks")
    parser.add_argument("--keep-cordons", action="store_true", help="leave held nodes cordoned, for `kubectl uncordon`")
    return parser


async def _run(args: argparse.Namespace) -> int:
    async with api.connect(args.kubeconfig) as server:
        return await cleanup.run(
            server, lambda line: screen.show([line]), dry_run=args.dry_run, keep_cordons=args.keep_cordons
        )
