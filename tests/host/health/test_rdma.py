"""RDMA ports and adapters: each fault names its device and its GPU, and a node that is merely different is silent."""

import os

import pytest

from exporter.metrics import host, text
from tests.host.server import NO_GID

NIC, GPU = "0000:24:00.0", "0000:23:00.0"  # of mlx5_2
SLOW = "200 Gb/sec (2X NDR)"


def said(server, check):
    verdict = server.last[check]
    return " ".join([verdict.summary, *verdict.evidence, verdict.fix])


def test_a_port_that_had_a_link_is_down_and_names_its_gpu(server):
    server.rails(2).down("mlx5_2")
    server.log(f"mlx5_core {NIC}: Port module event: module 0, Cable unplugged")
    assert server.noise() == {"rdma_port_down": "fail"}
    verdict = server.last["rdma_port_down"]
    assert verdict.summary == f"mlx5_2 port 1 ({NIC}, net2), which serves GPU {GPU}, is down (Down, Polling)"
    assert "Cable unplugged" in verdict.evidence[0]
    assert (verdict.gpus, verdict.impact) == ((), "alert_only")  # the GPU itself is well
    metrics = text.render(host.families(server.last)).decode()
    assert 'nvidia_host_device_failed{check="rdma_port_down",device="mlx5_2",gpu="00000000:23:00.0"} 1' in metrics
    assert 'nvidia_host_rdma_port_state{device="mlx5_2",port="1"} 1' in metrics
    assert 'nvidia_host_rdma_port_rate_bytes_per_second{device="mlx5_1",port="1"} 50000000000.0' in metrics
    assert 'rate_bytes_per_second{device="mlx5_2"' not in metrics
    for name in ("mlx5_2", NIC, "net2"):
        assert server.noise(ignored_devices=(name,)) == {}


def test_a_port_that_never_had_a_link_is_down_only_if_something_says_that_it_should_be_up(server):
    server.rails().never_up("mlx5_2")
    server.log(*[f"mlx5_core {NIC} net2: Link down"] * 3)
    assert server.noise() == {}
    assert server.noise(rdma_ports=3) == {}
    assert server.noise(rdma_ports=4) == {"rdma_port_down": "fail"}
    assert "mlx5_2" in said(server, "rdma_port_down")
    server.never_up("mlx5_2", "2: Polling")  # it has a cable, and its GPU is the only one without a port
    assert server.noise() == {"rdma_port_down": "fail"}
    server.never_up("mlx5_3", "2: Polling")  # half of the ports may be unused by design
    server.restart()
    assert server.noise() == {}
    server.down("mlx5_3", "5: LinkUp", "2: INIT")
    assert server.noise() == {"rdma_port_down": "fail"}
    assert "subnet manager" in said(server, "rdma_port_down")


def test_a_spare_card_may_be_unused_or_slower(server):
    server.rails().nic("mlx5_8", "0000:25:00.0", "0000:21:00.0", rate=SLOW)
    server.nic("mlx5_9", "0000:c1:00.0")
    server.never_up("mlx5_9", "2: Polling")
    assert server.noise() == {}
    server.files(server.ports["mlx5_3"], rate=SLOW)
    server.nic("mlx5_7", "0000:c2:00.0")
    server.restart()
    assert server.noise() == {"rdma_port_slow": "fail"}
    assert [device.name for device in server.last["rdma_port_slow"].devices] == ["mlx5_3"]


def test_what_was_seen_before_decides_where_one_look_cannot(server):
    server.rails(2)
    assert server.noise() == {}
    server.files(server.ports["mlx5_1"], rate=SLOW)
    server.never_up("mlx5_2")  # as after a reset of its counters
    assert server.noise() == {"rdma_port_slow": "fail", "rdma_port_down": "fail"}
    server.restart()
    assert server.noise() == {}
    assert server.noise(rdma_rate=400) == {"rdma_port_slow": "fail"}


def test_a_roce_interface_may_be_switched_off_or_moved_into_a_pod(server):
    server.rails(2, "Ethernet")
    for times in range(4):
        server.counters("mlx5_1", link_downed=times)
        server.files(server.ports["mlx5_1"], state="4: ACTIVE", rate="400 Gb/sec (4X NDR)")
        assert server.noise() == {}
        server.down("mlx5_1", "3: Disabled")
        server.files(server.interfaces["mlx5_1"], flags="0x1002")
        server.node.remove(server.interfaces["mlx5_2"])
        server.gid("mlx5_2", 2, NO_GID)
        assert server.noise() == {}
    server.files(server.interfaces["mlx5_1"], flags="0x1003")
    assert server.noise() == {"rdma_port_down": "fail"}


