"""Generates the table of fault kinds in docs/faults.md, and our share of a public fleet record.

The counts are those of InfiniteHBD-Trace (github.com/stepfun-ai/InfiniteHBD-Trace at 7aacdc8, Apache-2.0), under the
record's own labels. Which of our checks would name each is model-labelled, from the label alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from exporter.checks.catalogue import BY_NAME
from tools import PROJECT, Files, blocks

PAGE = PROJECT / "docs/faults.md"


@dataclass(frozen=True)
class Kind:
    title: str
    named_by: str  # checks and alerts, with spaces between them
    unseen: str
    named: Mapping[str, int] = field(default_factory=dict)  # the record's faults of this kind that we would name
    missed: Mapping[str, int] = field(default_factory=dict)  # and the rest, among them any that we only might
    needs_bmc: bool = False


KINDS = (
    Kind(
        "A GPU is lost or hangs",
        "gpu_missing NvidiaGpuLost",
        "One that is absent from the boot on, unless `--expect.gpus` is set",
        {"GPU device unknow error": 40, "nvidia-smi Timeout": 9, "GPU Lost": 5, "GPU device not found": 1},
    ),
    Kind(
        "GPU memory fails",
        "gpu_needs_reset gpu_needs_replacement gpu_inforom_corrupt",
        "Errors with ECC off. Corrected errors, until the driver logs Xid 92",
        {"GPU DBE(Double Bit ECC) > Threshold": 60},
        {"GPU SBE(Single Bit ECC) > Threshold": 1},
    ),
    Kind(
        "The driver logs a fault",
        "gpu_needs_reset gpu_needs_reboot gpu_needs_inspection",
        "Bad hardware behind an application's Xid",
        {"GPU xid Error": 11},
    ),
    Kind(
        "A GPU is hot or slow",
        "gpu_slowed_down gpu_outlier",
        "A slow GPU with fewer than three busy siblings",
        {"GPU Temperature High": 2},
    ),
    Kind(
        "Firmware or settings differ",
        "gpu_settings_differ NvidiaFleetVersionSpread",
        "Any firmware but the GPUs'; a node whose GPUs are all wrong alike",
        missed={"Firmware mismatch": 1},
    ),
    Kind(
        "An NVLink is down or poor",
        "gpu_nvlink_degraded fabric_not_ready NvidiaGpuNvlinkDown NvidiaGpuNvlinkErrors",
        "A bridge between PCIe cards that never worked; low bandwidth without errors",
        missed={"GPU P2P Bandwidth Low": 3},
    ),
    Kind(
        "A PCIe link is narrow or poor",
        "pcie_link_degraded pcie_fatal_errors pcie_corrected_errors NvidiaGpuPcieReplays",
        "Links to other devices; errors that the firmware keeps to itself",
        {"GPU PCI link width low": 25, "NIC PCI link Width low": 1},
        {"RAID Card, Bus Correctable error": 1, "RiserCard Fault": 1},
    ),
    Kind(
        "An RDMA port is down, slow or poor",
        "rdma_port_down rdma_port_slow rdma_port_flapping rdma_link_errors",
        "Anything beyond the node's own cable",
        {"Link Down": 40, "NIC Link Speed low": 10, "Remote Optical Module Failure": 1},
    ),
    Kind(
        "A NIC is lost or unusable",
        "rdma_nic_missing rdma_nic_failed roce_gid_missing",
        "Plain Ethernet NICs",
        {"Rnic Gid Error": 11, "NIC Lost": 8},
    ),
    Kind("GPUDirect is off or slow", "peermem_not_loaded pcie_acs_enabled", "ACS, from an unprivileged pod"),
    Kind(
        "A fan or a power supply fails",
        "fan_failed power_supply_failed",
        "Any of it, unless the BMC is read, which is opt-in",
        {
            "Fan, Speed Critical (Sensor)": 31,
            "Power Supply Failure detected": 25,
            "Fan, Redundancy Lost": 2,
            "Power Supply, Redundancy Lost": 1,
        },
        needs_bmc=True,
    ),
    Kind(
        "The host's CPU, memory or disk fails",
        "machine_check memory_errors nvme_dead filesystem_read_only",
        "File system errors that leave it writable",
        {"Machine Check Exception (Uncorrectable)": 2, "FS Readonly": 1},
        {"Multiple Disk FS Error": 2},
    ),
    Kind(
        "The kernel or the server crashes",
        "kernel_lockup kernel_oops NvidiaHostExporterDown",
        "Why a node went down",
        missed={"Kernel Panic": 1, "Server down": 1},
    ),
    Kind(
        "The driver or the container stack drifts",
        "driver_not_loaded driver_version_mismatch cdi_stale containerd_runtime_missing",
        "The kubelet's own faults. The [runbook](runbook.md) has every check of this kind",
        missed={"Kubelet Date Absent": 7},
    ),
    Kind(
        "The board fails",
        "",
        "The board's, the battery's and the CPU's sensors",
        missed={"Motherboard Failed": 4, "Motherboard Battery, Low": 1, "CPU, Configuration Error": 1},
    ),
    Kind(
        "A GPU fails only under a test",
        "",
        "Wrong results, and faults that leave no trace until a load finds them. "
        "The [GPU test](gpu-test.md) looks for them, but only when asked, and it has never run on a GPU",
        missed={"Stress Test Failure": 97, "Silent Data Corruption": 1},
    ),
)
TOTAL = sum(sum(kind.named.values()) + sum(kind.missed.values()) for kind in KINDS)


def fault_page() -> Files:
    table = blocks.table(("Fault", "Named by", "What we cannot see", "In the record", "Named"), map(_row, KINDS))
    named = sum(sum(kind.named.values()) for kind in KINDS)
    without_bmc = sum(sum(kind.named.values()) for kind in KINDS if not kind.needs_bmc)
    share = (
        f"We would name **{named} of those {TOTAL} faults, or {named / TOTAL:.0%}**. "
        f"Without the BMC it is {without_bmc}, or {without_bmc / TOTAL:.0%}."
    )
    return {PAGE: blocks.rewritten(PAGE, kinds=table, share=share)}


def _row(kind: Kind) -> tuple[str, ...]:
    named = sum(kind.named.values())
    links = ", ".join(map(_link, kind.named_by.split())) or "nothing"
    return kind.title, links, kind.unseen, str(named + sum(kind.missed.values())), str(named)


def _link(name: str) -> str:
    return f"[`{name}`](runbook.md#{name})" if name in BY_NAME else f"[{name}](alerts.md#{name.lower()})"
