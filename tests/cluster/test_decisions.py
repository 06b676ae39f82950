"""What the remediator decides, one promise of docs/remediator.md at a time, on a cluster in memory."""

import json
from dataclasses import replace
from datetime import time, timedelta

import pytest

from remediator.cluster import codec, names
from remediator.cluster.gpurepair import Phase
from remediator.cluster.nodes import AUTOSCALER_ANNOTATIONS
from remediator.cluster.policy import Drain, Policy
from remediator.cluster.windows import Window
from tests.cluster.memory.cluster import CONTROL_PLANE, FLEET, REPAIRS, START
from tests.cluster.memory.host import CDI, FILES, HANDLER, REBOOT, REPLACE, RESET

AUTOMATIC = Policy(automatic=True)
UPGRADE = "nvidia.com/gpu-driver-upgrade-state"
KURED_REBOOTING = "weave.works/kured-reboot-in-progress"
PLUGIN = "nvidia.com/gpu.deploy.device-plugin"


def with_pods(cluster):
    cluster.add_pod("a", "training", gpus=1)
    cluster.add_pod("a", "web")
    cluster.add_pod("a", "logger", owner="DaemonSet")
    return cluster


def switched_off(policy, repair):
    return replace(policy, repairs={**policy.repairs, repair: "off"})


def forge(cluster, report):
    """Write node a's report as somebody would who has its agent's token."""
    cluster.hosts["a"].kill_agent()
    cluster.server.request("PATCH", f"{REPAIRS}/a-1/status", {"status": {"agent": codec.dump(report)}})


@pytest.mark.parametrize(
    ("check", "cordoned", "evicted"),
    [(CDI, [], []), (HANDLER, ["a"], []), (RESET, ["a"], ["training"]), (REBOOT, ["a"], ["training", "web"])],
)
def test_a_node_is_drained_as_far_as_needed_and_given_back(broken, check, cordoned, evicted):
    cluster = with_pods(broken(check, AUTOMATIC)).run_to("a", Phase.VERIFYING)
    assert (cluster.cordoned(), cluster.evicted) == (cordoned, evicted)
    assert cluster.nodes["a"].annotations == set(AUTOSCALER_ANNOTATIONS)
    cluster.settle()
    assert (cluster.outcome("a"), cluster.cordoned(), cluster.nodes["a"].annotations) == ("Succeeded", [], set())
    assert cluster.hosts["a"].engine.report()[check].status == "pass"
    assert cluster.events()[-2:] == ["Repairing", "Succeeded"]


@pytest.mark.parametrize(
    "close",
    [
        lambda cluster, name: cluster.change_node(name, unschedulable=True),
        lambda cluster, name: cluster.change_node(name, taints=[{"key": "dedicated", "effect": "NoSchedule"}]),
        lambda cluster, name: cluster.set_ready(name, False),
    ],
    ids=["cordoned", "tainted", "not ready"],
)
def test_other_pods_stay_through_a_reboot_if_they_have_nowhere_to_go(broken, close):
    cluster = with_pods(broken(REBOOT, AUTOMATIC))
    for name in "bc":
        close(cluster, name)
    assert (cluster.settle().outcome("a"), cluster.evicted) == ("Succeeded", ["training"])


def test_a_false_alert_leaves_no_trace_on_the_node(make_cluster):
    cluster = make_cluster()
    before = cluster.nodes["a"].version
    cluster.alert("a", REBOOT)
    assert (cluster.settle().outcome("a"), cluster.nodes["a"].version) == ("NotNeeded Healthy", before)


def test_an_idle_cluster_is_not_written_to(broken):
    cluster = broken(RESET).settle()
    writes = []
    cluster.replicas[0].connection.refuses = lambda request: request.method != "GET" and writes.append(request)
    cluster.hosts["a"].connection.refuses = cluster.replicas[0].connection.refuses
    assert (cluster.wait(hours=1).outcome("a"), writes) == ("Succeeded", [])


