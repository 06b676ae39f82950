"""Reads the Boot Loader Specification's entry files, one for each kernel, as Red Hat's `blscfg` command does."""

import posixpath
import re

from exporter.host.grub.menu import Entry
from exporter.host.grub.script import Command
from exporter.host.root import Root, UnreadableError

DIRECTORY = "/boot/loader/entries"

_MAX_ENTRIES = 1000
_SEGMENT = re.compile(r"[0-9]{1,18}|[A-Za-z]+|[~+]")
_TILDE, _END, _PLUS, _LETTERS, _DIGITS = range(5)


def entries(root: Root, directory: str) -> list[Entry]:
    """Return the entries in the order of the menu, which is by file name with the highest version first."""
    names = [name for name in root.names(directory) if name.endswith(".conf") and not name.startswith(".")]
    if len(names) > _MAX_ENTRIES:
        raise UnreadableError(f"{directory} has more than {_MAX_ENTRIES} entries")
    found = [root.parsed(f"{directory}/{name}", _read) for name in names]
    return sorted(filter(None, found), key=_package_order, reverse=True)


def _read(root: Root, path: str) -> Entry | None:
    values: dict[str, str] = {}
    for line in (root.read(path) or b"").decode("utf-8-sig", "replace").splitlines():
        if line.lstrip().startswith("#"):
            continue
        fields = line.split(maxsplit=1)
        if len(fields) < 2:  # GRUB stops reading at such a line, even at an empty one
            break
        values.setdefault(*fields)
    image = values.get("linux") or values.get("efi")
    if not image:
        return None
    load = Command(path, (("linux",), (image.split()[0],)), ())
    return Entry(path, (values.get("title", image),), posixpath.basename(path).removesuffix(".conf"), (load,))


def _package_order(entry: Entry) -> list[list[tuple[int, int, str]]]:
    """Order ids as RPM orders NAME-VERSION-RELEASE. The name is the machine id, so it outranks the version."""
    return [_version_order(field) for field in entry.id.rsplit("-", 2)]


def _version_order(version: str) -> list[tuple[int, int, str]]:
    key = []
    for segment in _SEGMENT.findall(version):
        if segment.isdigit():
            key.append((_DIGITS, int(segment), ""))
        elif segment.isalpha():
            key.append((_LETTERS, 0, segment))
        else:
            key.append((_TILDE if segment == "~" else _PLUS, 0, ""))
    return [*key, (_END, 0, "")]
