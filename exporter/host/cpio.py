"""Finds the version of the nvidia module in an initramfs.

An image is a row of cpio archives. The first ones are plain, and the last is usually compressed. This module runs as a
child process, so that the decompressors' windows never count against the exporter's memory.
"""

import bz2
import gzip
import io
import lzma
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

from exporter.host import modinfo

_HEADER_BYTES = 110
_MAGICS = (b"070701", b"070702")
_LONGEST_NAME = 4096
_CHUNK = 1 << 20


class ImageError(Exception):
    """The image cannot be read. The message says why, and never quotes it."""


def module_version(image: BinaryIO, name: re.Pattern[str]) -> str:
    """Return the version of the module whose file name matches, or "" if the image has none.

    Raises ImageError, or a decompressor's own error, if the image cannot be read that far.
    """
    for path, size, stream in _members(image):
        if size and "modules/" in path and name.fullmatch(path.rpartition("/")[2]):
            content = io.BufferedReader(_Slice(stream, size))
            module = content if path.endswith(".ko") else _unpacked(content, content.peek(6)[:6])
            if version := modinfo.scan(module.read).get("version"):
                return version
            raise ImageError("its nvidia module names no version")
    return ""


def _members(stream: BinaryIO, *, packed: bool = False) -> Iterator[tuple[str, int, BinaryIO]]:
    """Yield each member's path and size, with the stream at its content. Whoever reads from that must not go on."""
    complete = False
    while magic := _after_padding(stream):
        if magic not in _MAGICS:
            if packed:
                raise ImageError("it holds something other than a cpio archive")
            stream.seek(-len(magic), io.SEEK_CUR)
            yield from _members(_unpacked(stream, magic), packed=True)
            return
        header = magic + _exactly(stream, _HEADER_BYTES - len(magic))
        size, name_size = int(header[54:62], 16), int(header[94:102], 16)
        if not 0 < name_size <= _LONGEST_NAME or size < 0:
            raise ImageError("it has a damaged header")
        path = _exactly(stream, name_size + -(_HEADER_BYTES + name_size) % 4).partition(b"\0")[0]
        yield path.decode(errors="replace"), size, stream
        for start in range(0, size, _CHUNK):
            _exactly(stream, min(_CHUNK, size - start))
        complete = path == b"TRAILER!!!"
    if not complete:
        raise ImageError("it is cut short")


def _after_padding(stream: BinaryIO) -> bytes:
    """Return the six bytes that follow any zeros, or nothing at the end."""
    magic = b""
    while len(magic) < 6 and (more := stream.read(6 - len(magic))):
        magic = (magic + more).lstrip(b"\0")
    return magic


def _exactly(stream: BinaryIO, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise ImageError("it is cut short")
    return data


def _zstd(stream: BinaryIO) -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdFile(stream)


_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": _zstd,
    b"\xfd7zXZ\0": lzma.open,
    b"\x5d\0\0": lzma.open,
    b"BZh": bz2.open,
}


def _unpacked(stream: BinaryIO, magic: bytes) -> BinaryIO:
    for start, unpack in _UNPACKERS.items():
        if magic.startswith(start):
            return cast(BinaryIO, unpack(stream))
    raise ImageError("it is not packed with gzip, zstd, xz or bzip2")


class _Slice(io.RawIOBase):
    """This is the next `size` bytes of a stream."""

    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._stream, self._left = stream, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(min(len(buffer), self._left))
        self._left -= len(data)
        buffer[: len(data)] = data
        return len(data)


def _main(path: str, name: str) -> None:
    try:
        with Path(path).open("rb") as image:
            print(module_version(image, re.compile(name)))
    except OSError as error:
        sys.exit(error.strerror or "it is damaged")
    except ImageError as error:
        sys.exit(str(error))
    except Exception:  # each decompressor has its own, whose message may quote the file
        sys.exit("it is damaged")


if __name__ == "__main__":
    _main(*sys.argv[1:])
