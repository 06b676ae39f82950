"""`make test-gpu`, on the stand-ins and on NVIDIA's mock library. GPU_REPORTS names a directory of real reports."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.gpu import standin
from tests.gputest import standin as cuda_standin
from tests.host.node import healthy
from tests.lab.cache import PROJECT, unavailable
from tests.lab.tools import tool
from tools.qualify import __main__ as command
from tools.qualify import report, samples, steps, summary

GUID, CHASSIS = "0x4a1b2c3d4e5f6071", "1821325191234"
FULL_REPORT = f"""\
GPU {standin.bus_id(0)}
    GPU Fabric GUID : {GUID}
    Processes
        Type        : C
        Name        : /home/private-user/train
"""
REAL_REPORTS = sorted(Path(os.environ["GPU_REPORTS"]).glob("*.tar.gz")) if "GPU_REPORTS" in os.environ else []


def qualify(directory, *flags, libraries, **env):
    """Run the command on a healthy node's files, with the nvidia-smi in `directory`."""
    node = healthy(directory / "node")
    node.write("/etc/hostname", "private-host\n")
    env |= {"PATH": f"{directory}:{os.environ['PATH']}", "LD_LIBRARY_PATH": ":".join(map(str, libraries))}
    words = [f"--output={directory}/report.tar.gz", f"--host.root={node.path}", "--rounds=2", "--pause=0", *flags]
    argv = [sys.executable, "-m", "tools.qualify", *words]
    return subprocess.run(argv, env=os.environ | env, cwd=PROJECT, capture_output=True, text=True)


def all_text(path):
    with tarfile.open(path) as tar:
        return "".join(tar.extractfile(entry).read().decode() for entry in tar)


@pytest.fixture(scope="module")
def one_gpu(library, tmp_path_factory):
    """The ended command, its report, and every call that it made to NVML and to nvidia-smi."""
    directory = tmp_path_factory.mktemp("qualify")
    (gpu,) = standin.h100s(1)
    smi = standin.Smi(directory, [gpu | {"platform.gpu_fabric_guid": GUID, "platform.chassis_serial_number": CHASSIS}])
    smi.set(say={"-q": [FULL_REPORT, 0]})
    nvml = standin.Nvml(library, directory)
    ended = qualify(directory, libraries=[library.parent], STANDIN_GPUS="1", STANDIN_CALLS=nvml.env["STANDIN_CALLS"])
    return ended, directory / "report.tar.gz", set(nvml.take_calls()), smi.take_calls()


def test_a_healthy_gpu_passes_with_every_call_timed_and_nothing_changed(one_gpu):
    ended, path, nvml_calls, smi_calls = one_gpu
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert "1 x NVIDIA H100 80GB HBM3 (driver 590.48.01)" in ended.stdout
    document = report.read(path)
    both = [samples.Samples(**document["backends"][name]) for name in ("nvml", "exec")]
    assert samples.compare(*both).compared > 130
    timings = document["timings"][standin.bus_id(0)]
    assert {call for call in nvml_calls if "Device" in call and "FieldValues" not in call} <= timings["calls"].keys()
    assert timings["fields"]["power.draw.instant [W] (id 186)"]["codes"] == [0]
    assert (document["doctor"]["driver_not_loaded"], document["active_test"]) == ("pass", None)
    assert [call for call in nvml_calls if "DeviceSet" in call or "Reset" in call or "Clear" in call] == []
    assert all(
        call.startswith(("--query", "--help", "--version", "-q", "nvlink -s", "nvlink -e")) for call in smi_calls
    )


def test_the_report_names_nobody(one_gpu):
    text = all_text(one_gpu[1])
    secrets = (standin.uuid(0), "1650000000000", GUID[2:], CHASSIS, CHASSIS[:9], "private-host", "private-user")
    assert [secret for secret in secrets if secret in text] == []


def test_the_report_replays_without_a_gpu_and_opens_as_a_bundle(one_gpu, capsys):
    ended, path, *_ = one_gpu
    assert command.main(["--replay", str(path)]) == 0
    assert capsys.readouterr().out in ended.stdout
    doctor = subprocess.run([sys.executable, "-m", "exporter", "doctor", f"--bundle={path}"], capture_output=True)
    assert doctor.returncode == 0 and b"0 failed" in doctor.stdout


@pytest.mark.parametrize(
    ("old", "new", "heading"),
    [
        ('"temperature.gpu": [59, 59]', '"temperature.gpu": [60, 60]', "The backends differ"),
        ("5459682741 us", "5459682 us", "The recording does not replay"),
        ('"cdi_stale": "pass"', '"cdi_stale": "fail"', "Checks failed"),
        ('"errors": []', '"errors": ["Saving a bundle: no"]', "A step gave no result"),
        ('"problems": []', '"problems": ["GPU 1 is lost"]', "The nvml backend had problems"),
        ('"active_test": null', '"active_test": {"result": "unknown", "summary": ""}', "The active test did not pass"),
    ],
)
def test_what_fails_a_qualification(one_gpu, old, new, heading):
    stored = json.dumps(report.read(one_gpu[1]))
    text, passed = summary.render(json.loads(stored.replace(old, new, 1)))
    assert not passed and f"FAIL  {heading}" in text


