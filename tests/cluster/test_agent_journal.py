"""An agent whose journal is damaged or whose disk is full, and one that cannot ask the driver."""

import errno
import os
from dataclasses import replace
from pathlib import Path

import pytest

from remediator.cluster.gpurepair import Phase
from remediator.execute import journal
from tests.cluster import notifications
from tests.cluster.memory.host import RESET
from tests.repair.simulated import PERSISTENCED

DAMAGED = f"{journal.RUNS}/000000.json"


def fill_the_disk(patch, *, shows=True):
    """Make every write of a file fail. A quota does that without showing in the free space."""
    statvfs = os.statvfs

    def write(descriptor, mode):
        if "run" not in Path(f"/proc/self/fd/{descriptor}").readlink().parts:  # /run is in memory
            raise OSError(errno.ENOSPC, "No space left on device")

    patch.setattr(os, "fchmod", write)
    if shows:
        patch.setattr(os, "statvfs", lambda path: os.statvfs_result((*statvfs(path)[:3], 0, *statvfs(path)[4:])))


@pytest.mark.parametrize("problem", ["is full", "000000.json is damaged"])
def test_the_node_is_fenced_and_not_drained_until_its_journal_works_again(make_cluster, monkeypatch, problem):
    cluster = make_cluster(bystanders="z")
    host = cluster.hosts["a"]
    cluster.add_pod("a", "training", gpus=1)
    with monkeypatch.context() as patch:
        fill_the_disk(patch) if problem == "is full" else host.tree.write(DAMAGED, "{")
        cluster.break_node("a", RESET)
        assert (cluster.settle().outcome("a"), cluster.fenced(), cluster.evicted) == ("Pending Undiagnosed", ["a"], [])
        assert problem in cluster.latest("a").status.message
    host.tree.remove(DAMAGED)
    assert cluster.wait(minutes=1).outcome("a") == "Succeeded"


@pytest.mark.parametrize("shows", [True, False])
def test_a_disk_that_fills_in_mid_repair_is_reported_without_a_spin_and_the_run_never_resumes(
    make_cluster, monkeypatch, shows
):
    cluster = make_cluster()
    host = cluster.hosts["a"]
    host.tree.start(PERSISTENCED)
    host.stalls = True
    cluster.break_node("a", RESET)
    cluster.settle()
    with monkeypatch.context() as patch:
        fill_the_disk(patch, shows=shows)
        host.stalls = False
        cluster.run_for(90)
        assert "No space left on device" in cluster.latest("a").status.attempts[0].message
        assert 1 <= host.machine.commands.count(f"systemctl start {PERSISTENCED}") <= 4
        cluster.cancel("a-1")
    cluster.wait(minutes=5).wait(minutes=1)
    assert [run.state for run in host.engine.runs()] == ["cancelled"]
    assert (host.machine.is_active(PERSISTENCED), any("--gpu-reset" in line for line in host.machine.commands)) == (
        True,
        False,
    )


def test_a_journal_that_is_damaged_in_mid_repair_does_not_free_the_node_early(make_cluster):
    cluster = make_cluster()
    host = cluster.hosts["a"]
    host.stalls = True
    cluster.break_node("a", RESET)
    cluster.settle()
    host.tree.write(DAMAGED, "{")
    assert cluster.settle().outcome("a") == "Repairing held"
    host.stalls = False
    cluster.run_until(lambda: cluster.latest("a").status.phase != Phase.REPAIRING)
    assert "is damaged" in cluster.latest("a").status.attempts[0].message


@pytest.mark.parametrize(("asks", "outcome"), [(True, "NotNeeded Healthy"), (False, "Pending Undiagnosed")])
def test_an_ecc_alert_is_closed_as_healthy_only_on_the_drivers_word(make_cluster, asks, outcome):
    cluster = make_cluster()
    machine = cluster.hosts["a"].machine
    look = machine.look
    if not asks:
        machine.look = lambda settings: replace(look(settings), gpu_states=None)
    alert = notifications.alert("a", RESET)
    alert["labels"] = {"alertname": "NvidiaGpuUncorrectableEccErrors", "node": "a"}
    cluster.settle().complete(cluster.replicas[0].notify(alert))
    assert cluster.settle().outcome("a") == outcome
