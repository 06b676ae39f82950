"""These facts give these steps: `install` on a bare system, for each distribution and each generation of GPU."""

import json

import pytest

from exporter.host.facts import Expected
from exporter.host.gather import Settings
from remediator.execute.engine import Engine
from remediator.plan.case import RepairOptions
from remediator.plan.nvidia.sources import Repository, Source
from tests.host.node import B200, GB200, GPUS, H100, K80, L4, V100, Node, healthy
from tests.repair.faults import TOOLKIT_LIST

T4, A100, GB10, B300, P100 = 0x1EB8, 0x20B0, 0x2E12, 0x3182, 0x15F8
H200, H200_NVL = 0x2335, 0x233B
CUDA = "developer.download.nvidia.com/compute/cuda/repos"
SERVER, SERVER_OPEN = "nvidia-driver-<branch>-server=<version>-*", "nvidia-driver-<branch>-server-open=<version>-*"
NON_FREE = ["nvidia-driver=<version>-*", "nvidia-kernel-dkms=<version>-*", "Enable contrib, non-free"]
DEBIAN_OPEN = ["nvidia-driver-cuda=<version>-*", "nvidia-kernel-open-dkms=<version>-*", "!non-free"]
EL_OPEN, EL_PROPRIETARY = "kmod-nvidia-open-dkms-<version>", "kmod-nvidia-latest-dkms-<version>"


def bare(tmp_path, system, *devices, architecture="x86_64"):
    name, _, version = system.partition(" ")
    node = Node(
        tmp_path, "5.14.0-1.el9.x86_64" if name in ("rhel", "rocky", "almalinux", "centos") else "6.8.0-50-generic"
    )
    node.os(name, version)
    node.write("/proc/sys/kernel/arch", architecture)
    node.write("/etc/apt/sources.list", "deb http://ftp.de.debian.org/debian stable main\n")
    for address, device in zip(GPUS, devices, strict=False):
        node.gpu(address, device, driver="")
    return node


def nvswitch(node):
    node.gpu("0000:05:00.0", 0x22A3, "", pci_class=0x068000)


def plan(node, driver="", **wishes):
    return Engine(Settings(node.path, Expected(driver=driver)), RepairOptions(**wishes)).plan_install()


def expect(made, words):
    """Each of `words` is somewhere in the steps, or with a ! before it nowhere."""
    assert made.refused is None
    text = "\n".join(" ".join([*step.pop("argv", []), *step.values()]) for step in made.as_json()["steps"])
    for word in words:
        assert word[1:] not in text if word.startswith("!") else word in text


