"""Changes a JSON file, and keeps the order of its keys, its indentation and its line ends."""

import json
import re
from collections.abc import Callable
from typing import Any

_BYTE_ORDER_MARK = "\ufeff"


def edited(text: str, change: Callable[[dict[str, Any]], None]) -> str:
    """Return the text after `change` has worked on its object. Raises ValueError if a setting could be lost."""
    mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    body = text.removeprefix(mark)
    document = _load(body)
    change(document)
    if document == _load(body):
        return text
    indent = re.search(r"^[ \t]+(?=\")", body, re.M)
    result = json.dumps(document, indent=indent[0] if indent else 4, ensure_ascii=False, allow_nan=False) + "\n"
    return mark + (result.replace("\n", "\r\n") if "\r\n" in body else result)


def _load(text: str) -> dict[str, Any]:
    document = json.loads(text.strip() or "{}", object_pairs_hook=_without_repeats)
    if not isinstance(document, dict):
        raise ValueError("it is not an object")
    return document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Go merges two objects under one key, where Python would keep only the second."""
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("a key stands twice")
    return found
