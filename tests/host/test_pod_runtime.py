"""Which containerd runs the pods, whether it runs at all, and what it says when it is asked."""

import json
from dataclasses import replace

import pytest

from exporter.checks.report import evaluate
from exporter.host import cri
from exporter.host.facts import Owners
from exporter.host.gather import Settings, gather
from exporter.host.root import Root
from exporter.host.system import OPERATOR
from tests.host import cri_server
from tests.host.faults.containerd import enable
from tests.host.node import case

DOWN, MISSING, PENDING = "containerd_down", "containerd_runtime_missing", "containerd_restart_pending"
CONFIG, SOCKET = "/etc/containerd/config.toml", "/run/containerd/containerd.sock"
WHOLE, WIPED = case("containerd/v2-ok.toml"), case("containerd/runtime-wiped.toml")
CRI_OFF = 'disabled_plugins = ["cri"]\n'
TOOLKIT = "/usr/local/nvidia/toolkit"


def kubelet(node, flags=""):
    """Add a kubelet as kubeadm sets it up."""
    enable(node, "kubelet.service", "/usr/bin/kubelet")
    node.write(
        "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
        '[Service]\nEnvironment="CONFIG=--config=/var/lib/kubelet/config.yaml"\n'
        "EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\nExecStart=\nExecStart=/usr/bin/kubelet $CONFIG $ARGS\n",
    )
    node.write("/var/lib/kubelet/kubeadm-flags.env", f'ARGS="{flags}"\n')
    node.write("/var/lib/kubelet/config.yaml", "kind: KubeletConfiguration\n")


def answering(node, *arguments, **options):
    return cri_server.serving(node.at(SOCKET), cri_server.containerd(*arguments, **options))


def failures(report):
    return {verdict.name: verdict.summary for verdict in report.failures if verdict.name.startswith("containerd")}


def owned(node, owner=OPERATOR):
    return evaluate(replace(node.facts(), owners=Owners("", owner)))


def test_a_kubelet_needs_containerd_and_its_cri_plugin(node):
    node.containerd(CRI_OFF)
    node.stop("containerd.service")
    assert failures(node.report()) == {}
    kubelet(node)
    assert "disabled_plugins" in failures(node.report())[DOWN]
    node.write(CONFIG, WHOLE)
    assert failures(node.report()) == {DOWN: "containerd.service is not running"}
    node.write(CONFIG, "[")
    assert "is not valid TOML" in failures(node.report())[DOWN]


def test_the_containerd_under_docker_is_judged_only_for_a_kubelet_in_use(node):
    node.write("/usr/bin/dockerd")
    node.containerd(CRI_OFF)
    node.write("/var/lib/kubelet/config.yaml")
    assert node.facts().containerd is None
    node.write(CONFIG, WHOLE)
    node.stop("containerd.service")
    assert node.facts().containerd is None
    kubelet(node)
    assert list(failures(node.report())) == [DOWN]
    node.remove("/var/lib/kubelet")  # installed, and never joined
    assert node.facts().containerd is None


@pytest.mark.parametrize(
    ("flags", "config", "socket"),
    [
        ("", "", SOCKET),
        ("--container-runtime-endpoint=unix:///var/run/crio/crio.sock", "", None),
        ("--container-runtime-endpoint unix:///var/run/cri-dockerd.sock", "", None),
        ("--network-plugin=cni", "", None),
        ("", "containerRuntimeEndpoint: unix:///run/crio/crio.sock\n", None),
        ("", json.dumps({"containerRuntimeEndpoint": "unix:///data/containerd.sock"}), "/data/containerd.sock"),
        (f"--container-runtime-endpoint={SOCKET}", "containerRuntimeEndpoint: unix:///run/crio/crio.sock\n", SOCKET),
    ],
)
def test_the_kubelets_endpoint_decides(node, flags, config, socket):
    kubelet(node, flags)
    node.write("/var/lib/kubelet/config.yaml", config)
    found = node.facts().containerd
    assert (found and found.socket) == socket


