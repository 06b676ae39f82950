"""What every backend returns, and what each is asked for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from exporter.gpu.fields import Selection

NO_CODE = -1
"""Stands for the exit or return code after a time-out, a crash or unreadable output."""

UNNAMED = "index-"
LOST = "is lost"
HUNG = "does not answer"
NEEDS_RESET = "needs a reset"
UNKNOWN_ERROR = "gives only errors"

Labels = tuple[tuple[str, str], ...]
Series = tuple[str, Labels]
"""A metric that is not a query field: its name without the prefix, and its labels other than `uuid`."""


@dataclass(frozen=True)
class Process:
    pid: int
    name: str
    used_memory: int | None
    gpu_instance: str = ""
    compute_instance: str = ""


@dataclass(frozen=True)
class Gpu:
    uuid: str
    pci_bus_id: str
    problem: str = ""
    """Why the GPU is down. Empty when it is up."""
    info: Mapping[str, str] = field(default_factory=dict)
    """The identity fields as nvidia-smi prints them, and `cuda_version`. Empty when the GPU did not answer."""
    fields: Mapping[str, float] = field(default_factory=dict)
    """Values in base units, each under nvidia-smi's CSV header for it, such as `memory.used [MiB]`."""
    series: Mapping[Series, float] = field(default_factory=dict)
    processes: Sequence[Process] | None = None
    """None when they were not asked for, or could not be read."""
    minor: int | None = None
    """The N of /dev/nvidiaN, where the backend knows it."""
    last_info: Mapping[str, str] = field(default_factory=dict)
    """What `info` was when the GPU last answered, if it does not answer now."""


@dataclass(frozen=True)
class Xid:
    uuid: str
    code: int
    count: int
    last_seen: float


@dataclass(frozen=True)
class Reading:
    backend: Literal["exec", "nvml", "demo"]
    gpus: Sequence[Gpu] = ()
    code: int = 0
    """nvidia-smi's exit code, or NVML's return code."""
    error: str = ""
    """What went wrong, other than the problems that the GPUs carry."""
    timed_out: bool = False
    xids: Sequence[Xid] = ()
    """Totals since the exporter started."""
    no_gpu_reason: str = ""
    """Why there is no GPU at all, if that is known: a key of `exporter.host.gpu_access.EXPLANATIONS`."""

    @property
    def success(self) -> bool:
        return bool(self.gpus) and not self.error and not any(gpu.problem for gpu in self.gpus)

    @property
    def answered(self) -> bool:
        """Whether any GPU gave any value."""
        return any(gpu.info for gpu in self.gpus)


@dataclass(frozen=True)
class Options:
    selection: Selection = field(default_factory=Selection)
    compute_apps: bool = False
    pcie_throughput: bool = False
    timeout: float = 10.0
    """Seconds after which a call that has not returned is given up."""


class Backend(Protocol):
    def start(self) -> None:
        """Begin whatever should not wait for the first reading. Does not block."""

    def read(self, deadline: float) -> Reading:
        """Return by `deadline`, a `time.monotonic()` value, with what could be read. One call at a time."""

    def close(self) -> None: ...


def unnamed(index: int, problem: str) -> Gpu:
    """A GPU that failed before it said who it is."""
    return Gpu(f"{UNNAMED}{index}", "", problem)


def uuid_label(uuid: str) -> str:
    return uuid.strip().lower().removeprefix("gpu-")


def bus_id(address: str) -> str:
    """A PCI address as nvidia-smi's `pci.bus_id` spells it, or nothing if it is not one."""
    match = re.fullmatch(r"([0-9A-F]{4,8})(:[0-9A-F]{2}:[0-9A-F]{2}\.[0-7])", address.strip().upper())
    return match[1].zfill(8) + match[2] if match else ""
