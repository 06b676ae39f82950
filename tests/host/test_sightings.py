"""A healthy node is looked at again only when something has changed, or its time has come."""

import time

import pytest

from exporter import monitor
from exporter.host import health
from exporter.host.gather import Settings, gather
from exporter.host.root import Root
from tests.host.node import DRIVER, GPUS, LIB
from tests.host.server import Server
from tests.kernel.lines import eventually

CHANGES = {
    "a file is edited": lambda node: node.write("/etc/containerd/config.toml", "version = 2\n"),
    "a file goes": lambda node: node.remove(f"{LIB}/libcuda.so.{DRIVER}"),
    "a link leads elsewhere": lambda node: node.link(f"{LIB}/libcuda.so.1", f"libnvidia-ml.so.{DRIVER}"),
    "a listed directory grows": lambda node: node.write("/etc/modprobe.d/new.conf", "blacklist nvidia\n"),
    "a file comes in a new directory": lambda node: node.write("/etc/docker/daemon.json", "{}"),
    "a GPU loses its driver": lambda node: node.remove(f"/sys/bus/pci/devices/{GPUS[0]}/driver"),
    "the module is unloaded": lambda node: node.unload(),
    "a service stops": lambda node: node.stop("containerd.service"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed_without_a_pass(node, change):
    root = Root(node.path)
    for _ in range(2):  # the second pass takes much from the first, and must watch it all the same
        gather(root, Settings(node.path), None)
    node.write("/etc/motd", "This is none of our business.\n")
    assert root.looks_the_same()
    CHANGES[change](node)
    assert not root.looks_the_same()


@pytest.fixture
def passes(monkeypatch):
    made = []
    monkeypatch.setattr(monitor, "gather", lambda *arguments: made.append(1) or gather(*arguments))
    return made


@pytest.fixture
def resting(node, passes, monkeypatch):
    """A monitor of a healthy node that makes no pass by the clock."""
    monkeypatch.setattr(monitor, "_TURNS_PER_PASS", 10**9)
    watcher = monitor.Monitor(Settings(node.path), interval=0.01)
    watcher.start()
    eventually(lambda: watcher._may_rest and watcher._judged_log.caught_up)
    yield watcher
    watcher.stop()


def test_the_monitor_rests_until_a_file_changes_and_not_while_a_check_fails(node, passes, resting):
    passes.clear()
    time.sleep(0.1)
    assert not passes
    node.unload()
    eventually(lambda: resting.report()["driver_not_loaded"].status == "fail")
    passes.clear()
    eventually(lambda: len(passes) > 3)


def test_an_xid_ends_the_rest(node, resting):
    with node.at("/dev/kmsg").open("a") as log:
        log.write("4,2,2000,-;NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n")
    eventually(lambda: resting.report()["gpu_needs_reboot"].status == "fail")


def test_an_unchanged_node_still_gets_a_pass_by_the_clock(passes, resting, monkeypatch):
    passes.clear()
    monkeypatch.setattr(monitor, "_TURNS_PER_PASS", 12)
    eventually(lambda: passes)


def test_the_machine_around_the_gpus_is_read_between_passes(node, monkeypatch, request):
    monkeypatch.setattr(health, "INTERVAL_SECONDS", 0)
    server = Server(node).rails(2)
    resting = request.getfixturevalue("resting")
    server.down("mlx5_1")
    eventually(lambda: resting.report()["rdma_port_down"].status == "fail")
