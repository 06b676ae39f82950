"""The real webhook, in front of a cluster in memory. test_lab_intake.py calls it over HTTP."""

import asyncio
import json

import pytest

from tests.cluster.memory.cluster import TOKEN
from tests.cluster.memory.host import CDI, RESET
from tests.cluster.notifications import alert, notification

BODY = json.dumps(notification(alert("a", CDI))).encode()
AUTHORISED = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(nodes="", bystanders="ab")


def status(cluster, body=BODY, headers=AUTHORISED, **request):
    return cluster.complete(cluster.replicas[0].call(body, headers, **request)).status


@pytest.mark.parametrize(
    "given", [None, "", "Bearer", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", "Bearer \udcff"]
)
def test_a_call_without_the_token_opens_nothing(cluster, given):
    headers = {} if given is None else {"Authorization": given}
    assert (status(cluster, headers=headers), cluster.settle().repairs) == (401, {})
    assert (status(cluster), list(cluster.repairs)) == (200, ["a-1"])


def test_the_token_is_read_for_each_call_and_a_missing_one_admits_nobody(cluster):
    cluster.token_file.write_text("a-new-token-from-the-secret\n")
    assert status(cluster) == 401
    cluster.token_file.write_text("")
    assert (status(cluster, headers={"Authorization": "Bearer "}), cluster.repairs) == (503, {})


@pytest.mark.parametrize(
    ("call", "expected"), [({"path": "/"}, 404), ({"method": "GET"}, 405), ({"body": b"{"}, 400)], ids=str
)
def test_a_call_that_could_never_succeed_is_refused(cluster, call, expected):
    assert (status(cluster, **call), cluster.repairs) == (expected, {})


def test_a_body_over_the_limit_is_refused(cluster):
    assert status(cluster, BODY + b" " * (16 << 20)) == 413


def test_an_alert_for_an_unknown_node_is_dropped(cluster):
    assert (cluster.alert("gone", CDI), cluster.repairs) == ("unknown_node", {})


def test_without_the_api_server_it_asks_for_a_retry(cluster):
    connection = cluster.replicas[0].connection
    connection.cut()
    assert [status(cluster), status(cluster.run_for(1))] == [503, 503]
    connection.restore()
    assert (status(cluster.settle()), list(cluster.repairs)) == (200, ["a-1"])


def test_a_slow_write_outlives_its_call_and_is_not_repeated(cluster):
    connection = cluster.replicas[0].connection
    connection.delays = lambda request: request.resource == "gpurepairs" and request.method == "POST"
    assert [status(cluster), status(cluster)] == [503, 503]
    (write,) = connection.delayed
    connection.deliver(write)
    assert (status(cluster), list(cluster.repairs)) == (200, ["a-1"])


def test_alerts_to_two_controllers_at_once_make_one_object(cluster):
    cluster.add_replica()
    first, second = cluster.settle().replicas

    async def both():
        return await asyncio.gather(first.notify(alert("a", CDI)), second.notify(alert("a", RESET)))

    assert [response.status for response in cluster.complete(both())] == [200, 200]
    assert {name: repair.spec.checks for name, repair in cluster.repairs.items()} == {"a-1": (CDI, RESET)}


def test_a_name_that_somebody_has_used_for_another_node_is_passed_over(cluster):
    cluster.add_repair("a-1", "b", CDI)
    assert (cluster.alert("a", CDI), cluster.latest("a").name) == ("opened", "a-2")
