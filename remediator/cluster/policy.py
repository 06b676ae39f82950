"""What the controller may do, and when: the chart's `remediator.policy`, which explains each key."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from typing import Literal, cast
from zoneinfo import ZoneInfo

from pydantic.alias_generators import to_camel

from exporter.checks.catalogue import BY_NAME, REPAIR_KINDS
from exporter.config_file import Section, load_yaml
from remediator.cluster import handover_policy, validation_policy, windows
from remediator.cluster.handover_policy import HandOverPolicy
from remediator.cluster.validation_policy import ValidationPolicy
from remediator.cluster.windows import Window
from remediator.plan.model import REPAIRS

Mode = Literal["auto", "approve", "off"]
_MODES: tuple[Mode, ...] = ("auto", "approve", "off")  # from the loosest to the strictest
_DEFAULT_MODES: dict[str, Mode] = {
    name: "approve" if kind.needs_approval else "auto" for name, kind in REPAIR_KINDS.items()
}

ATTEMPT_PERIOD = timedelta(hours=24)

_KEYS = (
    *("version", "dryRun", "automatic", "repairs", "maxDisrupted", "maxInPlace", "windows", "timeZone", "attempts"),
    *("stopAfterFailures", "rebootOnlyControlPlane", "kuredDaemonSet", "drain", "timeouts", "retryAfter", "retention"),
    *("fence", "fenceOnly", "handOver", "validation"),
    "repeatOffenders",  # This one is for the agents, which get it as flags.
)


@dataclass(frozen=True)
class Drain:
    wait_for_jobs: timedelta = timedelta(hours=24)
    force: bool = False
    delete_empty_dir_data: bool = False


@dataclass(frozen=True)
class Fence:
    enabled: bool = True
    max_nodes: int = 20
    percentage: bool = True  # of the GPU nodes
    extra_checks: frozenset[str] = frozenset()

    def cap(self, gpu_nodes: int) -> int:
        return max(1, gpu_nodes * self.max_nodes // 100) if self.percentage else self.max_nodes

    def covers(self, check: str, impact: str) -> bool:
        """Return whether a node is fenced for a failure of this check that has this impact."""
        return self.enabled and (impact != "alert_only" or check in self.extra_checks)


@dataclass(frozen=True)
class Timeouts:
    agent: timedelta = timedelta(minutes=15)
    drain: timedelta = timedelta(minutes=30)
    repair: timedelta = timedelta(hours=1)
    verify: timedelta = timedelta(minutes=10)
    driver_pod: timedelta = timedelta(minutes=30)


@dataclass(frozen=True)
class Policy:
    dry_run: bool = False
    automatic: bool = False
    repairs: Mapping[str, Mode] = field(default_factory=_DEFAULT_MODES.copy)
    max_disrupted: int = 1
    percentage: bool = False  # of the GPU nodes
    max_in_place: int = 5
    windows: tuple[Window, ...] = ()
    time_zone: tzinfo = UTC
    attempts: int = 2
    stop_after_failures: int = 2
    reboot_only_control_plane: bool = False
    kured_daemon_set: str = "kured"
    drain: Drain = Drain()
    timeouts: Timeouts = Timeouts()
    retry_after: timedelta = timedelta(minutes=5)
    retention: timedelta = timedelta(days=7)
    fence: Fence = Fence()
    fence_only: bool = False
    hand_over: HandOverPolicy = field(default_factory=HandOverPolicy)
    validation: ValidationPolicy = field(default_factory=ValidationPolicy)

    def takes_up(self, check: str) -> bool:
        """Return whether an alert for this check opens a GpuRepair, either to repair the node or only to fence it."""
        row = BY_NAME.get(check)
        return row is not None and (row.repairer == "automatic" or self.fence.covers(check, row.impact))

    def mode(self, repairs: Iterable[str]) -> Mode:
        """Return the strictest mode of these repairs. One that only a newer agent knows needs approval."""
        modes: list[Mode] = [self.repairs.get(name, "approve") for name in repairs] or ["approve"]
        strictest = max(modes, key=_MODES.index)
        return "auto" if self.automatic and strictest == "approve" else strictest

    def budget(self, gpu_nodes: int) -> int:
        return max(1, gpu_nodes * self.max_disrupted // 100) if self.percentage else self.max_disrupted

    def in_window(self, now: datetime) -> bool:
        return not self.windows or any(window.contains(now.astimezone(self.time_zone)) for window in self.windows)


def load(path: Path) -> Policy:
    """Read the policy file. Raises ConfigError, which names the wrong key."""
    data = load_yaml(path)
    file, default = Section(str(path), data, _KEYS), Policy()
    if file.get("version", 0) != 1:
        raise file.error("version", "expected `version: 1`")
    raw = _lower_case(data)
    drain = file.section("drain", ("waitForJobs", "force", "deleteEmptyDirData"))
    limits = {to_camel(each.name): getattr(default.timeouts, each.name) for each in fields(Timeouts)}
    timeouts = file.section("timeouts", limits)
    max_disrupted, percentage = _share(file, "maxDisrupted", raw, "1")
    fence, fence_only = _fence(file, raw), file.get("fenceOnly", False)
    if fence_only and not fence.enabled:
        raise file.error("fenceOnly", "would do nothing, since fence.enabled is false")
    return Policy(
        dry_run=file.get("dryRun", False),
        automatic=file.get("automatic", False),
        repairs=_modes(file, str(path)),
        max_disrupted=max_disrupted,
        percentage=percentage,
        max_in_place=_count(file, "maxInPlace", default.max_in_place),
        windows=_windows(file, str(path)),
        time_zone=_zone(file),
        attempts=_count(file, "attempts", default.attempts),
        stop_after_failures=_count(file, "stopAfterFailures", default.stop_after_failures),
        reboot_only_control_plane=file.get("rebootOnlyControlPlane", False),
        kured_daemon_set=file.get("kuredDaemonSet", default.kured_daemon_set),
        drain=Drain(
            _span(drain, "waitForJobs", default.drain.wait_for_jobs),
            drain.get("force", False),
            drain.get("deleteEmptyDirData", False),
        ),
        timeouts=Timeouts(*(_deadline(timeouts, key, limit) for key, limit in limits.items())),
        retry_after=_span(file, "retryAfter", default.retry_after),
        retention=_span(file, "retention", default.retention),
        fence=fence,
        fence_only=fence_only,
        hand_over=handover_policy.load(file),
        validation=validation_policy.load(file),
    )


def _lower_case(mapping: object) -> dict[str, object]:
    return {str(key).lower(): value for key, value in cast(dict[object, object], mapping or {}).items()}


def _fence(file: Section, raw: Mapping[str, object]) -> Fence:
    section = file.section("fence", ("enabled", "maxNodes", "extraChecks"))
    max_nodes, percentage = _share(section, "maxNodes", _lower_case(raw.get("fence")), "20%")
    checks = frozenset(name.strip().lower() for name in section.texts("extraChecks"))
    if strangers := sorted(checks - BY_NAME.keys()):
        raise section.error("extraChecks", f"there is no check named {strangers[0][:60]!r}; docs/runbook.md lists them")
    return Fence(section.get("enabled", True), max_nodes, percentage, checks)


def _modes(file: Section, path: str) -> dict[str, Mode]:
    given: dict[object, object] = file.get("repairs", {})
    # YAML reads `off` as false, and `on` as true.
    spelled = {name: ("on" if mode else "off") if isinstance(mode, bool) else mode for name, mode in given.items()}
    section = Section(f"{path}: repairs", spelled, REPAIRS)
    return {name: cast(Mode, section.choice(name, _MODES, mode)) for name, mode in _DEFAULT_MODES.items()}


def _share(section: Section, key: str, raw: Mapping[str, object], default: str) -> tuple[int, bool]:
    """Read a number of nodes, and whether it is a percentage."""
    value = raw.get(key.lower())
    match = re.fullmatch(r"([1-9][0-9]{0,5})( ?%)?", default if value is None else str(value).strip())
    if not match or (match[2] and int(match[1]) > 100):
        raise section.error(key, 'expected a number from 1, or a percentage from "1%" to "100%"')
    return int(match[1]), bool(match[2])


def _count(file: Section, key: str, default: int) -> int:
    if (value := file.get(key, default)) < 1:
        raise file.error(key, "must be at least 1")
    return value


def _span(section: Section, key: str, default: timedelta) -> timedelta:
    return timedelta(seconds=section.duration(key, default.total_seconds()))


def _deadline(section: Section, key: str, default: timedelta) -> timedelta:
    if not (span := _span(section, key, default)):
        raise section.error(key, "must be more than 0, since every wait has a deadline")
    return span


def _windows(file: Section, path: str) -> tuple[Window, ...]:
    entries: list[object] = file.get("windows", [])
    found = []
    for entry in entries:
        section = Section(f"{path}: windows", entry, ("days", "start", "end"))
        days, start, end = (
            section.texts("days") or windows.DAYS,
            section.get("start", "0:00"),
            section.get("end", "0:00"),
        )
        try:
            found.append(Window(frozenset(map(windows.day, days)), windows.clock(start), windows.clock(end)))
        except ValueError as error:
            raise file.error("windows", str(error)) from None
    return tuple(found)


def _zone(file: Section) -> tzinfo:
    name = file.get("timeZone", "UTC")
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise file.error("timeZone", "expected a name from the time zone database, such as Europe/Berlin") from None
