"""The API server, through the official client, as plain JSON.

The client's typed models hold every field of an object, and the controller needs a dozen of a Node's.
"""

import contextlib
import json
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import aiohttp
from kubernetes.aio import client, config

from exporter import __version__
from remediator.cluster import names
from remediator.cluster.codec import Json

MERGE = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
NODES = "/api/v1/nodes"

_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)


class ApiError(Exception):
    """A request failed. `status` is 0 if no answer came, and `causes` are the server's codes for what was wrong."""

    def __init__(self, status: int, message: str, causes: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.status = status
        self.causes = causes


def causes_of(status: Json) -> tuple[str, ...]:
    """Return the codes, such as DisruptionBudget, in a Status object from the server."""
    return tuple(cause.get("reason", "") for cause in status.get("details", {}).get("causes", ()))


def repairs_path(namespace: str) -> str:
    return f"/apis/{names.API_VERSION}/namespaces/{namespace}/gpurepairs"


class Api:
    def __init__(self, api_client: client.ApiClient) -> None:
        self._client = api_client

    async def call(
        self,
        method: str,
        path: str,
        body: Json | list[Json] | None = None,
        *,
        kind: str = "",
        query: Mapping[str, str] | None = None,
    ) -> Json:
        async with self._response(method, path, body, kind, query, _TIMEOUT) as response:
            answer: Json = json.loads(await response.read())
            return answer

    async def find(self, path: str) -> Json | None:
        try:
            return await self.call("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def patch(self, path: str, version: int, body: Json) -> Json:
        """Apply a merge patch, which fails with 409 unless the object is still at `version`."""
        metadata = body.get("metadata", {}) | {"resourceVersion": str(version)}
        return await self.call("PATCH", path, body | {"metadata": metadata}, kind=MERGE)

    async def set_field(self, path: str, uid: str, field: str, value: Json) -> Json:
        """Replace one field at any version, but fail with 422 if the name now belongs to another object.

        It takes a JSON patch, because the server ignores the UID in a merge patch of a custom resource's status.
        """
        operations: list[Json] = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": field, "value": value},
        ]
        return await self.call("PATCH", path, operations, kind=JSON_PATCH)

    @contextlib.asynccontextmanager
    async def watch(self, path: str, query: Mapping[str, str], seconds: int) -> AsyncIterator[AsyncIterator[Json]]:
        """Watch for `seconds`. If the server does not end the watch then, the connection is taken for dead."""
        query = {**query, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        timeout = aiohttp.ClientTimeout(total=seconds + 15, sock_connect=5)
        async with self._response("GET", path, None, "", query, timeout) as response:
            yield (json.loads(line) async for line in response.content)

    @contextlib.asynccontextmanager
    async def _response(
        self,
        method: str,
        path: str,
        body: Json | list[Json] | None,
        kind: str,
        query: Mapping[str, str] | None,
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {"Accept": "application/json", "Content-Type": kind or "application/json"}
        try:
            _, url, headers, _, _ = await self._client.param_serialize(
                method,
                path,
                query_params=list((query or {}).items()),
                header_params=headers,
                auth_settings=["BearerToken"],
            )
            answer = await self._client.call_api(method, url, headers, body, _request_timeout=timeout)
            async with answer.response as response:
                if response.status >= 300:
                    raise _refusal(response.status, await response.read())
                yield response
        except (aiohttp.ClientError, OSError, json.JSONDecodeError) as error:
            raise ApiError(0, f"the API server did not answer: {str(error) or type(error).__name__}") from None


@contextlib.asynccontextmanager
async def connect(kubeconfig: Path | None) -> AsyncIterator[Api]:
    """Connect with the named kubeconfig or the pod's service account, never with ~/.kube. Raises ApiError."""
    configuration = client.Configuration()
    # A proxy in the environment is there for package downloads. Looking for one also costs two threads a request.
    configuration.client_session_kwargs = {"trust_env": False}
    try:
        if kubeconfig:
            await config.load_kube_config(str(kubeconfig), client_configuration=configuration, persist_config=False)  # type: ignore[no-untyped-call]
        else:
            config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
        api_client = client.ApiClient(configuration)
    except Exception as error:  # The client raises many kinds for a file that it cannot use.
        where = f"{kubeconfig} is not a usable kubeconfig" if kubeconfig else "not in a pod, and no --kubeconfig given"
        raise ApiError(0, f"{where}: {error}") from None
    api_client.user_agent = f"nvidia-gpu-remediator/{__version__}"
    async with api_client:
        yield Api(api_client)


def _refusal(code: int, body: bytes) -> ApiError:
    """Make an error of the server's Status object, or of whatever a proxy has answered in its place."""
    try:
        status = json.loads(body)
        details = [cause["message"] for cause in status.get("details", {}).get("causes", ())]
        news = [detail for detail in details if detail not in status["message"]]
        return ApiError(code, " ".join([status["message"], *news]), causes_of(status))
    except (ValueError, KeyError, TypeError, AttributeError):
        return ApiError(code, body[:200].decode(errors="replace"))
