"""A real controller that reads real Alertmanagers, and what people get from them meanwhile."""

import contextlib

import bcrypt
import pytest
import trustme

from remediator.cluster import names
from tests.chart.helm import GPU, one
from tests.cluster.alerting import NOBODY, add_operators_pod, alertmanager, merged, people, release
from tests.cluster.bed import CONTROLLER, NAMESPACE, REPAIRS, direct
from tests.lab.process import free_port, wait_for

pytestmark = pytest.mark.lab

OFTEN = "--alertmanager.interval=1s"
ON = {"remediator.enabled": True}
SOON = {"group_wait": "1s", "group_interval": "1s"}
# The inhibit rules and the route of kube-prometheus-stack's values, with people in place of its root's "null".
STACK = {
    "route": {
        "receiver": "pager",
        "group_by": ["namespace"],
        "routes": [{"receiver": "null", "matchers": ['alertname="Watchdog"']}],
    },
    "inhibit_rules": [
        {"source_matchers": [source], "target_matchers": [target], "equal": equal}
        for source, target, equal in (
            ("severity=critical", "severity=~warning|info", ["namespace", "alertname"]),
            ("severity=warning", "severity=info", ["namespace", "alertname"]),
            ("alertname=InfoInhibitor", "severity=info", ["namespace"]),
        )
    ],
}
TEAMS = [
    {"receiver": "storage", "matchers": ['team="storage"']},
    {"receiver": "chat", "matchers": ['alertname=~"NvidiaHost.+"'], "continue": True},
    {"receiver": "gpu-team", "matchers": [f'namespace="{NAMESPACE}"', 'severity="critical"']},
]
TREES = {
    "root only": {"route": {"receiver": "pager"}},
    "kube-prometheus-stack": STACK,
    "teams": {"route": {"receiver": "pager", "routes": TEAMS}},
}


def fault(node, check, **labels):
    named = {"alertname": "NvidiaHostCheck", "check": check, "severity": "critical"}
    return named | {"node": node, "namespace": NAMESPACE} | labels


def stored(bed):
    return {repair["spec"]["node"]: repair["spec"]["checks"] for repair in bed.list(REPAIRS)}


def alertmanager_flags(objects):
    (container,) = one(objects, "Deployment", CONTROLLER)["spec"]["template"]["spec"]["containers"]
    return [flag for flag in container["args"] if flag.startswith("--alertmanager.")]


@pytest.fixture(scope="module")
def releases():
    routed = ON | {"remediator.alertmanagerConfig.webhookRoute": True}
    return {"off": release({}), "on": release(ON), "webhook": release(routed)}


def deliveries(server, receivers, alerts):
    """Fire the alerts, and return who got which, once each receiver that Alertmanager lists has been sent its own."""
    server.fire(*alerts)
    due = {(each["name"], alert["labels"]["alertname"]) for alert in server.alerts() for each in alert["receivers"]}
    due = {pair for pair in due if pair[0] != "remediator"}

    def sent():
        notifications = receivers.notifications
        return {(each["receiver"], alert["labels"]["alertname"]) for each in notifications for alert in each["alerts"]}

    wait_for("the notifications", lambda: sent() >= due)
    return sent()


@pytest.mark.parametrize("tree", TREES)
def test_people_get_the_same_alerts_with_the_remediator_on_as_off(bed, releases, tmp_path, tree):
    groups = one(releases["off"], "PrometheusRule", GPU)["spec"]["groups"]
    where = {"node": "a", "namespace": NAMESPACE}
    rules = [rule for group in groups for rule in group["rules"] if "alert" in rule]
    alerts = [{"alertname": rule["alert"]} | rule["labels"] | where for rule in rules]
    bed.add_node("a")
    got = {}
    for name, objects in releases.items():
        with people() as receivers:
            config = TREES[tree] | {"route": TREES[tree]["route"] | SOON}
            config["receivers"] = [{"name": "null"}, *receivers.receivers("pager", "storage", "chat", "gpu-team")]
            with alertmanager(tmp_path, merged(config, objects, f"127.0.0.1:{free_port()}", bed.token)) as server:
                if name == "on":
                    add_operators_pod(bed, "alertmanager-0", server)
                    bed.controller(*alertmanager_flags(objects), OFTEN).ready()
                got[name] = deliveries(server, receivers, alerts)
                if name == "on":
                    assert "cdi_stale" in wait_for("the incident", lambda: stored(bed))["a"]
                    bed.stop()
    assert {alert for _, alert in got["off"]} == {alert["alertname"] for alert in alerts}
    assert got["on"] == got["off"]
    assert got["webhook"] < got["off"], "a route takes alerts from the root's receiver, and this test can see that"


