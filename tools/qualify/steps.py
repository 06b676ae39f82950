"""The steps of a qualification. Only `active_test` loads the GPUs, and none changes a setting."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from exporter import process
from exporter.gpu.nvml.backend import NvmlBackend
from exporter.gpu.readings import Backend
from exporter.gpu.smi.backend import SmiBackend
from tools.qualify.recording import OPTIONS, wait_for_slow_reports
from tools.qualify.samples import Samples

_TIMING_SECONDS, _COMMAND_SECONDS = 90, 180


class StepError(Exception):
    """A step gave no result. The message says why."""


def read_in_turns(rounds: int, pause: float) -> tuple[Samples, Samples]:
    """Return what the nvml backend and the exec backend read. It stops early if neither lists a GPU."""
    backends: tuple[Backend, Backend] = (NvmlBackend(OPTIONS), SmiBackend(["nvidia-smi"], OPTIONS))
    found = (Samples(), Samples())
    with contextlib.closing(backends[0]), contextlib.closing(backends[1]):
        for number in range(rounds):
            time.sleep(pause if number else 0)
            for backend, samples in zip(backends, found, strict=True):
                started = time.monotonic()
                samples.add(backend.read(started + OPTIONS.timeout), time.monotonic() - started)
            wait_for_slow_reports()
            if not any(samples.gpus for samples in found):
                break
    return found


def time_calls(index: str) -> Any:
    return _json_from(["tools.qualify.timing", index], _TIMING_SECONDS)


def doctor(host_flags: Sequence[str]) -> dict[str, str]:
    """Return each check's status. The bundle has the details."""
    document = _json_from(["exporter", "doctor", "--json", *host_flags], _COMMAND_SECONDS)
    return {check["name"]: check["status"] for check in document["checks"]}


def bundle(path: Path, host_flags: Sequence[str]) -> None:
    outcome = _run(["exporter", "bundle", str(path), "--anonymize", *host_flags], _COMMAND_SECONDS)
    if outcome.code:
        raise _failure(outcome)


def active_test(seconds: float) -> Any:
    """It keeps its own deadlines. It stays in our process group, so that Ctrl-C takes the load off the GPUs too."""
    command = [sys.executable, "-m", "remediator", "test", "--json", f"--duration={seconds:.0f}s"]
    ended = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    try:
        return json.loads(ended.stdout)
    except ValueError:
        raise StepError(f"it exited {ended.returncode} without a result") from None


def _run(module: Sequence[str], seconds: float) -> process.Outcome:
    return process.run([sys.executable, "-m", *module], seconds)


def _json_from(module: Sequence[str], seconds: float) -> Any:
    outcome = _run(module, seconds)
    try:
        return json.loads(outcome.stdout)
    except ValueError:
        raise _failure(outcome) from None


def _failure(outcome: process.Outcome) -> StepError:
    if outcome.timed_out:
        return StepError("it did not end in time")
    last_line = outcome.stderr.strip().rpartition("\n")[2][:300]
    return StepError(outcome.error or f"it exited {outcome.code}: {last_line}")
