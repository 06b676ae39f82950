"""The bundle as a file: a gzipped tar of plain files in one directory, with a manifest of their checksums.

An archive comes from somebody else's machine. It is read as a stream and is never unpacked, and only the documents that
the caller asks for stay in memory.
"""

import gzip
import hashlib
import io
import json
import re
import tarfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from exporter.host.root import MIB

VERSION = 1
DIRECTORY = "gpu-bundle"
MANIFEST = "manifest.json"
LARGEST_ARCHIVE, LARGEST_CONTENT, LARGEST_DOCUMENT = 100 * MIB, 256 * MIB, 16 * MIB
MOST_MEMBERS = 5000

_FORMAT = "nvidia-gpu-exporter bundle"
_LARGEST_HEADER = 16 * 1024
_GZIP = b"\x1f\x8b"
_ADDED_BY_MACOS = re.compile(r"\._.*|\.DS_Store")


class BundleError(Exception):
    """A bundle cannot be read or written. The message is a clause that says why."""


def pack(members: Mapping[str, bytes], about: Mapping[str, Any], created: float) -> bytes:
    """Return the archive. `about` goes into its manifest. Raises BundleError if `read` would refuse it."""
    if len(members) >= MOST_MEMBERS or sum(map(len, members.values())) > LARGEST_CONTENT - 16 * MIB:
        raise BundleError("the evidence is larger than a bundle may be")
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}
    manifest = json.dumps({"format": _FORMAT, "version": VERSION, **about, "sha256": checksums}, indent=1).encode()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6, format=tarfile.GNU_FORMAT) as tar:
        for name, data in {MANIFEST: manifest, **members}.items():
            entry = tarfile.TarInfo(f"{DIRECTORY}/{name}")
            entry.size, entry.mtime, entry.mode = len(data), int(created), 0o600
            tar.addfile(entry, io.BytesIO(data))
    if packed.tell() > LARGEST_ARCHIVE:
        raise BundleError("the evidence is larger than a bundle may be")
    return packed.getvalue()


def read(path: Path, wanted: Collection[str]) -> dict[str, Any]:
    """Return the manifest and the wanted JSON documents by name, once the whole archive has been checked."""
    kept: dict[str, bytearray] = {}
    checksums: dict[str, str] = {}
    try:
        with _opened(path) as file, _unzipped(file) as unzipped:
            for name, chunks in _members(_Stream(unzipped)):
                if name in checksums:
                    raise BundleError(f"it holds {name[:80]!a} twice")
                if len(checksums) == MOST_MEMBERS:
                    raise BundleError(f"it holds more than the limit of {MOST_MEMBERS} files")
                digest = hashlib.sha256()
                for chunk in chunks:
                    digest.update(chunk)
                    if name == MANIFEST or name in wanted:
                        kept.setdefault(name, bytearray()).extend(chunk)
                        if len(kept[name]) > LARGEST_DOCUMENT:
                            raise BundleError(f"its {name} is larger than the limit of {LARGEST_DOCUMENT // MIB} MiB")
                checksums[name] = digest.hexdigest()
    except EOFError:
        raise BundleError("it is cut short; copy it again") from None
    except (gzip.BadGzipFile, zlib.error, tarfile.TarError):
        raise BundleError("it is damaged, or is not a .tar.gz file; copy it again") from None
    except OSError as error:
        raise BundleError(f"it cannot be read: {error.strerror}") from None
    checksums.pop(MANIFEST, None)
    manifest = _checked_manifest(kept, checksums)
    return {MANIFEST: manifest, **{name: _document(kept, name) for name in wanted}}


def _opened(path: Path) -> BinaryIO:
    if path.exists() and not path.is_file():  # a FIFO would never answer
        raise BundleError("it is not a file; expected the .tar.gz file that `nvidia-gpu-exporter bundle` wrote")
    if path.stat().st_size > LARGEST_ARCHIVE:
        raise BundleError(f"it is larger than the limit of {LARGEST_ARCHIVE // MIB} MiB")
    return path.open("rb")


def _unzipped(file: BinaryIO) -> BinaryIO | gzip.GzipFile:
    """Some browsers unzip what they download, and leave a plain tar."""
    start = file.read(tarfile.BLOCKSIZE)
    file.seek(0)
    is_a_tar = not start.startswith(_GZIP) and start[257:].startswith(b"ustar")
    return file if is_a_tar else gzip.GzipFile(fileobj=file)


