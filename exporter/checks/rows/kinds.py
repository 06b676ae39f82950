"""The kinds of repair that a plan's steps count as. A new kind may also stand beside the row that uses it."""

from exporter.checks.verdict import RepairKind

REGENERATE_CDI = RepairKind("cdi", "none", "Regenerate the CDI spec, and remove any second one")
CREATE_LINKS = RepairKind("dev_char_links", "none", "Create the links in /dev/char, and a udev rule that keeps them")
INSTALL_TOOLKIT = RepairKind("toolkit", "none", "Install or align the container toolkit")
RESTART_CONTAINERD = RepairKind("containerd", "runtime_restart", "Correct containerd's config and restart it")
LOAD_DRIVER = RepairKind("driver_load", "drain", "Load the driver")
BUILD_MODULE = RepairKind("driver_build", "none", "Install a kernel's headers, and build the module with DKMS")
INSTALL_DRIVER = RepairKind("driver_install", "drain", "Install or reinstall the driver", needs_approval=True)
RELOAD_DRIVER = RepairKind("driver_reload", "drain", "Reload the driver")
BLACKLIST_NOUVEAU = RepairKind("nouveau", "reboot", "Blacklist nouveau, and rebuild the initramfs")
START_FABRIC_MANAGER = RepairKind("fabric_manager", "drain", "Install or restart Fabric Manager")
RESET_GPU = RepairKind("gpu_reset", "drain", "Reset a GPU")
REBOOT = RepairKind("reboot", "reboot", "Reboot the node", needs_approval=True)
QUARANTINE = RepairKind("quarantine", "drain", "Keep the node out of service")

# The controller carries these out, since a node has no rights on pods. Each needs at least a cordon in the place of
# the fence, whose taint would keep the new pod away.
RESTART_VALIDATOR = RepairKind("operator_validator", "runtime_restart", "Restart the GPU Operator's validator")
RESTART_DEVICE_PLUGIN = RepairKind("device_plugin", "runtime_restart", "Restart the device plugin")
RESTART_TOOLKIT_POD = RepairKind(
    "operator_toolkit", "runtime_restart", "Restart the GPU Operator's toolkit pod, which restarts containerd"
)
RESTART_DRIVER_POD = RepairKind(
    "operator_driver", "drain", "Restart the GPU Operator's driver pod", needs_approval=True
)
