"""The result of a test, as JSON and as text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from exporter.checks.verdict import counted
from exporter.host.kernel.ledger import printable
from remediator.gputest.stages import STAGES
from remediator.gputest.witnesses import Gpu

Level = Literal["fault", "unknown", "skipped", "warning"]
Result = Literal["passed", "fault", "unknown", "skipped"]

_GRAVEST_FIRST: tuple[Result, ...] = ("fault", "unknown", "skipped")
_SPEEDS = [name for name, stage in STAGES.items() if stage.unit]
_WORDS = {"passed": "passed", "fault": "FAULT", "unknown": "could not tell", "skipped": "skipped"}


class Finding(NamedTuple):
    level: Level
    stage: str  # a key of STAGES, "ecc" or "xid"
    message: str


@dataclass(frozen=True)
class GpuResult:
    gpu: Gpu
    findings: tuple[Finding, ...] = ()
    speeds: Mapping[str, float] = field(default_factory=dict)  # by stage, in bytes or operations per second
    tested_bytes: int = 0
    total_bytes: int = 0

    @property
    def result(self) -> Result:
        levels = {finding.level for finding in self.findings}
        return next((result for result in _GRAVEST_FIRST if result in levels), "passed")

    def as_json(self) -> dict[str, Any]:
        return {
            "index": self.gpu.index,
            "pci": self.gpu.address,
            "uuid": self.gpu.uuid,
            "serial": self.gpu.serial,
            "name": self.gpu.name,
            "result": self.result,
            "findings": [finding._asdict() for finding in self.findings],
            "memory_tested_bytes": self.tested_bytes,
            "memory_total_bytes": self.total_bytes,
            "speeds": {name: round(speed) for name, speed in self.speeds.items()},
        }


@dataclass(frozen=True)
class Report:
    gpus: tuple[GpuResult, ...] = ()
    notes: tuple[str, ...] = ()
    problem: str = ""  # why the test could not run at all
    seconds: float = 0

    def addresses(self, result: Result) -> list[str]:
        return [each.gpu.address for each in self.gpus if each.result == result]

    @property
    def result(self) -> Result:
        if self.addresses("fault"):
            return "fault"
        return "passed" if self.addresses("passed") and not self.addresses("unknown") else "unknown"

    @property
    def summary(self) -> str:
        if self.problem:
            return f"No GPU was tested, since {printable(self.problem).rstrip('.')}."
        if faulty := self.addresses("fault"):
            return f"The test found a fault on {', '.join(faulty)}."
        if doubtful := self.addresses("unknown"):
            return f"The test could not tell for {len(doubtful)} of {counted(len(self.gpus), 'GPU')}."
        if not (passed := self.addresses("passed")):
            return "No GPU was tested."
        skipped = len(self.gpus) - len(passed)
        rest = f", and {skipped} {'was' if skipped == 1 else 'were'} skipped" if skipped else ""
        return f"{counted(len(passed), 'GPU')} passed{rest}."

    def as_json(self) -> dict[str, Any]:
        return {
            "version": 1,
            "result": self.result,
            "summary": self.summary,
            "seconds": round(self.seconds, 1),
            "gpus": [each.as_json() for each in self.gpus],
            "notes": list(self.notes),
        }

    def findings(self) -> Iterator[tuple[Level, str]]:
        for each in self.gpus:
            serial = f" (serial {each.gpu.serial})" if each.gpu.serial and each.result == "fault" else ""
            for finding in each.findings:
                yield finding.level, printable(f"{each.gpu.address}{serial}: {finding.message}")

    def log(self) -> list[str]:
        """Return the whole result as plain lines, the most important first, since a reader may cut it short."""
        findings = sorted(self.findings(), key=lambda finding: get_args(Level).index(finding[0]))
        return [self.summary, *(f"- {text}" for _, text in findings), *map(printable, self.notes), *self.table()]

    def table(self) -> list[str]:
        if not self.gpus:
            return []
        rows = [
            ["GPU", "PCI", "MODEL", "TESTED", *(name.upper() for name in _SPEEDS), "RESULT"],
            ["", "", "", "GiB", *(STAGES[name].unit for name in _SPEEDS), ""],
            *map(_row, self.gpus),
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def speed_text(stage: str, speed: float) -> str:
    value = speed / STAGES[stage].scale
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _row(each: GpuResult) -> list[str]:
    has_warning = each.result == "passed" and each.findings
    return [
        "-" if each.gpu.index is None else str(each.gpu.index),
        printable(each.gpu.address),
        printable(each.gpu.name.removeprefix("NVIDIA ")) or "-",
        f"{each.tested_bytes / 2**30:.1f}" if each.tested_bytes else "-",
        *(speed_text(name, each.speeds[name]) if name in each.speeds else "-" for name in _SPEEDS),
        "passed, with a warning" if has_warning else _WORDS[each.result],
    ]
