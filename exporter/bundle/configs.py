"""Strips a config file down to the values that are known to be harmless.

A value stays only if its key is on a list here, or it is a switch, a number, a path or a URL, and no key above it
suggests a secret. Every other value becomes "[hidden]", and comments lose their text. So a setting that nobody has
thought of is hidden. Keys and layout stay, and a file that could not be parsed still cannot, since the planner has to
come to the same result on the stripped file.
"""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from exporter.bundle import credentials
from exporter.bundle.credentials import HIDDEN

_SECRET_KEY = re.compile(r"pass|pwd|secret|token|auth|cred|header|cookie|user|key|cert|licen[cs]e|log-opts", re.I)
_HARMLESS_KEY = re.compile(
    r"(^|[_-]|(?<=[a-z])(?=[A-Z]))(?i:names?|types?|paths?|dirs?|directory|root|version|kind|mode|level|driver|runtimes?"
    r"|snapshotter|image|sandbox|sandboxer|timeout|period|plugins|imports|format|permissions|ldconfig|cgroup|stages"
    r"|capabilities|prefixes|exec-opts)$"
)
_HARMLESS_VALUE = re.compile(
    r"(?i:true|false|null|yes|no|on|off)?|-?\d{1,7}(\.\d{1,4}){0,3}(m?s|[mhkg])?|@?/[\w./*:@-]*|\w+://\S*"
    r"|(PATH|NVIDIA_VISIBLE_DEVICES|NVIDIA_CTK_\w+)=\S*"
    r"|ro|rw|r?bind|nosuid|nodev|noexec|r?private|nvidia[\w.-]*|--[a-z-]+|lib[\w.-]+::/\S+"  # as in CDI specs
    r"|create-symlinks|update-ldcache|enable-cuda-compat|disable-device-node-modification|chmod|prestart"
)
_MARK = "\ufeff"
_INVALID = "<hidden>"  # is neither TOML nor JSON
_LONGEST_STATEMENT = 200  # lines

_TOML_STRING = r'"""(?:\\.|[^\\])*?"{3,5}' + r"|'''.*?'{3,5}" + r'|"(?:\\.|[^"\\\n])*"' + r"|'[^'\n]*'"
_TOML_COMMENT = re.compile(rf"({_TOML_STRING})|#[^\r\n]*", re.S)
_TOML_KEY = re.compile(r"""\s*(?:[\w. \t-]|"[^"\n]*"|'[^'\n]*')+=[ \t]*""")
_TEMPLATE_ACTION = re.compile(r'\s*(?:\{\{[\w\s.,:=$()|-]*(?:"base"[\s.-]*)?\}\}\s*)+')

# The lines of all other files: apt's and dnf's sources, modprobe's rules, and lists of variables.
_HARMLESS_LINE = re.compile(
    r"\s*(deb(-src)?\s|\[[\w .:$@/-]+\]\s*$|(blacklist|alias|softdep)\s|options\s+(nvidia|nouveau|nova|vfio|mlx|ib_)"
    r"|(install|remove)\s+\S+\s+\S+\s*$|(export\s+)?(PATH|NVIDIA_CTK_\w+)="
    r"|(?i:types|uris|suites|components|architectures|signed-by|enabled|trusted|package|pin|pin-priority)\s*:"
    r"|(?i:name|baseurl|metalink|mirrorlist|enabled|type|priority|autorefresh|(repo_)?gpgcheck|gpgkey|exclude\w*)\s*=)"
)
_LIST = re.compile(r"(uris|suites|components)\s*:|(baseurl|gpgkey)\s*=", re.I)
_LIST_ITEMS = re.compile(r"(\s+([a-z-]+|[\w+]+://\S+))+\s*")
_MODULE = re.compile(r"\s*(nvidia|nouveau|nova|vfio|mlx|ib_|rdma_|amdgpu|i915|xe\b|overlay|br_netfilter)[\w-]*\s*")
_LINE_KEY = re.compile(r"(?:export\s+)?[\w.-]{1,40}\s*[=:](?!=|\s*$)|(?:options|install|remove)\s+[\w-]+ ")


def strip(path: str, text: str) -> str:
    """Return the file's text without whatever could be a secret. Its name tells its format."""
    name = path.rpartition("/")[2].lower()
    mark, body = (_MARK, text[1:]) if text.startswith(_MARK) else ("", text)
    if name.endswith((".gpg", ".asc")) or "\0" in text:
        return f"{HIDDEN}\n"
    if ".toml" in name or path.startswith(("/etc/crio/", "/etc/containerd/", "/etc/containers/containers.conf")):
        return mark + "".join(_toml(body))
    if name.endswith((".json", ".yaml", ".yml")):
        return mark + "".join(_json_or_yaml(body, is_json=name.endswith(".json")))
    return mark + "".join(_lines(body, lists_modules="/modules-load.d/" in path))


def _value(keys: Sequence[str], text: str) -> str:
    """Return a setting's value, or what stands in its place."""
    if not text or text.lower() in ("true", "false"):
        return text
    if any(_SECRET_KEY.search(key) and "." not in key for key in keys):  # a dotted key names a plugin or a host
        return HIDDEN
    if _HARMLESS_VALUE.fullmatch(text) or (keys and _HARMLESS_KEY.search(keys[-1]) and text.isprintable()):
        return credentials.strip(text)
    return HIDDEN


