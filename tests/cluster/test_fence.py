"""A confirmed fault keeps new work off its node, within a cap, until the checks pass. See docs/fence.md."""

from dataclasses import replace

import pytest

from remediator.cluster import names, reports
from remediator.cluster.gpurepair import Finding, Phase
from remediator.cluster.policy import Fence, Policy
from tests.cluster.memory.host import CDI, HANDLER, REBOOT, RESET
from tests.repair import faults

FENCE_ONLY = Policy(fence_only=True)
THEIRS = {"key": "dedicated", "value": "research", "effect": "NoSchedule"}


def is_open_to_pods(cluster):
    return not cluster.nodes["a"].fenced and not cluster.nodes["a"].unschedulable


def gauges(cluster, *wanted):
    found = {family.name: family.samples for family in cluster.replicas[0].families()}
    return [found[f"nvidia_remediator_{name}"][0][1] for name in wanted]


def test_the_cordon_replaces_the_taint_without_a_gap_and_other_taints_stay(broken):
    cluster = broken(RESET, taints=[THEIRS])
    cluster.add_pod("a", "inference", gpus=1, protected=True)
    cluster.pause()
    assert (cluster.settle().outcome("a"), cluster.fenced()) == ("Queued Paused", ["a"])
    open_to_pods = cluster.track(lambda: is_open_to_pods(cluster))
    cluster.resume()
    assert (cluster.settle().cordoned(), cluster.fenced()) == (["a"], [])
    assert (cluster.wait(minutes=30).outcome("a"), cluster.cordoned()) == ("Failed DrainBlocked", [])
    assert (open_to_pods, cluster.nodes["a"].other_taints) == ({False}, (THEIRS,))

    cluster.end_pod("inference")
    cluster.alert("a", RESET)
    assert (cluster.settle().outcome("a"), is_open_to_pods(cluster)) == ("Succeeded", True)
    assert (cluster.fleet.ledger.fences, cluster.nodes["a"].other_taints) == ({}, (THEIRS,))


def test_a_host_that_cannot_be_repaired_is_fenced_until_its_checks_pass(make_cluster):
    cluster = make_cluster(Policy(automatic=True), bystanders="b")
    host = cluster.hosts["a"]
    host.tree.os("bottlerocket")
    cluster.break_node("a", REBOOT, key="k")
    assert (cluster.settle().wait(days=30).outcome("a"), cluster.fenced()) == ("Refused CannotRepair", ["a"])
    assert (cluster.latest("a").status.fence, cluster.nodes["a"].condition.reason) == ("Fenced", "Fenced")
    version = cluster.server.version
    assert cluster.wait(minutes=5).server.version == version, "a fenced node causes writes"
    host.heal()
    assert (cluster.wait(minutes=1).fenced(), cluster.nodes["a"].condition.holds) == ([], False)


def test_a_fault_that_comes_back_under_the_same_alert_is_fenced_again(make_cluster):
    cluster = make_cluster(FENCE_ONLY, bystanders="b")
    cluster.break_node("a", RESET, key="k")
    cluster.settle().hosts["a"].heal()
    assert cluster.wait(minutes=15).fenced() == []
    assert (cluster.break_node("a", RESET, key="k"), cluster.settle().fenced()) == ("opened", ["a"])


@pytest.mark.parametrize("policy", [Policy(), FENCE_ONLY], ids=["open", "ended"])
def test_a_check_without_a_verdict_has_not_passed(broken, policy):
    cluster = broken(CDI, policy)
    cluster.pause()
    cluster.settle().hosts["a"].tree.write("/proc/uptime", "5.0 5.0\n")
    assert cluster.hosts["a"].engine.report()[CDI].status == "unknown"
    assert cluster.wait(minutes=1).fenced() == ["a"]


def test_the_fence_only_mode_repairs_nothing_and_its_alerts_count_once_it_is_over(make_cluster):
    cluster = make_cluster(FENCE_ONLY, bystanders="b")
    cluster.break_node("a", CDI, key="k")
    assert (cluster.settle().outcome("a"), cluster.fenced(), cluster.ran("a")) == ("Refused FenceOnly", ["a"], [])
    cluster.set_policy(Policy())
    cluster.alert("a", CDI, key="k")
    assert (cluster.settle().outcome("a"), cluster.fenced()) == ("Succeeded", [])


@pytest.mark.parametrize(
    ("change", "fenced"),
    [
        (lambda cluster: cluster.cancel("a-1"), ["a"]),
        (lambda cluster: cluster.change_node("a", taints=None), ["a"]),
        (lambda cluster: cluster.release("a-1"), []),
        (lambda cluster: cluster.delete_repair("a-1"), []),
        (lambda cluster: cluster.change_node("a", labels={names.REMEDIATE_LABEL: "false"}), []),
        (lambda cluster: cluster.set_policy(Policy(dry_run=True)), []),
        (lambda cluster: cluster.set_policy(Policy(fence=Fence(enabled=False))), []),
        (lambda cluster: cluster.server.request("DELETE", "/api/v1/nodes/b"), []),
    ],
    ids=["cancelled", "untainted", "released", "deleted", "opted out", "dry run", "switched off", "the only node"],
)
def test_what_lifts_a_fence_while_the_fault_lasts(broken, change, fenced):
    cluster = broken(REBOOT, others="b").settle()
    assert (cluster.outcome("a"), cluster.fenced()) == ("AwaitingApproval", ["a"])
    change(cluster)
    assert (cluster.run_for(3).fenced(), list(cluster.fleet.ledger.fences)) == (fenced, fenced)


