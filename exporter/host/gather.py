"""One look at a node: every reader, each on its own, so that a failure costs only its part of the facts."""

import time
from dataclasses import field, replace
from pathlib import Path

from exporter.frozen import frozen
from exporter.host import (
    boot,
    boot_state,
    cdi,
    containerd,
    dev_links,
    device_plugin,
    engines,
    fabric,
    gpu_history,
    gpu_states,
    guard,
    health,
    history,
    kernel,
    libraries,
    modules,
    operator_progress,
    owners,
    packages,
    pci,
    system,
    toolkit,
)
from exporter.host.facts import (
    Expected,
    Facts,
    Fault,
    GpuState,
    KernelLog,
    Libraries,
    LoadedModule,
    Operator,
    Owners,
    Pci,
    Unknown,
    attempt,
    known,
    maybe,
)
from exporter.host.facts.owners import CONTAINER_HOST, WINDOWS
from exporter.host.root import Root, UnreadableError

_RECENT_SECONDS = 240  # less than any alert on it waits, so that one stray line raises none


@frozen
class Settings:
    root: Path = Path("/")
    expected: Expected = field(default_factory=Expected)
    kmsg: Path | None = None
    drill: bool = False
    policy: kernel.Policy = field(default_factory=kernel.Policy)
    ask_driver: bool = False  # run nvidia-smi, if this process runs in the root or can enter it
    enter_host: tuple[str, ...] = ()  # the words before a command that make it run in the root: nsenter and its flags
    ipmitool: tuple[str, ...] = ()  # the command that reaches the BMC; without one, the BMC is not asked


def look(settings: Settings) -> Facts:
    """Everything, once. For a process that keeps looking, `gather` reuses what has not changed."""
    root = Root(settings.root)
    source = log_source(root, settings)
    return gather(root, settings, kernel.read_once(source) if source.path or source.syslog else None, wait=True)


def log_source(root: Root, settings: Settings) -> kernel.Source:
    """This machine's log is read only for this machine: a copy of another node's tree must not show our Xids."""
    if settings.kmsg:
        return kernel.Source(settings.kmsg, False, settings.drill, settings.policy)
    ours = root.is_ours or kernel.is_this_boot(system.boot_id(root))
    device = maybe(attempt(lambda: root.locate("/dev/kmsg") if root.exists("/dev/kmsg") else None))
    if device and not ours and not device.is_file():
        device = None
    return kernel.Source(device, ours, settings.drill, settings.policy, follow_links=False)


def gather(root: Root, settings: Settings, log: kernel.LogState | None, *, wait: bool = False) -> Facts:
    """With `wait`, wait for the BMC, which a process that keeps looking asks in the background."""
    root.refresh()
    busy = packages.is_busy(root)
    release = attempt(lambda: system.read(root))
    bus = attempt(lambda: pci.read(root))
    loaded = attempt(lambda: modules.loaded(root))
    running = attempt(lambda: modules.for_kernel(root, boot.running(root)))
    installed = attempt(lambda: packages.read(root))
    runtimes = attempt(lambda: toolkit.runtimes(root, maybe(installed)))
    own = attempt(lambda: libraries.of_host(root))
    has_own_driver = isinstance(own, Unknown) or bool(own.found or own.dangling)
    managers = attempt(lambda: owners.read(root, known(release), has_own_driver=has_own_driver))
    operator = attempt(lambda: _operator(root, has_own_driver=has_own_driver))
    driver_root = operator.driver_root if isinstance(operator, Operator) else ""
    virtual = not isinstance(release, Unknown) and release.virtual
    runtime = attempt(lambda: containerd.read(root, known(runtimes), maybe(installed)))
    can_ask = settings.ask_driver and isinstance(loaded, LoadedModule)
    facts = Facts(
        expected=settings.expected,
        just_booted=system.just_booted(root),
        system=release,
        pci=bus,
        owners=managers,
        operator=operator,
        device_plugin=attempt(lambda: device_plugin.read(root)),
        loaded=loaded,
        libraries=attempt(lambda: _libraries(root, own, maybe(managers), driver_root)),
        kernel=running,
        next_kernel=attempt(lambda: modules.for_kernel(root, boot.next_release(root))),
        signatures_enforced=attempt(lambda: modules.signatures_enforced(root)),
        dkms=attempt(lambda: modules.dkms(root)),
        packages=installed,
        runtimes=runtimes,
        toolkit=attempt(lambda: toolkit.read(root)),
        cdi=attempt(lambda: cdi.read(root)),
        missing_dev_links=attempt(lambda: dev_links.missing(root, known(runtimes), known(runtime), maybe(installed))),
        containerd=runtime,
        fabric=attempt(lambda: fabric.read(root, known(bus), installed, virtual=virtual, driver_root=driver_root)),
        history=attempt(lambda: history.read(root)),
        gpu_history=attempt(lambda: gpu_history.read(root)),
        is_a_drill=settings.drill,
        guard=attempt(lambda: guard.read(root)),
        kernel_log=attempt(lambda: _faults(root, log)) if log else None,
        gpu_states=attempt(lambda: _ask(root, settings, known(bus), driver_root)) if can_ask else None,
        packages_busy=busy or packages.is_busy(root),  # it may have begun or ended during this look
    )
    return replace(
        facts,
        boot=attempt(lambda: boot_state.read(root, facts, ask=settings.ask_driver)),
        engines=attempt(lambda: engines.read(root, facts, ask=settings.ask_driver)),
        health=attempt(lambda: health.read(root, facts, log, settings.ipmitool, wait=wait)),
    )


