import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from exporter import duration
from exporter.gpu.collector import Snapshot
from exporter.gpu.fields import UNITS
from exporter.gpu.readings import Gpu, Process, Reading
from exporter.gpu.smi import cells, output, rows
from exporter.metrics import names, text
from exporter.metrics.gpu import GpuMetrics
from tests.gpu.test_exec import case
from tests.serving import Metrics

HOSTILE = st.text(st.one_of(st.sampled_from('"\\\n\r,{}=%# n'), st.characters(codec="utf-8")), max_size=20)
CELL = st.text(st.characters(exclude_characters=",\n"), max_size=12).map(str.strip)
UUIDS = st.lists(st.uuids().map(lambda value: f"GPU-{value}"), min_size=1, max_size=5, unique=True)


@pytest.mark.parametrize(
    ("header", "cell", "expected"),
    [
        ("power.draw [W]", "77.71 W", 77.71),
        ("power.draw [W]", "77.71", 77.71),
        ("clocks.current.sm [MHz]", "1980 MHz", 1.98e9),
        ("memory.used [MiB]", "3 MiB", 3 << 20),
        ("fan.speed [%]", "50 %", 0.5),
        ("window [ms]", "250 ms", 0.25),
        ("flow [l/min]", "2.5 l/min", 2.5),
        ("temperature.gpu.tlimit", "-4", -4),
        ("clocks_event_reasons.active", "0x00000000000001FF", 511),
        ("pstate", "P8", 8),
        ("display_active", "ENABLED", 1),
        ("compute_mode", "Exclusive_Process", 3),
        ("gpu_recovery_action", "Drain P2P", 3),
        ("gpu_recovery_action", "Bus Reset", 6),
        ("gpu_recovery_action", "9", 9),
        ("fabric.state", "Not Supported", 0),
        ("fabric.status", "Insufficient Resources", 23),
        ("fabric.status", "Some new failure", 999),
        ("fabric.status", "N/A", None),
        ("fabric.health.route_unhealthy", "True", 1),
        ("name", "NVIDIA H200", None),
        ("serial", "1652000000001", None),
        ("driver_version", "590.48.01", None),
        ("addressing_mode", "None", None),
        ("temperature.gpu", "[Unknown Error]", None),
        ("power.draw [W]", "[Requested functionality has been deprecated]", None),
    ],
)
def test_cell_values(header, cell, expected):
    assert cells.value(header, cell) == expected


@pytest.mark.parametrize("cell", ["Error 999", "5 GiB", "nan", "1e999", "1 2", "\u0663"])
def test_no_number_is_dug_out_of_text(cell):
    with pytest.raises(cells.UnreadableError):
        cells.value("memory.used [MiB]", cell)


def test_an_unknown_word_is_skipped_and_is_no_fault():
    assert rows.values({"gpu_recovery_action": "Call 911", "pstate": "P0"}) == ({"pstate": 0}, [])


def test_the_cuda_version_of_driver_610():
    assert output.cuda_version(case("version-610.txt")) == "13.3"


@given(st.sampled_from(sorted(UNITS)), st.integers(0, 10**12))
def test_a_number_with_its_unit_is_scaled(unit, amount):
    assert cells.value(f"field [{unit}]", f"{amount} {unit}") == amount * UNITS[unit][1]


@given(UUIDS, st.data())
def test_good_rows_survive_any_noise(uuids, data):
    good = [{"uuid": uuid, "a": data.draw(CELL), "b [W]": data.draw(CELL)} for uuid in uuids]
    good = [row for row in good if "uuid" not in row.values()]
    lines = ["uuid, a, b [W]"]
    for row in good:
        noise = data.draw(st.lists(st.text(st.characters(exclude_characters="[")).filter(lambda t: "uuid" not in t)))
        lines += [*noise, *[", ".join(row.values())] * data.draw(st.integers(1, 2))]
    assert output.table(data.draw(st.sampled_from(["\n", "\r\n"])).join(lines)).rows == good


