"""Reads the one-line files of sysfs."""

import os
import re
import stat

from exporter.host.root import Root, UnreadableError

DEVICES = "/sys/bus/pci/devices"
_LONGEST_FILE = 8192
_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


def content(root: Root, path: str, limit: int = _LONGEST_FILE) -> str | None:
    """Return the file's text, or None if it is not there.

    A server has hundreds of these, so this makes fewer calls than `Root.text`, and leaves all but a plain file to it.
    """
    folder, _, name = path.rpartition("/")
    try:
        place = f"{root.path}{root.resolve(folder)}/{name}"
        if stat.S_ISREG(os.lstat(place).st_mode):
            descriptor = os.open(place, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                data = os.read(descriptor, limit + 1)
            finally:
                os.close(descriptor)
            if len(data) <= limit:
                return data.decode(errors="replace").removeprefix("\ufeff").replace("\r\n", "\n").strip()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UnreadableError(f"{path} cannot be read: {error.strerror}") from None
    return root.text(path, limit) if root.exists(path) else None


def text(root: Root, path: str) -> str:
    return content(root, path) or ""


def number(root: Root, path: str) -> int | None:
    """Return the decimal or hexadecimal number in a file, or None if there is no such file."""
    found = content(root, path)
    return None if found is None else parse_number(found, path)


def parse_number(digits: str, path: str) -> int:
    if not re.fullmatch(r"[0-9]{1,20}|0x[0-9a-fA-F]{1,16}", digits):
        raise UnreadableError(f"{path} holds no number")
    return int(digits, 16 if digits.startswith("0x") else 10)


def addresses_in(path: str) -> tuple[str, ...]:
    """Return the PCI functions that a resolved path under /sys/devices passes through, from the root port down."""
    return tuple(filter(_ADDRESS.fullmatch, path.split("/")))