@pytest.mark.parametrize(
    ("unit", "flags", "files"),
    [
        ("k3s.service", "\\\n\t'--data-dir' \\\n\t'/data/k3s' \\\n", {}),
        ("k3s-gpu.service", "-d /data/k3s", {"config.yaml": "data-dir: /elsewhere\n"}),
        ("edge.service", "", {"config.yaml": '\ufefftoken: secret\r\ndata-dir: "/data/k3s/"  # a big disk\r\n'}),
        ("k3s.service", "", {"config.yaml": "data-dir: /a\n", "config.yaml.d/50.yaml": '{"data-dir": "/data/k3s"}'}),
        ("k3s.service", "--config=/etc/rancher/k3s/own.yaml", {"own.yaml": "data-dir: /data/k3s\n"}),
        ("k3s.service", "\nEnvironmentFile=-/etc/rancher/k3s/env", {"env": "K3S_DATA_DIR='/data/k3s'\n"}),
    ],
)
def test_k3s_wherever_its_data_lies(node, unit, flags, files):
    node.write("/usr/local/bin/k3s")
    enable(node, unit, f"/usr/local/bin/k3s server {flags}")
    node.start(unit)
    for name, text in files.items():
        node.write(f"/etc/rancher/k3s/{name}", text)
    node.write("/data/k3s/agent/etc/containerd/config.toml", WIPED)
    found = node.facts().containerd
    assert (found.service.unit, found.config_path) == (unit, "/data/k3s/agent/etc/containerd/config.toml")
    assert list(failures(node.report())) == [MISSING]


@pytest.mark.parametrize(
    ("unit", "config", "runc"),
    [
        ("k3s.service", "/data/k3s/agent/etc/containerd/config.toml", "/data/k3s/data/current/bin/runc"),
        (
            "snap.microk8s.daemon-containerd.service",
            "/var/snap/microk8s/current/args/containerd.toml",
            "/snap/microk8s/current/bin/runc",
        ),
    ],
)
def test_a_distributions_own_runc_and_its_use_of_cdi_count(node, unit, config, runc):
    node.remove("/usr/bin/containerd", "/etc/containerd", "/dev/char")
    node.stop("containerd.service")
    node.start(unit)
    if unit == "k3s.service":
        node.write("/opt/bin/k3s")
        node.write("/etc/rancher/k3s/config.yaml", "data-dir: /data/k3s\n")
    node.write(config, case("containerd/k3s-v3-ok.toml"))
    node.write("/usr/lib/systemd/libsystemd-shared-255.so")
    node.write(runc, "dep\tgithub.com/cyphar/filepath-securejoin\tv0.4.1\th1:")
    assert node.noise() == {}
    node.write("/etc/cdi/nvidia.yaml", case("cdi/stale-driver.yaml"))
    assert node.noise() == {"cdi_stale": "fail"}


def test_a_damaged_k3s_config_is_never_quoted(node):
    node.write("/etc/rancher/k3s/config.yaml", "data-dir: [\ntoken: secret\n")
    assert node.facts().containerd.reason == "/etc/rancher/k3s/config.yaml is not valid YAML"


def test_k3s_on_docker_leaves_its_old_config_unused(node):
    node.write(f"{node.rancher()}/config.toml", WIPED)
    node.write("/etc/rancher/k3s/config.yaml", "docker: true\n")
    assert node.facts().containerd is None


@pytest.mark.parametrize(
    ("name", "unit", "path"),
    [
        ("microk8s", "snap.microk8s.daemon-containerd.service", "/var/snap/microk8s/current/args/containerd.toml"),
        ("k0s", "k0sworker.service", "/etc/k0s/containerd.toml"),
    ],
)
def test_a_distributions_own_containerd_beside_dockers(node, name, unit, path):
    node.write("/usr/bin/dockerd")
    node.containerd(WIPED)
    node.write("/var/lib/kubelet/config.yaml")
    node.write(path, WHOLE)
    assert node.facts().containerd is None
    node.start(unit)
    assert (node.facts().containerd.distribution, failures(node.report())) == (name, {})
    node.write(path, WIPED)
    assert list(failures(node.report())) == [MISSING]
    assert CONFIG not in node.report()[MISSING].fix


