"""Repairs on a node whose driver is the GPU Operator's container, and the restarts of the Operator's pods."""

import pytest

from exporter.host import gather, gpu_states
from remediator.plan.case import RepairOptions
from tests.host.faults.owners import toolkit_cannot_reach_containerd
from tests.host.node import BOOT_ID, DRIVER_ROOT, GPUS, case
from tests.host.test_operator import CLEANUP, DRIVER_POD, IN_USE, NO_HEADERS, PLUGIN_POD, PLUGINS, VALIDATOR
from tests.host.test_owners import hgx
from tests.repair import faults, simulated, simulated_mig
from tests.repair.simulated import repair
from tests.repair.terminal import apply, start_job
from tests.repair.test_engine import started

A100 = 0x20B0
SMI = f"chroot {DRIVER_ROOT} nvidia-smi"


@pytest.fixture
def engine(node):
    """The agent's engine, on a host that has no nvidia-smi of its own."""
    node.operator()
    node.device_plugin()
    made = simulated.engine(node, unattended=True)
    node.remove("/usr/bin/nvidia-smi")
    return made


def changes(engine):
    return [line for line in engine.machine.commands if not line.startswith("systemctl") and "--query" not in line]


def meanwhile(engine, seconds, event):
    """Have something happen once the repair has waited for this long."""
    machine, sleep = engine.machine, engine.machine.sleep
    due = [machine.now() + seconds]

    def sleep_and_act(pause):
        sleep(max(pause, seconds / 3))  # Each look at the node costs time.
        if due and machine.now() >= due[0]:
            due.clear()
            event()

    machine.sleep = sleep_and_act


def container_daemon(node, name, pid, root=DRIVER_ROOT):
    start_job(node, "ctl", "1", pid=pid)
    node.write(f"/proc/{pid}/comm", f"{name}\n")
    node.link(f"/proc/{pid}/root", node.at(root))


def test_a_reset_runs_in_the_driver_container_and_leaves_its_daemons_and_modules(node, engine):
    faults.xid(node, 119)
    container_daemon(node, "nvidia-persiste", 900)
    node.write("/sys/module/nvidia_modeset/refcnt")
    engine.machine.set(persistent=True)
    assert repair(engine).message == "Repaired and verified: gpu_needs_reset."
    assert changes(engine) == [
        f"{SMI} -pm 0 -i 00000000:3B:00.0",
        f"{SMI} --gpu-reset -i {GPUS[0]}",
        f"{SMI} -pm 1 -i 00000000:3B:00.0",
    ]


def test_a_job_cannot_pass_for_a_daemon_of_the_container(node, engine):
    faults.xid(node, 119)
    container_daemon(node, "nvidia-persiste", 900, root="/usr")
    assert "in use by nvidia-persiste" in repair(engine).message


def test_the_command_line_names_the_operators_client_and_how_to_stop_it(node, engine, capsys):
    faults.xid(node, 119)
    start_job(node, "ctl", "1")
    node.remove("/var/log/pods")
    node.pod(*PLUGIN_POD, "Registered device plugin")
    node.write("/proc/4242/cgroup", f"0::/kubepods/besteffort/pod{BOOT_ID}/abc\n")
    assert apply(node, "--yes") == 1
    said = " ".join(capsys.readouterr().out.split())
    assert "pod gpu-operator/nvidia-device-plugin-daemonset-x7k2p" in said
    assert "nvidia.com/gpu.deploy.device-plugin=paused-for-driver-upgrade" in said  # false would leave our gpu pod
    node.remove("/proc/4242")
    assert apply(node, "--yes") == 0


def test_fabric_manager_keeps_running_so_one_ampere_gpu_is_reset_alone(node, engine):
    hgx(node)
    node.gpus(A100)
    faults.xid(node, 119)
    steps = engine.plan(["gpu_needs_reset"]).steps
    assert f"{SMI} --gpu-reset -i {GPUS[0]}" in [" ".join(getattr(step.action, "argv", ())) for step in steps]
    assert "fabric is Completed" in steps[-1].summary
    node.write("/proc/4242/comm", "bash\n")
    assert engine.plan().repairs == ("reboot",)


def test_without_the_driver_container_a_stray_nvidia_smi_does_not_reset(node, engine):
    faults.xid(node, 119)
    node.write("/usr/bin/nvidia-smi")
    node.remove(DRIVER_ROOT)
    assert engine.plan(["gpu_needs_reset"]).repairs == ("reboot",)


def test_mig_instances_come_back_through_the_container(node, engine):
    layout = {GPUS[0]: [[9, 0, [2]]]}
    simulated_mig.put(engine.machine, layout)
    faults.xid(node, 119)
    assert repair(engine).state == "succeeded"
    assert engine.machine.get("mig") == layout
    assert all(line.startswith(SMI) for line in changes(engine))


def test_a_failed_remap_is_quarantined_with_its_serial(node, engine):
    engine.machine.set(gpus={GPUS[0]: {"remap_failed": True}})
    assert repair(engine).repairs == ("quarantine",)
    assert [(each.address, each.serial) for each in node.facts().history.quarantined] == [(GPUS[0], "1650")]


