"""Nodes that are given up on: their condition, their hand-over, and the command that removes every mark."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from exporter.config_file import ConfigError
from remediator.cluster import cleanup, names, policy
from remediator.cluster.api import NODES, STRATEGIC
from remediator.cluster.gpurepair import Phase
from remediator.cluster.handover_policy import HandOverPolicy, WantedCondition
from remediator.cluster.policy import Policy
from remediator.errors import RefusedError
from tests.cluster.memory.cluster import CONTROL_PLANE, FLEET, PODS
from tests.cluster.memory.host import REBOOT, REPLACE, RESET
from tests.repair import faults

MISMATCH = "driver_version_mismatch"
HEALTH, READY = "sagemaker.amazonaws.com/node-health-status", "AcceleratedHardwareReady"
ASKED = HandOverPolicy(
    enabled=True,
    max_per_day=1,
    after=timedelta(0),
    labels={HEALTH: "UnschedulablePendingReplacement"},
    annotations={"mirror.example/replace": "please"},
    condition=WantedCondition(READY, holds=False),
)
ON = Policy(automatic=True, hand_over=ASKED)


def raw(cluster, name="a"):
    return cluster.server.request("GET", f"{NODES}/{name}")


def condition(cluster, kind):
    return next((each for each in raw(cluster)["status"]["conditions"] if each["type"] == kind), None)


def handed_over(cluster):
    return [name for name, node in cluster.nodes.items() if node.handed_over]


def marks(cluster):
    item = raw(cluster)
    metadata, types = item["metadata"], [each["type"] for each in item["status"]["conditions"]]
    return metadata.get("labels", {}), metadata.get("annotations", {}), item["spec"], types


@pytest.fixture
def quarantined(make_cluster):
    def make(rules=ON, **options):
        cluster = make_cluster(rules, bystanders="z", **options)
        cluster.break_node("a", REPLACE)
        return cluster.settle()

    return make


def test_only_a_node_that_is_given_up_on_gets_the_condition(make_cluster):
    cluster = make_cluster(bystanders="z")
    seen = cluster.track(lambda: cluster.nodes["a"].given_up)
    cluster.break_node("a", RESET)
    assert (cluster.settle().outcome("a"), seen) == ("Succeeded", {None})
    cluster.break_node("a", REPLACE)
    node = cluster.settle().nodes["a"]
    assert (node.given_up.reason, node.handed_over, len(node.annotations)) == ("Quarantined", None, 2)
    cluster.release("a-2")
    assert cluster.settle().nodes["a"].given_up is None


def test_a_hand_over_is_written_after_its_wait_kept_still_and_taken_back_before_the_uncordon(quarantined):
    cluster = quarantined(Policy(hand_over=replace(ASKED, after=timedelta(minutes=15))), labels={HEALTH: "Schedulable"})
    assert handed_over(cluster.wait(minutes=13)) == []
    cluster.wait(minutes=3)
    labels, annotations, spec, _ = marks(cluster)
    assert (labels[HEALTH], annotations["mirror.example/replace"]) == ("UnschedulablePendingReplacement", "please")
    assert (cluster.nodes["a"].annotations, spec) == (frozenset(), {"unschedulable": True})
    written = condition(cluster, READY)
    cluster.set_policy(ON)
    assert (written["status"], condition(cluster.settle(), READY)) == ("False", written)
    (family,) = (each for each in cluster.replicas[0].families() if each.name.endswith("node_given_up"))
    assert "done" in str(family)

    seen = cluster.track(lambda: (bool(handed_over(cluster)), bool(cluster.cordoned())))
    cluster.release("a-1")
    labels, annotations, _, types = marks(cluster.settle())
    assert (labels, types) == ({HEALTH: "Schedulable"}, ["Ready", names.CONDITION])
    assert ("mirror.example/replace" in annotations, (True, False) in seen) == (False, False)


def test_the_cap_outlasts_the_node_and_the_ledger(make_cluster):
    cluster = make_cluster(ON, nodes="ab", bystanders="yz")
    for name in "ab":
        cluster.break_node(name, REPLACE)
    assert handed_over(cluster.settle()) == ["a"]
    cluster.server.request("DELETE", FLEET)
    assert handed_over(cluster.settle()) == ["a"]
    cluster.delete_node("a")
    assert handed_over(cluster.wait(hours=23)) == []
    assert handed_over(cluster.wait(hours=2)) == ["b"]


@pytest.mark.parametrize("why", ["paused", "control plane", "fence only"])
def test_what_forbids_a_hand_over(quarantined, why):
    cluster = quarantined(Policy(), labels=CONTROL_PLANE if why == "control plane" else {})
    if why == "paused":
        cluster.pause()
    cluster.set_policy(replace(ON, fence_only=why == "fence only"))
    assert handed_over(cluster.settle()) == []


def test_another_programs_condition_is_neither_written_nor_removed(quarantined):
    cluster = quarantined(Policy())
    theirs = {"type": READY, "status": "True", "reason": "NvidiaGPUIsReady"}
    cluster.server.request("PATCH", f"{NODES}/a/status", {"status": {"conditions": [theirs]}}, STRATEGIC)
    cluster.set_policy(ON)
    assert (handed_over(cluster.settle()), condition(cluster, READY)) == (["a"], theirs)
    cluster.release("a-1")
    assert condition(cluster.settle(), READY) == theirs


@pytest.mark.parametrize(("check", "evicted"), [(REBOOT, ["training"]), (MISMATCH, [])])
def test_an_immutable_host_is_emptied_first_but_a_healthy_job_may_finish(make_cluster, check, evicted):
    cluster = make_cluster(ON, bystanders="z")
    host = cluster.hosts["a"]
    host.tree.os("bottlerocket")
    cluster.add_pod("a", "training", gpus=8, owner="Job", restartPolicy="Never", stuck=True)
    host.break_(REBOOT) if check == REBOOT else faults.upgraded_driver(host.tree)
    cluster.alert("a", check)
    cluster.settle()
    assert (cluster.nodes["a"].given_up.reason, cluster.evicted, handed_over(cluster)) == ("CannotRepair", evicted, [])
    cluster.end_pod("training")
    assert handed_over(cluster.wait(minutes=1)) == ["a"]
    since = cluster.nodes["a"].given_up_since
    cluster.alert("a", check)
    assert (cluster.settle().outcome("a"), cluster.nodes["a"].given_up_since) == ("Refused CannotRepair", since)
    host.heal()
    assert marks(cluster.wait(minutes=2))[0] == {}


def test_an_urgent_fault_that_has_gone_costs_no_job(make_cluster):
    cluster = make_cluster(bystanders="z")
    host = cluster.hosts["a"]
    host.tree.os("bottlerocket")
    host.kill_agent()
    host.break_(REBOOT)
    host.await_remap()
    for check in (REBOOT, RESET):
        cluster.alert("a", check)
    host.start_agent()
    assert len(cluster.settle().latest("a").status.faults) == 2
    host.heal()
    host.await_remap()
    assert cluster.wait(minutes=1).latest("a").status.faults == (RESET,)
    cluster.add_pod("a", "training", gpus=8, owner="Job", restartPolicy="Never")
    cluster.set_policy(ON)
    assert (cluster.wait(minutes=1).evicted, handed_over(cluster)) == ([], [])


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"maxPerDay": 0}, "at least 1"),
        ({"labels": {"a b": "c"}}, "not a key"),
        ({"labels": {"replace": True}}, "in quotes"),
        ({"labels": {"replace": "yes please"}}, "63 letters"),
        ({"annotations": {names.HOLD: "x"}}, "remediator's own"),
        ({"condition": {"type": "ready"}}, "by the kubelet"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, given, problem):
    (tmp_path / "policy").write_text(json.dumps({"version": 1, "handOver": given}))
    with pytest.raises(ConfigError, match=problem):
        policy.load(tmp_path / "policy")


def clean_up(cluster, **options):
    said = []
    cluster.complete(cleanup.run(cluster.replicas[0].connection.api, said.append, **options))
    return said


@pytest.mark.parametrize("state", ["fenced", "repairing", "handed over, and cordoned by a person"])
def test_one_command_removes_every_mark_and_nothing_else(make_cluster, state):
    theirs = {
        "labels": {"nvidia.com/gpu.deploy.dcgm": "true", HEALTH: "Schedulable", names.REMEDIATE_LABEL: "true"},
        "annotations": {"karpenter.sh/do-not-disrupt": "true"},
        "taints": [{"key": "team", "effect": "NoSchedule"}],
    }
    cluster = make_cluster(Policy(hand_over=ASKED), bystanders="z", **theirs)
    if state.endswith("by a person"):
        cluster.change_node("a", unschedulable=True)
    before = marks(cluster)
    cluster.hosts["a"].stalls = True
    cluster.break_node("a", {"fenced": REBOOT, "repairing": RESET}.get(state, REPLACE))
    if cluster.settle().outcome("a") == "AwaitingApproval Cordoned":
        cluster.approve("a-1")
    cluster.settle().replicas[0].kill()
    assert state == "fenced" or cluster.latest("a").status.phase in (Phase.REPAIRING, Phase.FAILED)
    marked = marks(cluster)
    assert (bool(clean_up(cluster, dry_run=True)), marks(cluster)) == (True, marked)
    clean_up(cluster)
    assert (marks(cluster), cluster.latest("a").finalizers, clean_up(cluster)) == (before, (), [])


def test_the_clean_up_is_refused_beside_a_controller(quarantined):
    cluster = quarantined()
    cluster.add_pod("z", "controller")
    cluster.server.request("PATCH", f"{PODS}/controller", {"metadata": {"labels": {names.CONTROLLER_LABEL: "true"}}})
    with pytest.raises(RefusedError, match="work/controller still runs"):
        clean_up(cluster)
    assert cluster.cordoned() == ["a"]
