"""The agent between the API server and the engine: late news, restarts, outages and the node's own records."""

import pytest

from remediator.cluster import names
from remediator.cluster.gpurepair import Phase
from remediator.cluster.policy import Policy
from remediator.execute import journal
from tests.cluster.memory.host import CDI, HANDLER, REBOOT, REPLACE, RESET
from tests.repair import faults

AUTOMATIC = Policy(automatic=True)


def count(host, word):
    return sum(word in line.split() for line in host.machine.commands)


@pytest.fixture
def stalled(make_cluster):
    """Make a cluster whose node a is stuck in the middle of a repair."""

    def make(check):
        cluster = make_cluster(AUTOMATIC)
        cluster.hosts["a"].stalls = True
        cluster.break_node("a", check)
        assert cluster.settle().outcome("a") == "Repairing held"
        return cluster, cluster.hosts["a"]

    return make


def hold_the_gpu(host):
    host.tree.write("/proc/4242/comm", "python\n")
    host.tree.write("/proc/4242/cgroup", "0::/user.slice/session-1.scope\n")
    host.tree.link("/proc/4242/fd/3", "/dev/nvidia0")


def test_an_order_that_was_withdrawn_is_not_acted_on(make_cluster):
    cluster = make_cluster()
    host = cluster.hosts["a"]
    cluster.break_node("a", RESET)
    cluster.run_to("a", Phase.REPAIRING)
    host.connection.freeze("gpurepairs")  # The agent gets the order, and no news after it.
    host.connection.delays = lambda request: request.method == "PATCH"
    cluster.cancel("a-1")
    assert (cluster.settle().outcome("a"), cluster.cordoned()) == ("Cancelled ByRequest", [])

    host.connection.delays = lambda request: False
    host.connection.deliver(host.connection.delayed[0])
    assert cluster.settle().ran("a") == []


def test_a_late_report_does_not_land_on_a_new_repair_of_the_same_name(make_cluster):
    cluster = make_cluster()
    host = cluster.hosts["a"]
    host.connection.delays = lambda request: request.method == "PATCH"
    cluster.alert("a", CDI)
    cluster.run_until(lambda: host.connection.delayed).delete_repair("a-1")
    assert (cluster.break_node("a", CDI), list(cluster.repairs)) == ("opened", ["a-1"])
    host.connection.delays = lambda request: False
    host.connection.deliver(host.connection.delayed[0])  # It says that the node is healthy.
    assert cluster.settle().outcome("a") == "Succeeded"


def test_a_plan_that_changes_at_the_last_moment_is_declined(make_cluster):
    cluster = make_cluster()
    cluster.break_node("a", RESET)
    cluster.run_to("a", Phase.REPAIRING).hosts["a"].heal()
    assert (cluster.settle().outcome("a"), cluster.ran("a"), cluster.cordoned()) == ("NotNeeded Healthy", [], [])
    assert cluster.latest("a").attempt.outcome == "withdrawn"


def test_a_fault_that_heals_while_it_awaits_approval_is_closed(make_cluster):
    cluster = make_cluster()
    cluster.break_node("a", REBOOT)
    cluster.settle().hosts["a"].heal()
    assert cluster.wait(minutes=1).outcome("a") == "NotNeeded Healthy"


def test_an_xid_from_the_kernel_log_ends_in_a_verified_reset(make_cluster):
    cluster = make_cluster()
    faults.gsp_timeout(cluster.hosts["a"].tree)
    cluster.alert("a", RESET)
    assert (cluster.settle().outcome("a"), count(cluster.hosts["a"], "--gpu-reset")) == ("Succeeded", 1)
    cluster.alert("a", RESET)
    assert cluster.settle().outcome("a") == "NotNeeded Healthy"


def test_a_repair_goes_on_after_a_restart_of_the_agent_while_the_api_server_is_away(stalled):
    cluster, host = stalled(RESET)
    host.connection.cut()
    host.kill_agent()
    cluster.run_for(1)
    host.stalls = False
    host.start_agent()
    assert (cluster.settle().outcome("a"), host.engine.runs()[-1].state) == ("Repairing held", "succeeded")
    host.connection.restore()
    assert (cluster.settle().outcome("a"), len(host.engine.runs())) == ("Succeeded", 1)


