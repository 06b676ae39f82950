"""Alerts from Alertmanager's API or its webhook, reduced to hints: a node and some checks. Nothing else is used."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from exporter.checks.catalogue import BY_NAME

_RECOVERY = ("gpu_needs_reboot", "gpu_needs_reset")

# The alerts that carry no `check` label. The agent works out which of the checks, if any, really fails.
CHECKS_BY_ALERT = {
    "NvidiaGpuFabricUnhealthy": ("fabric_not_ready",),
    "NvidiaGpuLost": ("gpu_missing", *_RECOVERY),
    "NvidiaGpuMemoryBeyondRepair": ("gpu_needs_replacement",),
    "NvidiaGpuMissing": ("gpu_missing",),
    "NvidiaGpuRecoveryActionNeeded": _RECOVERY,
    "NvidiaGpuRetiredPagesPending": _RECOVERY,
    "NvidiaGpuRowRemapFailure": ("gpu_needs_replacement",),
    "NvidiaGpuRowRemapPending": ("gpu_needs_reset",),
    "NvidiaGpuUncorrectableEccErrors": _RECOVERY,
    "NvidiaGpuXidCritical": _RECOVERY,
}
# Of those, the ones that only nvidia-smi can confirm or refute. The kernel log need not show their faults.
FROM_THE_DRIVER = frozenset(CHECKS_BY_ALERT) - {"NvidiaGpuLost", "NvidiaGpuMissing", "NvidiaGpuXidCritical"}

# The per-node summaries, with the severities of the alerts that each stands for.
SUMMARIES = {"NvidiaGpuNodeUnhealthy": ("critical", "warning"), "NvidiaGpuNodeDegraded": ("warning",)}

_TRAILING_ZEROS = re.compile(r"(?:(\.\d*[1-9])0*|\.0+)(?=Z|[+-])")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_]{1,64}")


@dataclass(frozen=True)
class Hint:
    node: str
    checks: tuple[str, ...]
    key: str  # the same in repeats, and from every Alertmanager of a pair


@dataclass(frozen=True)
class Notification:
    hints: tuple[Hint, ...]
    dropped: Counter[str]  # by cause


@dataclass(frozen=True, slots=True)
class Listed:
    """A firing alert as Alertmanager's API lists it."""

    identity: str  # the same for the same labels
    name: str
    node: str
    severity: str
    silenced: bool
    hint: Hint | None


def parse(body: bytes) -> Notification:
    """Read a notification. Raises ValueError, whose message quotes nothing of the body."""
    try:
        payload = json.loads(body)
    except (ValueError, RecursionError):
        raise ValueError("the body is not JSON") from None
    if not isinstance(payload, dict) or payload.get("version") != "4" or not isinstance(payload.get("alerts"), list):
        raise ValueError('expected an Alertmanager notification: "version": "4" and a list of "alerts"')
    hints, dropped = [], Counter[str]()
    for alert in payload["alerts"]:
        hint = _hint(alert)
        if isinstance(hint, Hint):
            hints.append(hint)
        else:
            dropped[hint] += 1
    if type(truncated := payload.get("truncatedAlerts")) is int and 0 < truncated < 1 << 31:
        dropped["truncated"] = truncated
    if dropped["malformed"] and dropped["malformed"] == len(payload["alerts"]):
        raise ValueError('expected each alert to have a "status" and "labels" of text')
    return Notification(tuple(hints), dropped)


def _hint(alert: object) -> Hint | str:
    """Return an alert's hint, or the cause for dropping it. A firing group may hold resolved alerts."""
    if not isinstance(alert, dict) or alert.get("status") not in ("firing", "resolved"):
        return "malformed"
    labels = alert.get("labels")
    if not isinstance(labels, dict) or not all(isinstance(value, str) for value in labels.values()):
        return "malformed"
    if alert["status"] == "resolved":
        return "resolved"
    return _hint_of(labels, str(alert.get("startsAt"))) or "no_repair"


def _hint_of(labels: Mapping[str, str], starts_at: str) -> Hint | None:
    name, check = labels.get("alertname", ""), BY_NAME.get(labels.get("check", ""))
    checks = (check.name,) if check else CHECKS_BY_ALERT.get(name)
    if not checks:
        return None
    safe_name = name if _PLAIN_NAME.fullmatch(name) else "alert"
    return Hint(labels.get("node", ""), checks, f"{safe_name}/{_digest([labels, starts_at])[:12]}")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def parse_list(body: bytes | bytearray) -> list[Listed]:
    """Read the answer to GET /api/v2/alerts. Raises ValueError, whose message quotes nothing of the body."""
    try:
        items = json.loads(body, object_hook=_without_annotations)
    except (ValueError, RecursionError):
        raise ValueError("its answer is not JSON") from None
    if not isinstance(items, list):
        raise ValueError("its answer is not a list of alerts")
    listed = [alert for item in items if (alert := _listed(item))]
    if items and not listed:
        raise ValueError('expected each alert to have "labels" of text, "startsAt" and "status.silencedBy"')
    return listed


def _without_annotations(item: dict[str, object]) -> dict[str, object]:
    """Drop the bulk of an alert as soon as it is parsed, so that a large answer needs less memory."""
    if "startsAt" in item:
        item.pop("annotations", None)
        item.pop("generatorURL", None)
    return item


def _listed(item: object) -> Listed | None:
    match item:
        case {"labels": dict(labels), "startsAt": str(starts_at), "status": {"silencedBy": list() | None as silences}}:
            if not all(isinstance(value, str) for value in labels.values()):
                return None
            # The API pads the time's fraction with zeros and the webhook does not. An alert needs one key in both.
            hint = _hint_of(labels, _TRAILING_ZEROS.sub(r"\1", starts_at[:64]))
            name, node, severity = (labels.get(key, "") for key in ("alertname", "node", "severity"))
            return Listed(_digest(labels), name, node, severity, bool(silences), hint)
    return None


def unsilenced(listed: Iterable[Listed]) -> tuple[list[Hint], int]:
    """Return one hint for each alert that no replica has silenced, and the number that are silenced.

    A person who is shown only a node's summary silences that. So its silence holds for the alerts that it stands for.
    """
    copies: dict[str, list[Listed]] = defaultdict(list)
    covered = set()
    for alert in listed:
        copies[alert.identity].append(alert)
        if alert.silenced:
            covered |= {(alert.node, severity) for severity in SUMMARIES.get(alert.name, ())}
    hints, silenced = [], 0
    for first, *others in copies.values():
        if first.hint is None:
            continue
        if first.silenced or any(other.silenced for other in others) or (first.node, first.severity) in covered:
            silenced += 1
        else:
            hints.append(first.hint)
    return hints, silenced


def by_node(hints: Iterable[Hint]) -> list[tuple[Hint, ...]]:
    groups = defaultdict(list)
    for hint in hints:
        groups[hint.node].append(hint)
    return [tuple(group) for group in groups.values()]
