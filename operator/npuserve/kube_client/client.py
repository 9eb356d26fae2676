"""Plain dictionaries to and from the API server, through the official client."""

import asyncio
import json
import os
import urllib.request
from collections.abc import AsyncIterator, Callable, Mapping
from http import HTTPStatus

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration
from kubernetes.aio.client.rest import RESTResponse

from npuserve.api.base import Json
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason

FIELD_MANAGER = "npuserve"
_TIMEOUT_SECONDS = 30
_PAGE_SIZE = 250
_TRIES = 6
_WATCH_SECONDS = 300


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


class NotLeaderError(Exception):
    pass


# What a request may raise while nothing is wrong with us.
MISHAPS = (ApiError, aiohttp.ClientError, TimeoutError)


async def load_configuration() -> Configuration:
    # aiohttp would look for a proxy before each request, on another thread.
    has_proxy = bool(urllib.request.getproxies().keys() & {"http", "https"})
    configuration = Configuration(client_session_kwargs={"trust_env": has_proxy})
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
            config.load_incluster_config(configuration)
        else:
            await config.load_kube_config(client_configuration=configuration, persist_config=False)
    except (config.ConfigException, OSError) as error:
        raise Failure(
            Reason.NO_CLUSTER, f"no cluster is configured; set KUBECONFIG ({error})"
        ) from error
    return configuration


class Client:
    def __init__(
        self, configuration: Configuration, may_write: Callable[[], bool] = lambda: True
    ) -> None:
        self._api = ApiClient(configuration)
        self._api.user_agent = FIELD_MANAGER
        self._may_write = may_write

    async def close(self) -> None:
        await self._api.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str | None] | None = None,
        content_type: str = "application/json",
    ) -> Json:
        response = await self._send(method, path, body, query or {}, content_type)
        answer: Json = json.loads(await response.read())
        return answer

    async def changes(self, path: str, since_version: str) -> AsyncIterator[Json]:
        """Each object as it changes, for some minutes."""
        query = {
            "watch": "true",
            "resourceVersion": since_version,
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        response = await self._send("GET", path, None, query, wait=_WATCH_SECONDS)
        async with response.response as stream:
            # A line may be longer than aiohttp's own reader allows.
            rest = b""
            async for chunk in stream.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
                    yield event["object"]

    async def _send(
        self,
        method: str,
        path: str,
        body: object,
        query: Mapping[str, str | None],
        content_type: str = "application/json",
        wait: int = 0,
    ) -> RESTResponse:
        for tries_left in reversed(range(_TRIES)):
            if method != "GET" and not self._may_write():
                raise NotLeaderError
            _, url, headers, _, _ = await self._api.param_serialize(
                method,
                path,
                query_params=[(key, value) for key, value in query.items() if value],
                header_params={"Accept": "application/json", "Content-Type": content_type},
                auth_settings=["BearerToken"],
            )
            response = await self._api.call_api(
                method, url, headers, body, _request_timeout=wait + _TIMEOUT_SECONDS
            )
            if response.status < HTTPStatus.BAD_REQUEST:
                return response
            data = await response.read()
            if response.status == HTTPStatus.UNAUTHORIZED and tries_left == _TRIES - 1:
                # A kubeconfig's token is read only once, and may have been renewed since.
                self._api.configuration = await load_configuration()
            elif response.status == HTTPStatus.TOO_MANY_REQUESTS and tries_left:
                pause = response.getheader("Retry-After", "1")
                await asyncio.sleep(int(pause) if pause.isdecimal() else 1)
            else:
                break
        raise ApiError(response.status, _message(data))

    async def get(self, path: str) -> Json | None:
        try:
            return await self.request("GET", path)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def pages(self, path: str, **selectors: str | None) -> AsyncIterator[Json]:
        query = selectors | {"limit": str(_PAGE_SIZE)}
        while True:
            page = await self.request("GET", path, query=query)
            yield page
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    async def apply(self, path: str, body: Json) -> Json:
        query = {"fieldManager": FIELD_MANAGER, "force": "true"}
        return await self.request(
            "PATCH", path, body, query=query, content_type="application/apply-patch+yaml"
        )

    async def patch(self, path: str, resource_version: str, values: Mapping[str, object]) -> Json:
        """Sets these JSON pointers, unless the object has changed since that version."""
        pointers = {"/metadata/resourceVersion": resource_version, **values}
        steps = [
            {"op": "add", "path": pointer, "value": value} for pointer, value in pointers.items()
        ]
        return await self.request(
            "PATCH",
            path,
            steps,
            query={"fieldManager": FIELD_MANAGER},
            content_type="application/json-patch+json",
        )


def _message(data: bytes) -> str:
    try:
        return str(json.loads(data)["message"])
    except (ValueError, KeyError, TypeError):
        return data[:500].decode(errors="replace")
