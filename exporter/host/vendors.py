"""The GPU vendors, one row each. The checks, the labels, `install` and the chart all start from these rows.

The chart reads a copy, which `make generate` writes.
"""

from collections.abc import Container, Mapping
from dataclasses import field
from typing import Literal

from exporter.frozen import frozen
from exporter.host import hardware, models
from exporter.host.facts import PciDevice

VGA, THREE_D, OTHER_DISPLAY, ACCELERATOR = 0x0300, 0x0302, 0x0380, 0x1200
GPU_CLASSES = (VGA, THREE_D, OTHER_DISPLAY, ACCELERATOR)


@frozen
class Archive:
    """Packages in a vendor's apt repository. A host that has any repository under `home` keeps that one."""

    name: str
    home: str
    path: str
    suite: str  # with {codename} for the system's
    key: str
    packages: tuple[str, ...]


@frozen
class Stack:
    """A kernel module and the tools that go with it."""

    name: str
    module: str
    devices: Container[int]
    systems: Mapping[str, str]  # each with its codename
    tools: Archive
    dkms: Archive | None = None  # None: the kernel's own module
    runtime: str = ""  # the package without which an installed probe sees no GPU
    first_kernel: Mapping[int, str] = field(default_factory=dict)  # the oldest whose own module drives a device


@frozen
class ListCommand:
    argv: tuple[str, ...]
    proof: str  # a regular expression that its output matches at least once for each working GPU


@frozen
class Mount:
    path: str  # the same on the node and in the pod
    read_only: bool = False
    create: bool = False


@frozen
class DevicePlugin:
    image: str
    args: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()  # besides the kubelet's directory
    privileged: bool = False
    architecture: str = ""  # Kubernetes's name for the only one that the image is built for


@frozen
class Vendor:
    name: str  # as flags, labels and chart values spell it
    title: str
    pci_id: int
    models: Mapping[int, str]
    probes: tuple[ListCommand, ...]  # the first that is installed is run
    plugin: DevicePlugin
    resources: tuple[str, ...]
    # "stacks" installs one of `stacks`. "branches" chooses a driver branch, and adds the toolkit and the runtime hook.
    recipe: Literal["stacks", "branches"] = "stacks"
    stacks: tuple[Stack, ...] = ()
    classes: tuple[int, ...] = GPU_CLASSES
    unnamed: Container[int] = ()  # device ids that count although `models` lacks them
    runtime_hook: str = ""  # the program that gives a container its GPUs; "" if device nodes are enough
    runtime_class: str = ""
    watched: bool = False  # every check, metric and repair applies; otherwise only driver_not_loaded does

    def counts(self, device: PciDevice) -> bool:
        """Whether the device is one of this vendor's compute GPUs."""
        known = device.device in self.models or device.device in self.unnamed
        return known and device.vendor == self.pci_id and device.pci_class in self.classes

    def stack(self, device_id: int) -> Stack:
        return next(stack for stack in self.stacks if device_id in stack.devices)


_UBUNTU = {"ubuntu-22.04": "jammy", "ubuntu-24.04": "noble"}
_RADEON, _RADEON_KEY = "https://repo.radeon.com", "https://repo.radeon.com/rocm/rocm.gpg.key"
_AMD_SMI = ("amd-smi-lib", "libdrm-amdgpu1", "python3-yaml")
_ROCM = Stack(
    "amdgpu and ROCm",
    "amdgpu",
    models.AMD,
    _UBUNTU,
    dkms=Archive("amdgpu", f"{_RADEON}/amdgpu", "/30.30/ubuntu", "{codename} main", _RADEON_KEY, ("amdgpu-dkms",)),
    tools=Archive("rocm", f"{_RADEON}/rocm/apt", "/7.2", "{codename} main", _RADEON_KEY, _AMD_SMI),
)


def _intel(suite: str, *packages: str) -> Archive:
    home = "https://repositories.intel.com/gpu"
    return Archive("intel-gpu", home, "/ubuntu", f"{suite} unified", f"{home}/intel-graphics.key", packages)


