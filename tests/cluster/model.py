"""A cluster in memory, for the decision functions: objects with versions, agents that follow a script, and a clock.

Controllers see it through views that lag, and their writes may arrive late. As on a real API server, a write fails if
its object has changed.
"""

import itertools
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from remediator.cluster import names
from remediator.cluster.alerts import Hint
from remediator.cluster.decide import incident, phases, queue
from remediator.cluster.decide import view as actions
from remediator.cluster.decide.step import step
from remediator.cluster.decide.view import Case, Census, Context
from remediator.cluster.fleet import Fleet
from remediator.cluster.gpurepair import (
    WAITING,
    AgentStatus,
    Finding,
    Phase,
    PlanStatus,
    Repair,
    RunStatus,
    StepStatus,
    node_label,
)
from remediator.cluster.nodes import Node, Pod
from remediator.cluster.policy import Policy

START = datetime(2031, 3, 3, 12, tzinfo=UTC)  # a Monday

PLANS = {
    "cdi_stale": (("cdi",), "none"),
    "containerd_runtime_missing": (("containerd",), "runtime_restart"),
    "driver_files_missing": (("driver_install",), "drain"),
    "gpu_needs_reset": (("gpu_reset",), "drain"),
    "gpu_needs_replacement": (("quarantine",), "drain"),
    "gpu_needs_reboot": (("reboot",), "reboot"),
}


@dataclass
class Machine:
    """A node as it really is, with its agent."""

    faults: set = field(default_factory=set)
    incurable: set = field(default_factory=set)
    pods: list = field(default_factory=list)
    escalated: bool = False
    refusal: str = ""
    silent: bool = False
    stalls: bool = False  # a run begins, and does not end
    journal: dict = field(default_factory=dict)  # (uid, round): Run
    running: tuple | None = None  # (uid, round), Attempt
    done: list = field(default_factory=list)  # (uid, Attempt) of every run begun

    def plan(self, checks):
        failing = [check for check in PLANS if check in checks and check in self.faults]
        findings = tuple(Finding(check) for check in failing)
        if not failing or self.refusal:
            return PlanStatus(checks, findings, refused=self.refusal if failing else "")
        parts = [
            PLANS["gpu_needs_reboot" if self.escalated and each == "gpu_needs_reset" else each] for each in failing
        ]
        repairs = tuple(dict.fromkeys(name for some, _ in parts for name in some))
        disruption = max((each for _, each in parts), key=["none", "runtime_restart", "drain", "reboot"].index)
        return PlanStatus(
            checks, findings, steps=repairs, repairs=repairs, disruption=disruption, hash="_".join(repairs)
        )


