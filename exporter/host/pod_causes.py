"""The failures that the GPU Operator's pods and the device plugin are known to log.

In each table the first cause that matches counts, so a root cause stands before its consequences.
"""

from exporter.host.pod_logs import Cause

NO_LIBRARY = "no_library"
UNHEALTHY = "unhealthy"
# The causes that a new pod may get past. The others lie in the image, the config or the node, and would only recur.
PASSING = frozenset(
    {"mismatch", "no_driver", "no_access", "in_use", "eviction", "no_device", "no_devices", "kubelet", UNHEALTHY}
)

_MISMATCH = Cause(
    "mismatch",
    r"driver/library version mismatch|unsupported display driver / cuda driver|ERROR_LIB_RM_VERSION_MISMATCH",
    "the libraries differ from the loaded module",
    "Bring the driver's libraries and its module to one version, then delete the pod.",
)
_NO_DRIVER = Cause(
    "no_driver",
    r"driver.not.loaded|couldn't communicate with the NVIDIA driver",
    "the driver is not loaded",
    "Get the driver to load, then delete the pod.",
)
_NO_ACCESS = Cause(
    "no_access",
    r"(?:NVML|nvml init failed): (?:Unknown Error|Insufficient Permissions|ERROR_UNKNOWN|ERROR_NO_PERMISSION)",
    "the container may not open the GPUs",
    "Check no-cgroups in the toolkit's config.toml, the links in /dev/char and SELinux, then delete the pod.",
)
_NO_WATCHES = Cause(
    "no_watches",
    r"too many open files",
    "the node has run out of inotify instances or file descriptors",
    "Raise fs.inotify.max_user_instances, then delete the pod.",
)

DRIVER = (
    Cause(
        "disk_full",
        r"No space left on device",
        "the disk is full",
        "Free some space where the container runtime keeps its data.",
    ),
    Cause(
        "no_repository",
        r"Temporary failure resolving|Could not resolve host|^E: Failed to fetch|Failed to download metadata",
        "the driver container cannot reach its package repositories",
        "Give the pod DNS and a proxy or mirror (driver.env, driver.repoConfig), or use a precompiled driver image.",
    ),
    Cause(
        "no_headers",
        r"Could not resolve Linux kernel version|(?:Unable to locate package|Unable to find a match:) (?:linux|kernel)",
        "its repositories have no headers for the running kernel",
        "Update the node's kernel, or add a repository that still has its headers (driver.repoConfig).",
    ),
    Cause(
        "repository_key",
        r"NO_PUBKEY|The repository .* is (?:not|no longer) signed",
        "the driver image lacks the GPG key of one of its repositories",
        "Choose a newer driver image (driver.version).",
    ),
    Cause(
        "no_package",
        r"Unable to locate package|Unable to find a match:",
        "its repositories lack a package that the build needs",
        "Add a repository that has it (driver.repoConfig). On RHEL, that takes an entitlement.",
    ),
    Cause(
        "signature",
        r"Key was rejected by service|Required key not available",
        "Secure Boot rejects the module",
        "Use a precompiled, signed driver image, or turn Secure Boot off.",
    ),
    Cause(
        "nouveau",
        r"nouveau kernel driver is currently in use|(?:failed to|could not) unload nouveau",
        "nouveau holds the GPU",
        "Blacklist nouveau, rebuild the initramfs and reboot.",
    ),
    Cause(
        "in_use",
        r"Could not unload NVIDIA driver kernel modules|failed to unload driver",
        "the old driver is still in use",
        "Stop what holds the GPUs (`fuser -v /dev/nvidia*` lists it), or drain and reboot the node.",
    ),
    Cause(
        "eviction",
        r"Cannot evict pod|cannot delete Pods|failed to (?:drain|evict)",
        "the GPU pods cannot be evicted for the driver's upgrade",
        "Move those pods yourself, or relax their disruption budget or the Operator's upgrade policy.",
    ),
    Cause(
        "compiler",
        r"unrecognized command.line option|(?:gcc|cc)-\d+: (?:command )?not found",
        "the image's compiler does not fit the running kernel",
        "Choose a driver image for this system's release and kernel (driver.version).",
    ),
    Cause(
        "build",
        r"\.[ch]:\d+(?::\d+)?: (?:fatal )?error: |ERROR: modpost: |^make(?:\[\d+\])?: \*\*\* .*Error \d+$",
        "the module does not build for the running kernel",
        "Choose a driver version that supports this kernel (driver.version), or boot an older kernel.",
    ),
    Cause(
        "fabric_manager",
        r"fabric manager .*match with driver version",
        "the image's Fabric Manager differs from its driver",
        "Choose another driver image (driver.version).",
    ),
    Cause(
        "load",
        r"could not insert 'nvidia|Unable to load the kernel module",
        "the kernel refuses the module",
        "Read the NVRM lines in `dmesg`. The driver's version or its module type may not fit these GPUs.",
    ),
    Cause(
        "dev_char",
        r"error creating symlink",
        "the validator cannot create the links in /dev/char",
        "Update the Operator, or set DISABLE_DEV_CHAR_SYMLINK_CREATION=true in validator.driver.env.",
    ),
    _MISMATCH,
)

