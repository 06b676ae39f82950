"""What a release stored opens whole, and a repair that it began is finished or rolled back."""

import json
import shutil
import time

import pytest

from remediator.cluster import codec, fleet, gpurepair, names, nodes
from remediator.execute.journal import Journal
from remediator.plan import actions
from remediator.plan.model import Plan
from tests.host.node import healthy
from tests.release import stored
from tests.repair import faults, simulated
from tests.repair.simulated import FABRIC_MANAGER, PERSISTENCED

FILES = [path for pins in sorted(stored.HERE.glob("*/read.yaml")) for path in stored.files(pins.parent)]
JOURNALS = sorted([*stored.HERE.glob("*/journals/*.json"), *stored.HERE.glob("*/unfinished/**/runs/*.json")])
CLUSTER = stored.FIRST / "cluster"


def name(path):
    return "/".join(path.relative_to(stored.HERE).parts[:3])


@pytest.fixture
def node(tmp_path):
    return healthy(tmp_path / "node")


@pytest.mark.parametrize("path", FILES, ids=name)
def test_a_file_reads_as_it_did_in_its_release(path, tmp_path):
    release = path.parents[1]
    expected = stored.read_yaml(release / "read.yaml")[str(path.relative_to(release))]
    assert stored.plain(stored.read(path, tmp_path), like=expected) == expected


def without_empty(data):
    """The API server drops an empty field."""
    if isinstance(data, dict):
        return {key: without_empty(value) for key, value in data.items() if value}
    return [without_empty(item) for item in data] if isinstance(data, list) else data


@pytest.mark.parametrize("path", sorted(CLUSTER.glob("repair-*.json")), ids=name)
def test_a_gpurepair_is_written_back_under_the_same_keys(path):
    """During an upgrade, agents of the old release read what the new controller writes."""
    item = stored.read_json(path)
    repair = gpurepair.parse(item)
    written = {"spec": codec.dump(repair.spec), "status": codec.dump(repair.status)}
    written["status"]["agent"] = codec.dump(repair.agent)
    expected = without_empty({"spec": item["spec"], "status": item.get("status")})
    assert stored.plain(written, like=expected) == expected


def test_the_ledger_and_the_hold_are_written_back_under_the_same_keys():
    item = stored.read_json(CLUSTER / "fleet-stopped.json")
    expected = json.loads(item["data"]["ledger.json"])
    assert stored.plain(json.loads(fleet.data(fleet.parse(item).ledger)["ledger.json"]), like=expected) == expected

    item = stored.read_json(CLUSTER / "node-held.json")
    expected = json.loads(item["metadata"]["annotations"][names.HOLD])
    assert stored.plain(json.loads(codec.dump_text(nodes.parse_node(item).hold)), like=expected) == expected


def open_journal(node, path):
    shutil.copy(path, stored.journal_path(node))
    (run,) = simulated.engine(node).runs()
    return run


@pytest.mark.parametrize("path", JOURNALS, ids=name)
def test_a_journal_opens_whole_and_survives_being_saved_again(node, path):
    run, expected = open_journal(node, path), stored.read_json(path)
    del expected["version"]
    kinds = [getattr(actions, record["step"]["action"].pop("do")) for record in expected["steps"]]

    assert [type(record.step.action) for record in run.steps] == kinds
    assert stored.plain(run, like=expected) == expected

    journal = Journal(simulated.Simulated(node))
    journal.save(run)
    assert journal.runs() == (run,)


@pytest.mark.parametrize("path", JOURNALS, ids=name)
def test_the_same_steps_keep_the_hash_that_approvals_are_bound_to(node, path):
    steps = tuple(record.step for record in open_journal(node, path).steps)
    assert Plan(steps).hash == stored.read_json(path)["plan_hash"]


