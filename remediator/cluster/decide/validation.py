"""Decides whether a repaired node has proved itself: by the active GPU test, and by a pod of the user's own.

Only a pass gives the node back. A failure holds it as TestFailed, and anything else as NotVerified. Neither leads to a
new diagnosis, so neither can lead to another reset or reboot.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from remediator.cluster.decide.view import Context, StartValidation
from remediator.cluster.gpurepair import NOT_VERIFIED, TEST_FAILED, Attempt, Repair, Validation
from remediator.cluster.nodes import Pod, PodEnd

_TIME_AROUND_THE_TEST = timedelta(minutes=10)  # for CUDA to start, and for a hung GPU to be given up
_MOST_PODS = 3
_PAUSE_BETWEEN_PODS = timedelta(seconds=30)
_COULD_NOT_TELL = 3  # the exit status of `nvidia-gpu-remediator test`
_NOT_THE_PROGRAMS_OWN = 126  # From here up, the program could not be run, or a signal has ended it.
_SHOWN_LOG = 500
_TOO_OLD = (
    "The checks pass, but the node's agent has not run the GPU test that remediator.policy.validation requires. "
    "An agent of release 0.1.0 cannot."
)


@dataclass(frozen=True)
class Hold:
    """Why the node stays out of service."""

    reason: str
    message: str
    validation: Validation | None = None


def is_due(attempt: Attempt, earlier: Sequence[Attempt]) -> bool:
    """Return whether the node must prove itself after this attempt. That needs a node without GPU jobs.

    A mild repair that follows a failed reset is no way around the proof, since the node is still drained.
    """
    if attempt.quarantines:
        return False
    for each in reversed(earlier):
        if each.outcome == "succeeded":
            break
        if each.outcome == "failed" and each.drains:
            return True
    return attempt.drains


def with_its_test(attempt: Attempt, repair: Repair, context: Context) -> Attempt:
    """Return the attempt with the order to run the GPU test, if the policy asks for it."""
    seconds = context.policy.validation.gpu_test_seconds
    return replace(attempt, gpu_test_seconds=seconds) if is_due(attempt, repair.status.attempts) else attempt


def time_for_the_test(attempt: Attempt) -> timedelta:
    seconds = attempt.gpu_test_seconds
    return timedelta(seconds=seconds) + _TIME_AROUND_THE_TEST if seconds else timedelta()


def after_the_run(repair: Repair) -> Hold | None:
    """Return what the GPU test holds against a run that has ended. The agent's own flags may have asked for it too."""
    run = repair.report.run
    if run is None or run.state not in ("succeeded", "failed"):
        return None
    if run.gpu_test == "fault":
        return Hold(TEST_FAILED, run.message)
    if run.state == "failed" or run.gpu_test == "passed":
        return None
    if run.gpu_test:
        return Hold(NOT_VERIFIED, run.message)
    return Hold(NOT_VERIFIED, _TOO_OLD) if repair.attempt.gpu_test_seconds else None


def awaits_a_pod(repair: Repair, context: Context) -> bool:
    status = repair.status
    has_passed = status.validation is not None and status.validation.result == "passed"
    is_wanted = bool(context.policy.validation.pod_template) and is_due(repair.attempt, status.attempts[:-1])
    return is_wanted and not has_passed


def next_pod(repair: Repair, context: Context) -> Validation:
    """Return the record of the next pod. It is stored before the pod is made, so all controllers make the same one."""
    before = repair.status.validation or Validation(started=context.now)
    number = before.pods + 1
    digest = hashlib.sha256(f"{repair.uid}/{repair.status.round}/{number}".encode()).hexdigest()[:5]
    return Validation(f"{repair.name[:200].rstrip('.-')}-validate-{digest}", before.started, number)


def follow(repair: Repair, pods: Sequence[Pod] | None, context: Context) -> Validation | Hold | StartValidation | None:
    """Return what follows from the pod's state: a new record, the end of the repair, its creation, or a wait."""
    record, policy = repair.status.validation, context.policy.validation
    assert record
    started = record.started or repair.since
    pod = next((pod for pod in pods or () if (pod.namespace, pod.name) == (repair.namespace, record.pod)), None)
    is_overdue = context.overdue(started, policy.pod_timeout)
    if pod and pod.end and pod.end.succeeded:
        return replace(record, result="passed", log="")
    if pod and pod.end and pod.end.refused and record.pods < _MOST_PODS and not is_overdue:
        # A device plugin can be ready before the kubelet has heard of its GPUs, and the kubelet does not try again.
        return next_pod(repair, context) if context.now >= started + record.pods * _PAUSE_BETWEEN_PODS else None
    if pod and pod.end:
        return _failed(repair, record, pod.end)
    if is_overdue:
        state = (pod.waiting or "It was still running.") if pod else (record.log or "It could not be found.")
        message = f"did not end within remediator.policy.validation.pod.timeout. {state[:_SHOWN_LOG]}"
        return Hold(NOT_VERIFIED, _about(record, message), replace(record, log=state))
    seconds_left = int((started + policy.pod_timeout - context.now).total_seconds())
    if pod is None and pods is not None and seconds_left > 0:
        return StartValidation(repair, policy.pod_template, seconds_left)
    return None


def _failed(repair: Repair, record: Validation, end: PodEnd) -> Hold:
    is_a_verdict = end.cause == "Error" and end.code != _COULD_NOT_TELL and 0 < end.code < _NOT_THE_PROGRAMS_OWN
    how = f"exit status {end.code}" if end.cause == "Error" else end.cause
    message = f"{'failed' if is_a_verdict else 'could not tell'} ({how})."
    if end.log:
        message += f" Its log ends: {end.log[-_SHOWN_LOG:].strip()}"
    if end.container:
        message += f" See `kubectl -n {repair.namespace} logs {record.pod} -c {end.container}`."
    ended = replace(record, result="fault" if is_a_verdict else "unknown", log=end.log)
    return Hold(TEST_FAILED if is_a_verdict else NOT_VERIFIED, _about(record, message), ended)


def _about(record: Validation, message: str) -> str:
    return f"The checks pass, but the validation pod {record.pod} {message}"
