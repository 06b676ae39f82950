"""MIG instances across a reset, a reload and a reboot: they come back, or the repair is refused, or it says so."""

import pytest

from exporter.host.gather import Settings
from remediator.execute.engine import Engine
from tests.host.node import GPUS
from tests.repair import faults, simulated, simulated_mig, terminal
from tests.repair.simulated import PERSISTENCED, finish, repair
from tests.repair.test_engine import started, stop_at

LAYOUTS = {GPUS[0]: [[19, 0, [0]], [14, 2, []], [9, 4, [0, 0, 1]]], GPUS[1]: [[0, 0, [4]]]}
MANAGER = "nvidia-mig-manager.service"
APPLY = "nvidia-mig-parted apply -f /etc/nvidia-mig-manager/config.yaml -c all-balanced"


@pytest.fixture
def engine(node):
    made = simulated.engine(node)
    simulated_mig.put(made.machine, LAYOUTS)
    return made


def created(engine):
    return [command for command in engine.machine.commands if " -cgi " in command or " -cci " in command]


def install_manager(node, selected):
    node.link(f"/etc/systemd/system/multi-user.target.wants/{MANAGER}", f"/usr/lib/systemd/system/{MANAGER}")
    override = f'[Service]\nEnvironment="MIG_PARTED_SELECTED_CONFIG={selected}"\n'
    node.write(f"/etc/systemd/system/{MANAGER}.d/override.conf", override)


def test_a_reset_brings_back_the_same_instances(node, engine):
    faults.xid(node, 119)
    assert repair(engine).state == "succeeded"
    assert engine.machine.get("mig") == LAYOUTS
    assert created(engine) == [
        f"nvidia-smi mig -i {GPUS[0]} -cgi 19:0,14:2,9:4",
        f"nvidia-smi mig -i {GPUS[0]} -gi 7 -cci 0",
        f"nvidia-smi mig -i {GPUS[0]} -gi 11 -cci 0,0,1",
    ]


@pytest.mark.parametrize("mode_lasts", [True, False])
def test_a_reboot_brings_them_back(node, engine, mode_lasts):
    node.start(PERSISTENCED)
    engine.machine.set(gpus={GPUS[0]: {"recovery": "reboot"}}, mig_mode_lasts=mode_lasts)
    run = repair(engine)
    assert (run.state, run.has_rebooted, engine.machine.get("mig")) == ("succeeded", True, LAYOUTS)
    assert engine.machine.is_active(PERSISTENCED)


def test_they_are_recorded_before_nvidia_smi_stops_working(node, engine):
    faults.off_the_bus(node)
    started(engine)
    engine.advance(may_reboot=False)
    engine.machine.set(fails={"nvidia-smi mig": [18, "Failed to initialize NVML"]})
    assert engine.advance().state == "rebooting"
    engine.machine.set(fails={})
    assert (engine.advance().state, engine.machine.get("mig")) == ("succeeded", LAYOUTS)


def test_a_lost_gpu_is_rebooted_and_its_loss_is_told(node, engine):
    engine.machine.set(gpus={GPUS[0]: {"lost": True}})
    assert "will be lost" in engine.plan().notes[0]
    run = repair(engine)
    assert (run.state, engine.machine.get("mig")) == ("succeeded", {**LAYOUTS, GPUS[0]: []})
    assert "The node has lost 3 MIG instances" in run.message


@pytest.mark.parametrize("selected", [None, "all-disabled"])
def test_a_reload_that_would_lose_them_needs_a_flag(node, engine, capsys, selected):
    faults.upgraded_driver(node)
    if selected:
        install_manager(node, selected)
    for planner in (engine, Engine(Settings(node.path))):
        assert "would destroy 4 MIG instances" in planner.plan().refused
    assert terminal.apply(node, "--yes", "--discard-mig") == 0
    assert "The node has lost 4 MIG instances" in capsys.readouterr().out


