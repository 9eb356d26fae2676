"""The models of one server, and what both protocols share."""

import asyncio
import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from npuserve_runtime import logs
from npuserve_runtime.batching.batcher import max_queue_bytes
from npuserve_runtime.contract.config import API_KEY_VARIABLE, ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.engines.base import Engine, failing_to_load, warm_up
from npuserve_runtime.engines.loader import load_artifact
from npuserve_runtime.metrics import RequestCounts
from npuserve_runtime.protocol.errors import NotFound, Unavailable, quote
from npuserve_runtime.protocol.json_data import Json
from npuserve_runtime.protocol.schema import Schema
from npuserve_runtime.server.core import descriptions
from npuserve_runtime.server.core.api_key import ApiKey
from npuserve_runtime.server.core.asgi import DisconnectWatcher
from npuserve_runtime.server.core.bodies import BodyReader
from npuserve_runtime.server.core.connections import DEFAULT_LIMIT, Connections
from npuserve_runtime.server.core.replies import Replies
from npuserve_runtime.server.core.request_log import Report, RequestLog
from npuserve_runtime.server.core.settings import Settings
from npuserve_runtime.threads import in_daemon_thread

if TYPE_CHECKING:
    from npuserve_runtime.server.core.tracing import Tracer

_log = logging.getLogger(__name__)

_UNAVAILABLE = {"state": "UNAVAILABLE", "reason": "the device does not answer"}
# Each may hold several times a request's size, and more would only wait for the interpreter.
_CODEC_THREADS = 2
# A collector that is away must not use up the pod's grace period.
_LAST_EXPORT_SECONDS = 5


def refuse_model_control(*request: object) -> NoReturn:
    raise Unavailable(
        "explicit model load / unload is not allowed; change the InferenceModel instead"
    )


