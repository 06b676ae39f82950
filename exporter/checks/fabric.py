"""Fabric Manager, without which CUDA does not start on a board with NVSwitches."""

from exporter.checks import commands, owned_driver
from exporter.checks.verdict import Verdict, counted, failed, passed, skipped
from exporter.host.facts import Fabric, Facts, known, maybe
from exporter.host.root import UnreadableError

_NOT_INSTALLED = "Fabric Manager is not installed"
_OTHER_IMAGE = (
    "Fabric Manager belongs to the GPU Operator's driver container, and is left alone. "
    "Choose a driver image that has it at the driver's exact version (driver.version)."
)
_READ_LOGS = (
    "Fabric Manager belongs to the GPU Operator's driver container, and is left alone. Read /var/log/fabricmanager.log "
    "and the log of this node's nvidia-driver-daemonset pod. Drain the node before you delete that pod."
)


def manager_missing(facts: Facts) -> Verdict:
    fabric = _fabric(facts)
    absent = [] if fabric.binary else ["Fabric Manager"]
    if fabric.board == "nvlink5" and not fabric.nvlsm:
        absent.append("nvlsm")
    if not absent:
        return passed("Fabric Manager is installed")
    if owned_driver.in_driver_container(facts):
        return failed(f"this board needs {' and '.join(absent)}, which the driver container lacks", _OTHER_IMAGE)
    libraries, loaded = maybe(facts.libraries), maybe(facts.loaded)
    version = (libraries.version if libraries else "") or (loaded.version if loaded else "")
    fix = f"systemctl enable --now {fabric.service.unit}"
    if "nvlsm" in absent:
        fix = commands.then(commands.install(facts, ["nvlsm", "infiniband-diags"]), fix)
    if not fabric.binary:
        fix = commands.then(commands.fabric_manager(facts, version), fix)
    return failed(f"this board needs {' and '.join(absent)}, which it lacks", fix)


def manager_mismatch(facts: Facts) -> Verdict:
    fabric = _fabric(facts)
    if not fabric.binary:
        return skipped(_NOT_INSTALLED)
    # The installed driver is the one to match: after an upgrade of both, only the reboot is outstanding.
    driver = known(facts.libraries).version
    if not driver and (loaded := known(facts.loaded)):
        driver = loaded.version
    if not driver:
        return skipped("no driver is installed")
    version = known(fabric.version)
    if not version:
        if fabric.service.running:
            return passed("Fabric Manager runs, which it does only with its own driver version")
        raise UnreadableError(f"{fabric.binary} comes from no package, and no log tells its version")
    if version == driver:
        return passed(f"Fabric Manager and the driver are both {driver}")
    fix = _OTHER_IMAGE
    if not owned_driver.in_driver_container(facts):
        fix = commands.then(commands.fabric_manager(facts, driver), f"systemctl restart {fabric.service.unit}")
    return failed(
        f"Fabric Manager is {version}, but the driver is {driver}",
        fix,
        ["it starts only with a driver of exactly its own version, so a restart alone does not help"],
    )


def manager_down(facts: Facts) -> Verdict:
    fabric = _fabric(facts)
    unit = fabric.service.unit
    if not fabric.binary:
        return skipped(_NOT_INSTALLED)
    if owned_driver.in_driver_container(facts):
        return _down_in_driver_container(fabric)
    if fabric.service.running:
        return passed(f"{unit} is running")
    if fabric.service.running is None:
        raise UnreadableError(f"neither /run/systemd nor /proc tells whether {unit} runs")
    summary, fix = f"{unit} is not running", f"systemctl enable --now {unit}"
    loaded, version = known(facts.loaded), maybe(fabric.version)
    if loaded and version and version != loaded.version:
        evidence = f"it is {version}, and cannot start with the loaded driver {loaded.version}"
        return failed(summary, "Bring Fabric Manager and the loaded driver to one version first.", [evidence])
    if fabric.board == "nvlink5" and not fabric.ib_umad:
        return failed(summary, f"modprobe ib_umad && {fix}", ["the ib_umad module, which it needs, is not loaded"])
    return failed(summary, fix)


def not_ready(facts: Facts) -> Verdict:
    states = known(facts.gpu_states)
    if states is None:
        return skipped("only the driver knows the fabric's state, and it was not asked")
    members = [state for state in states if state.fabric_state]
    if not members:
        return skipped("no GPU is part of a fabric")
    waiting = [s for s in members if (s.fabric_state.lower(), s.fabric_status.lower()) != ("completed", "success")]
    if not waiting:
        return passed(f"{counted(len(members), 'GPU')} joined the fabric")
    return failed(
        f"{counted(len(waiting), 'GPU')} did not join the fabric",
        _to_join_the_fabric(facts),
        [f"{s.address}: state {s.fabric_state}, status {s.fabric_status or 'not given'}" for s in waiting],
        [state.address for state in waiting],
    )


def _down_in_driver_container(fabric: Fabric) -> Verdict:
    if fabric.service.running:
        return passed("Fabric Manager is running")
    if fabric.service.running is None:
        raise UnreadableError("/proc does not tell whether the driver container's Fabric Manager runs")
    summary = "Fabric Manager is not running in the driver container"
    if fabric.board == "nvlink5" and not fabric.ib_umad:
        summary += ": the host has not loaded the ib_umad module, which it needs"
    return failed(summary, _READ_LOGS)


def _to_join_the_fabric(facts: Facts) -> str:
    fabric, owners = maybe(facts.fabric), maybe(facts.owners)
    if fabric is None:
        return "Look at the Fabric Manager of the NVLink switches."
    if owned_driver.in_driver_container(facts):
        return _READ_LOGS
    if owners and owners.driver:
        return f"Fabric Manager belongs to {owners.driver}, and is left alone. Read its log there."
    return f"systemctl restart {fabric.service.unit}"


def _fabric(facts: Facts) -> Fabric:
    fabric = known(facts.fabric)
    assert fabric is not None  # the row's conditions have seen to it
    return fabric
