"""Where the GPU Operator is stuck, whether the device plugin has registered, and the pod logs that say why."""

import json

import pytest

from exporter.host import pod_logs
from remediator.plan import planner
from remediator.plan.case import RepairOptions, Survey
from tests.host.node import DRIVER_ROOT

DRIVER_POD = ("nvidia-driver-daemonset", "nvidia-driver-ctr")
MANAGER = ("nvidia-driver-daemonset", "k8s-driver-manager")
TOOLKIT_POD = ("nvidia-container-toolkit-daemonset", "nvidia-container-toolkit-ctr")
PLUGIN_POD = ("nvidia-device-plugin-daemonset", "nvidia-device-plugin")
VALIDATOR = "nvidia-operator-validator"
PLUGINS = "/var/lib/kubelet/device-plugins"
CLEANUP = ("Stopping NVIDIA persistence daemon...", "Unmounting NVIDIA driver rootfs...")
NO_HEADERS = "Could not resolve Linux kernel version"
NO_SMI = 'level=error msg="error validating toolkit installation: exec: \\"nvidia-smi\\": executable file not found"'
IN_USE = "Could not unload NVIDIA driver kernel modules, driver is in use"
STUCK, UNREGISTERED = "operator_stuck", "device_plugin_unregistered"


@pytest.fixture
def managed(bare):
    bare.gpus()
    bare.load()
    bare.operator()
    return bare


@pytest.fixture
def driverless(managed):
    """A node on which the Operator's driver pod has yet to write a log."""
    managed.unload()
    managed.remove("/var/log/pods", DRIVER_ROOT)
    managed.validated(age=200)
    managed.pod(VALIDATOR, "driver-validation", "failed to validate the driver, retrying after 5 seconds", age=2)
    return managed


@pytest.fixture
def unregistered(node):
    node.device_plugin()
    node.remove(f"{PLUGINS}/nvidia-gpu.sock")
    return node


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (NO_HEADERS, "no headers for the running kernel"),
        ("E: Unable to locate package linux-headers-6.8.0-50-generic", "no headers"),
        ("Err:1 Temporary failure resolving 'mirror.example'", "cannot reach its package repositories"),
        ("modprobe: ERROR: could not insert 'nvidia': Key was rejected by service", "Secure Boot"),
        ("modprobe: ERROR: could not insert 'nvidia': No such device", "the kernel refuses the module"),
        ("nvidia/nv-mmap.c:315:5: error: conflicting types for 'nv_encode_caching'", "does not build"),
        (IN_USE, "still in use"),
    ],
)
def test_a_failed_driver_pod_is_explained(driverless, line, reason):
    driverless.pod(*DRIVER_POD, "Starting installation", line, *CLEANUP, age=20)
    assert driverless.noise() == {STUCK: "fail", "driver_not_loaded": "fail"}
    report = driverless.report()
    assert all(text in report[STUCK].summary for text in ("driver validation", reason, line))
    assert "kubectl logs -n gpu-operator nvidia-driver-daemonset-x7k2p -c nvidia-driver-ctr" in report[STUCK].fix
    assert reason in report["driver_not_loaded"].fix


def test_a_crash_loop_shows_in_the_previous_run_but_an_earlier_boot_does_not_count(driverless):
    previous = driverless.pod(*DRIVER_POD, "ERROR: something new went wrong", *CLEANUP, age=100, restarts=1)
    driverless.pod(*DRIVER_POD, "Compiling NVIDIA driver kernel modules...", age=5, restarts=2)
    assert "ERROR: something new went wrong" in driverless.report()[STUCK].summary
    driverless.age(previous, 90000)
    assert driverless.report()[STUCK].status == "unknown"


@pytest.mark.parametrize(
    ("container", "lines"),
    [
        (DRIVER_POD, ["WARNING: Unable to determine the default X library path", "Compiling kernel modules..."]),
        (MANAGER, [IN_USE, "Draining node gpu-1...", "error when evicting pods: Cannot evict pod"]),
    ],
)
def test_an_install_or_upgrade_is_no_fault_until_it_takes_too_long(driverless, container, lines):
    log = driverless.pod(*container, *lines, age=30)
    assert driverless.noise() == {STUCK: "unknown", "driver_not_loaded": "unknown"}
    driverless.validated(age=4000)
    driverless.age(log, 30 if container == MANAGER else 4000)
    assert driverless.noise() == {STUCK: "fail", "driver_not_loaded": "fail"}


def test_an_error_that_the_driver_pod_got_over_is_no_fault_after_many_reboots_either(driverless):
    lines = [
        "Err:1 Temporary failure resolving 'mirror.example'",
        *["Get:2 linux-headers"] * 9,
        "Unable to sign",
        "CC nv.o",
    ]
    driverless.pod(*DRIVER_POD, *CLEANUP, *lines, age=5, restarts=7)
    assert driverless.noise() == {STUCK: "unknown", "driver_not_loaded": "unknown"}


