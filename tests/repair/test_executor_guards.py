"""Checks that the executor makes at the last moment, each of which the planner's own cannot replace."""

import pytest

from tests.repair import faults, simulated
from tests.repair.faults import CONFIG
from tests.repair.simulated import repair
from tests.repair.test_engine import started, stop_at


@pytest.fixture
def engine(node):
    return simulated.engine(node)


def test_a_repaired_check_that_is_unknown_is_not_called_verified(node, engine):
    def damage_the_marks(run, news):
        if run.state == "verifying":
            node.write("/var/lib/nvidia-gpu-remediator/xid-marks.json", "{")

    faults.xid(node, 119)
    started(engine)
    run = engine.advance(watch=damage_the_marks)
    assert (run.state, "gpu_needs_reset is unknown" in run.message) == ("failed", True)


def test_a_step_that_depends_on_a_check_does_not_run_while_that_is_unknown(node, engine):
    node.load(faults.OLD)
    started(engine)
    stop_at(engine, "Wait until every GPU")
    node.remove("/etc/cdi")
    node.link("/etc/cdi", "cdi")
    assert engine.report()["cdi_stale"].status == "unknown"
    engine.advance()
    (step,) = (record for record in engine.runs()[-1].steps if record.step.only_if == "cdi_stale")
    assert (step.state, step.detail) == ("skipped", "not needed")


def test_k3s_is_not_restarted_onto_a_release_that_was_installed_after_the_plan(node, engine):
    faults.bare_template(node)
    started(engine)
    engine.machine.set(releases=["v1.31.4+k3s1", "v1.33.1+k3s1"])
    run = engine.advance()
    assert (run.state, "v1.33.1+k3s1" in run.message) == ("failed", True)
    assert not [command for command in engine.machine.commands if "restart" in command and "k3s" in command]


@pytest.mark.parametrize(
    "rows",
    [
        "io.containerd.cri.v1 images - ok\nio.containerd.cri.v1 runtime linux/amd64 error\n"
        "io.containerd.grpc.v1 cri - ok\n",
        "io.containerd.cri.v1 images - ok\nio.containerd.grpc.v1 cri - error\n",
        "io.containerd.grpc.v1 tasks - ok\n",
    ],
)
def test_every_cri_plugin_must_be_up_after_a_restart(node, engine, rows):
    faults.wiped_handler(node)
    original = node.at(CONFIG).read_text()
    engine.machine.set(fails={"ctr": [0, f"TYPE ID PLATFORMS STATUS\n{rows}"]})
    assert "its CRI plugin is not up" in repair(engine).message
    assert node.at(CONFIG).read_text() == original