def test_silences_hold_on_any_replica_and_inhibit_rules_starve_nothing(bed, tmp_path):
    nodes = ("inhibited", "silenced", "summary-silenced", "on-one-replica", "other-cluster")
    for name in nodes:
        bed.add_node(name)
    config = merged(NOBODY, release(ON | {"host.rules.inhibit.enabled": True}))
    alerts = [fault(name, "cdi_stale") for name in nodes[:3]]
    alerts += [fault(name, "", alertname="NvidiaGpuNodeUnhealthy") for name in nodes[:3]]
    with contextlib.ExitStack() as first_replica, alertmanager(tmp_path, config, prefix="/am") as second:
        first = first_replica.enter_context(alertmanager(tmp_path, config))
        silence = second.silence(node="silenced", check="cdi_stale")
        second.silence(node="summary-silenced", alertname="NvidiaGpuNodeUnhealthy")
        first.fire(*alerts, fault("on-one-replica", "cdi_stale"), fault("other-cluster", "cdi_stale", cluster="west"))
        second.fire(*alerts)
        wait_for("the inhibit rule", lambda: sum(bool(each["status"]["inhibitedBy"]) for each in second.alerts()) == 3)
        add_operators_pod(bed, "alertmanager-0", first)
        add_operators_pod(bed, "alertmanager-1", second)
        controller = bed.controller("--alertmanager.discover", '--alertmanager.matcher=cluster!="west"', OFTEN).ready()

        wait_for("two incidents", lambda: len(stored(bed)) >= 2)
        assert stored(bed) == {"inhibited": ["cdi_stale"], "on-one-replica": ["cdi_stale"]}
        assert (controller.metric("alertmanagers", state="read"), controller.metric("silenced_alerts")) == (2, 2)

        first_replica.close()
        wait_for("the dead replica to show", lambda: controller.metric("alertmanagers", state="unreadable") == 1)
        second.expire(silence)
        wait_for("the silence's end", lambda: "silenced" in stored(bed))
        assert "summary-silenced" not in stored(bed)


def test_an_alert_is_the_same_through_the_webhook_and_the_api(bed, releases, tmp_path):
    """Otherwise a repair that a person has cancelled would be opened again after an upgrade."""
    times = {"a": "2020-03-03T03:00:30.420Z", "b": "2020-03-03T03:00:30.000Z", "c": "2020-03-03T03:00:30.426+02:00"}
    for node in times:
        bed.add_node(node)
    hooked = bed.controller().ready()
    config = merged(NOBODY, releases["webhook"], hooked.url.split("/")[2], bed.token)
    with alertmanager(tmp_path, config) as server:
        for node, starts in times.items():
            server.fire(fault(node, "cdi_stale"), starts=starts)
        wait_for("the webhook's incidents", lambda: len(stored(bed)) == 3)
        bed.kubectl("annotate", "gpurepairs", "--all", f"{names.CANCEL}=true")
        for node in times:
            bed.wait(f"{node}-1", "Cancelled")
        reader = bed.controller(f"--alertmanager.url={server.url}", OFTEN).ready()
        wait_for("the alerts", lambda: reader.metric("alerts_total") >= 3)
        assert (reader.metric("alerts_total", outcome="duplicate"), len(bed.list(REPAIRS))) == (3, 3)


def test_tls_and_a_password(bed, tmp_path):
    authority, secret = trustme.CA(), tmp_path / "secret"
    secret.mkdir()
    authority.cert_pem.write_to_path(secret / "ca.crt")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    client = authority.issue_cert("remediator")
    client.cert_chain_pems[0].write_to_path(secret / "tls.crt")
    client.private_key_pem.write_to_path(secret / "tls.key")
    (secret / "username").write_text("reader\n")
    (secret / "password").write_text("a wrong one")
    tls = dict.fromkeys(("cert_file", "key_file"), str(tmp_path / "server.pem"))
    guarded = {
        "tls_server_config": tls
        | {"client_auth_type": "RequireAndVerifyClientCert", "client_ca_file": str(secret / "ca.crt")},
        "basic_auth_users": {"reader": bcrypt.hashpw(b"the right one", bcrypt.gensalt(4)).decode()},
    }
    session = direct()
    session.verify, session.cert = str(secret / "ca.crt"), (str(secret / "tls.crt"), str(secret / "tls.key"))
    session.auth = ("reader", "the right one")
    bed.add_node("a")
    bed.add_node("b")

    with alertmanager(tmp_path, web=guarded, session=session) as server:
        server.fire(fault("a", "cdi_stale"))
        controller = bed.controller(f"--alertmanager.url={server.url}/", f"--alertmanager.secret-dir={secret}", OFTEN)
        wait_for("the refusal", lambda: "it answered 401" in controller.process.log.read_text())
        assert (stored(bed), controller.ready().metric("alertmanagers", state="read")) == ({}, 0)
        (secret / "password").write_bytes(b"the right one\r\n")
        wait_for("the new password to be used", lambda: "a" in stored(bed))
        assert "right one" not in bed.stop()

    with alertmanager(tmp_path, web={"tls_server_config": tls}, session=session) as server:
        server.fire(fault("b", "cdi_stale"))
        add_operators_pod(bed, "alertmanager-0", server)
        bed.controller("--alertmanager.discover", OFTEN)
        wait_for("a discovered pod to be read over TLS", lambda: "b" in stored(bed))
