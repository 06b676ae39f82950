"""What a repair does differently on a node that the GPU Operator manages."""

from collections.abc import Sequence
from datetime import timedelta

from exporter.checks.rows import kinds
from remediator.cluster.gpurepair import Attempt, Phase, Repair
from remediator.cluster.nodes import OPERATOR_LABEL_PREFIX, Node, Pod
from remediator.cluster.policy import Policy

# The labels that place the Operator's pods which keep a GPU open. The driver, the toolkit and the validator stay.
GPU_CLIENTS = tuple(
    OPERATOR_LABEL_PREFIX + name
    for name in (
        *("device-plugin", "gpu-feature-discovery", "dcgm", "dcgm-exporter", "nvsm", "client", "mig-manager"),
        *("dcgm-dra", "dcgm-exporter-dra", "dra-validator"),
    )
)
DRA_DRIVER = OPERATOR_LABEL_PREFIX + "dra-driver"  # It is paused last: no pod with a claim can end without it.

_DRIVER = OPERATOR_LABEL_PREFIX + "driver"
_COMPONENTS = {
    kinds.RESTART_VALIDATOR.name: "validator",
    kinds.RESTART_TOOLKIT_POD.name: "toolkit",
    kinds.RESTART_DRIVER_POD.name: "driver",
}
_HARMLESS = {kinds.RESTART_VALIDATOR.name, kinds.RESTART_DEVICE_PLUGIN.name}


def claim_holders(pods: Sequence[Pod]) -> list[Pod]:
    """Return the paused clients that still need the DRA driver in order to end."""
    return [pod for pod in pods if pod.has_claims and not pod.deploy_labels.isdisjoint(GPU_CLIENTS)]


def to_restart(attempt: Attempt, pods: Sequence[Pod]) -> tuple[str, ...]:
    """Return the UIDs of the pods whose restart is the repair. The controller picks them, as a node is not trusted."""
    components = {_COMPONENTS[name] for name in attempt.repairs if name in _COMPONENTS}
    plugin = kinds.RESTART_DEVICE_PLUGIN.name in attempt.repairs
    return tuple(pod.uid for pod in pods if pod.component in components or (plugin and pod.device_plugin))


def due_for_restart(repair: Repair, pods: Sequence[Pod]) -> tuple[Pod, ...]:
    """Return the pods to evict now. The agent's run shows that it has just confirmed its plan once more."""
    run = repair.report.run
    if run is None or run.state != "running":
        return ()
    return tuple(pod for pod in pods if pod.uid in repair.status.restarts and not pod.terminating)


def spares_the_plugin(attempt: Attempt) -> bool:
    """Return whether the device plugin is left running. A new one would forget which GPUs it has found unhealthy."""
    return attempt.repairs in ((kinds.RESTART_VALIDATOR.name,), (kinds.RESTART_TOOLKIT_POD.name,))


def needs_no_window(attempt: Attempt) -> bool:
    """Return whether the attempt only restarts a pod that no running job depends on."""
    return bool(attempt.repairs) and _HARMLESS.issuperset(attempt.repairs) and not attempt.drains


def time_for_the_driver_pod(attempt: Attempt, node: Node, policy: Policy) -> timedelta:
    """Return how much later the attempt's deadlines are, because the driver pod must build its module again."""
    return policy.timeouts.driver_pod if _runs_the_driver(node) and _starts_the_driver_pod(attempt) else timedelta(0)


def may_have_uncordoned(node: Node, repair: Repair) -> bool:
    """Return whether an uncordon may be the Operator's, and so must not be taken for a person's word.

    Each new driver pod, and the end of each driver upgrade, can uncordon the node whoever had cordoned it. Kubernetes
    keeps no record of who did so.
    """
    if not _runs_the_driver(node) or repair.is_ending:
        return False
    if not repair.is_open:
        return True
    attempts = repair.status.attempts
    begun = attempts[:-1] if repair.status.phase == Phase.DRAINING else attempts
    return any(_starts_the_driver_pod(each) and each.outcome != "withdrawn" for each in begun)


def _runs_the_driver(node: Node) -> bool:
    return node.operator_labels.get(_DRIVER) == "true"


def _starts_the_driver_pod(attempt: Attempt) -> bool:
    return attempt.disruption == "reboot" or kinds.RESTART_DRIVER_POD.name in attempt.repairs
