"""What is known about a node at one moment: the only input of the checks and of a repair's plan.

Each part of `Facts` is read on its own, and is `Unknown` when that fails, so one bad file costs only the checks that
need it. None means "there is none". Paths are the host's own. No field holds text that could be a secret.
"""

from typing import Literal

from exporter.frozen import frozen
from exporter.gpu.health import Finding
from exporter.host.facts.base import T, Unknown, attempt, known, maybe
from exporter.host.facts.boot import Boot
from exporter.host.facts.containerd import Containerd, ContainerdConfig, Handler, RuntimeState, Template
from exporter.host.facts.driver import DkmsModule, Flavour, Kernel, Libraries, Library, LoadedModule, ModuleFile
from exporter.host.facts.engines import Engines
from exporter.host.facts.gpu_history import GpuEvent
from exporter.host.facts.health import Health
from exporter.host.facts.owners import DevicePlugin, Operator, Owners
from exporter.host.facts.system import Package, Packages, Service, System
from exporter.host.facts.toolkit import Cdi, CdiSpec, DeviceNumber, Toolkit
from exporter.host.guard import GuardState

__all__ = [
    "Cdi",
    "CdiSpec",
    "Containerd",
    "ContainerdConfig",
    "DeviceNumber",
    "DevicePlugin",
    "DkmsModule",
    "Expected",
    "Fabric",
    "Facts",
    "Fault",
    "Flavour",
    "GpuState",
    "Handler",
    "History",
    "Kernel",
    "KernelLog",
    "Libraries",
    "Library",
    "LoadedModule",
    "ModuleFile",
    "Operator",
    "Owners",
    "Package",
    "Packages",
    "Pci",
    "PciDevice",
    "Quarantine",
    "RuntimeState",
    "Service",
    "System",
    "T",
    "Template",
    "Toolkit",
    "Unknown",
    "attempt",
    "known",
    "maybe",
]


@frozen
class Expected:
    """The --expect.* flags, and the checks that are switched off."""

    driver: str = ""
    toolkit: str = ""
    gpus: int | None = None
    disabled_checks: tuple[str, ...] = ()
    runtime_class: str = ""
    rdma_ports: int = 0  # like the next two, 0 expects nothing
    rdma_rate: int = 0  # in Gb/s
    pcie_width: int = 0
    gpudirect: bool = False
    ignored_devices: tuple[str, ...] = ()  # in lower case


@frozen
class PciDevice:
    address: str  # "0000:3b:00.0"
    vendor: int
    device: int
    pci_class: int  # class and subclass: 0x0302
    subsystem_device: int = 0
    driver: str = ""

    @property
    def slot(self) -> str:
        """The address without its function, as the kernel log gives it."""
        return self.address.rpartition(".")[0]


@frozen
class Pci:
    gpus: tuple[PciDevice, ...] = ()  # the NVIDIA GPUs that we count
    switches: tuple[PciDevice, ...] = ()  # NVSwitches that are not passed through
    retired: tuple[PciDevice, ...] = ()  # Kepler and older compute cards that no driver holds
    others: tuple[PciDevice, ...] = ()  # every other display controller and accelerator, of any vendor
    bindings: bool = True  # False in a copied tree that does not show which driver holds a device
    unwatched: tuple[PciDevice, ...] = ()  # other vendors' compute GPUs, to which only driver_not_loaded applies
    modules: tuple[str, ...] = ()  # the drivers of those that are loaded

    @property
    def compute(self) -> tuple[PciDevice, ...]:
        """Every vendor's GPUs."""
        return self.gpus + self.unwatched


@frozen
class Fabric:
    board: Literal["nvswitch", "nvlink5"]
    service: Service
    binary: str = ""
    version: str | Unknown = ""
    nvlsm: bool = False
    ib_umad: bool = False


