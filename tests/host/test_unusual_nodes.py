"""Nodes from the edges of the field: healthy ones that look broken, and broken ones whose cause is easy to miss."""

import pytest

from remediator.plan.case import RepairOptions
from remediator.plan.runtimes.table import is_without_kubernetes
from tests.host import engines
from tests.host.faults.boot import without_uvm
from tests.host.node import DRIVER, DRIVER_ROOT, GPUS, KERNEL, LIB, V100, case
from tests.host.test_owners import plan

TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"
LOADING = f"NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  {DRIVER}"
INIT_FAILED = f"NVRM: GPU {GPUS[0]}: RmInitAdapter failed! (0x62:0x0:1849)"
PROBES_FAILED = [f"nvidia: probe of {address} failed with error -1" for address in GPUS]


@pytest.fixture
def driven(bare):
    bare.gpus()
    bare.driver()
    return bare


@pytest.fixture
def unloaded(driven):
    driven.unload()
    driven.gpus(driver="")
    return driven


@pytest.fixture
def container(bare):
    """It sees its host's bus and module."""
    bare.gpus()
    bare.load()
    bare.remove("/usr/lib/modules", "/boot")
    bare.write("/run/systemd/container", "lxc\n")
    return bare


def test_a_container_that_was_given_no_gpu_gets_no_toolkit(container, capsys):
    container.remove("/dev")
    engines.docker(container)
    container.remove(engines.HOOK)
    assert {verdict.status for verdict in container.report().verdicts} == {"skip"}
    assert plan(container, capsys)["steps"] == []


@pytest.mark.parametrize(("path", "text"), [("/proc/1/environ", "A=b\0container=lxc\0"), ("/.dockerenv", "")])
def test_a_container_without_systemd_needs_no_module(container, path, text):
    container.libraries()
    container.remove("/run/systemd")
    assert "driver_files_missing" in container.noise()
    container.write(path, text)
    assert container.noise() == {}


def test_a_host_that_was_made_from_an_image_still_owns_its_driver(driven):
    driven.write("/.dockerenv")
    driven.remove("/run/systemd")
    assert driven.facts().owners.driver == ""


def test_a_container_without_the_uvm_device_is_sent_to_its_host(container, capsys):
    container.libraries()
    container.write("/usr/bin/nvidia-modprobe")
    without_uvm(container)
    assert container.noise() == {"device_nodes_missing": "warn"}
    assert "Have the host run" in plan(container, capsys, "device_nodes_missing")["refused"]


def test_one_missing_device_is_spoken_of_as_one(driven):
    driven.write("/usr/sbin/slurmd")
    with driven.at(f"/usr/lib/modules/{KERNEL}/modules.dep").open("a") as index:
        index.write("updates/dkms/nvidia-uvm.ko:\n")
    without_uvm(driven)
    assert "is missing, and a Slurm job cannot create it " in driven.report()["device_nodes_missing"].summary


def test_the_operators_vgpu_manager_needs_no_cuda(bare):
    bare.gpus()
    bare.load()
    bare.operator()
    bare.remove(f"{DRIVER_ROOT}{LIB}/libcuda.so.1")
    assert "driver_files_missing" in bare.noise()
    bare.write("/sys/module/nvidia_vgpu_vfio/initstate")
    assert bare.noise() == {}


@pytest.mark.parametrize("sign", ["/var/lib/containers/storage/storage.lock", "/run/user/1000/libpod/tmp/alive"])
def test_rhels_own_podman_needs_a_toolkit_only_once_it_is_used(driven, sign):
    driven.os("rocky", "9.5")
    driven.write("/usr/bin/podman")
    assert "toolkit_missing" not in driven.noise()
    driven.write(sign)
    assert driven.noise()["toolkit_missing"] == "warn"


def test_no_cgroups_is_right_for_a_podman_that_root_never_ran(node):
    engines.podman(node)
    engines.hook(node)
    node.write(TOOLKIT_CONFIG, "[nvidia-container-cli]\nno-cgroups = true\n")
    assert "toolkit_config_broken" not in node.noise()
    node.write("/var/lib/containers/storage/db.sql")
    assert node.noise()["toolkit_config_broken"] == "fail"


@pytest.mark.parametrize(("version", "status"), [("1.5.1", "pass"), ("1.17.8", "fail")])
def test_an_old_toolkit_has_only_the_hook(driven, version, status):
    engines.docker(driven)
    driven.package("nvidia-container-toolkit", f"{version}-1")
    assert driven.report()["toolkit_missing"].status == status


def test_a_link_that_a_copy_has_renewed_does_not_restart_docker(node):
    engines.docker(node)
    node.remove(engines.HOOK, "/etc/nvidia-container-runtime")
    node.write("/usr/bin/nvidia-container-toolkit", age=7200)
    node.link(engines.HOOK, "nvidia-container-toolkit")
    assert node.noise() == {}