@pytest.mark.parametrize(
    ("system", "devices", "words"),
    [
        ("ubuntu 22.04", [T4], [SERVER, "linux-headers-6.8.0-50-generic", "update-initramfs", "!fabricmanager"]),
        ("ubuntu 24.04", [A100], [SERVER]),
        ("ubuntu 24.04", [L4], [SERVER, "branch 520 or newer", f"!{CUDA}"]),
        ("ubuntu 24.04", [H100], [SERVER]),
        ("ubuntu 24.04", [0x7777], [SERVER]),
        ("ubuntu 24.04", [0x2B85], [SERVER_OPEN, "branch 570 or newer"]),
        ("ubuntu 24.04", [GB10], [SERVER_OPEN, "branch 580 or newer"]),
        ("ubuntu 24.04", [GB200], [SERVER_OPEN, "!fabricmanager", "!nvlsm"]),
        ("ubuntu 24.04", [P100], ["nvidia-driver-580-server=", "!<branch>"]),
        ("ubuntu 24.04", [L4, V100], ["nvidia-driver-580-server="]),
        ("ubuntu 24.04", [L4, 0x2B85], [SERVER_OPEN]),
        (
            "ubuntu 24.04",
            [B200],
            ["nvidia-fabricmanager-<branch>=<version>-*", "nothing but nvlsm", "modprobe ib_umad"],
        ),
        ("ubuntu 26.04", [L4], [SERVER]),
        ("ubuntu 26.04", [B200], [SERVER_OPEN, f"{CUDA}/ubuntu2604/x86_64/", "nvlsm"]),
        ("debian 12", [H200], DEBIAN_OPEN),
        ("debian 12", [H200_NVL], [*DEBIAN_OPEN, "branch 565 or newer"]),
        ("debian 13", [H200], [*NON_FREE, "branch 550"]),
        ("debian 13", [H200_NVL], DEBIAN_OPEN),
        ("debian 11", [V100], [*NON_FREE, "branch 470", "!non-free-firmware"]),
        ("debian 12", [L4], [*NON_FREE, "branch 535", "non-free-firmware"]),
        ("debian 13", [V100], [*NON_FREE, "branch 550"]),
        ("debian 12", [0x2B85], [*DEBIAN_OPEN, f"{CUDA}/debian12/x86_64/cuda-keyring_1.1-1_all.deb"]),
        ("debian 13", [B300], [*DEBIAN_OPEN, "nvidia-fabricmanager=<version>-*", "nvlsm infiniband-diags libibumad3"]),
        ("rhel 8.10", [T4], [EL_OPEN, "nvidia-driver:open-dkms", "cuda-rhel8.repo", "epel-release-latest-8"]),
        ("rocky 9.4", [H100], [EL_OPEN, "kernel-devel-5.14.0-1.el9.x86_64", "install epel-release", "dracut"]),
        ("almalinux 9.4", [V100], [EL_PROPRIETARY, "nvidia-driver:580-dkms", "!versionlock"]),
        ("centos 9", [B200], [EL_OPEN, "nvidia-fabricmanager-<version>", "nvlsm infiniband-diags libibumad"]),
        ("centos 10", [L4], [EL_OPEN, "!module enable", "!versionlock"]),
        ("rhel 10.0", [V100], [EL_PROPRIETARY, "versionlock add *nvidia*580*", "!module enable"]),
        ("opensuse-leap 15.6", [L4], ["nvidia-open-driver-G06-signed-kmp-meta", "addlock", "!dkms"]),
        ("opensuse-leap 16.0", [0x2B85], ["nvidia-open-driver-G07-signed-kmp-meta"]),
        ("opensuse-leap 16.0", [V100], ["nvidia-driver-G06-kmp-meta"]),
    ],
)
def test_each_system_and_generation(tmp_path, system, devices, words):
    always = ["blacklist-nouveau.conf", "nvidia-container-toolkit", "modprobe --all nvidia", "cdi generate", "!reboot"]
    expect(plan(bare(tmp_path, system, *devices)), [*words, *always])


@pytest.mark.parametrize(
    ("system", "words"),
    [("debian 12", ["debian12/sbsa"]), ("rocky 9.4", ["rhel9/sbsa/cuda-rhel9.repo"]), ("ubuntu 24.04", [SERVER_OPEN])],
)
def test_aarch64(tmp_path, system, words):
    expect(plan(bare(tmp_path, system, GB200, architecture="aarch64")), [*words, "!/x86_64"])


@pytest.mark.parametrize(
    ("system", "wishes", "words"),
    [
        ("ubuntu 24.04", {"flavour": "open"}, [SERVER_OPEN]),
        ("ubuntu 24.04", {"max_branch": 575}, [SERVER, "a branch from 520 to 575"]),
        ("ubuntu 24.04", {"driver": "550.127.08"}, ["nvidia-driver-550-server=", "Keep the driver at 550.127.08"]),
        ("debian 12", {"min_branch": 570}, DEBIAN_OPEN),
        ("debian 12", {"min_branch": 570, "max_branch": 579}, ["from 570 to 579", "on the branch that was found"]),
        ("ubuntu 24.04", {"min_branch": 615}, [SERVER_OPEN]),
        ("ubuntu 24.04", {"driver": "620"}, ["nvidia-driver-620-server-open="]),
        ("rocky 9.4", {"driver": "615"}, [EL_OPEN, "nvidia-driver:615-open"]),
        ("rocky 9.4", {"flavour": "proprietary"}, [EL_PROPRIETARY, "from 520 to 610", "nvidia-driver:<branch>-dkms"]),
        ("rocky 9.4", {"max_branch": 999}, ["module enable nvidia-driver:<branch>-open", "!:999"]),
        ("rocky 9.4", {"driver": "570"}, ["nvidia-driver:570-open"]),
        (
            "rocky 9.4",
            {"mirrors": ((f"https://{CUDA}", "https://mirror.example"),)},
            ["mirror.example/rhel9", f"!{CUDA}"],
        ),
    ],
)
def test_the_users_own_needs(tmp_path, system, wishes, words):
    expect(plan(bare(tmp_path, system, L4), **wishes), words)


