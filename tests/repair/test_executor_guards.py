"""Checks that the executor makes at the last moment, each of which the planner's own cannot replace."""

import pytest

from exporter.host.facts.cri import CriHandler, CriStatus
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
    ("answer", "said"),
    [
        (CriStatus("", "no_cri"), "its CRI plugin is not up"),
        (CriStatus("", "not_ready"), "is not ready on /run/containerd/containerd.sock after 60 s"),
        (None, "is not ready on"),
        (CriStatus("", "ready", handlers=(CriHandler("runc"),)), "no nvidia handler. The change was rolled back, and"),
    ],
)
def test_containerds_own_answer_is_the_proof_of_its_restart(node, engine, answer, said):
    faults.wiped_handler(node)
    original = node.at(CONFIG).read_text()
    engine.machine.ask_runtime = lambda socket: answer
    assert said in repair(engine).message
    assert node.at(CONFIG).read_text() == original
