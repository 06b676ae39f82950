"""The host's memory, processors, disks and kernel, and the kernel's lines about them."""

import pytest

from exporter.checks.catalogue import HARDWARE_CHECKS
from exporter.commands import flags, host_flags
from exporter.host import kernel
from exporter.host.kernel import hardware
from remediator.plan import planner
from remediator.plan.case import RepairOptions, Survey
from tests.host.faults.health import equip

NIC = "mlx5_core 0000:24:00.0"
BANK = "mce: [Hardware Error]: CPU 7: Machine Check"
LINES = [
    ("nic_fatal", f"{NIC}: poll_health:836:(pid 0): Fatal error 1 detected"),
    (
        "nic_fatal",
        f"{NIC}: cb_timeout_handler:937:(pid 5): cmd[3]: DESTROY_QP(0x501) Async, timeout. Will cause a leak",
    ),
    ("nic_not_started", f"{NIC}: mlx5_function_setup:1120:(pid 5): Firmware over 120000 MS in pre-initializing state"),
    ("link_down", f"{NIC} enp36s0np0: Link down"),
    ("pcie_fatal", "pcieport 0000:20:01.0: DPC: unmasked uncorrectable error detected"),
    ("memory_error", "EDAC MC1: 1 UE memory read error on CPU_SrcID#0_MC#1_Chan#2_DIMM#0 (channel:2 slot:0 page:0x1)"),
    ("memory_error", "Memory failure: 0x1a2b3c: recovery action for dirty LRU page: Recovered"),
    ("memory_error", "mce: Uncorrected hardware memory error in user-access at 1a2b3c000"),
    ("machine_check", f"{BANK} Exception: 7 Bank 1: bd80000000100134"),
    ("machine_check", "[Hardware Error]: Uncorrected, software containable error."),
    ("nvme_dead", "nvme nvme3: Disabling device after reset failure: -19"),
    ("ext4_stopped", "EXT4-fs (dm-0): Remounting filesystem read-only"),
    (
        "xfs_stopped",
        "XFS (md0): Log I/O Error (0x2) detected at xlog_ioend_work+0x6e/0x70 (x.c:1).  Shutting down filesystem.",
    ),
    ("btrfs_stopped", "BTRFS info (device sda2: state EA): forced readonly"),
    ("lockup", "NMI watchdog: Watchdog detected hard LOCKUP on cpu 4"),
    ("lockup", "rcu: INFO: rcu_sched self-detected stall on CPU"),
    ("oops", "BUG: unable to handle page fault for address: ffffffffc0a01000"),
    ("oops", "general protection fault, probably for non-canonical address 0xdead000000000108: 0000 [#1] SMP NOPTI"),
    ("oops", "kernel BUG at mm/slub.c:379!"),
    ("oops", "Internal error: Oops: 0000000096000004 [#1] SMP"),
]
HARMLESS = [
    "mce: [Hardware Error]: Machine check events logged",
    f"{BANK}: 0 Bank 13: 8c00004000010090",  # corrected
    f"{BANK}: 0 Bank 6: ee2000000040110a",  # not enabled
    "EDAC MC0: 1 CE memory read error on CPU_SrcID#0_MC#0_Chan#0_DIMM#0 (channel:0 slot:0)",
    "pcieport 0000:20:01.0: PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=Transaction Layer, (Requester ID)",
    "pcieport 0000:20:01.0: DPC: enabled with IRQ 25",
    "nvme nvme0: controller is down; will reset: CSTS=0x3, PCI_STATUS=0x10",
    "EXT4-fs (sda2): re-mounted. Opts: errors=remount-ro",
    "XFS (md0): User initiated shutdown received.",
    "NMI watchdog: Enabled. Permanently consumes one hw-PMU counter.",
    "traps: python3[4242] general protection fault ip:7f0 sp:7ff error:0 in libc.so.6",
]


def kinds(*lines):
    return [found.kind for found in kernel.replay(lines).hardware]


@pytest.mark.parametrize(("kind", "line"), LINES)
def test_a_line_counts_only_if_the_kernel_wrote_it(kind, line):
    assert kinds(f"3,1,1000,-;{line}") == [kind]
    assert kinds(f"11,1,1000,-;{line}") == []  # written to /dev/kmsg from user space
    # A workload chooses the name of its process, of 15 characters, and that of its file, which may hold a line break.
    crash = f"{line[:15]}[42]: segfault at 0 ip 1 sp 2 error 4 in "
    assert kinds(f"6,1,1000,-;{crash}{line[15:]}", f"6,2,1001,-;{crash}x\\x0a{line}") == []
    assert kinds(f"<6>[    1.000000] {crash}x", f"<6>[    1.000000] {line}") == []
    assert kinds(f"4,1,1000,-;{line[:15]} invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0") == []


def test_harmless_lines_count_for_nothing():
    assert kinds(*HARMLESS) == []


@pytest.mark.parametrize(
    ("prefix", "severity", "found"), [("{1}", "recoverable", 1), ("{1}", "corrected", 0), ("", "fatal", 0)]
)
def test_the_firmwares_report_counts_if_it_is_uncorrected_and_of_this_boot(prefix, severity, found):
    report = (
        f"{prefix}[Hardware Error]:  Error 0, type: {severity}",
        f"{prefix}[Hardware Error]:   section_type: memory error",
    )
    assert kinds(*report) == ["memory_error"] * found


