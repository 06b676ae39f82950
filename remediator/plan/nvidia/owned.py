"""Refuses the repairs that are up to the driver's owner, and says what a person should look at."""

from exporter.checks import catalogue as checks
from exporter.checks import owned_driver
from exporter.host.facts import maybe
from exporter.host.facts.owners import CONTAINER_HOST
from remediator.errors import RefusedError
from remediator.plan.case import Case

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
