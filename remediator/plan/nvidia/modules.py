"""Plans how the kernel module is built with DKMS, and how nouveau is kept out of its way."""

from collections.abc import Iterator

from exporter.checks import commands, safety
from exporter.host import paths
from exporter.host.facts import DkmsModule, Facts, Kernel, known, maybe
from remediator.errors import RefusedError
from remediator.plan import packages
from remediator.plan.actions import Build, Execute, Write
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.packages import Want

# What a new driver may push out: the old one's packages. The container toolkit's are not among them, and nor are
# Ubuntu's kernels for NVIDIA's machines, such as linux-image-nvidia.
DRIVER_PACKAGES = (
    r"(?!.*container)(?!linux-(?!(modules|objects|signatures)-nvidia-))"
    r".*(nvidia|libcuda|libnvcuvid|libnvoptix|libxnvctrl|cuda-drivers).*"
)
_BLACKLIST_LINES = ("blacklist nouveau", "options nouveau modeset=0")
_DRACUT = ("dracut", "--force", "--regenerate-all")
_INITRAMFS_BY_FAMILY = {"debian": ("update-initramfs", "-u", "-k", "all")}


def would_be_rejected(case: Case) -> bool:
    """Return whether Secure Boot would reject a module that DKMS builds.

    DKMS signs with a key of its own, which only a person at the console can enrol.
    """
    facts = case.facts
    if not known(facts.signatures_enforced) or case.survey.key_enrolled:
        return False
    module = known(facts.kernel).module
    if module is None or not maybe(facts.dkms):
        return True
    # The site may sign with another key. A module under kernel/ came from a package, and tells nothing about DKMS.
    return module.signature != "present" or "/kernel/" in module.path


def refuse_unsigned(case: Case) -> None:
    """Refuse a build whose module Secure Boot would reject."""
    if would_be_rejected(case):
        raise RefusedError(f"Secure Boot is on, and would reject a module that DKMS builds. {commands.SIGN_MODULE}")


def kernels(case: Case) -> list[Kernel]:
    """Return the running kernel, and the one that boots next if that is another."""
    running, following = known(case.facts.kernel), maybe(case.facts.next_kernel)
    if following and following.release != running.release:
        return [running, following]
    return [running]


def buildable(facts: Facts) -> DkmsModule | None:
    """Return the source that DKMS has of the installed driver, or None."""
    wanted = safety.driver_version(facts)
    for source in maybe(facts.dkms) or ():
        if source.has_source and source.version == wanted:
            return source
    return None


def headers(case: Case, kernel: Kernel) -> list[Want]:
    """Return the package with a kernel's headers, unless they are there."""
    if kernel.headers:
        return []
    return [Want(packages.manager(case).headers(kernel.release))]


def build_tools(case: Case, kernels: list[Kernel]) -> list[Want]:
    """Return what is missing for DKMS to build for these kernels, and for later ones."""
    needed = [want for kernel in kernels for want in headers(case, kernel)]
    if "dkms" not in packages.installed(case):
        needed.append(Want("dkms"))
    return needed + packages.manager(case).dkms_companions(case, kernels)


def build(kernel: Kernel, name: str, version: str) -> Step:
    action = Build(commands.build_command(name, version, kernel.release), kernel.release)
    return Step(f"Build the module for kernel {kernel.release}, unless it has one that fits", action)


def blacklist_nouveau(case: Case) -> Iterator[Step]:
    """Yield the steps that keep nouveau from loading at the next boot."""
    lines = (maybe(case.survey.files.get(paths.NOUVEAU_BLACKLIST)) or "").splitlines()
    if missing := [line for line in _BLACKLIST_LINES if line not in lines]:
        yield Step("Blacklist nouveau", Write(paths.NOUVEAU_BLACKLIST, "\n".join([*lines, *missing, ""])))
    rebuild = Execute(_initramfs_command(case), 1800, if_installed=True)
    yield Step("Rebuild the initramfs, so that nouveau stays out at boot", rebuild)


def _initramfs_command(case: Case) -> tuple[str, ...]:
    programs = case.survey.programs
    if "dracut" in programs and "update-initramfs" not in programs:
        return _DRACUT
    return _INITRAMFS_BY_FAMILY.get(known(case.facts.system).family, _DRACUT)
