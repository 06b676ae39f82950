"""Fetching a key, a repository's file or a package, and proving that it is one before it replaces anything."""

import base64
import configparser
import hashlib
import re
import time
from urllib.parse import unquote, urlsplit

from exporter.host.root import MIB, Root, UnreadableError
from remediator.errors import StepError
from remediator.plan.actions import Download

_LIMIT = 8 * MIB
_SECONDS = 120
_ARMOUR = re.compile(rb"-----BEGIN PGP PUBLIC KEY BLOCK-----\s*?\n(.*?)-----END PGP PUBLIC KEY BLOCK-----", re.S)
_PUBLIC_KEY_PACKET = (b"\x98", b"\x99", b"\x9a", b"\xc6")


def fetch(root: Root, action: Download) -> bytes:
    try:
        data = _read(root, action.url)
        if action.sha256 and (found := hashlib.sha256(data).hexdigest()) != action.sha256:
            raise ValueError(f"its SHA-256 is {found}, not {action.sha256}")
        return {"key": _key, "repo": _repo, "deb": _deb}[action.kind](data, action)
    except (ValueError, UnreadableError) as error:
        raise StepError(f"Cannot use {action.url}: {error}. {action.path} is as it was.") from None


def _read(root: Root, url: str) -> bytes:
    if url.startswith("file:"):
        data = root.read(unquote(urlsplit(url).path), _LIMIT)
        if data is None:
            raise ValueError("there is no such file")
        return data
    import requests  # a plan has no use for it, and must answer quickly
    from urllib3.util import Retry

    deadline, body = time.monotonic() + _SECONDS, bytearray()
    retries = Retry(2, backoff_factor=0.5, status_forcelist=(502, 503, 504), respect_retry_after_header=False)
    try:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retries))
            with session.get(url, timeout=(10, 30), stream=True) as response:
                if response.status_code != 200:
                    raise ValueError(f"the server answered HTTP {response.status_code}")
                if url.startswith("https:") and any(hop.url[:6] != "https:" for hop in (*response.history, response)):
                    raise ValueError("it redirects to an address without TLS")
                for chunk in response.iter_content(1024):
                    body += chunk
                    if len(body) > _LIMIT or time.monotonic() > deadline:
                        raise ValueError(f"it is larger than {_LIMIT // MIB} MiB, or took over {_SECONDS} s")
    except requests.exceptions.SSLError:
        raise ValueError("the server's certificate is not trusted") from None
    except requests.RequestException as error:
        raise ValueError(f"the server cannot be reached, or broke off ({type(error).__name__})") from None
    return bytes(body)


def _key(data: bytes, action: Download) -> bytes:
    """Return the key armoured for rpm or binary for apt. It is converted here, since a minimal host has no gpg."""
    blocks = [re.sub(rb"(?m)^(.*:.*|=.*)$", b"", block) for block in _ARMOUR.findall(data)]
    binary = b"".join(map(base64.b64decode, blocks)) if blocks else data
    if len(binary) < 32 or not binary.startswith(_PUBLIC_KEY_PACKET):
        raise ValueError("it is not an OpenPGP public key")
    if action.path.endswith(".gpg"):
        return binary
    if not blocks:
        raise ValueError("rpm needs the key in ASCII armour")
    return data


def _repo(data: bytes, action: Download) -> bytes:
    text, parsed = data.decode("utf-8-sig", "replace"), configparser.RawConfigParser(strict=False)
    try:
        parsed.read_string(text)
    except configparser.Error:
        raise ValueError("it is not a repository file") from None
    if not parsed.has_option(action.section, "baseurl"):
        raise ValueError(f"it has no [{action.section}] section with a baseurl")
    for start, mirror in sorted(action.mirrors, key=lambda pair: -len(pair[0])):
        text = text.replace(start, mirror)
    return text.encode()


def _deb(data: bytes, action: Download) -> bytes:
    if not data.startswith(b"!<arch>\ndebian-binary") or b"data.tar" not in data:
        raise ValueError("it is not a Debian package")
    return data
