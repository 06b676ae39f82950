"""The catalogue's rows for the machine around the GPUs. Each is a person's job, and only alerts by default."""

from collections.abc import Callable

from exporter.checks import conditions as on
from exporter.checks.health import machine, nics, pcie, ports
from exporter.checks.rows import row
from exporter.checks.rows.row import MINUTE
from exporter.checks.verdict import Check, Condition, Severity, Verdict
from exporter.host.facts import Facts, known

RDMA_PORT_DOWN = "rdma_port_down"
RDMA_PORT_SLOW = "rdma_port_slow"
RDMA_PORT_FLAPPING = "rdma_port_flapping"
RDMA_LINK_ERRORS = "rdma_link_errors"
RDMA_NIC_MISSING = "rdma_nic_missing"
RDMA_NIC_FAILED = "rdma_nic_failed"
ROCE_GID_MISSING = "roce_gid_missing"
PCIE_LINK_DEGRADED = "pcie_link_degraded"
PCIE_FATAL_ERRORS = "pcie_fatal_errors"
PCIE_CORRECTED_ERRORS = "pcie_corrected_errors"
PEERMEM_NOT_LOADED = "peermem_not_loaded"
PCIE_ACS_ENABLED = "pcie_acs_enabled"
MEMORY_ERRORS = "memory_errors"
MACHINE_CHECK = "machine_check"
NVME_DEAD = "nvme_dead"
FILESYSTEM_READ_ONLY = "filesystem_read_only"
KERNEL_LOCKUP = "kernel_lockup"
KERNEL_OOPS = "kernel_oops"
FAN_FAILED = "fan_failed"
POWER_SUPPLY_FAILED = "power_supply_failed"


def _rdma(facts: Facts) -> str:
    rdma = known(known(facts.health).rdma)
    return "" if rdma.nics or rdma.ports or rdma.lost or facts.expected.rdma_ports else "this node has no RDMA adapter"


def _bmc(facts: Facts) -> str:
    return "" if known(facts.health).sensors is not None else "--host.bmc is unset, or this is a virtual machine"


_RDMA = (Condition("an RDMA adapter", _rdma),)
_BMC = (Condition("--host.bmc", _bmc),)


def _check(
    name: str,
    meaning: str,
    judge: Callable[[Facts], Verdict],
    severity: Severity,
    minutes: int,
    advice: str,
    applies: tuple[Condition, ...] = (),
    *,
    settles: bool = False,
) -> Check:
    return row.check(
        name,
        meaning,
        judge,
        applies=(on.GPU, *applies),
        alert_after=minutes * MINUTE,
        severity=severity,
        repair=advice,
        repairs=row.NO_REPAIR,
        settles=settles,
    )


_CABLE = "A person has to check the cable, the transceivers and the switch port."
_RESEAT = "A person has to reseat the card and its riser."

NETWORK_ROWS = (
    _check(
        RDMA_PORT_DOWN,
        "An InfiniBand or RoCE port that should be active is not.",
        ports.down,
        "critical",
        4,  # gpud's wait
        _CABLE,
        _RDMA,
        settles=True,
    ),
    _check(
        RDMA_PORT_SLOW,
        "An RDMA port runs slower than its peers, or than it did before.",
        ports.slow,
        "warning",
        10,
        _CABLE,
        _RDMA,
        settles=True,
    ),
    _check(RDMA_PORT_FLAPPING, "An RDMA port keeps losing its link.", ports.flapping, "warning", 5, _CABLE, _RDMA),
    _check(
        RDMA_LINK_ERRORS, "An RDMA port's error counters rise fast.", ports.link_errors, "warning", 5, _CABLE, _RDMA
    ),
    _check(
        RDMA_NIC_MISSING,
        "An RDMA adapter has left the PCI bus, or has no driver.",
        nics.missing,
        "critical",
        5,
        "A person has to power the node off and on, and then reseat or replace the NIC.",
        _RDMA,
        settles=True,
    ),
    _check(
        RDMA_NIC_FAILED,
        "An RDMA adapter's firmware has failed, and has not recovered.",
        nics.failed,
        "critical",
        5,
        "A person has to power the node off and on.",
        _RDMA,
    ),
    _check(
        ROCE_GID_MISSING,
        "A RoCE port lacks the GID that its traffic needs.",
        ports.gid_missing,
        "critical",
        10,
        "A person has to give the interface its address again.",
        _RDMA,
        settles=True,
    ),
)

