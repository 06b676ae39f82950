"""What comes from outside: notifications, the policy file, Nodes and Pods, and the command line."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from exporter.checks.catalogue import BY_NAME
from exporter.config_file import ConfigError
from remediator.cluster import alerts, fleet, gpurepair, names, nodes, policy
from remediator.commands import controller
from tests.chart.helm import CHART
from tests.cluster.notifications import alert, notification
from tests.monitoring import rules

METADATA = {"name": "x", "namespace": "work", "uid": "u", "resourceVersion": "7"}


def parsed(*some, **more):
    return alerts.parse(json.dumps(notification(*some) | more).encode())


def test_each_alert_counts_by_its_own_status():
    found = parsed(alert("a", "cdi_stale"), alert("b", "cdi_stale") | {"status": "resolved"}, truncatedAlerts=3)
    assert [(hint.node, hint.checks) for hint in found.hints] == [("a", ("cdi_stale",))]
    assert found.dropped == {"resolved": 1, "truncated": 3}


def test_repeats_share_a_key_and_a_new_firing_has_another():
    first = alert("a", "cdi_stale")
    repeat, anew = first | {"endsAt": "2031-01-01T00:00:00Z"}, first | {"startsAt": "2031-01-01T00:00:00Z"}
    keys = [hint.key for hint in parsed(first, repeat, anew).hints]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    "labels",
    [
        {"alertname": "NvidiaGpuXidWarning"},
        {"alertname": "NvidiaGpuThermalSlowdown"},
        {"check": "cdi_stale; reboot", "alertname": "$(reboot)"},
    ],
)
def test_an_alert_that_names_no_check_is_dropped(labels):
    found = parsed(alert("a", **labels))
    assert (found.hints, found.dropped) == ((), {"no_repair": 1})


def test_the_alerts_mapped_by_name_exist_and_map_to_checks_that_can_be_repaired():
    assert alerts.CHECKS_BY_ALERT.keys() <= {rule["alert"] for rule in rules.sources()}
    assert {BY_NAME[check].repairer for checks in alerts.CHECKS_BY_ALERT.values() for check in checks} == {"automatic"}


@pytest.mark.parametrize(
    "body",
    [b"", b"\xff\xfe\xff", b"[]", b"[" * 100_000, b'{"version": 4, "alerts": []}', b'{"version": "4", "alerts": [1]}'],
)
def test_what_is_no_notification_is_refused(body):
    with pytest.raises(ValueError, match=r"JSON|expected"):
        alerts.parse(body)


_JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=5) | st.sampled_from(["firing", "cdi_stale"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["status", "labels", "check", "node"]), inner)
    ),
    max_leaves=6,
)


@given(_JSON, st.text(max_size=20))
def test_one_odd_alert_costs_only_itself_and_lends_no_text(odd, name):
    found = parsed(odd, alert("a", "cdi_stale", alertname=name))
    assert found.hints[-1].checks == ("cdi_stale",)
    assert found.hints[-1].key.replace("/", "").replace("_", "").isalnum()
    assert found.hints[-1].key.isascii()


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "policy.yaml").write_text(text, encoding)
    return policy.load(tmp_path / "policy.yaml")


def test_the_charts_policy_is_the_controllers_default(tmp_path):
    values = yaml.safe_load((CHART / "values.yaml").read_text())["remediator"]
    assert load(tmp_path, json.dumps(values["policy"] | {"version": 1})) == policy.Policy()


def test_a_policy_as_people_save_it(tmp_path):
    text = "version: 1\r\nRepairs: {reboot: off, CDI: Approve}\r\nmaxDisrupted: 5%\r\ndrain: {waitForJobs: 2h}\r\n"
    loaded = load(tmp_path, text, "utf-8-sig")
    assert [loaded.mode([name]) for name in ("reboot", "cdi", "toolkit")] == ["off", "approve", "auto"]
    assert (loaded.budget(10), loaded.budget(2000), loaded.drain.wait_for_jobs) == (1, 100, timedelta(hours=2))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("maxDisrupted: 0", "maxDisrupted"),
        ("maxDisrupted: 101%", "maxDisrupted"),
        ("attempts: 0", "attempts"),
        ("fence: {maxNodes: 0%}", "fence: maxNodes"),
        ("fence: {extraChecks: [cdi_stael]}", "no check named 'cdi_stael'"),
        ("fenceOnly: true\nfence: {enabled: false}", "would do nothing"),
        ("repairs: {rebot: auto}", "unknown key 'rebot'"),
        ("repairs: {reboot: true}", "repairs: reboot"),
        ("dryrun: 'yes'", "dryRun"),
        ("timeouts: {drain: 0}", "every wait has a deadline"),
        ("timeZone: Mars/Olympus", "timeZone"),
        ("timeZone: ../../etc/passwd", "timeZone"),
        ("windows: [{days: [caturday]}]", "not a day"),
        ("windows: [{start: '25:00'}]", "not a time"),
        ("windows: [{start: 2200}]", "start: expected text"),
    ],
)
def test_a_wrong_policy_is_refused_by_name(tmp_path, text, named):
    with pytest.raises(ConfigError, match=named):
        load(tmp_path, f"version: 1\n{text}")


@pytest.mark.parametrize(
    ("when", "inside"),
    [
        ("2031-03-29T20:59", False),  # a Saturday, in winter time
        ("2031-03-29T21:00", True),
        ("2031-03-30T03:59", True),  # the clocks have gone forward
        ("2031-03-30T04:00", False),
        ("2031-03-30T21:00", False),
        ("2031-03-29T03:00", False),
    ],
)
def test_a_window_runs_past_midnight_by_the_local_clock(tmp_path, when, inside):
    loaded = load(
        tmp_path, "version: 1\ntimeZone: Europe/Berlin\nwindows: [{days: [Sat], start: '22:00', end: '6:00'}]"
    )
    assert loaded.in_window(datetime.fromisoformat(when).replace(tzinfo=UTC)) == inside


def node(labels=None, annotations=None):
    return nodes.parse_node({"metadata": METADATA | {"labels": labels, "annotations": annotations}})


@pytest.mark.parametrize(
    ("labels", "field", "value"),
    [
        ({names.REMEDIATE_LABEL: "False"}, "opted_out", True),
        ({names.REMEDIATE_LABEL: "true"}, "opted_out", False),
        ({"node-role.kubernetes.io/etcd": "true"}, "control_plane", True),
        ({"node.kubernetes.io/microk8s-controlplane": "microk8s-controlplane"}, "control_plane", True),
        ({"nvidia.com/gpu-driver-upgrade-state": "upgrade-done"}, "upgrade", ""),
        ({"nvidia.com/gpu-driver-upgrade-state": "drain-required"}, "upgrade", "drain-required"),
        ({"nvidia.com/gpu.deploy.dcgm": "paused-for-mig-change"}, "upgrade", "paused-for-mig-change"),
        ({"nvidia.com/gpu.deploy.dcgm": nodes.OUR_PAUSE}, "upgrade", ""),
    ],
)
def test_a_nodes_labels(labels, field, value):
    assert getattr(node(labels), field) == value


def test_marks_that_were_edited_past_reading_claim_no_cordon():
    edited = node(annotations={names.HOLD: "{", names.TICKET: "many"})
    assert (edited.hold.cordon, edited.ticket) == ("", 0)


@pytest.mark.parametrize(
    ("lock", "expiries"),
    [
        ("", ()),
        ('{"nodeID": "a", "created": "2031-01-01T00:00:00.123456789Z", "TTL": 0}', (None,)),
        (
            '{"nodeID": "a", "created": "2031-01-01T00:00:00Z", "TTL": 3600000000000}',
            (datetime(2031, 1, 1, 1, tzinfo=UTC),),
        ),
        ('{"maxOwners": 2, "locks": []}', ()),
        ('{"maxOwners": 2, "locks": [{"nodeID": "a"}]}', (None,)),
        ("by hand", (None,)),
    ],
)
def test_kureds_lock(lock, expiries):
    item = {"metadata": METADATA | {"annotations": {"weave.works/kured-node-lock": lock}}}
    assert nodes.parse_kured(item).expiries == expiries


@pytest.mark.parametrize(
    ("spec", "metadata", "field", "value"),
    [
        ({"containers": [{"resources": {"limits": {"nvidia.com/mig-1g.10gb": "1"}}}]}, {}, "uses_gpu", True),
        ({"containers": [{"resources": {"limits": {"nvidia.com/gpu": "0", "cpu": "1"}}}]}, {}, "uses_gpu", False),
        ({"resourceClaims": [{"name": "gpu"}]}, {}, "uses_gpu", True),
        ({"runtimeClassName": "nvidia"}, {}, "uses_gpu", True),
        ({"volumes": [{"emptyDir": {"medium": "Memory"}}]}, {}, "local_data", False),
        ({"volumes": [{"emptyDir": {}}]}, {}, "local_data", True),
        ({}, {"labels": {names.CONTROLLER_LABEL: "true"}}, "stays", True),
        ({}, {"annotations": {"kubernetes.io/config.mirror": "x"}}, "stays", True),
    ],
)
def test_what_a_drain_needs_to_know_of_a_pod(spec, metadata, field, value):
    pod = nodes.parse_pod({"metadata": METADATA | metadata, "spec": {"containers": []} | spec})
    assert getattr(pod, field) == value


@pytest.mark.parametrize(
    ("image", "path", "found"),
    [
        ("mirror.example/nvidia/k8s-device-plugin", "/var/lib/kubelet/device-plugins", True),
        ("mirror.example/nvidia/k8s-device-plugin", "/sys", False),  # feature discovery
        ("mirror.example/nvidia/mellanox/k8s-rdma-shared-dev-plugin", "/var/lib/kubelet/device-plugins/", False),
    ],
)
def test_the_device_plugin_is_told_from_its_neighbours(image, path, found):
    metadata = METADATA | {"ownerReferences": [{"kind": "DaemonSet", "controller": True}]}
    spec = {"containers": [{"image": image}], "volumes": [{"hostPath": {"path": path}}]}
    assert nodes.parse_pod({"metadata": metadata, "spec": spec}).device_plugin == found


def test_a_ledger_from_a_later_version_is_not_guessed_at():
    with pytest.raises(ValueError, match="version 2"):
        fleet.parse({"metadata": METADATA, "data": {"ledger.json": '{"version": 2}'}})


def test_long_node_names_get_distinct_labels():
    labels = {gpurepair.node_label(f"{'a' * 49}.{'b' * 100}{end}") for end in "xy"}
    assert len(labels) == 2
    assert all(len(label) <= 63 and ".-" not in label for label in labels)


@pytest.mark.parametrize("token", [None, "", "\n", "short"])
def test_the_controller_does_not_start_without_a_token(tmp_path, capsys, monkeypatch, token):
    monkeypatch.setattr(controller.logs, "setup", lambda *_: None)
    if token is not None:
        (tmp_path / "token").write_text(token)
    with pytest.raises(SystemExit, match="2"):
        controller.main(["--namespace=x", f"--kubeconfig={tmp_path}/none", f"--webhook.token-file={tmp_path}/token"])
    assert f"{tmp_path}/token" in capsys.readouterr().err
