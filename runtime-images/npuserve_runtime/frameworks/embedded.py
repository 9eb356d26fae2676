"""The built-in runtime's models, batcher and HTTP routes, inside another framework's worker."""

import logging
from collections.abc import Sequence
from pathlib import Path

from npuserve_runtime import logs
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.frameworks.faults import starting_worker
from npuserve_runtime.frameworks.process import WORKER_METRICS_PATH
from npuserve_runtime.server.core.asgi import Receive, Scope, Send
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.http.app import HttpApp
from npuserve_runtime.server.metrics import MetricsApp


class EmbeddedServer:
    """An ASGI application."""

    def __init__(self, model_dir: Path, taken_paths: Sequence[str]) -> None:
        """The framework answers `taken_paths` itself."""
        # The root logger is the framework's.
        logs.configure(logging.getLogger("npuserve_runtime"))
        with starting_worker("The model failed to load"):
            self.service = InferenceService(ServingConfig.from_environment())
            self.service.load(model_dir)
            self._refuse_routes_at([*taken_paths, WORKER_METRICS_PATH])
        self._routes = HttpApp(self.service)
        self._metrics = MetricsApp(self.service)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") == WORKER_METRICS_PATH:
            await self._metrics({**scope, "path": "/metrics"}, receive, send)
        else:
            await self._routes(scope, receive, send)

    def _refuse_routes_at(self, paths: Sequence[str]) -> None:
        """A route with a parameter still has its other paths."""
        for route in (each for model in self.service.models for each in model.engine.routes):
            for path in filter(route.path.fullmatch, () if route.path.groups else paths):
                raise Failure(
                    Reason.HANDLER_FAILED,
                    f"the handler's route {route.method} {path} would never run, since this runtime"
                    " answers that path itself. Choose another path, or the builtin runtime",
                )
