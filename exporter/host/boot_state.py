"""Reads the facts about what a boot has to restore, and why the driver did not load.

The serving process calls this every few seconds, so what only explains a fault is read only while there is one.
"""

import posixpath
import re

from exporter.host import build_logs, devices, firmware, initramfs, modprobe, modules, pci, services, system, vgpu
from exporter.host.facts import Facts, Kernel, attempt, known, maybe
from exporter.host.facts.boot import Autoload, Boot, FailedBuild, LicenceDaemon
from exporter.host.root import Root, UnreadableError

LICENCE_UNIT = "nvidia-gridd.service"
_CAPABILITIES = "/proc/driver/nvidia/capabilities"
_DRA_PLUGIN = "/var/lib/kubelet/plugins/gpu.nvidia.com"


def read(root: Root, facts: Facts, *, ask: bool) -> Boot:
    bus = maybe(facts.pci)
    if bus is None or not bus.gpus:
        return Boot(vfio_loaded=attempt(lambda: root.exists("/sys/module/vfio")))
    booted = maybe(attempt(lambda: root.remember("booted", system.boot_id(root), lambda: _boot_time(root))))
    loaded = maybe(facts.loaded) is not None
    in_mig_mode = any(state.mig_enabled for state in maybe(facts.gpu_states) or ())
    return Boot(
        rules=attempt(lambda: modprobe.rules(root, booted)),
        gpu_exclusion=attempt(lambda: modprobe.gpu_exclusion(root)) if facts.gpu_states is not None else "",
        builds=attempt(lambda: _failed_builds(root, facts)),
        module_changed=attempt(lambda: _module_changed(root, known(facts.kernel), booted)),
        initramfs=attempt(lambda: initramfs.read(root, facts, booted)),
        missing_firmware=attempt(lambda: _missing_firmware(root, facts)),
        unassigned_bars=attempt(lambda: pci.unassigned_bars(root, bus)),
        has_nova=attempt(lambda: _has_nova(root)) if any(gpu.driver != "nvidia" for gpu in bus.gpus) else False,
        devices=attempt(lambda: devices.read(root, facts)) if loaded else None,
        autoload=attempt(lambda: _not_autoloaded(root, facts)) if loaded else (),
        gpus_with_mig_instances=attempt(lambda: _gpus_with_mig_instances(root)) if in_mig_mode else 0,
        mig_on_demand=attempt(lambda: root.exists(_DRA_PLUGIN)) if in_mig_mode else False,
        licence_daemon=attempt(lambda: _licence_daemon(root, facts)),
    )


def _boot_time(root: Root) -> float | None:
    found = re.search(r"^btime (\d+)$", root.text("/proc/stat"), re.M)
    return float(found[1]) if found else None


def _module_changed(root: Root, kernel: Kernel, booted: float | None) -> float | None:
    if booted is None or kernel.module is None:
        return None
    return modules.changed_at(root, kernel) - booted


def _has_nova(root: Root) -> bool:
    return bool(root.glob("/lib/modules/*/kernel/drivers/gpu/nova-core"))


def _failed_builds(root: Root, facts: Facts) -> tuple[FailedBuild, ...]:
    libraries, packages = maybe(facts.libraries), maybe(facts.packages)
    kernels = filter(None, (maybe(facts.kernel), maybe(facts.next_kernel)))
    all_built = all(kernel.module and libraries and kernel.module.version == libraries.version for kernel in kernels)
    if all_built and not (packages and packages.broken):
        return ()
    return build_logs.read(root, known(facts.dkms))


def _missing_firmware(root: Root, facts: Facts) -> tuple[str, ...]:
    running, loaded = known(facts.kernel), maybe(facts.loaded)
    log = maybe(facts.kernel_log)
    releases = {loaded.version: running.release} if loaded and log and log.other else {}  # by driver version
    for kernel in filter(None, (running, maybe(facts.next_kernel))):
        if kernel.module and kernel.module.uses_firmware and (version := maybe(kernel.module.version)):
            releases[version] = kernel.release
    gpus = known(facts.pci).gpus
    return tuple(
        name for version, release in releases.items() for name in firmware.missing(root, version, release, gpus)
    )


def _not_autoloaded(root: Root, facts: Facts) -> tuple[Autoload, ...]:
    return tuple(
        Autoload(name, source, modules.is_indexed(root, known(facts.kernel).release, name))
        for name, source in modprobe.loaded_at_boot(root).items()
        if name in modprobe.COMPANIONS and not root.exists(f"/sys/module/{name}")
    )


def _gpus_with_mig_instances(root: Root) -> int:
    """Listing these directories does not enter the driver."""
    if not root.exists(_CAPABILITIES):
        raise UnreadableError(f"{_CAPABILITIES} is not there, so MIG instances cannot be counted")
    return len(set(map(posixpath.dirname, root.glob(f"{_CAPABILITIES}/gpu*/mig/gi*"))))


def _licence_daemon(root: Root, facts: Facts) -> LicenceDaemon | None:
    by_id = any(map(vgpu.is_vgpu, known(facts.pci).gpus))
    if not by_id and not any(state.is_vgpu for state in maybe(facts.gpu_states) or ()):
        return None
    # The GPU Operator runs it in its driver container, and so without a unit.
    running = services.read(root, LICENCE_UNIT).running or services.has_process(root, "nvidia-gridd")
    return LicenceDaemon(
        running=running,
        installed=bool(system.program(root, "nvidia-gridd")),
        has_unit=bool(services.unit_file(root, LICENCE_UNIT)),
        has_token=bool(root.glob("/etc/nvidia/ClientConfigToken/*.tok")),
    )
