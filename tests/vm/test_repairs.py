"""Repairs that unload a real module, or go through a real GRUB and a real boot."""

import json
import re

import pytest

from tests.vm import node
from tests.vm.disk import DRIVER, NEWER_DRIVER

pytestmark = pytest.mark.vm

GPU_HAS_FALLEN_OFF_THE_BUS = 79
RESUME_UNIT = "nvidia-gpu-remediator-resume.service"


def test_apply_reloads_the_module_after_an_upgrade(guest):
    boot_id = guest.boot_id
    node.upgrade_driver_on_disk(guest)
    assert node.loaded_version(guest) == DRIVER
    assert node.doctor(guest)["driver_version_mismatch"]["status"] == "fail"

    node.remediator(guest, "apply", "driver_version_mismatch", "--yes")

    assert node.loaded_version(guest) == NEWER_DRIVER
    assert node.loaded_version(guest, "nvidia_uvm") == NEWER_DRIVER
    assert guest.boot_id == boot_id
    assert node.problems(node.doctor(guest)) == {}


def test_a_reboot_onto_a_kernel_without_the_module_is_refused(guest):
    boot_id = guest.boot_id
    node.install_kernel_without_driver(guest)
    node.log_xid(guest, GPU_HAS_FALLEN_OFF_THE_BUS)

    verdicts = node.doctor(guest)
    assert verdicts["gpu_needs_reboot"]["status"] == "fail"
    assert verdicts["next_boot_without_driver"]["status"] == "fail"
    for verdict in verdicts.values():
        # A fix may speak of a reboot only after it has sent the reader to the next kernel's problem.
        first_advice = verdict["fix"].partition("next_boot_without_driver")[0]
        assert not re.search(r"systemctl reboot|--reboot", first_advice), verdict

    plan = json.loads(node.remediator(guest, "plan", "gpu_needs_reboot", "--json", check=False).stdout)
    assert node.KERNEL_WITHOUT_DRIVER in plan["refused"]
    assert node.remediator(guest, "apply", "gpu_needs_reboot", "--yes", "--reboot", check=False).returncode == 1

    assert node.history(guest) == []
    assert guest.run("systemctl", "is-system-running").stdout.strip() == "running"
    assert guest.boot_id == boot_id


def test_a_repair_resumes_after_its_reboot_and_is_verified(guest):
    boot_id, kernel = guest.boot_id, node.running_kernel(guest)
    node.install_kernel_without_driver(guest)
    # The submenu has the new kernel, its recovery mode, and then the kernel with the driver. GRUB skips the space.
    guest.run("grub-set-default", "1> 2")
    node.log_xid(guest, GPU_HAS_FALLEN_OFF_THE_BUS)

    guest.start(*node.A_DAY_AFTER_BOOT, "nvidia-gpu-remediator", "apply", "gpu_needs_reboot", "--yes", "--reboot")
    guest.wait_for_reboot()

    assert guest.boot_id != boot_id
    assert f"BOOT_IMAGE=/boot/vmlinuz-{kernel} " in guest.read("/proc/cmdline")

    # The unit counts as started once its process exists, so the boot ends long before the repair does.
    guest.run("sh", "-c", f"while systemctl is-active --quiet {RESUME_UNIT}; do sleep 3; done")
    guest.run("journalctl", "--boot", f"--unit={RESUME_UNIT}")  # for the transcript
    (repair,) = node.history(guest)
    assert repair["state"] == "succeeded"
    assert "gpu_needs_reboot" in repair["checks"]
    assert {step["state"] for step in repair["steps"]} == {"done"}
    assert guest.run("find", "/etc/systemd/system", "-name", RESUME_UNIT).stdout == ""
    assert guest.run("systemctl", "is-system-running").stdout.strip() == "running"
    assert node.problems(node.doctor(guest)) == {}
