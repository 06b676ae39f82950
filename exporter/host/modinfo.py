"""What a kernel module's file says of itself: version, licence, kernel and signature.

The nvidia module is some 70 MB, so it is searched as a stream. A compressed one is left to a child process that runs
this file as a script, so that the decompressor's window never counts against the exporter's memory.
"""

import io
import json
import re
import sys
from collections.abc import Callable

LIMIT = 1 << 30
_CHUNK = 1 << 18
_OVERLAP = 4096  # longer than a field, and than a signature
_SIGNED = b"~Module signature appended~\n"
_FIELDS = {
    "version": re.compile(rb"version=(?<![a-z_]version=)([0-9]{3,4}(?:\.[0-9]{1,4}){1,2})[\0\n]"),
    "license": re.compile(rb"license=(NVIDIA|Dual MIT/GPL)[\0\n]"),
    "firmware": re.compile(rb"firmware=(nvidia/[0-9.]{5,14}/gsp)"),
    "vermagic": re.compile(rb"vermagic=([!-~]{1,64})[ \0\n]"),
}


def scan(read: Callable[[int], bytes]) -> dict[str, str]:
    """The fields that were found, and under "signature" the end of a signed file, in hex."""
    found: dict[str, str] = {}
    tail = b""
    for _ in range(LIMIT // _CHUNK):
        chunk = read(_CHUNK)
        if not chunk:
            return found | ({"signature": tail.hex()} if tail.endswith(_SIGNED) else {})
        window = tail + chunk
        for name, pattern in _FIELDS.items():
            if name not in found and (match := pattern.search(window)):
                found[name] = match[1].decode()
        tail = window[-_OVERLAP:]
    raise ValueError("it is larger than any real module")


def _decompress(path: str) -> io.BufferedIOBase:
    import gzip
    import lzma

    if path.endswith(".zst"):
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        return zstd.ZstdFile(path)
    return lzma.LZMAFile(path) if path.endswith(".xz") else gzip.GzipFile(path)


if __name__ == "__main__":
    with _decompress(sys.argv[1]) as module:
        print(json.dumps(scan(module.read)))
