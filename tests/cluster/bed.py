"""The chart on a real API server, with our processes run beside it under the chart's own service accounts.

There is no kubelet, so a test makes Nodes and ends evicted pods itself. Every client is given a kubeconfig of its own.
"""

import base64
import contextlib
import itertools
import json
import os
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass

import requests
from prometheus_client.parser import text_string_to_metric_families

from remediator.cluster import names
from remediator.cluster.gpurepair import OPEN
from tests.chart.helm import CHART, GPU, nested
from tests.cluster.notifications import notification
from tests.lab.cache import PROJECT
from tests.lab.process import free_port, wait_for

NAMESPACE = "gpu"
CONTROLLER, AGENT = f"{GPU}-remediator", f"{GPU}-agent"
NODES = "/api/v1/nodes"
REPAIRS = f"/apis/{names.API_VERSION}/namespaces/{NAMESPACE}/gpurepairs"
FLEET = f"/api/v1/namespaces/{NAMESPACE}/configmaps/{names.FLEET}"
PODS = "/api/v1/namespaces/default/pods"
EIGHT_GPUS = {"cpu": "8", "memory": "8Gi", "pods": "20", "nvidia.com/gpu": "8"}


def direct():
    session = requests.Session()
    session.trust_env = False
    return session


class Link:
    """A TCP relay on loopback, between our processes and the API server, that a test can cut."""

    def __init__(self, port):
        self._target, self._open, self._up = ("127.0.0.1", port), [], True
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if not self._up:
                    near.close()
                    continue
                far = socket.create_connection(self._target)
                self._open += [near, far]
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError), source:
            while (data := source.recv(1 << 16)) and self._up:
                sink.sendall(data)
        self._hang_up(sink)

    def _hang_up(self, *ends):
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def cut(self):
        self._up = False
        self._hang_up(*self._open)
        try:
            yield
        finally:
            self._up = True

    def close(self):
        self._hang_up(self._listener, *self._open)
        self._listener.close()


class Process:
    """One of ours. It is not started through the lab, so the guard watches it."""

    def __init__(self, argv, log, source=PROJECT):
        self._argv, self.log, self._source = [sys.executable, "-m", *map(str, argv)], log, source
        self.start()

    def start(self):
        environment = os.environ | {"HTTPS_PROXY": f"http://127.0.0.1:{free_port()}", "NO_PROXY": ""}  # to be ignored
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(self._argv, stdout=log, stderr=log, cwd=self._source, env=environment)

    def kill(self):
        self.child.kill()
        self.child.wait()


@dataclass
class Controller:
    process: Process
    url: str
    port: int
    token: str

    def ready(self):
        wait_for(f"the controller ({self.process.log})", lambda: direct().get(self._own("/-/ready")).ok)
        return self

    def _own(self, path):
        return f"http://127.0.0.1:{self.port}{path}"

    def post(self, *alerts, token=None, **options):
        if "data" not in options:
            options["json"] = notification(*alerts)
        return direct().post(
            self.url, headers={"Authorization": f"Bearer {token or self.token}"}, timeout=30, **options
        )

    def metric(self, name, **labels):
        families = text_string_to_metric_families(direct().get(self._own("/metrics")).text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == f"nvidia_remediator_{name}" and labels.items() <= s.labels.items()
        )


