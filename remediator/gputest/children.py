"""The parent's side of the child processes: giving orders, and waiting for answers with a deadline.

One thread watches all the children. A child is hung if it prints nothing for `timeout` seconds, or is still at its
order long after the time that it was given. Its pipe is always read before the clock, so a parent that was suspended
blames nobody. A hung child is killed and soon abandoned, since a process inside a stuck driver call does not die.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from exporter import process
from remediator.gputest.outcome import Outcome

_TICK = 0.5
_EXIT_SECONDS = 10  # the driver takes a while to free a context
_OVERTIME = 5  # time-outs that a child may go on for, if it keeps making progress
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)


class Child:
    def __init__(self, uuids: Sequence[str], root: str, timeout: float) -> None:
        """Start a child that sees only these GPUs, or all of them if their UUIDs are not known."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_")}
        environment["CUDA_CACHE_DISABLE"] = "1"  # or the driver would keep the compiled kernels under ~/.nv
        environment["CUDA_MPS_PIPE_DIRECTORY"] = "/nonexistent"  # or an MPS server would run the kernels, and stay
        environment["PYTHONPATH"] = str(Path(__file__).parents[2])
        if uuids and all(uuids):  # beside a GPU in MIG mode, CUDA may otherwise list nothing but one instance
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-S", "-m", "remediator.gputest.child", root],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=environment,
            process_group=0,
        )
        assert self._process.stdin and self._process.stdout
        self._orders, self.answers = self._process.stdin, self._process.stdout
        os.set_blocking(self.answers.fileno(), False)
        self._timeout = timeout
        self._unread = b""
        self._heard = self._deadline = 0.0
        self.hung = False

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def order(self, stage: str, gpus: Sequence[str], seconds: float) -> None:
        self._heard = time.monotonic()
        self._deadline = self._heard + seconds + _OVERTIME * self._timeout
        with contextlib.suppress(OSError):  # it has died, which `answer` finds
            self._orders.write(json.dumps({"stage": stage, "gpus": gpus, "seconds": seconds}).encode() + b"\n")

    def answer(self) -> Outcome | None:
        """Return how the order ended, or None if the child is still at work. This never waits."""
        now = time.monotonic()
        while data := self.answers.read(1 << 16):
            self._heard = now
            self._unread = (self._unread + data).lstrip(b"\n")
        line, complete, rest = self._unread.partition(b"\n")
        if complete:
            self._unread = rest
            return Outcome(*json.loads(line))
        if data == b"" and (code := self._process.poll()) is not None:
            return _death(code)
        if now - self._heard > self._timeout:
            return self._give_up(f"it made no progress for {self._timeout:g} s")
        if now > self._deadline:
            return self._give_up(f"it was still at work {_OVERTIME * self._timeout:g} s after its time was up")
        return None

    def end(self) -> None:
        """Tell the child to exit."""
        self._orders.close()

    def wait(self, deadline: float) -> None:
        try:
            self._process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            process.kill(self._process)
        self.answers.close()

    def _give_up(self, reason: str) -> Outcome:
        self.hung = True
        process.kill(self._process)
        return Outcome("suspect", reason)


def _death(code: int) -> Outcome:
    if -code in _CRASHES:
        return Outcome("suspect", f"its process crashed with {signal.Signals(-code).name}")
    if code < 0:
        return Outcome("unknown", f"its process was killed by signal {-code}; the host may be short of memory")
    return Outcome("unknown", f"its process exited with {code}")


def answers(children: Mapping[str, Child], tick: Callable[[], None]) -> dict[str, Outcome]:
    """Wait until each child has answered its order, died or hung. `tick` is called at least twice a second."""
    found: dict[str, Outcome] = {}
    while waiting := {key: child for key, child in children.items() if key not in found}:
        tick()
        pipes = select.poll()
        for child in waiting.values():
            pipes.register(child.answers, select.POLLIN)
        if pipes.poll(_TICK * 1000):
            time.sleep(0.002)  # a pipe that has closed is always ready
        for key, child in waiting.items():
            if outcome := child.answer():
                found[key] = outcome
    return found


def close(children: Sequence[Child]) -> None:
    for child in children:
        child.end()
    deadline = time.monotonic() + _EXIT_SECONDS
    for child in children:
        child.wait(deadline)
