"""A server on a Unix socket that answers `GET /info` as Docker 26 does, in chunks and over a connection that stays."""

import contextlib
import json
import os
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler

from tests.host.node import case

PASSWORD = "hunter2-of-the-proxy"


def info(nvidia="", **fields):
    """Return a real daemon's answer, with `nvidia` as the path of that runtime."""
    answer = json.loads(case("docker/info.json")) | fields
    if nvidia:
        answer["Runtimes"]["nvidia"] = {"path": nvidia}
    return answer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        super().setup()
        self.server.connections.append(self.connection)

    def do_GET(self):
        answer = self.server.answer()
        body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n%s\r\n" % self.server.headers
        with contextlib.suppress(OSError):
            self.wfile.write(head + b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    headers = b""

    def hang_up(self):
        """Close every connection, as a daemon does when it begins to shut down."""
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def serving(node, answer):
    """Serve the node's /run/docker.sock. `answer` returns the answer, as JSON data or as bytes."""
    directory = os.open(node.at("/run"), os.O_PATH)  # the whole path may be too long for a socket's address
    with Server(f"/proc/self/fd/{directory}/docker.sock", _Handler) as server:
        os.close(directory)
        server.answer, server.connections = answer, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            server.hang_up()
