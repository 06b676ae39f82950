"""What the serving process and its NVML child say to each other, over pipes that only they hold."""

import os
import pickle
import select
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import ne
from typing import Any, NamedTuple

from exporter.gpu.readings import Gpu, Options, Process, Series

Key = str | Series

MAX_GPUS = 1024
BOARD_BYTES = 8 * MAX_GPUS
"""The board is shared memory with a double for each GPU: when the child began to read it, or 0 while it does not."""

_MAX_MESSAGE = 16 << 20
_LENGTH = 4
_LONGEST_POLL = 2**31 - 1


@dataclass(frozen=True)
class Start:
    options: Options
    stuck: tuple[int, ...]
    """GPUs that did not answer the previous child."""


@dataclass(frozen=True)
class Request:
    deadline: float
    skip: dict[int, str]
    """GPUs to leave alone, each with the reason."""


@dataclass(frozen=True)
class Reply:
    gpus: list[Gpu] = field(default_factory=list)
    code: int = 0
    error: str = ""
    stuck: tuple[int, ...] = ()
    """GPUs that did not answer, the one that hung first in front."""
    xids: list[tuple[str, int, int, float]] = field(default_factory=list)
    """Events since the last reply: uuid, code, how many, and when the last one came."""
    spent: bool = False
    """The child is of no more use. The binding cannot load the library again: that takes a new process."""
    opened: int = 0
    """GPUs that this child has had a handle for. Without persistence mode each takes seconds, and holds up the rest."""
    opened_at: float = 0
    """When it got the latest of those handles."""


class Measurement(NamedTuple):
    """This is one read of a GPU in the child. Only the serving process needs it put together as a `Gpu`."""

    gpu: Gpu  # without values. It is the same object for as long as the GPU stays as it is
    kept: Mapping[Key, float]  # likewise, until one of these values is read again
    live: Mapping[Key, float]
    processes: Sequence[Process] | None = None
    batch_error: int = 0  # the GPU is up, but most of what would show a fault is missing

    def whole(self) -> Gpu:
        return _updated(self.gpu, {**self.kept, **self.live}, self.processes)


class Changes:
    """Leaves out of a reply what the previous one said, since nine values in ten are the same.

    Each end of the pipe has one, which remembers the previous reply's GPUs. A GPU that has the same series as then is
    sent as only the values that moved, and its processes.
    """

    def __init__(self) -> None:
        self._sent: dict[int, Measurement] = {}
        self._received: list[Gpu] = []

    def pack(self, reply: Reply, measurements: Sequence[Measurement]) -> dict[str, Any]:
        """Return the message for a reply whose GPUs are these measurements."""
        gpus = [_difference(each, self._sent.get(index)) for index, each in enumerate(measurements)]
        self._sent = dict(enumerate(measurements))
        return vars(reply) | {"gpus": gpus}

    def unpack(self, message: dict[str, Any]) -> Reply:
        self._received = message["gpus"] = [
            gpu if isinstance(gpu, Gpu) else _updated(self._received[index], *gpu)
            for index, gpu in enumerate(message["gpus"])
        ]
        return Reply(**message)


def _difference(new: Measurement, old: Measurement | None) -> object:
    if not old or new.gpu is not old.gpu or list(new.live) != list(old.live):
        return new.whole()
    if new.kept is old.kept:
        return _moved(new.live, old.live), new.processes
    if list(new.kept) != list(old.kept):
        return new.whole()
    return _moved({**new.kept, **new.live}, {**old.kept, **old.live}), new.processes


def _moved(new: Mapping[Key, float], old: Mapping[Key, float]) -> dict[Key, float]:
    """Both have the same keys in the same order."""
    return dict(compress(new.items(), map(ne, new.values(), old.values())))


def _updated(gpu: Gpu, values: Mapping[Key, float], processes: Sequence[Process] | None) -> Gpu:
    fields, series = dict(gpu.fields), dict(gpu.series)
    for key, value in values.items():
        if isinstance(key, str):
            fields[key] = value
        else:
            series[key] = value
    return Gpu(gpu.uuid, gpu.pci_bus_id, gpu.problem, gpu.info, fields, series, processes, gpu.minor)


def send(fd: int, message: object) -> None:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    rest = memoryview(len(body).to_bytes(_LENGTH) + body)
    while rest:
        rest = rest[os.write(fd, rest) :]


def receive(fd: int, deadline: float | None = None) -> object:
    """Raises EOFError if the other side has gone, and TimeoutError at the deadline."""
    length = int.from_bytes(_read(fd, _LENGTH, deadline))
    if length > _MAX_MESSAGE:
        raise EOFError(f"a message of {length} bytes is past the limit of {_MAX_MESSAGE}")
    return pickle.loads(_read(fd, length, deadline))


def _read(fd: int, size: int, deadline: float | None) -> bytes:
    data = b""
    while len(data) < size:
        if deadline is not None and not _is_readable_by(fd, deadline):
            raise TimeoutError
        if not (chunk := os.read(fd, size - len(data))):
            raise EOFError
        data += chunk
    return data


def _is_readable_by(fd: int, deadline: float) -> bool:
    readable = select.poll()
    readable.register(fd, select.POLLIN)
    return bool(readable.poll(min(max(deadline - time.monotonic(), 0) * 1000, _LONGEST_POLL)))
