"""Which pods must leave a node, which of them may be evicted now, and what keeps the others."""

from collections.abc import Sequence
from dataclasses import replace

from remediator.cluster.decide.view import Context
from remediator.cluster.gpurepair import DrainPlan, Repair
from remediator.cluster.nodes import Node, Pod
from remediator.cluster.policy import Drain

_MOST_NAMED = 5
_MOST_STORED = 50


def is_overdue(repair: Repair, context: Context) -> bool:
    return context.overdue(repair.since, context.policy.timeouts.drain)


def leaving(pods: Sequence[Pod], repair: Repair, node: Node, context: Context) -> list[Pod]:
    if not repair.attempt.drains:
        return []
    return _leaving(pods, repair.attempt.disruption == "reboot", node, context)


def planned(pods: Sequence[Pod], plan_hash: str, reboots: bool, node: Node, context: Context) -> DrainPlan:
    """Return what a plan that drains would cost these pods. A reboot also ends the jobs that it does not evict."""
    evicted = [pod for pod in _leaving(pods, reboots, node, context) if not pod.terminating]
    jobs = [pod for pod in pods if not pod.stays and (pod.uses_gpu or reboots) and pod.is_spared]
    return DrainPlan(plan_hash, _names(evicted), _names(jobs))


def evictable(pods: Sequence[Pod], repair: Repair, context: Context) -> tuple[Pod, ...]:
    """Return the pods to evict now. While one pod must be waited for, none is evicted, as that would gain nothing."""
    if any(_obstacle(pod, rules(repair, context)) for pod in pods):
        return ()
    return tuple(pod for pod in pods if not pod.terminating)


def rules(repair: Repair, context: Context) -> Drain:
    """Return the policy for this drain. A person who approves an eviction has seen the pods that have no controller."""
    approved = repair.approval == repair.attempt.eviction_token
    return replace(context.policy.drain, force=True) if approved else context.policy.drain


def waiting_for(pods: Sequence[Pod], repair: Repair, context: Context) -> str:
    policy = rules(repair, context)
    blocked = [f"{pod} ({obstacle})" for pod in pods if (obstacle := _obstacle(pod, policy))]
    return f"Waiting for pods to leave: {listed(blocked or [str(pod) for pod in pods])}."


def blockers(pods: Sequence[Pod], policy: Drain) -> str:
    """Name the pods that kept a drain from finishing, each with its cause."""
    causes = {pod: _cause(pod, policy) for pod in pods}
    return listed([f"{pod} ({cause})" for pod, cause in causes.items() if cause] or [str(pod) for pod in pods])


def _cause(pod: Pod, policy: Drain) -> str:
    if pod.terminating:
        return "still terminating"
    return _obstacle(pod, policy) or pod.refusal


def _leaving(pods: Sequence[Pod], reboots: bool, node: Node, context: Context) -> list[Pod]:
    everything = reboots and context.census.has_room_for(node)
    return [pod for pod in pods if not pod.stays and (pod.uses_gpu or everything)]


def _names(pods: Sequence[Pod]) -> tuple[str, ...]:
    """Return the pods' names. Those with a GPU come first, in case the list must be cut."""
    ordered = sorted(pods, key=lambda pod: (not pod.uses_gpu, str(pod)))
    return tuple(map(str, ordered[:_MOST_STORED]))


def _obstacle(pod: Pod, policy: Drain) -> str:
    if pod.terminating:
        return ""
    if pod.bare and not policy.force:
        return "no controller would make it again; see remediator.policy.drain.force"
    if pod.local_data and not policy.delete_empty_dir_data:
        return "its emptyDir would be lost; see remediator.policy.drain.deleteEmptyDirData"
    return ""


def listed(texts: Sequence[str]) -> str:
    more = len(texts) - _MOST_NAMED
    named = ", ".join(sorted(texts)[:_MOST_NAMED])
    return f"{named} and {more} more" if more > 0 else named
