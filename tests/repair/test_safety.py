"""doctor, the planner and the executor give one answer to whether a reboot or a reload is safe."""

import json

import pytest

from exporter.commands import doctor
from exporter.host import packages
from tests.host.node import DRIVER, KERNEL, LIB, V100, case
from tests.repair import faults, simulated
from tests.repair.faults import NEXT_KERNEL, OLD

REBOOT = "systemctl reboot"


def upgraded_past_volta(node):
    node.gpus(V100)
    node.driver("590.48.01", "proprietary")
    node.load("580.95.05", "proprietary")


def unfinished_next_kernel(node):
    node.install_kernel(NEXT_KERNEL)
    node.module(kernel=NEXT_KERNEL)
    node.package(f"linux-image-{NEXT_KERNEL}", "6.8.0", "install ok half-configured")


def unsigned_under_secure_boot(node):
    node.os("debian", "12")
    node.write("/sys/kernel/security/lockdown", "none [integrity] confidentiality\n")


def unindexed_module(node):
    node.write(f"/usr/lib/modules/{KERNEL}/modules.dep")


def unreadable_boot_menu(node):
    node.install_kernel(NEXT_KERNEL)
    node.module(kernel=NEXT_KERNEL)
    node.at("/boot/grub/grub.cfg").mkdir(parents=True)


def broken_k3s_template(node):
    directory = node.rancher()
    node.write(f"{directory}/config-v3.toml.tmpl", case("containerd/k3s-duplicate/config-v3.toml.tmpl"), age=7200)


UNSAFE = [  # what makes a reboot unsafe, and the words that must explain it
    (faults.new_kernel, f"kernel {NEXT_KERNEL} has no nvidia module"),
    (upgraded_past_volta, "580 or older"),
    (unfinished_next_kernel, "half-configured"),
    (unsigned_under_secure_boot, "Secure Boot is on"),
    (unindexed_module, "modprobe would not find"),
    (faults.deleted_library, "libcuda.so.1 would be missing"),
    (unreadable_boot_menu, "grub.cfg"),
    (broken_k3s_template, "repeats the nvidia table"),
]


def start(engine, *checks):
    plan = engine.plan(checks)
    engine.start(checks, plan.hash, plan.disruption)
    return plan


def doctors_fix(node, capsys, name):
    doctor.main(["--json", f"--host.root={node.path}"])
    return next(check["fix"] for check in json.loads(capsys.readouterr().out)["checks"] if check["name"] == name)


@pytest.mark.parametrize(("danger", "words"), UNSAFE)
def test_an_unsafe_reboot_is_neither_advised_nor_planned(node, capsys, danger, words):
    faults.off_the_bus(node)
    danger(node)
    status_page = node.report()["gpu_needs_reboot"].fix
    refusal = simulated.engine(node).plan(["gpu_needs_reboot"]).refused
    assert doctors_fix(node, capsys, "gpu_needs_reboot") == refusal
    for text in (status_page, refusal):
        assert words in text
        assert REBOOT not in text


@pytest.mark.parametrize(("danger", "words"), UNSAFE)
def test_a_reboot_that_became_unsafe_after_it_was_planned_does_not_happen(node, danger, words):
    faults.off_the_bus(node)
    engine = simulated.engine(node)
    start(engine)
    danger(node)
    run = engine.advance()
    assert (run.state, words in run.message) == ("failed", True)
    assert REBOOT not in engine.machine.commands


def test_no_reboot_interrupts_a_package_manager(node, monkeypatch):
    faults.off_the_bus(node)
    engine = simulated.engine(node)
    start(engine)
    monkeypatch.setattr(packages, "is_busy", lambda root: True)
    assert "a package manager is at work" in engine.advance().message
    assert REBOOT not in engine.machine.commands


@pytest.mark.parametrize("danger", [upgraded_past_volta, unfinished_next_kernel])
def test_a_mismatch_is_never_answered_with_a_harmful_reboot(node, capsys, danger):
    node.load(OLD)
    danger(node)
    assert REBOOT not in node.report()["driver_version_mismatch"].fix
    assert REBOOT not in doctors_fix(node, capsys, "driver_version_mismatch")


@pytest.mark.parametrize(
    ("danger", "words"),
    [(faults.deleted_module, "has no nvidia module"), (unsigned_under_secure_boot, "Secure Boot is on")],
)
def test_the_driver_stays_loaded_unless_another_can_take_its_place(node, danger, words):
    faults.upgraded_driver(node)
    engine = simulated.engine(node)
    assert "driver_reload" in start(engine).repairs
    danger(node)
    assert words in engine.advance().message
    assert node.facts().loaded.version == OLD
    assert not [command for command in engine.machine.commands if command.startswith("rmmod")]


def test_a_new_driver_is_rebooted_into_although_its_check_passes_by_then(node):
    node.remove(f"{LIB}/libcuda.so.{DRIVER}", "/etc/cdi")
    node.package("libnvidia-compute-550-server", None)
    engine = simulated.engine(node)
    engine.machine.set(offers={"nvidia-driver-570-server": "570.86.15"})
    engine.start_install(engine.plan_install().hash)
    assert simulated.finish(engine).state == "succeeded"
    assert node.facts().loaded.version == "570.86.15"


def test_a_driver_that_suits_the_gpus_is_rebooted_into(node):
    upgraded_past_volta(node)
    node.remove("/etc/cdi")
    node.load("550.54.15", "proprietary")
    engine = simulated.engine(node)
    engine.machine.set(offers={"nvidia-driver-580-server": "580.95.05"})
    install_module = node.module
    node.module = lambda version, kernel: install_module(version, kernel, flavour="proprietary")
    assert simulated.repair(engine, "driver_unsupported").state == "succeeded"
    assert node.facts().loaded.version == "580.95.05"


def test_a_check_that_has_no_repair_does_not_force_a_reboot_that_is_no_longer_needed(node):
    faults.off_the_bus(node)
    node.package("man-db", "2.12", "install ok half-configured")
    engine = simulated.engine(node)
    assert "packages_broken" in start(engine).checks
    node.log("Linux version 6.8")
    assert engine.advance().state == "succeeded"
    assert REBOOT not in engine.machine.commands
