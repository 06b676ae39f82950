"""The GPU Operator: has it got through its validations on this node, and if not, what do its logs say?"""

from exporter.checks.verdict import Verdict, failed, passed, skipped
from exporter.host.facts import Facts, known
from exporter.host.facts.owners import LoggedError, Stage
from exporter.host.root import UnreadableError

# Each stage's name, and the pod to look at when no log explains it.
STAGES: dict[Stage | None, tuple[str, str]] = {
    "driver": ("driver validation", "nvidia-driver-daemonset"),
    "toolkit": ("toolkit validation", "nvidia-container-toolkit-daemonset and nvidia-operator-validator"),
    "cuda": ("CUDA validation", "nvidia-cuda-validator"),
    "plugin": ("plugin validation", "nvidia-device-plugin-daemonset"),
}


def stuck(facts: Facts) -> Verdict:
    operator = known(facts.operator)
    assert operator is not None  # the row's conditions have seen to it
    progress = known(operator.progress)
    if progress.state == "ready":
        return passed("the GPU Operator has validated this node")
    stage, pods = STAGES[progress.stage]
    if progress.state == "unseen":
        return skipped(f"the GPU Operator's validator has no pod here, and its {stage} is outstanding")
    if progress.state == "working":
        raise UnreadableError(f"the GPU Operator is still at work, and has got as far as its {stage}")
    summary = f"the GPU Operator is stuck at its {stage}"
    if progress.error:
        return failed(f"{summary}: {explained(progress.error)}", advice(progress.error))
    if progress.stage == "driver" and not operator.runs_driver:
        return failed(summary, "It waits for the host's own driver. See that `nvidia-smi` works on the host.")
    fix = f"No log says why, so a container may not have started. Run `kubectl describe pod` on this node's {pods}."
    return failed(summary, fix)


def explained(error: LoggedError) -> str:
    """Return a clause with the reason, as far as it is known, and the log's own words."""
    quoted = f'{error.container} logged "{error.quote}"'
    return f"{error.reason} ({quoted})" if error.reason else quoted


def advice(error: LoggedError) -> str:
    """Return what to do about a logged error, and how to read the rest of that log."""
    command = f"kubectl logs -n {error.namespace} {error.pod} -c {error.container}"
    return f"{error.advice} `{command}` shows the whole log.".strip()
