"""The driver: is it loaded, whole, of one version, right for these GPUs, and will it be there after a reboot?"""

import shlex
from collections.abc import Iterator

from exporter.checks import causes, commands, conditions, obstacles, owned_driver, safety
from exporter.checks.verdict import Condition, Verdict, counted, failed, passed, skipped, warned
from exporter.host import hardware, vendors, versions
from exporter.host.facts import Facts, Kernel, Libraries, Pci, PciDevice, known, maybe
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
    evidence = list(_logged(facts, "module_rejected", "probe_not_called", "gpu_unsupported"))
    owners, kernel = maybe(facts.owners), maybe(facts.kernel)
    if cause := causes.not_loaded(facts):
        summary = f"{summary}: {cause.reason}"
        if cause.advice:
            return failed(summary, cause.advice, evidence)
    if owners and owners.driver:
        return failed(summary, owned_driver.where_to_look(facts), evidence)
    if rivals := _rivals(facts):
        return failed(summary, safety.unless_reboot_is_unsafe(facts, commands.blacklist(facts, rivals)), evidence)
    if kernel is None:
        return failed(summary, "modprobe nvidia", evidence)
    if kernel.module is None:
        return failed(summary, commands.restore_module(facts, kernel), evidence)
    return failed(summary, "modprobe nvidia", [f"the module is at {kernel.module.path}", *evidence])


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
        return _shadowed(libraries, loaded.version) or passed(f"the module and the libraries are both {loaded.version}")
    evidence = [f"{library.name} is {library.path}" for library in libraries.found]
    kernel = maybe(facts.kernel)
    on_disk = maybe(kernel.module.version) if kernel and kernel.module else None
    evidence.append(f"the module on disk is {on_disk}" if on_disk else "no module on disk tells its version")
    summary = f"the loaded module is {loaded.version}, but the libraries are {differing[0].version}"
    if {library.version for library in libraries.found} == {on_disk}:
        cause = obstacles.stale_initramfs(facts) or obstacles.old_module_at_boot(facts)
        fix = _reload(facts, cause)
    else:
        cause = obstacles.failed_build(facts, kernel, differing[0].version) if kernel else None
        fix = cause.advice if cause else commands.reinstall_driver(facts)
        evidence.append("a reboot alone would not fix this")
    if cause:
        summary = f"{summary}: {cause.reason}"
    return failed(summary, fix, [*evidence, *_logged(facts, "api_mismatch")])


def _shadowed(libraries: Libraries, version: str) -> Verdict | None:
    """This only warns, since the loader's cache may be older than its config. No reload or reinstall would help."""
    for library in libraries.shadows:
        is_newer = versions.numbers(library.version) > versions.numbers(version)
        if library.version == version or ("compat" in library.path and is_newer):  # that is what compat is for
            continue
        if library.version or "/stubs/" in library.path:
            what = f"version {library.version}" if library.version else "only a stub"
            summary = f"the loader's config puts {library.path}, which is {what}, ahead of driver {version}'s library"
            return warned(summary, "Remove that copy, or its directory from /etc/ld.so.conf.d. Then run `ldconfig`.")
    return None


def _reload(facts: Facts, cause: obstacles.Explanation | None) -> str:
    if objections := safety.against_reload(facts):
        return f"Do not reload the driver or reboot yet, since {objections[0]}"
    reload = f"Stop whatever uses the GPUs, and run `{commands.RELOAD}`."
    return f"{cause.advice} {reload}" if cause else reload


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
        return _without_module(facts, kernel, f"missing: the nvidia module of kernel {kernel.release}")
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
            summary += f": {next(iter(needs.values()))}"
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
    for objection in safety.against_next_boot(facts):
        if objection.cause == safety.Cause.DISABLED and not known(facts.loaded):
            return skipped("the module is disabled in this boot too")
        if objection.cause != safety.Cause.OLD_MODULE_AT_BOOT:  # the mismatch that it causes has its own check
            return failed(f"{start}, but {objection.reason}", objection.advice)
    assert kernel.module is not None
    version = known(kernel.module.version)
    if orphans := [dkms for dkms in maybe(facts.dkms) or () if not dkms.has_source and dkms.version != version]:
        tree = f"/var/lib/dkms/{orphans[0].name}/{orphans[0].version}"
        summary = f"{start}, with module {version}, but DKMS may build none for a later kernel"
        return warned(summary, shlex.join(["rm", "-r", tree]), [f"dkms stops at {tree}, whose source is gone"])
    # Few images hold the module, and many can be read only by root. So one that cannot be searched raises no alert.
    image = maybe(obstacles.boot(facts).initramfs)
    if image and maybe(image.version) is None:
        return passed(f"{start}, with module {version} on disk; {image.path} could not be searched for an older one")
    return passed(f"{start}, with module {version}")


