"""A plain artifact as a BentoML service."""

import os
from pathlib import Path
from typing import ClassVar

import bentoml
from npuserve_runtime.frameworks.bentoml.target import MODEL_DIR_VARIABLE
from npuserve_runtime.server.core.asgi import App, Receive, Scope, Send

# BentoML's deadline must never be the one that binds: batching.timeout is our batcher's.
_NO_DEADLINE_SECONDS = 24 * 3600
_BENTOMLS_PATHS = ("/livez", "/readyz", "/healthz", "/metrics", "/schema.json")


class _Artifact:
    counts_its_requests = True
    routes: ClassVar[App]

    def __init__(self) -> None:
        # Not in BentoML's supervisor, which imports this module too.
        from npuserve_runtime.frameworks.embedded import EmbeddedServer

        self._server = EmbeddedServer(Path(os.environ[MODEL_DIR_VARIABLE]), _BENTOMLS_PATHS)
        _Artifact.routes = self._server

    async def __is_alive__(self) -> bool:
        return self._server.service.live

    async def __is_ready__(self) -> bool:
        return self._server.service.ready

    @bentoml.on_shutdown  # type: ignore[untyped-decorator]
    async def close(self) -> None:
        await self._server.service.close()


async def _routes(scope: Scope, receive: Receive, send: Send) -> None:
    await _Artifact.routes(scope, receive, send)


Artifact = bentoml.service(
    name="Artifact",
    traffic={"timeout": _NO_DEADLINE_SECONDS},
    logging={"access": {"enabled": False}},
    # The embedded server keeps its own.
    metrics={"enabled": False},
)(_Artifact)
Artifact.mount_asgi_app(_routes)
