"""Works out why the driver is not loaded, and why a GPU does not start.

The most specific cause comes first. Where none is known, the kernel's own line is quoted.
"""

from collections.abc import Iterator

from exporter.checks import commands, obstacles, safety
from exporter.checks.obstacles import Explanation
from exporter.host import hardware
from exporter.host import kernel as kernel_log
from exporter.host.facts import Facts, Fault, Kernel, PciDevice, attempt, known, maybe

# The kernel's own drivers for NVIDIA GPUs: the name under which each holds a device, and its module.
RIVALS = {
    "nouveau": "nouveau",
    "NovaCore": "nova_core",
    "nova-core": "nova_core",
    "nova_core": "nova_core",
    "nvidiafb": "nvidiafb",
    "rivafb": "rivafb",
}

_MORE_ADDRESS_SPACE = {  # by whether the node is a virtual machine
    True: "Enlarge the virtual machine's 64-bit MMIO window, and start it with UEFI.",
    False: "Turn on Above 4G Decoding in the firmware's settings, or add pci=realloc to the kernel command line.",
}
_LASTING_ADVICE = {
    "gpu_unsupported": "Install a driver that supports it. A vGPU needs NVIDIA's vGPU guest driver.",
    "power_cable_missing": "Power the node off, and connect the cable.",
}
_OTHER_DRIVER = "Install a driver that meets those needs. Loading this one again would not help."
_BUILD_AGAIN = "Build the driver's modules again, against the headers and drivers that this kernel runs with."
# Words in the kernel's refusal of a module that call for something else than a build.
_REFUSAL_ADVICE = {
    "invalid for parameter": "Correct that option in /etc/modprobe.d or on the kernel command line, and load it again.",
    "Missing ENDBR": "Install a newer driver, or add ibt=off to the kernel command line. Then reboot.",
}
_OPEN_IS_UNREADY = "OpenRmEnableUnsupportedGpus"  # the parameter that early open modules name as they refuse a GPU
_NO_FIRMWARE = "No firmware image found"  # what the driver logs when it cannot do without


def not_loaded(facts: Facts) -> Explanation | None:
    """Return why the nvidia module is not loaded, or None if nothing shows that it was tried or held back."""
    return next(_why_not_loaded(facts), None)


def against_loading(facts: Facts, *, new_module: bool) -> Explanation | None:
    """Return why modprobe would fail, or start no GPU. With `new_module`, it gets a file that it has not yet tried."""
    found = [*_disabled(facts), *_every_gpu_is_unusable(facts)]
    if not new_module:
        found += [*_without_firmware(facts), *_refused_by_the_kernel(facts)]
    return next((explanation for explanation in found if explanation.lasting), None)


def blacklisted(facts: Facts) -> Explanation | None:
    """Return the setting that keeps each boot from loading the module, although modprobe can."""
    return next((explanation for explanation in _disabled(facts) if not explanation.lasting), None)


def no_module(facts: Facts, kernel: Kernel) -> Explanation | None:
    """Return why a kernel lacks a module of the installed driver."""
    libraries = maybe(facts.libraries)
    version = maybe(attempt(lambda: safety.driver_version(facts))) or ""
    if build := obstacles.failed_build(facts, kernel, version):
        return build
    if maybe(facts.dkms) and not kernel.headers:
        return Explanation(f"DKMS cannot build one without the headers of {kernel.release}")
    if libraries and libraries.runfile and not maybe(facts.dkms):
        return Explanation("the driver came from a .run file without DKMS, which builds for one kernel only")
    return None


def not_starting(facts: Facts, gpu: PciDevice) -> Explanation | None:
    """Return why a GPU that is on the bus does not work under the loaded driver."""
    faults = {fault.kind: fault for fault in _logged(facts) if fault.slot == gpu.slot}
    if lasting := _lasting_fault(facts, gpu, faults):
        return lasting
    failure = faults.get("rm_init_failed") or faults.get("probe_failed")
    if firmware := _firmware_fault(facts, faults):
        return firmware
    if failure and _OPEN_IS_UNREADY in failure.quote:
        advice = f"Install the proprietary module or a newer driver, or set NVreg_{_OPEN_IS_UNREADY}=1."
        return Explanation("this release of the open module drives only data center GPUs", advice, lasting=True)
    if failure:
        return Explanation(_quoted(failure))
    if _fell_off_the_bus(facts, gpu):
        return Explanation(f"GPU {gpu.address} has fallen off the bus")
    exclusion = maybe(obstacles.boot(facts).gpu_exclusion)
    if exclusion and gpu.driver == "nvidia":
        advice = "Take the GPU's UUID out of that line, or switch this check off."
        return Explanation(f"{exclusion} tells the driver to exclude some GPUs", advice, lasting=True)
    return None


