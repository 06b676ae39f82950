"""The table that ties each check to the function that plans its repair.

What a repair depends on, may edit and costs stands in the check's row in exporter/checks/catalogue.py.
"""

from collections.abc import Callable, Iterable

from exporter.checks import catalogue as checks
from exporter.checks.rows.toolkit import TOOLKIT_CONFIG_BROKEN
from exporter.frozen import frozen
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia import boot, pods, quarantine, stack
from remediator.plan.runtimes import table as runtimes


@frozen
class Planner:
    """`steps` is called once if any of `checks` is to be repaired. It may raise RefusedError."""

    steps: Callable[[Case], Iterable[Step]]
    checks: tuple[str, ...]
    installs: bool = False  # `install` calls it even if none of its checks fails
    alone: bool = False  # no other repair is planned beside it


PLANNERS = (  # in the order in which their steps run
    Planner(quarantine.steps, (checks.GPU_NEEDS_REPLACEMENT,), alone=True),
    Planner(boot.steps, checks.BOOT_FAULTS),  # first, since the links in /dev/char and the CDI spec name these devices
    Planner(
        stack.steps,
        (
            *checks.DRIVER_FAULTS,
            *checks.WRONG_DRIVER,
            checks.NEXT_BOOT_WITHOUT_DRIVER,
            checks.NOUVEAU_BOUND,
            *checks.GPU_FAULTS,
            *checks.FABRIC_FAULTS,
            *checks.TOOLKIT_FAULTS,
            TOOLKIT_CONFIG_BROKEN,
            checks.CDI_STALE,
            checks.DEV_CHAR_LINKS_MISSING,
            checks.CONTAINERD_RUNTIME_MISSING,  # the handler's program is part of the toolkit
        ),
        installs=True,
    ),
    Planner(runtimes.steps, runtimes.CHECKS, installs=True),
    Planner(pods.steps, checks.POD_FAULTS),
)


def steps(case: Case) -> list[Step]:
    """Return the steps for a node with NVIDIA GPUs."""
    if pods.takes_over(case):  # Under the GPU Operator, that goes for some faults of the driver and containerd too.
        return pods.steps(case)
    case = pods.without_pod_faults(case)
    found: list[Step] = []
    for planner in PLANNERS:
        if not case.wants(*planner.checks) and not (case.installing and planner.installs):
            continue
        if planner.alone:
            return list(planner.steps(case))
        found += planner.steps(case)
    return found
