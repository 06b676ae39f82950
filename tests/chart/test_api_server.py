"""The chart against a real API server: validation, admission, and upgrades from nvidia_gpu_exporter's chart."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.chart.helm import CHART, GPU, HELMS, HOST, PREDECESSOR, nested, offline, one, render
from tests.lab.process import wait_for

pytestmark = pytest.mark.lab

ATTRIBUTION = {"host.podResources.enabled": True}
CHOICES = [
    [{}, {"host.enabled": False}],
    [{}, {"serviceMonitor.enabled": True}, {"podMonitor.enabled": True}],
    [{}, {"prometheusRule.enabled": True}],
    [{}, {"grafanaDashboard.enabled": True}],
    [{}, {"runtimeClassName": "nvidia", "computeApps.enabled": True, "hostPID": True} | ATTRIBUTION],
    [{}, {"hostNetwork": True, "hostPort.enabled": True, "host.hostNetwork": True, "service.type": "NodePort"}],
]
COMBINATIONS = [
    nested({key: value for choice in chosen for key, value in choice.items()}) for chosen in itertools.product(*CHOICES)
]


def each_combination(function):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, COMBINATIONS))


@pytest.mark.parametrize("helm", HELMS)
def test_every_combination_passes_lint(helm):
    outputs = each_combination(lambda values: offline(helm, "lint", "--strict", CHART, values=values).stdout)
    # Lint reports a template's own `fail` as information only.
    remarks = {line for output in outputs for line in output.splitlines() if line.startswith("[")}
    assert remarks == {"[INFO] Chart.yaml: icon is recommended"}


def test_every_combination_passes_strict_validation(operator_cluster):
    distinct = {json.dumps(item): item for objects in each_combination(render) for item in objects}
    kinds = {item["kind"] for item in distinct.values()}
    assert kinds >= {"DaemonSet", "Service", "ServiceMonitor", "PodMonitor", "PrometheusRule", "ConfigMap", "Pod"}
    result = operator_cluster.create(list(distinct.values()), "--dry-run=server", "--validate=strict")
    assert (len(result.stdout.splitlines()), result.stderr) == (len(distinct), "")


def test_strict_validation_would_notice_a_wrong_field(operator_cluster):
    monitor = one(render(nested({"podMonitor.enabled": True})), "PodMonitor", GPU)
    monitor["spec"]["endpoints"] = []
    result = operator_cluster.create([monitor], "--dry-run=server", "--validate=strict", check=False)
    assert 'unknown field "spec.endpoints"' in result.stderr


@pytest.fixture
def node_without_kubelet(control_plane):
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "idle", "labels": {"kubernetes.io/os": "linux"}}}
    control_plane.create([node])
    control_plane.kubectl("patch", "node", "idle", "--patch", '{"spec": {"taints": null}}')
    yield
    control_plane.kubectl("delete", "node", "idle")


@pytest.mark.usefixtures("node_without_kubelet")
def test_a_restricted_namespace_admits_all_but_the_host_pod(control_plane):
    inside = ("--namespace", control_plane.namespace("restricted", level="restricted"))
    control_plane.helm("install", GPU, CHART, *inside)

    def refused():
        events = control_plane.get("events", *inside)
        return {event["involvedObject"]["name"] for event in events if "violates PodSecurity" in event["message"]}

    assert wait_for("admission to refuse a pod", refused) == {HOST}
    (pod,) = wait_for("the gpu pod", lambda: control_plane.get("pods", *inside))
    assert pod["metadata"]["ownerReferences"][0]["name"] == GPU

    upgrade = control_plane.helm("upgrade", GPU, CHART, *inside, "--set=host.enabled=false")
    assert "PodSecurity" not in upgrade.stderr + upgrade.stdout
    test_pod = one(render(nested({"serviceAccount.create": False})), "Pod", f"{GPU}-test")
    del test_pod["metadata"]["namespace"]
    assert control_plane.create([test_pod], *inside, "--dry-run=server").stderr == ""
    control_plane.helm("uninstall", GPU, *inside)


class Release:
    """A release of nvidia_gpu_exporter's chart, in a namespace of its own."""

    numbers = itertools.count()

    def __init__(self, cluster, helm, values):
        self.cluster, self.helm = cluster, helm
        self.inside = ("--namespace", cluster.namespace(f"upgrade-{next(self.numbers)}"))
        cluster.helm("install", GPU, PREDECESSOR, *self.inside, values=nested(values), helm=helm)

    def upgrade(self, *flags, **options):
        return self.cluster.helm("upgrade", GPU, CHART, *self.inside, *flags, helm=self.helm, **options)

    def daemonsets(self):
        return {item["metadata"]["name"]: item for item in self.cluster.get("daemonsets", *self.inside)}


def pod_of(daemonset):
    return daemonset["spec"]["template"]["spec"]


@pytest.mark.parametrize("helm", HELMS)
@pytest.mark.parametrize("mode", ["--reuse-values", "--reset-then-reuse-values"])
def test_a_release_of_the_old_chart_upgrades_in_place(operator_cluster, helm, mode):
    values = {"runtimeClassName": "nvidia", "livenessProbe": None, "ingress.enabled": False}
    values |= {f"{extra}.enabled": True for extra in ("serviceMonitor", "prometheusRule", "grafanaDashboard")}
    release = Release(operator_cluster, helm, values)
    before = release.daemonsets()[GPU]

    release.upgrade(mode)

    after = release.daemonsets()
    assert after[GPU]["metadata"]["uid"] == before["metadata"]["uid"]
    assert pod_of(after[GPU])["runtimeClassName"] == "nvidia"
    fresh = render(nested(values))
    for name in (GPU, HOST):
        (container,), (wanted,) = pod_of(after[name])["containers"], pod_of(one(fresh, "DaemonSet", name))["containers"]
        for key in ("image", "args", "securityContext"):
            assert container[key] == wanted[key]
    assert container["resources"] == wanted["resources"]
    (rules,) = operator_cluster.get("prometheusrules", *release.inside)
    # The commands in the descriptions name the release's namespace.
    upgraded = json.dumps(rules["spec"]).replace(f"-n {release.inside[1]} ", "-n default ")
    assert json.loads(upgraded) == one(fresh, "PrometheusRule", GPU)["spec"]

    release.upgrade(mode, "--set=host.port=9000")
    assert pod_of(release.daemonsets()[HOST])["containers"][0]["ports"][0]["containerPort"] == 9000
    release.upgrade(mode, "--set=host.enabled=false")
    assert list(release.daemonsets()) == [GPU]


@pytest.mark.parametrize("helm", HELMS)
def test_a_pinned_go_image_stops_the_upgrade_until_the_advice_is_followed(control_plane, helm):
    release = Release(control_plane, helm, {"image.tag": "1.7.0-nvml"})
    before = release.daemonsets()[GPU]["spec"]

    assert "Set image.repository to" in release.upgrade("--reuse-values", check=False).stderr
    assert release.daemonsets()[GPU]["spec"] == before

    release.upgrade("--reuse-values", "--set=image.repository=registry.example/ours,image.tag=")
    assert pod_of(release.daemonsets()[GPU])["containers"][0]["image"].startswith("registry.example/ours:0.")
