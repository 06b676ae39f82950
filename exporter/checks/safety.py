"""Decides whether a reboot or a driver reload is safe.

The checks ask before they advise one, the planner before it plans one, and the executor again just before it acts.
None of them has a rule of its own. What cannot be read counts as unsafe.
"""

import re
from collections.abc import Callable, Iterator
from enum import Enum, auto

from exporter.checks import commands, obstacles
from exporter.checks.containerd import harmful_template
from exporter.frozen import frozen
from exporter.host import hardware, versions
from exporter.host.facts import Facts, Kernel, LoadedModule, RuntimeState, Unknown, known, maybe
from exporter.host.root import UnreadableError

_KUBERNETES_RELEASE = re.compile(r"v?(\d+)\.(\d+)\.(\d+)(?:-[\w.-]+)?(?:\+(?:rke2r|k3s)(\d+))?")
_REPAIR_THE_DRIVER = "Repair the driver first, or in the same run."


class Cause(Enum):
    """Why a reboot or a reload is unsafe. The planner goes by this to tell whether its earlier steps remove it."""

    UNKNOWN = auto()
    UNFINISHED_KERNEL = auto()
    NO_MODULE = auto()
    UNREADABLE_MODULE = auto()
    OTHER_VERSION = auto()
    OTHER_KERNEL = auto()
    NOT_INDEXED = auto()
    SIGNATURE = auto()
    UNSUITABLE = auto()
    LIBRARIES = auto()
    RUNTIME = auto()
    DISABLED = auto()
    FIRMWARE = auto()
    INITRAMFS = auto()
    OLD_MODULE_AT_BOOT = auto()


# The faults of a kernel's module file, which a build or a reinstall corrects.
MODULE_FILE = frozenset(
    {
        Cause.NO_MODULE,
        Cause.UNREADABLE_MODULE,
        Cause.OTHER_VERSION,
        Cause.OTHER_KERNEL,
        Cause.NOT_INDEXED,
        Cause.SIGNATURE,
    }
)
_CONSEQUENCES = {
    Cause.UNKNOWN: "it cannot be shown to be safe",
    Cause.UNFINISHED_KERNEL: "the node might not come back",
    Cause.UNSUITABLE: "a GPU would be left without a driver",
    Cause.RUNTIME: "the node would not run pods afterwards",
    Cause.FIRMWARE: "no GPU would start",
    Cause.INITRAMFS: "the node would come up with an old module",
    Cause.OLD_MODULE_AT_BOOT: "the node would come up with an old module",
}


@frozen
class Objection:
    cause: Cause
    reason: str  # a clause, such as "kernel 6.8.0-52-generic has no nvidia module"
    advice: str = ""  # a sentence

    def __str__(self) -> str:
        """Return the end of a sentence that begins "A reboot is needed, but"."""
        consequence = _CONSEQUENCES.get(self.cause, "the node would come up without a driver")
        return f"{consequence}: {self.reason.removesuffix('.')}. {self.advice}".strip()


def against_reboot(
    facts: Facts, runtime: RuntimeState | None = None, kubernetes_version: str = "", *, nvidia: bool = True
) -> list[Objection]:
    """Return all that speaks against a reboot now.

    `runtime` is known only on a running host. `nvidia` is False for a reboot into another vendor's driver.
    """
    found = [*_against_booting(facts), *against_runtime_restart(facts, runtime, kubernetes_version)]
    if nvidia:
        found += _as_far_as_known(lambda: _against_driver(facts, facts.next_kernel))
        found += _as_far_as_known(lambda: against_next_boot(facts))
    return found


def against_reload(facts: Facts) -> list[Objection]:
    """Return all that speaks against unloading the driver in order to load the one on disk."""
    found = _as_far_as_known(lambda: _against_driver(facts, facts.kernel))
    return found + _as_far_as_known(lambda: _against_loading(facts, facts.kernel, at_boot=False))


def against_next_boot(facts: Facts) -> Iterator[Objection]:
    """Yield why the next boot would not start the driver, even though its kernel has the right module."""
    if known(facts.owners).driver:
        return
    yield from _against_loading(facts, facts.next_kernel, at_boot=True)
    if stale := obstacles.stale_initramfs(facts):
        yield Objection(Cause.INITRAMFS, stale.reason, stale.advice)
    if old := obstacles.old_module_at_boot(facts):
        yield Objection(Cause.OLD_MODULE_AT_BOOT, old.reason, old.advice)


