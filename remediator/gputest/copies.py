"""The copy stages: to the host and back, and from one GPU to another.

A destination first gets the inverse of the pattern, so a copy that never arrives is wrong in every bit.
"""

from collections.abc import Generator

from remediator.gputest import memory
from remediator.gputest.device import Device, SkippedError
from remediator.gputest.memory import Buffer

_HOST_BYTES = 64 << 20  # pinned, and so it counts against a container's memory limit
_PEER_BYTES = 256 << 20


def through_the_host(device: Device) -> Generator[float, None, None]:
    """Copy a pattern to the host and into another buffer, check it there, and yield the bytes per second."""
    size = _size(_HOST_BYTES, device)
    with device.allocated(size) as first, device.allocated(size) as second, device.pinned(size) as host:
        source, copy = Buffer(first, size, first), Buffer(second, size, first)
        while True:
            pattern = memory.random_pattern()
            memory.fill(device, [source], pattern)
            memory.fill(device, [copy], pattern.inverse())
            seconds = device.timed(device.call, "cuMemcpyDtoH_v2", host, first, size)
            seconds += device.timed(device.call, "cuMemcpyHtoD_v2", second, host, size)
            memory.check(device, [copy], pattern)
            yield 2 * size / seconds


def to_a_peer(sender: Device, receiver: Device) -> Generator[float, None, None]:
    """Copy a pattern one way, have the receiver check it, and yield the bytes per second.

    If the sender read it back instead, a path that sends writes and reads to the same wrong place would pass.
    """
    if not sender.get("cuDeviceCanAccessPeer", sender.handle, receiver.handle):
        raise SkippedError("there is no direct path")
    size = _size(_PEER_BYTES, sender, receiver)
    with sender.allocated(size) as first, receiver.allocated(size) as second:
        source, copy = Buffer(first, size, first), Buffer(second, size, first)
        sender.call("cuCtxEnablePeerAccess", receiver.context, 0)  # without it, the copy goes through the host
        try:
            while True:
                pattern = memory.random_pattern()
                memory.fill(sender, [source], pattern)
                memory.fill(receiver, [copy], pattern.inverse())
                arguments = (second, receiver.context, first, sender.context, size)
                seconds = sender.timed(sender.call, "cuMemcpyPeer", *arguments)
                sender.call("cuCtxSynchronize")
                receiver.call("cuCtxSynchronize")
                memory.check(receiver, [copy], pattern)
                yield size / seconds
        finally:
            sender.undo("cuCtxDisablePeerAccess", receiver.context)  # without NVSwitch, a GPU can have only 8 peers


def _size(most: int, *devices: Device) -> int:
    return memory.power_of_two(min(most, *(device.memory()[0] // 16 for device in devices)))