def test_a_storm_is_held_in_bounded_memory_and_hides_nothing_else():
    storm = (f"pci 0000:{n % 256:02x}:00.0: PCIe Bus Error: severity=Corrected, type=x" for n in range(600))
    found = kernel.replay(["kernel BUG at mm/slub.c:379!", *storm, *[f"{NIC} eth0: Link down"] * 100]).hardware
    assert len(found) == 2 + hardware.MOST_DEVICES
    assert (found[0].kind, len(found[-1].stamps)) == ("oops", hardware.MOST_STAMPS)


@pytest.fixture
def server(server):
    server.slot(0x11)
    return server


def test_only_uncorrected_memory_errors_fail_and_they_name_the_dimm(server):
    server.edac(corrected=50_000)
    assert server.noise() == {}
    server.edac(uncorrected=2)
    assert server.noise() == {"memory_errors": "fail"}
    assert "DIMM CPU0_DIMM_B1" in server.last["memory_errors"].summary
    server.edac(uncorrected="many")
    assert server.noise() == {"memory_errors": "unknown"}
    server.log("Memory failure: 0x1a2b3c: recovery action for dirty LRU page: Recovered")
    assert server.noise() == {"memory_errors": "fail"}


def test_a_machine_check_that_the_boot_found_does_not_fail(server):
    server.log(f"{BANK}: 0 Bank 4: be00000000800400", ago=199_999)
    assert server.noise() == {}
    server.node.write("/proc/uptime", "5000.00 1.00\n")
    assert server.noise() == {"machine_check": "warn"}


def test_a_drive_is_dead_until_it_is_live_again(server):
    server.nvme("resetting")
    assert server.noise() == {}
    server.log("nvme nvme0: Removing after probe failure status: -19")
    server.node.remove("/sys/class/nvme/nvme0")
    assert server.noise() == {"nvme_dead": "fail"}
    server.nvme()
    assert server.noise() == {}


def test_a_file_system_that_is_read_only_by_design_is_no_fault(server):
    server.mounts(
        "/ rw ext4 /dev/sda2 rw,errors=remount-ro",
        "/usr ro ext4 /dev/sda3 ro",
        "/srv/bound rw ext4 /dev/sda3 ro",
        "/snap/core ro squashfs /dev/loop0 ro",
        "/models rw nfs4 files.example:/models ro",
        "/var/lib/kubelet/plugins/csi/volume rw ext4 /dev/rbd0 ro",
    )
    server.log("EXT4-fs (sdz1): Remounting filesystem read-only")  # it is no longer mounted
    assert server.noise() == {}
    server.mounts("/ rw ext4 /dev/sda2 rw,emergency_ro")
    assert server.noise() == {"filesystem_read_only": "fail"}


def test_a_file_system_can_stop_without_showing_it_among_the_mounts(server):
    server.mounts("/scratch rw xfs /dev/mapper/vg-scratch rw")
    server.node.link("/sys/dev/block/259:0", "../../devices/virtual/block/dm-3")
    server.log("XFS (dm-3): Filesystem has been shut down due to log error (0x2).")
    assert server.noise() == {"filesystem_read_only": "fail"}
    assert "/scratch" in server.last["filesystem_read_only"].summary
    server.log("XFS (dm-3): Unmounting Filesystem", "XFS (dm-3): Mounting V5 Filesystem", ago=30)
    assert server.noise() == {}


def test_a_lockup_fades_and_a_guest_forgets_it_sooner(server):
    line = "watchdog: BUG: soft lockup - CPU#3 stuck for 26s! [python3:4242]"
    server.files("/proc/sys/kernel", tainted=16384)
    server.log(line, ago=90_000)
    assert server.noise() == {}
    server.log(line, ago=7200)
    assert server.noise() == {"kernel_lockup": "warn"}
    server.guest()
    server.restart()
    assert server.noise() == {}


def test_no_repair_waits_for_these_checks(node):
    equip(node)
    node.remove("/dev/char/195:255")
    node.log()
    assert node.report()["rdma_port_down"].status == node.report()["gpu_needs_inspection"].status == "pass"
    plan = planner.repair(node.facts(), Survey, RepairOptions())
    assert "dev_char_links_missing" in plan.proves
    assert not set(plan.proves) & HARDWARE_CHECKS


def parse(*argv):
    parser = flags.Parser()
    host_flags.add_arguments(parser)
    return host_flags.settings(parser.parse_args(argv))


def test_the_flags():
    assert parse("--host.ipmitool-command=sudo ipmitool").ipmitool == ()
    assert parse("--host.bmc").ipmitool == ("ipmitool",)
    expected = parse("--host.ignore-device=MLX5_2, 3B:00.0", "--host.ignore-device=00000000:5E:00.1").expected
    assert expected.ignored_devices == ("mlx5_2", "0000:3b:00.0", "0000:5e:00.1")
    assert parse("--expect.pcie-width=x16").expected.pcie_width == 16
    for wrong in (
        "--expect.pcie-width=3",
        "--expect.rdma-ports=-1",
        "--expect.rdma-rate=fast",
        "--host.ipmitool-command='",
    ):
        with pytest.raises(SystemExit):
            parse(wrong)