def test_a_run_stops_before_destroying_what_it_turns_out_unable_to_read(node, engine):
    node.gpu("0000:af:00.0", driver="nouveau")
    started(engine)
    engine.machine.set(fails={"nvidia-smi mig": [0, "|   0  a table of a new kind |"]})
    assert "cannot list 4 MIG instances" in engine.advance().message
    assert "systemctl reboot" not in engine.machine.commands


def test_after_a_reload_the_managers_config_is_applied(node, engine, monkeypatch):
    monkeypatch.setattr(
        engine.machine, "_nvidia_mig_parted", lambda *_: simulated_mig.put(engine.machine, LAYOUTS), raising=False
    )
    faults.upgraded_driver(node)
    install_manager(node, "all-balanced")
    run = repair(engine)
    assert (run.state, "lost" in run.message, engine.machine.get("mig")) == ("succeeded", False, LAYOUTS)
    assert APPLY in engine.machine.commands
    assert not [command for command in engine.machine.commands if MANAGER in command]


@pytest.mark.parametrize("manager_works", [True, False])
def test_after_a_reboot_they_are_left_to_the_manager_and_read_back(node, engine, manager_works):
    faults.off_the_bus(node)
    install_manager(node, "all-balanced")
    started(engine)
    assert engine.advance().state == "rebooting"
    if manager_works:
        simulated_mig.put(engine.machine, LAYOUTS)
    assert (engine.advance().state, created(engine)) == ("succeeded" if manager_works else "failed", [])


@pytest.mark.parametrize("status", [0, 2])
def test_instances_that_did_not_come_back_fail_the_run(node, engine, status):
    faults.xid(node, 119)
    engine.machine.set(fails={f"nvidia-smi mig -i {GPUS[0]} -cgi": [status, "Insufficient Resources"]})
    run = repair(engine)
    assert (run.state, run.escalates) == ("failed", False)
    assert f"{GPUS[0]} does not have the MIG layout that it had" in run.message
    assert f"`nvidia-smi mig -i {GPUS[0]} -cgi 19:0,14:2,9:4`" in run.message


def test_someone_elses_new_instances_are_left_alone(node, engine):
    faults.xid(node, 119)
    started(engine)
    stop_at(engine, "Bring back")
    simulated_mig.put(engine.machine, {**LAYOUTS, GPUS[0]: [[19, 6, [0]]]})
    assert (finish(engine).state, created(engine)) == ("failed", [])


def test_a_cancel_after_the_reset_brings_them_back(node, engine):
    faults.gsp_timeout(node)
    started(engine)
    stop_at(engine, "Bring back")
    assert (engine.cancel().state, engine.machine.get("mig")) == ("cancelled", LAYOUTS)


def test_a_cancel_in_the_middle_of_the_reset_brings_them_back(node, engine):
    faults.gsp_timeout(node)
    started(engine)
    stop_at(engine, "Reset")
    simulated_mig.put(engine.machine, {**LAYOUTS, GPUS[0]: []})
    assert (engine.cancel().state, engine.machine.get("mig")) == ("cancelled", LAYOUTS)


def test_the_reboot_after_a_failed_reset_brings_back_what_that_reset_destroyed(node, engine):
    faults.xid(node, 119)
    started(engine)
    stop_at(engine, "Bring back")
    engine.machine.set(gpus={GPUS[0]: {"lost": True}})
    assert f"{GPUS[0]} does not answer, and MIG instances are missing" in engine.advance().message
    run = repair(engine)
    assert (run.state, run.has_rebooted, engine.machine.get("mig")) == ("succeeded", True, LAYOUTS)


def test_a_gpu_without_instances_holds_up_no_other_repair(node, engine):
    simulated_mig.put(engine.machine, {**LAYOUTS, GPUS[1]: []})
    assert "mig_without_instances is a person's job" in engine.plan().refused
    faults.xid(node, 119)
    plan = engine.plan()
    assert not plan.refused
    assert any(note.startswith("Left for a person: MIG is enabled") for note in plan.notes)
