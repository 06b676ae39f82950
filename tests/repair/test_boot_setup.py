"""What a boot has to restore is missed only where it matters, and is restored where that is safe."""

import sys
from dataclasses import replace

import pytest

from exporter.checks.catalogue import DEVICE_NODES_RULE
from exporter.checks.report import evaluate
from exporter.host import boot_state
from exporter.host.facts import GpuState
from exporter.host.gather import Settings, look
from exporter.host.root import Root
from remediator.execute.engine import Engine
from remediator.plan import planner
from remediator.plan.case import Mig, RepairOptions, Survey
from tests.host.faults.boot import PEERMEM, for_slurm, with_companions, without_uvm
from tests.host.node import GPUS, case
from tests.repair import simulated

TOOLKIT = "/etc/nvidia-container-runtime/config.toml"
CAPABILITIES = "/proc/driver/nvidia/capabilities"
LAYOUT = ("nvidia-mig-parted", "apply", "-f", "/etc/mig.yaml", "-c", "all-1g.10gb")
VGPU_SMI = """
import sys
if "-q" in sys.argv:
    sys.exit(print("GPU 00000000:3B:00.0\\n    vGPU Software Licensed Product\\n        License Status   : STATUS"))
print("uuid, pci.bus_id, name\\nGPU-1, 00000000:3B:00.0, NAME\\nGPU-2, 00000000:5E:00.0, NVIDIA L4")
"""


class Machine(simulated.Simulated):
    def _nvidia_modprobe(self, *options):
        if "--unified-memory" in options:
            self.node.load()

    def _modprobe(self, name):
        self.node.write(f"/sys/module/{name}/refcnt")


def engine(node):
    return Engine(Settings(node.path), machine=Machine(node))


def rootless_podman(node):
    node.write("/usr/bin/podman")
    node.write(TOOLKIT, "[nvidia-container-cli]\nno-cgroups = true\n")


def setuid(node):
    node.at("/usr/bin/nvidia-modprobe").chmod(0o4755)


@pytest.mark.parametrize(
    "how",
    [
        pytest.param(lambda node: None, id="the toolkit, as root"),
        pytest.param(lambda node: (for_slurm(node), setuid(node)), id="a setuid nvidia-modprobe"),
    ],
)
def test_device_nodes_that_come_at_first_use_are_no_fault(node, how):
    with_companions(node)
    without_uvm(node)
    node.remove("/dev/nvidia0", "/dev/nvidia1", "/dev/nvidiactl")
    how(node)
    assert node.report()["device_nodes_missing"].status in ("pass", "skip")


def test_device_nodes_that_a_container_was_not_given_are_left_to_its_host(node):
    with_companions(node)
    without_uvm(node)
    rootless_podman(node)
    node.write("/run/systemd/container", "lxc\n")
    assert "in this container, so CUDA cannot start" in node.report()["device_nodes_missing"].summary
    assert engine(node).plan().steps == ()


@pytest.mark.parametrize(
    "user",
    [
        for_slurm,
        rootless_podman,
        lambda node: node.write(TOOLKIT, "[nvidia-container-cli]\nload-kmods = false\n"),
        lambda node: node.write("/etc/cdi/nvidia.yaml", case("cdi/fresh.yaml")),
    ],
)
def test_device_nodes_that_nothing_creates_are_restored(node, user):
    with_companions(node)
    without_uvm(node)
    user(node)
    assert "nvidia-uvm is not loaded, /dev/nvidia-uvm is missing" in node.report()["device_nodes_missing"].summary
    assert engine(node).plan(["device_nodes_missing"]).disruption == "none"
    assert simulated.repair(engine(node), "device_nodes_missing").state == "succeeded"
    assert "--unified-memory" in node.at(DEVICE_NODES_RULE).read_text()


@pytest.mark.parametrize(
    ("obstacle", "words"),
    [
        (lambda node: node.write("/etc/modprobe.d/a.conf", "install nvidia-uvm /bin/true\n"), "disables nvidia-uvm"),
        (lambda node: node.log("nvidia_uvm: Unknown symbol set_cpus_allowed_ptr (err -2)"), "set_cpus_allowed_ptr"),
        (lambda node: node.module(), "has no nvidia-uvm module"),
    ],
)
def test_an_nvidia_uvm_that_cannot_load_is_a_fault_anywhere(node, obstacle, words):
    with_companions(node)
    without_uvm(node)
    setuid(node)
    obstacle(node)
    assert words in engine(node).plan().refused