@pytest.mark.parametrize("kind", ["virtual function", "management", "efa"])
def test_some_functions_are_no_ports_of_ours(server, kind):
    server.rails(1)
    for number in range(4):
        address = f"0000:05:00.{number}"
        server.nic(f"mlx5_1{number}", address)
        server.down(f"mlx5_1{number}")
        if kind == "virtual function":
            server.link(f"{server.folders[address]}/physfn", server.folders["0000:14:00.0"])
        elif kind == "management":
            server.node.write(f"{server.folders[address]}/vpd", b"\x82\x04\x00mezz\x90VA\x1bMLX:SMDL=SW_MNG\x78")
        else:
            server.files(server.folders[address], vendor="0x1d0f")
    assert server.noise() == {}
    assert [port.device for port in server.last.facts.health.rdma.ports] == ["mlx5_1"]


def test_errors_count_only_while_they_rise(server):
    server.rails(1).counters("mlx5_1", symbol_error=40_000, link_downed=255, excessive_buffer_overrun_errors=15)
    assert server.noise() == {}
    assert server.last["rdma_link_errors"].status == "skip"
    assert server.last.facts.health.rdma.ports[0].errors == (("symbol_error", 40_000),)
    server.counters("mlx5_1", symbol_error=40_120)
    assert server.noise() == {}
    assert server.last["rdma_link_errors"].status == "pass"
    server.counters("mlx5_1", symbol_error=40_121)
    assert server.noise() == {"rdma_link_errors": "fail"}
    assert "symbol_error rose by 121" in said(server, "rdma_link_errors")
    server.wait(3600)
    server.counters("mlx5_1", symbol_error=5)  # someone has reset it
    assert server.noise() == {}


@pytest.mark.parametrize("counter", [True, False])
def test_flaps_are_seen_in_the_counter_or_else_in_the_state(server, counter):
    server.rails(1).counters("mlx5_1", link_downed=20 if counter else 255)
    for drops in range(1, 4):
        assert server.noise() == {}
        if counter:
            server.counters("mlx5_1", link_downed=20 + drops)
        else:
            server.down("mlx5_1")
            server.noise()
            server.files(server.ports["mlx5_1"], state="4: ACTIVE", rate="400 Gb/sec (4X NDR)")
    assert server.noise() == {"rdma_port_flapping": "fail"}
    server.wait(3600)
    assert server.noise() == {}


def test_one_look_dates_flaps_by_the_log(server):
    server.rails().counters("mlx5_2", link_downed=40)
    assert server.noise() == {}  # the counter may be older than the boot
    server.files(server.interfaces["mlx5_2"], carrier_down_count=41)
    assert server.noise() == {"rdma_port_flapping": "warn"}
    for ago in range(70_000, 70_800, 100):
        server.log(f"mlx5_core {NIC} net2: Link down", ago=ago)
    assert server.noise() == {}
    server.log(f"mlx5_core {NIC} net2: Link down", ago=5000)
    assert server.noise() == {"rdma_port_flapping": "fail"}


def test_a_nic_that_leaves_the_bus_is_lost_but_one_that_a_pod_takes_is_not(server):
    server.rails(2)
    assert server.noise() == {}
    server.node.write("/sys/module/mlx5_ib/initstate")
    server.node.remove("/sys/class/infiniband/mlx5_2", f"{server.folders[NIC]}/infiniband")
    assert server.noise() == {}
    server.unplug("mlx5_2", NIC)
    assert server.noise() == {"rdma_nic_missing": "fail"}
    assert GPU in said(server, "rdma_nic_missing")
    server.restart()
    assert server.noise() == {}
    server.log(f"mlx5_core {NIC}: firmware version: 28.41.1000", ago=199_990)
    assert server.noise() == {"rdma_nic_missing": "fail"}
    server.guest()
    server.restart()
    assert server.noise() == {}


def test_one_gpu_of_eight_without_a_nic(server):
    server.rails(8, without=[2])
    assert server.noise() == {"rdma_nic_missing": "fail"}
    assert f"except GPU {GPU}" in said(server, "rdma_nic_missing")
    server.function(NIC, (0x15B3, 0xA2DC, 0x020700), "0000:22:01.0", driver="mlx5_core")  # of another model
    assert server.noise() == {}
    server.unplug("mlx5_2", NIC)
    server.unplug("mlx5_3", "0000:34:00.0")
    server.restart()
    assert server.noise() == {}