def is_taken(gpu: PciDevice) -> bool:
    """Return whether a driver holds the GPU that is neither NVIDIA's nor one that we know how to keep away."""
    return gpu.driver not in ("", "nvidia", *RIVALS)


def passed_through(facts: Facts) -> list[PciDevice]:
    """Return the NVIDIA GPUs that are set aside for guests."""
    others = [device for device in known(facts.pci).others if device.vendor == hardware.NVIDIA]
    return [device for device in others if "vfio" in device.driver or device.driver in ("pci-stub", "pciback")]


def refusal_of(facts: Facts, kind: str) -> Explanation | None:
    """Return the kernel's refusal of a module, unless that module's file has changed since."""
    for fault in _logged(facts):
        if fault.kind == kind and not _is_outdated(facts, fault):
            advice = next((text for words, text in _REFUSAL_ADVICE.items() if words in fault.quote), _BUILD_AGAIN)
            return Explanation(f'the kernel refused the module ("{fault.quote}")', advice, lasting=True)
    return None


def _why_not_loaded(facts: Facts) -> Iterator[Explanation]:
    owners, kernel = maybe(facts.owners), maybe(facts.kernel)
    rules = list(_disabled(facts))
    yield from _held_by_rivals(facts)
    yield from (explanation for explanation in rules if explanation.lasting)
    if kernel and not (owners and owners.driver):
        yield from _unloadable_file(facts, kernel)
    yield from _every_gpu_is_unusable(facts)
    yield from _refused_by_the_kernel(facts)
    yield from rules


def _held_by_rivals(facts: Facts) -> Iterator[Explanation]:
    for gpu in known(facts.pci).gpus:
        if gpu.driver in RIVALS:
            yield Explanation(f"{RIVALS[gpu.driver]} holds GPU {gpu.address}")


def _disabled(facts: Facts) -> Iterator[Explanation]:
    return map(obstacles.disabled, maybe(attempt(lambda: obstacles.rules_for(facts, "nvidia"))) or ())


def _unloadable_file(facts: Facts, kernel: Kernel) -> Iterator[Explanation]:
    if kernel.module is None:
        yield _without_a_module(facts, kernel)
        return
    version = maybe(kernel.module.version)
    if version is None:
        return
    if maybe(facts.signatures_enforced) and (rejection := safety.rejection(facts, kernel)):
        yield Explanation(rejection, commands.SIGN_MODULE, lasting=True)
    for gpu in known(facts.pci).gpus:
        if need := hardware.unmet_need(gpu.device, version, kernel.module.flavour):
            yield Explanation(f"the installed driver is {version}, but GPU {gpu.address} {need}", _OTHER_DRIVER)
    if not kernel.module.indexed:
        yield Explanation(f"modules.dep omits {kernel.module.path}", "Run `depmod && modprobe nvidia`.")


def _without_a_module(facts: Facts, kernel: Kernel) -> Explanation:
    libraries = maybe(facts.libraries)
    has_libraries = libraries is None or bool(libraries.found or libraries.dangling or libraries.runfile)
    if has_libraries or facts.dkms != () or commands.driver_packages(facts):
        lacks = f"kernel {kernel.release} has no nvidia module"
        if why := no_module(facts, kernel):
            return Explanation(f"{lacks}, since {why.reason}", why.advice, why.lasting)
        return Explanation(lacks)
    for build in maybe(obstacles.boot(facts).builds) or ():
        why = obstacles.explain_build(facts, build)
        return Explanation(f"no NVIDIA driver is installed, and {why.reason}", why.advice)
    return Explanation("no NVIDIA driver is installed")


def _without_firmware(facts: Facts) -> Iterator[Explanation]:
    kernel = maybe(facts.kernel)
    if kernel and (explanation := obstacles.firmware_for(facts, kernel)):
        yield explanation


def _every_gpu_is_unusable(facts: Facts) -> Iterator[Explanation]:
    """The module stays loaded only if it can take at least one GPU."""
    found = [_without_an_address(facts, gpu) or _held_by_a_stranger(gpu) for gpu in known(facts.pci).gpus]
    if found and all(found):
        yield from filter(None, found[:1])


