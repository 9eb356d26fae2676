"""The built-in runtime's models, batcher and HTTP routes, inside another framework's worker."""

from pathlib import Path

from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.frameworks.faults import starting_worker
from npuserve_runtime.frameworks.process import WORKER_METRICS_PATH
from npuserve_runtime.server.core.asgi import Receive, Scope, Send
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.http.app import HttpApp
from npuserve_runtime.server.metrics import MetricsApp


class EmbeddedServer:
    """An ASGI application."""

    def __init__(self, model_dir: Path) -> None:
        with starting_worker("The model failed to load"):
            self.service = InferenceService(ServingConfig.from_environment())
            self.service.load(model_dir)
        self._routes = HttpApp(self.service)
        self._metrics = MetricsApp(self.service)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") == WORKER_METRICS_PATH:
            await self._metrics({**scope, "path": "/metrics"}, receive, send)
        else:
            await self._routes(scope, receive, send)
