"""The engine's plans and runs as `status.agent` shows them: plain text, cut to the sizes that the CRD allows."""

import os
import posixpath
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from remediator.cluster import gpurepair
from remediator.execute.journal import BUNDLE, NO_BUNDLE, Run
from remediator.plan.model import Plan

_LONGEST_TEXT = 1000
_MOST_LINES = 10
_MOST_STEPS = 64


def plan(checks: tuple[str, ...], made: Plan) -> gpurepair.PlanStatus:
    return gpurepair.PlanStatus(
        checks=checks,
        findings=tuple(
            gpurepair.Finding(each.name, text(each.summary), _lines(each.evidence), each.impact or "")
            for each in made.findings
        ),
        unknown=text("; ".join(f"{each.name}: {each.summary}" for each in made.unknown)),
        refused=text(made.refused or ""),
        steps=tuple(text(step.summary) for step in made.steps[:_MOST_STEPS]),
        notes=_lines(made.notes),
        repairs=made.repairs,
        disruption=made.disruption,
        hash=made.hash if made.steps else "",
    )


def run(record: Run) -> gpurepair.RunStatus:
    steps = tuple(
        gpurepair.StepStatus(text(each.summary), each.state, text(each.detail)) for each in record.steps[:_MOST_STEPS]
    )
    match record.state:
        case "rebooting" | "succeeded" | "failed" | "cancelled" as state:
            return gpurepair.RunStatus(state, text(record.message), steps, gpu_test=record.gpu_test)
    return gpurepair.RunStatus("running", text(record.message), steps, gpu_test=record.gpu_test)


def with_evidence(
    status: gpurepair.RunStatus, values: Mapping[str, str], namespace: str, root: Path
) -> gpurepair.RunStatus:
    """Add to the message how to fetch the run's bundle, or why it has none. The agent finds the host at `root`."""
    if path := values.get(BUNDLE):
        pod = os.environ.get("POD_NAME", "HOST_POD")  # the chart sets it
        fetch = shlex.join(["kubectl", "-n", namespace, "exec", pod, "-c", "agent", "--", "cat", f"{root / path[1:]}"])
        note = f"To fetch the evidence from the node: {fetch} > {shlex.quote(posixpath.basename(path))}"
    elif NO_BUNDLE in values:
        note = f"No bundle of the evidence was saved: {values[NO_BUNDLE][:200]}."
    else:
        return status
    return replace(status, message=text(f"{status.message[: _LONGEST_TEXT - len(note) - 1]} {note}".strip()))


def text(anything: object) -> str:
    return "".join(char if char.isprintable() else " " for char in str(anything)[:_LONGEST_TEXT])


def _lines(lines: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(text, lines))[:_MOST_LINES]
