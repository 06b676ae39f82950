"""One broken node for each kind of repair. Each function breaks a healthy fixture node."""

from tests.host.node import B200, DRIVER, GPUS, LIB, TOOLKIT_PACKAGES, case
from tests.host.toolkit_nodes import refresh_service
from tests.repair.simulated import FABRIC_MANAGER, PERSISTENCED, Simulated

OLD = "550.90.07"
NEXT_KERNEL = "6.8.0-52-generic"
CONFIG = "/etc/containerd/config.toml"
BARE = 'imports = ["/etc/containerd/conf.d/*.toml"]\nversion = 2\n'
UNWIRED = case("containerd/k3s-v3-ok.toml").partition("[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.'n")[
    0
]
TOOLKIT_LIST = "deb [signed-by=/k.gpg] https://nvidia.github.io/libnvidia-container/stable/deb/$(ARCH) /\n"


def xid(node, code, slot="0000:3b:00"):
    node.log("Linux version 6.8", f"NVRM: Xid (PCI:{slot}): {code}, pid=1, name=python, something went wrong")


def stale_cdi(node):
    node.write("/etc/cdi/nvidia.yaml", case("cdi/fresh.yaml").replace(DRIVER, OLD))


def two_cdi_specs(node):
    node.write("/run/cdi/nvidia.yaml", case("cdi/fresh.yaml").replace(DRIVER, OLD))
    refresh_service(node)


def missing_links(node):
    node.remove("/dev/char")


def no_toolkit(node):
    node.remove("/usr/bin/nvidia-ctk", "/usr/bin/nvidia-container-runtime")
    for name in TOOLKIT_PACKAGES:
        node.package(name, None)
    node.write("/etc/apt/sources.list.d/nvidia-container-toolkit.list", TOOLKIT_LIST)


def mixed_toolkit(node):
    node.package("libnvidia-container1", "1.16.2-1")


def wiped_handler(node):
    node.write(CONFIG, case("containerd/runtime-wiped.toml"), age=7200)


def bare_template(node):
    directory = node.rancher()
    node.write(f"{directory}/config.toml.tmpl", BARE, age=7200)
    node.write(f"{directory}/config.toml", BARE, age=3590)


def unwired_rke2(node):
    directory = node.rancher("rke2", "rke2-agent.service")
    node.remove("/etc/cdi")
    node.write(f"{directory}/config.toml", f'imports = ["{directory}/config-v3.toml.d/*.toml"]\n{UNWIRED}', age=3590)


def not_loaded(node):
    node.unload()


def deleted_library(node):
    node.remove(f"{LIB}/libcuda.so.{DRIVER}")


def deleted_module(node):
    node.remove(f"/usr/lib/modules/{node.kernel}/updates")


def new_kernel(node):
    node.install_kernel(NEXT_KERNEL)


def upgraded_driver(node):
    node.load(OLD)
    node.start(PERSISTENCED)
    stale_cdi(node)


def nouveau(node):
    node.unload()
    node.gpus(driver="nouveau")


def no_driver(node):
    nouveau(node)
    node.remove("/var/lib/dkms", f"/usr/lib/modules/{node.kernel}/updates", LIB, "/etc/cdi")
    node.package("libnvidia-compute-550-server", None)
    node.package("nvidia-dkms-550-server", None)


def old_fabric_manager(node):
    node.nvswitches(OLD)
    node.stop(FABRIC_MANAGER)


def b200_without_fabric_manager(node):
    node.driver("570.86.15")
    node.remove("/etc/cdi")
    node.gpus(B200)
    Simulated(node).set(offers={"nvidia-fabricmanager-570": "570.86.15"})


def gsp_timeout(node):
    node.nvswitches()
    node.start(PERSISTENCED)
    Simulated(node).set(persistent=True)
    xid(node, 119)


def off_the_bus(node):
    xid(node, 79)


def failed_remap(node):
    Simulated(node).set(gpus={GPUS[0]: {"remap_failed": True}})


REPAIRS = {  # the fault, and the repairs that its plan must consist of
    stale_cdi: ("cdi",),
    two_cdi_specs: ("cdi",),
    missing_links: ("dev_char_links",),
    no_toolkit: ("toolkit",),
    mixed_toolkit: ("toolkit",),
    wiped_handler: ("containerd",),
    bare_template: ("containerd",),
    unwired_rke2: ("containerd",),
    not_loaded: ("driver_load",),
    deleted_library: ("driver_install", "cdi"),
    deleted_module: ("driver_install",),
    new_kernel: ("driver_build",),
    upgraded_driver: ("driver_reload", "cdi"),
    nouveau: ("nouveau", "reboot"),
    no_driver: ("driver_install", "reboot"),
    old_fabric_manager: ("fabric_manager",),
    b200_without_fabric_manager: ("fabric_manager",),
    gsp_timeout: ("gpu_reset",),
    off_the_bus: ("reboot",),
    failed_remap: ("quarantine",),
}
