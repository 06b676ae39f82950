"""What is known about a node at one moment: the only input of the checks and of a repair's plan.

Each part of `Facts` is read on its own, and is `Unknown` when that fails, so one bad file costs only the checks that
need it. None means "there is none". Paths are the host's own. No field holds text that could be a secret.
"""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

from exporter.host.root import UnreadableError

T = TypeVar("T")

Flavour = Literal["open", "proprietary", ""]


@dataclass(frozen=True)
class Unknown:
    reason: str


def attempt(read: Callable[[], T]) -> T | Unknown:
    try:
        return read()
    except UnreadableError as error:
        return Unknown(str(error))
    except Exception as error:  # a reader's defect must not cost the other facts; its message could quote a secret
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Unknown(f"{place.name} crashed at line {place.lineno} ({type(error).__name__}); please report this")


def known(fact: T | Unknown) -> T:
    """The fact, or `UnreadableError` with the reason, which turns the asking check's verdict into `unknown`."""
    if isinstance(fact, Unknown):
        raise UnreadableError(fact.reason)
    return fact


def maybe(fact: T | Unknown) -> T | None:
    """The fact, for a caller that can do without it."""
    return None if isinstance(fact, Unknown) else fact


@dataclass(frozen=True)
class Expected:
    """The --expect.* flags."""

    driver: str = ""
    toolkit: str = ""
    gpus: int | None = None


@dataclass(frozen=True)
class System:
    id: str = ""  # os-release's ID: "ubuntu"
    version: str = ""  # VERSION_ID: "24.04"
    family: Literal["debian", "rhel", "suse", ""] = ""
    immutable: str = ""  # the system's name, if its packages are not ours to change
    virtual: bool = False


@dataclass(frozen=True)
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


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Owners:
    """Who else manages a part, by name ("the GPU Operator"); "" if the host's administrator does."""

    driver: str = ""
    toolkit: str = ""


@dataclass(frozen=True)
class LoadedModule:
    version: str
    flavour: Flavour = ""


@dataclass(frozen=True)
class ModuleFile:
    path: str
    name: str  # what modprobe calls it: "nvidia", or Debian's "nvidia-current"
    version: str | Unknown
    flavour: Flavour = ""
    built_for: str = ""  # the kernel release in its vermagic
    indexed: bool = True  # listed in modules.dep
    signature: Literal["none", "not_enrolled", "present"] = "none"


@dataclass(frozen=True)
class Kernel:
    release: str
    module: ModuleFile | None
    headers: bool = False


@dataclass(frozen=True)
class DkmsModule:
    name: str
    version: str
    built_for: tuple[str, ...] = ()
    installed_for: tuple[str, ...] = ()
    has_source: bool = True


@dataclass(frozen=True)
class Library:
    name: str  # "libcuda.so.1"
    path: str  # with symlinks followed
    version: str  # "" if the file's name does not tell


@dataclass(frozen=True)
class Libraries:
    found: tuple[Library, ...] = ()
    missing: tuple[str, ...] = ()
    dangling: tuple[Library, ...] = ()  # what is left of a missing one: a link, which still tells its version
    runfile: bool = False  # installed by NVIDIA's .run file

    @property
    def version(self) -> str:
        return next((library.version for library in self.found if library.version), "")


@dataclass(frozen=True)
class Package:
    name: str
    version: str  # without epoch and revision: "550.90.07"
    full_version: str  # as the package manager wants it: "3:550.90.07-1.el9"
    state: str = "installed"  # dpkg's word
    held: bool = False


@dataclass(frozen=True)
class Packages:
    manager: Literal["dpkg", "rpm", ""] = ""
    installed: tuple[Package, ...] = ()  # only those of GPU stacks, kernels and container runtimes
    broken: tuple[Package, ...] = ()  # whatever their name
    interrupted: bool = False
    removed: tuple[str, ...] = ()  # relevant ones of which only the config files are left


@dataclass(frozen=True)
class Toolkit:
    ctk: str = ""  # path of nvidia-ctk
    runtime: str = ""  # path of nvidia-container-runtime
    mode: str | Unknown = "auto"


