"""Records what nvidia-smi prints for the exec backend, and plays it back to that backend on any machine."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any
from unittest import mock

from exporter import process
from exporter.gpu.readings import Options
from exporter.gpu.smi.backend import SmiBackend
from exporter.process import Outcome
from tools.qualify import samples

OPTIONS = Options(timeout=60)
Runs = dict[str, dict[str, Any]]
"""Each `Outcome` as JSON data, by nvidia-smi's arguments."""

_NOT_RECORDED = Outcome(2, "This command is not in the recording.")


def record() -> tuple[Runs, dict[str, samples.Values]]:
    """Return nvidia-smi's last answer to each command, and what the backend made of them."""
    runs: Runs = {}
    really_run = process.run

    def run(argv: Sequence[str], timeout: float) -> Outcome:
        outcome = really_run(argv, timeout)
        runs[" ".join(argv[1:])] = asdict(outcome)
        return outcome

    values = _read_with(run)
    return dict(runs), values


def replay(runs: Runs) -> dict[str, samples.Values]:
    """Return what today's backend makes of a recording. It runs no program."""
    outcomes = {arguments: Outcome(**outcome) for arguments, outcome in runs.items()}
    return _read_with(lambda argv, _timeout: outcomes.get(" ".join(argv[1:]), _NOT_RECORDED))


def wait_for_slow_reports() -> None:
    """The backend runs these in the background, and has their values from the next reading on."""
    for thread in threading.enumerate():
        if thread.name == "smi-reports":
            thread.join()  # each of its commands has a time limit


def _read_with(run: Callable[[Sequence[str], float], Outcome]) -> dict[str, samples.Values]:
    backend = SmiBackend(["nvidia-smi"], OPTIONS)
    with mock.patch.object(process, "run", run), contextlib.closing(backend):
        backend.read(time.monotonic() + OPTIONS.timeout)
        wait_for_slow_reports()
        return samples.by_address(backend.read(time.monotonic() + OPTIONS.timeout))
