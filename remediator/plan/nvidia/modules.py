"""The kernel module as a file: whether it would work, and how it is built. nouveau's blacklist is here too."""

import re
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

_IMAGE_META = re.compile(r"linux-image-(?!extra|unsigned|signed)([a-z].*)")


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
    wanted = safety.driver_version(facts)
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


def build(kernel: Kernel, name: str, version: str) -> Step:
    action = Build(commands.build_command(name, version, kernel.release), kernel.release)
    return Step(f"Build the module for kernel {kernel.release}, unless it has one that fits", action)


def blacklist_nouveau(case: Case) -> Iterator[Step]:
    text = maybe(case.survey.files.get(paths.NOUVEAU_BLACKLIST)) or ""
    missing = [line for line in ("blacklist nouveau", "options nouveau modeset=0") if line not in text.splitlines()]
    if missing:
        yield Step("Blacklist nouveau", Write(paths.NOUVEAU_BLACKLIST, "\n".join([*text.splitlines(), *missing, ""])))
    dracut = "dracut" in case.survey.programs and "update-initramfs" not in case.survey.programs
    command: tuple[str, ...] = ("dracut", "--force", "--regenerate-all")
    if known(case.facts.system).family == "debian" and not dracut:
        command = ("update-initramfs", "-u", "-k", "all")
    yield Step("Rebuild the initramfs, so that nouveau stays out at boot", Execute(command, 1800, if_installed=True))
