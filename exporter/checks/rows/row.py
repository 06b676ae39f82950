"""Builds a row of the catalogue, and holds what the rows of several subjects share."""

from collections.abc import Callable

from exporter.checks.verdict import (
    DISRUPTIONS,
    Check,
    Condition,
    Disruption,
    Impact,
    Repairer,
    RepairKind,
    Severity,
    Verdict,
)
from exporter.host import paths
from exporter.host.facts import Facts

MINUTE = 60
NO_REPAIR: tuple[RepairKind, ...] = ()

# The links in /dev/char are made before any package is installed, since a package's script can make systemd reload.
PACKAGE_FILES = (paths.REPOSITORIES, paths.UDEV_RULE)
# A driver that is loaded anew can give its devices other numbers, and Fabric Manager has to be started again.
AFTER_LOADING = (paths.UDEV_RULE, paths.CDI_SPECS, paths.IB_UMAD)


def check(
    name: str,
    meaning: str,
    judge: Callable[[Facts], Verdict],
    *,
    applies: tuple[Condition, ...],
    alert_after: int,
    severity: Severity,
    repair: str,
    repairs: tuple[RepairKind, ...],
    depends_on: tuple[str, ...] = (),
    edits: tuple[paths.Files, ...] = (),
    command_line_only: bool = False,
    settles: bool = True,
    impact: Impact = "alert_only",
) -> Check:
    """Build a row. Its disruption, and whose job the repair is, follow from `repairs`, which has no default."""
    costs: list[Disruption] = ["none", *(kind.disruption for kind in repairs)]
    disruption = max(costs, key=DISRUPTIONS.index)
    repairer: Repairer = "command_line" if command_line_only else "automatic"
    return Check(
        name=name,
        meaning=meaning,
        judge=judge,
        applies=applies,
        alert_after=alert_after,
        severity=severity,
        repair=repair,
        disruption=disruption,
        repairer=repairer if repairs else "person",
        settles=settles,
        repairs=repairs,
        depends_on=depends_on,
        edits=edits,
        impact=impact,
    )
