"""The controller's real metrics for a cluster in memory, on loopback, for tests of the dashboard."""

import contextlib
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

from exporter.metrics.text import render
from tests.cluster.memory.cluster import MemoryCluster
from tests.cluster.memory.host import CDI, REBOOT, REPLACE


def _page():
    with (
        tempfile.TemporaryDirectory() as directory,
        MemoryCluster(Path(directory), nodes=("well", "broken", "dead")) as cluster,
    ):
        cluster.alert("well", CDI)
        cluster.break_node("broken", REBOOT)
        cluster.break_node("dead", REPLACE)
        return render(cluster.settle().replicas[0].families())


@contextlib.contextmanager
def controller_metrics():
    page = _page()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(page)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(port=server.server_port)
        server.shutdown()
