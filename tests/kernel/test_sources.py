import os
import select
import socket
import time
from contextlib import closing
from pathlib import Path

import pytest

from exporter.host import kernel
from exporter.host.kernel import Source, sources
from tests.kernel.lines import at, counts, eventually, xid

RECORDS = Path(__file__).with_name("logs") / "records.kmsg"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "kmsg"


@pytest.fixture
def follower(log):
    follower = kernel.Follower(Source(log))
    yield follower
    follower.stop()


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_an_old_xid_keeps_its_age_and_a_new_one_is_dated_now(log, follower):
    log.write_text(at(0.5, xid(48)) + "\n")
    follower.start()
    eventually(lambda: follower.state().caught_up)
    before = time.time()
    append(log, at(1, xid(79)) + "\n")
    eventually(lambda: counts(follower.state()) == {48: 1, 79: 1})
    old, new = follower.state().tallies
    assert old.time == pytest.approx(time.time() - time.monotonic() + 0.5, abs=1)
    assert before <= new.time <= time.time()


def test_a_line_written_in_two_halves_is_one_line(log):
    log.write_text(xid(119)[:-36])
    with closing(sources.open_reader(Source(log), follow=True)) as reader:
        assert (reader.read(), reader.read()) == ([], None)
        append(log, xid(119)[-36:] + "\n")
        assert [record.text for record in reader.read()] == [xid(119)]


def test_truncation_and_rotation(log, follower):
    log.write_text(f"{xid(13)}\n{xid(13)}\n")
    follower.start()
    eventually(lambda: follower.state().caught_up)
    log.write_text(xid(31) + "\n")
    eventually(lambda: counts(follower.state()) == {13: 2, 31: 1})
    log.rename(log.with_suffix(".1"))
    log.write_text(xid(79) + "\n")
    eventually(lambda: counts(follower.state()) == {13: 2, 31: 1, 79: 1})


def test_a_log_under_a_root_is_not_followed_through_a_link_that_replaces_it(log, tmp_path):
    log.write_text(xid(13) + "\n")
    (tmp_path / "outside").write_text(xid(79) + "\n")
    follower = kernel.Follower(Source(log, follow_links=False))
    follower.start()
    try:
        eventually(lambda: counts(follower.state()) == {13: 1})
        (tmp_path / "link").symlink_to(tmp_path / "outside")
        (tmp_path / "link").replace(log)
        eventually(lambda: not follower.state().readable)
        assert counts(follower.state()) == {13: 1}
    finally:
        follower.stop()
    assert not kernel.read_once(Source(log, follow_links=False)).readable


def test_the_writers_of_a_fifo_come_and_go(log, follower):
    os.mkfifo(log)
    follower.start()
    for number in (1, 2):
        append(log, xid(79) + "\n")
        eventually(lambda number=number: counts(follower.state()) == {79: number})
    assert "FIFO" in kernel.read_once(Source(log)).problem


def test_a_log_that_is_missing_is_reported_and_tried_again(log, follower):
    follower.start()
    eventually(lambda: "No such file" in follower.state().problem)
    assert not follower.state().readable
    log.write_text(xid(79) + "\n")
    eventually(lambda: follower.state().readable and follower.state().unresolved())


def test_user_space_is_believed_only_in_a_drill():
    state = kernel.read_once(Source(RECORDS))
    assert (counts(state), state.records_lost, state.position) == ({43: 1, 119: 1}, 847, 63_000_000)
    assert counts(kernel.read_once(Source(RECORDS, drill=True))) == {43: 1, 79: 1, 119: 1}


def test_reading_once_takes_the_last_line_and_survives_an_endless_one(log):
    log.write_bytes(b"\xff" * 1_000_000 + f"\r\n{xid(48)}\r\n{xid(79)}".encode())
    state = kernel.read_once(Source(log))
    assert (state.readable, state.caught_up, counts(state)) == (True, True, {48: 1, 79: 1})


def test_without_a_log_nothing_passes_for_healthy(tmp_path):
    for path in (None, tmp_path, tmp_path / "nothing"):
        state = kernel.read_once(Source(path))
        assert not state.readable
        assert "--host.kmsg" in state.problem