def test_a_fault_that_heals_in_the_queue_costs_no_cordon(broken):
    cluster = with_pods(broken(RESET))
    cluster.pause()
    cluster.settle().hosts["a"].kill_agent()
    cluster.hosts["a"].heal()
    cordons = cluster.track(lambda: len(cluster.cordoned()))
    cluster.resume()
    assert cluster.settle().outcome("a") == "Draining held"
    cluster.hosts["a"].start_agent()
    assert (cluster.settle().outcome("a"), cluster.evicted, cordons) == ("NotNeeded Healthy", [], {0})


def test_only_the_checks_that_alerts_name_are_repaired(broken):
    cluster = broken(CDI)
    cluster.hosts["a"].break_(RESET)
    assert cluster.settle().ran("a") == ["cdi"]


def test_an_alert_that_comes_during_a_repair_is_answered_after_it(broken):
    cluster = broken(CDI).run_to("a", Phase.REPAIRING)
    assert cluster.break_node("a", RESET) == "joined"
    cluster.settle()
    assert (cluster.ran("a"), list(cluster.repairs), cluster.outcome("a")) == (
        ["cdi", "gpu_reset"],
        ["a-1"],
        "Succeeded",
    )


@pytest.mark.parametrize("check", [REBOOT, FILES])
def test_an_approval_is_needed_by_default_and_is_bound_to_the_plan(broken, check):
    cluster = broken(check).settle().wait(days=3)
    repair = cluster.latest("a")
    assert (cluster.outcome("a"), cluster.cordoned()) == ("AwaitingApproval", [])
    assert repair.status.message.endswith(f"a-1 --overwrite {names.APPROVE}={repair.agent.plan.hash}")
    cluster.annotate("a-1", names.APPROVE, "true")
    assert cluster.settle().outcome("a") == "AwaitingApproval"

    cluster.break_node("a", HANDLER)
    cluster.annotate("a-1", names.APPROVE, repair.agent.plan.hash)
    assert cluster.settle().outcome("a") == "AwaitingApproval"
    cluster.approve("a-1")
    assert cluster.settle().outcome("a") == "Succeeded"


@pytest.mark.parametrize(
    "lie", [{"disruption": "reboot"}, {"repairs": ("reboot",)}, {"repairs": ("something_new",)}, {"repairs": ()}]
)
def test_an_agent_cannot_pass_a_reboot_off_as_harmless(broken, lie):
    cluster = broken(CDI)
    cluster.pause()
    report = cluster.settle().latest("a").agent
    forge(cluster, replace(report, plan=replace(report.plan, **lie)))
    assert cluster.settle().outcome("a") == "AwaitingApproval"


def test_an_agent_cannot_approve_itself_with_an_empty_hash(broken):
    cluster = with_pods(broken(REBOOT)).settle()
    report = cluster.latest("a").agent
    forge(cluster, replace(report, confirmed=True, plan=replace(report.plan, hash="")))
    assert (cluster.settle().outcome("a"), cluster.evicted) == ("AwaitingApproval", [])


def test_off_outranks_automatic(broken):
    assert broken(REBOOT, switched_off(AUTOMATIC, "reboot")).settle().outcome("a") == "Refused SwitchedOff"


@pytest.mark.parametrize(
    ("forbid", "reason"),
    [
        (lambda cluster: cluster.set_policy(switched_off(Policy(), "gpu_reset")), "SwitchedOff"),
        (lambda cluster: cluster.set_policy(Policy(dry_run=True)), "DryRun"),
        (lambda cluster: cluster.change_node("a", labels={names.REMEDIATE_LABEL: "false"}), "OptedOut"),
    ],
    ids=["switched off", "dry run", "opted out"],
)
def test_a_repair_that_is_forbidden_during_its_drain_does_not_run(broken, forbid, reason):
    cluster = broken(RESET)
    cluster.add_pod("a", "slow", gpus=1, stuck=True)
    assert (cluster.settle().outcome("a"), cluster.cordoned()) == ("Draining held", ["a"])
    forbid(cluster)
    cluster.end_pod("slow")
    assert (cluster.settle().outcome("a"), cluster.ran("a"), cluster.cordoned()) == (f"Refused {reason}", [], [])


