"""A GpuRepair says how to fetch the evidence that the agent saved."""

import shlex
from pathlib import Path

import pytest

from remediator.cluster.policy import Policy
from tests.cluster.memory.host import REBOOT, REPLACE, RESET
from tests.repair.simulated import Simulated


@pytest.fixture(autouse=True)
def with_bundles(monkeypatch):
    monkeypatch.setattr(Simulated, "room_for_bundles", 1 << 20)
    monkeypatch.setattr(Simulated, "enter", ())
    monkeypatch.setenv("POD_NAME", "gpu-host-x7k2p")


def fetched(attempt):
    words = shlex.split(attempt.message.partition("To fetch the evidence from the node: ")[2])
    assert words[3:9] == ["exec", "gpu-host-x7k2p", "-c", "agent", "--", "cat"]
    assert Path(words[9]).is_file()
    return words[-1]


@pytest.mark.parametrize(("check", "event"), [(RESET, "reset"), (REBOOT, "reboot"), (REPLACE, "quarantine")])
def test_the_attempt_has_the_command(make_cluster, check, event):
    cluster = make_cluster(Policy(automatic=True))
    cluster.break_node("a", check)
    assert fetched(cluster.settle().latest("a").attempt).endswith(f"-{event}.tar.gz")
