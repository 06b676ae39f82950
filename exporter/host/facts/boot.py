"""Facts about what a boot has to restore, and why the driver did not load."""

from typing import Literal

from exporter.frozen import frozen
from exporter.host.facts.base import Unknown

BuildProblem = Literal["disk", "memory", "tool", "compiler", "realtime", "headers", "signing", "kernel", "other"]


@frozen
class ModuleRule:
    """This is a setting that keeps a module from loading."""

    module: str  # with underscores: "nvidia_uvm"
    # A blacklist only stops the loading at boot. The others also stop modprobe.
    kind: Literal["blacklist", "alias", "install", "kernel"]
    source: str  # a file's path, or "the kernel command line"
    text: str  # the setting, without any arguments of a command: "alias nvidia off"
    since_boot: bool = False  # the file was written after this boot began


@frozen
class FailedBuild:
    """This is a build of the module whose log ends in an error."""

    builder: Literal["dkms", "akmods", "installer"]
    log: str  # the log's path
    problem: BuildProblem
    line: str  # the decisive line
    version: str = ""  # of the driver
    kernel: str = ""
    tool: str = ""  # the program that was not found
    kernel_compiler: str = ""  # "gcc 12"
    used_compiler: str = ""
    inputs_changed: bool = False  # so that another build may end differently


@frozen
class Initramfs:
    """This is the image of the kernel that boots next."""

    path: str
    version: str | Unknown  # of the nvidia module in it; "" if it has none
    since_boot: bool = False  # it was built after this boot began
    has_room: bool = True  # its file system can hold a second copy, as a rebuild needs


@frozen
class Devices:
    """This says what CUDA lacks under a loaded driver, and whether its first use would bring that about."""

    missing: tuple[str, ...] = ()  # paths under /dev
    uvm_loaded: bool = True
    uvm_installed: bool = True
    helper: str = ""  # the path of nvidia-modprobe
    helper_is_setuid: bool = False
    toolkit_setting: str = ""  # a line of the toolkit's config that keeps it from creating them
    slurm: bool = False


@frozen
class Autoload:
    """This is a module that is configured to load at boot, and is not loaded."""

    module: str
    source: str
    installed: bool = True  # the running kernel has its file


@frozen
class LicenceDaemon:
    """This is nvidia-gridd, which leases a vGPU's licence."""

    running: bool | None  # None: the files do not tell
    installed: bool = True
    has_unit: bool = True
    has_token: bool = False


@frozen
class Boot:
    rules: tuple[ModuleRule, ...] | Unknown = ()
    gpu_exclusion: str | Unknown = ""  # the file that tells the driver to leave some GPUs alone
    builds: tuple[FailedBuild, ...] | Unknown = ()
    # When the running kernel's module or its index last changed, in seconds since the boot. Negative if before it.
    module_changed: float | Unknown | None = None
    initramfs: Initramfs | Unknown | None = None  # None: there is none, or no reason to suspect it
    missing_firmware: (
        tuple[str, ...] | Unknown
    ) = ()  # of the loaded and the installed drivers: "nvidia/V/gsp_tu10x.bin"
    unassigned_bars: tuple[tuple[str, int], ...] | Unknown = ()  # a GPU's address, and the number of the BAR
    has_nova: bool | Unknown = False  # some kernel on disk has that driver
    vfio_loaded: bool | Unknown = False
    devices: Devices | Unknown | None = None  # None: this root does not show the host's /dev
    autoload: tuple[Autoload, ...] | Unknown = ()
    gpus_with_mig_instances: int | Unknown = 0
    mig_on_demand: bool | Unknown = False  # NVIDIA's DRA driver creates instances as pods ask for them
    licence_daemon: LicenceDaemon | Unknown | None = None  # None: no GPU is a vGPU