def test_the_fixtures_of_the_first_release_hold_every_action_and_every_phase():
    journals = [stored.read_json(path) for path in JOURNALS if path.is_relative_to(stored.FIRST)]
    kinds = {record["step"]["action"]["do"] for journal in journals for record in journal["steps"]}
    assert kinds == {
        *("Arm", "Autoinstall", "Await", "Build", "Choose", "Download", "Fetch", "Generate", "Install", "Load"),
        *("Manage", "Mark", "Pause", "Probe", "Quarantine", "Reboot", "Remove", "Reset", "Restart", "Restore"),
        *("Run", "Unload", "Write"),
    }
    phases = {gpurepair.parse(stored.read_json(path)).status.phase for path in CLUSTER.glob("repair-*.json")}
    assert phases == {
        *("Pending", "AwaitingApproval", "Queued", "Draining", "Repairing", "Verifying"),
        *("Succeeded", "NotNeeded", "Refused", "Failed", "Cancelled"),
    }


def upgraded_during(node, repair):
    """Lay the files of an unfinished repair over the node, as if written a moment ago, and return today's engine."""
    shutil.copytree(stored.FIRST / "unfinished" / repair, node.path, copy_function=shutil.copyfile, dirs_exist_ok=True)
    path, now = stored.journal_path(node), time.time()
    path.write_text(json.dumps(stored.read_json(path) | {"started": now, "updated": now}))
    return simulated.engine(node)


def our_units(node):
    return [path.name for path in node.at("/etc/systemd/system").rglob("nvidia-gpu-remediator-*")]


def test_a_repair_that_waits_for_its_reboot_reboots_once_and_is_verified(node):
    faults.off_the_bus(node)
    engine = upgraded_during(node, "awaiting-reboot")
    assert engine.advance(may_reboot=False).state == "awaiting_reboot"

    run = simulated.finish(engine)

    assert (run.id, run.state) == ("000001", "succeeded"), run.message
    assert engine.machine.commands.count("systemctl reboot") == 1
    assert (engine.report().failures, our_units(node)) == ((), [])


def test_a_repair_whose_reboot_has_happened_is_verified(node):
    faults.nouveau(node)
    engine = upgraded_during(node, "rebooting")
    engine.machine.reboot()

    run = engine.advance()

    assert (run.id, run.state) == ("000001", "succeeded"), run.message
    assert "systemctl reboot" not in engine.machine.commands
    assert (engine.report().failures, our_units(node)) == ((), [])


@pytest.mark.parametrize(("way", "state"), [("advance", "succeeded"), ("cancel", "cancelled")])
def test_the_services_that_an_interrupted_repair_stopped_run_again(node, way, state):
    faults.gsp_timeout(node)
    node.stop(PERSISTENCED)
    node.stop(FABRIC_MANAGER)
    engine = upgraded_during(node, "services-stopped")
    engine.machine.set(persistent=False)

    run = getattr(engine, way)()

    assert run.state == state, run.message
    machine = engine.machine
    assert (machine.is_active(PERSISTENCED), machine.is_active(FABRIC_MANAGER)) == (True, True)
    assert (machine.get("persistent"), our_units(node)) == (True, [])


@pytest.mark.parametrize(("way", "state"), [("advance", "succeeded"), ("cancel", "cancelled")])
def test_a_config_that_an_interrupted_repair_changed_is_confirmed_or_rolled_back(node, way, state):
    faults.wiped_handler(node)
    config = node.at(faults.CONFIG)
    original = config.read_text()
    engine = upgraded_during(node, "config-unconfirmed")
    changed = config.read_text()
    assert changed != original

    run = getattr(engine, way)()

    assert run.state == state, run.message
    assert config.read_text() == {"succeeded": changed, "cancelled": original}[state]
    assert ([path.name for path in config.parent.iterdir()], our_units(node)) == (["config.toml"], [])


def test_a_mark_still_clears_its_xid(node):
    faults.gsp_timeout(node)
    assert node.noise() == {"gpu_needs_reset": "fail"}
    node.write(f"{stored.STATE}/xid-marks.json", (stored.FIRST / "node/xid-marks.json").read_text())
    assert node.noise() == {}