def with_new_health(root: Root, settings: Settings, facts: Facts, log: kernel.LogState | None) -> Facts:
    """Return the facts with the machine around the GPUs read again, and the rest as they were."""
    return replace(facts, health=attempt(lambda: health.read(root, facts, log, settings.ipmitool, wait=False)))


def summarise(log: kernel.LogState, marks: tuple[kernel.Mark, ...] = (), boot_id: str = "") -> KernelLog:
    """Without counts and times, so that a storm of one Xid leaves the facts unchanged."""

    def fault(tally: kernel.Tally) -> Fault:
        standing = tally.kind == "rm_init_failed" and (tally.count > 1 or time.time() - tally.time < _RECENT_SECONDS)
        return Fault(
            tally.kind,
            tally.pci,
            tally.code,
            tally.action,
            tally.summary,
            standing,
            bus_reset=tally.asks_for_bus_reset,
            after_drain=tally.asks_for_drain_first,
            uuid=log.uuids.get(tally.pci, ""),
        )

    def quoted(tally: kernel.Tally) -> Fault:
        seconds = tally.position / 1e6 if tally.kind in kernel.FAILED_ATTEMPTS else None
        return replace(fault(tally), quote=tally.quote, seconds=seconds)

    return KernelLog(
        unresolved=tuple(map(fault, log.unresolved(marks, boot_id))),
        other=tuple(map(quoted, log.others(marks, boot_id))),
        suspect=tuple(map(fault, log.suspects(marks, boot_id))),
    )


def _faults(root: Root, log: kernel.LogState) -> KernelLog:
    marks: tuple[kernel.Mark, ...] = ()
    unmarked = summarise(log)
    if unmarked.unresolved or unmarked.other or unmarked.suspect:
        try:
            for path in filter(root.exists, (kernel.MARKS_PATH, kernel.POD_MARKS_PATH)):
                marks += kernel.parse_marks(root.text(path), path)
        except ValueError as error:
            raise UnreadableError(str(error)) from None
    faults = summarise(log, marks, system.boot_id(root))
    if not log.readable and not faults.unresolved:
        raise UnreadableError(log.problem)
    if log.readable and not log.caught_up and not faults.unresolved:
        raise UnreadableError("the kernel log since boot is still being read")
    return faults


def _operator(root: Root, *, has_own_driver: bool) -> Operator | None:
    operator = owners.find_operator(root, has_own_driver=has_own_driver)
    if operator is None:
        return None
    return replace(operator, progress=attempt(lambda: operator_progress.read(root)))


def _libraries(root: Root, own: Libraries | Unknown, managers: Owners | None, driver_root: str) -> Libraries:
    """Return the libraries that GPU programs use on this node."""
    owner = managers.driver if managers else ""
    if driver_root:
        return libraries.of_driver_container(root, driver_root)
    if owner == system.OPERATOR:  # its driver is not mounted now, and any libraries on the host are not its own
        return libraries.of_driver_container(root, system.OPERATOR_DRIVER_ROOT)
    if owner == WINDOWS:
        return libraries.of_wsl(root)
    if owner in ("", CONTAINER_HOST):
        return known(own)
    return libraries.of_owner(root)


def _ask(root: Root, settings: Settings, bus: Pci, driver_root: str) -> tuple[GpuState, ...] | None:
    """A program from another root is never run in ours. A driver container's nvidia-smi runs in that container's."""
    if not bus.gpus or not (root.is_ours or settings.enter_host):
        return None
    program = system.program(owners.inside(root, driver_root) if driver_root else root, "nvidia-smi")
    if not program:
        return None
    command = [*settings.enter_host]
    if driver_root:
        command += [system.program(root, "chroot") or "chroot", driver_root]
    return gpu_states.ask([*command, program], [gpu.address for gpu in bus.gpus])
