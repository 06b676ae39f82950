"""One unary gRPC call over a Unix socket, with a deadline and a limit on the answer's size."""

import os
import socket
import time
from pathlib import Path
from urllib.parse import unquote

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error

from exporter.host.cri.wire import Fields, Message, encode

DEADLINE_EXCEEDED, UNIMPLEMENTED = 4, 12

_MAX_ANSWER = 4 << 20
_PREFIX = 5  # gRPC puts a compression flag and the length before each message
_STREAM = 1


class RpcError(Exception):
    """The server answered with a gRPC status other than OK."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def call(path: Path, method: str, request: Fields, seconds: float) -> Message:
    """Call `method`, such as "runtime.v1.RuntimeService/Status".

    Raises RpcError if the server refuses, TimeoutError at the deadline, another OSError if the connection fails, and
    ValueError if the answer is not gRPC.
    """
    deadline = time.monotonic() + seconds
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(seconds)
        _connect(connection, path)
        try:
            headers, body = _exchange(connection, method, encode(request), deadline)
        except H2Error:
            raise ValueError("the answer is not HTTP/2") from None
    if not headers.get("grpc-status", "").isdecimal():
        raise ValueError("the answer has no gRPC status")
    code = int(headers["grpc-status"])
    if code == DEADLINE_EXCEEDED:
        raise TimeoutError
    if code:
        raise RpcError(code, unquote(headers.get("grpc-message", "")))
    return Message(body[_PREFIX:])


def _connect(connection: socket.socket, path: Path) -> None:
    """Connect through a descriptor, since a socket's address holds only 107 bytes of a path under a host root."""
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        connection.connect(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _exchange(connection: socket.socket, method: str, request: bytes, deadline: float) -> tuple[dict[str, str], bytes]:
    http = H2Connection(H2Configuration(header_encoding=None))
    http.initiate_connection()
    target = [(":method", "POST"), (":scheme", "http"), (":path", f"/{method}"), (":authority", "localhost")]
    timeout = f"{max(1, int((deadline - time.monotonic()) * 1000))}m"
    grpc = [("content-type", "application/grpc"), ("te", "trailers"), ("grpc-timeout", timeout)]
    http.send_headers(_STREAM, [*target, *grpc])
    http.send_data(_STREAM, b"\0" + len(request).to_bytes(4) + request, end_stream=True)
    headers: dict[str, str] = {}
    body = bytearray()
    while (left := deadline - time.monotonic()) > 0:
        connection.settimeout(left)
        if outgoing := http.data_to_send():
            connection.sendall(outgoing)
        received = connection.recv(1 << 16)
        if not received:
            raise ConnectionResetError(0, "the connection was closed")
        for event in http.receive_data(received):
            if isinstance(event, events.ResponseReceived | events.TrailersReceived):
                headers |= {name.decode("latin-1"): value.decode("latin-1") for name, value in event.headers}
            elif isinstance(event, events.DataReceived):
                body += event.data
                http.acknowledge_received_data(event.flow_controlled_length, _STREAM)
            elif isinstance(event, events.StreamEnded):
                return headers, bytes(body)
            elif isinstance(event, events.StreamReset) and time.monotonic() < deadline:
                raise ConnectionResetError(0, "the call was cancelled")
        if len(body) > _MAX_ANSWER:
            raise ValueError(f"the answer is larger than {_MAX_ANSWER >> 20} MiB")
    raise TimeoutError