def test_the_taint_is_off_while_the_gpu_operator_has_cordoned_the_node_for_an_upgrade(broken):
    cluster = broken(REBOOT).run_for(2)
    cluster.change_node("a", labels={"nvidia.com/gpu-driver-upgrade-state": "upgrade-required"})
    assert cluster.run_for(1).fenced() == ["a"]
    cluster.change_node("a", unschedulable=True)
    assert cluster.run_for(1).fenced() == []
    cluster.change_node("a", unschedulable=None)
    assert cluster.run_for(1).fenced() == ["a"]


@pytest.mark.parametrize(("policy", "reason"), [(Policy(dry_run=True), "DryRun"), (FENCE_ONLY, "FenceOnly")])
def test_a_mode_that_repairs_nothing_asks_for_nobody_on_a_host_that_cannot_be_repaired(make_cluster, policy, reason):
    cluster = make_cluster(policy, bystanders="b")
    cluster.hosts["a"].tree.os("bottlerocket")
    cluster.break_node("a", REBOOT, key="k")
    assert cluster.settle().outcome("a") == f"Refused {reason}"
    assert "Bottlerocket" in cluster.latest("a").status.message
    cluster.set_policy(Policy())
    cluster.alert("a", REBOOT, key="k")
    assert (cluster.settle().outcome("a"), cluster.fenced()) == ("Refused CannotRepair", ["a"])


@pytest.mark.parametrize("off", [Policy(dry_run=True), Policy(fence=Fence(enabled=False))], ids=["dry run", "disabled"])
def test_a_refused_node_is_fenced_again_when_fencing_is_back_on_unless_it_was_released(make_cluster, off):
    cluster = make_cluster(bystanders="b")
    cluster.hosts["a"].tree.os("bottlerocket")
    cluster.break_node("a", REBOOT, key="k")
    cluster.settle().set_policy(off)
    assert (cluster.settle().fenced(), cluster.alert("a", REBOOT, key="k")) == ([], "duplicate")
    cluster.set_policy(Policy())
    assert (cluster.alert("a", REBOOT, key="k"), cluster.settle().fenced()) == ("opened", ["a"])
    assert cluster.alert("a", REBOOT, key="k") == "duplicate"
    cluster.release(cluster.latest("a").name)
    assert (cluster.settle().fenced(), cluster.alert("a", REBOOT, key="k")) == ([], "duplicate")


def test_a_node_that_no_longer_opts_out_is_taken_up_again(make_cluster):
    cluster = make_cluster(bystanders="b")
    cluster.break_node("a", REBOOT, key="k")
    cluster.settle().change_node("a", labels={names.REMEDIATE_LABEL: "false"})
    cluster.settle().change_node("a", labels={names.REMEDIATE_LABEL: None})
    assert (cluster.alert("a", REBOOT, key="k"), cluster.settle().fenced()) == ("opened", ["a"])


def test_releasing_a_fenced_node_forgets_its_attempts(broken):
    cluster = broken(CDI, Policy(attempts=1), incurable="a")
    assert (cluster.settle().outcome("a"), cluster.fenced()) == ("Failed RepairFailed", ["a"])
    cluster.hosts["a"].machine.set(fails={})
    cluster.release("a-1")
    cluster.settle().alert("a", CDI)
    assert cluster.settle().outcome("a") == "Succeeded"


@pytest.mark.parametrize("end", [lambda cluster: cluster.hosts["a"].heal(), lambda cluster: cluster.release("a-1")])
def test_a_failure_stops_alerting_when_the_fenced_node_is_mended_or_released(broken, end):
    def failures():
        families = {family.name: family.samples for family in cluster.replicas[0].families()}
        return [labels["reason"] for labels, _ in families["nvidia_remediator_repair_phase_start_timestamp_seconds"]]

    cluster = broken(RESET)
    cluster.add_pod("a", "inference", gpus=1, protected=True)
    cluster.settle().wait(minutes=30)
    assert failures() == ["DrainBlocked"]
    end(cluster)
    assert (cluster.wait(minutes=1).fenced(), failures()) == ([], [])


def test_a_dry_run_fences_nothing(broken):
    cluster = broken(RESET, Policy(dry_run=True))
    version = cluster.nodes["a"].version
    assert (cluster.settle().nodes["a"].version, cluster.fleet.ledger.fences) == (version, {})


@pytest.mark.parametrize(("nodes", "cap"), [(2, 1), (9, 1), (10, 2), (100, 20)])
def test_the_cap_is_a_fifth_of_the_gpu_nodes_and_at_least_one(nodes, cap):
    assert Fence().cap(nodes) == cap


