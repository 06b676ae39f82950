"""Installs the container toolkit, and creates the links under /dev/char."""

from collections.abc import Iterator

from exporter.checks import catalogue as checks
from exporter.checks import commands
from exporter.checks.rows.toolkit import INSTALL_AFTER_DRAIN
from exporter.checks.toolkit import cut_off_by_a_reload, uses_legacy_hook
from exporter.checks.verdict import counted
from exporter.host import paths, versions
from exporter.host.facts import Unknown, known, maybe
from exporter.host.packages import toolkit_packages
from remediator.errors import RefusedError
from remediator.plan import packages
from remediator.plan.actions import TOOLKIT, Choose, Execute, Write
from remediator.plan.case import Case
from remediator.plan.model import Step, part_of
from remediator.plan.packages import Want, repositories

_PACKAGES = (
    "nvidia-container-toolkit",
    "nvidia-container-toolkit-base",
    "libnvidia-container-tools",
    "libnvidia-container1",
)
_UDEV_RULE = """\
# nvidia-ctk makes no link at all until nvidia-uvm has its device number, which can differ at each load.
ACTION=="add", DEVPATH=="/bus/pci/drivers/nvidia", RUN+="/sbin/modprobe nvidia-uvm", RUN+="{command}"
ACTION=="add", SUBSYSTEM=="module", KERNEL=="nvidia*uvm", RUN+="{command}"
"""
LOAD_UVM = ("modprobe", "nvidia-uvm")


def install(case: Case) -> list[Step]:
    """Return the package steps. They count as a drain if the daemon-reload that the package runs would end jobs."""
    if not needs_packages(case):
        return []
    steps = _package_steps(case)
    if exposed := cut_off_by_a_reload(case.facts):
        case.notes.append(
            f"The toolkit's package makes systemd reload, which cuts {counted(len(exposed), 'running container')} "
            "off the GPUs that the legacy hook gave. Start them again afterwards."
        )
    elif isinstance(known(case.facts.toolkit).hooked_containers, Unknown) and uses_legacy_hook(case.facts):
        case.notes.append("The toolkit's package makes systemd reload, which can cut containers off their GPUs.")
    else:
        return steps
    return part_of(INSTALL_AFTER_DRAIN.name, steps) if case.wants(*checks.TOOLKIT_FAULTS) else steps


def _package_steps(case: Case) -> list[Step]:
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
    tools = known(case.facts.toolkit)
    if paths.DEV_CHAR_RULE not in case.survey.files or maybe(tools.old_udev_rule):
        command = " ".join((tools.ctk or "/usr/bin/nvidia-ctk", *commands.CREATE_DEV_CHAR_LINKS[1:]))
        rule = Write(paths.DEV_CHAR_RULE, _UDEV_RULE.format(command=command))
        yield Step(f"Add a udev rule that keeps the links in /dev/char{condition}", rule, only_if=check)
    elif not if_needed and not case.fails(checks.DEV_CHAR_LINKS_MISSING):
        verdict = case.report[checks.DEV_CHAR_LINKS_MISSING]
        raise RefusedError(f"No link in /dev/char can help: {verdict.summary}. {verdict.fix}")
    if not if_needed and not tools.uvm_registered:  # with `if_needed`, it has just been loaded with the driver
        yield Step("Load nvidia-uvm, without which nvidia-ctk makes no link", Execute(LOAD_UVM))
    yield Step(f"Create the links in /dev/char{condition}", Execute(commands.CREATE_DEV_CHAR_LINKS), only_if=check)


def needs_packages(case: Case) -> bool:
    if case.wants(*checks.TOOLKIT_FAULTS) or _binary_gone(case):
        return True
    if not case.installing or case.options.driver_only or known(case.facts.owners).toolkit:
        return False
    # One that the package manager does not know, as the GPU Operator unpacks it, can vanish with its owner.
    return not (known(case.facts.toolkit).ctk and toolkit_packages(known(case.facts.packages)))


def _binary_gone(case: Case) -> bool:
    if not case.wants(checks.CONTAINERD_RUNTIME_MISSING) or known(case.facts.owners).toolkit:
        return False
    return not known(case.facts.toolkit).runtime
