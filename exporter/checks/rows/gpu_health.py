"""The catalogue's rows for GPU faults that are a person's job. None of them has a repair."""

from exporter.checks import conditions as on
from exporter.checks import gpu_health
from exporter.checks.rows import row
from exporter.checks.rows.row import MINUTE
from exporter.checks.verdict import Check

GPU_NEEDS_INSPECTION = "gpu_needs_inspection"
GPU_INFOROM_CORRUPT = "gpu_inforom_corrupt"
GPU_NVLINK_DEGRADED = "gpu_nvlink_degraded"
GPU_SLOWED_DOWN = "gpu_slowed_down"
GPU_OUTLIER = "gpu_outlier"
GPU_SETTINGS_DIFFER = "gpu_settings_differ"

ROWS: tuple[Check, ...] = (
    row.check(
        GPU_NEEDS_INSPECTION,
        "The driver reports a fault that needs a person, such as a loose power cable.",
        gpu_health.needs_inspection,
        applies=(on.GPU,),
        alert_after=5 * MINUTE,
        severity="warning",
        repair="A person checks the part that the driver names.",
        repairs=row.NO_REPAIR,
        settles=False,
    ),
    row.check(
        GPU_INFOROM_CORRUPT,
        "A GPU's InfoROM, which holds its record of bad memory, is corrupt.",
        gpu_health.inforom_corrupt,
        applies=(on.GPU, on.LOADED),
        alert_after=15 * MINUTE,
        severity="warning",
        repair="A person power-cycles the node, and has the GPU replaced if that does not help.",
        repairs=row.NO_REPAIR,
        settles=False,
    ),
    row.check(
        GPU_NVLINK_DEGRADED,
        "A GPU has fewer NVLinks up than it should, or calls its fabric unhealthy.",
        gpu_health.nvlink_degraded,
        applies=(on.GPU, on.LOADED),
        alert_after=10 * MINUTE,
        severity="warning",
        repair="A person resets the GPUs, and calls the vendor if a link stays down.",
        repairs=row.NO_REPAIR,
    ),
    row.check(
        GPU_SLOWED_DOWN,
        "A GPU has no thermal margin left, or its hardware slows it down.",
        gpu_health.slowed_down,
        applies=(on.GPU, on.LOADED),
        alert_after=5 * MINUTE,
        severity="warning",
        repair="A person checks the cooling and the power supply.",
        repairs=row.NO_REPAIR,
        settles=False,
    ),
    row.check(
        GPU_OUTLIER,
        "A busy GPU is much slower or hotter than its siblings. This only ever warns.",
        gpu_health.outlier,
        applies=(on.GPU, on.LOADED),
        alert_after=30 * MINUTE,
        severity="warning",
        repair="A person checks that GPU's cooling and clock settings.",
        repairs=row.NO_REPAIR,
    ),
    row.check(
        GPU_SETTINGS_DIFFER,
        "A GPU's firmware, ECC mode or power limit is not that of its siblings. This only ever warns.",
        gpu_health.settings_differ,
        applies=(on.GPU, on.LOADED),
        alert_after=60 * MINUTE,
        severity="warning",
        repair="A person aligns the setting.",
        repairs=row.NO_REPAIR,
    ),
)

GPU_HEALTH_CHECKS = tuple(check.name for check in ROWS)
# Only the driver can answer these, and the serving process never asks it. Their alerts are those of the GPUs' metrics.
DRIVER_ONLY_CHECKS = (GPU_INFOROM_CORRUPT, GPU_NVLINK_DEGRADED, GPU_SLOWED_DOWN, GPU_OUTLIER, GPU_SETTINGS_DIFFER)
