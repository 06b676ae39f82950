"""CDI specs: which one is in force, and how it goes stale."""

from dataclasses import replace

import pytest

from exporter.checks.report import evaluate
from exporter.host.facts import GpuState
from tests.host.node import GPUS, case
from tests.host.toolkit_nodes import refresh_service

SPEC = "/etc/cdi/nvidia.yaml"


@pytest.fixture
def node(node):
    for path in case("cdi/host-files.txt").split():
        node.write(path)
    return node


@pytest.mark.parametrize(
    ("name", "status", "missing"),
    [
        ("fresh", "pass", 0),
        ("stale-driver", "fail", 2),
        ("stale-side-library", "fail", 1),
        ("missing-socket", "fail", 1),
        ("wrong-uvm-major", "fail", 0),
    ],
)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_cases(node, name, status, missing, saved):
    node.write(SPEC, saved(case(f"cdi/{name}.yaml")))
    report = node.report()
    assert (report["cdi_stale"].status, len(report.facts.cdi.specs[0].missing_paths)) == (status, missing)


def test_evidence_and_fixes(node):
    node.write(SPEC, case("cdi/wrong-uvm-major.yaml"))
    assert node.report()["cdi_stale"].evidence == ("it makes /dev/nvidia-uvm device 510:0; the kernel says 509:0",)
    node.write(SPEC, case("cdi/missing-socket.yaml"))
    assert node.report()["cdi_stale"].fix == "systemctl start nvidia-persistenced"
    node.write(SPEC, case("cdi/stale-driver.yaml"))
    in_the_start_error = case("cdi/start-error.txt").split("open ")[1].split(":")[0]
    assert f"{in_the_start_error} is not there" in node.report()["cdi_stale"].evidence


def test_a_spec_in_run_outranks_one_in_etc(node):
    fresh, stale = case("cdi/shadowed/etc/cdi/nvidia.yaml"), case("cdi/shadowed/var/run/cdi/nvidia.yaml")
    node.write(SPEC, fresh)
    node.write("/run/cdi/nvidia.yaml", stale)
    assert node.report()["cdi_stale"].fix == "nvidia-ctk cdi generate --output=/var/run/cdi/nvidia.yaml"
    refresh_service(node)
    assert node.report()["cdi_stale"].fix == "systemctl restart nvidia-cdi-refresh.service"
    node.write(SPEC, stale)
    node.write("/run/cdi/nvidia.yaml", fresh)
    assert node.noise() == {}


def test_two_specs_in_one_directory_conflict(node):
    for name in ("nvidia.yaml", "nvidia.json"):
        node.write(f"/etc/cdi/{name}", case(f"cdi/conflict/etc/cdi/{name}"))
    assert "neither is used" in node.report()["cdi_stale"].summary
    node.remove(SPEC)
    assert node.noise() == {}


def test_a_hook_tells_the_driver_and_must_exist(node):
    hook = "  hooks:\n    - path: /usr/bin/nvidia-cdi-hook\n      args: [hook, --host-driver-version=550.163.01]\n"
    node.write(SPEC, case("cdi/fresh.yaml") + hook)
    assert node.report()["cdi_stale"].evidence == (
        "it is for driver 550.163.01, not 550.127.08",
        "/usr/bin/nvidia-cdi-hook is not there",
    )


def test_a_replaced_gpu(node):
    states = tuple(GpuState(address, f"GPU-{number}") for number, address in enumerate(GPUS))
    assert "is not in this node" in evaluate(replace(node.facts(), gpu_states=states))["cdi_stale"].evidence[0]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "kind: nvidia.com/gpu\ndevices: [",
        "kind: nvidia.com/gpu\ndevices: [1]",
        "kind: nvidia.com/gpu\ndevices: []",
        "kind: nvidia.com/gpu\ndevices: [{name: a, containerEdits: {deviceNodes: [{path: /a, major: secret}]}}]",
        "kind: nvidia.com/gpu\ndevices: [{name: a, containerEdits: {deviceNodes: [{path: /a, major: .inf}]}}]",
        '{"a":' * 5000,
        b"\xff\x00",
    ],
    ids=range(8),
)
def test_a_spec_that_no_runtime_can_parse(node, text):
    node.write(SPEC, text)
    verdict = node.report()["cdi_stale"]
    assert verdict.summary == f"{SPEC} cannot be parsed"
    assert "secret" not in repr(verdict)


def test_specs_of_others_are_left_alone(node):
    node.write("/etc/cdi/vendor.yaml", "[")
    node.write("/etc/cdi/nvidia.yaml.bak", case("cdi/stale-driver.yaml"))
    plugins = case("cdi/stale-driver.yaml").replace("nvidia.com/gpu", "k8s.device-plugin.nvidia.com/gpu")
    node.write("/run/cdi/k8s.device-plugin.nvidia.com-gpu.yaml", plugins)
    assert node.noise() == {}


def test_under_jit_cdi_it_only_warns(node):
    node.write(SPEC, case("cdi/stale-driver.yaml"))
    node.toolkit("1.18.1")
    assert node.noise() == {"cdi_stale": "warn"}
    node.write("/etc/nvidia-container-runtime/config.toml", '[nvidia-container-runtime]\nmode = "cdi"\n')
    assert node.noise() == {"cdi_stale": "fail"}
    node.remove("/etc/nvidia-container-runtime")
    node.containerd(case("containerd/runtime-wiped.toml"), "2.1.4")  # it reads the spec by itself
    assert node.noise() == {"cdi_stale": "fail"}
