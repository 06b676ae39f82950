"""Plans the steps that install packages. They download first, so that a dead repository leaves the node as it was."""

from collections.abc import Iterable, Sequence

from exporter.host.facts import Package, known
from remediator.errors import RefusedError
from remediator.plan.actions import Fetch, Manage
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.packages.interface import Manager, Want, installed
from remediator.plan.packages.managers import BY_FAMILY


def manager(case: Case) -> Manager:
    """Return the node's package manager, or refuse if it may not be used. Every package step starts here."""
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
    if system.family not in BY_FAMILY:
        name = system.id or "this system"
        raise RefusedError(f"This repair installs packages, and {name} has none of apt, dnf and zypper.")
    return BY_FAMILY[system.family]


def refresh(case: Case) -> Step:
    """Return the step that refreshes the index. An unrelated repository that is down does not stop the repair."""
    tool = manager(case)
    return Step("Refresh the package index", Manage(tool.refresh, tool.name, optional=True))


def install(
    case: Case, what: str, wants: Sequence[Want], may_remove: str = "", removing: Sequence[str] = ()
) -> list[Step]:
    """Return the steps that install the required packages together, and then each optional one by itself.

    `may_remove` is a regular expression for what they may push out, and `removing` names what must go.
    """
    tool = manager(case)
    _refuse_held(case, wants)
    steps = []
    if required := [want for want in wants if not want.optional]:
        command = tool.install
        if may_remove:
            command += tool.replacing
        command += tuple(tool.remove.format(name) for name in removing)
        steps += tool.transaction(command, "Install", what, required, may_remove)
    for want in wants:
        if want.optional:
            steps += tool.transaction(tool.install, "Install", f"{want.name}, if it is on offer and fits", [want])
    return steps


def reinstall(case: Case, what: str, packages: Sequence[Package]) -> list[Step]:
    """Return the steps that install packages again, each at the exact version that it has."""
    tool = manager(case)
    wants = [Want(package.name, package.version, package.full_version) for package in packages]
    steps = tool.transaction(tool.reinstall, "Reinstall", what, wants)
    if held := [package.name for package in packages if package.held]:
        steps += tool.hold(held)
    return steps


def downloads_first(steps: Iterable[Step]) -> list[Step]:
    """Order installs that do not depend on each other, so that none begins until all are downloaded."""
    return sorted(steps, key=lambda step: not isinstance(step.action, Fetch))


def _refuse_held(case: Case, wants: Sequence[Want]) -> None:
    present = installed(case)
    for want in wants:
        package = present.get(want.name)
        if package and package.held and want.version not in ("", package.version):
            raise RefusedError(
                f"{want.name} is held at {package.version}, but {want.version} is needed. "
                f"Release it with `apt-mark unhold {want.name}`, then try again."
            )
