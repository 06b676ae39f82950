"""What a round of the guard does to a simulated node without a scheduler."""

import json
from datetime import time

import pytest

from exporter.host import gather
from exporter.host import guard as state_file
from exporter.metrics import host as host_metrics
from exporter.metrics import text
from remediator.cluster.windows import Window
from remediator.commands import guard as command
from remediator.commands import guard_flags
from remediator.execute.journal import Journal
from remediator.guard import stuck
from tests.host import docker_server, engines
from tests.repair import faults
from tests.repair.terminal import end_job, start_job
from tests.repair.test_engines import Daemons
from tests.unattended.rounds import Guard, policy

NEVER = (Window(frozenset(), time(1), time(2)),)
KUBELET, CONTAINERD = "kubelet.service", "containerd.service"
SHOW = "systemctl show --property=ActiveState,Restart,Result,NRestarts,InactiveExitTimestampMonotonic"


@pytest.fixture
def guard(node):
    return Guard(node)


def files(node):
    found = (file for file in node.path.rglob("*") if not file.is_relative_to(node.at("/simulated")))
    return {file: file.lstat().st_ctime_ns for file in found if not file.is_dir()}


def metrics(node):
    return text.render(host_metrics.families(node.report())).decode()


def with_kubelet(node):
    node.write(f"/etc/systemd/system/{KUBELET}", "[Service]\nExecStart=/usr/bin/kubelet --kubeconfig /srv/kc\n")
    node.write("/srv/kc")
    node.link(f"/etc/systemd/system/multi-user.target.wants/{KUBELET}", f"../{KUBELET}")
    node.start(KUBELET)


def crash(guard, *units):
    for unit in units:
        guard.node.stop(unit)
    guard.node.link(f"/etc/systemd/system/multi-user.target.wants/{CONTAINERD}", f"../{CONTAINERD}")
    guard.machine.set(units=dict.fromkeys(units, "failed"))


def stuck_nvidia_smi(node):
    start_job(node, "0", pid=77)
    node.write("/proc/77/comm", "nvidia-smi\n")
    node.write("/proc/77/status", "State:\tD (disk sleep)\nSigPnd:\t0000000000000000\nShdPnd:\t0000000000004100\n")


def test_a_healthy_round_writes_nothing_and_runs_nothing(guard, node):
    before = files(node)
    assert guard.decides() == "nothing"
    assert (files(node), guard.machine.commands) == (before, [])
    assert "nvidia_guard" not in metrics(node)


@pytest.mark.parametrize(
    ("fault", "decision"),
    [
        (faults.stale_cdi, "repair"),
        (faults.upgraded_driver, "repair"),
        (faults.gsp_timeout, "repair"),
        (faults.off_the_bus, "refuse NeedsApproval"),
        (faults.deleted_library, "refuse NeedsApproval"),
    ],
)
def test_the_defaults(guard, node, fault, decision):
    fault(node)
    before = files(node)
    assert (guard.decides(dry_run=True), files(node)) == (decision, before)
    assert guard.decides() == decision
    assert guard.outcomes == (["succeeded"] if decision == "repair" else [])


def test_a_fault_must_last_as_long_as_its_alert_requires(guard, node):
    faults.stale_cdi(node)
    assert guard.decides(fault_seconds=None, dry_run=True) == "repair"
    for guard.ahead, decision in ((0, "wait Recent"), (290, "wait Recent"), (301, "repair")):
        assert guard.decides(fault_seconds=None) == decision


@pytest.mark.parametrize("gap", ["a reboot", "no round for an hour"])
def test_the_time_starts_again_after(guard, node, gap):
    faults.stale_cdi(node)
    guard.round(fault_seconds=None)
    guard.ahead = 400 if gap == "a reboot" else 3600
    if gap == "a reboot":
        guard.machine.reboot()
    assert guard.decides(fault_seconds=None) == "wait Recent"


def test_a_reload_waits_for_the_window_and_for_jobs_but_holds_back_no_harmless_repair(guard, node):
    node.load(faults.OLD)
    faults.new_kernel(node)
    start_job(node, "0")
    guard.policy = policy(automatic=True)
    assert guard.round().run.repairs == ("driver_build",)
    assert guard.decides() == "wait Jobs"
    end_job(node)
    guard.policy = policy(windows=NEVER)
    assert guard.decides() == "wait Window"
    guard.policy = policy()
    assert guard.round().run.repairs == ("driver_reload",)


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"repairs": {"cdi": "off"}}, "SwitchedOff"),
        ({"repairs": {"cdi": "approve"}}, "NeedsApproval"),
        ({"dry_run": True}, "DryRun"),
        ({"fence_only": True}, "FenceOnly"),
    ],
)
def test_the_policy_can_forbid_any_repair(guard, node, setting, reason):
    faults.stale_cdi(node)
    guard.policy = policy(**setting)
    assert (guard.decides(), guard.outcomes) == (f"refuse {reason}", [])


