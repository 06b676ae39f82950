"""What a confirmed fault does to GPU work: it only alerts, it breaks new work, or it has broken the running jobs."""

from exporter.checks.catalogue import BY_NAME, GPU_MISSING, GPU_NEEDS_RESET
from remediator.cluster.gpurepair import Finding, PlanStatus

_EITHER_KIND = (GPU_MISSING, GPU_NEEDS_RESET)


def of(finding: Finding) -> str:
    """Return the agent's word on it. An agent of release 0.1.0 gives none, and in doubt the jobs are then spared."""
    if finding.impact:
        return finding.impact
    if finding.check in _EITHER_KIND:
        return "deferrable"
    return BY_NAME[finding.check].impact if finding.check in BY_NAME else "alert_only"


def is_urgent(plan: PlanStatus | None) -> bool:
    return plan is not None and any(of(finding) == "urgent" for finding in plan.findings)
