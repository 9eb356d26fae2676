"""The one place that knows kopf. It only passes events on.

kopf's other handlers write finalizers and annotations to users' resources, so none is used.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from datetime import UTC, datetime, timedelta
from typing import Any

import aiohttp
import kopf

from npuserve.api import GROUP
from npuserve.api.base import Json
from npuserve.kube_client.client import load_configuration
from npuserve.kube_objects.kinds import Kind, label_selector

# The event's type is None for what a watch finds as it starts, or starts over.
Listener = Callable[[Kind, str | None, Json], None]

# Well within the hour that a service account's token lasts.
_LOGIN_LIFETIME = timedelta(minutes=10)


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """kopf copies each event's object several times, for a diff that we never read."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


async def _credentials() -> kopf.ConnectionInfo:
    configuration = await load_configuration()
    bearer = (await configuration.auth_settings()).get("BearerToken", {}).get("value")
    return kopf.ConnectionInfo(
        server=configuration.host,
        ca_path=configuration.ssl_ca_cert,
        insecure=not configuration.verify_ssl,
        token=bearer.split()[-1] if bearer else None,
        certificate_path=configuration.cert_file,
        private_key_path=configuration.key_file,
        proxy_url=configuration.proxy,
    )


def _register_login(trace: aiohttp.TraceConfig, registry: kopf.OperatorRegistry) -> None:
    async def login(**_: Any) -> kopf.AiohttpSession:
        credentials = await _credentials()
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=credentials.as_ssl_context()),
            headers=credentials.as_http_headers(),
            proxy=credentials.proxy_url,
            trace_configs=[trace],
        )
        return kopf.AiohttpSession(
            server=credentials.server,
            aiohttp_session=session,
            expiration=datetime.now(UTC) + _LOGIN_LIFETIME,
        )

    kopf.on.login(registry=registry)(login)


def _trace_starts(kinds: Collection[Kind], on_start: Callable[[Kind], None]) -> aiohttp.TraceConfig:
    """A watch starts with a list. If that is empty, kopf has no event to show for it."""
    by_plural = {kind.plural: kind for kind in kinds}

    async def on_answer(_: Any, __: Any, request: aiohttp.TraceRequestEndParams) -> None:
        if "watch" not in request.url.query and (kind := by_plural.get(request.url.name)):
            on_start(kind)

    trace = aiohttp.TraceConfig()
    trace.on_request_end.append(on_answer)
    return trace


def _register(kind: Kind, listener: Listener, registry: kopf.OperatorRegistry) -> None:
    async def on_event(event: kopf.RawEvent, **_: Any) -> None:
        body: Any = event["object"]
        listener(kind, event["type"], body)

    kopf.on.event(kind.api_version, kind.plural, id=kind.plural, registry=registry)(on_event)


async def watch(
    kinds: Collection[Kind],
    namespaces: list[str],
    listener: Listener,
    on_start: Callable[[Kind], None],
) -> None:
    """Runs until SIGTERM or SIGINT. No namespaces means all."""
    logging.getLogger("kopf").setLevel(logging.WARNING)
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    # kopf strips its finalizer's name from what it watches, and other operators use the default.
    settings.persistence.finalizer = f"{GROUP}/unused"
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.persistence.progress_storage = kopf.MultiProgressStorage([])
    # An idle worker holds its object's last event, and a list starts one for every object.
    settings.queueing.idle_timeout = 0.05
    settings.watching.chunk_size = 250
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = 10

    registry = kopf.OperatorRegistry()
    _register_login(_trace_starts(kinds, on_start), registry)
    for kind in kinds:
        _register(kind, listener, registry)
        if selector := label_selector(kind):
            settings.watching.label_selectors[kind.api_version, kind.plural] = selector
    # kopf.operator() would end by waiting 5 s for our own tasks, and then cancelling them.
    tasks = await kopf.spawn_tasks(
        registry=registry,
        settings=settings,
        standalone=True,
        clusterwide=not namespaces,
        namespaces=namespaces,
    )
    await until_first_ends(*tasks)


async def until_first_ends(*jobs: Awaitable[object]) -> None:
    """Runs them together. When one ends, the others are cancelled and its error is raised."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
