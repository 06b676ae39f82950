"""Making the driver on disk whole, at the version that is installed, by the smallest means that can."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from exporter.checks import catalogue as checks
from exporter.checks import commands, safety
from exporter.checks.driver import is_installed
from exporter.host import hardware, versions
from exporter.host.facts import Kernel, Package, known, maybe
from remediator.errors import RefusedError
from remediator.plan import packages
from remediator.plan.actions import Execute
from remediator.plan.case import Case
from remediator.plan.model import Step, part_of
from remediator.plan.nvidia import fresh_driver, local_driver, modules
from remediator.plan.packages import Want

_MODULE_PACKAGE = re.compile(r"dkms|kmod|kmp")
_BRANCH_IN_NAME = re.compile(r"(?<=-)[0-9]{3}(?=-|$)")
_OLD_MODULE = r"(?!.*container).*nvidia.*"


@dataclass(frozen=True)
class OnDisk:
    steps: list[Step] = field(default_factory=list)
    fresh: bool = False  # another driver than before, or the first
    next_boot_mended: bool = False
    only_next_kernel: bool = False  # the running kernel cannot get a module, but the next has one


def on_disk(case: Case) -> OnDisk:
    facts = case.facts
    now = case.wants(*checks.DRIVER_FAULTS)
    replacing = (case.wants(*checks.WRONG_DRIVER) and not _only_awaits_loading(case)) or local_driver.is_missing(case)
    if not (now or replacing or case.wants(checks.NEXT_BOOT_WITHOUT_DRIVER)):
        return OnDisk()
    if owner := known(facts.owners).driver:
        raise RefusedError(f"The driver belongs to {owner}, and is left alone. Look at that owner's log.")
    if replacing or not is_installed(facts) or (case.installing and now and _only_remains(case)):
        steps = [*fresh_driver.steps(case, replacing=is_installed(facts))]
        if not known(facts.loaded):
            steps += modules.blacklist_nouveau(case)
        return OnDisk(part_of("driver_install", steps), fresh=True, next_boot_mended=True)

    running, following = known(facts.kernel), maybe(facts.next_kernel)
    kernels = [running] if now else []
    # A reinstall can take the next kernel's module with it, and a mismatch usually extends to it.
    if following and (case.wants(checks.NEXT_BOOT_WITHOUT_DRIVER) or (now and modules.buildable(facts))):
        kernels = list({kernel.release: kernel for kernel in (*kernels, following)}.values())
    unfit = [kernel for kernel in kernels if safety.misfit(facts, kernel)]
    if not case.wants(checks.NEXT_BOOT_WITHOUT_DRIVER) and running not in unfit:
        unfit = []
    prebuilt = not modules.buildable(facts) and not _module_packages(case, running)
    if unfit == [running] and prebuilt and _next_kernel_serves(case):
        return OnDisk(part_of("driver_install", _mend(case, [], libraries=now)), only_next_kernel=True)
    for kernel in kernels:
        if kernel not in unfit and (reason := safety.rejection(facts, kernel)):
            raise RefusedError(f"{reason}. {commands.SIGN_MODULE}")
    steps = _mend(case, unfit, libraries=now)
    steps += [
        Step(f"Index the modules of kernel {kernel.release}", Execute(("depmod", kernel.release), 300))
        for kernel in kernels
        if kernel.module and not kernel.module.indexed and kernel not in unfit
    ]
    repair = "driver_install" if case.wants(checks.DRIVER_FILES_MISSING) and known(facts.loaded) else "driver_build"
    mended = following in unfit or case.wants(checks.NEXT_BOOT_WITHOUT_DRIVER)
    return OnDisk(part_of(repair, steps), next_boot_mended=mended)


def _only_awaits_loading(case: Case) -> bool:
    """Whether the right driver is installed already, and only the loaded one is wrong."""
    facts, running = case.facts, known(case.facts.kernel)
    if not known(facts.loaded) or running.module is None or safety.misfit(facts, running):
        return False
    version, flavour, pci = safety.driver_version(facts), running.module.flavour, known(facts.pci)
    fits = not any(hardware.unmet_need(gpu.device, version, flavour) for gpu in pci.gpus + pci.retired)
    return fits and versions.satisfies(version, facts.expected.driver) and not known(facts.libraries).missing


def _only_remains(case: Case) -> bool:
    """Whether there are traces of a driver, but nothing that could bring it back."""
    libraries = known(case.facts.libraries)
    owned = [package for package in commands.driver_packages(case.facts) if not _MODULE_PACKAGE.search(package.name)]
    return bool(libraries.missing) and not owned and not libraries.runfile


def _next_kernel_serves(case: Case) -> bool:
    following = maybe(case.facts.next_kernel)
    return bool(following and following.release != known(case.facts.kernel).release) and (
        case.report[checks.NEXT_BOOT_WITHOUT_DRIVER].status == "pass"
    )


def _mend(case: Case, unfit: list[Kernel], *, libraries: bool) -> list[Step]:
    facts = case.facts
    version, found = safety.driver_version(facts), known(facts.libraries)
    dkms = modules.buildable(facts)
    damaged: list[Package] = []
    if libraries and (found.missing or any(library.version not in ("", version) for library in found.found)):
        damaged = [package for package in commands.driver_packages(facts) if not _MODULE_PACKAGE.search(package.name)]
        if not damaged:
            raise _no_package(case, "The driver's libraries are damaged")
    for kernel in unfit if not dkms else ():
        owners = _module_packages(case, kernel)
        if not owners:
            raise _no_package(case, safety.misfit(facts, kernel), kernel)
        damaged += [package for package in owners if package not in damaged]
    builds = bool(dkms) or any("dkms" in package.name for package in damaged)
    if unfit and builds:
        modules.refuse_unsigned(case)
    headers = [want for kernel in unfit for want in modules.headers(case, kernel)] if builds else []
    installs = [
        *(packages.install(case, "the kernel's headers", headers) if headers else ()),
        *part_of("driver_install" if libraries else "", _reinstall(case, damaged, version)),
    ]
    steps = [packages.refresh(case), *packages.downloads_first(installs)] if installs else []
    if any(step.repair for step in steps):
        steps = part_of("driver_install", steps)
    return steps + [modules.build(kernel, dkms.name if dkms else "nvidia", version) for kernel in unfit if builds]


def _module_packages(case: Case, kernel: Kernel) -> list[Package]:
    """The installed packages whose reinstall would give this kernel a module."""
    prebuilt = re.compile(rf"linux-(modules|objects)-nvidia-.*-{re.escape(kernel.release)}")
    present = packages.installed(case).values()
    own = [package for package in commands.driver_packages(case.facts) if _MODULE_PACKAGE.search(package.name)]
    if kernel.release != known(case.facts.kernel).release:
        own = [package for package in own if "dkms" in package.name]
    version = safety.driver_version(case.facts)
    branch = version.partition(".")[0]
    current = kernel.module is None or maybe(kernel.module.version) in (None, version)
    return own or [p for p in present if current and prebuilt.fullmatch(p.name) and f"-{branch}-" in p.name]


def _reinstall(case: Case, damaged: list[Package], version: str) -> Iterator[Step]:
    """Each package as it is. One that an unfinished upgrade left behind is brought to the libraries' version."""
    behind = [p for p in damaged if not p.version.startswith(version) and not p.name.startswith("linux-")]
    if same := [package for package in damaged if package not in behind]:
        yield from packages.reinstall(case, f"driver {version}", same)
    names = dict.fromkeys(_BRANCH_IN_NAME.sub(version.partition(".")[0], package.name) for package in behind)
    if names:
        renamed = not all(package.name in names for package in behind)
        wants = [Want(name, version) for name in names]
        yield from packages.install(case, f"the rest of driver {version}", wants, _OLD_MODULE if renamed else "")


def _no_package(case: Case, problem: str, kernel: Kernel | None = None) -> RefusedError:
    facts = case.facts
    advice = commands.prebuilt_module(facts, kernel) if kernel else "Run `nvidia-gpu-remediator install`."
    if known(facts.libraries).runfile:
        return RefusedError(f"{problem[0].upper()}{problem[1:]}, and the driver came from a .run file. Run it again.")
    return RefusedError(f"{problem[0].upper()}{problem[1:]}, and no installed package can mend that. {advice}")