def against_runtime_restart(
    facts: Facts, runtime: RuntimeState | None = None, kubernetes_version: str = ""
) -> Iterator[Objection]:
    """Yield what speaks against starting K3s or RKE2 again, by a restart or by a reboot."""
    containerd = maybe(facts.containerd)
    if containerd is None:
        return
    if verdict := harmful_template(containerd):
        yield Objection(Cause.RUNTIME, verdict.summary, f"The template is someone's own. {verdict.fix}")
    if runtime and (reason := skew(containerd.service.unit, runtime, kubernetes_version)):
        yield Objection(Cause.RUNTIME, reason)


def unless_reboot_is_unsafe(facts: Facts, fix: str) -> str:
    """Return a check's fix that includes a reboot, or else the reason not to reboot."""
    objections = against_reboot(facts)
    return f"Do not reboot yet, since {objections[0]}" if objections else fix


def runs_the_installed_driver(facts: Facts) -> bool:
    """Return whether a reboot would load the very driver that is loaded now, and so may be left out."""
    loaded, kernel, owners = facts.loaded, maybe(facts.kernel), maybe(facts.owners)
    if loaded is None or (owners and owners.driver):
        return True
    if isinstance(loaded, Unknown) or kernel is None or kernel.module is None:
        return False
    flavours = {loaded.flavour, kernel.module.flavour} - {""}
    return loaded.version == kernel.module.version and len(flavours) <= 1


def driver_version(facts: Facts) -> str:
    """Return the installed driver's version: that of the libraries, or of what is left to tell it."""
    libraries, loaded = known(facts.libraries), maybe(facts.loaded)
    witnesses = (
        [library.version for library in libraries.found],
        [library.version for library in libraries.dangling],
        [package.version for package in commands.driver_packages(facts)],
        [loaded.version] if loaded else [],
    )
    for found in witnesses:
        if any(found):
            return max(found, key=versions.sort_key)
    return ""


def module_fault(facts: Facts, kernel: Kernel) -> Objection | None:
    """Return why modprobe would not load the installed driver on this kernel, or None if it would."""
    if objection := _wrong_file(facts, kernel):
        return objection
    if kernel.module and not kernel.module.indexed:
        reason = f"modprobe would not find the module of kernel {kernel.release}"
        return Objection(Cause.NOT_INDEXED, reason, _REPAIR_THE_DRIVER)
    if reason := rejection(facts, kernel):
        return Objection(Cause.SIGNATURE, reason, commands.SIGN_MODULE)
    return None


def misfit(facts: Facts, kernel: Kernel) -> str:
    """Return why the kernel's module file is not the one to load, or "" if it is."""
    objection = _wrong_file(facts, kernel)
    return objection.reason if objection else ""


def rejection(facts: Facts, kernel: Kernel) -> str:
    """Return why Secure Boot would reject the kernel's module, or "" if it would not."""
    module = kernel.module
    if module is None or module.signature == "present" or not known(facts.signatures_enforced):
        return ""
    if module.signature == "none":
        return f"Secure Boot is on, and {module.path} is not signed"
    return f"Secure Boot is on, and {module.path} is signed with this host's own key, which is not enrolled"


def unsuitable(facts: Facts, kernel: Kernel) -> str:
    """Return why the installed driver would lose a GPU. One that the loaded driver cannot drive either is no loss."""
    version, loaded = driver_version(facts), maybe(facts.loaded)
    if not version:
        return ""
    flavour = kernel.module.flavour if kernel.module else ""
    for gpu in known(facts.pci).gpus:
        need = hardware.unmet_need(gpu.device, version, flavour)
        already_lost = loaded and hardware.unmet_need(gpu.device, loaded.version, loaded.flavour)
        if need and not already_lost:
            installed = f"{version} {flavour}".strip()
            return f"the installed driver is {installed}, but GPU {gpu.address} {need}"
    return ""


def skew(unit: str, state: RuntimeState, pinned: str) -> str:
    """Return why K3s or RKE2 must not be started again on the binary that is installed, or "" if it may."""
    running, installed = _release_numbers(state.running), _release_numbers(state.installed)
    if not running or not installed:
        return ""
    start = f"{unit} runs {state.running}, but a restart or a reboot would start {state.installed}"
    if installed < running:
        return f"{start}: a downgrade, which Kubernetes does not allow. Install {state.running} again."
    if installed[:2] > (running[0], running[1] + 1):
        return f"{start}, which skips a minor version. Install a v{running[0]}.{running[1] + 1} release first."
    if installed[:2] != running[:2] and _release_numbers(pinned) != installed:
        return f"{start}, a new minor version. If that upgrade is meant, pass --kubernetes-version={state.installed}."
    return ""


