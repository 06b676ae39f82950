"""What the generators and the lab download or build is made once, outside the checkout, however many want it."""

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

LAB_DIR = Path(os.environ.get("LAB_DIR") or Path.home() / ".cache/nvidia-gpu-exporter-lab").resolve()


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    LAB_DIR.mkdir(parents=True, exist_ok=True)
    with (LAB_DIR / f".{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, recipe: object, build: Callable[[Path], object]) -> Path:
    """Return the directory that `build` filled. A new `recipe` (anything with a stable repr) builds a new one."""
    directory = LAB_DIR / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    finished = LAB_DIR / f".{directory.name}.finished"
    with locked(directory.name):
        if not (finished.exists() and directory.exists()):
            finished.unlink(missing_ok=True)
            if directory.exists():
                shutil.rmtree(directory)
            directory.mkdir()
            build(directory)
            finished.touch()
    return directory
