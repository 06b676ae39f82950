"""A check that is switched off is neither run nor repaired, and takes no safety rule with it."""

import json

import pytest

from exporter.commands import doctor
from remediator.commands import options, plan
from tests.repair import faults


def answer(command, node, capsys, *flags):
    command.main(["--json", f"--host.root={node.path}", *flags])
    return json.loads(capsys.readouterr().out)


def test_it_is_skipped_with_the_reason_and_gets_no_plan(node, capsys):
    faults.stale_cdi(node)
    faults.missing_links(node)
    flag = "--host.disable-check=CDI-stale, dev_char_links_missing"
    checks = {check["name"]: check for check in answer(doctor, node, capsys, flag)["checks"]}
    assert (checks["cdi_stale"]["status"], "switched off" in checks["cdi_stale"]["summary"]) == ("skip", True)
    assert answer(plan, node, capsys, flag)["steps"] == []


def test_a_reboot_onto_a_kernel_without_a_driver_is_still_refused(node, capsys):
    faults.off_the_bus(node)
    faults.new_kernel(node)
    refused = answer(plan, node, capsys, "--host.disable-check=next_boot_without_driver")["refused"]
    assert "has no nvidia module" in refused


def test_it_stays_off_after_a_reboot():
    flags = ["--host.disable-check=cdi_stale", "--host.disable-check=gpu_missing"]
    assert options.after_reboot(["--yes", *flags]) == flags
    flags = ["--expect.rdma-ports=8", "--expect.pcie-width=8", "--host.ignore-device=mlx5_3", "--expect.gpudirect"]
    assert options.after_reboot(["--yes", *flags]) == flags


def test_a_misspelt_name_is_refused(capsys):
    with pytest.raises(SystemExit):
        doctor.main(["--host.disable-check=cdi_stael"])
    assert "did you mean cdi_stale?" in capsys.readouterr().err
