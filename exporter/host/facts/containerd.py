"""Facts about containerd, on its own or inside a Kubernetes distribution."""

from typing import Literal

from exporter.frozen import frozen
from exporter.host.facts.base import Unknown
from exporter.host.facts.cri import CriStatus
from exporter.host.facts.system import Service

Distribution = Literal["containerd", "k3s", "rke2", "microk8s", "k0s"]


@frozen
class Handler:
    """One of containerd's runtimes, which a pod asks for through its RuntimeClass."""

    runtime_type: str = ""
    binary: str = ""
    binary_exists: bool = True
    systemd_cgroup: bool = False
    name: str = "nvidia"


@frozen
class ContainerdConfig:
    """The config with its imports, merged as the installed containerd would, or as the running one has."""

    version: int = 2
    files: tuple[str, ...] = ()
    refused: str = ""  # why containerd would not start on it, or would drop the main file's settings
    cri_enabled: bool = True
    cdi_enabled: bool = False
    default_runtime: str = "runc"
    systemd_cgroup: bool | None = False  # runc's; None if the config replaces runc
    handler: Handler | None = None  # the one named nvidia, or else one that runs NVIDIA's runtime under another name
    ignored_handler: str = ""  # where an nvidia table stands without effect, and why
    handlers: tuple[Handler, ...] = ()
    dead_cri: str = ""  # why containerd would start on it without its CRI plugin
    socket: str = ""  # "" for the default
    plugin: str = ""  # the key under `plugins` whose runtimes count; "" if each file's own version decides

    def named(self, name: str) -> Handler | None:
        return next((handler for handler in (self.handler, *self.handlers) if handler and handler.name == name), None)


@frozen
class Template:
    path: str
    # bare: only `imports` and `version = 2`. duplicate: extends the base, and repeats the nvidia table that it emits.
    # partial: replaces the base with a few fixed tables. own: a whole template of the user's.
    kind: Literal["bare", "extends_base", "duplicate", "partial", "own"]


@frozen
class Containerd:
    distribution: Distribution
    service: Service
    config_path: str
    config: ContainerdConfig | Unknown
    version: str = ""
    templates: tuple[Template, ...] | Unknown = ()  # the one in force comes first
    rendered_bare: bool | Unknown = False
    changed: tuple[str, ...] | Unknown = ()  # files about the NVIDIA runtime that are newer than the service
    default_cni: bool = True  # /etc/cni/net.d has a config, so pods get a network without K3s's or RKE2's settings
    socket: str = "/run/containerd/containerd.sock"
    cri: CriStatus | Unknown | None = None  # None: there was nothing to ask, as in a copy of a node's files
    running: ContainerdConfig | None = None  # the config that it says it runs on
    edited: bool = False  # its files or its program changed after it started, so a restart can make a difference
    enabled: bool = False  # systemd starts it at boot
    has_kubelet: bool = False  # a kubelet depends on it
    only_for_nerdctl: bool = False  # nerdctl is installed, and no kubelet is
    handler_needed: str | Unknown = ""  # where it has no NVIDIA handler: what shows that pods need one
    operator_configures: bool = False  # the GPU Operator's toolkit container runs, and has had its turn at the config
    absent_driver_root: str | Unknown = ""  # where the handler's unpacked toolkit looks for the driver in vain

    @property
    def is_rancher(self) -> bool:
        return self.distribution in ("k3s", "rke2")


@frozen
class RuntimeState:
    """What only a running host can tell of the container runtime's service. "" where it could not."""

    state: str = ""  # systemd's ActiveState
    running: str = ""  # the release of K3s or RKE2 that runs
    installed: str = ""  # the one that a restart would start
