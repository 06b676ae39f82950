"""`nvidia-gpu-remediator test`, with real child processes on the stand-ins."""

import json
import os
import shutil
import subprocess
import sys
import time

import psutil
import pytest

from remediator.commands import test as command
from remediator.execute import gpu_test
from remediator.gputest import children, run, stages
from tests.gputest.standin import address
from tests.host.node import healthy
from tests.lab import tools
from tests.repair import faults
from tests.repair.terminal import apply


@pytest.fixture
def type_in(monkeypatch, capsys):
    """Return a function that runs the command on a node, and returns its exit status and its output."""

    def typed(node, *words):
        monkeypatch.setattr(gpu_test, "host", lambda machine, settings: node.host)
        return command.main(["--duration=0", *words]), capsys.readouterr()

    return typed


def results(report):
    return [each.result for each in report.gpus]


def no_child_is_left():
    return not [each for each in psutil.Process().children() if "remediator.gputest.child" in each.cmdline()]


def test_a_healthy_node_passes_with_progress_and_a_table(gpus, type_in):
    status, printed = type_in(gpus(2))
    assert status == 0
    lines = printed.out.splitlines()
    assert lines[0].split() == "GPU PCI MODEL TESTED MEMORY FP32 FP64 TENSOR HOST PEER RESULT".split()  # noqa: SIM905
    assert [(line.split()[1], line.split()[-1]) for line in lines[2:4]] == [(address(i), "passed") for i in (0, 1)]
    assert "-" not in lines[2].split()
    assert lines[-1] == "OK       2 GPUs passed."
    assert "[2/7] memory, 2 GPUs" in printed.err
    assert "[7/7] peer copies, 2 paths" in printed.err
    assert no_child_is_left()


@pytest.mark.lab
def test_each_fault_is_found_on_its_own_gpu(gpus, type_in):
    node = gpus(6, "0 stuck_bit 400000", "1 wrong:tensor 0", "2 peer_flips:4 1", "3 peer_drops:4 1", "5 slow 50")
    status, printed = type_in(node, "--json")
    document = json.loads(printed.out)
    assert (status, document["version"], document["result"]) == (1, 1, "fault")
    assert [gpu["result"] for gpu in document["gpus"]] == ["fault", "fault", "passed", "passed", "fault", "passed"]
    stages = [[finding["stage"] for finding in gpu["findings"]] for gpu in document["gpus"]]
    assert stages == [["memory"], ["tensor"], [], [], ["peer"], ["memory", "fp32", "fp64", "tensor", "host", "peer"]]
    assert "67% of its siblings' median" in document["gpus"][5]["findings"][0]["message"]
    assert document["gpus"][0]["serial"] == "1650000000000"


@pytest.fixture
def hangs(monkeypatch, tmp_path):
    """Let the time-out pass for a child as soon as the stand-in says that it hangs, and for no other."""
    monkeypatch.setenv("STANDIN_HANGS", str(tmp_path))
    monkeypatch.setattr(children, "_TICK", 0.02)
    answer = children.Child.answer

    def hurried(child):
        if (tmp_path / str(child._process.pid)).exists():
            child._heard -= stages.TIMEOUT_SECONDS
        return answer(child)

    monkeypatch.setattr(children.Child, "answer", hurried)
    return tmp_path


def test_a_hang_and_a_crash_cost_only_their_own_gpus(gpus, hangs):
    report = gpus(4, "0 hang:fill 1", "1 signal:fill 11", "2 signal:fill 9").test()
    assert results(report) == ["fault", "fault", "unknown", "passed"]
    assert report.gpus[0].findings[0].message == "Memory: it made no progress for 120 s."
    assert no_child_is_left()


@pytest.mark.lab
def test_a_peer_copy_that_hangs_is_a_fault_if_another_passes(gpus, hangs):
    report = gpus(3, "0 peer_hangs:1 1", "0 peer_hangs:2 1", "2 peer_hangs:0 1").test()
    assert results(report) == ["unknown"] * 3  # the second hang ends the stage
    assert "3 paths of this GPU went untested" in report.gpus[1].findings[-1].message
    assert results(gpus(2, "0 peer_hangs:1 1").test()) == ["fault", "fault"]
    assert no_child_is_left()


