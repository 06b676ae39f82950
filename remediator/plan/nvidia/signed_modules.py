"""Plans the installation of Ubuntu's prebuilt modules, which are signed with a key that Secure Boot trusts.

A series, such as linux-modules-nvidia-580-server-open, has one package for each kernel. That package is built for one
driver version and depends on it, and only the package index tells which, so the executor checks it before any change.
The series also has a metapackage for each kernel metapackage, which brings the module along with every later kernel.
"""

import re
from collections.abc import Sequence

from exporter.checks import safety
from exporter.host.facts import Kernel, Package, known, maybe
from remediator.plan import packages
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia import modules
from remediator.plan.packages import Want, apt

_SYSTEMS = ("ubuntu",)
_PREFIX = "linux-modules-nvidia-"
_LIBRARIES = re.compile(r"libnvidia-compute-(?P<branch>\d+)(?P<server>-server)?")
_DKMS = re.compile(r"nvidia-dkms-\d+(-server)?(-open)?")
# The DKMS package, and the metapackages that depend on it. Left in place, those would bring it back.
_NEEDS_DKMS = r"nvidia-(dkms|driver|headless)-\d+(-server)?(-open)?"


def series(case: Case) -> str:
    """Return the series that fits the installed driver, or "" if that did not come from Ubuntu's packages."""
    line = _line(case)
    return _PREFIX + line + _flavour_suffix(case, line) if line else ""


def in_use(case: Case) -> bool:
    """Return whether the node gets its module from such packages, and not from DKMS."""
    return any(name.startswith(_PREFIX) for name in packages.installed(case)) and not dkms_packages(case)


def installed_for(case: Case, kernel: Kernel) -> list[Package]:
    """Return the installed packages that hold this kernel's module for the driver's branch."""
    branch = safety.driver_version(case.facts).partition(".")[0]
    pattern = re.compile(rf"linux-(modules|objects)-nvidia-{branch}-(.*-)?{re.escape(kernel.release)}")
    return [package for name, package in packages.installed(case).items() if pattern.fullmatch(name)]


def dkms_packages(case: Case) -> list[str]:
    """Return the packages that must go for a signed module to load, since modprobe prefers the one that DKMS built."""
    present = packages.installed(case)
    if not any(map(_DKMS.fullmatch, present)):
        return []
    return [name for name in present if re.fullmatch(_NEEDS_DKMS, name)]


def can_replace_dkms(case: Case) -> bool:
    return bool(series(case) and dkms_packages(case))


def wants(case: Case, prefix: str, kernels: Sequence[Kernel], version: str) -> list[Want]:
    """Return a series' package for each kernel, and its metapackages.

    A metapackage is optional, because the one on offer depends on the newest kernel, which the node may not have.
    """
    found = [Want(f"{prefix}-{kernel.release}", for_driver=version) for kernel in kernels]
    # The kernel behind linux-image-virtual is the generic one.
    followed = dict.fromkeys(re.sub("^virtual", "generic", name) for name in apt.kernel_series(case))
    for name in (f"{prefix}-{kernel_series}" for kernel_series in followed):
        if name not in packages.installed(case):
            found.append(Want(name, optional=True, for_driver=version))
    return found


def add(case: Case, kernels: Sequence[Kernel]) -> list[Step]:
    """Return the steps that give these kernels the signed module of the installed driver."""
    if not kernels:
        return []
    version = safety.driver_version(case.facts)
    return packages.install(case, f"the signed module of driver {version}", wants(case, series(case), kernels, version))


def replace_dkms(case: Case) -> list[Step]:
    """Return the steps that swap the driver's DKMS package for signed modules of the same version."""
    version, line, leaving = safety.driver_version(case.facts), _line(case), dkms_packages(case)
    # These take over from the metapackages that go, so that `apt autoremove` leaves the driver alone.
    keepers = [f"nvidia-headless-no-dkms-{line}{_flavour_suffix(case, line)}", f"nvidia-utils-{line}"]
    needed = [*wants(case, series(case), modules.kernels(case), version), *(Want(name, version) for name in keepers)]
    case.notes.append(
        f"Secure Boot rejects what DKMS builds here, so signed modules replace {', '.join(leaving)}. "
        "`apt autoremove` may then offer to remove the driver's graphics and video libraries."
    )
    return packages.install(case, f"the signed module of driver {version}", needed, _NEEDS_DKMS, removing=leaving)


def _line(case: Case) -> str:
    """Return the part of Ubuntu's package names that tells the installed driver, such as 580-server."""
    if known(case.facts.system).id not in _SYSTEMS or known(case.facts.libraries).runfile:
        return ""
    branch = safety.driver_version(case.facts).partition(".")[0]
    for name in packages.installed(case):
        match = _LIBRARIES.fullmatch(name)
        if match and match["branch"] == branch:
            return branch + (match["server"] or "")
    return ""


def _flavour_suffix(case: Case, line: str) -> str:
    """Return "-open" if the driver's packages are those of the open module. Without any, its module tells."""
    flavoured = re.compile(
        rf"(?:nvidia-(?:dkms|driver|kernel-source|headless-no-dkms)|linux-modules-nvidia)-{line}(-open)?(-(?!server).+)?"
    )
    suffixes = {match[1] or "" for name in packages.installed(case) if (match := flavoured.fullmatch(name))}
    if len(suffixes) == 1:
        return suffixes.pop()
    module = maybe(case.facts.loaded) or known(case.facts.kernel).module
    return "-open" if module and module.flavour == "open" else ""
