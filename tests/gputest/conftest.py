import functools

import pytest

from remediator.gputest import child, cuda
from tests.gputest import standin


@pytest.fixture(scope="session")
def libcuda(tmp_path_factory):
    return standin.build(tmp_path_factory.mktemp("libcuda"))


@pytest.fixture
def gpus(libcuda, tmp_path, monkeypatch):
    """Return a function that makes a node with this many GPUs, and these settings of the stand-in."""
    (tmp_path / "bin").mkdir()
    return lambda count, *settings: standin.Node(libcuda, tmp_path / "bin", monkeypatch, count, settings)


@pytest.fixture
def worker(libcuda, tmp_path, monkeypatch):
    """Return a function that makes what a child process runs, but in this process and on a library of its own."""
    copy = tmp_path / libcuda.name
    copy.write_bytes(libcuda.read_bytes())
    monkeypatch.setattr(child, "Cuda", functools.partial(cuda.Cuda, str(copy)))
    monkeypatch.setattr(child, "_move_near", lambda address: None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def make(count, *settings):
        monkeypatch.setenv("STANDIN_CUDA", "\n".join([f"gpus {count}", *settings]))
        return child.Worker("", lambda: None)

    make.library = str(copy)
    return make