def _refused_by_the_kernel(facts: Facts) -> Iterator[Explanation]:
    faults = [fault for fault in _logged(facts) if not _is_outdated(facts, fault)]
    for fault in faults:
        if fault.kind == "module_rejected":
            reason = f'the kernel has already rejected a module for its signature ("{fault.quote}")'
            yield Explanation(reason, f"{commands.SIGN_MODULE} Then run `modprobe nvidia`.", lasting=True)
    if refusal := refusal_of(facts, "module_refused"):
        yield refusal
    # These lines keep the module out only if they concern every GPU.
    gpus = known(facts.pci).gpus
    found = [_why_not_taken(facts, gpu, {each.kind: each for each in faults if each.slot == gpu.slot}) for gpu in gpus]
    if all(found):
        yield from filter(None, found[:1])


def _why_not_taken(facts: Facts, gpu: PciDevice, faults: dict[str, Fault]) -> Explanation | None:
    failure = faults.get("probe_failed")
    if (failure or "bar_invalid" in faults) and (lasting := _lasting_fault(facts, gpu, faults)):
        return lasting
    if failure is None:
        return None
    count = len(known(facts.pci).gpus)
    reason = f"the driver could take {'no GPU' if count == 1 else f'none of {count} GPUs'}"
    if _fell_off_the_bus(facts, gpu):
        advice = "Reboot once. If that does not help, power-cycle the node and reseat the GPU."
        return Explanation(f"{reason}, since {gpu.address} has fallen off the bus", advice, lasting=True)
    return Explanation(f'{reason} ("{failure.quote}")', "Remove the cause, and run `modprobe nvidia`.", lasting=True)


def _lasting_fault(facts: Facts, gpu: PciDevice, faults: dict[str, Fault]) -> Explanation | None:
    if _fell_off_the_bus(facts, gpu):  # it then reads as anything, and a reboot may well bring it back
        return None
    if found := _without_an_address(facts, gpu) or _held_by_a_stranger(gpu):
        return found
    if "bar_invalid" in faults and not gpu.driver:
        return Explanation(_quoted(faults["bar_invalid"]), _address_advice(facts), lasting=True)
    for kind, advice in _LASTING_ADVICE.items():
        if kind in faults and not _is_outdated(facts, faults[kind]):
            return Explanation(_quoted(faults[kind]), advice, lasting=True)
    return None


def _firmware_fault(facts: Facts, faults: dict[str, Fault]) -> Explanation | None:
    loaded, failure = maybe(facts.loaded), faults.get("rm_init_failed")
    if loaded is None:
        return None
    asked_for_it = "firmware_missing" in faults
    said_so = failure is not None and _NO_FIRMWARE in failure.quote
    if said_so or (asked_for_it and loaded.flavour == "open"):
        return obstacles.missing_firmware(facts, loaded.version)
    kernel = maybe(facts.kernel)
    if kernel and kernel.module and kernel.module.version == loaded.version and loaded.flavour == "open":
        return obstacles.firmware_for(facts, kernel)
    return None


def _without_an_address(facts: Facts, gpu: PciDevice) -> Explanation | None:
    bars = dict(maybe(obstacles.boot(facts).unassigned_bars) or ())
    if gpu.address not in bars or _fell_off_the_bus(facts, gpu):
        return None
    reason = f"BAR{bars[gpu.address]} of GPU {gpu.address} got no PCI address space"
    return Explanation(reason, _address_advice(facts), lasting=True)


def _address_advice(facts: Facts) -> str:
    system = maybe(facts.system)
    return _MORE_ADDRESS_SPACE[bool(system and system.virtual)]


def _held_by_a_stranger(gpu: PciDevice) -> Explanation | None:
    if not is_taken(gpu):
        return None
    advice = "Unbind it, and remove the setting that gives it the GPU."
    return Explanation(f"the driver {gpu.driver} holds GPU {gpu.address}", advice, lasting=True)


def _fell_off_the_bus(facts: Facts, gpu: PciDevice) -> bool:
    log = maybe(facts.kernel_log)
    return any(
        fault.slot == gpu.slot and fault.code == kernel_log.OFF_THE_BUS for fault in (log.unresolved if log else ())
    )


def _is_outdated(facts: Facts, fault: Fault) -> bool:
    """Return whether the module's file has changed since the kernel refused it."""
    changed = maybe(obstacles.boot(facts).module_changed)
    return changed is not None and fault.seconds is not None and changed > fault.seconds


def _quoted(fault: Fault) -> str:
    return f'{fault.summary} ("{fault.quote}")' if fault.quote else fault.summary


def _logged(facts: Facts) -> tuple[Fault, ...]:
    log = maybe(facts.kernel_log)
    return log.other if log else ()
