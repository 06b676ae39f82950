"""The status page: what is wrong with this node, on one screen. Every text from outside goes through `_tag`."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from html import escape

from exporter import __version__
from exporter.checks.by_gpu import FIND_THE_FIX, Trouble, troubles, with_readings
from exporter.checks.report import Report
from exporter.checks.verdict import Verdict
from exporter.gpu.collector import Snapshot
from exporter.gpu.readings import Gpu

_STYLE = """
:root { color-scheme: light dark; --good: #1a7f37; --bad: #cf222e; --warn: #9a6700; --dim: #656d76; --line: #d0d7de }
@media (prefers-color-scheme: dark) {
  :root { --good: #3fb950; --bad: #f85149; --warn: #d29922; --dim: #8d96a0; --line: #30363d }
}
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem; margin-bottom: 0 } h2 { font-size: 1.1rem; margin: 2rem 0 .25rem } p { margin: .25rem 0 }
.scroll { overflow-x: auto } table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .4rem .9rem .4rem 0; border-bottom: 1px solid var(--line) }
th, .dim { color: var(--dim); font-weight: normal; font-size: .85rem }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.good { color: var(--good) } .bad { color: var(--bad); font-weight: 600 } .warn { color: var(--warn); font-weight: 600 }
.banner { border: 1px solid var(--warn); border-radius: 6px; padding: .5rem .75rem; margin: 1rem 0 }
code { font-size: .85rem } summary { cursor: pointer; margin-top: .5rem }
"""
_TONES = {"fail": "bad", "unknown": "warn", "pass": "good", "skip": "dim"}
_GIB = 1 << 30


class _Html(str):
    """Text that is already escaped."""


def _tag(name: str, *children: str, css: str = "", href: str = "") -> _Html:
    attributes = "".join(f' {key}="{escape(value)}"' for key, value in (("class", css), ("href", href)) if value)
    content = "".join(child if isinstance(child, _Html) else escape(child) for child in children)
    return _Html(f"<{name}{attributes}>{content}</{name}>")


def render(snapshot: Snapshot | None, report: Report | None, telemetry_path: str, simulated: bool) -> str:
    links = (_tag("a", "Metrics", href=telemetry_path), " · ", _tag("a", "Health", href="/-/healthy"))
    body = [_tag("h1", "NVIDIA GPU exporter"), _tag("p", f"Version {__version__} · ", *links, css="dim")]
    if simulated:
        body.append(_tag("p", _tag("b", "Simulated node."), " Nothing here comes from real hardware.", css="banner"))
    if snapshot:
        body += _gpus(snapshot, report)
    if report:
        body += _host(with_readings(report, snapshot.reading.gpus if snapshot and snapshot.reading else ()))
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>NVIDIA GPU exporter</title><style>{_STYLE}</style></head>{_tag('body', *body)}</html>"
    )


def _gpus(snapshot: Snapshot, report: Report | None) -> Iterator[_Html]:
    yield _tag("h2", "GPUs")
    if not (reading := snapshot.reading):
        yield _tag("p", "The first collection has not finished yet.", css="warn")
        return
    if reading.error:
        yield _tag("p", reading.error, css="bad")
    facts = [f"{sum(not gpu.problem for gpu in reading.gpus)} of {len(reading.gpus)} up"]
    if info := next((gpu.info for gpu in reading.gpus if gpu.info), None):
        facts += [f"driver {info['driver_version']}", f"CUDA {info['cuda_version'] or 'unknown'}"]
    facts.append(f"read by the {reading.backend} backend {time.monotonic() - snapshot.finished:.0f} s ago")
    yield _tag("p", " · ".join(facts), css="dim")
    if reading.gpus:
        titles = [_tag("th", title) for title in ("#", "GPU", "Bus", "Health")]
        titles += [_tag("th", title, css="number") for title in ("Busy", "Memory", "Temperature", "Power")]
        row = partial(_gpu_row, is_complete=not reading.error)
        yield _table(_tag("tr", *titles), *map(row, reading.gpus, troubles(reading.gpus, report)))


def _gpu_row(gpu: Gpu, found: Sequence[Trouble], *, is_complete: bool) -> _Html:
    """An incomplete reading may lack the very values that would show a fault, so it calls no GPU healthy."""

    def amounts(template: str, scale: float, *headers: str) -> _Html:
        known = all(header in gpu.fields for header in headers)
        shown = template.format(*(gpu.fields[header] * scale for header in headers)) if known else "n/a"
        return _tag("td", shown, css="number" if known else "number dim")

    findings = [
        _tag(
            "div", trouble.words, " ", _tag("code", trouble.check, css="dim"), css="bad" if trouble.serious else "warn"
        )
        for trouble in found
    ]
    no_finding = _tag("span", "healthy", css="good") if is_complete else _tag("span", "no fault seen", css="dim")
    info = gpu.info or gpu.last_info
    return _tag(
        "tr",
        _tag("td", info.get("index", "")),
        _tag("td", info.get("name", ""), _tag("div", gpu.uuid, css="dim")),
        _tag("td", _tag("code", gpu.pci_bus_id)),
        _tag("td", *findings or [no_finding]),
        amounts("{:.0f} %", 100, "utilization.gpu [%]"),
        amounts("{:.1f} / {:.1f} GiB", 1 / _GIB, "memory.used [MiB]", "memory.total [MiB]"),
        amounts("{:.0f} °C", 1, "temperature.gpu"),
        amounts("{:.0f} W", 1, "power.draw [W]"),
    )


def _host(report: Report) -> Iterator[_Html]:
    yield _tag("h2", "Host checks")
    versions = [f"{component.replace('_', ' ')} {version}" for component, version in report.components.items()]
    yield _tag("p", " · ".join(versions), css="dim")
    notable = [verdict for verdict in report.verdicts if verdict.status in ("fail", "unknown") or verdict.warning]
    if notable:
        yield _table(*map(_verdict_row, sorted(notable, key=lambda verdict: verdict.status != "fail")))
    else:
        yield _tag("p", "No check fails.", css="good")
    if quiet := [verdict for verdict in report.verdicts if verdict not in notable]:
        passed = sum(verdict.status == "pass" for verdict in quiet)
        summary = _tag("summary", f"{passed} passed, {len(quiet) - passed} skipped", css="dim")
        rows = []
        for subject, verdicts in report.by_subject.items():
            if own := [verdict for verdict in verdicts if verdict in quiet]:
                rows += [_tag("tr", _tag("th", subject)), *map(_verdict_row, own)]
        yield _tag("details", summary, _table(*rows))


def _verdict_row(verdict: Verdict) -> _Html:
    details = [_tag("div", line, css="dim") for line in verdict.further_evidence]
    if verdict.fix:
        lead = "To find the fix, run: " if verdict.fix == FIND_THE_FIX else "Fix: "
        details.append(_tag("div", lead, _tag("code", verdict.fix)))
    status, tone = ("warning", "warn") if verdict.warning else (verdict.status, _TONES[verdict.status])
    cells = _tag("td", status, css=tone), _tag("td", _tag("code", verdict.name)), _tag("td", verdict.summary, *details)
    return _tag("tr", *cells)


def _table(*rows: _Html) -> _Html:
    return _tag("div", _tag("table", *rows), css="scroll")
