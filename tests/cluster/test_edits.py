"""No edit by hand, and no Node that is made again, crashes the controller, exceeds the budget or strands a node."""

import pytest

from remediator.cluster import fleet, names
from remediator.cluster.fleet import Ledger
from remediator.cluster.gpurepair import Phase
from remediator.cluster.nodes import AUTOSCALER_ANNOTATIONS
from tests.cluster.memory.cluster import FLEET
from tests.cluster.memory.edits import EDITS
from tests.cluster.memory.host import REBOOT, REPLACE, RESET

PLUGIN = {"nvidia.com/gpu.deploy.device-plugin": "true"}
OLD_COPY = {
    "an old copy put back": lambda cluster, _: cluster.server.request("PATCH", FLEET, {"data": fleet.data(Ledger())})
}


@pytest.fixture
def in_mid_reset(broken):
    """Make a cluster whose node a is stuck in a reset, while b waits for the only place in the budget."""

    def make():
        cluster = broken(RESET, on="ab", others="", labels=PLUGIN, annotations={AUTOSCALER_ANNOTATIONS[0]: "true"})
        cluster.hosts["a"].stalls = True
        return cluster.run_until(lambda: cluster.ran("a") and cluster.outcome("b") == "Queued Budget").run_for(1)

    return make


@pytest.mark.parametrize("edit", EDITS | OLD_COPY)
def test_an_edit_in_the_middle_of_a_reset(in_mid_reset, edit):
    cluster = in_mid_reset()
    (EDITS | OLD_COPY)[edit](cluster, cluster.latest("a"))
    cluster.run_for(3)
    assert (cluster.cordoned(), names.PAUSE_LABEL in cluster.labels("a"), cluster.ran("b")) == (["a"], True, [])

    cluster.hosts["a"].stalls = False
    if edit == "deleted by force":
        cluster.loop.jump(3600)
    cluster.run_to("b", Phase.DRAINING)
    node = cluster.nodes["a"]
    theirs = set() if edit == "node made again" else {AUTOSCALER_ANNOTATIONS[0]}
    assert (node.hold, node.unschedulable, node.annotations, cluster.labels("a")) == (None, False, theirs, PLUGIN)
    assert (cluster.ran("a"), list(cluster.fleet.slots_by_node)) == (["gpu_reset"], ["b"])


def test_a_phase_that_is_set_by_hand_admits_nothing(broken):
    cluster = broken(REBOOT).run_to("a", Phase.AWAITING_APPROVAL)
    EDITS["phase set to Repairing"](cluster, cluster.latest("a"))
    assert (cluster.settle().outcome("a"), cluster.ran("a"), cluster.fenced()) == ("Failed Damaged", [], ["a"])


def test_a_machine_without_its_node_keeps_its_place_only_as_long_as_a_repair_may_take(in_mid_reset):
    cluster = in_mid_reset()
    cluster.delete_node("a")
    assert cluster.wait(minutes=58).outcome("b") == "Queued Budget"
    assert (cluster.wait(minutes=2).outcome("a"), cluster.outcome("b")) == ("Cancelled NodeDeleted", "Succeeded")


def test_a_quarantined_machine_that_registers_again_is_fenced_and_a_new_one_is_not(broken):
    cluster = broken(REPLACE).settle()
    for same_machine, fenced in ((True, ["a"]), (False, [])):
        cluster.delete_node("a", keep_machine=same_machine)
        cluster.run_for(1).add_node("a")
        assert cluster.run_for(2).fenced() == fenced


def test_a_deadline_passes_although_the_api_server_goes_away_every_few_minutes(broken):
    cluster = broken(RESET)
    cluster.hosts["a"].kill_agent()
    connection = cluster.replicas[0].connection
    for _ in range(10):
        connection.cut()
        cluster.run_for(2)
        connection.restore()
        cluster.run_for(6).loop.jump(120)
        cluster.run_for(2)
    assert cluster.outcome("a") == "Failed AgentSilent"
