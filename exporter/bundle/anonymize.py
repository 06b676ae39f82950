"""Replaces host names, serial numbers, UUIDs and hardware addresses, the same one in the same way all over a bundle.

A replacement is a running number, and so tells nothing about the original, not even to somebody who can guess it.
"""

import re
from collections.abc import Iterable

_SERIAL = re.compile(r"""serial(?:[ _]?(?:number|num|no\b\.?))?(?:["']?[ \t]*[:=][ \t]*["']?| )([\w.-]{5,64})""", re.I)
_LABELLED = re.compile(r"(?:\[SN\] Serial number|\bPDI|Asset Tag)[ \t]*:[ \t]*([\w.-]{5,64})")
_VMWARE_SERIAL = re.compile(r"(VMware-[0-9a-f -]{47})")
# A URL, a file share, a registry in containerd's config, or an NFS server.
_HOST = re.compile(
    r"""(?:[:\s]//(?:hidden@)?|\.(?:configs|mirrors)\.\\?["']|/certs\.d/|nfs: server )([a-z0-9][a-z0-9.-]*)""", re.I
)
_DOTTED_NAME = re.compile(r"(?<![a-z0-9-])[a-z0-9-]+(?:\.[a-z0-9-]+)+")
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
    # The same in the name of a network interface, in a firewall's log, and as one number.
    rf"|\benx(?P<interface>{_HEX}{{12}})|\bMAC=(?P<frame>{_HEX}{{2}}(?::{_HEX}{{2}}){{6,}})"
    rf"|guid\W{{1,60}}(?:0x)?(?P<guid>{_HEX}{{16}})(?!{_HEX})"
)


def serials_in(text: str) -> set[str]:
    """Return the serial numbers that the text labels as such."""
    found = {
        match[1].rstrip(".") for pattern in (_SERIAL, _LABELLED, _VMWARE_SERIAL) for match in pattern.finditer(text)
    }
    return set(filter(_is_a_serial, found))


def hosts_in(text: str, own_names: Iterable[str]) -> set[str]:
    """Return the site's mirrors, registries and file servers, and every name in the node's own domain."""
    hosts = {host for host in (name.rstrip(".") for name in _HOST.findall(text)) if "." in host}
    text = text.lower()
    for domain in {".".join(name.lower().split(".")[1:][-2:]) for name in own_names}:
        if "." in domain and domain in text:
            hosts.update(name for name in _DOTTED_NAME.findall(text) if f".{name}".endswith(f".{domain}"))
    return hosts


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
        if not match.lastgroup:
            return self._words[match[0].lower()]
        label, original = match[0].removesuffix(match[match.lastgroup]), match[match.lastgroup].lower()
        digits = re.sub(r"[-_:]", "", original)
        if not digits.strip("0") or not digits.strip("f"):  # it means "none", or a device that does not answer
            return match[0]
        number = self._numbers.setdefault(digits, len(self._numbers) + 1)
        masked = iter(f"{number:0{len(digits)}x}")
        return label + re.sub(_HEX, lambda _: next(masked), original)


def _numbered(kind: str, words: Iterable[str]) -> dict[str, str]:
    return {word: f"{kind}-{number}" for number, word in enumerate(sorted(words), 1)}
