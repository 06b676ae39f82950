"""The memory stage, and the patterns that the copies are checked with too."""

import contextlib
import itertools
import random
import struct
from collections.abc import Generator, Iterator, Sequence
from ctypes import c_uint64
from typing import NamedTuple

from remediator.gputest import cuda
from remediator.gputest.cuda import CudaError
from remediator.gputest.device import Device, WrongDataError

GIB = 1 << 30
_ALL_BITS = (1 << 64) - 1
_TALLY = struct.Struct("<4Q")
_SHARE = 0.9  # of the free memory; the driver needs some for itself
_INTEGRATED_SHARE, _INTEGRATED_MOST = 0.25, 8 * GIB  # that memory is the host's own, and the OOM killer would strike


class Buffer(NamedTuple):
    address: int
    size: int
    origin: int  # what the pattern takes for the address. A copy has the origin of its source


class Pattern(NamedTuple):
    """The arguments of the kernels in memory.ptx."""

    multiplier: int
    mask: int

    def word(self, place: int) -> int:
        mixed = place * self.multiplier & _ALL_BITS
        return mixed ^ (mixed >> 32) ^ self.mask

    def inverse(self) -> "Pattern":
        return Pattern(self.multiplier, self.mask ^ _ALL_BITS)


def random_pattern() -> Pattern:
    """Return a pattern in which no two words are equal, which any odd multiplier ensures."""
    return Pattern(random.getrandbits(64) | 1, random.getrandbits(64))


def passes(device: Device, buffers: Sequence[Buffer]) -> Generator[float, None, None]:
    """Test the buffers with one pattern and its inverse after another, and yield the bytes per second of each.

    Every buffer is written before the first is read. So a word has long left the L2 cache when its turn comes, and a
    write that lands in another buffer is found.
    """
    size = sum(buffer.size for buffer in buffers)
    fixed = (Pattern(1, 0), random_pattern(), Pattern(0, 0), Pattern(0, 0x5555_5555_5555_5555))
    for pattern in itertools.chain(fixed, iter(random_pattern, None)):
        seconds = 0.0
        for each in (pattern, pattern.inverse()):
            seconds += fill(device, buffers, each) + check(device, buffers, each)
        yield 4 * size / seconds


@contextlib.contextmanager
def most_of_it(device: Device) -> Iterator[list[Buffer]]:
    """Allocate most of the free memory, in chunks that a launch gets through long before any display watchdog."""
    free, _ = device.memory()
    wanted = int(min(free * _INTEGRATED_SHARE, _INTEGRATED_MOST) if device.is_integrated else free * _SHARE)
    size = power_of_two(min(wanted // 16, GIB))
    buffers: list[Buffer] = []
    with contextlib.ExitStack() as stack:
        with device.allocated(size):  # given back below, so that the tally fits even if the memory runs out
            for _ in range(wanted // size):
                try:
                    address = stack.enter_context(device.allocated(size))
                except CudaError as error:
                    if error.code != cuda.CUDA_ERROR_OUT_OF_MEMORY or not buffers:
                        raise
                    break
                buffers.append(Buffer(address, size, address))
        if not buffers:
            raise CudaError("the GPU has no free memory")
        yield buffers


def power_of_two(most: int) -> int:
    """Return the largest power of two up to `most`, and at least 256: a whole number of words."""
    return 1 << (max(most, 256).bit_length() - 1)


def fill(device: Device, buffers: Sequence[Buffer], pattern: Pattern) -> float:
    """Write the pattern, and return the seconds that it took."""
    return device.timed(_launch_on_each, device, device.kernel("memory.ptx", "fill"), buffers, pattern)


def check(device: Device, buffers: Sequence[Buffer], pattern: Pattern) -> float:
    """Raise WrongDataError unless the buffers hold the pattern. Return the seconds that it took."""
    kernel = device.kernel("memory.ptx", "check")
    with device.allocated(_TALLY.size) as tally:
        device.call("cuMemcpyHtoD_v2", tally, _TALLY.pack(0, 0, _ALL_BITS, 0), _TALLY.size)
        seconds = device.timed(_launch_on_each, device, kernel, buffers, (*pattern, tally))
        read, wrong, first, bits = _TALLY.unpack(device.read(tally, _TALLY.size))
    words = sum(buffer.size for buffer in buffers) // 8
    if read != words:
        raise WrongDataError(f"the GPU counted {read:,} words where there are {words:,}", everywhere=True)
    if wrong:
        message = f"wrong data in {wrong:,} of {words:,} words, first at {first:#x}, in the bits {bits:#x}"
        raise WrongDataError(message, everywhere=wrong == words)
    _check_last_word(device, buffers[-1], pattern)
    return seconds


def _check_last_word(device: Device, buffer: Buffer, pattern: Pattern) -> None:
    """Compute one word on the host, since two kernels that make the same mistake would agree with each other."""
    offset = buffer.size - 8
    found = int.from_bytes(device.read(buffer.address + offset, 8), "little")
    if found != (expected := pattern.word(buffer.origin + offset)):
        raise WrongDataError(f"the host read {found:#x} where it expected {expected:#x}", everywhere=True)


def _launch_on_each(device: Device, kernel: int, buffers: Sequence[Buffer], arguments: Sequence[int]) -> None:
    for buffer in buffers:
        device.launch(kernel, *map(c_uint64, (*buffer, *arguments)))
