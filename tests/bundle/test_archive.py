"""An archive that is damaged, too large, or leads out of its directory is refused, and nothing is ever unpacked."""

import gzip
import io
import json
import os
import random
import stat
import subprocess
import tarfile

import pytest

from exporter.bundle import archive
from exporter.commands import bundle, doctor
from remediator.commands import plan
from tests.bundle.conftest import run, save, unpacked


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    from tests.host.node import healthy

    texts = unpacked(save(healthy(tmp_path_factory.mktemp("archive") / "node")))
    return {f"gpu-bundle/{name}": text.encode() for name, text in texts.items()}


def tar(members, *entries, kind=tarfile.GNU_FORMAT):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=kind) as file:
        for name, data in members.items():
            file.addfile(entry(name, size=len(data)), io.BytesIO(data))
        for each in entries:
            file.addfile(each)
    return packed.getvalue()


def entry(name, **fields):
    made = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(made, field, value)
    return made


def refusal(tmp_path, data):
    (tmp_path / "x.tar.gz").write_bytes(data)
    with pytest.raises(archive.BundleError) as refused:
        archive.read(tmp_path / "x.tar.gz", ["facts.json"])
    assert os.listdir(tmp_path) == ["x.tar.gz"]  # noqa: PTH208
    return str(refused.value)


@pytest.mark.parametrize(
    ("intruder", "reason"),
    [
        (entry("../outside"), "lies outside"),
        (entry("/etc/outside"), "lies outside"),
        (entry("gpu-bundle/../outside"), "lies outside"),
        (entry(f"gpu-bundle/{'long/' * 30}{'../' * 32}outside"), "lies outside"),
        (entry("gpu-bundle/../up", type=tarfile.DIRTYPE), "lies outside"),
        (entry("gpu-bundle/link", type=tarfile.SYMTYPE, linkname="/etc/passwd"), "is a link"),
        (entry("gpu-bundle/link", type=tarfile.LNKTYPE, linkname="../outside"), "is a link"),
        (entry("gpu-bundle/device", type=tarfile.CHRTYPE), "no plain file"),
        (entry("gpu-bundle/pipe", type=tarfile.FIFOTYPE), "no plain file"),
        (entry("gpu-bundle/facts.json"), "twice"),
        (entry("gpu-bundle/stranger"), "changed, added or removed"),
    ],
)
def test_an_entry_that_does_not_belong(tmp_path, members, intruder, reason):
    assert reason in refusal(tmp_path, gzip.compress(tar(members, intruder), 1))


@pytest.mark.parametrize("words", ["-z gpu-bundle", "-z .", "-z --format=posix ./gpu-bundle", "gpu-bundle"])
def test_a_bundle_that_was_unpacked_and_packed_again(node, tmp_path, words):
    node.write(f"/etc/modprobe.d/{'long' * 30}.conf", "blacklist nouveau\n")
    path, again, desk = save(node), tmp_path / "again", tmp_path / "desk"
    desk.mkdir()
    subprocess.run(["tar", "-xf", path], cwd=desk, check=True)
    for name in ("._gpu-bundle", ".DS_Store", "gpu-bundle/._facts.json", "gpu-bundle/files/.DS_Store"):
        (desk / name).write_bytes(b"\0\5\26\7 as macOS adds it")
    subprocess.run(["tar", "-cf", again, *words.split()], cwd=desk, check=True)
    assert archive.read(again, ["facts.json"]) == archive.read(path, ["facts.json"])


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        ({"path": "../outside"}, "lies outside"),
        ({"path": "./../._outside"}, "lies outside"),
        ({"size": "512"}, "damaged"),
        ({"GNU.sparse.name": "../outside"}, "damaged"),
        ({"comment": "x" * 20_000}, "no plain file"),
    ],
)
def test_an_extended_header_hides_nothing(tmp_path, members, headers, reason):
    intruder = entry("gpu-bundle/._facts.json", pax_headers=headers)
    assert reason in refusal(tmp_path, tar(members, intruder, kind=tarfile.PAX_FORMAT))


def test_two_names_for_one_entry_or_a_broken_extended_header(tmp_path, members):
    def header(data):
        return entry("x", type=tarfile.XHDTYPE, size=len(data)).tobuf() + data.ljust(512, b"\0")

    for start in (header(b"13 path=../a\n") + header(b"11 mtime=1\n"), header(b"0 path=a\n"), header(b"path")):
        assert "damaged" in refusal(tmp_path, start + tar(members))


def test_a_changed_or_missing_file(tmp_path, members):
    changed = members | {"gpu-bundle/kernel.log": b"all is well\n"}
    assert "'kernel.log' was changed" in refusal(tmp_path, gzip.compress(tar(changed)))
    del changed["gpu-bundle/kernel.log"]
    assert "'kernel.log' was changed" in refusal(tmp_path, gzip.compress(tar(changed)))
    assert "further data" in refusal(tmp_path, gzip.compress(tar(members) + tar({"../outside": b""})))


@pytest.mark.parametrize(("version", "reason"), [(2, "upgrade"), (0, "not that of a bundle"), ("1", "not that of")])
def test_another_version(tmp_path, members, version, reason):
    manifest = json.loads(members["gpu-bundle/manifest.json"]) | {"version": version}
    other = members | {"gpu-bundle/manifest.json": json.dumps(manifest).encode()}
    assert reason in refusal(tmp_path, gzip.compress(tar(other)))


def test_a_cut_or_a_flipped_bit_anywhere(tmp_path, members):
    whole, chance = gzip.compress(tar(members)), random.Random(1)
    for place in (0, len(whole) - 1, len(whole) - 6, *chance.sample(range(10, len(whole)), 25)):
        assert refusal(tmp_path, whole[:place])
        assert refusal(tmp_path, tar(members)[:place])
        assert refusal(tmp_path, whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])


def test_too_much_is_refused_before_it_is_read(tmp_path, members, monkeypatch):
    promise = entry("gpu-bundle/zeros", size=1 << 40).tobuf(tarfile.GNU_FORMAT)
    assert "unpacks to more than" in refusal(tmp_path, gzip.compress(promise))
    long_name = entry("name", type=tarfile.GNUTYPE_LONGNAME, size=1 << 27).tobuf(tarfile.GNU_FORMAT)
    assert "no plain file" in refusal(tmp_path, gzip.compress(long_name))
    whole = gzip.compress(tar(members))
    for limit, reason in [
        ("MOST_MEMBERS", "files"),
        ("LARGEST_DOCUMENT", "its manifest"),
        ("LARGEST_ARCHIVE", "it is"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(archive, limit, 3)
            message = refusal(tmp_path, whole)
            assert "limit of" in message
            assert reason in message


@pytest.mark.parametrize("command", [doctor, plan])
def test_both_commands_name_the_cause(tmp_path, command):
    (tmp_path / "text").write_text("no archive\n")
    os.mkfifo(tmp_path / "pipe")
    for name, cause in {"text": "not a .tar.gz", "pipe": "not a file", "absent": "No such file"}.items():
        status, output, errors = run(command, "--bundle", tmp_path / name)
        assert (status, output, cause in errors) == (2, "", True)


def test_the_file_is_private_and_replaces_nothing(node):
    path = save(node)
    before = path.read_bytes()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    status, _, errors = run(bundle, path, f"--host.root={node.path}")
    assert (status, "exists already" in errors, path.read_bytes()) == (2, True, before)
    assert run(bundle, path.parent / "absent/x.tar.gz", f"--host.root={node.path}")[0] == 2
