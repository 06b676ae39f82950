"""The files that `setup` puts on a host. Each begins with MARK, and one that does not is somebody else's."""

import shlex
from collections.abc import Sequence
from importlib import resources

from exporter.host.guard import TIMER
from exporter.host.root import Root
from remediator.plan.provision.units import command_line

MARK = "# `nvidia-gpu-remediator setup` replaces and removes this file for as long as it has this line."
EXPORTER = ("nvidia-gpu-exporter.socket", "nvidia-gpu-exporter.service")
SERVICE = "nvidia-gpu-guard.service"
GUARD = (TIMER, SERVICE)
HEALTH_CHECK = "/usr/local/sbin/nvidia-gpu-health-check"

_SHIPPED_IN = "/opt/nvidia-gpu-exporter/bin/nvidia-gpu-"


def path(unit: str) -> str:
    return f"/etc/systemd/system/{unit}"


def files(python: str, units: Sequence[str], *, slurm: bool, slurm_node: str = "") -> dict[str, str]:
    """Return each file's text by its path."""
    attribution = ["--collect.slurm", *[f"--slurm.node={slurm_node}"] * bool(slurm_node)] if slurm else []
    commands = {"exporter": [python, "-P", "-m", "exporter", *attribution], "remediator": _remediator(python)}
    found = {}
    for unit in units:
        text = (resources.files("remediator.guard") / "systemd" / unit).read_text()
        for name, argv in commands.items():
            text = text.replace(_SHIPPED_IN + name, command_line(argv))
        found[path(unit)] = f"{MARK}\n{text}"
    if slurm and SERVICE in units:  # slurm.conf takes a program without arguments
        found[HEALTH_CHECK] = f'#!/bin/sh\n{MARK}\nexec {shlex.join(_remediator(python))} health-check "$@"\n'
    return found


def is_ours(root: Root, file: str) -> bool:
    """A link, as to /dev/null for a masked unit, never is."""
    return not root.link_name(file) and MARK in root.text(file).splitlines()[:2]


def is_someone_elses(root: Root, file: str) -> bool:
    return root.stat(file, follow=False) is not None and not is_ours(root, file)


def _remediator(python: str) -> list[str]:
    return [python, "-P", "-m", "remediator"]
