"""Plans how Fabric Manager is installed and started. It starts only with a driver of exactly its own version."""

import re
from collections.abc import Iterator

from exporter.checks import catalogue as checks
from exporter.checks import commands, safety
from exporter.host import paths, versions
from exporter.host.facts import Fabric, Package, known, maybe
from remediator.errors import RefusedError
from remediator.plan import packages
from remediator.plan.actions import BRANCH, Await, Execute, Restart, Write
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia import modules, sources
from remediator.plan.packages import Want, repositories

UNIT = "nvidia-fabricmanager.service"
_MANAGER_FAULTS = (checks.FABRIC_MANAGER_MISSING, checks.FABRIC_MANAGER_MISMATCH, checks.FABRIC_MANAGER_DOWN)
_ANY_PACKAGE = r"nvidia-fabric-?manager(-\d+)?(-server)?"
_UBUNTU_PACKAGE = f"nvidia-fabricmanager-{BRANCH}"
# Its name in NVIDIA's repositories from branch 580 on, and before that by family.
_PACKAGE, _RENAMED_IN = "nvidia-fabricmanager", 580
_OLD_PACKAGES = {"debian": f"nvidia-fabricmanager-{BRANCH}", "rhel": "nvidia-fabric-manager"}

_UMAD_LIBRARIES = {"debian": "libibumad3", "rhel": "libibumad", "suse": "libibumad3"}
# The oldest kernel on which NVIDIA supports an HGX B200 or B300, by family. RHEL's kernels have backports.
_FIRST_NVLINK5_KERNEL = {"debian": (5, 17), "suse": (5, 17)}
# The systems for which NVIDIA's CUDA repository has nvlsm. Ubuntu, whose driver is its own, needs it added.
_NVLSM_SYSTEMS = ("debian-12", "debian-13", "rhel-9", "rhel-10")
_NVLSM_ON_X86 = ("ubuntu-22.04", "ubuntu-24.04", "ubuntu-26.04")


def nvidia_package(case: Case, branch: int) -> str:
    """Return the name of Fabric Manager's package in NVIDIA's own repositories."""
    return nvidia_package_up_to(case, branch).replace(BRANCH, str(branch))


def nvidia_package_up_to(case: Case, max_branch: int) -> str:
    """Return that name for the newest branch up to a limit. It may hold the blank for the branch."""
    if max_branch >= _RENAMED_IN:
        return _PACKAGE
    return _OLD_PACKAGES.get(known(case.facts.system).family, _UBUNTU_PACKAGE)


def retrofit(case: Case, *, reloading: bool) -> list[Step]:
    """Return the steps that install what the installed driver lacks, from the repositories that the host has."""
    mismatch = case.wants(checks.FABRIC_MANAGER_MISMATCH) or (reloading and case.fails(checks.FABRIC_MANAGER_MISMATCH))
    if not (mismatch or case.wants(*_MANAGER_FAULTS)) or _has_owner(case):
        return []
    fabric = known(case.facts.fabric)
    assert fabric is not None
    installs: list[Step] = []
    if mismatch or not fabric.binary:
        installs += _install_manager(case)
    installs += _nvlink5(case, fabric)
    if not installs:
        return []
    return [packages.refresh(case), *packages.downloads_first(installs)]


def nvlink5_packages(case: Case, source: sources.Source) -> list[Step]:
    """Return what an HGX B200 or B300 needs after a fresh driver, since it manages its switches over InfiniBand."""
    fabric = known(case.facts.fabric)
    if fabric is None or fabric.board != "nvlink5":
        return []
    built_in = source in (*sources.SOURCES, *sources.SIGNED_SOURCES)
    repository = _nvlsm_repository(case) if built_in and not fabric.nvlsm else []
    return [*repository, *_nvlink5(case, fabric)]


def start(case: Case, *, installed: bool, driver_started: bool) -> Iterator[Step]:
    """Yield the steps that start Fabric Manager where it needs that, and wait for the fabric.

    `installed` says that earlier steps install it, and `driver_started` that they load the driver, reset or reboot.
    """
    fabric = maybe(case.facts.fabric)
    if case.wants(checks.FABRIC_NOT_READY):
        _refuse_restart(case)
    if fabric is None or not (installed or fabric.binary) or _has_owner(case):
        return
    must_restart = installed or case.wants(*checks.FABRIC_FAULTS)
    if not (must_restart or driver_started):
        return
    if must_restart or not fabric.service.running:
        if fabric.board == "nvlink5":
            yield from _ib_umad(case, load=not fabric.ib_umad or driver_started)
        # A daemon-reload can cut running containers off their GPUs.
        yield Step("Have Fabric Manager start at boot", Execute(("systemctl", "enable", "--no-reload", UNIT)))
        verb = "Restart" if fabric.service.running else "Start"
        yield Step(f"{verb} Fabric Manager", Restart(("systemctl", "restart", "--no-block", UNIT), UNIT))
    query = ("nvidia-smi", "--query-gpu=fabric.state,fabric.status", "--format=csv")
    yield Step("Wait until every GPU's fabric is Completed and Success", Await(query, "fabric"))


