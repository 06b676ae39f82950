"""`install` and `install --bake` for each vendor, on simulated commands."""

import json
import sys

import pytest

from exporter.host import vendors
from exporter.process import Outcome
from remediator.__main__ import main
from remediator.execute.stacks import objection
from remediator.plan.actions import Probe
from remediator.plan.nvidia import local_driver
from remediator.plan.provision import labels, units
from tests.host.node import B200, GPUS, H100, case, healthy
from tests.host.toolkit_nodes import refresh_service
from tests.repair.simulated import FABRIC_MANAGER
from tests.vendors import machines
from tests.vendors.machines import AMD, INTEL, NVIDIA, words

EACH = pytest.mark.parametrize("server", machines.SERVERS, ids=machines.name)
B580 = machines.Server("intel", 0x8086, 0xE20B, 0x030000, "Arc-B580", "xe", "clinfo", "clinfo --list", "")
GRID = "nvidia-linux-grid-550_550.127.08_amd64.deb"


@pytest.fixture
def command(monkeypatch, capsys):
    def command(node, *flags, status=0):
        argv = ["nvidia-gpu-remediator", "install", "--dry-run", "--host.root", str(node.path), *flags]
        monkeypatch.setattr(sys, "argv", argv)
        try:
            assert main() == status
        except SystemExit as exit:
            assert exit.code == status
        return "".join(capsys.readouterr())

    return command


@pytest.mark.parametrize(("release", "codename"), [("22.04", "jammy"), ("24.04", "noble")])
@pytest.mark.parametrize(
    ("server", "expected"),
    [
        (AMD, ("repo.radeon.com/amdgpu/30.30/ubuntu {} main", "rocm/apt/7.2 {} main", "amdgpu-dkms", "amd-smi-lib")),
        (INTEL, ("intel.com/gpu/ubuntu {}/lts/2523 unified", "intel-i915-dkms", "intel-fw-gpu", "intel-opencl-icd")),
    ],
    ids=["amd", "intel"],
)
def test_a_bare_ubuntu_gets_its_vendors_stack_and_nothing_of_nvidias(tmp_path, server, expected, release, codename):
    node = machines.bare(tmp_path, server, release)
    node.containerd("version = 2\n")
    engine = machines.engine(node, server)
    plan = words(engine.plan_install())
    assert [word for word in expected if word.format(codename) not in plan] == []
    assert f"linux-modules-extra-{node.kernel}" in plan
    assert "nvidia" not in plan.replace("nvidia-gpu-exporter", "")
    assert machines.install(engine).state == "succeeded"
    assert engine.plan_install().steps == ()


def test_a_kernels_own_module_that_works_only_gets_the_probe(tmp_path):
    node = machines.bare(tmp_path)
    machines.plug(node, AMD, GPUS[0], "amdgpu")
    plan = machines.engine(node, AMD).plan_install()
    assert ("amd-smi-lib" in words(plan), "dkms" in words(plan), plan.disruption) == (True, False, "none")

    node.write("/usr/bin/rocm-smi")
    node.os("rocky", "9.4", like="rhel")
    plan = machines.engine(node, AMD).plan_install()
    assert (plan.steps, plan.refused) == ((), None)


def test_a_kernels_own_module_that_fails_is_replaced_by_a_reboot(tmp_path):
    node = machines.bare(tmp_path, INTEL)
    node.write("/sys/module/i915/refcnt")
    engine = machines.engine(node, INTEL)
    run = machines.install(engine)
    assert (run.state, run.has_rebooted, node.noise()) == ("succeeded", True, {})


def test_dkms_is_not_taken_at_its_word(tmp_path):
    engine = machines.engine(machines.bare(tmp_path, AMD), AMD)
    engine.machine.set(dkms_works=False)
    assert "built no amdgpu for kernel 6.8.0-50-generic" in machines.install(engine).message


def test_xe_is_the_kernels_own(tmp_path):
    plan = machines.engine(machines.bare(tmp_path, B580, kernel="6.14.0-29-generic"), B580).plan_install()
    assert ("('modprobe', 'xe')" in words(plan), "dkms" in words(plan)) == (True, False)


@pytest.mark.parametrize(
    ("vendor", "code", "output", "proved"),
    [
        ("intel", 0, "", False),
        ("intel", 0, "Platform #0: Intel(R) OpenCL Graphics\n `-- Device #0: Intel(R) UHD Graphics 770\n", False),
        ("intel", 0, " `-- Device #0: Intel(R) Arc(TM) Graphics\n", False),
        ("intel", 0, " `-- Device #0: Intel(R) Xeon(R) Platinum 8480+\n", False),
        ("intel", 0, " `-- Device #0: Intel(R) Arc(TM) Pro B60 Graphics\n", True),
        ("intel", 0, " `-- Device #0: Intel(R) Graphics [0xe211]\n", True),
        ("amd", 0, "ERROR:root:Unable to detect any GPU devices\n", False),
        ("amd", 255, "GPU: 0\n", False),
        ("amd", 0, "GPU: 0\nGPU: 1\n", True),
        ("nvidia", 0, "No devices found.\n", False),
    ],
)
def test_what_proves_a_gpu(vendor, code, output, proved):
    probe = vendors.named(vendor).probes[0]
    assert (objection(Probe(probe.argv, probe.proof, GPUS[:1]), Outcome(code, output)) == "") is proved


