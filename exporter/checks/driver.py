"""The driver: is it loaded, whole, of one version, right for these GPUs, and will it be there after a reboot?"""

import shlex
from collections.abc import Iterator

from exporter.checks import commands, owned_driver, safety
from exporter.checks.verdict import Verdict, counted, failed, passed, skipped, warned
from exporter.host import hardware, vendors, versions
from exporter.host.facts import Facts, Kernel, Pci, PciDevice, known, maybe
from exporter.host.root import UnreadableError

_NOT_INSTALLED = "no driver is installed"


def not_loaded(facts: Facts) -> Verdict:
    """The first vendor that fails, with any other's failure as evidence."""
    verdicts = [
        _module_loaded(facts) if vendor.watched else _gpus_driven(facts, vendor, gpus)
        for vendor, gpus in vendors.grouped(known(facts.pci).compute)
    ]
    if failures := [verdict for verdict in verdicts if verdict.status == "fail"]:
        first, *rest = failures
        return failed(first.summary, first.fix, [*first.evidence, *(other.summary for other in rest)], first.gpus)
    return passed("; ".join(verdict.summary for verdict in verdicts))


def is_driven(pci: Pci, gpu: PciDevice) -> bool:
    """For an unwatched GPU. Its module may be loaded for integrated graphics, and still not know the card."""
    return bool(gpu.driver) if pci.bindings else vendors.of(gpu).stack(gpu.device).module in pci.modules


def _gpus_driven(facts: Facts, vendor: vendors.Vendor, gpus: tuple[PciDevice, ...]) -> Verdict:
    pci = known(facts.pci)
    idle = [gpu for gpu in gpus if not is_driven(pci, gpu)]
    if not idle:
        return passed(f"every {vendor.title} GPU has its driver")
    module, addresses = vendor.stack(idle[0].device).module, [gpu.address for gpu in idle]
    which = counted(len(idle), f"{vendor.title} GPU")
    if module in pci.modules:
        fix = f"Read what the kernel log says of {module}. If it is too old, run `nvidia-gpu-remediator install`."
        return failed(f"the {module} module is loaded, but has not taken {which}", fix, addresses, addresses)
    return failed(f"the {module} module is not loaded for {which}", f"modprobe {module}", addresses, addresses)


def _module_loaded(facts: Facts) -> Verdict:
    if loaded := known(facts.loaded):
        return passed(f"driver {loaded.version} is loaded")
    summary = f"the nvidia module is not loaded for {counted(len(known(facts.pci).gpus), 'GPU')}"
    evidence = list(_logged(facts, "module_rejected", "probe_not_called"))
    owners, kernel = maybe(facts.owners), maybe(facts.kernel)
    if owners and owners.driver:
        return failed(summary, owned_driver.where_to_look(facts), evidence)
    if kernel is None:
        return failed(summary, "modprobe nvidia", evidence)
    if kernel.module is None:
        fix = commands.restore_module(facts, kernel)
        return failed(summary, fix, [f"kernel {kernel.release} has no nvidia module", *evidence])
    readable = maybe(kernel.module.version) is not None
    if readable and maybe(facts.signatures_enforced) and (rejection := safety.rejection(facts, kernel)):
        return failed(summary, commands.SIGN_MODULE, [rejection, *evidence])
    if any(_logged(facts, "module_rejected")):
        return failed(summary, commands.SIGN_MODULE, evidence)
    fix = "modprobe nvidia" if kernel.module.indexed else "depmod && modprobe nvidia"
    return failed(summary, fix, [f"the module is at {kernel.module.path}", *evidence])