class _Stream:
    """The unzipped bytes, counted against the limit."""

    def __init__(self, file: BinaryIO | gzip.GzipFile) -> None:
        self._file = file
        self._left = LARGEST_CONTENT

    def chunks(self, size: int) -> Iterator[bytes]:
        """Yield the next `size` bytes, and skip the padding that follows them in a tar."""
        padding = -size % tarfile.BLOCKSIZE
        self._count(size + padding)
        while size > 0:
            chunk = self._file.read(min(size, MIB))
            if not chunk:
                raise EOFError
            size -= len(chunk)
            yield chunk
        self._file.read(padding)

    def take(self, size: int) -> bytes:
        return b"".join(self.chunks(size))

    def finish(self) -> None:
        """Read to the end, where gzip compares its own checksum."""
        while chunk := self._file.read(MIB):
            self._count(len(chunk))
            if chunk.strip(b"\0"):
                raise BundleError("it holds further data after its last file")

    def _count(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise BundleError(f"it unpacks to more than the limit of {LARGEST_CONTENT // MIB} MiB")


def _members(stream: _Stream) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Yield each file's name inside the bundle's directory, and its content.

    The headers are walked here, because tarfile follows extended headers of any size and number before it shows one.
    """
    extended: dict[str, str] = {}
    for _ in range(8 * MOST_MEMBERS):  # macOS writes four headers for each file and for each directory
        block = stream.take(tarfile.BLOCKSIZE)
        if not block.strip(b"\0"):
            stream.finish()
            return
        entry = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        if entry.size < 0 or (entry.size and entry.isdir()):
            raise tarfile.HeaderError
        if entry.type in (tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE) and entry.size <= _LARGEST_HEADER:
            if extended:  # tar programs differ in which of two they believe
                raise tarfile.HeaderError
            extended = _extended_header(entry.type, stream.take(entry.size))
            continue
        if "size" in extended or any(key.startswith("GNU.sparse") for key in extended):
            raise tarfile.HeaderError  # tar would find other files than we do
        name, extended = extended.get("path") or entry.name, {}
        top, *parts = name.removesuffix("/").removeprefix("./").split("/")
        if entry.type not in (tarfile.REGTYPE, tarfile.DIRTYPE):
            raise BundleError(f"it holds {name[:80]!a}, which is a link or some other entry that is no plain file")
        is_beside_it = not parts and (_ADDED_BY_MACOS.fullmatch(top) or (top == "." and entry.isdir()))
        if (top != DIRECTORY and not is_beside_it) or {"", ".", ".."}.intersection(parts):
            raise BundleError(f"it holds {name[:80]!a}, which lies outside the directory {DIRECTORY}")
        if entry.type == tarfile.REGTYPE:
            yield "/".join(parts) or f"../{top}", stream.chunks(entry.size)
    raise BundleError(f"it holds more than the limit of {MOST_MEMBERS} files")


def _extended_header(kind: bytes, data: bytes) -> dict[str, str]:
    """Return what a GNU long name or a pax header says of the next entry. A pax record is "LENGTH KEY=VALUE\\n"."""
    if kind == tarfile.GNUTYPE_LONGNAME:
        return {"path": data.partition(b"\0")[0].decode(errors="surrogateescape")}
    records = {}
    while data:
        start = re.match(rb"(\d{1,5}) ([^=]+)=", data)
        if not start or not start.end() < (length := int(start[1])) <= len(data):
            raise tarfile.HeaderError
        records[start[2].decode(errors="replace")] = data[start.end() : length - 1].decode(errors="surrogateescape")
        data = data[length:]
    return records


def _checked_manifest(kept: Mapping[str, bytearray], checksums: dict[str, str]) -> dict[str, Any]:
    manifest = _document(kept, MANIFEST)
    version, listed = manifest.get("version"), manifest.get("sha256")
    if manifest.get("format") != _FORMAT or type(version) is not int or version < 1:
        raise BundleError(f"its {MANIFEST} is not that of a bundle")
    if version > VERSION:
        raise BundleError(f"its format version is {version}, and this release reads {VERSION}; upgrade to read it")
    if not isinstance(listed, dict):
        raise BundleError(f"its {MANIFEST} has no checksums")
    for name in sorted({*listed, *checksums}):
        is_from_macos = name not in listed and _ADDED_BY_MACOS.fullmatch(name.rpartition("/")[2])
        if listed.get(name) != checksums.get(name) and not is_from_macos:
            raise BundleError(f"{name[:80]!a} was changed, added or removed after the bundle was made")
    return manifest


def _document(kept: Mapping[str, bytearray], name: str) -> dict[str, Any]:
    if name not in kept:
        raise BundleError(f"it has no {name}")
    try:
        document = json.loads(kept[name])
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise BundleError(f"its {name} is not a JSON object")
    return document
