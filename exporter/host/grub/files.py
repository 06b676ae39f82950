"""Finds the files that a GRUB script names on the host, and reads GRUB's saved variables."""

import re
import stat

from exporter.host.grub.menu import UNKNOWN
from exporter.host.root import Root

HOST = "(host)"  # GRUB's name for a device, given here to the host's whole tree

# GRUB's paths start at the top of a partition, and any of these may be one.
_MOUNT_POINTS = ("/boot", "", "/boot/efi")
_DEVICE = re.compile(r"\([^)]*\)")
_ENVIRONMENT_HEADER = "# GRUB Environment Block\n"
_ENVIRONMENT_LINE = re.compile(r"((?:[^\\\n]|\\.)*+)\n", re.DOTALL)
_DISK_BLOCKS = re.compile(r"(?:\([^)]*\))?[0-9]+\+[0-9]+")


def locate(root: Root, path: str) -> str | None:
    """Return the host's path of a file, "" if there is no such file, or None if it may be on a disk out of sight."""
    if UNKNOWN in path:
        return None
    if path.startswith(HOST):
        return root.first(path.removeprefix(HOST))
    device = _DEVICE.match(path)
    on_device = path[device.end() :] if device else path
    if on_device.startswith("/") and (found := root.first(*(top + on_device for top in _MOUNT_POINTS))):
        return found
    return None if device else ""


def test(root: Root, option: str, path: str) -> bool | None:
    """Return the result of `test` with -d, -e, -f or -s, or None if the file is out of sight."""
    located = locate(root, path)
    if located is None:
        return None
    found = root.stat(located) if located else None
    if found is None:
        return False
    is_directory = stat.S_ISDIR(found.st_mode)
    results = {"-e": True, "-d": is_directory, "-f": not is_directory, "-s": not is_directory and found.st_size > 0}
    return results[option]


def is_disk_blocks(path: str) -> bool:
    """Return whether a path names raw sectors, such as "(hd0,2)512+1"."""
    return _DISK_BLOCKS.fullmatch(path) is not None


def read_environment(root: Root, path: str) -> dict[str, str]:
    """Return the variables in a grubenv file. GRUB ignores the whole file unless its first line is exactly right."""
    text = (root.read(path) or b"").decode(errors="replace")
    if not text.startswith(_ENVIRONMENT_HEADER):
        return {}
    variables = {}
    position = 0
    while line := _ENVIRONMENT_LINE.match(text, position):
        position = line.end()
        name, equals, value = line[1].partition("=")
        if equals and not name.startswith("#"):
            variables[name] = re.sub(r"\\(.)", r"\1", value, flags=re.DOTALL)
    return variables
