"""The controller on nodes of the GPU Operator: its clients, its pods, its uncordon and its upgrades."""

from dataclasses import replace
from datetime import time, timedelta

import pytest

from remediator.cluster.gpurepair import Phase
from remediator.cluster.nodes import OPERATOR_LABEL_PREFIX, OUR_PAUSE
from remediator.cluster.policy import Policy, Timeouts
from remediator.cluster.windows import Window
from tests.cluster.memory import loop
from tests.cluster.memory.cluster import PODS
from tests.cluster.memory.host import HANDLER, REBOOT, REPLACE, RESET
from tests.repair.test_operator_nodes import failed_driver_pod, stuck_plugin, stuck_validator, wiped_handler

AUTOMATIC = Policy(automatic=True)
VALIDATOR, TOOLKIT, DRIVER = (
    "nvidia-operator-validator",
    "nvidia-container-toolkit-daemonset",
    "nvidia-driver-daemonset",
)
PLUGIN = "nvidia-plugin-a"
CLIENTS = ("device-plugin", "mig-manager", "dcgm-dra", "dcgm-exporter-dra", "dra-validator")
UPGRADE = "nvidia.com/gpu-driver-upgrade-state"


def deploy(*names):
    return {OPERATOR_LABEL_PREFIX + name: "true" for name in names}


@pytest.fixture
def operated(make_cluster):
    """Make a cluster whose node a has the Operator's files and pods."""

    def make(policy=AUTOMATIC, **labels):
        cluster = make_cluster(policy, bystanders="b", labels=deploy("driver", *CLIENTS) | labels)
        host = cluster.hosts["a"]
        host.tree.operator()
        host.tree.device_plugin()
        pass_time = host.machine.sleep
        host.machine.sleep = lambda seconds: (pass_time(150), loop.pause(5))
        cluster.add_device_plugin("a")
        for name in (VALIDATOR, TOOLKIT, DRIVER):
            cluster.add_pod("a", name, owner="DaemonSet")
        return cluster

    return make


def paused(cluster):
    return {key.removeprefix(OPERATOR_LABEL_PREFIX) for key, value in cluster.labels("a").items() if value == OUR_PAUSE}


@pytest.mark.parametrize(
    ("fault", "check", "pod", "evicted"),
    [
        (stuck_validator, "operator_stuck", VALIDATOR, [VALIDATOR]),
        (stuck_plugin, "device_plugin_unregistered", PLUGIN, [PLUGIN]),
        (wiped_handler, HANDLER, TOOLKIT, [TOOLKIT]),
        (failed_driver_pod, "operator_stuck", DRIVER, ["training", DRIVER, PLUGIN]),
    ],
)
def test_the_stuck_pod_is_restarted_once_and_only_the_drivers_costs_a_job(operated, fault, check, pod, evicted):
    cluster = operated()
    host = cluster.hosts["a"]
    cluster.add_pod("a", "training", gpus=1)
    fault(host.tree)
    cluster.alert("a", check)
    cluster.run_until(lambda: pod in cluster.evicted)
    assert (cluster.cordoned(), cluster.fenced()) == (["a"], []), "the taint would keep the new pod away"
    host.heal()
    host.tree.remove("/var/log/pods")
    host.tree.operator()
    host.tree.device_plugin()
    assert (cluster.settle().outcome("a"), cluster.evicted, cluster.cordoned()) == ("Succeeded", evicted, [])


def test_a_restart_that_does_not_help_is_not_repeated(operated):
    cluster = operated()
    stuck_plugin(cluster.hosts["a"].tree)
    cluster.alert("a", "device_plugin_unregistered")
    cluster.run_to("a", Phase.FAILED)
    assert (cluster.outcome("a"), cluster.evicted) == ("Failed RepairFailed held", [PLUGIN])


