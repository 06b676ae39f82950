"""From what was seen to a verdict for each GPU, with no I/O.

A false fault keeps a costly node out of service. So whatever a defect in the test could cause needs a witness that the
test works: a sibling, which is a GPU of the same model, that passed the same stage.
"""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

from exporter.checks.verdict import counted
from exporter.host.kernel.ledger import Tally
from remediator.gputest import witnesses
from remediator.gputest.outcome import Outcome
from remediator.gputest.report import Finding, GpuResult, Level, Report, speed_text
from remediator.gputest.stages import STAGES
from remediator.gputest.witnesses import Gpu

Path = tuple[str, str]  # the addresses of the sender and the receiver

_SLOW = 0.9  # of the siblings' median
_SLOW_BESIDE_ONE = 0.75  # healthy GPUs of one model differ by up to 22 %, and one sibling may be a fast one
_MEMORY_XIDS = (63, 92, 94)  # the advice for a running job is mild, but the memory did fail under test
_CONTEXT_SWITCH_TIMEOUT = 109  # calls for a reset, though a program can cause it
_MAY_BE_OURS = "No GPU of this model did better, so the test itself may be at fault."


@dataclass
class Evidence:
    gpus: list[Gpu]  # as they were before the test
    stages: dict[str, dict[str, Outcome]] = field(default_factory=dict)  # by address, then by stage
    paths: dict[Path, Outcome] = field(default_factory=dict)
    untried: list[Path] = field(default_factory=list)
    after: dict[str, Gpu] | None = None  # None if nvidia-smi was not asked, or did not answer
    silence: str = ""  # why it did not answer
    xids: tuple[Tally, ...] = ()  # the new ones
    notes: list[str] = field(default_factory=list)


def report(evidence: Evidence) -> Report:
    return Report(tuple(_result(evidence, gpu) for gpu in evidence.gpus), tuple(evidence.notes))


def _result(evidence: Evidence, gpu: Gpu) -> GpuResult:
    stages = evidence.stages[gpu.address]
    start = stages["start"]
    if start.kind == "skipped":
        return GpuResult(gpu, (Finding("skipped", "start", f"Not tested, since {start.detail}."),))
    if gpu.lost:
        return GpuResult(gpu, (Finding("fault", "start", "The driver has lost this GPU."),))
    findings = (
        *_from_stages(evidence, gpu),
        *_from_paths(evidence, gpu),
        *_from_counters(evidence, gpu),
        *_from_xids(evidence, gpu),
        *_from_speeds(evidence, gpu),
    )
    tested = stages["memory"].size if "memory" in stages else 0
    if 0 < tested < start.size / 2:
        findings += (Finding("warning", "memory", f"Only {tested / start.size:.0%} of its memory could be tested."),)
    return GpuResult(gpu, findings, _speeds(evidence, gpu), tested, start.size)


def _siblings(evidence: Evidence, gpu: Gpu) -> list[Gpu]:
    return [other for other in evidence.gpus if other is not gpu and other.name == gpu.name]


def _from_stages(evidence: Evidence, gpu: Gpu) -> Iterator[Finding]:
    for name, outcome in evidence.stages[gpu.address].items():
        if outcome.failed:
            # Another model runs other machine code, so its pass proves nothing. Its failure still raises a doubt.
            others = [
                theirs
                for other in evidence.gpus
                if other is not gpu
                and (theirs := evidence.stages[other.address].get(name))
                and (theirs.failed or other.name == gpu.name)
            ]
            level = _level(outcome, others)
            doubt = f" {_MAY_BE_OURS}" if level == "unknown" and outcome.kind != "unknown" else ""
            yield Finding(level, name, f"{_capital(STAGES[name].title)}: {outcome.detail}.{doubt}")


def _level(failure: Outcome, others: list[Outcome]) -> Level:
    """Judge a failure by how the same work went elsewhere."""
    if failure.kind == "hardware":
        return "fault"
    if failure.kind == "unknown":
        return "unknown"
    if any(other.kind == "passed" for other in others):
        return "fault"
    is_shared = any(other.kind in ("wrong", "suspect") for other in others)
    # With nothing to compare with, the data that was right is the witness.
    return "fault" if failure.kind == "wrong" and not is_shared else "unknown"


