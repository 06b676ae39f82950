"""Random histories: two controllers on lagging views, late writes, crashes, dead agents and edits by hand.

The controllers, webhooks, agents and engines are the real ones. A failure names its seed, and the same seed gives the
same history.
"""

import random
from collections import Counter
from datetime import timedelta

import pytest

from exporter.checks.catalogue import GPU_FAULTS
from remediator.cluster import names
from remediator.cluster.gpurepair import DAMAGED, FENCED, JOBS, NODE_DELETED, NODE_LOST, OVER_CAP, Phase
from remediator.cluster.nodes import AUTOSCALER_ANNOTATIONS
from remediator.cluster.policy import Fence, Policy
from tests.cluster.memory import edits
from tests.cluster.memory.cluster import CONTROL_PLANE, MemoryCluster
from tests.cluster.memory.host import CDI, FAULTS, FILES, HANDLER, REPLACE, RESET
from tests.cluster.notifications import alert

PLUGIN = {"nvidia.com/gpu.deploy.device-plugin": "true"}
NODES = ["a", "b", "c", "master-1", "master-2"]
SPARED = ["b", "c"]  # These get only faults that leave their jobs running.
HEALTHY, THEIRS = "healthy", "cordoned-by-somebody"
THEIR_ANNOTATION = AUTOSCALER_ANNOTATIONS[0]
WATCHED = ("nodes", "gpurepairs", "configmaps")
QUICK_SEEDS = 8