@pytest.mark.parametrize(
    ("system", "driver", "words"),
    [
        ("debian 12", "", ["nvidia-fabricmanager=<version>-*", *DEBIAN_OPEN]),
        ("debian 12", "570", ["nvidia-fabricmanager-570=<version>-*"]),
        ("rocky 9.4", "570", ["nvidia-fabric-manager-<version>"]),
        ("ubuntu 22.04", "580", ["nvidia-fabricmanager-580=<version>-*"]),
    ],
)
def test_an_nvswitch_board_gets_fabric_manager_under_its_name_there(tmp_path, system, driver, words):
    node = bare(tmp_path, system, H100)
    nvswitch(node)
    expect(plan(node, driver), [*words, "systemctl enable", "Completed and Success", "!nvlsm"])


def test_a_source_of_ones_own_serves_another_system(tmp_path):
    node = bare(tmp_path, "ubuntu 25.10", L4)
    repository = Repository("site", "https://mirror.example/gpu", "https://mirror.example/key.asc")
    source = Source("site", ("ubuntu-25.10",), "open", ("site-driver",), repository=repository)
    expect(plan(node, sources=(source,)), ["site-driver=<version>-*", "/etc/apt/sources.list.d/site.list"])


def vgpu(node):
    node.write(f"/sys/devices/pci0000:00/{GPUS[0]}/subsystem_device", "0x14b9\n")


def secure_boot(node):
    node.write("/sys/kernel/security/lockdown", "none [integrity] confidentiality\n")


@pytest.mark.parametrize(
    ("system", "devices", "change", "words"),
    [
        ("ubuntu 24.04", [K80], None, ["Kepler", "470"]),
        ("ubuntu 24.04", [L4, K80], None, [GPUS[1], "Kepler"]),
        ("ubuntu 24.04", [], None, ["No compute GPU"]),
        ("ubuntu 24.04", [0x2236], vgpu, ["vGPU", "10de:2236, subsystem 14b9", "licensed"]),
        ("ubuntu 24.04", [0x2236, L4], vgpu, ["vGPU", GPUS[1]]),
        ("ubuntu 24.04", [V100, B200], None, [*GPUS, "proprietary module", "open module"]),
        ("ubuntu 24.04", [V100], {"flavour": "open"}, ["the command line needs the open module"]),
        ("ubuntu 24.04", [V100], {"driver": "590"}, ["--expect.driver needs branch 590", "580 or older"]),
        ("ubuntu 24.04", [L4], {"min_branch": 580, "max_branch": 570}, ["No driver can meet every need"]),
        ("ubuntu 24.04", [L4], {"flavour": "proprietary", "driver": "615"}, ["module needs branch 610 or older"]),
        ("debian 12", [L4], secure_boot, ["Secure Boot", "mokutil"]),
        ("ubuntu 24.04", [L4], lambda node: node.operator(), ["belongs to the GPU Operator"]),
        ("ubuntu 24.04", [L4], lambda node: node.write("/proc/sys/kernel/arch", "ppc64le"), ["nothing for ppc64le"]),
        ("ubuntu 24.04", [B200], lambda node: node.write("/proc/sys/kernel/arch", "aarch64"), ["needs nvlsm"]),
        ("ubuntu 20.04", [L4], None, ["No driver source is known for ubuntu 20.04", "ubuntu-22.04"]),
        ("arch 1", [L4], None, ["No driver source is known for arch"]),
        ("talos 1.9", [L4], None, ["Talos"]),
        ("debian 11", [L4], None, ["Debian non-free has only branch 470"]),
        ("debian 11", [0x2B85], None, ["Debian non-free has the proprietary module"]),
        ("debian 11", [A100], nvswitch, ["has no Fabric Manager"]),
        ("rocky 8.10", [B200], None, ["needs nvlsm"]),
        ("opensuse-leap 15.6", [H100], nvswitch, ["open G06) has no Fabric", "proprietary G06) has no Fabric"]),
    ],
)
def test_refusals(tmp_path, system, devices, change, words):
    node = bare(tmp_path, system, *devices)
    if callable(change):
        change(node)
    made = plan(node, **(change if isinstance(change, dict) else {}))
    assert made.steps == ()
    assert [word for word in words if word not in made.refused] == []


