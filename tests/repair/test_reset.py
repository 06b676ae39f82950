"""Which GPUs a reset takes, what it stops, and what becomes of the jobs that are in its way."""

import pytest

from exporter.host import gpu_states
from exporter.host.gather import Settings
from remediator.execute.engine import Engine
from tests.host.node import GPUS, H100, L4
from tests.repair import faults, simulated
from tests.repair.simulated import PERSISTENCED, repair
from tests.repair.terminal import apply, end_job, start_job
from tests.repair.test_engine import started

T4, P4, V100_PCIE, V100_SXM, RTX_8000, A100 = 0x1EB8, 0x1BB3, 0x1DB4, 0x1DB1, 0x1E30, 0x20B0
ON_THE_FAULTY_GPU, ON_THE_OTHER_GPU = ("ctl", "-uvm", "1"), ("ctl", "-uvm", "0")
ALONE, ALL = [f"nvidia-smi --gpu-reset -i {GPUS[0]}"], ["nvidia-smi --gpu-reset"]


@pytest.fixture
def engine(node):
    faults.xid(node, 119)
    return simulated.engine(node)


def resets(plan):
    return [" ".join(step.action.argv) for step in plan.steps if step.summary.startswith("Reset")]


@pytest.mark.parametrize(
    ("device", "switches", "expected"),
    [
        *((device, False, ALONE) for device in (T4, P4, V100_PCIE, L4, A100)),
        *((device, False, ALL) for device in (V100_SXM, RTX_8000)),
        (A100, True, ALL),
        (H100, True, ALONE),
    ],
)
def test_only_gpus_with_nvlinks_are_reset_together(node, device, switches, expected):
    if switches:
        node.nvswitches()
    node.gpus(device)
    node.driver(flavour="proprietary")
    faults.xid(node, 119)
    assert resets(Engine(Settings(node.path)).plan()) == expected  # a plain tree, with no nvidia-smi


@pytest.mark.parametrize(("cell", "bus"), [("Bus Reset", True), ("GPU Reset", False), ("Drain and Reset", False)])
def test_nvidia_smi_tells_which_reset_is_needed(cell, bus):
    (state,) = gpu_states.parse(f"uuid, pci.bus_id, gpu_recovery_action\nGPU-1, 00000000:3B:00.0, {cell}\n")
    assert (state.recovery, state.bus_reset) == ("reset", bus)


def test_only_the_gpu_that_asks_for_a_bus_reset_gets_one(node, engine):
    engine.machine.set(gpus={GPUS[1]: {"recovery": "reset", "bus_reset": True}})
    assert resets(engine.plan()) == [*ALONE, f"nvidia-smi -r bus -i {GPUS[1]}"]
    assert engine.report()["gpu_needs_reset"].fix.split(" && ")[:-1] == resets(engine.plan())
    assert repair(engine).state == "succeeded"


def test_the_kernel_log_alone_can_ask_for_a_bus_reset(node):
    change = "GPU recovery action changed from 0x0 (None) to 0x6 (Bus Reset Required)"
    node.log("Linux version 6.8", f"NVRM: Xid (PCI:0000:3b:00): 154, {change}")
    assert resets(Engine(Settings(node.path)).plan()) == [f"nvidia-smi -r bus -i {GPUS[0]}"]


def test_a_job_on_another_gpu_does_not_block_a_reset(node, engine):
    start_job(node, *ON_THE_OTHER_GPU)
    assert engine.plan().notes == ()
    assert repair(engine).state == "succeeded"


@pytest.mark.parametrize(
    ("devices", "board"),
    [
        (ON_THE_FAULTY_GPU, None),
        (("0", "1"), None),
        (("ctl", "-uvm"), None),  # it has yet to choose a GPU
        (("0", "-modeset"), None),
        (ON_THE_OTHER_GPU, lambda node: node.nvswitches()),  # stopping Fabric Manager would break it
        (ON_THE_OTHER_GPU, lambda node: node.gpus(RTX_8000)),
        (ON_THE_OTHER_GPU, lambda node: node.remove("/proc/driver/nvidia/gpus")),
        (ON_THE_OTHER_GPU, lambda node: (node.log("Linux version 6.8"), faults.upgraded_driver(node))),
    ],
)
def test_a_job_that_may_be_affected_blocks_it(node, engine, devices, board):
    start_job(node, *devices)
    if board:
        board(node)
    assert "in use by python (pid 4242, training.service)" in engine.plan().notes[0]
    assert repair(engine).message.endswith("Nothing was stopped.")


