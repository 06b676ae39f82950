"""The GPU Operator and the device plugin: do this node's GPUs get as far as the kubelet?"""

from dataclasses import replace

from exporter.checks.verdict import Verdict, counted, failed, passed, skipped, warned
from exporter.host import pod_causes
from exporter.host.facts import Facts, known, maybe
from exporter.host.facts.owners import LoggedError, Stage
from exporter.host.root import UnreadableError

# Each stage's name, and the pod to look at when no log explains it.
_STAGES: dict[Stage | None, tuple[str, str]] = {
    "driver": ("driver validation", "nvidia-driver-daemonset"),
    "toolkit": ("toolkit validation", "nvidia-container-toolkit-daemonset and nvidia-operator-validator"),
    "cuda": ("CUDA validation", "nvidia-cuda-validator"),
    "plugin": ("plugin validation", "nvidia-device-plugin-daemonset"),
}
_ALREADY_THE_DEFAULT = (
    "NVIDIA's runtime is the default now, so delete the plugin's pod, which may be older than that. If it fails "
    "again, see that it sets NVIDIA_VISIBLE_DEVICES=all, and that the toolkit's config.toml accepts that variable."
)


def stuck(facts: Facts) -> Verdict:
    operator = known(facts.operator)
    assert operator is not None  # the row's conditions have seen to it
    progress = known(operator.progress)
    if progress.state == "ready":
        return passed("the GPU Operator has validated this node")
    stage, pods = _STAGES[progress.stage]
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


def plugin_unregistered(facts: Facts) -> Verdict:
    plugin = known(facts.device_plugin)
    assert plugin is not None  # the row's conditions have seen to it
    if plugin.state == "absent":
        return skipped("no NVIDIA device plugin runs on this node")
    if plugin.state == "dra":
        return skipped("this node offers its GPUs through DRA")
    if plugin.state == "registered":
        return _registered(plugin.devices, plugin.error)
    operator = maybe(facts.operator)
    progress = maybe(operator.progress) if operator else None
    if progress and progress.state in ("working", "stuck") and progress.stage in ("driver", "toolkit"):
        return skipped(f"the device plugin waits for the GPU Operator's {_STAGES[progress.stage][0]}")
    if plugin.state == "starting":
        raise UnreadableError("the device plugin or the kubelet has only just started")

    summary = "the device plugin has not registered with the kubelet"
    if plugin.error is None:
        return failed(summary, "Its log gives no reason. Run `kubectl describe pod` on it, then delete the pod.")
    error = plugin.error
    runtime = _default_runtime(facts) if error.cause == pod_causes.NO_LIBRARY else ""
    if runtime in ("runc", "crun"):
        summary += f", and seems to run on the default runtime, {runtime}"
    elif runtime.startswith("nvidia"):
        error = replace(error, advice=_ALREADY_THE_DEFAULT)
    return failed(f"{summary}: {explained(error)}", advice(error))


def explained(error: LoggedError) -> str:
    """Return a clause with the reason, as far as it is known, and the log's own words."""
    quoted = f'{error.container} logged "{error.quote}"'
    return f"{error.reason} ({quoted})" if error.reason else quoted


def advice(error: LoggedError) -> str:
    """Return what to do about a logged error, and how to read the rest of that log."""
    command = f"kubectl logs -n {error.namespace} {error.pod} -c {error.container}"
    return f"{error.advice} `{command}` shows the whole log.".strip()


def _registered(devices: int | None, error: LoggedError | None) -> Verdict:
    summary = "the device plugin has registered with the kubelet"
    if error and devices == 0:
        return failed(f"the device plugin offers no GPU: {explained(error)}", advice(error))
    if error:
        return warned(f"{summary}, but {explained(error)}", advice(error))
    return passed(f"{summary}, which counts {counted(devices, 'device')}" if devices else summary)


def _default_runtime(facts: Facts) -> str:
    """Return containerd's default runtime, or "" if it is not known."""
    containerd = maybe(facts.containerd)
    config = maybe(containerd.config) if containerd else None
    return config.default_runtime if config else ""
