"""Real nvidia-smi output in, the metrics that nvidia_gpu_exporter makes of it out. GPU_CAPTURES names the directory."""

import os
import re
from pathlib import Path

import pytest

from tests.gpu.standin import Smi
from tests.serving import Metrics, serve

DIRECTORY = os.environ.get("GPU_CAPTURES")
EXPECTED = sorted(Path(DIRECTORY).glob("*.metrics")) if DIRECTORY else []
DUG_OUT_OF_TEXT = {"nvidia_smi_name", "nvidia_smi_serial"}
OURS_ALONE = {"nvidia_smi_gpu_up", "nvidia_smi_fabric_status", "nvidia_smi_inforom_checksum_validation"}
OF_THE_MOMENT = {"nvidia_smi_last_collect_duration_seconds", "nvidia_smi_last_collect_success_timestamp_seconds"}

pytestmark = pytest.mark.skipif(
    not DIRECTORY, reason="GPU_CAPTURES is not set, so no capture of a real GPU is replayed"
)


def section(capture, title):
    return re.search(rf"^# {re.escape(title)}.*?^#{{80}}\n(.*?)^#{{80}}", capture, re.S | re.M)[1].strip()


def rows(csv):
    headers, *lines = ([cell.strip() for cell in line.split(",")] for line in csv.splitlines())
    return [dict(zip(headers, cells, strict=True)) for cells in lines]


def test_the_directory_holds_captures():
    assert EXPECTED


@pytest.mark.parametrize("expected", EXPECTED, ids=lambda path: path.stem)
def test_every_sample_matches(expected, tmp_path):
    name, _, state = expected.stem.rpartition("__")
    capture = expected.with_name(f"{name}.txt").read_text()
    columns = ("gpu_uuid", "pid", "process_name", "used_gpu_memory [MiB]")
    smi = Smi(tmp_path, rows(section(capture, f"{state} :: query-gpu (csv")))
    smi.set(
        processes=[
            ", ".join(map(row.get, columns)) for row in rows(section(capture, f"{state} :: query-compute-apps"))
        ],
        say={
            "--help-query-gpu": [section(capture, "capabilities :: help-query-gpu"), 0],
            "--version": [section(capture, "capabilities :: version"), 0],
        },
    )

    with serve(smi.flag, "--collect.compute-apps") as exporter:
        served = exporter.scrape().samples

    wanted = {
        key: value for key, value in Metrics(expected.read_text()).samples.items() if key[0] not in DUG_OUT_OF_TEXT
    }
    comparable = {
        key for key in served if key[0].startswith("nvidia_smi_") and key[0] not in OURS_ALONE | OF_THE_MOMENT
    }
    assert {key: served[key] for key in comparable} == wanted
