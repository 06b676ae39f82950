"""Turns alerts into GpuRepairs. They come from the poller, which calls `take`, or through the webhook.

The webhook answers 200 only once every incident in a call is stored, and 503 when trying again would help. Alertmanager
is therefore the only queue, and a controller that dies loses nothing.

Each node's alerts are stored by a task that outlives the call. The call waits two seconds for its tasks and then
answers 503. A retry finds the same task in `_storing`, or finds the incident stored. If the work ended with the call, a
storm of alerts would be cut short on every try and never finish. Only a few tasks write at once.

Calls and replicas do not lock each other out. They choose the same name for a node's next GpuRepair, so the API server
lets only one create it, and they add to an open one only at the version that they read. The loser reads the object
again and decides anew.
"""

import asyncio
import hmac
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from aiohttp import web

from exporter.config_file import ConfigError, read_text
from remediator.cluster import alerts, clock, codec, names
from remediator.cluster.alerts import Hint
from remediator.cluster.api import Api, ApiError, repairs_path
from remediator.cluster.decide import incident
from remediator.cluster.gpurepair import node_label
from remediator.cluster.policy import Policy
from remediator.cluster.state import State

_log = logging.getLogger(__name__)

PATH = "/alerts"
OUTCOMES = (
    *("opened", "joined", "duplicate", "resolved", "held", "opted_out"),
    *("unknown_node", "no_repair", "malformed", "truncated"),
)

_LARGEST_BODY = 16 << 20  # some 15,000 alerts
_SHORTEST_TOKEN = 16
_ANSWER_SECONDS = 2
_WRITERS = 8
_CROWD = 200  # With more incidents than this ahead of it, a call would wait in vain.
_LONGEST_BACKLOG = 20_000
_TRIES = 8


def read_token(path: Path) -> bytes:
    """Return the webhook's token. Raises ConfigError if the file does not hold a usable one."""
    token = read_text(path).strip()
    if len(token) < _SHORTEST_TOKEN or not token.isprintable():
        raise ConfigError(f"{path} must hold the webhook's token: one line of at least {_SHORTEST_TOKEN} characters")
    return token.encode()


