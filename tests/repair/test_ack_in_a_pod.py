"""`ack` in the host pod, which sees the node's files but is not the node. test_kubelet.py runs it in a real one."""

import pytest

from exporter.host import kernel
from remediator.commands import ack
from remediator.errors import RefusedError
from tests.host.node import BOOT_ID, healthy
from tests.repair import faults


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 0)
    monkeypatch.setattr(ack, "_is_this_node", lambda engine: True)
    node = healthy(tmp_path / "root")
    faults.xid(node, 119)
    return node


def test_it_marks_the_xids_so_far_and_writes_only_in_run(node, capsys):
    before = set(node.path.rglob("*"))
    assert ack.main([f"--host.root={node.path}"]) == 0
    assert "Marked as dealt with: Xid 119" in capsys.readouterr().out
    assert [path for path in set(node.path.rglob("*")) - before if path.is_file()] == [node.at(kernel.POD_MARKS_PATH)]
    assert node.noise() == {}

    node.log("Linux version 6.8", *["NVRM: Xid (PCI:0000:3b:00): 119, pid=1, name=python, again"] * 2)
    assert node.noise() == {"gpu_needs_reset": "fail"}


def test_the_marks_of_a_repair_still_count(node):
    node.write(kernel.MARKS_PATH, kernel.serialise_marks([kernel.Mark(BOOT_ID, "0000:3b:00", 2000)]))
    node.write(kernel.POD_MARKS_PATH, kernel.serialise_marks([kernel.Mark(BOOT_ID, "0000:3b:00", 1)]))
    assert node.noise() == {}


def test_where_it_may_not_write_it_names_a_command_that_may(node):
    node.write("/run/nvidia-gpu-remediator", "a file in the directory's place")
    with pytest.raises(RefusedError, match="kubectl debug node/"):
        ack.main([f"--host.root={node.path}"])


def test_a_user_who_is_not_root_is_refused(node, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    with pytest.raises(RefusedError):
        ack.main([f"--host.root={node.path}"])
    assert node.noise() == {"gpu_needs_reset": "fail"}