@frozen
class GpuState:
    """One GPU as nvidia-smi sees it. A text is "" where the driver has no answer."""

    address: str
    uuid: str = ""
    serial: str = ""
    lost: bool = False
    recovery: Literal["", "reset", "reboot"] = ""
    remap_pending: bool = False
    remap_failed: bool = False
    fabric_state: str = ""
    fabric_status: str = ""
    bus_reset: bool = False  # the reset that the driver asks for is one of the PCIe bus
    mig_enabled: bool = False
    is_vgpu: bool = False
    licensed: bool | None = None  # None: it needs no licence, or the driver has not said
    after_drain: bool = False  # the reset that the driver asks for can wait until the jobs have finished
    uncorrected_errors: int = 0  # in its memory, since it was last reset
    retirement_pending: bool = False  # before Ampere, a bad page stays in use until the next reset
    findings: tuple[Finding, ...] = ()  # one for each sign of exporter/gpu/health.py that its values can show


@frozen
class Fault:
    """Something that the kernel log says, and that no repair has marked as dealt with."""

    kind: str
    slot: str  # "0000:3b:00"; "" if the line names no GPU
    code: int | None
    action: str
    summary: str
    standing: bool = False  # logged more than once, or within the past few minutes
    quote: str = ""  # the kernel's own words, where they explain a fault
    seconds: float | None = None  # since the boot; only for an attempt to load a module
    bus_reset: bool = False  # an Xid 154 that asks for a reset of the PCIe bus
    after_drain: bool = False  # an Xid 154 that asks for a reset once the jobs have finished
    uuid: str = ""  # of the GPU, if the log names it


@frozen
class KernelLog:
    unresolved: tuple[Fault, ...] = ()  # Xids that call for a reset or a reboot
    other: tuple[Fault, ...] = ()
    suspect: tuple[Fault, ...] = ()  # Xids and SXids that call for a person


@frozen
class Quarantine:
    address: str  # "" for the node as a whole
    reason: str
    serial: str = ""


@frozen
class History:
    """What repairs have left for the checks."""

    gpus: tuple[str, ...] = ()  # the addresses that were on the bus before the last repair
    quarantined: tuple[Quarantine, ...] = ()


@frozen
class Facts:
    """The defaults describe a node with nothing on it."""

    expected: Expected = Expected()
    just_booted: bool = False
    packages_busy: bool = False
    system: System | Unknown = System()
    pci: Pci | Unknown = Pci()
    owners: Owners | Unknown = Owners()
    loaded: LoadedModule | Unknown | None = None
    libraries: Libraries | Unknown = Libraries()
    kernel: Kernel | Unknown = Kernel("", None)
    next_kernel: Kernel | Unknown = Kernel("", None)
    signatures_enforced: bool | Unknown = False
    dkms: tuple[DkmsModule, ...] | Unknown = ()
    packages: Packages | Unknown = Packages()
    runtimes: tuple[str, ...] | Unknown = ()  # of containerd, k3s, rke2, docker, crio, podman
    toolkit: Toolkit | Unknown = Toolkit()
    cdi: Cdi | Unknown = Cdi()
    missing_dev_links: tuple[DeviceNumber, ...] | Unknown | None = None  # None: they do not matter here
    containerd: Containerd | Unknown | None = None
    fabric: Fabric | Unknown | None = None
    gpu_states: tuple[GpuState, ...] | Unknown | None = None  # None: nvidia-smi was not asked
    kernel_log: KernelLog | Unknown | None = None  # None: this root has no log
    history: History | Unknown = History()
    boot: Boot | Unknown = Boot()
    engines: Engines | Unknown = Engines()
    operator: Operator | Unknown | None = None
    device_plugin: DevicePlugin | Unknown | None = None  # None: the node has no kubelet
    health: Health | Unknown = Health()
    gpu_history: tuple[GpuEvent, ...] | Unknown = ()
    is_a_drill: bool = False  # the kernel log's Xids may have been written by a person
    guard: GuardState | Unknown | None = None  # None: the node has no guard