def secure_boot(node):
    node.write("/sys/kernel/security/lockdown", "none [integrity]")


@pytest.mark.parametrize(
    ("server", "change", "flags", "said"),
    [
        (AMD, lambda node: node.os("debian", "12"), [], "debian 12 on x86_64. Supported: ubuntu-22.04, ubuntu-24.04"),
        (INTEL, lambda node: node.os("rocky", "9.4", "rhel"), [], "Supported: ubuntu-22.04, ubuntu-24.04"),
        (AMD, lambda node: node.write("/proc/sys/kernel/arch", "aarch64"), [], "on aarch64. Supported"),
        (AMD, None, ["--vendor=NVIDIA"], "has AMD MI300X (1002:74a1). Supported: nvidia on debian-11"),
        (NVIDIA, None, ["--vendor=intel"], "intel on ubuntu-22.04, ubuntu-24.04."),
        (None, None, ["--vendor=amd"], "No compute GPU is on the PCI bus. For an image, add --bake."),
        (AMD, None, ["--module=open"], "--module is for nvidia only"),
        (AMD, secure_boot, [], "Secure Boot is on"),
        (AMD, lambda node: node.os("flatcar"), [], "This host is Flatcar"),
        (B580, None, [], "Intel Arc-B580 (8086:e20b) needs kernel 6.12 or newer"),
        (B580, lambda node: machines.plug(node, INTEL, GPUS[0]), [], "need i915 and xe"),
        (None, lambda node: node.os("debian", "12"), ["--bake", "--vendor=amd"], "Supported: ubuntu-22.04"),
        (None, None, ["--bake", "--vendor=amd", "--fabric-manager"], "--fabric-manager is for nvidia only"),
        (None, None, ["--bake", "--vendor=intel", "--gpu=arc-b580"], "needs kernel 6.12"),
        (None, lambda node: node.remove("/boot", "/usr/lib/modules"), ["--bake", "--vendor=nvidia"], "image's /boot"),
    ],
)  # fmt: skip
def test_refusals(tmp_path, command, server, change, flags, said):
    node = machines.bare(tmp_path, server)
    if change:
        change(node)
    plan = json.loads(command(node, "--json", *flags, status=1))
    assert plan["steps"] == []
    assert said in plan["refused"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--vendor=3dfx"], "expected one of nvidia, amd, intel"),
        (["--bake"], "--bake needs --vendor"),
        (["--gpu=L4"], "need --bake"),
        (["--bake", "--vendor=amd", "--gpu=L4"], "AMD has no GPU named 'L4'; expected one of MI50"),
        (["--bake", "--vendor=amd", "--reboot"], "neither --first-boot nor --reboot"),
        (["--driver-package=NVIDIA-Linux-x86_64-550.127.08-grid.run"], "A .run file cannot be used"),
        ([f"--driver-package=/absent/{GRID}"], "there is no file"),
    ],
)
def test_wrong_usage(tmp_path, command, flags, said):
    assert said in command(machines.bare(tmp_path), *flags, status=2)


def test_one_vendor_of_two_can_be_served_alone(tmp_path):
    node = machines.bare(tmp_path, NVIDIA)
    machines.plug(node, AMD, "0000:c1:00.0")
    assert all(word in words(machines.engine(node, NVIDIA).plan_install()) for word in ("amdgpu-dkms", "nvidia-driver"))
    engine = machines.engine(node, NVIDIA, vendor="nvidia")
    assert "amdgpu" not in words(engine.plan_install())
    assert machines.install(engine).state == "succeeded"


def test_a_working_node_gets_labels_only_where_they_are_read(tmp_path):
    node = healthy(tmp_path)
    engine = machines.engine(node, NVIDIA)
    assert engine.plan_install().steps == ()
    node.at(labels.DIRECTORY).mkdir(parents=True)
    plan = engine.plan_install()
    assert (plan.repairs, plan.disruption, engine.plan().steps) == (("labels", "probe"), "none", ())


@pytest.mark.parametrize("name", [GRID, "nvidia-linux-grid-550-550.127.08-1.x86_64.rpm"])
def test_nvidias_file_names(name):
    file = local_driver.parse(f"/srv/{name}")
    assert (file.name, file.version) == ("nvidia-linux-grid-550", "550.127.08")