@pytest.mark.parametrize(
    ("nvml", "smi", "agree"),
    [
        ([700, 700], [700, 700], True),
        ([700, 700], [701, 701], False),
        ([310, 480], [290, 350], True),
        ([100, 100], [101, 102], True),
        ([5.1, 5.2], [5100, 5200], False),
        ([0, 0], [0.3, 0.9], False),
        (["H100"], ["H200"], False),
    ],
)
def test_only_a_value_that_moves_gets_a_margin(nvml, smi, agree):
    assert samples.agree(nvml, smi) == samples.agree(smi, nvml) == agree


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda node: node.remove("/sys/bus/pci/devices"), "has no NVIDIA compute GPU"),
        (lambda node: node.gpus(driver=""), "the NVIDIA driver holds none"),
    ],
)
def test_without_a_gpu_it_says_so_and_fails(tmp_path, monkeypatch, capsys, change, words):
    asked = []
    monkeypatch.setattr(steps, "read_in_turns", lambda *_: asked.append(1) or (samples.Samples(), samples.Samples()))
    change(node := healthy(tmp_path / "node"))
    assert command.main([f"--host.root={node.path}", f"--output={tmp_path}/report"]) == 1
    assert words in capsys.readouterr().err and not (tmp_path / "report").exists()
    assert bool(asked) == ("compute GPU" in words), "asking a driver that is not loaded would load it"


@pytest.mark.parametrize(("flag", "words"), [("--output", "exists already"), ("--replay", "is not a .tar.gz file")])
def test_another_file_is_refused_and_left_alone(tmp_path, capsys, flag, words):
    (path := tmp_path / "notes").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        command.main([flag, str(path)])
    assert words in capsys.readouterr().err and path.read_text() == "mine"


@pytest.mark.skipif(not REAL_REPORTS, reason="GPU_REPORTS names no directory with reports of real GPUs")
def test_reports_of_real_gpus_still_replay():
    differences = {path.name: report.replay_differences(report.read(path)) for path in REAL_REPORTS}
    assert not any(differences.values()), differences


@pytest.mark.lab
def test_the_active_test_runs_on_request_and_a_crash_costs_only_its_own_step(library, tmp_path):
    standin.Smi(tmp_path, standin.h100s(1))
    nvml = standin.Nvml(library, tmp_path)
    nvml.script("crash 0 nvmlDeviceGetComputeRunningProcesses_v3 0")  # Only the timing asks for the processes.
    libraries = [library.parent, cuda_standin.build(tmp_path).parent]
    env = {"STANDIN_GPUS": "1", "STANDIN_CUDA": "gpus 1", "STANDIN_SCRIPT": nvml.env["STANDIN_SCRIPT"]}
    ended = qualify(tmp_path, "--active=0", libraries=libraries, **env)
    document = report.read(tmp_path / "report.tar.gz")
    assert document["active_test"]["result"] == "passed", ended.stdout
    assert ended.returncode == 1 and document["errors"][0].startswith("Timing NVML")
    assert standin.uuid(0) not in all_text(tmp_path / "report.tar.gz")


@pytest.mark.lab
@pytest.mark.slow
def test_on_nvidias_mock_library_with_debians_nvidia_smi(tmp_path):
    mock = Path(os.environ.get("REAL_NVIDIA", "/nonexistent"), "mock/libnvidia-ml.so")
    if not mock.exists():
        unavailable("set REAL_NVIDIA to a folder with NVIDIA's mock NVML (see docs/testing.md)")
    (tmp_path / "libnvidia-ml.so.1").symlink_to(mock)
    (tmp_path / "nvidia-smi").symlink_to(tool("nvidia-smi"))
    uuids = [f"GPU-{standin.uuid(index)}" for index in range(2)]
    config = {
        "version": "1.0",
        "system": {"driver_version": "535.261.03", "nvml_version": "12.535.261.03", "num_devices": 2},
        "device_defaults": {
            "name": "NVIDIA H100",
            "architecture": "hopper",
            "pci": {"device_id": 0x233010DE, "subsystem_id": 0x16C110DE},
            "power": {"current_draw_mw": 95_000, "enforced_limit_mw": 700_000},
        },
        "devices": [
            {
                "index": index,
                "uuid": uuid,
                "serial": f"165432100000{index}",
                "pci": {"bus_id": standin.bus_id(index)[4:]},
            }
            for index, uuid in enumerate(uuids)
        ],
    }
    (tmp_path / "mock.yaml").write_text(json.dumps(config))
    ended = qualify(tmp_path, libraries=[tmp_path], MOCK_NVML_CONFIG=str(tmp_path / "mock.yaml"))

    document = report.read(tmp_path / "report.tar.gz")
    comparison = samples.compare(*(samples.Samples(**document["backends"][name]) for name in ("nvml", "exec")))
    assert comparison.compared > 200 and len(document["timings"]) == 2
    # The mock leaves this at 0 for nvidia-smi, so it is a real case of backends that differ.
    assert list(comparison.differences) == ["enforced.power.limit [W]"]
    assert (ended.returncode, ended.stdout.count("FAIL")) == (1, 1), ended.stdout
    assert report.replay_differences(document) == []
    text = all_text(tmp_path / "report.tar.gz")
    assert uuids[0][4:] not in text and "1654321000000" not in text
