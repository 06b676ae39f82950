"""An Alertmanager notification, reduced to hints: a node and some checks. Nothing else of an alert is kept or used."""

import hashlib
import json
import re
from collections import Counter
from dataclasses import dataclass

from exporter.checks.catalogue import BY_NAME

_RECOVERY = ("gpu_needs_reboot", "gpu_needs_reset")

# The alerts that carry no `check` label. The agent works out which of the checks, if any, really fails.
CHECKS_BY_ALERT = {
    "NvidiaGpuFabricUnhealthy": ("fabric_not_ready",),
    "NvidiaGpuLost": ("gpu_missing", *_RECOVERY),
    "NvidiaGpuMissing": ("gpu_missing",),
    "NvidiaGpuRecoveryActionNeeded": _RECOVERY,
    "NvidiaGpuRetiredPagesPending": _RECOVERY,
    "NvidiaGpuRowRemapFailure": ("gpu_needs_replacement",),
    "NvidiaGpuRowRemapPending": ("gpu_needs_reset",),
    "NvidiaGpuUncorrectableEccErrors": _RECOVERY,
    "NvidiaGpuXidCritical": _RECOVERY,
}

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
    name, check = labels.get("alertname", ""), BY_NAME.get(labels.get("check", ""))
    checks = (check.name,) if check and check.repairer == "automatic" else CHECKS_BY_ALERT.get(name)
    if not checks:
        return "no_repair"
    digest = hashlib.sha256(json.dumps([labels, str(alert.get("startsAt"))], sort_keys=True).encode()).hexdigest()
    safe_name = name if _PLAIN_NAME.fullmatch(name) else "alert"
    return Hint(labels.get("node", ""), checks, f"{safe_name}/{digest[:12]}")
