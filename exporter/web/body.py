"""A response made of parts that seldom change, so that each is compressed once and not on every scrape."""

import struct
import zlib
from functools import cached_property, lru_cache

_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x04\xff"
_MAX_STORED = 0xFFFF


class Body:
    def __init__(self, *parts: bytes, reusing: "Body | None" = None) -> None:
        self.parts = parts
        self._size = sum(map(len, parts))
        earlier = reusing._deflated if reusing else {}
        self._deflated: dict[bytes, bytes] = {part: earlier[part] for part in parts if part in earlier}
        self._checksums: list[int] = []  # of the text up to the end of each part
        if reusing:
            for part, earlier_part, checksum in zip(parts, reusing.parts, reusing._checksums, strict=False):
                if part != earlier_part:
                    break
                self._checksums.append(checksum)

    def plain(self, tail: bytes) -> bytes:
        return b"".join((*self.parts, tail))

    def gzip(self, tail: bytes) -> bytes:
        """One gzip member, since not every client reads two: each part's deflate blocks, and then the tail's."""
        blocks, checksum = self._compressed
        if len(tail) <= _MAX_STORED // 8:
            last = struct.pack("<BHH", 1, len(tail), len(tail) ^ _MAX_STORED) + tail  # stored as it is
        else:
            last = zlib.compress(tail, level=1, wbits=-15)
        trailer = struct.pack("<II", zlib.crc32(tail, checksum), (self._size + len(tail)) & 0xFFFF_FFFF)
        return b"".join((_GZIP_HEADER, blocks, last, trailer))

    @cached_property
    def _compressed(self) -> tuple[bytes, int]:
        checksum = self._checksums[-1] if self._checksums else 0
        for part in self.parts[len(self._checksums) :]:
            checksum = zlib.crc32(part, checksum)
            self._checksums.append(checksum)
            if part not in self._deflated:
                deflate = zlib.compressobj(level=1, wbits=-12, memLevel=5)  # small tables are quicker to set up
                self._deflated[part] = deflate.compress(part) + deflate.flush(zlib.Z_SYNC_FLUSH)
        return b"".join(map(self._deflated.__getitem__, self.parts)), checksum


@lru_cache(maxsize=8)
def accepts_gzip(header: str) -> bool:
    weights = {}
    for entry in header.lower().replace(" ", "").split(","):
        coding, _, weight = entry.partition(";q=")
        weights[coding] = weight or "1"
    return bool(weights.get("gzip", weights.get("*", "0")).strip("0."))
