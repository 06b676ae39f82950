"""The test bed: nodes with their agents, one or more controllers, and an operator's commands.

    cluster = make_cluster(Policy(automatic=True))      # a fixture; by default there is one node, a
    cluster.add_pod("a", "training", gpus=1)
    cluster.break_node("a", RESET)                      # a real fault, and its alert through the webhook
    assert cluster.settle().outcome("a") == "Succeeded"

Nothing runs between a test's statements. Time passes only in `settle`, `wait`, `run_until`, `run_for` and `alert`.
A task that crashes, or an error with a traceback in the log, fails the test.
"""

import contextlib
import functools
import itertools
import json
import logging
import random
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest import mock

import yaml

from remediator.cluster import clock, fleet, gpurepair, metrics, names, nodes
from remediator.cluster.api import NODES, STRATEGIC, repairs_path
from remediator.cluster.controller import Controller
from remediator.cluster.decide.incident import number
from remediator.cluster.intake import PATH, Intake
from remediator.cluster.policy import Policy
from tests.cluster import notifications
from tests.cluster.memory.apiserver import ApiServer
from tests.cluster.memory.host import Host
from tests.cluster.memory.loop import VirtualLoop
from tests.cluster.memory.network import Connection

START = datetime(2031, 3, 3, 12, tzinfo=UTC)  # a Monday
TOKEN = "a-token-for-the-tests"
NAMESPACE = "gpu"
REPAIRS = repairs_path(NAMESPACE)
FLEET = f"/api/v1/namespaces/{NAMESPACE}/configmaps/{names.FLEET}"
PODS = "/api/v1/namespaces/work/pods"
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}

_QUIET_SECONDS = 11  # The controller polls a repair at least every 10 seconds.
_SWEEP_SECONDS = 61  # It looks at every node once a minute.
_POD_SECONDS = 0.5  # how long an evicted pod takes to end
_LONGEST_RUN, _MOST_WRITES = 900, 3000  # More seconds or writes than this in one call mean a fault in the code.
_load_yaml_once = functools.cache(yaml.safe_load)  # Parsing the CDI spec is half of each look at a node.


class Replica:
    """One controller process with its webhook."""

    def __init__(self, cluster):
        self.connection = Connection(cluster.server, cluster.latency)
        self._cluster, self._task = cluster, None
        self.start()

    def start(self):
        """Start the process, with nothing in memory. One that runs is killed first."""
        self.kill()
        api, cluster = self.connection.api, self._cluster
        self.controller = Controller(api, NAMESPACE, cluster.policy)
        self.intake = Intake(api, self.controller.state, cluster.policy, cluster.token_file)
        self._task = cluster.spawn(self.controller.run(self.intake.crowded))

    def kill(self):
        if self._task:
            self._task.cancel()
            self._task = None

    async def call(self, body, headers, method="POST", path=PATH):
        """Call the webhook with the parts of an aiohttp request that it reads."""

        async def chunks():
            yield body

        content = SimpleNamespace(iter_any=chunks)
        request = SimpleNamespace(method=method, path=path, headers=headers, content=content, content_length=len(body))
        return await self.intake(request)

    async def notify(self, *alerts):
        body = json.dumps(notifications.notification(*alerts)).encode()
        return await self.call(body, {"Authorization": f"Bearer {TOKEN}"})

    def families(self):
        with self._cluster.virtual_time():
            return metrics.families(self.controller, self.intake)


