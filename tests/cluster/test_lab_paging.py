"""Six faults, from real exporters through Prometheus and the shipped inhibit rules to a pager, and to their repair.

Each node is a fixture tree with the real host exporter and agent, and the demo backend as its gpu pod. The rules keep
their proportions, but a minute takes three seconds.
"""

import contextlib
import json
import re
import time
from dataclasses import dataclass

import pytest

from remediator.cluster import names
from tests.chart.helm import GPU, one
from tests.cluster.alerting import alertmanager, merged, people, prometheus, release
from tests.cluster.bed import FLEET, REPAIRS
from tests.host.node import GPUS, healthy
from tests.lab.process import free_port, wait_for
from tests.repair import faults
from tests.repair.simulated import Simulated
from tests.serving import serve

pytestmark = pytest.mark.lab

MINUTE = 3


@dataclass(frozen=True)
class Fault:
    xid: int
    symptoms: tuple  # the demo backend's faults
    alerts: tuple  # some of those that it raises, the last to fire among them
    action: str
    repair: str


RESET = ("NvidiaGpuXidCritical", "NvidiaGpuRecoveryActionNeeded", "NvidiaHostGpuNeedsReset")
MEMORY = ("NvidiaGpuUncorrectableEccErrors", "NvidiaGpuRowRemapPending")
FAILING = "NvidiaGpuExporterCollectionFailing"
LOST = ("NvidiaGpuLost", "NvidiaHostGpuMissing", "NvidiaHostGpuNeedsReboot", FAILING)
MISMATCH = ("NvidiaHostDriverVersionMismatch", "NvidiaHostCdiStale", FAILING)
FAULTS = {
    "xid-48": Fault(48, ("xid", "ecc", "remap_pending", "reset"), (*RESET, *MEMORY), "Reset the GPU", "gpu_reset"),
    "xid-79": Fault(79, ("xid", "lost"), LOST, "Reboot", "reboot"),
    "xid-94": Fault(
        94, ("xid", "ecc", "remap_pending"), ("NvidiaGpuXidWarning", *MEMORY), "reset the GPU", "gpu_reset"
    ),
    "xid-95": Fault(95, ("xid", "ecc", "remap_pending", "reset"), (*RESET, *MEMORY), "Reset the GPU", "gpu_reset"),
    "xid-119": Fault(119, ("xid", "reset"), RESET, "Reset the GPU", "gpu_reset"),
    "mismatch": Fault(0, ("driver",), MISMATCH, "Reload or reboot", "driver_reload"),
}


def hurried(spec, age):
    """Shorten each wait. The Xids are `age` seconds old by the time that Prometheus starts."""

    def seconds(match):
        return f"{int(match[1]) * MINUTE * (60 if match[2] == 'h' else 1)}s"

    text = re.sub(r'(?:(?<=\[)|(?<=offset )|(?<="for": "))(\d+)([mh])\b', seconds, json.dumps(spec))
    return json.loads(text.replace("< 600", f"< {10 * MINUTE + age}").replace("> 300", f"> {5 * MINUTE}"))


class Node:
    def __init__(self, directory, name, fault):
        self.name, self._fault, self.ports = name, fault, (free_port(), free_port())
        self.tree, self._demo = healthy(directory / name), directory / f"{name}.yaml"
        self._pods = contextlib.ExitStack()
        if fault.xid:
            faults.xid(self.tree, fault.xid)
        else:
            faults.upgraded_driver(self.tree)
        Simulated(self.tree).set(gpus={GPUS[0]: {"remap_pending": "remap_pending" in fault.symptoms}})

    def start_pods(self, broken):
        self.stop_pods()
        symptoms = [
            {"kind": kind} | ({"xid": self._fault.xid} if kind == "xid" else {}) for kind in self._fault.symptoms
        ]
        self._demo.write_text(json.dumps({"gpus": 2, "mig": [], "faults": symptoms if broken else []}))
        gpu_pod = ("--collect.backend=demo", f"--demo-config={self._demo}", "--no-collect.host")
        host_pod = ("--collect.backend=none", f"--host.root={self.tree.path}")
        for port, flags in zip(self.ports, (gpu_pod, host_pod), strict=True):
            self._pods.enter_context(serve(*flags, f"--web.listen-address=127.0.0.1:{port}"))

    def stop_pods(self):
        self._pods.close()


@pytest.mark.timeout(400)
def test_each_fault_is_one_notification_and_is_repaired(bed, tmp_path):
    objects = release({"remediator.enabled": True, "host.rules.inhibit.enabled": True})
    nodes = [Node(tmp_path, name, fault) for name, fault in FAULTS.items()]
    with contextlib.ExitStack() as stack:
        pager = stack.enter_context(people())
        # Each alert is a group of its own, so that grouping hides none.
        route = {"receiver": "pager", "group_by": ["..."], "group_wait": f"{MINUTE}s", "group_interval": "1s"}
        config = merged({"route": route, "receivers": pager.receivers("pager")}, objects)
        server = stack.enter_context(alertmanager(tmp_path, config))
        flags = (f"--alertmanager.url={server.url}", "--alertmanager.interval=1s")
        controller = bed.controller(*flags, automatic=True, maxDisrupted=len(nodes))
        for node in nodes:
            stack.callback(node.stop_pods)
            bed.add_node(node.name)
            bed.agent(node.name, node.tree.path)
        for number in range(30):  # so that the fence has room for all six
            bed.add_node(f"well-{number}")
        controller.ready()
        wait_for("the fleet's ConfigMap", lambda: bed.get(FLEET))
        bed.kubectl("annotate", "configmap", names.FLEET, f"{names.PAUSED}=until every alert has fired")

        began = time.monotonic()
        for node in nodes:
            node.start_pods(broken=True)
        rules = hurried(one(objects, "PrometheusRule", GPU)["spec"], age=int(time.monotonic() - began) + 10)
        targets = [(controller.port, {}), *((port, {"node": node.name}) for node in nodes for port in node.ports)]
        query = stack.enter_context(prometheus(tmp_path, rules, targets, server))

        def fired(node):
            series = query(f'present_over_time(ALERTS{{node="{node}", alertstate="firing"}}[1h])')
            return {labels["alertname"] for labels, _ in series}

        def all_have_fired():
            for name, fault in FAULTS.items():
                assert fired(name) >= set(fault.alerts), (name, fired(name))
            return True

        wait_for("every alert", all_have_fired, timeout=120)
        bed.kubectl("annotate", "configmap", names.FLEET, f"{names.PAUSED}-")

        for node in nodes:
            status = bed.wait(f"{node.name}-1", "Succeeded", timeout=120)
            assert FAULTS[node.name].repair in status["attempts"][-1]["repairs"]
            node.start_pods(broken=False)
        wait_for("every alert to end", lambda: not query("ALERTS"), timeout=150)

    sent = [alert for notification in pager.notifications for alert in notification["alerts"]]
    assert sorted((alert["labels"].get("node", ""), alert["labels"]["alertname"]) for alert in sent) == [
        (name, "NvidiaGpuNodeUnhealthy") for name in sorted(FAULTS)
    ]
    for alert in sent:
        name, text = alert["labels"]["node"], alert["annotations"]["description"]
        print(text)
        assert FAULTS[name].action in text.splitlines()[0]
        assert f"--field-selector spec.nodeName={name} " in text
        assert name == "mismatch" or "Pods on them: research/llm-pretrain-0\n" in text
    assert all(len(each["status"].get("attempts", ())) <= 1 for each in bed.list(REPAIRS))
