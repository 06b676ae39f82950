"""The faults of the network, the PCIe bus and the host. tests/host/health has their other forms."""

from tests.host.server import NO_GID, Server

NIC = "0000:c1:00.0"


def equip(node):
    server = node.server = Server(node)
    server.nic("mlx5_0", NIC)
    server.nic("mlx5_1", "0000:c2:00.0")
    server.nic("mlx5_2", "0000:c3:00.0")
    server.nic("mlx5_3", "0000:c4:00.0", layer="Ethernet")
    server.route("mlx5_3")
    server.aer(NIC)
    server.edac()
    server.nvme()
    server.mounts("/ rw ext4 /dev/sda2 rw")


def flap(server):
    for ago in (100, 700, 1500):
        server.log(f"mlx5_core {NIC} net0: Link down", ago=ago)


def correct_many(server):
    server.aer(NIC, corrected=900_000)
    server.log(f"mlx5_core {NIC}: PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)")


_DAMAGE = {
    "rdma_port_down": lambda s: s.down("mlx5_0"),
    "rdma_port_slow": lambda s: s.files(s.ports["mlx5_0"], rate="10 Gb/sec (4X SDR)"),
    "rdma_port_flapping": flap,
    "rdma_nic_missing": lambda s: s.unbind("mlx5_0", NIC),
    "rdma_nic_failed": lambda s: s.log(f"mlx5_core {NIC}: poll_health:852:(pid 0): device's health compromised"),
    "roce_gid_missing": lambda s: s.gid("mlx5_3", 2, NO_GID),
    "pcie_link_degraded": lambda s: s.train(NIC, 5, 8),
    "pcie_fatal_errors": lambda s: s.aer(NIC, fatal=1),
    "pcie_corrected_errors": correct_many,
    "memory_errors": lambda s: s.edac(uncorrected=1),
    "machine_check": lambda s: s.files("/proc/sys/kernel", tainted=12288 + 16),
    "nvme_dead": lambda s: s.nvme("dead"),
    "filesystem_read_only": lambda s: s.mounts("/ rw ext4 /dev/sda2 ro,errors=remount-ro"),
    "kernel_lockup": lambda s: s.log("watchdog: BUG: soft lockup - CPU#3 stuck for 26s! [python3:4242]"),
    "kernel_oops": lambda s: s.files("/proc/sys/kernel", tainted=12288 + 128),
}
FAULTS = {name: (equip, lambda node, damage=damage: damage(node.server)) for name, damage in _DAMAGE.items()}
# These take a second reading, a flag or a BMC.
ONLY_WHEN_ASKED = ("rdma_link_errors", "peermem_not_loaded", "pcie_acs_enabled", "fan_failed", "power_supply_failed")
