"""A read that the firmware answers is made by a child, and one that hangs or fails is never made again."""

import os

import pytest

from exporter.host.health import guarded


@pytest.fixture
def children(monkeypatch):
    """Makes the fixture tree pass for a real sysfs, and lists what each child is asked to read."""
    asked, run = [], guarded._run
    monkeypatch.setattr(guarded, "is_live", lambda root: True)
    monkeypatch.setattr(guarded, "_run", lambda arguments: asked.append(" ".join(arguments)) or run(arguments))
    return asked


def test_a_device_that_hangs_costs_only_itself_and_is_left_alone(server, children, monkeypatch):
    monkeypatch.setattr(guarded, "FILE_SECONDS", 1)
    server.rails(2).down("mlx5_2")
    state = f"{server.ports['mlx5_1']}/phys_state"
    server.node.remove(state)
    os.mkfifo(server.node.at(state))  # opening it blocks
    for _ in range(2):
        assert server.noise()["rdma_port_down"] == "fail"
        assert "mlx5_1/ports/1/phys_state does not answer" in server.last["rdma_port_slow"].summary
        server.restart()
    assert ["/mlx5_1/" in arguments for arguments in children] == [True, False, False]
    assert all(child.wait(5) for child in guarded._abandoned)


def test_counters_that_are_refused_are_not_read_again_and_are_no_fault(server, children):
    port = server.rails(1).ports["mlx5_1"]
    for file in ("counters/link_downed", "rate"):
        server.node.remove(f"{port}/{file}")
        server.node.at(f"{port}/{file}").mkdir()  # reading it fails
    assert server.noise() == server.noise() == {}
    assert server.last["rdma_port_down"].summary == "1 port active"
    assert [("/counters/" in arguments, "rate" in arguments) for arguments in children] == [(True, True), (False, True)]
