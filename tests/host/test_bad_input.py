"""A bad file costs only the checks that need it. Nothing leaves the root, is written to it, or is quoted from it."""

import errno
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from exporter.checks.report import evaluate
from exporter.host import history
from exporter.host.facts import History, Quarantine
from exporter.host.gather import Settings, gather
from exporter.host.root import Root, UnreadableError
from tests.host.node import GPUS, KERNEL, case

CONTAINERD = {"containerd_runtime_missing", "dev_char_links_missing"}
NEEDED_BY = {
    "/etc/containerd/config.toml": CONTAINERD,
    "/etc/cdi/nvidia.yaml": {"cdi_stale"},
    "/var/lib/dpkg/status": {"packages_broken", "toolkit_version_mismatch"},
    f"/usr/lib/modules/{KERNEL}/updates/dkms/nvidia.ko": {"next_boot_without_driver"},
    "/proc/sys/kernel/osrelease": {"driver_files_missing"},
    history.PATH: {"gpu_missing", "gpu_needs_replacement"},
}


def loop(node, path):
    node.link(path, path)


def fifo(node, path):
    os.mkfifo(node.at(path))


def directory(node, path):
    node.at(path).mkdir()


def oversized(node, path):
    node.write(path)
    os.truncate(node.at(path), 8 << 30)


def corrupt(node, path):
    node.write(path, b"\x00\xff\xfe[[= \x1b\n" * 20)


@pytest.mark.parametrize("damage", [loop, fifo, directory, oversized, corrupt])
@pytest.mark.parametrize("path", NEEDED_BY)
def test_a_bad_file_makes_its_checks_unknown(node, path, damage):
    node.history()
    node.remove(path)
    damage(node, path)
    noise = node.noise()
    if (path, damage) == ("/etc/cdi/nvidia.yaml", corrupt):  # no runtime can parse it either
        assert noise == {"cdi_stale": "fail"}
        return
    assert set(noise.values()) == {"unknown"}
    assert NEEDED_BY[path] <= set(noise)
    assert len(noise) <= 4
    report = node.report()
    assert all(Path(path).name in report[name].summary for name in noise)


def test_a_restart_cannot_be_judged_on_a_config_that_does_not_parse(node):
    node.write("/etc/containerd/config.toml", "[")
    assert node.report()["containerd_restart_pending"].status == "unknown"


@pytest.mark.parametrize("suffix", ["xz", "zst", "gz"])
def test_a_truncated_compressed_module(node, suffix):
    node.module(place=f"updates/dkms/nvidia.ko.{suffix}")
    os.truncate(node.at(f"/usr/lib/modules/{KERNEL}/updates/dkms/nvidia.ko.{suffix}"), 40)
    assert node.noise() == {"next_boot_without_driver": "unknown"}


def test_a_directory_that_is_no_host_is_not_healthy(tmp_path, bare):
    bare.remove("/sys")
    assert bare.report()["driver_not_loaded"].status == "unknown"


@pytest.mark.parametrize("target", ["{outside}", "../../../../../../../../../..{outside}", "../../../outside"])
def test_no_link_leaves_the_root(node, tmp_path, target):
    outside = tmp_path / "outside"
    outside.write_text(case("cdi/stale-driver.yaml"))
    node.link("/etc/cdi/nvidia.yaml", target.format(outside=outside))
    assert node.report()["cdi_stale"].status == "skip"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["..", ".", "", "up", "top", "etc", "lib", "var", "run"]), max_size=8))
def test_any_path_resolves_inside_the_root(bare, parts):
    bare.link("/up", "../..")
    bare.link("/etc/top", "/")
    located = Root(bare.path).locate("/".join(parts))
    assert located.resolve() == located
    assert located.is_relative_to(bare.path)


def test_the_drivers_own_files_are_refused(bare):
    bare.write("/proc/driver/nvidia/params")
    bare.link("/etc/x", "/proc/driver/nvidia/params")
    with pytest.raises(UnreadableError, match="can hang"):
        Root(bare.path).text("/etc/x")


def test_nothing_is_written(node):
    def snapshot():
        return {path: (path.lstat().st_mtime_ns, path.lstat().st_ctime_ns) for path in node.path.rglob("*")}

    before = snapshot()
    node.report()
    assert snapshot() == before


@pytest.mark.parametrize(
    "text",
    [
        'password = "hunter2',
        "[auth.hunter2]\n[auth.hunter2]",
        'version = "hunter2"',
        'imports = "hunter2"',
        case("containerd/runtime-wiped.toml") + '[plugins."io.containerd.grpc.v1.cri".auth]\npassword = "hunter2"',
    ],
    ids=range(5),
)
def test_secrets_are_never_quoted(node, text):
    node.containerd(text)
    assert node.noise()
    assert "hunter2" not in repr(node.report())


def test_names_from_the_host_stay_text(node):
    node.package("a\x1b[2Jb", "1", "install ok unpacked")
    node.remove("/etc/cdi")
    node.write("/etc/cdi/a; reboot\x07.yaml", case("cdi/stale-driver.yaml"))
    report = node.report()
    assert "a\\x1b[2Jb" in report["packages_broken"].summary
    assert report["cdi_stale"].fix == "nvidia-ctk cdi generate '--output=/etc/cdi/a; reboot\\x07.yaml'"


def test_files_as_windows_saves_them(node):
    for path in ("/etc/containerd/config.toml", "/var/lib/dpkg/status", "/usr/lib/os-release"):
        before = node.facts()
        node.write(path, "\ufeff" + node.at(path).read_text().replace("\n", "\r\n"), age=7200)
        assert node.facts() == before


@pytest.mark.parametrize("name", ["rpmdb.sqlite", "Packages.db", "Packages"])
@pytest.mark.parametrize("content", [b"", b"RpmP" + bytes(60), b"\xff" * 9000], ids=range(3))
def test_a_damaged_rpm_database(node, name, content):
    node.remove("/var/lib/dpkg")
    node.write(f"/var/lib/rpm/{name}", content)
    assert "is damaged" in node.report()["toolkit_version_mismatch"].summary
    assert node.noise() == {"toolkit_version_mismatch": "unknown", "packages_broken": "unknown"}


def test_an_interrupted_dpkg(node):
    node.write("/var/lib/dpkg/updates/0000")
    assert node.report()["packages_broken"].summary == "dpkg was interrupted"


def test_history_round_trip_and_version(node):
    written = History(GPUS, (Quarantine(GPUS[0], "three resets did not hold", "1650000000001"),))
    node.write(history.PATH, history.serialise(written))
    assert node.facts().history == written
    node.write(history.PATH, '{"version": 2}')
    assert "upgrade" in node.facts().history.reason


@pytest.mark.parametrize("calls", [("open",), ("open", "scandir")])
def test_the_checks_recover_as_soon_as_file_descriptors_are_back(node, monkeypatch, calls):
    def none_left(*_arguments, **_options):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    def statuses(root):
        return {verdict.name: verdict.status for verdict in evaluate(gather(root, Settings(node.path), None)).verdicts}

    root = Root(node.path)
    with monkeypatch.context() as shortage:
        for call in calls:
            shortage.setattr(os, call, none_left)
        during = statuses(root)
    assert "unknown" in during.values() and "fail" not in during.values()
    assert statuses(root) == statuses(Root(node.path))
