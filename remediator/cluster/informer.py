"""An informer keeps a local copy of some objects by list and watch. It stores only what `parse` makes of each.

News reaches the copy in two ways that can overtake each other. The watch brings every change in order, and `_position`
is the resourceVersion that it has reached. `put` brings the answer to one of our own requests, which may be ahead of
the watch or behind it. So an object is only replaced by a newer version, and `put` ignores anything that the watch has
passed, since that could bring a deleted object back. This compares resourceVersions as numbers.

A watch that ends is resumed from `_position`. If the server no longer has that version, or has not reached it, the
objects are listed again. While `connected` is false the copy may be of any age, and nothing should be decided on it.
"""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Generic, Protocol, TypeVar

from remediator.cluster.api import Api, ApiError, causes_of
from remediator.cluster.codec import Json

_log = logging.getLogger(__name__)

_PAGE = 250
_GONE = 410
_VERSION_TOO_LARGE = "ResourceVersionTooLarge"  # The server is behind us, as after a restore of etcd.


class Versioned(Protocol):
    @property
    def version(self) -> int: ...


T = TypeVar("T", bound=Versioned)


class Informer(Generic[T]):
    """A copy of the objects under `path`. It calls `changed(old, new)` whenever one comes, goes or differs."""

    def __init__(
        self,
        api: Api,
        path: str,
        parse: Callable[[Json], T],
        changed: Callable[[T | None, T | None], None],
        query: Mapping[str, str] | None = None,
        key: str = "name",
    ) -> None:
        self.items: dict[str, T] = {}
        self.connected = False
        self._api, self._path, self._query, self._key = api, path, dict(query or {}), key
        self._parse, self._changed = parse, changed
        self._position = 0

    async def follow(self, watch_seconds: int, longest_pause: float) -> None:
        pause = 0.1
        while True:
            try:
                if not self._position:
                    await self._list()
                await self._watch(watch_seconds)
                pause = 0.1
            except ApiError as error:
                if error.status == _GONE or _VERSION_TOO_LARGE in error.causes:
                    self._position = 0
                if error.status != _GONE:
                    _log.warning("cannot watch", extra={"path": self._path, "error": str(error)})
                    pause = min(pause * 2, longest_pause)
                    self.connected = False
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    def put(self, item: Json) -> None:
        """Take in the answer to a request, so that the next decision need not wait for the watch."""
        if int(item["metadata"]["resourceVersion"]) > self._position:
            self._update(item["metadata"][self._key], self._parse(item))

    async def refresh(self, name: str) -> None:
        """Ask the API server about one object, and update the copy."""
        before = self.items.get(name)
        if item := await self._api.find(f"{self._path}/{name}"):
            if before and before.version == int(item["metadata"]["resourceVersion"]):
                return
            self._parse(item)  # This raises if the object is unreadable, so that it is not taken for absent.
            self.put(item)
        elif before and self.items.get(name) is before:
            self._set(name, None)

    async def refresh_all(self) -> None:
        """Bring every object in the copy up to date, however far the watch is behind. None is removed."""
        async for page in self._pages():
            for item in page["items"]:
                self.put(item)

    async def _pages(self) -> AsyncIterator[Json]:
        query = self._query | {"limit": str(_PAGE)}
        while True:
            page = await self._api.call("GET", self._path, query=query)
            yield page
            if not page["metadata"].get("continue"):
                break
            query["continue"] = page["metadata"]["continue"]

    async def _list(self) -> None:
        found: dict[str, T | None] = {}
        async for page in self._pages():
            found |= {item["metadata"][self._key]: self._read(item) for item in page["items"]}
            version = int(page["metadata"]["resourceVersion"])
        self._position = version
        for name in sorted(self.items.keys() | found.keys()):
            self._set(name, found.get(name))

    async def _watch(self, seconds: int) -> None:
        query = self._query | {"resourceVersion": str(self._position)}
        async with self._api.watch(self._path, query, seconds) as events:
            self.connected = True
            async for event in events:
                item = event["object"]
                if event["type"] == "ERROR":
                    raise ApiError(item.get("code", 0), item.get("message", ""), causes_of(item))
                self._position = int(item["metadata"]["resourceVersion"])
                if event["type"] == "BOOKMARK":
                    continue
                name = item["metadata"][self._key]
                known = self.items.get(name)
                if event["type"] == "DELETED":
                    if known and known.version <= self._position:
                        self._set(name, None)
                elif known is None or known.version < self._position:
                    self._set(name, self._read(item))

    def _read(self, item: Json) -> T | None:
        try:
            return self._parse(item)
        except ValueError as error:
            _log.error("cannot read an object", extra={"object": item["metadata"]["name"], "error": str(error)})
            return None

    def _update(self, name: str, new: T) -> None:
        if name not in self.items or self.items[name].version < new.version:
            self._set(name, new)

    def _set(self, name: str, new: T | None) -> None:
        old = self.items.pop(name, None)
        if new is not None:
            self.items[name] = new
        if old != new:
            self._changed(old, new)
