"""The kernel module as a file: whether it would work, and how it is built. nouveau's blacklist is here too."""

import re
from collections.abc import Iterator

from exporter.checks import commands
from exporter.host import hardware, versions
from exporter.host.facts import DkmsModule, Facts, Kernel, Unknown, known, maybe
from remediator.errors import RefusedError
from remediator.plan import packages
from remediator.plan.actions import Build, Execute, Write
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.packages import Want

_BLACKLIST = "/etc/modprobe.d/blacklist-nouveau.conf"
_IMAGE_META = re.compile(r"linux-image-(?!extra|unsigned|signed)([a-z].*)")


def driver_version(facts: Facts) -> str:
    """The version to keep: the libraries', or what is left to tell it."""
    libraries, loaded = known(facts.libraries), maybe(facts.loaded)
    candidates = (
        [library.version for library in libraries.found],
        [library.version for library in libraries.dangling],
        [package.version for package in commands.driver_packages(facts)],
        [loaded.version if loaded else ""],
    )
    return next((max(found, key=versions.sort_key) for found in candidates if any(found)), "")


def misfit(facts: Facts, kernel: Kernel) -> str:
    """Why the kernel's module file is not the one to load; "" if it is."""
    module, wanted = kernel.module, driver_version(facts)
    if module is None:
        return f"kernel {kernel.release} has no nvidia module"
    if isinstance(module.version, Unknown):
        return module.version.reason
    if wanted and module.version != wanted:
        return f"the module of kernel {kernel.release} is {module.version}, but the libraries are {wanted}"
    # RHEL and SUSE keep a stable kernel ABI, and share one module between kernels.
    if module.built_for not in ("", kernel.release) and known(facts.system).family == "debian":
        return f"the module of kernel {kernel.release} was built for {module.built_for}"
    return ""


def rejection(facts: Facts, kernel: Kernel) -> str:
    module = kernel.module
    if module is None or module.signature == "present" or not known(facts.signatures_enforced):
        return ""
    cause = "is not signed" if module.signature == "none" else "is signed with a key that is not enrolled"
    return f"Secure Boot is on, and {module.path} {cause}"


def unsuitable(facts: Facts, kernel: Kernel) -> str:
    """Why the installed driver would cost a GPU. One that the loaded driver cannot drive either is no loss."""
    version, loaded = driver_version(facts), maybe(facts.loaded)
    flavour = kernel.module.flavour if kernel.module else ""
    for gpu in known(facts.pci).gpus if version else ():
        need = hardware.unmet_need(gpu.device, version, flavour)
        if need and not (loaded and hardware.unmet_need(gpu.device, loaded.version, loaded.flavour)):
            return f"the installed driver is {f'{version} {flavour}'.strip()}, but GPU {gpu.address} {need}"
    return ""


def refuse_unsigned(case: Case) -> None:
    """Before a build: DKMS signs with a key of its own, which only a person at the console can enrol."""
    facts = case.facts
    if not known(facts.signatures_enforced) or case.survey.key_enrolled:
        return
    module = known(facts.kernel).module
    if not (module and module.signature == "present" and maybe(facts.dkms)):
        raise RefusedError(f"Secure Boot is on, and would reject a module that DKMS builds. {commands.SIGN_MODULE}")


def kernels(case: Case) -> list[Kernel]:
    """The running kernel, and the one that boots next if that is another."""
    running, following = known(case.facts.kernel), maybe(case.facts.next_kernel)
    return [running, following] if following and following.release != running.release else [running]


def buildable(facts: Facts) -> DkmsModule | None:
    wanted = driver_version(facts)
    return next((dkms for dkms in maybe(facts.dkms) or () if dkms.has_source and dkms.version == wanted), None)


def headers(case: Case, kernel: Kernel) -> list[Want]:
    if kernel.headers:
        return []
    family, release = known(case.facts.system).family, kernel.release
    if family == "rhel":
        release, _, variant = release.partition("+")
        return [Want(f"kernel-{variant}-devel-{release}" if variant else f"kernel-devel-{release}")]
    return [Want(f"linux-headers-{release}" if family == "debian" else f"kernel-{release.rpartition('-')[2]}-devel")]


def build_tools(case: Case, kernels: list[Kernel]) -> list[Want]:
    """Also the headers' metapackage, without which the next kernel would arrive with no module."""
    present = packages.installed(case)
    metas = [f"linux-headers-{match[1]}" for match in map(_IMAGE_META.fullmatch, present) if match]
    needed = [want for kernel in kernels for want in headers(case, kernel)]
    return [*needed, *(Want(name) for name in ("dkms", *metas) if name not in present)]


def build_command(name: str, version: str, release: str) -> tuple[str, ...]:
    """Without --force, DKMS skips a module that it believes to be installed."""
    return ("dkms", "install", "--force", f"{name}/{version}", "-k", release)


def build(kernel: Kernel, name: str, version: str) -> Step:
    action = Build(build_command(name, version, kernel.release), kernel.release)
    return Step(f"Build the module for kernel {kernel.release}, unless it has one that fits", action)


def blacklist_nouveau(case: Case) -> Iterator[Step]:
    text = maybe(case.survey.files.get(_BLACKLIST)) or ""
    missing = [line for line in ("blacklist nouveau", "options nouveau modeset=0") if line not in text.splitlines()]
    if missing:
        yield Step("Blacklist nouveau", Write(_BLACKLIST, "\n".join([*text.splitlines(), *missing, ""])))
    dracut = "dracut" in case.survey.programs and "update-initramfs" not in case.survey.programs
    command: tuple[str, ...] = ("dracut", "--force", "--regenerate-all")
    if known(case.facts.system).family == "debian" and not dracut:
        command = ("update-initramfs", "-u", "-k", "all")
    yield Step("Rebuild the initramfs, so that nouveau stays out at boot", Execute(command, 1800, if_installed=True))
