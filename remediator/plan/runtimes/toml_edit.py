"""Sets keys in a TOML file, and keeps its comments, layout and line ends."""

import tomllib
from collections.abc import Mapping, MutableMapping
from typing import Any

import tomlkit
from tomlkit import items
from tomlkit.exceptions import TOMLKitError

Table = tuple[str, ...]

_BYTE_ORDER_MARK = "\ufeff"


def set_keys(text: str, tables: Mapping[Table, Mapping[str, Any]]) -> str:
    """Return the edited text. Raises ValueError if the file's layout does not allow the edit.

    tomlkit makes the edit. The result is then read with Python's own parser, to prove that no other setting changed.
    """
    mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    newline = "\r\n" if 0 < text.count("\n") == text.count("\r\n") else "\n"
    text = text.removeprefix(mark).replace(newline, "\n")
    expected = tomllib.loads(text)
    for path, values in tables.items():
        _update(expected, path, values)
        try:
            text = _edited(text, path, values)
        except TOMLKitError:
            raise ValueError("tomlkit cannot edit this layout") from None
    if tomllib.loads(text) != expected:
        raise ValueError("the edit would change another setting")
    return mark + text.replace("\n", newline)


def _edited(text: str, path: Table, values: Mapping[str, Any]) -> str:
    document = tomlkit.parse(text)
    if _find(document, path) is not None:
        _update(document, path, values)
        return document.as_string()
    # A new table goes at the end, where it cannot come between a comment and the table that the comment is about.
    addition = tomlkit.document()
    _update(addition, path, values)
    if not text:
        return addition.as_string()
    return text.removesuffix("\n") + "\n\n" + addition.as_string()


def _find(document: Mapping[str, Any], path: Table) -> Any:
    found: Any = document
    for key in path:
        if key not in found:
            return None
        found = found[key]
    return found


def _update(document: MutableMapping[str, Any], path: Table, values: Mapping[str, Any]) -> None:
    table = document
    for key in path:
        if key not in table:
            table[key] = {}
        table = table[key]
        if not isinstance(table, MutableMapping):
            raise ValueError(f"{key} is not a table")
    for name, value in values.items():
        spelling = next((key for key in table if key.lower() == name.lower()), None)  # containerd ignores case
        if spelling is None:
            _add(table, name, value)
        elif table[spelling] != value:
            table[spelling] = value


def _add(table: MutableMapping[str, Any], name: str, value: Any) -> None:
    """Add a key after the table's last one. tomlkit would put it after the comments that introduce the next table."""
    if not isinstance(table, items.Table):
        table[name] = value
        return
    body, trailing = table.value.body, []
    while body and isinstance(body[-1][1], items.Whitespace | items.Comment):
        trailing.append(body.pop())
    indents = [item.trivia.indent for key, item in body if key and not isinstance(item, items.Table | items.AoT)]
    added = tomlkit.item(value)
    table[name] = added
    if indents:
        added.trivia.indent = indents[-1]
    body.extend(reversed(trailing))