def test_a_working_driver_pod_whose_log_was_rotated_is_no_fault(managed):
    managed.pod(*DRIVER_POD, "nvidia-persistenced: failed to do something", age=5, restarts=7)
    assert managed.noise() == {}


def test_a_driver_image_that_never_starts_is_stuck_in_the_end(driverless):
    driverless.pod(*MANAGER, "Rescheduling all GPU clients", age=4000)
    driverless.validated(age=4000)
    verdict = driverless.report()[STUCK]
    assert verdict.summary == "the GPU Operator is stuck at its driver validation"
    assert "kubectl describe pod" in verdict.fix


@pytest.mark.parametrize(
    ("passed", "container", "line", "expected"),
    [
        (["driver"], (VALIDATOR, "toolkit-validation"), NO_SMI, "toolkit validation: containers do not get"),
        (["driver"], TOOLKIT_POD, "unable to signal containerd: unable to dial", "cannot reach the container runtime"),
        (
            ["driver", "toolkit"],
            ("nvidia-cuda-validator", "cuda-validation"),
            "Failed to allocate device vector A (error code system not yet initialized)!",
            "CUDA validation: the NVLink fabric is not up",
        ),
        (["driver", "toolkit", "cuda"], PLUGIN_POD, "No devices found.", "plugin validation: it finds no GPU"),
    ],
)
def test_a_later_stage_is_stuck_once_retries_have_not_helped(managed, passed, container, line, expected):
    managed.pod(VALIDATOR, "driver-validation", age=100)
    managed.pod(*container, line, age=10)
    managed.validated(*passed, age=60)
    assert managed.noise() == {STUCK: "unknown"}
    managed.validated(*passed, age=600)
    assert managed.noise() == {STUCK: "fail"}
    assert expected in managed.report()[STUCK].summary


def test_an_operator_without_a_device_plugin_is_ready(managed):
    managed.validated("driver", "toolkit", "cuda")
    assert managed.report()[STUCK].status == "pass"


@pytest.mark.parametrize(
    "kubelet", ["/var/lib/kubelet", "/var/snap/microk8s/common/var/lib/kubelet", "/var/lib/rancher/k3s/agent/kubelet"]
)
def test_a_registered_plugin_passes(node, kubelet):
    node.device_plugin(kubelet)
    devices = {"nvidia.com/gpu": ["GPU-0", "GPU-1"], "rdma/hca": ["0"]}
    checkpoint = f"{kubelet}/device-plugins/kubelet_internal_checkpoint"
    node.write(checkpoint, json.dumps({"Data": {"PodDeviceEntries": None, "RegisteredDevices": devices}}))
    assert node.report()[UNREGISTERED].summary.endswith("counts 2 devices")
    node.write(checkpoint, '{"Data": [')
    assert node.report()[UNREGISTERED].status == "pass"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["Failed to initialize NVML: could not load NVML library."], "no NVML library"),
        (["E0105 10:00:00.1 1 factory.go:112] Incompatible strategy detected auto", "No devices found."], "no NVML"),
        (["Failed to initialize NVML: Unknown Error"], "may not open the GPUs"),
        (["nvml init failed: Driver/library version mismatch"], "libraries differ"),
        (["invalid MIG configuration: device 0 has no MIG devices configured"], "MIG layout"),
        (["Could not register device plugin: context deadline exceeded"], "cannot reach the kubelet"),
        (["failed to create FS watcher: too many open files"], "inotify"),
        (["No devices found. Waiting indefinitely."], "finds no GPU"),
        (["panic: something new"], 'logged "panic: something new"'),
        ([], "has not registered"),
    ],
)
def test_an_unregistered_plugin_is_explained(unregistered, lines, expected):
    unregistered.pod(*PLUGIN_POD, *lines)
    assert unregistered.noise() == {UNREGISTERED: "fail"}
    assert expected in unregistered.report()[UNREGISTERED].summary


@pytest.mark.parametrize(
    ("change", "status"),
    [
        (lambda n: n.remove("/var/log/pods"), "skip"),
        (lambda n: n.write("/var/lib/kubelet/plugins_registry/gpu.nvidia.com-reg.sock"), "skip"),
        (lambda n: n.pod(*PLUGIN_POD, 'Received signal "terminated", shutting down.'), "skip"),
        (lambda n: n.pod(*PLUGIN_POD, "Starting Plugins.", age=3), "unknown"),
        (lambda n: n.age(f"{PLUGINS}/kubelet.sock", 3), "unknown"),
    ],
    ids=["no plugin", "DRA", "paused", "starting", "new kubelet"],
)
def test_a_missing_socket_can_be_harmless(unregistered, change, status):
    change(unregistered)
    assert unregistered.report()[UNREGISTERED].status == status


