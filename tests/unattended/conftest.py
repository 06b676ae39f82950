import os

import pytest

from tests.host.node import healthy


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # no test cuts the power
    return healthy(tmp_path / "node")