_COMPUTE_RUNTIME = ("intel-opencl-icd", "libze-intel-gpu1", "libze1", "clinfo")
_I915 = Stack(
    "i915 and the compute runtime",
    "i915",
    models.INTEL_I915,
    _UBUNTU,
    dkms=_intel("{codename}/lts/2523", "intel-i915-dkms", "intel-fw-gpu", "flex", "bison"),
    tools=_intel("{codename}/lts/2523", *_COMPUTE_RUNTIME),
    runtime="intel-opencl-icd",
)
_XE = Stack(
    "xe and the compute runtime",
    "xe",
    models.INTEL_XE,
    {"ubuntu-24.04": "noble"},
    tools=_intel("{codename}", *_COMPUTE_RUNTIME),
    runtime="intel-opencl-icd",
    first_kernel=dict.fromkeys(models.INTEL_XE, "6.12")
    | {0xE212: "6.14", 0xE211: "6.15", 0xE222: "6.17", 0xE223: "6.17"},
)
_INTEL_MODELS = models.INTEL_I915 | models.INTEL_XE
# clinfo succeeds with no device at all, and lists integrated graphics and CPUs too.
_INTEL_CARD = r"Device #\d+: Intel\(R\) (Data Center GPU|Arc\(TM\) (Pro )?[AB]\d|Graphics \[0x(0b|56|e2))"

VENDORS: tuple[Vendor, ...] = (
    Vendor(
        "nvidia",
        "NVIDIA",
        hardware.NVIDIA,
        models.NVIDIA,
        classes=(VGA, THREE_D),
        unnamed=range(hardware.KEPLER.last_id + 1, 0x10000),
        recipe="branches",
        runtime_hook="nvidia-container-runtime",
        probes=(ListCommand(("nvidia-smi", "-L"), r"^GPU \d+:"),),
        plugin=DevicePlugin("nvcr.io/nvidia/k8s-device-plugin:v0.20.0"),
        resources=("nvidia.com/gpu",),
        runtime_class="nvidia",
        watched=True,
    ),
    Vendor(
        "amd",
        "AMD",
        0x1002,
        models.AMD,
        stacks=(_ROCM,),
        probes=(
            ListCommand(("/opt/rocm/bin/amd-smi", "list"), r"^GPU: \d+"),
            ListCommand(("amd-smi", "list"), r"^GPU: \d+"),
            ListCommand(("rocm-smi", "--showbus"), r"^GPU\[\d+\]\s*: PCI Bus"),
        ),
        plugin=DevicePlugin(
            "rocm/k8s-device-plugin:1.31.0.9", mounts=(Mount("/sys"),), privileged=True, architecture="amd64"
        ),
        resources=("amd.com/gpu",),
    ),
    Vendor(
        "intel",
        "Intel",
        0x8086,
        _INTEL_MODELS,
        stacks=(_I915, _XE),
        probes=(ListCommand(("clinfo", "--list"), _INTEL_CARD),),
        plugin=DevicePlugin(
            "intel/intel-gpu-plugin:0.36.0",
            # Left to itself, it offers integrated graphics as well.
            args=("-allow-ids=" + ",".join(f"{device:#06x}" for device in sorted(_INTEL_MODELS)),),
            mounts=(
                Mount("/dev/dri", read_only=True),
                Mount("/sys/class/drm", read_only=True),
                Mount("/var/run/cdi", create=True),
            ),
            architecture="amd64",
        ),
        resources=("gpu.intel.com/i915", "gpu.intel.com/xe"),
    ),
)


def named(name: str) -> Vendor:
    for vendor in VENDORS:
        if vendor.name == name.strip().lower():
            return vendor
    raise ValueError(f"there is no vendor named {name!r}; expected one of {', '.join(row.name for row in VENDORS)}")


def of(gpu: PciDevice) -> Vendor:
    return next(vendor for vendor in VENDORS if vendor.pci_id == gpu.vendor)


def grouped(gpus: tuple[PciDevice, ...]) -> list[tuple[Vendor, tuple[PciDevice, ...]]]:
    """Each vendor that has some of these GPUs, with them."""
    groups = [(vendor, tuple(gpu for gpu in gpus if gpu.vendor == vendor.pci_id)) for vendor in VENDORS]
    return [(vendor, own) for vendor, own in groups if own]


def model(gpu: PciDevice) -> str:
    return of(gpu).models.get(gpu.device, f"{gpu.vendor:04x}-{gpu.device:04x}")


def describe(gpu: PciDevice) -> dict[str, str]:
    return {"vendor": of(gpu).name, "model": model(gpu), "device_id": f"{gpu.device:04x}", "driver": gpu.driver}


def in_words(gpu: PciDevice) -> str:
    vendor = of(gpu)
    return f"{vendor.title} {vendor.models.get(gpu.device, 'GPU')} ({gpu.vendor:04x}:{gpu.device:04x})"


def stacks() -> list[Stack]:
    return [stack for vendor in VENDORS for stack in vendor.stacks]
