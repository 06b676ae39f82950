"""Turns what is wrong with each device into one verdict. A device that cannot be read costs only itself."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from exporter.checks.verdict import Device, Verdict, passed
from exporter.frozen import frozen
from exporter.host.facts import Facts, known, maybe
from exporter.host.facts.health import Health, Logged
from exporter.host.root import UnreadableError

T = TypeVar("T")

_MOST_IN_A_SUMMARY = 3


@frozen
class Finding:
    names: tuple[str, ...]  # the device's usual name, and then its others; none for the machine as a whole
    text: str
    fix: str
    gpus: tuple[str, ...] = ()  # those that the device serves
    evidence: tuple[str, ...] = ()
    warning: bool = False
    gpus_at_fault: bool = False  # the fault is on the GPUs' own way to the host


def health(facts: Facts) -> Health:
    return known(facts.health)


def logged(facts: Facts, *kinds: str, device: str | None = None) -> list[Logged]:
    """Return the kernel's lines of these kinds, or none if the log cannot be read."""
    lines = maybe(health(facts).log) or ()
    return [line for line in lines if line.kind in kinds and device in (None, line.device)]


def serving(gpus: tuple[str, ...]) -> str:
    """Return the clause that follows a device's name."""
    return f", which serves {named(gpus)}," if gpus else ""


def named(gpus: tuple[str, ...]) -> str:
    return f"GPU{'s' if len(gpus) > 1 else ''} {' and '.join(gpus)}"


def is_ignored(facts: Facts, names: Iterable[str]) -> bool:
    return any(name.lower() in facts.expected.ignored_devices for name in names)


def conclude(
    facts: Facts, devices: Iterable[T], judge: Callable[[T], Finding | None], otherwise: str, *more: Finding | None
) -> Verdict:
    """Judge each device. Without a finding, one that could not be read makes the verdict unknown."""
    found, doubts = list(more), []
    for device in devices:
        try:
            found.append(judge(device))
        except UnreadableError as error:
            doubts.append(error)
    verdict = verdict_of(facts, found, otherwise)
    if doubts and verdict.status != "fail":
        raise doubts[0]
    return verdict


def verdict_of(facts: Facts, found: Iterable[Finding | None], otherwise: str) -> Verdict:
    findings = [finding for finding in found if finding and not is_ignored(facts, finding.names)]
    if not findings:
        return passed(otherwise)
    failures = [finding for finding in findings if not finding.warning]
    worst = failures or findings
    told, rest = worst[:_MOST_IN_A_SUMMARY], worst[_MOST_IN_A_SUMMARY:]
    summary = "; ".join(finding.text for finding in told) + (f"; and {len(rest)} more" if rest else "")
    evidence = [line for finding in told for line in finding.evidence]
    evidence += [finding.text for finding in findings if finding not in told]
    return Verdict(
        "fail" if failures else "pass",
        summary,
        fix=" ".join(dict.fromkeys(finding.fix for finding in told)),
        evidence=tuple(evidence),
        gpus=tuple(sorted({gpu for finding in failures if finding.gpus_at_fault for gpu in finding.gpus})),
        warning=not failures,
        devices=tuple(Device(finding.names[0], finding.gpus) for finding in worst if finding.names),
    )
