"""An HTTP server with the time-outs, TLS and authentication that users of Go exporters expect. It knows no routes."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from exporter.web.config import WebConfig, WebConfigFile

_log = logging.getLogger(__name__)

Handler = Callable[[web.BaseRequest], Awaitable[web.Response]]

_NEVER = 365 * 86400.0
_DRAIN = 1.0
_READ_SIZE = 16 * 1024


@dataclass(frozen=True)
class Timeouts:
    """In seconds; 0 is none."""

    read: float = 10
    read_header: float = 10
    write: float = 15
    idle: float = 60


class _Connection(web.RequestHandler):
    """aiohttp waits for ever for a request's header. This hangs up."""

    def __init__(self, server: web.Server, timeouts: Timeouts) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=timeouts.idle or timeouts.read or _NEVER,
            lingering_time=timeouts.read or _NEVER,
            access_log=None,  # type: ignore[arg-type]
            logger=_log,
        )
        self._header_timeout = timeouts.read_header or timeouts.read or _NEVER
        self._header_timer: asyncio.TimerHandle | None = None
        self._answering = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        setattr(transport, "max_size", _READ_SIZE)  # noqa: B010 - asyncio would allocate 256 KiB for each read
        self._expect_header()

    def data_received(self, data: bytes) -> None:
        # A scrape arrives in one piece, and needs no timer. The idle time-out ends a stream of mere blank lines.
        if data and not self._answering and not data.endswith(b"\r\n\r\n"):
            self._expect_header()
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        self.set_answering(True)
        super().connection_lost(exc)

    def log_exception(self, *args: Any, **kw: Any) -> None:
        """A port scanner's garbage is no error of ours."""
        if not isinstance(kw.get("exc_info"), HttpProcessingError | web.RequestPayloadError):
            super().log_exception(*args, **kw)

    def set_answering(self, answering: bool) -> None:
        self._answering = answering
        if self._header_timer:
            self._header_timer.cancel()
            self._header_timer = None

    def _expect_header(self) -> None:
        if not self._header_timer:
            self._header_timer = asyncio.get_running_loop().call_later(self._header_timeout, self.force_close)


class _Server:
    def __init__(self, handler: Handler, config: WebConfigFile, timeouts: Timeouts) -> None:
        self._handler, self._config, self._timeouts = handler, config, timeouts
        self._handshakes: set[asyncio.Task[None]] = set()
        self.http = web.Server(self._answer, handler_cancellation=True)

    async def accept(self, listener: socket.socket) -> None:
        """Not `loop.create_server`, which would hold on to its first certificate."""
        listener.setblocking(False)
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:
                _log.warning("cannot accept a connection", extra={"error": str(error)})
                await asyncio.sleep(0.5)
                continue
            task = asyncio.create_task(self._connect(client))
            self._handshakes.add(task)
            task.add_done_callback(self._handshakes.discard)

    async def _connect(self, client: socket.socket) -> None:
        tls = self._config.current().tls
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: _Connection(self.http, self._timeouts),
                client,
                ssl=tls.context if tls else None,
                ssl_handshake_timeout=(self._timeouts.read_header or _NEVER) if tls else None,
            )
        except OSError as error:
            _log.debug("TLS handshake failed", extra={"error": str(error)})

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = request.protocol
        assert isinstance(connection, _Connection)
        connection.set_answering(True)
        # Hanging up also cancels this task.
        timer = asyncio.get_running_loop().call_later(self._timeouts.write or _NEVER, _hang_up, request)
        try:
            config = self._config.current()
            refusal = await _refusal(request, config)
            response = await self._handler(request) if refusal is None else refusal
            if config.headers:
                response.headers.update(config.headers)
            await response.prepare(request)
            await response.write_eof()
        except ConnectionError:
            _hang_up(request)
            return web.Response(status=503)
        finally:
            timer.cancel()
            connection.set_answering(False)
        return response


def _hang_up(request: web.BaseRequest) -> None:
    if request.transport:
        request.transport.abort()


async def _refusal(request: web.BaseRequest, config: WebConfig) -> web.Response | None:
    if config.tls and not config.tls.admits(request.get_extra_info("peercert")):
        return web.Response(status=403, text="The client certificate has none of the allowed names.\n")
    if config.rate_limit and not config.rate_limit.admits():
        return web.Response(status=429, text="Too Many Requests\n")
    if config.auth and not await config.auth.admits(request.headers.get("Authorization", "")):
        return web.Response(status=401, text="Unauthorized\n", headers={"WWW-Authenticate": "Basic"})
    return None


@contextlib.asynccontextmanager
async def serving(
    handler: Handler, listeners: Sequence[socket.socket], config: WebConfigFile, timeouts: Timeouts
) -> AsyncIterator[None]:
    """On the way out, requests under way get a second to finish."""
    server = _Server(handler, config, timeouts)
    acceptors = [asyncio.create_task(server.accept(listener)) for listener in listeners]
    try:
        yield
    finally:
        for acceptor in acceptors:
            acceptor.cancel()
        await asyncio.gather(*acceptors, return_exceptions=True)
        for listener in listeners:
            listener.close()
        server.http.pre_shutdown()
        await server.http.shutdown(_DRAIN)