def test_a_dry_run_records_the_plan_and_the_same_alert_counts_once_it_is_over(make_cluster):
    cluster = make_cluster(Policy(dry_run=True))
    before = cluster.nodes["a"].version
    cluster.break_node("a", RESET, key="k")
    assert (cluster.settle().outcome("a"), cluster.nodes["a"].version) == ("Refused DryRun", before)
    assert cluster.latest("a").agent.plan.repairs == ("gpu_reset",)
    assert cluster.alert("a", RESET, key="k") == "duplicate"
    cluster.set_policy(Policy())
    cluster.alert("a", RESET, key="k")
    assert cluster.settle().outcome("a") == "Succeeded"


def test_the_agents_refusal_is_passed_on(broken):
    cluster = broken(RESET)
    cluster.hosts["a"].break_(REPLACE)
    assert cluster.settle().outcome("a") == "Refused CannotRepair"
    assert cluster.latest("a").status.message == cluster.hosts["a"].engine.plan([RESET]).refused


def test_a_report_cannot_send_control_characters_to_a_terminal(broken):
    cluster = broken(REBOOT).settle()
    report = cluster.latest("a").agent
    forge(cluster, replace(report, plan=replace(report.plan, refused="It has an owner.\x1b[2J")))
    assert cluster.settle().latest("a").status.message == "It has an owner. [2J"


@pytest.mark.parametrize(
    ("policy", "most"),
    [
        (Policy(), 1),
        (Policy(max_disrupted=3), 3),
        (Policy(max_disrupted=29, percentage=True), 2),
        (Policy(max_disrupted=1, percentage=True), 1),
    ],
)
def test_the_budget_is_used_and_not_exceeded(broken, policy, most):
    cluster = broken(RESET, policy, on="abcd", others="efghij")
    cordons = cluster.track(lambda: len(cluster.cordoned()))
    cluster.settle()
    assert (max(cordons), {cluster.outcome(name) for name in "abcd"}) == (most, {"Succeeded"})


def test_repairs_in_place_have_a_limit_of_their_own(broken):
    cluster = broken(CDI, Policy(max_in_place=2), on="abc")
    running = cluster.track(lambda: sum(repair.status.held for repair in cluster.repairs.values()))
    cluster.settle()
    assert (max(running), {cluster.outcome(name) for name in "abc"}) == (2, {"Succeeded"})


def test_a_repair_that_disrupts_nothing_does_not_wait_for_the_budget_or_a_window(broken):
    cluster = broken(RESET, Policy(windows=(Window(frozenset({5}), time(22), time(6)),)), others="")
    cluster.add_node("b")
    cluster.break_node("b", CDI)
    assert (cluster.settle().outcome("a"), cluster.outcome("b")) == ("Queued Window", "Succeeded")
    assert cluster.wait(days=5, hours=12).outcome("a") == "Succeeded"


def test_a_window_that_closes_during_the_drain_calls_the_repair_off(broken):
    cluster = broken(RESET, Policy(windows=(Window(frozenset(range(7)), time(11), time(12, 10)),)))
    cluster.add_pod("a", "slow", gpus=1, protected=True)
    assert cluster.settle().cordoned() == ["a"]
    assert (cluster.wait(minutes=11).outcome("a"), cluster.cordoned()) == ("Queued Window", [])


def test_a_node_may_opt_out_before_or_after_the_alert(broken):
    cluster = broken(RESET, on="b")
    for name in "bc":
        cluster.change_node(name, labels={names.REMEDIATE_LABEL: "false"})
    assert (cluster.alert("c", RESET), cluster.settle().outcome("b")) == ("opted_out", "Refused OptedOut")


def test_control_plane_nodes_go_one_at_a_time_and_not_while_another_is_down(broken):
    cluster = broken(REBOOT, replace(AUTOMATIC, max_disrupted=3), on="ab", labels=CONTROL_PLANE)
    cluster.set_ready("c", False)
    assert cluster.settle().outcome("a") == "Queued ControlPlane"
    cluster.set_ready("c", True)
    cordons = cluster.track(lambda: len(cluster.cordoned()))
    cluster.settle()
    assert (max(cordons), cluster.outcome("a"), cluster.outcome("b")) == (1, "Succeeded", "Succeeded")


