"""The two exporters that the benchmarks compare: this checkout's, and a peer, which is release 0.1.0 by default."""

import compileall
import contextlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tests.serving import Exporter, serve

RELEASE = "36dc1a0"
_PROJECT = Path(__file__).parent.parent
_MAIN = "import sys; from exporter.__main__ import main; sys.exit(main())"


@dataclass(frozen=True)
class Program:
    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    foreign: bool = False  # it is no release of this project, so it has no host checks, and no target refers to it

    def serve(self, *flags: str, env: Mapping[str, str] | None = None) -> contextlib.AbstractContextManager[Exporter]:
        return serve(*flags, command=self.command, env={**self.env, **(env or {})}, foreign=self.foreign)

    def after(self, statement: str) -> "Program":
        """Return a checkout's program that first runs a line of Python."""
        return Program([*self.command[:-1], f"{statement}; {self.command[-1]}"], self.env)

    def target(self, ratio: float) -> float | None:
        """Return the target for a ratio to this peer, if it has one."""
        return None if self.foreign else ratio


@contextlib.contextmanager
def both(peer: Path | None) -> Iterator[tuple[Program, Program]]:
    """Yield our program and the peer. `peer` is a program or a checkout; without it, git provides the release."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        peer = peer or _unpack_release(scratch / "release")
        other = _checkout(peer, scratch) if peer.is_dir() else Program([str(peer)], foreign=True)
        yield _checkout(_PROJECT, scratch), other


def _checkout(source: Path, scratch: Path) -> Program:
    """Run a compiled copy, as an installation does: compiling at the start would cost memory."""
    copy = tempfile.mkdtemp(dir=scratch)
    shutil.copytree(source / "exporter", Path(copy, "exporter"))
    compileall.compile_dir(copy, quiet=1)
    return Program([sys.executable, "-Pc", _MAIN], {"PYTHONPATH": copy})


def _unpack_release(directory: Path) -> Path:
    archive = subprocess.run(["git", "archive", RELEASE, "exporter"], cwd=_PROJECT, capture_output=True, check=False)
    if archive.returncode:
        sys.exit(f"git does not have release 0.1.0 ({RELEASE}) here: fetch it, or name a checkout of it with --peer")
    directory.mkdir()
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory
