"""Which services someone has stopped, and whether Kubernetes works here. Only systemd can tell a stop from a crash."""

from collections.abc import Iterator

from exporter.checks import catalogue
from exporter.checks.report import Report
from exporter.host import kubelet_runtime, services, system
from exporter.host.facts import Containerd, attempt, maybe
from remediator.execute.machine import Machine
from remediator.guard.ruling import Kubernetes, StoppedService
from remediator.plan.nvidia import fabric
from remediator.plan.runtimes.table import UNITS

KUBELET = "kubelet.service"
_LAST_START = "InactiveExitTimestampMonotonic"  # 0 if there was none in this boot


def stopped(machine: Machine, report: Report) -> tuple[StoppedService, ...]:
    found = []
    for unit, down, faults in _services(report):
        if report[down].status != "fail":
            continue
        state = _state(machine, unit)
        has_a_cause = any(report[name].status == "fail" for name in catalogue.BY_NAME[down].depends_on)
        if was_stopped(machine, unit):
            found.append(StoppedService(unit, faults))
        elif not state and not has_a_cause and not _runs(machine, unit):
            found.append(StoppedService(unit, (down,), certain=False))
    # Without a driver its check does not fail, and yet a repair that loads the driver would start it.
    if report.failures and report[catalogue.FABRIC_MANAGER_DOWN].status != "fail":
        has_run = _show(machine, fabric.UNIT).get(_LAST_START, "0") != "0"
        if has_run and was_stopped(machine, fabric.UNIT):
            found.append(StoppedService(fabric.UNIT, ()))
    return tuple(found)


def kubernetes(machine: Machine, report: Report) -> Kubernetes | None:
    """Return None for a node that no cluster uses. If that cannot be told, it counts as a cluster's."""
    assert report.facts is not None
    containerd, engines = maybe(report.facts.containerd), maybe(report.facts.engines)
    has_own_kubelet = maybe(attempt(lambda: kubelet_runtime.is_in_use(machine.root))) is not False
    if not has_own_kubelet and not (containerd and containerd.has_kubelet):
        return None
    runtimes = [catalogue.CONTAINERD_DOWN, catalogue.CRIO_DOWN]
    if engines and (docker := maybe(engines.docker)) and docker.runs_pods:
        runtimes.append(catalogue.DOCKER_DOWN)
    runtime_down = any(report[name].status == "fail" for name in runtimes) or _started_without_cri(containerd)
    # Inside K3s and the like, the kubelet is part of the runtime's service.
    if not maybe(attempt(lambda: has_own_kubelet and services.unit_file(machine.root, KUBELET))):
        return Kubernetes(runtime_down)
    if _runs(machine, KUBELET):
        return Kubernetes(runtime_down)
    on_purpose = was_stopped(machine, KUBELET) and not _never_started(machine, KUBELET)
    has_failed = _state(machine, KUBELET) == "failed" and not on_purpose
    return Kubernetes(runtime_down, kubelet_down=True, kubelet_failed=has_failed, kubelet_stopped=on_purpose)


def revive_kubelet(machine: Machine) -> None:
    """Start a kubelet that systemd gave up on, or never started, while its runtime was dead."""
    has_crashed = _state(machine, KUBELET) == "failed" and not was_stopped(machine, KUBELET)
    if has_crashed or _never_started(machine, KUBELET):
        machine.ask(["systemctl", "reset-failed", KUBELET])
        machine.ask(["systemctl", "start", "--no-block", KUBELET])


def was_stopped(machine: Machine, unit: str) -> bool:
    """Return whether a person has stopped the service. One that ends badly on being stopped has failed, too."""
    shown = _show(machine, unit)
    if shown.get("ActiveState") != "failed":
        return shown.get("ActiveState") == "inactive"
    would_restart = shown.get("Restart") in ("always", "on-failure") and shown.get("Result") != "start-limit-hit"
    if would_restart and shown.get("NRestarts") == "0":  # after a crash, systemd would have tried
        return True
    socket = _show(machine, unit.removesuffix(".service") + ".socket")
    return socket.get("ActiveState") == "inactive" and socket.get(_LAST_START, "0") != "0"


def _started_without_cri(containerd: Containerd | None) -> bool:
    """Return whether a containerd that cannot be asked, as in a copy of a node, runs on a config that kills CRI."""
    if containerd is None or containerd.cri is not None or containerd.edited:
        return False
    config = maybe(containerd.config)
    return bool(config and config.dead_cri)


def _services(report: Report) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """Yield each unit that a repair may start, the check that fails while it is stopped, and all checks about it."""
    if containerd := maybe(report.facts.containerd) if report.facts else None:
        yield containerd.service.unit, catalogue.CONTAINERD_DOWN, catalogue.CONTAINERD_FAULTS
    yield UNITS["docker"], catalogue.DOCKER_DOWN, catalogue.DOCKER_FAULTS
    yield UNITS["crio"], catalogue.CRIO_DOWN, catalogue.CRIO_FAULTS
    yield "nvidia-gridd.service", catalogue.VGPU_UNLICENSED, (catalogue.VGPU_UNLICENSED,)
    if report[catalogue.FABRIC_MANAGER_MISSING].status != "fail":
        yield fabric.UNIT, catalogue.FABRIC_MANAGER_DOWN, catalogue.FABRIC_FAULTS


def _state(machine: Machine, unit: str) -> str:
    return _show(machine, unit).get("ActiveState", "")


def _never_started(machine: Machine, unit: str) -> bool:
    """Return whether an enabled unit has not run in this boot, as happens when a unit that it requires fails."""
    is_enabled = maybe(attempt(lambda: services.is_enabled(machine.root, unit)))
    return bool(is_enabled) and _show(machine, unit).get(_LAST_START) == "0"


def _show(machine: Machine, unit: str) -> dict[str, str]:
    if not machine.has_systemd:
        return {}
    argv = ["systemctl", "show", f"--property=ActiveState,Restart,Result,NRestarts,{_LAST_START}", unit]
    return system.assignments(machine.ask(argv).stdout)


def _runs(machine: Machine, unit: str) -> bool:
    """A node whose files do not tell gives no ground to think that the unit is down."""
    return maybe(attempt(lambda: services.read(machine.root, unit).running)) is not False