def test_no_pod_is_evicted_for_a_plan_that_the_agent_declines_at_the_last_moment(operated):
    cluster = operated()
    stuck_plugin(cluster.hosts["a"].tree)
    cluster.alert("a", "device_plugin_unregistered")
    cluster.run_to("a", Phase.REPAIRING).hosts["a"].break_(REPLACE)
    assert (cluster.settle().outcome("a"), cluster.evicted) == ("Refused CannotRepair", [])


@pytest.mark.parametrize(
    ("fault", "check", "outcome"),
    [
        (stuck_validator, "operator_stuck", "Repairing held"),
        (wiped_handler, HANDLER, "Queued Window"),
        (failed_driver_pod, "operator_stuck", "AwaitingApproval"),
    ],
)
def test_each_pod_has_its_own_policy(operated, fault, check, outcome):
    cluster = operated(Policy(windows=(Window(frozenset({6}), time(1), time(2)),)))
    fault(cluster.hosts["a"].tree)
    cluster.alert("a", check)
    assert cluster.run_for(8).outcome("a") == outcome


def test_every_client_is_paused_and_the_dra_driver_last(operated):
    cluster = operated(**deploy("dra-driver"))
    claim = {"resourceClaims": [{"name": "gpus"}], "nodeSelector": deploy("dcgm-dra")}
    cluster.add_pod("a", "nvidia-dcgm-dra", owner="DaemonSet", **claim)
    cluster.break_node("a", RESET)
    assert (cluster.settle().outcome("a"), paused(cluster)) == ("Draining held", set(CLIENTS))
    cluster.end_pod("nvidia-dcgm-dra")
    cluster.run_to("a", Phase.REPAIRING)
    assert paused(cluster) == {*CLIENTS, "dra-driver"}
    assert (cluster.settle().outcome("a"), cluster.ran("a"), paused(cluster)) == ("Succeeded", ["gpu_reset"], set())


def test_a_quarantine_neither_waits_for_an_upgrade_nor_ends_with_its_uncordon(operated):
    cluster = operated(**{UPGRADE: "upgrade-required"})
    cluster.break_node("a", REPLACE)
    assert cluster.settle().outcome("a") == "Failed Quarantined held"
    cluster.change_node("a", unschedulable=None)
    assert (cluster.settle().outcome("a"), cluster.cordoned(), cluster.fenced()) == (
        "Failed Quarantined held",
        ["a"],
        [],
    )
    assert cluster.hosts["a"].tree.facts().history.quarantined
    cluster.release("a-1")
    assert cluster.settle().cordoned() == []


def test_the_driver_pods_uncordon_does_not_cancel_a_reboot_and_its_time_is_added(operated):
    timeouts = replace(Timeouts(), repair=timedelta(minutes=10), driver_pod=timedelta(minutes=20))
    cluster = operated(Policy(automatic=True, timeouts=timeouts))
    host = cluster.hosts["a"]
    cluster.break_node("a", REBOOT)
    cluster.run_until(lambda: not host.is_up)
    host.stalls = True
    cluster.change_node("a", unschedulable=None)
    assert (cluster.wait(minutes=25).outcome("a"), cluster.cordoned()) == ("Repairing held", ["a"])
    assert cluster.wait(minutes=6).outcome("a") == "Failed NodeLost held"


def test_an_uncordon_still_cancels_a_drain(operated):
    cluster = operated()
    cluster.add_pod("a", "training", gpus=1, protected=True)
    cluster.break_node("a", REBOOT)
    cluster.settle().change_node("a", unschedulable=None)
    assert cluster.settle().outcome("a") == "Cancelled Uncordoned"


def test_a_pod_that_only_bears_the_operators_label_is_left_alone(operated):
    cluster = operated()
    cluster.add_pod("a", "lookalike")
    cluster.server.request("PATCH", f"{PODS}/lookalike", {"metadata": {"labels": {"app": VALIDATOR}}})
    stuck_validator(cluster.hosts["a"].tree)
    cluster.alert("a", "operator_stuck")
    assert cluster.run_for(8).evicted == [VALIDATOR]