@pytest.mark.parametrize(("allowed", "outcome"), [(False, "Refused OnlyControlPlane"), (True, "Succeeded")])
def test_the_only_control_plane_node_reboots_only_by_opt_in(broken, allowed, outcome):
    cluster = broken(REBOOT, replace(AUTOMATIC, reboot_only_control_plane=allowed), others="", labels=CONTROL_PLANE)
    assert cluster.settle().outcome("a") == outcome


@pytest.mark.parametrize(
    ("node", "change", "reason"),
    [
        ("a", {"labels": {UPGRADE: "upgrade-required"}}, "GpuOperator"),
        ("b", {"labels": {UPGRADE: "drain-required"}, "unschedulable": True}, "Budget"),
        ("a", {"annotations": {KURED_REBOOTING: "now"}, "unschedulable": True}, "Kured"),
        ("b", {"annotations": {KURED_REBOOTING: "now"}, "unschedulable": True}, "Kured"),
    ],
)
def test_it_yields_to_others_who_drain_nodes(broken, node, change, reason):
    cluster = broken(RESET)
    cluster.change_node(node, **change)
    assert cluster.settle().outcome("a") == f"Queued {reason}"
    cluster.change_node(node, labels={UPGRADE: None}, annotations={KURED_REBOOTING: None}, unschedulable=None)
    assert cluster.settle().outcome("a") == "Succeeded"


def test_it_yields_to_kureds_lock_until_that_expires(broken):
    cluster = broken(RESET)
    lock = json.dumps({"nodeID": "b", "created": START.isoformat(), "TTL": 3600 * 10**9})
    kured = {"metadata": {"name": "kured", "annotations": {"weave.works/kured-node-lock": lock}}}
    cluster.server.request("POST", "/apis/apps/v1/namespaces/kube-system/daemonsets", kured)
    assert cluster.settle().outcome("a") == "Queued Kured"
    assert cluster.wait(minutes=61).outcome("a") == "Succeeded"


def test_gpu_clients_are_paused_after_the_pods_have_gone_and_only_those_that_ran(broken):
    labels = {PLUGIN: "true", "nvidia.com/gpu.deploy.dcgm": "false", "nvidia.com/gpu.deploy.driver": "true"}
    cluster = broken(RESET, labels=labels)
    cluster.add_pod("a", "slow", gpus=1, stuck=True)
    assert cluster.settle().labels("a") == labels
    cluster.end_pod("slow")
    cluster.run_to("a", Phase.REPAIRING)
    assert cluster.labels("a") == labels | {PLUGIN: "paused-for-gpu-repair", names.PAUSE_LABEL: "true"}
    assert cluster.settle().labels("a") == labels


def test_our_pause_is_lifted_again_when_the_operator_writes_it_back(broken):
    cluster = broken(REBOOT, AUTOMATIC, labels={PLUGIN: "true"}).run_to("a", Phase.REPAIRING)
    both = {PLUGIN: "paused-for-gpu-repair_paused-for-driver-upgrade"}
    cluster.change_node("a", labels=both)
    assert cluster.settle().labels("a") == both
    cluster.change_node("a", labels={PLUGIN: "paused-for-gpu-repair"})
    assert cluster.settle().labels("a") == {PLUGIN: "true"}


def test_the_device_plugin_is_restarted_and_the_gpus_must_be_allocatable(broken):
    cluster = broken(RESET, allocatable=7)
    cluster.add_device_plugin("a")
    assert (cluster.settle().outcome("a"), cluster.evicted) == ("Verifying held", ["nvidia-plugin-a"])
    assert cluster.wait(minutes=10).outcome("a") == "Failed NotAllocatable held"
    assert "only 7 of 8 GPUs" in cluster.latest("a").status.message


def test_a_node_whose_plugin_never_reported_must_get_a_gpu_too(broken):
    cluster = broken(RESET, gpus=0)
    cluster.add_device_plugin("a")
    assert cluster.settle().outcome("a") == "Verifying held"
    cluster.set_allocatable("a", 8)
    assert cluster.settle().outcome("a") == "Succeeded"