class Model:
    def __init__(self, policy=None, nodes=("a", "b", "c"), **node_fields):
        self.policy, self.now, self.listening_since = policy or Policy(), START, START - timedelta(days=1)
        self.versions = itertools.count(1)
        self.history = {"nodes": [{}], "repairs": [{}], "fleet": [Fleet(0)]}
        self.machines, self.evicted, self.kured, self.writes = {}, [], (), 0
        self.pause_labels = set()
        for name in nodes:
            self.add_node(name, **node_fields)

    nodes = property(lambda self: self.history["nodes"][-1])
    repairs = property(lambda self: self.history["repairs"][-1])
    fleet = property(lambda self: self.history["fleet"][-1])

    def _store(self, kind, name, item):
        items = dict(self.history[kind][-1])
        if item is None:
            del items[name]
        else:
            items[name] = replace(item, version=next(self.versions))
        self.history[kind].append(items)

    def add_node(self, name, **fields):
        self.machines[name] = Machine()
        fields = {"gpu_capacity": 8, "gpu_allocatable": 8} | fields
        self._store("nodes", name, Node(name, f"{name}-{next(self.versions)}", 0, **fields))

    def delete_node(self, name):
        self._store("nodes", name, None)
        self.machines[name] = Machine(silent=True)

    def change_node(self, name, **changes):
        self._store("nodes", name, replace(self.nodes[name], **changes))

    def add_repair(self, name, spec):
        uid = f"uid-{next(self.versions)}"
        self._store("repairs", name, Repair(name, uid, 0, self.now, spec, node_label=node_label(spec.node)))

    def change_repair(self, name, **changes):
        repair = replace(self.repairs[name], **changes)
        self._store("repairs", name, None if repair.deleting and not repair.finalizers else repair)

    def change_fleet(self, **changes):
        self.history["fleet"].append(replace(self.fleet, version=next(self.versions), **changes))

    def add_pod(self, node, name, **fields):
        self.machines[node].pods.append(Pod("work", name, f"{name}-{next(self.versions)}", **fields))

    def latest(self, node):
        return self.case(node, self.nodes, self.repairs).repairs[-1]

    def case(self, name, nodes, repairs):
        own = [repair for repair in repairs.values() if repair.node == name]
        return Case(name, nodes.get(name), sorted(own, key=lambda repair: (repair.created, incident.number(repair))))

    def alert(self, node, check, key=None):
        hint = Hint(node, (check,), key or f"alert/{next(self.versions)}")
        action = incident.file([hint], self.case(node, self.nodes, self.repairs), self.policy, self.now)
        if isinstance(action, incident.Open):
            self.add_repair(action.name, action.spec)
        elif isinstance(action, incident.Join):
            self.change_repair(action.repair.name, spec=action.spec)
        return action

    def break_node(self, node, check, key=None):
        self.machines[node].faults.add(check)
        return self.alert(node, check, key)

    def decide(self, name, lags=None):
        """For a node, or without a name for the fleet. `lags` is how far each of the views has got."""
        nodes, repairs, fleet = (versions[lags[kind] if lags else -1] for kind, versions in self.history.items())
        nodes, repairs = self._confirmed(nodes, repairs, fleet)
        context = Context(self.policy, fleet, Census.of(nodes.values()), self.now, self.listening_since, self.kured)
        if name is None:
            queued = [repair for repair in repairs.values() if repair.status.phase == Phase.QUEUED]
            return queue.admit(queued, lambda node: self.case(node, nodes, repairs), context)
        case = self.case(name, nodes, repairs)
        if phases.needs_pods(case):
            fresh = self.case(name, self.nodes, self.repairs)
            case = replace(fresh, pods=list(self.machines[name].pods)) if fresh.current == case.current else fresh
        return step(case, context)

    def _confirmed(self, nodes, repairs, fleet):
        """What the controller does before it believes that an object is gone."""
        nodes, repairs = self.nodes | nodes, dict(repairs)
        claims = [(slot.repair, slot.uid) for slot in fleet.ledger.slots]
        claims += [(node.hold.repair, node.hold.uid) for node in nodes.values() if node.hold]
        for name, uid in claims:
            if name in self.repairs and (name not in repairs or repairs[name].uid != uid):
                repairs[name] = self.repairs[name]
        for repair in repairs.values():
            if repair.status.held and repair.node in self.nodes and nodes[repair.node].uid != repair.status.node_uid:
                nodes[repair.node] = self.nodes[repair.node]
        return nodes, repairs

    def apply(self, action):
        """Whether it changed anything."""
        if isinstance(action, actions.Evict):
            return self._evict(action.pods)
        if isinstance(action, actions.SetLedger):
            now, seen = self.fleet, action.fleet
        elif hasattr(action, "repair"):
            now, seen = self.repairs.get(action.repair.name), action.repair
        else:
            now, seen = self.nodes.get(action.node.name), action.node
        if now is None or (now.version != seen.version and not isinstance(action, actions.SetCondition)):
            return False
        self.writes += 1
        match action:
            case actions.SetLedger(_, ledger, stop):
                self.change_fleet(ledger=ledger, paused=stop or now.paused)
            case actions.SetStatus(_, status):
                self.change_repair(now.name, status=status)
            case actions.SetMetadata(_, label, finalizers):
                self.change_repair(now.name, node_label=label, finalizers=finalizers)
            case actions.Prune():
                self.change_repair(now.name, deleting=True)
            case actions.SetCondition(_, condition):
                self.change_node(now.name, condition=condition)
            case actions.SetHold():
                self._set_hold(now, action)
        return True

    def _set_hold(self, node, action):
        labels = dict(action.labels)
        if names.PAUSE_LABEL in labels:
            (self.pause_labels.add if labels.pop(names.PAUSE_LABEL) else self.pause_labels.discard)(node.uid)
        annotations = dict.fromkeys(node.annotations, "true") | action.annotations
        self.change_node(
            node.name,
            hold=action.hold,
            ticket=action.ticket,
            unschedulable=action.unschedulable,
            operator_labels=node.operator_labels | labels,
            annotations=frozenset(key for key, value in annotations.items() if value),
        )

    def _evict(self, pods):
        going = [pod for pod in pods if not pod.refusal]
        for node, machine in self.machines.items():
            for pod in [pod for pod in machine.pods if pod in going]:
                machine.pods.remove(pod)
                self.evicted.append(pod.name)
                if pod.device_plugin:
                    self.add_pod(node, pod.name, device_plugin=True, stays=True)
        return bool(going)

    def run_agent(self, node):
        """One turn, as in remediator.cluster.agent. Whether it did anything."""
        machine, repair = self.machines[node], self.case(node, self.nodes, self.repairs).current
        label = repair and (repair.uid, repair.status.round)
        if machine.running and not machine.stalls:
            self._finish_run(machine, cancelled=machine.running[0] != label or repair.status.cancelling)
            return True
        if machine.silent or repair is None:
            return False
        report, phase = replace(repair.report, round=repair.status.round), repair.status.phase
        if label in machine.journal:
            report = replace(report, run=machine.journal[label])
        elif phase == Phase.REPAIRING and report.run is None:
            report = replace(report, run=RunStatus("starting"))
        elif phase == Phase.REPAIRING and report.run.state == "starting":
            self._start_run(machine, repair, label)
            return True
        elif phase in WAITING or phase == Phase.DRAINING:
            admitted = phase == Phase.DRAINING
            report = AgentStatus(
                report.round, machine.plan(repair.attempt.checks if admitted else repair.spec.checks), admitted
            )
        else:
            return False
        if report != repair.agent:
            self.change_repair(repair.name, agent=report)
        return report != repair.agent

    def _start_run(self, machine, repair, label):
        attempt = repair.attempt
        if attempt.quarantine:
            machine.journal[label] = RunStatus("succeeded", attempt.quarantine)
        elif machine.running or machine.plan(attempt.checks).hash != attempt.plan_hash:
            machine.journal[label] = RunStatus("declined", "The plan has changed.")
        else:
            machine.journal[label], machine.running = RunStatus("running", steps=(StepStatus(),)), (label, attempt)
            machine.done.append((repair.uid, attempt))

    def _finish_run(self, machine, cancelled):
        (label, attempt), machine.running = machine.running, None
        if cancelled:
            machine.journal[label] = RunStatus("cancelled", steps=(StepStatus(),))
        elif machine.incurable & set(attempt.faults):
            machine.journal[label] = RunStatus("failed", "It still fails.")
            machine.escalated |= "gpu_reset" in attempt.repairs
        else:
            machine.journal[label] = RunStatus("succeeded", "Repaired.")
            machine.faults -= set(attempt.checks) - {"gpu_needs_replacement"}

    def turn(self):
        """Everybody acts once, on what is true. Whether anything changed."""
        changed = False
        for name in [None, *self.machines]:
            action = self.decide(name)
            changed |= bool(action and self.apply(action))
            changed |= bool(name and self.run_agent(name))
        return changed

    def settle(self, until=lambda: False, **wait):
        self.now += timedelta(**wait)
        for _ in range(2000):
            if until() or not self.turn():
                return self
        raise AssertionError("the controller never comes to rest")

    def settle_in(self, node, phase):
        self.settle(until=lambda: self.latest(node).status.phase == phase)
        assert self.latest(node).status.phase == phase
        return self

    def outcome(self, node):
        status = self.latest(node).status
        return " ".join(filter(None, [status.phase, status.reason, "held" if status.held else ""]))

    def ran(self, node):
        return [name for _, attempt in self.machines[node].done for name in attempt.repairs]

    def cordoned(self):
        return [name for name, node in self.nodes.items() if node.unschedulable]
