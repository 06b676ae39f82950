"""When the guard drains, reboots and resumes a Slurm node, also if it is killed or Slurm is away."""

import itertools

import pytest

from remediator.guard.slurm import PREFIX
from tests.host.node import healthy
from tests.repair import faults
from tests.unattended.rounds import Controller, Guard, Killed, policy

OURS = f"{PREFIX} gpu_missing."


@pytest.fixture
def guard(node):
    return Guard(node, Controller())


def test_a_job_that_has_no_gpu_open_yet_is_waited_for_too(guard, node):
    slurm = guard.controller
    node.load(faults.OLD)
    slurm.has_jobs = True
    assert (guard.decides(dry_run=True), slurm.changes) == ("wait Jobs", [])
    assert (guard.decides(fault_seconds=None), slurm.changes) == ("wait Recent", [])
    assert [guard.decides(), guard.decides(), guard.state.drained] == ["wait Jobs", "wait Jobs", True]
    slurm.has_jobs = False
    assert (guard.decides(), slurm.changes, guard.state.drained) == ("repair", ["drain", "resume"], False)


@pytest.mark.parametrize(("node_name", "reason", "waits"), [("gpu1", "cables", "Cordoned"), ("gpu2", OURS, "Budget")])
def test_it_waits_for_anothers_drain_and_for_the_budget(guard, node, node_name, reason, waits):
    node.load(faults.OLD)
    guard.controller.reasons[node_name] = reason
    assert (guard.decides(), guard.controller.changes, guard.outcomes) == (f"wait {waits}", [], [])


def test_of_two_nodes_that_drain_at_once_it_withdraws(guard, node):
    slurm = guard.controller
    node.load(faults.OLD)
    slurm.before = lambda argv: "state=drain" in argv and slurm.reasons.update(gpu2=OURS)
    assert (guard.decides(), slurm.reason, guard.outcomes) == ("wait Budget", "", [])


def test_unknown_neither_drains_nor_resumes(guard, node):
    slurm = guard.controller
    node.load(faults.OLD)
    node.write("/proc/uptime", "5.00 5.00\n")
    assert (guard.decides(), slurm.changes) == ("nothing", [])
    slurm.reasons["gpu1"] = OURS
    assert (guard.decides(), slurm.changes) == ("wait Undiagnosed", [])


def test_without_slurm_only_harmless_repairs_run(guard, node):
    guard.controller.is_away = True
    faults.stale_cdi(node)
    assert guard.decides() == "repair"
    node.load(faults.OLD)
    assert (guard.decides(), guard.outcomes) == ("wait SchedulerAway", ["succeeded"])


def test_after_a_failed_reload_the_node_stays_drained_until_a_person_has_looked(guard, node):
    slurm = guard.controller
    node.load(faults.OLD)
    guard.machine.set(fails={"modprobe": [1, "no"]})
    guard.round()
    guard.machine.set(fails={})
    guard.machine.ask(["modprobe", "nvidia"])
    assert guard.decides() == "refuse Unverified"
    assert "`nvidia-gpu-remediator ack`" in slurm.reason
    guard.engine.ack()
    assert (guard.decides(), slurm.reason) == ("nothing", "")


def test_a_reboot_that_never_comes_is_called_off(guard, node):
    slurm = guard.controller
    faults.off_the_bus(node)
    guard.policy = policy(automatic=True)
    assert [guard.decides(), guard.decides()] == ["repair", "wait Rebooting"]
    guard.ahead = 3601
    assert (guard.decides(), slurm.changes) == ("refuse NotRebooted", ["drain", "reboot", "cancel_reboot"])
    assert slurm.reason.startswith(PREFIX)
    assert "systemctl reboot" not in guard.machine.commands


@pytest.mark.parametrize(("reason", "has_jobs", "waits"), [("", True, "Jobs"), ("cables", False, "Cordoned")])
def test_an_interrupted_repair_is_given_up_if_someone_has_taken_the_node(guard, node, reason, has_jobs, waits):
    node.load(faults.OLD)
    guard.dies_as_its_repair_begins()
    guard.controller.reasons["gpu1"], guard.controller.has_jobs = reason, has_jobs
    assert (guard.decides(), guard.outcomes, guard.controller.reason) == (f"wait {waits}", ["cancelled"], reason)


def test_a_drain_that_only_the_policys_dry_run_keeps_is_explained(guard):
    slurm = guard.controller
    guard.policy, slurm.reasons["gpu1"] = policy(dry_run=True), OURS
    assert "stays drained" in guard.round(dry_run=True).ruling.message
    assert (guard.decides(), slurm.changes, guard.state.drained) == ("refuse DryRun", [], True)
    slurm.reasons["gpu1"] = ""
    assert (guard.decides(), guard.state.drained) == ("nothing", False)


@pytest.mark.parametrize("fault", [lambda node: node.load(faults.OLD), faults.off_the_bus], ids=["reload", "reboot"])
@pytest.mark.parametrize("stride", [11, pytest.param(1, marks=pytest.mark.slow)])
def test_killed_anywhere_it_leaves_a_reason_that_helps_and_then_finishes(node, fault, stride):
    """It dies before one of Slurm's commands, or after one of the journal's entries."""
    for moment in itertools.count(0, stride):
        guard = Guard(healthy(node.path.with_name(str(moment))), Controller())
        guard.policy = policy(automatic=True)
        fault(guard.node)
        if not _is_killed_on_the_way(guard, moment):
            break
    assert moment > 10


def _is_killed_on_the_way(guard, moment):
    slurm, events, killed = guard.controller, itertools.count(), False

    def event(*_):
        if next(events) == moment:
            raise Killed

    slurm.before = event
    for _ in range(4):
        try:
            guard.round(watch=event)
        except Killed:
            killed = True
        if slurm.reboot_requested:
            guard.machine.reboot()
            slurm.reboot_requested = False
        if slurm.reason:
            assert slurm.reason.startswith(PREFIX) and "`nvidia-gpu-remediator guard --dry-run`" in slurm.reason
        elif slurm.changes:
            break
    assert (guard.outcomes, slurm.reason, guard.node.noise()) == (["succeeded"], "", {})
    assert slurm.changes.count("reboot") <= 1
    return killed