def test_the_advice_for_a_plugin_without_nvml_goes_by_the_default_runtime(unregistered):
    unregistered.pod(*PLUGIN_POD, "Incompatible strategy detected auto")
    assert "is the default now" in unregistered.report()[UNREGISTERED].fix
    config = unregistered.at("/etc/containerd/config.toml").read_text()
    unregistered.containerd(config.replace('default_runtime_name = "nvidia"', 'default_runtime_name = "runc"'))
    verdict = unregistered.report()[UNREGISTERED]
    assert "the default runtime, runc" in verdict.summary
    assert "runtimeClassName: nvidia" in verdict.fix


def test_a_socket_that_a_killed_plugin_left_is_no_registration(node):
    node.device_plugin()
    node.pod(*PLUGIN_POD, "Registered device plugin", "health check: failed to initialize NVML: Unknown Error", age=20)
    assert node.noise() == {}
    node.pod(*PLUGIN_POD, "Failed to initialize NVML: Unknown Error", age=10, restarts=1)
    assert node.noise() == {UNREGISTERED: "fail"}


def test_gpus_that_the_plugin_has_marked_unhealthy(node):
    node.device_plugin()
    node.pod(*PLUGIN_POD, "Registered device plugin", "'nvidia.com/gpu' device marked unhealthy: GPU-0")
    assert node.noise() == {UNREGISTERED: "fail"}
    node.log("NVRM: Xid (PCI:0000:3b:00): 119, Timeout waiting for RPC from GSP!")
    assert node.noise() == {UNREGISTERED: "warn", "gpu_needs_reset": "fail"}
    node.write(f"{PLUGINS}/kubelet_internal_checkpoint", '{"Data": {"RegisteredDevices": {"nvidia.com/gpu": []}}}')
    assert node.noise()[UNREGISTERED] == "fail"


def test_no_repair_waits_for_a_plugin_that_may_be_paused(node):
    node.device_plugin()
    node.remove("/dev/char/195:255")
    plan = planner.repair(node.facts(), Survey, RepairOptions())
    assert plan.steps
    assert UNREGISTERED not in plan.proves


DOCKER = json.dumps({"log": "No devices found.\n", "stream": "stderr", "time": "2026-01-05T10:00:00Z"})
CRI = "2026-01-05T10:00:00.1+01:00"


@pytest.mark.parametrize(
    "content",
    [
        f"{DOCKER}\n",
        f"\ufeff{CRI} stderr F \x1b[31mNo devices found.\x1b[0m\r\n\r\n",
        f"{CRI} stderr P No dev\n{CRI} stdout F other\n{CRI} stderr F ices found.\n{CRI[:9]}",
        f"{CRI} stderr F Unknown Error, long ago\n" * 9000 + f"{CRI} stderr F No devices found.\n",
    ],
    ids=["Docker", "BOM and colour", "split line", "long"],
)
def test_the_formats_of_a_log(unregistered, content):
    unregistered.write(unregistered.pod(*PLUGIN_POD), content)
    assert 'logged "No devices found."' in unregistered.report()[UNREGISTERED].summary


def test_a_huge_or_damaged_log_costs_only_its_own_check(managed):
    log = managed.pod(*DRIVER_POD)
    with managed.at(log).open("wb") as file:
        file.seek(1 << 34)
        file.write(f"\n{CRI} stdout F Done, now waiting for signal\n".encode())
    assert managed.noise() == {}
    managed.write(log, bytes(range(256)) * 8)
    assert managed.noise() == {STUCK: "unknown"}


@pytest.mark.parametrize(
    "text",
    [
        "https://deploy:hunter2@mirror.example/ubuntu",
        "https://deploy:hun/ter@hunter2@mirror.example/ubuntu",
        "https://mirror.example/hunter2/Release?sig=hunter2",
        "proxy deploy:hunter2@proxy.example:3128",
        "HTTPS_PROXY=hunter2",
        'NGC_KEY="one hunter2"',
        "password is hunter2",
        '{"token": "hunter2"}',
        '{"auth": "hunter2"}',
        "Authorization: Bearer hunter2",
        "curl -u deploy:hunter2",
        "login -p hunter2",
        "api key hunter2",
        "nvapi-hunter2",
        "aGVsbG8hunter2V29ybGQ+/w==",
        "0123456789abcdef0123hunter2",
    ],
)
def test_a_secret_in_a_log_reaches_no_fact(driverless, text):
    lines = (f"+ export failed {text}", f"{NO_HEADERS} {text}", f"unrelated {text}")
    driverless.pod(*DRIVER_POD, *lines, age=20)
    report = driverless.report()
    assert NO_HEADERS in report[STUCK].summary
    assert "hunter2" not in repr(report)


def test_masking_keeps_what_a_person_needs():
    line = "E: Unable to locate package linux-headers-6.8.0-1012-aws for 0000:3b:00.0 in /run/k3s/containerd.sock"
    assert pod_logs.masked(line) == line
