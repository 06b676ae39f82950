"""Running jobs are spared, approvals hold until the repair begins, and only real failures count. See docs/jobs.md."""

from dataclasses import replace
from datetime import timedelta

import pytest

from remediator.cluster import names, nodes
from remediator.cluster.gpurepair import Phase
from remediator.cluster.policy import Policy
from tests.cluster.memory.cluster import REPAIRS
from tests.cluster.memory.host import CDI, HANDLER, REBOOT, REPLACE, RESET
from tests.repair import faults

JOB = {"gpus": 1, "owner": "Job", "restartPolicy": "Never"}


@pytest.fixture
def deferrable(make_cluster):
    """Make a cluster whose node a has a pending remap, with an alert for it, and runs a job and a server."""

    def make(policy=None, others=""):
        cluster = make_cluster(policy, nodes=f"a{others}", bystanders="z")
        cluster.add_pod("a", "job", **JOB)
        cluster.add_pod("a", "server", gpus=1)
        cluster.hosts["a"].await_remap()
        cluster.alert("a", RESET)
        return cluster

    return make


@pytest.mark.parametrize(
    ("annotations", "spec", "owned", "spared"),
    [
        ({}, {}, True, False),
        ({}, {"restartPolicy": "OnFailure"}, True, True),
        ({}, {}, False, True),
        ({names.DO_NOT_DISRUPT: "true"}, {}, True, True),
        ({"karpenter.sh/do-not-disrupt": "true"}, {}, True, True),
        ({"karpenter.sh/do-not-disrupt": "false"}, {}, True, False),
        ({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}, {}, True, True),
        ({"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}, {}, True, False),
    ],
)
def test_which_pods_are_waited_for(annotations, spec, owned, spared):
    owners = [{"kind": "StatefulSet", "name": "set", "controller": True}] if owned else []
    metadata = {"namespace": "n", "name": "p", "uid": "u", "annotations": annotations, "ownerReferences": owners}
    assert nodes.parse_pod({"metadata": metadata, "spec": {"containers": [], **spec}}).is_spared is spared


def test_a_deferrable_repair_waits_outside_the_budget_and_records_what_it_evicts(deferrable):
    cluster = deferrable(others="b").settle()
    assert (cluster.outcome("a"), cluster.fenced(), cluster.fleet.ledger.slots) == ("Queued Jobs", ["a"], ())
    plan = cluster.latest("a").status.drain
    assert (plan.pods, plan.jobs) == (("work/job", "work/server"), ("work/job",))
    cluster.break_node("b", RESET)
    assert (cluster.settle().outcome("b"), cluster.evicted) == ("Succeeded", [])

    cluster.end_pod("job")
    assert (cluster.settle().outcome("a"), cluster.evicted, cluster.fenced()) == ("Succeeded", ["server"], [])
    assert [(each.pod, each.owner) for each in cluster.latest("a").status.evicted] == [
        ("work/server", "ReplicaSet/server")
    ]
    (event,) = (each for (namespace, _), each in cluster.server.objects["events"].items() if namespace == "work")
    assert (event["involvedObject"]["name"], event["reason"]) == ("server", "EvictedForGpuRepair")


def test_after_the_wait_it_asks_and_approving_the_plan_does_not_approve_the_eviction(deferrable):
    cluster = deferrable(Policy(automatic=True)).settle()
    cluster.add_pod("a", "notebook", gpus=1, owner=None)
    cluster.approve("a-1")
    assert cluster.wait(hours=23).outcome("a") == "Queued Jobs"
    assert (cluster.wait(hours=1).outcome("a"), cluster.evicted) == ("AwaitingApproval Jobs", [])
    repair = cluster.latest("a")
    assert repair.status.message.endswith(
        f"-n gpu annotate gpurepair a-1 --overwrite {names.APPROVE}={repair.plan_label}"
    )
    cluster.annotate("a-1", names.APPROVE, repair.plan_label)
    assert (cluster.settle().outcome("a"), cluster.evicted) == ("Succeeded", ["job", "notebook", "server"])


def test_a_waiting_repair_that_becomes_urgent_goes_at_once(deferrable):
    cluster = deferrable().settle()
    faults.xid(cluster.hosts["a"].tree, 119)
    cluster.alert("a", RESET)
    assert (cluster.run_for(5).outcome("a"), cluster.evicted) == ("Succeeded", ["job", "server"])


def test_a_job_that_lands_just_before_the_cordon_calls_the_drain_off(deferrable):
    cluster = deferrable()
    cluster.end_pod("job")
    cluster.run_to("a", Phase.DRAINING).add_pod("a", "late", **JOB)
    assert (cluster.settle().outcome("a"), cluster.evicted, cluster.cordoned()) == ("Queued Jobs", [], [])


def test_a_reboot_also_waits_for_the_jobs_that_it_would_end_without_evicting_them(make_cluster):
    cluster = make_cluster(Policy(automatic=True))
    cluster.add_pod("a", "backup", owner="Job", restartPolicy="Never")
    faults.nouveau(cluster.hosts["a"].tree)
    cluster.alert("a", "nouveau_bound")
    assert (cluster.settle().outcome("a"), cluster.latest("a").status.drain.pods) == ("Queued Jobs", ())


def test_a_wait_that_holds_a_place_in_the_budget_asks_a_person_at_once(deferrable):
    cluster = deferrable(Policy(automatic=True))
    cluster.end_pod("job")
    cluster.add_pod("a", "backup", owner="Job", restartPolicy="Never")
    cluster.hosts["a"].machine.set(reset_works=False)
    assert (cluster.settle().outcome("a"), cluster.evicted) == ("AwaitingApproval Jobs held", ["server"])
    cluster.end_pod("backup")
    assert (cluster.wait(minutes=1).outcome("a"), cluster.ran("a")) == ("Succeeded", ["gpu_reset", "reboot"])


def test_no_drain_is_planned_without_the_pods_but_the_node_is_fenced(deferrable):
    cluster = deferrable()
    cluster.replicas[0].connection.refuses = lambda request: request.resource == "pods"
    assert (cluster.settle().outcome("a"), cluster.fenced()) == ("Pending Undiagnosed", ["a"])


def test_urgent_nodes_go_first_and_then_empty_ones(deferrable):
    cluster = deferrable(others="bc")
    cluster.end_pod("job")
    cluster.pause()
    cluster.run_for(2).hosts["b"].await_remap()
    cluster.alert("b", RESET)
    cluster.add_pod("c", "doomed", **JOB)
    cluster.run_for(2).break_node("c", RESET)
    cluster.run_for(2).resume()
    for name in "cba":
        cluster.run_until(lambda: cluster.fleet.ledger.slots)
        assert list(cluster.fleet.slots_by_node) == [name]
        cluster.cancel(f"{name}-1")
        cluster.run_until(lambda name=name: name not in cluster.fleet.slots_by_node)


def test_the_same_plan_has_one_label_on_every_node_unless_the_doubt_is_about_that_node(broken):
    cluster = broken(REBOOT, on="abc")
    cluster.change_node("c", unschedulable=True)
    plan = cluster.settle().latest("a").agent.plan.hash
    assert [cluster.latest(name).plan_label for name in "abc"] == [plan, plan, ""]


@pytest.mark.parametrize("automatic", [True, False], ids=["automatic is turned off", "the approval is withdrawn"])
@pytest.mark.parametrize("phase", [Phase.DRAINING, Phase.REPAIRING])
def test_a_reboot_that_has_not_begun_stops_when_its_permission_goes(broken, automatic, phase):
    cluster = broken(REBOOT, Policy(automatic=automatic))
    if not automatic:
        cluster.run_to("a", Phase.AWAITING_APPROVAL).approve("a-1")
    cluster.run_to("a", phase).hosts["a"].kill_agent()
    cluster.annotate("a-1", names.APPROVE, None)
    cluster.set_policy(Policy())
    cluster.run_for(2).hosts["a"].start_agent()
    assert (cluster.settle().outcome("a"), cluster.ran("a"), cluster.cordoned()) == ("AwaitingApproval", [], [])


def test_blocked_drains_are_no_failures_and_the_third_is_asked_about(broken):
    cluster = broken(RESET, Policy(stop_after_failures=1))
    cluster.add_pod("a", "inference", gpus=1, protected=True)
    for _ in range(2):
        assert cluster.run_for(2).wait(minutes=30).outcome("a") == "Failed DrainBlocked"
        cluster.alert("a", RESET)
    assert (cluster.settle().outcome("a"), cluster.fleet.paused) == ("AwaitingApproval DrainBlocked", "")
    cluster.end_pod("inference")
    cluster.approve("a-3")
    assert (cluster.settle().outcome("a"), cluster.ran("a")) == ("Succeeded", ["gpu_reset"])


@pytest.mark.parametrize(("check", "second"), [(CDI, "Succeeded"), (HANDLER, "AwaitingApproval Recurring")])
def test_a_fault_of_software_that_comes_back_is_no_reason_for_a_quarantine(broken, check, second):
    cluster = broken(check, Policy(attempts=1)).settle()
    cluster.break_node("a", check)
    assert cluster.settle().outcome("a") == second


def test_a_correct_quarantine_neither_counts_as_a_failure_nor_excuses_one(broken):
    cluster = broken(REBOOT, Policy(automatic=True), incurable="a", others="")
    cluster.settle().add_node("b")
    cluster.break_node("b", REPLACE)
    assert (cluster.settle().outcome("b"), cluster.fleet.ledger.failures) == ("Failed Quarantined held", ("a",))


def test_false_alerts_do_not_push_a_real_repair_out_of_the_history(broken):
    cluster = broken(CDI).settle().wait(days=2)
    cluster.hosts["a"].kill_agent()
    cluster.set_policy(replace(Policy(), retention=timedelta(days=30)))
    for number in range(21):
        cluster.add_repair(f"false-{number}", "a", CDI)
        cluster.server.request("PATCH", f"{REPAIRS}/false-{number}/status", {"status": {"phase": "NotNeeded"}})
    assert (len(cluster.settle().repairs), cluster.repairs["a-1"].status.phase) == (20, Phase.SUCCEEDED)
