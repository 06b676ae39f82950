"""The GPU faults that are a person's job. tests/host/test_gpu_health.py has those that only nvidia-smi shows."""

FAULTS = {
    "gpu_needs_inspection": (None, lambda n: n.log("NVRM: Xid (PCI:0000:3b:00): 54, Auxiliary power is not connected")),
}
ONLY_WHEN_ASKED = (
    "gpu_inforom_corrupt",
    "gpu_nvlink_degraded",
    "gpu_slowed_down",
    "gpu_outlier",
    "gpu_settings_differ",
)
