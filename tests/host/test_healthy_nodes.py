"""Nodes that are merely different. None may fail a check, or leave one unknown."""

import fcntl
import os

import pytest

from tests.host.node import B200, DRIVER, GB200, GPUS, K80, KERNEL, LIB, case

WIPED = case("containerd/runtime-wiped.toml")


@pytest.mark.parametrize(
    "device",
    [
        pytest.param(None, id="cpu-only"),
        pytest.param({"driver": "vfio-pci"}, id="vfio"),
        pytest.param({"driver": "nvgrace_gpu_vfio_pci"}, id="grace-vfio"),
        pytest.param({"device": 0x22BA, "pci_class": 0x040300, "driver": "snd_hda_intel"}, id="audio"),
        pytest.param({"device": 0x128B, "pci_class": 0x030000, "driver": "nouveau"}, id="kepler-display"),
        pytest.param({"device": K80, "driver": ""}, id="kepler-without-driver"),
    ],
)
def test_no_gpu_that_we_count(bare, device):
    bare.containerd(WIPED)
    bare.package("linux-aws", "7.0.0-1012.12", "install ok unpacked")
    if device:
        bare.gpu(GPUS[0], **device)
    assert {verdict.status for verdict in bare.report().verdicts} == {"skip"}


def test_gpus_passed_through_beside_others(node):
    node.gpu("0000:86:00.0", driver="vfio-pci")
    node.gpu("0000:05:00.0", 0x22A3, "vfio-pci", pci_class=0x068000)
    node.gpu("0000:3b:00.4", driver="")
    node.link("/sys/bus/pci/devices/0000:3b:00.4/physfn", "../0000:3b:00.0")
    assert node.noise(gpus=2) == {}


@pytest.mark.parametrize(
    ("system", "libraries", "owner"),
    [
        ("cos", "/home/kubernetes/bin/nvidia/lib64", "Container-Optimized OS"),
        ("ubuntu", "/home/kubernetes/bin/nvidia/lib64", "GKE"),
        ("bottlerocket", "/usr/lib64", "Bottlerocket"),
        ("talos", "/usr/local/glibc/usr/lib", "Talos"),
    ],
)
def test_the_stack_has_an_owner(bare, system, libraries, owner):
    bare.os(system)
    bare.gpus()
    bare.gpu("0000:05:00.0", 0x22A3, "nvidia-nvswitch", pci_class=0x068000)
    bare.load()
    bare.remove("/dev/char")
    bare.libraries(directory=libraries)
    bare.containerd(WIPED)
    assert bare.noise() == {}
    report = bare.report()
    assert report["driver_files_missing"].summary == f"the driver belongs to {owner}"
    assert report.components["libraries"] == DRIVER
    bare.unload()
    assert bare.noise() == {"driver_not_loaded": "fail"}
    assert owner in bare.report()["driver_not_loaded"].fix


@pytest.mark.parametrize(
    ("distribution", "unit"),
    [("k3s", "k3s"), ("k3s", "k3s-agent"), ("rke2", "rke2-server"), ("rke2", "rke2-agent")],
)
def test_k3s_and_rke2_render_their_config_after_they_start(node, distribution, unit):
    directory = node.rancher(distribution, f"{unit}.service")
    node.write(f"{directory}/config-v3.toml.tmpl", case("containerd/k3s-base-ok/config-v3.toml.tmpl"))
    node.write(f"/etc/default/{unit}", "K3S_TOKEN=secret\n")
    assert node.noise() == {}
    node.write(f"/etc/default/{unit}", "PATH=/usr/bin\n", age=5)
    assert node.report()["containerd_restart_pending"].fix == f"systemctl restart {unit}.service"


@pytest.mark.parametrize("runtime", ["dockerd", "crio", "podman", None])
def test_no_containerd(node, runtime):
    node.remove("/usr/bin/containerd", "/etc/containerd")
    node.stop("containerd.service")
    node.write(f"/usr/bin/{runtime or 'true'}")
    assert node.noise() == {}


@pytest.mark.parametrize("config", ['disabled_plugins = ["cri"]\n', WIPED, ""])
def test_the_containerd_under_docker(node, config):
    node.write("/usr/bin/dockerd")
    node.containerd(config)
    assert node.noise() == {}


@pytest.mark.parametrize(
    ("version", "setting"), [("2.1.4", ""), ("1.7.24", '[plugins."io.containerd.grpc.v1.cri"]\nenable_cdi = true\n')]
)
def test_native_cdi_needs_no_handler(node, version, setting):
    node.containerd(WIPED + setting, version)
    assert node.noise() == {}
    node.remove("/etc/cdi")
    assert node.noise() == {"containerd_runtime_missing": "fail"}


@pytest.mark.parametrize(
    "place",
    [
        "kernel/nvidia-550srv/nvidia.ko",
        "updates/dkms/nvidia-current.ko",
        "updates/dkms/nvidia-current-open.ko.xz",
        "updates/dkms/nvidia.ko.zst",
        "extra/nvidia.ko.gz",
        "kernel/drivers/video/nvidia.ko",
    ],
)
@pytest.mark.parametrize("indexed", [True, False])
def test_the_module_file_is_what_counts(node, place, indexed):
    node.remove("/var/lib/dkms", f"/usr/lib/modules/{KERNEL}/updates")
    node.module(place=place)
    if not indexed:
        node.remove(f"/usr/lib/modules/{KERNEL}/modules.dep")
    assert node.noise() == {}
    assert node.report().components["module_on_disk"] == DRIVER


