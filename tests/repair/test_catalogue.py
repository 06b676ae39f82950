"""Every check's row is true: its planner exists, its plan keeps within it, and doctor advises that plan."""

import graphlib
import itertools
import json
import random
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest

from exporter.checks.catalogue import BY_NAME, CHECKS
from exporter.commands import doctor
from exporter.host import paths
from remediator.commands import plan as plan_command
from remediator.plan import advice, table
from remediator.plan.actions import Remove, Write
from tests.host.faults import EXPECTED, FAULTS
from tests.repair import faults, simulated

FLAGS = [f"--expect.{name}={value}" for name, value in EXPECTED.items()]


def broken(node, name):
    prepare, damage = FAULTS[name]
    if prepare:
        prepare(node)
    damage(node)


def diagnosis(node, capsys, *flags):
    doctor.main(["--json", f"--host.root={node.path}", *flags])
    return {check["name"]: check for check in json.loads(capsys.readouterr().out)["checks"]}


def test_each_check_has_a_planner_or_says_that_it_has_no_repair():
    planned = {name for planner in table.PLANNERS for name in planner.checks}
    assert planned == {check.name for check in CHECKS if check.repairs}
    assert {check.name for check in CHECKS if check.repairer == "person"} == BY_NAME.keys() - planned


def test_no_check_depends_on_itself_or_on_a_stranger():
    order = graphlib.TopologicalSorter({check.name: check.depends_on for check in CHECKS}).static_order()
    assert set(order) == set(BY_NAME)


def test_two_kinds_of_repair_never_share_a_name():
    kinds = {kind for check in CHECKS for kind in check.repairs}
    assert len({kind.name for kind in kinds}) == len(kinds)


@pytest.mark.parametrize("name", FAULTS)
def test_doctor_advises_the_plan_and_the_plan_keeps_to_its_row(node, capsys, name):
    broken(node, name)
    fix = diagnosis(node, capsys, *FLAGS)[name]["fix"]
    if not fix.startswith("nvidia-gpu-remediator apply"):
        plan_command.main([name, "--json", f"--host.root={node.path}", *FLAGS])
        assert fix in json.loads(capsys.readouterr().out)["refused"]
        return
    arguments = shlex.split(fix, comments=True)[2:]
    assert plan_command.main([*arguments, "--json", f"--host.root={node.path}"]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert plan["checks"] == [name]
    assert plan["steps"]
    assert set(plan["repairs"]) <= {kind.name for kind in BY_NAME[name].repairs}


def test_doctor_puts_the_manual_commands_under_the_fix(node, capsys):
    faults.xid(node, 119)
    reset = diagnosis(node, capsys)["gpu_needs_reset"]
    assert reset["fix"].startswith("nvidia-gpu-remediator apply gpu_needs_reset  # by hand: ")
    commands = [line for line in reset["by_hand"] if not line.startswith("#")]
    assert commands == ["nvidia-smi --gpu-reset -i 0000:3b:00.0"]


def test_doctor_names_the_checks_that_a_repair_depends_on(node, capsys):
    faults.upgraded_driver(node)
    checks = diagnosis(node, capsys)
    assert checks["cdi_stale"]["fix"].startswith("nvidia-gpu-remediator apply driver_version_mismatch cdi_stale ")
    assert "systemctl reboot" not in checks["driver_version_mismatch"]["fix"]


def test_a_defect_in_the_planner_does_not_cost_the_diagnosis(node, capsys, monkeypatch):
    faults.stale_cdi(node)
    monkeypatch.setattr(advice, "for_failures", lambda *_: 1 / 0)
    assert diagnosis(node, capsys)["cdi_stale"]["fix"].startswith("nvidia-ctk cdi generate")


def test_the_serving_process_never_loads_the_remediator():
    program = "import sys, exporter.commands.serve, exporter.commands.doctor; sys.exit('remediator' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_plan_that_would_edit_a_file_outside_its_row_is_refused(node, monkeypatch):
    faults.missing_links(node)
    row = replace(BY_NAME["dev_char_links_missing"], edits=(paths.NOUVEAU,))
    monkeypatch.setitem(BY_NAME, row.name, row)
    assert f"would change {paths.DEV_CHAR_RULE}" in simulated.engine(node).plan().refused


@pytest.mark.parametrize(
    "fault",
    [faults.nouveau, faults.missing_links, faults.two_cdi_specs, faults.b200_without_fabric_manager],
)
def test_a_file_that_is_edited_after_the_run_began_is_left_alone(node, fault):
    fault(node)
    engine = simulated.engine(node)
    plan = engine.plan()
    path = next(step.action.path for step in plan.steps if isinstance(step.action, Write | Remove))
    engine.start((), plan.hash, plan.disruption)
    node.write(path, "# an administrator's own\n")
    assert "changed after the plan was made" in engine.advance().message
    assert node.at(path).read_text() == "# an administrator's own\n"


def test_a_file_that_cannot_be_read_is_not_overwritten(node):
    faults.nouveau(node)
    node.write(paths.NOUVEAU_BLACKLIST, "#" * (2 << 20))
    assert "larger than the limit" in simulated.engine(node).plan().refused


def test_an_unloaded_driver_with_a_reset_xid_is_loaded_and_then_reset(node):
    faults.not_loaded(node)
    faults.xid(node, 119)
    engine = simulated.engine(node)
    assert "while driver_not_loaded fails" in engine.plan(["gpu_needs_reset"]).refused
    run = simulated.repair(engine)
    assert (run.state, run.repairs) == ("succeeded", ("driver_load", "gpu_reset"))


def test_a_check_without_a_repair_is_left_out_of_the_proof(node):
    faults.stale_cdi(node)
    broken(node, "packages_broken")
    engine = simulated.engine(node)
    assert "Left for a person" in engine.plan().notes[0]
    assert simulated.repair(engine).message == "Repaired and verified: cdi_stale."


# Beside some other faults these rightly fail: a version is no longer on offer, or a fault shows only later.
_ALONE = (faults.b200_without_fabric_manager, faults.mixed_toolkit, faults.failed_remap)
PAIRS = random.Random(1).sample(list(itertools.combinations([f for f in faults.REPAIRS if f not in _ALONE], 2)), 12)


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_plan_for_two_faults_passes_its_own_verification(node, first, second):
    first(node)
    second(node)
    engine = simulated.engine(node)
    plan = engine.plan()
    assert not plan.refused
    assert set(plan.repairs) <= {kind.name for name in plan.checks for kind in BY_NAME[name].repairs}
    run = simulated.repair(engine)
    assert run.state == "succeeded", run.message
