"""The process that talks to NVML. It may hang or crash at any call; the serving process expects both."""

import mmap
import os
import sys
import time
from functools import partial
from pathlib import Path

import pynvml as nvml

from exporter.gpu.nvml import errors
from exporter.gpu.nvml.device import Device, Driver
from exporter.gpu.nvml.messages import BOARD_BYTES, MAX_GPUS, Changes, Measurement, Reply, Request, Start, receive, send
from exporter.gpu.nvml.xids import XidListener
from exporter.gpu.readings import HUNG, NO_CODE, unnamed
from exporter.gpu.single_flight import SingleFlight


class _Session:
    """From `nvmlInit` until the driver changes."""

    def __init__(self, start: Start, board: mmap.mmap) -> None:
        nvml.nvmlInit()
        self._library = _library_path()
        self._fingerprint = self._take_fingerprint()
        version, count, _ = self._fingerprint
        self._board = memoryview(board).cast("d")
        self._xids = XidListener()
        driver = Driver(version, _cuda_version(), count)
        self._devices = [Device(index, driver, start.options, self._xids) for index in range(min(count, MAX_GPUS))]
        self._calls: SingleFlight[int, tuple[Measurement, int]] = SingleFlight(start.stuck)
        self._stuck = start.stuck

    def answer(self, request: Request) -> tuple[Reply, list[Measurement]]:
        """Return the reply without its GPUs, and what was read of each."""
        try:
            if self._take_fingerprint() != self._fingerprint:
                return Reply(error="the driver or its GPUs changed", xids=self._xids.take(), spent=True), []
        except nvml.NVMLError as error:
            if error.value in errors.DRIVER_GONE:
                return Reply(code=error.value, error=errors.explain(error), xids=self._xids.take(), spent=True), []

        jobs = {each.index: partial(self._read, each) for each in self._devices if each.index not in request.skip}
        stagger = min(0.25, (request.deadline - time.monotonic()) / (2 * len(jobs) + 1))
        results = self._calls.gather(jobs, request.deadline, stagger)
        self._stuck = tuple(i for i in dict.fromkeys((*self._stuck, *jobs)) if i in jobs and i not in results)
        gpus = [
            results[index][0] if index in results else _unread(index, request.skip.get(index, HUNG))
            for index in range(len(self._devices))
        ]
        code = next((code for _, code in results.values() if code), 0)
        # With every GPU failing there is nothing to lose by a new start, and stale handles may be the cause.
        spent = len(results) == len(gpus) and not any(each.gpu.info for each in gpus)
        problem = ""
        if spent:
            problem = "NVML can read no GPU" if gpus else "NVML lists no GPU"
        elif partly_read := [each for each in gpus if each.batch_error]:
            code, problem = code or partly_read[0].batch_error, "; ".join(map(_explain_gap, partly_read))
        opened = sum(device.opened for device in self._devices)
        opened_at = max((device.opened_at for device in self._devices), default=0)
        return Reply([], code, problem, self._stuck, self._xids.take(), spent, opened, opened_at), gpus

    def _read(self, device: Device) -> tuple[Measurement, int]:
        self._board[device.index] = time.monotonic()
        try:
            return device.measure()
        except Exception as error:  # such as text that the binding cannot decode
            return _unread(device.index, f"gives an unreadable answer: {error!r:.200}"), NO_CODE
        finally:
            self._board[device.index] = 0

    def _take_fingerprint(self) -> tuple[str, int, int | None]:
        try:
            inode = self._library.stat().st_ino if self._library else None
        except OSError:
            inode = None
        return nvml.nvmlSystemGetDriverVersion(), nvml.nvmlDeviceGetCount(), inode


def _unread(index: int, problem: str) -> Measurement:
    return Measurement(unnamed(index, problem), {}, {})


def _explain_gap(measurement: Measurement) -> str:
    cause = errors.explain(nvml.NVMLError(measurement.batch_error))
    return f"GPU {measurement.gpu.pci_bus_id} no longer reports its memory errors, links or recovery action ({cause})"


def _library_path() -> Path | None:
    """The file that was loaded. An upgrade deletes or replaces it, and the copy in memory would hide the mismatch."""
    mappings = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    return next((Path(line.split(maxsplit=5)[5]) for line in mappings if "/libnvidia-ml.so" in line), None)


def _cuda_version() -> str:
    try:
        version = nvml.nvmlSystemGetCudaDriverVersion()
    except nvml.NVMLError:
        return ""
    return f"{version // 1000}.{version % 1000 // 10}"


def _serve(requests: int, replies: int, board: mmap.mmap) -> None:
    start = receive(requests)
    assert isinstance(start, Start)
    session, changes = None, Changes()
    while True:
        request = receive(requests)
        assert isinstance(request, dict)
        try:
            session = session or _Session(start, board)
        except nvml.NVMLError as error:
            message = changes.pack(Reply(code=error.value, error=errors.explain(error), spent=True), [])
        else:
            message = changes.pack(*session.answer(Request(**request)))
        send(replies, message)


if __name__ == "__main__":
    private_stdout = os.dup(1)
    os.dup2(2, 1)  # what the library prints must not reach the pipe
    try:
        _serve(0, private_stdout, mmap.mmap(int(sys.argv[1]), BOARD_BYTES))
    except (EOFError, BrokenPipeError):
        os._exit(0)  # a clean shutdown would wait for stuck calls
