"""Asks a running Docker daemon about itself, without ever starting it.

systemd listens on Docker's socket, and starts the daemon for any connection that nobody accepts. That includes one
that is made while the daemon is shutting down, which can take minutes. So a process that keeps looking makes one
connection for each run of the daemon, and keeps it. When that breaks, it waits longer than a shutdown takes before it
makes another.

The answer can hold a proxy's password. Only the fields of `DockerDaemon` leave this module.
"""

import http.client
import json
import os
import socket
import time
import weakref
from pathlib import Path
from typing import Any

from exporter.host.facts import Unknown
from exporter.host.facts.engines import DockerDaemon, OciRuntime
from exporter.host.root import MIB
from exporter.host.toml import table

DEADLINE_SECONDS = 5.0
_KEEP_SECONDS = 30  # for each answer, Docker runs its runtime and docker-init to learn their versions
_RECONNECT_SECONDS = 300
_LARGEST_ANSWER = 4 * MIB


class _Socket(socket.socket):
    """A socket whose reads share one deadline, so that an answer that trickles in cannot outlast it."""

    deadline = 0.0

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        self.settimeout(max(self.deadline - time.monotonic(), 0.001))
        if time.monotonic() > self.deadline:
            raise TimeoutError
        return super().recv_into(*arguments, **options)


class Client:
    """This is the connection to one run of the daemon. `name` is the host's own path of the socket at `path`."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        self._http = http.client.HTTPConnection("docker")
        self._http.auto_open = 0
        self._answer: DockerDaemon | Unknown = DockerDaemon()
        self._next_question = 0.0
        weakref.finalize(self, self._http.close)

    def daemon(self) -> DockerDaemon | Unknown:
        """Return what the daemon said within the past half minute, or why it said nothing."""
        if time.monotonic() >= self._next_question:
            self._answer = self._ask()
            if isinstance(self._answer, Unknown):
                self._http.close()
            # A daemon that has begun to shut down may still answer, and then close the connection.
            pause = _KEEP_SECONDS if self._http.sock else _RECONNECT_SECONDS
            self._next_question = time.monotonic() + pause
        return self._answer

    def _ask(self) -> DockerDaemon | Unknown:
        try:
            return parse(json.loads(self._get("/info")))
        except TimeoutError:
            return Unknown(f"Docker did not answer on {self._name} in {DEADLINE_SECONDS:g} s")
        except OSError as error:
            return Unknown(f"Docker cannot be asked on {self._name}: {error.strerror or 'it closed the connection'}")
        except (http.client.HTTPException, ValueError, RecursionError):
            return Unknown(f"{self._name} refused the question, or gave an answer that is not Docker's")

    def _get(self, target: str) -> bytes:
        deadline = time.monotonic() + DEADLINE_SECONDS
        if self._http.sock is None:
            self._connect()
        connection: Any = self._http.sock
        connection.deadline = deadline
        self._http.request("GET", target)
        with self._http.getresponse() as response:
            body = response.read(_LARGEST_ANSWER)
            if response.status != http.client.OK or response.read(1):
                raise ValueError("the answer is an error, or too large")
        return body

    def _connect(self) -> None:
        """Connect through a descriptor, since a socket's address holds only 107 bytes of a path under a host root."""
        self._http.sock = _Socket(socket.AF_UNIX)
        self._http.sock.settimeout(DEADLINE_SECONDS)
        descriptor = os.open(self._path, os.O_PATH | os.O_NOFOLLOW)
        try:
            self._http.sock.connect(f"/proc/self/fd/{descriptor}")
        finally:
            os.close(descriptor)


def parse(info: Any) -> DockerDaemon:
    """Return what matters of an answer to `GET /info`. Raises ValueError if it is no such answer."""
    runtimes = table(info, "Runtimes")
    if not runtimes:
        raise ValueError("it names no runtime")
    return DockerDaemon(
        version=str(info.get("ServerVersion", "")),
        runtimes=tuple(OciRuntime(name, str(table(runtimes, name).get("path", ""))) for name in sorted(runtimes)),
        default_runtime=str(info.get("DefaultRuntime", "")),
        live_restore=info.get("LiveRestoreEnabled") is True,
        cdi=bool(info.get("CDISpecDirs")),
    )
