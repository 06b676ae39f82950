"""The commands as they are typed, on fixture nodes. Those that change a host run in test_lab_*.py."""

import json
import sys

import pytest

from remediator.__main__ import main
from remediator.commands import options
from tests.repair import faults, simulated

SOURCE = "version: 1\nsources:\n- {name: site, systems: [ubuntu-24.04], module: open, packages: [site-driver]%s}\n"


@pytest.fixture
def run(node, monkeypatch, capsys):
    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["nvidia-gpu-remediator", *words, "--host.root", str(node.path)])
        try:
            assert main() == status
        except SystemExit as exit:
            assert exit.code == status
        printed = capsys.readouterr()
        return printed.out + printed.err

    return run


def test_plan_in_words(node, run):
    assert run("plan") == "Nothing to do.\n"
    faults.wiped_handler(node)
    assert run("plan") == (
        "FAIL     containerd_runtime_missing: containerd has no nvidia handler\n"
        "         - read /etc/containerd/config.toml\n"
        "\n"
        "  1. Set a timer that rolls the change back unless it is confirmed\n"
        "       writes /var/lib/nvidia-gpu-remediator/undo.sh\n"
        "  2. Add the nvidia handler to /etc/containerd/config.toml\n"
        "  3. Restart containerd.service, and check that its CRI plugin comes up\n"
        "       $ systemctl restart --no-block containerd.service\n"
        "\n"
        "3 steps. The container runtime restarts. Running containers stay up.\n"
    )
    assert not node.at("/var/lib/nvidia-gpu-remediator").exists()


def test_plan_as_json(node, run):
    faults.upgraded_driver(node)
    document = json.loads(run("plan", "driver_version_mismatch", "--json", "CDI-stale"))
    assert (document["version"], document["refused"], document["disruption"]) == (1, None, "drain")
    refused = json.loads(run("plan", "--json", "cdi_stale", status=1))
    assert (refused["steps"], "driver_version_mismatch fails" in refused["refused"]) == ([], True)


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["plan", "cdi_stael"], 2, "did you mean cdi_stale?"),
        (["plan", "--min-branch", "new"], 2, "not a driver branch"),
        (["plan", "--sources", "/nonexistent"], 2, "cannot read /nonexistent"),
        (["install", "--json"], 2, "--json needs --dry-run"),
        (["install", "--dry-run"], 0, "Nothing to do."),
        (["repair"], 2, "There is no command 'repair'"),
        (["apply", "--yes"], 1, "--host.root is for looking"),
        (["install", "--yes"], 1, "--host.root is for looking"),
        (["ack"], 1, "--host.root is for looking"),
        (["history"], 0, "no repair"),
        (["history", "7"], 1, "no repair 7"),
        (["verify"], 0, "checks passed"),
    ],
)
def test_usage(run, words, status, said):
    assert said in run(*words, status=status)


def test_verify_does_not_take_unknown_for_healthy(node, run):
    node.write(faults.CONFIG, "not TOML")
    assert "Not verified." in run("verify", status=1)


def test_verify_counts_a_hardware_check_only_if_it_is_named(node, run):
    node.write("/sys/devices/system/edac/mc/mc0/ue_count", "many\n")
    node.write("/proc/sys/kernel/tainted", "128\n")
    assert "NOTE     kernel_oops" in run("verify")
    for check in ("kernel_oops", "memory_errors"):
        assert "Not verified." in run("verify", check, status=1)


def test_history(node, run):
    faults.stale_cdi(node)
    engine = simulated.engine(node)
    engine.machine.set(fails={"nvidia-ctk": [1, "no driver\x1b[2J"]})
    simulated.repair(engine)
    assert run("history").splitlines()[1].split()[2:] == ["failed", "0/1", "cdi", "cdi_stale"]
    assert "exited with 1.\n         no driver\\x1b[2J" in run("history", "1")
    assert json.loads(run("history", "--json"))["repairs"][0]["steps"][0]["state"] == "failed"


def test_a_sources_file_as_windows_saves_it(node, run, tmp_path):
    faults.no_driver(node)
    (tmp_path / "sources.yaml").write_bytes((SOURCE % "").replace("\n", "\r\n").encode("utf-16"))
    assert "site-driver <version>" in run("install", "--dry-run", "--sources", str(tmp_path / "sources.yaml"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("sources: []", "version: expected 1"),
        ("version: 1\nsources: [{name: a}]", "source 1: systems is missing"),
        (SOURCE.replace("site-driver", "--purge") % "", "packages: expected a package's name"),
        (SOURCE.replace("site-driver", "libc6-") % "", "packages: expected a package's name"),
        (SOURCE.replace("site,", "../x,") % "", "name: expected lower-case"),
        (SOURCE % ", min_branch: 580, max_branch: 570", "not above max_branch"),
        (SOURCE % ", repository: {url: 'http://a.example', key: 'http://a.example/k'}", "needs key_sha256"),
        ("version: 1\nmirrors: {'https://a.example': 'https://me:secret@b.example'}", "with no password"),
    ],
)
def test_a_bad_sources_file(run, tmp_path, text, said):
    (tmp_path / "sources.yaml").write_text(text)
    assert said in run("plan", "--sources", str(tmp_path / "sources.yaml"), status=2)


def test_the_flags_that_judge_a_repair_outlast_its_reboot():
    argv = ["gpu_missing", "-y", "--reboot", "--expect.gpus", "8", "--sources=x", "--host.xid-actions=/etc/x.yaml"]
    assert options.after_reboot(argv) == ["--host.xid-actions=/etc/x.yaml", "--expect.gpus=8"]
