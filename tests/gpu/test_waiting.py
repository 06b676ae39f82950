"""Who waits for what. The calls here end when the test says so, not when the machine gets round to them."""

import asyncio
import threading
import time

import pytest

from exporter import process
from exporter.gpu.collector import Collector
from exporter.gpu.readings import Gpu, Options, Reading
from exporter.gpu.single_flight import SingleFlight
from exporter.gpu.smi.backend import SmiBackend
from exporter.process import Outcome

AGES = 90


@pytest.fixture
def hang():
    over = threading.Event()
    yield over.wait
    over.set()


def test_a_call_that_was_stuck_is_not_waited_for_by_the_next_collections(hang):
    calls = SingleFlight(stuck=["gpu"])
    started = time.monotonic()
    for _ in range(3):
        assert calls.gather({"gpu": hang}, started + AGES) == {}
    assert calls.claim("gpu", started, started + AGES) is None
    assert time.monotonic() < started + AGES


def test_a_call_begun_without_time_is_not_taken_for_stuck():
    calls = SingleFlight()
    assert calls.gather({"gpu": lambda: time.sleep(0.4) or "value"}, deadline=0) == {}
    assert calls.claim("gpu", 0, time.monotonic() + AGES) == "value"


def test_quick_calls_share_a_thread_and_one_that_hangs_holds_up_no_other():
    calls, later = SingleFlight(), time.monotonic() + AGES
    assert len(set(calls.gather(dict.fromkeys("abc", threading.get_ident), later, stagger=AGES).values())) == 1
    last_ran = threading.Event()
    jobs = {"a": int, "b": lambda: last_ran.wait(AGES), "c": last_ran.set}
    assert calls.gather(jobs, later, stagger=0.01) == {"a": 0, "b": True, "c": None}


@pytest.fixture
def smi_backend(monkeypatch):
    """An nvidia-smi without `count`. Each query first calls `fault(index)`, which may block or give an outcome."""

    def make(count, fault):
        def run(argv, _timeout):
            if not argv[1].startswith("--query-gpu"):
                return Outcome(1)
            index = int(argv[-1]) if "-i" in argv else None
            if index is not None and index >= count:
                return Outcome(6, "No devices were found")
            rows = [f"GPU-{i}, {i}, 590.48, 40" for i in (range(count) if index is None else [index])]
            return fault(index) or Outcome(0, "\n".join(["uuid, index, driver_version, temperature.gpu", *rows]))

        monkeypatch.setattr(process, "run", run)
        return SmiBackend(["nvidia-smi"], Options())

    return make


def up(reading):
    return {gpu.uuid: not gpu.problem for gpu in reading.gpus}


@pytest.mark.parametrize("count", [4, 8])
def test_the_last_gpu_hangs_from_the_start_and_nothing_says_how_many_there_are(smi_backend, hang, count):
    last = count - 1
    backend = smi_backend(count, lambda index: index in (None, last) and hang() and None)
    for _ in range(2):
        reading = backend.read(time.monotonic() + 1.5)
        assert up(reading) == {str(index): True for index in range(last)} | {f"index-{last}": False}


def test_a_gpu_that_fails_without_a_name_is_counted(smi_backend):
    backend = smi_backend(3, lambda index: index in (None, 1) and Outcome(255, stderr="Unknown Error"))
    assert up(backend.read(time.monotonic() + AGES)) == {"0": True, "index-1": False, "2": True}


def test_a_late_answer_for_all_counts_when_the_single_queries_queue_behind_it(smi_backend, hang):
    asked_apart = threading.Event()

    def queue(index):
        if index is None:
            asked_apart.wait()
        elif index:
            asked_apart.set()
            hang()

    reading = smi_backend(4, queue).read(time.monotonic() + 1.5)
    assert (reading.success, len(reading.gpus)) == (True, 4)


def test_the_only_gpu_is_waited_for_once(smi_backend, hang):
    backend = smi_backend(1, lambda _: hang() and None)
    backend._calls = SingleFlight(stuck=[("gpu", None), ("gpu", 0)])
    deadline = time.monotonic() + AGES
    assert backend.read(deadline).timed_out
    assert time.monotonic() < deadline


class _NeedsAMinute:
    def read(self, deadline):
        if deadline - time.monotonic() > 60:
            return Reading("nvml", [Gpu("a", "", info={"index": "0"})])
        return Reading("nvml", error="NVML does not answer", timed_out=True)


def test_a_scraper_in_a_hurry_does_not_fail_anothers_scrape():
    async def both():
        collector = Collector(_NeedsAMinute(), AGES)
        return await asyncio.gather(*(collector.for_scrape(time.monotonic() + seconds) for seconds in (30, AGES)))

    assert [snapshot.reading.success for snapshot in asyncio.run(both())] == [False, True]


def test_a_thread_that_cannot_start_fails_only_that_scrape(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    async def twice():
        collector = Collector(_NeedsAMinute(), AGES)
        with monkeypatch.context() as patch, pytest.raises(RuntimeError):
            patch.setattr(threading.Thread, "start", refuse)
            await collector.for_scrape(time.monotonic() + AGES)
        return await asyncio.wait_for(collector.for_scrape(time.monotonic() + AGES), 60)

    assert asyncio.run(twice()).reading.success
