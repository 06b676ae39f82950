"""Both backends serve the values that the health signs and rules need, and ask for the slow ones seldom."""

import os
import re
from pathlib import Path

import pynvml
import pytest

from exporter.gpu import health
from exporter.gpu.fields import Selection
from exporter.gpu.nvml import plan, probes
from exporter.gpu.readings import LOST, Gpu, Options
from exporter.gpu.smi import output, reports, rows, slow_values
from exporter.host import gpu_states
from exporter.process import Outcome
from tests.gpu.health_cases import FAULTY, Case, Smi
from tests.gpu.standin import bus_id, uuid
from tests.gpu.test_captures import DIRECTORY, section
from tests.serving import serve

GPUS = [Gpu(uuid(index), bus_id(index), info={"name": "H100"}) for index in range(8)]
LINK_17 = ("link", "17")


class Rounds:
    def __init__(self, answer, selection=None):
        self.now = 0
        self.calls = []
        self.answer = answer
        self.slow = slow_values.SlowValues(self._run, selection or Selection(), clock=lambda: self.now)

    def _run(self, *arguments):
        self.calls.append(" ".join(arguments))
        return self.answer(["nvidia-smi", *arguments])

    def at(self, seconds):
        self.now = seconds
        if thread := self.slow.refresh(GPUS):
            thread.join()
        return self.slow.added_to(GPUS)


def test_exec_serves_links_replays_and_unrepairable_memory_from_one_round_a_minute():
    rounds = Rounds(Smi(FAULTY["one link"]))
    series = rounds.at(0)[2].series
    assert series["nvlink_up", (LINK_17,)] == series[health.UNREPAIRABLE] == 0
    assert series["nvlink_errors_total", (LINK_17, ("type", "replay"))] == 17
    assert series["nvlink_errors_total", (LINK_17, ("type", "crc"))] == 7
    assert series["pcie_replays_total", ()] == 9
    assert rounds.at(59)[2].series == series
    assert rounds.calls == ["nvlink -s", "nvlink -e", "-q"]
    rounds.at(60)
    assert len(rounds.calls) == 6


def test_no_old_value_is_served_and_none_for_a_gpu_that_is_down():
    rounds = Rounds(Smi(Case()))
    rounds.at(0)
    assert not rounds.slow.added_to([Gpu(uuid(0), bus_id(0), LOST)])[0].series
    rounds.now = 181
    assert not rounds.slow.added_to(GPUS)[0].series
    rounds.answer = lambda _: Outcome(-1, error="did not answer", timed_out=True)
    assert not rounds.at(200)[0].series
    assert rounds.calls[3:] == ["nvlink -s"]


def test_a_wrapper_that_refuses_the_reports_is_left_alone_after_three_tries():
    rounds = Rounds(lambda _: Outcome(1, stderr="sudo: a password is required"))
    for minute in range(10):
        rounds.at(60 * minute)
    assert rounds.calls == ["nvlink -s", "-q"] * 3


def test_the_reports_can_be_excluded():
    rounds = Rounds(Smi(Case()), Selection(exclude=("nvlink",)))
    rounds.at(0)
    assert rounds.calls == ["-q"]


def test_a_link_in_an_unknown_state_is_not_taken_for_down():
    text = f"GPU 0: H100 (UUID: GPU-{uuid(0)})\r\n\t Link 0: 25 GB/s\r\n\t Link 1: <training>\r\n"
    assert not reports.with_link_status(GPUS, text)[0].series
    assert len(reports.with_link_status(GPUS, text.replace("training", "inactive"))[0].series) == 2


def test_nvml_serves_a_corrupt_inforom_and_unrepairable_memory_without_asking_at_each_scrape(nvml):
    nvml.script("set 2 unrepairable 1", "error 3 nvmlDeviceValidateInforom 14", "error 4 nvmlDeviceValidateInforom 999")
    with serve("--collect.backend=nvml", env=nvml.env) as exporter:
        exporter.scrape_until(lambda metrics: metrics.one("last_collect_success") == 1)
        for _ in range(3):  # the call that fails is tried again so often
            exporter.scrape()
        nvml.take_calls()
        metrics = exporter.scrape()
    assert "nvmlDeviceValidateInforom" not in nvml.take_calls()
    assert metrics.by("uuid", "memory_unrepairable") == {uuid(index): int(index == 2) for index in range(8)}
    assert metrics.by("uuid", "inforom_checksum_validation") == {uuid(i): int(i != 3) for i in range(8) if i != 4}
    assert metrics.one("gpu_fault", fault="inforom_corrupt", uuid=uuid(3), pci_bus_id=bus_id(3)) == 1


def test_a_kept_nvml_value_is_read_again_when_due_and_dropped_if_that_fails(monkeypatch):
    answers, now = [1, 0], 0

    def read(_handle):
        if not answers:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_UNKNOWN)
        return [answers.pop(0)]

    monkeypatch.setattr(plan, "PROBES", [probes.Query(("slow",), read, every=60)])
    monkeypatch.setattr(plan, "FIELDS", ())
    monkeypatch.setattr(plan, "link_fields", lambda *_: ())
    monkeypatch.setattr(plan, "time", type("Clock", (), {"monotonic": staticmethod(lambda: now)}))
    queries, seen = plan.QueryPlan(None, 590, Options()), []
    for now in (0, 59, 60, 119, 120):  # noqa: B007
        seen.append(queries.read()[0].get("slow"))
    assert seen == [1, 1, 0, 0, None]


@pytest.mark.parametrize("capture", sorted(Path(DIRECTORY).glob("*.txt")) if DIRECTORY else [], ids=os.path.basename)
def test_a_real_healthy_gpu_has_every_field_and_shows_no_fault(capture):
    text = capture.read_text()
    listed = output.field_names(section(text, "capabilities :: help-query-gpu"))
    assert {*gpu_states._OPTIONAL, *gpu_states._FOR_SIGNS} <= listed.keys()
    for state in ("idle", "load"):
        gpus = [rows.gpu(row, "")[0] for row in output.table(section(text, f"{state} :: query-gpu (csv")).rows]
        gpus = reports.with_link_status(gpus, links := section(text, "capabilities :: nvlink -s"))
        (gpu,) = reports.with_report(gpus, report := section(text, f"{state} :: query (-q)"))
        assert health.faults([gpu]) == [[]]
        assert sum(up for (name, _), up in gpu.series.items() if name == "nvlink_up") == links.count("GB/s")
        assert (health.UNREPAIRABLE in gpu.series) == bool(re.search(r"Unrepairable Memory +: No", report))
        assert ("pcie_replays_total", ()) in gpu.series