def test_a_module_shared_between_rhel_kernels(node):
    node.os("rocky", "9.4", like="rhel centos fedora")
    node.install_kernel("6.8.0-52-generic")
    newer = "/usr/lib/modules/6.8.0-52-generic"
    node.link(f"{newer}/weak-updates/nvidia.ko", f"/lib/modules/{KERNEL}/updates/dkms/nvidia.ko")
    node.write(f"{newer}/modules.dep", "weak-updates/nvidia.ko:\n")
    assert node.noise() == {}


@pytest.mark.parametrize("directory", ["/usr/lib64", "/usr/lib/aarch64-linux-gnu", "/opt/nvidia/lib"])
def test_libraries_elsewhere(node, directory):
    node.remove(LIB, "/etc/cdi")
    node.write("/etc/ld.so.conf.d/cuda.conf", "/usr/local/cuda/compat\n/opt/nvidia/lib # the driver\n")
    node.libraries("580.95.05", "/usr/local/cuda/compat")
    node.libraries(directory=directory)
    assert node.noise() == {}


def test_a_gb200_tray_runs_no_fabric_manager(bare):
    bare.gpus(GB200)
    bare.driver("580.95.05")
    assert bare.noise() == {}


def test_a_guest_with_part_of_a_b200_board(bare):
    bare.gpus(B200)
    bare.driver("580.95.05")
    assert bare.noise() == {"fabric_manager_missing": "fail"}
    bare.write("/proc/cpuinfo", "flags\t\t: fpu hypervisor lahf_lm\n")
    assert bare.noise() == {}


def test_just_booted(node):
    node.write("/proc/uptime", "41.07 80.00\n")
    assert node.noise() == {}
    node.unload()
    assert node.noise() == {"driver_not_loaded": "unknown"}
    node.log("NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.")
    assert node.report()["gpu_needs_reboot"].status == "fail"


def test_dpkg_at_work_is_excused_for_a_while(node):
    node.package("libnvidia-compute-550-server", f"{DRIVER}-0ubuntu1", "install ok unpacked")
    node.remove(f"{LIB}/libcuda.so.1")
    faults = ("packages_broken", "driver_files_missing")
    node.write("/var/lib/dpkg/lock-frontend")
    with node.at("/var/lib/dpkg/lock-frontend").open("w") as lock:
        # An open-file lock: dpkg's own kind would be dropped when this same process closes the file to look.
        fcntl.fcntl(lock, fcntl.F_OFD_SETLK, fcntl.F_WRLCK.to_bytes(2, "little").ljust(32, b"\0"))
        assert node.noise() == dict.fromkeys(faults, "unknown")
        os.utime(lock.fileno(), (0, 0))
        node.age("/var/lib/dpkg/status", 7200)
        assert node.noise() == dict.fromkeys(faults, "fail")
    node.age("/var/lib/dpkg/status", 0)
    assert node.noise() == dict.fromkeys(faults, "fail")


def test_removed_packages_and_pending_triggers_are_no_fault(node):
    node.package("libnvidia-container1", "1.13.5-1", "deinstall ok config-files")
    node.package("man-db", "2.12.0-4", "install ok triggers-pending")
    node.write("/var/lib/dpkg/updates/tmp.i")
    assert node.noise() == {}


@pytest.mark.parametrize(
    ("systemd", "runc", "dependency", "needed"),
    [
        ("255", "1.1.12-0ubuntu3", "", False),
        ("255", "1.1.5+ds1-1+deb12u1", "", True),
        ("239", "1.1.12-1", "", True),
        ("252-32.el9", None, "0.4.1", False),
        ("255", None, "0.2.3", True),
    ],
)
def test_a_recent_runc_needs_no_links_in_dev_char(node, systemd, runc, dependency, needed):
    node.remove("/dev/char")
    node.write(f"{LIB}/systemd/libsystemd-shared-{systemd}.so")
    node.write("/usr/sbin/runc", f"dep\tgithub.com/cyphar/filepath-securejoin\tv{dependency}\th1:")
    node.package("runc", runc)
    assert node.noise() == ({"dev_char_links_missing": "fail"} if needed else {})


def test_cgroupfs_needs_no_links_in_dev_char(node):
    node.remove("/dev/char")
    node.containerd(case("containerd/v2-ok.toml").replace("true", "false"))
    assert node.noise() == {}


def test_cri_o_needs_the_links_unless_it_uses_cgroupfs(node):
    node.remove("/usr/bin/containerd", "/etc/containerd", "/dev/char")
    node.write("/usr/bin/crio")
    node.write("/etc/crio/crio.conf", '[crio.runtime]\n# cgroup_manager = "cgroupfs"\n')
    assert node.noise() == {"dev_char_links_missing": "fail"}
    node.write("/etc/crio/crio.conf.d/10-cgroups.conf", '[crio.runtime]\ncgroup_manager = "cgroupfs"\n')
    assert node.noise() == {}
    node.remove("/etc/crio")
    node.write(f"{LIB}/systemd/libsystemd-shared-255.so")
    node.write("/usr/bin/crun")
    assert node.noise() == {}


def test_the_config_of_a_removed_containerd_is_no_runtime(bare):
    bare.gpus()
    bare.driver()
    bare.write("/etc/containerd/config.toml", WIPED)
    bare.package("containerd.io", "1.7.24-1", "deinstall ok config-files")
    assert bare.noise() == {}


def test_podman_alone_is_no_sign_that_containers_run(bare):
    bare.gpus()
    bare.driver()
    bare.write("/usr/bin/podman")
    assert bare.noise() == {"toolkit_missing": "warn"}


def test_the_operators_driver_pod_is_between_two_mounts(bare):
    bare.gpus()
    bare.load()
    bare.at("/run/nvidia/driver").mkdir(parents=True)
    bare.containerd(WIPED)
    assert bare.noise() == {}
