"""Gives `nvidia-gpu-exporter doctor` the planner's answer for each failed check. Nothing is changed."""

from collections.abc import Sequence
from functools import partial

from exporter.checks.report import Report
from exporter.host.gather import Settings
from remediator.commands import options
from remediator.execute.engine import Engine
from remediator.plan import advice
from remediator.plan.advice import Advice

__all__ = ["Advice", "for_failures"]


def for_failures(report: Report, settings: Settings, argv: Sequence[str]) -> dict[str, Advice]:
    """`argv` is doctor's command line. `apply` has to judge the node by the same flags."""
    assert report.facts is not None
    flags = options.after_reboot(argv)
    if settings.drill:
        flags.append("--host.kmsg-drill")
    engine = Engine(settings)
    only_for_jobs = partial(engine.reboots_only_for_jobs, facts=report.facts)
    return advice.for_failures(report, engine.planner_for(report.facts), flags, only_for_jobs)
