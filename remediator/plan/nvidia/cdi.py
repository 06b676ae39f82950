"""Generates the CDI spec, and removes any second spec that would outrank it or conflict with it."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from exporter.checks import catalogue as checks
from exporter.checks import commands
from exporter.checks.podman import STATIC_SPEC, needs_spec_without_groups
from exporter.checks.toolkit import release
from exporter.host import cdi_refresh, paths, system
from exporter.host.facts import Cdi, CdiSpec, known, maybe
from exporter.host.facts.toolkit import is_volatile
from remediator.errors import RefusedError
from remediator.plan.actions import Execute, Generate, Remove, Write
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia import toolkit, toolkit_config

REFRESH_UNIT = cdi_refresh.UNIT
_CREATE_NODES = ("nvidia-ctk", "system", "create-device-nodes", "--control-devices")
_PERSISTENCED_SOCKET = "/run/nvidia-persistenced/socket"


class _Option(NamedTuple):
    """An option of `nvidia-ctk cdi generate` that takes a list, and the variable that gives it to the service."""

    flag: str
    variable: str


_NAMES = _Option("--device-name-strategy", "NVIDIA_CTK_CDI_GENERATE_DEVICE_NAME_STRATEGIES")
_STRATEGIES = {
    "type-index": re.compile(r"gpu[0-9]+|mig[0-9]+:[0-9]+"),
    "index": re.compile(r"[0-9]+(:[0-9]+)?"),
    "uuid": re.compile(r"(GPU|MIG)-.+"),
}
_SEVERAL_STRATEGIES = (1, 15)  # an older toolkit takes one
_FEATURES = _Option("--feature-flag", "NVIDIA_CTK_CDI_GENERATE_FEATURE_FLAGS")
_NO_GIDS = "no-additional-gids-for-device-nodes"  # toolkit 1.19 brought both the field and this flag


def steps(case: Case, *, if_needed: bool = False, for_old_runtime: bool = False) -> Iterator[Step]:
    """Yield the steps that leave one fresh spec in force.

    With `if_needed`, the spec is generated only if it is stale by the time that the step's turn comes. With
    `for_old_runtime`, it has no additionalGids, the one field of a generated spec that needs a cdiVersion above 0.5.0.
    """
    found = known(case.facts.cdi)
    effective = [spec for spec in found.specs if spec.effective]
    lacks_only_the_socket = bool(effective) and all(spec.missing_paths == (_PERSISTENCED_SOCKET,) for spec in effective)
    if not if_needed:
        toolkit_config.refuse_if_generation_would_fail(case)
        yield from _restore_uvm(case, effective)
        if lacks_only_the_socket and not for_old_runtime:
            start = Execute(("systemctl", "start", "nvidia-persistenced.service"), optional=True)
            yield Step("Start nvidia-persistenced, whose socket the CDI spec names", start)
            if_needed = not found.conflicts and len(found.specs) == 1

    replaced = [spec for spec in found.specs if not _is_supplement(found, spec)]
    options = _options(case, replaced, for_old_runtime=for_old_runtime)
    target = _target(case, found, replaced)
    summary = f"{'Regenerate' if effective else 'Generate'} the CDI spec {target}"
    if _through_refresh(case, found):
        generate = Generate(("systemctl", "restart", REFRESH_UNIT), target)
        summary += ", through nvidia-cdi-refresh"
        yield from _configure_refresh(case, options)
    else:
        flags = [f"{option.flag}={value}" for option, values in options.items() for value in values]
        generate = Generate((*commands.generate_cdi(target), *flags), target, direct=bool(flags or found.refresh))
        if not known(case.facts.toolkit).ctk:
            if not toolkit.needs_packages(case):
                raise RefusedError(
                    "The CDI spec is made by nvidia-ctk, which is not there. Run `nvidia-gpu-remediator install`."
                )
            summary += ", or have nvidia-cdi-refresh do it if the toolkit brings that"

    others = [spec for spec in replaced if _real(spec.path) != _real(target)]
    if if_needed and not others:
        yield Step(f"{summary}, if it no longer matches", generate, only_if=checks.CDI_STALE)
        return
    case.notes.extend(_notes(case, found, replaced, target))
    yield Step(summary, generate)
    for spec in others:
        yield Step(f"Remove the second spec, {spec.path}", Remove(spec.path))


def _restore_uvm(case: Case, effective: list[CdiSpec]) -> Iterator[Step]:
    """Bring /dev/nvidia-uvm back first. nvidia-ctk would leave it out of the spec, and CUDA would fail."""
    was_there = any("/dev/nvidia-uvm" in spec.missing_paths for spec in effective)
    is_unloaded = bool(maybe(case.facts.loaded)) and not known(case.facts.toolkit).uvm_registered
    if was_there or is_unloaded:
        optional = not was_there  # some virtual GPUs have no unified memory
        yield Step("Load nvidia-uvm, which CUDA needs", Execute(toolkit.LOAD_UVM, optional=optional))
        yield Step("Create its device nodes", Execute(_CREATE_NODES, optional=optional))


def _through_refresh(case: Case, found: Cdi) -> bool:
    """Return whether nvidia-cdi-refresh is to write the spec. It is not asked again once it has failed to."""
    has_failed = any(attempt.this_boot and "cdi" in attempt.tried for attempt in case.survey.attempts)
    return found.refresh_service and not has_failed


def _options(case: Case, replaced: list[CdiSpec], *, for_old_runtime: bool) -> dict[_Option, tuple[str, ...]]:
    """Return the options that keep the devices' names, and that keep the spec readable."""
    options: dict[_Option, tuple[str, ...]] = {}
    names = [name for spec in replaced for name in spec.devices]
    used = [strategy for strategy, pattern in _STRATEGIES.items() if any(map(pattern.fullmatch, names))]
    version = release(case.facts)
    if version and version < _SEVERAL_STRATEGIES:
        if used and used[0] != "index":
            options[_NAMES] = (used[0],)
    elif "type-index" in used:  # the other two are the default
        options[_NAMES] = tuple(_STRATEGIES)
    if for_old_runtime or (replaced and needs_spec_without_groups(case.facts)):
        options[_FEATURES] = (_NO_GIDS,)
    return options