@pytest.mark.parametrize(("returns", "outcome"), [(True, "Succeeded"), (False, "Failed NodeLost held")])
def test_a_repaired_node_keeps_its_cordon_until_it_is_ready(broken, returns, outcome):
    cluster = broken(HANDLER).run_to("a", Phase.REPAIRING)
    cluster.set_ready("a", False)
    assert (cluster.settle().outcome("a"), cluster.cordoned()) == ("Verifying held", ["a"])
    cluster.set_ready("a", returns)
    assert (cluster.wait(minutes=10).outcome("a"), cluster.nodes["a"].unschedulable) == (outcome, not returns)


@pytest.mark.parametrize(
    ("pod", "allowing", "named"),
    [
        ({"protected": True}, None, "disruption budget stubborn"),
        ({"owner": None}, Drain(force=True), "drain.force"),
        ({"volumes": [{"emptyDir": {}}]}, Drain(delete_empty_dir_data=True), "drain.deleteEmptyDirData"),
        ({"stuck": True}, None, "still terminating"),
    ],
)
def test_a_drain_never_forces_by_default_and_names_its_blocker(broken, pod, allowing, named):
    def drained(policy):
        cluster = broken(RESET, policy)
        cluster.add_pod("a", "stubborn", gpus=1, **pod)
        return cluster.settle().wait(minutes=30)

    cluster = drained(Policy())
    assert (cluster.outcome("a"), cluster.cordoned(), cluster.ran("a")) == ("Failed DrainBlocked", [], [])
    assert "work/stubborn" in cluster.latest("a").status.message
    assert named in cluster.latest("a").status.message
    outcome = drained(Policy(drain=allowing or Drain(force=True))).outcome("a")
    assert outcome == ("Succeeded" if allowing else "Failed DrainBlocked")


def test_a_node_that_cannot_be_cordoned_is_not_drained_and_the_repair_is_given_up(broken):
    cluster = with_pods(broken(RESET))
    cluster.replicas[0].connection.refuses = lambda request: "spec" in (request.body or {})
    for _ in range(10):
        cluster.run_for(3).loop.jump(30 * 60)
    assert (cluster.settle().outcome("a"), cluster.evicted, cluster.ran("a")) == ("Failed Unsettled", [], [])
    assert cluster.latest("a").attempt.message == "The node could not be cordoned."


def test_a_repair_whose_node_cannot_be_cordoned_can_be_cancelled(broken):
    cluster = broken(RESET)
    cluster.replicas[0].connection.refuses = lambda request: "spec" in (request.body or {})
    cluster.settle().cancel("a-1")
    assert (cluster.settle().outcome("a"), cluster.fleet.ledger.slots) == ("Cancelled ByRequest", ())


def test_a_write_that_keeps_failing_is_not_tried_ever_faster(broken):
    cluster, refused = broken(RESET), []

    def refuses(request):
        if "spec" in (request.body or {}):
            refused.append(request)
        return request in refused

    cluster.replicas[0].connection.refuses = refuses
    cluster.run_for(120)
    refused.clear()
    cluster.run_for(60)
    assert 20 <= len(refused) <= 40


def test_somebody_elses_cordon_calls_for_approval_and_stays_with_their_annotations(broken):
    theirs = AUTOSCALER_ANNOTATIONS[1]
    cluster = with_pods(broken(RESET, AUTOMATIC, unschedulable=True, annotations={theirs: "true"})).settle()
    assert (cluster.outcome("a"), cluster.evicted) == ("AwaitingApproval Cordoned", [])
    cluster.approve("a-1")
    node = cluster.settle().nodes["a"]
    assert (cluster.outcome("a"), node.unschedulable, node.annotations) == ("Succeeded", True, {theirs})


def test_an_uncordon_cancels_and_a_cordon_after_it_is_not_ours(broken):
    cluster = broken(RESET)
    cluster.hosts["a"].stalls = True
    cluster.settle().change_node("a", unschedulable=None)
    cluster.settle().change_node("a", unschedulable=True)
    cluster.hosts["a"].stalls = False
    assert (cluster.settle().outcome("a"), cluster.cordoned()) == ("Cancelled Uncordoned", ["a"])