TOOLKIT = (
    Cause(
        "runtime_socket",
        r"unable to dial|unable to (?:signal|restart) (?:containerd|crio|docker)",
        "the toolkit cannot reach the container runtime",
        "Set CONTAINERD_SOCKET and CONTAINERD_CONFIG in toolkit.env to this node's paths. K3s and RKE2 have their own.",
    ),
    Cause(
        "runtime_config",
        r"unable to (?:load|update|flush) (?:\w+ )?config|unsupported config version",
        "the toolkit cannot edit the container runtime's config",
        "Check CONTAINERD_CONFIG in toolkit.env, and that this Operator supports the runtime's version.",
    ),
    Cause(
        "read_only",
        r"read-only file system",
        "the toolkit's directory is read-only",
        "Set toolkit.installDir to a directory that can be written.",
    ),
    _MISMATCH,
    _NO_DRIVER,
    _NO_ACCESS,
    Cause(
        NO_LIBRARY,
        r"nvidia-smi\W*: (?:executable file |command )?not found|couldn't find libnvidia-ml",
        "containers do not get the driver's files",
        "See that the toolkit pod configured the runtime that really runs the pods (toolkit.env), then delete the pod.",
    ),
)

CUDA = (
    Cause(
        "fabric",
        r"system not yet initialized",
        "the NVLink fabric is not up",
        "See that Fabric Manager runs, at the driver's exact version.",
    ),
    Cause(
        "old_driver",
        r"driver version is insufficient|forward compatibility was attempted",
        "the driver is too old for the validator's CUDA",
        "Use a newer driver, or an Operator release that supports this one.",
    ),
    _MISMATCH,
    Cause(
        "no_device",
        r"no CUDA-capable device|devices? (?:is/)?are busy or unavailable|error code initialization error",
        "CUDA finds no GPU that it can use",
        "Check that nvidia-uvm is loaded, that a GPU in MIG mode has instances, and that a vGPU is licensed.",
    ),
)

PLUGIN = (
    _MISMATCH,
    _NO_DRIVER,
    _NO_ACCESS,
    _NO_WATCHES,
    Cause(
        NO_LIBRARY,
        r"could not load NVML library|ERROR_LIBRARY_NOT_FOUND|libnvidia-ml\.so\S* cannot open"
        r"|Incompatible (?:strategy|platform) detected|invalid device discovery strategy",
        "its container has no NVML library",
        "Give the plugin `runtimeClassName: nvidia`, or make nvidia the default runtime. Then delete its pod.",
    ),
    Cause(
        "mig",
        r"invalid MIG configuration|no MIG devices (?:configured|associated)|the same migEnabled value",
        "the MIG layout does not fit its MIG strategy",
        "Create the MIG instances, turn MIG mode off, or change the strategy. Then delete the plugin's pod.",
    ),
    Cause(
        "config",
        r"unable to (?:load|finalize) config|unable to validate flags",
        "its config is not valid",
        "Correct the plugin's ConfigMap or flags.",
    ),
    Cause(
        "mps",
        r"error waiting for MPS daemon",
        "the MPS control daemon does not answer",
        "Read the log of the MPS control daemon's pod.",
    ),
    Cause(
        "kubelet",
        r"Could not (?:register device plugin|contact Kubelet)",
        "it cannot reach the kubelet",
        "See that the kubelet runs, and that the pod mounts the device-plugins directory which has kubelet.sock.",
    ),
    Cause(
        "no_devices",
        r"No devices found",
        "it finds no GPU",
        "See that `nvidia-smi -L` lists the GPUs, and that one in MIG mode has instances. Then delete its pod.",
    ),
    Cause(
        UNHEALTHY,
        r"device marked unhealthy|marking (?:device|it|all devices) (?:as )?unhealthy",
        "it has marked a GPU as unhealthy",
        "Deal with any failed GPU check first. Then delete the plugin's pod, since it never takes the mark back.",
    ),
)
