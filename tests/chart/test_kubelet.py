"""The Dockerfile's image and the chart on a real kubelet, with containerd, runc and systemd."""

import json
import re
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import exporter
from tests.chart.helm import CHART, GPU, HOST
from tests.lab import images
from tests.lab.cache import PROJECT
from tests.lab.node import WITH_NVIDIA_HANDLER, WITHOUT_NVIDIA_HANDLER
from tests.lab.process import run, wait_for
from tests.lab.tools import tool
from tests.monitoring.rules import by_name, rendered

pytestmark = pytest.mark.lab


def image(name):
    repository, tag = name.split(":")
    return {"repository": repository, "tag": tag, "pullPolicy": "Never"}


class Release:
    def __init__(self, node, namespace="monitoring"):
        self.node = node
        self.inside = ("--namespace", node.cluster.namespace(namespace))

    def kubectl(self, verb, *arguments, **options):
        return self.node.cluster.kubectl(verb, *self.inside, *arguments, **options).stdout

    def helm(self, *arguments, **options):
        return self.node.cluster.helm(*arguments, *self.inside, **options).stdout

    def pod(self, name):
        (pod,) = self.node.cluster.get("pods", *self.inside, f"--selector=app.kubernetes.io/name={name}") or [None]
        assert pod, f"{name} has no pod"
        return pod

    def ready(self, name):
        def probe():
            pod = self.pod(name)
            assert any(status["ready"] for status in pod["status"].get("containerStatuses", ())), pod["status"]
            return pod

        return wait_for(f"{name} to be ready", probe, timeout=90)

    def scrape(self, name):
        """{metric: [(labels, value)]}"""
        pod = self.ready(name)
        text = self.node.fetch(pod["status"]["podIP"], pod["spec"]["containers"][0]["ports"][0]["containerPort"])
        found = {}
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                found.setdefault(sample.name, []).append((sample.labels, sample.value))
        return found

    def checks(self, metric="nvidia_host_check_failed"):
        return {labels["check"]: value for labels, value in self.scrape(HOST).get(metric, ())}

    def execute(self, name, *argv, **options):
        return self.kubectl("exec", self.ready(name)["metadata"]["name"], "--", *argv, **options)


@pytest.fixture(scope="module")
def release(lab_node):
    # A lab host makes its boot id up, while its pods see the kernel's. On a real node the two are the same.
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()
    lab_node.host.run("tee", "/run/lab/sysctl/kernel/random/boot_id", input=boot_id)
    release = Release(lab_node)
    values = {"image": image(images.EXPORTER), "test": {"image": image(images.BUSYBOX)}}
    release.helm("install", GPU, CHART, "--set=runtimeClassName=nvidia", values=values)
    yield release
    release.helm("uninstall", GPU)


def test_the_gpu_pod_reads_the_driver_that_its_runtime_mounts(release):
    metrics = release.scrape(GPU)
    assert metrics["nvidia_smi_last_collect_success"] == [({}, 1)]
    assert metrics["nvidia_smi_nvml_return_code"] == [({}, 0)]
    assert [value for _, value in metrics["nvidia_smi_gpu_up"]] == [1] * 8
    assert [name for name in metrics if name.startswith("nvidia_host_")] == []


def test_the_host_pod_finds_a_healthy_node_healthy(release):
    failed = wait_for("the first pass of checks", release.checks)
    assert {"driver_not_loaded", "containerd_runtime_missing"} <= failed.keys()
    assert [check for check, value in failed.items() if value] == []
    assert [check for check, value in release.checks("nvidia_host_check_unknown").items() if value] == []
    assert [name for name in release.scrape(HOST) if name.startswith("nvidia_smi_")] == []


def test_the_host_pod_counts_an_xid_from_the_nodes_log(release):
    release.ready(HOST)
    record = "4,9000,1000000,-;NVRM: Xid (PCI:0000:3b:00): 31, pid=7, name=train, Ch 00000008\n"
    release.node.host.run("tee", "--append", "/dev/kmsg", input=record)  # A plain file, in a lab host.

    def counted():
        errors = release.scrape(HOST).get("nvidia_host_xid_errors_total", ())
        return [labels["xid"] for labels, count in errors if count]

    assert wait_for("the Xid", counted) == ["31"]


