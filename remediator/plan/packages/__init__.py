"""Steps that install packages: always downloaded first, so that a dead repository leaves the node as it was."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from exporter.host.facts import Package, known, maybe
from remediator.errors import RefusedError
from remediator.plan.actions import Fetch, Install, Manage
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.packages import managers


@dataclass(frozen=True)
class Want:
    name: str
    version: str = ""  # upstream's; "" for the newest
    full_version: str = ""  # the package manager's, for one exact build


def manager(case: Case) -> managers.Manager:
    """The node's package manager, if it may be used. Every package step starts here."""
    system, packages = known(case.facts.system), known(case.facts.packages)
    if case.facts.packages_busy and (packages.broken or packages.interrupted):  # as every upgrade looks halfway
        raise RefusedError("This repair installs packages, but dpkg is at work. Try again when it has finished.")
    if packages.broken:
        names = ", ".join(f"{package.name} ({package.state})" for package in packages.broken)
        raise RefusedError(
            f"This repair installs packages, but dpkg has left some unfinished: {names}. "
            "Run `dpkg --configure -a`, or remove them, then try again."
        )
    if packages.interrupted:
        raise RefusedError("This repair installs packages, but dpkg was interrupted. Run `dpkg --configure -a` first.")
    if system.family not in managers.BY_FAMILY:
        name = system.id or "this system"
        raise RefusedError(f"This repair installs packages, and {name} has none of apt, dnf and zypper.")
    return managers.BY_FAMILY[system.family]


def installed(case: Case) -> dict[str, Package]:
    packages = maybe(case.facts.packages)
    return {package.name: package for package in (packages.installed if packages else ())}


def refresh(case: Case) -> Step:
    """An unrelated repository that is down must not stop a repair: the download that follows decides."""
    tool = manager(case)
    return Step("Refresh the package index", Manage(tool.refresh, tool.name, optional=True))


def install(case: Case, what: str, wants: Sequence[Want], may_remove: str = "") -> list[Step]:
    tool, present = manager(case), installed(case)
    for want in wants:
        package = present.get(want.name)
        if package and package.held and want.version not in ("", package.version):
            raise RefusedError(
                f"{want.name} is held at {package.version}, but {want.version} is needed. "
                f"Release it with `apt-mark unhold {want.name}`, then try again."
            )
    options = (*tool.install, *(tool.replacing if may_remove else ()))
    return _steps(tool, options, f"Install {what}", what, wants, may_remove)


def reinstall(case: Case, what: str, packages: Sequence[Package]) -> list[Step]:
    tool = manager(case)
    wants = [Want(package.name, package.version, package.full_version) for package in packages]
    steps = _steps(tool, tool.reinstall, f"Reinstall {what}", what, wants, "")
    if held := [package.name for package in packages if package.held]:
        steps.append(Step(f"Hold {', '.join(held)} again", Manage(("apt-mark", "hold", *held), tool.name)))
    return steps


def downloads_first(steps: Iterable[Step]) -> list[Step]:
    """For installs that do not depend on each other: none begins until all can be had."""
    steps = list(steps)
    return sorted(steps, key=lambda step: not isinstance(step.action, Fetch))


def _steps(
    tool: managers.Manager, command: Sequence[str], summary: str, what: str, wants: Sequence[Want], may_remove: str
) -> list[Step]:
    specs = [_spec(tool, want) for want in wants]
    packages = tuple((want.name, want.version) for want in wants)
    return [
        Step(f"Download {what}", Fetch((*command, tool.download_only, *specs), tool.name, packages, may_remove)),
        Step(summary, Install((*command, *specs), tool.name, packages)),
    ]


def _spec(tool: managers.Manager, want: Want) -> str:
    if want.full_version:
        return tool.exact.format(want.name, want.full_version)
    return tool.upstream.format(want.name, want.version) if want.version else want.name