@dataclass(frozen=True)
class Service:
    unit: str
    running: bool | None  # None: the files do not tell
    started: float | None = None  # Unix time


@dataclass(frozen=True)
class DeviceNumber:
    path: str
    major: int
    minor: int


@dataclass(frozen=True)
class CdiSpec:
    path: str
    invalid: str = ""  # why it cannot be parsed
    effective: bool = True  # False if another file outranks it for every device
    devices: tuple[str, ...] = ()
    missing_paths: tuple[str, ...] = ()
    driver_versions: tuple[str, ...] = ()
    wrong_numbers: tuple[tuple[DeviceNumber, DeviceNumber], ...] = ()  # the spec's, the kernel's


@dataclass(frozen=True)
class Cdi:
    specs: tuple[CdiSpec, ...] = ()  # of kind nvidia.com/gpu
    conflicts: tuple[str, ...] = ()  # files that define the same device at the same priority
    others: tuple[str, ...] = ()  # NVIDIA specs that a device plugin, a DRA driver or the Operator writes
    refresh_service: bool = False  # nvidia-cdi-refresh owns the spec in /var/run/cdi


@dataclass(frozen=True)
class Handler:
    """containerd's runtime named `nvidia`."""

    runtime_type: str = ""
    binary: str = ""
    binary_exists: bool = True
    systemd_cgroup: bool = False


@dataclass(frozen=True)
class ContainerdConfig:
    """The config with its imports, merged as the installed containerd would."""

    version: int = 2
    files: tuple[str, ...] = ()
    refused: str = ""  # why containerd would not start on it, or would drop the main file's settings
    cri_enabled: bool = True
    cdi_enabled: bool = False
    default_runtime: str = "runc"
    systemd_cgroup: bool | None = False  # runc's; None if the config replaces runc
    handler: Handler | None = None
    ignored_handler: str = ""  # where an nvidia table stands without effect, and why


@dataclass(frozen=True)
class Template:
    path: str
    # bare: only `imports` and `version = 2`. duplicate: extends the base, and repeats the nvidia table that it emits.
    # partial: replaces the base with a few fixed tables. own: a whole template of the user's.
    kind: Literal["bare", "extends_base", "duplicate", "partial", "own"]


@dataclass(frozen=True)
class Containerd:
    distribution: Literal["containerd", "k3s", "rke2"]
    service: Service
    config_path: str
    config: ContainerdConfig | Unknown
    version: str = ""
    templates: tuple[Template, ...] | Unknown = ()  # the one in force comes first
    rendered_bare: bool | Unknown = False
    changed: tuple[str, ...] | Unknown = ()  # files about the NVIDIA runtime that are newer than the service
    default_cni: bool = True  # /etc/cni/net.d has a config, so pods get a network without K3s's or RKE2's settings


@dataclass(frozen=True)
class RuntimeState:
    """What only a running host can tell of the container runtime's service. "" where it could not."""

    state: str = ""  # systemd's ActiveState
    running: str = ""  # the release of K3s or RKE2 that runs
    installed: str = ""  # the one that a restart would start


@dataclass(frozen=True)
class Fabric:
    board: Literal["nvswitch", "nvlink5"]
    service: Service
    binary: str = ""
    version: str | Unknown = ""
    nvlsm: bool = False
    ib_umad: bool = False


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Fault:
    """Something that the kernel log says, and that no repair has marked as dealt with."""

    kind: str
    slot: str  # "0000:3b:00"; "" if the line names no GPU
    code: int | None
    action: str
    summary: str
    standing: bool = False  # logged more than once, or within the past few minutes


@dataclass(frozen=True)
class KernelLog:
    unresolved: tuple[Fault, ...] = ()  # Xids that call for a reset or a reboot
    other: tuple[Fault, ...] = ()


@dataclass(frozen=True)
class Quarantine:
    address: str  # "" for the node as a whole
    reason: str
    serial: str = ""


@dataclass(frozen=True)
class History:
    """What repairs have left for the checks."""

    gpus: tuple[str, ...] = ()  # the addresses that were on the bus before the last repair
    quarantined: tuple[Quarantine, ...] = ()


@dataclass(frozen=True)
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
