"""The catalogue's rows for the GPUs themselves."""

from exporter.checks import conditions as on
from exporter.checks import gpus
from exporter.checks.rows import kinds, row
from exporter.checks.rows.driver import DRIVER_FAULTS
from exporter.checks.rows.row import MINUTE
from exporter.checks.verdict import Check

GPU_MISSING = "gpu_missing"
GPU_NEEDS_RESET = "gpu_needs_reset"
GPU_NEEDS_REBOOT = "gpu_needs_reboot"
GPU_NEEDS_REPLACEMENT = "gpu_needs_replacement"

GPU_FAULTS = (GPU_MISSING, GPU_NEEDS_RESET, GPU_NEEDS_REBOOT)  # a reset or a reboot may clear them


ROWS: tuple[Check, ...] = (
    row.check(
        GPU_MISSING,
        "Fewer GPUs work than the bus shows, or than are expected.",
        gpus.missing,
        applies=(on.GPU_NOW_OR_BEFORE,),
        alert_after=5 * MINUTE,
        severity="critical",
        impact="urgent",
        repair="Reboot once, unless the cause would outlast that; then it is a person's job.",
        repairs=(kinds.START_FABRIC_MANAGER, kinds.REBOOT, kinds.QUARANTINE),
        edits=row.AFTER_LOADING,
    ),
    row.check(
        GPU_NEEDS_RESET,
        "An unresolved Xid, bad memory or the driver says that a GPU must be reset.",
        gpus.needs_reset,
        applies=(on.GPU,),
        alert_after=MINUTE,
        severity="critical",
        impact="urgent",
        repair="Reset the GPU; if that fails, reboot.",
        repairs=(kinds.RESET_GPU, kinds.START_FABRIC_MANAGER, kinds.REBOOT, kinds.QUARANTINE),
        depends_on=DRIVER_FAULTS,
        edits=row.AFTER_LOADING,
        settles=False,
    ),
    row.check(
        GPU_NEEDS_REBOOT,
        "An unresolved Xid or the driver says that the node must reboot.",
        gpus.needs_reboot,
        applies=(on.GPU_NOW_OR_BEFORE,),
        alert_after=MINUTE,
        severity="critical",
        impact="urgent",
        repair="Reboot.",
        repairs=(kinds.START_FABRIC_MANAGER, kinds.REBOOT, kinds.QUARANTINE),
        edits=row.AFTER_LOADING,
        settles=False,
    ),
    row.check(
        GPU_NEEDS_REPLACEMENT,
        "A GPU has memory that is beyond repair, or its repairs have used up their attempts.",
        gpus.needs_replacement,
        applies=(on.GPU_NOW_OR_BEFORE,),
        alert_after=MINUTE,
        severity="critical",
        impact="urgent",
        repair="Quarantine the node, with the GPU's serial and the evidence.",
        repairs=(kinds.QUARANTINE,),
        settles=False,
    ),
)