def test_an_alerts_commands_can_be_pasted_and_ack_ends_it_after_a_reset_by_hand(release):
    rules = by_name(rendered())["NvidiaHostGpuNeedsReset"]["annotations"]["description"]
    node = release.ready(HOST)["spec"]["nodeName"]
    doctor, ack = re.findall(
        "`(.+?)`", rules.replace("{{ $labels.node }}", node).replace("-n default", "-n monitoring")
    )

    def paste(command):
        path = f"{tool('kubectl').parent}:/usr/bin:/bin"
        cluster = release.node.cluster
        with cluster._network():
            return run("sh", "-c", command, env={"PATH": path, "KUBECONFIG": str(cluster.kubeconfig)}, check=False)

    record = "4,9001,2000000,-;NVRM: Xid (PCI:0000:3b:00): 119, pid=7, name=train, Timeout waiting for RPC\n"
    release.node.host.run("tee", "--append", "/dev/kmsg", input=record)
    wait_for("the check to fail", lambda: release.checks().get("gpu_needs_reset"))
    assert "Xid 119" in paste(doctor).stdout
    done = paste(ack)
    assert "Marked as dealt with: Xid 119" in done.stdout, done
    wait_for("the check to pass", lambda: release.checks().get("gpu_needs_reset") == 0)


def test_each_pod_has_only_the_rights_it_needs(release):
    def identity(name):
        status = dict(line.split(":", 1) for line in release.execute(name, "cat", "/proc/1/status").splitlines())
        return status["Uid"].split()[0], int(status["CapEff"], 16), status["NoNewPrivs"].strip()

    assert identity(GPU) == ("65534", 0, "1")
    assert identity(HOST) == ("0", 0, "1")  # The lab withholds CAP_SYSLOG.

    release.node.host.write("/var/lib/private/config.toml", "root only", mode=0o600)
    release.node.host.run("chmod", "700", "/var/lib/private")
    assert release.execute(HOST, "cat", "/host/var/lib/private/config.toml") == "root only"
    assert release.execute(HOST, "findmnt", "-no", "VFS-OPTIONS", "/host").startswith("ro,")


def test_the_image_has_the_pinned_dependencies_and_nsenter(release):
    script = "import importlib.metadata as m; [print(f'{d.name}=={d.version}') for d in m.distributions()]"
    listed = (line.split("==") for line in release.execute(GPU, "python", "-c", script).split())
    installed = {f"{re.sub('[-_.]+', '-', name).lower()}=={version}" for name, version in listed}
    pinned = {line.split()[0] for line in (PROJECT / "requirements.lock").read_text().splitlines()}
    assert installed - pinned == {f"nvidia-gpu-exporter=={exporter.__version__}"}
    assert release.execute(GPU, "sh", "-c", "command -v nsenter").endswith("/nsenter\n")


def test_helm_test_reaches_both_services(release, tmp_path):
    # With no kube-proxy, each Service's name stands for its one pod.
    addresses = {f"{name}.monitoring.svc.cluster.local": release.ready(name)["status"]["podIP"] for name in (GPU, HOST)}
    with release.node.dns(addresses, tmp_path / "dns.log"):
        said = release.helm("test", GPU, "--logs", "--timeout=60s")
    assert "Succeeded" in said and "a host pod answers" in said and "reads 8 GPUs" in said


def test_without_the_nvidia_handler_the_host_pod_starts_and_says_so(release):
    def replace_pods():
        release.kubectl("delete", "pods", "--all", "--timeout=60s")

    def gpu_pod_is_stuck():
        return 'no runtime for "nvidia" is configured' in release.kubectl("get", "events")

    release.node.configure_containerd(WITHOUT_NVIDIA_HANDLER)
    try:
        replace_pods()
        wait_for("the gpu pod to be refused", gpu_pod_is_stuck)
        failed = wait_for("the first pass of checks", release.checks)
        assert [check for check, value in failed.items() if value] == ["containerd_runtime_missing"]
        assert release.pod(GPU)["status"]["phase"] == "Pending"

        report = release.execute(HOST, "nvidia-gpu-exporter", "doctor", "--host.root=/host", "--json", check=False)
        verdicts = {check["name"]: check["status"] for check in json.loads(report)["checks"]}
        assert verdicts["containerd_runtime_missing"] == "fail"
    finally:
        release.node.configure_containerd(WITH_NVIDIA_HANDLER)


def test_both_pods_come_back_after_a_reboot(release):
    release.node.host.reboot()
    assert wait_for("GPUs", lambda: release.scrape(GPU)["nvidia_smi_last_collect_success"]) == [({}, 1)]
    assert wait_for("checks", release.checks)["containerd_runtime_missing"] == 0
