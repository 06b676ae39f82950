"""The chart's remediator, as Helm renders it and a real API server takes it, and the manual's examples."""

import json
import re

import pytest
import yaml

from remediator.cluster import alerts, names, policy
from tests.chart.helm import CHART, GPU, HELMS, HOST, PREDECESSOR, nested, offline, one, refusal, render
from tests.cluster.bed import AGENT, CONTROLLER, NAMESPACE
from tests.lab.cache import PROJECT
from tests.lab.process import run, wait_for
from tests.lab.tools import tool

pytestmark = pytest.mark.lab

ON = {"remediator.enabled": True}
INHIBIT, URLS = "host.rules.inhibit.enabled", "remediator.alertmanager.urls"
WEBHOOK_ROUTE = "remediator.alertmanagerConfig.webhookRoute"
MANUAL = (PROJECT / "docs/remediator.md").read_text()


def pod(objects, kind, name):
    return one(objects, kind, name)["spec"]["template"]["spec"]


def loaded(objects, directory):
    (directory / "policy").write_text(one(objects, "ConfigMap", CONTROLLER)["data"]["policy.yaml"])
    return policy.load(directory / "policy")


def test_nothing_of_it_is_there_by_default():
    objects = render(nested({"prometheusRule.enabled": True}))
    # The guard's alerts are always there, since a host's guard is set up without the chart.
    assert not re.search("NvidiaRemediator(?!Guard)", json.dumps(objects))
    objects.remove(one(objects, "PrometheusRule", GPU))
    assert not re.search("remediator|pause-gpu|hostPID|privileged", json.dumps(objects), re.I)


@pytest.mark.parametrize("helm", HELMS)
@pytest.mark.parametrize(
    "more",
    [
        {"serviceMonitor.enabled": True, "remediator.webhook.tlsSecret": "tls", WEBHOOK_ROUTE: True},
        {INHIBIT: True, URLS: ["https://am.example/prefix"], "remediator.alertmanager.existingSecret": "reader"},
        {"podMonitor.enabled": True, "remediator.webhook.existingSecret": "mine", "nodeSelector": {"gpu": "yes"}}
        | {INHIBIT: True},
    ],
)
def test_it_passes_strict_validation(operator_cluster, helm, more):
    objects = render(nested(ON | more | {"prometheusRule.enabled": True}), helm)
    assert {"AlertmanagerConfig", "NetworkPolicy", "ValidatingAdmissionPolicy"} <= {item["kind"] for item in objects}
    assert operator_cluster.create(objects, "--dry-run=server", "--validate=strict").stderr == ""


def test_the_controller_meets_the_restricted_level(installed):
    spec = pod(render(nested(ON)), "Deployment", CONTROLLER) | {"serviceAccountName": "default"}
    inside = installed.cluster.namespace("strict", level="restricted")
    item = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "controller", "namespace": inside}, "spec": spec}
    assert installed.cluster.create([item], "--dry-run=server").stderr == ""


def test_only_the_agent_is_privileged_or_has_a_token_and_it_judges_as_the_exporter_does():
    flags = ["--expect.gpus", 8, "--web.max-requests", 3, "--host.xid-actions=/x"]
    spec = pod(render(nested(ON | {"automountServiceAccountToken": True, "host.extraArgs": flags})), "DaemonSet", HOST)
    exporter, agent = spec["containers"]
    assert (spec["serviceAccountName"], spec["automountServiceAccountToken"]) == (AGENT, False)
    assert ("privileged" in exporter["securityContext"], "agent-token" in str(exporter)) == (False, False)
    assert agent["args"][-3:] == ["--expect.gpus", "8", "--host.xid-actions=/x"]


def test_the_pause_joins_each_term_of_a_users_affinity_and_spares_the_host_pod():
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in "ab"]
    affinity = {"nodeAffinity": {required: {"nodeSelectorTerms": terms}}}
    objects = render(nested(ON | {"affinity": affinity}))
    joined = pod(objects, "DaemonSet", GPU)["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"]
    assert [[each["key"] for each in term["matchExpressions"][:2]] for term in joined] == [
        [key, names.PAUSE_LABEL] for key in "ab"
    ]
    assert pod(objects, "DaemonSet", HOST)["affinity"] == affinity


def test_our_pods_tolerate_the_fence_beside_the_users_tolerations():
    theirs = {"key": "dedicated", "operator": "Exists"}
    ours = {"key": names.FENCE, "operator": "Exists", "effect": "NoSchedule"}
    objects = render(nested(ON | {"tolerations": [theirs]}))
    assert [pod(objects, "DaemonSet", name)["tolerations"] for name in (GPU, HOST)] == 2 * [[theirs, ours]]
    assert ours in pod(objects, "Deployment", CONTROLLER)["tolerations"]


def test_the_fences_values_reach_the_policy(tmp_path):
    given = {"fenceOnly": True, "policy": {"fence": {"maxNodes": 7, "extraChecks": ["packages_broken"]}}}
    found = loaded(render({"remediator": {"enabled": True, **given}}), tmp_path)
    assert (found.fence_only, found.fence.cap(100), found.takes_up("packages_broken")) == (True, 7, True)


