"""What a bundle holds for people, and what it does about a program that hangs."""

import json
from dataclasses import replace

import pytest

from exporter.bundle import collect
from exporter.commands import xid
from exporter.host.gather import Settings
from tests.bundle.conftest import run, save, unpacked
from tests.host.node import GPUS
from tests.repair import faults


@pytest.fixture
def collected(node):
    """Collect as on the node itself. Its programs are shell scripts, which are run from under its root."""
    node.at("/tmp").mkdir()

    def run_with(programs, **options):
        for name, script in programs.items():
            node.write(f"/usr/bin/{name}", script)
        enter = ("sh", "-c", 'ROOT=$0; program=$1; shift; . "$ROOT$program"', str(node.path))
        settings = Settings(node.path)
        return collect.everything(replace(settings, enter_host=enter), node.facts(), **options)

    return run_with


def test_the_files_are_plain_and_xid_reads_the_log(node, tmp_path):
    faults.xid(node, 79)
    node.write(f"/sys/devices/pci0000:00/{GPUS[0]}/current_link_width", "8\n")
    node.write("/sys/class/infiniband/mlx5_0/fw_ver", "28.39.1002\n")
    node.write("/sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n")
    node.write("/sys/class/dmi/id/bios_version", "2.4\n")
    node.write("/var/log/dpkg.log", "old\n" * 100_000 + "newest\n")
    files = unpacked(save(node))
    assert files[f"files/sys/bus/pci/devices/{GPUS[0]}/current_link_width"] == "8\n"
    assert files["files/sys/class/infiniband/mlx5_0/fw_ver"] == "28.39.1002\n"
    assert files["files/sys/class/infiniband/mlx5_0/ports/1/state"] == "4: ACTIVE\n"
    assert files["files/sys/class/dmi/id/bios_version"] == "2.4\n"
    assert files["files/var/log/dpkg.log"].endswith("old\nnewest\n")
    assert len(files["files/var/log/dpkg.log"]) <= 256 * 1024
    (tmp_path / "kernel.log").write_text(files["kernel.log"])
    assert [event["code"] for event in json.loads(run(xid, tmp_path / "kernel.log", "--json")[1])["events"]] == [79]


def test_a_copied_trees_programs_are_never_run(node):
    node.write("/usr/bin/nvidia-smi", f"#!/bin/sh\ntouch {node.path}/ran\n")
    node.write("/usr/bin/nvidia-bug-report.sh", f"#!/bin/sh\ntouch {node.path}/ran\n")
    for program in node.at("/usr/bin").iterdir():
        program.chmod(0o755)
    missing = json.loads(unpacked(save(node, "--bug-report"))["manifest.json"])["missing"]
    assert not node.at("/ran").exists()
    assert "only on the node itself" in missing[0]


def test_a_storm_keeps_the_start_and_the_end_of_the_log(node, collected, monkeypatch):
    monkeypatch.setattr(collect, "_LOG_START", 100)
    monkeypatch.setattr(collect, "_LOG_END", 100)
    node.log("first", *["storm"] * 100, "last")
    log = collected({}).texts["kernel.log"]
    assert messages(log)[0] == "first"
    assert messages(log)[-1] == "last"
    assert f"({103 - len(log.splitlines())} lines are left out here.)" in log


def messages(log):
    return [line.partition("] ")[2] for line in log.splitlines()]


def test_a_hung_gpu_costs_only_its_own_output(collected, monkeypatch):
    monkeypatch.setattr(collect, "COMMAND_SECONDS", 1)
    found = collected({"nvidia-smi": '[ "$1" != -q ] || exec sleep 60; echo "$*"; exit 15', "lspci": "echo tree"})
    assert found.missing == ["commands/nvidia-smi-q.txt: the command did not answer in 1 s"]
    assert found.texts["commands/nvidia-smi-nvlink.txt"] == "nvlink -s\n(The exit status was 15.)\n"
    assert found.texts["commands/lspci-tree.txt"] == "tree\n"
    assert "kernel.log" in found.texts


def test_nvidia_smi_is_not_run_where_it_would_load_the_module(node, collected):
    faults.not_loaded(node)
    assert not [name for name in collected({"nvidia-smi": "echo loaded"}).texts if "nvidia-smi" in name]


def test_a_bug_report_that_hangs_is_kept_as_far_as_it_got(node, collected, monkeypatch):
    monkeypatch.setattr(collect, "BUG_REPORT_SECONDS", 1)
    script = 'for part in one token=abc; do echo $part | gzip >>"$ROOT$2.gz"; done; exec sleep 60'
    assert "nvidia-bug-report.log" not in collected({"nvidia-bug-report.sh": script}).texts
    found = collected({}, bug_report=True)
    assert found.texts["nvidia-bug-report.log"] == "one\ntoken=[hidden]\n"
    assert found.missing == ["nvidia-bug-report.log: the script did not end in 1 s"]
    assert list(node.at("/tmp").iterdir()) == []
