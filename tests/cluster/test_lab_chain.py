"""From a fault to a verified repair, with nothing simulated between: exporter, Prometheus, Alertmanager, controller,
API server, agent, systemd, apt and containerd. The GPUs and the driver's packages are the rig's stand-ins.
"""

import sys
from types import SimpleNamespace

import pytest

from tests.cluster.alerting import TOOLS, alerting, alertmanager
from tests.cluster.bed import NAMESPACE, REPAIRS, Bed
from tests.host.node import case
from tests.lab.cluster import Cluster
from tests.lab.host import Host
from tests.lab.process import wait_for
from tests.lab.tools import tool
from tests.repair import roots
from tests.repair.rig import HOLDER_UNIT, LIB, Rig

pytestmark = pytest.mark.lab

NODE, OLD, NEW = "gpu-1", "535.1.1", "535.2.2"
CONFIG = "/etc/containerd/config.toml"


def unit(command):
    return f"[Service]\nExecStart={sys.prefix}/bin/{command}\nRestart=always\n[Install]\nWantedBy=multi-user.target\n"


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    directory = tmp_path_factory.mktemp("chain")
    for name in (*TOOLS, "etcd", "helm4", "kubectl", "kube-apiserver"):
        tool(name)  # while there is still a network
    with (
        Host(roots.bookworm(), systemd=True) as host,
        host.network(),
        Cluster(directory) as cluster,
        alertmanager(directory) as server,
    ):
        rig, bed = Rig(host), Bed(cluster)
        bed.add_node(NODE)
        controller = bed.controller(f"--alertmanager.url={server.url}", "--alertmanager.interval=1s")
        rig.provision(OLD)
        agent = f"agent --namespace={NAMESPACE} --node={NODE} --kubeconfig=/etc/agent.json --holder-timeout=1s"
        rig.put(
            {
                CONFIG: case("containerd/v2-ok.toml"),
                "/etc/agent.json": bed.kubeconfig(bed.agent_token(NODE)).read_text(),
                "/etc/systemd/system/agent.service": unit(f"nvidia-gpu-remediator {agent}"),
                "/etc/systemd/system/exporter.service": unit(
                    "nvidia-gpu-exporter --collect.backend=none --host.root=/"
                ),
            }
        )
        rig.shell("systemctl restart containerd; systemctl enable --now agent exporter")
        try:
            controller.ready()
            with alerting(directory, NODE, 9835, server) as monitoring:
                assert monitoring.query("nvidia_host_check_failed == 1") == []
                yield SimpleNamespace(rig=rig, host=host, bed=bed, monitoring=monitoring)
        finally:
            print(bed.stop())


@pytest.fixture(autouse=True)
def _agents_log(chain):
    yield
    print(chain.rig.shell("journalctl --unit=agent --lines=40"), chain.bed.kubectl("get", "gpurepairs", "-o", "wide"))


def detected(chain, check):
    """The name of the repair that the check's alert opens."""

    def opened():
        return [each["metadata"]["name"] for each in chain.bed.list(REPAIRS) if check in each["spec"]["checks"]]

    return wait_for(f"an alert for {check}", opened, timeout=90)[-1]


def repaired(chain, name):
    """What was tried. The exporter must agree that all is well."""
    status = chain.bed.wait(name, "Succeeded", timeout=120)
    chain.bed.wait_until_given_back(NODE)
    chain.host.run("nvidia-gpu-exporter", "doctor")
    return [(attempt["repairs"][0], attempt["outcome"]) for attempt in status["attempts"]]


def test_a_stale_cdi_spec_while_another_fault_is_silenced(chain):
    chain.monitoring.alertmanager.silence(check="dev_char_links_missing")
    chain.rig.shell(f"rm -r /dev/char; sed -i s/{OLD}/525.0.0/ /etc/cdi/nvidia.yaml")

    name = detected(chain, "cdi_stale")
    chain.bed.wait(name, "Succeeded")
    assert chain.monitoring.query('ALERTS{check="dev_char_links_missing"}')
    assert not chain.host.exists("/dev/char")
    chain.rig.shell("nvidia-ctk system links")
    assert repaired(chain, name) == [("cdi", "succeeded")]
    assert OLD in chain.host.read("/etc/cdi/nvidia.yaml")


def test_a_wiped_containerd_handler(chain):
    chain.host.write(CONFIG, case("containerd/runtime-wiped.toml"))
    chain.rig.shell("systemctl restart containerd")
    assert repaired(chain, detected(chain, "containerd_runtime_missing")) == [("containerd", "succeeded")]
    assert "runtimes.nvidia" in chain.rig.shell("containerd config dump; systemctl is-active containerd")


def test_a_broken_driver_install(chain):
    chain.rig.shell(f"rm {LIB}/libnvidia-ml.so.{OLD}")
    name = detected(chain, "driver_files_missing")
    chain.bed.approve(name)
    assert repaired(chain, name) == [("driver_install", "succeeded")]
    assert chain.host.exists(f"{LIB}/libnvidia-ml.so.{OLD}")


def test_xid_119(chain):
    chain.bed.add_pod("training", NODE)
    chain.rig.xid(119)
    name = detected(chain, "gpu_needs_reset")
    chain.bed.wait_for_eviction("training")
    chain.bed.end_pod("training")
    assert repaired(chain, name) == [("gpu_reset", "succeeded")]
    assert chain.host.read("/var/lib/rig/resets") == "--gpu-reset -i 0000:3b:00.0\n"


def test_a_version_mismatch_that_needs_a_reboot(chain):
    """A service of the host's holds a GPU, so the module cannot be reloaded."""
    rig, boot = chain.rig, chain.host.boot_id
    rig.put({"/etc/systemd/system/holder.service": HOLDER_UNIT})
    rig.publish_driver(NEW)
    rig.shell(f"systemctl start holder; apt-get update; {rig.apt_install(NEW)}")
    name = detected(chain, "driver_version_mismatch")
    assert "reboot" in chain.bed.wait(name, "AwaitingApproval")["message"]
    assert "holder.service" in chain.bed.kubectl("describe", "gpurepair", name)
    assert chain.host.boot_id == boot

    chain.bed.approve(name)
    chain.host.wait_for_boot(after=boot)
    assert repaired(chain, name) == [("driver_reload", "failed"), ("reboot", "succeeded")]
    assert chain.host.read("/sys/module/nvidia/version").strip() == NEW
    wait_for("the alerts to resolve", lambda: not chain.monitoring.query('ALERTS{check!=""}'))
