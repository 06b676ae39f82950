"""Facts about containerd, on its own or inside K3s and RKE2."""

from dataclasses import dataclass
from typing import Literal

from exporter.host.facts.base import Unknown
from exporter.host.facts.system import Service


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
