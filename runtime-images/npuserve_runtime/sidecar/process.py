"""`npuserve-runtime sidecar`: its two ports, and its drain.

The kubelet stops a pod's containers together. The engine's preStop hook waits at DRAINED_PATH, so
the engine, which would cut its streams, gets its signal only after they have ended.
"""

import argparse
import asyncio
import contextlib
import logging
import os
import signal

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from npuserve_runtime import logs
from npuserve_runtime.contract import layout, sidecar
from npuserve_runtime.contract.api_key import KeyCheck
from npuserve_runtime.contract.config import API_KEY_VARIABLE, ServingConfig
from npuserve_runtime.contract.cors import ORIGINS_VARIABLE, Cors, parse_origins
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.open_files import raise_open_file_limit
from npuserve_runtime.sidecar.engine import Engine
from npuserve_runtime.sidecar.proxy import Proxy

_log = logging.getLogger(__name__)

# With no signal for us by then, the kubelet is restarting the engine alone.
_SIGNAL_SECONDS = 10
_LAST_WORDS_SECONDS = 2


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("npuserve-runtime sidecar")
    parser.add_argument("--engine-port", type=int, required=True)
    parser.add_argument("--max-sequences", type=int, required=True)
    parser.add_argument("--health-path", default="/health")
    parser.add_argument("--api-path", default="/v1")
    parser.add_argument("--needs-streams", action="store_true", help="or it would not stop")
    parser.add_argument("--host", help="default: every interface")
    parser.add_argument("--http-port", type=int, default=layout.HTTP_PORT)
    parser.add_argument("--metrics-port", type=int, default=layout.METRICS_PORT)
    parser.add_argument("--drain-seconds", type=float, default=300)
    parser.add_argument("--linger-seconds", type=float, default=sidecar.LINGER_SECONDS)
    logs.configure(logging.getLogger())
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    raise_open_file_limit()
    asyncio.run(_run(parser.parse_args(arguments)))


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each request that is not sound HTTP."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


async def _run(options: argparse.Namespace) -> None:
    engine = Engine(
        options.engine_port,
        options.health_path,
        options.api_path,
        needs_streams=options.needs_streams,
    )
    async with contextlib.aclosing(engine):
        await _Sidecar(options, engine).run()


class _Sidecar:
    def __init__(self, options: argparse.Namespace, engine: Engine) -> None:
        self._options, self._engine = options, engine
        self._key = KeyCheck(os.environ.get(API_KEY_VARIABLE))
        config = ServingConfig.from_environment()
        self._proxy = Proxy(config, engine, options.max_sequences, self._key, _cors())
        self._stopping, self._drained = asyncio.Event(), asyncio.Event()
        self._unchecked_address = os.environ.get(sidecar.POD_IP_VARIABLE)
        self._failure: Failure | None = None

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        pages = web.Application()
        pages.router.add_get("/metrics", self._metrics)
        pages.router.add_get(sidecar.ENGINE_METRICS_PATH, self._engine_metrics)
        pages.router.add_get(sidecar.READY_PATH, self._ready)
        pages.router.add_get(sidecar.LIVE_PATH, self._live)
        pages.router.add_get(sidecar.DRAINED_PATH, self._wait_until_drained)
        server = web.Server(self._proxy.handle, handler_cancellation=True, access_log=None)
        runners = (
            web.ServerRunner(server, shutdown_timeout=_LAST_WORDS_SECONDS),
            web.AppRunner(pages, access_log=None, shutdown_timeout=_LAST_WORDS_SECONDS),
        )
        async with contextlib.AsyncExitStack() as stack:
            await self._listen(runners[1], self._options.metrics_port, stack)
            stack.callback(self._drained.set)
            site = await self._listen(runners[0], self._options.http_port, stack)
            await self._stopping.wait()
            if self._failure:
                raise self._failure
            await self._drain(site)

    async def _listen(
        self,
        runner: web.ServerRunner | web.AppRunner,
        port: int,
        stack: contextlib.AsyncExitStack,
    ) -> web.TCPSite:
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        site = web.TCPSite(runner, self._options.host, port, backlog=2048)
        try:
            await site.start()
        except OSError as error:
            raise Failure(
                Reason.LISTEN_FAILED,
                f"the sidecar cannot listen on port {port} ({error.strerror}). The engine must"
                f" listen on port {self._options.engine_port} alone",
            ) from None
        return site

    async def _drain(self, site: web.TCPSite) -> None:
        admission, seconds = self._proxy.admission, self._options.drain_seconds
        if self._engine.was_ready:
            await asyncio.sleep(self._options.linger_seconds)
        await site.stop()
        _log.info("Finishing %d open requests, for up to %g s", admission.requests, seconds)
        try:
            async with asyncio.timeout(seconds):
                # The first wait is for a caller who has just connected.
                await asyncio.sleep(0.1)
                while admission.requests:
                    await asyncio.sleep(0.1)
        except TimeoutError:
            _log.warning("Cutting off %d requests at rollout.drainTimeout", admission.requests)
            self._proxy.cut_off()

    async def _metrics(self, _: web.Request) -> web.Response:
        body = generate_latest(self._proxy.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _engine_metrics(self, _: web.Request) -> web.Response:
        page = await self._engine.page("/metrics")
        return web.Response(
            status=503 if page is None else 200, body=page, content_type="text/plain"
        )

    async def _ready(self, _: web.Request) -> web.Response:
        is_ready = await self._engine.is_ready()
        if is_ready and self._unchecked_address:
            await self._check_is_hidden(self._unchecked_address)
            self._unchecked_address = None
        return web.Response(status=200 if is_ready and not self._failure else 503)

    async def _check_is_hidden(self, pod_address: str) -> None:
        if not await self._engine.listens_on(pod_address):
            return
        exposed = f"the engine listens on the pod's address, on port {self._options.engine_port}"
        if not self._key.is_required:
            _log.warning("%s, where callers can pass the queue and the drain by", exposed)
            return
        self._failure = Failure(
            Reason.INVALID_CONFIG,
            f"{exposed}, where callers need no API key. Make it listen on 127.0.0.1",
        )
        self._stopping.set()

    async def _live(self, _: web.Request) -> web.Response:
        return web.Response(status=200 if self._engine.is_live else 503)

    async def _wait_until_drained(self, _: web.Request) -> web.Response:
        """It only waits, so whoever can reach the port still cannot start a drain."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), _SIGNAL_SECONDS)
            await self._drained.wait()
        return web.Response()


def _cors() -> Cors:
    try:
        return Cors(parse_origins(os.environ.get(ORIGINS_VARIABLE, "")))
    except ValueError as error:
        raise Failure(Reason.INVALID_SETTING, f"{ORIGINS_VARIABLE}: {error}") from None
