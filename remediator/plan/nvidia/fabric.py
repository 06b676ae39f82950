"""Fabric Manager, which starts only with a driver of exactly its own version."""

import re
from collections.abc import Iterator

from exporter.checks import catalogue as checks
from exporter.checks import commands, safety
from exporter.host import paths, versions
from exporter.host.facts import known, maybe
from remediator.errors import RefusedError
from remediator.plan import packages
from remediator.plan.actions import Await, Execute, Restart, Write
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia import sources
from remediator.plan.packages import Want, repositories

UNIT = "nvidia-fabricmanager.service"
_PACKAGE = r"nvidia-fabric-?manager(-\d+)?(-server)?"
_RENAMED_IN = 580
_NVLSM_SYSTEMS = ("debian-12", "debian-13", "rhel-9", "rhel-10")
_NVLSM_ON_X86 = ("ubuntu-22.04", "ubuntu-24.04")


def nvidia_package(case: Case, branch: int) -> str:
    """Its name in NVIDIA's own repositories."""
    if branch >= _RENAMED_IN:
        return "nvidia-fabricmanager"
    return "nvidia-fabric-manager" if known(case.facts.system).family == "rhel" else f"nvidia-fabricmanager-{branch}"


def retrofit(case: Case, *, reloading: bool) -> list[Step]:
    """For the driver that is installed, from the repositories that the host has. None is added."""
    mismatch = case.wants(checks.FABRIC_MANAGER_MISMATCH) or (reloading and case.fails(checks.FABRIC_MANAGER_MISMATCH))
    if not (mismatch or case.wants(checks.FABRIC_MANAGER_MISSING)):
        return []
    fabric, version = known(case.facts.fabric), safety.driver_version(case.facts)
    assert fabric is not None
    installs: list[Step] = []
    if mismatch or not fabric.binary:
        if not version:
            raise RefusedError("Fabric Manager must match the driver, and none is installed. Repair the driver first.")
        name = _package(case, version)
        present = packages.installed(case)
        others = [other for other in present if re.fullmatch(_PACKAGE, other) and other != name]
        if name in present and present[name].version == version:
            installs += packages.reinstall(case, f"Fabric Manager {version}", [present[name]])
        else:
            wants = [Want(name, version)]
            installs += packages.install(case, f"Fabric Manager {version}", wants, _PACKAGE if others else "")
    if fabric.board == "nvlink5" and not fabric.nvlsm:
        installs += _nvlink5(case)
    return [packages.refresh(case), *packages.downloads_first(installs)]


def nvlink5_packages(case: Case, source: sources.Source) -> list[Step]:
    """After a fresh driver. An HGX B200 or B300 manages its switches over InfiniBand."""
    fabric, system = known(case.facts.fabric), known(case.facts.system)
    if fabric is None or fabric.board != "nvlink5" or fabric.nvlsm:
        return []
    if source not in sources.SOURCES:
        return _nvlink5(case)
    supported = _NVLSM_SYSTEMS + (_NVLSM_ON_X86 if case.survey.architecture == "x86_64" else ())
    if set(supported).isdisjoint(sources.system_names(system)):
        raise RefusedError(
            f"This board needs nvlsm, and no source of it is known for {system.id} {system.version} on "
            f"{case.survey.architecture}. Add one with --sources."
        )
    return [*(repositories.cuda_for_nvlsm(case) if system.id == "ubuntu" else ()), *_nvlink5(case)]


def start(case: Case, *, installed: bool, driver_started: bool) -> Iterator[Step]:
    """`installed`: earlier steps install it. `driver_started`: they load the driver, reset a GPU or reboot."""
    fabric = maybe(case.facts.fabric)
    if case.wants(checks.FABRIC_NOT_READY):
        _refuse_restart(case)
    if fabric is None or not (installed or (fabric.binary and (driver_started or case.wants(*checks.FABRIC_FAULTS)))):
        return
    if installed or case.wants(*checks.FABRIC_FAULTS) or not fabric.service.running:
        if fabric.board == "nvlink5":
            yield from _ib_umad(case, load=not fabric.ib_umad or driver_started)
        # A daemon-reload can cut running containers off their GPUs.
        yield Step("Have Fabric Manager start at boot", Execute(("systemctl", "enable", "--no-reload", UNIT)))
        verb = "Restart" if fabric.service.running else "Start"
        yield Step(f"{verb} Fabric Manager", Restart(("systemctl", "restart", "--no-block", UNIT), UNIT))
    query = ("nvidia-smi", "--query-gpu=fabric.state,fabric.status", "--format=csv")
    yield Step("Wait until every GPU's fabric is Completed and Success", Await(query, "fabric"))


def _refuse_restart(case: Case) -> None:
    fabric = maybe(case.facts.fabric)
    if fabric is None or maybe(case.facts.owners) is None or known(case.facts.owners).driver:
        raise RefusedError("The fabric is not ready, and this host runs no Fabric Manager of its own to restart.")
    restarted = any(checks.FABRIC_NOT_READY in a.checks and "fabric_manager" in a.tried for a in case.survey.attempts)
    if restarted and not case.wants(
        checks.FABRIC_MANAGER_MISSING, checks.FABRIC_MANAGER_MISMATCH, checks.FABRIC_MANAGER_DOWN
    ):
        raise RefusedError(
            "The fabric is still not ready after a restart of Fabric Manager. Read /var/log/fabricmanager.log; "
            "`nvidia-gpu-remediator ack` allows another restart."
        )


def _package(case: Case, version: str) -> str:
    system, branch = known(case.facts.system), versions.numbers(version)[0]
    if system.family == "suse":
        raise RefusedError(f"This board needs Fabric Manager {version}, and no package of it is known for SUSE.")
    driver = commands.driver_packages(case.facts)
    if any("-server" in package.name or "ubuntu0." in package.full_version for package in driver):  # Ubuntu's archive
        return f"nvidia-fabricmanager-{branch}"
    return nvidia_package(case, branch)


def _nvlink5(case: Case) -> list[Step]:
    system, release = known(case.facts.system), known(case.facts.kernel).release
    names = ["nvlsm", "infiniband-diags", "libibumad3" if system.family == "debian" else "libibumad"]
    if system.id == "ubuntu":
        names.append(f"linux-modules-extra-{release}")
    if system.family != "rhel" and versions.numbers(release) < (5, 17):
        case.notes.append(f"NVIDIA supports this board from kernel 5.17 on, and this one is {release}.")
    return packages.install(case, "the NVLink subnet manager", [Want(name) for name in names])


def _ib_umad(case: Case, *, load: bool) -> Iterator[Step]:
    text = maybe(case.survey.files.get(paths.IB_UMAD_AUTOLOAD)) or ""
    if "ib_umad" not in text.split():
        yield Step(
            "Have ib_umad load at boot", Write(paths.IB_UMAD_AUTOLOAD, "\n".join([*text.splitlines(), "ib_umad\n"]))
        )
    if load:
        yield Step("Load ib_umad, which Fabric Manager needs", Execute(("modprobe", "ib_umad")))
