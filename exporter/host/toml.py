"""Reads a host's TOML files without ever quoting them."""

import re
import tomllib
from typing import Any

from exporter.host.root import MIB, Root, UnreadableError


def parse_toml(root: Root, path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(root.text(path, MIB // 2))
    except (ValueError, RecursionError) as error:
        # The parser's own message quotes the file, which may hold a registry's password.
        line = re.search(r"\(at (line \d+), column \d+\)$", str(error))
        raise UnreadableError(f"{path} is not valid TOML{f' ({line[1]})' if line else ''}") from None


def table(document: object, *keys: str) -> dict[str, Any]:
    """The table under these keys; empty if anything on the way is not a table."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}
