"""doctor, the monitor and the metrics."""

import json
import threading
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from exporter import monitor
from exporter.checks.catalogue import CHECKS, SUBJECTS
from exporter.commands.doctor import main
from exporter.host import packages
from exporter.host.gather import Settings, gather
from exporter.host.root import Root
from exporter.metrics.host import families, kernel_families
from exporter.metrics.text import render
from tests.host.node import DRIVER, KERNEL, LIB


def scrape(found):
    parsed = text_string_to_metric_families(render(found).decode())
    return {(sample.name, *sample.labels.values()): sample.value for family in parsed for sample in family.samples}


def eventually(probe):
    deadline = time.monotonic() + 20
    while not probe():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_doctor_says_what_why_and_how(node, capsys):
    assert main(["--host.root", str(node.path)]) == 0
    assert "0 failed, 0 unknown" in capsys.readouterr().out
    node.remove(f"{LIB}/libcuda.so.{DRIVER}", "/etc/cdi")
    node.write("/etc/containerd/config.toml", "[")
    assert main(["--host.root", str(node.path)]) == 1
    screen = capsys.readouterr().out
    assert (
        "FAIL     driver_files_missing: missing: libcuda.so.1\n"
        f"         - libcuda.so.1 points to {LIB}/libcuda.so.{DRIVER}, which is not there\n"
        "         Fix: nvidia-gpu-remediator apply driver_files_missing\n"
        "         Or by hand:\n"
        "           apt-get update\n"
        "           apt-get install --no-install-recommends --reinstall "
    ) in screen
    assert f" libnvidia-compute-550-server={DRIVER}-0ubuntu1\n" in screen
    assert screen.count("/etc/containerd/config.toml is not valid TOML") == 1
    assert "\nDriver          1 failed, " in screen
    assert len(screen.splitlines()) <= 24 + len(SUBJECTS)


