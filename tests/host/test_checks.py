"""Each check fails on the node that has its fault, passes once that is fixed, and drags no other check along."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from exporter.checks import demo
from exporter.checks.catalogue import BY_NAME, CHECKS
from exporter.checks.report import evaluate
from exporter.host import kernel
from exporter.host.facts import GpuState
from tests.host.faults import EXPECTED, FAULTS, ONLY_WHEN_ASKED
from tests.host.faults.core import MODULE, NEWER, upgrade
from tests.host.node import B200, BOOT_ID, DRIVER, GPUS, KERNEL, LIB, V100, case


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_fails_its_check_and_no_other(node, name):
    prepare, damage = FAULTS[name]
    if prepare:
        prepare(node)
    assert node.noise(**EXPECTED) == {}
    assert node.report(**EXPECTED)[name].status == "pass"
    damage(node)
    assert node.noise(**EXPECTED) == {name: "fail"}
    assert node.report(**EXPECTED)[name].fix


def test_every_check_has_a_fault_here():
    assert set(FAULTS) | ONLY_WHEN_ASKED == set(BY_NAME)


def test_the_runbook_has_a_section_for_each_check():
    runbook = (Path(__file__).parents[2] / "docs/runbook.md").read_text()
    assert re.findall(r"^## (.+)", runbook, re.M) == [check.name for check in CHECKS]


@pytest.mark.parametrize(
    ("answer", "failing"),
    [
        ({}, []),
        ({"fabric_state": "In Progress", "fabric_status": ""}, ["fabric_not_ready"]),
        ({"fabric_status": "Timeout"}, ["fabric_not_ready"]),
        ({"recovery": "reset"}, ["gpu_needs_reset"]),
        ({"remap_pending": True}, ["gpu_needs_reset"]),
        ({"recovery": "reboot"}, ["gpu_needs_reboot"]),
        ({"remap_failed": True}, ["gpu_needs_replacement"]),
        ({"lost": True}, ["gpu_missing"]),
    ],
)
def test_what_only_the_driver_knows(node, answer, failing):
    good = [GpuState(address, fabric_state="Completed", fabric_status="Success") for address in GPUS]
    report = evaluate(replace(node.facts(), gpu_states=(good[0], replace(good[1], **answer))))
    assert [(verdict.name, verdict.gpus) for verdict in report.failures] == [(name, GPUS[1:]) for name in failing]
    assert report["fabric_not_ready"].status != "skip"


def test_a_reload_is_advised_only_if_the_module_on_disk_fits(node):
    upgrade(node)
    assert "modprobe --remove" in node.report()["driver_version_mismatch"].fix
    node.module(DRIVER)
    report = node.report()
    assert "a reboot alone would not fix this" in report["driver_version_mismatch"].evidence
    assert report["driver_version_mismatch"].fix.startswith("apt-get install --reinstall")
    assert report["next_boot_without_driver"].status == "fail"


def test_no_reboot_is_advised_into_a_kernel_without_a_driver(node):
    node.log("NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.")
    node.install_kernel("6.8.0-52-generic")
    for name in ("gpu_missing", "gpu_needs_reboot"):
        fix = node.report()[name].fix
        assert fix.startswith("Do not reboot yet")
        assert "kernel 6.8.0-52-generic has no nvidia module" in fix


def test_a_deleted_module_is_rebuilt_with_force(node):
    node.remove(MODULE)
    node.write(f"/usr/lib/modules/{KERNEL}/build/Makefile")
    verdict = node.report()["driver_files_missing"]
    assert verdict.fix == f"dkms install --force nvidia/{DRIVER} -k {KERNEL}"
    assert verdict.evidence == (f"DKMS lists nvidia/{DRIVER} as installed, but the file is gone",)


def test_a_node_that_never_had_a_driver_has_one_fault(bare):
    bare.gpus(driver="")
    assert bare.noise() == {"driver_not_loaded": "fail"}


@pytest.mark.parametrize(
    ("device", "version", "flavour", "status"),
    [
        (V100, "580.95.05", "proprietary", "pass"),
        (V100, "590.48.01", "proprietary", "fail"),
        (B200, "580.95.05", "open", "pass"),
        (B200, "580.95.05", "proprietary", "fail"),
        (B200, "550.127.08", "open", "fail"),
        (0x7FFF, "550.127.08", "proprietary", "pass"),
    ],
)
def test_generations_and_their_drivers(bare, device, version, flavour, status):
    bare.gpus(device)
    bare.driver(version, flavour)
    assert bare.report()["driver_unsupported"].status == status
    bare.unload()
    assert bare.report()["driver_unsupported"].status == status


def test_an_upgrade_that_drops_these_gpus_is_named_before_the_reboot(bare):
    bare.gpus(V100)
    bare.driver("580.95.05", "proprietary")
    bare.module("590.48.01", flavour="proprietary")
    assert "installed driver 590.48.01" in bare.report()["driver_unsupported"].summary


@pytest.mark.parametrize(("wanted", "status"), [("550", "pass"), (DRIVER, "pass"), ("55", "fail"), ("550.12", "fail")])
def test_an_expected_version_matches_whole_numbers(node, wanted, status):
    assert node.report(driver=wanted)["driver_not_expected"].status == status


def test_a_gpu_that_left_the_bus_is_remembered(node):
    node.history(gpus=list(GPUS))
    assert node.noise() == {}
    node.remove(f"/sys/bus/pci/devices/{GPUS[1]}")
    assert node.report()["gpu_missing"].gpus == GPUS[1:]
    node.gpu("0000:86:00.0")
    assert node.noise() == {}


def test_expected_gpus_count_even_with_none_on_the_bus(bare):
    assert bare.noise(gpus=8) == {"gpu_missing": "fail"}


def test_a_mark_resolves_only_the_xids_before_it(node):
    xid = "NVRM: Xid (PCI:0000:3b:00): 119, pid=1, name=a, Timeout"
    node.log(xid)
    node.write(kernel.MARKS_PATH, kernel.serialise_marks([kernel.Mark(BOOT_ID, GPUS[0], 1000)]))
    assert node.noise() == {}
    node.log(xid, xid)
    assert node.report()["gpu_needs_reset"].fix == f"nvidia-smi --gpu-reset -i {GPUS[0]} && nvidia-gpu-remediator ack"
    node.write(kernel.MARKS_PATH, "{")
    assert node.report()["gpu_needs_reset"].status == "unknown"


def test_application_xids_fail_nothing(node):
    node.log(*(f"NVRM: Xid (PCI:0000:3b:00): {code}, pid=1, name=a, text" for code in (13, 31, 43, 9999)))
    assert node.noise() == {}


def test_a_failed_adapter_counts_until_the_driver_answers_for_it(node):
    node.log("NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x62:0x65:1800)")
    facts = node.facts()
    fault = facts.kernel_log.other[0]

    def status(recent, states=None):
        log = replace(facts.kernel_log, other=(replace(fault, standing=recent),))
        return evaluate(replace(facts, kernel_log=log, gpu_states=states))["gpu_missing"].status

    assert (status(True), status(False), status(True, tuple(map(GpuState, GPUS)))) == ("fail", "pass", "pass")


def test_b200_needs_nvlsm_and_ib_umad(bare):
    bare.gpus(B200)
    bare.driver("580.95.05")
    bare.fabric_manager("580.95.05")
    assert "nvlsm" in bare.report()["fabric_manager_missing"].summary
    bare.write("/opt/nvidia/nvlsm/sbin/nvlsm")
    assert bare.noise() == {}
    bare.stop("nvidia-fabricmanager.service")
    assert bare.report()["fabric_manager_down"].fix.startswith("modprobe ib_umad")


def test_fabric_manager_may_run_outside_systemd(node):
    node.nvswitches()
    node.remove("/run/systemd")
    assert node.noise() == {"fabric_manager_down": "unknown"}
    node.write("/proc/1/comm", "init\n")
    assert node.noise() == {"fabric_manager_down": "fail"}
    node.write("/proc/77/comm", "nv-fabricmanage\n")
    assert node.noise() == {}


def test_the_case_of_a_fabric_manager_from_another_driver(node):
    node.remove("/etc/cdi")
    node.driver("550.90.07")
    node.nvswitches()
    node.package("nvidia-fabricmanager-550", None)
    node.stop("nvidia-fabricmanager.service")
    node.write("/var/log/fabricmanager.log", case("fabric/mismatch.journal"))
    report = node.report()
    assert report["fabric_manager_mismatch"].summary == "Fabric Manager is 550.127.08, but the driver is 550.90.07"
    assert "systemctl" not in report["fabric_manager_down"].fix


def test_a_crashing_check_costs_only_itself(node):
    report = evaluate(replace(node.facts(), cdi=object()))
    assert [verdict.name for verdict in report.verdicts if verdict.status == "unknown"] == ["cdi_stale"]


@pytest.mark.parametrize("name", demo.FAULTS)
def test_the_demo_shows_the_fault_that_is_asked_for(name):
    also = {"gpu_missing"} if name == "gpu_needs_reboot" else set()  # it fell off the bus
    assert {verdict.name for verdict in demo.report([name]).failures} == {name} | also


def test_the_demo_is_healthy_by_default_and_refuses_a_strange_name():
    assert {verdict.status for verdict in demo.report().verdicts} == {"pass", "skip"}
    with pytest.raises(ValueError, match=r"'cdi'.*cdi_stale"):
        demo.report(["cdi"])


def test_a_gpu_that_the_driver_cannot_drive_earns_no_reboot(node):
    node.gpu(GPUS[1], V100, driver="")
    assert node.noise() == {"driver_unsupported": "fail"}
    node.gpu(GPUS[0], driver="")
    assert (node.report()["gpu_missing"].summary, node.report()["gpu_missing"].gpus) == ("0 of 2 GPUs work", GPUS[:1])


def test_a_gpu_on_its_way_to_a_guest_is_not_missing(node):
    node.gpu(GPUS[1], driver="")
    node.write(f"/sys/bus/pci/devices/{GPUS[1]}/driver_override", "(null)\n")
    assert node.noise() == {"gpu_missing": "fail"}
    node.write(f"/sys/bus/pci/devices/{GPUS[1]}/driver_override", "vfio-pci\n")
    assert node.noise() == {}


def test_a_tree_copied_without_driver_links_earns_no_reboot(node):
    node.gpus(driver="")
    assert node.noise() == {"gpu_missing": "fail"}
    node.remove("/sys/bus/pci/drivers")
    assert node.report()["gpu_missing"].status == "skip"


def test_libraries_copied_with_their_links_followed(node):
    for name in ("libcuda", "libnvidia-ml"):
        node.remove(f"{LIB}/{name}.so.1")
        node.write(f"{LIB}/{name}.so.1", node.at(f"{LIB}/{name}.so.{DRIVER}").read_bytes())
        node.write(f"{LIB}/{name}.so.535.54.03", "an older one, left behind")
    assert (node.noise(), node.report().components["libraries"]) == ({}, DRIVER)


@pytest.mark.parametrize(
    ("version", "fix"),
    [
        (NEWER, f"apt-get install --allow-downgrades 'nvidia-fabricmanager-550={DRIVER}-*' && systemctl restart"),
        ("570.86.15", f"Install Fabric Manager {DRIVER}. Then run: systemctl restart"),
    ],
)
def test_fabric_manager_is_mended_by_a_command_where_its_name_is_known(node, version, fix):
    node.nvswitches(version)
    assert node.report()["fabric_manager_mismatch"].fix == f"{fix} nvidia-fabricmanager.service"


def test_an_adapter_that_failed_again_and_again_stays_missing(node, monkeypatch):
    monkeypatch.setattr("exporter.host.gather._RECENT_SECONDS", -1)
    line = "NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x62:0x65:1800)"
    node.log(line)
    assert node.noise() == {"gpu_missing": "warn"}
    node.log(line, line)
    assert node.noise() == {"gpu_missing": "fail"}
    node.write(kernel.MARKS_PATH, kernel.serialise_marks([kernel.Mark(BOOT_ID, GPUS[0], 2000)]))
    assert node.noise() == {}
