"""Random histories: two controllers on lagging views, late writes, crashes, dead agents and meddling people.

The controllers, webhooks, agents and engines are the real ones. A failure names its seed, and the same seed gives the
same history.
"""

import random
from collections import Counter
from datetime import timedelta

import pytest

from remediator.cluster import names
from remediator.cluster.gpurepair import NODE_LOST, Phase
from remediator.cluster.nodes import AUTOSCALER_ANNOTATIONS
from remediator.cluster.policy import Policy
from tests.cluster.memory.cluster import CONTROL_PLANE, MemoryCluster
from tests.cluster.memory.host import FAULTS
from tests.cluster.notifications import alert

PLUGIN = {"nvidia.com/gpu.deploy.device-plugin": "true"}
NODES = ["a", "b", "c", "master-1", "master-2"]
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
        self.phases, self.orders = set(), {}
        self.before = (cluster.nodes, cluster.repairs, cluster.fleet.ledger)
        cluster.invariants += [self.check, self.check_nothing_goes_back]

    def add_node(self, name):
        theirs = {"unschedulable": True, "annotations": {THEIR_ANNOTATION: "true"}} if name == THEIRS else {}
        role = CONTROL_PLANE if name.startswith("master") else {}
        self.cluster.add_node(name, labels=PLUGIN | role, **theirs)
        self.cluster.add_device_plugin(name)
        self.cluster.add_pod(name, f"job-{name}", gpus=1, protected=self.random.random() < 0.2)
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
        slots = self.cluster.fleet.ledger.slots
        if slots and self.random.random() < 0.7:
            return self.cluster.hosts[self.random.choice(slots).node]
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
        self.cluster.hosts[node].break_(check, incurable=self.random.random() < 0.25)
        self.send(node, check)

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
            self.cluster.approve(repair.name)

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
        self.cluster.pause(self.random.choice([None, None, None, "by hand"]))

    def replace_node(self):
        name = self.random.choice(NODES)
        if name in self.cluster.nodes:
            self.cluster.delete_node(name)
        else:
            self.add_node(name)

    def play(self, length):
        weights = {self.run: 100, self.fall_behind: 12, self.catch_up: 10, self.deliver: 25, self.fault: 10}
        weights |= {self.false_alert: 3, self.wait: 2, self.approve: 6, self.interfere: 4, self.outage: 6}
        weights |= {self.restart: 2, self.heal: 1, self.pause: 3, self.replace_node: 0.5, self.refuse_writes: 4}
        for event in self.random.choices(list(weights), list(weights.values()), k=length):
            event()

    def check(self):
        """Check what must hold after every single write."""
        cluster = self.cluster
        repairs, nodes = cluster.repairs.values(), cluster.nodes
        for repair in repairs:
            status = repair.status
            self.phases.add(status.phase)
            if status.phase == Phase.REPAIRING:
                self.orders[repair.uid, status.round] = repair.attempt
            if status.reason == NODE_LOST and (repair.deleting or not status.held):
                self.excused.add(repair.uid)  # Whoever releases a lost node answers for what still runs on it.
            elif status.reason != NODE_LOST and status.phase == Phase.FAILED and status.held:
                self.parked.add(repair.uid)  # It is known to be broken, and keeps its cordon outside the budget.
        disrupted = set()
        for name, node in nodes.items():
            running = cluster.hosts[name].running
            if node.hold and node.hold.cordon and node.hold.uid not in self.parked:
                disrupted.add(name)
            if running and running.run.disruption != "none" and running.order[0] not in self.excused:
                assert node.hold, f"{name} is being disrupted, and is not held"
                disrupted.add(name)
        assert len(disrupted) <= cluster.policy.max_disrupted, f"over the budget: {disrupted}"
        assert not {"master-1", "master-2"} <= disrupted
        assert nodes[THEIRS].unschedulable, "somebody else's cordon was lifted"
        assert nodes[HEALTHY].version == self.untouched.version, "a healthy node was written to"
        open_by_node = [repair.node for repair in repairs if repair.is_open]
        assert len(open_by_node) == len(set(open_by_node))

    def check_nothing_goes_back(self):
        """Check that the last write undid no earlier one, as a write from an old view would."""
        cluster = self.cluster
        nodes, repairs, ledger = self.before
        self.before = (cluster.nodes, cluster.repairs, cluster.fleet.ledger)
        assert cluster.fleet.ledger.last_ticket >= ledger.last_ticket
        for new in cluster.nodes.values():
            old = nodes.get(new.name, new)
            assert new.ticket >= old.ticket
            if new.hold and not old.hold:
                assert new.ticket > old.ticket, f"{new.name} was marked twice with one ticket"
        for new in cluster.repairs.values():
            old = repairs.get(new.name, new)
            assert old.is_open or new.status.phase == old.status.phase, f"{new.name} had already ended"
            assert new.status.round >= old.status.round
            assert len(new.status.attempts) >= len(old.status.attempts)

    def check_what_ran(self):
        assert not self.cluster.ran(HEALTHY)
        assert f"job-{HEALTHY}" not in self.cluster.evicted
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
                assert host.name in self.excused or max(tries.values(), default=0) <= 2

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
        cluster.resume()
        cluster.loop.jump(60)  # Requests that are still delayed time out.
        cluster.settle().loop.jump(7200)
        for repair in cluster.settle().repairs.values():
            cluster.release(repair.name)
        cluster.settle()
        for connection in (replica.connection for replica in cluster.replicas):
            while connection.delayed:  # the last words of controllers long dead
                connection.deliver(connection.delayed[0])
        assert cluster.cordoned() == [THEIRS]
        cluster.settle()

        assert cluster.fleet.ledger.slots == ()
        for name, node in cluster.nodes.items():
            assert (node.hold, node.operator_labels) == (None, PLUGIN)
            assert names.PAUSE_LABEL not in cluster.labels(name)
            assert node.annotations == ({THEIR_ANNOTATION} if name == THEIRS else set())
            assert not (node.condition and node.condition.holds)
        assert not any(repair.is_open or repair.finalizers for repair in cluster.repairs.values())
        assert cluster.fleet == cluster.wait(minutes=5).fleet


def recover(host):
    host.stalls = False
    host.connection.restore()
    host.connection.thaw()
    host.start_agent()


def live(directory, seed):
    """Play one history to its end, and return the phases that it reached."""
    history = History(directory, seed)
    with history.cluster:
        history.play(200)
        history.calm_down()
        history.check_what_ran()
    return history.phases


@pytest.mark.timeout(300)
def test_no_history_breaks_an_invariant(tmp_path_factory):
    phases = set()
    for seed in range(QUICK_SEEDS):
        print(f"seed {seed}")
        phases |= live(tmp_path_factory.mktemp("history"), seed)
    assert phases >= set(Phase) - {Phase.REFUSED}, "the histories have become too tame"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(QUICK_SEEDS, 200))
def test_nor_do_many_more(tmp_path, seed):
    live(tmp_path, seed)
