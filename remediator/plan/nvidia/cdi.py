"""Generates the CDI spec, and removes any second spec that would outrank it or conflict with it."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from exporter.checks import catalogue as checks
from exporter.checks import commands
from exporter.host import paths, system
from exporter.host.facts import Cdi, CdiSpec, known
from remediator.errors import RefusedError
from remediator.plan.actions import Execute, Generate, Remove, Write
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia import toolkit

REFRESH_UNIT = "nvidia-cdi-refresh.service"
_STATIC_SPEC = "/etc/cdi/nvidia.yaml"
_PERSISTENCED_SOCKET = "/run/nvidia-persistenced/socket"


class _Option(NamedTuple):
    """An option of `nvidia-ctk cdi generate` that takes a list, and the variable that gives it to the service."""

    flag: str
    variable: str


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
    if lacks_only_the_socket and not if_needed and not for_old_runtime:
        start = Execute(("systemctl", "start", "nvidia-persistenced.service"), optional=True)
        yield Step("Start nvidia-persistenced, whose socket the CDI spec names", start)
        if_needed = not found.conflicts and len(found.specs) == 1

    target = _target(case, found)
    argv = commands.generate_cdi(target)
    options = {_FEATURES: (_NO_GIDS,)} if for_old_runtime else {}
    argv += tuple(f"{option.flag}={value}" for option, values in options.items() for value in values)
    verb = "Regenerate" if effective else "Generate"
    summary = f"{verb} the CDI spec {target}"
    if found.refresh_service:
        argv = ("systemctl", "restart", REFRESH_UNIT)
        summary += ", through nvidia-cdi-refresh"
        yield from _configure_refresh(case, options)
    elif not known(case.facts.toolkit).ctk:
        if not toolkit.needs_packages(case):
            raise RefusedError(
                "The CDI spec is made by nvidia-ctk, which is not there. Run `nvidia-gpu-remediator install`."
            )
        summary += ", or have nvidia-cdi-refresh do it if the toolkit brings that"

    others = [spec for spec in found.specs if _real(spec.path) != _real(target) and not _is_supplement(found, spec)]
    if if_needed and not others:
        yield Step(f"{summary}, if it no longer matches", Generate(argv, target), only_if=checks.CDI_STALE)
        return
    if not found.refresh_service and _real(target).startswith("/run/"):
        case.notes.append(f"{target} is lost at a reboot, unless whatever wrote it runs again then.")
    yield Step(summary, Generate(argv, target))
    for spec in others:
        yield Step(f"Remove the second spec, {spec.path}", Remove(spec.path))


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


def _target(case: Case, found: Cdi) -> str:
    """Return the file to generate: the refresh service's, or else the main spec of the directory that is in force."""
    if found.refresh_service:
        return case.survey.owned_spec
    in_force = [spec.path for spec in found.specs if spec.effective and not _is_supplement(found, spec)]
    if not in_force:
        return _STATIC_SPEC
    usual = f"{posixpath.dirname(in_force[0])}/nvidia.yaml"
    return usual if usual in in_force else in_force[0]


def _is_supplement(found: Cdi, spec: CdiSpec) -> bool:
    """Return whether the spec holds someone's own devices, under names that a generated spec never has."""
    if not spec.devices or spec.path in found.conflicts or len(found.specs) == 1:
        return False
    return not any(name == "all" or name[:1].isdigit() or name.startswith(("GPU-", "MIG-")) for name in spec.devices)


def _real(path: str) -> str:
    """Return the path with /var/run written as /run, which it links to."""
    return path.removeprefix("/var")