@pytest.mark.parametrize("how", ["cancel", "delete_repair"])
def test_a_running_repair_keeps_its_cordon_and_its_place_until_it_has_stopped(broken, how):
    cluster = broken(RESET, on="ab")
    cluster.hosts["a"].stalls = True
    getattr(cluster.settle(), how)("a-1")
    assert (cluster.settle().cordoned(), cluster.outcome("b")) == (["a"], "Queued Budget")
    cluster.hosts["a"].stalls = False
    assert (cluster.settle().cordoned(), cluster.outcome("b")) == ([], "Succeeded")
    assert ("a-1" in cluster.repairs) == (how == "cancel")


@pytest.mark.parametrize(
    "interrupt",
    [lambda cluster: cluster.cancel("a-1"), lambda cluster: cluster.change_node("a", unschedulable=None)],
    ids=["cancelled", "uncordoned"],
)
def test_an_alert_that_comes_while_a_repair_is_being_cancelled_is_not_cancelled_with_it(broken, interrupt):
    cluster = broken(RESET)
    cluster.hosts["a"].stalls = True
    interrupt(cluster.settle())
    assert cluster.settle().break_node("a", CDI, key="k") == "held"
    cluster.hosts["a"].stalls = False
    cluster.settle().alert("a", CDI, key="k")
    assert cluster.settle().ran("a") == ["gpu_reset", "cdi"]


def test_a_failed_reset_escalates_to_a_reboot_that_needs_approval_and_the_node_stays_cordoned(broken):
    cluster = broken(RESET, incurable="a")
    assert (cluster.settle().outcome("a"), cluster.cordoned()) == ("AwaitingApproval held", ["a"])
    cluster.approve("a-1")
    cluster.settle().wait(days=2)
    assert (cluster.outcome("a"), cluster.ran("a")) == ("Failed RepairFailed held", ["gpu_reset", "reboot"])


def test_an_incident_gets_one_reboot(broken):
    cluster = broken(REBOOT, replace(AUTOMATIC, attempts=5), allocatable=7).settle()
    assert cluster.outcome("a") == "Verifying held"
    cluster.hosts["a"].break_(REBOOT)
    assert cluster.alert("a", "gpu_missing") == "joined"
    cluster.set_allocatable("a", 8)
    assert (cluster.settle().outcome("a"), cluster.ran("a")) == ("Refused AlreadyRebooted", ["reboot"])


def test_a_fault_of_software_that_resists_two_attempts_stays_fenced_and_blames_no_gpu(broken):
    cluster = with_pods(broken(CDI, incurable="a"))
    assert (cluster.settle().outcome("a"), cluster.ran("a")) == ("Queued Retry", ["cdi"])
    assert (cluster.wait(minutes=5).outcome("a"), cluster.ran("a")) == ("Failed RepairFailed", ["cdi", "cdi"])
    cluster.alert("a", CDI)
    assert (cluster.settle().outcome("a"), cluster.fenced(), cluster.evicted) == ("Refused AttemptsSpent", ["a"], [])
    assert cluster.hosts["a"].engine.report()[REPLACE].status == "pass"


def test_a_quarantine_that_is_switched_off_says_why_it_was_due(broken):
    cluster = broken(RESET, switched_off(Policy(attempts=1), "quarantine"), incurable="a").settle()
    assert cluster.outcome("a") == "Failed RepairFailed held"
    assert cluster.latest("a").status.message.endswith(
        f"-n gpu annotate gpurepair a-1 --overwrite {names.RELEASE}=true"
    )
    assert "still fails after 1 attempts" in cluster.latest("a").status.message


@pytest.mark.parametrize(("hours", "outcome"), [(1, "Failed Quarantined held"), (13, "Succeeded")])
def test_attempts_are_counted_across_incidents_for_a_day(make_cluster, hours, outcome):
    cluster = make_cluster(Policy(retention=timedelta(0)))
    for _ in range(3):
        cluster.wait(hours=hours).break_node("a", RESET)
        cluster.run_until(lambda: not cluster.latest("a").is_open)
    assert cluster.outcome("a") == outcome


