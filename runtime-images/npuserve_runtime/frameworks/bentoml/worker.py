"""A BentoML worker process, with our batching, metrics and draining built into its ASGI app."""

import functools
import inspect
import signal
import time
from contextvars import ContextVar
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from _bentoml_impl.server import app as bentoml_app
from _bentoml_impl.worker import service as bentoml_worker
from prometheus_client import Histogram

from npuserve_runtime.contract import refusals
from npuserve_runtime.contract.config import DeclaredBatching, ServingConfig
from npuserve_runtime.frameworks.bentoml.batching import MethodBatcher, NotRun
from npuserve_runtime.frameworks.faults import starting_worker
from npuserve_runtime.metrics import BATCH_SIZE, CALLER_LEFT, LABELS, ApplicationMetrics
from npuserve_runtime.server.core.asgi import App, Event, Receive, Scope, Send

_PROBE_PATHS = ("/livez", "/readyz", "/healthz", "/metrics")
_CONFIG = ServingConfig.from_environment()


@dataclass
class _Progress:
    may_have_run: bool = False


_PROGRESS: ContextVar[_Progress] = ContextVar("progress")


class _AppFactory(bentoml_app.ServiceAppFactory):  # type: ignore[misc]
    def __call__(self) -> App:
        self._batchers: dict[str, MethodBatcher] = {}
        _admit_a_batch_of_callers(self.service, _CONFIG.batching)
        app: App = super().__call__()
        if not self.is_main:
            return app
        # A plain artifact's server counts its own requests.
        counts_itself = getattr(self.service.inner, "counts_its_requests", False)
        name = _CONFIG.model_name or self.service.name
        return _Middleware(app, None if counts_itself else ApplicationMetrics(name, registry=None))

    async def create_instance(self, *arguments: Any) -> None:
        with starting_worker(f"The service {self.service.name} failed to start"):
            await super().create_instance(*arguments)

    async def batch_infer(
        self, name: str, input_args: tuple[Any, ...], input_kwargs: dict[str, Any]
    ) -> Any:
        method = self.service.apis[name]
        named = [value for key, value in input_kwargs.items() if key != method.ctx_param]
        if len(input_args) + len(named) != 1:
            raise TypeError(f"The batchable method {name} must take exactly one argument")
        if name not in self._batchers:
            run = functools.partial(self._run_batch, name)
            self._batchers[name] = MethodBatcher(method, _CONFIG.batching, run)
        try:
            return await self._batchers[name].submit(*input_args, *named)
        except NotRun:
            _PROGRESS.get(_Progress()).may_have_run = False
            raise

    async def _run_batch(self, name: str, batch: Any, rows: int) -> Any:
        method = self.service.apis[name]
        model_name = _CONFIG.model_name or self.service.name
        _batch_sizes().labels(model_name, "", self.service.name, name).observe(rows)
        function = getattr(self._service_instance, name).local
        context = {method.ctx_param: self.service.context} if method.ctx_param else {}
        if inspect.iscoroutinefunction(method.func):
            return await function(batch, **context)
        return await self._to_thread(function, batch, **context)


@functools.cache
def _batch_sizes() -> Histogram:
    return Histogram(
        BATCH_SIZE.name,
        BATCH_SIZE.description,
        (*LABELS, "service", "method"),
        buckets=BATCH_SIZE.bounds,
        registry=None,
    )


def _admit_a_batch_of_callers(service: Any, declared: DeclaredBatching) -> None:
    """BentoML gives synchronous methods one thread, so all that they call sees batches of one."""
    sizes = [
        declared.max_batch_size or method.max_batch_size
        for other in service.all_services().values()
        for method in other.apis.values()
        if method.batchable and other is not service
    ]
    if sizes and declared != DeclaredBatching():
        service.config.setdefault("threads", max(sizes))


class _Middleware:
    """Counts requests, and marks late refusals. A plain artifact's server does both by itself.

    After SIGUSR1 it closes each connection with its next answer.
    """

    def __init__(self, app: App, metrics: ApplicationMetrics | None) -> None:
        self._app = app
        self._metrics = metrics
        self._draining = False
        signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "_draining", True))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        status, progress = CALLER_LEFT, _Progress()

        async def send_answer(message: Event) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if status == HTTPStatus.SERVICE_UNAVAILABLE and progress.may_have_run:
                    message["headers"] = [*message.get("headers", ()), refusals.RAW_MARK]
                if self._draining:
                    message["headers"] = [*message.get("headers", ()), (b"connection", b"close")]
            await send(message)

        if self._metrics is None or scope["path"].endswith(_PROBE_PATHS):
            return await self._app(scope, receive, send_answer)
        # A service's own code, or another service that it calls, may refuse at any point.
        progress.may_have_run = True
        _PROGRESS.set(progress)
        started = time.perf_counter()
        self._metrics.in_flight.inc()
        try:
            return await self._app(scope, receive, send_answer)
        finally:
            self._metrics.in_flight.dec()
            self._metrics.record(status, time.perf_counter() - started)


if __name__ == "__main__":
    bentoml_app.ServiceAppFactory = _AppFactory
    with starting_worker("A BentoML worker cannot load the service"):
        bentoml_worker.main(standalone_mode=False)
