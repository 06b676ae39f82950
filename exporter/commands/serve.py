"""The serving command: it puts together what the flags ask for, and runs it until a signal comes."""

import argparse
import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from exporter import __version__, logs
from exporter.commands import host_flags, serve_flags
from exporter.config_file import ConfigError
from exporter.gpu.auto import AutoBackend
from exporter.gpu.collector import Collector
from exporter.gpu.fields import Selection
from exporter.gpu.nvml.backend import NvmlBackend
from exporter.gpu.readings import Backend, Options
from exporter.gpu.smi.backend import SmiBackend
from exporter.host.gpu_access import Explained
from exporter.host.root import Root
from exporter.metrics.gpu import GpuMetrics
from exporter.metrics.node import HostMonitor, Node, Sources
from exporter.pods.watcher import Pods, Watcher
from exporter.web import sockets
from exporter.web.config import WebConfigFile
from exporter.web.routes import Limits, Routes
from exporter.web.server import Timeouts, serving

_log = logging.getLogger(__name__)

_DEFAULT_ADDRESS = ("", 9835)
_UNBOUNDED = 7 * 86400.0


def main(argv: Sequence[str]) -> int:
    parser = serve_flags.parser()
    args = serve_flags.parse(parser, argv)
    if args.help_man:
        print(serve_flags.man_page(parser))
        return 0
    logs.setup(args.log_level, args.log_format)
    exits: asyncio.Queue[int] = asyncio.Queue()
    try:
        config = WebConfigFile(args.web_config_file)
        sources = _sources(args, on_fatal=lambda: exits.put_nowait(1) if args.shutdown_on_error else None)
    except ConfigError as error:
        parser.error(str(error))
    if not sources.gpus and not sources.host:
        parser.error("nothing to collect: with --collect.backend=none, give --host.root or --collect.host")
    if args.web_enable_pprof:
        _log.warning("--web.enable-pprof has no effect: pprof is Go's profiler")
    try:
        listeners = _listeners(args)
    except OSError as error:
        _log.error(str(error))
        return 1
    gc.freeze()  # the host checks were imported late, and live for ever too
    return asyncio.run(_serve(args, listeners, config, sources, exits))


async def _serve(
    args: argparse.Namespace,
    listeners: Sequence[socket.socket],
    config: WebConfigFile,
    sources: Sources,
    exits: asyncio.Queue[int],
) -> int:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, exits.put_nowait, 0)
    gpu_metrics = GpuMetrics(
        args.collect_compute_apps, args.collect_compute_apps_mig, sources.pods, per_link=args.collect_nvlink_per_link
    )
    node = Node(sources, gpu_metrics)
    limits = Limits(args.web_max_requests, args.web_timeout_offset, args.web_write_timeout)
    timeouts = Timeouts(
        args.web_read_timeout, args.web_read_header_timeout, args.web_write_timeout, args.web_idle_timeout
    )

    async with contextlib.AsyncExitStack() as running:
        if sources.gpus:
            sources.gpus.start()
            running.callback(sources.gpus.close)
        for watcher in (sources.pods, sources.host):
            if watcher:
                watcher.start()
                running.callback(watcher.stop)
        routes = Routes(node, args.web_telemetry_path, limits)
        await running.enter_async_context(serving(routes, listeners, config, timeouts))
        scheme = "https" if config.current().tls else "http"
        for listener in listeners:
            where = {"url": f"{scheme}://{sockets.describe(listener)}"}
            _log.info("listening", extra=where | {"backend": args.collect_backend, "version": __version__})
        status = await exits.get()
        _log.info("stopping", extra={"reason": "--shutdown-on-error" if status else "signal"})
    return status


def _listeners(args: argparse.Namespace) -> list[socket.socket]:
    if args.web_systemd_socket:
        return sockets.from_systemd()
    addresses = args.web_listen_address or [_DEFAULT_ADDRESS]
    return [sockets.listen(host, port, args.web_network) for host, port in addresses]


def _sources(args: argparse.Namespace, on_fatal: Callable[[], None]) -> Sources:
    if args.collect_backend == "none":
        return Sources(host=_monitor(args))
    selection = Selection(args.query_field_names, args.query_field_names_exclude)
    timeout = min(args.collect_timeout or _UNBOUNDED, _UNBOUNDED)
    options = Options(selection, args.collect_compute_apps, args.collect_pcie_throughput, timeout)
    collector = partial(Collector, timeout=timeout, interval=args.collect_interval, on_fatal=on_fatal)
    pods = _workloads(args)
    if args.collect_backend != "demo":
        nvml, smi = NvmlBackend(options), SmiBackend(args.nvidia_smi_command, options)
        backends: dict[str, Backend] = {"nvml": nvml, "exec": smi, "auto": AutoBackend(nvml, smi)}
        real = backends[args.collect_backend]
        if serve_flags.reads_this_machine(args):
            real = Explained(real, Root("/"))
        return Sources(collector(real), _monitor(args), pods)

    from exporter.commands import demo

    # The host and the pods are simulated too, unless a flag turns them off or names real ones.
    backend, simulated_host, simulated_pods = demo.node(args.demo_config, options)
    host = _monitor(args) if args.host_root or args.collect_host is False else simulated_host
    pods = simulated_pods if args.collect_pods is None and not pods else pods
    return Sources(collector(backend), host, pods, simulated=True)


def _workloads(args: argparse.Namespace) -> Pods | None:
    if args.collect_slurm:
        from exporter.pods.slurm.watcher import JobWatcher

        return JobWatcher(args.slurm_node or "")
    return Watcher(args.kubelet_pod_resources_socket, args.kubelet_container_logs) if args.collect_pods else None


def _monitor(args: argparse.Namespace) -> HostMonitor | None:
    by_default = args.host_root is not None or args.host_kmsg is not None or not _in_container()
    wanted = by_default if args.collect_host is None else args.collect_host
    if not wanted:
        return None
    from exporter.monitor import Monitor  # only now, so that the gpu pod does not load the host checks

    return Monitor(host_flags.settings(args))


def _in_container() -> bool:
    """There, `/` is the image's, and the checks would judge that instead of the node."""
    markers = ("/.dockerenv", "/run/.containerenv", "/run/systemd/container")
    return bool({"KUBERNETES_SERVICE_HOST", "container"} & set(os.environ)) or any(Path(m).exists() for m in markers)