def test_a_job_on_another_gpu_is_no_reason_to_escalate(node, engine):
    start_job(node, *ON_THE_FAULTY_GPU)
    start_job(node, *ON_THE_OTHER_GPU, pid=5000)
    assert "5000" not in repair(engine).message
    end_job(node)
    assert engine.plan().repairs == ("gpu_reset",)


def test_a_reset_that_the_driver_refuses_beside_a_job_is_tried_again_without_it(node, engine):
    start_job(node, *ON_THE_OTHER_GPU)
    engine.machine.set(reset_works=False)
    assert "in use by python" in repair(engine).message
    assert engine.plan().repairs == ("reboot",)
    end_job(node)
    assert engine.plan().repairs == ("gpu_reset",)


@pytest.mark.parametrize(
    ("unit", "flags"), [("nvidia-dcgm.service", ()), ("telegraf.service", ("--stop-unit", "telegraf"))]
)
def test_a_monitor_is_stopped_and_started_again(node, engine, unit, flags):
    node.start(unit)
    start_job(node, *ON_THE_FAULTY_GPU, unit=unit)
    engine.machine.set(clients=[PERSISTENCED, unit])
    assert apply(node, "--yes", *flags) == 0
    assert engine.machine.is_active(unit)


@pytest.mark.parametrize("name", ["--now", "a b", "a,b", "nvidia-*", ""])
def test_a_bad_units_name_is_refused(node, capsys, name):
    with pytest.raises(SystemExit):
        apply(node, f"--stop-unit={name}")
    assert "is not a unit's name" in capsys.readouterr().err


def test_a_reboot_names_the_jobs_that_it_ends(node, engine, capsys):
    faults.off_the_bus(node)
    for pid in range(100, 110):
        start_job(node, *ON_THE_OTHER_GPU, pid=pid)
    for _ in ("the plan", "the run that waits"):
        assert apply(node, "--yes") == 3
        said = capsys.readouterr().out
        assert "The reboot ends the GPU work of python (pid 100, training.service), " in said
        assert "(pid 107, training.service) and 2 more." in said


@pytest.mark.parametrize("fault", [lambda node: faults.xid(node, 119), faults.upgraded_driver])
def test_applying_twice_beside_a_job_opens_no_reboot(node, capsys, fault):
    fault(node)
    engine = simulated.engine(node)
    start_job(node, *ON_THE_FAULTY_GPU)
    assert [apply(node, "--yes"), apply(node, "--yes")] == [1, 1]
    assert "Once that work has ended, run this again." in capsys.readouterr().out
    assert [run.state for run in engine.runs()] == ["failed"]

    end_job(node)
    assert apply(node, "--yes") == 0
    assert "systemctl reboot" not in engine.machine.commands


def waiting_for_a_reboot(node, engine):
    start_job(node, *ON_THE_FAULTY_GPU)
    repair(engine)
    started(engine)
    assert engine.advance(may_reboot=False).state == "awaiting_reboot"


@pytest.mark.parametrize("flags", [(), ("--reboot",)])
def test_a_waiting_reboot_is_called_off_when_its_job_has_ended(node, engine, flags):
    waiting_for_a_reboot(node, engine)
    end_job(node)
    assert apply(node, "--yes", *flags) == 0
    assert [run.state for run in engine.runs()] == ["failed", "cancelled", "succeeded"]
    assert "systemctl reboot" not in engine.machine.commands


def test_resuming_does_not_reboot_for_a_job_that_has_ended(node, engine):
    waiting_for_a_reboot(node, engine)
    end_job(node)
    assert "called off" in engine.advance().message


def test_a_waiting_reboot_stays_while_its_job_runs(node, engine):
    waiting_for_a_reboot(node, engine)
    assert apply(node, "--yes") == 3
    assert apply(node, "--yes", "--reboot") == 0
    assert engine.advance().state == "succeeded"
