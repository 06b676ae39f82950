"""No edit by hand, and no Node that is made again, crashes the controller, exceeds the budget or strands a node."""

import pytest

from remediator.cluster import fleet, names
from remediator.cluster.fleet import Ledger
from remediator.cluster.gpurepair import Phase
from remediator.cluster.nodes import AUTOSCALER_ANNOTATIONS
from tests.cluster.memory.cluster import FLEET, REPAIRS
from tests.cluster.memory.edits import EDITS
from tests.cluster.memory.host import REBOOT, REPLACE, RESET

PLUGIN = {"nvidia.com/gpu.deploy.device-plugin": "true"}
# These take the same paths as others, or have quick tests of their own.
VARIANTS = ("hold spoilt", "taint removed", "phase set to Repairing", "lists emptied", "ledger deleted")
OF_THE_STATUS = ("attempts removed", "held removed", "status removed", "phase set to Succeeded")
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


@pytest.mark.parametrize(
    "edit", [pytest.param(name, marks=[pytest.mark.slow] if name in VARIANTS else []) for name in EDITS | OLD_COPY]
)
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
    if edit != "deleted by force":
        assert cluster.outcome("a") == ("Failed Damaged" if edit in OF_THE_STATUS else "Succeeded")


def test_a_controller_that_has_not_heard_of_a_repair_does_not_throw_its_spoilt_hold_away(make_cluster):
    cluster = make_cluster(allocatable=7)
    late = cluster.add_replica()
    cluster.run_for(1)
    late.connection.freeze("gpurepairs")
    late.connection.freeze("nodes")
    late.connection.freeze("configmaps")
    cluster.break_node("a", RESET)
    cluster.run_to("a", Phase.VERIFYING).run_for(1).replicas[0].kill()
    EDITS["hold spoilt"](cluster, cluster.latest("a"))
    late.connection.frozen.pop("nodes")
    cluster.change_node("a", labels={"any": "news"})
    assert cluster.settle().nodes["a"].hold.cordon == "ours"


def test_a_controller_that_has_fallen_behind_admits_nothing_on_an_emptied_ledger(make_cluster):
    cluster = make_cluster(nodes="ab")
    late = cluster.add_replica().connection
    cluster.pause()
    cluster.hosts["b"].await_remap()
    cluster.alert("b", RESET)
    cluster.run_for(2).hosts["a"].stalls = True
    late.freeze("gpurepairs")
    late.freeze("configmaps")
    late.freeze("nodes")
    cluster.break_node("a", RESET)
    cluster.run_for(1).resume()
    cluster.run_for(2).replicas[0].kill()
    EDITS["lists emptied"](cluster, None)
    cluster.complete(cluster.replicas[1].controller.state.fleets.refresh(names.FLEET))
    assert list(cluster.run_for(2).fleet.slots_by_node) == ["a"]


def test_a_repair_that_has_lost_its_place_before_its_cordon_goes_back_to_the_queue(broken):
    cluster = broken(RESET, on="ab", others="").run_to("a", Phase.DRAINING)
    cordons = cluster.track(lambda: len(cluster.cordoned()))
    cluster.hosts["b"].stalls = True
    OLD_COPY["an old copy put back"](cluster, None)
    assert (cluster.run_for(3).latest("a").status.attempts[0].outcome, max(cordons)) == ("withdrawn", 1)


def test_a_node_whose_run_has_been_forgotten_keeps_its_cordon_until_that_has_stopped(in_mid_reset):
    cluster = in_mid_reset()
    cluster.server.request("PATCH", f"{REPAIRS}/a-1/status", {"status": {"round": 5, "attempts": None}})
    assert (cluster.run_for(3).cordoned(), cluster.ran("b")) == (["a"], [])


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