def nouveau_bound(facts: Facts) -> Verdict:
    if stubbed := _needlessly_stubbed(facts):
        summary = f"pci-stub holds {counted(len(stubbed), 'GPU')}, so the NVIDIA driver on this node has none"
        return warned(summary, "Unless they are for guests, remove pci-stub.ids from the boot's settings.", stubbed)
    if wanted := _wanted_by_pods(facts):
        summary = f"{wanted[0].driver} holds every GPU, so the NVIDIA pods that keep failing on this node have none"
        fix = f"Unless they are for guests, remove the setting that gives them to {wanted[0].driver}, and reboot."
        return warned(summary, fix, [gpu.address for gpu in wanted])
    held = [gpu.address for gpu in known(facts.pci).gpus if gpu.driver in causes.RIVALS]
    if not held:
        return passed("nouveau holds no GPU")
    rivals = _rivals(facts)
    fix = safety.unless_reboot_is_unsafe(facts, commands.blacklist(facts, rivals))
    verb = "holds" if len(rivals) == 1 else "hold"
    return failed(f"{' and '.join(rivals)} {verb} {counted(len(held), 'GPU')}", fix, held, held)


def _rivals(facts: Facts) -> list[str]:
    return sorted({causes.RIVALS[gpu.driver] for gpu in known(facts.pci).gpus if gpu.driver in causes.RIVALS})


def _needlessly_stubbed(facts: Facts) -> list[str]:
    """pci-stub usually keeps a GPU for a guest. That is unlikely where it has every GPU and nothing uses VFIO."""
    libraries = maybe(facts.libraries)
    if known(facts.pci).gpus or not (libraries and libraries.found) or obstacles.boot(facts).vfio_loaded:
        return []
    return [gpu.address for gpu in causes.passed_through(facts) if gpu.driver == "pci-stub"]


def _wanted_by_pods(facts: Facts) -> list[PciDevice]:
    """Return the GPUs that are kept for guests, if there is no other and the device or driver pod fails for it."""
    plugin, operator = maybe(facts.device_plugin), maybe(facts.operator)
    progress = maybe(operator.progress) if operator else None
    plugin_fails = plugin and plugin.state == "unregistered" and plugin.error
    driver_fails = progress and progress.state == "stuck" and progress.stage == "driver" and progress.error
    return causes.passed_through(facts) if (plugin_fails or driver_fails) and not known(facts.pci).gpus else []


def _gpu_or_stub(facts: Facts) -> str:
    return "" if _needlessly_stubbed(facts) or _wanted_by_pods(facts) else conditions.GPU.unmet(facts)


GPU_OR_STUB = Condition(conditions.GPU.text, _gpu_or_stub)


def packages_broken(facts: Facts) -> Verdict:
    packages = known(facts.packages)
    evidence = [f"{package.name} is {package.state}" for package in packages.broken]
    if packages.broken:
        names = [package.name for package in packages.broken]
        summary = f"dpkg left {counted(len(names), 'package')} unfinished: {', '.join(names)}"
        if packages.interrupted:
            evidence.append("dpkg was interrupted")
        for build in maybe(obstacles.boot(facts).builds) or ():
            cause = obstacles.explain_build(facts, build)
            if cause.lasting and any(name.startswith(("linux-", "nvidia-")) for name in names):
                return failed(summary, f"{cause} Afterwards, run `dpkg --configure -a`.", evidence)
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
        return _without_module(facts, kernel, f"{start}, and has no nvidia module")
    version = known(module.version)
    match fault.cause:
        case safety.Cause.OTHER_VERSION:
            summary = f"{start}, and its module is {version}, but the libraries are {safety.driver_version(facts)}"
            if build := obstacles.failed_build(facts, kernel, safety.driver_version(facts)):
                return failed(f"{summary}: {build.reason}", build.advice, [module.path])
            return failed(summary, rebuild, [module.path])
        case safety.Cause.OTHER_KERNEL:
            return failed(f"{start}, and its module was built for {module.built_for}", rebuild, [module.path])
        case safety.Cause.NOT_INDEXED:
            fix = shlex.join(["depmod", kernel.release])
            return failed(f"{start}, and modprobe would not find its module", fix, [f"modules.dep omits {module.path}"])
    return failed(f"{start}, and Secure Boot would reject its module", commands.SIGN_MODULE, [fault.reason])


def _without_module(facts: Facts, kernel: Kernel, summary: str) -> Verdict:
    fix = commands.restore_module(facts, kernel)
    if cause := causes.no_module(facts, kernel):
        summary, fix = f"{summary}, since {cause.reason}", cause.advice or fix
    return failed(summary, fix, _dkms_evidence(facts, kernel))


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
