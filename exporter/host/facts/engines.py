"""Facts about Docker, Podman and CRI-O."""

from exporter.frozen import frozen
from exporter.host.facts.base import Unknown
from exporter.host.facts.cri import CriStatus
from exporter.host.facts.system import Service

NVIDIA = "nvidia"  # the name under which an engine knows NVIDIA's runtime


@frozen
class OciRuntime:
    """A runtime that Docker or CRI-O knows by name."""

    name: str
    path: str  # as it is configured, which may be a bare program name
    exists: bool = True
    source: str = ""  # the file that defines it; "" for a flag, a default or a daemon's answer

    @property
    def is_nvidia(self) -> bool:
        return self.name == NVIDIA or "nvidia-container-runtime" in self.path


@frozen
class DockerConfig:
    """What dockerd would start with: daemon.json together with the flags in its unit."""

    refused: str = ""  # why dockerd would not start on it, as a clause that quotes no value
    runtimes: tuple[OciRuntime, ...] = ()
    default_runtime: str = "runc"
    live_restore: bool = False
    cdi: bool | None = None  # None: the release's default holds
    flags: tuple[str, ...] = ()  # the settings that the unit gives as flags, by their names in daemon.json
    sockets: tuple[str, ...] = ()  # the Unix sockets that it is told to listen on
    data_root: str = "/var/lib/docker"


@frozen
class DockerDaemon:
    """What the running daemon says of itself."""

    version: str = ""
    runtimes: tuple[OciRuntime, ...] = ()
    default_runtime: str = "runc"
    live_restore: bool = False
    cdi: bool = False


@frozen
class Docker:
    """The system's Docker daemon. A snap or a rootless one is another daemon, with a config of its own."""

    service: Service
    config_path: str = "/etc/docker/daemon.json"
    config: DockerConfig | Unknown = DockerConfig()
    daemon: DockerDaemon | Unknown | None = None  # None: it does not run, or this is a copied tree
    socket: str = "/run/docker.sock"  # connecting to it starts a stopped daemon
    version: str = ""  # of the package
    enabled: bool = False  # it starts at boot
    on_demand: bool = False  # it is stopped, but systemd listens on its socket, and starts it for the first client
    runs_pods: bool = False  # a kubelet runs, and so does cri-dockerd
    hook: str = ""  # the program without which `--gpus` finds no driver
    absent_driver_root: str | Unknown = ""  # where its nvidia runtime looks for the driver in vain
    hook_came_later: bool | Unknown = False  # it was first installed after the daemon started
    config_changed: bool | Unknown = False  # the config is newer than the service
    containers_on_nvidia: int | Unknown = 0  # those that restart by themselves; counted only if that runtime is absent


@frozen
class Podman:
    version: str = ""
    used: bool = False  # root has run it
    has_storage: bool = False  # root has a store of images, or we may not look
    has_users: bool = False  # someone else has run it since logging in
    wants_gpu: bool = False  # a Quadlet asks for a CDI device of NVIDIA's
    spec_directories: tuple[str, ...] | Unknown = ("/etc/cdi", "/var/run/cdi")
    on_nvidia_runtime: bool | Unknown = False  # containers.conf names NVIDIA's runtime
    hook_directories: tuple[str, ...] | Unknown = ()


@frozen
class CrioConfig:
    """crio.conf with its drop-ins, merged as CRI-O would."""

    files: tuple[str, ...] = ()
    refused: str = ""  # why CRI-O would not start on it
    runtimes: tuple[OciRuntime, ...] = ()
    default_runtime: str = ""  # "" for the built-in one
    without_monitor: tuple[str, ...] = ()  # the runtimes for which CRI-O finds no conmon
    hook_directories: tuple[str, ...] = ("/usr/share/containers/oci/hooks.d",)
    socket: str = "/var/run/crio/crio.sock"


@frozen
class Crio:
    service: Service
    config: CrioConfig | Unknown = CrioConfig()
    status: CriStatus | Unknown | None = None  # None: there is no socket to ask
    drop_in_directory: str = "/etc/crio/crio.conf.d"
    version: str = ""
    enabled: bool = False
    changed: tuple[str, ...] | Unknown = ()  # files about the NVIDIA runtime that are newer than the service
    # CRI-O's own crun or runc, if NVIDIA's runtime would find none to hand a container to.
    unlisted_runtime: str | Unknown = ""
    unread_hook: str = ""  # the GPU Operator's OCI hook, if it lies in a directory that hooks_dir leaves out


@frozen
class OciHook:
    """A file that has Podman or CRI-O run NVIDIA's hook before a container starts."""

    path: str
    invalid: bool = False
    program: str = ""
    program_exists: bool = True


@frozen
class Engines:
    docker: Docker | Unknown | None = None
    podman: Podman | Unknown | None = None
    crio: Crio | Unknown | None = None
    hooks: tuple[OciHook, ...] | Unknown = ()  # only those in a directory that an engine reads
    hook_program: str = ""  # the toolkit's nvidia-container-runtime-hook
    specs_beside_hook: tuple[str, ...] | Unknown = ()  # CDI specs that do not tell the hook to stand back
    other_docker: str = ""  # "snap" or "rootless", if such a daemon runs
    # The config that Docker really reads, if NVIDIA's runtime stands only in /etc/docker/daemon.json.
    docker_reads_instead: str = ""
    kubelet: bool = False  # one is installed, on its own or inside a distribution


def nvidia_runtime(runtimes: tuple[OciRuntime, ...]) -> OciRuntime | None:
    """Return NVIDIA's runtime under its usual name, or else under any other."""
    found = [runtime for runtime in runtimes if runtime.is_nvidia]
    return min(found, key=lambda runtime: runtime.name != NVIDIA, default=None)
