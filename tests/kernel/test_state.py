import pytest
from hypothesis import given
from hypothesis import strategies as st

from exporter.host import kernel
from exporter.host.kernel import Mark, replay
from exporter.host.kernel.ledger import MOST_TALLIES
from exporter.host.kernel.report import LogReport
from tests.kernel.lines import GPU, OTHER_GPU, at, counts, recovery, xid

FELL = f"NVRM: GPU {GPU}.0: GPU has fallen off the bus."


def unresolved(lines, *marks):
    return [(tally.pci, tally.code, tally.action) for tally in replay(lines).unresolved(marks, "this-boot")]


def test_only_resets_and_reboots_stand_and_reboots_come_first():
    harmless = [xid(13), xid(43), xid(74), xid(9999), "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 1"]
    assert unresolved([*harmless, xid(48), xid(79)]) == [(GPU, 79, "reboot"), (GPU, 48, "reset_gpu")]


def test_the_driver_withdraws_for_one_gpu_and_a_relapse_counts():
    lines = [xid(119), xid(119, pci=OTHER_GPU), recovery(0, 1), recovery(1, 0)]
    assert unresolved(lines) == [(OTHER_GPU, 119, "reset_gpu")]
    assert (GPU, 119, "reset_gpu") in unresolved([*lines, xid(119)])


def test_a_new_recovery_action_replaces_the_old_but_does_not_soften_a_loss():
    assert unresolved([recovery(0, 2), recovery(2, 1)]) == [(GPU, 154, "reset_gpu")]
    assert unresolved([xid(79), recovery(0, 1)])[0] == (GPU, 79, "reboot")


def test_a_mark_covers_its_own_gpu_and_boot_up_to_its_position():
    lines = [at(10, xid(48))]
    position = replay(lines).position
    assert unresolved(lines, Mark("this-boot", "00000000:3B:00.0", position)) == []
    assert unresolved(lines, Mark("last-boot", GPU, position))
    assert unresolved(lines, Mark("this-boot", OTHER_GPU, position))
    assert unresolved([*lines, at(10.000001, xid(48))], Mark("this-boot", GPU, position))


def test_an_unstamped_line_after_a_mark_is_not_covered():
    lines = [at(10, xid(48))]
    assert unresolved([*lines, xid(48)], Mark("this-boot", GPU, replay(lines).position))


def test_any_mark_covers_a_fault_that_names_no_gpu():
    state = replay([at(1, "NVRM: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)")])
    assert state.seen("reset_required")
    assert not state.seen("reset_required", [Mark("b", GPU, state.position)], "b")


def test_an_earlier_boot_in_the_same_file_is_forgotten():
    state = replay([at(900, xid(79)), at(0, "Linux version 6.8.0-52-generic"), at(5, xid(13))])
    assert (counts(state), state.position) == ({13: 1}, 5_000_000)


@pytest.mark.parametrize(
    ("lines", "losses"),
    [
        ([xid(79), FELL], 1),
        ([FELL, xid(79)], 1),
        ([FELL, FELL], 1),
        ([xid(79), FELL, xid(79), FELL], 2),
        ([at(1, xid(79)), at(600, FELL)], 2),
    ],
)
def test_one_loss_is_counted_once(lines, losses):
    assert counts(replay(lines)) == {79: losses}


def test_text_that_the_kernel_only_quotes_is_no_event():
    assert replay([at(1, f"overlayfs: failed to resolve '{xid(79)}'"), f"4,1,1,-;fs: \\x0a{xid(79)}"]).tallies == ()


def test_noise_is_bounded_counted_and_cannot_hide_a_loss():
    state = replay([*(xid(code) for code in range(1000, 3000)), xid(79)])
    assert len(state.tallies) == MOST_TALLIES + 2
    assert sum(counts(state).values()) == 2001
    assert [tally.code for tally in state.unresolved()] == [79]


def test_marks_survive_the_file_and_only_the_latest_is_kept():
    text = kernel.serialise_marks([Mark("b", "00000000:3B:00.0", 9), Mark("b", GPU, 5), Mark("b", OTHER_GPU, 1)])
    assert kernel.parse_marks(text) == (Mark("b", GPU, 9), Mark("b", OTHER_GPU, 1))


def test_version_1_of_the_file():
    text = '{"version": 1, "marks": [{"boot_id": "b", "pci": "0000:3b:00", "position": 7, "later": "key"}]}'
    assert kernel.parse_marks(text) == (Mark("b", GPU, 7),)


@pytest.mark.parametrize(
    "text", ["", "[]", '{"version": 2, "marks": []}', '{"version": 1}', '{"version": 1, "marks": [{"pci": 1}]}']
)
def test_a_bad_marks_file_is_refused(text):
    with pytest.raises(ValueError, match=r"xid-marks\.json"):
        kernel.parse_marks(text)


PIECES = [xid(154, ""), xid(145, ""), "NVRM: API mismatch", "NVRM: ", "4,1,1,-;", "{", '{"MESSAGE":', "\\x0a", "9" * 30]


@given(st.lists(st.lists(st.sampled_from(PIECES) | st.text(max_size=8), max_size=5).map("".join), max_size=5))
def test_no_line_breaks_the_reading(lines):
    assert all(tally.line.isprintable() for tally in replay(lines).tallies)
    assert "".join(LogReport(kernel.Policy(), drill=False).as_json(lines)).isascii()