class Intake:
    def __init__(self, api: Api, state: State, policy: Policy, token_file: Path) -> None:
        self.alerts: Counter[str] = Counter(dict.fromkeys(OUTCOMES, 0))
        self.responses: Counter[int] = Counter(dict.fromkeys((200, 400, 401, 413, 503), 0))
        self._api, self._state, self._policy, self._token_file = api, state, policy, token_file
        self._writers = asyncio.Semaphore(_WRITERS)
        self._storing: dict[tuple[Hint, ...], asyncio.Task[bool]] = {}

    async def __call__(self, request: web.BaseRequest) -> web.Response:
        status, text = await self._answer(request)
        self.responses[status] += 1
        response = web.Response(status=status, text=f"{text}\n")
        if status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response

    def crowded(self) -> bool:
        return len(self._storing) > _CROWD

    async def take(self, groups: Sequence[tuple[Hint, ...]]) -> list[tuple[Hint, ...]]:
        """Store each node's alerts, however long that takes. Return the groups that need not be offered again."""
        if not self._state.connected:
            return []
        groups = groups[:_LONGEST_BACKLOG]
        stored = await asyncio.gather(*map(self._task_for, groups))
        return [group for group, done in zip(groups, stored, strict=True) if done]

    async def _answer(self, request: web.BaseRequest) -> tuple[int, str]:
        deadline = clock.monotonic() + _ANSWER_SECONDS
        if request.path != PATH:
            return 404, f"Notifications go to {PATH}."
        if request.method != "POST":
            return 405, "Notifications are POSTed."
        try:
            token = read_token(self._token_file)  # It is read for each call, so that a new Secret needs no restart.
        except ConfigError as error:
            _log.error(str(error))
            return 503, "The controller cannot read its token."
        if not _has_token(request, token):
            return 401, "Expected the webhook's bearer token."
        try:
            async with asyncio.timeout_at(deadline):
                body = await _body(request)
            if body is None:
                return 413, f"The body is larger than {_LARGEST_BODY >> 20} MiB. Group the alerts by node."
            notification = alerts.parse(body)
        except TimeoutError:
            return 503, "The body did not arrive in time."
        except ValueError as error:
            return 400, f"Not accepted: {error}."
        return await self._store_all(notification, deadline)

    async def _store_all(self, notification: alerts.Notification, deadline: float) -> tuple[int, str]:
        """Start storing each node's alerts, and wait for that until the deadline."""
        if notification.hints and not self._state.connected:
            return 503, "The API server cannot be reached. Nothing was stored."
        crowded = self.crowded()
        outcomes, tasks, now = notification.dropped.copy(), [], clock.now()
        for hints in alerts.by_node(notification.hints):
            if hints not in self._storing:  # In a storm most calls are retries, and those need no second decision.
                action = incident.file(hints, self._state.case(hints[0].node), self._policy, now)
                if isinstance(action, str):
                    outcomes[action] += len(hints)
                    continue
                if len(self._storing) >= _LONGEST_BACKLOG:
                    return 503, "Too many incidents are waiting to be stored. Send it again."
            tasks.append(self._task_for(hints))
        if tasks and not crowded:
            await asyncio.wait(tasks, timeout=max(0, deadline - clock.monotonic()))
        if not all(task.done() and task.result() for task in tasks):
            return 503, "Not every incident is stored yet. Send it again."
        self.alerts.update(outcomes)
        return 200, "Stored."

    def _task_for(self, hints: tuple[Hint, ...]) -> asyncio.Task[bool]:
        if hints not in self._storing:
            self._storing[hints] = asyncio.create_task(self._store_in_turn(hints))
        return self._storing[hints]

    async def _store_in_turn(self, hints: tuple[Hint, ...]) -> bool:
        node = hints[0].node
        try:
            async with self._writers:
                outcome = await self._store(node, hints)
        except (ApiError, ValueError) as error:
            _log.warning("cannot store an incident", extra={"node": node, "error": str(error)})
            return False
        finally:
            del self._storing[hints]
        self.alerts[outcome] += len(hints)
        return True

    async def _store(self, node: str, hints: Sequence[Hint]) -> str:
        state, path = self._state, repairs_path(self._state.namespace)
        skipped = 0
        for _ in range(_TRIES):
            action = incident.file(hints, state.case(node), self._policy, clock.now(), skipped)
            if isinstance(action, str):
                return action
            name = action.name if isinstance(action, incident.Open) else action.repair.name
            spec = {"spec": codec.dump(action.spec)}
            try:
                if isinstance(action, incident.Join):
                    state.repairs.put(await self._api.patch(f"{path}/{name}", action.repair.version, spec))
                    return "joined"
                metadata = {"name": name, "labels": {names.NODE_LABEL: node_label(node)}}
                body = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata, **spec}
                state.repairs.put(await self._api.call("POST", path, body))
                return "opened"
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
            await state.repairs.refresh(name)
            if name in state.repairs.items and state.repairs.items[name].node != node:
                skipped += 1  # Somebody has used the name for another node.
        raise ApiError(409, "its GpuRepair keeps changing")


def _has_token(request: web.BaseRequest, token: bytes) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(errors="replace"), token)


async def _body(request: web.BaseRequest) -> bytes | None:
    """Read the request's body, or return None if it is too large."""
    if (request.content_length or 0) > _LARGEST_BODY:
        return None
    body = bytearray()
    try:
        async for chunk in request.content.iter_any():
            body += chunk
            if len(body) > _LARGEST_BODY:
                return None
    except web.RequestPayloadError:
        raise ValueError("the body cannot be decoded") from None
    return bytes(body)
