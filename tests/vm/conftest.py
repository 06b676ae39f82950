import compileall
import io
import shutil
import tarfile
from py_compile import PycInvalidationMode

import pytest

from tests.lab.cache import PROJECT
from tests.vm import disk, node
from tests.vm.guest import running


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """The project's packages as a tar archive, with their bytecode, since the guest is slow to compile."""
    directory = tmp_path_factory.mktemp("checkout")
    for package in ("exporter", "remediator"):
        shutil.copytree(PROJECT / package, directory / package, ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(directory, quiet=1, invalidation_mode=PycInvalidationMode.UNCHECKED_HASH)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for package in directory.iterdir():
            archive.add(package, package.name)
    return packed.getvalue()


@pytest.fixture
def guest(checkout, tmp_path):
    """A healthy node with one GPU and this checkout's commands. Each test gets its own."""
    with running(tmp_path / "qemu.log") as guest:
        guest.run("tar", "--extract", "--gzip", f"--one-top-level={disk.CHECKOUT}", input=checkout)
        node.install_nvidia_modprobe(guest)
        yield guest