class MemoryCluster:
    """Use it in a `with` block. `node_options` are those of `add_node`.

    Each of `nodes` has a machine and an agent. `bystanders` are only Node objects, which cost next to nothing.
    """

    namespace = NAMESPACE

    def __init__(
        self,
        directory,
        policy=None,
        nodes="a",
        bystanders="",
        *,
        seed=0,
        latency=0.005,
        diagnose_interval=60,
        **node_options,
    ):
        self.policy, self.latency, self.diagnose_interval = policy or Policy(), latency, diagnose_interval
        self.loop = VirtualLoop()
        self.server = ApiServer(lambda: self.now)
        self.server.observers.append(self._observe)
        self.hosts = {}
        self.evicted = []  # the names of pods, in order
        self.invariants = []  # Each is called after every write to the API server, and whenever a run begins.
        self.token_file = directory / "token"
        self.token_file.write_text(TOKEN)
        self._directory, self._serial, self._jitter = directory, itertools.count(1), random.Random(seed)
        self._pods, self._failures, self._parsed = {}, [], {}
        self._until, self._last_change = None, 0.0
        self._log = _Tracebacks(self._fail)
        self.loop.set_exception_handler(lambda _, about: self._fail(about.get("exception") or AssertionError(about)))
        for name in nodes:
            self.add_node(name, **node_options)
        for name in bystanders:
            self.add_node(name, machine=False, **node_options)
        self.replicas = [Replica(self)]
        self.run_until(lambda: self.server.objects["configmaps"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.invariants.clear()
        self.loop.shut_down()

    # Time

    @property
    def now(self):
        return START + timedelta(seconds=self.loop.time())

    def run_for(self, seconds):
        self._run(seconds)
        return self

    def run_until(self, condition):
        """Run until `condition()` holds, and stop right after the write that made it so."""
        end = self.loop.time() + _LONGEST_RUN
        while not condition():
            assert self.loop.time() < end, f"it never happened: {self.summary()}"
            self._run(1, until=condition)
        return self

    def run_to(self, node, phase):
        """Run until the node's latest repair is in a phase."""
        return self.run_until(lambda: self.latest(node).status.phase == phase)

    def settle(self):
        """Run until nothing more happens without a long wait. That takes some 15 seconds on the cluster's clock."""
        start = self._last_change = self.loop.time()
        first_version = self.server.version
        while (left := self._last_change + _QUIET_SECONDS - self.loop.time()) > 0:
            endless = self.loop.time() > start + _LONGEST_RUN or self.server.version > first_version + _MOST_WRITES
            assert not endless, f"the cluster never comes to rest: {self.summary()}"
            self._run(left)
        return self

    def wait(self, **duration):
        """Let a timedelta's worth of time pass, and settle. All but its last minute is skipped, as if in a sleep."""
        seconds = timedelta(**duration).total_seconds()
        self.loop.jump(max(0, seconds - _SWEEP_SECONDS))
        return self.run_for(min(seconds, _SWEEP_SECONDS)).settle()

    def complete(self, coroutine):
        """Run until a coroutine has ended, and return its result."""
        task = self.loop.create_task(coroutine)
        task.add_done_callback(lambda _: self.loop.stop())
        self.run_until(task.done)
        return task.result()

    def spawn(self, coroutine):
        """Run a coroutine in the background."""
        task = self.loop.create_task(coroutine)
        task.add_done_callback(lambda _: task.cancelled() or self._fail(task.exception()))
        return task

    @contextlib.contextmanager
    def virtual_time(self):
        """Replace the remediator's clock, two things that would make runs differ, and two that only cost time."""
        with (
            mock.patch.object(clock, "now", lambda: self.now),
            mock.patch("time.thread_time", lambda: 0.0),
            mock.patch("random.uniform", self._jitter.uniform),
            mock.patch("os.fsync", lambda descriptor: None),
            mock.patch("yaml.safe_load", _load_yaml_once),
        ):
            yield

    def _run(self, seconds, until=None):
        timer, self._until = self.loop.call_later(seconds, self.loop.stop), until
        logger = logging.getLogger("remediator")
        logger.addHandler(self._log)
        try:
            with self.virtual_time():
                self.loop.run_forever()
        finally:
            logger.removeHandler(self._log)
            timer.cancel()
            self._until = None
        if self._failures:
            raise self._failures.pop(0)

    def _fail(self, error):
        if error:
            self._failures.append(error)
            self.loop.stop()

    def on_change(self):
        self._last_change = self.loop.time()
        try:
            for invariant in self.invariants:
                invariant()
            if self._until and self._until():
                self.loop.stop()
        except Exception as error:  # Raised here, it would reach the code under test.
            self._fail(error)

    # Alertmanager

    def alert(self, node, check, key=None):
        """Send an alert, and return what the webhook made of it, such as "opened". Repeats share a `key`."""
        replica, alert = self.replicas[0], notifications.alert(node, check, starts=key or str(next(self._serial)))
        self.run_until(lambda: replica.controller.state.connected).run_for(4 * self.latency)
        before = replica.intake.alerts.copy()
        response = self.complete(replica.notify(alert))
        assert response.status == 200, response.text
        (outcome,) = replica.intake.alerts - before
        return outcome

    def break_node(self, node, check, key=None, incurable=False):
        """Cause a fault, and send its alert."""
        self.hosts[node].break_(check, incurable)
        return self.alert(node, check, key)

    # The operator

    def set_policy(self, policy):
        """Restart the controllers with another policy, as `helm upgrade` does."""
        self.policy = policy
        for replica in self.replicas:
            replica.start()

    def add_replica(self):
        self.replicas.append(Replica(self))
        return self.replicas[-1]

    def add_node(self, name, *, machine=True, gpus=8, allocatable=None, **changes):
        """Register a Node, on a new machine unless the name still has one. `changes` are for `change_node`."""
        if machine and (name not in self.hosts or self.hosts[name].is_gone):
            self.hosts[name] = Host(self, name, self._directory / f"{name}-{next(self._serial)}")
            self.hosts[name].start_agent()
        status = {"capacity": {"nvidia.com/gpu": str(gpus)}, "conditions": [{"type": "Ready", "status": "True"}]}
        status["nodeInfo"] = {"systemUUID": self.hosts[name].tree.path.name if machine else name}
        self.server.request("POST", NODES, {"metadata": {"name": name}, "spec": {}, "status": status})
        self.set_allocatable(name, gpus if allocatable is None else allocatable)
        self.change_node(name, **changes)

    def change_node(self, name, *, labels=None, annotations=None, **spec):
        """Patch a Node. None removes a label or an annotation; `spec` takes `unschedulable` and `taints`."""
        metadata = {"labels": labels or {}, "annotations": annotations or {}}
        self.server.request("PATCH", f"{NODES}/{name}", {"metadata": metadata, "spec": spec})

    def delete_node(self, name, *, keep_machine=False):
        """Delete a Node with its pods. A machine that is kept works on, and `add_node` registers it again."""
        if not keep_machine:
            self.hosts[name].power_off()
        self.server.request("DELETE", f"{NODES}/{name}")
        for pod in self.server.request("GET", PODS, query={"fieldSelector": f"spec.nodeName={name}"})["items"]:
            self.end_pod(pod["metadata"]["name"])

    def add_repair(self, name, node, *checks):
        body = {"metadata": {"name": name}, "spec": {"node": node, "checks": list(checks)}}
        self.server.request("POST", REPAIRS, body)

    def annotate(self, repair, key, value="true"):
        self.server.request("PATCH", f"{REPAIRS}/{repair}", {"metadata": {"annotations": {key: value}}})

    def approve(self, repair, evict=False):
        """Approve the plan that the repair shows now, and if told to, the eviction of the jobs that it waits for."""
        self.annotate(repair, names.APPROVE, self.repairs[repair].agent.plan.hash + ("-evict" if evict else ""))

    def cancel(self, repair):
        self.annotate(repair, names.CANCEL)

    def release(self, repair):
        self.annotate(repair, names.RELEASE)

    def delete_repair(self, repair):
        self.server.request("DELETE", f"{REPAIRS}/{repair}")

    def pause(self, reason="by hand"):
        self.server.request("PATCH", FLEET, {"metadata": {"annotations": {names.PAUSED: reason}}})

    def resume(self):
        self.pause(None)

    # The kubelets

    def set_ready(self, node, ready):
        if node not in self.nodes:
            return
        body = {"status": {"conditions": [{"type": "Ready", "status": str(ready)}]}}
        self.server.request("PATCH", f"{NODES}/{node}/status", body, STRATEGIC)

    def set_allocatable(self, node, gpus):
        body = {"status": {"allocatable": {"nvidia.com/gpu": str(gpus)}}}
        self.server.request("PATCH", f"{NODES}/{node}/status", body)

    def add_pod(
        self, node, name, *, gpus=0, owner="ReplicaSet", protected=False, stuck=False, annotations=None, **spec
    ):
        """Start a pod. A disruption budget guards a `protected` one, and a `stuck` one ends only by `end_pod`."""
        owners = [{"kind": owner, "name": name, "controller": True}] if owner else []
        container = {"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": str(gpus)}}}
        metadata = {"name": name, "labels": {"app": name}, "annotations": annotations, "ownerReferences": owners}
        pod = {"metadata": metadata, "spec": {"nodeName": node, "containers": [container], **spec}}
        self._pods[name] = SimpleNamespace(body=pod, stuck=stuck, comes_back=owner == "DaemonSet")
        self._start_pod(pod)
        if protected and ("work", name) not in self.server.objects["poddisruptionbudgets"]:
            rule = {"minAvailable": 1, "selector": {"matchLabels": {"app": name}}}
            budgets = "/apis/policy/v1/namespaces/work/poddisruptionbudgets"
            self.server.request("POST", budgets, {"metadata": {"name": name}, "spec": rule})

    def add_device_plugin(self, node):
        socket = {"name": "socket", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}
        self.add_pod(node, f"nvidia-plugin-{node}", owner="DaemonSet", volumes=[socket])

    def end_pod(self, name):
        self.server.request("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})

    def _start_pod(self, pod):
        self.server.request("POST", PODS, pod)
        running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.server.request("PATCH", f"{PODS}/{pod['metadata']['name']}/status", {"status": running})

    def _observe(self, change):
        metadata = change.new["metadata"] if change.new else {}
        if change.resource == "pods" and "deletionTimestamp" in metadata:
            self.evicted.append(metadata["name"])
            if not self._pods[metadata["name"]].stuck:
                self.loop.call_later(_POD_SECONDS, self._end_evicted_pod, change.new)
        self.on_change()

    def _end_evicted_pod(self, pod):
        name = pod["metadata"]["name"]
        if self.server.objects["pods"].get(("work", name)) is pod:
            self.end_pod(name)
            if self._pods[name].comes_back:
                self._start_pod(self._pods[name].body)

    # What there is to see

    nodes = property(lambda self: self._all("nodes", nodes.parse_node))
    repairs = property(lambda self: self._all("gpurepairs", gpurepair.parse))
    fleet = property(lambda self: self._all("configmaps", fleet.parse)[names.FLEET])

    def _all(self, resource, parse):
        """Return the stored objects by name, as the controller would read them."""
        found = {}
        for (_, name), item in self.server.objects[resource].items():
            version = item["metadata"]["resourceVersion"]
            if version not in self._parsed:
                self._parsed[version] = parse(item)
            found[name] = self._parsed[version]
        return found

    def labels(self, node):
        return self.server.request("GET", f"{NODES}/{node}")["metadata"].get("labels", {})

    def events(self):
        """Return the reasons of the Events so far, in order."""
        return [event["reason"] for event in self.server.objects["events"].values()]

    def latest(self, node):
        own = [repair for repair in self.repairs.values() if repair.node == node]
        return max(own, key=lambda repair: (repair.created, number(repair)))

    def outcome(self, node):
        """Describe the node's latest repair in a few words, such as "Failed NodeLost held"."""
        return _outcome(self.latest(node))

    def summary(self):
        return {name: f"{_outcome(repair)}: {repair.status.message}" for name, repair in self.repairs.items()}

    def ran(self, node):
        return self.hosts[node].ran

    def cordoned(self):
        return [name for name, node in self.nodes.items() if node.unschedulable]

    def fenced(self):
        return [name for name, node in self.nodes.items() if node.fenced]

    def track(self, measure):
        """Return a set that collects each value that `measure()` takes from now on."""
        seen = {measure()}
        self.invariants.append(lambda: seen.add(measure()))
        return seen


def _outcome(repair):
    status = repair.status
    words = [status.phase, status.reason, "held" if status.held else ""]
    return " ".join(filter(None, words))


class _Tracebacks(logging.Handler):
    """The remediator's loops log an exception and carry on, which would hide it from a test."""

    def __init__(self, fail):
        super().__init__(logging.ERROR)
        self._fail = fail

    def emit(self, record):
        if record.exc_info:
            self._fail(record.exc_info[1])
