"""Names and versions from an RPM database, in its three formats: SQLite, SUSE's ndb and RHEL 8's Berkeley DB.

The host pod has no rpm program that fits the host, and rpm writes lock files even to answer a query. Each format
stores the same package headers, and five fields of those are all that we need.
"""

import struct
from collections.abc import Iterator
from contextlib import closing
from typing import BinaryIO

from exporter.frozen import frozen
from exporter.host.root import MIB, Root, UnreadableError

DIRECTORIES = ("/usr/lib/sysimage/rpm", "/var/lib/rpm")
_NAME, _VERSION, _RELEASE, _EPOCH, _ARCH = 1000, 1001, 1002, 1003, 1022
_HEAD = 128 * 1024  # a header's index comes first, and these fields lead its data
_MAX_SIZE = 2048 * MIB


@frozen
class Rpm:
    name: str
    epoch: int
    version: str
    release: str
    arch: str


def find(root: Root) -> str:
    names = ("rpmdb.sqlite", "Packages.db", "Packages")
    return root.first(*(f"{directory}/{name}" for name in names for directory in DIRECTORIES))


def read(root: Root, path: str) -> Iterator[Rpm]:
    with root.open(path) as file:
        try:
            if file.seek(0, 2) > _MAX_SIZE:
                raise UnreadableError(f"{path} is larger than the limit of {_MAX_SIZE // MIB} MiB")
            if path.endswith(".sqlite"):
                yield from map(_header, _sqlite(root, path))
            else:
                yield from map(_header, _ndb(file) if path.endswith(".db") else _berkeley(file))
        except (struct.error, ValueError, KeyError, TypeError):
            raise UnreadableError(f"{path} is damaged, or is not an RPM database") from None


def _header(blob: bytes) -> Rpm:
    (entries,) = struct.unpack_from(">I", blob)
    data = 8 + 16 * entries
    places = {tag: data + offset for tag, _, offset, _ in struct.iter_unpack(">IIiI", blob[8:data])}

    def text(tag: int) -> str:
        return blob[places[tag] : blob.index(b"\0", places[tag])].decode("utf-8", "replace")

    epoch = struct.unpack_from(">I", blob, places[_EPOCH])[0] if _EPOCH in places else 0
    has_arch = _ARCH in places and b"\0" in blob[places[_ARCH] :]  # it follows the description, which can be long
    return Rpm(text(_NAME), epoch, text(_VERSION), text(_RELEASE), text(_ARCH) if has_arch else "")


def _sqlite(root: Root, path: str) -> Iterator[bytes]:
    import sqlite3  # 1 MiB that a node with dpkg never needs

    located = root.locate(path)
    if not (located.resolve().exists() and located.resolve().samefile(located)):
        raise UnreadableError(f"SQLite would follow {root.path} out of the root: mount the host instead")
    try:
        # immutable: take no lock and create no file. rpm folds its write-ahead log into the database as it exits.
        with closing(sqlite3.connect(f"{located.as_uri()}?immutable=1", uri=True)) as database:
            database.execute("PRAGMA cache_size = 16")
            for (blob,) in database.execute("SELECT substr(blob, 1, ?) FROM Packages", (_HEAD,)):
                yield blob
    except sqlite3.Error as error:
        raise ValueError from error


def _ndb(file: BinaryIO) -> Iterator[bytes]:
    """Pages of 16-byte slots, the first two of which are the file's header. A slot points to a blob."""
    magic, _, _, pages = struct.unpack("<4sIII", _at(file, 0, 16))
    if magic != b"RpmP" or pages > 2048:
        raise ValueError
    for magic, index, block, _ in struct.iter_unpack("<4sIII", _at(file, 32, pages * 4096 - 32)):
        if magic != b"Slot":
            raise ValueError
        if index:
            _, _, _, length = struct.unpack("<4sIII", _at(file, block * 16, 16))
            yield file.read(min(length, _HEAD))


def _berkeley(file: BinaryIO) -> Iterator[bytes]:
    """A hash database. A value is either on its hash page, or in a chain of overflow pages."""
    hash_pages, inline, overflow, page_header = (2, 13), 1, 3, 26
    magic, _, size, last = struct.unpack("<12xIII8xI", _at(file, 0, 36))
    if magic != 0x061561 or not 512 <= size <= 65536:
        raise ValueError
    for number in range(1, last + 1):
        page = _at(file, number * size, size)
        entries, kind = struct.unpack_from("<20xH3xB", page)
        places = struct.unpack_from(f"<{entries}H", page, page_header) if kind in hash_pages else ()
        for key, value in zip(places[::2], places[1::2], strict=True):
            if page[key + 1 : key + 5] == bytes(4):  # record 0 is a counter
                continue
            if page[value : value + 1] == bytes([inline]):
                yield page[value + 1 : key]
            elif page[value : value + 1] == bytes([overflow]):
                (following,) = struct.unpack_from("<I", page, value + 4)
                parts: list[bytes] = []
                while following and len(parts) * size < _HEAD:
                    part = _at(file, following * size, size)
                    following, used = struct.unpack_from("<16xI2xH", part)
                    parts.append(part[page_header : page_header + used])
                yield b"".join(parts)


def _at(file: BinaryIO, offset: int, length: int) -> bytes:
    if length < 0:
        raise ValueError
    file.seek(offset)
    return file.read(length)
