"""Decides what the driver on disk needs: nothing, its missing parts at the installed version, or another driver."""

from dataclasses import field

from exporter.checks import catalogue as checks
from exporter.checks import obstacles, safety
from exporter.checks.driver import is_installed
from exporter.frozen import frozen
from exporter.host import hardware, versions
from exporter.host.facts import Kernel, known, maybe
from remediator.errors import RefusedError
from remediator.plan.case import Case
from remediator.plan.model import Step, part_of
from remediator.plan.nvidia import fresh_driver, local_driver, modules, restore, rivals, signed_modules


@frozen
class OnDisk:
    steps: list[Step] = field(default_factory=list)
    fresh: bool = False  # another driver than before, or the first
    next_boot_mended: bool = False  # the steps give the kernel that boots next a fitting module
    only_next_kernel: bool = False  # the running kernel cannot get a module, but the next has one


def on_disk(case: Case) -> OnDisk:
    """Return the steps that put a whole and fitting driver on disk. Loading it is left to `activation`."""
    wrong_driver = _needs_another_driver(case)
    if not (wrong_driver or case.wants(*checks.DRIVER_FAULTS, checks.NEXT_BOOT_WITHOUT_DRIVER)):
        return OnDisk()
    if owner := known(case.facts.owners).driver:
        raise RefusedError(f"The driver belongs to {owner}, and is left alone. Look at that owner's log.")
    if wrong_driver or not is_installed(case.facts) or _is_beyond_repair(case):
        return _install(case)
    return _restore(case)


def _install(case: Case) -> OnDisk:
    steps = fresh_driver.steps(case, replacing=is_installed(case.facts))
    if not known(case.facts.loaded):
        steps += rivals.blacklist(case)
    return OnDisk(part_of("driver_install", steps), fresh=True, next_boot_mended=True)


def _restore(case: Case) -> OnDisk:
    facts = case.facts
    running = known(facts.kernel)
    for_next_boot = case.wants(checks.NEXT_BOOT_WITHOUT_DRIVER)
    kernels = _kernels_in_scope(case)
    unfit = [kernel for kernel in kernels if safety.misfit(facts, kernel)]
    if running not in unfit and not for_next_boot:
        unfit = []  # the next kernel alone is the business of its own check
    hopeless = {kernel: failure for kernel in unfit if (failure := _would_fail_again(case, kernel))}
    can_rebuild = restore.can_rebuild(case, running) and running not in hopeless
    if unfit == [running] and not can_rebuild and _next_kernel_serves(case):
        return OnDisk(restore.steps(case, [], []), only_next_kernel=True)
    for kernel, failure in hopeless.items():
        if kernel == running or for_next_boot:
            raise RefusedError(str(failure))
        kernels.remove(kernel)  # the running kernel's repair goes ahead without it
        unfit.remove(kernel)

    steps = restore.steps(case, kernels, unfit)
    # Steps that touch the driver's packages already count as driver_install. So does a build under a loaded driver.
    if case.wants(checks.DRIVER_FILES_MISSING) and known(facts.loaded):
        steps = part_of("driver_install", steps)
    return OnDisk(part_of("driver_build", steps), next_boot_mended=for_next_boot or maybe(facts.next_kernel) in unfit)


def _would_fail_again(case: Case, kernel: Kernel) -> obstacles.Explanation | None:
    """Return why the last build for this kernel failed, if the repair would only repeat it."""
    if not kernel.headers or (signed_modules.can_replace_dkms(case) and modules.would_be_rejected(case)):
        return None
    failure = obstacles.failed_build(case.facts, kernel, safety.driver_version(case.facts))
    return failure if failure and failure.lasting else None


def _kernels_in_scope(case: Case) -> list[Kernel]:
    """Return the kernels whose modules this repair looks at."""
    following = maybe(case.facts.next_kernel)
    if not case.wants(*checks.DRIVER_FAULTS):
        return [following] if following else []
    # A reinstall can take the next kernel's module with it, and a mismatch usually extends to it.
    if case.wants(checks.NEXT_BOOT_WITHOUT_DRIVER) or modules.buildable(case.facts):
        return modules.kernels(case)
    return [known(case.facts.kernel)]


def _needs_another_driver(case: Case) -> bool:
    if case.wants(*checks.WRONG_DRIVER) and not _only_awaits_loading(case):
        return True
    return local_driver.is_missing(case)


def _only_awaits_loading(case: Case) -> bool:
    """Return whether the right driver is installed already, and only the loaded one is wrong."""
    facts, running = case.facts, known(case.facts.kernel)
    if not known(facts.loaded) or running.module is None or safety.misfit(facts, running):
        return False
    version, flavour, pci = safety.driver_version(facts), running.module.flavour, known(facts.pci)
    if any(hardware.unmet_need(gpu.device, version, flavour) for gpu in pci.gpus + pci.retired):
        return False
    return versions.satisfies(version, facts.expected.driver) and not known(facts.libraries).missing


def _is_beyond_repair(case: Case) -> bool:
    """Return whether `install` finds traces of a driver, but nothing that could bring it back."""
    if not (case.installing and case.wants(*checks.DRIVER_FAULTS)):
        return False
    libraries = known(case.facts.libraries)
    return bool(libraries.missing) and not libraries.runfile and not restore.library_packages(case)


def _next_kernel_serves(case: Case) -> bool:
    boots_another = len(modules.kernels(case)) > 1
    return boots_another and case.report[checks.NEXT_BOOT_WITHOUT_DRIVER].status == "pass"