def test_an_allowed_reboot_waits_for_jobs_and_is_verified_by_the_next_round(guard, node):
    faults.off_the_bus(node)
    start_job(node, "0")
    guard.policy = policy(repairs={"reboot": "auto"})
    assert guard.decides() == "wait Jobs"
    end_job(node)
    assert [guard.round().run.state for _ in range(2)] == ["rebooting", "succeeded"]
    assert guard.decides() == "nothing"


def test_a_job_that_starts_during_a_repair_holds_back_its_reboot(guard, node):
    faults.nouveau(node)
    guard.policy = policy(automatic=True)
    assert guard.decides(watch=lambda run, news: start_job(node, "0")) == "wait Jobs"
    guard.policy = policy()
    assert (guard.decides(), guard.outcomes) == ("refuse NeedsApproval", ["cancelled"])
    assert "systemctl reboot" not in guard.machine.commands


def test_a_job_that_starts_after_a_round_was_killed_survives_a_restart_of_docker(guard, node):
    engines.docker(node)
    guard.machine, guard.policy = Daemons(node), policy(automatic=True)
    with docker_server.serving(node, guard.machine.docker_info):
        engines.daemon_json(node, {"runtimes": {"nvidia": {"path": engines.RUNTIME}}})
        guard.machine.set(deaf=True)
        guard.round()  # the reload fails, which leaves only a restart
        guard.ahead = 301
        guard.dies_as_its_repair_begins()
        start_job(node, "0")
        assert (guard.decides(dry_run=True), guard.outcomes) == ("wait Jobs", ["failed", "running"])
        assert (guard.decides(), guard.outcomes) == ("wait Jobs", ["failed", "cancelled"])
    assert "systemctl restart --no-block docker.service" not in guard.machine.commands


@pytest.mark.parametrize(
    ("setting", "reason"), [({"repairs": {"driver_reload": "off"}}, "SwitchedOff"), ({"dry_run": True}, "DryRun")]
)
def test_an_interrupted_repair_is_given_up_once_the_policy_forbids_it(guard, node, setting, reason):
    node.load(faults.OLD)
    guard.dies_as_its_repair_begins()
    guard.policy = policy(**setting)
    with Journal(guard.machine).locked():  # as by a person who is finishing it
        assert guard.decides() == "wait Busy"
    assert (guard.decides(), guard.outcomes) == (f"refuse {reason}", ["cancelled"])


def test_a_stuck_nvidia_smi_is_no_job_and_gets_no_company(guard, node):
    faults.off_the_bus(node)
    stuck_nvidia_smi(node)
    machine = stuck.CautiousMachine(node.path)
    machine.live = True
    assert "pid 77" in machine.look(gather.Settings(node.path)).gpu_states.reason
    guard.policy = policy(automatic=True)
    assert guard.decides(dry_run=True) == "repair"
    node.write("/proc/77/status", "State:\tD (disk sleep)\nShdPnd:\t0000000000000000\n")
    assert guard.decides(dry_run=True) == "wait Jobs"


def test_attempts_are_spaced_and_capped_and_the_metrics_say_so(guard, node):
    faults.stale_cdi(node)
    guard.machine.set(fails={"nvidia-ctk": [1, "no"]})
    assert [guard.decides(), guard.decides()] == ["repair", "wait RetryAfter"]
    guard.ahead = 301
    assert [guard.decides(), guard.decides()] == ["repair", "refuse AttemptsSpent"]
    served = metrics(node)
    assert 'nvidia_guard_repairs_total{outcome="failed"} 2\n' in served
    assert "nvidia_guard_last_repair_failed 1\n" in served
    assert 'timestamp_seconds{decision="refuse",reason="AttemptsSpent"}' in served

    guard.machine.set(fails={})
    guard.engine.ack()
    assert [guard.decides(), guard.decides()] == ["repair", "nothing"]
    assert "nvidia_guard_last_repair_failed 0\n" in metrics(node)


def test_a_fault_that_keeps_coming_back_is_left_to_a_person(guard, node):
    for decision in ("repair", "repair", "refuse Recurring"):
        node.load(faults.OLD)
        assert guard.decides() == decision


def test_a_quarantine_is_recorded_once(guard, node):
    faults.failed_remap(node)
    assert [guard.decides().split()[0] for _ in range(2)] == ["repair", "refuse"]


def test_a_dead_runtime_is_started_at_any_time_and_a_stopped_one_never(guard, node):
    crash(guard, CONTAINERD)
    start_job(node, "0")
    guard.policy = policy(windows=NEVER)
    assert (guard.decides(), guard.machine.is_active(CONTAINERD)) == ("repair", True)
    node.stop(CONTAINERD)
    faults.wiped_handler(node)
    assert (guard.decides(), guard.machine.is_active(CONTAINERD)) == ("refuse StoppedOnPurpose", False)


@pytest.mark.parametrize(("restarts", "decision"), [(0, "refuse StoppedOnPurpose"), (5, "repair")])
def test_a_service_that_failed_as_it_was_stopped_has_not_crashed(guard, restarts, decision):
    crash(guard, CONTAINERD)
    shown = f"ActiveState=failed\nRestart=always\nResult=exit-code\nNRestarts={restarts}\n"
    guard.machine.set(fails={f"{SHOW} {CONTAINERD}": [0, shown]})
    assert guard.decides(dry_run=True) == decision


