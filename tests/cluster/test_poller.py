"""Reading Alertmanager's API: the client against a small server, and the poller in front of a cluster in memory."""

import asyncio
import contextlib
import json
from unittest import mock

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from exporter.config_file import ConfigError
from remediator.cluster import alertmanager, alerts
from remediator.cluster.alertmanager import Server, UnreadableError
from remediator.cluster.api import ApiError
from remediator.cluster.poller import Poller
from tests.cluster import notifications
from tests.cluster.memory.host import CDI, RESET


def listed(node, check=None, silenced=False, starts="2031-03-03T03:00:30.426Z", **labels):
    """An alert as Alertmanager 0.28 lists it."""
    alert = notifications.alert(node, check, starts, **labels)
    status = {"state": "suppressed", "silencedBy": ["id"] if silenced else [], "inhibitedBy": ["65a0"], "mutedBy": []}
    return alert | {"status": status, "receivers": [{"name": "pager"}]}


def parsed(*items):
    return alerts.parse_list(json.dumps(items).encode())


def nodes_of(*items):
    hints, silenced = alerts.unsilenced(parsed(*items))
    return [hint.node for hint in hints], silenced


def test_an_alert_counts_once_unless_any_replica_has_silenced_it():
    a, b = listed("a", CDI), listed("b", CDI)
    assert nodes_of(a, b, a, listed("b", CDI, silenced=True), b) == (["a"], 1)


@pytest.mark.parametrize(
    ("summary", "severity", "holds"),
    [
        ("Unhealthy", "critical", 1),
        ("Unhealthy", "warning", 1),
        ("Degraded", "warning", 1),
        ("Degraded", "critical", 0),
    ],
)
def test_a_silence_on_a_summary_holds_for_the_alerts_behind_it(summary, severity, holds):
    items = [listed(node, CDI, severity=severity) for node in "ab"]
    items += [listed(node, alertname=f"NvidiaGpuNode{summary}", silenced=node == "a") for node in "ab"]
    assert nodes_of(*items) == (["a", "b"][holds:], holds)


@pytest.mark.parametrize(
    ("api", "webhook"), [(".420Z", ".42Z"), (".000Z", "Z"), (".100+02:00", ".1+02:00"), (".001Z",) * 2]
)
def test_an_alert_has_the_key_that_the_webhook_gives_it(api, webhook):
    body = notifications.notification(notifications.alert("a", CDI, f"2031-03-03T03:00:30{webhook}"))
    (alert,) = parsed(listed("a", CDI, starts=f"2031-03-03T03:00:30{api}"))
    assert (alert.hint,) == alerts.parse(json.dumps(body).encode()).hints


def test_an_alert_that_does_not_say_whether_it_is_silenced_costs_only_itself():
    broken = [listed("a", CDI) | {"status": {"state": "suppressed"}}, listed("a", CDI, xid=79), "alert", None]
    assert nodes_of(*broken, listed("b", CDI)) == (["b"], 0)
    with pytest.raises(ValueError, match="silencedBy"):
        parsed(*broken)


def read(handler, **server):
    async def ask():
        async with RawTestServer(handler) as running:
            return await alertmanager.read(Server(str(running.make_url("/prefix")), **server), ['cluster="east"'])

    return asyncio.run(ask())


def answering(**response):
    async def handler(request):
        handler.requests.append(request)
        return web.Response(**response)

    handler.requests = []
    return handler


@pytest.mark.parametrize(
    ("files", "header"),
    [
        ({"token": b"\xef\xbb\xbfs3cret\r\n"}, "Bearer s3cret"),
        ({"username": b"reader\n", "password": b"s3cret"}, "Basic cmVhZGVyOnMzY3JldA=="),
    ],
)
def test_it_asks_for_our_alerts_with_the_secrets_credentials(tmp_path, files, header):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    handler = answering(text=json.dumps([listed("a", CDI)]))
    assert [alert.node for alert in read(handler, secret=tmp_path)] == ["a"]
    (request,) = handler.requests
    assert (request.path, request.headers["Authorization"]) == ("/prefix/api/v2/alerts", header)
    assert request.query.getall("filter") == ['alertname=~"Nvidia(Gpu|Host).+"', 'cluster="east"']


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"Token": "x"}, "has none of token"),
        ({"username": "reader"}, "password"),
        ({"token": "two\nlines"}, "one line"),
        ({"ca.crt": "not a certificate"}, "not usable PEM"),
        ({"tls.crt": "x"}, "not usable PEM"),
    ],
)
def test_a_secret_that_cannot_work_is_named(tmp_path, files, named):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(ConfigError, match=named):
        alertmanager.credentials(tmp_path)