@pytest.mark.parametrize("phase", [Phase.REPAIRING, Phase.VERIFYING, Phase.FAILED])
def test_the_cap_holds_against_a_tool_that_uncordons_the_node(make_cluster, phase):
    allocatable = 7 if phase == Phase.VERIFYING else 8
    cluster = make_cluster(replace(AUTOMATIC, stop_after_failures=9), allocatable=allocatable)
    host = cluster.hosts["a"]
    for _ in range(5):
        host.stalls = phase == Phase.REPAIRING
        cluster.break_node("a", REBOOT)
        cluster.settle().change_node("a", unschedulable=None)
        cluster.settle()
        host.stalls = False
        assert not cluster.settle().latest("a").status.held
    assert cluster.ran("a") == ["reboot", "reboot"]


@pytest.mark.parametrize(("same_machine", "third"), [(True, "Failed Quarantined held"), (False, "Succeeded")])
def test_attempts_go_with_the_machine_and_not_with_its_node(make_cluster, same_machine, third):
    cluster = make_cluster()
    for _ in range(3):
        cluster.delete_node("a", keep_machine=same_machine)
        cluster.add_node("a")
        cluster.break_node("a", RESET)
        cluster.settle()
    assert cluster.outcome("a") == third


def test_a_small_fault_beside_a_grave_one_does_not_use_up_its_attempts(broken):
    cluster = broken(CDI, AUTOMATIC).settle()
    cluster.pause()
    cluster.break_node("a", CDI)
    cluster.break_node("a", RESET, incurable=True)
    cluster.settle().resume()
    assert cluster.settle().ran("a") == ["cdi", "gpu_reset", "cdi", "reboot", "cdi"]


def test_a_release_gives_the_node_back_with_a_clean_slate(make_cluster):
    cluster = make_cluster()
    for _ in range(3):
        cluster.settle().break_node("a", RESET)
    cluster.settle().release("a-3")
    assert cluster.settle().cordoned() == []
    cluster.alert("a", RESET)
    assert cluster.settle().outcome("a") == "Succeeded"


def test_two_failed_nodes_in_a_row_stop_the_fleet_until_it_is_resumed(broken):
    cluster = broken(REBOOT, AUTOMATIC, on="abc", incurable="ab")
    assert (cluster.settle().wait(days=1).outcome("c"), cluster.fleet.ledger.stopped) == ("Queued Paused", True)
    assert "(a, b)" in cluster.fleet.paused
    assert "FleetStopped" in cluster.events()
    cluster.resume()
    assert (cluster.settle().outcome("c"), cluster.fleet.ledger.stopped) == ("Succeeded", False)


def test_a_repair_in_place_between_two_failed_reboots_does_not_keep_the_fleet_going(make_cluster):
    cluster = make_cluster(AUTOMATIC, nodes="abc")
    for name, check in zip("abc", (REBOOT, CDI, REBOOT), strict=True):
        cluster.break_node(name, check, incurable=check == REBOOT)
        cluster.settle()
    assert (cluster.outcome("b"), cluster.fleet.ledger.stopped) == ("Succeeded", True)


def test_a_success_between_two_failures_keeps_the_fleet_going(broken):
    cluster = broken(REBOOT, AUTOMATIC, on="abc", incurable="ac")
    assert (cluster.settle().fleet.paused, cluster.cordoned()) == ("", ["a", "c"])


@pytest.mark.parametrize(("how", "what"), [("release", "a-1"), ("delete_repair", "a-1"), ("delete_node", "a")])
def test_a_node_that_never_returns_keeps_its_cordon_and_its_place(broken, how, what):
    cluster = broken(REBOOT, AUTOMATIC, on="ab")
    cluster.hosts["a"].stalls = True
    cluster.settle().wait(days=30)
    assert (cluster.outcome("a"), cluster.cordoned()) == ("Failed NodeLost held", ["a"])
    assert cluster.outcome("b") == "Queued Budget"
    getattr(cluster, how)(what)
    assert (cluster.settle().outcome("b"), cluster.cordoned()) == ("Succeeded", [])


def test_after_an_outage_the_agent_gets_time_to_report(broken):
    cluster = broken(REBOOT, AUTOMATIC)
    cluster.hosts["a"].stalls = True
    connection = cluster.settle().replicas[0].connection
    connection.cut()
    cluster.wait(hours=5)
    connection.restore()
    assert cluster.wait(minutes=2).outcome("a") == "Repairing held"
    cluster.hosts["a"].stalls = False
    assert cluster.settle().outcome("a") == "Succeeded"


