"""`xid` finds the fault and the reboot in a log that went through other programs."""

import json
import textwrap

import pytest

from exporter.commands.xid import main
from exporter.host.kernel import entries

FAULT = "NVRM: Xid (PCI:0000:3b:00): 119, pid=1, name=python, Timeout waiting for RPC from GSP"
BOOT = "Linux version 6.8.0-50-generic (buildd@build) (gcc 13.2.0) #51-Ubuntu SMP PREEMPT_DYNAMIC"
RECOVERY = "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"


@pytest.fixture
def xid(tmp_path, capsys):
    def xid(lines, *flags):
        (tmp_path / "log").write_text("\n".join(lines) + "\n")
        code = main([str(tmp_path / "log"), *flags])
        return code, *capsys.readouterr()

    return xid


@pytest.fixture
def standing(xid):
    """Return the code, and the machine if it is named, of each fault that still stands at the end of the log."""
    return lambda lines: [
        (each["code"], each.get("host")) for each in json.loads(xid(lines, "--json")[1])["unresolved"]
    ]


def journal(message, **fields):
    return json.dumps({"_TRANSPORT": "kernel", "MESSAGE": message, **fields})


def test_a_journal_message_that_is_an_array_of_bytes(standing):
    message = FAULT.encode().replace(b"python", b"\xd0\xbe\xd0")
    assert standing([journal(list(message))]) == [(119, None)]
    assert standing([journal([300, "x"]), journal(None)]) == []


@pytest.mark.parametrize(
    "frames",
    [
        ["Jan 10 01:00:01 a kernel: ", "Jan 10 03:00:01 a kernel: "],
        ["Dec 31 23:00:01 a kernel: ", "Jan  1 03:00:01 a kernel: "],
        ["2026-01-10T01:00:01+0000 a kernel: ", "2026-01-10T03:00:01+0000 a kernel: "],
    ],
)
@pytest.mark.parametrize("order", [list, reversed])
def test_the_clock_tells_the_order_and_not_the_file(standing, frames, order):
    early, late = frames
    assert standing(order([early + BOOT, late + FAULT])) == [(119, "a")]
    assert standing(order([early + FAULT, late + BOOT])) == []


def test_a_reversed_journal_in_json_and_a_reversed_dmesg(standing):
    assert standing([journal(FAULT, __REALTIME_TIMESTAMP="9000000"), journal(BOOT, __REALTIME_TIMESTAMP="1")])
    assert standing([f"[ 900.000000] {FAULT}", "[  20.000000] eth0: up", "[   9.000000] x", f"[   0.000000] {BOOT}"])


def test_a_reversed_log_past_the_limit_is_refused(xid, monkeypatch):
    monkeypatch.setattr(entries, "MOST_REVERSED", 2)
    code, _, error = xid([f"Jan 10 0{hour}:00:01 a kernel: {FAULT}" for hour in (4, 3, 2, 1)])
    assert (code, "pipe it through tac" in error) == (2, True)


@pytest.mark.parametrize("frame", ["Jan 10 01:00:01 {} kernel: ", "{}: [    0.000000] ", "{}.log:12:[    0.000000] "])
def test_one_machines_reboot_clears_no_others_fault(xid, standing, frame):
    lines = [frame.format("gpu-1") + FAULT, frame.format("gpu-2") + FAULT, frame.format("gpu-2") + BOOT]
    assert standing(lines) == [(119, "gpu-1")]
    assert xid(lines)[1].endswith("Next on gpu-1: drain and reset the GPU (0000:3b:00).\n")


def test_a_machine_that_boots_as_localhost_is_the_same_machine(standing):
    assert (
        standing([f"Jan 10 01:00:01 gpu-1.example kernel: {FAULT}", f"Jan 10 02:00:01 localhost kernel: {BOOT}"]) == []
    )


@pytest.mark.parametrize("prefix", ["12:", "12-", "kern.log:", "/var/log/kern.log.1:12:", "gpu-1: "])
def test_a_reboot_behind_grep_or_pdsh_is_seen(standing, prefix):
    assert len(standing([f"{prefix}[ 5000.000000] {FAULT}"])) == 1
    assert standing([f"{prefix}[ 5000.000000] {FAULT}", f"{prefix}[    0.000000] {BOOT}"]) == []


def test_the_journals_own_marks_of_a_reboot_count(standing):
    assert standing([f"Jan 10 01:00:01 a kernel: {FAULT}", f"-- Boot {'0a' * 16} --"]) == []
    assert standing([journal(FAULT, _BOOT_ID="1"), journal("eth0: up", _BOOT_ID="2")]) == []


@pytest.mark.parametrize("width", range(40, 130, 3))
def test_a_line_that_a_terminal_or_a_mail_has_wrapped(xid, width):
    line = f"Jan 10 01:00:01 gpu-1 kernel: {RECOVERY}"
    for pieces in (textwrap.wrap(line, width), [line[start : start + width] for start in range(0, len(line), width)]):
        events = json.loads(xid([*pieces, "Jan 10 01:00:02 gpu-1 kernel: eth0: up"], "--json")[1])["events"]
        assert [(event["code"], event["action"]) for event in events] == [(154, "reboot")]