@pytest.mark.parametrize(
    ("response", "named"),
    [
        ({"status": 401, "text": "theirs"}, "401; give its URL and a Secret"),
        ({"status": 302, "headers": {"Location": "/theirs"}}, "answered 302"),
        ({"text": "<html>theirs"}, "not JSON"),
        ({"text": "[" * 100_000}, "not JSON"),
        ({"text": '{"theirs": []}'}, "not a list"),
        ({"body": b" " * (33 << 20)}, "larger than 32 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_answer_that_is_no_list_of_alerts_is_refused_and_not_quoted(response, named):
    handler = answering(**response)
    with pytest.raises(UnreadableError, match=named) as refusal:
        read(handler)
    assert (len(handler.requests), "theirs" in str(refusal.value)) == (1, False)


def test_an_answer_that_never_ends_is_given_up(monkeypatch):
    async def trickle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            while True:
                await response.write(b" ")
                await asyncio.sleep(0.01)
        return response

    assert alertmanager._TIMEOUT.total
    monkeypatch.setattr(alertmanager, "_TIMEOUT", aiohttp.ClientTimeout(total=0.05))
    with pytest.raises(UnreadableError, match="did not answer in time"):
        read(trickle)


@pytest.mark.parametrize(
    "url", ["am:9093", "ftp://am", "http://", "http://am:x", "http://am?a=b", "http://u:s3cret@am"]
)
def test_a_url_that_cannot_work_is_refused(url):
    with pytest.raises(ValueError, match=r"URL|Port") as refusal:
        alertmanager.parse_url(url)
    assert "s3cret" not in str(refusal.value)


def test_only_ready_pods_are_discovered_where_their_probes_point():
    def pod(address, ready="True", **probe):
        container = {"name": "alertmanager", "ports": [{"name": "web", "containerPort": 9000}]}
        containers = [
            {"name": "config-reloader"},
            container | ({"readinessProbe": {"httpGet": probe}} if probe else {}),
        ]
        status = {"podIP": address, "conditions": [{"type": "Ready", "status": ready}]}
        return {"metadata": {"creationTimestamp": "2031"}, "spec": {"containers": containers}, "status": status}

    pods = [
        pod("192.0.2.1", port="web", path="/-/ready", scheme="HTTP"),
        pod("2001:db8::1", port=9443, path="/am/-/ready", scheme="HTTPS"),
        pod("192.0.2.3", ready="False"),
        pod("192.0.2.4", port="web", path="/x?y=@z#"),
        *[pod("192.0.2.5")] * 50,
    ]
    servers = asyncio.run(alertmanager.discover(mock.Mock(call=mock.AsyncMock(return_value={"items": pods}))))
    assert [server.url for server in servers[:4]] == [
        *("http://192.0.2.1:9000", "https://[2001:db8::1]:9443/am"),
        *("http://192.0.2.4:9000/x%3Fy%3D%40z%23", "http://192.0.2.5:9093"),
    ]
    assert (len(servers), {server.secret for server in servers}) == (16, {None})


@pytest.fixture
def polled(make_cluster, monkeypatch):
    """A cluster whose poller reads `answers`, which has a list of alerts or an error for each Alertmanager."""
    cluster = make_cluster(nodes="", bystanders="ab")
    cluster.answers, cluster.servers = {}, mock.AsyncMock(side_effect=lambda: list(map(Server, cluster.answers)))

    async def answer(server, _):
        if isinstance(cluster.answers[server.url], Exception):
            raise cluster.answers[server.url]
        return parsed(*cluster.answers[server.url])

    monkeypatch.setattr(alertmanager, "read", answer)
    cluster.poller = Poller(cluster.replicas[0].intake, cluster.servers)
    cluster.spawn(cluster.poller.run(10))
    return cluster


def gauges(poller):
    return [value for family in poller.families() for _, value in family.samples]


def test_one_replica_that_answers_is_enough_and_a_problem_is_logged_once(polled, caplog):
    polled.answers |= {"dead": UnreadableError("no route"), "well": [listed("a", CDI), listed("b", CDI, silenced=True)]}
    assert (list(polled.run_for(45).repairs), gauges(polled.poller)) == (["a-1"], [1, 1, 1])
    assert [record.url for record in caplog.records if getattr(record, "error", "") == "no route"] == ["dead"]
    polled.servers.side_effect = ApiError(0, "away")
    assert gauges(polled.run_for(11).poller) == [0, 0, 0]


def test_a_new_alert_is_taken_at_once_and_an_unchanged_one_every_five_minutes(polled):
    counts = polled.replicas[0].intake.alerts
    polled.answers["one"] = [listed("a", CDI)]
    polled.run_for(120)
    assert (counts["opened"], counts["duplicate"]) == (1, 0)
    polled.answers["one"].append(listed("a", RESET))
    assert polled.run_for(11).latest("a").spec.checks == (CDI, RESET)
    polled.run_for(310)
    assert counts["duplicate"] == 2


def test_alerts_that_could_not_be_stored_are_offered_at_the_next_reading(polled):
    connection = polled.replicas[0].connection
    connection.cut()
    polled.answers["one"] = [listed("a", CDI)]
    assert polled.run_for(30).repairs == {}
    connection.restore()
    assert list(polled.run_for(20).repairs) == ["a-1"]
