"""One process's connection to the in-memory API server.

It takes the place of the official client under the real `Api`, so requests and answers pass as JSON text through all
of our own code.
"""

import asyncio
import contextlib
import json
from dataclasses import dataclass
from types import SimpleNamespace

from remediator.cluster.api import Api
from tests.cluster.memory.apiserver import StatusError, resource_of


@dataclass(eq=False)
class Request:
    method: str
    path: str
    body: dict | None
    kind: str
    query: dict
    answer: asyncio.Future

    @property
    def resource(self):
        return resource_of(self.path)


class Connection:
    """Tests make trouble through `cut`, `freeze`, `delays` and `refuses`."""

    def __init__(self, server, latency=0.005):
        self.latency = latency  # seconds, in each direction
        self.api = Api(self)
        self.delays = lambda request: False  # A request that it picks waits in `delayed` until `deliver` is called.
        self.refuses = lambda request: False  # A request that it picks gets a 500, as from a broken admission webhook.
        self.delayed = []
        self.frozen = {}  # by resource: the last resourceVersion that its watches pass on
        self._server, self._up, self._watches = server, True, {}
        server.observers.append(lambda change: self._wake(change.resource))

    def cut(self):
        self._up = False
        self._wake()

    def restore(self):
        self._up = True

    def freeze(self, resource, version=None):
        """Let the watches of a resource go no further than `version`, which is the present by default."""
        self.frozen[resource] = version or self._server.version
        self._wake(resource)

    def thaw(self):
        self.frozen.clear()
        self._wake()

    def deliver(self, request):
        """Let a delayed request arrive, even if its sender has given up or died. Return the HTTP status."""
        self.delayed.remove(request)
        return self._serve(request)

    async def param_serialize(self, method, path, query_params, header_params, auth_settings):
        return method, (path, dict(query_params)), header_params, None, None

    async def call_api(self, method, url, headers, body, _request_timeout):
        path, query = url
        await asyncio.sleep(self.latency)
        self._require_up()
        if "watch" in query:
            response = SimpleNamespace(status=200, content=self._watch(path, query))
            return SimpleNamespace(response=contextlib.nullcontext(response))
        answer = asyncio.get_running_loop().create_future()
        request = Request(method, path, json.loads(json.dumps(body)), headers["Content-Type"], query, answer)
        if self.delays(request):
            self.delayed.append(request)
        else:
            self._serve(request)
        async with asyncio.timeout(_request_timeout.total):
            status, text = await answer
        await asyncio.sleep(self.latency)
        self._require_up()

        async def read():
            return text.encode()

        return SimpleNamespace(response=contextlib.nullcontext(SimpleNamespace(status=status, read=read)))

    def _serve(self, request):
        try:
            if self.refuses(request):
                raise StatusError(500, "Internal error occurred: failed calling webhook")
            status, body = (
                200,
                self._server.request(request.method, request.path, request.body, request.kind, request.query),
            )
        except StatusError as error:
            status, body = error.code, error.body
        if not request.answer.done():
            request.answer.set_result((status, json.dumps(body)))
        return status

    async def _watch(self, path, query):
        server, resource, position = self._server, resource_of(path), int(query["resourceVersion"])
        if position < server.oldest_version:
            yield json.dumps({"type": "ERROR", "object": StatusError(410, "too old resource version").body})
            return
        loop, news = asyncio.get_running_loop(), asyncio.Event()
        end = loop.time() + int(query["timeoutSeconds"])
        timer = loop.call_at(end, news.set)
        self._watches[news] = resource
        try:
            while loop.time() < end:
                news.clear()
                while self._up and position < self.frozen.get(resource, server.version):
                    change = server.change_after(position)
                    position = change.version
                    if event := server.event(change, path, query):
                        yield json.dumps(event)
                self._require_up()
                await news.wait()
                await asyncio.sleep(self.latency)
            yield json.dumps({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": str(position)}}})
        finally:
            timer.cancel()
            del self._watches[news]

    def _wake(self, resource=None):
        for news, watched in self._watches.items():
            if resource in (None, watched):
                news.set()

    def _require_up(self):
        if not self._up:
            raise ConnectionResetError("the connection is cut")
