"""Adds components to Debian's own entries, in both of apt's formats, and to no one else's."""

import re
from collections.abc import Sequence

from exporter.frozen import frozen

_KEYRING = re.compile(r"/usr/share/keyrings/debian-archive-[\w.-]+")
_ARCHIVE = re.compile(
    r"https?://([^/@\s]+\.)?debian\.org(:\d+)?(/.*)?"
    r"|https?://mirror\.hetzner\.(com|de)/debian(/.*)?"
    r"|mirror\+file:/+etc/apt/mirrors/debian[^/]*\.list"
)
_LINE = re.compile(r"^[ \t]*deb[ \t]+(?:\[([^\]\n]*)\][ \t]*)?(\S+)[ \t]+\S+((?:[ \t]+[^\s#]+)+)", re.M)
_STANZA = re.compile(r"(?:^[ \t]*\S.*\n?)+", re.M)
_FIELD = re.compile(r"^\ufeff?([\w-]+):(.*(?:\n(?:#.*\n)*[ \t]+\S.*)*)", re.M)


@frozen
class _Entry:
    uris: list[str]
    keys: list[str]
    components: list[str]
    end: int  # where its last component ends


def with_components(path: str, text: str, components: Sequence[str], mirrors: Sequence[str] = ()) -> str | None:
    """Return the file with the missing components added, or None if it has no entry of Debian's."""
    entries = _stanzas(text) if path.endswith(".sources") else _lines(text)
    debian = [entry for entry in entries if _is_debian(entry, mirrors)]
    for entry in reversed(debian):
        missing = "".join(f" {name}" for name in components if name not in entry.components)
        text = text[: entry.end] + missing + text[entry.end :]
    return text if debian else None


def _is_debian(entry: _Entry, mirrors: Sequence[str]) -> bool:
    if "main" not in entry.components or not entry.uris:
        return False
    if all(f"{uri}/".startswith(tuple(f"{mirror.rstrip('/')}/" for mirror in mirrors)) for uri in entry.uris):
        return True
    if entry.keys:
        return all(map(_KEYRING.fullmatch, entry.keys))
    return all(map(_ARCHIVE.fullmatch, entry.uris))


def _lines(text: str) -> list[_Entry]:
    entries = []
    for line in _LINE.finditer(text):
        keys = re.search(r"signed-by=(\S+)", line[1] or "", re.I)
        entries.append(_Entry([line[2]], keys[1].split(",") if keys else [], line[3].split(), line.end()))
    return entries


def _stanzas(text: str) -> list[_Entry]:
    entries = []
    for stanza in _STANZA.finditer(text):
        fields = {field[1].lower(): field for field in _FIELD.finditer(stanza[0])}
        words = {name: re.sub(r"\n#.*", "", field[2]).replace(",", " ").split() for name, field in fields.items()}
        off = "".join(words.get("enabled", [])).lower() in ("no", "false", "off", "0")
        if "deb" in words.get("types", []) and "components" in fields and not off:
            field = fields["components"]
            end = stanza.start() + field.start(2) + len(field[2].rstrip())
            entries.append(_Entry(words.get("uris", []), words.get("signed-by", []), words["components"], end))
    return entries
