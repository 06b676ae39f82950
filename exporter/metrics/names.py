"""The names of the `nvidia_smi_*` metrics: those that are made from a CSV header, and those that are fixed."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from exporter.gpu.fields import UNITS, split_header
from exporter.metrics.text import Family, Sample

_log = logging.getLogger(__name__)

PREFIX = "nvidia_smi_"

FIXED: Mapping[str, str] = {
    "failed_scrapes_total": "Collections that failed, in whole or in part.",
    "last_collect_success": "1 if the latest collection read every GPU, else 0.",
    "last_collect_success_timestamp_seconds": "When a collection last read every GPU.",
    "last_collect_duration_seconds": "How long the latest collection took.",
    "command_exit_code": "nvidia-smi's exit code in the latest collection; -1 if it hung or its output was unreadable.",
    "nvml_return_code": "NVML's return code in the latest collection; -1 if it hung or crashed.",
    "no_gpu_info": "Present while the exporter sees no GPU at all, and knows why.",
    "gpu_up": "1 if the GPU answers; 0 if it is lost, hangs or needs a reset.",
    "gpu_fault": "Present while the latest collection shows this fault on the GPU.",
    "memory_unrepairable": "1 if the GPU has memory that it cannot repair, else 0.",
    "gpu_info": "Always 1. Its labels say which GPU this is.",
    "compute_app_info": "Always 1, for each process that has a compute context on the GPU.",
    "compute_app_used_memory_bytes": "GPU memory that the process holds.",
    "compute_apps": "Processes that have a compute context on the GPU.",
    "compute_apps_last_collect_success": "1 if the processes of every GPU could be listed, else 0.",
    "gpu_allocation_info": "Always 1, for each container or Slurm job that has been given the GPU or a part of it.",
    "gpu_allocations_last_collect_success": "1 if the kubelet or Slurm answered and all its GPUs are known, else 0.",
    "gpu_allocations_unknown_devices": "Device ids of the kubelet or of Slurm that lead to no GPU.",
    "energy_joules_total": "Energy used since the driver was loaded.",
    "pcie_throughput_tx_bytes_per_second": "PCIe traffic from the GPU.",
    "pcie_throughput_rx_bytes_per_second": "PCIe traffic to the GPU.",
    "pcie_replays_total": "PCIe packets that had to be sent again.",
    "sm_activity_ratio": "Share of time that an SM had work, averaged over the SMs.",
    "sm_occupancy_ratio": "Resident warps as a share of the most that fit.",
    "tensor_activity_ratio": "Share of time that the tensor cores worked.",
    "dram_activity_ratio": "Memory bandwidth in use, as a share of the most there is.",
    "nvlink_throughput_tx_bytes_per_second": "NVLink traffic from the GPU, over all links.",
    "nvlink_throughput_rx_bytes_per_second": "NVLink traffic to the GPU, over all links.",
    "nvlink_up": "1 if the link is active or asleep to save power, else 0.",
    "nvlink_errors_total": "Errors on the link, or on all of the GPU's links if there is no link label, by type.",
    "nvlinks": "NVLinks that the GPU has.",
    "nvlinks_up": "NVLinks of the GPU that are active, or asleep to save power.",
    "mig_info": "Always 1, for each MIG device.",
    "mig_memory_total_bytes": "Memory of the GPU instance.",
    "mig_memory_used_bytes": "Memory of the GPU instance that is in use.",
    "mig_memory_free_bytes": "Memory of the GPU instance that is free.",
    "mig_memory_reserved_bytes": "Memory of the GPU instance that the driver keeps.",
    "mig_graphics_activity_ratio": "Share of time that the GPU instance's graphics or compute engine worked.",
    "mig_sm_activity_ratio": "Share of time that an SM of the GPU instance had work.",
    "mig_sm_occupancy_ratio": "Resident warps of the GPU instance as a share of the most that fit.",
    "mig_tensor_activity_ratio": "Share of time that the GPU instance's tensor cores worked.",
    "mig_pcie_throughput_tx_bytes_per_second": "PCIe traffic from the GPU instance.",
    "mig_pcie_throughput_rx_bytes_per_second": "PCIe traffic to the GPU instance.",
    "xid_errors_total": "Xid events that NVML has delivered since the exporter started.",
    "xid_last_timestamp_seconds": "When NVML last delivered this Xid.",
}
"""Without the prefix, each with its help text. A name that ends in `_total` is a counter."""

_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Za-z0-9])(?=[A-Z][a-z])")
_ILLEGAL = re.compile(r"[^A-Za-z0-9_]+")


def family(name: str, samples: Sequence[Sample]) -> Family:
    """One of the fixed metrics."""
    return Family(PREFIX + name, FIXED[name], samples, "counter" if name.endswith("_total") else "gauge")


@lru_cache(maxsize=4096)
def from_header(header: str) -> str:
    """`pci.baseClass` is `pci_base_class`, and `power.draw [W]` is `power_draw_watts`. Without the prefix."""
    name, unit = split_header(header)
    if unit and unit not in UNITS:
        _log.error("a field has an unknown unit, so its values are not scaled", extra={"field": header})
    suffix = UNITS[unit][0] if unit in UNITS else unit
    words = _WORD_BOUNDARY.sub("_", name) + (f"_{suffix}" if suffix else "")
    return _ILLEGAL.sub("_", words).lower()


def for_fields(headers: Iterable[str]) -> dict[str, str]:
    """Each header's metric name. A header whose name is taken, or shared with another, is left out."""
    names = {header: from_header(header) for header in headers}
    uses = Counter(names.values())
    return {header: name for header, name in names.items() if name and uses[name] == 1 and name not in FIXED}
