"""Replaces host names, serial numbers, UUIDs and hardware addresses, the same one in the same way all over a bundle.

A replacement is a running number, and so tells nothing about the original, not even to somebody who can guess it.
"""

import re
from collections.abc import Iterable

_SERIAL = re.compile(r"""serial(?:[ _]?(?:number|num|no\b\.?))?(?:["']?[ \t]*[:=][ \t]*["']?| )([\w.-]{5,64})""", re.I)
_LABELLED = re.compile(r"(?:\[SN\] Serial number|\bPDI|Asset Tag)[ \t]*:[ \t]*([\w.-]{5,64})")
_URL_HOST = re.compile(r"\w://(?:hidden@)?([a-z0-9][a-z0-9.-]*)", re.I)
_PUBLIC = re.compile(
    r"(.*\.)?(nvidia\.com|nvidia\.github\.io|nvcr\.io|amd\.com|radeon\.com|intel\.com|debian\.org|ubuntu\.com|suse\.com"
    r"|opensuse\.org|redhat\.com|fedoraproject\.org|hetzner\.(com|de)|docker\.(com|io)|k8s\.io|github\.com)|127\..*",
    re.I,
)
# A node that is still named after its system gives nothing away, and these words stand in many other places.
_DEFAULT_NAMES = {"localhost", "localhost.localdomain", "debian", "ubuntu", "fedora", "linux", "nvidia", "hidden"}
_HEX = "[0-9a-f]"
_SHAPES = (
    rf"(?P<uuid>{_HEX}{{8}}(?:[-_]{_HEX}{{4}}){{3}}[-_]{_HEX}{{12}}|(?<!{_HEX}){_HEX}{{32}}(?!{_HEX}))"
    # A MAC address, an InfiniBand GUID, or a PCIe device's serial number.
    rf"|(?<![\w:-])(?P<address>{_HEX}{{2}}(?:(?:[:-]{_HEX}{{2}}){{7}}|(?::{_HEX}{{2}}){{5}})"
    rf"|{_HEX}{{4}}(?::{_HEX}{{4}}){{3}})(?![\w-]|:{_HEX})"
)


def serials_in(text: str) -> set[str]:
    """Return the serial numbers that the text labels as such."""
    found = {match[1].rstrip(".") for pattern in (_SERIAL, _LABELLED) for match in pattern.finditer(text)}
    return set(filter(_is_a_serial, found))


def hosts_in(text: str) -> set[str]:
    """Return the hosts of the text's URLs, such as a site's mirrors and registries."""
    return {host for host in (name.rstrip(".") for name in _URL_HOST.findall(text)) if "." in host}


def _is_a_serial(word: str) -> bool:
    """Firmware often says "Default string" or 00000000, which would match too much."""
    return len(set(word)) > 1 and (word.isupper() or any(map(str.isdigit, word))) and word.upper() != "UNKNOWN"


class Masks:
    """Is called with a text, and returns it masked."""

    def __init__(self, hosts: Iterable[str], serials: Iterable[str]) -> None:
        private = {host.lower() for host in hosts if host and not _PUBLIC.fullmatch(host)} - _DEFAULT_NAMES
        self._words = _numbered("host", private) | _numbered("serial", {serial.lower() for serial in serials})
        self._numbers: dict[str, int] = {}
        words = "|".join(map(re.escape, sorted(self._words, key=len, reverse=True))) or "(?!)"
        self._pattern = re.compile(rf"{_SHAPES}|(?<![a-z0-9])(?:{words})(?![a-z0-9])", re.I | re.A)

    def __call__(self, text: str) -> str:
        return self._pattern.sub(self._replacement, text)

    def _replacement(self, match: re.Match[str]) -> str:
        original = match[0].lower()
        if not match.lastgroup:
            return self._words[original]
        digits = re.sub(r"[-_:]", "", original)
        if not digits.strip("0") or not digits.strip("f"):  # it means "none", or a device that does not answer
            return match[0]
        number = self._numbers.setdefault(digits, len(self._numbers) + 1)
        masked = iter(f"{number:0{len(digits)}x}")
        return re.sub(_HEX, lambda _: next(masked), original)


def _numbered(kind: str, words: Iterable[str]) -> dict[str, str]:
    return {word: f"{kind}-{number}" for number, word in enumerate(sorted(words), 1)}
