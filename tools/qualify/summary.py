"""A report's document on one screen, and what in it counts as a failure."""

import statistics
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from exporter.checks.report import plain
from tools.qualify import report
from tools.qualify.report import Document
from tools.qualify.samples import Comparison, Samples, compare

_MOST_LINES = 20
_SLOWEST = 5


def render(document: Document) -> tuple[str, bool]:
    """Return the text, and whether everything passed."""
    nvml, smi = (Samples(**document["backends"][name]) for name in ("nvml", "exec"))
    comparison = compare(nvml, smi)
    active = document["active_test"]
    failures = {
        "A step gave no result": document["errors"],
        "The nvml backend had problems": nvml.problems,
        "The exec backend had problems": smi.problems,
        "The backends differ": [_difference(*each) for each in comparison.differences.items()],
        "The recording does not replay": report.replay_differences(document),
        "Checks failed": [name for name, status in document["doctor"].items() if status == "fail"],
        "The active test did not pass": [active["summary"]] if active and active["result"] != "passed" else [],
    }
    lines = [_row(*row) for row in _findings(document, nvml, smi, comparison)]
    for heading, details in failures.items():
        if details:
            lines += ["", f"FAIL  {heading}:", *(f"      {plain(line)}" for line in _shortened(details))]
    passed = not any(failures.values())
    return "\n".join([*lines, "", "Passed." if passed else "Failed.", ""]), passed


def _findings(document: Document, nvml: Samples, smi: Samples, comparison: Comparison) -> Iterator[tuple[str, str]]:
    gpus = (smi.gpus | nvml.gpus).values()
    models = Counter(f"{gpu['gpu_info.name'][0]} (driver {gpu['gpu_info.driver_version'][0]})" for gpu in gpus)
    yield "GPUs", ", ".join(f"{number} x {model}" for model, number in models.items()) or "none answers"
    yield "Compared", f"{comparison.compared} values, in {len(nvml.seconds)} rounds"
    yield "Only nvml has", ", ".join(comparison.only_nvml) or "nothing"
    yield "Only exec has", ", ".join(comparison.only_exec) or "nothing"
    for name, samples in (("nvml", nvml), ("exec", smi)):
        first, *later = samples.seconds
        usual = f", then {statistics.median(later) * 1000:.1f} ms" if later else ""
        yield f"Reading, {name}", f"{first * 1000:.0f} ms at first{usual}"
    for kind in ("calls", "fields"):
        slowest: dict[str, float] = {}
        for timings in document["timings"].values():
            for name, timing in timings[kind].items():
                slowest[name] = max(slowest.get(name, 0), timing["median_ms"])
        names = sorted(slowest, key=slowest.__getitem__, reverse=True)[:_SLOWEST]
        yield f"Slowest {kind}", ", ".join(f"{name} {slowest[name]:.2f} ms" for name in names) or "none was timed"
    statuses = Counter(document["doctor"].values())
    yield "doctor", f"{statuses['fail']} failed, {statuses['unknown']} unknown, {statuses['pass']} passed"
    yield "Active test", document["active_test"]["summary"] if document["active_test"] else "not run"


def _row(label: str, text: str) -> str:
    return textwrap.fill(plain(text, limit=None), 120, initial_indent=f"{label:<16}", subsequent_indent=" " * 16)


def _difference(field: str, readings: Sequence[str]) -> str:
    others = f", and {len(readings) - 1} more of this field" if len(readings) > 1 else ""
    return f"{field}: {readings[0]}{others}"


def _shortened(lines: Sequence[str]) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], *([f"and {rest} more"] if rest > 0 else [])]