def test_a_configured_module_is_loaded_once(node):
    with_companions(node)
    node.write(PEERMEM, "# GPUDirect\r\nnvidia-peermem\r\nnvidia-drm\r\n")
    broken = engine(node)
    broken.machine.set(fails={"modprobe": [1, "modprobe: ERROR: could not insert 'nvidia_peermem': Invalid argument"]})
    assert "Invalid argument" in simulated.repair(broken).message
    assert "has already failed" in broken.plan().refused
    broken.ack()
    broken.machine.set(fails={})
    assert simulated.repair(broken).state == "succeeded"


def test_a_configured_module_that_was_refused_or_is_switched_off(node):
    with_companions(node)
    node.write(f"/usr/lib{PEERMEM.removeprefix('/etc')}", "nvidia_peermem\n")
    node.log("nvidia_peermem: Unknown symbol ib_register_peer_memory_client (err -22)")
    assert "ib_register_peer_memory_client" in engine(node).plan().refused
    node.link(PEERMEM, "/dev/null")
    assert node.noise() == {}
    node.remove(PEERMEM)
    node.write("/etc/modprobe.d/a.conf", "blacklist nvidia-peermem\n")
    assert node.noise() == {}


def in_mig_mode(node):
    facts = replace(node.facts(), gpu_states=tuple(GpuState(address, mig_enabled=True) for address in GPUS))
    return replace(facts, boot=boot_state.read(Root(node.path), facts, ask=True))


def test_mig_instances_come_back_only_from_a_layout_and_onto_idle_gpus(node):
    def plan(mig):
        return planner.repair(in_mig_mode(node), lambda: Survey(mig=mig), RepairOptions())

    assert evaluate(in_mig_mode(node))["mig_without_instances"].status == "unknown"
    node.write(f"{CAPABILITIES}/mig/config")
    assert "nvidia-smi mig -cgi" in plan(Mig()).refused
    assert [step.action.argv for step in plan(Mig(apply_config=LAYOUT)).steps] == [(*LAYOUT, "--skip-reset")]
    node.write(f"{CAPABILITIES}/gpu0/mig/gi1/access")
    node.write(f"{CAPABILITIES}/gpu0/mig/gi2/access")
    assert "on 1 GPU with no instances" in plan(Mig(2, LAYOUT)).refused
    node.write(f"{CAPABILITIES}/gpu1/mig/gi1/access")
    assert evaluate(in_mig_mode(node))["mig_without_instances"].status == "pass"


def test_mig_instances_that_come_on_demand_are_no_fault(node):
    node.write(f"{CAPABILITIES}/mig/config")
    node.write("/var/lib/kubelet/plugins/gpu.nvidia.com/dra.sock")
    assert evaluate(in_mig_mode(node))["mig_without_instances"].status == "skip"


def test_the_licence_daemon_matters_only_to_a_vgpu_and_is_started(node):
    node.write("/usr/bin/nvidia-gridd")
    node.write("/proc/1/comm", "systemd\n")
    assert node.noise() == {}
    node.write(f"/sys/bus/pci/devices/{GPUS[0]}/subsystem_device", "0x1730\n")
    assert "no usable systemd unit" in engine(node).plan().refused
    node.write("/usr/lib/systemd/system/nvidia-gridd.service")
    assert [step.action.argv[-1] for step in engine(node).plan().steps] == ["nvidia-gridd.service"]
    node.write("/proc/77/comm", "nvidia-gridd\n")
    assert node.noise() == {}


@pytest.mark.parametrize(
    ("name", "status", "verdict"),
    [
        ("NVIDIA L4-12Q", "Unlicensed (Restricted)", "fail"),
        ("GRID A100D-2-20C", "Licensed (Expiry: 2026-1-1 1:1:1 GMT)", "pass"),
        ("NVIDIA L4-12Q", "N/A", "skip"),
        ("NVIDIA A100-SXM4-80GB", "Unlicensed", "skip"),
    ],
)
def test_the_driver_says_whether_a_vgpu_is_licensed(node, tmp_path, name, status, verdict):
    node.write("/usr/bin/nvidia-smi")
    node.start("nvidia-gridd.service")
    (tmp_path / "smi.py").write_text(VGPU_SMI.replace("NAME", name).replace("STATUS", status))
    facts = look(Settings(node.path, ask_driver=True, enter_host=(sys.executable, "-S", str(tmp_path / "smi.py"))))
    assert evaluate(facts)["vgpu_unlicensed"].status == verdict
