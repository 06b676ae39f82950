"""`--web.config.file`, in the format of Prometheus's exporter toolkit. Changes apply without a restart."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from exporter.config_file import ConfigError, Section, load_yaml
from exporter.web import tls
from exporter.web.auth import BCRYPT_HASH, BasicAuth

_log = logging.getLogger(__name__)

_HEADERS = (
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
)


class RateLimit:
    """A token bucket."""

    def __init__(self, interval: float, burst: int) -> None:
        self._interval, self._burst = interval, burst
        self._tokens, self._counted_at = float(burst), time.monotonic()

    def admits(self) -> bool:
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._counted_at) / self._interval)
        self._counted_at = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True


@dataclass(frozen=True)
class WebConfig:
    tls: "tls.Tls | None" = None
    auth: BasicAuth | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    rate_limit: RateLimit | None = None


class WebConfigFile:
    def __init__(self, path: Path | None) -> None:
        """Raises ConfigError."""
        self._path = path
        self._config = _load(path) if path else WebConfig()
        self._stamps = self._take_stamps()
        self._problem = ""

    def current(self) -> WebConfig:
        """A file that has become unusable changes nothing: half-written, it must not open the server or shut it.

        It is tried again at every request, since what it lacks may be a file that the config in force does not name.
        """
        if not self._path:
            return self._config
        stamps = self._take_stamps()
        if stamps == self._stamps and not self._problem:
            return self._config
        self._stamps = stamps
        try:
            self._config = _load(self._path, before=self._config)
        except ConfigError as error:
            if str(error) != self._problem:
                _log.error("keeping the previous web config", extra={"error": str(error)})
            self._problem = str(error)
        else:
            self._problem = ""
            _log.info("read the web config again")
        return self._config

    def _take_stamps(self) -> list[tuple[int, int, int] | None]:
        paths = [self._path, *(self._config.tls.files if self._config.tls else ())]
        return [_stamp(path) for path in paths if path]


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def _load(path: Path, before: WebConfig | None = None) -> WebConfig:
    file = Section(
        str(path), load_yaml(path), ("tls_server_config", "http_server_config", "basic_auth_users", "rate_limit")
    )
    tls_section = file.section("tls_server_config", tls.KEYS)
    config = WebConfig(
        tls.load(tls_section, path.parent) if tls_section else None,
        _auth(file),
        _headers(file.section("http_server_config", ("http2", "headers")).section("headers", _HEADERS)),
        _rate_limit(file.section("rate_limit", ("interval", "burst"))),
    )
    if before and (bool(before.tls) != bool(config.tls) or (before.auth and not config.auth)):
        raise ConfigError(f"{path}: turning TLS on or off, or authentication off, takes a restart")
    return config


def _auth(file: Section) -> BasicAuth | None:
    users: dict[object, object] = file.get("basic_auth_users", {})
    for name, hashed in users.items():
        if not isinstance(hashed, str) or not BCRYPT_HASH.fullmatch(hashed):
            problem = f"the password of {name!r} is not a bcrypt hash; make one with `htpasswd -nBC 10 USER`"
            raise file.error("basic_auth_users", problem)
    return BasicAuth({str(name): str(hashed) for name, hashed in users.items()}) if users else None


def _headers(section: Section) -> dict[str, str]:
    headers = {name: value for name in _HEADERS if (value := section.get(name, ""))}
    for name, value in headers.items():
        if not value.isprintable():
            raise section.error(name, "must be one line")
    return headers


def _rate_limit(section: Section) -> RateLimit | None:
    interval, burst = section.duration("interval", 0), section.get("burst", 1)
    if interval and burst < 1:
        raise section.error("burst", "must be at least 1")
    return RateLimit(interval, burst) if interval else None
