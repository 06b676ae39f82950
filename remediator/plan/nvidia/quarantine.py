"""Records a GPU that has to be replaced, so that its node stays out of service."""

from exporter.checks import catalogue as checks
from exporter.checks import gpus
from exporter.host import history
from exporter.host.facts import known
from remediator.errors import RefusedError
from remediator.plan.actions import Quarantine
from remediator.plan.case import Case
from remediator.plan.model import Step


def steps(case: Case) -> list[Step]:
    verdict = case.report[checks.GPU_NEEDS_REPLACEMENT]
    recorded = {entry.address for entry in known(case.facts.history).quarantined}
    new = tuple(address for address in verdict.gpus if address not in recorded)
    if not new:
        raise RefusedError(
            f"This node is quarantined: {'; '.join(verdict.evidence)}. {verdict.fix} "
            "Afterwards, release it with `nvidia-gpu-remediator ack`."
        )
    action = Quarantine(history.PATH, new, gpus.why_worn_out(case.facts) or "a memory row could not be remapped")
    case.notes.append(verdict.fix)
    return [Step(f"Quarantine GPU {', '.join(new)}, with its serial number", action, "quarantine")]
