"""The steps around a reload or a reset: stopping the services that keep a GPU open, and starting them again."""

from collections.abc import Sequence

from exporter.checks import owned_driver
from remediator.plan.actions import Await, Pause, Restore
from remediator.plan.case import Case, Holder, RepairOptions
from remediator.plan.model import Step
from remediator.plan.nvidia import fabric

# What may be stopped for a repair, in that order: a scrape would start the exporter again through its socket.
_OURS = ("nvidia-gpu-exporter.socket", "nvidia-gpu-exporter.service")
_DRIVERS = (fabric.UNIT, "nvidia-persistenced.service")
PAUSED = (*_OURS, *_DRIVERS)
# Monitors that keep the GPUs open and run no job. Each comes before the one that it reads from.
MONITORS = (
    "nvidia_gpu_exporter.service",
    "dcgm-exporter.service",
    "nvidia-dcgm-exporter.service",
    "nvsm.service",
    "nvsm-api-gateway.service",
    "nvsm-notifier.service",
    "nvsm-core.service",
    "nvidia-dcgm.service",
    "dcgm.service",
)
ANSWER = Step("Wait until every GPU answers", Await(("nvidia-smi", "-L"), "gpus"))
_MOST_NAMED = 8
_OPERATORS_CLIENTS = (
    "To stop one of the GPU Operator's pods, pause its nvidia.com/gpu.deploy.* label on this node, and set it back to "
    "true afterwards. This stops the device plugin and the exporter's gpu pod: "
    "`kubectl label node NODE --overwrite nvidia.com/gpu.deploy.device-plugin=paused-for-driver-upgrade`."
)


def stoppable(options: RepairOptions | None) -> tuple[str, ...]:
    """Return every unit that a repair would stop by itself, so that its processes are not in the way."""
    return (*PAUSED, *MONITORS, *(options.stop_units if options else ()))


def units(case: Case) -> tuple[str, ...]:
    """Return the units to stop on this node, in order."""
    return (*_OURS, *_further(case), *_DRIVERS)


def around(case: Case, steps: list[Step], spared: tuple[str, ...] = ()) -> list[Step]:
    """Return the steps between a stop and a restart of those units. Jobs on the `spared` GPUs carry on."""
    if found := in_the_way(case, spared):
        case.notes.append(f"A GPU is in use by {listed(found)}. Stop that first, or only a reboot is left.")
        if case.facts.operator and not case.unattended:
            case.notes.append(_OPERATORS_CLIENTS)
    stopped = units(case)
    names = ", ".join(["our exporter", *_further(case), "Fabric Manager"])
    summary = f"Stop {names} and nvidia-persistenced, where they run"
    if owned_driver.in_driver_container(case.facts):
        summary = f"Stop {', '.join(['our exporter', *_further(case)])} on the host, and turn persistence mode off"
    pause = Pause(("systemctl", "stop", *stopped), stopped, spared)
    return [
        Step(summary, pause),
        *steps,
        Step("Start again what was stopped", Restore(("systemctl", "start", *reversed(stopped)))),
        ANSWER,
    ]


def in_the_way(case: Case, spared: tuple[str, ...]) -> list[Holder]:
    """Return the processes that may be using a GPU other than the spared ones."""
    return [holder for holder in case.survey.holders if not holder.is_confined_to(spared)]


def ended_by_a_reboot(holders: Sequence[Holder]) -> str:
    return f"The reboot ends the GPU work of {listed(holders)}."


def listed(holders: Sequence[Holder]) -> str:
    """Name the first few processes. One training job can have hundreds."""
    names = ", ".join(map(str, holders[:_MOST_NAMED]))
    if len(holders) > _MOST_NAMED:
        names += f" and {len(holders) - _MOST_NAMED} more"
    return names


def _further(case: Case) -> list[str]:
    return [unit for unit in dict.fromkeys((*case.options.stop_units, *case.survey.monitors)) if unit not in PAUSED]