def _toml(text: str) -> Iterator[str]:
    """Go through the file one statement at a time, which also serves for a Go template and for a file with a fault."""
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    table: list[str] = []
    index = 0
    while index < len(lines):
        line = lines[index]
        count, document = _toml_statement(lines[index : index + _LONGEST_STATEMENT])
        statement = "".join(lines[index : index + count])
        index += count
        ending = statement[len(statement.rstrip("\r\n")) :]
        key = _TOML_KEY.match(line)
        is_header = line.lstrip().startswith("[")
        if document is None:
            if is_header:
                table = ["secret"]  # nothing tells what the next keys belong to
            # A line that ends in "=" may be base64 text, and is then no key.
            kept = key[0] if key and line[key.end() :].strip("='\" \t\r\n") else ""
            yield line if _TEMPLATE_ACTION.fullmatch(line) else f"{kept}{_INVALID}{ending}"
            continue
        if is_header:
            table = _keys_of_header(document)
        stripped = document if is_header else _toml_stripped(table, document)
        if stripped == document or not key:
            yield credentials.strip_urls(_TOML_COMMENT.sub(lambda match: match[1] or "#", statement))
            continue
        for _ in _keys_of_header(tomllib.loads(f"{key[0]}0")):  # a.b = 1 is a table within a table
            (stripped,) = stripped.values()
        yield f"{credentials.strip_urls(key[0])}{_as_toml(stripped)}{ending}"


def _toml_statement(lines: Sequence[str]) -> tuple[int, dict[str, Any] | None]:
    """Return how many lines the first statement has, and what it says. A faulty one counts as one line."""
    may_go_on = _TOML_KEY.match(lines[0]) and re.search(r"\[|\"\"\"|'''", lines[0])
    for count in range(1, len(lines) + 1 if may_go_on else 2):
        if count == 1 or re.search(r"\]|\"\"\"|'''", lines[count - 1]):
            try:
                return count, tomllib.loads("".join(lines[:count]))
            except (ValueError, RecursionError):
                continue
    return 1, None


def _keys_of_header(document: Any) -> list[str]:
    keys = []
    while isinstance(document, dict) and document:
        ((key, document),) = document.items()
        keys.append(key)
    return keys


def _toml_stripped(keys: Sequence[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _toml_stripped([*keys, key], item) for key, item in value.items()}
    if isinstance(value, list):
        return [_toml_stripped(keys, item) for item in value]
    stripped = _value(keys, str(value))
    return value if stripped == str(value) else stripped


def _as_toml(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{json.dumps(credentials.strip_urls(key))} = {_as_toml(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str)


def _json_or_yaml(text: str, *, is_json: bool) -> Iterator[str]:
    """Replace values where they stand. YAML's parser reads JSON too, tells each value's place, and expands nothing."""
    done = 0
    levels: list[list[str] | None] = []  # None for a list; for a mapping, the key whose value is being read, if any
    try:
        for event in yaml.parse(text.replace("\t", " "), yaml.SafeLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                levels.append([] if isinstance(event, yaml.MappingStartEvent) else None)
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                levels.pop()
            elif not isinstance(event, yaml.NodeEvent):
                continue
            is_key = bool(levels) and levels[-1] == []
            if isinstance(event, yaml.ScalarEvent) and event.start_mark and event.end_mark:
                start, end = event.start_mark.index, event.end_mark.index
                keys = None if is_key else [level[0] for level in levels if level]
                yield re.sub(r"#[^\r\n]*", "#", text[done:start])
                yield _scalar(event, text[start:end], keys, is_json=is_json)
                done = end
            if levels and levels[-1] is not None:
                levels[-1] = [getattr(event, "value", "secret")] if is_key else []
    except (yaml.YAMLError, RecursionError):
        yield f"\n{_INVALID}: ]\n"  # what follows a fault cannot be judged
        return
    yield re.sub(r"#[^\r\n]*", "#", text[done:])


def _scalar(event: yaml.ScalarEvent, spelling: str, keys: Sequence[str] | None, *, is_json: bool) -> str:
    """Return what to write for a value under these keys, or for a key itself if they are None."""
    if is_json and event.style != '"' and not re.fullmatch(r"true|false|null|[\d.eE+-]*", spelling):
        return _INVALID  # a comment, or a string without its quotes
    if keys is None:
        stripped = credentials.strip_urls(event.value) if re.fullmatch(r"[^\s=]*", event.value) else HIDDEN
    else:
        stripped = _value(keys, event.value)
    if stripped == event.value and event.style not in ("|", ">"):
        return spelling
    return json.dumps(stripped) + spelling[len(spelling.rstrip()) :]


def _lines(text: str, *, lists_modules: bool) -> Iterator[str]:
    """A word that is alone on its line could be a password. Only a known name in a list of modules stays."""
    in_a_list = False  # in which an indented line holds further items
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        content = line.rstrip("\r\n")
        ending = line[len(content) :]
        indent = content[: len(content) - len(content.lstrip())]
        if content.lstrip().startswith(("#", ";")):
            yield f"#{ending}"
            continue
        in_a_list = bool(_LIST.match(content) or (in_a_list and indent and _LIST_ITEMS.fullmatch(content)))
        is_a_module = lists_modules and _MODULE.fullmatch(content)
        if in_a_list or is_a_module or not content.strip() or _HARMLESS_LINE.match(content):
            yield re.sub(r"#.*", "#", credentials.strip(content)) + ending
        else:
            key = _LINE_KEY.match(content)
            yield f"{key[0] if key else indent}{HIDDEN}{ending}"
