"""Docker's checks: its files as dockerd reads them, its own answer, and that looking never starts it."""

import json
import os
import time
import zoneinfo
from datetime import datetime
from pathlib import Path

import pytest

from exporter import process
from exporter.checks.report import evaluate
from exporter.commands import doctor
from exporter.host import cri, docker, docker_api, gather
from exporter.host.root import Root
from tests.host import docker_server, engines
from tests.host.docker_server import PASSWORD, info
from tests.host.engines import HOOK, NVIDIA, RUNTIME, daemon_json
from tests.host.node import TOOLKIT_PACKAGES, case

BROKEN, DOWN, PENDING = "docker_config_broken", "docker_down", "docker_restart_pending"
PROXY = f"http://builds:{PASSWORD}@proxy.example:3128"
DROP_IN = "/etc/systemd/system/docker.service.d/site.conf"


@pytest.fixture
def node(node):
    engines.docker(node)
    return node


@pytest.fixture
def live(node, monkeypatch):
    node.write("/var/log/dpkg.log")  # or the hook's ctime, which is now, would count
    monkeypatch.setattr(cri, "is_live", lambda root: True)


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "null",
        {"dns": ["172.17.0.1"], "runtimes": None},
        NVIDIA | {"default-runtime": "nvidia"},
        {"default-runtime": "io.containerd.kata.v2"},
        {"runtimes": {"kata": {"runtimeType": "io.containerd.kata.v2"}}, "default-runtime": "kata"},
        {"runtimes": {"runsc": {"path": "/usr/bin/gone"}}},
        "\ufeff" + json.dumps(NVIDIA, indent=2).replace("\n", "\r\n"),
        json.dumps(NVIDIA).encode("utf-16"),
    ],
)
def test_a_config_that_dockerd_takes_is_silent(node, settings):
    daemon_json(node, settings)
    assert node.noise() == {}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (f'{{\n"proxies": {{"http-proxy": "{PROXY}"}},\n}}', "is not valid JSON (line"),
        ("{}\n{}", "is not valid JSON (line 2)"),
        (f'["{PROXY}"]', "does not hold a JSON object"),
        ("[" * 100_000, "is not valid JSON"),
        ({"hosts": [f"tcp://{PASSWORD}"]}, "sets hosts, which docker.service also gives as a flag"),
        ({"runtime": NVIDIA["runtimes"]}, 'a setting "runtime"'),
        ({"runtimes": []}, "that are not objects"),
        ({"runtimes": {"runc": {"path": RUNTIME}}}, "keeps for itself"),
        ({"default-runtime": "nvidia", "proxies": {"http-proxy": PROXY}}, "its default runtime is nvidia"),
        ({"runtimes": {"nvidia": {"path": "/opt/gone"}}}, "runs /opt/gone, which is not there"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_config_is_named_and_never_quoted(node, capsys, settings, cause):
    daemon_json(node, settings)
    assert node.noise() == {BROKEN: "fail"}
    assert cause in node.report()[BROKEN].summary
    doctor.main(["--json", f"--host.root={node.path}"])
    assert PASSWORD not in capsys.readouterr().out + repr(node.facts())


@pytest.mark.parametrize(("text", "cause"), [("", "is empty"), ("\ufeff{}", "byte order mark"), ("{}{}", "usable")])
def test_docker_20_reads_its_config_differently(node, text, cause):
    engines.docker(node, text, version="20.10.24")
    assert cause in node.report()[BROKEN].summary


def test_a_config_that_cannot_be_read_costs_only_dockers_checks(node):
    daemon_json(node, " " * (1 << 20))
    assert node.noise().items() >= {(BROKEN, "unknown"), (PENDING, "unknown")}
    assert node.report()["cdi_stale"].status == "pass"


def test_flags_count_wherever_the_unit_takes_them_from(node):
    daemon_json(node, {"default-runtime": "nvidia"})
    node.write("/etc/default/docker", f'DOCKER_OPTS="--add-runtime nvidia={RUNTIME} --http-proxy={PROXY}"\n')
    assert node.noise() == {}
    daemon_json(node, NVIDIA)
    assert "sets runtimes, which docker.service also gives" in node.report()[BROKEN].summary
    assert PASSWORD not in repr(node.facts())

    node.write(
        DROP_IN, "[Service]\nEnvironment=FILE=/etc/d.json\nExecStart=\nExecStart=dockerd --config-file ${FILE}\n"
    )
    node.write("/etc/d.json", "{")
    assert "/etc/d.json is not valid JSON" in node.report()[BROKEN].summary


def test_a_runtime_in_a_file_that_docker_does_not_read_is_a_warning(node):
    snap = "/var/snap/docker/current/config/daemon.json"
    node.stop("docker.service")
    node.remove("/usr/bin/dockerd")
    node.start("snap.docker.dockerd.service")
    daemon_json(node, NVIDIA)
    assert node.noise() == {BROKEN: "warn"}
    assert f"this Docker reads {snap}" in node.report()[BROKEN].summary
    node.write(snap, json.dumps(NVIDIA))
    assert node.noise() == {}


def container_on_nvidia(node, policy="always"):
    settings = {"Runtime": "nvidia", "RestartPolicy": {"Name": policy}}
    node.write(f"/var/lib/docker/containers/{'a' * 64}/hostconfig.json", json.dumps(settings))


def only_the_base(node):
    node.remove(HOOK)
    node.package("nvidia-container-toolkit", None)


@pytest.mark.parametrize(
    ("change", "need"),
    [
        (container_on_nvidia, "1 container with a restart policy"),
        (lambda node: container_on_nvidia(node, "no"), "usable"),
        (lambda node: (node.start("kubelet.service"), node.start("cri-docker.service")), "the pods that it runs"),
        (lambda node: node.write(engines.TOOLKIT_CONFIG, '[nvidia-container-runtime]\nmode = "cdi"\n'), "mode is cdi"),
        (only_the_base, "only the base is installed"),
        (lambda node: (only_the_base(node), daemon_json(node, {"features": {"cdi": True}})), "usable"),
    ],
)
def test_the_runtime_is_asked_for_only_where_something_needs_it(node, change, need):
    change(node)
    assert need in node.report()[BROKEN].summary


def log_line(verb, ago, zone):
    moment = datetime.fromtimestamp(time.time() - ago, zone)
    return f"{moment:%Y-%m-%d %H:%M:%S} {verb} nvidia-container-toolkit:amd64 <none> 1.17.8-1\n"


@pytest.mark.parametrize("zone", ["Etc/GMT+8", "Etc/GMT-9"])
@pytest.mark.parametrize(
    ("events", "status"),
    [
        ([("install", 600)], "fail"),
        ([("install", 600), ("upgrade", 60)], "fail"),
        ([("install", 7200), ("upgrade", 60)], "pass"),
        ([("remove", 600), ("install", 60)], "pass"),
        ([], "pass"),
    ],
)
def test_only_a_first_installation_after_the_start_needs_a_restart(node, zone, events, status):
    files = [Path(directory, zone) for directory in zoneinfo.TZPATH if Path(directory, zone).exists()]
    if not files:
        pytest.skip("this machine has no time zones")
    node.write("/etc/localtime", files[0].read_bytes())
    node.age(HOOK, 60)
    node.write("/var/log/dpkg.log", "".join(log_line(*event, zoneinfo.ZoneInfo(zone)) for event in events))
    assert node.report()[PENDING].status == status


def test_dnfs_log_tells_the_same(node):
    moment = time.strftime("%Y-%m-%dT%H:%M:%S+0000", time.gmtime(time.time() - 60))
    for verb, status in {"Installed": "fail", "Upgrade": "pass"}.items():
        node.write("/var/log/dnf.rpm.log", f"{moment} SUBDEBUG {verb}: nvidia-container-toolkit-1.17.8-1.x86_64\n")
        assert node.report()[PENDING].status == status


def test_without_a_log_the_toolkits_directory_shows_an_upgrade(node):
    node.age(HOOK, 60)
    node.write(engines.TOOLKIT_CONFIG)
    node.age(os.path.dirname(engines.TOOLKIT_CONFIG), 7200)  # noqa: PTH120 (a node's paths are text)
    assert node.noise() == {}


def test_a_daemon_without_any_toolkit_must_restart_but_not_one_whose_files_were_deleted(node):
    node.remove(HOOK, RUNTIME, "/usr/bin/nvidia-ctk")
    assert node.noise() == {"toolkit_missing": "fail"}
    for name in TOOLKIT_PACKAGES:
        node.package(name, None)
    assert node.noise() == {"toolkit_missing": "fail", PENDING: "fail"}


LISTENING = "Num RefCount Protocol Flags Type St Inode Path\n0: 02 00 00010000 0001 01 7 /run/docker.sock\n"


@pytest.mark.parametrize(
    "reason",
    [
        lambda node: node.write("/proc/1/net/unix", LISTENING),
        lambda node: node.remove("/etc/systemd/system/multi-user.target.wants/docker.service"),
        lambda node: node.start("snap.docker.dockerd.service"),
        lambda node: node.write("/run/user/1000/docker.sock"),
        lambda node: (node.containerd(case("containerd/v2-ok.toml")), engines.service(node, "kubelet.service", "")),
    ],
    ids=["on demand", "disabled", "snap", "rootless", "containerd runs the pods"],
)
def test_a_stopped_docker_that_nothing_needs_is_silent(node, reason):
    node.stop("docker.service")
    node.write("/usr/bin/kubelet")
    reason(node)
    assert node.report()[DOWN].status == "skip"


def test_the_daemons_answer_outranks_the_files(node):
    daemon_json(node, NVIDIA, age=60)
    assert node.noise() == {PENDING: "fail"}
    with docker_server.serving(node, lambda: info("nvidia-container-runtime", HttpProxy=PROXY)) as server:
        assert node.noise() == {}
        assert PASSWORD not in repr(node.facts())
        for settings, answer, difference in [
            (NVIDIA, info(), "has no runtime nvidia"),
            (NVIDIA, info("/opt/old"), "runs /opt/old"),
            (NVIDIA | {"default-runtime": "nvidia"}, info("nvidia-container-runtime"), "has runc as its default"),
            ({"features": {"cdi": True}}, info(), "has it off"),
            ({}, info(RUNTIME), "no longer defines"),
        ]:
            daemon_json(node, settings)
            server.answer = lambda answer=answer: answer
            assert difference in node.report()[PENDING].summary


@pytest.mark.parametrize(
    "answer",
    [lambda: time.sleep(1), lambda: PROXY.encode(), lambda: [PROXY], lambda: b" " * (5 << 20)],
    ids=["silent", "not JSON", "not Docker", "huge"],
)
def test_a_bad_answer_is_unknown_and_never_quoted(node, live, monkeypatch, answer):
    monkeypatch.setattr(docker_api, "DEADLINE_SECONDS", 0.2)
    with docker_server.serving(node, answer):
        facts = node.facts()
    assert {verdict.name for verdict in evaluate(facts).verdicts if verdict.status == "unknown"} == {DOWN, PENDING}
    assert PASSWORD not in repr(facts)


def test_a_stopped_daemon_is_never_connected_to(node):
    node.stop("docker.service")
    with docker_server.serving(node, info) as server:
        assert node.facts().engines.docker.daemon is None
        assert server.connections == []


def test_a_single_look_asks_systemd_whether_the_daemon_is_stopping(node, monkeypatch):
    monkeypatch.setattr(Root, "is_ours", True)
    monkeypatch.setattr(process, "run", lambda argv, seconds: process.Outcome(3, "deactivating\n"))
    with docker_server.serving(node, info) as server:
        assert docker.read(Root(node.path), {}, ask=True).daemon.reason == "docker.service is stopping"
        assert server.connections == []


@pytest.mark.parametrize("answers_first", [False, True])
def test_a_daemon_that_shuts_down_is_not_connected_to_again(node, live, monkeypatch, answers_first):
    monkeypatch.setattr(docker_api, "_KEEP_SECONDS", 0)
    root = Root(node.path)

    def passes():
        return [gather.gather(root, gather.Settings(node.path), None).engines.docker.daemon for _ in range(3)]

    with docker_server.serving(node, info) as server:
        assert passes()[-1].version == "26.1.5+dfsg1"
        if answers_first:
            server.headers = b"Connection: close\r\n"
        else:
            server.hang_up()
        passes()
        assert len(server.connections) == 1

        node.start("docker.service", ago=1)
        assert passes()[-1].version
        assert len(server.connections) == 2


def test_a_container_that_needs_a_cdi_spec_is_found_under_a_moved_data_root(node):
    node.remove("/etc/cdi")
    daemon_json(node, {"data-root": "/data/docker"})
    settings = {"RestartPolicy": {"Name": "always"}, "DeviceRequests": [{"DeviceIDs": ["nvidia.com/gpu=all"]}]}
    node.write("/data/docker/containers/0123456789ab/hostconfig.json", json.dumps(settings))
    assert "which Docker's container 0123456789ab needs" in node.report()["cdi_stale"].summary
