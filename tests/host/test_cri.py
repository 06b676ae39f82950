"""The CRI client, against grpcio's server. tests/repair/test_lab_containerd.py has it ask real containerd."""

import json
import os
import socket
import stat
import subprocess
import sys

import pytest
from google.protobuf import descriptor_pb2

from exporter.host import cri
from exporter.host.cri import status as status_module
from exporter.host.cri.wire import Message, encode, entries
from exporter.host.facts.cri import CriHandler
from exporter.host.root import Root, UnreadableError
from tests.host.cri_server import NVIDIA, PASSWORD, RefusalError, containerd, serving

SOCKET = "/run/containerd/containerd.sock"


def ask(root, methods, **options):
    with serving(root / SOCKET[1:], methods, **options):
        return cri.ask(Root(root), SOCKET)


def test_the_wire_format_is_protobufs():
    fields = {1: "é" * 200, 4: [{1: "a"}, {1: "b", 2: {3: 300}}]}
    theirs = descriptor_pb2.FileDescriptorProto.FromString(encode(fields))
    assert (theirs.name, theirs.message_type[1].field[0].number) == ("é" * 200, 300)
    ours = Message(theirs.SerializeToString())
    assert (ours.text(1), ours.messages(4)[1].message(2).number(3)) == ("é" * 200, 300)
    with pytest.raises(ValueError, match="cut short"):
        Message(encode(fields)[:-1])


@pytest.mark.parametrize("api", ["runtime.v1", "runtime.v1alpha2"])
def test_containerd_tells_its_handlers_and_no_password_is_kept(tmp_path, api):
    status = ask(tmp_path / ("long" * 30), containerd(cdi=True, padding=200_000), api=api)
    assert (status.state, status.runtime, status.version) == ("ready", "containerd", "1.7.24")
    assert status.handler("nvidia") == CriHandler("nvidia", "io.containerd.runc.v2", NVIDIA, True)
    assert (status.default_runtime, status.cdi_enabled) == ("runc", True)
    assert PASSWORD not in repr(status)


def test_crio_tells_more_with_each_release(tmp_path):
    answer = {1: {1: [{1: "RuntimeReady", 2: True}]}}
    methods = {"Version": lambda _: {2: "cri-o", 3: "1.33.0"}, "Status": lambda _: answer}
    assert ask(tmp_path, methods).handlers is None
    answer[3] = [{1: ""}, {1: "nvidia"}, {1: "crun"}]
    assert ask(tmp_path, methods).handlers == (CriHandler("crun"), CriHandler("nvidia"))
    config = {"crio": {"DefaultRuntime": "nvidia", "Runtimes": {"nvidia": {"RuntimePath": NVIDIA}}}}
    answer[2] = entries({"config": json.dumps(config)})
    status = ask(tmp_path, methods)
    assert (status.default_runtime, status.handler("nvidia").binary) == ("nvidia", NVIDIA)


def test_a_runtime_that_cannot_run_pods(tmp_path):
    def starting(_):
        raise RefusalError("server is not initialized yet")

    assert ask(tmp_path, {}).state == "no_cri"
    assert ask(tmp_path, containerd(ready=False)).state == "not_ready"
    assert ask(tmp_path, {"Version": starting}).state == "not_ready"


def test_a_dead_socket_counts_only_on_a_live_host(tmp_path, monkeypatch):
    assert cri.ask(Root(tmp_path), "/cri.sock") is None
    os.mknod(tmp_path / "cri.sock", stat.S_IFSOCK | 0o600)
    assert cri.ask(Root(tmp_path), "/cri.sock") is None
    monkeypatch.setattr(status_module, "is_live", lambda root: True)
    assert cri.ask(Root(tmp_path), "/cri.sock").state == "stopped"


def test_a_silent_runtime_is_left_at_the_deadline(tmp_path, monkeypatch):
    monkeypatch.setattr(status_module, "_DEADLINE_SECONDS", 0.05)
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("cri.sock")
        listener.listen()
        with pytest.raises(UnreadableError, match="did not answer in"):
            cri.ask(Root(tmp_path), "/cri.sock")


def test_a_huge_or_damaged_answer_is_refused_unquoted(tmp_path):
    damaged = containerd() | {"Status": lambda _: {2: entries({"config": PASSWORD})}}
    for methods in (containerd(padding=5 << 20), damaged):
        with pytest.raises(UnreadableError, match=r"^\S+ gave an answer that is not CRI's, or is too large$"):
            ask(tmp_path, methods)


def test_the_answer_is_kept_until_something_changes(tmp_path, monkeypatch):
    root = Root(tmp_path)
    monkeypatch.setattr(status_module, "_KEEP_SECONDS", 1e12)
    with serving(tmp_path / SOCKET[1:], containerd()) as calls:
        for signature in ("first start", "first start", "second start"):
            cri.ask(root, SOCKET, signature)
        assert calls.count("Status") == 2
        monkeypatch.setattr(status_module, "_KEEP_SECONDS", 1e-6)
        cri.ask(root, SOCKET, "second start")
        assert calls.count("Status") == 3


def test_no_library_is_loaded_until_there_is_a_socket():
    code = "import sys, exporter.host.gather, exporter.host.cri; print({'h2', 'grpc'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
