"""Setting keys in a TOML file while every other byte stays. The result is parsed, to prove that it did."""

import copy
import json
import re
import tomllib
from collections.abc import Mapping
from typing import Any

Table = tuple[str, ...]

_HEADER = re.compile(r"^[ \t]*(\[.*\])[ \t]*(#.*)?\r?$", re.M)
_VALUE = r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s#]+)"""


def set_keys(text: str, tables: Mapping[Table, Mapping[str, Any]]) -> str:
    """Raises ValueError if the file's layout (an inline table, say) does not allow such an edit."""
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    text = text.removeprefix(mark)
    expected = copy.deepcopy(tomllib.loads(text))
    for table, values in tables.items():
        target = expected
        for key in table:
            target = target.setdefault(key, {})
            if not isinstance(target, dict):
                raise ValueError(f"{key} is not a table")
        for name, value in values.items():
            name = next((key for key in target if key.lower() == name.lower()), name)  # as containerd reads them
            if name not in target or target[name] != value:
                text = _set(text, table, name, value)
                target[name] = value
    if tomllib.loads(text) != expected:
        raise ValueError("the edit would change another setting")
    return mark + text


def _set(text: str, table: Table, name: str, value: Any) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    line = f"{_key(name)} = {json.dumps(value, ensure_ascii=False)}"
    headers = [(match, path) for match in _HEADER.finditer(text) if (path := _path(match[1]))]
    for position, (header, path) in enumerate(headers):
        if path != table:
            continue
        end = headers[position + 1][0].start() if position + 1 < len(headers) else len(text)
        assignment = rf"""^([ \t]*["']?{re.escape(name)}["']?[ \t]*=[ \t]*){_VALUE}"""
        if old := re.compile(assignment, re.M).search(text, header.end(), end):
            return text[: old.end(1)] + line.partition(" = ")[2] + text[old.end() :]
        settings = list(re.compile(r"^([ \t]*)[^\s#][^\r\n]*", re.M).finditer(text, header.start(), end))
        last = settings[-1]
        indent = settings[1][1] if len(settings) > 1 else f"{last[1]}  "
        return f"{text[: last.end()]}{newline}{indent}{line}{text[last.end() :]}"
    gap = "" if not text else newline if text.endswith("\n") else newline * 2
    return f"{text}{gap}[{'.'.join(map(_key, table))}]{newline}  {line}{newline}"


def _path(header: str) -> Table:
    try:
        document: Any = tomllib.loads(header)
    except ValueError:  # a line of an array
        return ()
    path = []
    while isinstance(document, dict) and document:
        ((key, document),) = document.items()
        path.append(key)
    return tuple(path)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.A) else json.dumps(name)
