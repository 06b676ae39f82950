"""Gives `nvidia-gpu-exporter doctor` the planner's answer for each failed check. Nothing is changed."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from exporter.checks.report import Report
from exporter.host.gather import Settings
from remediator.commands import options
from remediator.execute.engine import Engine
from remediator.plan import advice
from remediator.plan.advice import Advice

if TYPE_CHECKING:
    from exporter.bundle.contents import Bundle

__all__ = ["Advice", "for_failures"]


def for_failures(
    report: Report, settings: Settings, argv: Sequence[str], bundle: "Bundle | None" = None
) -> dict[str, Advice]:
    """`argv` is doctor's command line. `apply` has to judge the node by the same flags."""
    assert report.facts is not None
    saved = bundle.flags if bundle else ()
    flags = options.after_reboot([*saved, *argv])
    if settings.drill or "--host.kmsg-drill" in saved:
        flags.append("--host.kmsg-drill")
    engine = Engine(settings)
    if bundle:
        from remediator.execute.replay import Replay

        engine = Replay(bundle)
    only_for_jobs = partial(engine.reboots_only_for_jobs, facts=report.facts)
    return advice.for_failures(report, engine.planner_for(report.facts), flags, only_for_jobs)
