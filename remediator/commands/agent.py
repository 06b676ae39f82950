"""`nvidia-gpu-remediator agent`: diagnoses and repairs one node, as its GpuRepair objects say."""

import argparse
import asyncio
import logging
import signal
from collections.abc import Sequence

from exporter import __version__, logs
from exporter.commands import flags, host_flags
from remediator.cluster import api
from remediator.cluster.agent import Agent, Waits
from remediator.commands import cluster_flags, options
from remediator.execute.engine import Engine

_log = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    args = _parser().parse_args(argv)
    logs.setup(args.log_level, args.log_format)
    engine = Engine(host_flags.settings(args), options.repair_options(args), unattended=True)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # There is nothing to finish: the next agent reads the journal.
    try:
        asyncio.run(_run(args, engine))
    except api.ApiError as error:
        _log.error(str(error))
    return 1


def _parser() -> flags.Parser:
    parser = flags.Parser(prog="nvidia-gpu-remediator agent", description="Repairs one node, for the controller.")
    cluster_flags.add_arguments(parser)
    flags.option(parser, "--node", "this node's name in Kubernetes", required=True, type=cluster_flags.name)
    duration = {"type": flags.duration, "metavar": "DURATION"}
    flags.option(parser, "--diagnose-interval", "how often a waiting repair is planned again", default="1m", **duration)
    flags.option(parser, "--holder-timeout", "how long paused GPU clients get to end", default="2m", **duration)
    host_flags.add_arguments(parser)
    options.add_repair_options(parser)
    flags.add_logging(parser)
    return parser


async def _run(args: argparse.Namespace, engine: Engine) -> None:
    async with api.connect(args.kubeconfig) as server:
        _log.info("watching for repairs", extra={"node": args.node, "version": __version__})
        await Agent(server, args.namespace, args.node, engine, Waits(args.diagnose_interval, args.holder_timeout)).run()
