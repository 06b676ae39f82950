"""The flags of the serving command, and the combinations of them that cannot work."""

import argparse
import posixpath
import re
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from exporter import __version__
from exporter.commands import flags, host_flags
from exporter.commands.flags import checked, option, switch
from exporter.pods import watcher
from exporter.web import sockets

PROGRAM = "nvidia-gpu-exporter"

_DESCRIPTION = """\
Serve Prometheus metrics about this node's NVIDIA GPUs, and about what keeps them from working.

other commands:
  nvidia-gpu-exporter doctor      check the node once, and say what is wrong
  nvidia-gpu-exporter bundle FILE save the node's evidence, for a vendor or a bug report
  nvidia-gpu-exporter xid FILE    explain the Xids in a saved kernel log"""
_DEFAULT_COMMAND = ["nvidia-smi"]
_OWN_ROUTES = ("/", "/-/healthy", "/-/ready")


def parser() -> flags.Parser:
    root = flags.Parser(prog=PROGRAM, usage="%(prog)s [flags]", description=_DESCRIPTION)
    root.add_argument("--version", action="version", version=f"{PROGRAM}, version {__version__}")
    root.add_argument("--help-long", action="help", help="the same as --help")
    root.add_argument("--help-man", action="store_true", help="print this help as a man page")
    _add_collection(root.add_argument_group("GPUs"))
    switch(root, "--collect.host", "run the host checks (default: outside containers, or with --host.root)", None)
    host_flags.add_arguments(root)
    _add_pods(root.add_argument_group("pods and jobs"))
    _add_web(root.add_argument_group("web"))
    flags.add_logging(root)
    return root


def reads_this_machine(args: argparse.Namespace) -> bool:
    """A command of the user's own may ask another machine, as `ssh` does."""
    return bool(args.nvidia_smi_command == _DEFAULT_COMMAND)


def parse(root: flags.Parser, argv: Sequence[str]) -> argparse.Namespace:
    args = root.parse_args(argv)
    if args.nvidia_smi_command != _DEFAULT_COMMAND:
        if args.collect_backend in ("nvml", "demo"):
            root.error(f"--nvidia-smi-command is of no use to --collect.backend={args.collect_backend}; use exec")
        if args.collect_backend == "auto":
            args.collect_backend = "exec"
    for flag, given in (
        ("compute-apps-mig", args.collect_compute_apps_mig),
        ("pcie-throughput", args.collect_pcie_throughput),
    ):
        if given and args.collect_backend == "exec":
            root.error(f"--collect.{flag} needs NVML, and nvidia-smi is in use; set --collect.backend=nvml")
    if args.collect_compute_apps_mig and not args.collect_compute_apps:
        root.error("--collect.compute-apps-mig needs --collect.compute-apps")
    if args.collect_pods and args.collect_backend == "none":
        root.error("--collect.pods needs GPUs to attribute, and --collect.backend is none")
    if args.collect_slurm and args.collect_backend == "none":
        root.error("--collect.slurm needs GPUs to attribute, and --collect.backend is none")
    if args.collect_slurm and args.collect_pods:
        root.error("--collect.slurm and --collect.pods would count each GPU twice; choose one")
    if args.demo_config and args.collect_backend != "demo":
        root.error("--demo-config needs --collect.backend=demo")
    return args


def man_page(root: flags.Parser) -> str:
    body = root.format_help().replace("\\", r"\e").replace("-", r"\-").replace("\n", "\n\\&")
    title = f'.TH {PROGRAM} 1 "" "{__version__}"\n.SH NAME\n{PROGRAM} \\- Prometheus exporter for NVIDIA GPUs'
    return f"{title}\n.SH DESCRIPTION\n.nf\n{body}\n.fi"


