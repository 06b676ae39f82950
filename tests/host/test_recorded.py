"""The readers against recordings of real containerd and NVIDIA's real toolkit."""

import json

import pytest

from exporter.host import containerd_config, cri, versions
from exporter.host.cri.wire import entries
from exporter.host.facts.cri import CriHandler
from exporter.host.root import Root
from tests.host import cri_server, recorded
from tests.host.node import case
from tests.host.test_real_programs import CONFIGS

SOCKET = "/run/containerd/containerd.sock"


@pytest.mark.parametrize("release", recorded.RELEASES)
def test_a_real_status_is_understood(tmp_path, release):
    recording = recorded.load(release)
    answer = {1: {1: [{1: "RuntimeReady", 2: True}]}, 2: entries({"config": json.dumps(recording["config"])})}
    methods = {"Version": lambda _: {2: "containerd", 3: recording["version"]}, "Status": lambda _: answer}
    with cri_server.serving(tmp_path / SOCKET[1:], methods):
        status = cri.ask(Root(tmp_path), SOCKET)
    assert status.version.startswith(release)
    assert status.handler("nvidia") == CriHandler("nvidia", "io.containerd.runc.v2", cri_server.NVIDIA)
    assert (status.default_runtime, status.cdi_enabled) == ("runc", release != "1.7")


@pytest.mark.parametrize("release", recorded.RELEASES)
def test_the_files_predict_what_containerd_does(node, release):
    recording = recorded.load(release)
    for config, theirs in zip(CONFIGS, recording["outcomes"], strict=True):
        node.remove("/etc/containerd")
        for path, text in recorded.files(config).items():
            node.write(path, text)
        ours = containerd_config.effective(Root(node.path), recorded.CONFIG, versions.numbers(recording["version"])[:3])
        if "are then dropped" in ours.refused:
            assert "runc(runc,cgroupfs)" in theirs, config
        elif ours.refused:
            assert theirs == "exits", config
        elif ours.dead_cri or not ours.cri_enabled:
            assert theirs in ("exits", "no_cri"), config
        else:
            assert recorded.describe(ours.default_runtime, ours.cdi_enabled, ours.handlers) == theirs, config


def test_the_toolkits_own_configuration_of_debian_13_is_a_failure_and_is_never_advised(node):
    node.containerd(case("containerd/debian-13/config.toml"))
    assert "nvidia-ctk" not in node.report()["containerd_runtime_missing"].fix
    node.write("/etc/containerd/conf.d/99-nvidia.toml", case("containerd/debian-13/99-nvidia.toml"), age=7200)
    assert "CRI plugin cannot start" in node.report()["containerd_runtime_missing"].summary
