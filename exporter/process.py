"""Run a program that may never return.

A process inside a stuck driver call ignores SIGKILL, and `subprocess.run(timeout=)` waits for it for ever. Here it is
killed and abandoned, and the same command is not started again until it has really gone.
"""

import contextlib
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

MAX_OUTPUT = 4 << 20
NO_EXIT_CODE = -1


@dataclass(frozen=True)
class Outcome:
    code: int
    stdout: str = ""
    stderr: str = ""
    error: str = ""
    """Why there is no exit code: the program did not start, did not end, or printed too much."""
    timed_out: bool = False


Child = subprocess.Popen[bytes]

_lock = threading.Lock()
_running: set[Child] = set()
_abandoned: list[tuple[tuple[str, ...], Child]] = []


def run(argv: Sequence[str], timeout: float) -> Outcome:
    """Never raises, and never takes much longer than `timeout` seconds."""
    command = tuple(argv)
    with _lock:
        _abandoned[:] = [entry for entry in _abandoned if not gone(entry[1])]
        if any(earlier == command for earlier, _ in _abandoned):
            return Outcome(NO_EXIT_CODE, error=f"an earlier {command[0]} is still stuck", timed_out=True)
    try:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, process_group=0
        )
    except (OSError, ValueError) as error:
        return Outcome(NO_EXIT_CODE, error=f"cannot run {command[0]}: {getattr(error, 'strerror', error)}")
    _running.add(child)
    try:
        stdout, stderr = _communicate(child, time.monotonic() + timeout)
    except (subprocess.TimeoutExpired, OverflowError) as error:
        kill(child)
        with _lock:
            _abandoned.append((command, child))
        if isinstance(error, OverflowError):
            return Outcome(NO_EXIT_CODE, error=f"{command[0]} printed more than {MAX_OUTPUT >> 20} MiB")
        return Outcome(NO_EXIT_CODE, error=f"{command[0]} did not answer in {timeout:.3g} s", timed_out=True)
    finally:
        _running.discard(child)
    _close(child)
    return Outcome(child.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


def kill(child: Child) -> None:
    """Kill the child's process group, without waiting for it to die."""
    # sudo passes SIGTERM on to a command that we may not signal ourselves.
    with contextlib.suppress(OSError):
        os.killpg(child.pid, signal.SIGTERM)
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(0.02)
    with contextlib.suppress(OSError):
        os.killpg(child.pid, signal.SIGKILL)


def kill_running() -> None:
    """For the way out: leave no child behind."""
    for child in list(_running):
        kill(child)


def gone(child: Child) -> bool:
    """Whether a killed child has ended, and with it whatever it started; if so, it is cleaned up.

    A wrapper such as sudo dies while its stuck command lives on. That command still holds the output pipe open.
    """
    if child.poll() is None:
        return False
    if child.stdout and not child.stdout.closed:
        os.set_blocking(child.stdout.fileno(), False)
        try:
            for _ in range(32):  # more than a pipe can hold
                if not os.read(child.stdout.fileno(), 1 << 16):
                    break
        except BlockingIOError:
            return False
    _close(child)
    return True


def _communicate(child: Child, deadline: float) -> tuple[bytearray, bytearray]:
    stdout, stderr = bytearray(), bytearray()
    with selectors.PollSelector() as pipes:
        for pipe, buffer in ((child.stdout, stdout), (child.stderr, stderr)):
            assert pipe
            pipes.register(pipe, selectors.EVENT_READ, buffer)
        while pipes.get_map():
            left = deadline - time.monotonic()
            if left <= 0:
                raise subprocess.TimeoutExpired(child.args, 0)
            ended = child.poll() is not None
            ready = pipes.select(0 if ended else min(left, 0.1))
            if ended and not ready:
                break  # ssh's connection master outlives ssh, and keeps its pipes
            for key, _ in ready:
                if chunk := os.read(key.fd, 1 << 16):
                    key.data.extend(chunk)
                else:
                    pipes.unregister(key.fd)
            if len(stdout) + len(stderr) > MAX_OUTPUT:
                raise OverflowError
    child.wait(max(deadline - time.monotonic(), 0.01))
    return stdout, stderr


def _close(child: Child) -> None:
    pipes: tuple[IO[bytes] | None, ...] = (child.stdin, child.stdout, child.stderr)
    for pipe in pipes:
        if pipe:
            pipe.close()
