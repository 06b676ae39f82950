"""What a check says, and the shape of a row in the catalogue."""

from collections.abc import Callable, Iterable
from typing import Literal

from exporter.frozen import frozen
from exporter.host.facts import Facts
from exporter.host.paths import Files

Status = Literal["pass", "fail", "unknown", "skip"]
Severity = Literal["critical", "warning"]
Disruption = Literal["none", "runtime_restart", "drain", "reboot"]
Repairer = Literal["automatic", "command_line", "person"]
# What a fault does to GPU work. A deferrable one breaks new work and lets running jobs carry on, so the remediator
# fences the node and waits for them. An urgent one has broken the running jobs too, so its repair does not wait.
Impact = Literal["alert_only", "deferrable", "urgent"]

DISRUPTIONS: tuple[Disruption, ...] = ("none", "runtime_restart", "drain", "reboot")  # from the least to the most


@frozen
class Device:
    """This is a NIC, a PCIe link, a DIMM, a disk or a sensor that is at fault."""

    name: str
    gpus: tuple[str, ...] = ()  # those that it serves


@frozen
class Verdict:
    status: Status
    summary: str
    fix: str = ""  # a command, or else a sentence
    evidence: tuple[str, ...] = ()
    gpus: tuple[str, ...] = ()  # PCI addresses of the GPUs at fault
    warning: bool = False  # a pass with something that a person should know
    name: str = ""  # the check's; filled in by the catalogue
    impact: Impact | None = None  # of a failure; the catalogue fills in the row's, unless the check has set its own
    devices: tuple[Device, ...] = ()

    @property
    def further_evidence(self) -> list[str]:
        """The evidence without the line that the summary ends with, for showing below that summary."""
        return [line for line in self.evidence if not f": {self.summary}".endswith(f": {line}")]


@frozen
class Condition:
    """When a check applies. `unmet` gives the reason to skip it, or ""."""

    text: str
    unmet: Callable[[Facts], str]


@frozen
class RepairKind:
    """What a step of a plan counts as. The controller's policy allows or forbids each kind by its name."""

    name: str
    disruption: Disruption
    summary: str
    needs_approval: bool = False  # in the default policy


@frozen
class Check:
    name: str
    meaning: str
    judge: Callable[[Facts], Verdict]
    applies: tuple[Condition, ...]
    alert_after: int  # seconds of failure
    severity: Severity
    repair: str
    disruption: Disruption  # the most that its repair can cost
    repairer: Repairer = "automatic"
    settles: bool = True  # a boot or a running package manager can make it fail for a while
    repairs: tuple[RepairKind, ...] = ()  # the kinds of repair that its plan may use; none if it is a person's job
    depends_on: tuple[str, ...] = ()  # its repair cannot work while one of these checks fails
    edits: tuple[Files, ...] = ()  # all that its repair may write or remove, apart from our own state
    impact: Impact = "alert_only"


def passed(summary: str) -> Verdict:
    return Verdict("pass", summary)


def skipped(summary: str) -> Verdict:
    return Verdict("skip", summary)


def failed(summary: str, fix: str, evidence: Iterable[str] = (), gpus: Iterable[str] = ()) -> Verdict:
    return Verdict("fail", summary, fix, tuple(evidence), tuple(sorted(set(gpus))))


def warned(summary: str, fix: str, evidence: Iterable[str] = ()) -> Verdict:
    return Verdict("pass", summary, fix, tuple(evidence), warning=True)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
