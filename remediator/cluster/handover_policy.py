"""What to write on a node that is handed over: the chart's `remediator.policy.handOver`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from exporter.config_file import Section
from remediator.cluster import names

_NAME = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"([a-z0-9]([a-z0-9.-]{{0,251}}[a-z0-9])?/)?{_NAME}")
_LABEL_VALUE = re.compile(f"({_NAME})?")
_REASON = re.compile(r"[A-Za-z][A-Za-z0-9]{0,127}")
_KUBELETS_CONDITIONS = ("Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")
_OUR_KEYS = (names.HOLD, names.TICKET, names.FENCE_TICKET, names.HANDED_OVER, names.PAUSE_LABEL, names.REMEDIATE_LABEL)


@dataclass(frozen=True)
class WantedCondition:
    type: str
    holds: bool = True
    reason: str = names.GIVEN_UP


@dataclass(frozen=True)
class HandOverPolicy:
    enabled: bool = False
    max_per_day: int = 2
    after: timedelta = timedelta(minutes=15)
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    condition: WantedCondition | None = None


def load(file: Section) -> HandOverPolicy:
    """Read the section of the policy file. Raises ConfigError, which names the wrong key."""
    section = file.section("handOver", ("enabled", "maxPerDay", "after", "labels", "annotations", "condition"))
    default = HandOverPolicy()
    if (max_per_day := section.get("maxPerDay", default.max_per_day)) < 1:
        raise section.error("maxPerDay", "must be at least 1")
    labels = _marks(section, "labels")
    for key, value in labels.items():
        if not _LABEL_VALUE.fullmatch(value):
            raise section.error("labels", f"the value of {key} may have up to 63 letters, digits, '-', '_' and '.'")
    return HandOverPolicy(
        enabled=section.get("enabled", False),
        max_per_day=max_per_day,
        after=timedelta(seconds=section.duration("after", default.after.total_seconds())),
        labels=labels,
        annotations=_marks(section, "annotations"),
        condition=_condition(section.section("condition", ("type", "status", "reason"))),
    )


def _marks(section: Section, name: str) -> dict[str, str]:
    given: dict[object, object] = section.get(name, {})
    found = {}
    for key, value in given.items():
        if not isinstance(key, str) or not _KEY.fullmatch(key):
            raise section.error(name, f"{str(key)[:60]!r} is not a key that Kubernetes accepts")
        if key in _OUR_KEYS:
            raise section.error(name, f"{key} is one of the remediator's own")
        if not isinstance(value, str):
            raise section.error(name, f"the value of {key} must be text; put it in quotes")
        found[key] = value
    return found


def _condition(section: Section) -> WantedCondition | None:
    kind = section.get("type", "").strip()
    if not kind:
        return None
    if not _KEY.fullmatch(kind):
        raise section.error("type", "expected a name such as GpuReplacementWanted")
    if kind.lower() in map(str.lower, (*_KUBELETS_CONDITIONS, names.CONDITION, names.GIVEN_UP)):
        raise section.error("type", f"{kind} is written by the kubelet or the remediator already; choose another")
    reason = section.get("reason", "").strip() or names.GIVEN_UP
    if not _REASON.fullmatch(reason):
        raise section.error("reason", "expected one word, such as GpuUnrecoverable")
    return WantedCondition(kind, section.get("status", True), reason)