class ServedModel:
    """One version of one model: its engine, and what the server keeps beside it."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.info = info = engine.info
        self.schema = Schema(info.name, info.version, info.signature, info.policy.max_request_rows)
        self.requests = RequestCounts()


class InferenceService:
    """It may be built and loaded in any thread, and then belongs to one event loop."""

    def __init__(self, config: ServingConfig, beside: "InferenceService | None" = None) -> None:
        """The services of one process export their traces together, through the first."""
        self._config = config
        self.settings = settings = Settings.from_environment()
        self.api_key = ApiKey(os.environ.get(API_KEY_VARIABLE))
        self._by_name: dict[tuple[str, str], ServedModel] = {}
        self._draining = False
        self.models: Sequence[ServedModel] = ()
        # What a caller is told while there are none.
        self.why_empty = "the model is still loading"
        # For the fast path: the /infer paths that have led to a model, as they are on the wire.
        self.known_inference_paths: dict[bytes, tuple[str, ServedModel]] = {}
        self.bodies = BodyReader(0, 0, settings.transfer_timeout)
        self.replies = Replies(settings.transfer_timeout)
        self.connections = Connections()
        self.configure(config)
        self.disconnects = DisconnectWatcher()
        self.codec_threads = ThreadPoolExecutor(_CODEC_THREADS, "codec")
        self._request_log = RequestLog(settings)
        self._member = logs.MEMBER.get()
        self._owns_tracer = beside is None
        name, exporters = config.model_name or "npuserve", settings.trace_exporters
        self._tracer: Tracer | None = beside._tracer if beside else _start_tracer(exporters, name)
        # A request that succeeds sooner than this need not be reported.
        self.report_threshold = 0 if self._tracer else self._request_log.threshold

    def configure(self, config: ServingConfig) -> None:
        """A pool's member does so again for each revision."""
        self.speaks_openai = config.task is not None
        limit = max_queue_bytes(config)
        self.bodies.set_limits(config.max_request_bytes, limit)
        # Twice as much, since one batch of a small request can have very large outputs.
        self.replies.max_held_bytes = 2 * limit
        for_queue = 2 * (config.batching.max_queue_size or 0)
        self.connections.set_limit(self.settings.max_connections or max(DEFAULT_LIMIT, for_queue))

    def load(self, path: Path) -> None:
        """Loads and warms every model of an artifact. Blocks, and raises Failure."""
        with failing_to_load():
            engines = load_artifact(path, self._config)
            for engine in engines:
                warm_up(engine)
        self.serve(engines)

    def serve(self, engines: Sequence[Engine]) -> None:
        """Takes warm engines, with the versions of each model in ascending order."""
        self.switch_to([ServedModel(engine) for engine in engines])

    def switch_to(self, models: Sequence[ServedModel]) -> None:
        """A request that has already found its model stays with that."""
        self._by_name = {
            (model.info.name, version): model
            for model in models
            for version in (model.info.version, "")
        }
        self.models = models
        self.known_inference_paths.clear()

    def report(self, report: Report) -> None:
        with logs.for_member(self._member):
            self._request_log.write(report, self._tracer.export(report) if self._tracer else None)

    def fault(self) -> Failure | None:
        """Why only a restart can help, if that is so."""
        return next(filter(None, (model.engine.fault() for model in self.models)), None)

    @property
    def live(self) -> bool:
        return self.fault() is None

    @property
    def ready(self) -> bool:
        return bool(self.models) and self.live and not self._draining

    def drain(self) -> None:
        """Stops being ready. Requests are still answered, without waiting for a full batch."""
        self._draining = True
        for model in self.models:
            model.engine.drain()

    async def close(self) -> None:
        self.drain()
        for model in self.models:
            await model.engine.close()
        self.codec_threads.shutdown(wait=False)
        if self._tracer and self._owns_tracer:
            exported = asyncio.wrap_future(in_daemon_thread("traces", self._tracer.close))
            await asyncio.wait([exported], timeout=_LAST_EXPORT_SECONDS)

    def find(self, name: str, version: str = "") -> ServedModel:
        """Without a version, the highest."""
        if model := self._by_name.get((name, version)):
            return model
        if versions := self._versions(name):
            raise NotFound(
                f"Request for unknown model: '{name}' version {quote(version)} is not found; "
                f"its versions are {', '.join(versions)}"
            )
        names = ", ".join(self.names())
        # A health route can get here without the key.
        hint = "" if self.api_key.is_required else f"; this server has {names}"
        raise NotFound(f"Request for unknown model: {quote(name)} is not found{hint}")

    def only_model(self) -> ServedModel:
        """For routes that name no model."""
        name, *others = self.names()
        if others:
            raise NotFound("this server has several models; use /v2/models/NAME/infer")
        return self.find(name)

    def model_ready(self, name: str, version: str) -> bool:
        is_live = bool(self.models) and not self.find(name, version).engine.fault()
        return is_live and not self._draining

    def model_metadata(self, name: str, version: str) -> Json:
        model = self.find(name, version)
        versions = [version] if version else self._versions(name)
        return descriptions.model_metadata(model.info, versions)

    def statistics(self, name: str = "", version: str = "") -> Json:
        if name:
            self.find(name, version)  # Raises for a model that is not here.
        stats = [
            descriptions.model_statistics(model.info, model.engine.statistics)
            for model in self.models
            if name in ("", model.info.name) and version in ("", model.info.version)
        ]
        return {"model_stats": stats}

    def repository_index(self, only_ready: bool) -> list[Json]:
        index = []
        for model in self.models:
            entry = {"name": model.info.name, "version": model.info.version, "state": "READY"}
            if not model.engine.fault():
                index.append(entry)
            elif not only_ready:
                index.append(entry | _UNAVAILABLE)
        return index

    def names(self) -> list[str]:
        if not self.models:
            raise Unavailable(self.why_empty)
        return sorted({model.info.name for model in self.models})

    def _versions(self, name: str) -> list[str]:
        return [model.info.version for model in self.models if model.info.name == name]


def _start_tracer(exporters: list[str], service_name: str) -> "Tracer | None":
    """A cluster may give these variables to every pod, so a wrong one does not stop the model."""
    if not exporters:
        return None
    try:
        from npuserve_runtime.server.core.tracing import Tracer

        return Tracer(exporters, service_name)
    except Exception as error:
        _log.error("no traces are exported: %s; check the OTEL_* variables", error)
        return None
