"""Plans for a vendor whose row says it all: apt repositories, a kernel module and the tools of its probe."""

from collections.abc import Iterator

from exporter.checks import catalogue as checks
from exporter.checks.driver import is_driven
from exporter.frozen import frozen
from exporter.host import vendors, versions
from exporter.host.facts import Kernel, PciDevice, known
from exporter.host.vendors import Archive, Stack, Vendor
from remediator.errors import RefusedError
from remediator.plan import packages
from remediator.plan.actions import Autoinstall, Execute, Reboot
from remediator.plan.case import Case
from remediator.plan.model import Step, part_of
from remediator.plan.nvidia import activation, modules, sources
from remediator.plan.packages import Want, repositories

_ARCHITECTURE = "x86_64"


@frozen
class _Part:
    """Packages that are installed together, and the vendor's repository that has them."""

    what: str
    archive: Archive | None
    wants: list[Want]


def systems(vendor: Vendor) -> list[str]:
    return list(dict.fromkeys(system for stack in vendor.stacks for system in stack.systems))


def steps(case: Case) -> list[Step]:
    """Return the steps that install and load the stack. A driver that has taken its GPUs is left alone."""
    pci = known(case.facts.pci)
    if not pci.unwatched or not (case.installing or case.wants(checks.DRIVER_NOT_LOADED)):
        return []
    vendor, idle = vendors.of(pci.unwatched[0]), [gpu for gpu in pci.unwatched if not is_driven(pci, gpu)]
    stack = _one_stack(vendor, idle or list(pci.unwatched), strict=bool(idle))
    load = Step(f"Load {stack.module}", Execute(("modprobe", stack.module), 600), "driver_load")
    if not idle:
        return _install(case, vendor, stack, [])
    loaded, running = stack.module in pci.modules, known(case.facts.kernel)
    only_unloaded = not case.installing and not loaded and _path(case, stack, running)
    if only_unloaded or case.options.stage == "first_boot":
        return [load]
    _refuse_old_kernel(stack, idle, running)
    disk = _install(case, vendor, stack, modules.kernels(case))
    if not loaded:
        return [*disk, load]
    if not stack.dkms:
        raise RefusedError(f"{stack.module} is loaded, but has not taken {idle[0].address}. `dmesg` may say why.")
    # The kernel's own module came first, and may be driving the console.
    if not disk:
        activation.refuse_after_a_reboot(case)
    activation.refuse_unsafe_reboot(case, nvidia=False)
    reboot = Step(f"Reboot into the new {stack.module}", Reboot(("systemctl", "reboot"), stack.module), "reboot")
    return [*disk, reboot, load]


def bake(case: Case) -> list[Step]:
    (gpu,), kernel = known(case.facts.pci).unwatched, known(case.facts.kernel)
    vendor = vendors.of(gpu)
    stack = vendor.stack(gpu.device)
    _codename(case, vendor, stack)
    _refuse_old_kernel(stack, [gpu], kernel)
    if len(vendor.stacks) > 1 and not case.options.gpu:
        case.notes.append(f"This image gets {stack.name}. For a GPU that needs another module, name it with --gpu.")
    return _install(case, vendor, stack, [kernel])


def _one_stack(vendor: Vendor, gpus: list[PciDevice], *, strict: bool) -> Stack:
    needed = {vendor.stack(gpu.device).module: vendor.stack(gpu.device) for gpu in gpus}
    if strict and len(needed) > 1:
        raise RefusedError(f"These GPUs need {' and '.join(needed)}, whose packages clash. Install them by hand.")
    return next(iter(needed.values()))


