"""The process that talks to libcuda. It may hang or crash at any call, and its parent expects both.

It reads one order per line of JSON, and answers each with one Outcome. While a stage makes progress, it prints empty
lines. A second thread reads the orders and ends the process when its input closes, so a parent that dies leaves no
load behind, even if the main thread is inside the driver.
"""

import contextlib
import ctypes
import json
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

from remediator.gputest import arithmetic, copies, cuda, memory
from remediator.gputest.cuda import Cuda, CudaError
from remediator.gputest.device import Device, SkippedError, WrongDataError
from remediator.gputest.outcome import Kind, Outcome

KERNELS = Path(__file__).parent / "kernels"
_OLDEST = (5, 0)
_BEAT_SECONDS = 0.25
_LEAST_FREE = 0.75
_LEAST_SAMPLES = 2  # so the memory always gets the address pattern and a random one, each with its inverse
_HARDWARE = (cuda.CUDA_ERROR_ECC_UNCORRECTABLE, cuda.CUDA_ERROR_NVLINK_UNCORRECTABLE)
_SUSPECT = (
    cuda.CUDA_ERROR_CONTAINED,
    cuda.CUDA_ERROR_ILLEGAL_ADDRESS,
    cuda.CUDA_ERROR_LAUNCH_TIMEOUT,
    cuda.CUDA_ERROR_HARDWARE_STACK_ERROR,
    cuda.CUDA_ERROR_ILLEGAL_INSTRUCTION,
    cuda.CUDA_ERROR_MISALIGNED_ADDRESS,
    cuda.CUDA_ERROR_INVALID_ADDRESS_SPACE,
    cuda.CUDA_ERROR_INVALID_PC,
    cuda.CUDA_ERROR_LAUNCH_FAILED,
    cuda.CUDA_ERROR_UNKNOWN,
)


class Worker:
    def __init__(self, root: str, beat: Callable[[], None]) -> None:
        self._root, self._beat = root, beat
        self._sources = {file.name: file.read_bytes() for file in KERNELS.glob("*.ptx")}
        self._library: Cuda | None = None
        self._devices: dict[str, Device] = {}

    def obey(self, stage: str, gpus: list[str], seconds: float) -> Outcome:
        try:
            return self._run(stage, gpus, seconds)
        except SkippedError as reason:
            return Outcome("skipped", str(reason))
        except WrongDataError as error:
            return Outcome("suspect" if error.everywhere else "wrong", str(error))
        except CudaError as error:
            return Outcome(self._kind(error.code), str(error))
        except Exception as error:  # a defect of ours says nothing about the GPU
            return Outcome("unknown", f"the test itself failed with {type(error).__name__}: {error}")

    def _run(self, stage: str, gpus: list[str], seconds: float) -> Outcome:
        if stage == "list":
            library = self._cuda()
            names = {address: library.text("cuDeviceGetName", each) for address, each in library.devices().items()}
            return Outcome("passed", json.dumps(names))
        if stage == "start":
            _move_near(gpus[0])
        device, *others = map(self._device, gpus)
        if stage == "start":
            return _start(device)
        if stage == "memory":
            with memory.most_of_it(device) as buffers:
                speed = self._repeat(memory.passes(device, buffers), seconds)
            return Outcome("passed", speed=speed, size=sum(buffer.size for buffer in buffers))
        if stage == "host":
            samples = copies.through_the_host(device)
        elif stage == "peer":
            samples = copies.to_a_peer(device, others[0])
        else:
            samples = arithmetic.launches(device, stage)
        return Outcome("passed", speed=self._repeat(samples, seconds))

    def _repeat(self, samples: Generator[float, None, None], seconds: float) -> float:
        """Draw speeds from a generator until the time is up, and return their median."""
        deadline = time.monotonic() + seconds
        speeds: list[float] = []
        with contextlib.closing(samples):
            while len(speeds) < _LEAST_SAMPLES or time.monotonic() < deadline:
                speeds.append(next(samples))
                self._beat()
        return sorted(speeds)[len(speeds) // 2]

    def _cuda(self) -> Cuda:
        if self._library is None:
            if self._root:
                _enter(self._root)
            self._library = Cuda()
        return self._library

    def _device(self, address: str) -> Device:
        if address not in self._devices:
            handles = self._cuda().devices()
            if address not in handles:
                raise CudaError("CUDA does not list this GPU")
            self._devices[address] = Device(self._cuda(), handles[address], self._sources)
            self._beat()
        return self._devices[address]

    def _kind(self, code: int) -> Kind:
        if code == cuda.CUDA_ERROR_LAUNCH_TIMEOUT and any(each.has_watchdog for each in self._devices.values()):
            return "unknown"  # a GPU without a display proves nothing about one with it
        if code in _HARDWARE:
            return "hardware"
        return "suspect" if code in _SUSPECT else "unknown"


def _start(device: Device) -> Outcome:
    if device.capability < _OLDEST:
        raise SkippedError("it is older than Maxwell")
    free, total = device.memory()
    # Inside a container, nvidia-smi does not list the processes outside it.
    if free < total * _LEAST_FREE and not device.is_integrated and not device.is_coherent:
        raise SkippedError(f"it is busy: {1 - free / total:.0%} of its memory is in use")
    return Outcome("passed", size=total)


def _move_near(address: str) -> None:
    """Run on the GPU's own NUMA node, where the pinned memory then lies too. Only the speed depends on it."""
    with contextlib.suppress(OSError, ValueError):
        mask = int(Path(f"/sys/bus/pci/devices/{address}/local_cpus").read_text().replace(",", ""), 16)
        os.sched_setaffinity(0, [cpu for cpu in os.sched_getaffinity(0) if mask >> cpu & 1])


def _enter(root: str) -> None:
    """Take the driver's libraries and devices from another root. Nothing can be imported after this.

    The parts of the C library that the driver needs are loaded first, since those of another release would not fit.
    """
    for name in ("libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"):
        with contextlib.suppress(OSError):
            ctypes.CDLL(name)
    try:
        os.chroot(root)
        os.chdir("/")
    except OSError as error:
        raise CudaError(f"the driver is under {root}, which cannot be entered: {error.strerror}") from None


def _orders() -> Iterator[dict[str, Any]]:
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            lines.put(line)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        yield json.loads(lines.get())


def main(root: str) -> None:
    answers = os.dup(1)
    os.dup2(2, 1)  # whatever the driver prints must not be taken for an answer

    last_beat = 0.0

    def send(line: str) -> None:
        os.write(answers, f"{line}\n".encode())

    def beat() -> None:
        nonlocal last_beat
        if time.monotonic() - last_beat > _BEAT_SECONDS:
            last_beat = time.monotonic()
            send("")

    worker = Worker(root, beat)
    for order in _orders():
        send(json.dumps(worker.obey(**order)))


if __name__ == "__main__":
    main(sys.argv[1])