def test_a_check_without_a_repair_fences_only_on_request_and_an_urgent_fault_gets_the_next_place(make_cluster):
    cluster = make_cluster(nodes="abc")
    for name in "ab":
        cluster.hosts[name].tree.package("man-db", "2.12", "install ok half-configured")
    assert cluster.alert("a", "packages_broken") == "no_repair"

    cluster.set_policy(Policy(fence=Fence(extra_checks=frozenset({"packages_broken"}))))
    fenced = cluster.track(lambda: len(cluster.fenced()))
    for name in "ab":
        cluster.alert(name, "packages_broken")
        cluster.run_for(1)
    cluster.break_node("c", REBOOT)
    assert [cluster.settle().latest(name).status.fence for name in "abc"] == ["Fenced", "OverCap", "OverCap"]
    assert gauges(cluster, "fence_cap_nodes", "fenced_nodes", "unfenced_nodes") == [1, 1, 2]
    cluster.hosts["a"].tree.package("man-db", "2.12")
    assert (cluster.wait(minutes=1).fenced(), max(fenced)) == (["c"], 1)


def test_a_fault_that_breaks_no_work_is_repaired_without_a_fence(make_cluster):
    cluster = make_cluster(bystanders="b")
    faults.missing_links(cluster.hosts["a"].tree)
    fenced = cluster.track(lambda: len(cluster.fenced()))
    cluster.alert("a", "dev_char_links_missing")
    assert (cluster.settle().outcome("a"), fenced) == ("Succeeded", {0})


def test_a_quarantined_node_leaves_its_place_to_another(broken):
    cluster = broken(RESET, Policy(attempts=1), on="ab", incurable="a")
    cluster.hosts["b"].break_(REBOOT)
    cluster.alert("b", REBOOT)
    assert (cluster.settle().outcome("a"), cluster.fenced()) == ("Failed Quarantined held", ["b"])


def test_a_controller_that_has_fallen_behind_neither_lifts_a_fence_nor_puts_it_back(make_cluster):
    cluster = make_cluster(bystanders="b")
    late = cluster.add_replica().connection
    cluster.run_for(1)
    late.freeze("gpurepairs")
    cluster.break_node("a", REBOOT)
    cluster.run_until(cluster.fenced)
    fenced = cluster.track(lambda: len(cluster.fenced()))
    assert (cluster.settle().fenced(), fenced) == (["a"], {1})

    cluster.release("a-1")
    cluster.run_until(lambda: not cluster.fenced())
    fenced = cluster.track(lambda: len(cluster.fenced()))
    assert (cluster.settle().fenced(), fenced) == ([], {0})


def test_a_late_taint_cannot_land_after_its_place_has_been_given_back(broken):
    cluster = broken(REBOOT)
    late = cluster.replicas[0].connection
    late.delays = lambda request: "taints" in (request.body or {}).get("spec", {})
    cluster.run_until(lambda: late.delayed).release("a-1")
    cluster.add_replica()
    cluster.run_until(lambda: not cluster.fleet.ledger.fences)
    assert late.deliver(late.delayed[0]) == 409


def test_a_cluster_that_forbids_the_taint_is_still_repaired(broken):
    cluster = broken(RESET)
    cluster.replicas[0].connection.refuses = lambda request: "taints" in (request.body or {}).get("spec", {})
    assert (cluster.settle().outcome("a"), cluster.fleet.ledger.fences) == ("Succeeded", {})


def test_an_agent_of_the_first_release_strands_no_node_and_costs_no_job(broken, monkeypatch):
    """It reports no impact, and looks no more once a repair has ended."""
    plan = reports.plan

    def without_impact(checks, made):
        found = plan(checks, made)
        return replace(found, findings=tuple(Finding(each.check, each.summary) for each in found.findings))

    monkeypatch.setattr(reports, "plan", without_impact)
    cluster = broken(RESET)
    cluster.add_pod("a", "job", gpus=1, restartPolicy="Never")
    assert (cluster.settle().outcome("a"), cluster.fenced()) == ("Queued Jobs", ["a"])
    cluster.cancel("a-1")
    assert cluster.settle().fenced() == []


@pytest.mark.parametrize("together", [True, False])
def test_an_alert_that_was_refused_for_want_of_another_repair_counts_again_with_it(make_cluster, together):
    cluster = make_cluster()
    faults.no_toolkit(cluster.hosts["a"].tree)
    cluster.break_node("a", HANDLER, key="k")
    assert (cluster.settle().outcome("a"), cluster.alert("a", HANDLER, key="k")) == (
        "Refused CannotRepair",
        "duplicate",
    )
    cluster.alert("a", "toolkit_missing")
    if not together:
        cluster.run_to("a", Phase.SUCCEEDED)
    assert cluster.alert("a", HANDLER, key="k") == ("joined" if together else "opened")
    assert cluster.settle().hosts["a"].engine.report()[HANDLER].status == "pass"
    assert cluster.alert("a", HANDLER, key="k") == "duplicate"