def test_a_healthy_node_fits_one_screen_even_if_every_subject_applies(node, capsys):
    node.nvswitches()
    main(["--host.root", str(node.path)])
    lines = capsys.readouterr().out.splitlines()
    left_out = [subject for subject in SUBJECTS if not any(line.startswith(f"{subject:<16}") for line in lines)]
    assert "Driver" not in left_out
    assert len(lines) + len(left_out) <= 24
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize("sees_gpus", [False, True])
def test_doctor_in_a_container_that_was_given_no_gpu(bare, capsys, sees_gpus):
    bare.write("/run/systemd/container", "lxc\n")
    if sees_gpus:
        bare.gpus()
    assert main(["--host.root", str(bare.path)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line[:16].strip() for line in lines if " owner " in line] == ["driver owner"]
    assert lines[-1] == f"0 failed, 0 unknown, 0 passed, {len(CHECKS)} do not apply."


def test_all_lists_every_check_under_its_subject(node, capsys):
    main(["--host.root", str(node.path), "--all"])
    blocks = [block.splitlines() for block in capsys.readouterr().out.split("\n\n")]
    listed = {title: [line.split()[1].rstrip(":") for line in lines] for title, *lines in blocks if title in SUBJECTS}
    assert listed == {subject: [check.name for check in checks] for subject, checks in SUBJECTS.items()}


def test_doctor_json(node, capsys):
    assert main(["--json", f"--host.root={node.path}", "--expect.gpus=3", "--expect.driver="]) == 1
    document = json.loads(capsys.readouterr().out)
    assert document["version"] == 1
    assert [check["name"] for check in document["checks"]] == [check.name for check in CHECKS]
    (failure,) = (check for check in document["checks"] if check["status"] == "fail")
    assert (failure["name"], failure["summary"], bool(failure["fix"])) == ("gpu_missing", "2 of 3 GPUs work", True)


@pytest.mark.parametrize(
    "flag",
    [
        "--host.root=/no/such",
        "--host.root=",
        "--expect.gpus=-1",
        "--expect.driver=latest",
        "--host.xid-actions=/no/such",
    ],
)
def test_doctor_refuses_wrong_usage(flag, capsys):
    with pytest.raises(SystemExit) as stop:
        main([flag])
    assert stop.value.code == 2
    assert f"argument {flag.split('=')[0]}" in capsys.readouterr().err


def test_the_log_flags(node, tmp_path):
    log, actions = tmp_path / "log", tmp_path / "actions.yaml"
    log.write_text("12,1,1000,-;NVRM: Xid (PCI:0000:3b:00): 119, written by a user\n")
    actions.write_text("version: 1\nxid: {119: ignore}\n")
    flags = [f"--host.root={node.path}", f"--host.kmsg={log}"]
    assert main(flags) == 0
    assert main([*flags, "--host.kmsg-drill"]) == 1
    assert main([*flags, "--host.kmsg-drill", f"--host.xid-actions={actions}"]) == 0


def test_a_tree_without_a_log_never_shows_this_machines(node):
    node.remove("/dev/kmsg")
    assert (node.facts().kernel_log, node.noise()) == (None, {})


def test_a_log_that_cannot_be_read_is_not_health(node, capsys):
    main([f"--host.root={node.path}", "--host.kmsg=/no/such", "--json"])
    unknown = {check["name"] for check in json.loads(capsys.readouterr().out)["checks"] if check["status"] == "unknown"}
    of_the_host = {"memory_errors", "machine_check", "kernel_lockup", "kernel_oops"}
    assert unknown == {"gpu_needs_inspection", "gpu_needs_reset", "gpu_needs_reboot", *of_the_host}


def test_metrics(node):
    node.install_kernel("6.8.0-52-generic")
    node.write("/var/lib/dpkg/status", "?")
    series = scrape(families(node.report()))

    def check(name):
        return [series.get((f"nvidia_host_check_{metric}", name)) for metric in ("failed", "unknown")]

    assert check("next_boot_without_driver") == [1, 0]
    assert check("driver_not_loaded") == [0, 0]
    assert check("packages_broken") == [None, 1]
    assert check("fabric_manager_down") == [None, None]
    assert series["nvidia_host_gpus",] == 2
    assert series["nvidia_host_gpu_info", "00000000:3B:00.0", "nvidia", "L4", "27b8", "nvidia"] == 1
    assert {key[1:] for key in series if key[0] == "nvidia_host_component_info"} == {
        ("module_loaded", DRIVER),
        ("module_on_disk", DRIVER),
        ("libraries", DRIVER),
        ("kernel", KERNEL),
        ("next_kernel", "6.8.0-52-generic"),
    }


def test_a_big_file_is_parsed_only_when_it_changes(node, monkeypatch):
    calls = []
    stanzas = packages._stanzas
    monkeypatch.setattr(packages, "_stanzas", lambda root, path: calls.append(path) or stanzas(root, path))
    root, settings = Root(node.path), Settings(node.path)
    assert gather(root, settings, None) == gather(root, settings, None)
    assert len(calls) == 1
    node.package("dkms", "3.0.11-1")
    assert gather(root, settings, None).packages.installed[-1].name == "dkms"


@pytest.fixture
def watching(node):
    watcher = monitor.Monitor(Settings(node.path), interval=0.01, stale_after=1)
    watcher.start()
    eventually(lambda: watcher.report()["gpu_needs_reboot"].status == "pass")
    yield watcher
    watcher.stop()


def test_the_monitor_follows_the_node(node, watching):
    first = watching.report()
    time.sleep(0.1)
    assert watching.report() is first
    with node.at("/dev/kmsg").open("a") as log:
        log.write("4,2,2000,-;NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n")
    eventually(lambda: watching.report()["gpu_needs_reboot"].status == "fail")
    series = scrape(kernel_families(watching.report(), watching.kernel_log()))
    assert series["nvidia_host_xid_errors_total", "00000000:3B:00.0", "", "79"] == 1


def test_xid_series_have_their_uuid_before_the_first_xid_and_the_driver_is_asked_once(node, watching):
    information = "/proc/driver/nvidia/gpus/0000:3b:00.0/information"
    uuid = "00000001-aaaa-4bbb-8ccc-000000000001"
    node.write("/staged", f"Model: \t\t NVIDIA L4\nGPU UUID: \t GPU-{uuid}\nDevice Minor: \t 0\n")
    node.link(information, "/staged")
    eventually(lambda: watching.kernel_log().uuids)
    node.write("/staged", "GPU UUID: \t GPU-????????-????-????-????-????????????\n")
    time.sleep(0.1)
    series = scrape(kernel_families(watching.report(), watching.kernel_log()))
    assert series["nvidia_host_xid_errors_total", "00000000:3B:00.0", uuid, "79"] == 0


def test_a_hung_pass_turns_the_report_unknown(watching, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(monitor, "gather", lambda *arguments: release.wait() and gather(*arguments))
    eventually(lambda: watching.report().facts is None)
    series = scrape(families(watching.report()))
    assert series == {("nvidia_host_check_unknown", check.name): 1 for check in CHECKS}
    release.set()
    eventually(lambda: watching.report()["driver_not_loaded"].status == "pass")
