"""What the serving process and its NVML child say to each other, over pipes that only they hold."""

import os
import pickle
import select
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress
from operator import ne
from typing import Any, TypeVar

from exporter.gpu.readings import Gpu, Options

_K = TypeVar("_K")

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


class Changes:
    """Leaves out of a reply what the previous one said, since nine values in ten are the same.

    Each end of the pipe has one, which remembers the previous reply's GPUs. A GPU that has the same series as then is
    sent as only the values that moved, and its processes.
    """

    def __init__(self) -> None:
        self._before: dict[int, Gpu] = {}

    def pack(self, reply: Reply) -> dict[str, Any]:
        gpus = [_difference(gpu, self._before.get(index)) for index, gpu in enumerate(reply.gpus)]
        self._before = dict(enumerate(reply.gpus))
        return vars(reply) | {"gpus": gpus}

    def unpack(self, message: dict[str, Any]) -> Reply:
        gpus = []
        for index, gpu in enumerate(message["gpus"]):
            if not isinstance(gpu, Gpu):
                old, (fields, series, processes) = self._before[index], gpu
                fields, series = {**old.fields, **fields}, {**old.series, **series}
                gpu = Gpu(old.uuid, old.pci_bus_id, old.problem, old.info, fields, series, processes, old.minor)
            gpus.append(gpu)
        self._before = dict(enumerate(gpus))
        message["gpus"] = gpus
        return Reply(**message)


def _difference(new: Gpu, old: Gpu | None) -> object:
    # A GPU's `info` is made once each time that it is identified, together with its other names.
    if not old or new.info is not old.info or new.problem != old.problem:
        return new
    if list(new.fields) != list(old.fields) or list(new.series) != list(old.series):
        return new
    return _moved(new.fields, old.fields), _moved(new.series, old.series), new.processes


def _moved(new: Mapping[_K, float], old: Mapping[_K, float]) -> dict[_K, float]:
    """Both have the same keys in the same order."""
    return dict(compress(new.items(), map(ne, new.values(), old.values())))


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
    readable = select.poll()
    readable.register(fd, select.POLLIN)
    while len(data) < size:
        if deadline is not None and not readable.poll(min(max(deadline - time.monotonic(), 0) * 1000, _LONGEST_POLL)):
            raise TimeoutError
        if not (chunk := os.read(fd, size - len(data))):
            raise EOFError
        data += chunk
    return data
