"""A server of each vendor as a fixture tree, with simulated commands for what its recipe runs."""

from dataclasses import dataclass

from exporter.host import gather, vendors
from exporter.process import Outcome
from remediator.execute.engine import Engine
from remediator.plan.case import RepairOptions
from tests.host.node import GPUS, Node
from tests.repair.simulated import Simulated


@dataclass(frozen=True)
class Server:
    vendor: str
    pci_id: int
    device: int
    pci_class: int
    model: str
    module: str
    package: str  # the one that brings the probe
    probe: str
    listing: str  # what the probe prints for one GPU, as the real one does


AMD_SMI = "GPU: {0}\n    BDF: 0000:23:00.0\n    KFD_ID: 45412\n\n"
CLINFO = " +-- Device #{0}: Intel(R) Data Center GPU Max 1100\n"
NVIDIA = Server("nvidia", 0x10DE, 0x27B8, 0x030200, "L4", "nvidia", "", "nvidia-smi -L", "GPU {0}: NVIDIA L4\n")
AMD = Server("amd", 0x1002, 0x74A1, 0x120000, "MI300X", "amdgpu", "amd-smi-lib", "/opt/rocm/bin/amd-smi list", AMD_SMI)
INTEL = Server("intel", 0x8086, 0x0BDA, 0x038000, "Max-1100", "i915", "clinfo", "clinfo --list", CLINFO)
SERVERS = (NVIDIA, AMD, INTEL)
BMC = {"vendor": 0x1A03, "device": 0x2000, "pci_class": 0x030000, "driver": "ast"}


def name(server):
    return server.vendor


def bare(path, server=None, release="24.04", kernel="6.8.0-50-generic"):
    """Ubuntu with a BMC, and two of the server's GPUs that no driver has taken."""
    node = Node(path, kernel)
    node.os("ubuntu", release, like="debian")
    node.gpu("0000:02:00.0", **BMC)
    node.log("Linux version " + kernel)
    for address in GPUS if server else ():
        plug(node, server, address)
    return node


def plug(node, server, address, driver=""):
    node.gpu(address, server.device, driver, server.pci_id, server.pci_class)


def add_module(node, path, kernel=None):
    index = node.at(f"/usr/lib/modules/{kernel or node.kernel}/modules.dep")
    node.write(f"/usr/lib/modules/{kernel or node.kernel}/{path}")
    index.write_text(f"{index.read_text()}{path}:\n")


def engine(node, server, *, unattended=False, **wishes):
    return Engine(
        gather.Settings(node.path), RepairOptions(**wishes), unattended=unattended, machine=Machine(node, server)
    )


def install(engine):
    """Through any reboot. Returns the finished run."""
    plan = engine.plan_install()
    assert plan.steps, plan
    engine.start_install(plan.hash)
    run = engine.advance()
    return engine.advance() if run.state == "rebooting" else run


def words(plan):
    return "\n".join(str(step.action) for step in plan.steps)


class Machine(Simulated):
    DEFAULTS = (*Simulated.DEFAULTS, ("listed", len(GPUS)), ("dkms_works", True))

    def __init__(self, node, server):
        super().__init__(node)
        self.server = server

    def ask(self, argv, seconds=30):
        if " ".join(argv) == self.server.probe and self.server.probe not in self.get("fails"):
            listed = self.get("listed") * self.node.at(f"/sys/module/{self.server.module}").exists()
            return Outcome(0, "".join(map(self.server.listing.format, range(listed))))
        return super().ask(argv, seconds)

    def reboot(self):
        self.node.remove(f"/sys/module/{self.server.module}")
        super().reboot()

    def _install(self, name, version):
        super()._install(name, version)
        if name == self.server.package:
            program = self.server.probe.split()[0]
            self.node.write(program if "/" in program else f"/usr/bin/{program}")

    def _dkms(self, verb, *rest):
        if verb != "autoinstall":
            return super()._dkms(verb, *rest)
        if self.get("dkms_works"):
            add_module(self.node, f"updates/dkms/{self.server.module}.ko.zst", rest[-1])
        return ""

    def _modprobe(self, *names):
        if names != (self.server.module,) or self.server is NVIDIA:
            return super()._modprobe(*names)
        self.node.write(f"/sys/module/{self.server.module}/refcnt")
        for gpu in self.node.facts().pci.compute:
            if vendors.of(gpu).name == self.server.vendor:
                plug(self.node, self.server, gpu.address, self.server.module)
        return ""
