"""Restores the missing parts of a driver at the version that is installed, by the smallest means that can.

A step that installs, reinstalls or swaps one of the driver's packages counts as driver_install, whichever check led to
it. Headers, builds and depmod are left for the caller to count.
"""

import re

from exporter.checks import catalogue as checks
from exporter.checks import commands, safety
from exporter.host.facts import Kernel, Package, known, maybe
from remediator.errors import RefusedError
from remediator.plan import packages
from remediator.plan.actions import Execute
from remediator.plan.case import Case
from remediator.plan.model import Step, part_of
from remediator.plan.nvidia import modules, signed_modules
from remediator.plan.packages import Want

_MODULE_PACKAGE = re.compile(r"dkms|kmod|kmp")
_BRANCH_IN_NAME = re.compile(r"(?<=-)[0-9]{3}(?=-|$)")


def steps(case: Case, kernels: list[Kernel], unfit: list[Kernel]) -> list[Step]:
    """Return the steps that restore the libraries, and make the module of each of the `kernels` loadable.

    `unfit` are those of them whose module is missing, or is not the installed driver's.
    """
    damaged = _damaged_libraries(case)
    fit = [kernel for kernel in kernels if kernel not in unfit]
    rejections = [reason for kernel in fit if (reason := safety.rejection(case.facts, kernel))]
    if signed_modules.can_replace_dkms(case) and (rejections or (unfit and modules.would_be_rejected(case))):
        return _installing(case, [*_reinstall(case, damaged), *signed_modules.replace_dkms(case)])
    if rejections:
        raise RefusedError(f"{rejections[0]}. {commands.SIGN_MODULE}")

    module_packages, prebuilt = _module_sources(case, unfit)
    driver = [*_reinstall(case, [*damaged, *module_packages]), *signed_modules.add(case, prebuilt)]
    to_build = _kernels_to_build(case, unfit, module_packages)
    headers = [want for kernel in to_build for want in modules.headers(case, kernel)]
    if to_build:
        modules.refuse_unsigned(case)
    installs = packages.install(case, "the kernel's headers", headers) if headers else []
    return [
        *_installing(case, driver, installs),
        *(_build(case, kernel) for kernel in to_build),
        *(_index(kernel) for kernel in fit if kernel.module and not kernel.module.indexed),
    ]


def can_rebuild(case: Case, kernel: Kernel) -> bool:
    """Return whether DKMS or an installed package can give this kernel a fitting module."""
    return bool(modules.buildable(case.facts) or _module_packages(case, kernel))


def library_packages(case: Case) -> list[Package]:
    """Return the installed packages that hold the driver's libraries."""
    return [package for package in commands.driver_packages(case.facts) if not _MODULE_PACKAGE.search(package.name)]


def _installing(case: Case, driver: list[Step], headers: list[Step] | None = None) -> list[Step]:
    """Return the installs behind one refresh, with all downloads first."""
    installs = [*(headers or []), *driver]
    if not installs:
        return []
    found = [packages.refresh(case), *packages.downloads_first(installs)]
    return part_of("driver_install", found) if driver else found


def _damaged_libraries(case: Case) -> list[Package]:
    """Return the packages to reinstall because a library is missing or has another version."""
    if not case.wants(*checks.DRIVER_FAULTS):
        return []
    libraries, version = known(case.facts.libraries), safety.driver_version(case.facts)
    mixed = any(library.version not in ("", version) for library in libraries.found)
    if not libraries.missing and not mixed:
        return []
    if owners := library_packages(case):
        return owners
    raise _no_package(case, "the driver's libraries are damaged", "Run `nvidia-gpu-remediator install`.")


def _module_sources(case: Case, unfit: list[Kernel]) -> tuple[list[Package], list[Kernel]]:
    """Return the packages to reinstall and the kernels that need a signed module, where DKMS has nothing to build."""
    to_reinstall: list[Package] = []
    prebuilt: list[Kernel] = []
    if modules.buildable(case.facts):
        return to_reinstall, prebuilt
    for kernel in unfit:
        if owners := _module_packages(case, kernel):
            to_reinstall += [package for package in owners if package not in to_reinstall]
        elif signed_modules.series(case):
            prebuilt.append(kernel)
        else:
            raise _no_package(case, safety.misfit(case.facts, kernel), commands.prebuilt_module(case.facts, kernel))
    return to_reinstall, prebuilt


def _module_packages(case: Case, kernel: Kernel) -> list[Package]:
    """Return the installed packages whose reinstall would give this kernel a module."""
    found = [package for package in commands.driver_packages(case.facts) if _MODULE_PACKAGE.search(package.name)]
    if kernel.release != known(case.facts.kernel).release:  # a kmod or KMP is known to serve only the running kernel
        found = [package for package in found if _uses_dkms(package)]
    if found:
        return found
    version = safety.driver_version(case.facts)
    if kernel.module and maybe(kernel.module.version) not in (None, version):
        return []  # its signed package holds that other version
    return signed_modules.installed_for(case, kernel)


def _kernels_to_build(case: Case, unfit: list[Kernel], reinstalled: list[Package]) -> list[Kernel]:
    if modules.buildable(case.facts):
        return unfit
    if any(map(_uses_dkms, reinstalled)):  # its scripts first remove the module from every kernel
        return modules.kernels(case)
    return []


def _reinstall(case: Case, damaged: list[Package]) -> list[Step]:
    """Reinstall each package as it is, or at the libraries' version if an unfinished upgrade left it behind."""
    version = safety.driver_version(case.facts)
    behind = [package for package in damaged if _is_behind(package, version)]
    found = []
    if current := [package for package in damaged if package not in behind]:
        found += packages.reinstall(case, f"driver {version}", current)
    if behind:
        branch = version.partition(".")[0]
        names = dict.fromkeys(_BRANCH_IN_NAME.sub(branch, package.name) for package in behind)
        renamed = any(package.name not in names for package in behind)
        may_remove = modules.DRIVER_PACKAGES if renamed else ""
        wants = [Want(name, version) for name in names]
        found += packages.install(case, f"the rest of driver {version}", wants, may_remove)
    return found


def _is_behind(package: Package, version: str) -> bool:
    has_the_kernels_version = package.name.startswith("linux-")
    return not has_the_kernels_version and not package.version.startswith(version)


def _uses_dkms(package: Package) -> bool:
    return "dkms" in package.name


def _build(case: Case, kernel: Kernel) -> Step:
    source = modules.buildable(case.facts)
    return modules.build(kernel, source.name if source else "nvidia", safety.driver_version(case.facts))


def _index(kernel: Kernel) -> Step:
    return Step(f"Index the modules of kernel {kernel.release}", Execute(("depmod", kernel.release), 300))


def _no_package(case: Case, problem: str, advice: str) -> RefusedError:
    problem = problem[0].upper() + problem[1:]
    if known(case.facts.libraries).runfile:
        return RefusedError(f"{problem}, and the driver came from a .run file. Run it again, with --dkms.")
    return RefusedError(f"{problem}, and no installed package can fix that. {advice}")