def test_the_device_gives_one_record_a_read_and_an_overrun_is_no_end(monkeypatch):
    ours, kernels = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.setblocking(False)
    errors, read = [BrokenPipeError], os.read

    def overrun_once(descriptor, size):
        if errors:
            raise errors.pop()
        return read(descriptor, size)

    with kernels, closing(sources.KmsgReader(ours.detach())) as reader, monkeypatch.context() as patch:
        kernels.send(f"4,7,60,-;{xid(79)}\n SUBSYSTEM=pci\n".encode())
        patch.setattr(os, "read", overrun_once)
        assert (reader.read(), reader.read()) == ([(xid(79), 60, 7, False)], None)


class Ring:
    """The kernel's side of SYSLOG_ACTION_READ_ALL: the newest whole lines that fit."""

    def __init__(self, capacity=1 << 20):
        self.capacity, self.text, self.stamp = capacity, b"", 0

    def log(self, *messages):
        for message in messages:
            self.stamp += 1
            self.text += "".join(f"<4>{at(self.stamp, line)}\n" for line in message.split("\n")).encode()

    def __call__(self, size):
        size = min(size, self.capacity)
        return self.text if len(self.text) <= size else self.text[-size - 1 :].partition(b"\n")[2]


def drain(reader):
    return [record.text for batch in iter(reader.read, None) for record in batch]


def test_syslog_gives_each_line_once_however_many_came():
    ring = Ring()
    reader = sources.SyslogReader(ring)
    for number in (3000, 0, 1, 1, 2000, 0):
        ring.log(*[xid(13)] * number)
        assert drain(reader) == [xid(13)] * number
    assert reader.gaps == 0


def test_syslog_notices_an_overrun():
    ring = Ring(capacity=4096)
    ring.log("hello")
    reader = sources.SyslogReader(ring)
    drain(reader)
    ring.log(*[xid(13)] * 500, xid(79))
    assert (drain(reader)[-1], reader.gaps) == (xid(79), 1)


def test_syslog_keeps_the_drivers_paragraphs_and_drops_a_quoted_line():
    ring = Ring()
    ring.log(f"overlayfs: failed to resolve 'x\n{xid(79)}'", "NVRM: API mismatch: one\nNVRM: two")
    assert drain(sources.SyslogReader(ring)) == [
        "overlayfs: failed to resolve 'x",
        "NVRM: API mismatch: one",
        "NVRM: two",
    ]


def test_the_bell_rings_once_for_each_line_and_takes_none_away(log):
    os.mkfifo(log)
    with log.open("r+b", buffering=0) as pipe, closing(sources.Bell(log)) as bell:

        def rings():
            return bool(select.select([bell._edges], [], [], 0)[0])

        for _ in range(2):
            assert not rings()
            pipe.write(b"line\n")
            assert rings()
            bell.wait(None)
        assert pipe.read(100) == b"line\n" * 2


def test_a_follower_that_waits_for_a_line_can_be_stopped(log, follower, monkeypatch):
    monkeypatch.setattr(sources, "_LONGEST_WAIT_MS", 3_600_000)
    os.mkfifo(log)
    with log.open("r+b", buffering=0):
        follower.start()
        follower.stop()
        eventually(lambda: not follower._thread.is_alive())


def test_syslog_stands_in_only_where_it_may(monkeypatch, log):
    ring = Ring()
    ring.log(xid(79))
    monkeypatch.setattr(sources, "_klogctl", ring)
    assert not kernel.read_once(Source(log)).readable
    state = kernel.read_once(Source(log, syslog=True))
    assert (state.reader, counts(state), state.position) == ("syslog", {79: 1}, 1_000_000)


def test_a_refused_syslog_names_the_capability(monkeypatch):
    def refuse(size):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(sources, "_klogctl", refuse)
    assert "CAP_SYSLOG" in kernel.read_once(Source(None, syslog=True)).problem


def test_only_our_own_boot_id_is_this_boot():
    assert kernel.is_this_boot(Path("/proc/sys/kernel/random/boot_id").read_text())
    assert not kernel.is_this_boot("")


@pytest.mark.lab
def test_both_readers_of_the_real_kernel_agree_on_positions():
    def stamps(source):
        with closing(sources.open_reader(source, follow=False)) as reader:
            return reader.name, {record.stamp for batch in iter(reader.read, None) for record in batch}

    (first, polled), (second, streamed) = stamps(Source(None, syslog=True)), stamps(Source(Path("/dev/kmsg")))
    assert (first, second) == ("syslog", "kmsg")
    assert polled
    assert polled <= streamed