@pytest.mark.parametrize(("allowed", "state"), [(1800, "succeeded"), (600, "failed")])
def test_after_a_reboot_the_driver_pod_gets_as_long_as_is_configured(node, engine, allowed, state):
    engine = simulated.engine(node, wishes=RepairOptions(driver_pod_seconds=allowed))
    faults.xid(node, 79)
    started(engine)
    assert engine.advance().state == "rebooting"
    node.remove(DRIVER_ROOT)
    node.unload()
    node.validated(age=0)
    node.pod(*DRIVER_POD, "Compiling NVIDIA driver kernel modules...", age=0, restarts=1)

    def driver_is_built():
        node.remove("/var/log/pods")
        node.load()
        node.gpus()
        node.operator()

    meanwhile(engine, 1200, driver_is_built)
    run = engine.advance()
    assert run.state == state
    assert state == "succeeded" or "--driver-pod-timeout" in run.message


@pytest.mark.parametrize("field", ["ecc.errors.uncorrected.volatile.total", "retired_pages.pending"])
def test_bad_memory_without_an_xid_gets_a_reset_that_can_wait(node, field):
    bad, good = ("2", "[N/A]") if field.startswith("ecc") else ("Yes", "No")
    rows = gpu_states.parse(f"uuid, pci.bus_id, {field}\nGPU-1, 0000{GPUS[0]}, {bad}\nGPU-2, 0000{GPUS[1]}, {good}\n")
    engine = simulated.engine(node)
    fields = ("uncorrected_errors", "retirement_pending")
    engine.machine.set(gpus={row.address: {name: getattr(row, name) for name in fields} for row in rows})
    (finding,) = engine.plan().findings
    assert (finding.name, finding.gpus, finding.impact) == ("gpu_needs_reset", GPUS[:1], "deferrable")
    assert repair(engine).state == "succeeded"


def stuck_validator(node):
    node.validated("driver", "toolkit", age=4000)
    node.pod(VALIDATOR, "cuda-validation", age=2000)


def stuck_plugin(node):
    node.remove(f"{PLUGINS}/nvidia-gpu.sock")


def wiped_handler(node):
    node.containerd(case("containerd/runtime-wiped.toml"))


def failed_driver_pod(node, line=IN_USE):
    node.pod(*DRIVER_POD, line, *CLEANUP, age=20, restarts=1)


def validator_misses_the_driver(node):
    node.validated(age=4000)
    node.pod(*DRIVER_POD, "Done, now waiting for signal", age=5000)
    node.age(node.pod("nvidia-container-toolkit-daemonset", "nvidia-container-toolkit-ctr"), 5000)


def fabric_manager_died(node):
    hgx(node)
    node.write("/proc/4242/comm", "bash\n")


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (stuck_validator, "operator_validator"),
        (validator_misses_the_driver, "operator_validator"),
        (stuck_plugin, "device_plugin"),
        (lambda node: node.pod(*PLUGIN_POD, "'nvidia.com/gpu' device marked unhealthy: GPU-0"), "device_plugin"),
        (wiped_handler, "operator_toolkit"),
        (failed_driver_pod, "operator_driver"),
        (fabric_manager_died, "operator_driver"),
    ],
)
def test_the_agent_has_the_pod_restarted_and_the_command_line_leaves_it_to_a_person(node, engine, fault, kind):
    fault(node)
    assert engine.plan().repairs == (kind,)
    refusal = simulated.engine(node).plan().refused
    assert "kubectl delete pods" in refusal or "GPU Operator" in refusal


@pytest.mark.parametrize(
    "fault",
    [
        lambda node: failed_driver_pod(node, NO_HEADERS),
        toolkit_cannot_reach_containerd,
        lambda node: (stuck_plugin(node), node.pod(*PLUGIN_POD, "unable to load config")),
    ],
)
def test_a_pod_is_not_restarted_for_a_cause_that_would_recur(node, engine, fault):
    fault(node)
    assert engine.plan().refused.startswith("Restarting a pod would not help.")


@pytest.mark.parametrize(
    "doubt",
    [
        lambda node, machine: faults.xid(node, 119),
        lambda node, machine: machine.set(gpus={GPUS[0]: {"remap_failed": True}}),
        lambda node, machine: node.write("/var/lib/nvidia-gpu-remediator/gpus.json", "{"),
        lambda node, machine: faults.xid(node, 54),  # a loose power cable
        lambda node, machine: setattr(machine, "look", gather.look),  # no nvidia-smi
    ],
)
def test_the_plugin_is_restarted_only_if_every_gpu_check_passes(node, engine, doubt):
    stuck_plugin(node)
    doubt(node, engine.machine)
    assert "Do not restart the device plugin yet" in engine.plan(["device_plugin_unregistered"]).refused


def test_a_restart_is_verified_by_a_pass_and_not_by_the_pods_absence(node, engine):
    stuck_plugin(node)
    started(engine)
    node.remove(*(f"/var/log/pods/{path.name}" for path in node.at("/var/log/pods").glob("*device-plugin*")))
    meanwhile(engine, 300, node.device_plugin)
    assert engine.advance().message == "Repaired and verified: device_plugin_unregistered."
    assert engine.machine.now() >= 300


def test_each_pod_is_restarted_once(node, engine):
    node.validated("driver", age=4000)
    node.pod(VALIDATOR, "toolkit-validation", age=2000)
    meanwhile(engine, 900, lambda: None)
    assert [repair(engine).repairs for _ in range(2)] == [("operator_validator",), ("operator_toolkit",)]
    assert "has not helped" in engine.plan().refused
    engine.ack()
    assert engine.plan().repairs == ("operator_validator",)


def test_a_cancel_ends_the_wait_for_a_pod(node, engine):
    stuck_validator(node)
    started(engine)
    meanwhile(engine, 60, engine.cancel)
    assert engine.advance().state == "cancelled"
    assert engine.machine.now() < 300
