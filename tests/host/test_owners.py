"""Who owns the driver and the toolkit, and what is still diagnosed where someone else does."""

import json
import sys

import pytest

from exporter.checks.report import evaluate
from exporter.host.facts import Owners
from exporter.host.gather import Settings, look
from exporter.host.system import OPERATOR
from remediator.commands import plan as plan_command
from tests.host.node import DRIVER, DRIVER_ROOT, GPUS, H100, LIB, V100, VALIDATIONS

NEWER = "550.144.03"
DAY = 86000


def plan(node, capsys, *checks):
    plan_command.main([*checks, "--json", f"--host.root={node.path}"])
    return json.loads(capsys.readouterr().out)


@pytest.fixture
def managed(bare):
    """A node whose driver and toolkit are both the Operator's."""
    bare.gpus()
    bare.load()
    bare.operator()
    return bare


def stop_the_operator(node, ago):
    """Do what its pods do when they are deleted. Other pods stay."""
    node.remove("/var/log/pods", DRIVER_ROOT, "/run/nvidia/toolkit/toolkit.pid")
    node.at(f"{DRIVER_ROOT}/lib/firmware").mkdir(parents=True)
    node.validated(age=ago)
    node.age("/run/nvidia/toolkit", ago)
    node.pod("kube-proxy", "kube-proxy", namespace="kube-system")


def test_an_empty_firmware_directory_does_not_switch_off_the_driver_checks_or_the_reboot_guard(node, capsys):
    node.at(f"{DRIVER_ROOT}/lib/firmware").mkdir(parents=True)
    assert node.facts().owners == Owners()
    node.install_kernel("6.8.0-52-generic")
    node.log("NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.")
    assert "has no nvidia module" in plan(node, capsys, "gpu_missing")["refused"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("host-driver-ready", ""),
        ("driver-ready", "IS_HOST_DRIVER=true\nNVIDIA_DRIVER_ROOT=/\n"),
        ("driver-ready", "\ufeffIS_HOST_DRIVER=True\r\n"),
    ],
)
def test_the_operator_on_a_driver_of_the_hosts_own(node, name, text):
    node.operator(host_driver=True)
    node.remove(f"{VALIDATIONS}/driver-ready")
    node.write(f"{VALIDATIONS}/{name}", text)
    assert node.noise() == {}
    node.remove(f"{LIB}/libcuda.so.1", f"{LIB}/libnvidia-ml.so.1")
    assert node.facts().owners == Owners("", OPERATOR)
    assert node.noise() == {"driver_files_missing": "fail"}


def test_a_driver_root_that_links_to_the_hosts_is_no_container(node):
    node.link(DRIVER_ROOT, "/")
    assert node.facts().owners == Owners()


def test_an_uninstalled_operator_owns_nothing_once_its_pods_have_had_time_to_return(node):
    node.operator(host_driver=True)
    stop_the_operator(node, ago=60)
    assert node.facts().owners == Owners("", OPERATOR)
    stop_the_operator(node, ago=DAY)
    assert node.facts().owners == Owners()
    node.validated("driver", age=DAY)  # a validator that was stuck removes nothing
    assert node.facts().owners == Owners()
    node.remove("/run/nvidia", "/var/log/pods")
    assert node.facts().owners == Owners()


def test_the_operator_keeps_a_node_through_a_restart_and_a_reboot(managed):
    both = Owners(OPERATOR, OPERATOR)
    stop_the_operator(managed, ago=60)
    assert managed.facts().owners == both
    managed.remove("/run/nvidia")
    managed.write("/proc/uptime", "40.00 70.00\n")
    assert managed.facts().owners == both
    managed.write("/proc/uptime", "4000.00 7000.00\n")
    assert managed.facts().owners == Owners()
    managed.pod("nvidia-gpu-driver-ubuntu24.04-6f8d", "nvidia-driver-ctr", age=DAY)
    assert managed.facts().owners == both


def test_an_old_toolkit_is_a_leftover_when_the_operator_now_uses_the_hosts(node):
    node.operator(host_driver=True)
    node.remove("/run/nvidia/toolkit", "/var/log/pods")
    node.pod("nvidia-operator-validator", "nvidia-operator-validator")
    assert node.facts().owners == Owners()


def test_stray_libraries_on_the_host_are_not_the_operators_driver(managed):
    managed.libraries("535.183.01")
    assert managed.noise() == {}
    managed.remove(DRIVER_ROOT)
    managed.validated(age=10)
    assert managed.facts().owners.driver == OPERATOR
    assert "fail" not in managed.noise().values()


def hgx(node, version=DRIVER):
    node.gpus(H100)
    node.gpu("0000:05:00.0", 0x22A3, "nvidia-nvswitch", pci_class=0x068000)
    node.write(f"{DRIVER_ROOT}/usr/bin/nv-fabricmanager")
    status = f"Package: nvidia-fabricmanager-550\nStatus: install ok installed\nVersion: {version}-1\n"
    node.write(f"{DRIVER_ROOT}/var/lib/dpkg/status", status)
    node.write("/proc/4242/comm", "nv-fabricmanage\n")