def test_a_nic_without_a_driver(server):
    server.rails(2).unbind("mlx5_2", NIC)
    server.log(f"mlx5_core: probe of {NIC} failed with error -110")
    assert server.noise() == {"rdma_nic_missing": "fail"}
    assert "error -110" in said(server, "rdma_nic_missing")
    server.files(server.folders[NIC], driver_override="vfio-pci")
    assert server.noise() == {}
    server.unbind("mlx5_1", "0000:14:00.0")
    assert server.noise() == {"rdma_nic_missing": "warn"}


def test_failed_firmware_counts_until_it_recovers(server):
    server.rails(2).log(
        f"mlx5_core {NIC}: mlx5_pcie_event:299:(pid 9): Detected insufficient power on the PCIe slot (27W).",
        f"mlx5_core {NIC}: mlx5_cmd_out_err:838:(pid 9): ACCESS_REG(0x805) op_mod(0x1) failed, status bad operation",
    )
    assert server.noise() == {}
    server.log(f"mlx5_core {NIC}: wait_func:1176:(pid 9): CREATE_MKEY(0x200) timeout. Will cause a leak of a command")
    assert server.noise() == {"rdma_nic_failed": "fail"}
    assert server.last["rdma_nic_failed"].summary.startswith(f"NIC mlx5_2 ({NIC}), which serves GPU {GPU},")
    server.log(f"mlx5_core {NIC}: health recovery succeeded", ago=30)
    assert server.noise() == {}
    server.log(f"mlx5_core {NIC}: Port module event[error]: module 0, Cable error, High Temperature", ago=20)
    assert server.noise() == {"rdma_nic_failed": "warn"}


def test_a_gid_is_missing_where_the_peers_or_a_route_call_for_one(server):
    server.rails(4, "Ethernet").gid("mlx5_2", 2, NO_GID)
    assert server.noise() == {"roce_gid_missing": "fail"}
    server.gid("mlx5_2", 4, "0000:0000:0000:0000:0000:ffff:c000:0202")
    assert server.noise() == {"roce_gid_missing": "warn"}
    server.gid("mlx5_2", 4, NO_GID)
    server.gid("mlx5_3", 2, NO_GID)  # pods may bring their own addresses
    assert server.noise() == {}
    server.route("mlx5_3")
    assert server.noise() == {"roce_gid_missing": "fail"}


@pytest.mark.parametrize(
    ("file", "checks"),
    [
        ("state", {"rdma_port_down", "rdma_port_slow", "rdma_port_flapping"}),
        ("counters/symbol_error", {"rdma_link_errors"}),
        ("gids/1", {"roce_gid_missing"}),
    ],
)
def test_a_bad_file_costs_only_its_own_checks_and_hides_no_other_port(server, file, checks):
    path = f"{server.rails(2, 'Ethernet').ports['mlx5_1']}/{file}"
    server.node.write(path, b"\xff\x1b[2J")
    assert server.noise() == dict.fromkeys(checks, "unknown")
    os.truncate(server.node.at(path), 8 << 30)
    assert server.noise() == dict.fromkeys(checks, "unknown")
    server.node.remove(path)
    os.mkfifo(server.node.at(path))
    server.down("mlx5_2")
    assert server.noise() == dict.fromkeys(checks, "unknown") | {"rdma_port_down": "fail"}


def test_a_node_without_gpus_is_not_even_read(server):
    server.nic("mlx5_0", NIC)
    server.down("mlx5_0")
    server.edac(uncorrected=1)
    assert {verdict.status for verdict in server.report().verdicts} == {"skip"}
    assert server.last.facts.health.rdma.ports == ()


def test_traffic_and_time_leave_the_facts_as_they_were(server):
    first = server.rails(1).report().facts
    server.down("mlx5_1")
    assert server.report().facts == first  # no reading is due yet
    server.files(server.ports["mlx5_1"], state="4: ACTIVE", phys_state="5: LinkUp", rate="400 Gb/sec (4X NDR)")
    server.wait()
    second = server.report().facts
    server.counters("mlx5_1", port_rcv_packets=10**13)
    server.wait()
    assert server.report().facts == second
