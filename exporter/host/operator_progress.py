"""Finds the stage that the GPU Operator has reached on this node, and whether it is stuck there.

Its validator writes a file for each stage in turn, and removes them all when it stops. The first that is missing names
the stage. A pod that waits for an earlier one logs errors as a matter of course, so those count only after a while.
"""

import re
import time

from exporter.frozen import frozen
from exporter.host import pod_causes, pod_logs, system
from exporter.host.facts.owners import LoggedError, Progress, Stage
from exporter.host.owners import DRIVER_POD, TOOLKIT_POD, VALIDATIONS, VALIDATOR_POD, driver_is_mounted
from exporter.host.pod_logs import Cause, Log
from exporter.host.root import Root

TOOLKIT_CONTAINER = "nvidia-container-toolkit-ctr"

_RETRY_SECONDS = 300  # without progress, before a logged error counts
_SILENT_SECONDS = 1800  # without progress, before no error is needed
_CRASH_LOOP = 3  # restarts
_OTHER_PODS = re.compile(r"nvidia-(?:cuda-validator|device-plugin)-")
_DRIVER, _MANAGER = "nvidia-driver-ctr", "k8s-driver-manager"
_DONE = r"Done, now waiting for signal|^Waiting for signal|Test PASSED|Registered device plugin"
_CLEANING_UP = re.compile(r"(?:Stopping|Unloading|Unmounting) NVIDIA|Caught signal")
_WAITING = re.compile(r"retrying after|^error running command")


@frozen
class _Stage:
    name: Stage
    files: tuple[str, ...]  # any of them ends the stage
    containers: tuple[str, ...]  # those whose logs may explain it, the most telling first
    causes: tuple[Cause, ...]


_STAGES = (
    _Stage(
        "driver",
        ("driver-ready", "host-driver-ready"),
        (_DRIVER, "openshift-driver-toolkit-ctr", _MANAGER, "driver-validation"),
        pod_causes.DRIVER,
    ),
    _Stage("toolkit", ("toolkit-ready",), (TOOLKIT_CONTAINER, "toolkit-validation"), pod_causes.TOOLKIT),
    _Stage("cuda", ("cuda-ready",), ("cuda-validation",), pod_causes.CUDA),
    _Stage("plugin", ("plugin-ready",), ("nvidia-device-plugin", "plugin-validation"), pod_causes.PLUGIN),
)


def read(root: Root) -> Progress:
    """Return how far the Operator has got."""
    patterns = (DRIVER_POD, TOOLKIT_POD, VALIDATOR_POD, _OTHER_PODS)
    pods = [pod for pod in pod_logs.pods(root) if any(pattern.match(pod.name) for pattern in patterns)]
    logs = pod_logs.logs(root, pods, system.uptime(root))
    if failure := _driver_failure(root, logs):  # the files stay when the driver pod fails after the validation
        return Progress("stuck", "driver", failure)
    if _is_installing_driver(root, logs):
        return Progress("working", "driver")

    stage = next((each for each in _STAGES if not root.first(*(f"{VALIDATIONS}/{file}" for file in each.files))), None)
    validator = [log for log in logs if VALIDATOR_POD.match(log.pod.name)]
    has_finished = bool(validator) and validator[0].container == "nvidia-operator-validator"
    if stage is None or (stage.name == "plugin" and has_finished):  # without a plugin, that stage is left out
        return Progress("ready")

    error = _error(root, logs, stage)
    has_validator = any(VALIDATOR_POD.match(pod.name) for pod in pods)
    if not error and not has_validator:
        return Progress("unseen", stage.name)
    patience = _RETRY_SECONDS if error and error.cause else _SILENT_SECONDS
    if _seconds_without_progress(root, logs) < patience:
        return Progress("working", stage.name)
    return Progress("stuck", stage.name, error)