def _from_paths(evidence: Evidence, gpu: Gpu) -> Iterator[Finding]:
    """Blame both ends of a broken path, unless one GPU alone has a part in all the broken ones."""
    levels = {
        path: _level(outcome, [other for key, other in evidence.paths.items() if key != path])
        for path, outcome in evidence.paths.items()
        if outcome.failed
    }
    broken = [set(path) for path, level in levels.items() if level == "fault"]
    common = set.intersection(*broken) if broken else set()
    for level in ("fault", "unknown"):
        own = [path for path in levels if levels[path] == level and gpu.address in path]
        if not own or (level == "fault" and len(common) == 1 and gpu.address not in common):
            continue
        outcome = evidence.paths[own[0]]
        text = f"The copy from {own[0][0]} to {own[0][1]}: {outcome.detail}."
        if own[1:]:
            text += f" {counted(len(own) - 1, 'more path')} of this GPU failed too."
        if level == "unknown" and outcome.kind != "unknown":
            text += " No path passed, so the cause may be the test itself, or the host's IOMMU or ACS settings."
        yield Finding(level, "peer", text)
    if untried := [path for path in evidence.untried if gpu.address in path]:
        yield Finding(
            "unknown", "peer", f"After a copy hung, {counted(len(untried), 'path')} of this GPU went untested."
        )


def _from_counters(evidence: Evidence, gpu: Gpu) -> Iterator[Finding]:
    if evidence.silence:
        yield Finding("unknown", "ecc", f"After the test, {evidence.silence}.")
    if evidence.after is None:
        return
    after = evidence.after.get(gpu.address)
    if after is None:  # one lost GPU can take the place of all the others' rows
        yield Finding("unknown", "ecc", "After the test, nvidia-smi did not list this GPU.")
    elif after.lost:
        yield Finding("fault", "ecc", "The driver lost this GPU during the test.")
    else:
        if new := witnesses.increase(gpu.uncorrected, after.uncorrected):
            yield Finding("fault", "ecc", f"It had {counted(new, 'uncorrected ECC error')} during the test.")
        if new := witnesses.increase(gpu.corrected, after.corrected):
            yield Finding("warning", "ecc", f"It had {counted(new, 'corrected ECC error')} during the test.")


def _from_xids(evidence: Evidence, gpu: Gpu) -> Iterator[Finding]:
    for xid in _xids(evidence, gpu):
        text = f"During the test, the kernel logged {xid.summary}."
        may_be_a_program = xid.action == "restart_app" or xid.code == _CONTEXT_SWITCH_TIMEOUT
        if xid.action == "ignore" and xid.code not in _MEMORY_XIDS:
            yield Finding("warning", "xid", text)
        elif xid.code in _MEMORY_XIDS or not may_be_a_program:
            yield Finding("fault", "xid", text)
        elif (evidence.after or {}).get(gpu.address, gpu).processes:
            yield Finding("unknown", "xid", f"{text} A program that has the GPU open may have caused it.")
        elif any(_is_clean(evidence, sibling) for sibling in _siblings(evidence, gpu)):
            yield Finding("fault", "xid", text)
        else:
            yield Finding("unknown", "xid", f"{text} {_MAY_BE_OURS}")


def _xids(evidence: Evidence, gpu: Gpu) -> list[Tally]:
    return [xid for xid in evidence.xids if xid.pci == gpu.address.rpartition(".")[0]]


def _is_clean(evidence: Evidence, gpu: Gpu) -> bool:
    """Return whether the GPU passed all its own stages with no Xid."""
    last = evidence.stages[gpu.address].get("host")
    return last is not None and last.kind == "passed" and not _xids(evidence, gpu)


def _speeds(evidence: Evidence, gpu: Gpu) -> dict[str, float]:
    speeds = {name: outcome.speed for name, outcome in evidence.stages[gpu.address].items() if outcome.speed}
    # A board may join only some pairs by NVLink, so the fastest path is the one to compare.
    if sent := [outcome.speed for path, outcome in evidence.paths.items() if path[0] == gpu.address and outcome.speed]:
        speeds["peer"] = max(sent)
    return speeds


def _from_speeds(evidence: Evidence, gpu: Gpu) -> Iterator[Finding]:
    alike = [_speeds(evidence, other) for other in _siblings(evidence, gpu) if other.power_limit == gpu.power_limit]
    for name, speed in _speeds(evidence, gpu).items():
        others = [speeds[name] for speeds in alike if name in speeds]
        if others and speed < (usual := statistics.median(others)) * (_SLOW if others[1:] else _SLOW_BESIDE_ONE):
            figures = f"{speed_text(name, speed)} {STAGES[name].unit}, {speed / usual:.0%} of its siblings' median"
            yield Finding("warning", name, f"{_capital(STAGES[name].title)} reached only {figures}.")


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
