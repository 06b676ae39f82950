"""The steps around a reload or a reset: stopping the services that keep a GPU open, and starting them again."""

from remediator.plan.actions import Await, Pause, Restore
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia import fabric

# What may be stopped for a repair, in that order: a scrape would start the exporter again through its socket.
PAUSED = ("nvidia-gpu-exporter.socket", "nvidia-gpu-exporter.service", fabric.UNIT, "nvidia-persistenced.service")
ANSWER = Step("Wait until every GPU answers", Await(("nvidia-smi", "-L"), "gpus"))


def around(case: Case, steps: list[Step]) -> list[Step]:
    """Return the steps between a stop and a restart of the services that keep a GPU open."""
    if case.survey.holders:
        names = ", ".join(map(str, case.survey.holders))
        case.notes.append(f"A GPU is in use by {names}. Stop that first, or only a reboot is left.")
    pause = Step(
        "Stop our exporter, Fabric Manager and nvidia-persistenced, where they run",
        Pause(("systemctl", "stop", *PAUSED), PAUSED),
    )
    restore = Step("Start again what was stopped", Restore(("systemctl", "start", *reversed(PAUSED))))
    return [pause, *steps, restore, ANSWER]