PCIE_ROWS = (
    _check(
        PCIE_LINK_DEGRADED,
        "A PCIe link to a GPU or a NIC has trained narrower or slower than it should.",
        pcie.link_degraded,
        "warning",
        10,
        _RESEAT,
    ),
    _check(
        PCIE_FATAL_ERRORS,
        "A GPU, a NIC or a bridge above one has had a fatal PCIe error.",
        pcie.fatal_errors,
        "critical",
        2,
        _RESEAT,
    ),
    _check(
        PCIE_CORRECTED_ERRORS,
        "A PCIe link to a GPU or a NIC corrects many errors.",
        pcie.corrected_errors,
        "warning",
        15,
        _RESEAT,
    ),
    _check(
        PEERMEM_NOT_LOADED,
        "GPUDirect RDMA needs nvidia-peermem on this node, and it is not loaded.",
        pcie.peermem_not_loaded,
        "warning",
        15,
        "A person has to load it, or change to the open kernel modules.",
        (on.LOADED, *_RDMA),
        settles=True,
    ),
    _check(
        PCIE_ACS_ENABLED,
        "ACS on a PCIe switch sends GPUDirect traffic through the CPU.",
        pcie.acs_enabled,
        "warning",
        15,
        "A person has to decide, since ACS also isolates devices.",
        settles=True,
    ),
)

HOST_ROWS = (
    _check(
        MEMORY_ERRORS,
        "The host's memory has had an uncorrected error.",
        machine.memory_errors,
        "critical",
        1,
        "A person has to replace the DIMM.",
    ),
    _check(
        MACHINE_CHECK,
        "A CPU has raised a machine check for an uncorrected error.",
        machine.machine_check,
        "critical",
        1,
        "A person has to find the part in the BMC's event log.",
    ),
    _check(
        NVME_DEAD,
        "The kernel has given up on an NVMe drive.",
        machine.nvme_dead,
        "critical",
        2,
        "A person has to power the node off and on, or replace the drive.",
    ),
    _check(
        FILESYSTEM_READ_ONLY,
        "A local file system has stopped taking writes after an error.",
        machine.filesystem_read_only,
        "critical",
        2,
        "A person has to check the disk, and repair the file system.",
    ),
    _check(
        KERNEL_LOCKUP,
        "A CPU has locked up in the kernel within the past hour.",
        machine.kernel_lockup,
        "warning",
        1,
        "A person has to read the stack trace in the kernel's log.",
    ),
    _check(
        KERNEL_OOPS,
        "The kernel has had an oops since the boot.",
        machine.kernel_oops,
        "warning",
        1,
        "A person has to save the kernel's log, and reboot the node.",
    ),
)

BMC_ROWS = (
    _check(
        FAN_FAILED,
        "The BMC reports a failed fan.",
        machine.fan_failed,
        "warning",
        5,
        "A person has to replace the fan.",
        _BMC,
    ),
    _check(
        POWER_SUPPLY_FAILED,
        "The BMC reports a power supply that has failed or lost its input.",
        machine.power_supply_failed,
        "warning",
        5,
        "A person has to check its cord and feed, or replace it.",
        _BMC,
    ),
)

HEALTH_CHECKS = tuple(check.name for check in (*NETWORK_ROWS, *PCIE_ROWS, *HOST_ROWS, *BMC_ROWS))
