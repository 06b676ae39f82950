"""Running commands on the host, from the host itself or from a privileged pod that shares its PID namespace.

A command that changes something must outlive us: dpkg killed halfway leaves a node that only a person can fix. So it
runs in a transient systemd unit, or else in a session of its own, and leaves its output and exit status in /run.
"""

import contextlib
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from exporter import process
from exporter.host import cri, gather, system
from exporter.host.facts import Facts
from exporter.host.facts.cri import CriStatus
from exporter.host.root import Root
from exporter.process import Outcome
from remediator.errors import StepError

RUN = "/run/nvidia-gpu-remediator"

Say = Callable[[str], None]

_NSENTER = ("nsenter", "--target", "1", "--mount", "--uts", "--ipc", "--net", "--pid", "--")
_PATH = ":".join(system.PROGRAM_DIRECTORIES)
# needrestart would restart containerd behind our back.
_ENVIRONMENT = {"LC_ALL": "C", "DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_WRAPPER = 'out=$1; shift; umask 022; "$@" </dev/null >"$out.log" 2>&1; echo $? >"$out.status"'
_KEPT_OUTPUT = 256 << 10


class Machine:
    room_for_bundles = 200 << 20
    """The most bytes that the bundles of its repairs may take together. With 0, none is saved."""

    def __init__(self, root: Path) -> None:
        self.path = root
        self._local = _same(root, "/")
        self.live = self._local or _same(root, "/proc/1/root")
        """False for a mere copy of a node's files: nothing is ever run for that."""

    @property
    def root(self) -> Root:
        """Return a new Root each time, since a Root remembers where links lead."""
        return Root(self.path)

    @property
    def is_local(self) -> bool:
        """Return whether this process runs in the host's own root, and not in a pod's."""
        return self._local

    @property
    def has_systemd(self) -> bool:
        """Return whether systemd can run our commands. In a chroot that shares /run, it would run them outside."""
        return self.root.exists("/run/systemd/system") and not (self._local and _is_chroot())

    @property
    def enter(self) -> tuple[str, ...]:
        """Return the words that put a command on the host."""
        variables = [f"{name}={value}" for name, value in self._environment().items()]
        return ("env", *variables) if self._local else (*_NSENTER, "env", "-i", *variables)

    def look(self, settings: gather.Settings) -> Facts:
        return gather.look(replace(settings, ask_driver=self.live, enter_host=self.enter if self.live else ()))

    def ask_runtime(self, socket: str) -> CriStatus | None:
        """Ask the container runtime behind this socket of the host how it is now."""
        return cri.ask(self.root, socket)

    def has(self, program: str) -> bool:
        return self.root.exists(program) if program.startswith("/") else bool(system.program(self.root, program))

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def ask(self, argv: Sequence[str], seconds: float = 30) -> Outcome:
        """Run a command that only reads, or only hands work to systemd."""
        if not self.live:
            return Outcome(process.NO_EXIT_CODE, error=f"{self.path} is not the root of this machine")
        outcome = process.run([*self.enter, *argv], seconds)
        if outcome.timed_out:
            return Outcome(outcome.code, error=f"{argv[0]} did not answer in {seconds:g} s", timed_out=True)
        return outcome

    def change(self, argv: Sequence[str], seconds: float, say: Say) -> Outcome:
        """Run a command to its end. Standard error is part of `stdout`; `say` hears the newest line."""
        assert self.live
        directory = self.root.locate(RUN)
        directory.mkdir(mode=0o700, exist_ok=True)
        name = f"nvidia-gpu-remediator-step-{os.urandom(4).hex()}"
        for old in directory.glob("nvidia-gpu-remediator-step-*"):
            old.unlink()
        (directory / f"{name}.deadline").write_text(str(time.time() + seconds))
        wrapped = ["/bin/sh", "-c", _WRAPPER, "sh", f"{RUN}/{name}", *argv]
        child = None
        if self.has_systemd:
            started = self.ask(self._transient(name, wrapped, seconds, argv[0]))
            if started.code:
                raise StepError(f"systemd did not start {shlex.join(argv)}: {started.error or started.stderr.strip()}")
        else:
            silent = subprocess.DEVNULL
            command = [*self.enter, *wrapped]
            child = subprocess.Popen(command, stdin=silent, stdout=silent, stderr=silent, start_new_session=True)
        outcome = self._follow(name, seconds, say)
        if child:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(1)
        return outcome

    def wait_until_idle(self, say: Say) -> None:
        """Wait for the command that a process of ours left running when it died."""
        for file in self.root.locate(RUN).glob("nvidia-gpu-remediator-step-*.deadline"):
            if not file.with_suffix(".status").exists() and self._is_running(file.stem):
                say("waiting for the command that the interrupted run left behind")
                self._follow(file.stem, float(file.read_text() or 0) - time.time(), say)

    def _environment(self) -> dict[str, str]:
        path = f"{os.environ.get('PATH', '')}:{_PATH}".lstrip(":") if self._local else _PATH
        return {"PATH": path, **_ENVIRONMENT}

    def _transient(self, name: str, argv: list[str], seconds: float, program: str) -> list[str]:
        variables = self._environment() | {key: os.environ[key] for key in _PROXIES if key in os.environ}
        return [
            *("systemd-run", "--quiet", "--collect", f"--unit={name}", f"--description=GPU repair: {program}"),
            *(f"--property=RuntimeMaxSec={int(seconds) + 60}", "--property=TimeoutStopSec=10"),
            *(f"--setenv={key}={value}" for key, value in variables.items()),
            *("--", *(word.replace("$", "$$") for word in argv)),
        ]

    def _follow(self, name: str, seconds: float, say: Say) -> Outcome:
        directory = self.root.locate(RUN)
        log, status = directory / f"{name}.log", directory / f"{name}.status"
        start = checked = self.now()
        pause, gone = 0.005, False
        while not (code := _tail(status, 16).strip()):
            if gone:
                return Outcome(process.NO_EXIT_CODE, _tail(log, _KEPT_OUTPUT), error="was killed")
            if self.now() - start > seconds:
                self._kill(name)
                error = f"did not end in {max(seconds, 0):.0f} s, and was stopped"
                return Outcome(process.NO_EXIT_CODE, _tail(log, _KEPT_OUTPUT), error=error, timed_out=True)
            if self.now() - checked > 2:
                checked, gone = self.now(), not self._is_running(name)
            if pause >= 0.1 and (lines := _tail(log, 2048).strip().splitlines()):
                say(lines[-1])
            self.sleep(pause)
            pause = min(pause * 1.5, 0.2)
        return Outcome(int(code), _tail(log, _KEPT_OUTPUT))

    def _is_running(self, name: str) -> bool:
        """Ask /proc, since systemd does not answer while a package's script has it execute itself again."""
        return bool(self._wrappers(name))

    def _wrappers(self, name: str) -> list[int]:
        found = []
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if f"\0{RUN}/{name}\0".encode() in file.read_bytes():
                    found.append(int(file.parent.name))
        return found

    def _kill(self, name: str) -> None:
        """Stop the command without waiting long, since a process that is stuck in the driver does not die."""
        if self.has_systemd:
            self.ask(["systemctl", "stop", name], 15)
            return
        for pid in self._wrappers(name):
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGKILL)


def _same(path: Path, other: str) -> bool:
    try:
        return path.samefile(other)
    except OSError:
        return False


def _is_chroot() -> bool:
    try:
        return not Path("/").samefile("/proc/1/root")
    except OSError:  # only root may look
        return False


def _tail(path: Path, size: int) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size).decode(errors="replace")
    except FileNotFoundError:
        return ""
