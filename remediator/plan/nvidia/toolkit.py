"""Installs the container toolkit, and creates the links under /dev/char."""

from collections.abc import Iterator

from exporter.checks import catalogue as checks
from exporter.checks import commands
from exporter.host import paths, versions
from exporter.host.facts import known, maybe
from exporter.host.packages import toolkit_packages
from remediator.plan import packages
from remediator.plan.actions import TOOLKIT, Choose, Execute, Write
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.packages import Want, repositories

_PACKAGES = (
    "nvidia-container-toolkit",
    "nvidia-container-toolkit-base",
    "libnvidia-container-tools",
    "libnvidia-container1",
)


def install(case: Case) -> list[Step]:
    if not needs_packages(case):
        return []
    present, expected = toolkit_packages(known(case.facts.packages)), case.facts.expected.toolkit
    if case.wants(checks.TOOLKIT_NOT_EXPECTED) or not present:
        steps = [*repositories.toolkit(case), packages.refresh(case)]
        if not expected:
            return [*steps, *packages.install(case, "the container toolkit", [Want(_PACKAGES[0])])]
        tool, names = packages.manager(case), [package.name for package in present] or _PACKAGES
        choose = Choose((*tool.offers, names[0]), tool.name, names[0], TOOLKIT, expected)
        wants = [Want(name, TOOLKIT) for name in names]
        return [*steps, Step(f"Find toolkit {expected}", choose), *packages.install(case, "the toolkit", wants)]
    newest = max((package.version for package in present), key=versions.sort_key)
    installs = []
    if case.wants(checks.TOOLKIT_MISSING) or _binary_gone(case):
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
    """With `if_needed`, the steps run only if a link is missing by the time that their turn comes."""
    check, condition = "", ""
    if if_needed:
        check, condition = checks.DEV_CHAR_LINKS_MISSING, ", if any is missing"
    if paths.DEV_CHAR_RULE not in case.survey.files:
        ctk = known(case.facts.toolkit).ctk or "/usr/bin/nvidia-ctk"
        command = " ".join((ctk, *commands.CREATE_DEV_CHAR_LINKS[1:]))
        rule = Write(paths.DEV_CHAR_RULE, f'ACTION=="add", DEVPATH=="/bus/pci/drivers/nvidia", RUN+="{command}"\n')
        yield Step(f"Add a udev rule that keeps the links in /dev/char{condition}", rule, only_if=check)
    yield Step(f"Create the links in /dev/char{condition}", Execute(commands.CREATE_DEV_CHAR_LINKS), only_if=check)


def needs_packages(case: Case) -> bool:
    if case.wants(*checks.TOOLKIT_FAULTS) or _binary_gone(case):
        return True
    if not case.installing or known(case.facts.owners).toolkit:
        return False
    # One that the package manager does not know, as the GPU Operator unpacks it, can vanish with its owner.
    return not (known(case.facts.toolkit).ctk and toolkit_packages(known(case.facts.packages)))


def _binary_gone(case: Case) -> bool:
    return case.wants(checks.CONTAINERD_RUNTIME_MISSING) and not known(case.facts.toolkit).runtime
