"""A plain artifact as a Ray Serve application."""

import asyncio
from pathlib import Path
from typing import Any

from ray import serve

from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.request_ids import HEADER
from npuserve_runtime.server.core.asgi import App, Event, Receive, Scope, Send

# Ray's limit must never be the one that binds: our batcher queues, and refuses when it is full.
_MAX_ONGOING_REQUESTS = 100_000
_RAYS_PATHS = ("/-/healthz", "/-/routes")


class _Artifact:
    def __init__(self, model_dir: Path) -> None:
        self._model_dir = model_dir

    async def __serve_build_asgi_app__(self) -> Any:
        from npuserve_runtime.frameworks.embedded import EmbeddedServer

        self._server = await asyncio.to_thread(EmbeddedServer, self._model_dir, _RAYS_PATHS)
        return _without_repeated_id(self._server)

    async def check_health(self) -> None:
        if not self._server.service.live:
            raise RuntimeError("the device does not answer")

    async def __del__(self) -> None:
        if hasattr(self, "_server"):
            await self._server.service.close()


def _without_repeated_id(app: App) -> App:
    """Ray adds the request's id to every answer, and a client would read "ID, ID"."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        rays = HEADER, dict(scope.get("headers", ())).get(HEADER)

        async def send_the_rest(event: Event) -> None:
            if "headers" in event:
                event["headers"] = [each for each in event["headers"] if each != rays]
            await send(event)

        await app(scope, receive, send_the_rest)

    return answer


def artifact_application(model_dir: Path, config: ServingConfig) -> Any:
    """One replica, which holds all of the pod's cards."""
    hardware = config.hardware
    actor: dict[str, Any] = {}
    if hardware.ray_resource == "GPU":
        actor["num_gpus"] = hardware.count
    elif hardware.ray_resource:
        actor["resources"] = {hardware.ray_resource: hardware.count}
    deployment = serve.deployment(
        serve.ingress()(_Artifact),
        name="Artifact",
        ray_actor_options=actor,
        max_ongoing_requests=_MAX_ONGOING_REQUESTS,
    )
    return deployment.bind(model_dir)
