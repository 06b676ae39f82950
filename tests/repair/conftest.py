import os
import shutil

import pytest

from tests.host.node import healthy
from tests.lab.real_toolkit import STAND_INS


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # no test cuts the power, and it is most of their time
    return healthy(tmp_path / "node")


@pytest.fixture(params=[pytest.param("stand-in", marks=pytest.mark.lab), pytest.param("real", marks=pytest.mark.slow)])
def toolkit(request, tmp_path, monkeypatch):
    """Choose the toolkit. The stand-ins are laid out as the folder of the real one is."""
    if request.param == "stand-in":
        folder = tmp_path / "toolkit"
        for program in shutil.copytree(STAND_INS, folder / "bin").iterdir():
            program.chmod(0o755)
        (folder / "mock").mkdir()
        for library in ("libcuda.so", "libnvidia-ml.so"):
            (folder / "mock" / library).write_text("\x7fELF\x02")
        monkeypatch.setenv("REAL_NVIDIA", str(folder))
    return request.param
