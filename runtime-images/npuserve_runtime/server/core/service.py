"""The models of one server, and what both protocols share."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from npuserve_runtime.batching.batcher import max_queue_bytes
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.engines.base import Engine, warm_up
from npuserve_runtime.engines.loader import load_artifact
from npuserve_runtime.protocol.errors import NotFound, Unavailable, quote
from npuserve_runtime.protocol.json_data import Json
from npuserve_runtime.server.core import descriptions
from npuserve_runtime.server.core.api_key import ApiKey
from npuserve_runtime.server.core.asgi import DisconnectWatcher, Headers
from npuserve_runtime.server.core.bodies import BodyReader
from npuserve_runtime.server.core.inference import Inference, ServedModel

_log = logging.getLogger(__name__)

_UNAVAILABLE = {"state": "UNAVAILABLE", "reason": "the device does not answer"}


def refuse_model_control(*request: object) -> NoReturn:
    raise Unavailable(
        "explicit model load / unload is not allowed; change the InferenceModel instead"
    )


class InferenceService:
    """It may be built and loaded in any thread, and then belongs to one event loop."""

    def __init__(self, config: ServingConfig) -> None:
        self._config = config
        self._api_key = ApiKey()
        self._by_name: dict[tuple[str, str], ServedModel] = {}
        self._draining = False
        self.models: Sequence[ServedModel] = ()
        self.bodies = BodyReader(config.max_request_bytes, max_queue_bytes(config))
        self._disconnects = DisconnectWatcher()
        self.authorize = self._api_key.authorize

    def load(self, path: Path) -> None:
        """Loads and warms every model of an artifact. Blocks, and raises Failure."""
        try:
            engines = load_artifact(path, self._config)
            for engine in engines:
                warm_up(engine)
        except Failure:
            raise
        except (Exception, SystemExit) as error:
            _log.exception("the model failed to load")
            raise Failure(Reason.MODEL_LOAD_FAILED, f"{type(error).__name__}: {error}") from error
        self.serve(engines)

    def serve(self, engines: Sequence[Engine]) -> None:
        """Takes warm engines, with the versions of each model in ascending order."""
        models = [ServedModel(engine, self.bodies, self._disconnects) for engine in engines]
        self._by_name = {
            (model.info.name, version): model
            for model in models
            for version in (model.info.version, "")
        }
        self.models = models

    def admit(self, model: ServedModel, headers: Headers) -> Inference:
        """The start of the request path. A caller without the API key is never counted."""
        if self._api_key.is_required:
            self.authorize(headers)
        return Inference(model)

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

    def find(self, name: str, version: str = "") -> ServedModel:
        """Without a version, the highest."""
        if model := self._by_name.get((name, version)):
            return model
        if versions := self._versions(name):
            raise NotFound(
                f"Request for unknown model: '{name}' version {quote(version)} is not found; "
                f"its versions are {', '.join(versions)}"
            )
        names = ", ".join(self._names())
        # A health route can get here without the key.
        hint = "" if self._api_key.is_required else f"; this server has {names}"
        raise NotFound(f"Request for unknown model: {quote(name)} is not found{hint}")

    def only_model(self) -> ServedModel:
        """For routes that name no model."""
        name, *others = self._names()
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

    def _names(self) -> list[str]:
        if not self.models:
            raise Unavailable("the model is still loading")
        return sorted({model.info.name for model in self.models})

    def _versions(self, name: str) -> list[str]:
        return [model.info.version for model in self.models if model.info.name == name]
