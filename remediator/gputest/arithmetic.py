"""The arithmetic stages. Their kernels are the load and the exact test at once; the PTX files explain the sums."""

import random
import struct
from collections.abc import Generator
from ctypes import c_uint32, c_uint64
from typing import NamedTuple

from remediator.gputest.device import THREADS_PER_BLOCK, Device, SkippedError, WrongDataError

_FIRST_ROUNDS = 8
_LAUNCH_SECONDS = 0.05  # a launch grows to between this and twice this; a display watchdog allows a few seconds
_UNWRITTEN = 0xFFFF_FFFF  # as a sum it is a NaN, and no SM has this number
_MOST_NAMED = 4


class Sum(NamedTuple):
    file: str
    capability: tuple[int, int]  # the oldest that has its instructions
    start: int
    per_round: int
    most_rounds: int  # beyond this, the sum would no longer be exact
    operations: int  # of one thread in one round


SUMS = {
    "fp32": Sum("fma.ptx", (5, 0), start=6, per_round=4, most_rounds=1 << 21, operations=16),
    "fp64": Sum("fma.ptx", (5, 0), start=6, per_round=4, most_rounds=1 << 21, operations=16),
    "tensor": Sum("tensor.ptx", (7, 5), start=28, per_round=64, most_rounds=1 << 16, operations=256),
}


def launches(device: Device, name: str) -> Generator[float, None, None]:
    """Launch the kernel again and again, check every thread's sum, and yield the operations per second.

    The first launches are short, and double in length until they are long enough to load the GPU and to be timed.
    """
    kind = SUMS[name]
    if device.capability < kind.capability:
        raise SkippedError("it needs compute capability {}.{}".format(*kind.capability))
    kernel, threads, rounds = device.kernel(kind.file, name), device.blocks * THREADS_PER_BLOCK, _FIRST_ROUNDS
    with device.allocated(threads * 8) as sums, device.allocated(threads * 4) as sms:
        while True:
            device.call("cuMemsetD32_v2", sums, _UNWRITTEN, threads * 2)
            device.call("cuMemsetD32_v2", sms, _UNWRITTEN, threads)
            arguments = (c_uint64(sums), c_uint64(sms), c_uint32(random.getrandbits(32)), c_uint32(rounds))
            seconds = device.timed(device.launch, kernel, *arguments)
            found, expected = device.read(sums, threads * 8), kind.start + kind.per_round * rounds
            if found != struct.pack("<d", expected) * threads:
                raise _wrong_sums(found, device.read(sms, threads * 4), expected)
            if seconds < _LAUNCH_SECONDS and rounds < kind.most_rounds:
                rounds *= 2
            else:
                yield threads * rounds * kind.operations / seconds


def _wrong_sums(sums: bytes, sms: bytes, expected: int) -> WrongDataError:
    results = list(zip(memoryview(sums).cast("d"), memoryview(sms).cast("I"), strict=True))
    wrong = [(value, sm) for value, sm in results if value != expected]
    places = sorted({sm for _, sm in wrong} - {_UNWRITTEN})
    where = f" on {len(places)} SMs" if places else ""
    if 0 < len(places) <= _MOST_NAMED:
        where = f" on SM {', '.join(map(str, places))}"
    message = f"wrong sums in {len(wrong):,} of {len(results):,} threads{where}: {wrong[0][0]!r} instead of {expected}"
    return WrongDataError(message, everywhere=len(wrong) == len(results))