def version_mismatch(facts: Facts) -> Verdict:
    if known(facts.owners).driver:
        return owned_driver.version_mismatch(facts)
    loaded, libraries = known(facts.loaded), known(facts.libraries)
    if not loaded or not libraries.found:
        return skipped("there are no libraries to compare the module with")
    differing = [library for library in libraries.found if library.version not in ("", loaded.version)]
    if not differing:
        if unnamed := [library.path for library in libraries.found if not library.version]:
            raise UnreadableError(f"the name of {unnamed[0]} does not tell its version")
        return passed(f"the module and the libraries are both {loaded.version}")
    evidence = [f"{library.name} is {library.path}" for library in libraries.found]
    kernel = maybe(facts.kernel)
    on_disk = maybe(kernel.module.version) if kernel and kernel.module else None
    evidence.append(f"the module on disk is {on_disk}" if on_disk else "no module on disk tells its version")
    if {library.version for library in libraries.found} == {on_disk}:
        fix = safety.unless_reboot_is_unsafe(facts, shlex.join(commands.REBOOT))
    else:
        fix = commands.reinstall_driver(facts)
        evidence.append("a reboot alone would not fix this")
    return failed(
        f"the loaded module is {loaded.version}, but the libraries are {differing[0].version}",
        fix,
        [*evidence, *_logged(facts, "api_mismatch")],
    )


def files_missing(facts: Facts) -> Verdict:
    if known(facts.owners).driver:
        return owned_driver.files_missing(facts)
    libraries = known(facts.libraries)
    if not is_installed(facts):
        return skipped(_NOT_INSTALLED)
    if libraries.missing:
        gone = list(libraries.missing)
        if (kernel := maybe(facts.kernel)) and not kernel.module:
            gone.append(f"the nvidia module of kernel {kernel.release}")
        evidence = [f"{link.name} points to {link.path}, which is not there" for link in libraries.dangling]
        return failed(f"missing: {', '.join(gone)}", commands.reinstall_driver(facts), evidence)
    kernel = known(facts.kernel)
    if not kernel.module:
        fix = commands.restore_module(facts, kernel)
        return failed(f"missing: the nvidia module of kernel {kernel.release}", fix, _dkms_evidence(facts, kernel))
    return passed("the libraries and the running kernel's module are in place")


def unsupported(facts: Facts) -> Verdict:
    pci, loaded = known(facts.pci), known(facts.loaded)
    kernel = maybe(facts.kernel) if loaded else known(facts.kernel)
    module = kernel.module if kernel and not known(facts.owners).driver else None
    drivers = [("loaded", loaded.version, loaded.flavour)] if loaded else []
    if module and not (loaded and maybe(module.version) is None):
        drivers.append(("installed", known(module.version), module.flavour))
    if not drivers:
        return skipped(_NOT_INSTALLED)
    for state, version, flavour in drivers:
        needs = {
            gpu.address: f"{gpu.address} ({gpu.device:04x}) {need}"
            for gpu in pci.gpus + pci.retired
            if (need := hardware.unmet_need(gpu.device, version, flavour))
        }
        if needs:
            summary = f"the {state} driver {f'{version} {flavour}'.strip()} cannot drive {counted(len(needs), 'GPU')}"
            return failed(summary, "Install a driver that meets the needs above, then reboot.", needs.values(), needs)
    return passed(f"driver {drivers[0][1]} can drive these GPUs")


def not_expected(facts: Facts) -> Verdict:
    loaded, wanted = known(facts.loaded), facts.expected.driver
    version = loaded.version if loaded else known(facts.libraries).version
    if not version:
        return skipped(_NOT_INSTALLED)
    if versions.satisfies(version, wanted):
        return passed(f"driver {version} is as expected")
    fix = f"Install driver {wanted} and reboot, or correct --expect.driver."
    return failed(f"the driver is {version}, but {wanted} is expected", fix)