@pytest.mark.parametrize("victim", ["controller", "agent"])
def test_a_restart_after_every_write_costs_no_second_reboot(make_cluster, victim):
    cluster = make_cluster(AUTOMATIC)
    host = cluster.hosts["a"]
    cluster.break_node("a", REBOOT)
    while cluster.latest("a").is_open:
        cluster.run_until(lambda version=cluster.server.version: cluster.server.version > version)
        if victim == "controller":
            cluster.replicas[0].start()
        else:
            host.kill_agent()
            host.start_agent()
    assert (cluster.settle().outcome("a"), count(host, "reboot"), cluster.cordoned()) == ("Succeeded", 1, [])


def test_a_repair_that_the_journal_has_lost_is_not_run_again(stalled):
    cluster, host = stalled(REBOOT)
    host.tree.remove(journal.RUNS)
    host.stalls = False
    assert (cluster.settle().outcome("a"), count(host, "reboot")) == ("Failed RepairFailed held", 1)


def test_a_node_on_its_way_down_keeps_its_cordon_when_the_repair_is_cancelled(make_cluster):
    cluster = make_cluster(AUTOMATIC)
    host = cluster.hosts["a"]
    cluster.break_node("a", REBOOT)
    cluster.run_until(lambda: count(host, "reboot")).cancel("a-1")
    host.stalls = True
    assert (cluster.settle().outcome("a"), cluster.cordoned()) == ("Repairing held", ["a"])
    host.stalls = False
    assert (cluster.settle().outcome("a"), cluster.cordoned()) == ("Cancelled ByRequest", [])


@pytest.mark.parametrize("leaves", [True, False])
def test_a_process_that_holds_the_gpu_gets_time_to_end(make_cluster, leaves):
    cluster = make_cluster()
    host = cluster.hosts["a"]
    hold_the_gpu(host)
    cluster.break_node("a", RESET)
    assert (cluster.settle().outcome("a"), cluster.ran("a")) == ("Repairing held", [])
    if leaves:
        host.tree.remove("/proc/4242")
    assert cluster.wait(minutes=2).outcome("a") == ("Succeeded" if leaves else "AwaitingApproval held")


@pytest.mark.parametrize("how", ["release", "delete_repair"])
def test_a_release_lifts_the_nodes_own_record_of_its_quarantine(make_cluster, how):
    cluster = make_cluster()
    host = cluster.hosts["a"]
    cluster.break_node("a", REPLACE)
    assert cluster.settle().outcome("a") == "Failed Quarantined held"
    host.heal()
    assert host.engine.report()[REPLACE].status == "fail"
    getattr(cluster, how)("a-1")
    assert (cluster.settle().cordoned(), host.engine.report()[REPLACE].status) == ([], "pass")


def test_a_repair_from_the_command_line_is_left_alone(make_cluster):
    cluster = make_cluster()
    host = cluster.hosts["a"]
    host.break_(HANDLER)
    plan = host.engine.plan([HANDLER])
    host.engine.start([HANDLER], plan.hash, plan.disruption)
    cluster.break_node("a", CDI)
    assert cluster.settle().outcome("a") == "Pending Undiagnosed"
    assert cluster.wait(minutes=15).outcome("a") == "Failed Undiagnosed"
    assert [run.state for run in host.engine.runs()] == ["running"]


@pytest.mark.parametrize("checks", [[], ["no_such_check"]])
def test_a_repair_that_names_no_known_check_repairs_nothing(make_cluster, checks):
    cluster = make_cluster()
    cluster.hosts["a"].break_(CDI)
    cluster.add_repair("mine", "a", *checks)
    assert (cluster.settle().outcome("a"), cluster.ran("a")) == ("Refused CannotRepair", [])


def test_after_a_restart_of_the_api_server_everybody_lists_again(make_cluster):
    cluster = make_cluster()
    cluster.break_node("a", REBOOT)
    connections = [cluster.settle().replicas[0].connection, cluster.hosts["a"].connection]
    for connection in connections:
        connection.cut()
    cluster.annotate("a-1", names.APPROVE, cluster.latest("a").agent.plan.hash)
    cluster.run_for(1).server.compact()
    for connection in connections:
        connection.restore()
    assert cluster.settle().outcome("a") == "Succeeded"
