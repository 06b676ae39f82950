"""Facts about the container toolkit and its CDI specs."""

from exporter.frozen import frozen
from exporter.host.facts.base import Unknown

# The cdiVersion that brought each field. A runtime rejects a whole spec for one field or version that it does not know.
NEWER_FIELDS = {"annotations": "0.6.0", "additionalGids": "0.7.0", "intelRdt": "0.7.0", "netDevices": "1.1.0"}

# The tables of config.toml, each named after the program that it is for.
CLI, CTK = "nvidia-container-cli", "nvidia-ctk"
RUNTIME, HOOK = "nvidia-container-runtime", "nvidia-container-runtime-hook"


@frozen
class ConfiguredPath:
    """A setting in config.toml that names a program."""

    table: str
    value: str
    exists: bool = True
    usual: str = ""  # where this node has that program, written as the setting wants it
    has_twin: bool = False  # ldconfig is there with or without ".real"


@frozen
class ToolkitConfig:
    """The toolkit's config.toml, with what decides whether its settings fit this node."""

    invalid: str = ""  # why the toolkit refuses the whole file
    mode: str = "auto"
    usual_specs: bool = True  # in cdi mode it looks for nvidia.com/gpu, in /etc/cdi and /var/run/cdi
    programs: tuple[ConfiguredPath, ...] = ()  # only those that are not there
    ldconfig: ConfiguredPath | None = None
    ldconfig_from_container: bool = False  # the feature that allows an ldconfig without "@"
    runtimes: ConfiguredPath | None = None  # only if none of them is there
    empty_root: str = ""  # the `root` setting, if no driver lies there
    csv_directory: str = ""
    has_csv_files: bool = False
    tegra: bool = False
    no_cgroups: bool = False
    in_container: bool = False  # the node is itself a container, such as LXC's
    unprivileged: bool = False  # and its root user is not the kernel's
    rootless: bool | Unknown = False  # users run containers without root; read only if no_cgroups is set
    serves_rootless_docker: bool | Unknown = False  # one runs, and has no config of its own; read only otherwise


@frozen
class HookedContainer:
    """A running container that got its GPUs from the legacy hook."""

    id: str
    systemd_cgroup: bool
    lists_devices: bool  # its own spec allows the GPUs too


@frozen
class Toolkit:
    ctk: str = ""  # path of nvidia-ctk
    runtime: str = ""  # path of nvidia-container-runtime
    mode: str | Unknown = "auto"
    config: ToolkitConfig | Unknown = ToolkitConfig()
    hooked_containers: tuple[HookedContainer, ...] | Unknown = ()
    uvm_registered: bool = True  # /proc/devices has a number for nvidia-uvm
    old_udev_rule: bool | Unknown = False  # the rule for /dev/char runs before nvidia-uvm is loaded


@frozen
class DeviceNumber:
    path: str
    major: int
    minor: int


@frozen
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
    lacks_uvm: bool = False  # the node has /dev/nvidia-uvm, and the spec gives only the other devices


@frozen
class CdiRefresh:
    """The toolkit's service nvidia-cdi-refresh."""

    output: str = "/var/run/cdi/nvidia.yaml"
    enabled: bool = False  # something starts it at boot
    obstacle: str = ""  # why starting it writes nothing: "is masked"

    @property
    def idle_because(self) -> str:
        """Return why it cannot be relied on for a spec that is there after a reboot, or ""."""
        if self.obstacle or self.enabled or not is_volatile(self.output):
            return self.obstacle
        return "is disabled"


@frozen
class Cdi:
    specs: tuple[CdiSpec, ...] = ()  # of kind nvidia.com/gpu
    conflicts: tuple[str, ...] = ()  # files that define the same device at the same priority
    others: tuple[str, ...] = ()  # NVIDIA specs that a device plugin, a DRA driver or the Operator writes
    refresh_service: bool = False  # nvidia-cdi-refresh owns the spec in /var/run/cdi
    refresh: CdiRefresh | None = None  # as it is installed, even if it owns nothing
    asked_for_by: str | Unknown = ""  # a container that names a device of kind nvidia.com/gpu


def is_volatile(path: str) -> bool:
    """Return whether a file is lost at a reboot."""
    return path.startswith(("/run/", "/var/run/"))