class Bed:
    def __init__(self, cluster, values=None, source=PROJECT):
        """`source` is the checkout whose chart is installed, and whose code the processes run."""
        self.cluster, self.directory, self.source = cluster, cluster.directory, source
        self.processes, self._serial = [], itertools.count()
        config = json.loads(cluster.kubeconfig.read_text())
        self.server = config["clusters"][0]["cluster"]["server"]
        self._admin = tuple(str(self.directory / name) for name in ("admin.crt", "admin.key"))
        for file, part in zip(self._admin, ("certificate", "key"), strict=True):
            (self.directory / file).write_bytes(base64.b64decode(config["users"][0]["user"][f"client-{part}-data"]))
        self._session = self.session()

        cluster.namespace(NAMESPACE)
        values = values or nested({"remediator.enabled": True, "nodeSelector": {"no": "node"}})
        cluster.helm("install", GPU, source / CHART.relative_to(PROJECT), "--namespace", NAMESPACE, values=values)
        self.token = base64.b64decode(
            self.get(f"/api/v1/namespaces/{NAMESPACE}/secrets/{CONTROLLER}")["data"]["token"]
        ).decode()
        wait_for("the CRD", lambda: self.get(REPAIRS))

    def session(self, token=None):
        session = direct()
        session.verify = str(self.directory / "ca.crt")
        if token:
            session.headers["Authorization"] = f"Bearer {token}"
        else:
            session.cert = self._admin
        return session

    def call(self, method, path, body=None, token=None, check=True):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        session = self.session(token) if token else self._session
        response = session.request(method, self.server + path, json=body, headers={"Content-Type": kind}, timeout=120)
        assert response.ok or not check, response.text
        return response.json()

    def get(self, path):
        return self.call("GET", path)

    def list(self, path):
        return self.call("GET", path)["items"]

    def kubectl(self, *words):
        return self.cluster.kubectl("--namespace", NAMESPACE, *words).stdout

    def watch(self, path, since):
        """Each event after the resourceVersion `since`, for as long as the caller reads."""
        with self.session().get(f"{self.server}{path}?watch=true&resourceVersion={since}", stream=True) as response:
            yield from map(json.loads, response.iter_lines(chunk_size=None))

    def add_node(self, name, labels=None):
        status = {"capacity": EIGHT_GPUS, "conditions": [{"type": "Ready", "status": "True"}]}
        self.call("POST", NODES, {"metadata": {"name": name, "labels": labels}, "status": status})
        return self.call("PATCH", f"{NODES}/{name}", {"spec": {"taints": None}})

    def add_pod(self, name, node, gpus=1, owner="ReplicaSet", **spec):
        """Running. Its owner's kind is one that no garbage collector can look up."""
        owners = [{"apiVersion": "lab.example/v1", "kind": owner, "name": name, "uid": "0", "controller": True}]
        container = {"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
        metadata = {"name": name, "labels": {"app": name}, "ownerReferences": owners}
        self.call("POST", PODS, {"metadata": metadata, "spec": {"nodeName": node, "containers": [container], **spec}})
        running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.call("PATCH", f"{PODS}/{name}/status", {"status": running})

    def wait_for_eviction(self, pod):
        wait_for(f"{pod} to be evicted", lambda: self.get(f"{PODS}/{pod}")["metadata"].get("deletionTimestamp"))

    def end_pod(self, name):
        self.call("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")

    def service_token(self, account, pod=None):
        spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}} if pod else {}
        path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": spec})["status"]["token"]

    def agent_token(self, node):
        """As the kubelet would ask for it: bound to a host pod on that node."""
        name = f"host-{next(self._serial)}"
        spec = {"nodeName": node, "serviceAccountName": AGENT, "containers": [{"name": "agent", "image": "none"}]}
        owner = {"apiVersion": "lab.example/v1", "kind": "DaemonSet", "name": "host", "uid": "0", "controller": True}
        pod = {"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec}
        self.call("POST", f"/api/v1/namespaces/{NAMESPACE}/pods", pod)
        return self.service_token(AGENT, name)

    def kubeconfig(self, token, link=None):
        config = json.loads(self.cluster.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": token}
        if link:
            config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{link.port}"
        return self.file(json.dumps(config))

    def link(self):
        return contextlib.closing(Link(int(self.server.rpartition(":")[2])))

    def file(self, text):
        path = self.directory / f"file-{next(self._serial)}"
        path.write_text(text)
        return path

    def start(self, *argv):
        self.processes.append(Process(argv, self.directory / f"process-{next(self._serial)}.log", self.source))
        return self.processes[-1]

    def controller(self, *flags, link=None, **policy):
        """With the release's own policy, but for the keys given."""
        charts = self.get(f"/api/v1/namespaces/{NAMESPACE}/configmaps/{CONTROLLER}")["data"]["policy.yaml"]
        webhook, probes = free_port(), free_port()
        process = self.start(
            *("remediator", "controller", f"--namespace={NAMESPACE}", *flags),
            f"--kubeconfig={self.kubeconfig(self.service_token(CONTROLLER), link)}",
            f"--policy={self.file(json.dumps(json.loads(charts) | policy))}",
            f"--webhook.token-file={self.file(self.token)}",
            f"--webhook.listen-address=127.0.0.1:{webhook}",
            f"--web.listen-address=127.0.0.1:{probes}",
        )
        return Controller(process, f"http://127.0.0.1:{webhook}/alerts", probes, self.token)

    def agent(self, node, root, link=None):
        """The real agent and engine on a fixture tree, whose commands are simulated."""
        return self.start(
            *("tests.cluster.simulated_agent", f"--namespace={NAMESPACE}", f"--node={node}", f"--host.root={root}"),
            *(f"--kubeconfig={self.kubeconfig(self.agent_token(node), link)}", "--diagnose-interval=2s"),
        )

    def repair(self, name):
        return self.get(f"{REPAIRS}/{name}")

    def wait(self, name, phase, reason=None, timeout=60):
        def reached():
            status = self.repair(name)["status"]
            if status["phase"] not in (*OPEN, phase):
                raise RuntimeError(f"{name} has ended without being {phase}: {status}")
            assert status["phase"] == phase and reason in (None, status.get("reason")), status
            return status

        return wait_for(f"{name} to be {phase} {reason or ''}", reached, timeout)

    def approve(self, name):
        """With the very command that the repair's message gives."""
        self.kubectl(*self.wait(name, "AwaitingApproval")["message"].partition("kubectl ")[2].split())

    def wait_until_given_back(self, *nodes):
        def clean():
            for node in (self.get(f"{NODES}/{name}") for name in nodes):
                assert not node["spec"].get("unschedulable"), node
                assert names.FENCE not in str(node["spec"].get("taints")), node
                assert (
                    not {names.HOLD, "karpenter.sh/do-not-disrupt"} & node["metadata"].get("annotations", {}).keys()
                ), node
                assert names.PAUSE_LABEL not in node["metadata"].get("labels", {}), node
            assert json.loads(self.get(FLEET)["data"]["ledger.json"])["slots"] == []
            return True

        wait_for(f"{nodes} to be given back", clean)

    def stop(self):
        """Ends our processes, and returns what they logged."""
        for process in self.processes:
            process.kill()
        logs, self.processes = [process.log.read_text() for process in self.processes], []
        return "\n".join(logs)

    def clear(self):
        for repair in self.list(REPAIRS):
            if repair["metadata"].get("finalizers"):
                self.call("PATCH", f"{REPAIRS}/{repair['metadata']['name']}", {"metadata": {"finalizers": None}})
        for path in (REPAIRS, NODES, FLEET, f"{PODS}?gracePeriodSeconds=0"):
            self.call("DELETE", path, check=False)


class Cordons:
    """The most nodes that have been cordoned at once, from every change to a Node."""

    def __init__(self, bed):
        self.most = 0
        since = bed.call("GET", f"{NODES}?limit=1")["metadata"]["resourceVersion"]
        threading.Thread(target=self._count, args=(bed.watch(NODES, since),), daemon=True).start()

    def _count(self, events):
        cordoned = set()
        with contextlib.suppress(requests.RequestException):
            for event in events:
                node = event["object"]
                held = event["type"] != "DELETED" and node["spec"].get("unschedulable")
                (cordoned.add if held else cordoned.discard)(node["metadata"]["name"])
                self.most = max(self.most, len(cordoned))