def reboot_objection(facts: Facts) -> str:
    """Return why the node would come up without a fitting driver, or "" if it would not."""
    return next((objection.reason for objection in _against_driver(facts, facts.next_kernel)), "")


def unbootable(facts: Facts) -> str:
    """Return why the node might not come back from a reboot at all, or "" if it should."""
    return next((f"{objection.reason}. {objection.advice}" for objection in _against_booting(facts)), "")


def _as_far_as_known(objections: Callable[[], Iterator[Objection]]) -> list[Objection]:
    found = []
    try:
        for objection in objections():
            found.append(objection)
    except UnreadableError as error:
        found.append(Objection(Cause.UNKNOWN, str(error)))
    return found


def _against_booting(facts: Facts) -> Iterator[Objection]:
    """A kernel gets its initramfs while its package is configured, so an unfinished one may not boot at all."""
    following, packages = maybe(facts.next_kernel), maybe(facts.packages)
    if following is None or packages is None:
        return
    for package in packages.broken:
        if package.name.replace("-unsigned", "") == f"linux-image-{following.release}":
            reason = f"{package.name}, which boots next, is {package.state}"
            yield Objection(Cause.UNFINISHED_KERNEL, reason, "Run `dpkg --configure -a`, or remove it.")


def _against_driver(facts: Facts, fact: Kernel | Unknown) -> Iterator[Objection]:
    if known(facts.owners).driver:  # the owner provides a module for whichever kernel runs
        return
    kernel = known(fact)
    if reason := unsuitable(facts, kernel):
        advice = "`nvidia-gpu-remediator apply driver_unsupported` installs a driver that fits."
        yield Objection(Cause.UNSUITABLE, reason, advice)
    if objection := module_fault(facts, kernel):
        yield objection
    if missing := known(facts.libraries).missing:
        yield Objection(Cause.LIBRARIES, f"{' and '.join(missing)} would be missing", _REPAIR_THE_DRIVER)


def _against_loading(facts: Facts, fact: Kernel | Unknown, *, at_boot: bool) -> Iterator[Objection]:
    if known(facts.owners).driver:
        return
    for rule in obstacles.rules_for(facts, "nvidia"):
        # Some sites disable the module so as to load it in their own way. This boot shows that their way works.
        gets_around_it = at_boot and isinstance(facts.loaded, LoadedModule) and not rule.since_boot
        disabled = obstacles.disabled(rule)
        if disabled.lasting and not gets_around_it:
            yield Objection(Cause.DISABLED, disabled.reason, disabled.advice)
    kernel = known(fact)
    if not _wrong_file(facts, kernel) and (firmware := obstacles.firmware_for(facts, kernel)):
        yield Objection(Cause.FIRMWARE, firmware.reason, firmware.advice)


def _wrong_file(facts: Facts, kernel: Kernel) -> Objection | None:
    module, wanted = kernel.module, driver_version(facts)
    if module is None:
        return Objection(Cause.NO_MODULE, f"kernel {kernel.release} has no nvidia module", _REPAIR_THE_DRIVER)
    if isinstance(module.version, Unknown):
        return Objection(Cause.UNREADABLE_MODULE, module.version.reason, _REPAIR_THE_DRIVER)
    if wanted and module.version != wanted:
        reason = f"the module of kernel {kernel.release} is {module.version}, but the libraries are {wanted}"
        return Objection(Cause.OTHER_VERSION, reason, _REPAIR_THE_DRIVER)
    # RHEL and SUSE keep a stable kernel ABI, and share one module between kernels.
    if module.built_for not in ("", kernel.release) and known(facts.system).family == "debian":
        reason = f"the module of kernel {kernel.release} was built for {module.built_for}"
        return Objection(Cause.OTHER_KERNEL, reason, _REPAIR_THE_DRIVER)
    return None


def _release_numbers(release: str) -> tuple[int, ...]:
    match = _KUBERNETES_RELEASE.fullmatch(release)
    return tuple(int(number or 0) for number in match.groups()) if match else ()
