"""Which pods must leave a node, which of them may be evicted now, and what keeps the others."""

from collections.abc import Sequence

from remediator.cluster.decide.view import Context
from remediator.cluster.gpurepair import Repair
from remediator.cluster.nodes import Node, Pod
from remediator.cluster.policy import Drain

_MOST_NAMED = 5


def is_overdue(repair: Repair, context: Context) -> bool:
    """Return whether a drain has had all its time, including the time for which jobs are waited for."""
    return context.overdue(repair.since, context.policy.drain.wait_for_jobs + context.policy.timeouts.drain)


def leaving(pods: Sequence[Pod], repair: Repair, node: Node, context: Context) -> list[Pod]:
    if not repair.attempt.drains:
        return []
    everything = repair.attempt.disruption == "reboot" and context.census.has_room_for(node)
    return [pod for pod in pods if not pod.stays and (pod.uses_gpu or everything)]


def evictable(pods: Sequence[Pod], repair: Repair, context: Context) -> tuple[Pod, ...]:
    """Return the pods to evict now. While one pod must be waited for, none is evicted, as that would gain nothing."""
    if any(_obstacle(pod, context.policy.drain) for pod in pods) or _jobs(pods, repair, context):
        return ()
    return tuple(pod for pod in pods if not pod.terminating)


def waiting_for(pods: Sequence[Pod], repair: Repair, context: Context) -> str:
    if jobs := _jobs(pods, repair, context):
        return f"Waiting for jobs to finish: {_listed([str(pod) for pod in jobs])}."
    policy = context.policy.drain
    blocked = [f"{pod} ({obstacle})" for pod in pods if (obstacle := _obstacle(pod, policy))]
    return f"Waiting for pods to leave: {_listed(blocked or [str(pod) for pod in pods])}."


def blockers(pods: Sequence[Pod], policy: Drain) -> str:
    """Name the pods that kept a drain from finishing, each with its cause."""
    causes = {pod: _cause(pod, policy) for pod in pods}
    return _listed([f"{pod} ({cause})" for pod, cause in causes.items() if cause] or [str(pod) for pod in pods])


def _cause(pod: Pod, policy: Drain) -> str:
    if pod.terminating:
        return "still terminating"
    return _obstacle(pod, policy) or pod.refusal


def _jobs(pods: Sequence[Pod], repair: Repair, context: Context) -> list[Pod]:
    patient = context.now < repair.since + context.policy.drain.wait_for_jobs
    return [pod for pod in pods if patient and pod.job and not pod.terminating]


def _obstacle(pod: Pod, policy: Drain) -> str:
    if pod.terminating:
        return ""
    if pod.bare and not policy.force:
        return "no controller would make it again; see remediator.policy.drain.force"
    if pod.local_data and not policy.delete_empty_dir_data:
        return "its emptyDir would be lost; see remediator.policy.drain.deleteEmptyDirData"
    return ""


def _listed(texts: list[str]) -> str:
    more = len(texts) - _MOST_NAMED
    named = ", ".join(sorted(texts)[:_MOST_NAMED])
    return f"{named} and {more} more" if more > 0 else named