def test_the_answer_outranks_the_files(node):
    node.start("containerd.service", ago=-60)  # so no file has changed since
    with answering(node, {"runc": ""}):
        assert "although it started on a config that should give it one" in failures(node.report())[MISSING]
    node.write(CONFIG, WIPED)
    with answering(node):
        report = node.report()
    assert (failures(report), report[DOWN].status) == ({}, "pass")
    assert cri_server.PASSWORD not in repr(report)


def test_the_files_say_what_the_next_restart_will_do(node):
    with answering(node, {"runc": ""}):
        assert failures(node.report()).keys() == {MISSING, PENDING}
    node.write(CONFIG, WIPED)
    with answering(node):
        assert failures(node.report()) == {MISSING: "from its next restart on, containerd has no nvidia handler"}


def test_a_change_that_the_running_containerd_already_has_needs_no_restart(node):
    node.age(CONFIG, 5)
    assert list(failures(node.report())) == [PENDING]
    with answering(node, default="nvidia"):
        assert failures(node.report()) == {}


def test_the_serving_process_sees_cri_die_and_containerd_stop(node):
    root, settings = Root(node.path), Settings(node.path)
    enable(node)

    def one_pass():
        return failures(evaluate(gather(root, settings, None)))

    with answering(node, default="nvidia"):
        assert one_pass() == {}
    node.start("containerd.service", ago=0)
    with cri_server.serving(node.at(SOCKET), {}):
        assert one_pass() == {DOWN: "containerd runs, but its CRI plugin is dead, so no pod can start"}
    node.stop("containerd.service")
    assert one_pass() == {DOWN: "containerd.service is not running"}


def test_a_live_containerd_that_cannot_be_asked_is_not_called_healthy(node, monkeypatch):
    monkeypatch.setattr(cri, "is_live", lambda root: True)
    assert node.noise() == {DOWN: "unknown", MISSING: "unknown"}


def test_an_operator_node_needs_the_handler_once_its_toolkit_runs(node):
    node.containerd(WIPED)
    assert failures(owned(node)) == {}
    node.write("/run/nvidia/toolkit/toolkit.pid", "4000\n")
    assert list(failures(owned(node))) == [MISSING]


def test_an_immutable_systems_files_are_not_judged_but_its_answer_is(node):
    kubelet(node)
    node.containerd(CRI_OFF)
    assert failures(owned(node, "Talos")) == {}
    with answering(node, {"runc": "", "nvidia": "shimpei"}):
        assert owned(node, "Talos")[MISSING].status == "pass"
    with answering(node, ready=False):
        assert list(failures(owned(node, "Talos"))) == [DOWN]


def leave_the_operators_toolkit(node, driver_root="/run/nvidia/driver"):
    rendered = case("containerd/k3s-v3-ok.toml").replace("/usr/bin", TOOLKIT)
    node.write(f"{node.rancher()}/config.toml", rendered, age=3590)
    node.write(f"{TOOLKIT}/nvidia-container-runtime")
    settings = f'[nvidia-container-cli]\nroot = "{driver_root}"\n'
    node.write(f"{TOOLKIT}/.config/nvidia-container-runtime/config.toml", settings)


def test_a_toolkit_that_the_operator_left_behind(node):
    leave_the_operators_toolkit(node)
    assert f"left over in {TOOLKIT}" in failures(owned(node, ""))[MISSING]
    assert failures(owned(node)) == {}
    leave_the_operators_toolkit(node, "/")
    assert failures(owned(node, "")) == {}