def _add_collection(group: argparse._ArgumentGroup) -> None:
    add, seconds = partial(option, group), partial(option, group, type=flags.duration, metavar="DURATION")
    backends = ("auto", "nvml", "exec", "demo", "none")
    add("--collect.backend", "where GPU values come from; auto is nvml, else exec", choices=backends, default="auto")
    seconds("--collect.interval", "collect in the background this often; 0 collects for each scrape", default="0")
    seconds("--collect.timeout", "give up on a collection after this long; 0 never does", default="10s")
    switch(group, "--collect.compute-apps", "serve a series per process")
    switch(group, "--collect.compute-apps-mig", "label each process with its MIG instance")
    switch(group, "--collect.pcie-throughput", "sample PCIe throughput, which takes 40 ms per GPU")
    switch(group, "--collect.nvlink-per-link", "serve series for each NVLink, or else each GPU's totals", True)
    add(
        "--nvidia-smi-command",
        "the command, with any wrapper such as sudo or ssh; another value selects the exec backend",
        type=checked(_command),
        default="nvidia-smi",
        metavar="COMMAND",
    )
    names = partial(add, type=checked(_field_names), metavar="A,B")
    names("--query-field-names", "nvidia-smi's fields to serve; AUTO is all of them", default="AUTO")
    names("--query-field-names-exclude", "fields to leave out; * matches anything", default="")
    add("--demo-config", "the simulated GPUs and their faults", type=_optional_path, metavar="FILE")
    switch(group, "--shutdown-on-error", "exit 1 when a collection fails for every GPU")


def _add_pods(group: argparse._ArgumentGroup) -> None:
    path = partial(option, group, type=Path, metavar="PATH")
    switch(group, "--collect.pods", "ask the kubelet which pods hold which GPUs", None)
    path("--kubelet.pod-resources-socket", "the kubelet's socket", default=watcher.DEFAULT_SOCKET)
    path("--kubelet.container-logs", "its log links, which name each container", default=watcher.DEFAULT_CONTAINER_LOGS)
    switch(group, "--collect.slurm", "ask Slurm which jobs hold which GPUs")
    option(group, "--slurm.node", "this node's name in Slurm (default: found by its host name)", metavar="NAME")


def _add_web(group: argparse._ArgumentGroup) -> None:
    add, seconds = partial(option, group), partial(option, group, type=flags.duration, metavar="DURATION")
    address = checked(sockets.parse_address)
    add("--web.listen-address", "may be repeated (default: :9835)", type=address, action="append", metavar="HOST:PORT")
    switch(group, "--web.systemd-socket", "listen on the sockets that systemd passes instead")
    add("--web.network", "the address families to listen on", choices=list(sockets.FAMILIES), default="tcp")
    add("--web.config.file", "TLS and basic authentication", type=_optional_path, metavar="FILE")
    add("--web.telemetry-path", "where the metrics are", type=checked(_route), default="/metrics", metavar="PATH")
    add(
        "--web.max-requests",
        "scrapes at once before 503; 0 is no limit",
        type=checked(_count),
        default="40",
        metavar="N",
    )
    seconds("--web.timeout-offset", "answer this long before the scraper's own time-out", default="500ms")
    seconds("--web.read-header-timeout", "to receive a request's header", default="10s")
    seconds("--web.read-timeout", "to receive a request", default="10s")
    seconds("--web.write-timeout", "to answer a request", default="15s")
    seconds("--web.idle-timeout", "to keep an idle connection", default="60s")
    switch(group, "--web.enable-pprof", "accepted, and without effect: pprof is Go's")


def _command(text: str) -> list[str]:
    """Without a quote, a backslash is an ordinary character."""
    words = shlex.split(text) if re.search("['\"]", text) else text.split()
    if not words or not words[0]:
        raise ValueError("the command is empty")
    return words


def _field_names(text: str) -> tuple[str, ...]:
    names = [name for part in text.split(",") if (name := part.strip())]
    if wrong := next((name for name in names if not re.fullmatch(r"[\w.*]+", name, re.A)), None):
        raise ValueError(f"{wrong!r} is not a field name; see nvidia-smi --help-query-gpu")
    return () if any(name.upper() == "AUTO" for name in names) else tuple(dict.fromkeys(names))


def _route(text: str) -> str:
    if not re.fullmatch(r"(/[^/?#%{}\s]+)+", text) or posixpath.normpath(text) != text or text in _OWN_ROUTES:
        raise ValueError(f"{text!r} is not a clean absolute path, or is one of {', '.join(_OWN_ROUTES)}")
    return text


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _optional_path(text: str) -> Path | None:
    return Path(text) if text else None