def test_values_reach_the_policy(tmp_path):
    given = {"repairs": {"reboot": False}, "maxDisrupted": 1000000 - 1, "drain": {"waitForJobs": 0}}
    found = loaded(render({"remediator": {"enabled": True, "dryRun": True, "policy": given}}), tmp_path)
    assert (found.dry_run, found.mode(["reboot"]), found.max_disrupted) == (True, "off", 999999)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"host.enabled": False}, "needs host.enabled"),
        ({"remediator.policy.repairs.rebot": "auto"}, "rebot"),
        ({"remediator.policy.maxDisrupted": 0}, "maxDisrupted"),
        ({"remediator.policy.timeouts.drain": 30}, "drain"),
        ({"remediator.dryrun": True}, "dryrun"),
        ({"remediator.fenceOnly": True, "remediator.policy.fence.enabled": False}, "would do nothing"),
        ({INHIBIT: True}, "would starve the remediator"),
        ({INHIBIT: True, "prometheusRule.enabled": True, WEBHOOK_ROUTE: True}, "would starve the remediator"),
        ({"remediator.alertmanager.existingSecret": "reader"}, "needs remediator.alertmanager.urls"),
        ({URLS: ["alertmanager:9093"]}, "urls"),
    ],
)
def test_a_mistake_is_refused(values, named):
    assert named in refusal(nested(ON | values))


@pytest.mark.parametrize("helm", HELMS)
def test_the_token_survives_an_upgrade(installed, helm):
    def token():
        return installed.get(f"/api/v1/namespaces/{NAMESPACE}/secrets/{CONTROLLER}")["data"]["token"]

    before = token()
    installed.cluster.helm("upgrade", GPU, CHART, "--namespace", NAMESPACE, "--reuse-values", helm=helm)
    assert token() == before


def test_the_admission_policy_passes_the_type_check(installed):
    def checked():
        return installed.cluster.get("validatingadmissionpolicies")[0]["status"]["observedGeneration"]

    wait_for("the type check", checked)
    assert not installed.cluster.get("validatingadmissionpolicies")[0]["status"].get("typeChecking")


def test_the_manuals_steps_lead_from_a_dry_run_to_automatic(tmp_path):
    """Each step's values are laid over the earlier ones, as `--reuse-values` does."""
    assert "--reuse-values --values step.yaml" in MANUAL
    files, policies = [], []
    for number, text in enumerate(re.findall(r"^```yaml\n(.*?)^```", MANUAL, re.M | re.S)[:3]):
        (tmp_path / f"{number}.yaml").write_text(text)
        files.append(f"--values={tmp_path}/{number}.yaml")
        objects = [item for item in yaml.safe_load_all(offline("helm4", "template", GPU, CHART, *files).stdout) if item]
        assert one(objects, "PrometheusRule", GPU)
        assert "--alertmanager.discover" in pod(objects, "Deployment", CONTROLLER)["containers"][0]["args"]
        policies.append(loaded(objects, tmp_path))
    assert [
        (each.dry_run, each.mode(["containerd"]), each.mode(["reboot", "driver_install"])) for each in policies
    ] == [
        (True, "auto", "approve"),
        (False, "approve", "approve"),
        (False, "auto", "auto"),
    ]


def test_the_manuals_receiver_gets_every_alert_with_a_repair_and_people_still_do(tmp_path):
    (tmp_path / "config.yml").write_text(re.search(r"^```yml\n(.*?)^```", MANUAL, re.M | re.S)[1])
    for name in ("NvidiaHostCdiStale", "NvidiaGpuLost"):
        routed = run(
            tool("amtool"), "config", "routes", "test", f"--config.file={tmp_path}/config.yml", f"alertname={name}"
        )
        assert routed.stdout.strip() == "remediator,people"
    assert all(f"`{name}`" in MANUAL and re.fullmatch("Nvidia(Gpu|Host).+", name) for name in alerts.CHECKS_BY_ALERT)


@pytest.mark.parametrize("helm", HELMS)
def test_it_can_be_switched_on_where_reuse_values_withholds_its_defaults(control_plane, helm):
    inside = ("--namespace", control_plane.namespace(f"reused-{helm}"))
    control_plane.helm("install", GPU, PREDECESSOR, *inside, helm=helm)
    flags = ("--reuse-values", "--set=remediator.enabled=true", "--dry-run=server", "--output=json")
    release = json.loads(control_plane.helm("upgrade", GPU, CHART, *inside, *flags, helm=helm).stdout)
    control_plane.helm("uninstall", GPU, *inside, helm=helm)
    objects = [item for item in yaml.safe_load_all(release["manifest"]) if item]
    assert one(objects, "CustomResourceDefinition", f"gpurepairs.{names.GROUP}")
    assert one(objects, "ConfigMap", CONTROLLER)["data"] == one(render(nested(ON)), "ConfigMap", CONTROLLER)["data"]