@pytest.mark.parametrize(
    ("check", "damage"),
    [
        ("driver_not_loaded", lambda n: n.unload()),
        ("driver_version_mismatch", lambda n: n.load(NEWER)),
        ("driver_files_missing", lambda n: n.remove(f"{DRIVER_ROOT}{LIB}/libcuda.so.1")),
        ("driver_unsupported", lambda n: n.gpus(V100)),
        ("fabric_manager_missing", lambda n: n.remove(f"{DRIVER_ROOT}/usr/bin/nv-fabricmanager")),
        ("fabric_manager_mismatch", lambda n: hgx(n, NEWER)),
        ("fabric_manager_down", lambda n: n.write("/proc/4242/comm", "bash\n")),
    ],
)
def test_a_fault_in_the_driver_container_is_named_and_left_to_the_operator(managed, capsys, check, damage):
    hgx(managed)
    assert managed.noise() == {}
    assert managed.report()[check].status == "pass"
    damage(managed)
    assert managed.noise() == {check: "fail"}
    refusal = plan(managed, capsys, check)["refused"]
    assert "belongs to the GPU Operator" in refusal
    assert "driver.version" in refusal or "fabricmanager.log" in refusal


def test_a_reboot_leaves_fabric_manager_to_the_driver_container(managed, capsys):
    hgx(managed)
    managed.device_plugin()
    managed.log("NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.")
    steps = [step["summary"] for step in plan(managed, capsys)["steps"]]
    assert "Reboot" in steps
    assert not any("fabric" in step.lower() for step in steps)


def test_absolute_links_are_followed_inside_the_driver_container(managed):
    managed.libraries("535.183.01")
    managed.link(f"{DRIVER_ROOT}{LIB}/libcuda.so.1", f"{LIB}/libcuda.so.{DRIVER}")
    assert managed.facts().libraries.found[0].path == f"{DRIVER_ROOT}{LIB}/libcuda.so.{DRIVER}"


def test_the_driver_containers_nvidia_smi_is_asked_in_its_own_root(managed, tmp_path):
    managed.write("/usr/bin/nvidia-smi")
    managed.write("/usr/sbin/chroot")
    rows = "".join(
        f"GPU-{n}, 0000{gpu}, {failed}\n" for n, (gpu, failed) in enumerate(zip(GPUS, ("No", "Yes"), strict=True))
    )
    enter = tmp_path / "enter.py"
    enter.write_text(
        f"import sys\nif sys.argv[1:4] == ['/usr/sbin/chroot', '{DRIVER_ROOT}', '/usr/bin/nvidia-smi']:\n"
        f"    print('uuid, pci.bus_id, remapped_rows.failure', {rows!r}, sep='\\n')\n"
    )
    facts = look(Settings(managed.path, ask_driver=True, enter_host=(sys.executable, "-S", str(enter))))
    assert [(each.name, each.gpus) for each in evaluate(facts).failures] == [("gpu_needs_replacement", GPUS[1:])]
    assert look(Settings(managed.path, ask_driver=True)).gpu_states is None


@pytest.mark.parametrize(("path", "text"), [("/run/systemd/container", "lxc\n"), ("/dev/.lxc-boot-id", "")])
def test_in_a_container_the_host_owns_the_module(bare, capsys, path, text):
    bare.remove("/boot", "/usr/lib/modules")
    bare.write(path, text)
    bare.gpus()
    bare.load()
    bare.libraries()
    assert bare.noise() == {}
    bare.load(NEWER)
    assert bare.noise() == {"driver_version_mismatch": "fail"}
    assert f"exactly {NEWER} in the container" in plan(bare, capsys)["refused"]
    bare.load()
    bare.gpu(GPUS[0], driver="")
    assert "belongs to this container's host" in plan(bare, capsys, "gpu_missing")["refused"]


def test_wsl_is_silent_until_a_linux_driver_hides_the_windows_one(bare, capsys):
    bare.write("/dev/dxg")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        bare.write(f"/usr/lib/wsl/lib/{name}", b"\x7fELF\x02")
    bare.write("/etc/ld.so.conf.d/ld.wsl.conf", "/usr/lib/wsl/lib\n")
    bare.write("/etc/ld.so.conf.d/x86_64-linux-gnu.conf", f"{LIB}\n")
    assert bare.noise() == {}
    bare.libraries()
    assert bare.noise() == {}
    bare.remove("/etc/ld.so.conf.d/ld.wsl.conf")
    assert bare.noise() == {"driver_version_mismatch": "fail"}
    assert "Remove the Linux driver's packages" in plan(bare, capsys)["refused"]


def test_a_transitional_fabric_manager_package_is_no_mismatch(node, capsys):
    node.remove("/etc/cdi")
    node.driver("595.58.03")
    node.nvswitches()
    node.package("nvidia-fabricmanager-550", None)
    node.package("nvidia-fabricmanager-590", "590.48.01-0ubuntu0.24.04.2")
    node.package("nvidia-fabricmanager-595", "595.58.03-0ubuntu0.24.04.1")
    assert node.noise() == {}
    node.remove("/usr/bin/nv-fabricmanager")
    commands = " ".join(word for step in plan(node, capsys)["steps"] for word in step.get("argv", ()))
    assert "nvidia-fabricmanager-595" in commands
    assert "nvidia-fabricmanager-590" not in commands
    node.write("/usr/bin/nv-fabricmanager")
    node.driver("590.48.01")
    assert node.noise() == {"fabric_manager_mismatch": "fail"}
    assert "Upgrade the driver to 595.58.03" in plan(node, capsys)["refused"]