def test_nerdctl_needs_no_handler(node):
    node.remove("/etc/cdi")
    node.containerd(case("containerd/runtime-wiped.toml"))
    node.write("/usr/local/bin/nerdctl")
    assert node.noise() == {}
    node.write("/usr/bin/kubelet")
    assert node.noise() == {"containerd_runtime_missing": "fail"}


def test_kubeadms_flags_name_the_runtime_if_the_unit_does_not(node):
    node.write("/usr/bin/dockerd")
    engines.service(node, "kubelet.service", "ExecStart=/usr/bin/kubelet")
    assert node.facts().containerd is not None
    flags = 'KUBELET_KUBEADM_ARGS="--v=2 --container-runtime-endpoint=unix:///run/cri-dockerd.sock"\n'
    node.write("/var/lib/kubelet/kubeadm-flags.env", flags)
    assert node.facts().containerd is None


def test_what_a_kubelet_left_behind_does_not_make_a_kubernetes_node(node):
    def installs_for_kubernetes():
        return not is_without_kubernetes(node.facts(), RepairOptions())

    engines.docker(node)
    node.write("/var/lib/kubelet/config.yaml")
    node.write("/var/lib/rancher/k3s/server/token")
    assert not installs_for_kubernetes()
    node.write("/proc/812/comm", "kubelet\n")  # in a container, as RKE starts it
    assert installs_for_kubernetes()


def test_docker_under_wsl_needs_the_toolkit_and_a_restart(bare):
    for path in ("/dev/dxg", "/usr/lib/wsl/lib/libcuda.so.1"):
        bare.write(path)
    assert bare.noise() == {}
    engines.docker(bare)
    bare.remove(engines.HOOK)
    assert bare.noise() == {"toolkit_missing": "fail", "docker_restart_pending": "fail"}


def test_docker_on_a_toolkit_that_the_operator_left(node, capsys):
    toolkit = "/usr/local/nvidia/toolkit"
    node.write(f"{toolkit}/nvidia-container-runtime")
    engines.docker(node, {"runtimes": {"nvidia": {"path": f"{toolkit}/nvidia-container-runtime"}}})
    assert node.noise() == {}
    settings = f'[nvidia-container-cli]\nroot = "{DRIVER_ROOT}"\n'
    node.write(f"{toolkit}/.config/nvidia-container-runtime/config.toml", settings)
    assert node.noise() == {"docker_config_broken": "fail"}
    assert "which the GPU Operator left over" in plan(node, capsys)["refused"]
    node.write(f"{toolkit}/.config/nvidia-container-runtime/config.toml", "[")
    assert node.noise() == {"docker_config_broken": "unknown"}


def test_crio_does_not_look_where_the_operator_put_its_hook(bare):
    bare.gpus()
    bare.load()
    bare.operator()
    engines.crio(bare, handler="")
    bare.write("/run/containers/oci/hooks.d/oci-nvidia-hook.json", "{}")
    assert "crio_runtime_missing" not in bare.noise()
    bare.remove("/var/log/pods")
    bare.validated("driver")
    bare.pod("nvidia-operator-validator", "toolkit-validation", "nvidia-smi: executable file not found in $PATH")
    assert "hooks_dir leaves out /run/containers/oci/hooks.d" in bare.report()["crio_runtime_missing"].summary


def test_k3s_under_the_operator_is_not_told_to_install_a_toolkit(bare):
    bare.gpus()
    bare.load()
    bare.operator()
    engines.without_containerd(bare)
    bare.rancher()
    bare.write("/var/lib/rancher/k3s/agent/etc/containerd/config.toml", case("containerd/runtime-wiped.toml"))
    assert "CONTAINERD_CONFIG" in bare.report()["containerd_runtime_missing"].fix


def test_a_stale_spec_says_what_is_wrong_with_it(node):
    node.driver("550.144.03")
    assert f"it is for driver {DRIVER}, not 550.144.03" in node.report()["cdi_stale"].summary


@pytest.mark.parametrize(
    ("config", "directory", "version", "warns"),
    [
        ("libc.conf", "/usr/local/lib", "535.104.05", True),
        ("zz.conf", "/usr/local/lib", "535.104.05", False),
        ("libc.conf", "/usr/local/lib", DRIVER, False),
        ("cuda.conf", "/usr/local/cuda/compat", "535.104.05", True),
        ("cuda.conf", "/usr/local/cuda/compat", "580.95.05", False),
        ("cuda.conf", "/usr/local/cuda/lib64/stubs", "", True),
    ],
)
def test_a_library_that_the_loader_finds_first(driven, capsys, config, directory, version, warns):
    driven.write("/etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n")
    driven.write("/etc/ld.so.conf.d/x86_64-linux-gnu.conf", f"{LIB}\n")
    driven.write(f"/etc/ld.so.conf.d/{config}", f"{directory}\n")
    name = f"libcuda.so.{version}".rstrip(".")
    driven.write(f"{directory}/{name}")
    driven.link(f"{directory}/libcuda.so.1", name)
    assert driven.noise() == ({"driver_version_mismatch": "warn"} if warns else {})
    assert plan(driven, capsys, "driver_version_mismatch")["steps"] == []


