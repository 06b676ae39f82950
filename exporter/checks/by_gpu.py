"""Joins the host's verdicts with the GPUs' own readings, so that the two halves of the status page agree.

The serving process never asks the driver for a check. It has the readings, though, and they show the same signs.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from exporter.checks.catalogue import BY_NAME, PCIE_LINK_DEGRADED
from exporter.checks.gpu_health import ONLY_WARN
from exporter.checks.report import Report
from exporter.checks.verdict import Verdict
from exporter.gpu import health
from exporter.gpu.readings import Gpu, bus_id

FIND_THE_FIX = "nvidia-gpu-exporter doctor"  # only it asks the driver, and so only it can advise a repair


class Trouble(NamedTuple):
    check: str
    words: str
    serious: bool


def troubles(gpus: Sequence[Gpu], report: Report | None) -> list[list[Trouble]]:
    """Return, for each GPU in turn, what its readings and the host's checks hold against it."""
    found = []
    for gpu, findings in zip(gpus, _faults(gpus, report), strict=True):
        signs = [(health.BY_NAME[finding.sign], finding.words) for finding in findings]
        own = [Trouble(sign.check, words, sign.serious) for sign, words in signs]
        shown = {trouble.check for trouble in own}
        for verdict in report.verdicts if report else ():
            if verdict.name not in shown and gpu.pci_bus_id in map(bus_id, verdict.gpus):
                serious = verdict.status == "fail" and BY_NAME[verdict.name].severity == "critical"
                own.append(Trouble(verdict.name, verdict.summary, serious))
        found.append(own)
    return found


def with_readings(report: Report, gpus: Sequence[Gpu]) -> Report:
    """Return the report in which no check passes, or is skipped, against what the readings show."""
    against: dict[str, list[tuple[str, str]]] = {}  # by check: the sign, and the evidence
    for gpu, findings in zip(gpus, _faults(gpus, report), strict=True):
        for sign, words in findings:
            evidence = f"GPU {gpu.pci_bus_id or gpu.uuid}: {words}"
            against.setdefault(health.BY_NAME[sign].check, []).append((sign, evidence))

    def corrected(verdict: Verdict) -> Verdict:
        is_switched_off = report.facts and verdict.name in report.facts.expected.disabled_checks
        if verdict.name not in against or verdict.status == "fail" or is_switched_off:
            return verdict
        signs, evidence = zip(*against[verdict.name], strict=True)
        only_warns = ONLY_WARN.issuperset(signs)
        return Verdict(
            "pass" if only_warns else "fail",
            evidence[0],
            FIND_THE_FIX,
            evidence,
            warning=only_warns,
            name=verdict.name,
        )

    return replace(report, verdicts=tuple(map(corrected, report.verdicts)))


def _faults(gpus: Sequence[Gpu], report: Report | None) -> list[list[health.Finding]]:
    """Only the host's check knows how each slot is wired, so its pass overrules a link that looks narrow."""
    overruled = PCIE_LINK_DEGRADED if report and report[PCIE_LINK_DEGRADED].status == "pass" else None
    return [[each for each in own if health.BY_NAME[each.sign].check != overruled] for own in health.faults(gpus)]
