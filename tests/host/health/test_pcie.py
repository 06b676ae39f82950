"""PCIe links and errors, and what GPUDirect needs."""

import pytest

from exporter.host import health
from exporter.metrics import host, text

UPLINK, GPU, NIC = "0000:21:00.0", "0000:23:00.0", "0000:24:00.0"
DEGRADED = {"pcie_link_degraded": "fail"}
CORRECTED = "PCIe Bus Error: severity=Correctable, type=Physical Layer, (Receiver ID)"


@pytest.fixture
def server(server):
    server.step = health.PCIE_INTERVAL_SECONDS
    return server


def test_a_logged_error_brings_the_next_reading_forward(server):
    server.step = health.INTERVAL_SECONDS
    assert server.rails(2).noise() == {}
    server.train(GPU, 5, 8)
    assert server.noise() == {}
    server.log(f"nvidia {GPU}: {CORRECTED}")
    assert server.noise() == DEGRADED


@pytest.mark.parametrize(
    ("address", "link", "words", "gpus"),
    [
        (GPU, (5, 8), f"GPU {GPU} has trained narrow, at x8; its siblings have x16", (GPU,)),
        (GPU, (1, 8), "at x8", (GPU,)),
        (UPLINK, (5, 4), f"bridge {UPLINK} (above GPU {GPU}, NIC mlx5_2) has trained narrow", (GPU,)),
        (NIC, (3, 16), f"NIC {NIC} (mlx5_2, for GPU {GPU}) has trained slow, at a speed of 8 GT/s", ()),
    ],
)
def test_a_link_that_is_worse_than_its_siblings(server, address, link, words, gpus):
    server.rails(3).train(address, *link)
    assert server.noise() == DEGRADED
    assert words in server.last["pcie_link_degraded"].summary
    assert server.last["pcie_link_degraded"].gpus == gpus


def test_an_idle_or_sleeping_gpu_and_a_guest_are_no_fault(server):
    server.rails(3)
    assert server.noise() == {}
    server.train(GPU, 1, 16)
    assert server.noise() == {}
    server.train(GPU, 1, 1)
    server.files(server.folders[GPU], power_state="D3cold")
    assert server.noise() == {}
    server.train(NIC, 3, 8)
    server.guest()
    server.restart()
    assert server.noise() == {}


def test_a_narrow_slot_is_a_fault_only_by_a_flag_or_an_earlier_reading(server):
    wide, other, _ = server.slot(0x11), server.slot(0x21), server.slot(0x31, lanes=8)
    assert server.noise() == {}
    server.train(other, 4, 8)
    assert server.noise() == DEGRADED
    server.restart()
    assert server.noise() == {}  # one against one
    assert server.noise(pcie_width=16) == DEGRADED
    assert wide not in server.last["pcie_link_degraded"].gpus
    server.train(other, 4, 4)
    server.restart()
    assert server.noise() == DEGRADED


def test_a_desktop_gpu_may_shed_lanes_while_idle(server):
    gpus = [server.slot(bus, desktop=True) for bus in (0x11, 0x21, 0x31, 0x41)]
    assert server.noise() == {}
    server.train(gpus[0], 1, 2)
    assert server.noise() == {}
    server.train(gpus[0], 4, 2)
    assert server.noise() == DEGRADED


def test_a_fatal_error_fails_unless_the_link_has_recovered(server):
    server.rails(2).aer(UPLINK, fatal=1)
    server.log(f"pcieport {UPLINK}: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer", ago=90_000)
    server.log("pcieport 0000:10:01.0: AER: device recovery successful", ago=89_999)  # another switch
    assert server.noise() == {"pcie_fatal_errors": "fail"}
    assert (
        'errors_total{pci_bus_id="00000000:21:00.0",type="fatal"} 1' in text.render(host.families(server.last)).decode()
    )
    server.log("pcieport 0000:20:01.0: AER: device recovery successful", ago=89_990)
    assert server.noise() == {}
    server.log(f"pcieport {UPLINK}: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Transaction Layer", ago=50)
    assert server.noise() == {"pcie_fatal_errors": "fail"}
    server.log("pcieport 0000:20:01.0: AER: device recovery successful", ago=49)
    assert server.noise() == {"pcie_fatal_errors": "warn"}


def test_errors_of_other_devices_are_not_ours(server):
    server.rails(1).nvme()
    server.aer("0000:e1:00.0", 10**7, 1)
    server.log(*[f"nvme 0000:e1:00.0: {CORRECTED}"] * 40)
    assert server.noise() == {}


def test_corrected_errors_count_by_their_rate(server):
    server.rails(2).aer(GPU, corrected=5000)
    assert server.noise() == {}
    server.aer(GPU, corrected=900_000)
    assert server.noise() == {"pcie_corrected_errors": "warn"}  # nothing dates them
    server.log(f"nvidia {GPU}: {CORRECTED}", ago=100_000)
    server.restart()
    assert server.noise() == {}
    server.log(f"nvidia {GPU}: {CORRECTED}")
    assert server.noise() == {"pcie_corrected_errors": "fail"}
    server.wait(600)
    server.aer(GPU, corrected=900_320)
    assert server.noise() == {}
    server.aer(GPU, corrected=900_321)
    assert server.noise() == {"pcie_corrected_errors": "fail"}
    server.node.write(f"{server.folders[GPU]}/aer_dev_correctable", "RxErr")
    assert server.noise() == {"pcie_corrected_errors": "unknown"}


def test_one_look_warns_of_errors_that_go_on_below_the_limit(server):
    server.rails(2).aer(GPU, corrected=5000)
    server.log(*[f"nvidia {GPU}: {CORRECTED}"] * 10)
    assert server.noise() == {"pcie_corrected_errors": "warn"}


def test_acs_warns_only_where_it_is_readable_and_not_needed(server):
    port = "0000:12:01.0"
    server.rails(1).acs(port, 0x0000)
    server.acs("0000:10:01.0", 0x001D)  # a root port's setting does not touch peers below a switch
    assert server.noise() == {}
    assert server.last["pcie_acs_enabled"].status == "pass"
    server.acs(port, 0x001D)
    assert server.noise() == {"pcie_acs_enabled": "warn"}
    assert server.noise(gpudirect=True) == {"pcie_acs_enabled": "fail"}
    server.files(server.folders["0000:14:00.0"], sriov_numvfs=8)
    assert server.noise() == {}
    server.files(server.folders["0000:14:00.0"], sriov_numvfs=0)
    server.node.write(f"{server.folders[port]}/config", bytes(64))
    assert server.noise() == {}
    assert server.last["pcie_acs_enabled"].status == "skip"
    server.acs(port, 0x001D)
    server.guest()
    server.restart()
    assert server.noise() == {}


def test_peermem_is_needed_only_without_dma_buf_and_with_a_port_for_each_gpu(server):
    server.rails(2).node.load(flavour="open")
    assert server.noise(gpudirect=True) == {}
    server.node.load(flavour="proprietary")
    assert server.noise() == {"peermem_not_loaded": "warn"}
    server.slot(0x91)
    assert server.noise() == {}
    assert server.noise(gpudirect=True) == {"peermem_not_loaded": "fail"}
    server.log("nvidia_peermem: Unknown symbol ib_register_peer_memory_client (err -2)")
    assert server.noise() == {"peermem_not_loaded": "fail"}
    server.node.write("/sys/module/nvidia_peermem/initstate", "live\n")
    assert server.noise(gpudirect=True) == {}
