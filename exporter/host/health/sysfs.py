"""Reads the one-line files of sysfs."""

import re

from exporter.host.root import Root, UnreadableError

DEVICES = "/sys/bus/pci/devices"
_LONGEST_FILE = 8192
_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


def text(root: Root, path: str) -> str:
    return root.text(path, _LONGEST_FILE)


def number(root: Root, path: str) -> int | None:
    """Return the decimal or hexadecimal number in a file, or None if there is no such file."""
    content = root.read(path, _LONGEST_FILE)
    return None if content is None else parse_number(content.decode("utf-8-sig", "replace").strip(), path)


def parse_number(content: str, path: str) -> int:
    if not re.fullmatch(r"[0-9]{1,20}|0x[0-9a-fA-F]{1,16}", content):
        raise UnreadableError(f"{path} holds no number")
    return int(content, 16 if content.startswith("0x") else 10)


def addresses_in(path: str) -> tuple[str, ...]:
    """Return the PCI functions that a resolved path under /sys/devices passes through, from the root port down."""
    return tuple(filter(_ADDRESS.fullmatch, path.split("/")))
