"""A stand-in for libcuda.so.1, and a node that has it. cuda.c describes the settings."""

import importlib.metadata
import subprocess
from pathlib import Path

from exporter.host import kernel
from remediator.gputest import run
from tests.gpu import standin as smi_standin

HERE = Path(__file__).parent


def nvidia_file(package, name):
    """Return a file of one of NVIDIA's packages, which `make setup` installs."""
    return Path(next(file.locate() for file in importlib.metadata.files(package) if file.name == name))


def include_flag():
    return f"-I{nvidia_file('nvidia-cuda-runtime-cu12', 'cuda.h').parent}"


def build(directory):
    library = Path(directory) / "libcuda.so.1"
    flags = ["-shared", "-fPIC", "-O1", "-Wall", "-Werror", include_flag()]
    subprocess.run(["gcc", *flags, "-o", library, HERE / "cuda.c", HERE / "ptx.c", "-lm"], check=True)
    return library


def address(index):
    return f"0000:{0x1A + index:02x}:00.0"


class Node:
    """GPUs that libcuda and nvidia-smi both list, and a kernel log."""

    def __init__(self, library, directory, monkeypatch, count, settings):
        self.smi = smi_standin.Smi(directory, smi_standin.h100s(count))
        self.log = directory / "kmsg"
        self.log.write_text("6,1,1000,-;Linux version 6.8.0\n")
        self.host = run.Host((str(self.smi.path),), kernel.Source(self.log))
        monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent))
        monkeypatch.setenv("STANDIN_CUDA", "\n".join([f"gpus {count}", *settings]))

    def xid(self, index, code):
        number = len(self.log.read_text().splitlines()) + 1
        with self.log.open("a") as log:
            log.write(f"4,{number},{number}000000,-;NVRM: Xid (PCI:{address(index)[:-2]}): {code}, pid=1, name=x\n")

    def test(self, **settings):
        return run.run(self.host, 0, **settings)