def next_boot(facts: Facts) -> Verdict:
    if not is_installed(facts):
        return skipped(_NOT_INSTALLED)
    kernel = known(facts.next_kernel)
    start = f"kernel {kernel.release} boots next"
    if fault := safety.module_fault(facts, kernel):
        return _next_boot_failure(facts, kernel, fault)
    assert kernel.module is not None
    version = known(kernel.module.version)
    if orphans := [dkms for dkms in maybe(facts.dkms) or () if not dkms.has_source and dkms.version != version]:
        tree = f"/var/lib/dkms/{orphans[0].name}/{orphans[0].version}"
        summary = f"{start}, with module {version}, but DKMS may build none for a later kernel"
        return warned(summary, shlex.join(["rm", "-r", tree]), [f"dkms stops at {tree}, whose source is gone"])
    return passed(f"{start}, with module {version}")


def nouveau_bound(facts: Facts) -> Verdict:
    held = [gpu.address for gpu in known(facts.pci).gpus if gpu.driver == "nouveau"]
    if not held:
        return passed("nouveau holds no GPU")
    fix = safety.unless_reboot_is_unsafe(facts, commands.blacklist_nouveau(facts))
    return failed(f"nouveau holds {counted(len(held), 'GPU')}", fix, held, held)


def packages_broken(facts: Facts) -> Verdict:
    packages = known(facts.packages)
    evidence = [f"{package.name} is {package.state}" for package in packages.broken]
    if packages.broken:
        names = [package.name for package in packages.broken]
        summary = f"dpkg left {counted(len(names), 'package')} unfinished: {', '.join(names)}"
        if packages.interrupted:
            evidence.append("dpkg was interrupted")
        return failed(summary, "dpkg --configure -a", evidence)
    if packages.interrupted:
        return failed("dpkg was interrupted", "dpkg --configure -a", ["/var/lib/dpkg/updates is not empty"])
    return passed("dpkg has finished all its work")


def is_installed(facts: Facts) -> bool:
    """Whether there is any trace of a driver. A node that never had one has nothing missing."""
    libraries = known(facts.libraries)
    if libraries.found or libraries.dangling or libraries.runfile or known(facts.loaded) or maybe(facts.dkms):
        return True
    return bool(commands.driver_packages(facts) or known(facts.kernel).module)


def _next_boot_failure(facts: Facts, kernel: Kernel, fault: safety.Objection) -> Verdict:
    start, module = f"kernel {kernel.release} boots next", kernel.module
    rebuild = commands.restore_module(facts, kernel)
    if module is None:
        return failed(f"{start}, and has no nvidia module", rebuild, _dkms_evidence(facts, kernel))
    version = known(module.version)
    match fault.cause:
        case safety.Cause.OTHER_VERSION:
            summary = f"{start}, and its module is {version}, but the libraries are {safety.driver_version(facts)}"
            return failed(summary, rebuild, [module.path])
        case safety.Cause.OTHER_KERNEL:
            return failed(f"{start}, and its module was built for {module.built_for}", rebuild, [module.path])
        case safety.Cause.NOT_INDEXED:
            fix = shlex.join(["depmod", kernel.release])
            return failed(f"{start}, and modprobe would not find its module", fix, [f"modules.dep omits {module.path}"])
    return failed(f"{start}, and Secure Boot would reject its module", commands.SIGN_MODULE, [fault.reason])


def _dkms_evidence(facts: Facts, kernel: Kernel) -> Iterator[str]:
    for module in maybe(facts.dkms) or ():
        name = f"{module.name}/{module.version}"
        if not module.has_source:
            yield f"DKMS has lost the source of {name}"
        elif kernel.release in module.installed_for:
            yield f"DKMS lists {name} as installed, but the file is gone"
        elif kernel.release in module.built_for:
            yield f"DKMS built {name} for this kernel, but did not install it"
        else:
            yield f"DKMS has not built {name} for this kernel"
    if maybe(facts.dkms) and not kernel.headers:
        yield f"the headers of {kernel.release} are not installed"


def _logged(facts: Facts, *kinds: str) -> Iterator[str]:
    log = maybe(facts.kernel_log)
    return (f"kernel log: {fault.summary}" for fault in (log.other if log else ()) if fault.kind in kinds)