def test_a_stopped_fabric_manager_stays_stopped(guard, node):
    node.nvswitches()
    node.stop(faults.FABRIC_MANAGER)
    assert (guard.decides(), guard.outcomes) == ("refuse StoppedOnPurpose", [])


@pytest.mark.parametrize(("last_start", "decision"), [(5000000, "refuse StoppedOnPurpose"), (0, "repair")])
def test_loading_the_driver_does_not_start_a_fabric_manager_that_was_stopped(guard, node, last_start, decision):
    node.nvswitches()
    node.stop(faults.FABRIC_MANAGER)
    node.unload()
    shown = f"ActiveState=inactive\nInactiveExitTimestampMonotonic={last_start}\n"
    guard.machine.set(fails={f"{SHOW} {faults.FABRIC_MANAGER}": [0, shown]})
    assert guard.decides(dry_run=True) == decision


def test_on_kubernetes_only_a_dead_runtime_is_the_guards(guard, node):
    with_kubelet(node)
    faults.stale_cdi(node)
    assert guard.decides() == "nothing Kubernetes"
    crash(guard, CONTAINERD, KUBELET)
    assert guard.round().run.repairs == ("containerd",)
    assert guard.machine.is_active(KUBELET)
    assert guard.decides() == "nothing Kubernetes"


def test_on_kubernetes_it_neither_drains_nor_works_beside_a_person(guard, node):
    with_kubelet(node)
    node.load(faults.OLD)
    crash(guard, KUBELET)
    assert guard.decides() == "refuse NeedsController"
    crash(guard, CONTAINERD)  # and the kubelet is now merely stopped
    assert (guard.decides(), guard.outcomes) == ("refuse StoppedOnPurpose", [])


def test_an_agents_open_repair_keeps_the_guard_out_until_nobody_can_finish_it(guard, node):
    with_kubelet(node)
    faults.stale_cdi(node)
    plan = guard.engine.plan()
    guard.engine.start(plan.checks, plan.hash, plan.disruption, "gpurepair/1")
    crash(guard, CONTAINERD)
    assert (guard.decides(), guard.outcomes) == ("wait Busy", ["running"])
    guard.ahead = 3700
    assert (guard.decides(), guard.outcomes) == ("repair", ["cancelled", "succeeded"])


@pytest.mark.parametrize("content", ["{", '{"version": 2}', '{"version": 1, "failing": {"cdi_stale": "x"}}'])
def test_a_damaged_state_file_is_not_served_and_is_replaced(guard, node, content):
    node.write(state_file.PATH, content)
    assert "nvidia_guard" not in metrics(node)
    guard.round()
    assert 'nvidia_guard_decision{decision="nothing"} 1' in metrics(node)


def test_the_command_judges_a_copy_of_a_node_by_that_nodes_policy(node, capsys):
    def decided(status):
        assert command.main(["--dry-run", "--json", f"--host.root={node.path}"]) == status
        return json.loads(capsys.readouterr().out)

    faults.off_the_bus(node)
    refusal = decided(1)
    assert (refusal["decision"], refusal["disruption"]) == ("refuse", "reboot")
    assert "repairs.reboot" in refusal["refused"]
    node.write(guard_flags.POLICY, "\ufeffversion: 1\r\nrepairs: {reboot: auto}\r\n")
    assert decided(0)["decision"] == "repair"
    for mistake, said in (("rebot: auto", "rebot"), ("reboot: on", "auto, approve")):
        node.write(guard_flags.POLICY, f"version: 1\nrepairs: {{{mistake}}}\n")
        with pytest.raises(SystemExit):
            decided(2)
        assert said in capsys.readouterr().err


def test_the_saved_flags_and_the_exporters_checks_count(tmp_path, monkeypatch):
    own, exporters = tmp_path / "guard", tmp_path / "exporter"
    own.write_text('\ufeff# ours\r\nargs="--fault-duration 2m"\r\n\r\nSCHEDULER=Slurm\r\n')
    exporters.write_text("ARGS=--collect.backend nvml --expect.gpus=8 --host.disable-check=cdi_stale\n")
    monkeypatch.setattr(guard_flags, "SAVED", str(own))
    monkeypatch.setattr(guard_flags, "EXPORTERS", str(exporters))
    args = guard_flags.parse(guard_flags.parser("guard", "", ""), ["--expect.gpus=4"])
    assert (args.scheduler, args.fault_duration) == ("slurm", 120)
    assert (args.expect_gpus, args.host_disable_check) == (4, ["cdi_stale"])


@pytest.mark.parametrize("name", ["ALL", "gpu[1-8]", "a,b"])
def test_only_one_node_can_be_named(name):
    with pytest.raises(SystemExit):
        guard_flags.parser("guard", "", "").parse_args([f"--slurm.node={name}"])
