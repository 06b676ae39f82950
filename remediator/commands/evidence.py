"""Gives `nvidia-gpu-exporter bundle` the archive, which holds the planner's survey and the journal too."""

from collections.abc import Sequence
from dataclasses import replace

from exporter.host import gather
from remediator.commands import options
from remediator.execute import bundles
from remediator.execute.machine import Machine


def take(
    settings: gather.Settings, argv: Sequence[str], *, anonymous: bool, bug_report: bool
) -> tuple[bytes, list[str]]:
    """Return the archive and what it lacks. `argv` is the command line, by whose flags the node is judged."""
    machine = Machine(settings.root)
    flags = options.after_reboot(argv)
    if settings.drill:
        flags.append("--host.kmsg-drill")
    facts = machine.look(settings) if machine.live else gather.look(replace(settings, ask_driver=True))
    return bundles.make(machine, settings, facts, flags=flags, anonymous=anonymous, bug_report=bug_report)
