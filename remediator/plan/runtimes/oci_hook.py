"""Removes or corrects NVIDIA's OCI hook file. Podman and CRI-O notice that without a restart."""

from collections.abc import Iterator
from typing import Any

from exporter.checks import catalogue as checks
from exporter.checks import oci_hook as judge
from exporter.host.facts import known
from exporter.host.facts.engines import OciHook
from remediator.errors import RefusedError
from remediator.plan.actions import Remove, Write
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia import toolkit
from remediator.plan.runtimes import engine, json_edit

_PACKAGED = "/usr/bin/nvidia-container-runtime-hook"


def configure(case: Case) -> Iterator[Step]:
    if not case.wants(checks.OCI_HOOK_BROKEN):
        return
    engine.refuse_if_owned(case, "The OCI hook")
    hooks = known(known(case.facts.engines).hooks)
    faulty = [hook for hook in hooks if judge.problem_of(case.facts, hook)]
    if not faulty:
        verdict = case.report[checks.OCI_HOOK_BROKEN]
        raise RefusedError(f"Some containers may still rely on the OCI hook, so it is left as it is. {verdict.fix}")
    for hook in faulty:
        if _is_replaced(case):
            yield Step(f"Remove the OCI hook {hook.path}, which containers do without", Remove(hook.path))
        else:
            yield from _correct(case, hook)


def _is_replaced(case: Case) -> bool:
    return judge.has_another_way(case.facts) or case.wants(checks.PODMAN_CDI_UNUSABLE, checks.CRIO_RUNTIME_MISSING)


def _correct(case: Case, hook: OciHook) -> Iterator[Step]:
    program = known(case.facts.engines).hook_program or (_PACKAGED if toolkit.needs_packages(case) else "")
    by_hand = RefusedError(
        f"Nothing else gives containers their GPUs here, and {hook.path} {judge.problem_of(case.facts, hook)}. "
        "Remove it, and run `nvidia-gpu-remediator install` to set up CDI in its place."
    )
    if hook.invalid or not program or judge.refuses_to_run(case.facts):
        raise by_hand
    if hook.program == program:  # the toolkit brings it back
        return

    def change(document: dict[str, Any]) -> None:
        if isinstance(document["hook"], dict):
            document["hook"]["path"] = program
        else:
            document["hook"] = program

    try:
        text = json_edit.edited(known(case.survey.files.get(hook.path, "")), change)
    except (ValueError, KeyError):
        raise by_hand from None
    yield Step(f"Have the OCI hook {hook.path} run {program}", Write(hook.path, text))
