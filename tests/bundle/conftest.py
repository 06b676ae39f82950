import io
import json
import os
import tarfile
from contextlib import redirect_stderr, redirect_stdout

import pytest

from exporter.commands import bundle, doctor
from remediator.commands import plan
from tests.host.node import healthy


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return healthy(tmp_path / "node")


def run(command, *words):
    """Return the command's exit status, its output and its errors."""
    output, errors = io.StringIO(), io.StringIO()
    with redirect_stdout(output), redirect_stderr(errors):
        try:
            status = command.main(list(map(str, words)))
        except SystemExit as end:
            status = end.code
    return status, output.getvalue(), errors.getvalue()


def save(node, *flags):
    path = node.path.parent / f"{len(list(node.path.parent.iterdir()))}.tar.gz"
    status, _, errors = run(bundle, path, f"--host.root={node.path}", *flags)
    assert status == 0, errors
    return path


def answers(*flags):
    """Return what doctor and plan say. The plan's hash covers the text of files, from which a bundle strips some."""
    diagnosis, planned = (run(command, "--json", *flags) for command in (doctor, plan))
    return diagnosis[0], json.loads(diagnosis[1]), planned[0], json.loads(planned[1]) | {"hash": ""}


def unpacked(path):
    """Return each file's text by its name, as any tar program finds it."""
    with tarfile.open(path) as tar:
        return {entry.name.partition("/")[2]: tar.extractfile(entry).read().decode() for entry in tar}
