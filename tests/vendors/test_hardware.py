"""What counts as a GPU, what is said of it, and what is never done about it."""

import json
import re

import pytest

from exporter.commands import doctor
from exporter.host import vendors
from exporter.metrics.host import families
from remediator.plan.provision import labels
from tests.host.node import GPUS, healthy
from tests.repair import faults
from tests.vendors import machines
from tests.vendors.machines import AMD, INTEL

OTHERS = pytest.mark.parametrize("server", [AMD, INTEL], ids=machines.name)


def working(path, server):
    node = machines.bare(path)
    for address in GPUS:
        machines.plug(node, server, address, server.module)
    return node


@pytest.mark.parametrize("driver", ["", "its-own"])
@pytest.mark.parametrize(
    ("vendor", "device", "pci_class"),
    [
        pytest.param(0x1A03, 0x2000, 0x030000, id="aspeed-bmc"),
        pytest.param(0x102B, 0x0536, 0x030000, id="matrox-bmc"),
        pytest.param(0x1002, 0x515E, 0x030000, id="ati-es1000-bmc"),
        pytest.param(0x1002, 0x164E, 0x030000, id="ryzen-graphics"),
        pytest.param(0x1002, 0x1586, 0x038000, id="strix-halo"),
        pytest.param(0x1002, 0xAB30, 0x040300, id="radeon-audio"),
        pytest.param(0x8086, 0x4680, 0x030000, id="intel-uhd"),
        pytest.param(0x8086, 0x7D55, 0x038000, id="meteor-lake-arc"),
        pytest.param(0x8086, 0x7D1D, 0x120000, id="intel-npu"),
        pytest.param(0x1D0F, 0x1111, 0x030000, id="cloud-vga"),
    ],
)
def test_integrated_and_bmc_graphics_are_no_compute_gpu(tmp_path, vendor, device, pci_class, driver):
    node = machines.bare(tmp_path)
    node.gpu(GPUS[0], device, driver, vendor, pci_class)
    assert {verdict.status for verdict in node.report().verdicts} == {"skip"}
    engine = machines.engine(node, AMD, unattended=True)
    assert engine.plan().steps == ()
    assert "No compute GPU is on the PCI bus. Supported: nvidia on " in engine.plan_install().refused


@OTHERS
def test_a_healthy_node_is_silent_whatever_the_fleet_expects(tmp_path, server):
    node = working(tmp_path, server)
    node.containerd("version = 2\n")
    report = node.report(gpus=8, driver="580", toolkit="1.18")
    assert {v.name: v.status for v in report.verdicts if v.status != "skip"} == {"driver_not_loaded": "pass"}
    assert machines.engine(node, server, unattended=True).plan().as_json()["steps"] == []


@pytest.mark.parametrize("holder", ["vfio-pci", "gim"])
def test_a_gpu_for_guests_does_not_count(tmp_path, holder):
    node = machines.bare(tmp_path)
    machines.plug(node, AMD, GPUS[0], holder)
    assert node.facts().pci.compute == ()


@pytest.mark.parametrize("server", machines.SERVERS, ids=machines.name)
def test_vendor_and_model_are_in_doctor_and_the_metrics(tmp_path, server, capsys):
    node = machines.bare(tmp_path, server)
    assert doctor.main(["--host.root", str(node.path)]) == 1
    screen = capsys.readouterr().out
    assert f"2 x {vendors.named(server.vendor).title} {server.model} (" in screen
    assert f"driver_not_loaded: the {server.module} module is not loaded for 2 " in screen

    doctor.main(["--host.root", str(node.path), "--json"])
    identity = {"vendor": server.vendor, "model": server.model, "device_id": f"{server.device:04x}", "driver": ""}
    assert json.loads(capsys.readouterr().out)["gpus"][0] == {"pci": GPUS[0], **identity}
    samples = {family.name: list(family.samples) for family in families(node.report())}
    assert samples["nvidia_host_gpu_info"][0] == ({"pci_bus_id": "00000000:3B:00.0", **identity}, 1)
    # The alert on GPUs without metrics rests on this one.
    assert samples["nvidia_host_gpus"] == [({}, 2 if server is machines.NVIDIA else 0)]


def test_a_module_that_drives_only_the_integrated_graphics_is_not_enough(tmp_path):
    node = machines.bare(tmp_path, INTEL)
    node.gpu("0000:00:02.0", 0x4680, "i915", 0x8086, 0x030000)
    node.write("/sys/module/i915/refcnt")
    assert node.report()["driver_not_loaded"].summary == "the i915 module is loaded, but has not taken 2 Intel GPUs"


def test_a_copied_tree_without_bindings_is_judged_by_its_modules(tmp_path):
    node = machines.bare(tmp_path, AMD)
    node.remove("/sys/bus/pci/drivers")
    assert node.noise() == {"driver_not_loaded": "fail"}
    node.write("/sys/module/amdgpu/refcnt")
    assert node.noise() == {}


@OTHERS
@pytest.mark.parametrize("beside_nvidia", [False, True])
def test_another_vendors_fault_never_gets_an_nvidia_repair(tmp_path, server, beside_nvidia):
    node = healthy(tmp_path) if beside_nvidia else machines.bare(tmp_path)
    machines.plug(node, server, "0000:c1:00.0")
    machines.add_module(node, f"kernel/drivers/gpu/drm/{server.module}.ko")

    unattended = machines.engine(node, server, unattended=True).plan()
    assert (unattended.steps, "only from the command line" in unattended.refused) == ((), True)

    by_hand = machines.engine(node, server).plan()
    assert [step["argv"] for step in by_hand.as_json()["steps"]] == [["modprobe", server.module]]


def test_nvidia_is_still_repaired_beside_another_vendors_fault(tmp_path):
    node = healthy(tmp_path)
    machines.plug(node, AMD, "0000:c1:00.0")
    faults.wiped_handler(node)
    assert machines.engine(node, AMD, unattended=True).plan(["containerd_runtime_missing"]).repairs == ("containerd",)


def test_labels_of_a_node_with_two_vendors(tmp_path):
    node = healthy(tmp_path)
    node.gpu(GPUS[1], 0x2F00)
    machines.plug(node, AMD, "0000:c1:00.0", "amdgpu")
    pci = node.facts().pci
    assert [vendors.model(gpu) for gpu in pci.compute] == ["L4", "10de-2f00", "MI300X"]
    assert {key.partition("/")[2]: value for key, value in labels.of(pci).items()} == {
        "vendor": "mixed",
        "model": "mixed",
        "vendor.nvidia": "true",
        "vendor.amd": "true",
    }


@pytest.mark.parametrize("vendor", vendors.VENDORS, ids=lambda vendor: vendor.name)
def test_a_row_is_whole(vendor):
    assert all(re.fullmatch(r"\w([\w.-]{0,61}\w)?", name) for name in vendor.models.values())
    assert re.fullmatch(r"[^:]+:v?\d+(\.\d+)+", vendor.plugin.image)
    assert bool(vendor.runtime_hook) == bool(vendor.runtime_class)
    assert vendor.watched or all(vendor.stack(device) for device in vendor.models)