def _install(case: Case, vendor: Vendor, stack: Stack, kernels: list[Kernel]) -> list[Step]:
    """Return the steps that install what is missing of the tools, and of the module for these kernels."""
    without_module = [kernel for kernel in kernels if not _path(case, stack, kernel)]
    unbuilt = [kernel for kernel in kernels if stack.dkms and not _path(case, stack, kernel).startswith("updates/")]
    if without_module or unbuilt:
        _codename(case, vendor, stack)  # refuses a system that has no recipe
    # Ubuntu's cloud kernels leave the GPU drivers, and the modules that those rest on, to an extra package.
    extras = [want for kernel in without_module for want in packages.manager(case).extra_modules(case, kernel.release)]
    driver = _missing_driver(case, stack, unbuilt) if kernels else []
    parts = [
        _Part("the kernel's extra modules", None, extras),
        _Part(f"the {stack.module} driver", stack.dkms, driver),
        _Part(f"{vendor.title}'s tools", stack.tools, _missing_tools(case, vendor, stack)),
    ]
    found = []
    if missing := [part for part in parts if part.wants]:
        codename = _codename(case, vendor, stack)
        archives = {part.archive.name: part.archive for part in missing if part.archive}
        for archive in archives.values():
            found += _repository(case, archive, codename)
        installs = [step for part in missing for step in packages.install(case, part.what, part.wants)]
        found += [packages.refresh(case), *packages.downloads_first(installs)]
    found += _build(stack, unbuilt)
    return part_of("driver_install" if kernels else "toolkit", found)


def _missing_driver(case: Case, stack: Stack, unbuilt: list[Kernel]) -> list[Want]:
    if stack.dkms is None:
        return []
    wants = [Want(name) for name in stack.dkms.packages if name not in packages.installed(case)]
    if unbuilt:
        modules.refuse_unsigned(case)
        wants += modules.build_tools(case, unbuilt)
    return wants


def _missing_tools(case: Case, vendor: Vendor, stack: Stack) -> list[Want]:
    """Return the tools to install, unless the node has a probe that can see its GPUs."""
    present = packages.installed(case)
    has_probe = any(probe.argv[0] in case.survey.programs for probe in vendor.probes)
    has_runtime = not stack.runtime or stack.runtime in present
    if has_probe and has_runtime:
        return []
    return [Want(name) for name in stack.tools.packages if name not in present]


def _build(stack: Stack, kernels: list[Kernel]) -> Iterator[Step]:
    for kernel in kernels:
        build = Autoinstall(("dkms", "autoinstall", "-k", kernel.release), kernel.release, stack.module)
        yield Step(f"Build {stack.module} for kernel {kernel.release}, unless its package did", build)
    if kernels:
        rebuild = Execute(("update-initramfs", "-u", "-k", "all"), 1800, if_installed=True)
        yield Step(f"Rebuild the initramfs, which may hold the kernel's own {stack.module}", rebuild)


def _repository(case: Case, archive: Archive, codename: str) -> list[Step]:
    suite = archive.suite.format(codename=codename)
    repository = sources.Repository(archive.name, archive.home + archive.path, archive.key, suite=suite)
    return list(repositories.signed(case, repository, archive.home))


def _path(case: Case, stack: Stack, kernel: Kernel) -> str:
    return case.survey.modules.get(kernel.release, {}).get(stack.module, "")


def _codename(case: Case, vendor: Vendor, stack: Stack) -> str:
    system, architecture = known(case.facts.system), case.survey.architecture
    name = next((name for name in sources.system_names(system) if name in stack.systems), "")
    if not name or architecture != _ARCHITECTURE:
        here = f"{system.id or 'this system'} {system.version}".strip()
        raise RefusedError(
            f"No recipe for {vendor.title}'s {stack.name} is known for {here} on {architecture}. "
            f"Supported: {', '.join(stack.systems)}, on {_ARCHITECTURE}."
        )
    return stack.systems[name]


def _refuse_old_kernel(stack: Stack, gpus: list[PciDevice], kernel: Kernel) -> None:
    for gpu in gpus:
        first = stack.first_kernel.get(gpu.device)
        if first and versions.numbers(kernel.release)[:2] < versions.numbers(first):
            raise RefusedError(
                f"{vendors.in_words(gpu)} needs kernel {first} or newer, and this one is {kernel.release}. "
                "Install a newer one, such as Ubuntu's hardware enablement kernel, then try again."
            )
