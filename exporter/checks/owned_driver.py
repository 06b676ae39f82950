"""Judges a driver that someone else manages. The host's packages and its module on disk say nothing about it."""

from exporter.checks import operator
from exporter.checks.verdict import Verdict, failed, passed, skipped
from exporter.host.facts import Facts, known, maybe
from exporter.host.facts.owners import CONTAINER_HOST, VGPU_MANAGER, WINDOWS
from exporter.host.owners import WSL_LIBRARIES
from exporter.host.system import OPERATOR_DRIVER_ROOT

CONTAINER_SMI = ("chroot", OPERATOR_DRIVER_ROOT, "nvidia-smi")  # it needs that container's libraries and sockets


def version_mismatch(facts: Facts) -> Verdict:
    loaded, libraries, owner = known(facts.loaded), known(facts.libraries), known(facts.owners).driver
    if owner == WINDOWS:
        return _on_wsl(facts)
    versioned = [library for library in libraries.found if library.version]
    if not loaded or not versioned:
        return skipped(f"the driver belongs to {owner}, and no library of it tells its version")
    differing = [library for library in versioned if library.version != loaded.version]
    if not differing:
        return passed(f"the module and the libraries are both {loaded.version}")
    fix = where_to_look(facts)
    if owner == CONTAINER_HOST:
        fix = (
            f"The module belongs to {owner}. Install the libraries of exactly {loaded.version} in the container, "
            "for example with NVIDIA's .run file and --no-kernel-module. Restarting the container does not help."
        )
    summary = f"the loaded module is {loaded.version}, but the libraries are {differing[0].version}"
    return failed(summary, fix, [f"{library.name} is {library.path}" for library in libraries.found])


def files_missing(facts: Facts) -> Verdict:
    libraries, owner = known(facts.libraries), known(facts.owners).driver
    has_some = bool(libraries.found or libraries.dangling)
    if owner == VGPU_MANAGER or not (in_driver_container(facts) or (owner == CONTAINER_HOST and has_some)):
        return skipped(f"the driver belongs to {owner}")
    if not libraries.missing:
        return passed(f"the libraries are in place, and the module belongs to {owner}")
    fix = where_to_look(facts)
    if owner == CONTAINER_HOST:
        fix = f"The module belongs to {owner}. Install the libraries of its version in the container, with no module."
    return failed(f"missing: {', '.join(libraries.missing)}", fix)


def in_driver_container(facts: Facts) -> bool:
    """Return whether the driver's files are those of the GPU Operator's driver container, and can be read now."""
    found = maybe(facts.operator)
    return bool(found and found.driver_root)


def with_its_smi(facts: Facts, command: tuple[str, ...]) -> tuple[str, ...]:
    """Return an nvidia-smi command as it must be run on this node: in the driver container, if there is one."""
    return (*CONTAINER_SMI, *command[1:]) if in_driver_container(facts) else command


def where_to_look(facts: Facts) -> str:
    """Return who owns the driver, and what a person should look at in place of a repair."""
    owner, found = known(facts.owners).driver, maybe(facts.operator)
    if owner == CONTAINER_HOST:
        return f"The driver belongs to {owner}, and is left alone. Run `nvidia-gpu-exporter doctor` there."
    if not found or not found.runs_driver:
        return f"The driver belongs to {owner}, and is left alone. Look at that owner's log."
    start = "The driver belongs to the GPU Operator, and is left alone."
    progress = maybe(found.progress)
    if progress and progress.stage == "driver" and progress.error:
        return f"{start} It is stuck: {operator.explained(progress.error)}. {operator.advice(progress.error)}"
    return (
        f"{start} Read the log of this node's nvidia-driver-daemonset pod, and check its image (driver.version). "
        "Drain the node before you delete that pod."
    )


def _on_wsl(facts: Facts) -> Verdict:
    """WSL 2 has no module. Its libraries come from Windows, and a Linux driver's cannot work in their place."""
    foreign = [library for library in known(facts.libraries).found if library.version]
    foreign = [library for library in foreign if not library.path.startswith("/usr/lib/wsl/")]
    if not foreign:
        return passed("the libraries are those of the Windows driver")
    return failed(
        f"the libraries of Linux driver {foreign[0].version} hide those of the Windows driver in {WSL_LIBRARIES}",
        "The driver belongs to Windows. Remove the Linux driver's packages from WSL, then run `ldconfig`.",
        [f"{library.name} is {library.path}" for library in foreign],
    )
