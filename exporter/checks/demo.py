"""A simulated node with eight H100s, healthy or drifted. Only its facts are made up: the real checks judge them."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from exporter.checks import demo_health
from exporter.checks.report import Report, evaluate
from exporter.host import facts as f
from exporter.host import hardware, kernel
from exporter.host.facts.gpu_history import GpuEvent
from exporter.host.gather import summarise

DRIVER = "590.48.01"
ADDRESSES = tuple(f"0000:{bus}:00.0" for bus in ("18", "2a", "3a", "5d", "9a", "ab", "ba", "db"))

_NEWER_DRIVER = "595.45.04"
_KERNEL, _NEWER_KERNEL = "6.8.0-88-generic", "6.8.0-90-generic"
_CONFIG = "/etc/containerd/config.toml"
_GPUS = tuple(f.PciDevice(address, hardware.NVIDIA, 0x2330, 0x0302, driver="nvidia") for address in ADDRESSES)
_SWITCHES = tuple(f.PciDevice(f"0000:0{bus}:00.0", hardware.NVIDIA, 0x22A3, 0x0680) for bus in range(5, 9))
_FABRIC = f.Fabric("nvswitch", f.Service("nvidia-fabricmanager.service", True), "/usr/bin/nv-fabricmanager", DRIVER)
_HANDLER = f.Handler("io.containerd.runc.v2", "/usr/bin/nvidia-container-runtime", systemd_cgroup=True)
_RUNTIME_CONFIG = f.ContainerdConfig(files=(_CONFIG,), systemd_cgroup=True, handler=_HANDLER)
_CONTAINERD = f.Containerd("containerd", f.Service("containerd.service", True, 0), _CONFIG, _RUNTIME_CONFIG, "1.7.28")
_SPEC = f.CdiSpec("/etc/cdi/nvidia.yaml", devices=("all",))
_TOOLKIT = tuple(f.Package(name, "1.17.8", "1.17.8-1") for name in ("nvidia-container-toolkit", "libnvidia-container1"))
_XIDS = {
    "gpu_needs_reset": "NVRM: Xid (PCI:0000:3a:00): 119, pid=4242, name=python3, Timeout waiting for RPC from GSP!",
    "gpu_needs_reboot": "NVRM: Xid (PCI:0000:db:00): 79, GPU has fallen off the bus.",
    "gpu_needs_inspection": "NVRM: Xid (PCI:0000:2a:00): 54, Auxiliary power is not connected to the GPU board",
}


def _installed(facts: f.Facts, version: str) -> f.Facts:
    def with_module(release: str) -> f.Kernel:
        path = f"/lib/modules/{release}/updates/dkms/nvidia.ko.zst"
        return f.Kernel(release, f.ModuleFile(path, "nvidia", version, "open", release), headers=True)

    found = tuple(
        f.Library(f"{name}.so.1", f"/usr/lib/x86_64-linux-gnu/{name}.so.{version}", version)
        for name in ("libcuda", "libnvidia-ml")
    )
    return replace(
        facts,
        libraries=f.Libraries(found),
        kernel=with_module(_KERNEL),
        next_kernel=with_module(_KERNEL),
        dkms=(f.DkmsModule("nvidia", version, (_KERNEL,), (_KERNEL,)),),
        fabric=replace(_FABRIC, version=version),
    )


def _change(facts: f.Facts, part: str, **fields: object) -> f.Facts:
    return replace(facts, **{part: replace(getattr(facts, part), **fields)})


_HEALTHY = _installed(
    f.Facts(
        system=f.System("ubuntu", "24.04", "debian"),
        pci=f.Pci(_GPUS, _SWITCHES),
        loaded=f.LoadedModule(DRIVER, "open"),
        packages=f.Packages("dpkg", _TOOLKIT),
        runtimes=("containerd",),
        toolkit=f.Toolkit("/usr/bin/nvidia-ctk", _HANDLER.binary),
        cdi=f.Cdi((_SPEC,)),
        missing_dev_links=(),
        containerd=_CONTAINERD,
        health=demo_health.healthy(ADDRESSES),
    ),
    DRIVER,
)
_OLD_LIBRARY = "/usr/lib/x86_64-linux-gnu/libcuda.so.580.95.05"
_STALE_SPEC = replace(_SPEC, missing_paths=(_OLD_LIBRARY,), driver_versions=("580.95.05",))
_UNFINISHED = f.Package(f"linux-headers-{_NEWER_KERNEL}", "6.8.0", "6.8.0-90.91", "half-configured")
# Applied in this order. The Xids come from the log instead.
_DRIFT: dict[str, Callable[[f.Facts], f.Facts]] = {
    "driver_version_mismatch": lambda facts: _installed(facts, _NEWER_DRIVER),
    "driver_not_loaded": lambda facts: replace(facts, loaded=None),
    "driver_not_expected": lambda facts: _change(facts, "expected", driver="580"),
    "next_boot_without_driver": lambda facts: replace(facts, next_kernel=f.Kernel(_NEWER_KERNEL, None)),
    "packages_broken": lambda facts: _change(facts, "packages", broken=(_UNFINISHED,)),
    "toolkit_version_mismatch": lambda facts: _change(
        facts, "packages", installed=(_TOOLKIT[0], replace(_TOOLKIT[1], version="1.17.4", full_version="1.17.4-1"))
    ),
    "cdi_stale": lambda facts: _change(facts, "cdi", specs=(_STALE_SPEC,)),
    "dev_char_links_missing": lambda facts: replace(facts, missing_dev_links=(f.DeviceNumber("/dev/nvidia0", 195, 0),)),
    "containerd_runtime_missing": lambda facts: _change(
        facts, "containerd", config=replace(_RUNTIME_CONFIG, handler=None)
    ),
    "containerd_restart_pending": lambda facts: _change(facts, "containerd", changed=(_CONFIG,)),
    "fabric_manager_mismatch": lambda facts: _change(facts, "fabric", version="580.95.05"),
    "fabric_manager_down": lambda facts: _change(facts, "fabric", service=replace(_FABRIC.service, running=False)),
    "gpu_missing": lambda facts: _change(facts, "pci", gpus=(*_GPUS[:-1], replace(_GPUS[-1], driver=""))),
    **demo_health.FAULTS,
}
FAULTS = (*_DRIFT, *_XIDS)


def _earlier_reset() -> GpuEvent:
    gpu = GpuEvent(int(time.time()) - 1200, ADDRESSES[2], "GPU-de300000-0000-4000-8000-000000000002", "0000000000002")
    return replace(gpu, run="000001", repairs=("gpu_reset",), result="succeeded", own_fault=True)


class DemoMonitor:
    """Stands in for `Monitor`. `failing` names checks out of `FAULTS`. One fault can hide or cause another."""

    def __init__(self, failing: Iterable[str] = ()) -> None:
        names = set(failing)
        if strange := sorted(names - set(FAULTS)):
            raise ValueError(f"the demo cannot show {', '.join(map(repr, strange))}; it knows {', '.join(FAULTS)}")
        self._log = kernel.replay(line for name, line in _XIDS.items() if name in names)
        facts = replace(_HEALTHY, kernel_log=summarise(self._log))
        for name, drift in _DRIFT.items():
            facts = drift(facts) if name in names else facts
        if "gpu_needs_reset" in names:
            facts = replace(facts, gpu_history=(_earlier_reset(),))
        self._report = evaluate(facts)

    def start(self) -> None:
        """There is nothing to watch."""

    def stop(self) -> None:
        """There is nothing to stop."""

    def report(self) -> Report:
        return self._report

    def kernel_log(self) -> kernel.LogState:
        return self._log


def report(failing: Iterable[str] = ()) -> Report:
    return DemoMonitor(failing).report()
