"""The faults of what a boot has to restore."""

PEERMEM = "/etc/modules-load.d/nvidia-peermem.conf"


def with_companions(node):
    """Gives the node nvidia-modprobe, and the driver's other modules on disk."""
    node.write("/usr/bin/nvidia-modprobe")
    with node.at(f"/usr/lib/modules/{node.kernel}/modules.dep").open("a") as index:
        index.write("updates/dkms/nvidia-uvm.ko:\nupdates/dkms/nvidia-peermem.ko:\n")


def without_uvm(node):
    node.remove("/dev/nvidia-uvm", "/etc/cdi")
    node.write("/proc/devices", "Character devices:\n195 nvidia\n195 nvidiactl\n")


def for_slurm(node):
    with_companions(node)
    node.write("/usr/sbin/slurmd")


FAULTS = {
    "device_nodes_missing": (for_slurm, without_uvm),
    "module_not_loaded": (with_companions, lambda node: node.write(PEERMEM, "nvidia-peermem\n")),
}
ONLY_WHEN_ASKED = ("mig_without_instances", "vgpu_unlicensed")
