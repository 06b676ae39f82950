"""Plans the restart of one of the GPU Operator's pods, or of the device plugin.

A node has no rights on pods. So the controller evicts the pod, and the step on the node only waits for the result.
On the command line there is no controller, and the plan is a refusal that gives the kubectl command.
"""

import shlex
from dataclasses import replace

from exporter.checks import catalogue as checks
from exporter.checks import device_plugin, operator, owned_driver
from exporter.checks.rows import gpu_health, kinds
from exporter.checks.verdict import RepairKind
from exporter.frozen import frozen
from exporter.host import pod_causes
from exporter.host.facts import Operator, known, maybe
from exporter.host.facts.owners import LoggedError
from exporter.host.operator_progress import TOOLKIT_CONTAINER
from remediator.errors import RefusedError
from remediator.plan.actions import Argv, RestartPod
from remediator.plan.case import Case
from remediator.plan.model import Step

_SECONDS = 600  # for any pod but the driver's, which may have to build a module
# A new driver container can cure these. It cannot cure an image whose Fabric Manager is missing or of another version.
_OF_THE_DRIVER_POD = frozenset({*checks.DRIVER_FAULTS, checks.FABRIC_MANAGER_DOWN, checks.FABRIC_NOT_READY})
_GPU_CHECKS = (*checks.GPU_FAULTS, checks.GPU_NEEDS_REPLACEMENT)
_FOR_A_PERSON = tuple(check.name for check in gpu_health.ROWS)
_BELOW_THE_PLUGIN = (*checks.DRIVER_FAULTS, *checks.FABRIC_FAULTS, checks.CONTAINERD_RUNTIME_MISSING)


@frozen
class _Pod:
    kind: RepairKind
    title: str
    selector: str

    @property
    def deletion(self) -> Argv:
        only_here = "--field-selector=spec.nodeName=NODE"
        return ("kubectl", "delete", "pods", "--all-namespaces", f"--selector={self.selector}", only_here)


_VALIDATOR = _Pod(kinds.RESTART_VALIDATOR, "the GPU Operator's validator", "app=nvidia-operator-validator")
_PLUGIN = _Pod(kinds.RESTART_DEVICE_PLUGIN, "the device plugin", "app=nvidia-device-plugin-daemonset")
_TOOLKIT = _Pod(kinds.RESTART_TOOLKIT_POD, "the GPU Operator's toolkit pod", "app=nvidia-container-toolkit-daemonset")
_DRIVER = _Pod(kinds.RESTART_DRIVER_POD, "the GPU Operator's driver pod", "app.kubernetes.io/component=nvidia-driver")


def takes_over(case: Case) -> bool:
    """Return whether a pod's restart is the repair for all that is wanted."""
    if case.installing or not case.wanted:
        return False
    curable = _curable(case) if case.unattended else set(checks.POD_FAULTS)
    return case.wanted <= curable


def without_pod_faults(case: Case) -> Case:
    """Return the case for the repairs on the host. They come first, since a pod's fault often follows from theirs."""
    left = case.wanted.intersection(checks.POD_FAULTS)
    case.notes.extend(f"Left until after this repair: {case.report[name].summary}." for name in sorted(left))
    # A reboot starts the driver container anew, and a reset may be all that its Fabric Manager lacks.
    if _operator(case).runs_driver and case.wants(*checks.GPU_FAULTS, checks.NOUVEAU_BOUND):
        left |= _OF_THE_DRIVER_POD
    return replace(case, wanted=case.wanted - left)


def steps(case: Case) -> list[Step]:
    """Return the restart of the first pod that may help and has not been tried."""
    candidates, error = _candidates(case)
    verdict = case.report[next(name for name in checks.BY_NAME if case.wants(name))]
    found = f"Found: {verdict.summary}."
    if not candidates or not _a_restart_may_help(case, error):
        advice = operator.advice(error) if error and verdict.name not in checks.POD_FAULTS else verdict.fix
        raise RefusedError(f"Restarting a pod would not help. {found} {advice}")
    tried = {name for attempt in case.survey.attempts if attempt.this_boot for name in attempt.tried}
    pod = next((each for each in candidates if each.kind.name not in tried), None)
    if pod is None:
        raise RefusedError(
            f"A restart of {candidates[-1].title} has not helped. {found} {verdict.fix} "
            "`nvidia-gpu-remediator ack` allows another."
        )
    if objection := _objection(case, pod):
        raise RefusedError(f"{found} Do not restart {pod.title} yet, since {objection}.")
    if not case.unattended:
        raise RefusedError(f"{found} {verdict.fix} {_by_hand(case, pod)}")

    awaited = case.wanted
    seconds = _SECONDS
    if pod is _DRIVER:  # The device plugin stays paused until this repair has ended.
        awaited, seconds = awaited - set(checks.POD_FAULTS), case.options.driver_pod_seconds
    action = RestartPod(pod.deletion, tuple(sorted(awaited)), seconds)
    return [Step(f"Have the controller restart {pod.title}, and wait for the checks to pass", action, pod.kind.name)]


