"""What differs where the driver has an owner: the repairs that are refused, and the wait for it after a boot."""

from exporter.checks import catalogue as checks
from exporter.checks import owned_driver
from exporter.host.facts import maybe
from exporter.host.facts.owners import CONTAINER_HOST
from exporter.host.system import OPERATOR
from remediator.errors import RefusedError
from remediator.plan.actions import AwaitDriverPod
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia.pause import ANSWER

# Their verdicts already name the cause or the owner, and say what to do.
_EXPLAINED = (*checks.DRIVER_FAULTS, *checks.FABRIC_FAULTS)


def refuse(case: Case) -> None:
    owners = maybe(case.facts.owners)
    if owners is None or not owners.driver:
        return
    for name in _EXPLAINED:
        if case.wants(name):
            raise RefusedError(case.report[name].fix)
    names = [*checks.WRONG_DRIVER]
    if owners.driver == CONTAINER_HOST:  # a container's reboot leaves the kernel and the GPUs as they are
        names += [checks.NOUVEAU_BOUND, *checks.GPU_FAULTS]
    if case.wants(*names):
        raise RefusedError(owned_driver.where_to_look(case.facts))


def after_a_boot(case: Case) -> list[Step]:
    """Return the wait for the GPU Operator's driver. Until that is loaded, no check can find fault with a GPU."""
    owners = maybe(case.facts.owners)
    if owners is None or owners.driver != OPERATOR:
        return []
    wait = AwaitDriverPod((*owned_driver.CONTAINER_SMI, "-L"), case.options.driver_pod_seconds)
    return [Step("Wait for the GPU Operator's driver pod", wait), ANSWER]
