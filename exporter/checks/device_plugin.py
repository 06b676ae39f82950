"""The device plugin: do this node's GPUs get as far as the kubelet?"""

from dataclasses import replace

from exporter.checks import gpu_health, gpus
from exporter.checks.operator import STAGES, advice, explained
from exporter.checks.verdict import Verdict, counted, failed, passed, skipped, warned
from exporter.host import pod_causes
from exporter.host.facts import Facts, known, maybe
from exporter.host.facts.owners import LoggedError
from exporter.host.root import UnreadableError

_ALREADY_THE_DEFAULT = (
    "NVIDIA's runtime is the default now, so delete the plugin's pod, which may be older than that. If it fails "
    "again, see that it sets NVIDIA_VISIBLE_DEVICES=all, and that the toolkit's config.toml accepts that variable."
)


def unregistered(facts: Facts) -> Verdict:
    plugin = known(facts.device_plugin)
    assert plugin is not None  # the row's conditions have seen to it
    if plugin.state == "absent":
        return skipped("no NVIDIA device plugin runs on this node")
    if plugin.state == "dra":
        return skipped("this node offers its GPUs through DRA")
    if plugin.state == "registered":
        return _registered(facts, plugin.devices, plugin.error)
    operator = maybe(facts.operator)
    progress = maybe(operator.progress) if operator else None
    if progress and progress.state in ("working", "stuck") and progress.stage in ("driver", "toolkit"):
        return skipped(f"the device plugin waits for the GPU Operator's {STAGES[progress.stage][0]}")
    if plugin.state == "starting":
        raise UnreadableError("the device plugin or the kubelet has only just started")

    summary = "the device plugin has not registered with the kubelet"
    if plugin.error is None:
        return failed(summary, "Its log gives no reason. Run `kubectl describe pod` on it, then delete the pod.")
    error = plugin.error
    runtime = default_runtime(facts) if error.cause == pod_causes.NO_LIBRARY else ""
    if runtime in ("runc", "crun"):
        summary += f", and seems to run on the default runtime, {runtime}"
    elif runtime.startswith("nvidia"):
        error = replace(error, advice=_ALREADY_THE_DEFAULT)
    return failed(f"{summary}: {explained(error)}", advice(error))


def _registered(facts: Facts, devices: int | None, error: LoggedError | None) -> Verdict:
    summary = "the device plugin has registered with the kubelet"
    if error and devices == 0:
        return failed(f"the device plugin offers no GPU: {explained(error)}", advice(error))
    if error and not _a_gpu_may_be_faulty(facts):
        return failed(f"the device plugin withholds a GPU that no check faults: {explained(error)}", advice(error))
    if error:
        return warned(f"{summary}, but {explained(error)}", advice(error))
    return passed(f"{summary}, which counts {counted(devices, 'device')}" if devices else summary)


def _a_gpu_may_be_faulty(facts: Facts) -> bool:
    """Return whether the plugin may be right to withhold a GPU. Another check then raises the alert."""
    judges = (gpus.missing, gpus.needs_reset, gpus.needs_reboot, gpus.needs_replacement, gpu_health.needs_inspection)
    try:
        return any(judge(facts).status != "pass" for judge in judges)
    except UnreadableError:
        return True


def default_runtime(facts: Facts) -> str:
    """Return containerd's default runtime, or "" if it is not known."""
    containerd = maybe(facts.containerd)
    config = maybe(containerd.config) if containerd else None
    return config.default_runtime if config else ""
