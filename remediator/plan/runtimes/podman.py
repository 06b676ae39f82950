"""Gives Podman a CDI spec that it reads. It has no daemon, so nothing restarts."""

import json
import posixpath
from collections.abc import Iterator
from dataclasses import replace

from exporter.checks import catalogue as checks
from exporter.checks import podman as judge
from exporter.checks.rows import kinds
from exporter.host import engine_files, paths
from exporter.host.facts import known
from exporter.host.facts.engines import Podman
from remediator.errors import RefusedError
from remediator.plan.actions import ANY_CONTENT, Generate, Write
from remediator.plan.case import OWNED_SPEC, Case
from remediator.plan.model import Step
from remediator.plan.nvidia import cdi, toolkit
from remediator.plan.runtimes import engine

_GENERATED = "0.5.0"  # the cdiVersion of a generated spec that has no additionalGids
_REFRESH_SETTING = f"NVIDIA_CTK_CDI_GENERATE_FEATURE_FLAGS={judge.WITHOUT_GROUPS}\n"


def configure(case: Case) -> Iterator[Step]:
    podman = judge.find(case.facts)
    assert podman is not None
    is_meant = case.options.runtime == "podman" or (case.installing and judge.serves_the_gpus(case.facts))
    if is_meant and not known(case.facts.cdi).specs and case.options.stage != "bake":
        yield from _after_the_first_spec(case, podman)
    elif case.wants(checks.PODMAN_CDI_UNUSABLE) or (is_meant and case.report[checks.PODMAN_CDI_UNUSABLE].warning):
        yield from _repair(case, podman)


def prepare(case: Case) -> list[Step]:
    if case.options.runtime == "podman":
        case.notes.append("Podman is not installed. Once it is, run this again to check that it reads the CDI spec.")
    return []


def _repair(case: Case, podman: Podman) -> Iterator[Step]:
    engine.refuse_if_owned(case, "The CDI spec")
    _refuse_if_too_old(podman)
    found = known(case.facts.cdi)
    if not found.specs or all(judge.too_new(podman, spec) for spec in found.specs):
        if engine.has_failed(case, checks.PODMAN_CDI_UNUSABLE, kinds.REGENERATE_CDI.name):
            raise RefusedError(f"The last repair could not make a spec that Podman {podman.version} reads. Upgrade it.")
        yield from cdi.steps(case, for_old_runtime=bool(found.specs) or judge.needs_spec_without_groups(case.facts))
    yield from _look_in(podman, found.specs[0].path if found.specs else _first_spec(case))


def _after_the_first_spec(case: Case, podman: Podman) -> Iterator[Step]:
    """`install` is about to generate a spec, perhaps with a toolkit whose version is not known yet."""
    if not toolkit.is_ours(case):
        return
    if judge.cannot_read(podman, _GENERATED):
        if case.options.runtime == "podman" or case.wants(checks.PODMAN_CDI_UNUSABLE):
            _refuse_if_too_old(podman)
        return
    yield from _look_in(podman, _first_spec(case))
    if not judge.lacks_groups_field(podman):
        return
    steps = list(cdi.steps(case, for_old_runtime=True))
    if toolkit.needs_packages(case) and paths.CDI_REFRESH_SETTINGS not in case.survey.files:
        settings = Write(paths.CDI_REFRESH_SETTINGS, _REFRESH_SETTING, ANY_CONTENT)  # the package's is all comments
        steps.insert(0, Step(f"Have nvidia-cdi-refresh leave {judge.GROUPS_FIELD} out", settings))
    for step in steps:
        if isinstance(step.action, Generate):
            # If the package brings nvidia-cdi-refresh, that service has written the spec that is in force.
            action = replace(step.action, direct=step.action.direct and not toolkit.needs_packages(case))
            step = Step(f"Generate the CDI spec again without {judge.GROUPS_FIELD}", action)
        yield replace(step, summary=f"{step.summary}, if Podman cannot read it", only_if=checks.PODMAN_CDI_UNUSABLE)


def _first_spec(case: Case) -> str:
    if known(case.facts.cdi).refresh_service:
        return case.survey.owned_spec
    return OWNED_SPEC if toolkit.needs_packages(case) else judge.STATIC_SPEC


def _refuse_if_too_old(podman: Podman) -> None:
    if judge.cannot_read(podman, _GENERATED):
        raise RefusedError(f"Podman {podman.version} reads no CDI spec that the toolkit makes. {judge.FIX_FOR_OLD}")


def _look_in(podman: Podman, spec: str) -> Iterator[Step]:
    if judge.looks_in(podman, spec):
        return
    directory = posixpath.dirname(spec)
    text = f"[engine]\ncdi_spec_dirs = {json.dumps([*known(podman.spec_directories), directory])}\n"
    yield Step(f"Have Podman look for CDI specs in {directory} too", Write(engine_files.PODMAN_DROP_IN, text))
