"""A client for Alertmanager's API: where its replicas are, how to be let in, and one bounded request for the alerts."""

import base64
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

import aiohttp

from exporter import __version__
from exporter.config_file import ConfigError, read_text
from remediator.cluster import alerts
from remediator.cluster.api import Api
from remediator.cluster.codec import Json

OPERATORS_PODS = "app.kubernetes.io/name=alertmanager,app.kubernetes.io/managed-by=prometheus-operator"

_OUR_ALERTS = 'alertname=~"Nvidia(Gpu|Host).+"'
_LARGEST_ANSWER = 32 << 20  # some 25,000 alerts
_MOST_PODS = 16
_TIMEOUT = aiohttp.ClientTimeout(total=20, sock_connect=3)


class UnreadableError(Exception):
    """An Alertmanager gave no list of alerts. The message says why, and quotes nothing of its answer."""


@dataclass(frozen=True)
class Server:
    """One Alertmanager.

    Anybody who may create a pod can give it the Operator's labels, so a discovered one is never sent credentials. Its
    certificate is not verified either, since it does not name the pod's address and no secret depends on it.
    """

    url: str
    discovered: bool = False
    secret: Path | None = None  # a directory that holds a Kubernetes Secret's keys as files


def parse_url(text: str) -> str:
    """Return an Alertmanager's address without its last slash. Raises ValueError."""
    url = urlsplit(text.strip())
    if url.username or url.password:
        raise ValueError("the URL holds a user or a password; put them into the files of --alertmanager.secret-dir")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or url.query or url.fragment:
        raise ValueError(f"{text!r} is not an Alertmanager's URL; expected one such as http://alertmanager:9093")
    return url.geturl().rstrip("/")


async def discover(api: Api) -> list[Server]:
    """Return the ready Alertmanager pods of the Prometheus Operator, the oldest first. Raises ApiError."""
    # Version 0 is answered from the API server's cache. Without it, etcd would read every pod of the cluster.
    query = {"labelSelector": OPERATORS_PODS, "resourceVersion": "0"}
    pods = (await api.call("GET", "/api/v1/pods", query=query))["items"]
    pods.sort(key=lambda pod: pod["metadata"]["creationTimestamp"])
    return [Server(url, discovered=True) for pod in pods if (url := _url_of(pod))][:_MOST_PODS]


def _url_of(pod: Json) -> str:
    """Return where a pod serves its API, as its readiness probe shows it, or "" if it is not ready."""
    status = pod.get("status", {})
    ready = any((each["type"], each["status"]) == ("Ready", "True") for each in status.get("conditions", ()))
    container = next((each for each in pod["spec"]["containers"] if each["name"] == "alertmanager"), None)
    if not (ready and container and status.get("podIP")):
        return ""
    probe = container.get("readinessProbe", {}).get("httpGet", {})
    port = probe.get("port", 9093)
    if isinstance(port, str):
        named = {each.get("name"): each["containerPort"] for each in container.get("ports", ())}
        port = named.get(port, 9093)
    prefix = probe.get("path", "").removesuffix("/-/ready").strip("/")
    host = f"[{status['podIP']}]" if ":" in status["podIP"] else status["podIP"]
    return f"{probe.get('scheme', 'HTTP').lower()}://{host}:{port}/{quote(prefix)}".rstrip("/")


async def read(server: Server, matchers: Sequence[str] = ()) -> list[alerts.Listed]:
    """Return our firing alerts, silenced and inhibited ones included. Raises UnreadableError."""
    query = [("filter", matcher) for matcher in (_OUR_ALERTS, *matchers)]
    try:
        headers, tls = credentials(server.secret)
        headers["User-Agent"] = f"nvidia-gpu-remediator/{__version__}"
        async with (
            aiohttp.ClientSession(headers=headers, timeout=_TIMEOUT) as session,
            session.get(
                f"{server.url}/api/v2/alerts",
                params=query,
                ssl=False if server.discovered else tls,
                allow_redirects=False,
            ) as response,
        ):
            if response.status != 200:
                raise UnreadableError(f"it answered {response.status}{_HINTS.get(response.status, '')}")
            return alerts.parse_list(await _body(response))
    except TimeoutError:
        raise UnreadableError("it did not answer in time; a NetworkPolicy may be in the way") from None
    except aiohttp.ClientResponseError:
        raise UnreadableError("its answer is not HTTP") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise UnreadableError(str(error) or type(error).__name__) from None


_NEEDS_CREDENTIALS = "; give its URL and a Secret with credentials that it accepts"
_HINTS = {
    400: "; check the matchers, and whether it expects https",
    401: _NEEDS_CREDENTIALS,
    403: _NEEDS_CREDENTIALS,
    404: "; the URL must end with its route prefix, if it has one",
}


async def _body(response: aiohttp.ClientResponse) -> bytearray:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > _LARGEST_ANSWER:
            raise UnreadableError(f"its answer is larger than {_LARGEST_ANSWER >> 20} MiB; narrow it with a matcher")
    return body


def credentials(secret: Path | None) -> tuple[dict[str, str], ssl.SSLContext | bool]:
    """Return the headers and the TLS settings that a Secret's files ask for. Raises ConfigError.

    They are read for each request, so that a new Secret needs no restart.
    """
    if secret is None:
        return {}, True
    keys = {key for key in ("token", "username", "password", "ca.crt", "tls.crt", "tls.key") if (secret / key).exists()}
    if not keys:
        raise ConfigError(f"{secret} has none of token, username, password, ca.crt, tls.crt and tls.key")
    headers = {}
    if "token" in keys:
        headers["Authorization"] = f"Bearer {_line(secret / 'token')}"
    elif keys & {"username", "password"}:
        pair = f"{_line(secret / 'username')}:{_line(secret / 'password')}"
        headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    if not keys & {"ca.crt", "tls.crt", "tls.key"}:
        return headers, True
    try:
        tls = ssl.create_default_context(cadata=read_text(secret / "ca.crt") if "ca.crt" in keys else None)
        if keys & {"tls.crt", "tls.key"}:
            tls.load_cert_chain(secret / "tls.crt", secret / "tls.key", password="")
    except (OSError, TypeError) as error:
        raise ConfigError(f"ca.crt, or tls.crt with tls.key, in {secret} is not usable PEM: {error}") from None
    return headers, tls


def _line(path: Path) -> str:
    text = read_text(path).strip()
    if not text or not text.isprintable():
        raise ConfigError(f"{path} must hold one line of text")
    return text