def test_a_child_that_never_finishes_is_stopped_though_it_makes_progress(gpus):
    gpus(1)
    child = children.Child([], "", 120)
    child.order("fp32", [address(0)], 3600)
    child._deadline -= 2 * 3600
    assert children.answers({"": child}, lambda: None)[""].kind == "suspect"
    children.close([child])
    assert no_child_is_left()


def test_a_hung_child_ends_with_its_parent(gpus, hangs):
    gpus(1, "0 hang:fill 1")
    child = children.Child([], "", 120)
    child.order("memory", [address(0)], 0)
    while not (hangs / str(child._process.pid)).exists():
        assert child._process.poll() is None
        time.sleep(0.01)
    child.end()  # all that the parent's death does is to close this pipe
    assert child._process.wait(60) == 0
    children.close([child])


@pytest.mark.lab
def test_what_every_gpu_shares_is_not_a_fault(gpus, type_in):
    status, printed = type_in(gpus(2, "* stuck_bit 400000"))
    assert status == 3
    assert "the test itself may be at fault" in printed.out


def test_busy_and_mig_gpus_are_not_touched(gpus, type_in):
    node = gpus(3, "0 signal:fill 11", "1 signal:fill 11")
    node.smi.gpus[1]["mig.mode.current"] = "Enabled"
    node.smi.set(processes=[f"{node.smi.gpus[0]['uuid']}, 4242, train\x1b[2J, 500 MiB"])
    status, printed = type_in(node)
    assert status == 0
    assert "it is busy with train\\x1b[2J (pid 4242)" in printed.out
    assert "it is in MIG mode" in printed.out
    assert printed.out.endswith("1 GPU passed, and 2 were skipped.\n")
    assert type_in(node, "--gpu", f"0,{address(1).upper()}")[0] == 3


def test_only_new_ecc_errors_and_xids_count(gpus):
    node = gpus(2, "* fail:cuInit 802")  # so that it ends soon
    for index in (0, 1):
        node.xid(index, 48)

    def watch(doing, seconds):
        if doing == "reading the error counters":
            node.smi.gpus[0]["ecc.errors.uncorrected.aggregate.total"] = "45"  # from 44
            node.smi.gpus[0]["ecc.errors.uncorrected.volatile.total"] = "0"  # as without persistence mode
            node.smi.set()
            node.xid(1, 48)

    report = node.test(watch=watch)
    found = [[finding.stage for finding in gpu.findings if finding.level == "fault"] for gpu in report.gpus]
    assert found == [["ecc"], ["xid"]]


