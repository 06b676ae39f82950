"""Facts about the container toolkit and its CDI specs."""

from dataclasses import dataclass

from exporter.host.facts.base import Unknown


@dataclass(frozen=True)
class Toolkit:
    ctk: str = ""  # path of nvidia-ctk
    runtime: str = ""  # path of nvidia-container-runtime
    mode: str | Unknown = "auto"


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
