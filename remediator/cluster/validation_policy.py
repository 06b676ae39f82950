"""What a node must pass before it returns to service: the chart's `remediator.policy.validation`."""

import re
from dataclasses import dataclass
from datetime import timedelta

from exporter.config_file import Section
from remediator.gputest.stages import LONGEST_SECONDS, QUICK_SECONDS

_OBJECT_NAME = re.compile(r"([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?)?")


@dataclass(frozen=True)
class ValidationPolicy:
    gpu_test_seconds: int = 0  # 0 for no test
    pod_template: str = ""  # the name of a PodTemplate in the controller's namespace; "" for no pod
    pod_timeout: timedelta = timedelta(minutes=30)


def load(file: Section) -> ValidationPolicy:
    """Read the section of the policy file. Raises ConfigError, which names the wrong key."""
    section = file.section("validation", ("gpuTest", "pod"))
    test = section.section("gpuTest", ("enabled", "duration"))
    pod = section.section("pod", ("template", "timeout", "spec", "labels", "annotations"))
    seconds = test.duration("duration", QUICK_SECONDS)
    if not 1 <= seconds <= LONGEST_SECONDS:
        raise test.error("duration", "must be from 1s to 24h")
    timeout = pod.duration("timeout", ValidationPolicy.pod_timeout.total_seconds())
    if timeout < 1:
        raise pod.error("timeout", "must be at least 1s, since every wait has a deadline")
    if not _OBJECT_NAME.fullmatch(template := pod.get("template", "")):
        raise pod.error("template", "expected the name of a PodTemplate")
    if pod.get("spec", {}) and not template:  # The chart makes a PodTemplate of the last three keys, and names it.
        raise pod.error("template", "is missing, so the pod would never run")
    return ValidationPolicy(int(seconds) if test.get("enabled", False) else 0, template, timedelta(seconds=timeout))