def test_libcuda_alone_is_enough_and_what_was_not_watched_is_said(gpus, monkeypatch):
    node = gpus(1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    node.log.unlink()
    node.smi.path.write_text("#!/bin/sh\nexit 127\n")
    report = node.test()
    assert results(report) == ["passed"]
    assert [note.split()[0] for note in report.notes] == ["nvidia-smi", "Xids"]


def test_nothing_is_tested_if_nvidia_smi_cannot_say_what_is_busy(gpus, type_in):
    node = gpus(1)
    node.smi.set(say={"--query-compute-apps": ["Failed to initialize NVML: Driver/library version mismatch", 18]})
    status, printed = type_in(node)
    assert status == 3
    assert "No GPU was tested, since nvidia-smi exited with 18" in printed.out


def test_a_lost_gpu_is_a_fault(gpus):
    node = gpus(2)
    node.smi.set(lost=[1])
    assert node.test().addresses("fault") == [address(1)]
    assert node.test(only=["0"]).result == "unknown"


def test_a_gpu_is_named_as_lspci_or_nvidia_smi_prints_it(gpus):
    assert gpus(3).test(only=["1a:00.0", "00000000:1C:00.0"]).addresses("passed") == [address(0), address(2)]


def test_a_defect_of_ours_does_not_exit_as_a_fault_does(gpus, type_in, monkeypatch):
    monkeypatch.setattr(run.witnesses, "gpus", lambda smi: 1 / 0)
    assert type_in(gpus(1))[0] == 3


def test_one_gpu_starts_cuda_before_the_others_and_all_are_loaded_together():
    assert run._turns("start", ["a", "b", "c"]) == [["a"], ["b", "c"]]
    assert run._turns("tensor", ["a", "b", "c"]) == [["a", "b", "c"]]


def test_a_child_sees_only_its_gpu_and_no_mps_server(monkeypatch):
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")
    child = children.Child(["GPU-1"], "", 120)
    child.order("start", [], 0)  # with no GPU named, it answers without loading libcuda
    children.answers({"": child}, lambda: None)
    environment = psutil.Process(child._process.pid).environ()
    children.close([child])
    assert (environment["CUDA_VISIBLE_DEVICES"], environment["CUDA_MPS_PIPE_DIRECTORY"]) == ("GPU-1", "/nonexistent")


def test_an_interrupt_leaves_no_child(gpus):
    def watch(doing, seconds):
        if "starting" in doing:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gpus(1).test(watch=watch)
    assert no_child_is_left()


@pytest.mark.parametrize(
    "word", ["--gpu=9", "--gpu=,", "--duration=25h", "--duration=5", "--timeout=0", "--host.root=/usr"]
)
def test_wrong_usage(gpus, type_in, word):
    with pytest.raises(SystemExit, match="2"):
        type_in(gpus(1), word)


@pytest.mark.lab
def test_the_installed_command_takes_as_long_as_asked_and_times_out_by_the_real_clock(gpus):
    node = gpus(2, "1 hang:tensor 1")
    words = ["test", "--json", "--duration=5s", "--timeout=5s", f"--host.kmsg={node.log}"]
    environment = os.environ | {"PATH": f"{node.smi.path.parent}:{os.environ['PATH']}"}
    done = subprocess.run([sys.executable, "-m", "remediator", *words], env=environment, capture_output=True)
    document = json.loads(done.stdout)
    assert (done.returncode, [gpu["result"] for gpu in document["gpus"]]) == (1, ["passed", "fault"])
    assert document["seconds"] > 5 * 0.65 + 5


@pytest.mark.lab
def test_the_driver_is_taken_from_another_root(gpus, libcuda, tmp_path, monkeypatch):
    """This is how an agent's pod finds the host's library, and the host that of the GPU Operator."""
    node = gpus(1)
    monkeypatch.delenv("LD_LIBRARY_PATH")
    (tmp_path / "root/usr/lib").mkdir(parents=True)
    (tmp_path / "root/usr/lib/libcuda.so.1").write_bytes(libcuda.read_bytes())
    node.host = run.Host(node.host.smi, node.host.log, str(tmp_path / "root"))
    assert results(node.test()) == ["passed"]


@pytest.mark.lab
def test_a_repair_fails_on_what_the_kernels_find(gpus, tmp_path, monkeypatch, capsys):
    flawed = gpus(2, "1 wrong:fp32 0")
    monkeypatch.setattr(gpu_test, "host", lambda machine, settings: flawed.host)
    node = healthy(tmp_path / "node")
    faults.xid(node, 119)
    assert apply(node, "--yes", "--reboot", "--gpu-test-duration=0") == 1
    assert f"{address(1)} (serial 1650000000001): FP32 arithmetic: wrong sums in 1 of" in capsys.readouterr().out


@pytest.mark.lab
def test_debians_real_libcuda_has_every_function_and_finds_no_gpu(tmp_path):
    """It is entered as a driver root that holds nothing else, so it can reach no device and start no program."""
    (library,) = tools.unpack("bookworm", "libcuda1").glob("usr/lib/*/nvidia/current/libcuda.so.*.*")
    (tmp_path / "usr/lib").mkdir(parents=True)
    shutil.copy(library, tmp_path / "usr/lib/libcuda.so.1")
    child = children.Child([], str(tmp_path), 60)
    child.order("list", [], 0)
    outcome = children.answers({"": child}, lambda: None)[""]
    children.close([child])
    assert outcome.kind == "unknown"
    assert outcome.detail.startswith("cuInit returned CUDA_ERROR_")