def test_nouveau_means_a_reboot_before_the_gpus_are_asked(tmp_path):
    node = bare(tmp_path, "ubuntu 24.04")
    node.gpus(driver="nouveau")
    made = plan(node)
    order = summaries(made)
    assert made.disruption == "reboot"
    assert order.index("Blacklist") < order.index("Reboot") < order.index("Generate")


def test_a_working_driver_is_left_alone_even_on_a_vgpu_or_against_a_wish(tmp_path):
    node = healthy(tmp_path)
    node.gpus(0x2236)
    vgpu(node)
    made = plan(node, flavour="proprietary")
    assert (made.steps, made.refused) == ((), None)


def test_a_repository_that_is_there_is_not_added_again(tmp_path):
    node = bare(tmp_path, "debian 12", L4)
    node.write("/etc/apt/sources.list.d/own.list", f"deb https://{CUDA}/debian12/x86_64/ /\n")
    expect(plan(node), [*DEBIAN_OPEN, "!cuda-keyring"])
    node.write("/etc/apt/sources.list.d/own.list", f"# deb https://{CUDA}/debian12/x86_64/ /\n")
    expect(plan(node), NON_FREE)


def summaries(made):
    return [step.summary.split()[0] for step in made.steps]


def test_a_version_is_pinned_only_once_it_is_found(tmp_path):
    assert summaries(plan(bare(tmp_path, "ubuntu 24.04", L4), "580.1.1"))[:4] == ["Refresh", "Find", "Keep", "Download"]


def test_the_index_is_read_again_after_a_key_is_renewed(tmp_path):
    node = bare(tmp_path, "ubuntu 24.04", L4)
    key = "/usr/share/keyrings/nvidia-container-toolkit-keyring.gpg"
    node.write("/etc/apt/sources.list.d/toolkit.list", TOOLKIT_LIST.replace("/k.gpg", key))
    assert [word for word in summaries(plan(node)) if word in ("Refresh", "Renew")] == ["Refresh", "Renew", "Refresh"]


def test_the_runtime_flag(tmp_path):
    node = bare(tmp_path, "ubuntu 24.04", L4)
    expect(plan(node, runtime="rke2"), ["/etc/default/rke2-server", "/etc/default/rke2-agent"])
    assert "none is wired up" in plan(node, runtime="containerd").notes[-1]
    node.containerd('disabled_plugins = ["cri"]\n')
    assert "CRI plugin is off" in plan(node, runtime="containerd").refused
    node.containerd("version = 2\n")
    expect(plan(node), ["Add the nvidia handler"])
    expect(plan(node, runtime="none"), ["!containerd"])
    assert plan(node, runtime="k3s").refused == "--runtime is k3s, but this node runs containerd."


def test_every_step_names_one_command_or_file(tmp_path):
    node = bare(tmp_path, "ubuntu 24.04", B200)
    node.containerd('version = 2\n[plugins.x]\npassword = "hunter2"\n')
    document = plan(node).as_json()
    assert all(len({"argv", "write", "remove"} & set(step)) == 1 for step in document["steps"])
    assert "hunter2" not in json.dumps(document)


@pytest.mark.parametrize("has_containerd", [False, True])
def test_driver_only_stops_after_the_driver_and_fabric_manager(tmp_path, has_containerd):
    node = bare(tmp_path, "ubuntu 24.04", H100)
    nvswitch(node)
    if has_containerd:
        node.containerd("version = 2\n")
    expect(plan(node, runtime="none"), ["toolkit", "cdi"])
    made = plan(node, runtime="none", driver_only=True)
    expect(made, [SERVER, "fabricmanager", "!toolkit", "!nvidia-ctk", "!cdi", "!containerd", "!kubernetes"])
    assert "toolkit_missing" not in made.proves
