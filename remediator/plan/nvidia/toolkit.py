"""The container toolkit, and what it keeps on the node: the CDI spec and the links under /dev/char."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace

from exporter.host import versions
from exporter.host.facts import Cdi, CdiSpec, known, maybe
from exporter.host.packages import toolkit_packages
from remediator.errors import RefusedError
from remediator.plan import packages
from remediator.plan.actions import TOOLKIT, Choose, Execute, Generate, Remove, Write
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.packages import Want, repositories

REFRESH_UNIT = "nvidia-cdi-refresh.service"
_PACKAGES = (
    "nvidia-container-toolkit",
    "nvidia-container-toolkit-base",
    "libnvidia-container-tools",
    "libnvidia-container1",
)
_STATIC_SPEC = "/etc/cdi/nvidia.yaml"
_SOCKET = "/run/nvidia-persistenced/socket"
_RULE = "/etc/udev/rules.d/71-nvidia-dev-char.rules"
_MAKE_LINKS = ("system", "create-dev-char-symlinks", "--create-all")


def install(case: Case) -> list[Step]:
    if not _needs_packages(case):
        return []
    present, expected = toolkit_packages(known(case.facts.packages)), case.facts.expected.toolkit
    if case.wants("toolkit_not_expected") or not present:
        steps = [*repositories.toolkit(case), packages.refresh(case)]
        if not expected:
            return [*steps, *packages.install(case, "the container toolkit", [Want(_PACKAGES[0])])]
        tool, names = packages.manager(case), [package.name for package in present] or _PACKAGES
        choose = Choose((*tool.offers, names[0]), tool.name, names[0], TOOLKIT, expected)
        wants = [Want(name, TOOLKIT) for name in names]
        return [*steps, Step(f"Find toolkit {expected}", choose), *packages.install(case, "the toolkit", wants)]
    newest = max((package.version for package in present), key=versions.sort_key)
    installs = []
    if case.wants("toolkit_missing") or _binary_gone(case):
        installs += packages.reinstall(case, f"toolkit {newest}", [p for p in present if p.version == newest])
    if wants := [Want(package.name, newest) for package in present if package.version != newest]:
        installs += packages.install(case, f"the rest of toolkit {newest}", wants)
    if not any(package.name in _PACKAGES[:2] for package in present):  # only its libraries
        installs += packages.install(case, f"toolkit {newest}", [Want(name, newest) for name in _PACKAGES[:2]])
    return [packages.refresh(case), *packages.downloads_first(installs)]


def is_ours(case: Case) -> bool:
    owners = maybe(case.facts.owners)
    return bool(owners and not owners.toolkit and not owners.driver)


def dev_char_links(case: Case, *, if_needed: bool = False) -> Iterator[Step]:
    ctk = known(case.facts.toolkit).ctk or "/usr/bin/nvidia-ctk"
    check, unless = ("dev_char_links_missing", ", if any is missing") if if_needed else ("", "")
    if _RULE not in case.survey.files:
        rule = f'ACTION=="add", DEVPATH=="/bus/pci/drivers/nvidia", RUN+="{" ".join((ctk, *_MAKE_LINKS))}"\n'
        yield Step(f"Add a udev rule that keeps the links in /dev/char{unless}", Write(_RULE, rule), only_if=check)
    yield Step(f"Create the links in /dev/char{unless}", Execute(("nvidia-ctk", *_MAKE_LINKS)), only_if=check)


def cdi(case: Case, *, if_needed: bool = False) -> Iterator[Step]:
    found = known(case.facts.cdi)
    effective = [spec for spec in found.specs if spec.effective]
    if not if_needed and effective and all(spec.missing_paths == (_SOCKET,) for spec in effective):
        start = Execute(("systemctl", "start", "nvidia-persistenced.service"), optional=True)
        yield Step("Start nvidia-persistenced, whose socket the CDI spec names", start)
        if_needed = not found.conflicts and len(found.specs) == 1
    target = _target(case, found)
    generate = Generate(("nvidia-ctk", "cdi", "generate", f"--output={target}"), target)
    summary = f"{'Regenerate' if effective else 'Generate'} the CDI spec {target}"
    if found.refresh_service:
        generate = replace(generate, argv=("systemctl", "restart", REFRESH_UNIT))
        summary += ", through nvidia-cdi-refresh"
    elif not known(case.facts.toolkit).ctk:
        if not _needs_packages(case):
            raise RefusedError(
                "The CDI spec is made by nvidia-ctk, which is not there. Run `nvidia-gpu-remediator install`."
            )
        summary += ", or have nvidia-cdi-refresh do it if the toolkit brings that"
    others = [spec for spec in found.specs if _same(spec.path) != _same(target) and not _is_supplement(found, spec)]
    if if_needed and not others:
        yield Step(f"{summary}, if it no longer matches", generate, only_if="cdi_stale")
        return
    if not found.refresh_service and _same(target).startswith("/run/"):
        case.notes.append(f"{target} is lost at a reboot, unless whatever wrote it runs again then.")
    yield Step(summary, generate)
    for spec in others:
        yield Step(f"Remove the second spec, {spec.path}", Remove(spec.path))


def _needs_packages(case: Case) -> bool:
    if case.wants("toolkit_missing", "toolkit_version_mismatch", "toolkit_not_expected") or _binary_gone(case):
        return True
    if not case.installing or known(case.facts.owners).toolkit:
        return False
    # One that the package manager does not know, as the GPU Operator unpacks it, can vanish with its owner.
    return not (known(case.facts.toolkit).ctk and toolkit_packages(known(case.facts.packages)))


def _binary_gone(case: Case) -> bool:
    return case.wants("containerd_runtime_missing") and not known(case.facts.toolkit).runtime


def _target(case: Case, found: Cdi) -> str:
    if found.refresh_service:
        return case.survey.owned_spec
    paths = [spec.path for spec in found.specs if spec.effective and not _is_supplement(found, spec)]
    first = [path for path in paths if posixpath.dirname(path) == posixpath.dirname(paths[0])]
    return next((path for path in first if path.endswith("/nvidia.yaml")), first[0] if first else _STATIC_SPEC)


def _is_supplement(found: Cdi, spec: CdiSpec) -> bool:
    """Someone's own devices, under names that a generated spec never has."""
    generated = [name for name in spec.devices if name == "all" or name[:1].isdigit() or name[:4] in ("GPU-", "MIG-")]
    return bool(spec.devices) and not generated and spec.path not in found.conflicts and len(found.specs) > 1


def _same(path: str) -> str:
    return path.removeprefix("/var")