class History:
    """Each method from `run` to `replace_node` is one thing that can happen. `play` says how often."""

    def __init__(self, directory, seed):
        self.random = dice = random.Random(seed)
        policy = Policy(
            automatic=seed % 2 == 1,
            max_disrupted=dice.choice([1, 1, 2, 3]),
            max_in_place=dice.choice([1, 2]),
            stop_after_failures=dice.choice([2, 5]),
            fence=Fence(max_nodes=dice.choice([1, 2, 3]), percentage=False),
        )
        self.cluster = cluster = MemoryCluster(directory, policy, "", seed=seed, latency=0.05, diagnose_interval=3600)
        self.machines = []  # every Host so far, also those that have been replaced
        for name in [*NODES, HEALTHY, THEIRS]:
            self.add_node(name)
        cluster.add_replica()
        for replica in cluster.replicas:
            replica.connection.delays = self.is_late
            replica.connection.refuses = self.is_refused
        self.untouched = cluster.nodes[HEALTHY]
        self.unwritable, self.calm = None, False
        self.parked, self.approved, self.excused = set(), set(), set()
        self.may_evict, self.edited, self.evictions_seen = set(), set(), 0
        self.states, self.orders = set(), {}
        self.before = (cluster.nodes, cluster.repairs, cluster.fleet.ledger)
        cluster.invariants += [self.check, self.check_nothing_goes_back, self.check_jobs]

    def add_node(self, name):
        theirs = {"unschedulable": True, "annotations": {THEIR_ANNOTATION: "true"}} if name == THEIRS else {}
        role = CONTROL_PLANE if name.startswith("master") else {}
        self.cluster.add_node(name, labels=PLUGIN | role, **theirs)
        self.cluster.add_device_plugin(name)
        self.cluster.add_pod(name, f"server-{name}", gpus=1, protected=self.random.random() < 0.2)
        if name in SPARED:
            self.start_or_end_job(name)
        if self.cluster.hosts[name] not in self.machines:
            self.machines.append(self.cluster.hosts[name])

    def is_late(self, request):
        """No version guards an eviction, so the controller makes no promise about a late one."""
        guarded = request.method != "GET" and request.resource in WATCHED
        return guarded and not self.calm and self.random.random() < 0.04

    def is_refused(self, request):
        return request.method == "PATCH" and request.path.endswith(f"/nodes/{self.unwritable}")

    def some_node(self):
        return self.random.choice([*NODES, THEIRS])

    def some_repair(self):
        live = [repair for repair in self.cluster.repairs.values() if repair.is_open or repair.status.held]
        live += 10 * [repair for repair in live if repair.status.phase in (Phase.DRAINING, Phase.REPAIRING)]
        return self.random.choice(live) if live else None

    def busy_host(self):
        """Pick mostly a host where something is going on, since that is where the races are."""
        held = [repair.node for repair in self.cluster.repairs.values() if repair.occupies]
        if held and self.random.random() < 0.7:
            return self.cluster.hosts[self.random.choice(held)]
        return self.cluster.hosts[self.some_node()]

    def send(self, node, check):
        firing = alert(node, check, starts=str(self.random.random()))
        self.cluster.spawn(self.random.choice(self.cluster.replicas).notify(firing))

    def run(self):
        self.cluster.run_for(self.random.choice([0.1, 0.3, 1]))

    def fall_behind(self):
        """The first controller is seldom behind. The second often is, and in one view more than in another."""
        connection = self.cluster.replicas[self.random.random() < 0.85].connection
        resource, newest = self.random.choice(WATCHED), self.cluster.server.version
        connection.freeze(resource, self.random.randint(connection.frozen.get(resource, newest), newest))

    def catch_up(self):
        self.cluster.replicas[self.random.random() < 0.25].connection.thaw()

    def refuse_writes(self):
        """For a while one Node cannot be patched, as when an admission webhook is down."""
        held = [name for name, node in self.cluster.nodes.items() if node.hold]
        self.unwritable = self.random.choice([None, *held])

    def deliver(self):
        connection = self.random.choice(self.cluster.replicas).connection
        if connection.delayed:
            connection.deliver(self.random.choice(connection.delayed))

    def restart(self):
        replica = self.random.choice(self.cluster.replicas)
        replica.connection.thaw()
        replica.start()

    def fault(self):
        node, check = self.some_node(), self.random.choice(list(FAULTS))
        if node in SPARED:
            check = self.random.choice([CDI, HANDLER, FILES, RESET, RESET])
        if node in SPARED and check == RESET:
            self.cluster.hosts[node].await_remap()
        else:
            self.cluster.hosts[node].break_(check, incurable=self.random.random() < 0.25)
        self.send(node, check)

    def start_or_end_job(self, node=None):
        """A job may start even on a fenced node, as one does that tolerates every taint."""
        cluster, node = self.cluster, node or self.random.choice(SPARED)
        if ("work", f"job-{node}") in cluster.server.objects["pods"]:
            cluster.end_pod(f"job-{node}")
        elif node in cluster.nodes:
            cluster.add_pod(node, f"job-{node}", gpus=1, owner="Job", restartPolicy="Never")

    def false_alert(self):
        self.send(self.random.choice([HEALTHY, self.some_node()]), self.random.choice(list(FAULTS)))

    def heal(self):
        self.cluster.hosts[self.some_node()].heal()

    def outage(self):
        """A node's commands hang, its agent is dead, cut off or behind, or all of that ends."""
        host = self.busy_host()
        match self.random.choice(["hang", "die", "cut", "lag", *["end"] * 4]):
            case "hang":
                host.stalls = True
            case "die":
                host.kill_agent()
            case "cut":
                host.connection.cut()
            case "lag":
                host.connection.freeze("gpurepairs")
            case "end":
                recover(host)

    def wait(self):
        self.cluster.loop.jump(60 * self.random.choice([1, 1, 6, 20, 70]))

    def approve(self):
        if (repair := self.some_repair()) and repair.agent.plan:
            self.approved.add((repair.uid, repair.agent.plan.hash))
            evict = self.random.random() < 0.3
            if evict:
                self.may_evict.add((repair.uid, repair.agent.plan.hash))
            self.cluster.approve(repair.name, evict)

    def edit(self):
        cluster, repair = self.cluster, self.some_repair()
        name = self.random.choice([*edits.EDITS])
        if repair is None or repair.node not in NODES or repair.node not in cluster.nodes:
            return
        # The Node and the GpuRepair each know what the other has lost. Nothing can mend the loss of both.
        if name not in edits.OF_THE_LEDGER and repair.uid in self.edited:
            return
        if name in edits.OF_THE_LEDGER and not cluster.server.objects["configmaps"]:
            return
        if name not in edits.OF_THE_LEDGER:
            self.edited |= {repair.uid, repair.node}
        if name in edits.OF_THE_REPAIR:  # It may forget the node's attempts.
            self.excused.add(repair.node)
        edits.EDITS[name](cluster, repair)

    def interfere(self):
        if repair := self.some_repair():
            how = self.random.choice(["cancel", "release", "delete_repair", "uncordon"])
            if how in ("release", "delete_repair"):
                self.excused.add(repair.node)
            if how != "uncordon":
                getattr(self.cluster, how)(repair.name)
            elif repair.node in NODES and repair.node in self.cluster.nodes:
                self.cluster.change_node(repair.node, unschedulable=None)

    def pause(self):
        if self.cluster.server.objects["configmaps"]:
            self.cluster.pause(self.random.choice([None, None, None, "by hand"]))

    def replace_node(self):
        name = self.random.choice(NODES)
        if name in self.cluster.nodes:
            self.edited.add(name)
            self.cluster.delete_node(name, keep_machine=self.random.random() < 0.5)
        else:
            self.add_node(name)

    def play(self, length):
        weights = {self.run: 100, self.fall_behind: 12, self.catch_up: 10, self.deliver: 25, self.fault: 10}
        weights |= {self.false_alert: 3, self.wait: 2, self.approve: 6, self.interfere: 4, self.outage: 6}
        weights |= {self.restart: 2, self.heal: 1, self.pause: 3, self.replace_node: 1, self.refuse_writes: 4}
        weights |= {self.start_or_end_job: 4, self.edit: 5}
        for event in self.random.choices(list(weights), list(weights.values()), k=length):
            event()

    def check(self):
        """Check what must hold after every single write."""
        cluster = self.cluster
        repairs, nodes = cluster.repairs.values(), cluster.nodes
        for repair in repairs:
            status = repair.status
            self.states |= {status.phase, status.reason, status.fence}
            if status.phase == Phase.REPAIRING and repair.attempt.plan_hash:
                self.orders.setdefault((repair.uid, status.round), repair.attempt)
            if status.reason == NODE_DELETED and self.cluster.now >= repair.attempt.started + timedelta(hours=1):
                self.excused.add(repair.uid)  # A machine without a Node is given up after timeouts.repair.
            if status.reason == NODE_LOST and (repair.deleting or not status.held):
                self.excused.add(repair.uid)  # Whoever releases a lost node answers for what still runs on it.
            elif status.reason != NODE_LOST and status.phase == Phase.FAILED and status.held:
                self.parked.add(repair.uid)  # It is known to be broken, and keeps its cordon outside the budget.
        disrupted = {name for name, node in nodes.items() if node.hold and node.hold.cordon}
        disrupted -= {name for name in disrupted if nodes[name].hold.uid in self.parked}
        for name, host in cluster.hosts.items():
            running = None if host.is_gone else host.running
            if running and running.run.disruption != "none" and running.order[0] not in self.excused:
                assert name in self.edited or nodes[name].hold, f"{name} is being disrupted, and is not held"
                disrupted.add(name)
        assert len(cluster.fenced()) <= cluster.policy.fence.max_nodes, f"over the fence's cap: {cluster.fenced()}"
        assert len(disrupted) <= cluster.policy.max_disrupted, f"over the budget: {disrupted}"
        assert not {"master-1", "master-2"} <= disrupted
        assert nodes[THEIRS].unschedulable, "somebody else's cordon was lifted"
        assert nodes[HEALTHY].version == self.untouched.version, "a healthy node was written to"
        # A late request can make a deleted GpuRepair again. It then waits its turn, like one made by hand.
        open_by_node = [repair.node for repair in repairs if repair.is_open and repair.node not in self.excused]
        assert len(open_by_node) == len(set(open_by_node))

    def check_jobs(self):
        """Check that no job was evicted for a deferrable fault without approval."""
        cluster = self.cluster
        news, self.evictions_seen = cluster.evicted[self.evictions_seen :], len(cluster.evicted)
        for node in (pod.removeprefix("job-") for pod in news if pod.startswith("job-")):
            holding = [repair for repair in cluster.repairs.values() if repair.node == node and repair.status.held]
            approved = any((repair.uid, repair.attempt.plan_hash) in self.may_evict for repair in holding)
            worn_out = cluster.hosts[node].engine.report()[REPLACE].status == "fail"
            assert approved or worn_out, f"the job on {node} was evicted unasked"

    def check_nothing_goes_back(self):
        """Check that the last write undid no earlier one, as a write from an old view would."""
        cluster = self.cluster
        nodes, repairs, ledger = self.before
        self.before = (cluster.nodes, cluster.repairs, self.whole_ledger())
        if ledger and self.whole_ledger():
            assert self.whole_ledger().last_ticket >= ledger.last_ticket
        for new in (node for node in cluster.nodes.values() if node.name not in self.edited):
            old = nodes.get(new.name, new)
            assert new.fence_ticket >= old.fence_ticket
            assert new.ticket >= old.ticket
            if new.hold and not old.hold:
                assert new.ticket > old.ticket, f"{new.name} was marked twice with one ticket"
        for new in (repair for repair in cluster.repairs.values() if repair.uid not in self.edited):
            old = repairs.get(new.name, new)
            assert old.is_open or new.status.phase == old.status.phase, f"{new.name} had already ended"
            assert new.status.round >= old.status.round
            assert len(new.status.attempts) >= len(old.status.attempts)

    def whole_ledger(self):
        exists = self.cluster.server.objects["configmaps"]
        return self.cluster.fleet.ledger if exists and not self.cluster.fleet.damaged else None

    def check_what_ran(self):
        assert not self.cluster.ran(HEALTHY)
        assert f"server-{HEALTHY}" not in self.cluster.evicted
        for host in self.machines:
            reboots = Counter(each.order[0] for each in host.started if each.run.disruption == "reboot")
            assert max(reboots.values(), default=0) <= 1, f"{host.name} was rebooted twice for one incident"
            attempts = [self.orders[each.order] for each in host.started]
            for each, attempt in zip(host.started, attempts, strict=True):
                assert each.run.plan_hash == attempt.plan_hash, "what ran is not what was admitted"
                if self.cluster.policy.mode(each.run.repairs) == "approve":
                    assert (each.order[0], each.run.plan_hash) in self.approved
                since = attempt.started - timedelta(hours=24)
                before = [other for other in attempts if since < other.started <= attempt.started]
                tries = Counter(fault for other in before if not other.quarantines for fault in other.faults)
                assert host.name in self.excused or max(tries[fault] for fault in GPU_FAULTS) <= 2

    def check_that_fences_go(self):
        """Mend every machine by hand. A node whose checks pass must lose its fence without being released."""
        cluster = self.cluster.settle()
        for host in cluster.hosts.values():
            host.heal()
        for name in cluster.wait(hours=1).fenced():
            failing = {each.name for each in cluster.hosts[name].engine.report().verdicts if each.status == "fail"}
            faults = {
                each for repair in cluster.repairs.values() if repair.node == name for each in repair.status.faults
            }
            assert faults & failing, f"{name} is fenced for nothing"

    def calm_down(self):
        """Every node answers again, and a person deals with what is left. Nothing of ours may remain."""
        cluster = self.cluster
        self.unwritable, self.calm = None, True
        for replica in cluster.replicas:
            replica.connection.thaw()
            for request in [each for each in replica.connection.delayed if each.method == "POST"]:
                replica.connection.deliver(request)  # Later, it would rightly open a new incident.
        for host in cluster.hosts.values():
            recover(host)
        cluster.loop.jump(60)  # Requests that are still delayed time out.
        cluster.settle().resume()
        cluster.settle().loop.jump(7200)
        self.check_that_fences_go()
        for repair in cluster.settle().repairs.values():
            cluster.release(repair.name)
        cluster.settle().wait(hours=1)  # A repair that was deleted by force, or has no Node, has no other end.
        for connection in (replica.connection for replica in cluster.replicas):
            while connection.delayed:  # the last words of controllers long dead
                connection.deliver(connection.delayed[0])
        assert cluster.cordoned() == [THEIRS]
        cluster.settle()

        assert (cluster.fleet.ledger.slots, cluster.fleet.ledger.fences, cluster.fenced()) == ((), {}, [])
        for name, node in cluster.nodes.items():
            assert (node.hold, node.operator_labels) == (None, PLUGIN)
            assert names.PAUSE_LABEL not in cluster.labels(name)
            assert node.annotations == ({THEIR_ANNOTATION} if name == THEIRS else set())
            assert not (node.condition and node.condition.holds)
            assert node.given_up is None
        assert not any(repair.is_open or repair.finalizers for repair in cluster.repairs.values())
        assert cluster.fleet == cluster.wait(minutes=5).fleet


def recover(host):
    host.stalls = False
    host.connection.restore()
    host.connection.thaw()
    host.start_agent()


def live(directory, seed):
    """Play one history to its end, and return the phases, reasons and states of the fence that it reached."""
    history = History(directory, seed)
    with history.cluster:
        history.play(200)
        history.calm_down()
        history.check_what_ran()
    return history.states


@pytest.mark.timeout(300)
def test_no_history_breaks_an_invariant(tmp_path_factory):
    states = set()
    for seed in range(QUICK_SEEDS):
        print(f"seed {seed}")
        states |= live(tmp_path_factory.mktemp("history"), seed)
    wanted = {*Phase, JOBS, FENCED, OVER_CAP, DAMAGED} - {Phase.REFUSED}
    assert wanted - states == set(), "the histories have become too tame"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(QUICK_SEEDS, 200))
def test_nor_do_many_more(tmp_path, seed):
    live(tmp_path, seed)
