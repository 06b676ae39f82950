"""The active GPU test as the last proof of a repair. tests/gputest has the test itself."""

import json
from dataclasses import replace

import pytest

from exporter.host.gather import Settings
from remediator.execute import gpu_test
from remediator.execute.journal import RUNS
from remediator.gputest import run as tester
from remediator.gputest.report import Finding, GpuResult, Report
from remediator.gputest.witnesses import Gpu
from remediator.plan.case import RepairOptions
from tests.host.node import GPUS
from tests.repair import faults, simulated
from tests.repair.simulated import repair
from tests.repair.terminal import apply, start_job

WANTED = RepairOptions(gpu_test=90)


class Tester:
    """Stands in for the test. `levels` has the gravest finding of each GPU, or None."""

    __test__ = False

    def __init__(self):
        self.levels, self.durations, self.meanwhile = (None, None), [], lambda: None

    def __call__(self, host, seconds, watch):
        self.durations.append(seconds)
        self.meanwhile()
        watch("memory", 1)
        findings = [(Finding(level, "memory", "What was found."),) if level else () for level in self.levels]
        return Report(tuple(GpuResult(Gpu(address), found) for address, found in zip(GPUS, findings, strict=True)))


@pytest.fixture
def tested(monkeypatch):
    monkeypatch.setattr(tester, "run", Tester())
    return tester.run


def test_without_the_option_nothing_is_tested_or_stored(node, tested):
    faults.xid(node, 119)
    run = repair(simulated.engine(node))
    assert (run.state, tested.durations) == ("succeeded", [])
    assert "gpu test" not in node.at(f"{RUNS}/{run.id}.json").read_text().lower()


def test_the_plan_announces_the_test_and_keeps_its_hash(node):
    faults.xid(node, 119)
    plan = simulated.engine(node, wishes=WANTED).plan()
    assert plan.hash == simulated.engine(node).plan().hash
    assert "GPU test" in plan.notes[-1]


@pytest.mark.parametrize(("flag", "seconds"), [("--gpu-test", 60), ("--gpu-test-duration=10m", 600)])
def test_a_pass_verifies_the_repair(node, tested, capsys, flag, seconds):
    faults.xid(node, 119)
    assert apply(node, "--yes", flag) == 0
    assert tested.durations == [seconds]
    assert "Repaired and verified: gpu_needs_reset.\n         2 GPUs passed." in capsys.readouterr().out


def test_a_fault_fails_the_repair_with_the_log_and_no_reboot(node, tested):
    faults.xid(node, 119)
    tested.levels = (None, "fault")
    tested.meanwhile = lambda: faults.xid(node, 79)  # which alone would call for a reboot
    assert apply(node, "--yes", "--reboot", "--gpu-test") == 1
    engine = simulated.engine(node)
    (run,) = engine.runs()
    assert (run.state, run.escalates, run.gpu_test) == ("failed", False, "fault")
    assert f"- {GPUS[1]}: What was found." in run.message
    assert json.loads(run.values[gpu_test.REPORT])["gpus"][1]["result"] == "fault"
    assert not [command for command in engine.machine.commands if "reboot" in command]


@pytest.mark.parametrize("levels", [("unknown", None), ("skipped", "skipped"), ("skipped", None)])
def test_what_the_test_cannot_tell_is_not_called_verified(node, tested, capsys, levels):
    faults.xid(node, 119)
    tested.levels = levels
    assert apply(node, "--yes", "--gpu-test") == 1
    printed = capsys.readouterr().out
    assert "UNKNOWN  The checks pass, but the repair is not verified" in printed
    assert "Repaired and verified" not in printed
    assert simulated.engine(node).runs()[0].gpu_test == "unknown"


def test_a_gpu_that_the_repair_left_to_its_job_need_not_be_tested(node, tested):
    faults.xid(node, 119)
    start_job(node, "ctl", "0")
    tested.levels = (None, "skipped")
    assert repair(simulated.engine(node, wishes=WANTED)).gpu_test == "passed"


@pytest.mark.parametrize("asked", ["before", "after"])
def test_the_test_follows_a_reboot_whenever_it_was_asked_for(node, tested, asked):
    faults.xid(node, 79)
    tested.levels = ("fault", None)
    assert apply(node, "--yes", "--reboot", *["--gpu-test"] * (asked == "before")) == 0
    assert not tested.durations
    assert apply(node, "--yes", *["--gpu-test"] * (asked == "after")) == 1  # though a new plan would be empty
    assert tested.durations == [60]


def test_a_cancel_stops_the_test(node, tested):
    faults.xid(node, 119)
    engine = simulated.engine(node, wishes=WANTED)
    tested.meanwhile = engine.cancel
    assert repair(engine).state == "cancelled"


def test_what_the_test_follows(node):
    faults.xid(node, 119)
    reset = simulated.engine(node).plan()

    def wanted(kind, options=WANTED, *, unattended):
        plan = replace(reset, steps=(replace(reset.steps[0], repair=kind),))
        return gpu_test.is_wanted(options, plan, unattended=unattended)

    assert wanted("gpu_reset", unattended=True)
    assert wanted("labels", unattended=False)
    assert not wanted("labels", unattended=True)  # the node is in service
    assert not wanted("quarantine", unattended=False)
    assert not wanted("bake", replace(WANTED, stage="bake"), unattended=False)


def test_from_a_pod_the_hosts_driver_is_used(node):
    host = gpu_test.host(simulated.engine(node).machine, Settings(node.path))
    assert (host.smi[0], host.smi[-1], host.driver_root) == ("nsenter", "nvidia-smi", "/proc/1/root")
