"""A failed switch, through real Prometheus and Alertmanager with the shipped rules and inhibit rules, to a pager."""

import contextlib

import pytest
from prometheus_client import CollectorRegistry, Gauge, start_http_server

from tests.chart.helm import GPU, one
from tests.cluster.alerting import alertmanager, merged, people, prometheus, release
from tests.cluster.test_lab_paging import MINUTE, hurried
from tests.lab.process import wait_for

pytestmark = pytest.mark.lab

FLEET, OF_A_NODE = "NvidiaFleetRdmaPortsDown", "NvidiaHostRdmaPortDown"
NODES = [f"gpu-{number}" for number in range(6)]


@pytest.mark.timeout(300)
def test_a_switch_that_takes_many_ports_down_is_one_notification(tmp_path):
    objects = release({"host.rules.inhibit.enabled": True})
    registry = CollectorRegistry()
    failed = Gauge("nvidia_host_check_failed", "Stands in for the host pods.", ["node", "check"], registry=registry)
    ports = [failed.labels(node, "rdma_port_down") for node in NODES]
    with contextlib.ExitStack() as stack:
        pods, _ = start_http_server(0, "127.0.0.1", registry)
        stack.callback(pods.server_close)
        stack.callback(pods.shutdown)
        pager = stack.enter_context(people())
        # Each alert is a group of its own, so that grouping hides none.
        route = {"receiver": "pager", "group_by": ["..."], "group_wait": f"{MINUTE}s", "group_interval": "1s"}
        config = merged({"route": route, "receivers": pager.receivers("pager")}, objects)
        server = stack.enter_context(alertmanager(tmp_path, config))
        rules = hurried(one(objects, "PrometheusRule", GPU)["spec"], age=0)
        query = stack.enter_context(prometheus(tmp_path, rules, [(pods.server_port, {})], server))

        def have_fired_for_a_while():
            return len(query(f'ALERTS{{alertname="{OF_A_NODE}", alertstate="firing"}} offset {3 * MINUTE}s')) == 5

        wait_for("ten quiet minutes", lambda: query(f"nvidia_host_check_failed offset {10 * MINUTE}s"), timeout=90)
        for port in ports[:5]:
            port.set(1)
        wait_for("the nodes' own alerts", have_fired_for_a_while, timeout=90)
        states = [alert["status"]["state"] for alert in server.alerts() if alert["labels"]["alertname"] == OF_A_NODE]
        assert states == ["suppressed"] * 5

        for port in ports:
            port.set(0)
        calm = f'absent_over_time(ALERTS{{alertname=~"{FLEET}|{OF_A_NODE}|NvidiaGpuNode.+"}}[{3 * MINUTE}s])'
        wait_for("the alerts to end", lambda: query(calm), timeout=90)

    sent = [alert for notification in pager.notifications for alert in notification["alerts"]]
    assert [alert["labels"]["alertname"] for alert in sent] == [FLEET]
    assert sent[0]["annotations"]["summary"] == "5 nodes have lost an RDMA port together"
