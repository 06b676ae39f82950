"""Facts about the container toolkit and its CDI specs."""

from dataclasses import dataclass

from exporter.host.facts.base import Unknown

# The cdiVersion that brought each field. A runtime rejects a whole spec for one field or version that it does not know.
NEWER_FIELDS = {"annotations": "0.6.0", "additionalGids": "0.7.0", "intelRdt": "0.7.0", "netDevices": "1.1.0"}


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
    version: str = ""  # its cdiVersion: "0.5.0"
    newer_fields: tuple[str, ...] = ()  # the keys of NEWER_FIELDS that it uses


@dataclass(frozen=True)
class Cdi:
    specs: tuple[CdiSpec, ...] = ()  # of kind nvidia.com/gpu
    conflicts: tuple[str, ...] = ()  # files that define the same device at the same priority
    others: tuple[str, ...] = ()  # NVIDIA specs that a device plugin, a DRA driver or the Operator writes
    refresh_service: bool = False  # nvidia-cdi-refresh owns the spec in /var/run/cdi
