"""The whole path, the same for every vendor: PCI tree, plan, probe, label, and a plugin that the API server places."""

import shutil

import pytest

from exporter.host import vendors
from exporter.host.vendors import Archive, DevicePlugin, ListCommand, Stack, Vendor
from remediator.plan.provision import labels
from tests.chart.helm import CHART
from tests.lab.process import wait_for
from tests.vendors import machines
from tools.vendors import vendor_table

pytestmark = pytest.mark.lab

IMAGES = {
    "nvidia": "nvidia/k8s-device-plugin:v0.20.0",
    "amd": "rocm/k8s-device-plugin:1.31.0.9",
    "intel": "intel/intel-gpu-plugin:0.36.0",
}


def archive(*packages):
    return Archive("acme", "https://gpu.example", "/apt", "{codename} main", "https://gpu.example/key.asc", packages)


ACME = Vendor(
    "acme",
    "Acme",
    0x1ACE,
    {0x0100: "Anvil-100"},
    stacks=(Stack("anvil", "anvil", {0x0100}, {"ubuntu-24.04": "noble"}, archive("anvil-smi"), archive("anvil-dkms")),),
    probes=(ListCommand(("anvil-smi", "list"), r"^anvil \d"),),
    plugin=DevicePlugin("gpu.example/plugin:1.0"),
    resources=("gpu.example/anvil",),
)
ANVILS = machines.Server(
    "acme", 0x1ACE, 0x0100, 0x120000, "Anvil-100", "anvil", "anvil-smi", "anvil-smi list", "anvil {0}\n"
)


@pytest.mark.parametrize("server", machines.SERVERS, ids=machines.name)
def test_from_the_bus_to_a_plugin(server, tmp_path, control_plane):
    node_labels = provision(tmp_path, server)
    pod = plugin_pod(control_plane, CHART, server, node_labels)
    assert pod["containers"][0]["image"].endswith(IMAGES[server.vendor])
    assert pod.get("runtimeClassName") == {"nvidia": "nvidia"}.get(server.vendor)


def test_a_fourth_vendor_is_one_more_row(tmp_path, control_plane, monkeypatch):
    monkeypatch.setattr(vendors, "VENDORS", (*vendors.VENDORS, ACME))
    chart = shutil.copytree(CHART, tmp_path / CHART.name)
    for path, text in vendor_table().items():  # as `make generate` does
        (chart / path.relative_to(CHART)).write_text(text)

    pod = plugin_pod(control_plane, chart, ANVILS, provision(tmp_path, ANVILS))

    assert pod["containers"][0]["image"] == "gpu.example/plugin:1.0"
    image = machines.engine(machines.bare(tmp_path / "image"), ANVILS, stage="bake", vendor="acme")
    assert machines.install(image).state == "succeeded"


def provision(tmp_path, server):
    """Returns the labels, as Node Feature Discovery would read them."""
    node = machines.bare(tmp_path / "node", server)
    engine = machines.engine(node, server)
    assert node.noise()["driver_not_loaded"] == "fail"
    assert engine.plan_install().as_json()["steps"][-1]["argv"] == server.probe.split()

    engine.machine.set(listed=1)
    broken = machines.install(engine)
    assert (broken.state, broken.steps[-1].state) == ("failed", "failed")
    assert "Only 1 of 2 GPUs are listed" in broken.message

    node = machines.bare(tmp_path / "sound", server)
    engine = machines.engine(node, server)
    run = machines.install(engine)
    assert run.state == "succeeded", run.message
    assert (node.noise(), engine.plan_install().steps) == ({}, ())

    found = dict(line.split("=") for line in node.at(labels.PATH).read_text().splitlines())
    assert (found["nvidia-gpu-exporter.io/vendor"], found["nvidia-gpu-exporter.io/model"]) == (
        server.vendor,
        server.model,
    )
    return found


def plugin_pod(cluster, chart, server, node_labels):
    """With every vendor's plugin installed, the one pod that the cluster makes for a node with these labels."""
    name = f"vendor-{server.vendor}"
    inside = ("--namespace", cluster.namespace(name))
    kubelets = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    nodes = {name: node_labels | kubelets, f"{name}-cpu": kubelets}
    host = {"devicePlugins": [vendor.name for vendor in vendors.VENDORS], "runtimeClasses": ["nvidia"]}
    try:
        for node, its_labels in nodes.items():
            cluster.create([{"apiVersion": "v1", "kind": "Node", "metadata": {"name": node, "labels": its_labels}}])
            cluster.kubectl("patch", "node", node, "--patch", '{"spec": {"taints": null}}')
        cluster.helm("install", "gpu", chart, *inside, values={"host": host, "fullnameOverride": "gpu"})

        def wanted():
            sets = cluster.get("daemonsets", *inside)
            seen = all(item["status"].get("observedGeneration") for item in sets)
            return seen and {item["metadata"]["name"]: item["status"]["desiredNumberScheduled"] for item in sets}

        counts = {daemonset: count for daemonset, count in wait_for("the DaemonSets", wanted).items() if count}
        # The gpu pods stay off another vendor's node, where they could not start.
        assert counts == {f"gpu-{server.vendor}-plugin": 1, "gpu-host": 2, "gpu": 2 if server is machines.NVIDIA else 1}
        selector = f"--selector=app.kubernetes.io/name=nvidia-gpu-exporter-{server.vendor}-plugin"
        (pod,) = wait_for("the plugin's pod", lambda: cluster.get("pods", selector, *inside))
        return pod["spec"]
    finally:
        cluster.helm("uninstall", "gpu", *inside, check=False)
        cluster.kubectl("delete", "node", *nodes, check=False)