def _notes(case: Case, found: Cdi, replaced: list[CdiSpec], target: str) -> Iterator[str]:
    if own := [name for spec in replaced for name in spec.devices if not _is_generated(name)]:
        yield f"A generated spec has no device named {', '.join(own[:5])}. Copy what you need from the backup."
    if _through_refresh(case, found):
        return
    if found.refresh:
        reason = found.refresh.idle_because or "has failed"
        yield f"nvidia-cdi-refresh {reason}, so the spec goes to {target}, which a reboot keeps."
    elif is_volatile(target):
        yield f"{target} is lost at a reboot, unless whatever wrote it runs again then."


def _configure_refresh(case: Case, options: Mapping[_Option, tuple[str, ...]]) -> Iterator[Step]:
    """Add the options to the settings of nvidia-cdi-refresh, or its next run would undo them."""
    if not options:
        return
    before = text = known(case.survey.files.get(paths.CDI_REFRESH_SETTINGS, ""))
    for option, values in options.items():
        present = [value for value in system.assignments(text).get(option.variable, "").split(",") if value]
        if set(values) <= set(present):
            continue
        if text and not text.endswith("\n"):
            text += "\n"
        text += f"{option.variable}={','.join(dict.fromkeys([*present, *values]))}\n"  # the last line counts
    if text != before:
        wanted = " ".join(f"{option.flag}={','.join(values)}" for option, values in options.items())
        yield Step(f"Have nvidia-cdi-refresh use {wanted}", Write(paths.CDI_REFRESH_SETTINGS, text))


def _target(case: Case, found: Cdi, replaced: list[CdiSpec]) -> str:
    """Return the file to generate. It is one that a reboot keeps, unless something else writes it at each boot."""
    if _through_refresh(case, found):
        return case.survey.owned_spec
    candidates = [spec.path for spec in replaced if not is_volatile(spec.path)]
    if not candidates and not found.refresh:
        candidates = [spec.path for spec in replaced]
    if not candidates:
        return STATIC_SPEC
    usual = f"{posixpath.dirname(candidates[0])}/nvidia.yaml"
    return usual if usual in candidates else candidates[0]


def _is_supplement(found: Cdi, spec: CdiSpec) -> bool:
    """Return whether the spec holds someone's own devices, under names that a generated spec never has."""
    if not spec.devices or spec.path in found.conflicts or len(found.specs) == 1:
        return False
    return not any(map(_is_generated, spec.devices))


def _is_generated(name: str) -> bool:
    return name == "all" or any(pattern.fullmatch(name) for pattern in _STRATEGIES.values())


def _real(path: str) -> str:
    """Return the path with /var/run written as /run, which it links to."""
    return path.removeprefix("/var")