def _has_owner(case: Case) -> bool:
    """Return whether someone else installs and starts Fabric Manager, together with the driver."""
    owners = maybe(case.facts.owners)
    return bool(owners and owners.driver)


def _refuse_restart(case: Case) -> None:
    owners = maybe(case.facts.owners)
    if maybe(case.facts.fabric) is None or owners is None or owners.driver:
        raise RefusedError("The fabric is not ready, and this host runs no Fabric Manager of its own to restart.")
    if case.wants(*_MANAGER_FAULTS):
        return
    for attempt in case.survey.attempts:
        if checks.FABRIC_NOT_READY in attempt.checks and "fabric_manager" in attempt.tried:
            raise RefusedError(
                "The fabric is still not ready after a restart of Fabric Manager. Read /var/log/fabricmanager.log; "
                "`nvidia-gpu-remediator ack` allows another restart."
            )


def _install_manager(case: Case) -> list[Step]:
    version = safety.driver_version(case.facts)
    if not version:
        raise RefusedError("Fabric Manager must match the driver, and none is installed. Repair the driver first.")
    name, present = _package(case, version), packages.installed(case)
    if name in present and present[name].version == version:
        _refuse_transitional(case, name, version)
        return packages.reinstall(case, f"Fabric Manager {version}", [present[name]])
    has_another = any(re.fullmatch(_ANY_PACKAGE, other) for other in present if other != name)
    may_remove = _ANY_PACKAGE if has_another else ""
    return packages.install(case, f"Fabric Manager {version}", [Want(name, version)], may_remove)


def _refuse_transitional(case: Case, name: str, version: str) -> None:
    """Refuse to reinstall a package that has the right version, but only pulls in a newer branch's."""
    for other in packages.installed(case).values():
        if re.fullmatch(_ANY_PACKAGE, other.name) and versions.sort_key(other.version) > versions.sort_key(version):
            raise RefusedError(
                f"{name} is only a transitional package for {other.name}, so it cannot give driver {version} its "
                f"Fabric Manager. Upgrade the driver to {other.version}."
            )


def _package(case: Case, version: str) -> str:
    """Return Fabric Manager's package in the repository that the installed driver came from."""
    system, branch = known(case.facts.system), versions.numbers(version)[0]
    if system.family and system.family not in _OLD_PACKAGES:
        raise RefusedError(f"This board needs Fabric Manager {version}, and no package of it is known for {system.id}.")
    if any(map(_is_from_ubuntus_archive, commands.driver_packages(case.facts))):
        return _UBUNTU_PACKAGE.replace(BRANCH, str(branch))
    return nvidia_package(case, branch)


def _is_from_ubuntus_archive(package: Package) -> bool:
    return "-server" in package.name or "ubuntu0." in package.full_version


def _nvlsm_repository(case: Case) -> list[Step]:
    system, architecture = known(case.facts.system), case.survey.architecture
    names = set(sources.system_names(system))
    if names.intersection(_NVLSM_SYSTEMS):
        return []
    if names.intersection(_NVLSM_ON_X86) and architecture == "x86_64":
        return repositories.cuda_for_nvlsm(case)
    raise RefusedError(
        f"This board needs nvlsm, and no source of it is known for {system.id} {system.version} on {architecture}. "
        "Add one with --sources."
    )


def _nvlink5(case: Case, fabric: Fabric) -> list[Step]:
    """Return the steps that install the subnet manager and the ib_umad module, as far as the board lacks them."""
    if fabric.board != "nvlink5":
        return []
    wants = [*_subnet_manager(case, fabric), *_ib_umad_packages(case, fabric)]
    return packages.install(case, "the NVLink subnet manager", wants) if wants else []


def _subnet_manager(case: Case, fabric: Fabric) -> list[Want]:
    if fabric.nvlsm:
        return []
    family, release = known(case.facts.system).family, known(case.facts.kernel).release
    if versions.numbers(release) < _FIRST_NVLINK5_KERNEL.get(family, ()):
        case.notes.append(f"NVIDIA supports this board from kernel 5.17 on, and this one is {release}.")
    return [Want("nvlsm"), Want("infiniband-diags"), Want(_UMAD_LIBRARIES.get(family, "libibumad"))]


def _ib_umad_packages(case: Case, fabric: Fabric) -> list[Want]:
    """Return the packages that may have ib_umad, for the kernels that lack it."""
    running = known(case.facts.kernel).release
    wants = []
    for kernel in modules.kernels(case):
        on_disk = "ib_umad" in case.survey.modules.get(kernel.release, {})
        loaded = fabric.ib_umad and kernel.release == running
        if not on_disk and not loaded:
            wants += packages.manager(case).extra_modules(case, kernel.release)
    return wants


def _ib_umad(case: Case, *, load: bool) -> Iterator[Step]:
    text = maybe(case.survey.files.get(paths.IB_UMAD_AUTOLOAD)) or ""
    if "ib_umad" not in text.split():
        autoload = Write(paths.IB_UMAD_AUTOLOAD, "\n".join([*text.splitlines(), "ib_umad\n"]))
        yield Step("Have ib_umad load at boot", autoload)
    if load:
        yield Step("Load ib_umad, which Fabric Manager needs", Execute(("modprobe", "ib_umad")))
