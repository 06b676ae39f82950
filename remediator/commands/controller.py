"""`nvidia-gpu-remediator controller`: takes alerts from Alertmanager, and admits, cordons and drains."""

import argparse
import asyncio
import gc
import logging
import signal
import socket
from collections.abc import Sequence
from pathlib import Path

from exporter import __version__, logs
from exporter.commands import flags
from exporter.config_file import ConfigError
from exporter.web import sockets
from exporter.web.config import WebConfigFile
from exporter.web.server import Timeouts, serving
from remediator.cluster import alertmanager, api, intake, metrics, policy
from remediator.cluster.controller import Controller
from remediator.cluster.poller import Poller
from remediator.commands import cluster_flags

_log = logging.getLogger(__name__)

_BACKLOG = 4096  # Alertmanager may call once for every node, all at once.


def main(argv: Sequence[str]) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    logs.setup(args.log_level, args.log_format)
    if args.alertmanager_secret_dir and not args.alertmanager_url:
        parser.error("--alertmanager.secret-dir needs --alertmanager.url: a discovered pod is sent no credentials")
    if args.alertmanager_interval < 1:
        parser.error("--alertmanager.interval must be at least 1s")
    try:
        intake.read_token(args.webhook_token_file)
        alertmanager.credentials(args.alertmanager_secret_dir)
        rules = policy.load(args.policy) if args.policy else policy.Policy()
        config = WebConfigFile(args.webhook_config_file)
    except ConfigError as error:
        parser.error(str(error))
    gc.set_threshold(20_000)  # By default, searching a large fleet's objects for cycles takes 2 % of the CPU time.
    try:
        webhook, probes = sockets.listen(*args.webhook_listen_address), sockets.listen(*args.web_listen_address)
        webhook.listen(_BACKLOG)
        asyncio.run(_run(args, rules, config, webhook, probes))
    except (OSError, api.ApiError) as error:
        _log.error(str(error))
        return 1
    return 0


def _parser() -> flags.Parser:
    parser = flags.Parser(prog="nvidia-gpu-remediator controller", description="Turns alerts into repairs.")
    cluster_flags.add_arguments(parser)
    address = {"type": flags.checked(sockets.parse_address), "metavar": "ADDRESS"}
    file = {"type": Path, "metavar": "FILE"}
    flags.option(parser, "--policy", "what may be repaired, and when (default: as in the chart)", **file)
    flags.option(parser, "--webhook.token-file", "the bearer token that Alertmanager sends", required=True, **file)
    flags.option(parser, "--webhook.listen-address", "where Alertmanager calls", default=":9837", **address)
    flags.option(parser, "--webhook.config.file", "TLS for the webhook, as in the exporter's --web.config.file", **file)
    flags.option(parser, "--web.listen-address", "where metrics and probes are served", default=":9838", **address)
    _add_alertmanager_flags(parser)
    flags.add_logging(parser)
    return parser


def _add_alertmanager_flags(parser: flags.Parser) -> None:
    group = parser.add_argument_group("reading alerts from Alertmanager's API")
    url = {"type": flags.checked(alertmanager.parse_url), "metavar": "URL"}
    flags.option(group, "--alertmanager.url", "an Alertmanager to read; repeatable", action="append", **url)
    flags.switch(group, "--alertmanager.discover", "read the Prometheus Operator's Alertmanagers, if no URL is given")
    flags.option(
        group,
        "--alertmanager.secret-dir",
        "credentials for the URLs, in files named token, or username and password, and ca.crt, tls.crt and tls.key",
        type=Path,
        metavar="DIR",
    )
    flags.option(
        group,
        "--alertmanager.matcher",
        'read only the alerts that match, such as cluster="east"; repeatable',
        action="append",
        metavar="MATCHER",
    )
    interval = {"type": flags.duration, "metavar": "DURATION"}
    flags.option(group, "--alertmanager.interval", "the pause between two readings", default="10s", **interval)


def _poller(args: argparse.Namespace, server: api.Api, hook: intake.Intake) -> Poller | None:
    """Return what reads Alertmanager's API, or None if alerts come through the webhook alone."""
    given = [alertmanager.Server(url, secret=args.alertmanager_secret_dir) for url in args.alertmanager_url or ()]

    async def servers() -> list[alertmanager.Server]:
        return given or await alertmanager.discover(server)

    return Poller(hook, servers, args.alertmanager_matcher or ()) if given or args.alertmanager_discover else None


async def _run(
    args: argparse.Namespace, rules: policy.Policy, config: WebConfigFile, webhook: socket.socket, probes: socket.socket
) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with api.connect(args.kubeconfig) as server:
        controller = Controller(server, args.namespace, rules)
        hook = intake.Intake(server, controller.state, rules, args.webhook_token_file)
        poller = _poller(args, server, hook)
        async with (
            asyncio.TaskGroup() as tasks,
            serving(hook, [webhook], config, Timeouts()),
            serving(metrics.Routes(controller, hook, poller), [probes], WebConfigFile(None), Timeouts()),
        ):
            loops = [tasks.create_task(controller.run(hook.crowded))]
            if poller:
                loops.append(tasks.create_task(poller.run(args.alertmanager_interval)))
            where = {"webhook": sockets.describe(webhook), "metrics": sockets.describe(probes)}
            _log.info("listening", extra=where | {"dry_run": rules.dry_run, "version": __version__})
            await stop.wait()
            for loop in loops:
                loop.cancel()