@given(st.dictionaries(CELL, CELL), st.sampled_from(["GPU-1", "[GPU is lost]"]))
def test_any_row_becomes_a_gpu_that_renders(row, uuid):
    gpu, _ = rows.gpu(row | {"uuid": uuid}, "")
    metrics = Metrics(GpuMetrics().render(Snapshot(Reading("exec", [gpu]))).decode())
    assert metrics.values("gpu_up") == [0 if gpu.problem else 1]


@given(st.text(min_size=1).map(str.strip), st.integers(0, 10**6))
@example("train\nmore", 5)
@example("a, 1 MiB\nb", 5)
def test_a_process_keeps_its_name(name, mib):
    found = output.processes(f"gpu_uuid, pid, process_name, used_gpu_memory [MiB]\nGPU-1, 7, {name}, {mib} MiB")
    assert found == {"1": [Process(7, name, mib << 20)]}


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("pci.baseClass", "pci_base_class"),
        ("vgpu_driver_capability.heterogenous_multivGPU", "vgpu_driver_capability_heterogenous_multiv_gpu"),
        ("clocks.max.sm [MHz]", "clocks_max_sm_clock_hz"),
        ("ramp [W/s]", "ramp_watts_per_second"),
        ("flow [l / min]", "flow_l_min"),
    ],
)
def test_metric_names(header, name):
    assert names.from_header(header) == name


@given(st.text())
def test_every_header_gives_a_legal_name(header):
    assert re.fullmatch(r"[a-z0-9_]*", names.from_header(header))


def test_names_that_collide_are_dropped():
    assert names.for_fields(["a.b", "aB", "gpu.info", "c"]) == {"c": "c"}


@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 99), st.integers(0, 999))
def test_a_duration_is_the_sum_of_its_parts(hours, minutes, seconds, millis):
    expected = hours * 3600 + minutes * 60 + seconds + millis / 1000
    assert duration.parse(f"{hours}h{minutes}m{seconds}s{millis}ms") == pytest.approx(expected)
    assert duration.parse(f"{seconds}.{millis:03}s") == pytest.approx(seconds + millis / 1000)


@given(st.text("0123456789.+- hmsunµe", max_size=10))
def test_a_duration_is_read_as_go_reads_it_or_refused(spelled):
    in_go = re.fullmatch(r"\+?(0|((\d+\.?\d*|\.\d+)(h|m|s|ms|us|µs|ns))+)", spelled.strip())
    try:
        assert duration.parse(spelled) >= 0 and in_go
    except ValueError as error:
        assert not in_go or "year" in str(error)


@given(HOSTILE, HOSTILE, st.floats(allow_nan=False))
def test_a_family_is_read_back(label, help_text, value):
    rendered = text.render([text.Family("some_metric", help_text, [({"label": label}, value)])])
    assert Metrics(rendered.decode()).all("some_metric") == [({"label": label}, value)]


@given(st.lists(st.tuples(HOSTILE, HOSTILE, st.floats(allow_nan=False)), min_size=1, max_size=3))
def test_readings_are_read_back_while_their_layout_changes(readings):
    renderer = GpuMetrics(compute_apps=True)
    for uuid, name, value in readings:
        series = {("mig_info", (("profile", name),)): 1}
        gpu = Gpu(uuid, name, "", {"name": name}, {"load [%]": value}, series, [Process(1, name, 5)])
        metrics = Metrics(renderer.render(Snapshot(Reading("nvml", [gpu]))).decode())
        assert metrics.all("load_ratio") == [({"uuid": uuid}, value)]
        assert metrics.all("gpu_info") == [({"uuid": uuid, "name": name}, 1)]
        assert metrics.all("mig_info") == [({"uuid": uuid, "profile": name}, 1)]
        assert metrics.by("process_name", "compute_app_used_memory_bytes") == {name: 5}


def test_undecodable_text_is_still_utf_8():
    assert text.render([text.Family("m", "h", [({"l": "\udcff"}, 1)])]).decode().endswith('m{l="?"} 1\n')
