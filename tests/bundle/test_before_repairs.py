"""The engine saves a bundle before a reset, a reboot and a quarantine, and repairs all the same if it cannot."""

import json
import os
import stat
import threading
from dataclasses import replace

import pytest

from exporter.bundle import collect
from exporter.host.facts import Unknown
from remediator.execute import bundles, evidence
from remediator.execute.journal import BUNDLE, NO_BUNDLE
from tests.bundle.conftest import answers, unpacked
from tests.repair import faults, simulated, terminal
from tests.repair.simulated import PERSISTENCED, Simulated


@pytest.fixture(autouse=True)
def with_bundles(monkeypatch):
    monkeypatch.setattr(Simulated, "room_for_bundles", 1 << 20)
    monkeypatch.setattr(Simulated, "enter", ())  # its programs are empty files


def saved(node):
    return sorted(node.at(evidence.DIRECTORY).iterdir())


@pytest.mark.parametrize(
    ("fault", "event", "check"),
    [
        (faults.gsp_timeout, "reset", "gpu_needs_reset"),
        (faults.off_the_bus, "reboot", "gpu_missing"),
        (faults.failed_remap, "quarantine", "gpu_needs_replacement"),
    ],
)
def test_the_bundle_shows_the_fault_that_the_repair_wiped(node, fault, event, check):
    fault(node)
    run = simulated.repair(simulated.engine(node))
    (path,) = saved(node)
    assert (run.state, node.at(run.values[BUNDLE])) == ("succeeded", path)
    assert path.name.endswith(f"-repair-1-{event}.tar.gz")
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o700, 0o600]
    _, diagnosis, _, plan = answers("--bundle", path)
    assert check in [each["name"] for each in diagnosis["checks"] if each["status"] == "fail"]
    assert tuple(plan["repairs"]) == run.repairs


def test_it_is_saved_before_the_gpus_clients_are_stopped(node):
    faults.gsp_timeout(node)
    node.start(PERSISTENCED)
    simulated.repair(simulated.engine(node))
    (repair,) = json.loads(unpacked(saved(node)[0])["journal.json"])["repairs"]
    assert {step["state"] for step in repair["steps"]} == {"pending"}


def test_a_harmless_repair_saves_none(node):
    faults.stale_cdi(node)
    assert simulated.repair(simulated.engine(node)).state == "succeeded"
    assert not node.at(evidence.DIRECTORY).exists()


def test_the_terminal_says_where_it_is(node, capsys):
    faults.gsp_timeout(node)
    assert terminal.apply(node, "--yes") == 0
    assert f"{evidence.DIRECTORY}/{saved(node)[0].name}" in capsys.readouterr().out


def test_the_oldest_go_when_the_room_is_used_up(node):
    for name in ("20200101T000000Z-old.tar.gz", "20210101T000000Z-newer.tar.gz", "mine.tar.gz"):
        node.write(f"{evidence.DIRECTORY}/{name}", "x" * 600_000)
    node.write(f"{evidence.DIRECTORY}/.20200101T000000Z-killed.tar.gz.new~")
    path = simulated.engine(node).save_evidence("now")[BUNDLE]
    assert [each.name for each in saved(node)] == ["20210101T000000Z-newer.tar.gz", node.at(path).name, "mine.tar.gz"]


@pytest.mark.parametrize("trouble", ["crash", "hang", "no directory", "full disk", "too large"])
def test_the_repair_goes_on_without_it(node, monkeypatch, trouble):
    released = threading.Event()
    if trouble == "crash":
        monkeypatch.setattr(bundles, "make", lambda *_, **__: {}["hunter2"])
    elif trouble == "hang":
        monkeypatch.setattr(evidence, "SECONDS", 0.01)
        monkeypatch.setattr(bundles, "make", lambda *_, **__: released.wait())
    elif trouble == "no directory":
        node.write(evidence.DIRECTORY)
    elif trouble == "full disk":
        monkeypatch.setattr(os, "statvfs", lambda path: os.statvfs_result((4096, 4096, 9999, *[999] * 4, 999, 0, 255)))
    else:
        monkeypatch.setattr(Simulated, "room_for_bundles", 100)
    faults.gsp_timeout(node)
    run = simulated.repair(simulated.engine(node))
    released.set()
    assert (run.state, BUNDLE in run.values) == ("succeeded", False)
    assert "hunter2" not in run.values[NO_BUNDLE]


def test_a_cancel_while_it_is_saved_prevents_the_reboot(node, monkeypatch):
    faults.off_the_bus(node)
    engine = simulated.engine(node)
    monkeypatch.setattr(bundles, "make", lambda *_, **__: engine.cancel() and (b"", []))
    assert simulated.repair(engine).state == "cancelled"
    assert not [line for line in engine.machine.commands if "reboot" in line]


@pytest.mark.parametrize(("resets", "asked"), [(True, False), (False, True)])
def test_a_driver_that_hangs_gets_no_further_question_before_a_reset(node, monkeypatch, resets, asked):
    calls = []
    monkeypatch.setattr(collect, "everything", lambda *_, **options: calls.append(options) or collect.Evidence())
    machine, facts = Simulated(node), replace(node.facts(), gpu_states=Unknown("nvidia-smi did not answer"))
    assert BUNDLE in evidence.save(machine, evidence.Settings(node.path), lambda: facts, "now", resets=resets)
    assert calls[0]["ask_gpus"] is asked