def _driver_failure(root: Root, logs: list[Log]) -> LoggedError | None:
    """Return why the driver pod has given up. While it tries again, only its previous run shows that."""
    runs = _driver_runs(logs)
    if not runs or _is_done(root, runs[0]):
        return None
    is_validated = root.exists(f"{VALIDATIONS}/driver-ready")
    for log in runs:
        error = _fatal_error(root, log, is_latest=log is runs[0])
        if error and (error.cause or not is_validated):
            return error
    return None


def _fatal_error(root: Root, log: Log, *, is_latest: bool) -> LoggedError | None:
    """Return the error that ended a run. One that is still going may get over an error."""
    lines = pod_logs.tail(root, log)
    if not is_latest or (lines and _CLEANING_UP.match(lines[-1])):
        return _logged(root, log, pod_causes.DRIVER)
    in_crash_loop = log.restarts >= _CRASH_LOOP  # or the node has rebooted as often
    if log.container == _MANAGER:  # in an ordinary upgrade it finds the driver in use, evicts pods and tries again
        return _logged(root, log, pod_causes.DRIVER) if in_crash_loop else None
    error = pod_logs.error(log, lines[-pod_logs.LAST_WORDS :], pod_causes.DRIVER)
    if error and error.cause:
        return error
    return pod_logs.error(log, lines[-1:], ()) if in_crash_loop else None


def _is_installing_driver(root: Root, logs: list[Log]) -> bool:
    runs = _driver_runs(logs)
    if not runs or _is_done(root, runs[0]) or runs[0].age > _SILENT_SECONDS:
        return False
    if not root.exists(f"{VALIDATIONS}/driver-ready"):
        keeps_failing = _logged(root, runs[0], pod_causes.DRIVER) and _validations_age(root) > _SILENT_SECONDS
        return not keeps_failing
    if runs[0].container == _DRIVER and driver_is_mounted(root):  # its last line may have been rotated away
        return False
    return runs[0].age < _validations_age(root)


def _driver_runs(logs: list[Log]) -> list[Log]:
    """Return the latest two runs of the container that the newest driver pod has got to."""
    found = [log for log in logs if log.container in (_DRIVER, _MANAGER)]
    return [log for log in found if (log.pod, log.container) == (found[0].pod, found[0].container)][:2]


def _error(root: Root, logs: list[Log], stage: _Stage) -> LoggedError | None:
    """Return a known cause from any of the stage's containers, or else the most telling one's last error."""
    errors = []
    for container in stage.containers:
        latest: dict[str, Log] = {}
        for log in logs:
            if log.container == container:
                latest.setdefault(log.pod.name, log)
        if container == _MANAGER and not set(latest.values()) & set(_driver_runs(logs)):
            continue  # it has made way for the driver container
        errors += [error for log in latest.values() if (error := _logged(root, log, stage.causes))]
    return min(errors, key=lambda error: not error.cause, default=None)


def _logged(root: Root, log: Log, causes: tuple[Cause, ...]) -> LoggedError | None:
    lines = pod_logs.after_last(_DONE, pod_logs.tail(root, log))
    telling = [line for line in lines if not _CLEANING_UP.match(line) and not _WAITING.search(line)]
    return pod_logs.error(log, telling, causes)


def _is_done(root: Root, log: Log) -> bool:
    return re.search(_DONE, "\n".join(pod_logs.tail(root, log)), re.M) is not None


def _seconds_without_progress(root: Root, logs: list[Log]) -> float:
    finished = [log.age for log in logs if log.container in (_DRIVER, TOOLKIT_CONTAINER) and _is_done(root, log)]
    return min([_validations_age(root), *finished])


def _validations_age(root: Root) -> float:
    """Return the seconds since a stage was last passed, or since the validator started over."""
    paths = root.glob(f"{VALIDATIONS}/[!.]*-ready") or [VALIDATIONS]
    ages = [time.time() - status.st_mtime for path in paths if (status := root.stat(path))]
    return min([system.uptime(root), *ages])
