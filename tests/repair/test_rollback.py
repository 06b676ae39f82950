"""A message about a rollback says what was read back afterwards, and a full disk leaves nothing half done."""

import errno
import itertools
import os

import pytest

from remediator.errors import RepairError, StepError
from remediator.execute import edits, files
from remediator.execute.journal import BACKUPS
from remediator.plan.actions import Download, Manage, Write
from remediator.plan.model import Plan, Step
from tests.repair import faults, simulated, terminal
from tests.repair.faults import CONFIG
from tests.repair.simulated import FABRIC_MANAGER, PERSISTENCED, repair
from tests.repair.test_engine import started, stop_at
from tests.repair.test_kill import at_each_point, copy

FAILS, LIES = [1, "it failed"], [0, ""]
REPO = "/etc/yum.repos.d/site.repo"
REPO_TEXT = "[site]\nbaseurl=http://mirror.example/site\n"


@pytest.fixture
def engine(node):
    return simulated.engine(node)


def claims_success(message):
    return any(words in message for words in ("was rolled back", "has been put back", "timer undid"))


@pytest.mark.parametrize("how", [FAILS, LIES])
def test_a_config_that_could_not_be_put_back_is_named_with_its_backup(node, engine, how):
    faults.wiped_handler(node)
    original = node.at(CONFIG).read_text()
    engine.machine.set(handler_kills_cri=True, fails={"mv": how})
    message = repair(engine).message
    backup = f"{BACKUPS}/000001{CONFIG}"
    assert message.splitlines()[:2] == [
        "After its restart, containerd runs, but its CRI plugin is not up. "
        "The rollback did not work, and containerd runs, but its CRI plugin is not up:",
        f"- {CONFIG} is not as it was before the repair. "
        f"Run `cp {backup} {CONFIG}`, then `systemctl restart containerd.service`.",
    ]
    assert (message.count("is not as it was"), claims_success(message)) == (1, False)
    assert node.at(backup).read_text() == original


def test_a_created_file_that_could_not_be_removed_is_named(node, engine):
    faults.unwired_rke2(node)
    started(engine)
    stop_at(engine, "Restart")
    engine.machine.set(fails={"rm": LIES})
    run = engine.cancel()
    assert "99-nvidia.toml, which the repair created, is still there. Run `rm /var/lib/rancher/" in run.message
    assert (run.state, claims_success(run.message)) == ("failed", False)


@pytest.mark.parametrize("how", [FAILS, LIES])
def test_a_driver_that_did_not_load_again_is_named(node, engine, how):
    faults.upgraded_driver(node)
    engine.machine.set(fails={"modprobe": how})
    message = repair(engine).message
    assert "The rollback did not work:\n- module nvidia is not loaded. Run `modprobe nvidia`" in message
    assert not claims_success(message)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (f"systemctl start {PERSISTENCED}", f"{PERSISTENCED} is inactive. Run `systemctl start {PERSISTENCED}`"),
        ("nvidia-smi -pm 1", "persistence mode is not on for 00000000:3B:00.0. Run `nvidia-smi -pm 1 -i 0000"),
        ("modprobe nvidia_drm", "module nvidia_drm is not loaded"),
    ],
)
@pytest.mark.parametrize("reset_works", [True, False])
def test_what_stays_down_after_a_reset_fails_the_run(node, engine, command, words, reset_works):
    faults.gsp_timeout(node)
    node.write("/sys/module/nvidia_drm/refcnt")
    engine.machine.set(fails={command: LIES}, reset_works=reset_works)
    run = repair(engine)
    assert (run.state, claims_success(run.message)) == ("failed", False)
    assert words in run.message
    assert engine.machine.is_active(FABRIC_MANAGER)
    if reset_works:  # so it is not done again, nor answered with a reboot
        assert engine.plan().steps == ()


