from pathlib import Path

import pytest

from exporter.config_file import ConfigError
from exporter.gpu import health
from exporter.gpu.demo import scenario
from exporter.gpu.demo.backend import DemoBackend
from exporter.gpu.readings import Options
from tests.gpu.standin import h100s
from tests.serving import serve

EXAMPLE = Path(__file__).parents[2] / "deploy/demo-faults.yaml"
CONFIG = "version: 1\ngpus: 2\nfaults:\n  - {kind: lost, gpu: 1, after: 30s, for: 1m}\n"


def load(tmp_path, content):
    path = tmp_path / "demo.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return scenario.load(path, ["cdi_stale"])


def read_at(script, seconds):
    return DemoBackend(script, Options(), clock=iter([0, seconds, seconds]).__next__).read(0)


def test_the_default_node_is_healthy_moves_and_says_that_it_is_simulated():
    with serve("--collect.backend=demo") as exporter:
        first, second = exporter.scrape(), exporter.scrape()
        assert "Simulated node" in exporter.get("/")
    assert first.values("gpu_up") == [1] * 8
    assert first.one("nvidia_gpu_exporter_simulated") == 1
    assert first.by("name", "gpu_info") == {"Simulated H100 80GB HBM3": 1}
    assert set(first.values("nvidia_host_check_failed")) == {0}
    assert all(a < b for a, b in zip(*(m.values("energy_joules_total") for m in (first, second)), strict=True))


def test_it_has_no_field_that_a_real_gpu_lacks():
    assert set(read_at(scenario.Scenario(), 5).gpus[0].fields) <= set(h100s(1)[0])


def test_a_fault_begins_and_ends_on_time(tmp_path):
    script = load(tmp_path, CONFIG)
    assert [read_at(script, seconds).success for seconds in (29, 30, 89, 90)] == [True, False, False, True]


@pytest.mark.parametrize("kind", sorted(set(scenario.GPU_FAULTS) - {"xid", "nvlink_errors", "pcie_replays"}))
def test_each_fault_shows_on_its_gpu_alone(kind):
    gpus = read_at(scenario.Scenario(faults=(scenario.Fault(kind, gpu=2),)), 1).gpus
    assert [index for index, faults in enumerate(health.faults(gpus)) if faults] == [2]


def test_the_example_file_shows_a_drifted_node():
    with serve("--collect.backend=demo", f"--demo-config={EXAMPLE}") as exporter:
        metrics, page = exporter.scrape(), exporter.get("/")
    assert metrics.one("nvidia_host_check_failed", check="cdi_stale") == 1
    assert metrics.one("xid_errors_total", xid="94") == 1
    assert "cdi_stale" in page and "slowed by heat" in page


@pytest.mark.parametrize(
    "saved",
    [
        CONFIG.encode("utf-8-sig"),
        CONFIG.replace("\n", "\r\n\r\n").encode("utf-16"),
        CONFIG.replace("gpus", "GPUs").replace("kind: lost", "Kind: LOST"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, CONFIG)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("version: 2", "reads version 1"),
        ("gpus: 0", "expected 1 to 128"),
        ("gpus: many", "gpus: expected a whole number"),
        ("gpu: 4", "unknown key 'gpu'"),
        ("gpus: 4\ngpus: 5", "line 2: 'gpus' appears twice"),
        ("faults: [{kind: lost, gpu: 8}]", "fault 1: gpu: expected an index from 0 to 7"),
        ("faults: [{kind: xid}]", "xid: expected a code"),
        ("faults: [{kind: host, check: nope}]", "expected one of cdi_stale"),
        ("faults: [{kind: lost, after: 30}]", "after: '30' is not a duration"),
        ("faults:\n\t- x", "line 2: not valid YAML"),
        ("[" * 5000, "not valid YAML"),
        ("# caf\xe9".encode("latin-1"), "line 1: not UTF-8"),
        ("#" * (2 << 20), "larger than 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(ConfigError, match=cause):
        load(tmp_path, content)