def test_a_vgpu_guest_takes_its_driver_from_a_file(tmp_path, command):
    node = machines.bare(tmp_path / "node")
    node.gpu(GPUS[0], 0x2236, "")
    node.write(f"/sys/devices/pci0000:00/{GPUS[0]}/subsystem_device", "0x14b9\n")
    assert "install --driver-package" in command(node, status=1)

    file = tmp_path / GRID
    file.write_text("<html>Sign in</html>")
    assert "is not a package" in command(node, f"--driver-package={file}", status=2)
    file.write_text("!<arch>\n")
    assert f"Install driver 550.127.08 from {file}" in command(node, f"--driver-package={file}")
    node.os("rocky", "9.4", "rhel")
    assert "installs with dnf, which cannot use" in command(node, f"--driver-package={file}", status=1)


def image(path):
    """In a chroot on a builder that runs another kernel, with Secure Boot on."""
    node = machines.bare(path)
    node.write("/proc/sys/kernel/osrelease", "6.17.0-5-builder\n")
    node.containerd(case("containerd/runtime-wiped.toml"))
    secure_boot(node)
    return node


def boot(node, server):
    node.write("/proc/sys/kernel/osrelease", node.kernel)
    node.remove("/sys/kernel/security")
    node.start("containerd.service", ago=-5)
    for address in GPUS:
        machines.plug(node, server, address)
    return machines.engine(node, server, stage="first_boot", vendor=server.vendor)


@EACH
def test_an_image_is_built_for_its_own_kernel_and_proved_at_first_boot(tmp_path, server):
    node = image(tmp_path)
    baker = machines.engine(node, server, stage="bake", vendor=server.vendor)
    assert "builder" not in words(baker.plan_install())

    run = machines.install(baker)

    assert run.state == "succeeded", run.message
    ran = {command.split()[0] for command in baker.machine.commands if " show " not in command}
    assert ran <= {"apt-get", "apt-cache", "dpkg-query", "dkms", "update-initramfs"}
    assert list(node.at(f"/usr/lib/modules/{node.kernel}/updates/dkms").iterdir())
    assert node.at("/etc/modprobe.d/blacklist-nouveau.conf").exists() is (server is NVIDIA)
    assert ("BinaryName" in node.at("/etc/containerd/config.toml").read_text()) is (server is NVIDIA)
    assert f'"--vendor={server.vendor}"' in node.at(units.FIRST_BOOT_PATH).read_text()
    assert not node.at(labels.PATH).exists()
    assert baker.plan_install().steps == ()

    run = machines.install(boot(node, server))

    assert (run.state, node.noise()) == ("succeeded", {}), run.message
    assert server.model in node.at(labels.PATH).read_text()


def test_first_boot_does_not_wait_for_the_toolkits_own_unit(tmp_path):
    node = image(tmp_path)
    machines.install(machines.engine(node, NVIDIA, stage="bake", vendor="nvidia"))
    refresh_service(node)
    plan = words(boot(node, NVIDIA).plan_install())
    assert ("--output=/var/run/cdi/nvidia.yaml" in plan, "systemctl" in plan) == (True, False)


def test_first_boot_installs_nothing_on_a_machine_that_the_image_does_not_fit(tmp_path):
    node = image(tmp_path)
    machines.install(machines.engine(node, NVIDIA, stage="bake", vendor="nvidia"))
    engine = boot(node, NVIDIA)
    node.gpus(H100, "")
    node.gpu("0000:05:00.0", 0x22A3, "", pci_class=0x068000)
    assert 'does not fit this machine, which would need "Install Fabric Manager' in engine.plan_install().refused


@pytest.mark.parametrize("baked_before", [False, True])
def test_an_image_with_fabric_manager_serves_an_nvswitch_board(tmp_path, baked_before):
    node = image(tmp_path)
    if baked_before:
        machines.install(machines.engine(node, NVIDIA, stage="bake", vendor="nvidia"))
    baker = machines.engine(node, NVIDIA, stage="bake", vendor="nvidia", fabric_manager=True)
    assert machines.install(baker).state == "succeeded"
    assert (baker.plan_install().steps, baker.machine.is_active(FABRIC_MANAGER)) == ((), False)

    engine = boot(node, NVIDIA)
    node.gpus(H100, "")
    node.gpu("0000:05:00.0", 0x22A3, "", pci_class=0x068000)
    assert (machines.install(engine).state, engine.machine.is_active(FABRIC_MANAGER)) == ("succeeded", True)


def test_an_image_for_one_model_gets_what_that_needs(tmp_path, command):
    plan = command(image(tmp_path), "--bake", "--vendor=nvidia", f"--gpu={B200:x}", "--fabric-manager")
    assert [word for word in ("-server-open", "nvidia-fabricmanager", "nvlsm") if word not in plan] == []
