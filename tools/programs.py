"""Fetches programs from conda-forge at pinned versions, so that generated files are the same on every machine."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tools.cache import cached, locked

_TIMEOUT = 600


@dataclass(frozen=True)
class Conda:
    """A program that is installed, when first asked for, into an environment of its own in the cache."""

    program: str
    packages: tuple[str, ...]

    def fetch(self) -> Path:
        """Return the program's path. Raises OSError."""
        return cached(self.packages[0].partition("=")[0], self.packages, self._install) / "env/bin" / self.program

    def _install(self, directory: Path) -> None:
        micromamba = shutil.which("micromamba")
        if not micromamba:
            raise OSError(f"micromamba is needed to install {self.program}, and it is not on the PATH.")
        options = ["--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
        with locked("conda"):
            run(micromamba, "create", *options, "--prefix", directory / "env", *self.packages)


HELM = Conda("helm", ("kubernetes-helm=4.2",))
HELM_DOCS = Conda("helm-docs", ("helm-docs=1.14.2",))


def run(program: str | Path, *arguments: str | Path, cwd: Path | None = None) -> str:
    """Return what the program printed. Raises OSError, with the program's own message, if it fails."""
    name = Path(program).name
    try:
        result = subprocess.run(
            [program, *arguments], cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"{name} did not finish within {_TIMEOUT} seconds.") from None
    if result.returncode:
        raise OSError(f"{name} exited with {result.returncode}:\n{result.stderr.strip()}")
    return result.stdout