def test_a_rollback_that_worked_says_what_was_found(node, engine):
    faults.gsp_timeout(node)
    started(engine)
    stop_at(engine, "Reset")
    run = engine.cancel()
    assert (run.state, run.message) == (
        "cancelled",
        "The repair was cancelled.\nWhat was stopped or unconfirmed has been put back: "
        f"{PERSISTENCED} is active; {FABRIC_MANAGER} is active; persistence mode is on.",
    )


def test_a_cancel_that_leaves_a_service_down_exits_with_1(node, engine, capsys):
    faults.gsp_timeout(node)
    started(engine)
    stop_at(engine, "Reset")
    engine.machine.set(fails={f"systemctl start {FABRIC_MANAGER}": FAILS})
    assert terminal.apply(node, "--cancel") == 1
    assert f"{FABRIC_MANAGER} is inactive" in capsys.readouterr().out


def test_a_resumed_repair_that_leaves_a_service_down_exits_with_1(node, engine):
    faults.gsp_timeout(node)
    started(engine)
    stop_at(engine, "Reset")
    engine.machine.set(fails={f"systemctl start {PERSISTENCED}": FAILS})
    assert terminal.apply(node, "--yes") == 1
    assert engine.plan().steps == ()


def test_the_timers_rollback_is_read_back_too(node, engine):
    faults.wiped_handler(node)
    started(engine)
    stop_at(engine, "Restart")
    engine.machine.set(fails={f"mv -f {files.kept_name(engine.machine.root, CONFIG)}": FAILS})
    engine.machine.fire_timer()
    message = engine.advance().message
    assert "The host's timer ran its rollback, which left something undone." in message
    assert f"{CONFIG} is not as it was" in message
    assert not claims_success(message)


def test_a_file_that_a_person_made_after_the_timer_ran_is_not_removed(node, engine):
    faults.unwired_rke2(node)
    path = next(step.action.path for step in engine.plan().steps if "99-nvidia" in step.summary)
    started(engine)
    stop_at(engine, "Restart")
    engine.machine.fire_timer()
    node.write(path, "# mine\n")
    assert engine.advance().state == "failed"
    assert node.at(path).read_text() == "# mine\n"


def test_every_command_of_a_rollback_runs_even_if_none_can_be_started_as_a_unit(node, engine, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    faults.gsp_timeout(node)
    started(engine)
    stop_at(engine, "Reset")
    monkeypatch.setattr(engine.machine, "change", full)
    assert engine.advance().state == "failed"
    assert (engine.machine.is_active(PERSISTENCED), engine.machine.is_active(FABRIC_MANAGER)) == (True, True)


def begin(engine, monkeypatch, *actions):
    plan = Plan(tuple(Step("A step", action, "toolkit") for action in actions))
    monkeypatch.setattr(engine, "plan", lambda checks=(): plan)
    started(engine)


def repository(node):
    node.write("/srv/site.repo", REPO_TEXT)
    return Download(REPO, "file:///srv/site.repo", "repo", "site")


@pytest.mark.parametrize("before", [None, "# old\n", REPO_TEXT])
def test_a_repository_that_does_not_answer_is_left_as_it_was_found(node, engine, monkeypatch, before):
    if before:
        node.write(REPO, before)
    engine.machine.set(fails={"dnf": FAILS})
    begin(engine, monkeypatch, repository(node), Manage(("dnf", "makecache"), "dnf", reverts=REPO))
    assert engine.advance().state == "failed"
    assert files.read(engine.machine.root, REPO) == before


def test_a_repository_file_that_could_not_be_reverted_is_named(node, engine, monkeypatch):
    engine.machine.set(fails={"dnf": FAILS})
    begin(engine, monkeypatch, Write(REPO, REPO_TEXT), Manage(("dnf", "makecache"), "dnf", reverts=REPO))
    monkeypatch.setattr(edits.files, "remove", lambda root, path: True)
    assert f"the file could not be put back. Run `rm {REPO}`" in engine.advance().message


def test_a_download_leaves_alone_a_file_that_changed_after_the_run_began(node, engine, monkeypatch):
    begin(engine, monkeypatch, repository(node))
    node.write(REPO, "# mine\n")
    assert "changed after the plan was made" in engine.advance().message
    assert node.at(REPO).read_text() == "# mine\n"


@pytest.mark.parametrize("is_good", [True, False])
def test_a_spec_that_someone_wrote_after_the_run_began_is_kept_or_backed_up(node, engine, is_good):
    spec = "/etc/cdi/nvidia.yaml"
    good = node.at(spec).read_text()
    faults.stale_cdi(node)
    started(engine)
    theirs = (good if is_good else node.at(spec).read_text()) + "# mine\n"
    node.write(spec, theirs)
    assert engine.advance().state == "succeeded"
    assert node.at(spec if is_good else f"{BACKUPS}/000001{spec}").read_text() == theirs


def fill_disk_at(patch, number):
    """From this write on, every write fails, as on a full disk. The returned list holds those that did."""
    writes, refused, fchmod = itertools.count(), [], os.fchmod

    def write(*args):
        if next(writes) >= number:
            refused.append(args)
            raise OSError(errno.ENOSPC, "No space left on device")
        fchmod(*args)

    patch.setattr(os, "fchmod", write)
    return refused


@at_each_point
@pytest.mark.parametrize("fault", [faults.upgraded_driver, faults.gsp_timeout, faults.wiped_handler])
def test_a_full_disk_at_any_write_costs_neither_a_reboot_nor_a_service(node, tmp_path, monkeypatch, fault, step):
    fault(node)
    running = [unit for unit in (PERSISTENCED, FABRIC_MANAGER) if simulated.Simulated(node).is_active(unit)]
    for number in itertools.count(step=step):
        twin = copy(node, tmp_path / str(number))
        engine = simulated.engine(twin)
        with monkeypatch.context() as patch:
            refused = fill_disk_at(patch, number)
            try:
                assert (repair(engine).state == "failed") == bool(refused)
            except StepError:  # the run could not even be opened
                assert engine.runs() == ()
        if not refused:
            break
        assert all(map(engine.machine.is_active, running)), number

        assert terminal.apply(twin, "--yes", "--reboot") == 0, number

        assert "systemctl reboot" not in engine.machine.commands, number
        assert all(map(engine.machine.is_active, running)), number
        assert engine.machine.get("persistent") == (fault is faults.gsp_timeout)
        assert [run.state for run in engine.runs()] == ["succeeded"], number
    assert number > 15


def test_a_rollback_whose_journal_was_moved_away_is_not_forgotten(node, engine):
    faults.gsp_timeout(node)
    started(engine)
    stop_at(engine, "Reset")
    node.remove("/var/lib/nvidia-gpu-remediator/runs")
    with pytest.raises(RepairError, match="its rollback is still to run"):
        started(engine)
    engine.machine.fire_timer()
    assert repair(engine).state == "succeeded"
    assert engine.machine.is_active(PERSISTENCED)


@pytest.mark.parametrize(
    ("fault", "path"),
    [
        (faults.wiped_handler, CONFIG),
        (faults.unwired_rke2, "/var/lib/rancher/rke2/agent/etc/containerd/config-v3.toml.d/99-nvidia.toml"),
    ],
)
def test_a_rollback_spares_a_file_that_only_someone_else_has_written(node, engine, fault, path):
    fault(node)
    started(engine)
    stop_at(engine, "Add the nvidia handler")
    node.remove(path)  # an editor saves to a new file
    node.write(path, "# mine\n")
    first, *rest = engine.advance().message.splitlines()
    assert node.at(path).read_text() == "# mine\n"
    assert first == f"{path} changed after the plan was made, and is left as it is. Plan again."
    assert path not in "".join(rest)
    assert not node.at("/etc/default/rke2-agent").exists()  # which the run itself had written
    assert not list(node.path.glob("etc/**/*~"))
