"""The catalogue's rows for what a boot has to restore."""

from exporter.checks import boot as judge
from exporter.checks import conditions as on
from exporter.checks.rows import row
from exporter.checks.rows.row import MINUTE
from exporter.checks.verdict import Check, RepairKind
from exporter.host import paths

DEVICE_NODES_MISSING = "device_nodes_missing"
MODULE_NOT_LOADED = "module_not_loaded"
MIG_WITHOUT_INSTANCES = "mig_without_instances"
VGPU_UNLICENSED = "vgpu_unlicensed"

BOOT_FAULTS = (DEVICE_NODES_MISSING, MODULE_NOT_LOADED, MIG_WITHOUT_INSTANCES, VGPU_UNLICENSED)

FINISH_BOOT = RepairKind("boot_setup", "none", "Restore device nodes, modules, MIG instances or the licence daemon")
DEVICE_NODES_RULE = "/etc/udev/rules.d/70-nvidia-device-nodes.rules"

ROWS: tuple[Check, ...] = (
    row.check(
        DEVICE_NODES_MISSING,
        "nvidia-uvm or CUDA's device nodes are missing, and their first use cannot create them.",
        judge.device_nodes_missing,
        applies=(on.GPU, judge.HOSTS_OWN_MODULE_OR_CONTAINER),
        alert_after=10 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Create them, and add a udev rule that does so at each boot.",
        repairs=(FINISH_BOOT,),
        edits=(paths.Files("the udev rule for the device nodes", (DEVICE_NODES_RULE,)),),
    ),
    row.check(
        MODULE_NOT_LOADED,
        "A GPUDirect module, such as nvidia-peermem, is configured to load at boot and is not loaded.",
        judge.module_not_loaded,
        applies=(on.GPU, judge.HOSTS_OWN_MODULE),
        alert_after=10 * MINUTE,
        severity="warning",
        repair="Load it, unless the kernel has already refused it.",
        repairs=(FINISH_BOOT,),
    ),
    row.check(
        MIG_WITHOUT_INSTANCES,
        "A GPU is in MIG mode and has no instances, so nothing can run on it.",
        judge.mig_without_instances,
        applies=(on.GPU, on.LOADED),
        alert_after=15 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Apply nvidia-mig-manager's layout, if the node has one.",
        repairs=(FINISH_BOOT,),
    ),
    row.check(
        VGPU_UNLICENSED,
        "A vGPU has no licence, or its licence daemon does not run.",
        judge.vgpu_unlicensed,
        applies=(on.GPU, on.LOADED, judge.VGPU),
        alert_after=15 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Enable and start nvidia-gridd. The licence itself is a person's job.",
        repairs=(FINISH_BOOT,),
    ),
)