def test_vfio_is_named_only_if_a_pod_waits_for_its_gpus(unloaded, capsys):
    unloaded.gpus(driver="vfio-pci")
    unloaded.write("/var/lib/kubelet/device-plugins/kubelet.sock", age=7200)
    assert unloaded.noise() == {}
    unloaded.pod("nvidia-device-plugin", "nvidia-device-plugin-ctr", "Failed to initialize NVML: Driver Not Loaded")
    assert "vfio-pci holds every GPU" in unloaded.report()["nouveau_bound"].summary
    assert plan(unloaded, capsys, "nouveau_bound")["steps"] == []


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        (["failed to validate module [nvidia] BTF: -22"], "BTF: -22"),
        (["traps: Missing ENDBR: _nv011430rm+0x0/0x10 [nvidia]"], "ibt=off"),
        (["nvidia: `no' invalid for parameter `NVreg_EnableGpuFirmware'"], "Correct that option"),
        ([f"NVRM: BAR1 is 0M @ 0x0 (PCI:{address})" for address in GPUS], "Above 4G Decoding"),
        ([f"nvidia {GPUS[0]}: Unable to change power state from D3cold to D0", *PROBES_FAILED], "D3cold"),
    ],
)
def test_a_load_that_failed_is_explained_and_not_repeated(unloaded, capsys, lines, named):
    unloaded.log(*lines)
    verdict = unloaded.report()["driver_not_loaded"]
    assert named in verdict.summary + verdict.fix
    assert plan(unloaded, capsys)["steps"] == []


def test_a_gpu_that_was_off_the_bus_at_the_load_gets_its_reboot(unloaded, capsys):
    unloaded.log(f"NVRM: GPU {GPUS[0]}: GPU has fallen off the bus.", *PROBES_FAILED)
    assert "has fallen off the bus" in unloaded.report()["driver_not_loaded"].summary
    assert plan(unloaded, capsys)["disruption"] == "reboot"


def test_every_need_of_a_gpu_is_named_and_modprobe_is_not_advised(unloaded):
    unloaded.driver("590.48.01")
    unloaded.unload()
    unloaded.gpus(V100, driver="")
    verdict = unloaded.report()["driver_not_loaded"]
    assert verdict.summary.endswith("needs the proprietary module of branch 580 or older")
    assert "modprobe" not in verdict.fix


def test_a_failed_start_is_outdated_by_a_later_load(driven):
    driven.log(LOADING, INIT_FAILED, INIT_FAILED)
    assert driven.noise() == {"gpu_missing": "fail"}
    driven.log(LOADING, INIT_FAILED, INIT_FAILED, LOADING)
    assert driven.noise() == {}


def test_no_reboot_for_an_early_open_module_on_a_desktop_gpu(driven, capsys):
    refusal = "NVRM: 'OpenRmEnableUnsupportedGpus' kernel module parameter described in the README."
    driven.log(*[refusal, INIT_FAILED] * 2)
    assert "A reboot would change nothing" in plan(driven, capsys)["refused"]


@pytest.mark.parametrize(
    "line",
    [
        'Makefile:976: *** "Cannot generate ORC metadata, please install libelf-dev".  Stop.',
        "scripts/basic/fixdep: /lib/libc.so.6: version `GLIBC_2.34' not found (required by fixdep)",
        "objtool: error while loading shared libraries: libelf.so.1: cannot open shared object file",
    ],
)
def test_the_decisive_line_of_a_build_is_quoted_and_not_makes_last_word(unloaded, line):
    unloaded.remove(f"/usr/lib/modules/{KERNEL}/updates")
    log = f"DKMS make.log for nvidia-{DRIVER} for kernel {KERNEL} (x86_64)\n{line}\nmake: *** [modules] Error 2\n"
    unloaded.write(f"/var/lib/dkms/nvidia/{DRIVER}/build/make.log", log)
    assert line in unloaded.report()["driver_not_loaded"].summary


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("E: The repository 'https://mirror.example/cuda InRelease' is not signed.", "GPG key"),
        ("Error: Unable to find a match: elfutils-libelf-devel.x86_64", "entitlement"),
    ],
)
def test_a_driver_pod_that_cannot_get_its_packages(bare, line, named):
    bare.gpus(driver="")
    bare.validated()
    bare.pod("nvidia-driver-daemonset", "nvidia-driver-ctr", line, restarts=5)
    verdict = bare.report()["operator_stuck"]
    assert named in verdict.summary + verdict.fix
