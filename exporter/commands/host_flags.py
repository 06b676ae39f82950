"""The flags that say which host to look at and what to expect of it, for every command that runs the checks.

The checks are imported only when they are used. A pod that reads only GPUs has these flags too, and is spared 5 MiB.
"""

import argparse
import re
import shlex
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING

from exporter.commands.flags import checked, option, switch

if TYPE_CHECKING:
    from exporter.host.gather import Settings
    from exporter.host.kernel import Policy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("host checks")
    option(group, "--host.root", "where the host's / is (default: /)", type=_directory, metavar="DIR")
    option(group, "--host.kmsg", "the kernel log (default: the host's own)", type=_path, metavar="PATH")
    switch(group, "--host.kmsg-drill", "believe kernel log lines written from user space, to rehearse an alert")
    option(group, "--host.xid-actions", "a YAML file that overrides some Xids' actions", type=_policy, metavar="FILE")
    option(
        group,
        "--host.disable-check",
        "a check to switch off, or several with commas between them; may be repeated",
        type=_check_names,
        action="extend",
        metavar="CHECK",
    )
    option(group, "--expect.driver", "the right driver, such as 580.95.05 or 580", type=_version, metavar="VERSION")
    option(group, "--expect.toolkit", "the right container toolkit, such as 1.18", type=_version, metavar="VERSION")
    option(group, "--expect.gpus", "how many GPUs this node should have", type=_count, metavar="N")
    option(group, "--expect.runtime-class", "the runtime handler that GPU pods ask for", type=_handler, metavar="NAME")
    option(group, "--expect.rdma-ports", "how many RDMA ports should be active", type=_amount, metavar="N")
    option(group, "--expect.rdma-rate", "the rate in Gb/s that those ports should reach", type=_amount, metavar="N")
    option(group, "--expect.pcie-width", "how many PCIe lanes each GPU should have", type=_lanes, metavar="N")
    switch(group, "--expect.gpudirect", "fail, rather than warn, on what keeps GPUDirect RDMA from working")
    option(
        group,
        "--host.ignore-device",
        "a NIC, PCI address, disk or sensor whose faults to ignore, or several with commas; may be repeated",
        type=_device_names,
        action="extend",
        metavar="NAME",
    )
    switch(group, "--host.bmc", "ask the BMC for its fans and power supplies")
    option(group, "--host.ipmitool-command", "what runs ipmitool", type=_command, default="ipmitool", metavar="COMMAND")


def settings(args: argparse.Namespace, *, ask_driver: bool = False) -> "Settings":
    from exporter.host.facts import Expected
    from exporter.host.gather import Settings
    from exporter.host.kernel import Policy

    return Settings(
        root=args.host_root or Path("/"),
        expected=Expected(
            args.expect_driver or "",
            args.expect_toolkit or "",
            args.expect_gpus,
            disabled_checks=tuple(args.host_disable_check or ()),
            runtime_class=args.expect_runtime_class or "",
            rdma_ports=args.expect_rdma_ports or 0,
            rdma_rate=args.expect_rdma_rate or 0,
            pcie_width=args.expect_pcie_width or 0,
            gpudirect=args.expect_gpudirect,
            ignored_devices=tuple(args.host_ignore_device or ()),
        ),
        kmsg=args.host_kmsg,
        drill=args.host_kmsg_drill,
        policy=args.host_xid_actions or Policy(),
        ask_driver=ask_driver,
        ipmitool=args.host_ipmitool_command if args.host_bmc else (),
    )


def check_name(text: str) -> str:
    """Return the catalogue's spelling of a check's name. Raises ValueError."""
    from exporter.checks.catalogue import BY_NAME

    name = text.strip().lower().replace("-", "_")
    if name not in BY_NAME:
        close = get_close_matches(name, BY_NAME, n=1)
        advice = f"did you mean {close[0]}?" if close else f"the checks are {', '.join(BY_NAME)}"
        raise ValueError(f"there is no check named {text!r}; {advice}")
    return name


@checked
def _check_names(text: str) -> list[str]:
    return [check_name(name) for name in text.split(",") if name.strip()]


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("expected a path, but it is empty")
    return Path(text)


def _directory(text: str) -> Path:
    try:
        if _path(text).is_dir():
            return Path(text)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"{text!r} cannot be used: {error.strerror}") from None
    raise argparse.ArgumentTypeError(f"{text!r} is not a directory; expected the place where the host's / is mounted")


@checked
def _policy(text: str) -> "Policy":
    from exporter.host.kernel import load_policy

    return load_policy(_path(text))


def _version(text: str) -> str:
    """An empty value expects nothing, so that a template need not leave the flag out."""
    version = text.strip().removeprefix("v")
    if text.strip() and not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){0,2}", version):
        raise argparse.ArgumentTypeError(f"{text!r} is not a version; expected one to three numbers, joined by dots")
    return version


def _handler(text: str) -> str:
    """An empty value expects nothing. Kubernetes takes a DNS label for a handler's name."""
    name = text.strip()
    if name and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a handler's name; expected lower-case letters, digits and hyphens, such as nvidia"
        )
    return name


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of GPUs; expected 0 to 9999")
    return int(text)


def _amount(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 9999")
    return int(text)


def _lanes(text: str) -> int:
    lanes = text.strip().lower().removeprefix("x")
    if lanes not in ("0", "1", "2", "4", "8", "16"):
        raise argparse.ArgumentTypeError(f"{text!r} is not the width of a PCIe link; expected 1, 2, 4, 8 or 16")
    return int(lanes)


def _device_names(text: str) -> list[str]:
    """A PCI address may also be spelt as lspci or the metrics do."""
    names = []
    for name in filter(None, map(str.strip, text.lower().split(","))):
        address = re.fullmatch(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", name)
        names.append(f"{int(address[1] or '0', 16):04x}:{address[2]}" if address else name)
    return names


@checked
def _command(text: str) -> tuple[str, ...]:
    if words := shlex.split(text):
        return tuple(words)
    raise ValueError("expected a command, but it is empty")
