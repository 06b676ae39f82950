"""The faults of the driver, the toolkit, containerd, the fabric and the GPUs."""

from tests.host.node import GPUS, KERNEL, LIB, V100, case

NEWER = "550.144.03"
BARE = 'imports = ["/etc/containerd/conf.d/*.toml"]\nversion = 2\n'
MODULE = f"/usr/lib/modules/{KERNEL}/updates/dkms/nvidia.ko"
RANCHER = "/var/lib/rancher/k3s/agent/etc/containerd"


def upgrade(node):
    node.libraries(NEWER)
    node.module(NEWER)
    node.remove("/etc/cdi")


# check: what the node needs for the check to apply, and the fault
FAULTS = {
    "driver_not_loaded": (None, lambda n: n.unload()),
    "driver_version_mismatch": (None, upgrade),
    "driver_files_missing": (None, lambda n: n.remove(f"{LIB}/libcuda.so.1")),
    "driver_unsupported": (None, lambda n: n.gpus(V100)),
    "driver_not_expected": (None, lambda n: (upgrade(n), n.driver("570.86.15"))),
    "next_boot_without_driver": (None, lambda n: n.install_kernel("6.8.0-52-generic")),
    "nouveau_bound": (None, lambda n: n.gpu(GPUS[0], driver="nouveau")),
    "packages_broken": (None, lambda n: n.package("linux-aws", "7.0.0-1012.12", "install ok unpacked")),
    "toolkit_missing": (
        lambda n: (n.remove("/etc/containerd", "/usr/bin/containerd"), n.write("/usr/bin/dockerd")),
        lambda n: n.remove("/usr/bin/nvidia-ctk", "/usr/bin/nvidia-container-runtime"),
    ),
    "toolkit_version_mismatch": (None, lambda n: n.package("libnvidia-container1", "1.17.4-1")),
    "toolkit_not_expected": (None, lambda n: n.toolkit("1.16.2")),
    "cdi_stale": (None, lambda n: n.write("/etc/cdi/nvidia.yaml", case("cdi/stale-driver.yaml"))),
    "dev_char_links_missing": (None, lambda n: n.remove("/dev/char/195:255")),
    "containerd_runtime_missing": (None, lambda n: n.containerd(case("containerd/runtime-wiped.toml"))),
    "containerd_template_bare": (lambda n: n.rancher(), lambda n: n.write(f"{RANCHER}/config.toml.tmpl", BARE)),
    "containerd_restart_pending": (None, lambda n: n.age("/etc/containerd/config.toml", 60)),
    "fabric_manager_missing": (lambda n: n.nvswitches(), lambda n: n.remove("/usr/bin/nv-fabricmanager")),
    "fabric_manager_mismatch": (lambda n: n.nvswitches(), lambda n: n.fabric_manager(NEWER)),
    "fabric_manager_down": (lambda n: n.nvswitches(), lambda n: n.stop("nvidia-fabricmanager.service")),
    "gpu_missing": (None, lambda n: n.gpu(GPUS[1], driver="")),
    "gpu_needs_reset": (None, lambda n: n.log("NVRM: Xid (PCI:0000:3b:00): 119, pid=1, name=a, Timeout")),
    "gpu_needs_reboot": (
        None,
        lambda n: n.log(
            "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"
        ),
    ),
    "gpu_needs_replacement": (None, lambda n: n.history(quarantined=[{"address": GPUS[0], "reason": "3 resets"}])),
}
ONLY_WHEN_ASKED = ("fabric_not_ready",)