def _curable(case: Case) -> set[str]:
    names, found = set(checks.POD_FAULTS), _operator(case)
    if found.runs_driver:
        names |= _OF_THE_DRIVER_POD
    if found.runs_toolkit and _only_lacks_the_handler(case):
        names.add(checks.CONTAINERD_RUNTIME_MISSING)
    return names


def _only_lacks_the_handler(case: Case) -> bool:
    """The toolkit pod restarts containerd, which would not come back on a config that it refuses."""
    containerd = maybe(case.facts.containerd)
    config = maybe(containerd.config) if containerd else None
    return config is not None and not config.refused


def _candidates(case: Case) -> tuple[tuple[_Pod, ...], LoggedError | None]:
    """Return the pods whose restart may help, the mildest first, and the logged error that explains the fault."""
    progress = maybe(_operator(case).progress)
    stuck = progress if progress and progress.state == "stuck" else None
    stage, error = (stuck.stage, stuck.error) if stuck else (None, None)
    if case.wants(*_OF_THE_DRIVER_POD):
        return (_DRIVER,), error if stage == "driver" else None
    if case.wants(checks.CONTAINERD_RUNTIME_MISSING):
        return (_TOOLKIT,), error if stage == "toolkit" else None
    if case.fails(checks.DEVICE_PLUGIN_UNREGISTERED):
        plugin = known(case.facts.device_plugin)
        return (_PLUGIN,), plugin.error if plugin else None
    if stage == "driver":
        return _for_the_driver_stage(case, error), error
    if stage == "toolkit" and _operator(case).runs_toolkit:
        has_failed_itself = error is not None and error.container == TOOLKIT_CONTAINER
        return ((_TOOLKIT,) if has_failed_itself else (_VALIDATOR, _TOOLKIT)), error
    return (_VALIDATOR,), error


def _for_the_driver_stage(case: Case, error: LoggedError | None) -> tuple[_Pod, ...]:
    """The validator is restarted only once the driver that it waits for is there."""
    is_loaded = case.report[checks.DRIVER_NOT_LOADED].status == "pass"
    if not _operator(case).runs_driver:
        return (_VALIDATOR,) if is_loaded else ()
    has_failed_itself = error is not None and not error.pod.startswith("nvidia-operator-validator")
    is_ready = is_loaded and owned_driver.in_driver_container(case.facts) and not has_failed_itself
    return (_VALIDATOR,) if is_ready else (_DRIVER,)


def _a_restart_may_help(case: Case, error: LoggedError | None) -> bool:
    if error is None or not error.cause:
        return True
    if error.cause == pod_causes.NO_LIBRARY:  # Its container may be older than the runtime that brings the library.
        return bool(case.facts.operator) or device_plugin.default_runtime(case.facts).startswith("nvidia")
    return error.cause in pod_causes.PASSING


def _objection(case: Case, pod: _Pod) -> str:
    """Return why the pod must not be restarted now, or ""."""
    needed = (*_GPU_CHECKS, *_BELOW_THE_PLUGIN) if pod in (_PLUGIN, _VALIDATOR) else _GPU_CHECKS
    if name := next(filter(case.fails, needed), ""):
        return f"{name} fails ({case.report[name].summary})"
    doubt = _doubt_about_a_gpu(case) if pod is _PLUGIN else ""
    return doubt and f"it would offer every GPU, and {doubt}"


def _doubt_about_a_gpu(case: Case) -> str:
    """A check of the GPU's health may be skipped, where this GPU has no such part. The others must pass."""
    for name in (*_GPU_CHECKS, *_FOR_A_PERSON):
        verdict = case.report[name]
        unproved = name in _GPU_CHECKS and (verdict.status == "skip" or verdict.warning)
        if unproved or verdict.status in ("fail", "unknown"):
            return f"{name} has not passed ({verdict.summary})"
    if case.unattended and case.facts.gpu_states is None:
        return "nvidia-smi could not be asked whether they work"
    return ""


def _by_hand(case: Case, pod: _Pod) -> str:
    if not case.facts.operator:  # A plugin from elsewhere has other labels.
        return "A node cannot restart a pod, so that is left to you."
    first = {_DRIVER: "drain the node, then ", _TOOLKIT: "cordon the node, then "}.get(pod, "")
    return f"To restart {pod.title}, {first}run `{shlex.join(pod.deletion)}` with this node's name."


def _operator(case: Case) -> Operator:
    return maybe(case.facts.operator) or Operator()