@pytest.mark.parametrize("phase", [Phase.PENDING, Phase.DRAINING, Phase.REPAIRING])
def test_a_silent_agent_fails_the_repair_and_leaves_no_cordon(broken, phase):
    cluster = broken(RESET).run_to("a", phase)
    cluster.hosts["a"].kill_agent()
    assert (cluster.settle().wait(minutes=15).outcome("a"), cluster.cordoned()) == ("Failed AgentSilent", [])


def test_a_second_repair_made_by_hand_waits_its_turn_however_long(broken):
    cluster = broken(REBOOT).settle()
    cluster.hosts["a"].break_(CDI)
    cluster.add_repair("mine", "a", CDI)
    assert cluster.settle().wait(hours=1).outcome("a") == "Queued Turn"
    cluster.add_repair("second-thoughts", "a", CDI)
    cluster.cancel("second-thoughts")
    assert cluster.settle().outcome("a") == "Cancelled ByRequest"
    cluster.hosts["a"].kill_agent()
    cluster.cancel("a-1")
    cluster.settle().hosts["a"].start_agent()
    assert (cluster.settle().repairs["mine"].status.phase, cluster.ran("a")) == (Phase.SUCCEEDED, ["cdi"])


def test_a_new_node_of_the_same_name_is_left_alone(broken):
    cluster = broken(REBOOT, AUTOMATIC).run_to("a", Phase.DRAINING)
    cluster.delete_node("a")
    cluster.add_node("a")
    assert (cluster.settle().outcome("a"), cluster.cordoned()) == ("Cancelled NodeDeleted", [])


def test_a_late_controller_cannot_cordon_a_node_whose_repair_is_over(broken):
    cluster = broken(RESET).run_to("a", Phase.DRAINING)
    late = cluster.replicas[0].connection
    late.delays = lambda request: request.resource == "nodes" and "spec" in (request.body or {})
    cluster.run_until(lambda: late.delayed)
    late.freeze("gpurepairs")
    cluster.hosts["a"].kill_agent()
    cluster.cancel("a-1")
    cluster.add_replica()
    assert cluster.settle().fleet.ledger.slots == ()

    cordons = cluster.track(lambda: len(cluster.cordoned()))
    late.delays = lambda request: False
    assert late.deliver(late.delayed[0]) == 409
    cluster.run_for(3)  # It decides again, on the Node as it is and the GpuRepair as it was.
    assert cordons == {0}


def test_a_deleted_ledger_is_rebuilt_with_the_repairs_under_way(broken):
    cluster = broken(RESET, on="ab")
    cluster.hosts["a"].stalls = True
    before = cluster.settle().fleet.ledger
    cluster.server.request("DELETE", FLEET)
    assert (cluster.settle().fleet.ledger.slots, cluster.cordoned()) == (before.slots, ["a"])


@pytest.mark.parametrize(
    ("fault", "before", "more"), [(True, {"minutes": 14}, {"minutes": 1}), (False, {"hours": 23}, {"hours": 1})]
)
def test_a_finished_repair_answers_its_alerts_repeats_for_a_while(make_cluster, fault, before, more):
    cluster = make_cluster()
    if fault:
        cluster.hosts["a"].break_(CDI)
    assert [cluster.alert("a", CDI, key="k") for _ in range(2)] == ["opened", "duplicate"]
    assert cluster.settle().wait(**before).alert("a", CDI, key="k") == "duplicate"
    assert cluster.wait(**more).alert("a", CDI, key="k") == "opened"


def test_finished_repairs_are_pruned_and_held_ones_are_not(broken):
    cluster = broken(REBOOT, AUTOMATIC, on="ab", incurable="b")
    assert list(cluster.settle().wait(days=6).repairs) == ["a-1", "b-1"]
    assert list(cluster.wait(days=1, minutes=1).repairs) == ["b-1"]


def test_a_flapping_alert_cannot_fill_the_cluster(make_cluster):
    cluster = make_cluster()
    for _ in range(24):
        assert cluster.alert("a", CDI) == "opened"
        cluster.run_to("a", Phase.NOT_NEEDED)
    assert len(cluster.settle().repairs) == 20
